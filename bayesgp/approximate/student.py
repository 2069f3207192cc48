"""A multivariate Student-t: the heavy-tailed stand-in for the posterior of θ."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesgp.arrays import Array

FREEDOM = 7.0


class StudentT(NamedTuple):
    """θ = centre + root @ s, where s is standard Student-t with `FREEDOM` degrees of freedom."""

    centre: Array  # (d,)
    root: Array  # lower triangular, (d, d)

    @classmethod
    def of(cls, centre: np.ndarray, scale: np.ndarray) -> "StudentT":
        return cls(np.asarray(centre), np.linalg.cholesky(scale))

    def whiten(self, theta: Array) -> np.ndarray:
        """s, for θ of shape (..., d)."""
        return np.asarray(theta - self.centre) @ np.linalg.inv(self.root).T

    def colour(self, s: Array) -> Array:
        """θ, for s of shape (..., d)."""
        return self.centre + s @ self.root.T

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Shape (count, d)."""
        normal = rng.standard_normal((count, len(self.centre)))
        return np.asarray(self.colour(normal * np.sqrt(FREEDOM / rng.chisquare(FREEDOM, (count, 1)))))

    def log_density(self, theta: Array) -> np.ndarray:
        """Normalised, for θ of shape (..., d)."""
        d, squared = len(self.centre), np.sum(self.whiten(theta) ** 2, axis=-1)
        constant = gammaln((FREEDOM + d) / 2) - gammaln(FREEDOM / 2) - d / 2 * np.log(FREEDOM * np.pi)
        return constant - np.sum(np.log(np.diag(self.root))) - (FREEDOM + d) / 2 * np.log1p(squared / FREEDOM)

    def refitted(self, theta: Array, weights: np.ndarray, ess: float) -> "StudentT":
        """Moved to the mean and covariance of weighted draws, as far as their effective number supports."""
        d, s = len(self.centre), self.whiten(theta)
        mean = weights @ s
        covariance = (s - mean).T * weights @ (s - mean)
        own, joint = ess / (ess + 5), ess / (ess + 5 + d**2 / 4)  # variances are learnt sooner than correlations
        covariance = (1 - own) * np.eye(d) + (own - joint) * np.diag(np.diag(covariance)) + joint * covariance
        return StudentT(self.colour(own * mean), self.root @ np.linalg.cholesky(covariance))
