"""The one form of every posterior, and what is read from it."""

from bayesgp.posterior.fit import Fit
from bayesgp.posterior.mixture import Conjugate, LatentDraw, LatentPosterior, Mixture, SiteGaussian
from bayesgp.posterior.prediction import Prediction
from bayesgp.posterior.results import Diagnostics, Evidence, Outcome
from bayesgp.posterior.state import FitState

__all__ = [
    "Conjugate",
    "Diagnostics",
    "Evidence",
    "Fit",
    "FitState",
    "LatentDraw",
    "LatentPosterior",
    "Mixture",
    "Outcome",
    "Prediction",
    "SiteGaussian",
]
