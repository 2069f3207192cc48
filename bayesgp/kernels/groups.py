"""Kernels of columns that say which rows belong together. Such a column holds one code a row, never indicators."""

import dataclasses
from typing import Any, ClassVar, Self

import equinox as eqx
import numpyro.distributions as dist

from bayesgp.kernels.base import Leaf, as_columns
from bayesgp.kernels.networks import Edges, Network, network_of
from bayesgp.priors import Hyper, Range, hyperparameter
from bayesgp.tables.encoding.cells import as_frame, check_present, text
from bayesgp.utilities.arrays import Array, Module, namespace
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import quoted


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


def edge_labels(edges: Any) -> Edges:
    """The pairs of a table or a list of edges, as text."""
    if isinstance(edges, Edges):
        return edges
    frame, _ = as_frame(edges, "The list of edges")
    if frame.shape[1] != 2:
        raise InputError(f"Edges are pairs of levels, in a table of two columns, and these have shape {frame.shape}.")
    for _, cells in frame.items():
        check_present(cells)
    pairs = Edges(zip(map(text, frame.iloc[:, 0]), map(text, frame.iloc[:, 1])))
    for first, second in pairs:
        if first == second:
            raise InputError(f"An edge joins {quoted(first)} to itself. A level is not its own neighbour.")
    return pairs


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
    groups_rows: ClassVar[bool] = True

    @property
    def network(self) -> Network:
        return network_of(self.codes or self.edges, self.by_degree)

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        if X.shape[1] != 1:
            raise InputError(f"Graph works on one column of levels, and has {X.shape[1]}. Name it in columns=.")
        limit = self.network.greatest_rho
        rho = hyperparameter(prefix + "rho", self.rho, dist.Uniform(0.0, limit), Range(0.0, limit, closed=True))
        return self.changed(rho=rho)

    def _find(self, X: Array) -> tuple[Array, Array]:
        """Each row's position among the nodes, and whether it is one of them."""
        xp = namespace(X)
        nodes = xp.array(self.network.nodes.copy())
        position = xp.minimum(xp.searchsorted(nodes, X[:, 0]), len(nodes) - 1)
        return position, nodes[position] == X[:, 0]

    def formula(self, X: Array, Z: Array) -> Array:
        (rows, linked), (others, others_linked) = self._find(X), self._find(Z)
        found = self.network.covariance(self.rho, rows[:, None], others)  # type: ignore[arg-type]
        return namespace(found).where(linked[:, None] & others_linked, found, X == Z.T)

    def own(self, X: Array) -> Array:
        rows, linked = self._find(X)
        found = self.network.covariance(self.rho, rows, rows)  # type: ignore[arg-type]
        return namespace(found).where(linked, found, 1.0)

    def __repr__(self) -> str:
        text = Leaf.__repr__(self.changed(codes=None))
        return text.replace(f"edges={self.edges}", f"{len(self.edges):,} edges")
