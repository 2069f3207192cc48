"""Successes out of trials, and counts with extra zeros."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln, ndtri
from numpyro.distributions import constraints

from bayesgp.likelihoods import cdfs
from bayesgp.likelihoods.labels import log_sigmoid
from bayesgp.likelihoods.tails import Tails, bounded_exp, log_gumbel_cdf, log_tails
from bayesgp.priors import Units, mean_of, settled, spread_of, total_of
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError

LINKS = {
    "logit": lambda p: jnp.log(p) - jnp.log1p(-p),
    "probit": ndtri,
    "cloglog": lambda p: jnp.log(-jnp.log1p(-p)),
}


def _checked(link: str) -> str:
    if not isinstance(link, str) or link not in LINKS:
        raise InputError(f"link must be 'logit', 'probit' or 'cloglog', and is {link!r}.")
    return link


def log_chances(t: Any, link: str) -> Tails:
    """The log probabilities of a success and of a failure."""
    if _checked(link) == "logit":
        return log_sigmoid(t), log_sigmoid(-t)
    if link == "probit":
        return log_tails(dist.Normal(), t)
    return log_gumbel_cdf(t), -bounded_exp(t)


def units_of_successes(y: Array | None, trials: Array, link: str) -> Units:
    """The link of the overall share, and the spread of the rows' own shares with their binomial error."""
    forward = LINKS[_checked(link)]

    def compute() -> Array:
        if y is None:
            return jnp.array([0.0, 1.0])
        successes = jnp.clip(jnp.asarray(y, dtype=float), 0.0, trials)
        overall = (total_of(successes) + 0.5) / (total_of(trials) + 1)
        own = forward((successes + overall) / (trials + 1))
        error = jax.grad(forward)(overall) * overall * (1 - overall)  # of the link, for each unit of the logit
        information = mean_of(trials) * overall * (1 - overall)
        return jnp.stack([forward(overall), jnp.sqrt(spread_of(own) ** 2 + 2 * error**2 / (1 + information))])

    return Units(*settled("y", compute))


def _log_rising(log_base: Array, count: Array) -> Array:
    """log of a (a + 1) ... (a + count - 1), from log a. It holds where a underflows."""
    base = jnp.exp(log_base)
    return jnp.where(count > 0, log_base + gammaln(base + jnp.maximum(count, 1.0)) - gammaln(base + 1), 0.0)


class Binomial(dist.Distribution):
    """Successes in `trials` independent trials, each with the probability whose link is t."""

    arg_constraints: ClassVar[Any] = {"t": constraints.real, "trials": constraints.nonnegative}
    pytree_aux_fields = ("link",)

    def __init__(self, t: Array, trials: Array, link: str = "logit") -> None:
        self.t, self.trials, self.link = t, trials, _checked(link)
        super().__init__(batch_shape=jnp.broadcast_shapes(jnp.shape(t), jnp.shape(trials)))

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.trials)

    @property
    def _chances(self) -> tuple[Array, Array]:
        success, failure = log_chances(self.t, self.link)
        return jnp.exp(success), jnp.exp(failure)

    def _log_orders(self, value: Array) -> Array:
        return gammaln(self.trials + 1.0) - gammaln(value + 1.0) - gammaln(self.trials - value + 1.0)

    def log_prob(self, value: Array) -> Array:
        success, failure = log_chances(self.t, self.link)
        return self._log_orders(value) + value * success + (self.trials - value) * failure

    def cdf(self, value: Array) -> Array:
        k = jnp.clip(jnp.floor(value), 0.0, jnp.maximum(self.trials - 1, 0.0))
        inside = cdfs.incomplete_beta(jnp.maximum(self.trials - k, 1.0), k + 1, self._chances[1])
        return jnp.where(value >= self.trials, 1.0, inside)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shape = sample_shape + self.batch_shape
        return jax.random.binomial(jnp.asarray(key), self.trials, self._chances[0], shape).astype(int)

    @property
    def mean(self) -> Array:
        return self.trials * self._chances[0]

    @property
    def variance(self) -> Array:
        return self.mean * self._chances[1]


class BetaBinomial(Binomial):
    """A binomial whose probability is drawn for each row from Beta(concentration · p, concentration · (1 - p))."""

    arg_constraints: ClassVar[Any] = Binomial.arg_constraints | {"concentration": constraints.positive}

    def __init__(self, t: Array, trials: Array, concentration: Array, link: str = "logit") -> None:
        self.concentration = concentration
        super().__init__(t, trials, link)

    def log_prob(self, value: Array) -> Array:
        success, failure = log_chances(self.t, self.link)
        size = jnp.log(self.concentration)
        both = _log_rising(size + success, value) + _log_rising(size + failure, self.trials - value)
        return self._log_orders(value) + both - _log_rising(size, self.trials)

    def cdf(self, value: Array) -> Array:
        raise NotImplementedError("It has no closed form.")

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        a, b = (jnp.maximum(self.concentration * chance, 1e-30) for chance in self._chances)
        chance = jax.random.beta(first, a, b, sample_shape + self.batch_shape)
        return jax.random.binomial(second, self.trials, chance).astype(int)

    @property
    def variance(self) -> Array:
        return super().variance * (self.concentration + self.trials) / (self.concentration + 1)


class ZeroInflated(dist.Distribution):
    """0 with probability σ(gate), and otherwise a count from `counts`, which may be 0 too. Lambert (1992)."""

    arg_constraints: ClassVar[Any] = {"gate": constraints.real}
    support = constraints.nonnegative_integer
    pytree_data_fields = ("counts", "gate")

    def __init__(self, counts: dist.Distribution, gate: Array) -> None:
        self.counts, self.gate = counts, gate
        super().__init__(batch_shape=jnp.broadcast_shapes(counts.batch_shape, jnp.shape(gate)))

    def log_prob(self, value: Array) -> Array:
        counted = log_sigmoid(-self.gate) + self.counts.log_prob(value)
        return jnp.where(value == 0, jnp.logaddexp(log_sigmoid(self.gate), counted), counted)

    def cdf(self, value: Array) -> Array:
        return jax.nn.sigmoid(self.gate) + jax.nn.sigmoid(-self.gate) * cdfs.cdf(self.counts, value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        structural = jax.random.bernoulli(first, jax.nn.sigmoid(self.gate), sample_shape + self.batch_shape)
        return jnp.where(structural, 0, self.counts.expand(self.batch_shape).sample(second, sample_shape))

    @property
    def mean(self) -> Array:
        return jax.nn.sigmoid(-self.gate) * self.counts.mean

    @property
    def variance(self) -> Array:
        return jax.nn.sigmoid(-self.gate) * (self.counts.variance + jax.nn.sigmoid(self.gate) * self.counts.mean**2)
