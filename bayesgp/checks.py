"""Checks on a finished fit that hold for every method."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from bayesgp.arrays import Array, Latents, Theta
from bayesgp.covariance.base import Shortfall
from bayesgp.errors import Doubt, InputError
from bayesgp.messages import row_numbers
from bayesgp.posterior import LatentPosterior, Outcome
from bayesgp.program import Program
from bayesgp.program.contract import audit
from bayesgp.runtime import compiled

ROWS = 4000  # on which a low-rank prior is checked
POINTS = 8  # of the posterior, at which the program is audited


@compiled
def _mean(program: Program, theta: Theta, latent: LatentPosterior) -> Any:
    return latent.mean(program, theta)


@compiled
def _residual(program: Program, theta: Theta) -> Any:
    return program.exact_sites(theta).residual


def _check_interpolation(program: Program, theta: Theta, fitted: Latents) -> None:
    """Refuse a fit without noise that does not pass through the data."""
    residual = _residual(program, theta)
    if np.any(bad := ~(np.abs(fitted[:, 0] - residual) <= 1e-3 * np.max(np.abs(residual)))):
        raise InputError(
            f"With noise=0 the fit must pass through y, and y lies outside the span of the kernel "
            f"({row_numbers(bad)}). Let noise be positive, or use a rougher kernel."
        )


@compiled
def _shortfall(program: Program, theta: Theta, f: Latents, rows: Array) -> tuple[Shortfall, Any, Any]:
    """How a low-rank prior falls short on some rows; their inputs; and the slopes of their log likelihoods."""
    slopes, hessians = program.derivatives(theta, f)
    curvature = jnp.abs(jnp.diagonal(hessians, axis1=1, axis2=2))
    if not program.likelihood.has_curvature:
        curvature = jnp.square(slopes)
    return program.covariance(theta).shortfall(rows, curvature[rows]), program.gp(theta).X[rows], slopes[rows]


def _neighbour_correlation(X: np.ndarray, residuals: np.ndarray) -> float:
    """The correlation of residuals at nearest distinct inputs, or 0 if chance could give it."""
    X, first = np.unique(X - X[0], axis=0, return_index=True)
    if len(X) < 50:
        return 0.0
    X, residuals = X / np.where(X.any(axis=0), X.std(axis=0), 1.0), residuals[first] - residuals[first].mean(axis=0)
    products = np.sum(residuals * residuals[KDTree(X).query(X, 2)[1][:, 1]], axis=1)
    return float(products.sum() / np.sum(residuals**2)) if products.sum() > 5 * np.linalg.norm(products) else 0.0


def _rank_doubts(program: Program, theta: Theta, fitted: Latents) -> tuple[list[Doubt], float]:
    """Doubts if the fit is likely to suffer from a low-rank prior, and the share of prior variance that it misses."""
    approx, doubts = program.representation, []
    rows = np.sort(np.random.default_rng(0).permutation(len(fitted))[:ROWS])
    shortfall, X, slopes = _shortfall(program, theta, fitted, rows)
    missed, reachable, ratio, determined = map(float, shortfall)
    # Learnt hyperparameters hide a low rank behind more noise and a longer length-scale. Then every weight is in use.
    if ratio > (0.05 if determined > 0.87 else 0.25):
        message = (
            f"{approx!r} misses {reachable:.2%} of the prior variance, {ratio:.2g} times the noise's. "
            f"The {approx.resolution} is too low: raise it."
        )
        doubts.append(Doubt("rank_too_low", message, missed=reachable, against_noise=ratio))
    elif (correlation := _neighbour_correlation(X, slopes)) > 0.3:  # the fit has taken fine detail for noise
        message = (
            f"Under {approx!r} the residuals of neighbouring rows have correlation {correlation:.2f}. "
            f"The {approx.resolution} is too low, or the kernel too smooth."
        )
        doubts.append(Doubt("residual_structure", message, correlation=correlation))
    if (walls := missed - reachable) > 0.25:
        message = f"The walls of {approx!r} take {walls:.0%} of the prior variance. Raise boundary."
        doubts.append(Doubt("domain_too_small", message, missed=walls))
    return doubts, missed


def _posterior_points(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """Some values of θ from the posterior, each with an f near its own posterior. The first is the heaviest."""
    mixture = outcome.mixture
    chosen = np.r_[np.argmax(mixture.weights), mixture.stratified(POINTS - 1)]
    if outcome.latent is not None:
        return mixture.theta[chosen], outcome.latent[chosen]
    fitted = _mean(mixture.program, *mixture.take(chosen[0])) if outcome.fitted is None else outcome.fitted
    return mixture.theta[chosen], np.broadcast_to(fitted, (POINTS, *fitted.shape))


def checked(outcome: Outcome) -> Outcome:
    """The outcome with the doubts that the checks add. Raises if the fit is not that of the program as written."""
    program, facts = outcome.mixture.program, outcome.facts
    thetas, latents = _posterior_points(outcome)
    if program.likelihood.noise_free:
        _check_interpolation(program, thetas[0], latents[0])
    doubts = [*outcome.diagnostics.doubts, *audit(program, thetas, latents)]
    if program.representation.low_rank:
        found, missed = _rank_doubts(program, thetas[0], latents[0])
        doubts, facts = doubts + found, facts | {"missed_variance": missed}
    diagnostics = dataclasses.replace(outcome.diagnostics, doubts=tuple(doubts))
    return dataclasses.replace(outcome, diagnostics=diagnostics, facts=facts)
