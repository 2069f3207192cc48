"""Matérn kernels in one column as a linear state-space model. Hartikainen & Särkkä (2010).

Each term is a Matérn factor, if it has one, times features of its other factors. So a season, a coefficient or a smooth
term only adds states, and eliminating those is the Schur complement of a dense border.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bayesgp.kernels import Constant, Kernel, Laplacian, Matern32, Matern52, White
from bayesgp.kernels.smooths import Autoregressive
from bayesgp.kernels.stationary import Stationary
from bayesgp.linalg import AxisSites, ExactPosterior, ExactSites, LatentPoint, SitePosterior, Sites, algebra
from bayesgp.linalg.compiled import Recursive
from bayesgp.linalg.factored import FactoredRegression
from bayesgp.linalg.functional import Conditional, Functional, Remainder, Unexplained
from bayesgp.linalg.state_space import Quasiseparable
from bayesgp.terms.base import RecursiveRepresentation
from bayesgp.terms.inducing import InducingTerm, exact_at
from bayesgp.terms.structure import factors
from bayesgp.utilities.arrays import Array, Latents, RowMatrices, Tree, static

# k = e⁻ˢ Σ_j c_j sʲ / j!, with s = √(2ν) |x - x'| / lengthscale
COEFFICIENTS: dict[type, tuple[float, ...]] = {Laplacian: (1.0,), Matern32: (1.0, 1.0), Matern52: (1.0, 1.0, 2 / 3)}
COEFFICIENTS[Autoregressive] = (1.0,)  # with its own profile in place of e⁻ˢ


def markov_columns(kernel: Kernel) -> set[int]:
    """The columns in which some term has a Matérn factor of that column alone."""
    found: list[Any] = [each for term in kernel.terms for each in factors(term) if type(each) in COEFFICIENTS]
    return {each.columns[0] for each in found if len(each.columns) == 1}


def markov_split(term: Kernel, column: int) -> tuple[Stationary | None, Kernel]:
    """A term's Matérn factor in a column, and the rest of it, which gets that factor's amplitude."""
    parts: list[Any] = factors(term)
    for k, part in enumerate(parts):
        if type(part) in COEFFICIENTS and part.columns == (column,):
            return part, functools.reduce(operator.mul, parts[:k] + parts[k + 1 :], Constant(part.amplitude))
    return None, term


def is_white(term: Kernel) -> bool:
    """Whether a term adds only to each row's own variance."""
    return any(isinstance(each, White) for each in factors(term))


class MarkovTerm(Tree):
    """One term at the rows in order of time."""

    number: int = static()  # among the kernel's terms
    matern: Stationary | None
    basis: InducingTerm  # of the other factors
    features: Array  # of those at the rows, (n, r)

    def states(self, gaps: Array, count: int) -> tuple[Array, Array, Array]:
        """`left`, `right` and `count` bands of its quasiseparable matrix. T = e⁻ˢ exp(sN), for the shift N."""
        c = np.array([1.0] if self.matern is None else COEFFICIENTS[type(self.matern)])
        s: Array = jnp.zeros_like(gaps)
        if self.matern is not None:
            s = math.sqrt(2 * len(c) - 1) * gaps / jnp.reshape(self.matern.lengthscale, ())
        place = np.tile(np.arange(len(c)), self.features.shape[1])
        repeated = jnp.repeat(self.features, len(c), axis=1)
        decay = self.matern.profile(s**2) if isinstance(self.matern, Autoregressive) else jnp.exp(-s)
        bands = [(decay * s**k / math.factorial(k))[:, None] * (place >= k) for k in range(count)]
        return repeated * c[place], repeated * (place == 0), jnp.stack(bands, axis=1)

    def cross(self, new: Array, X: Array) -> Array:
        """Its covariance between new rows and the training rows X."""
        rest = self.basis.features(Functional.at(new)) @ self.features.T
        if self.matern is None:
            return rest
        return rest * self.matern.formula(self.matern.select(new), self.matern.select(X))


class _MarkovRoot(NamedTuple):
    """R = Mᵀ."""

    M: Quasiseparable

    @property
    def log_det(self) -> Array:
        return jnp.sum(jnp.log(self.M.diagonal))

    def forward(self, x: Array) -> Array:
        return self.M.transposed_solve(x)

    def backward(self, x: Array) -> Array:
        return self.M.solve(x)

    def transposed_times(self, x: Array) -> Array:
        return self.M.times(x)


