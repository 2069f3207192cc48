"""Block bidiagonal matrices: the Cholesky factors of banded ones. Rue & Held (2005), section 2.4."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesgp.linalg import algebra
from bayesgp.utilities.arrays import Array


def band_places(rows: Array, columns: Array, size: int) -> tuple[Array, Array, Array]:
    """Where entries at most `size` below the diagonal lie in an array of shape (G, size, 2 size)."""
    block = rows // size
    return block, rows % size, columns - (block - 1) * size


class Bidiagonal(NamedTuple):
    """A lower triangular L in G rows of blocks of size b. x is a vector or a matrix."""

    below: Array  # (G, b, b); the first is 0
    diagonal: Array  # (G, b, b)

    @classmethod
    def of(cls, band: Array) -> "Bidiagonal":
        """From the two blocks of each row side by side."""
        return cls(*jnp.split(band, 2, axis=2))

    def cholesky(self) -> "Bidiagonal":
        """The factor of the symmetric matrix of which this is the lower half."""

        def step(previous: Any, row: Bidiagonal) -> tuple[Any, Bidiagonal]:
            solved = algebra.forward(previous, row.below.T).T
            root = algebra.cholesky(row.diagonal - solved @ solved.T)
            return root, Bidiagonal(solved, root)

        return jax.lax.scan(step, jnp.eye(self.below.shape[1]), self)[1]

    @property
    def log_det(self) -> Array:
        return algebra.log_det(self.diagonal)

    def _parts(self, x: Array) -> Array:
        return x.reshape(*self.below.shape[:2], *x.shape[1:])

    def forward(self, x: Array) -> Array:
        """L⁻¹x."""

        def step(previous: Any, pair: tuple[Bidiagonal, Array]) -> tuple[Any, Array]:
            found = algebra.forward(pair[0].diagonal, pair[1] - pair[0].below @ previous)
            return found, found

        parts = self._parts(x)
        return jax.lax.scan(step, jnp.zeros_like(parts[0]), (self, parts))[1].reshape(x.shape)

    def backward(self, x: Array) -> Array:
        """L⁻ᵀx."""

        def step(carried: Any, pair: tuple[Bidiagonal, Array]) -> tuple[Any, Array]:
            found = algebra.backward(pair[0].diagonal, pair[1] - carried)
            return (found.T @ pair[0].below).T, found

        parts = self._parts(x)
        return jax.lax.scan(step, jnp.zeros_like(parts[0]), (self, parts), reverse=True)[1].reshape(x.shape)

    def transposed_times(self, x: Array) -> Array:
        """Lᵀx."""
        own, carried = (jnp.einsum("gij,gi...->gj...", part, self._parts(x)) for part in (self.diagonal, self.below))
        return (own + jnp.roll(carried, -1, axis=0)).reshape(x.shape)

    def selected_inverse(self) -> Array:
        """The band of (LLᵀ)⁻¹, shape (G, b, 2b). Takahashi, Fagan & Chin (1973)."""

        def step(later: Any, row: Bidiagonal) -> tuple[Any, Array]:
            inverse = algebra.lower_inverse(row.diagonal)
            own = algebra.transposed_times(inverse, (jnp.eye(len(inverse)) + later[0]) @ inverse)
            pulled = own @ row.below
            return (algebra.transposed_times(row.below, pulled), pulled), jnp.stack([own, later[1] @ inverse])

        zero = jnp.zeros_like(self.below[0])
        found = jax.lax.scan(step, (zero, zero), self, reverse=True)[1]
        return jnp.concatenate([-jnp.roll(found[:, 1], 1, axis=0), found[:, 0]], axis=2)
