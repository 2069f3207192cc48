"""The probabilities of labels, exact in the tails."""

from typing import Any, ClassVar, overload

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr
from numpyro.distributions import constraints

from bayesgp.utilities.arrays import Array, Scalar
from bayesgp.utilities.errors import InputError


def log_sigmoid(x: Array) -> Array:
    """log σ(x), with every derivative right at 0."""
    return -jnp.logaddexp(0.0, -x)


@overload
def signs(y: Scalar) -> Array: ...
@overload
def signs(y: None) -> None: ...
def signs(y: Scalar | None) -> Array | None:
    """Labels 0 and 1, or -1 and 1, as -1 and 1."""
    return None if y is None else jnp.where(jnp.asarray(y) > 0, 1.0, -1.0)


class Binary(dist.Distribution):
    """p(y | t) = flip + (1 - 2 flip) F(±t), with + for y = 1, and F the logistic or normal distribution function."""

    arg_constraints: ClassVar[Any] = {"t": constraints.real}
    support = constraints.boolean
    pytree_data_fields = ("t", "flip")
    pytree_aux_fields = ("link",)

    def __init__(self, t: Array, link: str = "logistic", flip: Array | None = None) -> None:
        if link not in ("logistic", "probit"):
            raise InputError(f"link must be 'logistic' or 'probit', and is {link!r}.")
        self.t, self.link, self.flip = t, link, flip
        super().__init__(batch_shape=jnp.shape(t))

    def _log_link(self, margin: Array) -> Array:
        return log_sigmoid(margin) if self.link == "logistic" else log_ndtr(margin, series_order=5)

    def log_prob(self, value: Scalar) -> Array:
        clean = self._log_link(signs(value) * self.t)
        if self.flip is None:
            return clean
        return jnp.logaddexp(jnp.log(self.flip), jnp.log1p(-2 * self.flip) + clean)

    def flipped(self, value: Array) -> Array:
        """The probability, given t, that the label seen is not the true one."""
        return self.flip * jnp.exp(self._log_link(-signs(value) * self.t) - self.log_prob(value))  # type: ignore[operator]

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.bernoulli(key, self.mean, sample_shape + self.batch_shape).astype(int)

    @property
    def mean(self) -> Array:
        return jnp.exp(self.log_prob(1))


class SignedNormal(dist.Normal):
    """A normal density for the labels -1 and 1. The class tells a fit that y holds labels."""


class Ordinal(dist.Distribution):
    """p(y = k | t) = σ(c_k - t) - σ(c_{k-1} - t) for increasing cut points c, exact in the tails."""

    arg_constraints: ClassVar[Any] = {"t": constraints.real, "cuts": constraints.ordered_vector}

    def __init__(self, t: Array, cuts: Array) -> None:
        self.t, self.cuts = t, cuts
        super().__init__(batch_shape=jnp.shape(t))

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, len(self.cuts))

    def log_prob(self, value: Array) -> Array:
        k, top = jnp.asarray(value).astype(int), len(self.cuts)
        above = jnp.where(k > 0, log_sigmoid(self.t - self.cuts[jnp.maximum(k - 1, 0)]), 0.0)
        below = jnp.where(k < top, log_sigmoid(self.cuts[jnp.minimum(k, top - 1)] - self.t), 0.0)
        return above + below + jnp.pad(jnp.log(-jnp.expm1(-jnp.diff(self.cuts))), 1)[k]

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        noisy = self.t + jax.random.logistic(key, sample_shape + self.batch_shape)
        return jnp.sum(noisy[..., None] > self.cuts, axis=-1)
