"""Draws of what censoring hides: y given its range, by inverting the distribution function. Gelman et al. (2005)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bayesgp.likelihoods.censoring import Ranges, ends_of, is_inside
from bayesgp.likelihoods.tails import log_tails
from bayesgp.tables.encoding.rows import LEFT, RIGHT, SEEN
from bayesgp.utilities.arrays import Array

HALVINGS = 56  # of a range of 100 in asinh of the unconstrained y, which leaves rounding


def completed(fn: Any, ranges: Ranges, y: Array, key: Array) -> Array:
    """y where it was seen, and elsewhere a draw from `fn` within the row's range."""
    (codes, y, end), to_support = ranges.at(y), dist.biject_to(fn.support)
    start_tails = jnp.where(
        (codes == LEFT) | ~is_inside(fn, y), jnp.array([[-jnp.inf], [0.0]]), jnp.stack(log_tails(fn, y))
    )
    is_open = (codes == RIGHT) | ~is_inside(fn, end)
    end_tails = jnp.where(is_open, jnp.array([[0.0], [-jnp.inf]]), jnp.stack(log_tails(fn, end)))
    share = jax.random.uniform(key, y.shape)
    below, above = jnp.logaddexp(jnp.log1p(-share) + start_tails, jnp.log(share) + end_tails)

    def value(u: Array) -> Array:
        return to_support(jnp.sinh(u))

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        lower, upper = log_tails(fn, value(middle))
        is_short = lower - upper < below - above
        return jnp.where(is_short, middle, ends[0]), jnp.where(is_short, ends[1], middle)

    reach = jnp.full(y.shape, 50.0 if ends_of(fn) == (-jnp.inf, jnp.inf) else 5.0)
    return jnp.where(codes == SEEN, y, value(jax.lax.fori_loop(0, HALVINGS, halve, (-reach, reach))[0]))


def after_entry(fn: Any, ranges: Ranges, key: Array) -> Array:
    """A draw of each row's y, given that it lasted until its entry."""
    assert ranges.entry is not None
    return completed(fn, Ranges(jnp.full(len(ranges.entry), RIGHT), None, None, None), ranges.entry, key)
