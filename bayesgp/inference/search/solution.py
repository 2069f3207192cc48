"""What every approximation returns at fixed hyperparameters."""

from collections.abc import Callable
from typing import NamedTuple

from bayesgp.covariance import Sites
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Flag, Latents, Scalar, Theta


class Solution(NamedTuple):
    """q(t) at one θ. The log evidence carries its gradient in θ."""

    log_evidence: Array
    sites: Sites
    mean: Latents
    converged: Flag
    trace_term: Scalar = 0.0  # which counts in learning θ, and is no part of the evidence at a given θ
    skew: Latents | None = None  # added to the sites' shift, it moves a mode to the mean, to first order
    skewness: Scalar = 0.0  # the root mean square of that move, in sds of t


Solver = Callable[[Program, Theta, Sites], Solution]  # from a program, θ, and sites to start from


def exact(program: Program, theta: Theta, start: Sites) -> Solution:
    """Normal noise, whose sites are exact: log p(y | θ) = log N(y; mean, K + noise² I).

    θ alone determines the posterior, so neither sites nor a mean are kept. Rasmussen & Williams (2006), equation 2.30.
    """
    posterior = program.exact_posterior(theta)
    return Solution(posterior.log_normaliser, start, start.shift, True, posterior.trace_term)
