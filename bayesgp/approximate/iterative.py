"""The mode of t with no factorisation of K: Newton steps on α, where f = Kα, each solved by conjugate gradients."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular

from bayesgp.approximate.laplace import LENGTHS, derivatives
from bayesgp.covariance.iterative import Implicit
from bayesgp.covariance.nystrom import host_diagonal, host_entries
from bayesgp.covariance.sites import times
from bayesgp.kernels import Kernel
from bayesgp.posterior import Diagnostics, Mixture, Outcome
from bayesgp.posterior.expansion import Expansion
from bayesgp.program import Program
from bayesgp.runtime import Array, compiled

PROBES = 3  # rows at which the bound on the variance is checked
LOOSE = 0.05  # the excess in the sd of y at which that bound is doubted

_derivatives = compiled(derivatives)


@compiled
def prior_at(program: Program, theta: Array) -> tuple[tuple[Kernel, ...], Array, Array]:
    """The GP's kernels, its inputs and its mean, shape (n, C)."""
    gp = program.read(theta).gp
    return gp.kernels, gp.X, gp.loc


@compiled
def _log_liks(program: Program, theta: Array, f: Array, step: Array) -> Array:
    return jax.lax.map(lambda length: jnp.sum(program.log_lik(theta, f + length * step)), LENGTHS)


def _mode(program: Program, theta: np.ndarray, K: Implicit, iterations: int) -> tuple[np.ndarray, int, bool]:
    """α, the iterations used, and whether they sufficed. Under normal noise the first step is exact.

    A step solves (K + W⁻¹) δ = W⁻¹ (gradient - α), with the curvature W made positive.
    """
    (alpha, f), used = np.zeros((2, *program.shape)), 0
    while used < iterations:
        gradient, W = _derivatives(program, theta, f)
        values, vectors = np.linalg.eigh(W)
        scales = np.sqrt(np.abs(values) + 1e-6 / K.trace)[:, None]
        root, inverse = ((vectors * s) @ vectors.mT for s in (scales, 1 / scales))
        x, count = K.solve(root, times(inverse, gradient - alpha), iterations - used)
        step, used = times(root, x), used + count
        df = K.times(step) if count else step
        decrement = np.sum(df * (gradient - alpha))
        heights = _log_liks(program, theta, f, df) - LENGTHS * np.sum(step * f) - LENGTHS**2 * np.sum(step * df) / 2
        length = 1.0 if abs(decrement) < 1e-6 else LENGTHS[np.nanargmax(heights)]
        alpha, f = alpha + length * step, f + length * df
        if abs(decrement) < 1e-10 or not length:
            return alpha, used, bool(length) and used < iterations
    return alpha, used, False


def _directions(K: Implicit, noise: np.ndarray) -> np.ndarray:
    """S, shape (n, r), with Sᵀ(K + D)S = I. It spans D⁻¹Fᵀ, along which y says most about f."""
    S = np.linalg.qr((K.sketches[0] / np.sqrt(noise)).T)[0] / np.sqrt(noise)[:, None]
    return solve_triangular(np.linalg.cholesky(S.T @ K.times(S) + np.eye(S.shape[1])), S.T, lower=True).T


def _excess(K: Implicit, kernel: Kernel, X: np.ndarray, noise: np.ndarray, S: np.ndarray, iterations: int) -> float:
    """By what share the sd of y that S gives exceeds the exact one, at worst among a few training inputs."""
    worst, root, own = 0.0, noise[:, None] ** -0.5, host_diagonal(kernel, X) + noise
    for i in np.linspace(0, len(X) - 1, 2 * PROBES + 1).astype(int)[1::2]:
        column = host_entries(kernel, X, np.arange(len(X)), i[None])
        exact = own[i] - np.sum(root * column * K.solve(root[:, :, None], root * column, iterations)[0])
        worst = max(worst, np.sqrt((own[i] - np.sum((column.T @ S) ** 2)) / max(exact, noise[i])) - 1)
    return float(worst)


def by_conjugate_gradients(
    program: Program, theta: np.ndarray, doubts: list[str], plug_in: bool, iterations: int, rank: int
) -> Outcome:
    """The mode of t at θ. Unless it is to be plugged in, the noise is normal and a bound on the variance is added."""
    kernels, X, _ = prior_at(program, theta)
    K, S = Implicit(kernels, X, rank), None
    alpha, used, converged = _mode(program, theta, K, iterations)
    facts: dict[str, float] = {"iterations": used}
    if not converged:
        doubts = [*doubts, f"Conjugate gradients did not converge in {used} iterations. Raise iterations or rank."]
    if not plug_in:
        noise = 1 / _derivatives(program, theta, 0 * alpha)[1][:, 0, 0]
        S = _directions(K, noise)
        facts["sd_excess"] = excess = _excess(K, kernels[0], X, noise, S, iterations)
        if excess > LOOSE:
            remedy = "Raise rank, or use bg.MAP(solver='cg') for the mean alone."
            doubts = [*doubts, f"At rank {rank} the predictive sd is up to {excess:.0%} too large. {remedy}"]
    mixture = Mixture.single(program, theta, Expansion(alpha, S, plug_in=plug_in))
    return Outcome(mixture, Diagnostics(not doubts, doubts=tuple(doubts)), facts=facts)
