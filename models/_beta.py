"""Proportions strictly between 0 and 1."""

import numpyro
import numpyro.distributions as dist
from jax.scipy.special import expit, logit

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Censoring, Key, Limits, weighted
from bayesgp.priors import Hyper, concentration_for, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def beta(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    concentration: Hyper = None,
    approx: Representation | None = None,
    *,
    censored: Key = None,
    upper: Key = None,
    limits: Limits = None,
    weights: Key = None,
) -> None:
    """y is beta with mean μ = σ(t) and variance μ (1 - μ) / (1 + concentration). Ferrari & Cribari-Neto (2004).

    For shares that are not counts of trials, such as cover or a yield.

    Args:
        concentration: a number, a prior, or None for the default prior.
        X, y, kernel, mean, approx, censored, upper, limits, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.beta, kernel=bg.kernels.RBF(2.0, 1.0), concentration=30.0)
        >>> print(bg.fit(model, [0, 1, 2, 3], [0.1, 0.3, 0.6, 0.9], bg.Laplace()).predict([0, 3]).mean.round(1))
        [0.2 0.8]
    """
    censoring = Censoring(X, censored=censored, upper=upper, limits=limits)
    units = censoring.units(y, logit)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=censoring.columns))
    default = concentration_for(expit(units.centre), units.spread / 2)
    concentration = hyperparameter("concentration", concentration, default)
    numpyro.sample("y", censoring.of(dist.Beta(concentration * expit(t), concentration * expit(-t))), obs=y)
