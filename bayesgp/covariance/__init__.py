"""All the linear algebra: the covariance of t, dense or approximate, behind one interface."""

from bayesgp.covariance.base import Approx, Covariance, ExactPosterior, LatentPoint, Posterior, SitePosterior
from bayesgp.covariance.dense import Dense
from bayesgp.covariance.functional import Conditional, Functional
from bayesgp.covariance.hilbert import Hilbert
from bayesgp.covariance.interpolation import Interpolation
from bayesgp.covariance.latent_vecchia import LatentVecchia
from bayesgp.covariance.nystrom import Nystrom
from bayesgp.covariance.sites import AxisSites, ExactSites, Sites
from bayesgp.covariance.state_space import StateSpace
from bayesgp.covariance.vecchia import Vecchia

__all__ = [
    "Approx",
    "AxisSites",
    "Conditional",
    "Covariance",
    "Dense",
    "ExactPosterior",
    "ExactSites",
    "Functional",
    "Hilbert",
    "Interpolation",
    "LatentPoint",
    "LatentVecchia",
    "Nystrom",
    "Posterior",
    "SitePosterior",
    "Sites",
    "StateSpace",
    "Vecchia",
]
