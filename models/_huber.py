"""Regression with Huber noise."""

import numpyro

from bayesgp.arrays import Array
from bayesgp.covariance import Approx
from bayesgp.kernels import Kernel
from bayesgp.noise import Huber
from bayesgp.priors import Hyper, Units, around, hyperparameter
from bayesgp.process import GaussianProcess


def huber(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    noise: Hyper = None,
    threshold: Hyper = 1.345,
    approx: Approx | None = None,
) -> None:
    """p(y | t) ∝ exp(-ρ(u)), u = (y - t) / noise; ρ = u²/2 up to |u| = threshold, and linear beyond.

    Normal in the middle and Laplacian in the tails, for mild outliers.
    """
    units = Units.of(y)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units))
    noise = hyperparameter("noise", noise, units.noise)
    threshold = hyperparameter("threshold", threshold, around(1.345, 0.5))
    numpyro.sample("y", Huber(t, noise, threshold), obs=y)
