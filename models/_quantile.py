"""Quantile regression."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Censoring, Key, Limits, weighted
from bayesgp.priors import Hyper, around, hyperparameter, quantile_level
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def quantile(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    level: float = 0.5,
    noise: Hyper = None,
    approx: Representation | None = None,
    *,
    censored: Key = None,
    upper: Key = None,
    limits: Limits = None,
    weights: Key = None,
) -> None:
    """p(y | t) ∝ exp(-ρ((y - t) / noise)), ρ(u) = u (level - [u < 0]), so that t is that quantile of y.

    This asymmetric Laplace density is a working likelihood: nobody believes that y follows it. Read the curve from
    `latent`. It estimates the quantile whatever the noise is. Its intervals are only a rough guide, and can be too
    narrow or too wide. Predictions of y, and the evidence, describe the working density and not your data.
    Yu & Moyeed (2001); Yang, Wang & He (2016).

    Args:
        level: a number strictly between 0 and 1.
        X, y, kernel, mean, noise, approx, censored, upper, limits, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.quantile, kernel=bg.kernels.RBF(2.0, 1.0), level=0.9, noise=0.1)
        >>> print(bg.fit(model, [0, 1, 2, 3], [0.1, 0.9, 1.0, 0.2], bg.EP()).predict([0, 3]).latent.mean.round(1))
        [0.9 1. ]
    """
    censoring = Censoring(X, censored=censored, upper=upper, limits=limits)
    units = censoring.units(y)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=censoring.columns))
    chosen = quantile_level(level)
    noise = hyperparameter("noise", noise, around(units.spread * jnp.sqrt(chosen * (1 - chosen)) / 4, 1.5))
    numpyro.sample("y", censoring.of(dist.AsymmetricLaplaceQuantile(t, noise, chosen)), obs=y)


quantile.caveat = (  # type: ignore[attr-defined]
    "This is a working likelihood. Intervals of t and of coefficients are only a rough guide. Intervals of y, and "
    "the evidence, assume the asymmetric Laplace shape, which real data seldom have."
)
