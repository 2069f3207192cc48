"""Linear functionals of a GP, and their Gaussian posterior. Rasmussen & Williams (2006), section 9.4."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.kernels import Kernel
from bayesgp.utilities.arrays import Array


class Functional(eqx.Module):
    """m linear functionals of each output, whose f is the sum of one GP g_j for each term of its kernel.

    (Lf)_i = Σ_j [Σ_k weights_k shares_kij g_j(points_ki) - shares_0ij mean_b g_j(reference_b)]. One point a row gives a
    prediction, or with `terms` a component of it. Two points give a difference, a slope or a coefficient, and a
    reference centres a component.
    """

    points: Array  # inputs of the GP, (k, m, d)
    weights: Array  # (k,)
    terms: tuple[Array, ...] | None = None  # each kernel's shares, which broadcast to (k, m, terms); None is all 1
    reference: Array | None = None  # (b, d)

    @classmethod
    def at(cls, X: Array) -> "Functional":
        """f itself at the rows of X."""
        return cls(X[None], np.ones(1))

    def _in_full(self, shares: Array) -> Array:
        return jnp.broadcast_to(shares, (*self.points.shape[:2], shares.shape[-1]))

    def take(self, rows: Array) -> Self:
        """Some of the m functionals."""
        terms = None if self.terms is None else tuple(self._in_full(shares)[:, rows] for shares in self.terms)
        return dataclasses.replace(self, points=self.points[:, rows], terms=terms)

    def of_kernel(self, index: int) -> Self:
        """The functionals of the GP that has this kernel. The methods below need this form."""
        return self if self.terms is None else dataclasses.replace(self, terms=(self.terms[index],))

    def of_terms(self, terms: Sequence[int]) -> Self:
        """The functionals of the sum of some of the kernel's terms."""
        if self.terms is None or not terms:
            return dataclasses.replace(self, terms=None)
        return dataclasses.replace(self, terms=(self.terms[0][..., np.array(terms)],))

    def _shares(self, term: int) -> Array:
        """Those of one term, shape (k, m)."""
        return np.ones((len(self.points), 1)) if self.terms is None else self._in_full(self.terms[0])[:, :, term]

    def apply(self, function: Callable[[Array], Array], term: int) -> Array:
        """What L does to one term, done to a function from inputs of shape (m, d) to values of shape (m, ...)."""

        def weighted(shares: Array, values: Array) -> Array:
            if self.terms is None:
                return values
            shares = shares.reshape(-1, *[1] * (values.ndim - 1))
            return jnp.where(shares == 0, 0.0, shares * values)  # a term need not be defined where it has no share

        shares = self._shares(term)
        parts = [weight * weighted(own, function(X)) for weight, own, X in zip(self.weights, shares, self.points)]
        if self.reference is not None:
            parts.append(-weighted(shares[0], function(self.reference).mean(axis=0, keepdims=True)))
        return jnp.asarray(sum(parts))

    def _cross(self, kernel: Kernel, term: int, Z: Array) -> Array:
        return self.apply(lambda X: kernel.terms[term].cross(X, Z), term)

    def cross(self, kernel: Kernel, Z: Array) -> Array:
        """The prior covariance of Lf with f at other rows Z, shape (m, len(Z))."""
        return jnp.asarray(sum(self._cross(kernel, j, Z) for j in range(len(kernel.terms))))

    def covariance(self, kernel: Kernel, other: "Functional") -> Array:
        """The prior covariance with other functionals. It lacks white noise, as `cross` does."""

        def term(j: int) -> Array:
            return self.apply(lambda X: other._cross(kernel, j, X).T, j)

        return jnp.asarray(sum(map(term, range(len(kernel.terms)))))

    def variance(self, kernel: Kernel) -> Array:
        """The prior variance of Lf, shape (m,)."""
        if len(self.points) == 1 and self.reference is None:
            factors = [self.weights[0] * self._shares(j)[0] for j in range(len(kernel.terms))]
            return jnp.asarray(sum(w**2 * term.diagonal(self.points[0]) for w, term in zip(factors, kernel.terms)))

        def row(i: Array) -> Array:
            own = self.take(i[None])
            points = own.points[:, 0]
            total = own.covariance(kernel, own)[0, 0]
            for j, term in enumerate(kernel.terms):
                white = term.diagonal(points) - jnp.diagonal(term.cross(points, points))
                white = jnp.where(white > 1e-12 * term.diagonal(points), white, 0.0)  # the rest is rounding
                total += (own.weights * own._shares(j)[:, 0]) ** 2 @ white
            return total

        return jax.vmap(row)(jnp.arange(self.points.shape[1]))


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


class Together(eqx.Module):
    """The sum of two independent `Remainder`s."""

    first: Remainder
    second: Remainder

    def prior_variance(self) -> Array:
        return self.first.prior_variance() + self.second.prior_variance()

    def variance(self) -> Array:
        return self.first.variance() + self.second.variance()

    def columns(self, rows: Array) -> Array:
        return self.first.columns(rows) + self.second.columns(rows)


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
