"""Bridge sampling in the sampler's coordinates (θ, z). Meng & Wong (1996); Gronau et al. (2017)."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from bayesgp.inference.samplers.pilot import pilot
from bayesgp.inference.samplers.whitening import WhitenedPosterior
from bayesgp.inference.search.student import StudentMixture
from bayesgp.posterior import Evidence, Outcome
from bayesgp.utilities import arviz_adapter
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import Doubt
from bayesgp.utilities.parallel import in_batches
from bayesgp.utilities.runtime import compiled

MAX_SE = 0.25
LEAST_DRAWS = 8  # in each chain


@compiled
def _visit(target: WhitenedPosterior, whiten: Array, batch: tuple[Array, Array]) -> tuple[Array, Array]:
    """z and log p(y, θ, z) at each pair (θ, x), where x is z, or the weights if `whiten`."""

    def point(theta: Array, x: Array) -> tuple[Array, Array]:
        factorised = target.factorise(theta)
        z = (
            jnp.where(whiten, target.whiten(factorised, x.reshape(target.program.shape[1], -1)), x)
            if target.size
            else x
        )
        return z, target.log_density(factorised, z)

    return jax.lax.map(lambda pair: point(*pair), batch)


def _shrunk(estimates: np.ndarray, variance: float) -> np.ndarray:
    """Noisy estimates of numbers near 0, each pulled to 0 as far as its size is explained by noise."""
    shared = max(np.mean(estimates**2) - variance, 0.0) if estimates.size else 0.0
    signal = np.maximum(shared, estimates**2 - 4 * variance)
    return estimates * signal / (signal + variance)


def _fit_proposal(
    start: StudentMixture, theta: np.ndarray, z: np.ndarray
) -> tuple[StudentMixture, np.ndarray, np.ndarray]:
    """Student-ts for θ, and the means and sds of a normal for z, from draws of shape (chains, draws, ...)."""
    count = theta.shape[0] * theta.shape[1]
    ess = min(count, np.nan_to_num(arviz_adapter.ess(theta, "mean"), nan=1.0).min()) if theta.size else count
    student = start.refitted(theta.reshape(count, -1), ess)
    z = z.reshape(count, -1)
    return student, _shrunk(z.mean(axis=0), 1 / count), np.exp(_shrunk(np.log(z.std(axis=0) + 1e-3), 1 / count))


def solve(posterior: np.ndarray, proposed: np.ndarray) -> tuple[float, float]:
    """The optimal bridge estimate of log Z and its standard error (Frühwirth-Schnatter, 2004).

    The arguments are log(target / proposal) at the target's draws, shape (chains, draws), and at independent draws
    from the proposal.
    """

    def effective(values: np.ndarray) -> float:
        return float(np.clip(np.nan_to_num(arviz_adapter.ess(values, "mean"), nan=values.size), 1, values.size))

    share = effective(posterior) / len(proposed)

    def terms(value: float) -> tuple[np.ndarray, np.ndarray]:
        return share * expit(value - posterior - np.log(share)), expit(proposed - value + np.log(share))

    def imbalance(value: float) -> float:
        back, forth = terms(value)
        return back.mean() - forth.mean()

    finite = np.r_[posterior.ravel(), proposed[np.isfinite(proposed)]]
    value = brentq(imbalance, finite.min() - 800, finite.max() + 800, maxiter=2000)
    back, forth = terms(value)
    if not back.mean() * forth.mean() > 1e-200:
        return float(value), np.inf
    variance = np.var(back / back.mean()) / effective(back) + np.var(forth / forth.mean()) / len(proposed)
    # With hardly any overlap, the variance of the terms understates the error.
    return float(value), float(np.sqrt(max(variance, 1 / forth.sum() if forth.sum() < 10 else 0.0)))


def bridge(outcome: Outcome, rng: np.random.Generator) -> Evidence:
    """The evidence from Markov chains. The first quarter of each chain fits the proposal, and the rest meets it."""
    mixture, start = outcome.mixture, pilot(outcome.mixture.program)
    target, total, length = start.target(mixture.program), len(mixture), len(mixture) // outcome.chains

    def visit(theta: np.ndarray, x: np.ndarray, whiten: bool) -> tuple[np.ndarray, np.ndarray]:
        return in_batches(lambda batch: _visit(target, np.array(whiten), batch), (theta, x), 50)

    weights = getattr(mixture.latent, "weights", np.zeros((total, 0))).reshape(total, -1)
    theta, z, log_densities = (
        np.split(values.reshape(outcome.chains, length, *values.shape[1:]), [length // 4], axis=1)
        for values in (mixture.theta, *visit(mixture.theta, weights, True))
    )
    student, mean, sd = _fit_proposal(start.proposal, theta[0], z[0])

    def log_proposal(theta: np.ndarray, z: np.ndarray) -> np.ndarray:
        return student.log_density(theta) - 0.5 * np.sum(((z - mean) / sd) ** 2 + np.log(2 * np.pi * sd**2), axis=-1)

    fresh = (
        student.sample(rng, log_densities[1].size)[0],
        mean + sd * rng.standard_normal((log_densities[1].size, target.size)),
    )
    at_draws = np.maximum(log_densities[1] - log_proposal(theta[1], z[1]), -1e300)
    value, se = solve(at_draws, visit(*fresh, False)[1] - log_proposal(*fresh))

    doubts, diagnostics = [], outcome.diagnostics
    if se > MAX_SE:
        message = f"Bridge sampling is imprecise (standard error {se:.2f}). Try more draws, or bg.SMC()."
        doubts.append(Doubt("integration", message, se=se))
    if not (diagnostics.max_rhat or 1) < 1.05 or (diagnostics.min_ess_bulk or 0) < 50:
        message = "The chains have not converged, so the evidence may be further off than its standard error."
        doubts.append(Doubt("chains_too_short", message))
    if diagnostics.divergences > 0.01 * total:
        message = "Over 1% of transitions diverged, so the evidence may miss part of the posterior."
        doubts.append(Doubt("divergences", message, count=diagnostics.divergences))
    integrates = "t and hyperparameters" if mixture.program.size else "t"
    return Evidence(value, se, "bridge sampling", integrates, False, tuple(doubts))
