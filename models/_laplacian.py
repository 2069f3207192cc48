"""Regression with Laplacian noise."""

import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Censoring, Key, Limits, weighted
from bayesgp.priors import Hyper, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def laplacian(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    noise: Hyper = None,
    approx: Representation | None = None,
    *,
    censored: Key = None,
    upper: Key = None,
    limits: Limits = None,
    weights: Key = None,
) -> None:
    """p(y | t) = exp(-|y - t| / noise) / (2 noise).

    Median regression: a far point pulls no harder than a near one.

    Args:
        X, y, kernel, mean, noise, approx, censored, upper, limits, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.laplacian, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1)
        >>> print(bg.fit(model, [0, 1, 2, 3], [0.1, 0.9, 1.0, 0.2], bg.EP()).predict([0, 3]).mean.round(1))
        [0.2 0.3]
    """
    censoring = Censoring(X, censored=censored, upper=upper, limits=limits)
    units = censoring.units(y)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=censoring.columns))
    noise = hyperparameter("noise", noise, units.noise)
    numpyro.sample("y", censoring.of(dist.Laplace(t, noise)), obs=y)
