"""Expectation propagation with damped parallel updates. Minka (2001); Jylänki, Vanhatalo & Vehtari (2011)."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.approximate.solution import Solution, Solver, conditioner, empty_like
from bayesgp.covariance import Conditioned, Sites
from bayesgp.covariance.sites import expand
from bayesgp.program import Program
from bayesgp.quadrature import TOLERANCE, Tilted, tilt
from bayesgp.runtime import Array, with_gradient

MAX_SWEEPS = 250
PATIENCE = 170  # after as many sweeps, an improper one counting as 15, negative sites are given up
POSITIVE = 1e-6  # the floor that keeps sites positive


class Settings(NamedTuple):
    """How EP runs. These are arrays, so that other settings compile nothing."""

    tolerance: Array  # on each row's moments, in posterior standard deviations
    floor: Array  # the least site precision, relative to the cavity's; -inf allows negative ones
    damping: Array  # the largest share of an update that is taken


class Sweep(NamedTuple):
    """One look at a set of sites."""

    posterior: Conditioned
    tilted: Tilted
    mean: Array
    log_evidence: Array
    matched: Sites  # the sites that match each row's tilted moments
    mismatch: Array  # NaN if the posterior or a cavity is improper


class _State(NamedTuple):
    sweeps: Array
    sites: Sites  # to look at next
    good: Sites  # the last that were proper
    mismatch: Array  # theirs
    damping: Array
    sweep: Sweep


def sweep_rows(
    program: Program, theta: Array, posterior: Conditioned, sites: Sites, floor: Array, tolerance: float = TOLERANCE
) -> Sweep:
    """Match every row's moments at once. `posterior` is the prior conditioned on `sites`."""
    u = posterior.mean(sites.shift)
    f, v = expand(posterior.factors, u), posterior.marginals()[:, 0, 0]
    mean, cavity_precision = f[:, 0], 1 / v - sites.precision[:, 0, 0]
    cavity_mean = mean - sites.slope(f)[:, 0] / cavity_precision
    tilted = tilt(lambda f: program.log_lik(theta, f[:, None]), cavity_mean, cavity_precision**-0.5, tolerance)

    W = jnp.maximum(1 / tilted.variance - cavity_precision, floor * cavity_precision)
    slope = (tilted.mean - cavity_mean) * cavity_precision
    matched = Sites.through(tilted.mean[:, None], slope[:, None], W[:, None, None])
    errors = jnp.abs(tilted.mean - mean) / jnp.sqrt(v) + 0.5 * jnp.abs((W + cavity_precision) * v - 1)
    overlap = 0.5 * (jnp.log(v * cavity_precision) - (mean - cavity_mean) ** 2 * cavity_precision)
    log_evidence = jnp.sum(tilted.log_mass - overlap) - 0.5 * jnp.sum(u**2) - posterior.log_det
    mismatch = jnp.where(jnp.isfinite(log_evidence + jnp.sum(errors)), jnp.max(errors), jnp.nan)
    return Sweep(posterior, tilted, f, log_evidence, matched, mismatch)


def ep(program: Program, theta: Array, start: Sites, settings: Settings) -> Solution:
    """Sites such that each row's marginal has the mean and variance of its cavity times its true likelihood.

    At a fixed point the evidence is stationary in the sites, so its gradient in θ holds them fixed. Where
    negative sites keep the iteration from settling, it starts again with positive ones, and counts as not converged.
    """
    covariances, held = program.covariances(theta), jax.lax.stop_gradient(theta)
    condition = conditioner(covariances)

    def look(sites: Sites, floor: Array) -> Sweep:
        return sweep_rows(program, held, condition(sites.precision), sites, floor)

    def update(state: _State) -> _State:
        sweep = look(state.sites, jnp.where(state.sweeps < PATIENCE, settings.floor, POSITIVE))
        proper = ~jnp.isnan(sweep.mismatch)
        sweeps = jnp.where(
            proper | (state.sweeps >= PATIENCE), state.sweeps + 1, jnp.minimum(state.sweeps + 15, PATIENCE)
        )
        faster = jnp.minimum(1.1 * state.damping, settings.damping)
        damping = jnp.where(sweep.mismatch < state.mismatch, faster, jnp.maximum(0.7 * state.damping, 0.1))

        def step(now: Array, matched: Array, good: Array) -> Array:
            return jnp.where(proper, now + damping * (matched - now), good + 0.3 * (now - good))

        sites = jax.tree.map(step, state.sites, sweep.matched, state.good)
        good = jax.tree.map(lambda now, good: jnp.where(proper, now, good), state.sites, state.good)
        onward = _State(sweeps, sites, good, jnp.where(proper, sweep.mismatch, state.mismatch), damping, sweep)
        afresh = _State(sweeps, flat, flat, jnp.inf, 0.7 * settings.damping, sweep)
        chosen = jax.tree.map(lambda a, b: jnp.where(sweeps == PATIENCE, a, b), afresh[:-1], onward[:-1])
        return _State._make((*chosen, sweep))

    def unfinished(state: _State) -> Array:
        last_is_proper = ~jnp.isnan(state.sweep.mismatch)
        return (state.mismatch > settings.tolerance) & (state.sweeps < MAX_SWEEPS + 20 * ~last_is_proper)

    flat = jax.tree.map(jnp.zeros_like, start)
    first = _State(0, start, flat, jnp.inf, 0.7 * settings.damping, empty_like(look, start, settings.floor))
    state = jax.lax.while_loop(unfinished, update, first)
    sweep, tilted = state.sweep, state.sweep.tilted

    alpha = state.good.slope(sweep.mean)
    log_lik = jax.vmap(lambda f: program.log_lik(theta, f[:, None]))(tilted.nodes)
    weights = jax.lax.stop_gradient(jnp.exp(log_lik + tilted.log_weights - tilted.log_mass))
    surrogate = jnp.sum(weights * log_lik) + sweep.posterior.pullback(covariances, alpha, alpha)
    converged = (state.mismatch <= 10 * settings.tolerance) & ((state.sweeps < PATIENCE) | (settings.floor >= 0))
    value = jnp.where(state.mismatch < 0.5, sweep.log_evidence, jnp.nan)  # far from a fixed point it means nothing
    return Solution(with_gradient(value, surrogate), state.good, sweep.mean, converged)


def ep_solver(tolerance: float = 2e-5, floor: float = -np.inf, damping: float = 0.9) -> Solver:
    """`ep` with its settings."""
    return eqx.Partial(ep, settings=Settings(np.array(tolerance), np.array(floor), np.array(damping)))
