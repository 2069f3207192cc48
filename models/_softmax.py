"""Several classes."""

import numpyro
import numpyro.distributions as dist

from bayesgp.kernels import Kernel
from bayesgp.likelihoods import Key, weighted
from bayesgp.priors import LOGIT, Hyper, count_classes
from bayesgp.process import GaussianProcess
from bayesgp.terms import Representation
from bayesgp.utilities.arrays import Array


@weighted
def softmax(
    X: Array,
    y: Array | None = None,
    kernel: Kernel | None = None,
    mean: Hyper = None,
    classes: int | None = None,
    approx: Representation | None = None,
    *,
    weights: Key = None,
) -> None:
    """p(y = c | t) = exp(t_c) / Σ exp(t_k).

    For unordered classes: one GP for each, with one shared kernel.

    Args:
        classes: how many; by default as many as y has.
        X, y, kernel, mean, approx, weights: as for `gaussian`.

    Example:
        >>> import bayesgp as bg
        >>> model = bg.Model(bg.models.softmax, kernel=bg.kernels.RBF(2.0, 1.0))
        >>> print(bg.fit(model, [0, 1, 2, 3], ["a", "a", "b", "c"], bg.Laplace()).predict([0, 3]).probs.shape)
        (2, 3)
    """
    classes = count_classes(y, classes)
    t = numpyro.sample("t", GaussianProcess(kernel, X, mean, outputs=classes, approx=approx, units=LOGIT))
    numpyro.sample("y", dist.Categorical(logits=t), obs=y)
