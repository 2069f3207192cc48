"""Survival times under proportional hazards, with a baseline that the data shape."""

import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import (
    SPLINES,
    Censoring,
    Key,
    Limits,
    ProportionalHazards,
    knots_and_units,
    spline_weights,
    weighted,
)
from bayesgp.priors import REAL, Hyper, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def cox(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    baseline: Hyper = None,
    approx: Representation | None = None,
    *,
    event: Key = None,
    censored: Key = None,
    upper: Key = None,
    limits: Limits = None,
    entry: Key = None,
    weights: Key = None,
) -> None:
    """The hazard at time y is exp(t) h₀(y), so a term that adds δ to t multiplies it by exp(δ). Cox (1972).

    The hazard is the rate of events among the rows that have lasted until y. The baseline h₀ is a smooth curve, made
    of eight M-splines whose knots follow the times of the events. After the last time it stays constant. Before the
    first `entry` no row was seen, and it is 0 there.

    Args:
        baseline: sets the splines' weights, by seven log ratios of the hazard's height at each spline to that at the
            one before. It is seven numbers, a prior, or None for Normal(0, 1). Zeros give a constant hazard.
        X, y, kernel, mean, approx, event, censored, upper, limits, entry, weights: as for `gamma`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.formula("time ~ age + log(bili) + albumin + edema", bg.models.cox, event="dead")
        >>> fit = bg.fit(model, bg.datasets.load("pbc"), bg.Laplace())
        >>> round(float(fit.coefficients(exp=True).loc["age", "50%"]), 2)
        1.04
    """
    censoring = Censoring(X, event=event, censored=censored, upper=upper, limits=limits, entry=entry)
    knots, units = knots_and_units(censoring, y)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=units, skip=censoring.columns))
    steps = hyperparameter("baseline", baseline, dist.Normal(0.0, 1.0), REAL, (SPLINES - 1,))
    numpyro.sample("y", censoring.of(ProportionalHazards(t, spline_weights(steps, knots), knots)), obs=y)


cox.nuisance = ("Intercept",)  # type: ignore[attr-defined]  # it trades off against the baseline, so no check reads it
