"""Huber's density."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import ndtr, ndtri
from numpyro.distributions import constraints

from bayesgp.likelihoods.tails import Tails, from_one_tail
from bayesgp.utilities.arrays import Array


class Huber(dist.Distribution):
    """p(y) = exp(-ρ(u)) / (scale Z), u = (y - loc) / scale; ρ = u²/2 up to |u| = k, then k|u| - k²/2. Huber (1964).

    Z = √(2π) (2Φ(k) - 1) + 2 exp(-k²/2) / k.
    """

    arg_constraints: ClassVar[Any] = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "threshold": constraints.positive,
    }
    support = constraints.real

    def __init__(self, loc: Array, scale: Array, threshold: Array) -> None:
        self.loc, self.scale, self.threshold = loc, scale, threshold
        super().__init__(batch_shape=jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale), jnp.shape(threshold)))

    @property
    def _masses(self) -> tuple[Array, Array]:
        """The unnormalised mass of one tail, and Z."""
        k = self.threshold
        tail = jnp.exp(-(k**2) / 2) / k
        return tail, jnp.sqrt(2 * jnp.pi) * (2 * ndtr(k) - 1) + 2 * tail

    def log_prob(self, value: Array) -> Array:
        u, k = (value - self.loc) / self.scale, self.threshold
        return -jnp.where(jnp.abs(u) <= k, u**2 / 2, k * jnp.abs(u) - k**2 / 2) - jnp.log(self.scale * self._masses[1])

    def cdf(self, value: Array) -> Array:
        u, k, (tail, Z) = (value - self.loc) / self.scale, self.threshold, self._masses
        low = -jnp.abs(u)
        mass = jnp.where(low < -k, tail * jnp.exp(k * (low + k)), tail + jnp.sqrt(2 * jnp.pi) * (ndtr(low) - ndtr(-k)))
        return jnp.where(u < 0, mass / Z, 1 - mass / Z)

    def icdf(self, q: Array) -> Array:
        k, (tail, Z) = self.threshold, self._masses
        mass = jnp.minimum(q, 1 - q) * Z
        low = jnp.where(
            mass < tail, jnp.log(mass / tail) / k - k, ndtri((mass - tail) / jnp.sqrt(2 * jnp.pi) + ndtr(-k))
        )
        return self.loc + self.scale * jnp.where(q < 0.5, low, -low)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.icdf(jax.random.uniform(key, sample_shape + self.batch_shape, minval=jnp.finfo(float).tiny))

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(self.loc, self.batch_shape)

    @property
    def variance(self) -> Array:
        k, (tail, Z) = self.threshold, self._masses
        return jnp.broadcast_to(self.scale**2 * (1 + 2 * tail * (1 + 2 / k**2) / Z), self.batch_shape)

    def log_tails(self, value: Array) -> Tails:
        u, k, (tail, Z) = (value - self.loc) / self.scale, self.threshold, self._masses
        low = jnp.where(u > 0, -u, u)
        middle = tail + jnp.sqrt(2 * jnp.pi) * (ndtr(jnp.where(low < -k, 0.0, low)) - ndtr(-k))
        log_mass = jnp.where(low < -k, k * low + k**2 / 2 - jnp.log(k), jnp.log(middle))
        return from_one_tail(log_mass - jnp.log(Z), u > 0)
