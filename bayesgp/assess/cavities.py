"""Each row's density under each component of a posterior, with that row's own pull taken out where that is possible."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesgp.likelihoods.quadrature import normal_scores
from bayesgp.linalg.sites import times
from bayesgp.posterior import Conjugate, LatentPosterior, SiteGaussian
from bayesgp.posterior.components import each_component
from bayesgp.prediction.marginals import normal_log_density
from bayesgp.program import Program
from bayesgp.program.rows import Rows
from bayesgp.utilities.arrays import Array, in_turn, namespace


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
    if isinstance(q, Conjugate):
        error, spread, site, noise = each_component(_normal, program, (theta,))
        share = np.minimum(site / spread, 1.0)
        cavity = np.zeros_like(spread) if q.plug_in else np.maximum(spread - site, 0.0)
        spread, inside = cavity + noise, cavity * share + noise
        opposite = normal_log_density(error, 2 * program.y, spread) if signs else None
        held_out, fitted = (
            normal_log_density(error, 0 * error, spread),
            normal_log_density(error * share, 0 * error, inside),
        )
        weighted = None
        if program.likelihood.weighted:  # N(y; t, σ²)^w is N(y; t, σ² / w) times a constant
            w = program.row_weights(theta[0])
            constant = 0.5 * (np.log(2 * np.pi * site) - w * np.log(2 * np.pi * noise))
            weighted = normal_log_density(error, 0 * error, cavity + site) + constant
        return RowDensities(held_out, fitted, np.zeros(error.shape), opposite, weighted)
    if isinstance(q, SiteGaussian):
        others = program.shape[1] - 1
        scores = normal_scores((128 if len(theta) == 1 else 16) if others else 1, others)
        return each_component(_cavities, program, (theta, q), scores, signs)
    log_lik = each_component(_points, program, (theta, q if latent is None else latent))
    plain = unweighted(log_lik, program.row_weights(theta[0]))
    return RowDensities(plain, plain, np.zeros((len(theta), 1)), weighted=log_lik)


def unweighted(log_lik: Any, weights: Any) -> Any:
    """The plain log density, from the weighted one. A row without weight has 0."""
    return log_lik / (weights + (weights == 0))


def _normal(program: Program, theta: Array) -> tuple[Array, Array, Array, Array]:
    """Each row's error without it, the variance of that, the variance of its site, and that of its noise."""
    scale = program.rows(theta).noise(np.zeros(program.shape))[1]
    return *program.exact_posterior(theta).leave_one_out(), program.exact_sites(theta).variance, scale**2


def _points(program: Program, theta: Array, f: LatentPosterior | Array) -> Array:
    return program.log_lik(theta, f.mean(program, theta) if isinstance(f, LatentPosterior) else f)


def _cavities(program: Program, theta: Array, q: SiteGaussian, scores: Array, signs: bool) -> RowDensities:
    """The cavity has covariance (V⁻¹ - W)⁻¹ for marginal V and site precision W. Vehtari et al. (2016)."""
    posterior = program.covariance(theta, truncated=not q.mean_field).condition(q.sites)
    mean, V, slope = posterior.mean, posterior.marginals(), q.sites.slope
    xp, leverage, cavity = namespace(V), V @ q.sites.precision, posterior.cavity_marginals(q.sites, V)
    proper = xp.all(cavity.diagonal(axis1=1, axis2=2) >= 0, axis=1)
    cavity = xp.where(proper[:, None, None], cavity, V)
    step = times(cavity, slope(mean))
    # The cavity assumes that the other sites stay as they are, which fails if the row moves them far.
    pull = xp.sqrt(abs((step * slope(mean)).sum(axis=1)))
    cavity_risk = xp.maximum(abs(leverage.trace(axis1=1, axis2=2)) / 0.4, pull / 0.7)
    if q.mean_field:
        V = posterior.mean_field().marginals()
        cavity = posterior.mean_field().cavity_marginals(q.sites, V)

    def density(rows: Rows, mean: Array, covariance: Array) -> Array:
        return rows.log_lik(mean) if q.plug_in else rows.log_expectation(mean, covariance, scores)

    weights, weighted, opposite = program.row_weights(theta), None, None
    factors = unweighted(1.0, weights)
    plain = program.rows(theta).scaled(factors)
    held_out, fitted = in_turn(partial(density, plain), xp.stack([mean - step, mean]), xp.stack([cavity, V]))
    valid = proper & (held_out > -1e299)
    held_out = xp.where(valid, held_out, fitted)
    if signs:
        opposite = density(program.replace(y=-program.y).rows(theta).scaled(factors), mean - step, cavity)
    if program.likelihood.weighted:
        weighted = xp.where(valid, density(program.rows(theta), mean - step, cavity), weights * held_out)
    return RowDensities(held_out, fitted, xp.where(valid, cavity_risk, np.inf), opposite, weighted)
