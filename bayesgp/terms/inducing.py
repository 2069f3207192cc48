"""Terms on inducing points: f = Av, where v holds the exact GP's values at a few of the rows, and A is fixed.

θ then acts only on the small matrix S = k(Z, Z) = LLᵀ. A picks each row's value if the inducing points are all the
distinct inputs, and otherwise interpolates. Quiñonero-Candela & Rasmussen (2005).
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import numpy as np

from bayesgp.kernels import Kernel
from bayesgp.linalg import Factored, Functional, Sites, Tape, algebra
from bayesgp.linalg.columns import Columns
from bayesgp.linalg.fixed_gram import FixedGram
from bayesgp.linalg.function_space import jittered_matrix
from bayesgp.linalg.sensitivity import Sensitivity
from bayesgp.linalg.sites import each_output
from bayesgp.linalg.term import DesignMatrix, Term
from bayesgp.linalg.weight_space import KernelTerms, WeightSpace
from bayesgp.terms.base import ENTRY, Prior, Representation
from bayesgp.terms.structure import error_weight, is_finite, sum_of
from bayesgp.utilities.arrays import Array, Latents, Tree, namespace, on_host, static

JITTER = 1e-12  # at the inducing points. A spreads it over all rows, so it must be less than a dense matrix's


class InducingSet(Tree):
    """The inducing points of some summands of a kernel, and their A."""

    summands: tuple[int, ...] = static()
    rows: Array  # their numbers among the training rows
    design: DesignMatrix


class Grouping(Tree):
    """The levels of the grouping whose terms get a block each."""

    columns: tuple[int, ...] = static()  # of the inputs
    levels: Array  # their distinct values, (G, len(columns))
    level: Array  # of each row, (n,)

    def ungrouped(self, X: Array) -> Array:
        """X with all rows in one level."""
        return X * ~np.isin(np.arange(X.shape[1]), self.columns)

    def find(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """On the host: each row's position among the levels, which are sorted, and whether it is one of them."""
        levels, wanted = (np.rec.fromarrays(each.T) for each in (self.levels, X[:, np.array(self.columns)]))
        position = np.minimum(np.searchsorted(levels, wanted), len(levels) - 1)
        return position, levels[position] == wanted

    def indicators(self, X: Array) -> Array:
        """Shape (m, G). A level that the fit did not see has none."""
        return (X[:, None, np.array(self.columns)] == self.levels).all(axis=2)


class InducingTerm(Term):
    """Φ = AL. Given the weights, a new row has the exact GP's distribution given its values at the inducing points."""

    points: InducingSet
    L: Array
    inputs: Array  # the inducing points that determine the others, which are all unless L is truncated
    triangle: Array  # their rows of L

    @classmethod
    def at(
        cls, points: InducingSet, kernel: Kernel, Z: Array, truncated: bool, jitter: float = JITTER, **more: Any
    ) -> Self:
        """The term of a kernel, whose inducing points have the inputs Z."""
        own = sum_of(kernel, points.summands)
        L: Array
        if truncated and on_host(Z):
            L, pivots = algebra.truncated_root(np.asarray(own.matrix(Z)))
            return cls(points.summands, own, points, L, Z[pivots], L[pivots], **more)
        L = algebra.cholesky(jittered_matrix(own, Z, jitter))
        return cls(points.summands, own, points, L, Z, L, **more)

    @property
    def root(self) -> Array:
        return self.L

    def factor(self) -> Array:
        return self.points.design.times(self.L)

    def features(self, functional: Functional) -> Array:
        cross = functional.of_terms(self.summands).cross(self.kernel, self.inputs)
        return algebra.forward_rows(self.triangle, cross)

    def pull_matrix(self, tape: Tape, X: Array, G: Array, mask: Any = 1.0) -> None:
        """Add the gradient of Σ G_ij k(z_i, z_j) at the inducing points to the tape."""
        for summand in self.kernel.terms:
            if tape.follows(summand, X):
                tape.add_matrix(summand, X, self.points.rows, G, mask)

    def pull_back(self, tape: Tape, X: Array, sensitivity: Sensitivity) -> None:
        self.pull_matrix(tape, X, sensitivity.between(self.points.design))


class GroupTerm(InducingTerm):
    """One such term for each level of a grouping. Its inducing points are shared, as if all rows had one level."""

    grouping: Grouping

    def features(self, functional: Functional) -> Array:
        """Shape (m, G, r)."""
        functional = functional.of_terms(self.summands)

        def by_level(j: int, summand: Kernel) -> Array:
            def at(X: Array) -> Array:
                own = algebra.forward_rows(self.triangle, summand.cross(self.grouping.ungrouped(X), self.inputs))
                return namespace(own).where(self.grouping.indicators(X)[:, :, None], own[:, None], 0.0)

            return functional.apply(at, j)

        first, *others = (by_level(j, summand) for j, summand in enumerate(self.kernel.terms))
        return sum(others, first)

    def pull_back(self, tape: Tape, X: Array, sensitivity: Sensitivity) -> None:
        mask = self.grouping.ungrouped(np.ones((1, X.shape[1])))
        self.pull_matrix(tape, X, sensitivity.within_levels(self.points.design), mask)


