"""A model as it was when its fit began: a copy of the user's code with the globals, closures and arrays that it reads.

Compiled code is shared between snapshots whose traced programs are the same, whatever their functions' identities.
Where a part of a user's trace is not understood, nothing is shared.
"""

import builtins
import copy
import dataclasses
import enum
import functools
import sys
import sysconfig
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import equinox as eqx
import jax
import numpy as np
import numpyro
import pandas as pd

from bayesgp.program.jaxprs import Digest
from bayesgp.program.model import Model
from bayesgp.program.stand_ins import ModuleStandIn, can_stand_in, class_stand_in
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.runtime import TraceGuard

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_JITTED = type(jax.jit(abs))
_HOLDERS = (eqx.Module, numpyro.primitives.Messenger, numpyro.distributions.Distribution, types.SimpleNamespace)


class Snapshot(TraceGuard):
    """The frozen `model`, and the user's own, `original`. Two snapshots are equal if their traces have one digest."""

    def __init__(self, model: Model) -> None:
        self.original = model
        self.callables = 0  # of the user's, in the model
        self.digest = ""
        self.retrace: Callable[[], str] | None = None
        freezer = _Freezer(self)
        self.model: Model = freezer.freeze(model, keyed=True)
        self.has_code = bool(self.callables) or freezer.met_class
        self.is_shared = not self.has_code  # whether an equal digest proves an equal program

    def seal(self, digest: Digest, retrace: Callable[[], str]) -> None:
        """Record the digest of the trace of a model that has a user's code, and how to compute it again."""
        self.digest, self.retrace = digest.text, retrace
        self.is_shared = digest.is_whole

    def check(self) -> None:
        """Refuse to compile a program that has changed through state which could not be copied."""
        if self.has_code and self.retrace is not None and self.retrace() != self.digest:
            raise InputError(
                f"{self.model.name} no longer computes what it did when the fit began: it reads something that has "
                "changed, or draws random numbers outside numpyro.sample. Pass such values as options of bg.Model."
            )

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Snapshot) and self.is_shared and self.digest == other.digest)

    def __hash__(self) -> int:
        return 0  # the digest comes later, and a hash may not change

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"original": cloudpickle.dumps(self.original)}  # its name may now be another function's

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, original=cloudpickle.loads(state["original"]))


class Frozen:
    """A copy of one of the user's callables. It equals the callable in the same place of an equal snapshot."""

    def __init__(self, function: Callable[..., Any], snapshot: Snapshot) -> None:
        self.__wrapped__, self.snapshot, self.place = function, snapshot, snapshot.callables
        self.__name__ = getattr(getattr(function, "func", function), "__name__", "program")
        snapshot.callables += 1

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frozen) and (self.place, self.snapshot) == (other.place, other.snapshot)

    def __hash__(self) -> int:
        return self.place

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"__wrapped__": cloudpickle.dumps(self.__wrapped__)}  # a copy has no importable name

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, __wrapped__=cloudpickle.loads(state["__wrapped__"]))


def _is_ours(thing: Any) -> bool:
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "bayesgp"


def _is_users(module: str | None) -> bool:
    """Whether a module is a script, a notebook or a source folder, and not an installed library."""
    if module is None or module == "__main__" or module not in sys.modules:
        return True
    file = getattr(sys.modules[module], "__file__", None)
    installed = file is None or file.startswith(_INSTALLED) or {"site-packages", "dist-packages"} & {*Path(file).parts}
    return not installed and module.partition(".")[0] != "bayesgp"


def _names(code: types.CodeType) -> set[str]:
    """The globals and attributes that some code, or code inside it, may read."""
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


