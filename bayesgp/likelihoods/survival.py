"""Positive y whose logarithm is t + u / shape, for a standard u: accelerated failure times.

Kalbfleisch & Prentice (2002), section 2.2. They are computed from t itself, so no power overflows.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from bayesgp.likelihoods.labels import log_sigmoid
from bayesgp.likelihoods.tails import Tails, bounded_exp, log_gumbel_cdf
from bayesgp.utilities.arrays import Array


class _FailureTime(dist.Distribution):
    arg_constraints: ClassVar[Any] = {"t": constraints.real, "concentration": constraints.positive}
    support = constraints.positive

    def __init__(self, t: Array, shape: Array) -> None:
        self.t, self.concentration = t, shape
        super().__init__(batch_shape=jnp.broadcast_shapes(jnp.shape(t), jnp.shape(shape)))

    def _standard(self, value: Array) -> Array:
        return self.concentration * (jnp.log(value) - self.t)

    def _log_density(self, u: Array) -> Array:
        raise NotImplementedError

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError

    def _moment(self, power: Array) -> Array:
        """E exp(power · u), which may be infinite."""
        raise NotImplementedError

    def log_prob(self, value: Array) -> Array:
        return self._log_density(self._standard(value)) + jnp.log(self.concentration) - jnp.log(value)

    def cdf(self, value: Array) -> Array:
        return jnp.exp(self.log_tails(value)[0])  # type: ignore[attr-defined]

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.exp(self.t + self._draw(key, sample_shape + self.batch_shape) / self.concentration)

    @property
    def mean(self) -> Array:
        return bounded_exp(self.t) * self._moment(1 / self.concentration)

    @property
    def variance(self) -> Array:
        first, second = self._moment(1 / self.concentration), self._moment(2 / self.concentration)
        return bounded_exp(self.t) ** 2 * jnp.where(jnp.isinf(second), jnp.inf, second - first**2)


class Weibull(_FailureTime):
    """P(Y > y) = exp(-(y / exp t)^shape)."""

    def _log_density(self, u: Array) -> Array:
        return u - bounded_exp(u)

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        return -jax.random.gumbel(key, shape)

    def _moment(self, power: Array) -> Array:
        return jnp.exp(gammaln(1 + power))

    def log_tails(self, value: Array) -> Tails:
        u = self._standard(value)
        return log_gumbel_cdf(u), -bounded_exp(u)


class LogLogistic(_FailureTime):
    """P(Y > y) = 1 / (1 + (y / exp t)^shape). The mean is infinite up to shape 1, and the variance up to 2."""

    def _log_density(self, u: Array) -> Array:
        return log_sigmoid(u) + log_sigmoid(-u)

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.logistic(key, shape)

    def _moment(self, power: Array) -> Array:
        return jnp.where(power < 1, 1 / jnp.sinc(power), jnp.inf)

    def log_tails(self, value: Array) -> Tails:
        u = self._standard(value)
        return log_sigmoid(u), log_sigmoid(-u)
