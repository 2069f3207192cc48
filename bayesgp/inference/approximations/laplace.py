"""The Laplace approximation at the mode of t. Rasmussen & Williams (2006), sections 3.4 and 5.5."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.inference.approximations.newton import Newton
from bayesgp.inference.search.solution import Solution
from bayesgp.linalg import Factored, LatentPoint, SitePosterior, Sites, Tape
from bayesgp.linalg.sites import times
from bayesgp.program.reader import ModelAt
from bayesgp.program.rows import RowDensity, Rows
from bayesgp.utilities.arrays import Array, Latents, RowMatrices
from bayesgp.utilities.runtime import staged


class Factorised(NamedTuple):
    """The `ModeProblem` that a covariance solves by factorising."""

    rows: Rows
    covariance: Factored

    def log_liks(self, f: Latents, step: Latents, lengths: Array) -> Array:
        return self.rows.log_liks(f, step, lengths)

    def derivatives(self, f: Latents) -> tuple[Array, Latents, RowMatrices]:
        return self.rows.derivatives(f)

    def factorise(self, sites: Sites) -> SitePosterior:
        return self.covariance.condition(sites)


@staged
def _push(density: RowDensity, f: Latents, marginals: RowMatrices) -> Latents:
    """How -½ log det(I + KW) changes with the mode."""
    return jax.grad(lambda f: -0.5 * jnp.sum(marginals * density.derivatives(f)[2]))(f)


def _through_noise(density: RowDensity, f: Latents, marginals: RowMatrices, response: Latents) -> Array:
    log_lik, slope, W = density.derivatives(f)
    return log_lik - 0.5 * jnp.sum(marginals * W) + jnp.sum(response * slope)


@dataclass(frozen=True)
class LaplaceSolver:
    """log p(y | θ) ≈ log p(y | f̂) - ½ f̂ᵀK⁻¹f̂ - ½ log det(I + KW), with the true Hessian -W at the mode f̂.

    The gradient in θ allows for the movement of the mode, by the implicit function theorem. The same derivative of
    the log determinant, ½ v ℓ‴ for a row of variance v, moves the mode to the posterior mean, to first order.
    """

    costly_work: float = 1e8  # multiplications, from which a factorisation costs many steps, and so is reused
    reuses: int = 6
    max_inflation: float = 10.0  # of a row's variance by negative curvature; beyond, the mode is about to vanish

    def __call__(self, model: ModelAt, start: Sites, tape: Tape | None) -> Solution:
        rows, covariance, program = model.rows, model.covariance(), model.program
        weights = np.zeros((program.shape[1], covariance.rank))
        origin = LatentPoint(np.zeros(program.shape), weights, weights)
        newton = Newton(reuses=self.reuses if program.work >= self.costly_work else 0)
        found = newton.solve(Factorised(rows, covariance), origin, start)
        posterior, sites, f = found.system, found.sites, found.point.f
        marginals = posterior.marginals()
        push = rows.call(_push, f, marginals)
        response = posterior.covariance_times(push).f  # of the mode, to a change in the gradient
        if tape is not None:
            rows.pull_back(tape, _through_noise, f, marginals, response)
            left = found.slope + 2 * (push - times(sites.precision, response))
            posterior.pull_back(tape, sites, left, found.slope)
        value = found.log_lik - found.point.penalty - posterior.half_log_det
        is_firm = np.einsum("nab,nab->n", marginals, sites.precision).min() > -self.max_inflation
        skewness = np.sqrt(np.mean(response**2 / (marginals.diagonal(axis1=1, axis2=2) + 1e-300)))
        return Solution(value, sites, f, found.converged and is_firm, skew=push, skewness=skewness)
