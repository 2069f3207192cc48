"""What an estimate of θ leaves unknown, and the variance that this adds to anything computed at the estimate.

To first order that variance is J Σ Jᵀ, where J is the derivative in θ, and Σ is the inverse Hessian of the search
(Kass & Steffey, 1989). It is found by a three-point Gauss-Hermite rule along each principal axis of Σ. The weights
follow the height of the posterior of θ there, so the rule also sees its skew.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from bayesgp.posterior.mixture import LatentPosterior

NODE = 3**0.5  # of the rule, in sds. Its weights are 1/6, 2/3 and 1/6


class Curvature(NamedTuple):
    """The rule's points beside an estimate of d hyperparameters."""

    theta: np.ndarray  # one behind the estimate along each axis, and then one ahead, (2d, d)
    weights: np.ndarray  # (2d,). The estimate has the rest of each axis's weight
    latent: LatentPosterior | None = None  # q(t) at each, if the model has coefficients or groups

    @staticmethod
    def nodes(theta: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The points for an estimate with covariance Σ."""
        values, vectors = np.linalg.eigh(covariance)
        steps = NODE * (vectors * np.sqrt(values)).T
        return theta + np.r_[-steps, steps]

    @staticmethod
    def weights_at(heights: np.ndarray) -> np.ndarray:
        """From the log posterior at each point, less that at the estimate."""
        sides = heights.reshape(2, -1) + NODE**2 / 2 - np.log(6)
        return softmax(np.r_[sides, np.full_like(sides[:1], np.log(2 / 3))], axis=0)[:2].ravel()

    @property
    def root(self) -> np.ndarray:
        """R with RRᵀ = Σ."""
        behind, ahead = np.split(self.theta, 2)
        return (ahead - behind).T / (2 * NODE)

    def mean_change(self, changes: np.ndarray) -> np.ndarray:
        """The posterior mean of changes from the estimate, given at each point, shape (2d, ...)."""
        return np.tensordot(self.weights, changes, 1)

    def sd(self, values: np.ndarray, at_estimate: np.ndarray) -> np.ndarray:
        """The root mean square of some quantities about their estimates."""
        return np.sqrt(self.mean_change((values - at_estimate) ** 2))


class Deferred:
    """A `Curvature` that is found when it is first read, since it takes 4d solves that predictions do not need."""

    def __init__(self, find: Callable[..., Curvature], *arguments: Any) -> None:
        self.find = find
        self.arguments = arguments

    @cached_property
    def value(self) -> Curvature:
        return self.find(*self.arguments)
