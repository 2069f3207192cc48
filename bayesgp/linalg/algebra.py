"""Factorisations and products of dense matrices: by LAPACK on the host, and by XLA inside compiled code.

LAPACK stores a matrix by columns and NumPy by rows. So it is handed the transpose, and works on the upper triangle.
"""

from collections.abc import Callable
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from scipy import sparse
from scipy.linalg import blas, lapack

from bayesgp.utilities.arrays import Array, namespace, on_host
from bayesgp.utilities.runtime import with_gradient

JITTER = 1e-10  # added to each diagonal entry, relative to it, before a kernel matrix is factorised
ROUNDING = 1e-14  # the share of a matrix's largest variance, below which what a factor leaves of it is rounding
BATCH = 4096  # rows of a tall matrix that are worked on at once, so that no second copy of it is needed
LOG_2PI = float(np.log(2 * np.pi))


def batches(n: int) -> list[slice]:
    """Runs of at most `BATCH` rows, of nearly one length."""
    size = -(-n // -(-n // BATCH))
    return [slice(start, start + size) for start in range(0, n, size)]


def cholesky(A: Array) -> Array:
    """The lower factor L of A = LLᵀ, from A's lower triangle. NaN if A is not positive definite."""
    if on_host(A):
        upper, failed = lapack.dpotrf(A.T)
        return np.full(A.shape, np.nan) if failed else upper.T
    if len(A) == 1:  # as for an intercept, which is not worth a call of LAPACK to compile
        return jnp.sqrt(A)
    symmetric = jnp.tril(A) + jnp.tril(A, -1).mT  # JAX's derivative reads both triangles
    return jax.lax.linalg.cholesky(with_gradient(A, symmetric), symmetrize_input=False)


def truncated_root(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """On the host: L with A = LLᵀ to rounding and as few columns as that allows, and the rows where L is triangular.

    This is the Cholesky factorisation with pivoting, stopped at the numerical rank. Higham (2002), section 10.3.
    """
    upper, pivots, rank, _ = lapack.dpstrf(A.T, tol=ROUNDING * A.diagonal().max())
    if not rank:  # A is 0 or not finite, and its root is left to say which
        return np.sqrt(jittered(A[:, :1])), np.zeros(1, int)
    root = np.empty((len(A), rank))
    root[pivots - 1] = np.triu(upper[:rank]).T
    return root, pivots[:rank] - 1


def jittered(diagonal: Array, jitter: float = JITTER) -> Array:
    """A kernel's diagonal with jitter. A row of variance 0, as under a linear kernel, gets a positive one."""
    return diagonal * (1 + jitter) + jitter**2 * diagonal.mean() + float(np.finfo(diagonal.dtype).tiny) ** 0.5


def plus_identity(A: Array) -> Array:
    """A + I, for a matrix or a stack of them. On the host A itself is changed."""
    if not on_host(A):
        return A + jnp.eye(A.shape[-1])
    np.einsum("...ii->...i", A)[...] += 1.0
    return A


def _solved(L: Array, B: Array, transposed: bool) -> Array:
    if not on_host(L, B):
        return B / L[0, 0] if len(L) == 1 else solve_triangular(L, B, lower=True, trans=int(transposed))
    if B.ndim == 1:
        return blas.dtrsv(L.T, B, trans=not transposed)
    if B.flags.f_contiguous:  # type: ignore[union-attr]
        return blas.dtrsm(1.0, L.T, B, trans_a=not transposed)
    return blas.dtrsm(1.0, L.T, B.T, side=1, trans_a=transposed).T


def forward(L: Array, B: Array) -> Array:
    """L⁻¹B."""
    return _solved(L, B, transposed=False)


def backward(L: Array, B: Array) -> Array:
    """L⁻ᵀB."""
    return _solved(L, B, transposed=True)


def forward_rows(L: Array, rows: Array) -> Array:
    """L⁻¹ times each row. For many rows, an inverse and a matrix product are several times faster than a solve.

    The inverse is found from the left, so that its product with L is close to I: Du Croz & Higham (1992).
    """
    if len(rows) < 4 * len(L):
        return forward(L, rows.T).T
    inverse = backward(L, namespace(L).eye(len(L)))
    return blas.dtrmm(1.0, inverse.T, rows.T, lower=1).T if on_host(L, rows) else rows @ inverse


def log_det(L: Array) -> Array:
    """log det L, which is half of log det LLᵀ."""
    return namespace(L).log(L.diagonal(axis1=-2, axis2=-1)).sum()


def transposed_times(A: Array, B: Array) -> Array:
    """AᵀB for matrices. For XLA, Aᵀ is written out, since a transposed left factor halves its speed."""
    if on_host(A, B):
        return A.T @ B
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(A.T) @ B)


def weighted_product(A: Array, weights: Array, B: Array) -> Array:
    """Aᵀ diag(weights) B. On the host it takes half the work if B is A."""
    if not on_host(A, weights, B):
        return transposed_times(A * weights[:, None], B)
    if len(A) > BATCH:
        parts = ((A[rows], weights[rows], B[rows]) for rows in batches(len(A)))
        return sum(weighted_product(left, own, left if B is A else right) for left, own, right in parts)  # type: ignore[return-value]
    if B is not A or weights.min() < 0 < weights.max():
        return (A * weights[:, None]).T @ B
    scaled = A * np.sqrt(np.abs(weights))[:, None]
    return scaled.T @ scaled if weights.max() > 0 else -(scaled.T @ scaled)


def lower_gram(L: Array, weights: Array) -> Array:
    """The lower triangle of Lᵀ diag(weights) L for lower triangular L, in a third of the work of a general one."""
    if on_host(L, weights):
        found = lapack.dlauum((L * np.sqrt(np.maximum(weights, 0.0))[:, None]).T, overwrite_c=1)[0].T
        if (negative := weights < 0).any():
            rows = L[negative]
            found += weighted_product(rows, weights[negative], rows)
        return found
    n = len(L)
    edges = np.linspace(0, n, 2 if n < 64 else 4 if n < 600 else 7).astype(int)
    blocks = [transposed_times(L[a:, a:b] * weights[a:, None], L[a:, :b]) for a, b in pairwise(edges)]
    return jnp.concatenate([jnp.pad(block, ((0, 0), (0, n - block.shape[1]))) for block in blocks])


def lower_inverse(L: Array) -> Array:
    """L⁻¹."""
    if on_host(L):
        return lapack.dtrtri(L.T)[0].T
    n, h = len(L), len(L) // 2
    if n <= 512:
        return forward(L, jnp.eye(n))
    top, bottom = lower_inverse(L[:h, :h]), lower_inverse(L[h:, h:])
    return jnp.block([[top, jnp.zeros((h, n - h))], [-bottom @ (L[h:, :h] @ top), bottom]])


def folded_inverse(L: Array) -> Array:
    """The lower triangular matrix that has the same inner product with symmetric matrices as (LLᵀ)⁻¹."""
    if on_host(L):
        lower = lapack.dpotri(L.T)[0].T
        lower *= 2
        np.einsum("ii->i", lower)[...] /= 2
        return lower
    rows = jnp.arange(len(L))
    return lower_gram(lower_inverse(L), jnp.ones(len(L))) * (jnp.sign(rows[:, None] - rows) + 1)


def white_log_density(L: Array, white: Array) -> Array:
    """log N(r; 0, LLᵀ), from white = L⁻¹r."""
    return -0.5 * (white @ white + len(white) * LOG_2PI) - log_det(L)


@jax.custom_vjp
def normal_log_density(K: Array, r: Array) -> Array:
    """log N(r; 0, K), for compiled code. Its gradient in K is ½(ααᵀ - K⁻¹), α = K⁻¹r."""
    return _density_forward(K, r)[0]


def _density_forward(K: Array, r: Array) -> tuple[Array, tuple[Array, Array]]:
    L = cholesky(K)
    white = forward(L, r)
    return white_log_density(L, white), (L, white)


def _density_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    L, white = saved
    alpha = backward(L, white)
    return 0.5 * cotangent * (alpha[:, None] * alpha - folded_inverse(L)), -cotangent * alpha


normal_log_density.defvjp(_density_forward, _density_backward)


def segment_sum(values: Array, segments: Array, count: int) -> Array:
    """The sum of the rows of `values` in each of `count` segments."""
    if not on_host(values, segments):
        return jax.ops.segment_sum(values, segments, count)
    n, width = len(values), values[0].size
    if width == 1:
        found = np.bincount(segments, values.ravel(), count)
    elif values.size < 10_000:  # where setting up a sparse matrix would take longer than the sum
        found = np.bincount((width * segments[:, None] + np.arange(width)).ravel(), values.ravel(), count * width)
    else:
        found = sparse.csc_array((np.ones(n), segments, np.arange(n + 1)), (count, n)) @ values.reshape(n, width)
    return found.reshape(count, *values.shape[1:])


def pivoted_cholesky(
    columns: Callable[[np.ndarray], Array],
    diagonal: Array,
    rank: int,
    propose: Callable[[np.ndarray], np.ndarray] = lambda left: np.argmax(left, keepdims=True),
    is_enough: Callable[[int, np.ndarray], bool] = lambda k, left: False,
    resolution: float = JITTER,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A ≈ FᵀF from at most `rank` columns of A, on the host. Harbrecht, Peters & Schneider (2012).

    `propose` maps the variance left in each row to candidate pivots, and the one that removes most of it is taken.
    It stops once k pivots and the variance left are enough, or that is nowhere `resolution` times the largest at first.
    Returns F, shape (k, n), the k pivots, and the variance left, shape (n,).
    """
    left, negligible = np.array(diagonal), resolution * np.max(diagonal)
    F, pivots = np.empty((rank, len(left))), np.empty(rank, dtype=int)
    for k in range(rank):
        left[left <= negligible] = 0.0
        if not left.any() or is_enough(k, left):
            return F[:k], pivots[:k], left
        pool = propose(left)
        candidates = (columns(pool).T - F[:k, pool].T @ F[:k]) / np.sqrt(left[pool, None])
        best = np.argmax(np.sum(candidates**2, axis=1))
        F[k], pivots[k] = candidates[best], pool[best]
        left -= F[k] ** 2
        left[pool[best]] = 0.0
    return F, pivots, np.maximum(left, 0.0)
