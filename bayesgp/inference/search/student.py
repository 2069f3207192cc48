"""Multivariate Student-t distributions: heavy-tailed stand-ins for the posterior of θ, one at each mode."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from bayesgp.linalg.algebra import forward, log_det
from bayesgp.utilities.arrays import Array, Flag

FREEDOM = 7.0


def log_student(s: Array, among: Flag = True) -> Array:
    """The standard Student-t's log density of some of the coordinates, less its constant. For compiled code."""
    return -(FREEDOM + jnp.sum(among * jnp.ones_like(s))) / 2 * jnp.log1p(s @ (among * s) / FREEDOM)


def log_student_constant(d: int) -> float:
    """What normalises the standard Student-t in d dimensions."""
    return gammaln((FREEDOM + d) / 2) - gammaln(FREEDOM / 2) - d / 2 * np.log(FREEDOM * np.pi)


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
        return (
            log_student_constant(d)
            - np.sum(np.log(np.diag(self.root)))
            - (FREEDOM + d) / 2 * np.log1p(squared / FREEDOM)
        )

    def refitted(self, theta: Array, weights: np.ndarray, ess: float) -> "StudentT":
        """Moved to the mean and covariance of weighted draws, as far as their effective number supports."""
        d, s = len(self.centre), self.whiten(theta)
        mean = weights @ s
        covariance = (s - mean).T * weights @ (s - mean)
        own, joint = ess / (ess + 5), ess / (ess + 5 + d**2 / 4)  # variances are learnt sooner than correlations
        covariance = (1 - own) * np.eye(d) + (own - joint) * np.diag(np.diag(covariance)) + joint * covariance
        return StudentT(self.colour(own * mean), self.root @ np.linalg.cholesky(covariance))

    def matched(self, theta: np.ndarray, scores: np.ndarray) -> "StudentT":
        """Moved to some draws and the gradients of the log density at them, both of shape (count, d).

        The covariance is the geometric mean of that of the draws and the inverse of that of the gradients. For a normal
        density this is exact within the span of the draws, however few they are. nutpie adapts likewise.
        """
        s, identity = self.whiten(theta), np.eye(len(self.centre))
        spread, curvature = (np.atleast_2d(np.cov(each.T)) + identity / len(s) for each in (s, scores @ self.root))
        half = np.linalg.cholesky(spread)
        values, vectors = np.linalg.eigh(half.T @ curvature @ half)
        root = half @ vectors * np.maximum(values, 1e-12) ** -0.25
        return StudentT(self.colour(s.mean(axis=0)), self.root @ np.linalg.cholesky(root @ root.T))


class StudentMixture(NamedTuple):
    """q(θ) = Σ_k weights_k t_k(θ). A sampler holds θ as a pair (k, s), with θ = t_k's centre + root @ s."""

    components: tuple[StudentT, ...]
    weights: np.ndarray

    @classmethod
    def of(cls, components: Sequence[StudentT], masses: np.ndarray) -> "StudentMixture":
        """With weights between the masses and equal ones, so that a light mode is still tried."""
        return cls(tuple(components), 0.7 * masses / masses.sum() + 0.3 / len(masses))

    @property
    def is_single(self) -> bool:
        return len(self.components) == 1

    def _log_terms(self, theta: Array) -> np.ndarray:
        return np.stack([np.log(w) + each.log_density(theta) for w, each in zip(self.weights, self.components)])

    def log_density(self, theta: Array) -> np.ndarray:
        """For θ of shape (..., d)."""
        return logsumexp(self._log_terms(theta), axis=0)

    def log_share(self, theta: Array, k: int) -> np.ndarray:
        """The log of component k's share of the density at θ."""
        return np.zeros(()) if self.is_single else self._log_terms(theta)[k] - self.log_density(theta)

    def choose(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Numbers of components, by their weights."""
        return np.zeros(shape, int) if self.is_single else rng.choice(len(self.weights), shape, p=self.weights)

    def sample(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Draws of θ, shape (count, d), and the component of each."""
        k = self.choose(rng, (count,))
        return np.stack([each.sample(rng, count) for each in self.components])[k, np.arange(count)], k

    def colour(self, s: Array, k: Array) -> np.ndarray:
        """θ, for s of shape (..., d) and k of shape (...)."""
        return np.choose(np.asarray(k)[..., None], [each.colour(s) for each in self.components])

    def whiten(self, theta: Array, k: Array) -> np.ndarray:
        """The inverse of `colour`."""
        return np.choose(np.asarray(k)[..., None], [each.whiten(theta) for each in self.components])

    def refitted(self, theta: np.ndarray, ess: float) -> "StudentMixture":
        """Each component moved to its share of some draws, shape (count, d)."""
        shares = softmax(self._log_terms(theta), axis=0) + 1e-300
        masses = shares.mean(axis=1)
        parts = zip(self.components, shares, masses)
        return self.of([each.refitted(theta, own / own.sum(), ess * mass) for each, own, mass in parts], masses)

    # The rest runs inside compiled code.

    def component(self, k: Array) -> StudentT:
        """Component k."""
        return jax.tree.map(lambda *parts: parts[0] if self.is_single else jnp.stack(parts)[k], *self.components)

    def log_overlap(self, s: Array, k: Array) -> Array:
        """log t(s) - log q(θ). With it, log p(θ) becomes the density of (k, s), less log weights_k."""
        if self.is_single:
            return log_det(self.components[0].root)
        return log_student(s) - jax.nn.logsumexp(self._traced_terms(self.component(k).colour(s)))

    def basin_at(self, theta: Array, uniform: Array) -> Array:
        """A component, drawn by its share of the density at θ."""
        return jnp.sum(jnp.cumsum(jax.nn.softmax(self._traced_terms(theta)))[:-1] < uniform)

    def _traced_terms(self, theta: Array) -> Array:
        terms = [log_student(forward(root, theta - centre)) - log_det(root) for centre, root in self.components]
        return jnp.stack(terms) + jnp.log(self.weights)
