"""Overdispersed counts with extra zeros."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key, ZeroInflated, exposure_of, weighted
from bayesgp.priors import Hyper, Units, around, hyperparameter
from bayesgp.process import second_output
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array

from ._zeros import scale_and_gate


@second_output("zero", optional=True)
@weighted
def zero_inflated_negative_binomial(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | list[Kernel | None] | None = None,
    mean: Hyper = None,
    zero: Hyper = None,
    dispersion: Hyper = None,
    exposure: Key = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """y is a structural 0 with probability `zero`, and otherwise as under `negative_binomial`.

    Args:
        dispersion: as for `negative_binomial`.
        X, y, kernel, mean, zero, exposure, approx, weights: as for `zero_inflated_poisson`.

    Example:
        >>> import bayesgp as bg
        >>> options = {"kernel": bg.kernels.RBF(2.0, 1.0), "zero": 0.25, "dispersion": 0.1}
        >>> model = bg.Model(bg.models.zero_inflated_negative_binomial, **options)
        >>> print(bg.fit(model, [0, 1, 2, 3], [2, 0, 5, 9], bg.Laplace()).predict([0, 3]).mean.round())
        [2. 6.]
    """
    size = exposure_of(X, exposure)
    t, gate = scale_and_gate(X, Units.of_counts(y, size), kernel, mean, zero, approx, exposure)
    dispersion = hyperparameter("dispersion", dispersion, around(0.1, 1.5))
    counts = dist.NegativeBinomial2(size * jnp.exp(t), 1 / dispersion)
    numpyro.sample("y", ZeroInflated(counts, gate), obs=y)
