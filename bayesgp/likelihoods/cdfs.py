"""Distribution functions that rest on the incomplete beta function, which JAX computes many times too slowly."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bayesgp.utilities.arrays import Array

TOLERANCE, MOST_STEPS = 1e-12, 2000  # the steps needed grow as the root of the larger shape
SHIFT = 8  # from here on, five terms of Stirling's series are within 1e-12


def _stirling(x: Array) -> Array:
    """log Γ(x) less (x - ½) log x - x + ½ log 2π. DLMF 5.11.1."""
    u = 1 / x
    return u * (1 / 12 - u**2 * (1 / 360 - u**2 * (1 / 1260 - u**2 * (1 / 1680 - u**2 / 1188))))


def _rising(x: Array, count: int) -> Array:
    """Γ(x + count) / Γ(x), over (x + count) to that power, so that it cannot overflow."""
    inverse = 1 / (x + count)
    return jnp.asarray(math.prod((x + k) * inverse for k in range(count)))


def log_beta(a: Array, b: Array) -> Array:
    """log B(a, b), from Stirling's series at shifted arguments, in three logarithms and without cancellation."""
    A, B = a + SHIFT, b + SHIFT
    total, factor = A + B, _rising(a + b, 2 * SHIFT) / (_rising(a, SHIFT) * _rising(b, SHIFT))
    powers = (a - 0.5) * jnp.log1p(B / A) + (b - 0.5) * jnp.log1p(A / B)
    return jnp.log(factor * jnp.sqrt(2 * jnp.pi / total)) - powers + _stirling(A) + _stirling(B) - _stirling(total)


def incomplete_beta(a: Any, b: Any, x: Array) -> Array:
    """I_x(a, b), by the even part of its continued fraction on the side where that converges. DLMF 8.17.22."""
    a, b, x = (jnp.asarray(each, dtype=float) for each in (a, b, x))
    swapped = x > (a + 1) / (a + b + 2)
    logs = a * jnp.log(x) + b * jnp.log1p(-x) - log_beta(a, b)
    a, b, x = jnp.where(swapped, b, a), jnp.where(swapped, a, b), jnp.where(swapped, 1 - x, x)

    def odd(m: Any) -> Array:
        return -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))

    def step(state: Any) -> Any:
        """Steed's method: the fraction is the sum of its changes."""
        m, ratio, change, value = state
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        following = 1 / (1 + even + odd(m) - odd(m - 1) * even * ratio)
        change *= odd(m - 1) * even * following * jnp.where(m == 1, -1.0, ratio)
        return m + 1, following, change, value + change

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[0] < MOST_STEPS) & jnp.any(jnp.abs(state[2]) > TOLERANCE * jnp.abs(state[3]))

    value = jax.lax.while_loop(unfinished, step, (jnp.ones(()), 0 * x, 1 + 0 * x, 1 + odd(0)))[3]
    tail = jnp.exp(logs) / (a * value)
    return jnp.where(swapped, 1 - tail, tail)


def cdf(fn: Any, y: Array) -> Array:
    """That of a NumPyro distribution, at a y inside its support."""
    if isinstance(fn, dist.GammaPoisson):
        return incomplete_beta(fn.concentration, jnp.floor(y) + 1, fn.rate / (1 + fn.rate))
    if isinstance(fn, dist.Beta):
        return incomplete_beta(fn.concentration1, fn.concentration0, y)
    if isinstance(fn, dist.StudentT):
        z = (y - fn.loc) / fn.scale
        tail = 0.5 * incomplete_beta(fn.df / 2, 0.5, fn.df / (fn.df + z**2))
        return jnp.where(z > 0, 1 - tail, tail)
    return fn.cdf(y)
