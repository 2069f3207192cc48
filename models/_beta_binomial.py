"""Successes out of trials that vary more than binomial ones."""

import jax.numpy as jnp
import numpyro

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import BetaBinomial, Key, log_chances, trials_of, units_of_successes, weighted
from bayesgp.priors import Hyper, concentration_for, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def beta_binomial(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    trials: int | str | None = None,
    link: str = "logit",
    concentration: Hyper = None,
    approx: Representation | None = None,
    *,
    trials_column: Key = None,
    weights: Key = None,
) -> None:
    """A binomial whose probability is drawn for each row from a beta distribution. t is the link of its mean.

    Two trials of one row have correlation 1 / (1 + concentration).

    Args:
        concentration: a number, a prior, or None for the default prior.
        X, y, kernel, mean, trials, trials_column, link, approx, weights: as for `binomial`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.beta_binomial, kernel=bg.kernels.RBF(2.0, 1.0), trials=10, concentration=20.0)
        >>> print(bg.fit(model, [0, 1, 2, 3], [1, 3, 6, 9], bg.Laplace()).predict([0, 3]).mean.round())
        [3. 7.]
    """
    trials_by_row, column = trials_of(X, trials, trials_column)
    units = units_of_successes(y, trials_by_row, link)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=column))
    typical = jnp.exp(log_chances(units.centre, link)[0])
    concentration = hyperparameter("concentration", concentration, concentration_for(typical, 0.5))
    numpyro.sample("y", BetaBinomial(t, trials_by_row, concentration, link), obs=y)
