"""Two classes by regression on the labels."""

import numpyro

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key, SignedNormal, signs, weighted
from bayesgp.priors import Hyper, Units, around, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def discriminant(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    noise: Hyper = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """p(y | t) = N(y; t, noise²), for labels y = ±1.

    Fisher's discriminant in kernel form. Class probabilities weigh the predictive density at -1 against that at 1.
    Its evidence is a density, and cannot be compared with a classifier's.

    Args:
        X, y, kernel, mean, noise, approx, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.discriminant, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.5)
        >>> print(bg.fit(model, [0, 1, 2, 3], ["a", "a", "b", "b"], bg.Exact()).predict([0, 3]).decide())
        ['a' 'b']
    """
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, approx=approx, units=Units()))
    noise = hyperparameter("noise", noise, around(0.5))
    numpyro.sample("y", SignedNormal(t, noise), obs=signs(y))
