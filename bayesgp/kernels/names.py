"""Kernels by the names that are typed, on the command line and in a formula."""

from bayesgp.kernels import inner, stationary
from bayesgp.kernels.base import Constant, Leaf, White
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import look_up

MAX_TERMS = 12  # in one kernel
_CLASSES: tuple[type[Leaf], ...] = (
    stationary.RBF,
    Constant,
    stationary.Laplacian,
    inner.Linear,
    stationary.Matern32,
    stationary.Matern52,
    stationary.Periodic,
    inner.Polynomial,
    stationary.RationalQuadratic,
    stationary.Spherical,
    stationary.Spline,
    White,
)


def parse(text: str) -> list[list[type[Leaf]]]:
    """A sum of products such as rbf*periodic+linear, as the classes of each product."""
    known = {cls.__name__: cls for cls in _CLASSES}
    terms = [[look_up("kernel", name, known) for name in term.split("*")] for term in text.split("+")]
    if sum(map(len, terms)) > MAX_TERMS:
        raise InputError(f"A kernel may name at most {MAX_TERMS} others.")
    return terms
