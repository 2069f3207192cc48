"""Chooses nodes among the rows, and the fixed columns that interpolate a GP from them.

The reference kernel is the mean of the kernel at several θ. Its pivoted Cholesky factor gives the nodes Z, and its
kriging weights k(X, Z) k(Z, Z)⁻¹ are the columns. They serve every kernel that is no rougher than the reference.
Schaback & Wendland (2006); Harbrecht, Peters & Schneider (2012).
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular

from bayesgp.covariance import algebra
from bayesgp.covariance.columns import Blocks, Columns
from bayesgp.covariance.nodal import grouping, of_terms, split, used_columns
from bayesgp.kernels import Kernel
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.runtime import compiled

RESOLUTION = 1e-13  # the share of the largest variance below which what is left is rounding
FEWEST_LEVELS = 10  # of a grouping that is worth its own blocks


class Reference(NamedTuple):
    """The outputs' kernels at S values of θ, and how much an error in f matters."""

    kernels: tuple[Kernel, ...]  # one for all outputs or one each; every array has a first axis of length S
    scales: Array  # the mean precision of each kernel's sites

    @classmethod
    def of(cls, kernels: Sequence[Sequence[Kernel]], scales: Array) -> "Reference":
        """From the outputs' kernels at each θ."""
        return cls(jax.tree.map(lambda *leaves: np.stack(leaves), *map(tuple, kernels)), scales)


@compiled
def _entries(reference: Reference, terms: tuple[tuple[int, ...], ...], X: Array, Z: Array | None) -> Array:
    """The reference kernel of some terms between X and Z, or without Z its diagonal."""

    def entries(part: Kernel) -> Array:
        return part.diagonal(X) if Z is None else part.cross(X, Z)

    def add(total: Any, kernels: Sequence[Kernel]) -> tuple[Any, None]:
        for kernel, chosen, scale in zip(kernels, terms, reference.scales):
            # The branch keeps the kernel apart from the sum in place, within which XLA would not vectorise it.
            total += scale * jax.lax.cond(scale > 0, partial(entries, of_terms(kernel, chosen)), lambda: zero)
        return total, None

    leaves = jax.tree.leaves(reference.kernels)
    zero = jnp.zeros(len(X) if Z is None else (len(X), len(Z)))
    return jax.lax.scan(add, zero, reference.kernels)[0] / len(leaves[0])


def _is_round(count: int) -> bool:
    """Few numbers of nodes mean few compilations."""
    return count % (8 if count <= 64 else 16 if count <= 256 else 32) == 0


def distinct_rows(X: np.ndarray, columns: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct value of some columns, and each row's place among those."""
    if not columns:
        return np.zeros(1, dtype=int), np.zeros(len(X), dtype=int)
    _, first, place = np.unique(X[:, list(columns)], axis=0, return_index=True, return_inverse=True)
    return first, place.ravel()


class _Pivots(NamedTuple):
    """A pivoted Cholesky factorisation on the distinct rows."""

    first: np.ndarray  # the row number of each distinct row
    place: np.ndarray  # of each row among those
    chosen: np.ndarray  # the places of the nodes
    factor: np.ndarray  # (nodes, distinct rows)

    @property
    def nodes(self) -> np.ndarray:
        """Their row numbers. Terms that are 0 get one, so that no array is empty."""
        return self.first[self.chosen] if len(self.chosen) else self.first[:1]

    def matrix(self) -> np.ndarray:
        """The columns, on the distinct rows."""
        if not len(self.chosen):
            return np.zeros((len(self.first), 1))
        return np.ascontiguousarray(solve_triangular(self.factor[:, self.chosen], self.factor, check_finite=False).T)


def _pivots(
    reference: Reference, terms: Any, X: np.ndarray, weights: np.ndarray, tolerance: float, most: int, slack: float
) -> _Pivots | None:
    parts = [kernel.terms[j] for kernel, chosen in zip(reference.kernels, terms) for j in chosen]
    first, place = distinct_rows(X, sorted(used_columns(parts, X.shape[1])))
    points, weights = X[first], np.bincount(place, weights)

    def is_enough(count: int, left: np.ndarray) -> bool:
        return count > 0 and _is_round(count) and bool(0.5 * weights @ left <= tolerance)

    F, pivots, left = algebra.pivoted_cholesky(
        lambda pool: _entries(reference, terms, points[pool], points).T,
        _entries(reference, terms, points, None),
        min(most, len(points)),
        lambda left: np.argmax(weights * left, keepdims=True),
        is_enough,
        RESOLUTION,
    )
    return _Pivots(first, place, pivots, F) if 0.5 * weights @ left <= tolerance + slack else None


def nodes_of(
    reference: Reference, X: np.ndarray, weights: np.ndarray, tolerance: float, most: int
) -> np.ndarray | None:
    """The row numbers of nodes for all of the reference's terms, to the tolerance of `fixed_columns`."""
    terms = tuple(tuple(range(len(kernel.terms))) for kernel in reference.kernels)
    found = _pivots(reference, terms, X, weights, tolerance, most, 0.0)
    return None if found is None else found.first[found.chosen]


def block_columns(kernels: Sequence[Kernel], X: np.ndarray) -> tuple[int, ...]:
    """The grouping with most levels, if that has enough."""
    groupings = sorted({grouping(term, X.shape[1]) for kernel in kernels for term in kernel.terms})
    levels = [len(distinct_rows(X, columns)[0]) for columns in groupings]
    return groupings[np.argmax(levels)] if max(levels) >= FEWEST_LEVELS else ()


def fixed_columns(
    reference: Reference, X: np.ndarray, weights: np.ndarray, tolerance: float, most: int, slack: float = 0.0
) -> Columns | None:
    """Columns for which ½ Σ_i weights_i Var(error_i) is within the tolerance, or None if that takes over `most` nodes.

    The error is that of the reference kernel, in units of the sites' mean variance. With `most` nodes it may be
    greater by `slack`.
    """
    grouped_by = block_columns(reference.kernels, X)
    others, grouped = zip(*(split(kernel, grouped_by, X.shape[1]) for kernel in reference.kernels))
    border = _pivots(reference, others, X, weights, tolerance, most, slack)
    if border is None:
        return None
    blocks = None
    if grouped_by:
        ungrouped = np.where(np.isin(np.arange(X.shape[1]), grouped_by), 0.0, X)
        block = _pivots(reference, grouped, ungrouped, weights, tolerance, most, slack)
        if block is None:
            return None
        first, level = distinct_rows(X, grouped_by)
        blocks = Blocks(grouped_by, X[first][:, list(grouped_by)], level, block.nodes, block.matrix()[block.place])
    if 2 * len(border.first) > len(X):  # too few repeats to pay for the gather
        return Columns(border.nodes, border.matrix()[border.place], None, blocks)
    return Columns(border.nodes, border.matrix(), border.place, blocks)
