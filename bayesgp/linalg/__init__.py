"""The factorisations of a Gaussian prior times Gaussian sites: in function space, weight space and state space.

Each is written once. It runs in NumPy and LAPACK on the host, and in JAX inside the compiled chains.
"""

from bayesgp.linalg.base import Covariance, ExactPosterior, LatentPoint, Posterior
from bayesgp.linalg.factored import Factored, SitePosterior
from bayesgp.linalg.functional import Conditional, Functional
from bayesgp.linalg.sites import AxisSites, ExactSites, Sites
from bayesgp.linalg.tape import Tape

__all__ = [
    "AxisSites",
    "Conditional",
    "Covariance",
    "ExactPosterior",
    "ExactSites",
    "Factored",
    "Functional",
    "LatentPoint",
    "Posterior",
    "SitePosterior",
    "Sites",
    "Tape",
]
