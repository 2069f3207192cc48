"""Two classes, with some labels flipped."""

import numpyro

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Binary, Key, weighted
from bayesgp.priors import LOGIT, PROBIT, Hyper, Range, flip_rate, hyperparameter
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def label_noise(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    flip: Hyper = None,
    link: str = "logistic",
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """p(y | t) = flip + (1 - 2 flip) p₀(y | t), with p₀ logistic or probit.

    For labels that are sometimes wrong. The site `flipped` is each row's probability of a wrong label.

    Args:
        flip, link: the chance of a wrong label, as a number or a prior; "logistic" or "probit".
        X, y, kernel, mean, approx, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.label_noise, kernel=bg.kernels.RBF(2.0, 1.0), flip=0.05)
        >>> print(bg.fit(model, [0, 1, 2, 3], [0, 0, 1, 1], bg.Laplace()).predict([0, 3]).decide())
        [0 1]
    """
    t = numpyro.sample(
        "t", GaussianProcess(kernel, X, mean, approx=approx, units=PROBIT if link == "probit" else LOGIT)
    )
    flip = hyperparameter("flip", flip, flip_rate(), Range(0.0, 0.5, closed=True))
    seen = numpyro.sample("y", Binary(t, link, flip), obs=y)
    numpyro.deterministic("flipped", Binary(t, link, flip).flipped(seen))
