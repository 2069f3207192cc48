"""Linear functionals of a GP, and their Gaussian posterior. Rasmussen & Williams (2006), section 9.4."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import jax
import numpy as np
from scipy import sparse

from bayesgp.kernels import Kernel
from bayesgp.utilities.arrays import Array, Tree, namespace, on_host

PAIRS = 32  # rows whose whole matrix is computed on the host, for the sake of its diagonal


class Functional(Tree):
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
        return namespace(shares, self.points).broadcast_to(shares, (*self.points.shape[:2], shares.shape[-1]))

    def take(self, rows: Array) -> Self:
        """Some of the m functionals."""
        terms = None if self.terms is None else tuple(self._in_full(shares)[:, rows] for shares in self.terms)
        return self.replace(points=self.points[:, rows], terms=terms)

    def of_kernel(self, index: int) -> Self:
        """The functionals of the GP that has this kernel. The methods below need this form."""
        return self if self.terms is None else self.replace(terms=(self.terms[index],))

    def of_terms(self, terms: Sequence[int]) -> Self:
        """The functionals of the sum of some of the kernel's terms."""
        if self.terms is None or not terms:
            return self.replace(terms=None)
        return self.replace(terms=(self.terms[0][..., np.array(terms)],))

    def _shares(self, term: int) -> Array:
        """Those of one term, shape (k, m)."""
        return np.ones((len(self.points), 1)) if self.terms is None else self._in_full(self.terms[0])[:, :, term]

    def _points_with(self, shares: Array) -> Sequence[int]:
        """The points that count. The host can see which have no share, and skips them but for one."""
        every = range(len(self.points))
        return [k for k in every if shares[k].any()] or [0] if on_host(shares) else every

    def apply(self, function: Callable[[Array], Array], term: int) -> Array:
        """What L does to one term, done to a function from inputs of shape (m, d) to values of shape (m, ...)."""

        def weighted(shares: Array, values: Array) -> Array:
            if self.terms is None:
                return values
            shares = shares.reshape(-1, *[1] * (values.ndim - 1))
            return _share_of(shares, values)

        shares = self._shares(term)
        parts = [self.weights[k] * weighted(shares[k], function(self.points[k])) for k in self._points_with(shares)]
        if self.reference is not None:
            parts.append(-weighted(shares[0], function(self.reference).mean(axis=0, keepdims=True)))
        return sum(parts[1:], parts[0])

    def apply_sparse(self, function: Callable[[np.ndarray], sparse.csr_array], term: int) -> sparse.csr_array:
        """On the host: `apply`, for a function whose values are the rows of a sparse matrix."""
        shares, parts = np.broadcast_to(self._shares(term), self.points.shape[:2]), []
        for k in self._points_with(shares):
            rows = np.flatnonzero(shares[k])
            scatter = (self.weights[k] * shares[k, rows], rows, np.arange(len(rows) + 1))
            parts.append(sparse.csc_array(scatter, (shares.shape[1], len(rows))) @ function(self.points[k][rows]))  # type: ignore[arg-type]
        if self.reference is not None and shares[0].any():
            mean = function(np.asarray(self.reference)).mean(axis=0)
            parts.append(-sparse.csr_array(shares[0][:, None]) @ sparse.csr_array(mean[None]))
        return sparse.csr_array(sum(parts[1:], parts[0]))

    def _cross(self, term: Kernel, j: int, Z: Array) -> Array:
        return self.apply(lambda X: term.cross(X, Z), j)

    def cross(self, kernel: Kernel, Z: Array) -> Array:
        """The prior covariance of Lf with f at other rows Z, shape (m, len(Z))."""
        first, *others = (self._cross(term, j, Z) for j, term in enumerate(kernel.terms))
        return sum(others, first)

    def covariance(self, kernel: Kernel, other: "Functional") -> Array:
        """The prior covariance with other functionals. It lacks white noise, as `cross` does."""

        def term(j: int) -> Array:
            return self.apply(lambda X: other._cross(kernel.terms[j], j, X).T, j)

        return sum(map(term, range(1, len(kernel.terms))), term(0))

    def variance(self, kernel: Kernel) -> Array:
        """The prior variance of Lf, shape (m,)."""
        first, *others = (self._variance(term, self._shares(j)) for j, term in enumerate(kernel.terms))
        return sum(others, first)

    def _variance(self, term: Kernel, shares: Array) -> Array:
        points, reference, counting = self.points, self.reference, self._points_with(shares)
        factors = self.weights[:, None] * shares
        parts = [_share_of(factors[k] ** 2, term.diagonal(points[k])) for k in counting]
        for k, other in itertools.combinations(counting, 2):
            parts.append(_share_of(2 * factors[k] * factors[other], _paired(term, points[k], points[other])))
        if reference is not None and not (on_host(shares) and not shares[0].any()):
            parts.append(_share_of(shares[0] ** 2, term.cross(reference, reference).mean()))
            for k in counting:
                parts.append(_share_of(-2 * shares[0] * factors[k], term.cross(points[k], reference).mean(axis=1)))
        return sum(parts[1:], parts[0])


