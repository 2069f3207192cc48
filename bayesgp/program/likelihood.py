"""The likelihood: what is known of it for every θ, and the distribution of y in one run of the program."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.likelihoods import Binomial, Censored, cdfs
from bayesgp.likelihoods.censoring import Ranges
from bayesgp.utilities.arrays import Array, Flag, Scalar
from bayesgp.utilities.errors import UnsupportedError

DRAWS = 16  # of y at each value of t, where they stand in for a moment or a cdf that the distribution lacks


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """What methods may assume. The defaults take no shortcut; `proof` and `contract` establish the others."""

    factorises: bool = True  # row i of y depends on t through row i of t alone
    continuous: bool = False  # y has a density
    has_curvature: bool = True  # the second derivative in t is of use
    location: bool = False  # y has a location, which is the first output of t plus something free of t
    normal_location: bool = False  # and y is normal about it, though the other outputs may set the scale
    conjugate: bool = False  # and the scale is free of t, so that the sites are exact and t integrates out
    noise_free: bool = False  # and that scale is 0
    piecewise_linear: bool = False  # the log density is linear on each side of the location, at a scale free of t
    shared_scale: bool = False  # all rows of y have one scale
    censored: bool = False  # some rows of y may only be known to lie in a range
    support: str = "real"  # of the uncensored y: or "positive", "amounts", "share", "counts", "successes" or "other"
    atoms: tuple[float, ...] = ()  # the values that have a probability of their own, though y is otherwise continuous
    has_cdf: bool = True
    has_moments: bool = True
    no_new_t: str = ""  # why the GP cannot be built on other rows, if so
    no_new_y: str = ""  # the same for the distribution of y
    weighted: bool = False  # the observed site is under the `scale` or the `mask` handler
    no_rows: str = ""  # why the likelihood is no product of a term for each row, if so
    only_sampled: str = ""  # why no Gaussian approximation serves the program, if so
    effects: tuple[str, ...] = ()  # the vectors in θ that are latent, and which no method may maximise over
    serves_subsets: bool = True  # whether the program, with the same θ, is the model of any part of its rows
    undoes: str = ""  # "log" or "sqrt", if the moments at new rows are to be those of y before that was taken

    def without_location(self) -> "Likelihood":
        """This likelihood without the shortcuts that rest on its location."""
        return dataclasses.replace(self, location=False, normal_location=False, conjugate=False, piecewise_linear=False)


class Observation(NamedTuple):
    """The distribution of each row of y given t, apart from what NumPyro's handlers have put around it."""

    distribution: Any  # a NumPyro distribution with a batch of n
    weight: Scalar  # from the `scale` handler
    mask: Flag  # from the `mask` handler: the rows that count
    censoring: Ranges | None = None  # densities honour it, and all else is of the uncensored y

    @classmethod
    def of(cls, site: dict[str, Any]) -> "Observation":
        fn, mask = site["fn"], True
        while isinstance(fn, dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution):
            mask = mask & getattr(fn, "_mask", True)
            fn = fn.base_dist
        weight = 1.0 if site["scale"] is None else site["scale"]
        if isinstance(fn, Censored):
            return cls(fn.uncensored, weight, mask, fn.ranges)
        return cls(_off_zero(fn) if fn.support.is_discrete else fn, weight, mask)

    def log_lik(self, y: Array) -> Array:
        """Each training row's term of the log likelihood."""
        if self.censoring is not None:
            return self._times_weight(Censored(self.distribution, self.censoring).mask(self.mask).log_prob(y))
        terms = self._times_weight(self.distribution.mask(self.mask).log_prob(y))
        if dist.constraints.is_dependent(type(self.distribution).support):  # the ends may move with t
            return jnp.where(self.allows(y), terms, -jnp.inf)
        return terms

    def _times_weight(self, terms: Array) -> Array:
        """A row of weight 0 adds nothing, though its density may underflow."""
        return jnp.where(self.weight > 0, terms * self.weight, 0.0) if jnp.ndim(self.weight) else terms * self.weight

    def allows(self, y: Array) -> Array:
        """Whether each y is in the support, or does not count."""
        if self.censoring is not None:
            return self.censoring.allows(self.distribution, y) | jnp.logical_not(self.mask)
        return self.distribution.support(y) | jnp.logical_not(self.mask)

    def log_prob(self, y: Array) -> Array:
        """The log density of each new y."""
        if self.censoring is not None:
            return Censored(self.distribution, self.censoring).log_prob(y)
        return jnp.where(self.distribution.support(y), self.distribution.log_prob(y), -jnp.inf)

    @property
    def support(self) -> str:
        """As in `Likelihood`."""
        fn, kinds = self.distribution, dist.constraints
        if isinstance(fn, Binomial | dist.BinomialProbs | dist.BinomialLogits | dist.BetaBinomial):
            return "successes"
        known = {"real": kinds.real, "positive": kinds.positive, "share": kinds.unit_interval}
        known |= {"counts": kinds.nonnegative_integer, "amounts": kinds.nonnegative}
        return next((name for name, kind in known.items() if type(fn.support) is type(kind)), "other")

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        """Draws of y, shape (*shape, n)."""
        try:
            return _with_whole_trials(self.distribution).sample(key, shape)
        except NotImplementedError:
            name = type(self.distribution).__name__
            raise UnsupportedError(f"{name} cannot draw y, which this needs. Give it a `sample` method.") from None

    def moments(self, likelihood: Likelihood, key: Array) -> tuple[Array, Array]:
        """The mean and variance of y, or those of some draws."""
        if likelihood.has_moments:
            return self.distribution.mean, self.distribution.variance
        draws = self.sample(key, (DRAWS,)).astype(float)
        return draws.mean(axis=0), draws.var(axis=0)

    def cdf(self, x: Array) -> Array:
        """P(y ≤ x), also for x outside the support. Needs `has_cdf`."""
        support = self.distribution.support
        low, high = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
        below = x < low if support.is_discrete or low in getattr(self.distribution, "atoms", ()) else x <= low
        return jnp.where(below, 0.0, jnp.where(x >= high, 1.0, cdfs.cdf(self.distribution, x)))


def _with_parts(fn: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with `change` applied to each distribution that it wraps or mixes."""
    changed = copy.copy(fn)
    for name, value in vars(fn).items():
        if isinstance(value, dist.Distribution):
            vars(changed)[name] = change(value)
        elif isinstance(value, list | tuple) and value and all(isinstance(part, dist.Distribution) for part in value):
            vars(changed)[name] = [change(part) for part in value]
    return changed


def _off_zero(fn: Any) -> Any:
    """A copy with each logit of exactly 0 moved by 1e-150. NumPyro's logit forms have a wrong gradient there."""
    moved = _with_parts(fn, _off_zero)
    for name, value in vars(fn).items():
        if name.endswith("logits") and isinstance(value, jax.Array):
            vars(moved)[name] = value + jnp.where(value == 0, 1e-150, 0.0)
    return moved


def _with_whole_trials(fn: Any) -> Any:
    """The distribution with integer trials. Taken from X they are floats, from which NumPyro cannot draw."""
    whole = _with_parts(fn, _with_whole_trials)
    if isinstance(fn, dist.BinomialProbs | dist.BinomialLogits | dist.BetaBinomial):
        whole.total_count = jnp.round(fn.total_count).astype(int)
    return whole
