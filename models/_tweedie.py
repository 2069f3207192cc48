"""Amounts with exact zeros, where the zeros and the amounts have one cause."""

import jax.numpy as jnp
import numpyro

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key, Tweedie, weighted
from bayesgp.priors import Hyper, Range, around, hyperparameter, variance_power
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array

from ._zeros import units_of_amounts


@weighted
def tweedie(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    power: Hyper = None,
    dispersion: Hyper = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """y has mean μ = exp(t) and variance dispersion · μ^power, and is sometimes exactly 0. Jørgensen (1987).

    It is the sum of a Poisson number of gamma amounts, as a year's claims or a month's rain is.

    Args:
        power: between 1 and 2: a number, a prior, or None for the default prior.
        dispersion: likewise, and positive. Its unit depends on the power, so the default prior is on
            `relative_variance`, the variance of y over its squared mean at the overall mean.
        X, y, kernel, mean, approx, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.tweedie, kernel=bg.kernels.RBF(2.0, 1.0), power=1.5, dispersion=1.0)
        >>> print(bg.fit(model, [0, 1, 2, 3], [0.0, 2.0, 5.0, 9.0], bg.Laplace()).predict([0, 3]).mean.round())
        [2. 7.]
    """
    units = units_of_amounts(y)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units))
    power = hyperparameter("power", power, variance_power(), Range(1.0, 2.0))
    if dispersion is None:
        relative = hyperparameter("relative_variance", None, around(units.spread**2 / 2, 1.5))
        dispersion = numpyro.deterministic("dispersion", relative * jnp.exp((2 - power) * units.centre))
    else:
        dispersion = hyperparameter("dispersion", dispersion, None)
    numpyro.sample("y", Tweedie(t, dispersion, power), obs=y)
