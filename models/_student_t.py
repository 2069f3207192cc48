"""Regression with Student-t noise."""

import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Censoring, Key, Limits, error_of, weighted, with_error
from bayesgp.priors import NONNEGATIVE, POSITIVE, Hyper, degrees_of_freedom, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def student_t(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    noise: Hyper = None,
    df: Hyper = None,
    approx: Representation | None = None,
    *,
    error: Key = None,
    censored: Key = None,
    upper: Key = None,
    limits: Limits = None,
    weights: Key = None,
) -> None:
    """p(y | t) ∝ (1 + (y - t)² / (df noise²))^(-(df + 1)/2).

    For gross outliers: the farther a point, the less it pulls.

    Args:
        df: the degrees of freedom: a number, a prior, or None for the default prior.
        X, y, kernel, mean, noise, approx, error, censored, upper, limits, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.student_t, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1, df=4.0)
        >>> print(bg.fit(model, [0, 1, 2, 3], [0.1, 0.9, 1.0, 0.2], bg.Laplace()).predict([0, 3]).mean.round(1))
        [0.1 0.2]
    """
    errors = error_of(X, error)
    censoring = Censoring(X, censored=censored, upper=upper, limits=limits)
    units = censoring.units(y)
    t = numpyro.sample(
        "t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=(error, *censoring.columns))
    )
    noise = hyperparameter("noise", noise, units.noise, POSITIVE if error is None else NONNEGATIVE)
    df = hyperparameter("df", df, degrees_of_freedom())
    numpyro.sample("y", censoring.of(dist.StudentT(df, t, with_error(noise, errors))), obs=y)
