"""One transition of NumPyro's NUTS, with an integrator and random numbers that suit a nearly standard normal target."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy

from bayesgp.inference.samplers.splitmix import as_key
from bayesgp.utilities.arrays import Array


def split_step(potential: Callable[[Array], Array]) -> Callable[[Array, Array, Any], IntegratorState]:
    """The integrator of split Hamiltonian Monte Carlo: Shahbaba, Lan, Johnson & Neal (2014).

    With U(x) = ½ Σ x² / variance + R(x), a step is half a kick by R, the exact motion under the normal part, which is
    a rotation by the step size, and half a kick. Only R causes an error, so steps can be longer than the leapfrog's.
    """

    def step(size: Array, variance: Array, state: Any) -> IntegratorState:
        x, momentum, _, gradient = state
        momentum = momentum - 0.5 * size * (gradient - x / variance)
        cos, sin = jnp.cos(size), jnp.sin(size)
        x, momentum = cos * x + sin * variance * momentum, cos * momentum - sin * x / variance
        energy, gradient = jax.value_and_grad(potential)(x)
        momentum = momentum - 0.5 * size * (gradient - x / variance)
        return IntegratorState(x, momentum, energy, gradient)

    return step


def nuts_move(
    log_density: Callable[[Array], Array], x: Array, variance: Array, step: Array, normal: Array, key: Array
) -> tuple[Array, dict[str, Array]]:
    """The next x, and ArviZ's statistics of the transition with the `score` there. Hoffman & Gelman (2014)."""

    def potential(x: Array) -> Array:
        return -log_density(x)

    state = IntegratorState(x, normal / jnp.sqrt(variance), *jax.value_and_grad(potential)(x))
    tree = build_tree(split_step(potential), euclidean_kinetic_energy, state, variance, step, as_key(key))
    return tree.z_proposal, {
        "lp": -tree.z_proposal_pe,
        "energy": tree.z_proposal_energy,
        "diverging": tree.diverging,
        "acceptance_rate": tree.sum_accept_probs / tree.num_proposals,
        "n_steps": tree.num_proposals,
        "tree_depth": tree.depth,
        "step_size": step,
        "score": -tree.z_proposal_grad,
    }
