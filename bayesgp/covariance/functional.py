"""Linear functionals of a GP, and their Gaussian posterior. Rasmussen & Williams (2006), section 9.4."""

import dataclasses
from collections.abc import Callable
from typing import Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.arrays import Array, Scalar
from bayesgp.kernels import Kernel


class Functional(eqx.Module):
    """m linear functionals of each output: (Lf)_i = Σ_k weights_k g(points_ki) - mean_b g(reference_b).

    g is the sum of the chosen terms of f. One point a row gives a prediction, or with `terms` a component of it. Two
    points give a difference or a slope, and a reference centres a component.
    """

    points: Array  # inputs of the GP, (k, m, d)
    weights: Array  # (k,)
    terms: tuple[Array, ...] | None = None  # for each kernel, 1 or 0 for each of its `terms`; None chooses all
    reference: Array | None = None  # (b, d)

    @classmethod
    def at(cls, X: Array) -> "Functional":
        """f itself at the rows of X."""
        return cls(X[None], np.ones(1))

    def take(self, rows: Array) -> Self:
        """Some of the m functionals."""
        return dataclasses.replace(self, points=self.points[:, rows])

    def of_kernel(self, index: int) -> Self:
        """The functionals of the GP that has this kernel. The methods below that take a kernel need this form."""
        return self if self.terms is None else dataclasses.replace(self, terms=(self.terms[index],))

    def shares(self, kernel: Kernel) -> list[tuple[Scalar, Kernel]]:
        """Each term of the kernel, with 1 if it is chosen and else 0."""
        return [(1.0 if self.terms is None else self.terms[0][j], term) for j, term in enumerate(kernel.terms)]

    def apply(self, function: Callable[[Array], Array]) -> Array:
        """L applied to a function from inputs of shape (m, d) to values of shape (m, ...)."""
        total = jnp.asarray(sum(weight * function(X) for weight, X in zip(self.weights, self.points)))
        return total if self.reference is None else total - function(self.reference).mean(axis=0)

    def _chosen(self, kernel: Kernel, X: Array, Z: Array) -> Array:
        return jnp.asarray(sum(share * term.cross(X, Z) for share, term in self.shares(kernel)))

    def cross(self, kernel: Kernel, Z: Array) -> Array:
        """The prior covariance of Lf with f at other rows Z, shape (m, len(Z))."""
        return self.apply(lambda X: self._chosen(kernel, X, Z))

    def covariance(self, kernel: Kernel, other: "Functional") -> Array:
        """The prior covariance with other functionals of the same terms. It lacks white noise, as `cross` does."""
        return self.apply(lambda X: other.cross(kernel, X).T)

    def variance(self, kernel: Kernel) -> Array:
        """The prior variance of Lf, shape (m,)."""

        def diagonal(X: Array) -> Array:
            return jnp.asarray(sum(share * term.diagonal(X) for share, term in self.shares(kernel)))

        if len(self.points) == 1 and self.reference is None:
            return self.weights[0] ** 2 * diagonal(self.points[0])

        def row(points: Array) -> Array:
            own = dataclasses.replace(self, points=points[:, None])
            white = diagonal(points) - jnp.diagonal(self._chosen(kernel, points, points))
            return own.covariance(kernel, own)[0, 0] + self.weights**2 @ white

        return jax.vmap(row, in_axes=1)(self.points)


class Remainder(Protocol):
    """The part of a posterior over m functionals that is too large to hold as a matrix."""

    def prior_variance(self) -> Array:
        """That of the functionals, which sets the size of rounding errors, shape (m,)."""

    def variance(self) -> Array:
        """The diagonal of its covariance, shape (m,)."""

    def columns(self, rows: Array) -> Array:
        """The covariance of all m with those numbered `rows`, shape (m, len(rows))."""


class Unexplained(eqx.Module):
    """The `Remainder` whose covariance is the prior's less EEᵀ."""

    kernel: Kernel
    functional: Functional
    explained: Array  # E, shape (m, r)

    def prior_variance(self) -> Array:
        return self.functional.variance(self.kernel)

    def variance(self) -> Array:
        return jnp.maximum(self.prior_variance() - jnp.sum(self.explained**2, axis=1), 0.0)

    def columns(self, rows: Array) -> Array:
        prior = self.functional.covariance(self.kernel, self.functional.take(rows))
        cross = prior - self.explained @ self.explained[rows].T
        return jnp.where(jnp.arange(len(cross))[:, None] == rows, self.variance()[:, None], cross)


class Conditional(eqx.Module):
    """A Gaussian over m functionals of C outputs: mean + loadings @ N(0, I) + an independent remainder an output."""

    mean: Array  # (m, C)
    loadings: Array | None = None  # (m, C, k)
    remainders: tuple[Remainder, ...] = ()  # none, or C

    def covariance(self) -> Array:
        """The covariance of each row's outputs, shape (m, C, C)."""
        m, C = self.mean.shape
        total = jnp.zeros((m, C, C))
        if self.loadings is not None:
            total += row_covariance(self.loadings)
        if self.remainders:
            total += jnp.stack([remainder.variance() for remainder in self.remainders], axis=1)[:, None] * jnp.eye(C)
        return total


def row_covariance(loadings: Array) -> Array:
    """VVᵀ for each row's V, from shape (m, C, k) to (m, C, C)."""
    if loadings.shape[1] == 1:
        return jnp.sum(loadings**2, axis=2)[:, None]
    return jnp.einsum("mak,mbk->mab", loadings, loadings)
