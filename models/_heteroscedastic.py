"""Regression whose noise changes with the inputs."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.arrays import Array
from bayesgp.covariance import Approx
from bayesgp.kernels import Kernel
from bayesgp.priors import Hyper, Units
from bayesgp.process import GaussianProcess, second_output


@second_output("noise")
def heteroscedastic(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | list[Kernel | None] | None = None,
    mean: Hyper = None,
    approx: Approx | None = None,
) -> None:
    """p(y | t) = N(y; t₁, exp(2 t₂)): one GP for the signal, and one for the log of the noise.

    Args:
        kernel, mean: those of the signal, or a pair for the two.
        X, y, approx: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> bg.simulate(bg.models.heteroscedastic, [0, 1, 2, 3], 10)["t"].shape
        (10, 4, 2)
    """
    units = Units.of(y)
    kernels, means = (given if isinstance(given, list | tuple) else [given, None] for given in (kernel, mean))
    t = numpyro.sample("t", GaussianProcess(kernels, X, means, approx=approx, units=[units, units.log_noise]))
    numpyro.sample("y", dist.Normal(t[:, 0], jnp.exp(t[:, 1])), obs=y)
