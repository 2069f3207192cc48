"""The Gaussian that maximises the ELBO, by natural-gradient steps on its sites.

Opper & Archambeau (2009) show that the best Gaussian has one site for each row. Khan & Lin (2017) give the steps.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance import SitePosterior, Sites
from bayesgp.inference.search.solution import Solution
from bayesgp.likelihoods.quadrature import normal_rule, place, small_root
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Flag, Latents, RowMatrices, Scalar, Theta
from bayesgp.utilities.runtime import empty_like, select, with_gradient


class _Bound(NamedTuple):
    """The ELBO under one set of sites."""

    sites: Sites
    posterior: SitePosterior
    mean: Latents
    marginals: RowMatrices
    elbo: Scalar
    wanted: Sites  # where a full natural-gradient step leads


class _Ascent(NamedTuple):
    steps: Array | int
    sites: Sites  # to try next
    best: _Bound
    length: Scalar
    gain: Scalar  # of the last accepted step, per unit of its length


def expected_log_lik(program: Program, theta: Theta, mean: Latents, marginals: RowMatrices) -> Array:
    """Σ_i E log p(y_i | f_i) for f_i ~ N(mean_i, marginals_i), on fixed nodes."""
    scores, weights = normal_rule(256 if mean.shape[1] == 1 else 128, mean.shape[1])
    nodes = place(mean, small_root(marginals), scores)
    return weights @ jax.vmap(lambda f: jnp.sum(program.log_lik(theta, f)))(nodes)


class VariationalSolver(eqx.Module):
    """ELBO = E_q log p(y | f) - KL(q ‖ prior) ≤ log p(y | θ). With `mean_field`, q is a product over the weights."""

    tolerance: Scalar = eqx.field(default=1e-8, converter=np.array)  # the gain of a full step, in nats, that ends it
    mean_field: bool = False
    max_steps: int = 500  # the steps converge only linearly

    def __call__(self, program: Program, theta: Theta, start: Sites) -> Solution:
        covariance = program.covariance(theta)
        held_theta, held = jax.lax.stop_gradient((theta, covariance))

        def bound(sites: Sites) -> _Bound:
            posterior = held.condition(sites).mean_field() if self.mean_field else held.condition(sites)
            mode, marginals = posterior.mode, posterior.marginals()
            differentiated = jax.value_and_grad(expected_log_lik, (2, 3))
            expected, (slope, bend) = differentiated(program, held_theta, mode.f, marginals)
            divergence = mode.penalty - 0.5 * jnp.sum(sites.precision * marginals) + posterior.half_log_det
            wanted = Sites.through(mode.f, slope, -(bend + bend.mT))
            return _Bound(sites, posterior, mode.f, marginals, expected - divergence, wanted)

        def update(state: _Ascent) -> _Ascent:
            tried = bound(state.sites)
            better = (tried.elbo >= state.best.elbo) & jnp.isfinite(jnp.sum(tried.wanted.shift))
            gain = jnp.where(better, (tried.elbo - state.best.elbo) / state.length, state.gain)
            best = select(better, tried, state.best)
            # Far from the optimum a step may have to be tiny, and must then be able to grow quickly.
            growth = jnp.where(state.length < 0.05, 4.0, 1.2)
            length = jnp.where(better, jnp.minimum(growth * state.length, 0.9), 0.4 * state.length)
            sites = jax.tree.map(lambda now, wanted: now + length * (wanted - now), best.sites, best.wanted)
            return _Ascent(state.steps + 1, sites, best, length, gain)

        def settled(state: _Ascent) -> Flag:
            stuck_at_a_kink = (state.length < 1e-4) & (state.gain < 1e-2)
            return (state.gain < self.tolerance) | stuck_at_a_kink

        # If the start is improper, the search falls back on the prior: those are the sites of `nothing`.
        nothing = empty_like(bound, start)._replace(elbo=-jnp.inf)
        first = _Ascent(0, start, nothing, 0.5, jnp.inf)
        state = jax.lax.while_loop(
            lambda state: jnp.logical_not(settled(state)) & (state.steps < self.max_steps), update, first
        )
        best = state.best

        if self.mean_field:  # the distribution of the weights is held, and θ acts through their map to f
            moving = best.posterior.with_prior(covariance)
            surrogate = expected_log_lik(program, theta, moving.mean, moving.marginals())
        else:
            alpha = best.sites.slope(best.mean)
            surrogate = expected_log_lik(program, theta, best.mean, best.marginals)
            surrogate += best.posterior.pullback(covariance, best.sites, alpha, alpha)
        return Solution(with_gradient(best.elbo, surrogate), best.sites, best.mean, settled(state))
