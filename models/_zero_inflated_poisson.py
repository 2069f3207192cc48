"""Counts with more zeros than their rate explains."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key, ZeroInflated, exposure_of, weighted
from bayesgp.priors import Hyper, Units
from bayesgp.process import second_output
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array

from ._zeros import scale_and_gate


@second_output("zero", optional=True)
@weighted
def zero_inflated_poisson(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | list[Kernel | None] | None = None,
    mean: Hyper = None,
    zero: Hyper = None,
    exposure: Key = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """y is a structural 0 with probability `zero`, and otherwise Poisson(exposure · exp(t)). Lambert (1992).

    Args:
        zero: one probability for all rows: a number, a prior, or None for the default prior. Or a kernel, or under
            `formula` a formula such as "~ mined": its logit is then a second output of t.
        kernel, mean: those of the log rate, or a pair for it and the logit.
        X, y, exposure, approx, weights: as for `poisson`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.zero_inflated_poisson, kernel=bg.kernels.RBF(2.0, 1.0), zero=0.25)
        >>> print(bg.fit(model, [0, 1, 2, 3], [2, 0, 5, 9], bg.Laplace()).predict([0, 3]).mean.round())
        [2. 6.]
    """
    size = exposure_of(X, exposure)
    t, gate = scale_and_gate(X, Units.of_counts(y, size), kernel, mean, zero, approx, exposure)
    numpyro.sample("y", ZeroInflated(dist.Poisson(size * jnp.exp(t)), gate), obs=y)
