"""The one form of every posterior, and what is read from it."""

from bayesgp.posterior.fit import Fit
from bayesgp.posterior.forms import Conjugate, Form, Gaussians, Mixture, Points
from bayesgp.posterior.prediction import Prediction
from bayesgp.posterior.results import Diagnostics, Evidence, Outcome

__all__ = [
    "Conjugate",
    "Diagnostics",
    "Evidence",
    "Fit",
    "Form",
    "Gaussians",
    "Mixture",
    "Outcome",
    "Points",
    "Prediction",
]
