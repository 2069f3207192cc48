"""Covariances from kernels that are written by hand, and gradients by the tape."""

import jax
import numpy as np

from bayesgp.kernels.base import as_arrays
from bayesgp.linalg import Tape
from bayesgp.terms.base import Prior
from bayesgp.utilities.arrays import is_tracing
from bayesgp.utilities.runtime import float64


def prior_of(kernels, X, outputs=1):
    if is_tracing():
        return Prior(tuple(kernels), jax.numpy.asarray(X), np.zeros((len(X), outputs)), None)
    return Prior(as_arrays(tuple(kernels)), X, np.zeros((len(X), outputs)), None)


def differences(function, at):
    return np.array([(function(at + h) - function(at - h)) / 2e-5 for h in 1e-5 * np.eye(len(at))])


@float64
def taped(prior_at, theta, note):
    """The gradient in θ of what `note(prior, tape)` puts on a tape, and what it returns."""
    prior = prior_at(theta)
    leaves = jax.tree.leaves(prior.kernels)
    tape = Tape(leaves)
    found = note(prior, tape)
    slopes = list(map(tape.gradient, leaves))
    return differences(lambda at: sum(map(np.vdot, slopes, jax.tree.leaves(prior_at(at).kernels))), theta), found
