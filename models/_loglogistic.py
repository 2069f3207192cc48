"""Survival times whose hazard may rise and then fall."""

import jax.numpy as jnp
import numpyro

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Censoring, Key, Limits, LogLogistic, weighted
from bayesgp.priors import Hyper, failure_shape, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def loglogistic(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    shape: Hyper = None,
    approx: Representation | None = None,
    *,
    event: Key = None,
    censored: Key = None,
    upper: Key = None,
    limits: Limits = None,
    entry: Key = None,
    weights: Key = None,
) -> None:
    """P(Y > y | t) = 1 / (1 + (y / exp t)^shape), so the median of y is exp(t).

    The tail is heavy: y has no mean up to a shape of 1, and no variance up to 2.

    Args:
        X, y, kernel, mean, shape, approx, event, censored, upper, limits, entry, weights: as for `gamma`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.loglogistic, kernel=bg.kernels.RBF(2.0, 1.0), shape=5.0)
        >>> fit = bg.fit(model, [0, 1, 2, 3], [1.0, 2.0, 5.0, 9.0], bg.Laplace())
        >>> print(fit.predict([0, 3]).survival(3.0).round(1))
        [0. 1.]
    """
    censoring = Censoring(X, event=event, censored=censored, upper=upper, limits=limits, entry=entry)
    units = censoring.units(y, jnp.log)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=censoring.columns))
    shape = hyperparameter("shape", shape, failure_shape(units))
    numpyro.sample("y", censoring.of(LogLogistic(t, shape)), obs=y)
