"""What the models with extra zeros share. Their GP has a second output only if the chance of a zero varies."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro
from jax.scipy.special import logit

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key
from bayesgp.priors import LOGIT, Hyper, Range, Units, among, hyperparameter, mean_of, settled, spread_of, zero_share
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError


def units_inside(y: Array | None, link: Callable[[Array], Array]) -> Units:
    """On the scale of a link, those of the rows that it takes to a finite number: not the zeros, nor a share of 1."""
    if y is None:
        return Units.of(None)
    values = link(jnp.asarray(y, dtype=float))
    with among(jnp.isfinite(values)):
        return Units.of(jnp.where(jnp.isfinite(values), values, 0.0))


def units_of_amounts(y: Array | None) -> Units:
    """The log of the mean of y, zeros and all, and the sd of a log-normal with the same mean and variance."""

    def compute() -> Array:
        if y is None:
            return jnp.array([0.0, 1.0])
        amounts = jnp.maximum(jnp.asarray(y, dtype=float), 0.0)
        mean = jnp.maximum(mean_of(amounts), 1e-100)
        return jnp.stack([jnp.log(mean), jnp.sqrt(jnp.log1p((spread_of(amounts) / mean) ** 2) + 1e-12)])

    return Units(*settled("y", compute))


def scale_and_gate(
    X: Array,
    units: Units,
    kernel: Any,
    mean: Hyper,
    zero: Hyper,
    approx: Representation | None,
    skip: Key = None,
) -> tuple[Array, Array]:
    """The log of the rate or the scale, which has these units, and the logit of a zero."""
    if isinstance(zero, str):
        raise InputError(f"zero={zero!r} is a formula, so the model must be one too. Use bg.formula, or give a kernel.")
    is_pair = isinstance(kernel, list | tuple)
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
