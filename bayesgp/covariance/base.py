"""The interface of a prior covariance. Everything here is about f = t - mean, for one GP."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance.algebra import LOG_2PI, backward, cholesky, forward, log_det, sum_over_rows
from bayesgp.errors import InputError
from bayesgp.kernels import Kernel
from bayesgp.kernels.base import Checked
from bayesgp.runtime import Array, with_gradient


class Residual(eqx.Module):
    """What the training rows leave of the prior at m new rows X: covariance k(X, X) - EEᵀ."""

    kernel: Kernel
    X: Array
    explained: Array  # E, shape (m, r)

    def variance(self) -> Array:
        """The diagonal, shape (m,)."""
        return jnp.maximum(self.kernel.diagonal(self.X) - jnp.sum(self.explained**2, axis=1), 0.0)

    def columns(self, rows: Array) -> Array:
        """The covariance of all m rows with those numbered `rows`, shape (m, len(rows))."""
        cross = self.kernel.cross(self.X, self.X[rows]) - self.explained @ self.explained[rows].T
        return jnp.where(jnp.arange(len(self.X))[:, None] == rows, self.variance()[:, None], cross)


class Conditional(eqx.Module):
    """A Gaussian over C outputs at m new rows: mean + loadings @ N(0, I) + an independent residual for each output."""

    mean: Array  # (m, C)
    loadings: Array | None = None  # (m, C, k)
    residuals: tuple[Any, ...] = ()  # none, or C objects with the methods of `Residual`

    def covariance(self) -> Array:
        """The covariance of each row's outputs, shape (m, C, C)."""
        m, C = self.mean.shape
        total = jnp.zeros((m, C, C))
        if self.loadings is not None:
            total += row_covariance(self.loadings)
        if self.residuals:
            total += jnp.stack([residual.variance() for residual in self.residuals], axis=1)[:, None] * jnp.eye(C)
        return total


def row_covariance(loadings: Array) -> Array:
    """VVᵀ for each row's V, from shape (m, C, k) to (m, C, C)."""
    if loadings.shape[1] == 1:
        return jnp.sum(loadings**2, axis=2)[:, None]
    return jnp.einsum("mak,mbk->mab", loadings, loadings)


class Covariance:
    """K = ΦΦᵀ over n training rows at fixed hyperparameters, so that f = Φu with u standard normal in r dimensions.

    A subclass gives `features`. The rest follows from it, in memory and time linear in n.
    """

    triangular: ClassVar[bool] = False  # whether Φ is square and lower triangular

    def __init__(self, kernel: Kernel, X: Array, approx: Any) -> None:
        self.kernel, self.X, self.approx = kernel, X, approx

    def features(self, X: Array) -> Array:
        """φ at new rows, shape (m, r): given u, f there has mean φu."""
        raise NotImplementedError

    def rows(self, rows: Array) -> Array:
        """Rows of Φ."""
        return self.features(self.X[rows])

    @cached_property
    def factor(self) -> Array:
        """Φ, shape (n, r)."""
        return self.rows(jnp.arange(len(self.X)))

    def prepare(self) -> Self:
        """Factorise now, outside any compiled loop that calls `features`."""
        return self

    def residuals(self, X: Array, features: Array) -> tuple[Residual, ...]:
        """What u leaves open at new rows."""
        return (Residual(self.kernel, X, features),)

    def pullback(self, factor: Array, left: Array, right: Array, solved: Callable[[], Array], inverse: Any) -> Array:
        """A scalar whose gradient in the hyperparameters is that of ⟨G, K⟩, G = ½(left rightᵀ - Q) held fixed.

        Q is (K + W⁻¹)⁻¹. `inverse()` gives its lower triangle and `solved()` gives QΦ; a subclass calls the cheaper.
        """
        cotangent = 0.5 * (jnp.outer(left, right @ factor) + jnp.outer(right, left @ factor)) - solved()
        return jnp.sum(self.factor * jax.lax.stop_gradient(cotangent))

    def _normal_equations(self, residual: Array, variance: Array) -> tuple[Array, Array]:
        """I + ΦᵀD⁻¹Φ and ΦᵀD⁻¹r, for noise variances D."""

        def batch(rows: Array, real: Array) -> tuple[Array, Array]:
            scale = real / jnp.sqrt(variance[rows])
            scaled = self.rows(rows) * scale[:, None]
            return _gram(scaled), (residual[rows] * scale) @ scaled

        self.prepare()
        gram, projected = sum_over_rows(batch, len(self.X), 4096)
        return jnp.eye(len(gram)) + gram, projected

    def log_marginal(self, residual: Array, variance: Array) -> Array:
        """log N(residual; 0, K + diag(variance)), by the Woodbury identity."""
        A, b = self._normal_equations(residual, variance)
        R = cholesky(jax.lax.stop_gradient(A))
        u = jax.lax.stop_gradient(backward(R, forward(R, b)))
        curvature = jnp.outer(u, u) + backward(R, forward(R, jnp.eye(len(R))))
        fitted = with_gradient(0.5 * b @ u - log_det(R), b @ u - 0.5 * jnp.sum(A * curvature))
        return fitted - 0.5 * jnp.sum(residual**2 / variance + jnp.log(variance) + LOG_2PI)

    def regress(self, residual: Array, variance: Array) -> Callable[[Array], Conditional]:
        """f at new rows, given f + N(0, variance) = residual at the training rows."""
        A, b = self._normal_equations(residual, variance)
        R = cholesky(A)
        white = forward(R, b)

        def predict(X: Array) -> Conditional:
            features = self.features(X)
            loadings = forward(R, features.T).T
            return Conditional((loadings @ white)[:, None], loadings[:, None], self.residuals(X, features))

        return predict

    def draw(self, residual: Array, variance: Array, noise: Array) -> Array:
        """f at the training rows under the same condition, shape (n,), from standard normal `noise` (2, n + r)."""
        A, b = self._normal_equations(residual, variance)
        R = cholesky(A)
        return self.factor @ backward(R, forward(R, b) + noise[0, : len(R)])

    def leave_one_out(self, residual: Array, variance: Array) -> tuple[Array, Array]:
        """Each residual's error when predicted from the others, and that error's variance, shapes (n,).

        Rasmussen & Williams (2006), equation 5.12.
        """
        A, b = self._normal_equations(residual, variance)
        R = cholesky(A)
        V = forward(R, self.factor.T)
        kept = 1 - jnp.sum(V**2, axis=0) / variance
        return (residual - forward(R, b) @ V) / kept, variance / kept


@jax.custom_vjp
def _gram(A: Array) -> Array:
    """AᵀA, whose reverse rule needs one product instead of two."""
    return A.T @ A


_gram.defvjp(lambda A: (A.T @ A, A), lambda A, cotangent: (A @ (cotangent + cotangent.T),))


class Approx(eqx.Module, metaclass=Checked):
    """A way to represent K. What it takes from the training inputs is settled once, when the fit starts."""

    has_factor: ClassVar[bool] = True  # whether its covariance gives Φ
    bounded: ClassVar[bool] = False  # whether new rows can lie `outside`

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        """This representation with its subset, domain or neighbours chosen, for a typical kernel."""
        return self

    def build(self, kernel: Kernel, X: Array) -> Covariance:
        """The covariance of the rows of X."""
        raise NotImplementedError

    def width(self, kernel: Kernel, X: Array) -> int:
        """r, the number of columns of Φ."""
        raise NotImplementedError

    def outside(self, X: np.ndarray) -> np.ndarray:
        """Which new rows this representation cannot predict, shape (m,)."""
        return np.zeros(len(X), dtype=bool)


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, and is {value!r}.")
