"""All the linear algebra: the covariance of t, dense or approximate, behind one interface."""

from bayesgp.covariance.base import Approx, Conditional, Covariance
from bayesgp.covariance.dense import Dense
from bayesgp.covariance.hilbert import Hilbert
from bayesgp.covariance.nystrom import Nystrom
from bayesgp.covariance.sites import Conditioned, Sites
from bayesgp.covariance.vecchia import Vecchia

__all__ = ["Approx", "Conditional", "Conditioned", "Covariance", "Dense", "Hilbert", "Nystrom", "Sites", "Vecchia"]
