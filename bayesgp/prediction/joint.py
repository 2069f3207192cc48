"""The predictive density of several rows together.

Given a component, f = μ + Rz at the new rows with z standard normal. Normal noise then has a closed form. Any other
is integrated by importance sampling from a Gaussian fitted to z by natural-gradient steps (Opper & Archambeau, 2009),
mixed with the prior so that the weights are bounded (Hesterberg, 1995).
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp

from bayesgp.likelihoods.quadrature import normal_scores
from bayesgp.linalg import algebra
from bayesgp.posterior.components import each_component
from bayesgp.posterior.mixture import LatentPosterior, conditional
from bayesgp.posterior.query import Query
from bayesgp.prediction.draws import dense_root
from bayesgp.prediction.pages import Part
from bayesgp.program import Program
from bayesgp.tables.encoding import Target
from bayesgp.utilities.arrays import Array, in_turn
from bayesgp.utilities.errors import ConvergenceWarning, UnsupportedError
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import compiled, random_key

MOST_ROWS = 2000  # whose covariance is held whole
DRAWS, LEAST_DRAWS = 32_768, 64  # of z: over all components, and for each
FROM_PRIOR = 16  # one draw in this many
STEPS, NODES = 20, 16  # of fitting the proposal, and the values of f that smooth each row's curvature
LENGTHS = 0.25 ** np.arange(7)  # tried for each step
MOST_ERROR = 0.2  # nats
WORK = 2e11  # multiplications, beyond which the components are thinned

LogLik = Callable[[Array], Array]  # from f, shape (m, C), to the log density of all rows


def _proposal(log_lik: LogLik, mean: Array, root: Array) -> tuple[Array, Array]:
    """The mean of z, and the Cholesky factor of its precision."""
    R = root.reshape(-1, root.shape[2])
    half = normal_scores(NODES // 2, mean.shape[1])
    scores = np.concatenate([half, -half])[:, None] / np.sqrt(np.mean(half**2, axis=0))

    def objective(z: Array, sd: Array) -> Array:
        value = jnp.mean(jax.vmap(log_lik)(mean + root @ z + sd * scores)) - 0.5 * z @ z
        return jnp.where(jnp.isnan(value), -jnp.inf, value)

    def step(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, sd, _factor = state
        slopes = jnp.nan_to_num(jax.vmap(jax.grad(log_lik))(mean + root @ z + sd * scores), posinf=0.0, neginf=0.0)
        curvature = jnp.maximum(-jnp.mean(slopes * scores, axis=0) / jnp.maximum(sd, 1e-150), 0.0)  # Stein's lemma
        factor = algebra.cholesky(jnp.eye(len(z)) + (R.T * curvature.ravel()) @ R)
        ascent = jnp.mean(slopes, axis=0).ravel() @ R - z
        tried = z + np.r_[LENGTHS, 0.0][:, None] * algebra.backward(factor, algebra.forward(factor, ascent))
        best = tried[jnp.argmax(jax.vmap(objective, (0, None))(tried, sd))]
        marginal = jnp.linalg.norm(algebra.forward(factor, R.T), axis=0).reshape(mean.shape)
        return best, jnp.sqrt(sd * marginal), factor

    start = (jnp.zeros(R.shape[1]), 0.01 * jnp.linalg.norm(root, axis=2), jnp.eye(R.shape[1]))
    z, _, factor = jax.lax.fori_loop(0, STEPS, step, start)
    return z, factor


def _log_weights(log_lik: LogLik, mean: Array, root: Array, noise: Array) -> Array:
    centre, factor = _proposal(log_lik, mean, root)
    from_prior = np.arange(len(noise)) % FROM_PRIOR == 0
    z = jnp.where(from_prior[:, None], noise, centre + algebra.backward(factor, noise.T).T)
    prior = -0.5 * jnp.sum(z**2, axis=1)
    fitted = -0.5 * jnp.sum(((z - centre) @ factor) ** 2, axis=1) + algebra.log_det(factor)
    proposal = jnp.logaddexp(np.log(from_prior.mean()) + prior, np.log1p(-from_prior.mean()) + fitted)
    logs = jax.vmap(lambda z: log_lik(mean + root @ z))(z)
    return jnp.where(jnp.isnan(logs), -jnp.inf, logs) + prior - proposal


def _gaussians(program: Program, theta: Array, latent: LatentPosterior, query: Query, blocks: Array) -> Any:
    """The mean of f in each block of rows, and a root of its covariance."""
    posterior = conditional(program, theta, latent)

    def block(rows: Array) -> tuple[Array, Array]:
        _, f = posterior(query.take(rows))
        return f.mean, dense_root(f)

    return in_turn(block, blocks)


@compiled
def _estimates(
    program: Program, query: Query, y: Array, codes: Array | None, counts: Array, batch: tuple[Any, ...]
) -> Array:
    """By component and block, the logs of equally good estimates of p(y). `codes` are labels to normalise over."""

    def component(theta: Array, latent: LatentPosterior, noise: Array, known: Any) -> Array:
        def block(rows: Array, real: Array, noise: Array, mean: Array, root: Array) -> Array:
            own, seen = query.take(rows), y[rows]

            def log_lik(f: Array) -> Array:
                observation = program.trace(theta, f, own.X, seen).observation
                terms = observation.log_prob(seen)
                if codes is not None:
                    each = jax.vmap(lambda code: observation.log_prob(jnp.full(len(seen), code)))(codes)
                    terms -= jax.nn.logsumexp(each, axis=0)
                return jnp.sum(jnp.where(real, terms, 0.0))

            if latent.plug_in:
                return log_lik(mean)[None]
            if program.likelihood.conjugate and codes is None:
                normal = program.trace(theta, mean, own.X, seen).observation.distribution
                root = root[:, 0] * real[:, None]
                variance = jnp.where(real, normal.scale**2, 1 / (2 * np.pi))  # a padding row has density 1
                return algebra.normal_log_density(root @ root.T + jnp.diag(variance), real * (seen - normal.loc))[None]
            return _log_weights(log_lik, mean, root, noise)

        rows = np.arange(counts.size).reshape(counts.shape)
        gaussians = known or _gaussians(program, theta, latent, query, rows)
        return jax.lax.map(lambda parts: block(*parts), (rows, counts, noise, *gaussians))

    return jax.lax.map(lambda parts: component(*parts), batch)


def by_block(
    part: Part, y: np.ndarray, target: Target, counts: np.ndarray, seed: int = 0, are_draws: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """One model's log density of each of B blocks of m rows, and its Monte Carlo standard error, shapes (B,).

    The part's rows run block after block. `counts`, shape (B, m), is false for those that are padding. Components
    of equal weight are taken for random draws, and `are_draws` says so of others. Owen (2013), equation 9.9.
    """
    mixture, codes = part.mixture, target.codes if target.kind == "signs" else None
    program = mixture.program
    blocks, size = len(counts), counts.shape[1] * program.shape[1]
    exact = mixture.latent.plug_in or (program.likelihood.conjugate and codes is None)
    most = max(200, int(WORK / (size**3 * (1 if exact else 3 * STEPS))))
    index = np.arange(len(mixture)) if len(mixture) <= most else mixture.stratified(most)
    weights = mixture.weights if len(mixture) <= most else np.full(most, 1 / most)
    count = 1 if exact else max(LEAST_DRAWS, min(DRAWS // len(index), 4_000_000 // (blocks * size)))

    def batch(parts: tuple[np.ndarray, np.ndarray]) -> Array:
        chosen, seeds = parts
        noise = np.random.default_rng(seeds[0]).standard_normal((len(chosen), blocks, count, size))
        components, known = mixture.take(chosen), None
        if program.representation.stays_on_host:
            known = each_component(
                _gaussians, program, components, part.query, np.arange(counts.size).reshape(counts.shape)
            )
        return _estimates(program, part.query, y, codes, counts, (*components, noise, known))

    logs = in_batches(batch, (index, random_key(np.random.default_rng(seed), len(index))), min(len(index), 16))
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = logs + np.log(weights[:, None, None] / count)
        values = logsumexp(logs, axis=(0, 2))
        shares = np.nan_to_num(np.exp(logs - values[:, None]))
    if len(index) >= 100 and (are_draws or np.ptp(weights) == 0):  # they are then part of the error
        return values, np.linalg.norm(shares.sum(axis=2) - weights[:, None], axis=0)
    return values, np.sqrt(count * shares.var(axis=2).sum(axis=0))


def log_prob(parts: Sequence[Part], y: np.ndarray, target: Target) -> float:
    """The work of `Prediction.joint_log_prob`, for y as the program takes it."""
    if len(y) > MOST_ROWS:
        raise UnsupportedError(f"A joint density takes at most {MOST_ROWS:,} rows. Score each group of rows alone.")
    values, errors = np.hstack([by_block(part, y, target, np.ones((1, len(y)), bool)) for part in parts])
    values = values + np.log([part.weight for part in parts])
    total = float(logsumexp(values))
    if np.isfinite(total) and (error := np.linalg.norm(np.exp(values - total) * errors)) > MOST_ERROR:
        message = f"The joint log density rests on few draws: its error is {error:.1f} or more. Score fewer rows."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return total
