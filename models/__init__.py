"""The noise models. Each is a NumPyro program with signature (X, y=None, **options)."""

from ._beta import beta
from ._beta_binomial import beta_binomial
from ._binomial import binomial
from ._cox import cox
from ._discriminant import discriminant
from ._gamma import gamma
from ._gaussian import gaussian
from ._heteroscedastic import heteroscedastic
from ._huber import huber
from ._hurdle_gamma import hurdle_gamma
from ._hurdle_lognormal import hurdle_lognormal
from ._hurdle_negative_binomial import hurdle_negative_binomial
from ._label_noise import label_noise
from ._laplacian import laplacian
from ._logistic import logistic
from ._loglogistic import loglogistic
from ._lognormal import lognormal
from ._negative_binomial import negative_binomial
from ._ordered_beta import ordered_beta
from ._ordinal import ordinal
from ._poisson import poisson
from ._probit import probit
from ._quantile import quantile
from ._softmax import softmax
from ._student_t import student_t
from ._tweedie import tweedie
from ._weibull import weibull
from ._zero_inflated_negative_binomial import zero_inflated_negative_binomial
from ._zero_inflated_poisson import zero_inflated_poisson

__all__ = [
    "beta",
    "beta_binomial",
    "binomial",
    "cox",
    "discriminant",
    "gamma",
    "gaussian",
    "heteroscedastic",
    "huber",
    "hurdle_gamma",
    "hurdle_lognormal",
    "hurdle_negative_binomial",
    "label_noise",
    "laplacian",
    "logistic",
    "loglogistic",
    "lognormal",
    "negative_binomial",
    "ordered_beta",
    "ordinal",
    "poisson",
    "probit",
    "quantile",
    "softmax",
    "student_t",
    "tweedie",
    "weibull",
    "zero_inflated_negative_binomial",
    "zero_inflated_poisson",
]
