"""Checks on a finished fit that hold for every method."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from bayesgp.approximate.laplace import derivatives
from bayesgp.covariance import Dense
from bayesgp.covariance.sites import each_output
from bayesgp.errors import InputError
from bayesgp.posterior import Outcome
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
def _variances(program: Program, theta: Array, rows: Array) -> tuple[Array, Array, Array]:
    """On some rows: the prior variance of t, what Φ holds of it, and the curvature of the likelihood, each (m, C)."""
    covariances, C = program.covariances(theta), program.shape[1]
    whole = [c.kernel.diagonal(c.X[rows]) for c in covariances]
    held = [jnp.sum(c.rows(rows) ** 2, axis=1) for c in covariances]
    curvature = jnp.diagonal(derivatives(program, theta, jnp.zeros(program.shape))[1], axis1=1, axis2=2)[rows]
    if program.layout.family != "normal" and hasattr(noise := program.read(theta).noise, "scale") and C == 1:
        curvature = jnp.broadcast_to(noise.scale**-2.0, program.shape[:1])[rows, None]
    return jnp.stack(each_output(whole, C), axis=1), jnp.stack(each_output(held, C), axis=1), jnp.abs(curvature)


def with_rank_check(outcome: Outcome) -> Outcome:
    """Add the share of prior variance that a low-rank prior misses, and a doubt if it matters beside the noise."""
    mixture, program = outcome.mixture, outcome.mixture.program
    approx, n = program.approx[0], program.shape[0]
    if isinstance(approx, Dense) or not approx.has_factor:
        return outcome
    rows = np.linspace(0, n - 1, min(n, ROWS)).astype(int)
    whole, held, curvature = _variances(program, mixture.weights @ mixture.theta, rows)
    missed = np.abs(whole - held)
    share, beside_noise = float(missed.sum() / whole.sum()), float(np.max(np.mean(missed * curvature, axis=0)))
    diagnostics = outcome.diagnostics
    # A box always loses variance at length-scales near its own size, which the data then make up for.
    if share > 0.25 if approx.bounded else share > 0.05 or beside_noise > 0.25:
        remedy = "Raise size or boundary." if approx.bounded else "The rank is too low: raise it."
        doubt = f"{approx!r} misses {share:.2%} of the prior variance, {beside_noise:.2g} times the noise's. {remedy}"
        diagnostics = dataclasses.replace(diagnostics, doubts=(*diagnostics.doubts, doubt))
    return dataclasses.replace(outcome, diagnostics=diagnostics, facts=outcome.facts | {"missed_variance": share})
