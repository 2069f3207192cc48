"""Ordered classes."""

import numpyro

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key, Ordinal, weighted
from bayesgp.priors import LOGIT, REAL, Hyper, count_classes, cut_points, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def ordinal(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    cuts: Hyper = None,
    classes: int | None = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """p(y ≤ k | t) = σ(cuts_k - t).

    For grades and ratings. The cut points carry the level of t, so a left-out mean is 0.

    Args:
        cuts, classes: the increasing cut points, as numbers or a prior; the number of grades, by default from y.
        X, y, kernel, mean, approx, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.ordinal, kernel=bg.kernels.RBF(2.0, 1.0), cuts=[-0.5, 0.5])
        >>> print(bg.fit(model, [0, 1, 2, 3], [1, 1, 2, 3], bg.Laplace()).predict([0, 3]).decide())
        [1 3]
    """
    t = numpyro.sample("t", GaussianProcess(kernel, X, 0.0 if mean is None else mean, approx=approx, units=LOGIT))
    cuts = hyperparameter("cuts", cuts, cut_points(count_classes(y, classes)), REAL)
    numpyro.sample("y", Ordinal(t, cuts), obs=y)
