"""Amounts with exact zeros, whose positive part is log-normal."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Hurdle, Key, weighted
from bayesgp.priors import Hyper, hyperparameter
from bayesgp.process import second_output
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array

from ._zeros import scale_and_gate, units_inside


@second_output("zero", optional=True)
@weighted
def hurdle_lognormal(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | list[Kernel | None] | None = None,
    mean: Hyper = None,
    zero: Hyper = None,
    noise: Hyper = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """y is 0 with probability `zero`, and otherwise as under `lognormal`, with median exp(t). Cragg (1971).

    Args:
        noise: as for `lognormal`.
        X, y, kernel, mean, zero, approx, weights: as for `zero_inflated_poisson`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.hurdle_lognormal, kernel=bg.kernels.RBF(2.0, 1.0), zero=0.25, noise=0.2)
        >>> print(bg.fit(model, [0, 1, 2, 3], [1.0, 0.0, 5.0, 9.0], bg.Laplace()).predict([0, 3]).cdf(0.0))
        [0.25 0.25]
    """
    units = units_inside(y, jnp.log)
    t, gate = scale_and_gate(X, units, kernel, mean, zero, approx)
    noise = hyperparameter("noise", noise, units.noise)
    numpyro.sample("y", Hurdle(dist.LogNormal(t, noise), gate), obs=y)
