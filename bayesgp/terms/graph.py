"""A conditional autoregression as a sparse term: f = a v at each row's node, and v has the precision Q = D - ρW.

Its covariance is never formed. Rue & Held (2005), section 2.2.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from bayesgp.kernels import Graph, Kernel
from bayesgp.linalg import Functional, Tape
from bayesgp.linalg.functional import Remainder, Unexplained
from bayesgp.linalg.sparse_term import Pattern, SparseNumbers, SparseTerm
from bayesgp.sparse import cholesky
from bayesgp.sparse.cholesky import SparseRoot
from bayesgp.sparse.elimination import Elimination
from bayesgp.terms.inducing import Grouping
from bayesgp.utilities.arrays import Array, static
from bayesgp.utilities.callbacks import call_on_host


@dataclass(frozen=True, eq=False)
class Nodes:
    """What a fit settles about such a term. Its levels are the graph's nodes, and the islands among the rows."""

    summands: tuple[int, ...]
    grouping: Grouping
    edges: np.ndarray  # each once, as positions among the levels with the greater first, (edges, 2)
    diagonal: np.ndarray  # D
    order: np.ndarray | None = None  # in which Q is factorised, which gives the weights their meaning

    @classmethod
    def of(cls, summand: int, graph: Graph, X: np.ndarray) -> "Nodes":
        network, values = graph.network, X[:, graph.columns[0]]
        levels = np.union1d(network.nodes, values)
        edges = np.searchsorted(levels, network.nodes)[network.edges]
        degrees = np.bincount(edges.ravel(), minlength=len(levels))
        diagonal = np.maximum(degrees, 1.0) if graph.by_degree else np.ones(len(levels))
        return cls(
            (summand,), Grouping(graph.columns, levels[:, None], np.searchsorted(levels, values)), edges, diagonal
        )

    @cached_property
    def pattern(self) -> Pattern:
        rows, columns = (np.r_[np.arange(len(self.diagonal)), ends] for ends in self.edges.T)
        return Pattern(len(self.diagonal), np.asarray(self.grouping.level)[:, None], (rows, columns))

    @cached_property
    def plan(self) -> Elimination:
        """That of Q alone."""
        return Elimination(self.pattern.size, *self.pattern.pairs, slice(0) if self.order is None else self.order)

    @cached_property
    def places(self) -> np.ndarray:
        """Where that stores the pattern's pairs."""
        return self.plan.places(*self.pattern.pairs)

    def _factor(self, precision: np.ndarray) -> list[np.ndarray]:
        return [cholesky.factorise(self.plan, np.bincount(self.places, precision, self.plan.stored))]

    def term(self, kernel: Kernel, X: Array) -> "GraphTerm":
        graph: Any = kernel.terms[self.summands[0]]
        precision = np.r_[self.diagonal, np.zeros(len(self.edges))] - graph.rho * np.not_equal(*self.pattern.pairs)
        root = SparseRoot(self.plan, call_on_host(self._factor, [(self.plan.stored,)], precision)[0])
        numbers = SparseNumbers(graph.amplitude * np.ones((len(X), 1)), precision, root)
        return GraphTerm(self.summands, graph, numbers, self)

    def __repr__(self) -> str:
        return f"sparse precision ({len(self.diagonal):,} nodes)"


class _Islands(Kernel):
    """What the term's values leave open: an independent effect of each level that is not among them."""

    grouping: Grouping
    amplitude: Array

    def cross(self, X: Array, Z: Array) -> Array:
        (column,) = self.grouping.columns
        return self.diagonal(X)[:, None] * (X[:, column, None] == Z[:, column])

    def diagonal(self, X: Array) -> Array:
        return self.amplitude**2 * ~self.grouping.find(np.asarray(X))[1]


def _with_slopes(amplitude: Array, rho: Array, slopes: Array) -> Array:
    return slopes[0] * jnp.log(amplitude) + slopes[1] * rho


class GraphTerm(SparseTerm):
    kernel: Any
    nodes: Nodes = static()

    def _rows(self, X: np.ndarray) -> sparse.csr_array:
        level, is_known = self.nodes.grouping.find(X)
        entries = np.full(is_known.sum(), self.kernel.amplitude)
        return sparse.csr_array(
            (entries, level[is_known], np.r_[0, np.cumsum(is_known)]), (len(X), self.nodes.pattern.size)
        )

    def features(self, functional: Functional) -> tuple[sparse.csr_array, Remainder]:
        Z, islands = functional.apply_sparse(self._rows, 0), _Islands(self.nodes.grouping, self.kernel.amplitude)
        return Z, Unexplained(islands, functional, np.zeros((Z.shape[0], 0)))

    def pull_back(self, tape: Tape, X: Array, covariance: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
        """The derivative in Q is -½ (Q⁻¹left rightᵀQ⁻¹ + covariance - Q⁻¹). That in log a is the one in -2 log Q."""
        nodes, (_, precision, root) = self.nodes, self.numbers
        (rows, columns), (a, b) = nodes.pattern.pairs, root.backward(root.forward(np.stack([left, right], axis=1))).T
        prior = cholesky.selected_inverse(nodes.plan, root.values)[nodes.places]
        excess = (a[rows] * b[columns] + a[columns] * b[rows]) / 2 + covariance - prior
        is_edge = rows != columns
        slopes = np.array([excess @ (precision * (1 + is_edge)), excess[is_edge].sum()])
        tape.add(_with_slopes, self.kernel.amplitude, self.kernel.rho, slopes)
