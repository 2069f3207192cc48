"""A graph's nodes and edges, and entries of the covariance (D - ρW)⁻¹ that a conditional autoregression has on it."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from bayesgp.sparse import cholesky
from bayesgp.sparse.cholesky import SparseRoot
from bayesgp.sparse.elimination import Elimination
from bayesgp.utilities.arrays import Array, namespace
from bayesgp.utilities.callbacks import call_on_host
from bayesgp.utilities.errors import InputError

FEW_NODES = 1000  # up to which one eigendecomposition serves every ρ; beyond, each ρ takes a sparse factorisation
SOLVED = 128  # columns of the covariance that are held at once


class Edges(tuple[tuple[str, str], ...]):
    """Pairs of levels as text. There may be very many, so they are checked and hashed only once."""

    @functools.cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> Any:
        return Edges, (tuple(self),)  # another process hashes text differently


@dataclass(frozen=True, eq=False)
class Network:
    """D holds each node's number of neighbours if it is `by_degree`, and is otherwise the identity."""

    nodes: np.ndarray  # their sorted values in X
    edges: np.ndarray  # each once, as two positions among the nodes with the greater first
    by_degree: bool

    @functools.cached_property
    def adjacency(self) -> sparse.csc_array:
        """W."""
        lower = sparse.csc_array((np.ones(len(self.edges)), tuple(self.edges.T)), (len(self.nodes),) * 2)
        return lower + lower.T

    @property
    def diagonal(self) -> np.ndarray:
        return self.adjacency.sum(axis=1) if self.by_degree else np.ones(len(self.nodes))

    @functools.cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """λ and V with (D - ρW)⁻¹ = V diag(1 / (1 - ρλ)) Vᵀ."""
        scale = self.diagonal[:, None] ** -0.5
        values, vectors = np.linalg.eigh(scale * self.adjacency.toarray() * scale.T)
        return np.minimum(values, 1.0) if self.by_degree else values, scale * vectors

    @functools.cached_property
    def greatest_rho(self) -> float:
        """That at which D - ρW becomes singular."""
        if self.by_degree:
            return 1.0
        if len(self.nodes) <= FEW_NODES:
            return float(1 / self._spectrum[0][-1])
        return float(1 / eigsh(self.adjacency, 1, which="LA", v0=np.ones(len(self.nodes)))[0][0])

    @functools.cached_property
    def _plan(self) -> Elimination:
        return Elimination(len(self.nodes), *self.edges.T)

    def _root(self, rho: Any) -> SparseRoot:
        plan, every = self._plan, np.arange(len(self.nodes))
        values = np.zeros(plan.stored)
        values[plan.places(every, every)], values[plan.places(*self.edges.T)] = self.diagonal, -rho
        return SparseRoot(plan, cholesky.factorise(plan, values))

    def _by_solves(self, rho: Any, rows: Any, columns: Any, order: int) -> list[np.ndarray]:
        """The entries of Q⁻¹, or of its derivative Q⁻¹WQ⁻¹ if the `order` is 1."""
        root = self._root(rho)
        if not order and np.array_equal(rows, columns):
            return [cholesky.selected_inverse(root.plan, np.asarray(root.values))[root.plan.places(rows, rows)]]
        wanted, place = np.unique(columns, return_inverse=True)
        rows, place = np.broadcast_arrays(rows, place.reshape(columns.shape))
        found = np.empty(rows.shape)
        for start in range(0, len(wanted), SOLVED):
            units = np.equal.outer(np.arange(len(self.nodes)), wanted[start : start + SOLVED])
            solved = root.backward(root.forward(units.astype(float)))
            solved = root.backward(root.forward(self.adjacency @ solved)) if order else solved
            here = (start <= place) & (place < start + SOLVED)
            found[here] = solved[rows[here], place[here] - start]
        return [found]

    def covariance(self, rho: Array, rows: Array, columns: Array) -> Array:
        """The entries at some positions among the nodes: two vectors, or a column and a row for a whole block."""
        if len(self.nodes) <= FEW_NODES:
            xp = namespace(rho, rows, columns)
            values, vectors = map(xp.array, map(np.copy, self._spectrum))  # JAX keeps the first precision of an array
            left, right = vectors[rows.ravel()] / (1 - rho * values), vectors[columns.ravel()]
            return left @ right.T if rows.ndim == 2 else (left * right).sum(axis=1)
        if namespace(rho, rows, columns) is np:
            return self._by_solves(rho, rows, columns, 0)[0]
        return _solved(self, rho, rows, columns)


def _of_order(network: Network, order: int, rho: Array, rows: Array, columns: Array) -> Array:
    function = functools.partial(network._by_solves, order=order)
    return call_on_host(function, [np.broadcast_shapes(rows.shape, columns.shape)], rho, rows, columns)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solved(network: Network, rho: Array, rows: Array, columns: Array) -> Array:
    return _of_order(network, 0, rho, rows, columns)


@_solved.defjvp
def _solved_jvp(network: Network, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _of_order(network, 0, *primals), _of_order(network, 1, *primals) * tangents[0]


@functools.lru_cache(maxsize=4)
def network_of(edges: tuple[tuple[Any, Any], ...], by_degree: bool) -> Network:
    """From pairs of numbers, which may be written as text."""
    try:
        values = np.array(edges, dtype=float)
    except ValueError:
        raise InputError(
            "The edges of Graph are text, and its column holds numbers. Give both in the same terms. Edges of "
            "text need the kernel to be an option of the model, as in bg.Model(program, kernel=...)."
        ) from None
    nodes, positions = np.unique(values, return_inverse=True)
    return Network(nodes, np.unique(np.sort(positions.reshape(-1, 2))[:, ::-1], axis=0), by_degree)
