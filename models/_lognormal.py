"""Positive amounts, modelled by their median."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Censoring, Key, Limits, weighted
from bayesgp.priors import Hyper, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def lognormal(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    noise: Hyper = None,
    approx: Representation | None = None,
    *,
    event: Key = None,
    censored: Key = None,
    upper: Key = None,
    limits: Limits = None,
    entry: Key = None,
    weights: Key = None,
) -> None:
    """log y is N(t, noise²), so the median of y is exp(t).

    Its evidence is a density of y itself, and can be compared with that of `gaussian` or `gamma`.

    Args:
        noise: the sd of log y: a number, a prior, or None for the default prior.
        X, y, kernel, mean, approx, event, censored, upper, limits, entry, weights: as for `gamma`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.lognormal, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.2)
        >>> print(bg.fit(model, [0, 1, 2, 3], [1.0, 2.0, 5.0, 9.0], bg.Laplace()).predict([0, 3]).quantile(0.5).round())
        [1. 9.]
    """
    censoring = Censoring(X, event=event, censored=censored, upper=upper, limits=limits, entry=entry)
    units = censoring.units(y, jnp.log)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=censoring.columns))
    noise = hyperparameter("noise", noise, units.noise)
    numpyro.sample("y", censoring.of(dist.LogNormal(t, noise)), obs=y)
