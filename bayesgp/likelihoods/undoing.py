"""The moments of y where the noise model is of z = log y, or of z = √y. A z below 0 then stands for y = 0."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import logsumexp

from bayesgp.likelihoods.censoring import ends_of
from bayesgp.likelihoods.tails import LOG_WEIGHTS, NODES
from bayesgp.utilities.arrays import Array, namespace

FAR = 1e6  # widths from the centre, where an integrand that does not fall shows that its integral is infinite


def undo(function: str, z: Array) -> Array:
    """y from z."""
    xp = namespace(z)
    return xp.exp(z) if function == "log" else xp.maximum(z, 0.0) ** 2


class Undone(dist.Distribution):
    """The mean and variance of y, from the distribution of z. Either may be infinite."""

    arg_constraints: ClassVar[Any] = {}
    support = dist.constraints.positive
    pytree_data_fields = ("fn",)
    pytree_aux_fields = ("function",)

    def __init__(self, fn: Any, function: str) -> None:
        self.fn, self.function = fn, function
        super().__init__(batch_shape=fn.batch_shape)

    def _log_y(self, z: Array) -> Array:
        return z if self.function == "log" else 2 * jnp.log(jnp.maximum(z, 0.0))

    def _moment(self, power: int) -> Array:
        """E y^power, by a double-exponential rule on each side of the centre of z, on its unconstrained scale."""
        fn, to_support = self.fn, dist.biject_to(self.fn.support)
        if self.function == "log" and isinstance(fn, dist.Normal):
            return jnp.exp(power * fn.loc + (power * fn.scale) ** 2 / 2)
        if fn.support is dist.constraints.real and hasattr(fn, "loc") and hasattr(fn, "scale"):
            centre, width = jnp.broadcast_arrays(fn.loc, fn.scale)
        else:
            middle = jnp.where(jnp.isfinite(fn.mean), fn.mean, 1.0)
            centre = to_support.inv(middle)
            width = jnp.sqrt(fn.variance) / jnp.exp(to_support.log_abs_det_jacobian(centre, middle))
            width = jnp.where(width < 3 if np.isfinite(ends_of(fn)[0]) else jnp.isfinite(width), width, 3.0)

        def log_terms(z: Array) -> Array:
            return jnp.nan_to_num(power * self._log_y(z) + fn.log_prob(z), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

        along = (-1, *[1] * jnp.ndim(centre))
        u = centre + width * np.r_[-NODES, NODES].reshape(along)
        z, (low, high) = to_support(u), ends_of(fn)
        logs = log_terms(z) + to_support.log_abs_det_jacobian(u, z) + np.tile(LOG_WEIGHTS, 2).reshape(along)
        total = width * jnp.exp(logsumexp(jnp.where((low < z) & (z < high), logs, -np.inf), axis=0))
        for atom in getattr(fn, "atoms", ()):
            total += jnp.exp(log_terms(jnp.full(jnp.shape(centre), atom)))
        far = FAR * (1 + jnp.abs(centre) + width)
        diverges = (high == np.inf) & (log_terms(2 * far) + np.log(2) > log_terms(far) - 1e-3)
        return jnp.where(width > 0, jnp.where(diverges, np.inf, total), undo(self.function, centre) ** power)

    @property
    def mean(self) -> Array:
        return self._moment(1)

    @property
    def variance(self) -> Array:
        second = self._moment(2)
        return jnp.where(jnp.isinf(second), np.inf, second - self.mean**2)
