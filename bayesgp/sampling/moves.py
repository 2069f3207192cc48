"""The transitions that samplers are built from. θ is held as s, which is standard Student-t under its proposal."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy, velocity_verlet

from bayesgp.approximate.student import FREEDOM, StudentT
from bayesgp.arrays import Array, Flag, Scalar
from bayesgp.covariance.algebra import forward
from bayesgp.runtime import empty_like, select
from bayesgp.sampling.whitening import Factorisation, WhitenedPosterior, log_normal

MAX_MOVES = 4  # of θ, between two updates of z
FROM_PRIOR = 2.0  # in place of β: a draw from a Student-t that is as wide as the prior


class Position(NamedTuple):
    s: Array
    z: Array
    factorised: Factorisation
    log_density: Scalar

    @classmethod
    def unfactorised(cls, target: WhitenedPosterior, s: Array, z: Array) -> "Position":
        """A position whose factorisation is filled by move 0 of `hyper_moves`, so that it is compiled only there."""
        return cls(s, z, empty_like(target.factorise, s), -jnp.inf)

    @property
    def excess(self) -> Array:
        """The log of the target over the reference, Student-t in s times normal in z, less the Student's constant."""
        return self.log_density - log_normal(self.z) - _log_student(self.s)


def _log_student(s: Array, among: Flag = True) -> Array:
    """The standard Student-t's log density of some of the coordinates, less its constant."""
    return -(FREEDOM + jnp.sum(among * jnp.ones_like(s))) / 2 * jnp.log1p(s @ (among * s) / FREEDOM)


class MoveNoise(NamedTuple):
    """The random numbers of a run of moves of θ, drawn on the host. Move 0 stays put, and is always accepted."""

    step_size: Array  # β, (..., moves)
    normal: Array  # (..., moves, d)
    chi_squared: Array  # with FREEDOM degrees of freedom, and one for each coordinate that moves
    log_uniform: Array
    moving: Array  # which coordinates take part, (..., moves, d)

    @classmethod
    def draw(cls, rng: np.random.Generator, step_size: np.ndarray, moving: np.ndarray) -> "MoveNoise":
        shape, real = step_size.shape, np.arange(step_size.shape[-1]) > 0
        normal, chi_squared = rng.standard_normal(moving.shape), rng.chisquare(FREEDOM + moving.sum(axis=-1))
        return cls(step_size * real, normal, chi_squared, -rng.exponential(size=shape), moving)


def hyper_moves(
    target: WhitenedPosterior,
    proposal: StudentT,
    position: Position,
    move_noise: MoveNoise,
    span: tuple[Array, Array],
    inverse_temperature: Scalar = 1.0,
) -> tuple[Position, Array]:
    """Metropolis-Hastings moves of θ with z held: one factorisation each, and no gradient.

    s' = √(1 - β²) s + β σ ε, with σ² drawn given s, is reversible under the Student-t (Grumitt, Karamanis & Seljak,
    2024). β = 1 is nearly an independent draw, and a small β a local move. Only the moving coordinates count, so each
    block has heavy tails of its own. Returns each move's acceptance probability.
    """

    def move(k: Array, state: tuple[Position, jax.Array]) -> tuple[Position, jax.Array]:
        now, rates = state
        moving = move_noise.moving[k]
        from_prior = move_noise.step_size[k] == FROM_PRIOR
        beta = jnp.minimum(move_noise.step_size[k], 1.0) * moving
        old = jnp.where(from_prior, proposal.colour(now.s), now.s)  # θ is scaled to the prior
        scale = jnp.sqrt((FREEDOM + old @ (moving * old)) / move_noise.chi_squared[k])
        moved = jnp.sqrt(1 - beta**2) * old + beta * scale * move_noise.normal[k]
        s = jnp.where(from_prior, forward(proposal.root, moved - proposal.centre), moved)
        factorised = target.factorise(proposal.colour(s))
        new = Position(s, now.z, factorised, target.log_density(factorised, now.z))
        log_ratio = new.log_density - now.log_density - _log_student(moved, moving) + _log_student(old, moving)
        log_ratio = jnp.nan_to_num(inverse_temperature * log_ratio, nan=-jnp.inf)
        accept = (log_ratio > move_noise.log_uniform[k]) | (k == 0)
        return select(accept, new, now), rates.at[k].set(jnp.exp(jnp.minimum(log_ratio, 0.0)))

    return jax.lax.fori_loop(*span, move, (position, jnp.zeros(len(move_noise.step_size))))


def nuts_move(
    log_density: Callable[[Array], Array], x: Array, variance: Array, step: Array, normal: Array, key: Array
) -> tuple[Array, dict[str, Array]]:
    """One transition of NumPyro's NUTS (Hoffman & Gelman, 2014), and ArviZ's statistics of it."""
    start, leapfrog = velocity_verlet(lambda x: -log_density(x), euclidean_kinetic_energy)
    state = start(x, normal / jnp.sqrt(variance))
    tree = build_tree(leapfrog, euclidean_kinetic_energy, state, variance, step, key)
    return tree.z_proposal, {
        "lp": -tree.z_proposal_pe,
        "energy": tree.z_proposal_energy,
        "diverging": tree.diverging,
        "acceptance_rate": tree.sum_accept_probs / tree.num_proposals,
        "n_steps": tree.num_proposals,
        "tree_depth": tree.depth,
        "step_size": step,
    }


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
