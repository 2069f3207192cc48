"""Factorisations and products that use triangular and symmetric structure."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from bayesgp.utilities.arrays import Array
from bayesgp.utilities.runtime import with_gradient

T = TypeVar("T")
JITTER = 1e-10  # added to each diagonal entry, relative to it, before a kernel matrix is factorised
LOG_2PI = float(np.log(2 * np.pi))


def cholesky(A: Array) -> Array:
    """The lower factor L of A = LLᵀ, from A's lower triangle. NaN if A is not positive definite."""
    symmetric = jnp.tril(A) + jnp.tril(A, -1).mT  # JAX's derivative reads both triangles
    return jax.lax.linalg.cholesky(with_gradient(A, symmetric), symmetrize_input=False)


def in_turn(function: Callable[..., T], *stacked: Any) -> T:
    """`jax.vmap(function)(*stacked)` for a function that factorises or solves.

    jaxlib splits a large batch over XLA's threads and waits for them, so on two cores two such batches at once hang.
    """
    return jax.lax.map(lambda parts: function(*parts), stacked)


def with_diagonal(A: Array, diagonal: Array) -> Array:
    """A with another diagonal."""
    return jnp.where(jnp.eye(len(A), dtype=bool), diagonal, A)


def jittered(diagonal: Array, jitter: float = JITTER) -> Array:
    """A kernel's diagonal with jitter. A row of variance 0, as under a linear kernel, gets a positive one."""
    return diagonal * (1 + jitter) + jitter**2 * jnp.mean(diagonal) + jnp.finfo(diagonal.dtype).tiny ** 0.5


def forward(L: Array, B: Array) -> jax.Array:
    """L⁻¹B."""
    return solve_triangular(L, B, lower=True)


def backward(L: Array, B: Array) -> jax.Array:
    """L⁻ᵀB."""
    return solve_triangular(L, B, lower=True, trans=1)


def forward_rows(L: Array, rows: Array) -> Array:
    """L⁻¹ times each row. For many rows, an inverse and a matrix product are several times faster than a solve.

    The inverse is found from the left, so that its product with L is close to I: Du Croz & Higham (1992).
    """
    if len(rows) < 4 * len(L):
        return forward(L, rows.T).T
    return rows @ backward(L, jnp.eye(len(L)))


def log_det(L: Array) -> Array:
    """log det L, which is half of log det LLᵀ."""
    return jnp.sum(jnp.log(jnp.diagonal(L, axis1=-2, axis2=-1)))


def transposed_times(A: Array, B: Array) -> Array:
    """AᵀB for matrices. Aᵀ is written out, since XLA's kernel for a transposed left factor has half the speed."""
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(A.T) @ B)


def lower_gram(L: Array, weights: Array) -> Array:
    """The lower triangle of Lᵀ diag(weights) L for lower triangular L, by blocks of rows: a third of the work."""
    n = len(L)
    edges = np.linspace(0, n, 2 if n < 64 else 4 if n < 600 else 7).astype(int)
    blocks = [transposed_times(L[a:, a:b] * weights[a:, None], L[a:, :b]) for a, b in pairwise(edges)]
    return jnp.concatenate([jnp.pad(block, ((0, 0), (0, n - block.shape[1]))) for block in blocks])


def transposed_lower_times(L: Array, B: Array) -> Array:
    """LᵀB for lower triangular L, by blocks of rows if L is large."""
    edges = np.linspace(0, len(L), 2 if len(L) < 200 else 5).astype(int)
    return jnp.concatenate([transposed_times(L[a:, a:b], B[a:]) for a, b in pairwise(edges)])


def lower_outer(V: Array) -> Array:
    """The lower triangle of VVᵀ, by blocks of rows if V is large."""
    n = len(V)
    edges = np.linspace(0, n, 2 if n < 600 else 5).astype(int)
    return jnp.concatenate([jnp.pad(V[a:b] @ V[:b].T, ((0, 0), (0, n - b))) for a, b in pairwise(edges)])


@jax.custom_vjp
def gram(A: Array) -> Array:
    """AᵀA, whose reverse rule needs one product instead of two."""
    return transposed_times(A, A)


gram.defvjp(lambda A: (transposed_times(A, A), A), lambda A, cotangent: (A @ (cotangent + cotangent.T),))


def lower_inverse(L: Array) -> Array:
    """L⁻¹, by halves."""
    n, h = len(L), len(L) // 2
    if n <= 512:
        return forward(L, jnp.eye(n))
    top, bottom = lower_inverse(L[:h, :h]), lower_inverse(L[h:, h:])
    return jnp.block([[top, jnp.zeros((h, n - h))], [-bottom @ (L[h:, :h] @ top), bottom]])


def folded(G: Array) -> Array:
    """The lower triangular matrix that has the same inner product with symmetric matrices as symmetric G."""
    rows = jnp.arange(len(G))
    return G * (jnp.sign(rows[:, None] - rows) + 1)


@jax.custom_vjp
def normal_log_density(K: Array, r: Array) -> Array:
    """log N(r; 0, K). Its gradient in K is ½(ααᵀ - K⁻¹), α = K⁻¹r: Rasmussen & Williams (2006), equation 5.9."""
    return _density_forward(K, r)[0]


def _density_forward(K: Array, r: Array) -> tuple[Array, tuple[Array, Array]]:
    L = cholesky(K)
    white = forward(L, r)
    return -0.5 * (white @ white + len(r) * LOG_2PI) - log_det(L), (L, white)


def _density_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    L, white = saved
    alpha = backward(L, white)
    inverse = lower_gram(lower_inverse(L), jnp.ones(len(L)))
    return 0.5 * cotangent * folded(jnp.outer(alpha, alpha) - inverse), -cotangent * alpha


normal_log_density.defvjp(_density_forward, _density_backward)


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


def sum_over_rows(function: Callable[[Array, Array], T], n: int, size: int) -> T:
    """Σ of `function(rows, real)` over batches of row numbers, in memory that is flat in n, for gradients too.

    `real` is False for the rows that pad the last batch.
    """
    if n <= size:
        return function(jnp.arange(n), jnp.ones(n, dtype=bool))
    count = -(-n // size)
    batches = jnp.arange(count * -(-n // count)).reshape(count, -1)
    term = jax.checkpoint(lambda rows: function(jnp.minimum(rows, n - 1), rows < n))
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, batches[0]))
    return jax.lax.scan(lambda total, rows: (jax.tree.map(jnp.add, total, term(rows)), None), zero, batches)[0]
