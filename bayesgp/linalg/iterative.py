"""Products with K that never store it, and preconditioned conjugate gradients. Gibbs & MacKay (1997)."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy import fft
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg

from bayesgp.kernels import Constant, Kernel, White
from bayesgp.kernels.stationary import Stationary
from bayesgp.linalg.algebra import pivoted_cholesky
from bayesgp.linalg.sites import each_output, times
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.runtime import compiled

BLOCK = 1 << 19  # entries of K held at once
RESIDUAL = 1e-7  # root mean square, in standard deviations of the noise, at which a solve ends

Product = Callable[[Array], Array]  # V, shape (n, k), to KV


@compiled
def _by_blocks(kernel: Kernel, X: Array, V: Array) -> Array:
    n = len(X)
    size = min(n, max(8, BLOCK // n))
    blocks = jnp.minimum(jnp.arange(-(-n // size) * size), n - 1).reshape(-1, size)
    return jax.lax.map(lambda rows: kernel.entries(X, rows, jnp.arange(n)) @ V, blocks).reshape(-1, V.shape[1])[:n]


def grid_order(kernel: Kernel, X: np.ndarray) -> np.ndarray | None:
    """The order of the rows that makes K a Toeplitz matrix: for a stationary kernel on an even 1-D grid. Else None."""
    if X.shape[1] > 1 or len(X) < 2 or not all(isinstance(k, Stationary | Constant | White) for k in kernel.leaves):
        return None
    order = np.argsort(X[:, 0])
    x = X[order, 0]
    even, step = np.linspace(x[0], x[-1], len(x), retstep=True)
    return order if np.max(np.abs(x - even)) <= 1e-9 * step + 4 * np.spacing(np.max(np.abs(x))) else None


def product(kernel: Kernel, X: np.ndarray) -> Product:
    """V ↦ KV, in memory linear in n. It takes O(n²) time, or on a grid O(n log n) by embedding K in a circulant."""
    n, order = len(X), grid_order(kernel, X)
    if order is None:
        return lambda V: _by_blocks(kernel, X, V)
    first, size = kernel.entries(X, order, order[:1])[:, 0], fft.next_fast_len(2 * n - 1, real=True)
    spectrum, place = fft.rfft(np.r_[first, np.zeros(size - 2 * n + 1), first[:0:-1]])[:, None], np.argsort(order)
    return lambda V: fft.irfft(spectrum * fft.rfft(V[order], size, axis=0), size, axis=0)[place]


class Implicit:
    """The covariance of C outputs, with one shared kernel or one each, through products and a low-rank sketch."""

    def __init__(self, kernels: Sequence[Kernel], X: np.ndarray, rank: int) -> None:
        rows = np.arange(len(X))

        def sketch(kernel: Kernel) -> np.ndarray:
            diagonal = kernel.diagonal(X)
            return pivoted_cholesky(lambda pool: kernel.entries(X, rows, pool), diagonal, min(rank, len(X)))[0]

        self.products = [product(kernel, X) for kernel in kernels]
        self.sketches = [sketch(kernel) for kernel in kernels]  # F, shape (r, n), with K ≈ FᵀF
        self.trace = max(float(np.sum(kernel.diagonal(X))) for kernel in kernels)

    def times(self, V: Array) -> np.ndarray:
        """KV, shape (n, C)."""
        if len(self.products) == 1:
            return np.asarray(self.products[0](V))
        return np.hstack([each(column[:, None]) for each, column in zip(self.products, V.T)])

    def solve(self, root: np.ndarray, b: np.ndarray, iterations: int) -> tuple[np.ndarray, int]:
        """x with (I + S K S) x = b, shapes (n, C), and the iterations used. S is `root`: symmetric, shape (n, C, C).

        The preconditioner is I + S FᵀF S, inverted by the Woodbury identity. Gardner et al. (2018).
        """
        W, sketches, count = root @ root, each_output(self.sketches, b.shape[1]), 0
        A = np.block([[(F * W[:, a, c]) @ G.T for c, G in enumerate(sketches)] for a, F in enumerate(sketches)])
        factor, ends = cho_factor(A + np.eye(len(A))), np.cumsum([len(F) for F in sketches])

        def forward(x: np.ndarray) -> np.ndarray:
            nonlocal count
            count += 1
            return x + np.ravel(times(root, self.times(times(root, x.reshape(b.shape)))))

        def precondition(x: np.ndarray) -> np.ndarray:
            pulled = np.concatenate([F @ v for F, v in zip(sketches, times(root, x.reshape(b.shape)).T)])
            parts = np.split(cho_solve(factor, pulled), ends)
            return x - np.ravel(times(root, np.stack([u @ F for F, u in zip(sketches, parts)], axis=1)))

        system, inverse = (LinearOperator((b.size, b.size), f, dtype=float) for f in (forward, precondition))
        x = cg(system, b.ravel(), rtol=0, atol=RESIDUAL * np.sqrt(b.size), maxiter=iterations, M=inverse)[0]
        return x.reshape(b.shape), count
