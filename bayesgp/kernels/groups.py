"""Kernels of columns that say which rows belong together. Such a column holds one code a row, never indicators."""

import dataclasses
import functools
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.kernels.base import Leaf, as_columns
from bayesgp.kernels.inner import DATA
from bayesgp.priors import Hyper, Range, hyperparameter
from bayesgp.tables.encoding.cells import as_frame, check_present, text
from bayesgp.utilities.arrays import Array, Module, namespace
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import quoted

MAX_NODES = 10_000  # of a graph, whose precision matrix is inverted whole


class Group(Leaf):
    """k = a² where two rows share a level in every one of the columns, and 0 elsewhere.

    Alone it is a random intercept with sd a. `Group("rat") * RBF()` is a curve for each rat, with shared
    hyperparameters. Kernels that name no columns skip the grouping ones. The column may have any type and any number
    of levels, and a level that the fit did not see is drawn from the population.

    Args:
        columns: names or positions.
        amplitude: a number, a prior, or None for the default prior.
        name: the term's name, and the prefix of its hyperparameter.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Group(0, amplitude=2.0)([7, 7, 8]).tolist()
        [[4.0, 4.0, 0.0], [4.0, 4.0, 0.0], [0.0, 0.0, 4.0]]
    """

    columns: Any = eqx.field(default=None, static=True, converter=as_columns)
    amplitude: Hyper = None
    groups_rows: ClassVar[bool] = True

    def formula(self, X: Array, Z: Array) -> Array:
        return (X[:, None] == Z).all(axis=-1).astype(X.dtype)


def edge_labels(edges: Any) -> tuple[tuple[str, str], ...]:
    """The pairs of a table or a list of edges, as text."""
    frame, _ = as_frame(edges, "The list of edges")
    if frame.shape[1] != 2:
        raise InputError(f"Edges are pairs of levels, in a table of two columns, and these have shape {frame.shape}.")
    for _, cells in frame.items():
        check_present(cells)
    pairs = tuple(zip(map(text, frame.iloc[:, 0]), map(text, frame.iloc[:, 1])))
    for first, second in pairs:
        if first == second:
            raise InputError(f"An edge joins {quoted(first)} to itself. A level is not its own neighbour.")
    return pairs


@functools.lru_cache(maxsize=4)
def _spectrum(count: int, edges: tuple[tuple[int, int], ...], by_degree: bool) -> tuple[np.ndarray, np.ndarray]:
    """λ and V with (D - ρW)⁻¹ = V diag(1 / (1 - ρλ)) Vᵀ, so that no value of ρ needs a factorisation."""
    first, second = np.transpose(edges)
    adjacency = np.zeros((count, count))
    adjacency[first, second] = adjacency[second, first] = 1.0
    scale = adjacency.sum(axis=1, keepdims=True) ** -0.5 if by_degree else np.ones((count, 1))
    values, vectors = np.linalg.eigh(scale * adjacency * scale.T)
    return np.minimum(values, 1.0) if by_degree else values, scale * vectors


@functools.lru_cache(maxsize=4)
def _nodes_of(edges: tuple[tuple[Any, Any], ...]) -> tuple[np.ndarray, np.ndarray]:
    try:
        values = np.array(edges, dtype=float)
    except ValueError:
        raise InputError(
            "The edges of Graph are text, and its column holds numbers. Give both in the same terms. Edges of "
            "text need the kernel to be an option of the model, as in bg.Model(program, kernel=...)."
        ) from None
    nodes, positions = np.unique(values, return_inverse=True)
    if len(nodes) > MAX_NODES:
        raise InputError(f"The graph has {len(nodes):,} nodes; the limit is {MAX_NODES:,}.")
    return nodes, positions.reshape(-1, 2)


class _Edges(Module):
    """A base that puts `edges` before the arguments that every kernel has."""

    edges: Any = eqx.field(static=True, converter=edge_labels)


class Graph(Leaf, _Edges):
    """A conditional autoregression: over the levels of one column, K = a² (D - ρW)⁻¹.

    W is the graph's adjacency matrix, and D holds each level's number of neighbours. A level without any, also one
    that the fit did not see, is an island with D = 1. Besag (1974); Banerjee, Carlin & Gelfand (2014), chapter 4.

    Args:
        edges: pairs of neighbouring levels, shape (edges, 2). Their direction and repeats do not count. They may name
            levels without data, which can then be predicted.
        columns: the name or position of the column of levels.
        amplitude: a number, a prior, or None for the default prior.
        rho: ρ, likewise. The default is uniform from 0 to the largest value that gives a covariance.
        by_degree: False gives a² (I - ρW)⁻¹, where ρ must be below 1 over the largest eigenvalue of W.
        name: the term's name, and the prefix of its hyperparameters.

    Raises:
        InputError: if the edges are not pairs, or ρ is outside its range.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Graph([(1, 2)], amplitude=1.0, rho=0.5)([1, 2, 3]).round(2).tolist()
        [[1.33, 0.67, 0.0], [0.67, 1.33, 0.0], [0.0, 0.0, 1.0]]
    """

    columns: Any = eqx.field(default=None, static=True, converter=as_columns)
    amplitude: Hyper = None
    rho: Hyper = None
    _: dataclasses.KW_ONLY
    by_degree: bool = eqx.field(default=True, static=True)
    codes: Any = eqx.field(default=None, static=True)  # the edges as the encoded column has them, once a fit knows
    node_covariance: Array = eqx.field(default=None, metadata=DATA)  # at a = 1, once ρ has a value
    groups_rows: ClassVar[bool] = True

    def _nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' sorted values in X, and each edge as two positions among them."""
        return _nodes_of(self.codes or self.edges)

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        if X.shape[1] != 1:
            raise InputError(f"Graph works on one column of levels, and has {X.shape[1]}. Name it in columns=.")
        nodes, edges = self._nodes()
        spectrum = _spectrum(len(nodes), tuple(map(tuple, edges.tolist())), self.by_degree)
        values, vectors = map(np.copy, spectrum)  # JAX remembers an array in the precision in which it first saw it
        limit = 1.0 if self.by_degree else 1 / values[-1]
        rho = hyperparameter(prefix + "rho", self.rho, dist.Uniform(0.0, limit), Range(0.0, limit, closed=True))
        return self.changed(rho=rho, node_covariance=jnp.asarray(vectors) / (1 - rho * values) @ vectors.T)

    def _find(self, X: Array) -> tuple[Array, Array]:
        """Each row's position among the nodes, and whether it is one of them."""
        xp = namespace(X)
        nodes = xp.array(self._nodes()[0])
        position = xp.minimum(xp.sum(nodes < X, axis=1), len(nodes) - 1)
        return position, nodes[position] == X[:, 0]

    def formula(self, X: Array, Z: Array) -> Array:
        rows, linked = self._find(X)
        others, others_linked = self._find(Z)
        xp = namespace(X, Z, self.node_covariance)
        return xp.where(linked[:, None] & others_linked, xp.asarray(self.node_covariance)[rows][:, others], X == Z.T)

    def own(self, X: Array) -> Array:
        rows, linked = self._find(X)
        xp = namespace(X, self.node_covariance)
        return xp.where(linked, xp.diagonal(self.node_covariance)[rows], 1.0)

    def __repr__(self) -> str:
        text = Leaf.__repr__(self.changed(codes=None))
        return text.replace(f"edges={self.edges}", f"{len(self.edges):,} edges")
