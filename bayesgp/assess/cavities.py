"""Each row's density under each component of a posterior, with that row's own pull taken out where that is possible."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance.sites import times
from bayesgp.likelihoods.quadrature import log_expectation, normal_scores
from bayesgp.posterior import Conjugate, LatentPosterior, SiteGaussian
from bayesgp.prediction.marginals import normal_log_density
from bayesgp.program import Program
from bayesgp.program.reader import row_weights
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.runtime import compiled, in_batches


class RowDensities(NamedTuple):
    """Arrays of shape (S, n), for S components."""

    held_out: Array  # log p(y_i | the other rows, θ); for a draw of t, log p(y_i | t_i, θ)
    fitted: Array  # the same given all rows
    cavity_risk: Array  # above 1, a cavity is doubtful; it is infinite for an improper one
    opposite: Array | None = None  # `held_out` for the other label, in regression on two labels
    weighted: Array | None = None  # `held_out` for the density to the power of the row's weight, which the others lack


def terms(
    program: Program, theta: np.ndarray, q: LatentPosterior, signs: bool, latent: np.ndarray | None = None
) -> RowDensities:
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
        return RowDensities(held_out, fitted, np.zeros(error.shape), opposite)
    if isinstance(q, SiteGaussian):
        others = program.shape[1] - 1
        scores = normal_scores((128 if size == 1 else 16) if others else 1, others)
        return in_batches(lambda batch: _cavities(program, batch, scores, signs), (theta, q), size)
    log_lik = in_batches(lambda batch: _points(program, batch), (theta, q if latent is None else latent), 50)
    plain = unweighted(log_lik, row_weights(program, theta[0]))
    return RowDensities(plain, plain, np.zeros((len(theta), 1)), weighted=log_lik)


def unweighted(log_lik: Any, weights: Any) -> Any:
    """The plain log density, from the weighted one. A row without weight has 0."""
    return log_lik / (weights + (weights == 0))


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
def _cavities(program: Program, batch: tuple[Array, SiteGaussian], scores: Array, signs: bool) -> RowDensities:
    """The cavity has covariance (V⁻¹ - W)⁻¹ for marginal V and site precision W. Vehtari et al. (2016)."""

    def component(theta: Array, q: SiteGaussian) -> RowDensities:
        posterior = program.covariance(theta).condition(q.sites)
        mean, V, slope = posterior.mean, posterior.marginals(), q.sites.slope
        leverage, cavity = V @ q.sites.precision, posterior.cavity_marginals(q.sites, V)
        proper = jnp.all(jnp.diagonal(cavity, axis1=1, axis2=2) >= 0, axis=1)
        cavity = jnp.where(proper[:, None, None], cavity, V)
        step = times(cavity, slope(mean))
        # The cavity assumes that the other sites stay as they are, which fails if the row moves them far.
        pull = jnp.sqrt(jnp.abs(jnp.sum(step * slope(mean), axis=1)))
        cavity_risk = jnp.maximum(jnp.abs(jnp.trace(leverage, axis1=1, axis2=2)) / 0.4, pull / 0.7)
        if q.mean_field:
            V = posterior.mean_field().marginals()
            cavity = posterior.mean_field().cavity_marginals(q.sites, V)

        def density(y: Array, mean: Array, covariance: Array, weights: Array) -> Array:
            def log_lik(f: Array) -> Array:
                return unweighted(program.replace(y=y).log_lik(theta, f), weights)

            return log_lik(mean) if q.plug_in else log_expectation(log_lik, mean, covariance, scores)

        weights, is_weighted = program.row_weights(theta), program.likelihood.weighted
        cases = [(program.y, mean - step, cavity, weights), (program.y, mean, V, weights)]
        if signs:
            cases.append((-program.y, mean - step, cavity, weights))
        if is_weighted:
            cases.append((program.y, mean - step, cavity, jnp.ones(len(weights))))
        found = jax.lax.map(lambda case: density(*case), tuple(map(jnp.stack, zip(*cases))))
        valid = proper & (found[0] > -1e299)
        cavity_risk = jnp.where(valid, cavity_risk, jnp.inf)
        held_out = jnp.where(valid, found[0], found[1])
        weighted = jnp.where(valid, found[-1], weights * held_out) if is_weighted else None
        return RowDensities(held_out, found[1], cavity_risk, found[2] if signs else None, weighted)

    return jax.lax.map(lambda pair: component(*pair), batch)
