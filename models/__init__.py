"""The noise models. Each is a NumPyro program with signature (X, y=None, **options)."""

from ._discriminant import discriminant
from ._gaussian import gaussian
from ._heteroscedastic import heteroscedastic
from ._huber import huber
from ._label_noise import label_noise
from ._laplacian import laplacian
from ._logistic import logistic
from ._negative_binomial import negative_binomial
from ._ordinal import ordinal
from ._poisson import poisson
from ._probit import probit
from ._softmax import softmax
from ._student_t import student_t

__all__ = [
    "discriminant",
    "gaussian",
    "heteroscedastic",
    "huber",
    "label_noise",
    "laplacian",
    "logistic",
    "negative_binomial",
    "ordinal",
    "poisson",
    "probit",
    "softmax",
    "student_t",
]
