"""Ordered classes."""

import numpyro

from bayesgp.arrays import Array
from bayesgp.covariance import Approx
from bayesgp.kernels import Kernel
from bayesgp.noise import Ordinal
from bayesgp.priors import LOGIT, REAL, Hyper, count_classes, cut_points, hyperparameter
from bayesgp.process import GaussianProcess


def ordinal(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    cuts: Hyper = None,
    classes: int | None = None,
    approx: Approx | None = None,
) -> None:
    """p(y ≤ k | t) = σ(cuts_k - t).

    For grades and ratings. The cut points carry the level of t, so a left-out mean is 0.
    """
    t = numpyro.sample("t", GaussianProcess(kernel, X, 0.0 if mean is None else mean, approx=approx, units=LOGIT))
    cuts = hyperparameter("cuts", cuts, cut_points(count_classes(y, classes)), REAL)
    numpyro.sample("y", Ordinal(t, cuts), obs=y)