class MarkovCovariance(Recursive):
    """Φ is the Cholesky factor of K with the rows in order of time."""

    kernel: Kernel
    X: Array  # in that order
    order: Array
    inverse: Array  # each row's place in that order
    terms: tuple[MarkovTerm, ...]
    matrix: Quasiseparable
    factor: Quasiseparable

    @property
    def rank(self) -> int:
        return len(self.X)

    def project(self, v: Latents) -> Array:
        return self.factor.transposed_times(jnp.asarray(v)[self.order, 0])[None]

    def latent(self, weights: Array) -> LatentPoint:
        return LatentPoint(self.factor.times(weights[0])[self.inverse, None], weights, weights)

    def cross(self, functional: Functional) -> Array:
        """The covariance of the rows with the functionals, shape (n, m)."""
        parts = [functional.apply(functools.partial(term.cross, X=self.X), term.number) for term in self.terms]
        return jnp.asarray(sum(parts)).T

    def features(self, functional: Functional) -> list[Array]:
        return [self.factor.solve(self.cross(functional)).T]

    def remainders(self, functional: Functional, features: list[Array]) -> list[Remainder]:
        return [Unexplained(self.kernel, functional, features[0])]

    def factorise(self, sites: Sites | AxisSites) -> tuple[_MarkovRoot, Array]:
        W, shift = sites if isinstance(sites, Sites) else sites.joined()
        return _MarkovRoot(self.factor.information_factor(jnp.asarray(W)[self.order, 0, 0])), self.project(shift)

    def marginals(self, posterior: SitePosterior) -> RowMatrices:
        return self.factor.variances(posterior.root.M)[self.inverse, None, None]

    def regress(self, sites: ExactSites) -> ExactPosterior:
        residual, variance = (jnp.asarray(each)[self.order] for each in sites)
        noisy = self.matrix._replace(diagonal=self.matrix.diagonal + variance).cholesky()
        return MarkovRegression(sites, self.condition(sites.natural()), noisy, noisy.solve(residual))

    def errors(self, rows: Array) -> Latents:
        places = self.inverse[rows]
        missed = [
            term.basis.kernel.diagonal(self.X[places]) - jnp.sum(term.features[places] ** 2, axis=1)
            for term in self.terms
        ]
        return jnp.abs(sum(missed))[:, None]


class MarkovRegression(FactoredRegression):
    """The evidence and predictions need only the Kalman filter."""

    noisy: Quasiseparable  # the Cholesky factor of K + D
    white: Array  # its solve of the residuals

    @property
    def log_normaliser(self) -> Array:
        return -jnp.sum(0.5 * (self.white**2 + algebra.LOG_2PI) + jnp.log(self.noisy.diagonal))

    def functional(self, functional: Functional) -> Conditional:
        prior: Any = self.weights.covariance
        explained = self.noisy.solve(prior.cross(functional)).T
        return Conditional((explained @ self.white)[:, None], None, (Unexplained(prior.kernel, functional, explained),))


class StateSpace(RecursiveRepresentation):
    """Exact in the Matérn factors, for one output. A fit chooses it; users do not."""

    local = True
    approximates = False

    column: int = eqx.field(static=True)  # the time
    states: int = eqx.field(static=True)  # d
    order: Array  # of the rows in time
    inducing: tuple[Array, ...]  # row numbers, for the other factors of each term; none for a white or a null term

    @classmethod
    def of(cls, kernel: Kernel, X: np.ndarray, column: int, inducing: Sequence[np.ndarray]) -> Self:
        """With the rows put in order, and the states counted."""
        sizes = [len(COEFFICIENTS.get(type(markov_split(term, column)[0]), [1])) for term in kernel.terms]
        states = sum(size * len(each) for size, each in zip(sizes, inducing))
        return cls(column, states, np.argsort(X[:, column], kind="stable"), tuple(inducing))

    def covariance(self, kernel: Kernel, X: Array) -> MarkovCovariance:
        order, terms = jnp.asarray(self.order), []
        ordered = X[order]
        for j, inducing in enumerate(self.inducing):
            if len(inducing):
                matern, rest = markov_split(kernel.terms[j], self.column)
                basis = exact_at(rest, X[inducing])
                terms.append(MarkovTerm(j, matern, basis, basis.features(Functional.at(ordered))))
        gaps = jnp.diff(ordered[:, self.column], append=ordered[-1, self.column])
        count = max(len(COEFFICIENTS.get(type(term.matern), [1])) for term in terms)
        left, right, bands = (jnp.concatenate(each, axis=-1) for each in zip(*(t.states(gaps, count) for t in terms)))
        white = sum(term.diagonal(ordered) for term in kernel.terms if is_white(term))
        matrix = Quasiseparable(jnp.sum(left * right, axis=1) + white, left, right, bands)
        factor = matrix._replace(diagonal=algebra.jittered(matrix.diagonal)).cholesky()
        inverse = jnp.zeros_like(order).at[order].set(jnp.arange(len(X)))
        return MarkovCovariance(kernel, ordered, order, inverse, tuple(terms), matrix, factor)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return len(X)

    def width(self, rank: int) -> int:
        return self.states

    def move_work(self, n: int, rank: int) -> float:
        return n * (100 * self.states**2 + 2000)  # a recursion runs far below the speed of a matrix product

    def describe(self, kernel: Kernel, X: Array) -> list[str]:
        markov = [markov_split(term, self.column)[0] is not None or is_white(term) for term in kernel.terms]
        return [
            f"state space ({self.states} states in all)" if is_markov else f"basis ({len(inducing)} of those states)"
            for is_markov, inducing in zip(markov, self.inducing)
        ]

    def __repr__(self) -> str:
        return f"StateSpace({self.states} states)"
