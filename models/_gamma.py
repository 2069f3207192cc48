"""Positive amounts, modelled by their mean."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Censoring, Key, Limits, weighted
from bayesgp.priors import Hyper, gamma_shape, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def gamma(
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
    """y is gamma with mean μ = exp(t) and variance μ² / shape.

    For costs, durations and rainfall, whose sd grows in proportion to their mean.

    Args:
        shape: a number, a prior, or None for the default prior.
        event: a column of X that is 1 or true where y was seen, and 0 where it is only known to be larger.
        entry: a column of X with the time at which each row came under observation, as for `Censoring`.
        X, y, kernel, mean, approx, censored, upper, limits, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.gamma, kernel=bg.kernels.RBF(2.0, 1.0), shape=20.0)
        >>> print(bg.fit(model, [0, 1, 2, 3], [1.0, 2.0, 5.0, 9.0], bg.Laplace()).predict([0, 3]).mean.round())
        [1. 9.]
    """
    censoring = Censoring(X, event=event, censored=censored, upper=upper, limits=limits, entry=entry)
    units = censoring.units(y, jnp.log)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=censoring.columns))
    shape = hyperparameter("shape", shape, gamma_shape(units))
    numpyro.sample("y", censoring.of(dist.Gamma(shape, shape * jnp.exp(-t))), obs=y)
