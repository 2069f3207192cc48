"""What an estimate of θ leaves unknown, and the variance that this adds to anything computed at the estimate.

To first order that variance is J Σ Jᵀ, where J is the derivative in θ, and Σ is the inverse Hessian of the search.
Kass & Steffey (1989).
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesgp.posterior.mixture import LatentPosterior


class Curvature(NamedTuple):
    """For d hyperparameters."""

    covariance: np.ndarray  # Σ, (d, d)
    theta: np.ndarray  # a step behind the estimate along each coordinate, and then a step ahead, (2d, d)
    latent: LatentPosterior | None = None  # q(t) at each of those, if the model has coefficients or groups

    def variance(self, values: np.ndarray) -> np.ndarray:
        """The diagonal of J Σ Jᵀ, from some quantities at each of `theta`, shape (2d, ...)."""
        d = len(self.covariance)
        widths = np.diagonal(self.theta[d:] - self.theta[:d])
        slopes = (values[d:] - values[:d]).T / widths
        return np.maximum(np.sum(slopes @ self.covariance * slopes, axis=-1).T, 0.0)


class Deferred:
    """A `Curvature` that is found when it is first read, since it takes 2d solves that predictions do not need."""

    def __init__(self, find: Callable[..., Curvature], *arguments: Any) -> None:
        self.find = find
        self.arguments = arguments

    @cached_property
    def value(self) -> Curvature:
        return self.find(*self.arguments)
