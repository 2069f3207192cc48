"""The transitions that samplers are built from.

θ is held as (k, s): a basin, and a place that is standard Student-t under that basin's proposal. The density of the
pair is p(θ) times the share of component k at θ, as in Pompe, Holmes & Łatuszyński (2020).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.inference.samplers.whitening import Factorisation, WhitenedPosterior, log_normal
from bayesgp.inference.search.student import FREEDOM, StudentMixture, log_student, log_student_constant
from bayesgp.linalg.algebra import forward
from bayesgp.utilities.arrays import Array, Scalar
from bayesgp.utilities.runtime import empty_like, select

MAX_MOVES = 4  # of θ, between two updates of z
FROM_PRIOR = 2.0  # in place of β: a draw from a Student-t that is as wide as the prior


class Position(NamedTuple):
    basin: Array
    s: Array
    z: Array
    factorised: Factorisation
    log_density: Scalar

    @classmethod
    def unfactorised(cls, target: WhitenedPosterior, basin: Array, s: Array, z: Array) -> "Position":
        """A position whose factorisation is filled by move 0 of `hyper_moves`, so that it is compiled only there."""
        return cls(basin, s, z, empty_like(target.factorise, s), -jnp.inf)

    def excess(self, proposal: StudentMixture) -> Array:
        """The log of the target over the reference, which is the proposal in θ times the standard normal in z."""
        log_proposal = (
            log_student(self.s) + log_student_constant(len(self.s)) - proposal.log_overlap(self.s, self.basin)
        )
        return self.log_density - log_normal(self.z) - log_proposal


class MoveNoise(NamedTuple):
    """The random numbers of a run of moves of θ, drawn on the host. Move 0 stays put, and is always accepted."""

    step_size: Array  # β, (..., moves)
    normal: Array  # (..., moves, d)
    chi_squared: Array  # with FREEDOM degrees of freedom, and one for each coordinate that moves
    log_uniform: Array
    moving: Array  # which coordinates take part, (..., moves, d)
    basin: Array  # to jump to, drawn by the proposal's weights; -1 to stay
    uniform: Array  # which picks the basin after a draw from the prior

    @classmethod
    def draw(
        cls, rng: np.random.Generator, step_size: np.ndarray, moving: np.ndarray, basin: np.ndarray
    ) -> "MoveNoise":
        real = np.arange(step_size.shape[-1]) > 0
        normal, chi_squared = rng.standard_normal(moving.shape), rng.chisquare(FREEDOM + moving.sum(axis=-1))
        log_uniform = -rng.exponential(size=step_size.shape)
        uniform = rng.spawn(1)[0].uniform(size=step_size.shape)
        return cls(step_size * real, normal, chi_squared, log_uniform, moving, np.where(real, basin, -1), uniform)


def hyper_moves(
    target: WhitenedPosterior,
    proposal: StudentMixture,
    position: Position,
    noise: MoveNoise,
    span: tuple[Array | int, Array],
    inverse_temperature: Scalar = 1.0,
) -> tuple[Position, Array]:
    """Metropolis-Hastings moves of θ with z held: one factorisation each, and no gradient.

    s' = √(1 - β²) s + β σ ε, with σ² drawn given s, is reversible under the Student-t (Grumitt, Karamanis & Seljak,
    2024). β = 1 is nearly an independent draw, and a small β a local move. Only the moving coordinates count, so each
    block has heavy tails of its own. A move may also change the basin. Returns each move's acceptance probability.
    """

    def move(k: Array, state: tuple[Position, jax.Array]) -> tuple[Position, jax.Array]:
        now, rates = state
        basin = jnp.where(noise.basin[k] < 0, now.basin, noise.basin[k])
        student, moving = proposal.component(basin), noise.moving[k]
        from_prior = noise.step_size[k] == FROM_PRIOR
        beta = jnp.minimum(noise.step_size[k], 1.0) * moving
        old = jnp.where(from_prior, student.colour(now.s), now.s)  # θ is scaled to the prior
        scale = jnp.sqrt((FREEDOM + old @ (moving * old)) / noise.chi_squared[k])
        moved = jnp.sqrt(1 - beta**2) * old + beta * scale * noise.normal[k]
        if not proposal.is_single:  # a draw from the prior takes the basin that it lands in
            basin = jnp.where(from_prior, proposal.basin_at(moved, noise.uniform[k]), basin)
            student = proposal.component(basin)
        s = jnp.where(from_prior, forward(student.root, moved - student.centre), moved)

        factorised = target.factorise(student.colour(s))
        new = Position(basin, s, now.z, factorised, target.log_density(factorised, now.z))
        log_ratio = new.log_density - now.log_density - log_student(moved, moving) + log_student(old, moving)
        if not proposal.is_single:
            overlap = proposal.log_overlap(s, basin) - proposal.log_overlap(now.s, now.basin)
            log_ratio += jnp.where(from_prior, 0.0, overlap)
        log_ratio = jnp.nan_to_num(inverse_temperature * log_ratio, nan=-jnp.inf)
        accept = (log_ratio > noise.log_uniform[k]) | (k == 0)
        return select(accept, new, now), rates.at[k].set(jnp.exp(jnp.minimum(log_ratio, 0.0)))

    return jax.lax.fori_loop(*span, move, (position, jnp.zeros(len(noise.step_size))))


def slice_moves(
    target: WhitenedPosterior, position: Position, keys: Array, inverse_temperature: Scalar = 1.0
) -> Position:
    """One elliptical slice move of z for each key (Murray, Adams & MacKay, 2010), by BlackJAX."""
    from blackjax.mcmc import elliptical_slice  # slow to import

    kernel = elliptical_slice.build_kernel(jnp.ones(target.size), jnp.zeros(target.size))

    def excess(z: Array) -> Array:
        return inverse_temperature * (target.log_density(position.factorised, z) - log_normal(z))

    def move(k: Array, state: elliptical_slice.EllipSliceState) -> elliptical_slice.EllipSliceState:
        return kernel(keys[k], state, excess)[0]

    level = inverse_temperature * (position.log_density - log_normal(position.z))
    count = jnp.where(jnp.abs(level) < 1e10, len(keys), 0)  # beyond, the slice is lost in rounding and never closes
    z, level = jax.lax.fori_loop(0, count, move, elliptical_slice.EllipSliceState(position.z, level))
    return position._replace(z=z, log_density=level / inverse_temperature + log_normal(z))
