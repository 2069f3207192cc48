"""Proportions that may be exactly 0 or 1."""

import numpyro
from jax.scipy.special import expit, logit

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key, OrderedBeta, weighted
from bayesgp.priors import REAL, Hyper, concentration_for, hyperparameter, share_cuts
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array

from ._zeros import units_inside


@weighted
def ordered_beta(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    concentration: Hyper = None,
    cuts: Hyper = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """y is 0 with probability σ(cuts₀ - t), 1 with probability σ(t - cuts₁), and otherwise as under `beta`.

    For sliders, cover and other shares that reach their ends. One t moves all three parts. Kubinec (2023).

    Args:
        cuts: two increasing numbers, a prior, or None for the default prior.
        X, y, kernel, mean, concentration, approx, weights: as for `beta`.

    Example:
        >>> import bayesgp as bg
        >>> options = {"kernel": bg.kernels.RBF(2.0, 2.0), "concentration": 30.0, "cuts": [-2.0, 2.0]}
        >>> fit = bg.fit(bg.Model(bg.models.ordered_beta, **options), [0, 1, 2, 3], [0, 0.3, 0.6, 1], bg.Laplace())
        >>> print(fit.predict([0, 3]).quantile([0.1, 0.9]).diagonal())
        [0. 1.]
    """
    units = units_inside(y, logit)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units))
    concentration = hyperparameter(
        "concentration", concentration, concentration_for(expit(units.centre), units.spread / 2)
    )
    cuts = hyperparameter("cuts", cuts, share_cuts(units), REAL)
    numpyro.sample("y", OrderedBeta(t, concentration, cuts), obs=y)


ordered_beta.cuts_carry_level = False  # type: ignore[attr-defined]
