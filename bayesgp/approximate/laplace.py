"""The mode of t by damped Newton steps, and the Laplace approximation there. Rasmussen & Williams (2006), 3.4, 5.5."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.approximate.solution import Solution, conditioner, empty_like
from bayesgp.covariance import Conditioned, Sites
from bayesgp.covariance.sites import expand, project, times
from bayesgp.program import Program
from bayesgp.runtime import Array, with_gradient

MAX_STEPS = 300
DEAR, REUSES = 600, 6  # from this width on, a factorisation serves up to so many further steps, which cost n² each
FLAT = 10.0  # negative curvature that inflates a row's variance by more than this marks a mode about to vanish
LENGTHS = np.r_[1.0, 0.0, 2.0, 4.0, 0.7 ** np.arange(1, 9), 0.25 ** np.arange(3, 23)]  # of a step, all tried at once


class _State(NamedTuple):
    steps: Array
    u: Array
    sites: Sites  # the next step maximises the prior times these
    exact: Array  # whether they hold the true curvature at u
    posterior: Conditioned
    converged: Array


def derivatives(program: Program, theta: Array, f: Array) -> tuple[Array, Array]:
    """The gradient of the log likelihood, shape (n, C), and minus its Hessian by row, shape (n, C, C)."""
    gradient, hessian = jax.linearize(jax.grad(lambda f: jnp.sum(program.log_lik(theta, f))), f)
    return gradient, -jax.vmap(lambda axis: hessian(jnp.broadcast_to(axis, f.shape)), out_axes=1)(jnp.eye(f.shape[1]))


def absolute(W: Array) -> Array:
    """Each row's matrix with its eigenvalues made positive."""
    if W.shape[1] == 1:
        return jnp.abs(W)
    values, vectors = jnp.linalg.eigh(W)
    return jnp.einsum("nak,nk,nbk->nab", vectors, jnp.abs(values), vectors)


def laplace(program: Program, theta: Array, start: Sites) -> Solution:
    """log p(y | θ) ≈ log p(y | f̂) - ½ f̂ᵀK⁻¹f̂ - ½ log det(I + KW), with the true Hessian -W at the mode f̂.

    Where negative curvature leaves no maximum to step to, the step uses |W|. The gradient in θ allows for the movement
    of the mode, by the implicit function theorem.
    """
    covariances, held = program.covariances(theta), jax.lax.stop_gradient(theta)
    condition = conditioner(covariances)

    def step(state: _State) -> _State:
        posterior = state.posterior
        f = expand(posterior.factors, state.u)
        ascent = project(posterior.factors, state.sites.slope(f)) - state.u
        du = posterior.solve(ascent)
        decrement = jnp.sum(du * ascent)
        failed = ~jnp.isfinite(decrement)
        du = jnp.where(failed, 0.0, du)
        df = expand(posterior.factors, du)

        def height(length: Array) -> Array:
            return jnp.sum(program.log_lik(held, f + length * df)) - 0.5 * jnp.sum((state.u + length * du) ** 2)

        heights = jnp.nan_to_num(jax.vmap(height)(LENGTHS), nan=-jnp.inf)
        near = state.exact & (decrement < 1e-6)  # heights differ by less than their rounding
        length = jnp.where(near, 1.0, jnp.asarray(LENGTHS)[jnp.argmax(heights)])
        f += length * df
        gradient, W = derivatives(program, held, f)
        sites = Sites.through(f, gradient, jnp.where(failed, absolute(W), W))
        converged = state.exact & (decrement < 1e-12)
        return _State(state.steps + 1, state.u + length * du, sites, ~failed, posterior, converged)

    def newton(state: _State) -> _State:
        state = step(state._replace(posterior=condition(state.sites.precision)))
        if program.layout.width < DEAR:
            return state
        last = jax.lax.while_loop(lambda s: s.exact & ~s.converged & (s.steps < REUSES), step, state._replace(steps=0))
        return last._replace(steps=state.steps, converged=state.converged)

    u = jnp.zeros((program.shape[1], program.layout.width))
    first = _State(0, u, start, False, empty_like(condition, start.precision), False)
    state = jax.lax.while_loop(lambda state: ~state.converged & (state.steps < MAX_STEPS), newton, first)
    posterior, f = state.posterior, expand(state.posterior.factors, state.u)
    alpha, marginals = state.sites.slope(f), posterior.marginals()

    # How the log determinant changes with the mode, and the response of the mode to a change in the gradient.
    push = jax.grad(lambda f: -0.5 * jnp.sum(marginals * derivatives(program, held, f)[1]))(f)
    response = expand(posterior.factors, posterior.mean(push))
    log_lik, (gradient, W) = jnp.sum(program.log_lik(theta, f)), derivatives(program, theta, f)
    through_noise = log_lik - 0.5 * jnp.sum(marginals * W) + jnp.sum(response * gradient)
    through_kernel = posterior.pullback(covariances, alpha + 2 * (push - times(posterior.precision, response)), alpha)
    value = log_lik - 0.5 * jnp.sum(state.u**2) - posterior.log_det
    firm = jnp.min(jnp.sum(marginals * posterior.precision, axis=(1, 2))) > -FLAT  # else the evidence nears a pole
    return Solution(with_gradient(value, through_noise + through_kernel), state.sites, f, state.converged & firm)