def exact_at(kernel: Kernel, Z: Array, jitter: float = JITTER, truncated: bool = False) -> InducingTerm:
    """The exact GP at some inputs, as a term."""
    points = InducingSet(tuple(range(len(kernel.terms))), np.arange(len(Z)), DesignMatrix(len(Z)))
    return InducingTerm.at(points, kernel, Z, truncated, jitter)


def interpolation_errors(
    points: InducingSet, kernel: Kernel, X: np.ndarray, rows: np.ndarray, A: np.ndarray
) -> np.ndarray:
    """The variance of the GP at some rows less its interpolant, where A holds the design's rows for them."""
    own = sum_of(kernel, points.summands)
    cross = own.entries(X, rows, points.rows)
    S = jittered_matrix(own, X[points.rows], JITTER)
    return error_weight(own) * np.abs(own.diagonal(X[rows]) + np.sum(A * (A @ S - 2 * cross), axis=1))


class InducingPoints(Representation):
    """A kernel as such terms, and a block for each level of one grouping. A fit chooses it; users do not."""

    has_fixed_columns = True
    approximates = False

    border: tuple[InducingSet, ...]  # whose designs are on the distinct rows
    distinct: Array | None = None  # each row's place among those; None if all rows are distinct
    grouped: InducingSet | None = None  # whose design is on all rows
    grouping: Grouping | None = None
    exact: bool = eqx.field(static=True, default=False, kw_only=True)  # type: ignore[misc]
    typical_width: int | None = eqx.field(static=True, default=None)  # once the roots are truncated
    fixed: FixedGram | None = None  # of all kernels

    @property
    def local(self) -> bool:  # type: ignore[override]
        return not self.exact

    def _terms(self, kernel: Kernel, X: Array, truncated: bool) -> KernelTerms:
        border = tuple(InducingTerm.at(each, kernel, X[each.rows], truncated) for each in self.border)
        if self.grouped is None or self.grouping is None:
            return KernelTerms(kernel, border)
        Z = self.grouping.ungrouped(X[self.grouped.rows])
        return KernelTerms(kernel, border, GroupTerm.at(self.grouped, kernel, Z, truncated, grouping=self.grouping))

    def _layout(self, outputs: int) -> Columns:
        if self.grouping is None:
            return Columns(outputs, (), self.distinct)
        return Columns(outputs, (), self.distinct, (), self.grouping.level, len(self.grouping.levels))

    @classmethod
    def build(cls, settled: Sequence[Self], prior: Prior, truncated: bool = False) -> Factored:
        terms = [own._terms(kernel, prior.X, truncated) for own, kernel in zip(settled, prior.kernels)]
        return WeightSpace.of(terms, prior.X, settled[0]._layout(prior.loc.shape[1]), settled[0].fixed)

    @classmethod
    def with_gram(cls, settled: Sequence[Self], prior: Prior, sites: Sites) -> tuple[Self, ...]:
        first, every = settled[0], slice(None)
        if first.fixed is not None:
            columns = first.fixed.columns
        else:
            border = tuple(np.hstack([each.design.rows(every) for each in own.border]) for own in settled)
            blocks = tuple(own.grouped.design.rows(every) for own in settled if own.grouped)
            columns = first._layout(prior.loc.shape[1]).replace(border=border, blocks=blocks)
        return dataclasses.replace(first, fixed=FixedGram.of(columns, sites)), *settled[1:]  # type: ignore[call-arg]

    @classmethod
    def errors(cls, settled: Sequence[Self], prior: Prior, rows: np.ndarray) -> Latents:
        def of_kernel(own: Self, kernel: Kernel) -> np.ndarray:
            places = rows if own.distinct is None else own.distinct[rows]
            found = [interpolation_errors(each, kernel, prior.X, rows, each.design.rows(places)) for each in own.border]
            if own.grouped is not None and own.grouping is not None:
                X = own.grouping.ungrouped(prior.X)
                found.append(
                    interpolation_errors(own.grouped, kernel, np.asarray(X), rows, own.grouped.design.rows(rows))
                )
            return np.sum(found, axis=0)

        return np.stack(each_output(list(map(of_kernel, settled, prior.kernels)), prior.loc.shape[1]), axis=1)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The number of inducing points in the border, of levels, and of inducing points in each level."""
        count = sum(len(each.rows) for each in self.border)
        if self.grouped is None or self.grouping is None:
            return count, 0, 0
        return count, len(self.grouping.levels), len(self.grouped.rows)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        count, levels, size = self.sizes
        return count + levels * size

    def width(self, rank: int) -> int:
        count, _, size = self.sizes
        return self.typical_width or count + size

    def move_work(self, n: int, rank: int) -> float:
        count, levels, size = self.sizes
        return (count + levels * size) * (count + size) * (2 * (count + size) + ENTRY) + 10 * n * (count + size)

    def describe(self, kernel: Kernel, X: Array) -> list[str]:
        words = ["fixed columns"] * len(kernel.terms)
        for each in self.border:
            form = "dense on {:,} distinct rows" if each.design.matrix is None else "fixed basis ({:,} inducing points)"
            for j in (j for j in each.summands if not is_finite(kernel.terms[j])):
                words[j] = form.format(len(each.rows))
        for j in self.grouped.summands if self.grouped else ():
            words[j] = "block diagonal ({:,} blocks of {})".format(*self.sizes[1:])
        return words

    def __repr__(self) -> str:
        return f"InducingPoints({self.sizes[0]})"
