"""The Laplace approximation at the mode of t. Rasmussen & Williams (2006), sections 3.4 and 5.5."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesgp.covariance import Covariance, LatentPoint, SitePosterior, Sites
from bayesgp.covariance.sites import times
from bayesgp.inference.approximations.newton import Newton
from bayesgp.inference.search.solution import Solution
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Latents, RowMatrices, Theta
from bayesgp.utilities.runtime import with_gradient


def log_liks(program: Program, theta: Theta, f: Latents, step: Latents, lengths: Array) -> Array:
    """log p(y | f + length · step, θ) for each length."""
    return jax.vmap(lambda length: jnp.sum(program.log_lik(theta, f + length * step)))(lengths)


class _Factorised(NamedTuple):
    """The `ModeProblem` that a covariance solves by factorising."""

    program: Program
    theta: Theta
    covariance: Covariance

    def log_liks(self, f: Latents, step: Latents, lengths: Array) -> Array:
        return log_liks(self.program, self.theta, f, step, lengths)

    def derivatives(self, f: Latents) -> tuple[Latents, RowMatrices]:
        return self.program.derivatives(self.theta, f)

    def factorise(self, sites: Sites) -> SitePosterior:
        return self.covariance.condition(sites)


@dataclass(frozen=True)
class LaplaceSolver:
    """log p(y | θ) ≈ log p(y | f̂) - ½ f̂ᵀK⁻¹f̂ - ½ log det(I + KW), with the true Hessian -W at the mode f̂.

    The gradient in θ allows for the movement of the mode, by the implicit function theorem. The same derivative of
    the log determinant, ½ v ℓ‴ for a row of variance v, moves the mode to the posterior mean, to first order.
    """

    costly_rank: int = 600  # from here on a factorisation costs many steps, and so is reused
    reuses: int = 6
    max_inflation: float = 10.0  # of a row's variance by negative curvature; beyond, the mode is about to vanish

    def __call__(self, program: Program, theta: Theta, start: Sites) -> Solution:
        covariance = program.covariance(theta)
        held = _Factorised(program, *jax.lax.stop_gradient((theta, covariance)))
        weights = jnp.zeros((program.shape[1], program.rank))
        origin = LatentPoint(jnp.zeros(program.shape), weights, weights)
        found = Newton(reuses=self.reuses if program.rank >= self.costly_rank else 0).solve(held, origin, start)
        posterior, sites, f = found.system, found.sites, found.point.f
        alpha, marginals = sites.slope(f), posterior.marginals()

        # How the log determinant changes with the mode, and the response of the mode to a change in the gradient.
        push = jax.grad(lambda f: -0.5 * jnp.sum(marginals * held.derivatives(f)[1]))(f)
        response = posterior.newton_step(origin, push).f
        log_lik = jnp.sum(program.log_lik(theta, f))
        gradient, W = program.derivatives(theta, f)
        through_noise = log_lik - 0.5 * jnp.sum(marginals * W) + jnp.sum(response * gradient)
        left = alpha + 2 * (push - times(sites.precision, response))
        through_kernel = posterior.pullback(covariance, sites, left, alpha)

        value = log_lik - found.point.penalty - posterior.half_log_det
        firm = jnp.min(jnp.sum(marginals * sites.precision, axis=(1, 2))) > -self.max_inflation
        value = with_gradient(value, through_noise + through_kernel)
        skewness = jnp.sqrt(jnp.mean(response**2 / (jnp.diagonal(marginals, axis1=1, axis2=2) + 1e-300)))
        return Solution(value, sites, f, found.converged & firm, skew=push, skewness=skewness)
