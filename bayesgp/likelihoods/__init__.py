"""The densities of y given t that NumPyro lacks or computes too roughly in the tails, and the data of each row."""

from bayesgp.likelihoods.censoring import Censored, Censoring, Limits
from bayesgp.likelihoods.counts import BetaBinomial, Binomial, ZeroInflated, log_chances, units_of_successes
from bayesgp.likelihoods.huber import Huber
from bayesgp.likelihoods.labels import Binary, Ordinal, SignedNormal, log_sigmoid, signs
from bayesgp.likelihoods.rows import Key, column, error_of, exposure_of, trials_of, with_error
from bayesgp.likelihoods.survival import LogLogistic, Weibull

__all__ = [
    "BetaBinomial",
    "Binary",
    "Binomial",
    "Censored",
    "Censoring",
    "Huber",
    "Key",
    "Limits",
    "LogLogistic",
    "Ordinal",
    "SignedNormal",
    "Weibull",
    "ZeroInflated",
    "column",
    "error_of",
    "exposure_of",
    "log_chances",
    "log_sigmoid",
    "signs",
    "trials_of",
    "units_of_successes",
    "with_error",
]
