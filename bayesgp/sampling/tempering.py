"""Adaptive tempered sequential Monte Carlo, from the whitened reference to the posterior.

The path is reference^(1 - λ) · target^λ, where the reference is Student-t in θ and standard normal in z. Islands of
particles never exchange, so their spread measures the error. Del Moral, Doucet & Jasra (2006).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, softmax
from tqdm import tqdm

from bayesgp.approximate.student import Student
from bayesgp.runtime import Array, compiled, in_batches, random_key
from bayesgp.sampling.moves import Dice, Position, hyper_moves, slice_moves
from bayesgp.sampling.pilot import Pilot
from bayesgp.sampling.target import Target

ISLANDS = 10
KEEP = 0.8  # the share of the effective sample size that each step in λ keeps
MAX_STEP = 0.25  # in λ, so that the moves can reach tails that the weights do not show
MAX_STAGES = 200
SLICES = 6  # moves of z after each move of θ


class Cloud(NamedTuple):
    """The particles at λ = 1, island after island."""

    theta: np.ndarray
    u: np.ndarray | None
    log_evidence: np.ndarray  # of each island
    stages: int
    finished: bool


@compiled
def _rejuvenate(target: Target, proposal: Student, heat: Array, rounds: Array, batch: Any) -> dict[str, Array]:
    def particle(s: Array, z: Array, dice: Dice, keys: Array) -> dict[str, Array]:
        def round_(k: Array, state: tuple[Position, Array]) -> tuple[Position, Array]:
            position, rates = hyper_moves(target, proposal, state[0], dice, (k, k + 1), heat)
            if target.size:
                position = jax.lax.cond(
                    heat > 0, lambda: slice_moves(target, position, keys[k], heat), lambda: position
                )
            return position, state[1] + rates[k] * (k > 0)

        position, rate = jax.lax.fori_loop(0, rounds + 1, round_, (Position.unfactorised(target, s, z), 0.0))
        u = target.colour(position.frame, position.z) if target.size else None
        return {
            "s": position.s,
            "z": position.z,
            "u": u,
            "excess": position.excess,
            "rate": rate / jnp.maximum(rounds, 1),
        }

    return jax.lax.map(lambda parts: particle(*parts), batch)


@compiled
def _next_stage(excess: Array, room: Array, keys: Array) -> tuple[Array, Array]:
    """The step in λ, and each island's resampled particles, by BlackJAX."""
    from blackjax.smc import ess, resampling, solver  # slow to import

    def gap(log_step: Array) -> Array:  # on a log scale, since the first steps may be tiny
        return ess.log_ess(jnp.exp(log_step - 40) * room * excess.ravel()) - jnp.log(KEEP * jnp.sum(excess > -1e299))

    step = room * jnp.exp(jnp.nan_to_num(solver.dichotomy(gap, 0.0, 40.0, eps=1e-2)) - 40)
    weights = jax.nn.softmax(step * excess, axis=1)
    return step, jax.vmap(lambda key, w: resampling.systematic(key, w, len(w)))(keys, weights)


def temper(start: Pilot, particles: int, rounds: int, rng: np.random.Generator, bar: tqdm) -> Cloud:
    """Run to λ = 1, with `rounds` moves of θ for each particle at each stage."""
    target, size, d = start.target, particles // ISLANDS, start.target.program.size
    proposal = Student(start.proposal.centre, (1 + max(d, 1) ** -0.5) * start.proposal.root)  # wide, to cover shoulders
    total, constant = size * ISLANDS, proposal.log_density(proposal.centre)

    def rejuvenate(s: Array, z: Array, heat: float, reach: float, count: int) -> dict[str, Array]:
        reaches = np.minimum(reach * rng.uniform(0.6, 1.4, (total, rounds + 1)), 1.0)
        dice = Dice.roll(rng, reaches, np.ones((*reaches.shape, d), dtype=bool))
        batch = (s, z, dice, random_key(rng, total, rounds + 1, SLICES))
        return in_batches(lambda part: _rejuvenate(target, proposal, np.array(heat), np.array(count), part), batch, 50)

    heat, reach, log_evidence, stages = 0.0, 1.0, np.zeros(ISLANDS), 0
    cloud = rejuvenate(
        proposal.whiten(proposal.sample(rng, total)), rng.standard_normal((total, target.size)), 0.0, 0.0, 0
    )
    while heat < 1 and stages < MAX_STAGES:
        excess = np.maximum(np.nan_to_num(cloud["excess"] - constant, nan=-np.inf), -1e300).reshape(ISLANDS, size)
        step, chosen = _next_stage(excess, np.array(min(1 - heat, MAX_STEP)), random_key(rng, ISLANDS))
        log_evidence += logsumexp(step * excess, axis=1) - np.log(size)
        heat, stages = 1.0 if heat + step > 1 - 1e-12 else heat + float(step), stages + 1
        chosen = (chosen + size * np.arange(ISLANDS)[:, None]).ravel()
        cloud = rejuvenate(cloud["s"][chosen], cloud["z"][chosen], heat, reach, rounds)
        reach = float(np.clip(reach * np.exp(2 * (cloud["rate"].mean() - 0.35)), 0.02, 1.5))
        bar.update(heat - bar.n)
    return Cloud(proposal.colour(cloud["s"]), cloud["u"], log_evidence, stages, heat == 1)


def pool(log_evidence: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The log of the islands' mean evidence, its standard error, and their weights."""
    weights = softmax(log_evidence)
    return float(logsumexp(log_evidence) - np.log(ISLANDS)), float(np.std(weights, ddof=1) * ISLANDS**0.5), weights
