"""A multivariate Student-t: the heavy-tailed stand-in for the posterior of θ."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesgp.runtime import Array

FREEDOM = 7.0


class Student(NamedTuple):
    """θ = centre + root @ s, where s is standard Student-t with `FREEDOM` degrees of freedom."""

    centre: Array  # (d,)
    root: Array  # lower triangular, (d, d)

    @classmethod
    def of(cls, centre: np.ndarray, scale: np.ndarray) -> "Student":
        return cls(np.asarray(centre), np.linalg.cholesky(scale))

    def whiten(self, theta: np.ndarray) -> np.ndarray:
        """s, for θ of shape (..., d)."""
        return (theta - self.centre) @ np.linalg.inv(self.root).T

    def colour(self, s: Array) -> Array:
        """θ, for s of shape (..., d)."""
        return self.centre + s @ self.root.T

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Shape (count, d)."""
        normal = rng.standard_normal((count, len(self.centre)))
        return self.colour(normal * np.sqrt(FREEDOM / rng.chisquare(FREEDOM, (count, 1))))

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """Normalised, for θ of shape (..., d)."""
        d, squared = len(self.centre), np.sum(self.whiten(theta) ** 2, axis=-1)
        constant = gammaln((FREEDOM + d) / 2) - gammaln(FREEDOM / 2) - d / 2 * np.log(FREEDOM * np.pi)
        return constant - np.sum(np.log(np.diag(self.root))) - (FREEDOM + d) / 2 * np.log1p(squared / FREEDOM)

    def refitted(self, theta: np.ndarray, weights: np.ndarray, ess: float) -> "Student":
        """Moved to the mean and covariance of weighted draws, as far as their effective number supports."""
        d, s = len(self.centre), self.whiten(theta)
        mean = weights @ s
        covariance = (s - mean).T * weights @ (s - mean)
        own, joint = ess / (ess + 5), ess / (ess + 5 + d**2 / 4)  # variances are learnt sooner than correlations
        covariance = (1 - own) * np.eye(d) + (own - joint) * np.diag(np.diag(covariance)) + joint * covariance
        return Student(self.colour(own * mean), self.root @ np.linalg.cholesky(covariance))
