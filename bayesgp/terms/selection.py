"""Chooses each term's inducing points among the rows, by this table.

| Summands | Inducing points |
|---|---|
| coefficients and the intercept, together | as many rows as they have columns, which is exact |
| those of the largest grouping, together | the same for one level, and a block for each level |
| another grouping, or a graph | one row of each level, which is exact |
| any other, if it has few distinct inputs | one row of each, which is exact |
| any other | a subset, from which the other rows are interpolated |

A subset is chosen for a reference kernel, the mean of the kernel at several θ. Its pivoted Cholesky factor gives the
points Z, and its kriging weights k(X, Z) k(Z, Z)⁻¹ are the design. They serve every kernel that is no rougher than the
reference. Schaback & Wendland (2006); Harbrecht, Peters & Schneider (2012).
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from bayesgp.kernels import Constant, Kernel
from bayesgp.linalg import algebra
from bayesgp.linalg.term import DesignMatrix
from bayesgp.terms.inducing import Grouping, InducingPoints, InducingSet
from bayesgp.terms.structure import distinct_for, distinct_rows, error_weight, grouping, has_white, is_finite, sum_of

RESOLUTION = 1e-13  # the share of the largest variance below which what is left is rounding
FEWEST_LEVELS = 10  # of a grouping that is worth its own blocks
STEP = 4  # a subset grows by so many points at a time, which leaves it a margin


class Reference(NamedTuple):
    """The outputs' kernels at several values of θ, and how much an error in f matters."""

    kernels: Sequence[Sequence[Kernel]]  # at each θ, one for all outputs or one for each
    X: np.ndarray
    scales: np.ndarray  # the mean precision of each kernel's sites
    weights: np.ndarray  # of each row's error, about 1

    def on_rows(self, rows: np.ndarray) -> "Reference":
        """For a trial, in which some rows stand for all."""
        return self._replace(X=self.X[rows], weights=self.weights[rows] * len(self.X) / len(rows))


class Allowance(NamedTuple):
    """What inducing points may cost, and leave out. An error is ½ Σ_i precision_i Var(f_i - its interpolant)."""

    most: int  # inducing points for a subset
    distinct: int = 16  # inputs, up to which a term takes them all
    error: float | None = None  # at which a subset is large enough; None allows no subset
    slack: float = 0.0  # by which the error may be greater with the most points

    def shared_by(self, kernels: Sequence[Kernel]) -> "Allowance":
        """That of each summand which needs a subset."""
        subsets = sum(not is_finite(summand) for kernel in kernels for summand in kernel.terms)
        return self._replace(error=self.error and self.error / max(1, subsets))


def _extremes(kernels: Sequence[Kernel]) -> list[Kernel]:
    """The first, and those that have the least or the greatest value of one of the kernel's own numbers."""
    numbers = [
        [leaf.ravel() for leaf in jax.tree.leaves(each) if isinstance(leaf, np.ndarray | np.floating)]
        for each in kernels
    ]
    values = np.array([np.concatenate([np.zeros(1), *own]) for own in numbers])
    return [kernels[k] for k in np.unique(np.r_[0, values.argmin(axis=0), values.argmax(axis=0)])]


def interpolation(
    kernels: Sequence[Kernel], X: np.ndarray, precision: np.ndarray, allowance: Allowance
) -> tuple[np.ndarray, DesignMatrix] | None:
    """Inducing rows and their design for one kernel at several θ, or None if the allowance does not suffice."""
    first, place = distinct_for(kernels[:1], X)
    points, precision = X[first], np.bincount(place, precision) * error_weight(kernels[0])
    is_exact = all(map(is_finite, kernels[0].terms))
    parts = kernels[0].terms if is_exact else _extremes(kernels)
    diagonals = [np.asarray(part.diagonal(points)) for part in parts]
    # The summands of an exact term count alike, so that none is taken for rounding beside a larger one.
    scales = [1 / (each.max() + 1e-300) if is_exact else 1 / len(parts) for each in diagonals]
    diagonal = np.dot(scales, diagonals)
    error = 0.0 if is_exact or allowance.error is None else allowance.error

    def columns(pool: np.ndarray) -> np.ndarray:
        found = sum(scale * part.cross(points[pool], points) for scale, part in zip(scales, parts))
        return np.where(pool[:, None] == np.arange(len(points)), diagonal, found).T

    F, pivots, left = algebra.pivoted_cholesky(
        columns,
        diagonal,
        min(allowance.most, len(points)),
        lambda left: np.argmax(precision * left, keepdims=True),
        lambda count, left: count > 0 and count % STEP == 0 and bool(0.5 * precision @ left <= error),
        RESOLUTION,
    )
    if not 0.5 * precision @ left <= error + (0.0 if is_exact else allowance.slack):
        return None
    if not len(pivots):  # a term that is 0 gets one point, so that no array is empty
        return first[:1], DesignMatrix(1, np.zeros((len(first), 1)), place)
    weights = algebra.backward(np.ascontiguousarray(F[:, pivots].T), F)
    return first[pivots], DesignMatrix(len(pivots), np.ascontiguousarray(weights.T), place)


