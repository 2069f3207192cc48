"""The Cholesky factor of an arrow matrix: equal blocks on the diagonal, and a dense border.

The blocks are eliminated first, which leaves their Schur complement in the border. Bates et al. (2015), section 3.6.
"""

from typing import NamedTuple

import jax.numpy as jnp

from bayesgp.arrays import Array
from bayesgp.covariance import algebra


def _times(matrices: Array, x: Array) -> Array:
    """Each block's matrix times its part of x, from shapes (G, s, s) and (G, s, k). Small products are fused."""
    if matrices.shape[1] <= 4:
        return jnp.sum(matrices[..., None] * x[:, None], axis=2)
    return matrices @ x


class ArrowRoot(NamedTuple):
    """R = [[D, 0], [Eᵀ, S]], for G blocks of size s and a border of size t. Vectors hold the blocks first."""

    blocks: Array  # D, (G, s, s)
    inverses: Array  # D⁻¹
    cross: Array  # E, (Gs, t)
    border: Array  # S, (t, t)

    @classmethod
    def of(cls, blocks: Array, cross: Array, border: Array) -> "ArrowRoot":
        """From the matrix's parts, of shapes (G, s, s), (G, s, t) and (t, t). G may be 0."""
        G, s, t = cross.shape
        if G == 0 or s == 1:
            roots = jnp.sqrt(blocks)
            inverses = 1 / roots
        else:
            roots = algebra.cholesky(blocks)
            inverses = algebra.forward(roots, jnp.broadcast_to(jnp.eye(s), blocks.shape))
        solved = _times(inverses, cross).reshape(G * s, t)
        return cls(roots, inverses, solved, algebra.cholesky(border - algebra.gram(solved)))

    @property
    def log_det(self) -> Array:
        return algebra.log_det(self.blocks) + algebra.log_det(self.border)

    def _by_block(self, matrices: Array, x: Array) -> Array:
        G, s, _ = matrices.shape
        return _times(matrices, x.reshape(G, s, x.shape[1] if x.ndim > 1 else 1)).reshape(x.shape)

    def forward(self, x: Array) -> Array:
        """R⁻¹x, for a vector or a matrix."""
        first = self._by_block(self.inverses, x[: len(self.cross)])
        return jnp.concatenate([first, algebra.forward(self.border, x[len(first) :] - self.cross.T @ first)])

    def backward(self, x: Array) -> Array:
        """R⁻ᵀx."""
        last = algebra.backward(self.border, x[len(self.cross) :])
        return jnp.concatenate([self._by_block(self.inverses.mT, x[: len(self.cross)] - self.cross @ last), last])

    def transposed_times(self, x: Array) -> Array:
        """Rᵀx."""
        first, last = x[: len(self.cross)], x[len(self.cross) :]
        return jnp.concatenate([self._by_block(self.blocks.mT, first) + self.cross @ last, self.border.T @ last])
