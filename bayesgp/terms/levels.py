"""The summands of one grouping as a sparse term: each level has its own few weights. Bates et al. (2015), section 2.

The levels share inducing points and a design A, as if all rows had one level. With k(Z, Z) = LLᵀ at those points, a
row of Z is its row of AL, in the columns of its level, and the values are standard normal.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesgp.kernels import Kernel
from bayesgp.linalg import Functional, Tape, algebra
from bayesgp.linalg.functional import Remainder, Unexplained
from bayesgp.linalg.sparse_term import Pattern, SparseNumbers, SparseTerm
from bayesgp.terms.inducing import Grouping, InducingSet, InducingTerm, interpolation_errors
from bayesgp.utilities.arrays import Array, static


@dataclass(frozen=True, eq=False)
class Levels:
    """What a fit settles about such a term."""

    grouping: Grouping
    points: InducingSet

    @property
    def summands(self) -> tuple[int, ...]:
        return self.points.summands

    @property
    def shape(self) -> tuple[int, int]:
        """The number of levels, and of weights in each."""
        return len(self.grouping.levels), len(self.points.rows)

    @cached_property
    def pattern(self) -> Pattern:
        count, width = self.shape
        starts = width * np.arange(count)[:, None]
        rows, columns = ((starts + each).ravel() for each in np.tril_indices(width))
        return Pattern(count * width, starts[np.asarray(self.grouping.level)] + np.arange(width), (rows, columns), True)

    def term(self, kernel: Kernel, X: Array) -> "LevelTerm":
        one = InducingTerm.at(self.points, kernel, self.grouping.ungrouped(X[self.points.rows]), truncated=False)
        identity = np.equal(*self.pattern.pairs).astype(float)
        return LevelTerm(self.summands, one.kernel, SparseNumbers(one.factor(), identity), self, one)

    def errors(self, kernel: Kernel, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        ungrouped = np.asarray(self.grouping.ungrouped(X))
        return interpolation_errors(self.points, kernel, ungrouped, rows, self.points.design.rows(rows))

    def __repr__(self) -> str:
        return "sparse ({:,} blocks of {})".format(*self.shape)


class LevelTerm(SparseTerm):
    levels: Levels = static()
    one: InducingTerm  # the term of one level

    def _rows(self, summand: Kernel, X: np.ndarray) -> sparse.csr_array:
        """Those of Z for one summand at any inputs. A level that the fit did not see has no entries."""
        (count, width), grouping = self.levels.shape, self.levels.grouping
        entries = algebra.forward_rows(self.one.L, summand.cross(grouping.ungrouped(X), self.one.inputs))
        level, is_known = grouping.find(X)
        columns = width * level[is_known, None] + np.arange(width)
        starts = width * np.r_[0, np.cumsum(is_known)]
        return sparse.csr_array((entries[is_known].ravel(), columns.ravel(), starts), (len(X), count * width))

    def features(self, functional: Functional) -> tuple[sparse.csr_array, Remainder]:
        first, *others = (
            functional.apply_sparse(lambda X, summand=summand: self._rows(summand, X), j)  # type: ignore[misc]
            for j, summand in enumerate(self.kernel.terms)
        )
        Z = sum(others, first)
        return Z, Unexplained(self.kernel, functional, Z)

    def pull_back(self, tape: Tape, X: Array, covariance: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
        """The derivative G in k(Z, Z) has 2LᵀGL = Σ over the levels of (left rightᵀ + their covariance - I)."""
        count, width = self.levels.shape
        lower = np.zeros((width, width))
        lower[np.tril_indices(width)] = (covariance - self.numbers.precision).reshape(count, -1).sum(axis=0)
        white = left.reshape(count, width).T @ right.reshape(count, width) + lower + np.tril(lower, -1).T
        G = 0.5 * algebra.backward(self.one.L, algebra.backward(self.one.L, white).T)
        self.one.pull_matrix(tape, X, G, self.levels.grouping.ungrouped(np.ones((1, X.shape[1]))))
