"""Regression with normal noise."""

import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Censoring, Key, Limits, error_of, weighted, with_error
from bayesgp.priors import NONNEGATIVE, Hyper, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def gaussian(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    noise: Hyper = None,
    approx: Representation | None = None,
    *,
    error: Key = None,
    censored: Key = None,
    upper: Key = None,
    limits: Limits = None,
    weights: Key = None,
) -> None:
    """p(y | t) = N(y; t, noise²).

    The first choice for a real y. t integrates out exactly. `noise=0` interpolates.

    Args:
        X, y: the inputs, shape (n, d) or (n,), and the n observations; None draws them.
        kernel, mean, approx: as for `GaussianProcess`.
        noise: a number, a prior, or None for the default prior.
        error: the name or position of a column of X with each row's known standard error. It is added to `noise` in
            quadrature, and the kernel skips it.
        censored, upper, limits: which rows are only known to lie in a range, as for `Censoring`.
        weights: a column of X that says how many times each row counts. The fit is that of the repeated rows.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1)
        >>> print(bg.fit(model, [0, 1, 2, 3], [0.1, 0.9, 1.0, 0.2], bg.Exact()).predict([0, 3]).mean.round(1))
        [0.1 0.2]
    """
    errors = error_of(X, error)
    censoring = Censoring(X, censored=censored, upper=upper, limits=limits)
    units = censoring.units(y)
    t = numpyro.sample(
        "t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=(error, *censoring.columns))
    )
    noise = hyperparameter("noise", noise, units.noise, NONNEGATIVE)
    numpyro.sample("y", censoring.of(dist.Normal(t, with_error(noise, errors), validate_args=False)), obs=y)
