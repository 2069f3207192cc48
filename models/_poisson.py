"""Counts."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key, exposure_of, weighted
from bayesgp.priors import Hyper, Units
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def poisson(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    exposure: int | str | None = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """p(y | t) = Poisson(y; exposure · exp(t)).

    The first choice for counts.

    Args:
        exposure: the name or position of a column of X, such as time at risk, which the kernel skips.
        X, y, kernel, mean, approx, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.poisson, kernel=bg.kernels.RBF(2.0, 1.0))
        >>> print(bg.fit(model, [0, 1, 2, 3], [1, 2, 5, 9], bg.Laplace()).predict([0, 3]).quantile(0.5))
        [2. 8.]
    """
    size = exposure_of(X, exposure)
    units = Units.of_counts(y, size)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=exposure))
    numpyro.sample("y", dist.Poisson(size * jnp.exp(t)), obs=y)
