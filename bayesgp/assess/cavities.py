"""Each row's density under each component of a posterior, with that row's own pull taken out where that is possible."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.arrays import Array
from bayesgp.covariance.sites import times
from bayesgp.posterior import Conjugate, LatentPosterior, SiteGaussian
from bayesgp.posterior.marginals import normal_log_density
from bayesgp.program import Program
from bayesgp.quadrature import log_expectation, normal_scores
from bayesgp.runtime import compiled, in_batches


class Terms(NamedTuple):
    """Arrays of shape (S, n), for S components."""

    held_out: Array  # log p(y_i | the other rows, θ); for a draw of t, log p(y_i | t_i, θ)
    fitted: Array  # the same given all rows
    strain: Array  # above 1, a cavity is doubtful; it is infinite for an improper one
    opposite: Array | None = None  # `held_out` for the other label, in regression on two labels


def terms(
    program: Program, theta: np.ndarray, q: LatentPosterior, signs: bool, latent: np.ndarray | None = None
) -> Terms:
    """The terms of the components (θ, q). `latent` holds their f, if that is at hand."""
    size = 1 if len(theta) == 1 else 25
    if isinstance(q, Conjugate):
        error, spread, noise = in_batches(lambda batch: _normal(program, batch), theta, size)
        share = np.minimum(noise / spread, 1.0)
        spread, inside = (noise, noise) if q.plug_in else (spread, noise * (2 - share))
        opposite = normal_log_density(error, 2 * program.y, spread) if signs else None
        held_out, fitted = (
            normal_log_density(error, 0 * error, spread),
            normal_log_density(error * share, 0 * error, inside),
        )
        return Terms(held_out, fitted, np.zeros(error.shape), opposite)
    if isinstance(q, SiteGaussian):
        others = program.shape[1] - 1
        scores = normal_scores((128 if size == 1 else 16) if others else 1, others)
        return in_batches(lambda batch: _cavities(program, batch, scores, signs), (theta, q), size)
    log_lik = in_batches(lambda batch: _points(program, batch), (theta, q if latent is None else latent), 50)
    return Terms(log_lik, log_lik, np.zeros((len(theta), 1)))


@compiled
def _normal(program: Program, theta: Array) -> tuple[Array, Array, Array]:
    def component(theta: Array) -> tuple[Array, Array, Array]:
        posterior = program.exact_posterior(theta)
        return *posterior.leave_one_out(), program.exact_sites(theta).variance

    return jax.lax.map(component, theta)


@compiled
def _points(program: Program, batch: tuple[Array, LatentPosterior | Array]) -> Array:
    def component(theta: Array, f: LatentPosterior | Array) -> Array:
        return program.log_lik(theta, f.mean(program, theta) if isinstance(f, LatentPosterior) else f)

    return jax.lax.map(lambda pair: component(*pair), batch)


@compiled
def _cavities(program: Program, batch: tuple[Array, SiteGaussian], scores: Array, signs: bool) -> Terms:
    """The cavity has covariance (V⁻¹ - W)⁻¹ for marginal V and site precision W. Vehtari et al. (2016)."""

    def component(theta: Array, q: SiteGaussian) -> Terms:
        posterior = program.covariance(theta).condition(q.sites)
        mean, V, slope = posterior.mean, posterior.marginals(), q.sites.slope
        leverage, cavity = V @ q.sites.precision, posterior.cavity_marginals(q.sites, V)
        proper = jnp.all(jnp.diagonal(cavity, axis1=1, axis2=2) >= 0, axis=1)
        cavity = jnp.where(proper[:, None, None], cavity, V)
        step = times(cavity, slope(mean))
        # The cavity assumes that the other sites stay as they are, which fails if the row moves them far.
        pull = jnp.sqrt(jnp.abs(jnp.sum(step * slope(mean), axis=1)))
        strain = jnp.maximum(jnp.abs(jnp.trace(leverage, axis1=1, axis2=2)) / 0.4, pull / 0.7)
        if q.mean_field:
            V = posterior.mean_field().marginals()
            cavity = posterior.mean_field().cavity_marginals(q.sites, V)

        def density(y: Array, mean: Array, covariance: Array) -> Array:
            def log_lik(f: Array) -> Array:
                return program.replace(y=y).log_lik(theta, f)

            return log_lik(mean) if q.plug_in else log_expectation(log_lik, mean, covariance, scores)

        cases = [(program.y, mean - step, cavity), (program.y, mean, V)]
        if signs:
            cases.append((-program.y, mean - step, cavity))
        found = jax.lax.map(lambda case: density(*case), tuple(map(jnp.stack, zip(*cases))))
        valid = proper & (found[0] > -1e299)
        strain = jnp.where(valid, strain, jnp.inf)
        return Terms(jnp.where(valid, found[0], found[1]), found[1], strain, found[2] if signs else None)

    return jax.lax.map(lambda pair: component(*pair), batch)
