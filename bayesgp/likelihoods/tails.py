"""log P(Y ≤ y) and log P(Y > y), finite and differentiable in every parameter far into both tails.

The logarithm of a cdf is -inf where the cdf underflows, and JAX cannot differentiate the incomplete beta and gamma
functions in their shapes. So each distribution gives its smaller tail directly, and the other follows from that.
"""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln, log_ndtr, logsumexp

from bayesgp.likelihoods.labels import log_sigmoid
from bayesgp.utilities.arrays import Array, Flag
from bayesgp.utilities.errors import UnsupportedError

Tails = tuple[Array, Array]  # log P(Y ≤ y) and log P(Y > y)
LARGEST = 200.0  # exponent whose exponential can still be cubed, as a third derivative does

# The double-exponential rule on (0, ∞) for an integrand that decays exponentially. Takahasi & Mori (1974).
_STEPS = np.arange(-3.2, 6.1, 0.2)
NODES = np.exp(_STEPS - np.exp(-_STEPS))
LOG_WEIGHTS = np.log(0.2 * NODES * (1 + np.exp(-_STEPS)))


def bounded_exp(x: Array) -> Array:
    """exp(x), continued as a straight line past `LARGEST`, so that it and its derivatives stay finite."""
    return jnp.exp(jnp.minimum(x, LARGEST)) * (1 + jnp.maximum(x - LARGEST, 0.0))


def log1mexp(x: Array) -> Array:
    """log(1 - exp x) for x < 0. Mächler (2012)."""
    near = x > -np.log(2)
    close = jnp.log(-jnp.expm1(jnp.where(near, jnp.minimum(x, -1e-100), -1.0)))
    return jnp.where(near, close, jnp.log1p(-jnp.exp(jnp.where(near, -1.0, x))))


def log_gumbel_cdf(u: Array) -> Array:
    """log(1 - exp(-exp u))."""
    far = u < -12  # where two terms of the series are exact, and the closed form's derivatives cancel
    series = u - jnp.exp(jnp.minimum(u, 0.0)) / 2
    return jnp.where(far, series, log1mexp(-bounded_exp(jnp.where(far, 0.0, u))))


def from_one_tail(log_tail: Array, is_upper: Flag) -> Tails:
    """Both tails from the outer one."""
    other = log1mexp(log_tail)
    return jnp.where(is_upper, other, log_tail), jnp.where(is_upper, log_tail, other)


def by_quadrature(log_density: Callable[[Array], Array], u: Array, slope: Array, curvature: Array) -> Tails:
    """The tails at u of a log-concave density on the line, given the slope of its logarithm and minus the next.

    The tail away from the mode is integrated on nodes that follow the distance in which the density falls.
    """
    is_upper = slope < 0
    width = jax.lax.stop_gradient(1 / (jnp.abs(slope) + jnp.sqrt(curvature) + 1e-300))
    along = (-1, *[1] * jnp.ndim(width))
    steps = jnp.where(is_upper, width, -width) * NODES.reshape(along)
    height = log_density(u)
    counts = jax.lax.stop_gradient(log_density(u + steps) - height) > -50  # the others may overflow
    counts = jnp.asarray(counts).at[0].set(True)
    falls = jnp.where(counts, log_density(u + jnp.where(counts, steps, 0.0)) - height, -jnp.inf)
    return from_one_tail(height + jnp.log(width) + logsumexp(falls + LOG_WEIGHTS.reshape(along), axis=0), is_upper)


@singledispatch
def log_tails(fn: Any, y: Array) -> Tails:
    """Those of a continuous distribution at a y inside its support. Your own class may have a `log_tails` method."""
    if hasattr(fn, "log_tails"):
        return fn.log_tails(y)
    try:
        below = fn.cdf(y)
    except NotImplementedError:
        raise UnsupportedError(f"{type(fn).__name__} cannot be censored. Give it a `cdf` or `log_tails`.") from None
    return jnp.log(below), jnp.log1p(-below)


