"""What every approximation returns at fixed hyperparameters."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from bayesgp.linalg import Sites, Tape
from bayesgp.program.reader import ModelAt
from bayesgp.program.rows import RowDensity, site_variance, weights_constant
from bayesgp.utilities.arrays import Array, ByRow, Flag, Latents, Scalar


class Solution(NamedTuple):
    """q(t) at one θ."""

    log_evidence: Scalar
    sites: Sites
    mean: Latents
    converged: Flag
    trace_term: Scalar = 0.0  # which counts in learning θ, and is no part of the evidence at a given θ
    skew: Latents | None = None  # added to the sites' shift, it moves a mode to the mean, to first order
    skewness: Scalar = 0.0  # the root mean square of that move, in sds of t


# From the model at θ and sites to start from. If a solver is given a tape, it notes the gradient of its evidence there.
Solver = Callable[[ModelAt, Sites, Tape | None], Solution]


def _through_noise(density: RowDensity, in_residual: ByRow, in_variance: ByRow) -> Array:
    _, loc, scale, weight = density.results(jnp.zeros((len(in_residual), 1)))
    return jnp.sum(density.counts * (in_variance * site_variance(scale, weight) - in_residual * loc))


def exact(model: ModelAt, start: Sites, tape: Tape | None) -> Solution:
    """Normal noise, whose sites are exact: log p(y | θ) = log N(y; mean, K + noise² I).

    θ alone determines the posterior, so neither sites nor a mean are kept. Rasmussen & Williams (2006), equation 2.30.
    """
    posterior, program = model.exact_posterior(), model.program
    if tape is not None:
        model.rows.pull_back(tape, _through_noise, *posterior.pull_back(tape, program.likelihood.shared_scale))
        if program.likelihood.weighted:
            model.rows.pull_back(tape, weights_constant, np.zeros(program.shape))
    log_evidence = posterior.log_normaliser + program.exact_constant(model.values.theta)
    return Solution(log_evidence, start, start.shift, True, posterior.trace_term)
