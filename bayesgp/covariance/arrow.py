"""The Cholesky factor of an arrow matrix: a large structured part, and a dense border.

The large part is eliminated first, which leaves its Schur complement in the border. Bates et al. (2015), section 3.6.
"""

from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from bayesgp.covariance import algebra
from bayesgp.covariance.factored import Root
from bayesgp.utilities.arrays import Array

R = TypeVar("R", bound=Root)
SMALL = 4  # size of a block up to which fused arithmetic beats a call of LAPACK


def _by_block(matrices: Array, x: Array) -> Array:
    """Each of G matrices of size s times its part of x, shape (Gs, ...). Small products are fused."""
    G, s, _ = matrices.shape
    parts = x.reshape(G, s, x.shape[1] if x.ndim > 1 else 1)
    if s <= SMALL:
        return jnp.sum(matrices[..., None] * parts[:, None], axis=2).reshape(x.shape)
    return (matrices @ parts).reshape(x.shape)


class BlockRoot(NamedTuple):
    """The factor of a block diagonal matrix with G blocks of size s. G may be 0."""

    blocks: Array  # (G, s, s)
    inverses: Array

    @classmethod
    def of(cls, blocks: Array) -> "BlockRoot":
        G, s, _ = blocks.shape
        if G == 0 or s == 1:
            return cls(jnp.sqrt(blocks), 1 / jnp.sqrt(blocks))

        def factorise(block: Array) -> "BlockRoot":
            root = algebra.cholesky(block)
            return cls(root, algebra.forward(root, jnp.eye(s)))

        return jax.vmap(_small_root)(blocks) if s <= SMALL else algebra.in_turn(factorise, blocks)

    @property
    def log_det(self) -> Array:
        return algebra.log_det(self.blocks)

    def forward(self, x: Array) -> Array:
        return _by_block(self.inverses, x)

    def backward(self, x: Array) -> Array:
        return _by_block(self.inverses.mT, x)

    def transposed_times(self, x: Array) -> Array:
        return _by_block(self.blocks.mT, x)


def _small_root(A: Array) -> BlockRoot:
    """One block, by elimination that is written out."""
    columns, rows, left = [], [], jnp.eye(len(A))
    for j in range(len(A)):
        pivot = jnp.sqrt(A[j, j])
        columns.append(A[:, j] / pivot * (jnp.arange(len(A)) >= j))
        rows.append(left[j] / pivot)
        A, left = A - columns[j][:, None] * columns[j], left - columns[j][:, None] * rows[j]
    return BlockRoot(jnp.stack(columns, axis=1), jnp.stack(rows))


class ArrowRoot(NamedTuple, Generic[R]):
    """[[D, 0], [Eᵀ, S]], for a large part of size N and a border of size t. Vectors hold the large part first."""

    large: R  # D
    cross: Array  # E, (N, t)
    border: Array  # S, (t, t)

    @property
    def log_det(self) -> Array:
        return self.large.log_det + algebra.log_det(self.border)

    def forward(self, x: Array) -> Array:
        first = self.large.forward(x[: len(self.cross)])
        return jnp.concatenate([first, algebra.forward(self.border, x[len(first) :] - self.cross.T @ first)])

    def backward(self, x: Array) -> Array:
        last = algebra.backward(self.border, x[len(self.cross) :])
        return jnp.concatenate([self.large.backward(x[: len(self.cross)] - self.cross @ last), last])

    def transposed_times(self, x: Array) -> Array:
        first, last = x[: len(self.cross)], x[len(self.cross) :]
        return jnp.concatenate([self.large.transposed_times(first) + self.cross @ last, self.border.T @ last])


def arrow_root(large: R, solved: Array, border: Array) -> ArrowRoot[R]:
    """From the large part's factor D, D⁻¹ times the matrix's cross part, and its border."""
    return ArrowRoot(large, solved, algebra.cholesky(border - algebra.gram(solved)))
