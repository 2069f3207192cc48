"""The noise models. Each is a NumPyro program with signature (X, y=None, **options)."""

from bayesgp.models._discriminant import discriminant
from bayesgp.models._gaussian import gaussian
from bayesgp.models._heteroscedastic import heteroscedastic
from bayesgp.models._huber import huber
from bayesgp.models._label_noise import label_noise
from bayesgp.models._laplacian import laplacian
from bayesgp.models._logistic import logistic
from bayesgp.models._negative_binomial import negative_binomial
from bayesgp.models._ordinal import ordinal
from bayesgp.models._poisson import poisson
from bayesgp.models._probit import probit
from bayesgp.models._softmax import softmax
from bayesgp.models._student_t import student_t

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
