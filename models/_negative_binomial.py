"""Counts that vary more than Poisson ones."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key, exposure_of, weighted
from bayesgp.priors import Hyper, Units, around, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def negative_binomial(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    dispersion: Hyper = None,
    exposure: int | str | None = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """y has mean μ = exposure · exp(t) and variance μ + dispersion · μ².

    A Poisson count whose rate has gamma noise.

    Args:
        dispersion: a number, a prior, or None for the default prior.
        X, y, kernel, mean, exposure, approx, weights: as for `poisson`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.negative_binomial, kernel=bg.kernels.RBF(2.0, 1.0), dispersion=0.1)
        >>> print(bg.fit(model, [0, 1, 2, 3], [1, 2, 5, 9], bg.Laplace()).predict([0, 3]).quantile(0.5))
        [2. 7.]
    """
    size = exposure_of(X, exposure)
    units = Units.of_counts(y, size)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=exposure))
    dispersion = hyperparameter("dispersion", dispersion, around(0.1, 1.5))
    numpyro.sample("y", dist.NegativeBinomial2(size * jnp.exp(t), 1 / dispersion), obs=y)
