"""Adaptive tempered sequential Monte Carlo, from the whitened reference to the posterior.

The path is reference^(1 - λ) · target^λ, where the reference is Student-t in θ and standard normal in z. Islands of
particles never exchange, so their spread measures the error. Del Moral, Doucet & Jasra (2006).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, softmax

from bayesgp.inference.samplers.moves import MoveNoise, Position, hyper_moves, slice_moves
from bayesgp.inference.samplers.whitening import WhitenedPosterior
from bayesgp.inference.search.student import StudentMixture, StudentT
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.progress import Step
from bayesgp.utilities.runtime import compiled, random_key

ISLANDS = 10
KEEP = 0.8  # the share of the effective sample size that each step in λ keeps
MAX_STEP = 0.25  # in λ, so that the moves can reach tails that the weights do not show
MAX_STAGES = 200
SLICES = 6  # moves of z after each move of θ


class Particles(NamedTuple):
    """The particles at λ = 1, island after island."""

    theta: np.ndarray
    weights: np.ndarray | None  # of f
    log_evidence: np.ndarray  # of each island
    stages: int
    finished: bool


@compiled
def _rejuvenate(
    target: WhitenedPosterior, proposal: StudentMixture, inverse_temperature: Array, rounds: Array, batch: Any
) -> dict[str, Array]:
    def particle(basin: Array, s: Array, z: Array, move_noise: MoveNoise, keys: Array) -> dict[str, Array]:
        def round_(k: Array, state: tuple[Position, Array]) -> tuple[Position, Array]:
            position, rates = hyper_moves(target, proposal, state[0], move_noise, (k, k + 1), inverse_temperature)
            if target.size:
                position = jax.lax.cond(
                    inverse_temperature > 0,
                    lambda: slice_moves(target, position, keys[k], inverse_temperature),
                    lambda: position,
                )
            return position, state[1] + rates[k] * (k > 0)

        position, rate = jax.lax.fori_loop(0, rounds + 1, round_, (Position.unfactorised(target, basin, s, z), 0.0))
        weights = target.transform(position.factorised, position.z).weights if target.size else None
        return {
            "basin": position.basin,
            "s": position.s,
            "z": position.z,
            "weights": weights,
            "excess": position.excess(proposal),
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


def temper(
    target: WhitenedPosterior, start: StudentMixture, particles: int, rounds: int, rng: np.random.Generator, bar: Step
) -> Particles:
    """Run to λ = 1, with `rounds` moves of θ for each particle at each stage."""
    size, d = particles // ISLANDS, target.program.size
    total, wider = size * ISLANDS, 1 + max(d, 1) ** -0.5  # to cover shoulders
    proposal = start._replace(components=tuple(StudentT(centre, wider * root) for centre, root in start.components))

    def rejuvenate(places: list[np.ndarray], power: float, step_size: float, count: int) -> dict[str, np.ndarray]:
        shape = (total, rounds + 1)
        step_sizes = np.minimum(step_size * rng.uniform(0.6, 1.4, shape), 1.0)
        basins = np.where(np.arange(rounds + 1) == 1, proposal.choose(rng, shape), -1)
        noise = MoveNoise.draw(rng, step_sizes, np.ones((*shape, d), dtype=bool), basins)
        batch = (*places, noise, random_key(rng, *shape, SLICES))
        return in_batches(lambda part: _rejuvenate(target, proposal, np.array(power), np.array(count), part), batch, 50)

    theta, basin = proposal.sample(rng, total)
    state = rejuvenate([basin, proposal.whiten(theta, basin), rng.standard_normal((total, target.size))], 0.0, 0.0, 0)
    power, step_size = 0.0, 1.0  # λ, and the β of the moves
    log_evidence, stages = np.zeros(ISLANDS), 0
    while power < 1 and stages < MAX_STAGES:
        excess = np.maximum(np.nan_to_num(state["excess"], nan=-np.inf), -1e300).reshape(ISLANDS, size)
        step, chosen = _next_stage(excess, np.array(min(1 - power, MAX_STEP)), random_key(rng, ISLANDS))
        log_evidence += logsumexp(step * excess, axis=1) - np.log(size)
        power = 1.0 if power + step > 1 - 1e-12 else power + float(step)
        stages += 1
        chosen = (chosen + size * np.arange(ISLANDS)[:, None]).ravel()
        state = rejuvenate([state[name][chosen] for name in ("basin", "s", "z")], power, step_size, rounds)
        step_size = float(np.clip(step_size * np.exp(2 * (state["rate"].mean() - 0.35)), 0.02, 1.5))
        bar.count = power
    return Particles(proposal.colour(state["s"], state["basin"]), state["weights"], log_evidence, stages, power == 1)


def pool(log_evidence: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The log of the islands' mean evidence, its standard error, and their weights."""
    weights = softmax(log_evidence)
    return float(logsumexp(log_evidence) - np.log(ISLANDS)), float(np.std(weights, ddof=1) * ISLANDS**0.5), weights
