"""What takes the place of a user's module or class in a snapshot: the same thing, with copies of its attributes."""

import abc
import copyreg
import functools
import importlib
import types
from typing import Any

import cloudpickle
import equinox as eqx
import numpyro.distributions as dist

_LATEST: dict[type, tuple[type, dict[str, Any]]] = {}  # each class's last stand-in, and its members


class ModuleStandIn:
    """Holds some attributes of a module, and reads the others from the module itself."""

    def __init__(self, module: types.ModuleType, members: dict[str, Any]) -> None:
        vars(self).update(members, __name__=module.__name__)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


class _StandIn(type):
    """The type of a subclass that passes for its base."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__bases__[0])


@functools.cache
def _metaclass(original: type) -> type:
    made = _StandIn if original is type else type("StandIn", (_StandIn, original), {})
    copyreg.pickle(made, lambda cls: (cloudpickle.loads, (cloudpickle.dumps(cls),)))  # type: ignore[arg-type,return-value]
    return made


def can_stand_in(cls: type) -> bool:
    """Whether a subclass is known to behave as the class does."""
    is_plain = type(cls) in (type, abc.ABCMeta) and not issubclass(cls, BaseException)
    return not isinstance(cls, _StandIn) and (is_plain or issubclass(cls, eqx.Module | dist.Distribution))


def _alike(first: Any, second: Any) -> bool:
    try:
        return cloudpickle.dumps(first) == cloudpickle.dumps(second)
    except Exception:  # the user's own objects, which may raise anything
        return False


def class_stand_in(cls: type, members: dict[str, Any]) -> type:
    """A subclass with these members. While they stay the same so does it, since JAX keys compiled code on classes."""
    if cls not in _LATEST or not _alike(_LATEST[cls][1], members):
        try:
            made = _metaclass(type(cls))(cls.__name__, (cls,), members | {"__module__": cls.__module__})
        except TypeError:  # the class admits no subclass
            return cls
        _LATEST[cls] = made, members
    return _LATEST[cls][0]