class _Freezer:
    """Copies what a user could change later. Whatever it does not know is shared, and left to `Snapshot.check`."""

    def __init__(self, snapshot: Snapshot, shared: tuple[type, ...] = ()) -> None:
        self.snapshot, self.shared, self.met_class = snapshot, shared, False
        self.copies: dict[int, tuple[Any, Any]] = {}  # by identity: the original, which keeps it valid, and the copy

    def freeze(self, value: Any, keyed: bool = False) -> Any:
        """`keyed` marks the model's own fields and options, which JAX compares when it looks for compiled code."""
        is_leaf = keyed and callable(value) and jax.tree_util.all_leaves([value])
        if is_leaf and not isinstance(value, type) and not _is_ours(value):
            return Frozen(self.freeze(value), self.snapshot)
        if id(value) in self.copies and not keyed:
            return self.copies[id(value)][1]
        return self._keep(value, self._copy(value, keyed))

    def _keep(self, value: Any, frozen: Any) -> Any:
        self.copies[id(value)] = (value, frozen)
        return frozen

    def _copy(self, value: Any, keyed: bool) -> Any:
        match value:
            case np.ndarray() | pd.DataFrame() | pd.Series() | set():
                return value.copy()  # JAX remembers the dtype to which it once converted an array
            case list() | dict():
                frozen = self._keep(value, copy.copy(value))
                for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                    frozen[key] = self.freeze(item, keyed)
                return frozen
            case tuple() if type(value) is tuple or hasattr(value, "_make"):
                return getattr(value, "_make", tuple)([self.freeze(item, keyed) for item in value])
            case functools.partial():
                return type(value)(self.freeze(value.func), *self.freeze(value.args), **self.freeze(value.keywords))
            case types.MethodType():
                return types.MethodType(self.freeze(value.__func__), self.freeze(value.__self__))
            case types.FunctionType() if _is_users(value.__module__):
                return self._function(value)
            case staticmethod() | classmethod():
                return type(value)(self.freeze(value.__func__))
            case property() if type(value) is property:
                return property(self.freeze(value.fget), value.fset, value.fdel)
            case _ if type(value) is _JITTED and _is_users(getattr(value, "__module__", "jax")):
                return self.freeze(vars(value)["__wrapped__"])  # JAX keeps an old trace for each shape that it has met
            case type():
                return self._class(value)
            case enum.Enum() | types.ModuleType():
                return value
        users = _is_users(type(value).__module__)
        self.met_class |= users
        if (users or isinstance(value, _HOLDERS)) and hasattr(value, "__dict__"):
            frozen = self._keep(value, copy.copy(value))
            vars(frozen).update({name: self.freeze(item, keyed) for name, item in vars(value).items()})
            if (cls := self.freeze(type(value))) is not type(value):
                object.__setattr__(frozen, "__class__", cls)
            return frozen
        return value

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        names, cells = _names(function.__code__), [types.CellType() for _ in function.__closure__ or ()]
        scope = {name: function.__globals__.get(name) for name in ("__name__", "__package__")}
        scope["__builtins__"] = vars(builtins)  # NumPy's C code imports through the globals of its caller
        frozen = self._keep(function, types.FunctionType(function.__code__, scope, None, None, tuple(cells)))
        for name in sorted(names & function.__globals__.keys()):
            scope[name] = self._namespace(function.__globals__[name], names)
        for cell, source in zip(cells, function.__closure__ or ()):
            if source != types.CellType():  # an empty cell has no contents
                cell.cell_contents = self._namespace(source.cell_contents, names)
        frozen.__defaults__ = self.freeze(function.__defaults__)
        frozen.__kwdefaults__ = self.freeze(function.__kwdefaults__)
        return functools.update_wrapper(frozen, function)  # type: ignore[return-value]

    def _namespace(self, value: Any, names: set[str]) -> Any:
        """`freeze`, and for a user's module, a stand-in that holds the attributes of these names."""
        if isinstance(value, types.ModuleType) and _is_users(value.__name__):
            held = sorted(names & vars(value).keys())
            return ModuleStandIn(value, {name: self.freeze(vars(value)[name]) for name in held})
        return self.freeze(value)

    def _class(self, cls: type) -> type:
        """A stand-in with copies of the attributes and methods that the user wrote."""
        if cls in self.shared or not _is_users(cls.__module__) or not can_stand_in(cls):
            return cls
        inner = _Freezer(self.snapshot, (*self.shared, *cls.__mro__))  # `super` needs these classes themselves
        owners = {name: base for base in reversed(cls.__mro__) for name in vars(base)}
        special = ("__call__", "__getitem__") + (() if dataclasses.is_dataclass(cls) else ("__init__",))
        members = {
            name: inner.freeze(vars(base)[name])
            for name, base in owners.items()
            if _is_users(base.__module__) and (name in special or not name.startswith(("__", "_abc_")))
        }
        return class_stand_in(cls, members)
