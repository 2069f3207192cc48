"""Two classes with the logistic link."""

import numpyro

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Binary, Key, weighted
from bayesgp.priors import LOGIT, Hyper
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def logistic(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """p(y = 1 | t) = 1 / (1 + exp(-t)).

    The first choice for two classes. t is the log odds.

    Args:
        X, y, kernel, mean, approx, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.logistic, kernel=bg.kernels.RBF(2.0, 1.0))
        >>> print(bg.fit(model, [0, 1, 2, 3], [0, 0, 1, 1], bg.Laplace()).predict([0, 3]).decide())
        [0 1]
    """
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=LOGIT))
    numpyro.sample("y", Binary(t, "logistic"), obs=y)
