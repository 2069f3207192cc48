"""What every approximation returns at fixed hyperparameters."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from bayesgp.covariance import Conditioned, Covariance, Sites
from bayesgp.program import Program
from bayesgp.runtime import Array


class Solution(NamedTuple):
    """q(t) at one θ. The log evidence carries its gradient in θ."""

    log_evidence: Array
    sites: Sites
    mean: Array  # of f, (n, C)
    converged: Array


Solver = Callable[[Program, Array, Sites], Solution]  # from a program, θ, and sites to start from


def conditioner(covariances: Sequence[Covariance]) -> Callable[[Array], Conditioned]:
    """The prior conditioned on site precisions, cut off from the gradient. K is factorised once, here."""
    factors = [jax.lax.stop_gradient(covariance.factor) for covariance in covariances]
    return lambda precision: Conditioned.of(factors, precision, covariances[0].triangular)


def empty_like(function: Callable[..., Array], *args: Array) -> Array:
    """Zeros in the shape of a function's result, to start a loop without compiling the function twice."""
    return jax.tree.map(lambda leaf: jax.numpy.zeros(leaf.shape, leaf.dtype), jax.eval_shape(function, *args))
