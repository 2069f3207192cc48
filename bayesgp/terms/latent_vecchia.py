"""Vecchia's approximation of t itself as a sparse term, for any noise. Datta, Banerjee, Finley & Gelfand (2016).

The distinct points are put in order along one axis, and the value at each is conditioned on those at its nearest
earlier points. So Uv is standard normal for a sparse triangular U. With K the kernel's matrix at a point's neighbours
and then itself, and e the last unit vector, its row of U is K⁻¹e / √(eᵀK⁻¹e).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from bayesgp.kernels import Kernel
from bayesgp.linalg import Functional, Tape, algebra
from bayesgp.linalg.functional import Remainder
from bayesgp.linalg.sparse_term import Pattern, SparseNumbers, SparseTerm
from bayesgp.terms.neighbours import distance_scale, earlier_neighbours, kriged
from bayesgp.terms.structure import distinct_for, sum_of
from bayesgp.utilities.arrays import Array, Tree, namespace, static
from bayesgp.utilities.callbacks import call_on_host, linear_on_host
from bayesgp.utilities.runtime import compiled, staged

JITTER = 1e-8  # a precision matrix squares the condition number of its factor, so this exceeds a dense matrix's


@staged
def _entries(kernel: Kernel, points: Array, rows: Array, columns: Array) -> Array:
    """Some entries of the kernel's matrix at the points."""
    cross = jax.vmap(lambda x, z: kernel.cross(x[None], z[None])[0, 0])(points[rows], points[columns])
    return jnp.where(rows == columns, algebra.jittered(kernel.diagonal(points), JITTER)[rows], cross)


