"""The one form of every posterior: a weighted mixture of components (θ, q(t)), with its diagnostics and evidence."""

from bayesgp.posterior.mixture import Conjugate, LatentDraw, LatentPosterior, Mixture, SiteGaussian
from bayesgp.posterior.results import Diagnostics, Evidence, Outcome

__all__ = [
    "Conjugate",
    "Diagnostics",
    "Evidence",
    "LatentDraw",
    "LatentPosterior",
    "Mixture",
    "Outcome",
    "SiteGaussian",
]
