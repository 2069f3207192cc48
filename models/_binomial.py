"""Successes out of trials."""

import numpyro

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Binomial, Key, trials_of, units_of_successes, weighted
from bayesgp.priors import Hyper
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def binomial(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    trials: int | str | None = None,
    link: str = "logit",
    approx: Representation | None = None,
    *,
    trials_column: Key = None,
    weights: Key = None,
) -> None:
    """y successes in `trials` independent trials, each with the probability whose link is t.

    Args:
        trials: the name of a column of X, which the kernel skips, or one number for every row. The default is 1.
        trials_column: the position of that column, where X is an array.
        link: "logit", "probit" or "cloglog".
        X, y, kernel, mean, approx, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.binomial, kernel=bg.kernels.RBF(2.0, 1.0), trials=10)
        >>> print(bg.fit(model, [0, 1, 2, 3], [1, 3, 6, 9], bg.Laplace()).predict([0, 3]).mean.round())
        [2. 7.]
    """
    trials_by_row, column = trials_of(X, trials, trials_column)
    units = units_of_successes(y, trials_by_row, link)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=column))
    numpyro.sample("y", Binomial(t, trials_by_row, link), obs=y)
