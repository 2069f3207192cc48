"""One kernel at the nodes of fixed columns, split into the terms of one grouping and the rest."""

import functools
import operator
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp

from bayesgp.covariance import algebra
from bayesgp.covariance.columns import Blocks, Columns
from bayesgp.covariance.dense import CholeskyBasis
from bayesgp.covariance.functional import Functional, Remainder, Unexplained
from bayesgp.covariance.weight_space import Basis
from bayesgp.kernels import Constant, Group, Kernel, White
from bayesgp.kernels.base import Product
from bayesgp.utilities.arrays import Array, ByRow

JITTER = 1e-12  # at the nodes. The columns spread it over all rows, so it must be less than a dense matrix's


def factors(term: Kernel) -> list[Kernel]:
    """The kernels that a term is the product of."""
    return factors(term.left) + factors(term.right) if isinstance(term, Product) else [term]


def used_columns(kernels: Sequence[Kernel], width: int) -> set[int]:
    """The columns of the inputs on which some kernels depend."""
    leaves = [leaf for kernel in kernels for leaf in kernel.leaves if not isinstance(leaf, Constant | White)]
    return {j for leaf in leaves for j in (range(width) if leaf.columns is None else leaf.columns)}


def grouping(term: Kernel, width: int) -> tuple[int, ...]:
    """The columns by whose levels a term is block diagonal, with the same kernel in every block."""
    columns = used_columns([each for each in factors(term) if isinstance(each, Group)], width)
    others = used_columns([each for each in factors(term) if not isinstance(each, Group)], width)
    return () if columns & others else tuple(sorted(columns))


def split(kernel: Kernel, columns: tuple[int, ...], width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The numbers of the terms that are not grouped by these columns, and of those that are."""
    grouped = tuple(j for j, term in enumerate(kernel.terms) if columns and grouping(term, width) == columns)
    return tuple(j for j in range(len(kernel.terms)) if j not in grouped), grouped


def of_terms(kernel: Kernel, terms: Sequence[int]) -> Kernel:
    """The sum of some of a kernel's terms."""
    return functools.reduce(operator.add, [kernel.terms[j] for j in terms]) if terms else Constant(0.0)


def node_matrix(kernel: Kernel, nodes: Array) -> Array:
    """k(Z, Z) with its jitter."""
    return algebra.with_diagonal(kernel.cross(nodes, nodes), algebra.jittered(kernel.diagonal(nodes), JITTER))


def node_basis(kernel: Kernel, nodes: Array) -> Basis:
    """The exact GP at some inputs."""
    return CholeskyBasis(kernel, nodes, algebra.cholesky(node_matrix(kernel, nodes)))


def _errors(basis: Basis, X: Array, interpolation: Array) -> ByRow:
    """The variance of the GP at X less its interpolant."""
    features = basis.features(Functional.at(X))
    unexplained = basis.kernel.diagonal(X) - jnp.sum(features**2, axis=1)
    return jnp.abs(unexplained) + jnp.sum((features - interpolation @ basis.factor) ** 2, axis=1)


class NodalBasis(eqx.Module):
    """Given the weights, a new row has the exact GP's distribution given its values at the nodes."""

    kernel: Kernel
    X: Array
    border: Basis  # of the terms that are not grouped, at the nodes of P
    block: Basis | None  # of the others, at the nodes of Q
    terms: tuple[tuple[int, ...], tuple[int, ...]] = eqx.field(static=True)  # the numbers of those two sets

    @classmethod
    def of(cls, kernel: Kernel, X: Array, columns: Columns) -> "NodalBasis":
        blocks, block = columns.blocks, None
        terms = split(kernel, () if blocks is None else blocks.columns, X.shape[1])
        if blocks is not None:
            block = node_basis(of_terms(kernel, terms[1]), blocks.ungrouped(X[blocks.nodes]))
        return cls(kernel, X, node_basis(of_terms(kernel, terms[0]), X[columns.nodes]), block, terms)

    @property
    def block_root(self) -> Array:
        return jnp.ones((1, 1)) if self.block is None else self.block.factor

    def features(self, functional: Functional, blocks: Blocks | None) -> Array:
        """φ, shape (m, rank): given the weights u, the functionals have mean φu."""
        border, block = self.border.features(functional.of_terms(self.terms[0])), self.block
        if blocks is None or block is None:
            return border

        def by_level(j: int) -> Array:
            def at(X: Array) -> Array:
                own = algebra.forward(block.factor, self.kernel.terms[j].cross(block.X, blocks.ungrouped(X))).T
                return jnp.where(blocks.indicators(X)[:, :, None], own[:, None], 0.0).reshape(len(X), -1)

            return functional.apply(at, j)

        zero = jnp.zeros((len(border), len(blocks.levels) * len(blocks.nodes)))
        return jnp.concatenate([border, sum(map(by_level, self.terms[1]), zero)], axis=1)

    def remainders(self, functional: Functional, features: Array) -> tuple[Remainder, ...]:
        """What the weights leave open of the functionals."""
        if self.block is None:
            return self.border.remainders(functional, features)
        return (Unexplained(self.kernel, functional, features),)

    def errors(self, rows: Array, columns: Columns) -> ByRow:
        """The variance by which the columns miss f at some training rows."""
        distinct, blocks = rows if columns.distinct is None else columns.distinct[rows], columns.blocks
        found = _errors(self.border, self.X[rows], columns.matrix[distinct])
        if blocks is None or self.block is None:
            return found
        return found + _errors(self.block, blocks.ungrouped(self.X[rows]), blocks.matrix[rows])
