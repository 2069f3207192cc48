"""Expectation propagation with damped parallel updates. Minka (2001); Jylänki, Vanhatalo & Vehtari (2011)."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance import Covariance, SitePosterior, Sites
from bayesgp.inference.search.solution import Solution
from bayesgp.likelihoods.quadrature import TOLERANCE, Tilted, tilt
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Latents, Scalar, Theta
from bayesgp.utilities.runtime import empty_like, select, with_gradient

POSITIVE = 1e-6  # the floor that keeps sites positive


class Sweep(NamedTuple):
    """One update of every site."""

    posterior: SitePosterior
    tilted: Tilted
    mean: Latents
    log_evidence: Array
    matched: Sites  # the sites that match each row's tilted moments
    mismatch: Array  # NaN if the posterior or a cavity is improper


class _Sweep(NamedTuple):
    sweeps: Array | int
    sites: Sites  # to sweep next
    good: Sites  # the last that were proper
    mismatch: Scalar  # theirs
    damping: Scalar


def sweep_rows(
    program: Program, theta: Theta, covariance: Covariance, sites: Sites, floor: Scalar, tolerance: Scalar = TOLERANCE
) -> Sweep:
    """Match every row's moments at once."""
    posterior = covariance.condition(sites)
    mode, variance = posterior.mode, posterior.marginals()[:, 0, 0]
    mean = mode.f[:, 0]
    cavity_precision = 1 / variance - sites.precision[:, 0, 0]
    cavity_mean = mean - sites.slope(mode.f)[:, 0] / cavity_precision
    tilted = tilt(lambda f: program.log_lik(theta, f[:, None]), cavity_mean, cavity_precision**-0.5, tolerance)

    W = jnp.maximum(1 / tilted.variance - cavity_precision, floor * cavity_precision)
    slope = (tilted.mean - cavity_mean) * cavity_precision
    matched = Sites.through(tilted.mean[:, None], slope[:, None], W[:, None, None])
    errors = jnp.abs(tilted.mean - mean) / jnp.sqrt(variance) + 0.5 * jnp.abs((W + cavity_precision) * variance - 1)
    overlap = 0.5 * (jnp.log(variance * cavity_precision) - (mean - cavity_mean) ** 2 * cavity_precision)
    log_evidence = jnp.sum(tilted.log_mass - overlap) - mode.penalty - posterior.half_log_det
    mismatch = jnp.where(jnp.isfinite(log_evidence + jnp.sum(errors)), jnp.max(errors), jnp.nan)
    return Sweep(posterior, tilted, mode.f, log_evidence, matched, mismatch)


class EPSolver(eqx.Module):
    """Sites such that each row's marginal has the mean and variance of its cavity times its true likelihood.

    At a fixed point the evidence is stationary in the sites, so its gradient in θ holds them fixed. Where negative
    sites keep the iteration from settling, it starts again with positive ones, and counts as not converged.
    """

    # These two are arrays, so that other values compile nothing.
    tolerance: Scalar = eqx.field(default=2e-5, converter=np.array)  # on each row's moments, in posterior sds
    floor: Scalar = eqx.field(default=-np.inf, converter=np.array)  # the least site precision, over the cavity's
    damping: float = 0.9  # the largest share of an update that is taken; whole parallel updates oscillate
    patience: int = 170  # sweeps before negative sites are given up
    improper_cost: int = 15  # what an improper sweep counts as, since a few show that none will settle
    max_sweeps: int = 250

    def _updated(self, state: _Sweep, sweep: Sweep) -> _Sweep:
        """A damped step to the matched sites, or from improper ones a step back to the last good ones."""
        proper = ~jnp.isnan(sweep.mismatch)
        penalised = jnp.minimum(state.sweeps + self.improper_cost, self.patience)
        sweeps = jnp.where(proper | (state.sweeps >= self.patience), state.sweeps + 1, penalised)
        faster = jnp.minimum(1.1 * state.damping, self.damping)
        damping = jnp.where(sweep.mismatch < state.mismatch, faster, jnp.maximum(0.7 * state.damping, 0.1))

        def step(now: Array, matched: Array, good: Array) -> Array:
            return jnp.where(proper, now + damping * (matched - now), good + 0.3 * (now - good))

        sites = jax.tree.map(step, state.sites, sweep.matched, state.good)
        good, mismatch = select(proper, (state.sites, sweep.mismatch), (state.good, state.mismatch))
        return _Sweep(sweeps, sites, good, mismatch, damping)

    def __call__(self, program: Program, theta: Theta, start: Sites) -> Solution:
        covariance = program.covariance(theta)
        held = jax.lax.stop_gradient((theta, covariance))
        flat = jax.tree.map(jnp.zeros_like, start)
        first = _Sweep(0, start, flat, jnp.inf, 0.7 * self.damping)

        def sweep_at(state: _Sweep) -> Sweep:
            floor = jnp.where(state.sweeps < self.patience, self.floor, POSITIVE)
            return sweep_rows(program, *held, state.sites, floor, jnp.maximum(self.tolerance, TOLERANCE))

        def update(carried: tuple[_Sweep, Sweep]) -> tuple[_Sweep, Sweep]:
            sweep = sweep_at(carried[0])
            state = self._updated(carried[0], sweep)
            return select(state.sweeps == self.patience, first._replace(sweeps=state.sweeps, sites=flat), state), sweep

        def unfinished(carried: tuple[_Sweep, Sweep]) -> Array:
            state, sweep = carried
            limit = jnp.where(jnp.isnan(sweep.mismatch), self.max_sweeps + 20, self.max_sweeps)  # end on a proper one
            return (state.mismatch > self.tolerance) & (state.sweeps < limit)

        state, sweep = jax.lax.while_loop(unfinished, update, (first, empty_like(sweep_at, first)))
        alpha, tilted = state.good.slope(sweep.mean), sweep.tilted
        nodes, log_weights = tilted.nodes()
        log_lik = jax.vmap(lambda f: program.log_lik(theta, f[:, None]))(nodes)
        weights = jax.lax.stop_gradient(jnp.exp(log_lik + log_weights - tilted.log_mass))
        through_noise = jnp.sum(weights * jnp.where(weights > 0, log_lik, 0.0))
        through_kernel = sweep.posterior.pullback(covariance, state.good, alpha, alpha)
        converged = (state.mismatch <= 10 * self.tolerance) & ((state.sweeps < self.patience) | (self.floor >= 0))
        value = jnp.where(state.mismatch < 0.5, sweep.log_evidence, jnp.nan)  # far from a fixed point it means nothing
        return Solution(with_gradient(value, through_noise + through_kernel), state.good, sweep.mean, converged)
