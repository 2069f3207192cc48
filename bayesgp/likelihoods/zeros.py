"""Distributions that give exact zeros, or exact ones, a probability of their own. They list those values in `atoms`."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln, logsumexp
from numpyro.distributions import constraints

from bayesgp.likelihoods import cdfs
from bayesgp.likelihoods.labels import log_sigmoid
from bayesgp.likelihoods.tails import bounded_exp, log1mexp
from bayesgp.priors import is_known
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError

TERMS = 40  # of the Tweedie series, which leave an error under 1e-7


class Hurdle(dist.Distribution):
    """0 with probability σ(gate), and otherwise a draw from `positive`, which is never 0. Cragg (1971)."""

    arg_constraints: ClassVar[Any] = {"gate": constraints.real}
    support = constraints.nonnegative
    pytree_data_fields = ("positive", "gate")
    atoms: ClassVar[tuple[float, ...]] = (0.0,)

    def __init__(self, positive: dist.Distribution, gate: Array) -> None:
        self.positive, self.gate = positive, gate
        super().__init__(batch_shape=jnp.broadcast_shapes(positive.batch_shape, jnp.shape(gate)))

    def log_prob(self, value: Array) -> Array:
        crossed = log_sigmoid(-self.gate) + self.positive.log_prob(jnp.where(value > 0, value, 1))
        return jnp.where(value > 0, crossed, log_sigmoid(self.gate))

    def cdf(self, value: Array) -> Array:
        below = jnp.where(value > 0, cdfs.cdf(self.positive, jnp.where(value > 0, value, 1)), 0.0)
        return jax.nn.sigmoid(self.gate) + jax.nn.sigmoid(-self.gate) * below

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        is_zero = jax.random.bernoulli(first, jax.nn.sigmoid(self.gate), sample_shape + self.batch_shape)
        return jnp.where(is_zero, 0, self.positive.expand(self.batch_shape).sample(second, sample_shape))

    @property
    def mean(self) -> Array:
        return jax.nn.sigmoid(-self.gate) * self.positive.mean

    @property
    def variance(self) -> Array:
        spread = self.positive.variance + jax.nn.sigmoid(self.gate) * self.positive.mean**2
        return jax.nn.sigmoid(-self.gate) * spread


class CountHurdle(Hurdle):
    """The same for counts. Mullahy (1986)."""

    support = constraints.nonnegative_integer
    atoms = ()


class PositiveNegativeBinomial(dist.Distribution):
    """A negative binomial count with mean exp(t) and variance μ + dispersion · μ², given that it is not 0."""

    arg_constraints: ClassVar[Any] = {"t": constraints.real, "dispersion": constraints.positive}
    support = constraints.positive_integer

    def __init__(self, t: Array, dispersion: Array) -> None:
        self.t, self.dispersion = t, dispersion
        super().__init__(batch_shape=jnp.broadcast_shapes(jnp.shape(t), jnp.shape(dispersion)))

    @property
    def _log_odds(self) -> Array:
        """Of one more event. Below the floor the count is 1 for certain, and 1 - P(0) would underflow."""
        return jnp.maximum(self.t + jnp.log(self.dispersion), -100.0)

    @property
    def _log_zero(self) -> Array:
        return log_sigmoid(-self._log_odds) / self.dispersion

    def log_prob(self, value: Array) -> Array:
        size = 1 / self.dispersion
        orders = gammaln(value + size) - gammaln(size) - gammaln(value + 1.0)
        return orders + value * log_sigmoid(self._log_odds) + self._log_zero - log1mexp(self._log_zero)

    def cdf(self, value: Array) -> Array:
        above = cdfs.incomplete_beta(jnp.floor(value) + 1, 1 / self.dispersion, jax.nn.sigmoid(self._log_odds))
        return 1 + above / jnp.expm1(self._log_zero)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """The count is of a Poisson process on (0, 1) with a gamma rate. Its first event is drawn, then the rest."""
        (first, second, third), shape = jax.random.split(key, 3), sample_shape + self.batch_shape
        odds, share = bounded_exp(self._log_odds), jax.random.uniform(first, shape)
        start = jnp.expm1(-self.dispersion * jnp.log1p(share * jnp.expm1(self._log_zero))) / odds
        rate = jax.random.gamma(second, 1 / self.dispersion + 1, shape) / (1 / odds + start)
        return 1 + jax.random.poisson(third, rate * jnp.maximum(1 - start, 0.0))

    @property
    def mean(self) -> Array:
        return -bounded_exp(self._log_odds) / self.dispersion / jnp.expm1(self._log_zero)

    @property
    def variance(self) -> Array:
        second = 1 + bounded_exp(self._log_odds) * (1 + 1 / self.dispersion)  # the second moment, over the mean
        return self.mean * jnp.maximum(second - self.mean, 0.0)


class Tweedie(dist.Distribution):
    """A Poisson number of gamma amounts, added up, with mean μ = exp(t) and variance dispersion · μ^power.

    The density is a series over that number, which does not depend on t. Dunn & Smyth (2005).
    """

    arg_constraints: ClassVar[Any] = {
        "t": constraints.real,
        "dispersion": constraints.positive,
        "power": constraints.open_interval(1.0, 2.0),
    }
    support = constraints.nonnegative
    atoms: ClassVar[tuple[float, ...]] = (0.0,)

    def __init__(self, t: Array, dispersion: Array, power: Array) -> None:
        self.t, self.dispersion, self.power = t, dispersion, power
        super().__init__(batch_shape=jnp.broadcast_shapes(jnp.shape(t), jnp.shape(dispersion), jnp.shape(power)))

    @property
    def _events(self) -> Array:
        """The mean of the Poisson number."""
        return bounded_exp((2 - self.power) * self.t) / (self.dispersion * (2 - self.power))

    @property
    def _shape(self) -> Array:
        """That of one amount."""
        return (2 - self.power) / (self.power - 1)

    @property
    def _rate(self) -> Array:
        return bounded_exp((1 - self.power) * self.t) / (self.dispersion * (self.power - 1))

    def _log_series(self, y: Array) -> Array:
        """Its terms are a bell in the number. Where that is wide, every few of them stand for all."""
        p, shape, log_dispersion = self.power, self._shape, jnp.log(self.dispersion)
        log_base = shape * (jnp.log(y) - log_dispersion - jnp.log(p - 1)) - log_dispersion - jnp.log(2 - p)
        peak = jax.lax.stop_gradient(y ** (2 - p) / (self.dispersion * (2 - p)))
        stride = jax.lax.stop_gradient(jnp.maximum(jnp.floor(jnp.sqrt(peak * (p - 1)) / 1.5), 1.0))
        first = jnp.maximum(jnp.round(peak) - stride * (TERMS // 2 - 2), 1.0)
        numbers = first + stride * np.arange(TERMS).reshape(-1, *[1] * jnp.ndim(first))
        terms = numbers * log_base - gammaln(numbers + 1) - gammaln(numbers * shape)
        return logsumexp(terms, axis=0) + jnp.log(stride) - jnp.log(y)

    def log_prob(self, value: Array) -> Array:
        series = self._log_series(jnp.where(value > 0, value, 1.0))
        return jnp.where(value > 0, series - value * self._rate, 0.0) - self._events

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        number = jax.random.poisson(first, self._events, sample_shape + self.batch_shape)
        return jnp.where(number > 0, jax.random.gamma(second, jnp.maximum(number, 1) * self._shape) / self._rate, 0.0)

    @property
    def mean(self) -> Array:
        return bounded_exp(self.t)

    @property
    def variance(self) -> Array:
        return self.dispersion * bounded_exp(self.power * self.t)


class OrderedBeta(dist.Distribution):
    """0 with probability σ(c₀ - t), 1 with probability σ(t - c₁), and otherwise beta with mean σ(t). Kubinec (2023)."""

    arg_constraints: ClassVar[Any] = {
        "t": constraints.real,
        "concentration": constraints.positive,
        "cuts": constraints.ordered_vector,
    }
    support = constraints.unit_interval
    atoms: ClassVar[tuple[float, ...]] = (0.0, 1.0)

    def __init__(self, t: Array, concentration: Array, cuts: Array) -> None:
        if jnp.shape(cuts) != (2,) or (is_known(cuts) and not cuts[0] < cuts[1]):
            raise InputError("The cuts of an ordered beta must be two increasing numbers.")
        self.t, self.concentration, self.cuts = t, concentration, cuts
        super().__init__(batch_shape=jnp.shape(t))

    @property
    def _log_chances(self) -> tuple[Array, Array, Array]:
        """Of 0, of a share between, and of 1."""
        low, high = self.cuts[0] - self.t, self.t - self.cuts[1]
        between = log_sigmoid(-low) + log_sigmoid(-high) + log1mexp(self.cuts[0] - self.cuts[1])
        return log_sigmoid(low), between, log_sigmoid(high)

    @property
    def _between(self) -> dist.Beta:
        a, b = (jnp.maximum(self.concentration * jax.nn.sigmoid(side * self.t), 1e-100) for side in (1, -1))
        return dist.Beta(a, b, validate_args=False)

    def log_prob(self, value: Array) -> Array:
        (zero, between, one), is_inside = self._log_chances, (value > 0) & (value < 1)
        inside = between + self._between.log_prob(jnp.where(is_inside, value, 0.5))
        return jnp.where(is_inside, inside, jnp.where(value > 0, one, zero))

    def cdf(self, value: Array) -> Array:
        zero, between, _ = map(jnp.exp, self._log_chances)
        inside = cdfs.cdf(self._between, jnp.where((value > 0) & (value < 1), value, 0.5))
        return jnp.where(value >= 1, 1.0, zero + between * jnp.where(value > 0, inside, 0.0))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        noisy = self.t + jax.random.logistic(first, sample_shape + self.batch_shape)
        inside = jnp.clip(self._between.sample(second, sample_shape), 1e-300, 1 - 1e-15)
        return jnp.where(noisy < self.cuts[0], 0.0, jnp.where(noisy > self.cuts[1], 1.0, inside))

    @property
    def mean(self) -> Array:
        _, between, one = map(jnp.exp, self._log_chances)
        return one + between * self._between.mean

    @property
    def variance(self) -> Array:
        _, between, one = map(jnp.exp, self._log_chances)
        return one + between * (self._between.variance + self._between.mean**2) - self.mean**2
