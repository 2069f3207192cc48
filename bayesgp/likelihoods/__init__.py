"""The densities of y given t that NumPyro lacks or computes too roughly in the tails, and the data of each row."""

from bayesgp.likelihoods.censoring import Censored, Censoring, Limits
from bayesgp.likelihoods.counts import BetaBinomial, Binomial, ZeroInflated, log_chances, units_of_successes
from bayesgp.likelihoods.hazards import SPLINES, ProportionalHazards, knots_and_units, spline_weights
from bayesgp.likelihoods.huber import Huber
from bayesgp.likelihoods.labels import Binary, Ordinal, SignedNormal, log_sigmoid, signs
from bayesgp.likelihoods.rows import Key, column, error_of, exposure_of, trials_of, with_error
from bayesgp.likelihoods.survival import LogLogistic, Weibull
from bayesgp.likelihoods.weights import weighted
from bayesgp.likelihoods.zeros import CountHurdle, Hurdle, OrderedBeta, PositiveNegativeBinomial, Tweedie

__all__ = [
    "SPLINES",
    "BetaBinomial",
    "Binary",
    "Binomial",
    "Censored",
    "Censoring",
    "CountHurdle",
    "Huber",
    "Hurdle",
    "Key",
    "Limits",
    "LogLogistic",
    "OrderedBeta",
    "Ordinal",
    "PositiveNegativeBinomial",
    "ProportionalHazards",
    "SignedNormal",
    "Tweedie",
    "Weibull",
    "ZeroInflated",
    "column",
    "error_of",
    "exposure_of",
    "knots_and_units",
    "log_chances",
    "log_sigmoid",
    "signs",
    "spline_weights",
    "trials_of",
    "units_of_successes",
    "weighted",
    "with_error",
]
