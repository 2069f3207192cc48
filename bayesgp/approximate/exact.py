"""Normal noise: t integrates out. Rasmussen & Williams (2006), equation 2.30."""

from bayesgp.approximate.solution import Solution
from bayesgp.covariance import Sites
from bayesgp.program import Program
from bayesgp.runtime import Array


def exact(program: Program, theta: Array, start: Sites) -> Solution:
    """log p(y | θ) = log N(y; mean, K + noise² I). θ alone determines the posterior, so no sites are kept."""
    covariance, residual, variance = program.regression(theta)
    return Solution(covariance.log_marginal(residual, variance), start, start.shift, True)
