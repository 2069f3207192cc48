"""Models, kernels, methods and approximations by the names that are typed."""

import dataclasses
import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesgp import kernels, models
from bayesgp.inference import METHODS
from bayesgp.kernels import names as kernel_names
from bayesgp.tables.encoding import Target
from bayesgp.terms import Dense, Hilbert, Nystrom, Representation, Vecchia
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import look_up

_MODELS = {name: getattr(models, name) for name in models.__all__}
_APPROX: dict[str, Callable[[int | None], Representation]] = {
    "nystrom": lambda size: Nystrom(500 if size is None else size),
    "dense": lambda size: Dense(),
    "hilbert": Hilbert,
    "vecchia": lambda size: Vecchia() if size is None else Vecchia(size),
}


def model(name: str) -> Callable[..., Any]:
    """A program of `bayesgp.models`."""
    return look_up("model", name, _MODELS)


def kernel(formula: str, ard: bool) -> tuple[str, kernels.Kernel]:
    """A sum of products of kernels, such as rbf*periodic+linear, with its name in the library's spelling."""
    terms = kernel_names.parse(formula)

    def leaf(cls: Any) -> kernels.Kernel:
        return cls(ard=True) if ard and "ard" in {field.name for field in dataclasses.fields(cls)} else cls()

    name = " + ".join(" * ".join(cls.__name__ for cls in term) for term in terms)
    products = [functools.reduce(operator.mul, map(leaf, term)) for term in terms]
    return f"{name} (ARD)" if ard else name, functools.reduce(operator.add, products)


def approx(text: str) -> Representation:
    """From a name with an optional size, such as nystrom:500."""
    name, colon, size = text.partition(":")
    build = look_up("approximation", name, _APPROX)
    if colon and not re.fullmatch(r"[0-9]{1,9}", size.strip()):
        raise InputError(f"--approx takes a whole number after the colon, as in nystrom:500, and has {size!r}.")
    return build(int(size) if colon else None)


def method(name: str, flags: Mapping[str, Any]) -> Any:
    """The method, with those of --chains, --warmup, --draws and --hyper that are given."""
    cls = look_up("method", name, METHODS)
    given = {key: flags[key] for key in ("chains", "warmup", "draws", "hyper") if flags.get(key) is not None}
    for key in sorted(given.keys() - {field.name for field in dataclasses.fields(cls)}):
        raise InputError(f"--{key} does not apply to --method {cls.__name__.lower()}.")
    return cls(**given)


def costs(threshold: float | None, target: Target | None) -> np.ndarray | None:
    """The cost matrix under which the second class is chosen when its probability is above `threshold`."""
    if threshold is None:
        return None
    if target is None or len(target.labels) != 2:
        raise InputError("--threshold needs a target of two classes.")
    return np.array([[0.0, threshold], [1 - threshold, 0.0]])
