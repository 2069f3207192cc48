"""The columns B = [Q P] by which weights give f, and the Gram matrix BᵀWB.

P is dense. Q serves the terms of one grouping: a row has entries only in its own level's block of columns. Vectors
over the columns hold those of Q first, level by level, and within a level or within P one output after another.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from bayesgp.linalg import algebra
from bayesgp.linalg.sites import each_output
from bayesgp.utilities.arrays import Array, Latents, RowMatrices, Tree, in_turn, namespace, static


def slices(sizes: Sequence[int]) -> list[slice]:
    """Where parts of these sizes lie, side by side."""
    return [slice(start, end) for start, end in pairwise([0, *accumulate(sizes)])]


def side_by_side(parts: Sequence[Array], axis: int = -1) -> Array:
    """The parts joined along an axis. One alone is not copied."""
    return parts[0] if len(parts) == 1 else namespace(*parts).concatenate(parts, axis=axis)


class Gram(NamedTuple):
    """BᵀWB in parts, for G levels with b columns each, and a columns in P. Without a grouping it is the border."""

    border: Array  # (a, a), of which only the lower triangle is sure to be filled if P is triangular
    blocks: Array | None = None  # (G, b, b)
    cross: Array | None = None  # (G, b, a)


class Columns(Tree):
    """P and Q for C outputs, which share one kernel or have one each."""

    outputs: int = static()
    border: tuple[Array, ...]  # each kernel's P on the distinct rows, (m, a)
    distinct: Array | None = None  # each row's place among those, (n,); None if m = n
    blocks: tuple[Array, ...] = ()  # each kernel's entries of Q, (n, b), if there is a grouping
    level: Array | None = None  # of each row, (n,)
    levels: int = static(default=0)
    triangular: bool = static(default=False)  # whether P is square and lower triangular

    def at_rows(self, values: Array) -> Array:
        """From the distinct rows to all."""
        return values if self.distinct is None else values[self.distinct]

    def merged(self, values: Array) -> Array:
        """The sum over the rows that repeat each distinct one."""
        return values if self.distinct is None else algebra.segment_sum(values, self.distinct, len(self.border[0]))

    def by_level(self, values: Array) -> Array:
        """The sum over the rows of each level."""
        assert self.level is not None
        return algebra.segment_sum(values, self.level, self.levels)

    @property
    def owners(self) -> np.ndarray:
        """The output of each of a level's columns."""
        return np.repeat(np.arange(self.outputs), [Q.shape[1] for Q in each_output(self.blocks, self.outputs)])

    @property
    def entries(self) -> Array:
        """Those of Q for all outputs."""
        return side_by_side(each_output(self.blocks, self.outputs))

    def times(self, x: Array) -> Latents:
        """Bx."""
        C, Q = self.outputs, self.entries if self.blocks else None
        border = x if Q is None else x[self.levels * Q.shape[1] :]
        if len(self.border) == 1:
            f = self.border[0] @ border.reshape(C, -1).T
        else:
            places = slices([P.shape[1] for P in self.border])
            f = side_by_side([P @ border[own, None] for P, own in zip(self.border, places)])
        if Q is None:
            return self.at_rows(f)
        products = x[: self.levels * Q.shape[1]].reshape(self.levels, -1)[self.level] * Q
        return self.at_rows(f) + (products if Q.shape[1] == 1 else products @ np.eye(C)[self.owners])

    def transposed_times(self, v: Latents) -> Array:
        """Bᵀv."""
        merged = self.merged(v).T
        if len(self.border) == 1:
            parts = [(merged @ self.border[0]).ravel()]
        else:
            parts = [own @ P for own, P in zip(merged, self.border)]
        if self.blocks:
            parts.insert(0, self.by_level(self.entries * (v if self.outputs == 1 else v[:, self.owners])).ravel())
        return side_by_side(parts)

    def product(self, c: int, weights: Array, d: int) -> Array:
        """P_cᵀ diag(weights) P_d for two outputs, with weights on the distinct rows."""
        border = each_output(self.border, self.outputs)
        if c == d and self.triangular:
            return algebra.lower_gram(border[c], weights)
        return algebra.weighted_product(border[c], weights, border[d])

    def gram(self, W: RowMatrices) -> Gram:
        """BᵀWB."""
        C, merged = self.outputs, self.merged(W)
        lower = {(c, d): self.product(c, merged[:, c, d], d) for c in range(C) for d in range(c + 1)}
        rows = [side_by_side([lower[c, d] if d <= c else lower[d, c].T for d in range(C)]) for c in range(C)]
        if not self.blocks:
            return Gram(side_by_side(rows, 0))
        Q, owners = self.entries, self.owners
        both = [*each_output(self.blocks, C), *each_output([self.at_rows(P) for P in self.border], C)]

        def with_all(weighted: Array) -> Array:
            """One column of each level, times W and every column."""
            return side_by_side([self.by_level(weighted[:, k % C, None] * part) for k, part in enumerate(both)])

        products = in_turn(with_all, Q.T[:, :, None] * W.swapaxes(0, 1)[owners]).swapaxes(0, 1)
        return Gram(side_by_side(rows, 0), products[..., : len(owners)], products[..., len(owners) :])
