"""The exact covariance: Φ is the Cholesky factor of K. Rasmussen & Williams (2006), chapter 2."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp

from bayesgp.covariance import algebra
from bayesgp.covariance.algebra import backward, cholesky, forward
from bayesgp.covariance.base import Approx, Conditional, Covariance, Residual
from bayesgp.kernels import Kernel
from bayesgp.runtime import Array


class DenseCovariance(Covariance):
    """K as an n × n matrix."""

    triangular = True

    def matrix(self, diagonal: Array) -> Array:
        """K with the given diagonal."""
        return algebra.with_diagonal(self.kernel.cross(self.X, self.X), diagonal)

    @cached_property
    def factor(self) -> Array:
        return cholesky(self.matrix(algebra.jittered(self.kernel.diagonal(self.X))))

    def prepare(self) -> Self:
        _ = self.factor
        return self

    def features(self, X: Array) -> Array:
        return forward(self.factor, self.kernel.cross(self.X, X)).T

    def pullback(self, factor: Array, left: Array, right: Array, solved: Any, inverse: Callable[[], Array]) -> Array:
        cotangent = 0.5 * (jnp.outer(left, right) - algebra.folded(inverse()))
        return jnp.sum(self.kernel.matrix(self.X) * jax.lax.stop_gradient(cotangent))

    def floor(self) -> Array:
        """The least noise variance at which K + D can be factorised, shape (n,). Larger noise needs no jitter."""
        diagonal = self.kernel.diagonal(self.X)
        relative = max(1e-13, 2e-15 * len(self.X))
        if self.approx.nullity:  # the same for every row, so that it can be taken out of the determinant
            return jnp.full(len(self.X), 100 * relative * jnp.mean(diagonal))
        return algebra.jittered(diagonal, relative) - diagonal

    def noisy(self, variance: Array) -> Array:
        """K + D."""
        return self.matrix(self.kernel.diagonal(self.X) + jnp.maximum(variance, self.floor()))

    def log_marginal(self, residual: Array, variance: Array) -> Array:
        density = algebra.normal_log_density(self.noisy(variance), residual)
        if not self.approx.nullity:
            return density
        # Each direction outside the span of K has the floor as its variance. Taking these out leaves the
        # density on the span, with the pseudo-determinant.
        return density + 0.5 * self.approx.nullity * jnp.log(2 * jnp.pi * jnp.mean(self.floor()))

    def regress(self, residual: Array, variance: Array) -> Callable[[Array], Conditional]:
        L = cholesky(self.noisy(variance))
        white = forward(L, residual)

        def predict(X: Array) -> Conditional:
            explained = forward(L, self.kernel.cross(self.X, X)).T
            return Conditional((explained @ white)[:, None], None, (Residual(self.kernel, X, explained),))

        return predict

    def draw(self, residual: Array, variance: Array, noise: Array) -> Array:
        """Matheron's rule: correct a prior draw by its error, f = r - ε - D (K + D)⁻¹ (r - f₀ - ε)."""
        n, L = len(residual), cholesky(self.noisy(variance))
        target = residual - jnp.sqrt(variance) * noise[1, :n]
        return target - variance * backward(L, forward(L, target - self.factor @ noise[0, :n]))

    def leave_one_out(self, residual: Array, variance: Array) -> tuple[Array, Array]:
        inverse = algebra.lower_inverse(cholesky(self.noisy(variance)))
        precision = jnp.sum(inverse**2, axis=0)
        return (inverse @ residual) @ inverse / precision, 1 / precision


class Dense(Approx):
    """No approximation. Without noise, `nullity` counts the directions outside the span of K."""

    nullity: int = 0

    def build(self, kernel: Kernel, X: Array) -> Covariance:
        return DenseCovariance(kernel, X, self)

    def width(self, kernel: Kernel, X: Array) -> int:
        return len(X)
