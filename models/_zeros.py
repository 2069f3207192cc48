"""The GP of the zero-inflated models, which has a second output only if the chance of a structural zero varies."""

from typing import Any

import jax.numpy as jnp
import numpyro
from jax.scipy.special import logit

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key
from bayesgp.priors import LOGIT, Hyper, Range, Units, hyperparameter, zero_share
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError


def rate_and_gate(
    X: Array,
    y: Array | None,
    size: Array,
    kernel: Any,
    mean: Hyper,
    zero: Hyper,
    approx: Representation | None,
    skip: Key,
) -> tuple[Array, Array]:
    """The log rate, and the logit of a structural zero."""
    if isinstance(zero, str):
        raise InputError(f"zero={zero!r} is a formula, so the model must be one too. Use bg.formula, or give a kernel.")
    units, is_pair = Units.of_counts(y, size), isinstance(kernel, list | tuple)
    if not is_pair and not isinstance(zero, Kernel):
        t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=skip))
        share = hyperparameter("zero", zero, zero_share(), Range(0.0, 1.0, closed=True))
        return jnp.asarray(t), logit(jnp.maximum(share, 1e-300))
    if is_pair and zero is not None:
        raise InputError("The second of a pair of kernels is that of zero. Give the pair or zero, and not both.")
    kernels = kernel if is_pair else [kernel, zero]
    means = mean if isinstance(mean, list | tuple) else [mean, None]
    t = numpyro.sample("t", GaussianProcess(kernels, X, means, approx=approx, units=[units, LOGIT], skip=skip))
    return t[:, 0], t[:, 1]
