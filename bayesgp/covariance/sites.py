"""A GP prior times one Gaussian site for each row: the form of every Gaussian approximation."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance.algebra import backward, cholesky, forward, log_det, lower_gram
from bayesgp.covariance.base import Covariance, row_covariance
from bayesgp.runtime import Array


class Sites(NamedTuple):
    """Π_i exp(b_iᵀf_i - ½ f_iᵀW_i f_i), where f = t - mean. W may be indefinite."""

    precision: Array  # W, shape (n, C, C)
    shift: Array  # b, shape (n, C)

    @classmethod
    def flat(cls, n: int, outputs: int) -> "Sites":
        """Sites that leave the prior as it is."""
        return cls(np.zeros((n, outputs, outputs)), np.zeros((n, outputs)))

    @classmethod
    def through(cls, f: Array, slope: Array, precision: Array) -> "Sites":
        """The sites whose logarithm has the given slope at f."""
        return cls(precision, slope + times(precision, f))

    def slope(self, f: Array) -> Array:
        """The gradient of the log sites at f, shape (n, C). At the posterior mean it is α = K⁻¹f."""
        return self.shift - times(self.precision, f)


def times(W: Array, f: Array) -> Array:
    """W_i f_i for each row."""
    return (W * f[..., None, :]).sum(axis=-1)


def expand(factors: Sequence[Array], u: Array) -> Array:
    """f = Φu, from shape (C, r) to (n, C). The outputs share one factor, or have one each."""
    if len(factors) < len(u):
        return factors[0] @ u.T
    return jnp.stack([factor @ part for factor, part in zip(factors, u)], axis=1)


def project(factors: Sequence[Array], v: Array) -> Array:
    """Φᵀv, from shape (n, C) to (C, r)."""
    if len(factors) < v.shape[1]:
        return v.T @ factors[0]
    return jnp.stack([part @ factor for factor, part in zip(factors, v.T)])


def weighted_gram(left: Array, weights: Array, right: Array, triangular: bool) -> Array:
    """leftᵀ diag(weights) right; only its lower triangle if both are one triangular factor."""
    return lower_gram(left, weights) if triangular else (left * weights[:, None]).T @ right


def each_output(parts: Sequence[Array], outputs: int) -> list[Array]:
    """One entry for each output, from one shared entry or one each."""
    return list(parts) * (outputs // len(parts))


class Conditioned(eqx.Module):
    """The Gaussian over u, where f = Φu, with precision A = I + ΦᵀWΦ = RRᵀ. It is NaN if A is not positive definite."""

    factors: tuple[Array, ...]  # Φ, each (n, r)
    precision: Array  # W, (n, C, C)
    root: Array  # R, (Cr, Cr)

    @classmethod
    def of(cls, factors: Sequence[Array], precision: Array, triangular: bool) -> "Conditioned":
        C, r = precision.shape[1], factors[0].shape[1]
        each = each_output(factors, C)

        def block(a: int, b: int) -> Array:
            if b > a:
                return jnp.zeros((r, r))
            return weighted_gram(each[a], precision[:, a, b], each[b], triangular and a == b)

        A = jnp.block([[block(a, b) for b in range(C)] for a in range(C)]) + jnp.eye(C * r)
        return cls(tuple(factors), precision, cholesky(A))

    @property
    def outputs(self) -> int:
        return self.precision.shape[1]

    @property
    def log_det(self) -> Array:
        """½ log det(I + KW)."""
        return log_det(self.root)

    def solve(self, u: Array) -> Array:
        """A⁻¹u, shape (C, r)."""
        return backward(self.root, forward(self.root, u.ravel())).reshape(u.shape)

    def colour(self, noise: Array) -> Array:
        """A draw with covariance A⁻¹, shape (C, r), from Cr standard normal numbers."""
        return backward(self.root, noise).reshape(self.outputs, -1)

    def mean(self, shift: Array) -> Array:
        """The mean of u under sites with this shift, shape (C, r)."""
        return self.solve(project(self.factors, shift))

    def loadings(self, features: Sequence[Array]) -> Array:
        """V, shape (m, C, Cr), such that φu has covariance VVᵀ, for features φ of shape (m, r)."""
        r, C = features[0].shape[1], self.outputs

        def output(c: int, φ: Array) -> Array:
            solved = forward(self.root[c * r :, c * r :], jnp.pad(φ.T, ((0, (C - 1 - c) * r), (0, 0))))
            return jnp.pad(solved.T, ((0, 0), (c * r, 0)))

        return jnp.stack([output(c, φ) for c, φ in enumerate(each_output(features, C))], axis=1)

    def marginals(self) -> Array:
        """The covariance of each training row's outputs, shape (n, C, C)."""
        return row_covariance(self.loadings(self.factors))

    def mean_field(self) -> "Conditioned":
        """The Gaussian with only the diagonal of A."""
        return Conditioned(self.factors, self.precision, jnp.diag(jnp.linalg.norm(self.root, axis=1)))

    def pullback(self, covariances: Sequence[Covariance], left: Array, right: Array) -> Array:
        """A scalar whose gradient in the hyperparameters is that of ½ (leftᵀ K right - log det(I + KW)).

        With left = right = α, that is the gradient of log ∫ N(f; 0, K) sites(f) df. Rasmussen & Williams (2006),
        equation 5.27.
        """
        W, r = self.precision, self.factors[0].shape[1]
        pulled = jnp.sum(W[:, :, :, None] * self.loadings(self.factors)[:, None], axis=2)  # WV, (n, C, Cr)
        total = 0.0
        for c, (covariance, Φ) in enumerate(zip(*(each_output(p, self.outputs) for p in (covariances, self.factors)))):
            total += covariance.pullback(
                Φ,
                left[:, c],
                right[:, c],
                lambda c=c: backward(self.root, pulled[:, c].T)[c * r : (c + 1) * r].T,
                lambda c=c: jnp.diag(W[:, c, c]) - _lower_outer(pulled[:, c]),
            )
        return total


def _lower_outer(V: Array) -> Array:
    """The lower triangle of VVᵀ, by blocks of rows if V is large."""
    n = len(V)
    edges = np.linspace(0, n, 2 if n < 600 else 5).astype(int)
    return jnp.concatenate([jnp.pad(V[a:b] @ V[:b].T, ((0, 0), (0, n - b))) for a, b in zip(edges, edges[1:])])  # noqa: RUF007