def _standard_normal(z: Array) -> Tails:
    is_upper = z > 0
    return from_one_tail(log_ndtr(jnp.where(is_upper, -z, z), series_order=5), is_upper)


@log_tails.register(dist.Normal)
def _normal(fn: Any, y: Array) -> Tails:
    return _standard_normal((y - fn.loc) / fn.scale)


@log_tails.register(dist.LogNormal)
def _log_normal(fn: Any, y: Array) -> Tails:
    return _standard_normal((jnp.log(y) - fn.loc) / fn.scale)


@log_tails.register(dist.Logistic)
def _logistic(fn: Any, y: Array) -> Tails:
    z = (y - fn.loc) / fn.scale
    return log_sigmoid(z), log_sigmoid(-z)


def _asymmetric_laplace(z: Array, level: Any) -> Tails:
    is_upper = z > 0
    return from_one_tail(jnp.where(is_upper, jnp.log1p(-level) - level * z, jnp.log(level) + (1 - level) * z), is_upper)


@log_tails.register(dist.Laplace)
def _laplace(fn: Any, y: Array) -> Tails:
    return _asymmetric_laplace(2 * (y - fn.loc) / fn.scale, 0.5)


@log_tails.register(dist.AsymmetricLaplaceQuantile)
def _quantile(fn: Any, y: Array) -> Tails:
    return _asymmetric_laplace((y - fn.loc) / fn.scale, fn.quantile)


def _from_log_hazard(u: Array) -> Tails:
    return log_gumbel_cdf(u), -bounded_exp(u)


@log_tails.register(dist.Exponential)
def _exponential(fn: Any, y: Array) -> Tails:
    return _from_log_hazard(jnp.log(fn.rate) + jnp.log(y))


@log_tails.register(dist.Weibull)
def _weibull(fn: Any, y: Array) -> Tails:
    return _from_log_hazard(fn.concentration * (jnp.log(y) - jnp.log(fn.scale)))


@log_tails.register(dist.Gumbel)
def _gumbel(fn: Any, y: Array) -> Tails:
    above, below = _from_log_hazard((fn.loc - y) / fn.scale)
    return below, above


@log_tails.register(dist.Gamma)
def _gamma(fn: Any, y: Array) -> Tails:
    """In u = log(rate · y)."""
    a, u = fn.concentration, jnp.log(fn.rate) + jnp.log(y)
    return by_quadrature(lambda u: a * u - bounded_exp(u) - gammaln(a), u, a - bounded_exp(u), bounded_exp(u))


@log_tails.register(dist.Beta)
def _beta(fn: Any, y: Array) -> Tails:
    """In u = logit y."""
    a, b = fn.concentration1, fn.concentration0
    constant = gammaln(a + b) - gammaln(a) - gammaln(b)

    def log_density(u: Array) -> Array:
        return constant + (a + b) * log_sigmoid(u) - b * u

    return by_quadrature(log_density, jnp.log(y) - jnp.log1p(-y), a * (1 - y) - b * y, (a + b) * y * (1 - y))


def _student(z: Array, df: Any) -> Tails:
    """In u = asinh(z / √df), whose density is proportional to cosh(u)^-df."""
    constant = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(np.pi) / 2
    u = jnp.arcsinh(z / jnp.sqrt(df))

    def log_density(u: Array) -> Array:
        return constant - df * (jnp.logaddexp(u, -u) - np.log(2))

    return by_quadrature(log_density, u, -df * jnp.tanh(u), df / jnp.cosh(u) ** 2)


@log_tails.register(dist.StudentT)
def _student_t(fn: Any, y: Array) -> Tails:
    return _student((y - fn.loc) / fn.scale, fn.df)


@log_tails.register(dist.Cauchy)
def _cauchy(fn: Any, y: Array) -> Tails:
    return _student((y - fn.loc) / fn.scale, 1.0)
