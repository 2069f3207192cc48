"""What the form of a kernel's summands says about them, whatever their hyperparameters are."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from bayesgp.kernels import Constant, Group, Kernel, Polynomial, White
from bayesgp.kernels.base import Product
from bayesgp.kernels.inner import Given, Inner

_NOTHING = Constant(np.zeros(()), columns=())


def factors(summand: Kernel) -> list[Kernel]:
    """The kernels that a summand is the product of."""
    return factors(summand.left) + factors(summand.right) if isinstance(summand, Product) else [summand]


def sum_of(kernel: Kernel, summands: Sequence[int]) -> Kernel:
    """The sum of some of a kernel's summands."""
    every = kernel.terms
    if len(summands) == len(every):
        return kernel
    return functools.reduce(operator.add, [every[j] for j in summands]) if summands else _NOTHING


def used_columns(kernels: Sequence[Kernel], width: int) -> set[int]:
    """The columns of the inputs on which some kernels depend."""
    leaves = [leaf for kernel in kernels for leaf in kernel.leaves if not isinstance(leaf, Constant | White)]
    return {j for leaf in leaves for j in (range(width) if leaf.columns is None else leaf.columns)}


def has_white(kernel: Kernel) -> bool:
    """Whether two rows with equal inputs may still differ."""
    return any(isinstance(leaf, White) for leaf in kernel.leaves)


def is_finite(summand: Kernel) -> bool:
    """Whether its draws lie in one space of few functions, such as lines or a value for each level, at every θ."""
    plain = [leaf for leaf in summand.leaves if not (leaf.has_users_code or isinstance(leaf, Given | Polynomial))]
    return sum(isinstance(leaf, Constant | Inner) or leaf.groups_rows for leaf in plain) == len(summand.leaves)


def error_weight(kernel: Kernel) -> float:
    """By how much the variance that inducing points leave out of a kernel counts."""
    rough = [summand for summand in kernel.terms if not is_finite(summand)]
    return max((min(leaf.error_weight for leaf in summand.leaves) for summand in rough), default=1.0)


def grouping(summand: Kernel, width: int) -> tuple[int, ...]:
    """The columns by whose levels a summand is block diagonal, with the same kernel in every block."""
    columns = used_columns([each for each in factors(summand) if isinstance(each, Group)], width)
    others = used_columns([each for each in factors(summand) if not isinstance(each, Group)], width)
    return () if columns & others or has_white(summand) else tuple(sorted(columns))


def distinct_rows(X: np.ndarray, columns: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct value of some columns, and each row's place among those."""
    first, place = np.zeros(1, dtype=int), np.zeros(len(X), dtype=int)
    for j in columns:  # one at a time, which is many times quicker than sorting whole rows
        values, codes = np.unique(X[:, j], return_inverse=True)
        _, first, place = np.unique(place * len(values) + codes, return_index=True, return_inverse=True)
    return first, place


def distinct_for(kernels: Sequence[Kernel], X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`distinct_rows`, for the rows that some kernels can tell apart."""
    if any(map(has_white, kernels)):
        return np.arange(len(X)), np.arange(len(X))
    return distinct_rows(X, sorted(used_columns(kernels, X.shape[1])))
