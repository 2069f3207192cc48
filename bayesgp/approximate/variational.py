"""The Gaussian that maximises the ELBO, by natural-gradient steps on its sites.

Opper & Archambeau (2009) show that the best Gaussian has one site for each row. Khan & Lin (2017) give the steps.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.approximate.solution import Solution, Solver, conditioner, empty_like
from bayesgp.covariance import Conditioned, Sites
from bayesgp.covariance.sites import expand
from bayesgp.program import Program
from bayesgp.quadrature import normal_rule, place, small_root
from bayesgp.runtime import Array, with_gradient

MAX_STEPS = 500


class _Look(NamedTuple):
    sites: Sites
    posterior: Conditioned
    u: Array
    marginals: Array
    elbo: Array
    wanted: Sites  # where a full natural-gradient step leads


class _State(NamedTuple):
    steps: Array
    sites: Sites  # to look at next
    best: _Look
    length: Array
    gain: Array  # of the last accepted step, per unit of its length


def expected_log_lik(program: Program, theta: Array, mean: Array, marginals: Array) -> Array:
    """Σ_i E log p(y_i | f_i) for f_i ~ N(mean_i, marginals_i), on fixed nodes."""
    scores, weights = normal_rule(256 if mean.shape[1] == 1 else 128, mean.shape[1])
    nodes = place(mean, small_root(marginals), scores)
    return weights @ jax.vmap(lambda f: jnp.sum(program.log_lik(theta, f)))(nodes)


def variational(program: Program, theta: Array, start: Sites, tolerance: Array, mean_field: bool = False) -> Solution:
    """ELBO = E_q log p(y | f) - KL(q ‖ prior) ≤ log p(y | θ).

    With `mean_field`, q is a product over the whitened values u, where f = Φu.
    """
    covariances, held = program.covariances(theta), jax.lax.stop_gradient(theta)
    condition = conditioner(covariances)

    def look(sites: Sites) -> _Look:
        posterior = condition(sites.precision)
        u = posterior.mean(sites.shift)
        posterior = posterior.mean_field() if mean_field else posterior
        mean, marginals = expand(posterior.factors, u), posterior.marginals()
        expected, (slope, bend) = jax.value_and_grad(expected_log_lik, (2, 3))(program, held, mean, marginals)
        divergence = 0.5 * (jnp.sum(u**2) - jnp.sum(sites.precision * marginals)) + posterior.log_det
        wanted = Sites.through(mean, slope, -(bend + bend.mT))
        return _Look(sites, posterior, u, marginals, expected - divergence, wanted)

    def update(state: _State) -> _State:
        seen = look(state.sites)
        better = (seen.elbo >= state.best.elbo) & jnp.isfinite(jnp.sum(seen.wanted.shift))
        gain = jnp.where(better, (seen.elbo - state.best.elbo) / state.length, state.gain)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), seen, state.best)
        # Far from the optimum a step may have to be tiny, and must then be able to grow quickly.
        growth = jnp.where(state.length < 0.05, 4.0, 1.2)
        length = jnp.where(better, jnp.minimum(growth * state.length, 0.9), 0.4 * state.length)
        sites = jax.tree.map(lambda now, wanted: now + length * (wanted - now), best.sites, best.wanted)
        return _State(state.steps + 1, sites, best, length, gain)

    def settled(state: _State) -> Array:
        stuck_at_a_kink = (state.length < 1e-4) & (state.gain < 1e-2)
        return (state.gain < tolerance) | stuck_at_a_kink

    # If the start is improper, the search falls back on the prior: those are the sites of `nothing`.
    nothing = empty_like(look, start)._replace(elbo=-jnp.inf)
    first = _State(0, start, nothing, 0.5, jnp.inf)
    state = jax.lax.while_loop(lambda state: ~settled(state) & (state.steps < MAX_STEPS), update, first)
    best, mean = state.best, expand(state.best.posterior.factors, state.best.u)

    if mean_field:  # q(u) is held, so θ acts through the factors
        moving = Conditioned(tuple(c.factor for c in covariances), best.sites.precision, best.posterior.root)
        surrogate = expected_log_lik(program, theta, expand(moving.factors, best.u), moving.marginals())
    else:
        alpha = best.sites.slope(mean)
        surrogate = expected_log_lik(program, theta, mean, best.marginals)
        surrogate += best.posterior.pullback(covariances, alpha, alpha)
    return Solution(with_gradient(best.elbo, surrogate), best.sites, mean, settled(state))


def variational_solver(tolerance: float = 1e-8, mean_field: bool = False) -> Solver:
    """`variational` with its settings. It stops when a full step would gain less than `tolerance` nats."""
    return eqx.Partial(variational, tolerance=np.array(tolerance), mean_field=mean_field)
