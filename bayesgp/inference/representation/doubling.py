"""How far off an approximation is that the fit had to choose, judged by doubling its rank or its neighbours."""

from typing import Any

import numpy as np

from bayesgp.inference.checks import posterior_points
from bayesgp.linalg import Functional, Posterior, Sites
from bayesgp.posterior import Outcome
from bayesgp.posterior.components import each_component
from bayesgp.program import Program
from bayesgp.utilities.arrays import Array, Latents, Theta
from bayesgp.utilities.errors import Doubt
from bayesgp.utilities.runtime import some_rows

ROWS = 500  # at which predictions are compared


def _summary(program: Program, theta: Theta, f: Latents, rows: Array) -> tuple[Array, Array, Array]:
    """The log normaliser, and the mean and sd of f at some inputs, under the sites that the likelihood has at f."""
    posterior: Posterior
    if program.likelihood.conjugate:
        posterior = program.exact_posterior(theta)
    else:
        _, slope, W = program.rows(theta).derivatives(f)
        size: Any = abs(W.diagonal(axis1=1, axis2=2)) if program.likelihood.has_curvature else slope**2
        posterior = program.covariance(theta).condition(Sites.through(f, slope, size[:, None] * np.eye(f.shape[1])))
    found = posterior.functional(Functional.at(program.gp(theta).X[rows]))
    return posterior.log_normaliser, found.mean, found.covariance().diagonal(axis1=1, axis2=2) ** 0.5


def doubling_doubt(outcome: Outcome) -> Doubt:
    """The notice that the fit is approximate, with what doubling changes at its typical θ."""
    program = outcome.mixture.program
    approx, n = program.representation, program.shape[0]
    thetas, latents = posterior_points(outcome)
    prior = program.gp(thetas[0])
    finer = program.represented(
        [own.doubled().settle(kernel, prior.X) for own, kernel in zip(program.approx, prior.kernels)]
    )
    found = (each_component(_summary, each, (thetas[:1], latents[:1]), some_rows(n, ROWS)) for each in (program, finer))
    coarse, fine = ([part[0] for part in each] for each in found)
    nats = float(fine[0] - coarse[0])
    shift = float(np.sqrt(np.mean(((fine[1] - coarse[1]) / fine[2]) ** 2)))
    message = (
        f"No exact representation of these {n:,} rows fits the budget, so the fit uses {approx!r}. Doubling its "
        f"{approx.resolution} changes the log evidence by {nats:+,.1f} nats, and the mean of t by {shift:.2g} sd "
        "(root mean square). Give approx= to choose for yourself."
    )
    return Doubt("approximated", message, nats=nats, shift=shift)
