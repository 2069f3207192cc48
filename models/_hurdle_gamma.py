"""Amounts with exact zeros, whose positive part is gamma."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Hurdle, Key, weighted
from bayesgp.priors import Hyper, gamma_shape, hyperparameter
from bayesgp.process import second_output
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array

from ._zeros import scale_and_gate, units_inside


@second_output("zero", optional=True)
@weighted
def hurdle_gamma(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | list[Kernel | None] | None = None,
    mean: Hyper = None,
    zero: Hyper = None,
    shape: Hyper = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """y is 0 with probability `zero`, and otherwise as under `gamma`, with mean exp(t). Cragg (1971).

    For costs and the like, where whether there is any and how much there is are two questions.

    Args:
        shape: as for `gamma`.
        X, y, kernel, mean, zero, approx, weights: as for `zero_inflated_poisson`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.hurdle_gamma, kernel=bg.kernels.RBF(2.0, 1.0), zero=0.25, shape=20.0)
        >>> print(bg.fit(model, [0, 1, 2, 3], [1.0, 0.0, 5.0, 9.0], bg.Laplace()).predict([0, 3]).quantile(0.2))
        [0. 0.]
    """
    units = units_inside(y, jnp.log)
    t, gate = scale_and_gate(X, units, kernel, mean, zero, approx)
    shape = hyperparameter("shape", shape, gamma_shape(units))
    numpyro.sample("y", Hurdle(dist.Gamma(shape, shape * jnp.exp(-t)), gate), obs=y)
