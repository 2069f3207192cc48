"""Regression whose noise changes with the inputs."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Censoring, Key, Limits, weighted
from bayesgp.priors import Hyper
from bayesgp.process import GaussianProcess, second_output
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@second_output("noise")
@weighted
def heteroscedastic(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | list[Kernel | None] | None = None,
    mean: Hyper = None,
    approx: Representation | None = None,
    *,
    censored: Key = None,
    upper: Key = None,
    limits: Limits = None,
    weights: Key = None,
) -> None:
    """p(y | t) = N(y; t₁, exp(2 t₂)): one GP for the signal, and one for the log of the noise.

    Args:
        kernel, mean: those of the signal, or a pair for the two.
        X, y, approx, censored, upper, limits, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> bg.simulate(bg.models.heteroscedastic, [0, 1, 2, 3], 10)["t"].shape
        (10, 4, 2)
    """
    censoring = Censoring(X, censored=censored, upper=upper, limits=limits)
    units = censoring.units(y)
    kernels, means = (given if isinstance(given, list | tuple) else [given, None] for given in (kernel, mean))
    both = [units, units.log_noise]
    t = numpyro.sample("t", GaussianProcess(kernels, X, means, approx=approx, units=both, skip=censoring.columns))
    numpyro.sample("y", censoring.of(dist.Normal(t[:, 0], jnp.exp(t[:, 1]))), obs=y)
