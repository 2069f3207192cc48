"""Columns A that do not depend on θ, with AᵀWA for one set of sites.

With Φ = AL, the Gram matrix of any multiple of those sites is Lᵀ(AᵀWA)L, which takes no pass over the rows. Normal
noise with one scale has such sites at every θ.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax

from bayesgp.linalg.columns import Columns, Gram, side_by_side, slices
from bayesgp.linalg.sites import Sites
from bayesgp.utilities.arrays import Array, Tree, constant, namespace, on_host
from bayesgp.utilities.runtime import with_gradient

T = TypeVar("T")


def multiple_of(x: Array, known: Array) -> tuple[Array, Array]:
    """The multiple of `known` that is nearest to x, and whether it is x. A row that is left out counts as 0."""
    ratio = (x * known).sum() / ((known * known).sum() + 1e-300)
    size = namespace(x).abs(x)
    tolerance = 1e-11 * size + 1e-30 * size.max()
    return ratio, (abs(x - ratio * known) <= tolerance).all()


def _reusing(linear: Callable[[Array], T], x: Array, known: Array, result: T) -> T:
    """`linear(x)`, as a multiple of its `result` at `known` if x is a multiple of that."""
    held = constant(x)
    ratio, is_multiple = multiple_of(held, known)

    def scaled() -> T:
        return jax.tree.map(lambda part: ratio * part, result)

    if on_host(ratio):
        return scaled() if is_multiple else linear(x)
    value = jax.lax.cond(is_multiple, scaled, lambda: linear(held))
    return jax.tree.map(with_gradient, value, linear(x))  # which is computed only for a gradient in compiled code


class FixedGram(Tree):
    """A, some sites, and all that the columns need of them."""

    columns: Columns
    sites: Sites
    gram: Gram
    projected: Array  # Aᵀb

    @classmethod
    def of(cls, columns: Columns, sites: Sites) -> "FixedGram":
        return cls(columns, sites, columns.gram(sites.precision), columns.transposed_times(sites.shift))

    def reduce(self, sites: Sites) -> tuple[Gram, Array]:
        """AᵀWA and Aᵀb."""
        gram = _reusing(self.columns.gram, sites.precision, self.sites.precision, self.gram)
        return gram, _reusing(self.columns.transposed_times, sites.shift, self.sites.shift, self.projected)


class BlockDiagonal(NamedTuple):
    """A matrix with these blocks along its diagonal, which need not be square."""

    parts: tuple[Array, ...]

    def before(self, x: Array) -> Array:
        """x times this matrix, along the last axis of x."""
        places = slices([len(part) for part in self.parts])
        return side_by_side([x[..., own] @ part for own, part in zip(places, self.parts)])

    @property
    def T(self) -> "BlockDiagonal":
        return BlockDiagonal(tuple(part.T for part in self.parts))


class TermRoots(NamedTuple):
    """L, from the weights to the values that the columns multiply."""

    border: BlockDiagonal  # a block for each term of each output
    blocks: BlockDiagonal  # the same within each level; it has no parts if there is no grouping

    def before(self, x: Array) -> Array:
        """Lᵀx."""
        if not self.blocks.parts:
            return self.border.before(x)
        split = len(x) - sum(map(len, self.border.parts))
        by_level = x[:split].reshape(-1, sum(map(len, self.blocks.parts)))
        return side_by_side([self.blocks.before(by_level).ravel(), self.border.before(x[split:])])

    @property
    def T(self) -> "TermRoots":
        return TermRoots(self.border.T, self.blocks.T)

    def congruent(self, gram: Gram) -> Gram:
        """LᵀGL."""
        L, M = self.border, self.blocks
        border = L.before(L.before(gram.border).T)
        if gram.blocks is None or gram.cross is None:
            return Gram(border)
        return Gram(border, M.before(M.before(gram.blocks).mT), L.before(M.before(gram.cross.mT).mT))
