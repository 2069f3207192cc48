"""A short run of one chain, compiled. Long chains are many such runs, so that memory stays flat and Ctrl-C works."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import dual_averaging

from bayesgp.inference.samplers.hamiltonian import nuts_move
from bayesgp.inference.samplers.moves import MAX_MOVES, MoveNoise, Position, hyper_moves, slice_moves
from bayesgp.inference.samplers.plan import PLAN
from bayesgp.inference.samplers.whitening import WhitenedPosterior
from bayesgp.inference.search.student import StudentMixture
from bayesgp.linalg import algebra
from bayesgp.utilities.arrays import Array, Scalar
from bayesgp.utilities.runtime import compiled

CHUNK = 50  # the most draws in one run
SLICES = 12  # moves of z in one draw of Gibbs


class Chain(NamedTuple):
    """What a chain carries from one run to the next."""

    basin: Array
    s: Array
    z: Array
    averaging: tuple[Array, ...]  # NumPyro's dual averaging of the log step size

    @classmethod
    def start(cls, basin: Array, s: Array, z: Array, step: float) -> "Chain":
        log_step = np.array(np.log(step))
        return cls(basin, s, z, (log_step, log_step, np.array(0.0), np.array(0), np.array(log_step + 0.5)))

    def restarted(self, step: float) -> "Chain":
        """In the same place, with the adaptation of the step size begun anew."""
        return self.start(self.basin, self.s, self.z, step)

    @property
    def step(self) -> float:
        return float(np.exp(self.averaging[1]))


class Tuning(NamedTuple):
    """What warm-up learns. All chains share it."""

    proposal: StudentMixture
    variance: Array  # of z
    moves: Array  # of θ, between two updates of z
    accept: Array  # the acceptance rate that the step size aims at
    adapting: Array


class ChunkNoise(NamedTuple):
    """The random numbers of one run, each with a first axis of length `CHUNK`."""

    move_noise: MoveNoise
    normal: Array
    keys: Array


def _nuts(
    log_density: Callable[[Array], Array],
    x: Array,
    variance: Array,
    averaging: Any,
    tuning: Tuning,
    noise: ChunkNoise,
    stiffness: Scalar = 1.0,
) -> Any:
    wanted = jnp.exp(jnp.where(tuning.adapting, averaging[0], averaging[1])) / stiffness
    step = jnp.minimum(wanted, PLAN.longest_step)
    x, stats = nuts_move(log_density, x, variance, step, noise.normal[: len(x)], noise.keys[0])
    shortfall = tuning.accept - stats["acceptance_rate"]
    shortfall = jnp.where(step < wanted, jnp.maximum(shortfall, 0.0), shortfall)  # the step cannot grow any more
    updated = dual_averaging(gamma=0.15)[1](shortfall, averaging)
    return x, stats, jax.tree.map(lambda new, old: jnp.where(tuning.adapting, new, old), updated, averaging)


def _blocked(
    target: WhitenedPosterior,
    tuning: Tuning,
    position: Position,
    averaging: Any,
    noise: ChunkNoise,
    fresh: Array,
    slices: bool,
) -> Any:
    """Metropolis-Hastings on θ with z held, then NUTS or elliptical slices on z with θ held."""
    position, rates = hyper_moves(target, tuning.proposal, position, noise.move_noise, (1 - fresh, 1 + tuning.moves))
    stats = {"lp": position.log_density, "diverging": False}
    if target.size and slices:
        position = slice_moves(target, position, noise.keys)
        stats["lp"] = position.log_density
    elif target.size:
        density = lambda z: target.log_density(position.factorised, z)  # noqa: E731
        stiffness = target.stiffness(position.factorised)
        z, stats, averaging = _nuts(density, position.z, tuning.variance, averaging, tuning, noise, stiffness)
        del stats["score"]
        position = position._replace(z=z, log_density=stats["lp"])
    return position, averaging, stats, rates


def _joint(target: WhitenedPosterior, tuning: Tuning, position: Position, averaging: Any, noise: ChunkNoise) -> Any:
    """NUTS on θ and z together, within one basin. If there are several, Metropolis-Hastings moves come first."""
    d, proposal = len(position.s), tuning.proposal
    if not proposal.is_single:
        position = hyper_moves(target, proposal, position, noise.move_noise, (0, 1 + tuning.moves))[0]
    student = proposal.component(position.basin)

    def density(x: Array) -> Array:
        overlap = 0.0 if proposal.is_single else proposal.log_overlap(x[:d], position.basin)
        return target.log_density(target.factorise(student.colour(x[:d])), x[d:]) + overlap

    x, variance = jnp.concatenate([position.s, position.z]), jnp.concatenate([jnp.ones(d), tuning.variance])
    x, stats, averaging = _nuts(density, x, variance, averaging, tuning, noise)
    stats["score"] = algebra.backward(student.root, stats["score"][:d])  # in θ
    factorised = target.factorise(student.colour(x[:d])) if target.size else position.factorised
    return Position(position.basin, x[:d], x[d:], factorised, stats["lp"]), averaging, stats, jnp.zeros(MAX_MOVES + 1)


def _record(target: WhitenedPosterior, position: Position, watched: Array) -> dict[str, Array]:
    record = {"basin": position.basin, "s": position.s, "z": position.z}
    if target.size:
        point = target.transform(position.factorised, position.z)
        f, mean = point.f[watched], target.program.gp(position.factorised.theta).loc[watched]
        record |= {"weights": point.weights, "f": f, "t": f + mean}
    return record


@compiled
def advance(
    scheme: str,
    target: WhitenedPosterior,
    tuning: Tuning,
    chain: Chain,
    noise: ChunkNoise,
    count: Array,
    watched: Array,
) -> Any:
    """`count` draws by "blocked", "joint" or "gibbs". Returns the chain, and records of length `CHUNK`."""
    position = Position.unfactorised(target, chain.basin, chain.s, chain.z)
    stats: dict[str, Any] = {"lp": 0.0, "diverging": False}
    if scheme == "joint" or (scheme == "blocked" and target.size):
        stats |= {"energy": 0.0, "acceptance_rate": 0.0, "n_steps": 0, "tree_depth": 0, "step_size": 0.0}
    stats |= {"score": chain.s} if scheme == "joint" else {}
    shapes = jax.eval_shape(
        lambda: _record(target, position, watched) | {"stats": stats, "rates": noise.move_noise.step_size[0]}
    )

    def draw(i: Array, state: Any) -> Any:
        position, averaging, records = state
        now = jax.tree.map(lambda leaf: leaf[i], noise)
        if scheme == "joint":
            position, averaging, stats, rates = _joint(target, tuning, position, averaging, now)
        else:
            position, averaging, stats, rates = _blocked(
                target, tuning, position, averaging, now, i == 0, scheme == "gibbs"
            )
        record = _record(target, position, watched) | {"stats": stats, "rates": rates}
        return position, averaging, jax.tree.map(lambda kept, new: kept.at[i].set(new), records, record)

    records = jax.tree.map(lambda leaf: jnp.zeros((CHUNK, *leaf.shape), leaf.dtype), shapes)
    position, averaging, records = jax.lax.fori_loop(0, count, draw, (position, chain.averaging, records))
    return Chain(position.basin, position.s, position.z, averaging), records
