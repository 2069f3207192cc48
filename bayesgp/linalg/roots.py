"""Square roots R of a posterior precision RRᵀ, each with the structure that its matrix has."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.linalg import algebra
from bayesgp.utilities.arrays import Array, in_turn, namespace, on_host

SMALL = 4  # size of a block up to which XLA's fused arithmetic beats a call of LAPACK


class Root(Protocol):
    """A square matrix R, which need not be triangular. x is a vector or a matrix."""

    @property
    def log_det(self) -> Array:
        """log det R."""

    def forward(self, x: Array) -> Array:
        """R⁻¹x."""

    def backward(self, x: Array) -> Array:
        """R⁻ᵀx."""

    def transposed_times(self, x: Array) -> Array:
        """Rᵀx."""


class DenseRoot(NamedTuple):
    """A Cholesky factor."""

    L: Array

    @property
    def log_det(self) -> Array:
        return algebra.log_det(self.L)

    def forward(self, x: Array) -> Array:
        return algebra.forward(self.L, x)

    def backward(self, x: Array) -> Array:
        return algebra.backward(self.L, x)

    def transposed_times(self, x: Array) -> Array:
        return (x.T @ self.L).T


class AxisRoot(NamedTuple):
    """(Q ⊗ I) diag(L₁, L₂, ..., I), for outputs that are independent along the columns of a rotation Q."""

    factors: tuple[Array, ...]  # one for each axis that has sites
    rotation: Array  # Q, (C, C)

    @property
    def log_det(self) -> Array:
        return sum(map(algebra.log_det, self.factors))  # type: ignore[return-value]

    def _rotated(self, Q: Array, x: Array) -> Array:
        return (Q @ x.reshape(len(Q), -1)).reshape(x.shape)

    def _by_axis(self, operation: Any, x: Array) -> Array:
        r = len(self.factors[0])
        parts = [operation(DenseRoot(L), x[a * r : (a + 1) * r]) for a, L in enumerate(self.factors)]
        return namespace(*parts).concatenate([*parts, x[len(parts) * r :]])

    def forward(self, x: Array) -> Array:
        return self._by_axis(DenseRoot.forward, self._rotated(self.rotation.T, x))

    def backward(self, x: Array) -> Array:
        return self._rotated(self.rotation, self._by_axis(DenseRoot.backward, x))

    def transposed_times(self, x: Array) -> Array:
        return self._by_axis(DenseRoot.transposed_times, self._rotated(self.rotation.T, x))


def _by_block(matrices: Array, x: Array) -> Array:
    """Each of G matrices of size s times its part of x, shape (Gs, ...)."""
    G, s, _ = matrices.shape
    parts = x.reshape(G, s, -1)
    if s == 1:
        return (matrices * parts).reshape(x.shape)
    if s <= SMALL and not on_host(matrices, x):
        return jnp.sum(matrices[..., None] * parts[:, None], axis=2).reshape(x.shape)
    return (matrices @ parts).reshape(x.shape)


class BlockRoot(NamedTuple):
    """The factor of a block diagonal matrix with G blocks of size s."""

    blocks: Array  # (G, s, s)
    inverses: Array

    @classmethod
    def of(cls, blocks: Array) -> "BlockRoot":
        s = blocks.shape[1]
        if s == 1:
            return cls(blocks**0.5, blocks**-0.5)
        if on_host(blocks):
            try:
                roots = np.linalg.cholesky(blocks)
                return cls(roots, np.linalg.inv(roots))
            except np.linalg.LinAlgError:
                return cls(np.nan * blocks, np.nan * blocks)

        def factorise(block: Array) -> "BlockRoot":
            root = algebra.cholesky(block)
            return cls(root, algebra.forward(root, jnp.eye(s)))

        return jax.vmap(_small_root)(blocks) if s <= SMALL else in_turn(factorise, blocks)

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


class ArrowRoot(NamedTuple):
    """[[D, 0], [Eᵀ, S]], for a large structured part of size N and a dense border of size t.

    The large part is eliminated first, which leaves its Schur complement in the border. Vectors hold the large part
    first. Bates et al. (2015), section 3.6.
    """

    large: Any  # D, a `Root`
    cross: Array  # E, (N, t)
    border: Array  # S, (t, t)

    @classmethod
    def of(cls, large: Root, solved: Array, border: Array) -> "ArrowRoot":
        """From the large part's factor D, D⁻¹ times the matrix's cross part, and its border."""
        return cls(large, solved, algebra.cholesky(border - algebra.transposed_times(solved, solved)))

    @property
    def log_det(self) -> Array:
        return self.large.log_det + algebra.log_det(self.border)

    def forward(self, x: Array) -> Array:
        first = self.large.forward(x[: len(self.cross)])
        last = algebra.forward(self.border, x[len(first) :] - self.cross.T @ first)
        return namespace(last).concatenate([first, last])

    def backward(self, x: Array) -> Array:
        last = algebra.backward(self.border, x[len(self.cross) :])
        return namespace(last).concatenate([self.large.backward(x[: len(self.cross)] - self.cross @ last), last])

    def transposed_times(self, x: Array) -> Array:
        first, last = x[: len(self.cross)], x[len(self.cross) :]
        upper = self.large.transposed_times(first) + self.cross @ last
        return namespace(upper).concatenate([upper, self.border.T @ last])