def _weighted_entries(kernel: Kernel, points: Array, rows: Array, columns: Array, slopes: Array) -> Array:
    return slopes @ _entries(kernel, points, rows, columns)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """What a fit settles about such a term, for N distinct points."""

    summands: tuple[int, ...]
    first: np.ndarray  # a row for each point, in order, (N,)
    place: np.ndarray  # each row's point, (n,)
    earlier: np.ndarray  # each point's neighbours, padded with -1, (N, k)
    scale: np.ndarray  # what multiplies each column before distances are taken

    @classmethod
    def of(cls, summands: tuple[int, ...], kernel: Kernel, X: np.ndarray, count: int) -> "Neighbours":
        """With `count` neighbours each. An order along the longest axis keeps the factor of the posterior sparse."""
        own = sum_of(kernel, summands)
        (first, place), scale = distinct_for([own], X), distance_scale(own, X.shape[1])
        points = (X[first] - X[first].mean(axis=0))[:, scale > 0] * scale[scale > 0]
        order = np.argsort(points @ np.linalg.eigh(points.T @ points)[1][:, -1], kind="stable")
        earlier = earlier_neighbours(points[order], min(count, len(first) - 1))
        return cls(summands, first[order], np.argsort(order)[place], earlier, scale)

    @cached_property
    def members(self) -> np.ndarray:
        """Each point's neighbours and then itself. It stands in for those that it lacks, with a weight of 0."""
        own = np.arange(len(self.first))[:, None]
        return np.hstack([np.where(self.earlier < 0, own, self.earlier), own])

    def matrix(self, entries: np.ndarray) -> sparse.csr_array:
        """The square matrix with these entries at each point's members."""
        count, width = self.members.shape
        return sparse.csr_array((entries.ravel(), self.members.ravel(), width * np.arange(count + 1)), copy=True)

    @cached_property
    def pattern(self) -> Pattern:
        U = self.matrix(np.ones(self.members.shape, np.float32))
        U.check_format()  # SciPy would trust the numbers that a saved fit gives
        lower = sparse.tril(U.T @ U, format="csr")
        lower.sort_indices()
        rows, columns = lower.tocoo().coords
        return Pattern(len(self.first), self.place[:, None], (rows.astype(np.intc), columns.astype(np.intc)))

    @cached_property
    def _pairs(self) -> np.ndarray:
        """For the lower triangle of each point's block, the numbers among the pattern's pairs. See `blocks`."""
        (count, width), (rows, columns) = self.members.shape, self.pattern.pairs
        first, second = np.tril_indices(width)
        keys, found = count * rows.astype(int) + columns, np.empty((count, len(first)), np.int32)
        for batch in algebra.batches(count):
            a, b = self.members[batch][:, first], self.members[batch][:, second]
            lacks = np.c_[self.earlier[batch] < 0, np.zeros(len(a), bool)]
            real = np.searchsorted(keys, count * np.maximum(a, b) + np.minimum(a, b))
            found[batch] = np.where(lacks[:, first] | lacks[:, second], len(keys) + (first == second), real)
        return found

    def blocks(self, entries: np.ndarray) -> Any:
        """For a symmetric matrix with these entries at the pattern's pairs: its block at each point's members.

        They come in batches. A member that is lacking gets a row of the identity.
        """
        square = np.zeros((self.members.shape[1],) * 2, int)
        square[np.tril_indices(len(square))] = np.arange(self._pairs.shape[1])
        square, entries = np.maximum(square, square.T), np.r_[entries, 0.0, 1.0]
        return (entries.take(self._pairs[batch]).take(square, axis=1) for batch in algebra.batches(len(self.first)))

    def sum_of_outer(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Σ_i a_i b_iᵀ at the pattern's pairs, where each point has a_i and b_i on its members."""
        (first, second), total = np.tril_indices(a.shape[1]), np.zeros(len(self.pattern.pairs[0]) + 2)
        for batch in algebra.batches(len(a)):
            products = a[batch].take(first, axis=1) * b[batch].take(second, axis=1)
            np.add.at(total, self._pairs[batch].ravel(), products.ravel())
        return total[:-2]

    def _whitening(self, entries: np.ndarray) -> list[np.ndarray]:
        """The entries of U and of UᵀU, from the kernel's."""
        last = np.eye(self.members.shape[1])[-1]
        solved = np.concatenate([_solved(K, np.broadcast_to(last, K.shape[:2])) for K in self.blocks(entries)])
        U = solved / np.sqrt(solved[:, -1:])
        return [U, self.sum_of_outer(U, U)]

    def term(self, kernel: Kernel, X: Array) -> "NeighbourTerm":
        own = sum_of(kernel, self.summands)
        entries = _entries(own, X[self.first], *self.pattern.pairs)
        U, precision = call_on_host(self._whitening, [self.members.shape, entries.shape], entries)
        numbers = SparseNumbers(np.ones((len(X), 1)), precision, _Whitening(self, U))
        return NeighbourTerm(self.summands, own, numbers, self, X[self.first], entries)

    def __repr__(self) -> str:
        return f"Vecchia(neighbours={self.earlier.shape[1]})"


def _solved(blocks: np.ndarray, sides: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.solve(blocks, sides[..., None])[..., 0]
    except np.linalg.LinAlgError:
        return np.full(sides.shape, np.nan)


class _Whitening(Tree):
    """M = Uᵀ."""

    points: Neighbours = static()
    U: Any  # its entries at each point's members

    @property
    def log_det(self) -> Array:
        return namespace(self.U).log(self.U[:, -1]).sum()

    def times(self, x: Array) -> Array:
        return linear_on_host(_times, _transposed_times, self, x)

    def transposed_times(self, x: Array) -> Array:
        return linear_on_host(_transposed_times, _times, self, x)

    def forward(self, x: Array) -> Array:
        return linear_on_host(_forward, _backward, self, x)

    def backward(self, x: Array) -> Array:
        return linear_on_host(_backward, _forward, self, x)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return self.points.matrix(self.U)

    @cached_property
    def unit(self) -> sparse.csr_array:
        """U with each row divided by its entry on the diagonal."""
        found = self.points.matrix(self.U / self.U[:, -1:])
        found.sum_duplicates()
        return found


def _times(M: _Whitening, x: np.ndarray) -> np.ndarray:
    return M.matrix.T @ x


def _transposed_times(M: _Whitening, x: np.ndarray) -> np.ndarray:
    return M.matrix @ x


def _forward(M: _Whitening, x: np.ndarray) -> np.ndarray:
    return (spsolve_triangular(M.unit.T, x, lower=False, unit_diagonal=True).T / M.U[:, -1]).T


def _backward(M: _Whitening, x: np.ndarray) -> np.ndarray:
    return spsolve_triangular(M.unit, (x.T / M.U[:, -1]).T, unit_diagonal=True)


_kriged = compiled(kriged)


class NeighbourTerm(SparseTerm):
    """A new row is conditioned on twice as many neighbours."""

    neighbours: Neighbours = static()
    points: Array
    entries: Any  # the kernel's, at the pattern's pairs

    def features(self, functional: Functional) -> tuple[sparse.csr_array, Remainder]:
        variance, own = algebra.jittered(self.kernel.diagonal(self.points), JITTER), self.neighbours
        error = _kriged(self.kernel, functional, self.points, variance, own.scale, max(1, 2 * own.earlier.shape[1]))
        (m, k), near = error.near.shape, np.maximum(error.near, 0)  # a repeat is -1, and has no weight
        return sparse.csr_array((error.weights.ravel(), near.ravel(), k * np.arange(m + 1)), (m, len(own.first))), error

    def pull_back(self, tape: Tape, X: Array, covariance: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
        """With a = Q⁻¹left and b = Q⁻¹right, the derivative in a row u of U is h = e / u_e - (covariance + abᵀ) u.

        Here abᵀ is made symmetric. The derivative in that point's block K is then (½ (h·u) u - K⁻¹h) uᵀ.
        """
        own, M = self.neighbours, self.numbers.root
        (rows, columns), (a, b) = own.pattern.pairs, M.backward(M.forward(np.stack([left, right], axis=1))).T
        moments = covariance + (a[rows] * b[columns] + a[columns] * b[rows]) / 2
        pulled = np.empty(M.U.shape)
        for batch, K, second in zip(algebra.batches(len(M.U)), own.blocks(self.entries), own.blocks(moments)):
            u = M.U[batch]
            h = -(second @ u[..., None])[..., 0]
            h[:, -1] += 1 / u[:, -1]
            pulled[batch] = 0.5 * np.vecdot(h, u)[:, None] * u - _solved(K, h)
        slopes = (own.sum_of_outer(pulled, M.U) + own.sum_of_outer(M.U, pulled)) * np.where(rows == columns, 0.5, 1.0)
        tape.add(_weighted_entries, self.kernel, tape.take(X, own.first), rows, columns, slopes)
