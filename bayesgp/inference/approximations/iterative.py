"""The mode of t with no factorisation of K: Newton steps on α, where f = Kα, each solved by conjugate gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayesgp.inference.approximations.newton import Newton
from bayesgp.kernels import Kernel
from bayesgp.linalg import LatentPoint, Sites
from bayesgp.linalg.iterative import Implicit
from bayesgp.linalg.sites import times
from bayesgp.posterior import Diagnostics, Mixture, Outcome
from bayesgp.posterior.expansion import Expansion
from bayesgp.program import Program
from bayesgp.program.rows import Rows
from bayesgp.utilities.arrays import Array, Latents, RowMatrices
from bayesgp.utilities.errors import Doubt

PROBES = 3  # rows at which the bound on the variance is checked
LOOSE = 0.05  # the excess in the sd of y at which that bound is doubted


@dataclass
class _Iterative:
    """The `ModeProblem` in α, which needs only products with K. All solves share a budget of iterations."""

    rows: Rows
    K: Implicit
    left: int  # iterations

    def log_liks(self, f: Latents, step: Latents, lengths: Array) -> Array:
        return self.rows.log_liks(f, step, lengths)

    def derivatives(self, f: Latents) -> tuple[Array, Latents, RowMatrices]:
        return self.rows.derivatives(f)

    def factorise(self, sites: Sites) -> "_IterativeSystem":
        values, vectors = np.linalg.eigh(sites.precision)
        scales = np.sqrt(np.abs(values) + 1e-6 / self.K.trace)[:, None]
        return _IterativeSystem(self, (vectors * scales) @ vectors.mT, (vectors / scales) @ vectors.mT)


class _IterativeSystem(NamedTuple):
    """A step solves (K + W⁻¹) δ = W⁻¹ (slope - α), with the curvature W made positive."""

    problem: _Iterative
    root: np.ndarray  # of W
    inverse_root: np.ndarray

    def newton_step(self, point: LatentPoint, slope: Latents) -> LatentPoint:
        K, right = self.problem.K, np.asarray(times(self.inverse_root, slope - point.weights))
        x, count = K.solve(self.root, right, self.problem.left) if self.problem.left > 0 else (0 * right, 0)
        self.problem.left -= count
        alpha = np.asarray(times(self.root, x))
        f = K.times(alpha) if count else alpha
        return LatentPoint(f, alpha, f)


def _directions(K: Implicit, noise: np.ndarray) -> np.ndarray:
    """S, shape (n, r), with Sᵀ(K + D)S = I. It spans D⁻¹Fᵀ, along which y says most about f."""
    S = np.linalg.qr((K.sketches[0] / np.sqrt(noise)).T)[0] / np.sqrt(noise)[:, None]
    return solve_triangular(np.linalg.cholesky(S.T @ K.times(S) + np.eye(S.shape[1])), S.T, lower=True).T


def _excess(K: Implicit, kernel: Kernel, X: np.ndarray, noise: np.ndarray, S: np.ndarray, iterations: int) -> float:
    """By what share the sd of y that S gives exceeds the exact one, at worst among a few training inputs."""
    worst, root, own = 0.0, noise[:, None] ** -0.5, kernel.diagonal(X) + noise
    for i in np.linspace(0, len(X) - 1, 2 * PROBES + 1).astype(int)[1::2]:
        column = kernel.entries(X, np.arange(len(X)), i[None])
        exact = own[i] - np.sum(root * column * K.solve(root[:, :, None], root * column, iterations)[0])
        worst = max(worst, np.sqrt((own[i] - np.sum((column.T @ S) ** 2)) / max(exact, noise[i])) - 1)
    return float(worst)


def by_conjugate_gradients(
    program: Program, theta: np.ndarray, doubts: Sequence[Doubt], plug_in: bool, iterations: int, rank: int
) -> Outcome:
    """The mode of t at θ. Unless it is to be plugged in, the noise is normal and a bound on the variance is added."""
    kernels, X, *_ = program.gp(theta)
    K, S = Implicit(kernels, X, rank), None
    problem = _Iterative(program.rows(theta), K, iterations)
    found = Newton(tolerance=1e-10).solve(problem, LatentPoint(*np.zeros((3, *program.shape))))
    used, doubts = iterations - problem.left, list(doubts)
    facts: dict[str, float] = {"iterations": used}
    if not found.converged or problem.left <= 0:
        message = f"Conjugate gradients did not converge in {used} iterations. Raise iterations or rank."
        doubts.append(Doubt("latent_not_converged", message, iterations=used))
    if not plug_in:
        noise = 1 / np.asarray(found.sites.precision)[:, 0, 0]
        S = _directions(K, noise)
        facts["sd_excess"] = excess = _excess(K, kernels[0], X, noise, S, iterations)
        if excess > LOOSE:
            remedy = "Raise rank, or use bg.MAP(solver='cg') for the mean alone."
            message = f"At rank {rank} the predictive sd is up to {excess:.0%} too large. {remedy}"
            doubts.append(Doubt("rank_too_low", message, sd_excess=excess))
    mixture = Mixture.single(program, theta, Expansion(found.point.weights, S, plug_in=plug_in))
    return Outcome(mixture, Diagnostics.of(doubts), facts=facts, fitted=np.asarray(found.point.f))
