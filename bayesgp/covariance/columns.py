"""Columns that do not depend on θ, so that f = Pv + Qg for the GP's values v and g at a few of the rows, its nodes.

P is dense on the distinct rows. Q serves the terms of one grouping: each row sees only its own level's part of g.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance import algebra
from bayesgp.covariance.sites import Sites
from bayesgp.utilities.arrays import Array, Latents, RowMatrices
from bayesgp.utilities.runtime import with_gradient

T = TypeVar("T")
MANY_NODES = 128  # from here on, a shorter way to the evidence is worth compiling


class Gram(NamedTuple):
    """[Q P]ᵀ W [Q P] in parts, for G levels, C outputs, b nodes of a level and a of the border."""

    blocks: Array  # (G, C, C, b, b)
    cross: Array  # (G, C, C, b, a)
    border: Array  # (C, C, a, a)


class NodeValues(NamedTuple):
    """One number for each column and output."""

    blocks: Array  # (G, C, b)
    border: Array  # (C, a)


class Reduced(eqx.Module):
    """Some sites, and all that the columns need of them. Sites that are a multiple of these cost no pass over P."""

    precision: RowMatrices
    shift: Latents
    gram: tuple[Array, ...]
    projected: tuple[Array, ...]
    inverse: tuple[Array, Array] | None = None  # of a large PᵀWP for one output, and its log determinant


def multiple_of(x: Array, known: Array) -> tuple[Array, Array]:
    """The multiple of `known` that is nearest to x, and whether it is x. A row that is left out counts as 0."""
    ratio = jnp.vdot(x, known) / (jnp.vdot(known, known) + 1e-300)
    tolerance = 1e-11 * jnp.abs(x) + 1e-30 * jnp.max(jnp.abs(x))
    return ratio, jnp.all(jnp.abs(x - ratio * known) <= tolerance)


def _reusing(linear: Callable[[Array], T], x: Array, known: Array, result: T) -> T:
    """`linear(x)`, as a multiple of its `result` at `known` if x is a multiple of that. A gradient costs in full."""
    held = jax.lax.stop_gradient(x)
    ratio, is_multiple = multiple_of(held, known)
    value = jax.lax.cond(is_multiple, lambda: jax.tree.map(lambda part: ratio * part, result), lambda: linear(held))
    return jax.tree.map(with_gradient, value, linear(x))


class Blocks(eqx.Module):
    """Q. A level's GP is that of the grouped terms with the grouping columns set to 0."""

    columns: tuple[int, ...] = eqx.field(static=True)  # of the inputs, that group the rows
    levels: Array  # their distinct values, (G, len(columns))
    level: Array  # of each row, (n,)
    nodes: Array  # row numbers, (b,)
    matrix: Array  # (n, b)

    def ungrouped(self, X: Array) -> Array:
        """X with all rows in one level."""
        return jnp.where(np.isin(np.arange(X.shape[1]), self.columns), 0.0, X)

    def indicators(self, X: Array) -> Array:
        """Shape (m, G). A level that the fit did not see has none."""
        return jnp.all(X[:, None, np.array(self.columns)] == self.levels, axis=2)

    def sum(self, values: Array) -> Array:
        """Over each level's rows."""
        return jax.ops.segment_sum(values, self.level, len(self.levels))


class Columns(eqx.Module):
    """P and Q."""

    nodes: Array  # row numbers, (a,)
    matrix: Array  # P on the distinct rows, (m, a)
    distinct: Array | None = None  # each row's place among those, (n,); None if m = n
    blocks: Blocks | None = None
    reduced: Reduced | None = None

    def at_rows(self, values: Array) -> Array:
        """From the distinct rows to all."""
        return values if self.distinct is None else values[self.distinct]

    def _merged(self, values: Array) -> Array:
        return values if self.distinct is None else jax.ops.segment_sum(values, self.distinct, len(self.matrix))

    def times(self, values: NodeValues) -> Latents:
        """f."""
        f = self.at_rows(self.matrix @ values.border.T)
        if self.blocks is None:
            return f
        return f + jnp.sum(values.blocks[self.blocks.level] * self.blocks.matrix[:, None], axis=2)

    def transposed_times(self, v: Latents) -> NodeValues:
        """Qᵀv and Pᵀv."""
        border = self._merged(v).T @ self.matrix
        if self.blocks is None:
            return NodeValues(jnp.zeros((0, v.shape[1], 1)), border)
        return NodeValues(self.blocks.sum(v[:, :, None] * self.blocks.matrix[:, None]), border)

    def _gram(self, W: RowMatrices) -> Gram:
        P, C, blocks = self.matrix, W.shape[1], self.blocks
        merged = self._merged(W)
        pairs, places = np.unique(np.sort(np.indices((C, C)).reshape(2, -1), axis=0), axis=1, return_inverse=True)
        weights = merged[:, pairs[1], pairs[0]].T
        lower = jax.lax.map(lambda own: algebra.transposed_times(P * own[:, None], P), weights)
        border = lower[places.reshape(C, C)]
        if blocks is None:
            return Gram(jnp.zeros((0, C, C, 1, 1)), jnp.zeros((0, C, C, 1, P.shape[1])), border)
        both = jnp.concatenate([blocks.matrix, self.at_rows(P)], axis=1)

        def with_all(column: Array) -> Array:
            return blocks.sum((W * column[:, None, None])[..., None] * both[:, None, None])

        products = jnp.moveaxis(jax.lax.map(with_all, blocks.matrix.T), 0, 3)
        return Gram(products[..., : len(blocks.nodes)], products[..., len(blocks.nodes) :], border)

    def reduce(self, sites: Sites) -> tuple[Gram, NodeValues]:
        """The sites' precision and shift, seen from the columns."""
        known = self.reduced
        if known is None:
            return self._gram(sites.precision), self.transposed_times(sites.shift)
        gram = _reusing(self._gram, sites.precision, known.precision, Gram(*known.gram))
        return gram, _reusing(self.transposed_times, sites.shift, known.shift, NodeValues(*known.projected))

    def expecting(self, sites: Sites) -> Self:
        """These columns, ready for any multiple of these sites."""
        gram, projected = self._gram(sites.precision), self.transposed_times(sites.shift)
        inverse = None
        if self.blocks is None and sites.shift.shape[1] == 1 and len(self.nodes) >= MANY_NODES:
            root = algebra.cholesky(gram.border[0, 0])
            inverse = algebra.gram(algebra.lower_inverse(root)), 2 * algebra.log_det(root)
        return dataclasses.replace(self, reduced=Reduced(*sites, tuple(gram), tuple(projected), inverse))