def _share_of(shares: Array, values: Array) -> Array:
    """Their product. A term need not be defined where it has no share."""
    return namespace(shares, values).where(shares == 0, 0.0, shares * values)


def _paired(term: Kernel, X: Array, Z: Array) -> Array:
    """k(x_i, z_i) for each i."""
    if not on_host(X, Z):
        return jax.vmap(lambda x, z: term.cross(x[None], z[None])[0, 0])(X, Z)
    starts = range(0, len(X), PAIRS)
    return np.concatenate([term.cross(X[i : i + PAIRS], Z[i : i + PAIRS]).diagonal() for i in starts])


class Remainder(Protocol):
    """The part of a posterior over m functionals that is too large to hold as a matrix."""

    def prior_variance(self) -> Array:
        """That of the functionals, which sets the size of rounding errors, shape (m,)."""

    def variance(self) -> Array:
        """The diagonal of its covariance, shape (m,)."""

    def columns(self, rows: Array) -> Array:
        """The covariance of all m with those numbered `rows`, shape (m, len(rows))."""


class Unexplained(Tree):
    """The `Remainder` whose covariance is the prior's less EEᵀ."""

    kernel: Kernel
    functional: Functional
    explained: Any  # E, shape (m, r), which may be sparse

    def prior_variance(self) -> Array:
        return self.functional.variance(self.kernel)

    def variance(self) -> Array:
        left = self.prior_variance() - (self.explained**2).sum(axis=1)
        return namespace(left).maximum(left, 0.0)

    def columns(self, rows: Array) -> Array:
        prior = self.functional.covariance(self.kernel, self.functional.take(rows))
        cross = prior - self.explained @ self.explained[rows].T
        xp = namespace(cross)
        return xp.where(xp.arange(len(cross))[:, None] == rows, self.variance()[:, None], cross)


class Together(Tree):
    """The sum of two independent `Remainder`s."""

    first: Remainder
    second: Remainder

    def prior_variance(self) -> Array:
        return self.first.prior_variance() + self.second.prior_variance()

    def variance(self) -> Array:
        return self.first.variance() + self.second.variance()

    def columns(self, rows: Array) -> Array:
        return self.first.columns(rows) + self.second.columns(rows)


class Conditional(Tree):
    """A Gaussian over m functionals of C outputs: mean + loadings @ N(0, I) + an independent remainder an output."""

    mean: Array  # (m, C)
    loadings: Array | None = None  # (m, C, k)
    remainders: tuple[Remainder, ...] = ()  # none, or C

    def covariance(self) -> Array:
        """The covariance of each row's outputs, shape (m, C, C)."""
        m, C = self.mean.shape
        xp = namespace(self.mean)
        total = xp.zeros((m, C, C))
        if self.loadings is not None:
            total += row_covariance(self.loadings)
        if self.remainders:
            total += xp.stack([remainder.variance() for remainder in self.remainders], axis=1)[:, None] * xp.eye(C)
        return total


def row_covariance(loadings: Array) -> Array:
    """VVᵀ for each row's V, from shape (m, C, k) to (m, C, C)."""
    if loadings.shape[1] > 1:
        return loadings @ loadings.mT
    squares = np.vecdot(loadings, loadings) if on_host(loadings) else (loadings**2).sum(axis=2)
    return squares[:, None]
