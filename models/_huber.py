"""Regression with Huber noise."""

import numpyro

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Censoring, Huber, Key, Limits, weighted
from bayesgp.priors import Hyper, around, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def huber(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    noise: Hyper = None,
    threshold: Hyper = 1.345,
    approx: Representation | None = None,
    *,
    censored: Key = None,
    upper: Key = None,
    limits: Limits = None,
    weights: Key = None,
) -> None:
    """p(y | t) ∝ exp(-ρ(u)), u = (y - t) / noise; ρ = u²/2 up to |u| = threshold, and linear beyond.

    Normal in the middle and Laplacian in the tails, for mild outliers.

    Args:
        threshold: a number or a prior, in units of `noise`.
        X, y, kernel, mean, noise, approx, censored, upper, limits, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.huber, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1)
        >>> print(bg.fit(model, [0, 1, 2, 3], [0.1, 0.9, 1.0, 0.2], bg.Laplace()).predict([0, 3]).mean.round(1))
        [0.1 0.2]
    """
    censoring = Censoring(X, censored=censored, upper=upper, limits=limits)
    units = censoring.units(y)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=censoring.columns))
    noise = hyperparameter("noise", noise, units.noise)
    threshold = hyperparameter("threshold", threshold, around(1.345, 0.5))
    numpyro.sample("y", censoring.of(Huber(t, noise, threshold)), obs=y)
