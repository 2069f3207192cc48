"""Proportional hazards on a smooth baseline: h(y | t) = exp(t) Σ_k w_k M_k(y), for positive weights w.

The M-splines M_k are cubic B-splines that are scaled to integrate to 1 (Ramsay, 1988). Before the first knot the hazard
is 0, and beyond the last it stays as it is there. Brilleman, Elci, Novik & Wolfe (2020).
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayesgp.likelihoods.censoring import Censoring, typical_values
from bayesgp.likelihoods.tails import Tails, bounded_exp, log_gumbel_cdf
from bayesgp.priors import Units, among, counted, quantiles_of, settled, total_of
from bayesgp.tables.encoding.rows import RIGHT
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError

SPLINES = 8
STRETCHES = SPLINES - 3  # between knots
HALVINGS = 60  # of the logarithm of a time, when the cumulative hazard is inverted

# Gauss-Legendre nodes for the mean, in stretches. The first is cut ever finer towards 0, where a high hazard acts.
_EDGES = np.r_[0.0, 4.0 ** np.arange(-6, 0), np.arange(1, STRETCHES + 1)]
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_PLACES = (_EDGES[:-1, None] + np.diff(_EDGES)[:, None] * (_NODES + 1) / 2).ravel()
_LENGTHS = (np.diff(_EDGES)[:, None] * _WEIGHTS / 2).ravel()


def _b_splines(y: Array, knots: Array) -> tuple[Array, Array]:
    """The cubic and the quartic ones, along a new last axis, by the recursion of de Boor (1978)."""
    places = np.clip(np.arange(-4, STRETCHES + 5), 0, STRETCHES)  # each end is repeated
    x, k = y[..., None], knots[places]
    is_last = places[1:] == STRETCHES
    basis = [1.0 * ((places[:-1] < places[1:]) & (k[:-1] <= x) & ((x < k[1:]) | is_last))]
    for degree in range(1, 5):
        is_wide = places[degree:] > places[:-degree]
        rise = (x - k[:-degree]) / jnp.where(is_wide, k[degree:] - k[:-degree], 1.0)
        basis.append((rise * basis[-1])[..., :-1] + ((1 - rise) * basis[-1])[..., 1:])
    return basis[3][..., 1:-1], basis[4]


def _widths(knots: Array) -> Array:
    """The integral of each cubic B-spline."""
    ends = knots[np.clip(np.arange(-3, STRETCHES + 4), 0, STRETCHES)]
    return (ends[4:] - ends[:-4]) / 4


def m_splines(y: Array, knots: Array) -> tuple[Array, Array]:
    """Each M-spline at y and its integral, along a new last axis. Each is constant beyond the last knot."""
    inside = jnp.clip(y, knots[0], knots[-1])
    cubic, quartic = _b_splines(inside, knots)
    heights = (y >= knots[0])[..., None] * cubic / _widths(knots)
    integrals = quartic @ np.tri(SPLINES + 1, SPLINES, -1)
    return heights, integrals + heights * (y - inside)[..., None]


def knots_and_units(censoring: Censoring, y: Array | None) -> tuple[Array, Units]:
    """Knots from the first entry to the last time, with as many events between each two; and the units of t."""

    def compute() -> Array:
        even = np.linspace(0.0, 1.0, STRETCHES + 1)
        if y is None:
            return jnp.append(even, 0.0)
        codes, times = typical_values(censoring, y, jnp.log)
        is_event = (codes != RIGHT) & jnp.isfinite(times)
        times = jnp.where(jnp.isfinite(times), jnp.maximum(times, 0.0), 0.0)
        first = counted(censoring._entries).min()
        span = jnp.maximum(counted(times).max() - first, 1e-100)
        with among(is_event):
            inner = jnp.maximum(quantiles_of(times, even[1:-1]) - first, 0.0)
        knots = (
            first + 0.99 * jnp.concatenate([np.zeros(1), inner, span[None]]) + 0.01 * span * even
        )  # which parts ties
        at_risk = jnp.maximum(times - censoring._entries, 0.0) / span
        return jnp.append(knots, jnp.log((total_of(1.0 * is_event) + 0.5) / (total_of(at_risk) + 1e-9)))

    found = settled("baseline", compute)
    return found[:-1], Units(found[-1], 1.0)


def spline_weights(steps: Array, knots: Array) -> Array:
    """The weights under which the hazard's height changes by exp(steps[k]) from spline k to the next.

    The heights' geometric mean is 1 over the knots' span. So steps of 0 give a constant hazard, and H = 1 at the end.
    """
    if jnp.shape(steps) != (SPLINES - 1,):
        raise InputError(f"baseline must hold {SPLINES - 1} numbers, and has shape {jnp.shape(steps)}.")
    shares = _widths(np.arange(STRETCHES + 1.0)) / STRETCHES  # of the events, that inform each height
    logs = np.tri(SPLINES, SPLINES - 1, -1) @ steps
    return jnp.exp(logs - shares @ logs) * _widths(knots) / (knots[-1] - knots[0])


class ProportionalHazards(dist.Distribution):
    """P(Y > y) = exp(-exp(t) H(y)), where H is the integral of the baseline hazard."""

    arg_constraints: ClassVar[Any] = {"t": constraints.real, "baseline": constraints.positive}
    support = constraints.positive
    pytree_data_fields = ("t", "baseline", "knots")

    def __init__(self, t: Array, baseline: Array, knots: Array) -> None:
        self.t, self.baseline, self.knots = t, baseline, jnp.asarray(knots)
        super().__init__(batch_shape=jnp.shape(t))

    def _baseline(self, y: Array) -> tuple[Array, Array]:
        """The baseline hazard, and H."""
        heights, integrals = m_splines(jnp.asarray(y, dtype=float), self.knots)
        return heights @ self.baseline, integrals @ self.baseline

    def log_prob(self, value: Array) -> Array:
        hazard, total = self._baseline(value)
        return self.t + jnp.log(hazard) - bounded_exp(self.t) * total

    def log_tails(self, value: Array) -> Tails:
        total = self._baseline(value)[1]
        return log_gumbel_cdf(self.t + jnp.log(total + 1e-300)), -bounded_exp(self.t) * total

    def cdf(self, value: Array) -> Array:
        return -jnp.expm1(-bounded_exp(self.t) * self._baseline(value)[1])

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        total = jax.random.exponential(key, sample_shape + self.batch_shape) * bounded_exp(-self.t)

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            is_early = self._baseline(self.knots[-1] * jnp.exp(middle))[1] < total
            return jnp.where(is_early, middle, ends[0]), jnp.where(is_early, ends[1], middle)

        reach = jnp.full(total.shape, 200.0)
        return self.knots[-1] * jnp.exp(jax.lax.fori_loop(0, HALVINGS, halve, (-reach, reach))[0])

    def _moments(self) -> tuple[Array, Array]:
        """E y = ∫ P(Y > y) dy and E y² = ∫ 2y P(Y > y) dy. Beyond the last knot y is exponential."""
        stretch, widths, last = _PLACES.astype(int), jnp.diff(self.knots), self.knots[-1]
        times, lengths = self.knots[stretch] + widths[stretch] * (_PLACES - stretch), widths[stretch] * _LENGTHS
        ratio = bounded_exp(self.t)
        alive = jnp.exp(-ratio[..., None] * self._baseline(times)[1])
        hazard, total = self._baseline(last)
        beyond, wait = jnp.exp(-ratio * total), bounded_exp(-self.t) / hazard
        first, second = alive @ lengths + beyond * wait, alive @ (times * lengths) + beyond * wait * (last + wait)
        return self.knots[0] + first, self.knots[0] ** 2 + 2 * second

    @property
    def mean(self) -> Array:
        return self._moments()[0]

    @property
    def variance(self) -> Array:
        first, second = self._moments()
        return second - first**2
