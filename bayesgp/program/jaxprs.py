"""What the text of a traced program proves: how each result depends on t, and whether two traces are the same."""

import enum
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np
import numpyro
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal


class Dependence(enum.IntEnum):
    """How a value depends on the arguments of a program. Each class contains the ones before it."""

    CONSTANT = 0  # the same at every θ and in any data
    FREE = 1  # of t
    AFFINE = 2  # a constant linear map of t, plus something free of t
    GENERAL = 3


# Linear in all their arguments together.
_LINEAR = {"add", "add_any", "sub", "neg", "reshape", "squeeze", "slice", "concatenate", "stack", "unstack", "split"}
_LINEAR |= {"broadcast_in_dim", "transpose", "copy", "copy_p"}
_LINEAR_IN_FIRST = {"div", "gather", "dynamic_slice"}  # given constant other arguments


def _through(equation: JaxprEqn, given: list[Dependence]) -> list[Dependence]:
    """The dependence of an equation's results. Whatever is not known to be linear counts as general."""
    name, worst = equation.primitive.name, max(given, default=Dependence.CONSTANT)
    if name in ("jit", "pjit"):
        return dependence(equation.params["jaxpr"].jaxpr, given)
    if worst == Dependence.AFFINE:
        linear = (
            name in _LINEAR
            or (name == "mul" and min(given) == Dependence.CONSTANT)
            or (name in _LINEAR_IN_FIRST and max(given[1:]) == Dependence.CONSTANT)
            or (name == "convert_element_type" and equation.params["new_dtype"] == np.float64)
        )
        worst = worst if linear else Dependence.GENERAL
    return [worst] * len(equation.outvars)


def dependence(jaxpr: Jaxpr, arguments: Sequence[Dependence]) -> list[Dependence]:
    """An upper bound on the dependence of each result, from that of each argument, by abstract interpretation."""
    known = dict(zip(jaxpr.invars, arguments))

    def of(atom: Any) -> Dependence:
        return Dependence.CONSTANT if isinstance(atom, Literal) else known.get(atom, Dependence.CONSTANT)

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, _through(equation, [of(atom) for atom in equation.invars])))
    return [of(atom) for atom in jaxpr.outvars]


# Parameters that follow from the rest of an equation, or that say nothing of its values on one CPU.
_PLAIN_PARAMETERS = {"UnspecifiedValue", "Mesh", "ShapedArray", "FTTuple", "_FlatCallback"}
_LIBRARIES = [f"{Path(file).parent}{os.sep}" for file in (jax.__file__, numpyro.__file__, Path(__file__).parent)]
_WRAPPERS = ("custom_derivatives", "control_flow")  # JAX's modules whose rules call code that they were given
_OPAQUE = b"not understood"


def _tokens(item: Any) -> Iterator[bytes]:
    """A jaxpr or a parameter, spelt out with every constant in full, and without names or addresses."""
    if isinstance(item, Jaxpr):
        numbers = {variable: k for k, variable in enumerate([*item.constvars, *item.invars])}

        def atoms(listed: Sequence[Any]) -> list[Any]:
            return [np.asarray(atom.val) if isinstance(atom, Literal) else numbers[atom] for atom in listed]

        for equation in item.eqns:
            yield from _tokens([equation.primitive.name, atoms(equation.invars), sorted(equation.params.items())])
            if equation.primitive.name == "pure_callback":  # it computes outside the trace
                yield cloudpickle.dumps(equation.params["callback"].callback_func)
            numbers |= {variable: len(numbers) + k for k, variable in enumerate(equation.outvars)}
        yield from _tokens([atoms(item.outvars), getattr(item, "consts", [])])  # from JAX 0.12 it holds its constants
    elif isinstance(item, ClosedJaxpr):
        yield from _tokens([item.jaxpr, item.consts])
    elif isinstance(item, list | tuple):
        yield b"%d(" % len(item)
        for part in item:
            yield from _tokens(part)
    elif item is None or isinstance(item, int | float | str | np.dtype | enum.Enum):
        yield f"{item},".encode()
    elif hasattr(item, "__array__") and isinstance(item.dtype, np.dtype):
        yield np.asarray(item).tobytes()
    elif type(item).__name__ in _PLAIN_PARAMETERS:
        yield type(item).__name__.encode()
    else:
        yield _library_code(item).encode() or _OPAQUE


def _library_code(item: Any) -> str:
    """Where a function or a rule of differentiation was written, if that is in a library and says all that it does."""
    code = getattr(item, "__code__", None) if getattr(item, "__closure__", None) is None else None
    source = code.co_filename if code else getattr(getattr(item, "debug_info", None), "func_src_info", None) or ""
    is_ours = any(folder in source for folder in _LIBRARIES)
    return source if is_ours and not any(name in source for name in _WRAPPERS) else ""


class Digest(NamedTuple):
    """A hash of a trace. Two traces that compute the same thing in the same way have the same `text`."""

    text: str
    is_whole: bool  # whether every part of the trace went into it, so that the converse holds too


def digest(closed: ClosedJaxpr, settings: str) -> Digest:
    """That of a trace with one setting."""
    tokens = list(_tokens([closed, settings]))
    return Digest(hashlib.sha256(b"".join(tokens)).hexdigest(), _OPAQUE not in tokens)
