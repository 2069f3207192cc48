"""Checks on a finished fit that hold for every method."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from bayesgp.approximate.laplace import derivatives
from bayesgp.covariance import Dense
from bayesgp.covariance.sites import each_output
from bayesgp.errors import InputError
from bayesgp.posterior import Form, Outcome
from bayesgp.program import Program
from bayesgp.runtime import Array, compiled

ROWS = 4000  # on which a low-rank prior is checked


@compiled
def _misfit(program: Program, theta: Array) -> tuple[Array, Array]:
    covariance, residual, variance = program.regression(theta)
    return covariance.regress(residual, variance)(covariance.X).mean[:, 0] - residual, residual


def check_interpolation(outcome: Outcome) -> None:
    """Refuse a fit without noise that does not pass through the data."""
    mixture = outcome.mixture
    misfit, residual = _misfit(mixture.program, mixture.theta[np.argmax(mixture.weights)])
    white = any(type(leaf).__name__ == "White" for leaf in _kernel(mixture.program, mixture.theta[0]).leaves)
    if not white and np.any(bad := ~(np.abs(misfit) <= 1e-3 * np.max(np.abs(residual)))):
        raise InputError(
            f"With noise=0 the fit must pass through y, and y lies outside the span of the kernel (rows "
            f"{', '.join(map(str, np.flatnonzero(bad)[:5]))}). Let noise be positive, or use a rougher kernel."
        )


@compiled
def _kernel(program: Program, theta: Array) -> Array:
    return program.read(theta).gp.kernels[0]


@compiled
def _shortfall(program: Program, theta: Array, form: Form, rows: Array) -> tuple[Array, Array, Array]:
    """How a low-rank prior falls short, judged on some rows.

    The first result has four numbers: the share of the prior variance that it misses; the share that more basis
    functions would hold; the ratio of that variance to the noise's, which is 1 over the likelihood's curvature; and the
    share of the r weights that the data determine, tr(I - (I + ΦᵀWΦ)⁻¹) / r. Then come the rows' inputs, and the slopes
    of their log likelihoods.
    """
    covariances, (n, C), r = program.covariances(theta), program.shape, program.layout.width
    f = jnp.zeros((n, C)).at[rows].set(form.predictor(program, theta)(covariances[0].X[rows]).mean)
    slopes, hessians = derivatives(program, theta, f)
    curvature = jnp.abs(jnp.diagonal(hessians, axis1=1, axis2=2))
    if program.layout.family == "kinked":
        curvature = jnp.broadcast_to(program.read(theta).noise.scale ** -2.0, (n,))[:, None]

    def output(covariance: Any, W: Array) -> Array:
        Φ, whole = covariance.rows(rows), covariance.kernel.diagonal(covariance.X[rows])
        held, reachable = jnp.sum(Φ**2, axis=1), whole
        if covariance.approx.bounded:  # the walls of the box take variance that no number of sines gives back
            reachable = jax.lax.map(lambda x: jnp.sum(covariance.features(x[None], 2) ** 2), covariance.X[rows])
        lacking = jnp.maximum(reachable - held, 0.0)
        free = jnp.trace(jnp.linalg.inv(jnp.eye(r) + n / len(rows) * (Φ * W[:, None]).T @ Φ))
        shares = jnp.abs(whole - held).sum() / whole.sum(), lacking.sum() / whole.sum()
        return jnp.stack([*shares, jnp.mean(lacking * W), 1 - free / r])

    worst = jnp.max(jnp.stack(list(map(output, each_output(covariances, C), curvature[rows].T))), axis=0)
    return worst, covariances[0].X[rows], slopes[rows]


def _neighbour_correlation(X: np.ndarray, residuals: np.ndarray) -> float:
    """The correlation of residuals at nearest distinct inputs, or 0 if chance could give it."""
    X, first = np.unique(X - X[0], axis=0, return_index=True)
    if len(X) < 50:
        return 0.0
    X, residuals = X / np.where(X.any(axis=0), X.std(axis=0), 1.0), residuals[first] - residuals[first].mean(axis=0)
    products = np.sum(residuals * residuals[KDTree(X).query(X, 2)[1][:, 1]], axis=1)
    return float(products.sum() / np.sum(residuals**2)) if products.sum() > 5 * np.linalg.norm(products) else 0.0


def with_rank_check(outcome: Outcome) -> Outcome:
    """Add the share of prior variance that a low-rank prior misses, and a doubt if the fit is likely to suffer."""
    mixture, program = outcome.mixture, outcome.mixture.program
    approx, n = program.approx[0], program.shape[0]
    if isinstance(approx, Dense) or not approx.has_factor:
        return outcome
    rows = np.sort(np.random.default_rng(0).permutation(n)[:ROWS])
    numbers, X, slopes = _shortfall(program, *mixture.take(np.argmax(mixture.weights)), rows)
    (share, lacking, ratio, used), doubts = map(float, numbers), outcome.diagnostics.doubts
    knob = "size" if approx.bounded else "rank"
    # Learnt hyperparameters hide a low rank behind more noise and a longer length-scale. Then every weight is in use.
    if ratio > (0.05 if used > 0.87 else 0.25):
        remedy = f"The {knob} is too low: raise it."
        doubts += (f"{approx!r} misses {lacking:.2%} of the prior variance, {ratio:.2g} times the noise's. {remedy}",)
    elif (echo := _neighbour_correlation(X, slopes)) > 0.3:  # the fit has taken fine detail for noise
        remedy = f"The {knob} is too low, or the kernel too smooth."
        doubts += (f"Under {approx!r} the residuals of neighbouring rows have correlation {echo:.2f}. {remedy}",)
    if share - lacking > 0.25:
        doubts += (f"The walls of {approx!r} take {share - lacking:.0%} of the prior variance. Raise boundary.",)
    diagnostics = dataclasses.replace(outcome.diagnostics, doubts=doubts)
    return dataclasses.replace(outcome, diagnostics=diagnostics, facts=outcome.facts | {"missed_variance": share})