def inducing_set(
    reference: Reference, k: int, summands: tuple[int, ...], X: np.ndarray, allowance: Allowance
) -> InducingSet | None:
    """For some summands of kernel k, with a design on all rows."""
    kernels = [sum_of(each[k], summands) for each in reference.kernels]
    first, place = distinct_for(kernels[:1], X)
    is_exact = all(map(is_finite, kernels[0].terms))
    is_by_level = all(leaf.groups_rows or isinstance(leaf, Constant) for leaf in kernels[0].leaves)
    takes_all = is_by_level or has_white(kernels[0]) or (not is_exact and len(first) <= allowance.distinct)
    if takes_all:
        fits = len(first) <= max(allowance.most, allowance.distinct)
        return InducingSet(summands, first, DesignMatrix(len(first), None, place)) if fits else None
    if allowance.error is None and not is_exact:
        return None
    found = interpolation(kernels, X, reference.scales[k] * reference.weights, allowance)
    return None if found is None else InducingSet(summands, *found)


def _largest_grouping(kernels: Sequence[Kernel], X: np.ndarray) -> Grouping | None:
    """The grouping with most levels, if that has enough."""
    groupings = sorted({grouping(summand, X.shape[1]) for kernel in kernels for summand in kernel.terms})
    columns, (first, level) = max(
        ((each, distinct_rows(X, each)) for each in groupings), key=lambda pair: len(pair[1][0])
    )
    return Grouping(columns, X[first][:, list(columns)], level) if len(first) >= FEWEST_LEVELS else None


def border_sets(
    reference: Reference, k: int, skipped: Sequence[int], allowance: Allowance
) -> tuple[InducingSet, ...] | None:
    """Those of kernel k but for some summands: one for its coefficients, and one for each other summand."""
    coefficients, others = [], []
    for j, summand in enumerate(reference.kernels[0][k].terms):
        if j in skipped:
            continue
        if is_finite(summand) and not any(leaf.groups_rows for leaf in summand.leaves):
            coefficients.append(j)
        else:
            others.append((j,))
    sets, left = [], allowance.most
    for summands in [tuple(coefficients)] * bool(coefficients or not others) + others:
        if (own := inducing_set(reference, k, summands, reference.X, allowance._replace(most=left))) is None:
            return None
        sets.append(own)
        left = max(left - len(own.rows), STEP) if allowance.error else left
    return tuple(sets)


def inducing_points(reference: Reference, allowance: Allowance) -> tuple[InducingPoints, ...] | None:
    """The representation of each kernel, or None if the allowance does not suffice. Its terms share the allowance."""
    X, kernels = reference.X, reference.kernels[0]
    blocks, allowance = _largest_grouping(kernels, X), allowance.shared_by(kernels)
    found: list[tuple[tuple[InducingSet, ...], InducingSet | None]] = []
    for k, kernel in enumerate(kernels):
        grouped = [j for j, each in enumerate(kernel.terms) if blocks and grouping(each, X.shape[1]) == blocks.columns]
        if (sets := border_sets(reference, k, grouped, allowance)) is None:
            return None
        within = None
        if blocks is not None:
            within = inducing_set(reference, k, tuple(grouped), np.asarray(blocks.ungrouped(X)), allowance)
            if within is None:
                return None
        found.append((sets, within))
    in_border = [sum_of(kernel, each.summands) for kernel, (sets, _) in zip(kernels, found) for each in sets]
    first, distinct = distinct_for(in_border, X)
    repeats = 2 * len(first) <= len(X)  # with fewer, gathering the rows costs more than it saves
    return tuple(
        InducingPoints(
            tuple(_on_rows(each, first) for each in sets) if repeats else sets,
            distinct if repeats else None,
            within,
            blocks,
            exact=allowance.error is None,
        )
        for sets, within in found
    )


def _on_rows(points: InducingSet, rows: np.ndarray) -> InducingSet:
    assert points.design.place is not None
    return points.replace(design=points.design.replace(place=points.design.place[rows]))


def inducing_rows(
    kernels: Sequence[Kernel], X: np.ndarray, precision: np.ndarray, allowance: Allowance
) -> np.ndarray | None:
    """The rows alone of `interpolation`. A kernel that is 0 has none."""
    found = interpolation(kernels, X, precision, allowance)
    return None if found is None else found[0][: len(found[0]) * bool(np.any(found[1].matrix))]
