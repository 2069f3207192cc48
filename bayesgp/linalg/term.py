"""What the weight space asks of a term."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from bayesgp.kernels import Kernel
from bayesgp.linalg import algebra
from bayesgp.linalg.functional import Functional
from bayesgp.linalg.tape import Tape
from bayesgp.utilities.arrays import Array, Tree, static

if TYPE_CHECKING:
    from bayesgp.linalg.sensitivity import Sensitivity


class DesignMatrix(Tree):
    """A fixed matrix A, whose row i is row `place[i]` of `matrix`. None is the identity, for either."""

    width: int = static()
    matrix: Array | None = None
    place: Array | None = None

    def times(self, x: Array) -> Array:
        """Ax."""
        product = x if self.matrix is None else self.matrix @ x
        return product if self.place is None else product[self.place]

    def _merged(self, v: Array) -> Array:
        count = self.width if self.matrix is None else len(self.matrix)
        return v if self.place is None else algebra.segment_sum(v, self.place, count)

    def transposed_times(self, v: Array) -> Array:
        """Aᵀv."""
        return self._merged(v) if self.matrix is None else self.matrix.T @ self._merged(v)

    def after(self, M: sparse.sparray) -> np.ndarray:
        """On the host: MA, for a sparse matrix M."""
        if self.place is not None:
            n, count = len(self.place), self.width if self.matrix is None else len(self.matrix)
            M = M @ sparse.csr_array((np.ones(n), self.place, np.arange(n + 1)), (n, count))
        return M.toarray() if self.matrix is None else M @ self.matrix

    def gram(self, weights: Array) -> Array:
        """On the host: Aᵀ diag(weights) A."""
        merged = self._merged(weights)
        return np.diag(merged) if self.matrix is None else algebra.weighted_product(self.matrix, merged, self.matrix)

    def rows(self, rows: Array | slice) -> np.ndarray:
        """On the host: some rows of A, written out."""
        matrix = np.eye(self.width) if self.matrix is None else np.asarray(self.matrix)
        return matrix[rows if self.place is None else self.place[rows]]


class Term(Tree):
    """Some summands of a kernel at one θ, whose part of f is Φu for standard normal weights u."""

    summands: tuple[int, ...] = static()  # their positions in the kernel
    kernel: Kernel  # their sum

    def factor(self) -> Array:
        """Φ at the training rows."""
        raise NotImplementedError

    def features(self, functional: Functional) -> Array:
        """Φ at new rows, or any functional of those, shape (m, r)."""
        raise NotImplementedError

    def pull_back(self, tape: Tape, X: Array, sensitivity: "Sensitivity") -> None:
        """On the host: add the gradient of Σ G_ij K_ij to the tape, where K is this term's covariance at the rows X."""
        raise NotImplementedError

    @property
    def root(self) -> Array:
        """L, for a term whose Φ is AL with a fixed A."""
        raise NotImplementedError
