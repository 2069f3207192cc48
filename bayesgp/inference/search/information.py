"""The average information about θ, which stands in for the Hessian of the evidence. Gilmour, Thompson & Cullis (1995).

With α = K⁻¹f at the mode, V = K + W⁻¹ and y_j = (∂K/∂θ_j) α, it is ½ y_jᵀV⁻¹y_k. Unlike the Hessian it holds no trace,
so it takes one solve for each hyperparameter. The noise model's own parameters add the products of the rows' scores.
"""

import numpy as np

from bayesgp.linalg.sites import Sites, times
from bayesgp.program import Program
from bayesgp.utilities.runtime import float64

STEP = 1e-3  # of the differences in θ, in the units over which the evidence is smooth


@float64
def average_information(program: Program, theta: np.ndarray, sites: Sites, units: np.ndarray) -> np.ndarray:
    """Shape (d, d). The prior of θ adds the identity, since θ is scaled by it."""
    sites = program.exact_sites(theta).natural() if program.likelihood.conjugate else sites
    posterior = program.covariance(theta, truncated=True).condition(sites)
    f = posterior.mean
    alpha, log_lik = sites.slope(f), program.log_lik(theta, f)
    changes, scores, fitted = [], [], posterior.covariance.times(alpha)
    for step in np.diag(STEP * units):
        changes.append((program.covariance(theta + step, truncated=True).times(alpha) - fitted) / step.sum())
        scores.append((program.log_lik(theta + step, f) - log_lik) / step.sum())
    pulls = [times(sites.precision, change) for change in changes]
    solved = [pull - times(sites.precision, posterior.covariance_times(pull).f) for pull in pulls]
    of_kernel = 0.5 * np.reshape(changes, (len(theta), f.size)) @ np.reshape(solved, (len(theta), f.size)).T
    of_rows = np.reshape(scores, (len(theta), len(f)))
    values, vectors = np.linalg.eigh(np.nan_to_num((of_kernel + of_kernel.T) / 2 + of_rows @ of_rows.T))
    return vectors * (np.abs(values) + 1) @ vectors.T
