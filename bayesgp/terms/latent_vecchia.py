"""Vecchia's approximation of t itself, which serves any noise. Datta, Banerjee, Finley & Gelfand (2016).

The distinct points are put in order along one axis, and the rough terms g at each are conditioned on near points a
short way back. So Ug is standard normal for a sparse U, and the posterior precision UᵀU + W is banded. The other terms
are a dense border.
"""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.kernels import Kernel, White
from bayesgp.kernels.base import with_diagonal
from bayesgp.kernels.stationary import Stationary
from bayesgp.linalg import AxisSites, LatentPoint, SitePosterior, Sites, algebra
from bayesgp.linalg.banded import Bidiagonal, band_places
from bayesgp.linalg.compiled import Recursive
from bayesgp.linalg.functional import Conditional, Functional, Together, Unexplained
from bayesgp.linalg.roots import ArrowRoot
from bayesgp.terms.base import RecursiveRepresentation, Representation
from bayesgp.terms.inducing import InducingTerm, exact_at
from bayesgp.terms.neighbours import KrigingError, distance_scale, kriged, neighbours_in_band
from bayesgp.terms.selection import Allowance, inducing_rows
from bayesgp.terms.structure import distinct_for, sum_of
from bayesgp.utilities.arrays import Array, Latents, RowMatrices, in_turn, static
from bayesgp.utilities.errors import UnsupportedError

JITTER = 1e-8  # a precision matrix squares the condition number of its factor, so this exceeds a dense matrix's
MOST_BORDER = 1000  # inducing points


class _Whitening(NamedTuple):
    """U, with rows added to fill its last block."""

    members: Array  # each row's neighbours and then itself, (N, k + 1)
    entries: Array  # (N, k + 1)
    matrix: Bidiagonal

    def times(self, x: Array) -> Array:
        def add(j: Array, total: Array) -> Array:
            return total + (self.entries[:, j] * x[self.members[:, j]].T).T

        return jax.lax.fori_loop(0, self.members.shape[1], add, jnp.zeros_like(x))

    @property
    def log_det(self) -> Array:
        return jnp.sum(jnp.log(self.entries[:, -1]))

    def pairs(self) -> tuple[tuple[Array, Array, Array], Array, Array]:
        """Each pair of a row's members: its place in the band, the product of its entries, and whether it is one."""
        first, second = np.tril_indices(self.members.shape[1])
        a, b = self.members[:, first], self.members[:, second]
        places = band_places(jnp.maximum(a, b), jnp.minimum(a, b), self.matrix.below.shape[1])
        return places, self.entries[:, first] * self.entries[:, second], first == second


class _BandRoot(NamedTuple):
    """R = U⁻ᵀS, where SSᵀ = UᵀU + W."""

    U: _Whitening
    S: Bidiagonal

    @property
    def log_det(self) -> Array:
        return self.S.log_det - self.U.log_det

    def forward(self, x: Array) -> Array:
        return self.S.forward(self.U.matrix.transposed_times(x))

    def backward(self, x: Array) -> Array:
        return self.U.times(self.S.backward(x))

    def transposed_times(self, x: Array) -> Array:
        return self.S.transposed_times(self.U.matrix.forward(x))


class SparsePrecision(Recursive):
    """f = g + Bw. The weights are Ug and then w."""

    approx: "LatentVecchia"
    rough: Kernel
    points: Array  # the distinct inputs of g, in order
    U: _Whitening
    precision: Bidiagonal  # the lower half of UᵀU
    border: InducingTerm
    B: Array  # (n, t)
    variance: Array  # that of the border's terms at each row, of which B may miss some
    terms: tuple[tuple[int, ...], tuple[int, ...]] = static()  # the numbers of g's, and of the border's

    @property
    def rank(self) -> int:
        return len(self.U.members) + self.B.shape[1]

    def _merged(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.approx.place, len(self.U.members))

    def project(self, v: Latents) -> Array:
        return jnp.concatenate([self.U.matrix.backward(self._merged(v[:, 0])), v[:, 0] @ self.B])[None]

    def latent(self, weights: Array) -> LatentPoint:
        u, w = jnp.split(weights[0], [len(self.U.members)])
        return LatentPoint((self.U.matrix.forward(u)[self.approx.place] + self.B @ w)[:, None], weights, weights)

    def _kriged(self, functional: Functional) -> KrigingError:
        variance = algebra.jittered(self.rough.diagonal(self.points), JITTER)
        functional, approx = functional.of_terms(self.terms[0]), self.approx
        return kriged(self.rough, functional, self.points, variance, approx.scale, 2 * approx.neighbours)

    def features(self, functional: Functional) -> list[Array]:
        error = self._kriged(functional)
        m = len(error.near)
        weights = jnp.zeros((len(self.U.members), m)).at[error.near, jnp.arange(m)[:, None]].add(error.weights)
        border = self.border.features(functional.of_terms(self.terms[1]))
        return [jnp.concatenate([self.U.matrix.backward(weights).T, border], axis=1)]

    def given(self, weights: Array, functional: Functional, features: Any = None) -> Conditional:
        u, w = jnp.split(weights[0], [len(self.U.members)])
        error, of_border = self._kriged(functional), functional.of_terms(self.terms[1])
        features = self.border.features(of_border)
        mean = jnp.sum(error.weights * self.U.matrix.forward(u)[error.near], axis=1) + features @ w
        return Conditional(
            mean[:, None], None, (Together(error, Unexplained(self.border.kernel, of_border, features)),)
        )

    def factorise(self, sites: Sites | AxisSites) -> tuple[ArrowRoot, Array]:
        sites = sites if isinstance(sites, Sites) else sites.joined()
        W, (below, diagonal) = sites.precision[:, 0], self.precision
        added = self._merged(W).reshape(len(below), -1, 1) * jnp.eye(below.shape[1])
        S = Bidiagonal(below, diagonal + added).cholesky()
        border = jnp.eye(self.B.shape[1]) + (W * self.B).T @ self.B
        return ArrowRoot.of(_BandRoot(self.U, S), S.forward(self._merged(W * self.B)), border), self.project(
            sites.shift
        )

    def _through_border(self, root: ArrowRoot) -> tuple[Array, Array]:
        """The loadings of g and of f on the border's white noise, shapes (N, t) and (n, t)."""
        of_g = -algebra.forward(root.border, root.large.S.backward(root.cross).T).T
        return of_g, of_g[self.approx.place] + algebra.forward(root.border, self.B.T).T

    def marginals(self, posterior: SitePosterior) -> RowMatrices:
        root = posterior.root
        band, place = root.large.S.selected_inverse(), self.approx.place
        variance = band[band_places(place, place, band.shape[1])] + jnp.sum(self._through_border(root)[1] ** 2, axis=1)
        return variance[:, None, None]

    def moving_log_det(self, held: SitePosterior, sites: Sites) -> Array:
        """Half the trace of the posterior covariance of (g, w) times their precision, less log det U."""
        prior: Any = held.covariance
        of_g, of_f = prior._through_border(held.root)
        places, products, is_single = self.U.pairs()
        banded = jnp.sum(held.root.large.S.selected_inverse()[places] * products * np.where(is_single, 0.5, 1.0))
        with_border = algebra.backward(held.root.border, of_f.T).T  # the covariance of f with w
        moved = jnp.sum(sites.precision[:, 0] * with_border * self.B)
        return banded + 0.5 * jnp.sum(self.U.times(of_g) ** 2) + moved - self.U.log_det

    def errors(self, rows: Array) -> Latents:
        return jnp.abs(self.variance[rows] - jnp.sum(self.B[rows] ** 2, axis=1))[:, None]


def _whitening(kernel: Kernel, points: Array, earlier: Array, size: int) -> _Whitening:
    def row(members: Array) -> Array:
        real, X = members >= 0, points[members]
        block = jnp.where(real[:, None] & real, kernel.cross(X, X), 0.0)
        L = algebra.cholesky(with_diagonal(block, algebra.jittered(kernel.diagonal(X), JITTER)))
        return algebra.backward(L, jnp.zeros(len(members)).at[-1].set(1.0))

    padding = -len(points) % size
    members = jnp.column_stack([earlier, jnp.arange(len(points))])
    entries = jnp.concatenate([in_turn(row, members), jnp.zeros((padding, members.shape[1])).at[:, -1].set(1.0)])
    rows = jnp.arange(len(entries))[:, None]
    members = jnp.pad(members, ((0, padding), (0, 0)), constant_values=-1)
    members = jnp.where(members < 0, rows, members)
    band = jnp.zeros((len(rows) // size, size, 2 * size)).at[band_places(rows, members, size)].add(entries)
    return _Whitening(members, entries, Bidiagonal.of(band))


class LatentVecchia(RecursiveRepresentation):
    """What `Vecchia` becomes under noise that is not normal, for one output."""

    local = True
    starts_on_subset = True
    resolution = "neighbours"

    neighbours: int = eqx.field(static=True)
    rough: tuple[int, ...] = eqx.field(static=True, default=())  # the numbers of g's terms
    inducing: Any = None  # row numbers, for the other terms
    band: int = eqx.field(static=True, default=0)  # how far back in the order a neighbour may lie
    first: Any = None  # a row for each distinct point, in order, (N,)
    place: Any = None  # each row's point, (n,)
    earlier: Any = None  # each point's neighbours, padded with -1, (N, neighbours)
    scale: Any = None  # what multiplies each column before distances are taken

    def _with_border(self, kernel: Kernel, X: np.ndarray) -> Self:
        """Every term that has finitely many features goes to the border."""
        is_rough = [any(isinstance(leaf, Stationary | White) for leaf in term.leaves) for term in kernel.terms]
        rough = tuple(j for j, flag in enumerate(is_rough) if flag)
        others = sum_of(kernel, [j for j, flag in enumerate(is_rough) if not flag])
        inducing = inducing_rows([others], X, np.ones(len(X)), Allowance(MOST_BORDER))
        if inducing is None:
            raise UnsupportedError(
                f"Beside Vecchia, the coefficients and group effects may number {MOST_BORDER:,}. Leave out approx=."
            )
        return type(self)(self.neighbours, rough, inducing)

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        own = self._with_border(kernel, X) if self.inducing is None else self
        rough = sum_of(kernel, own.rough)
        scale = distance_scale(rough, X.shape[1])
        first, place = distinct_for([rough], X)
        order, earlier, band = neighbours_in_band((X[first] - X[0]) * scale, min(self.neighbours, len(first) - 1))
        place = np.argsort(order)[place]
        inducing = own.inducing if len(own.inducing) else first[:1]
        return type(self)(self.neighbours, own.rough, inducing, band, first[order], place, earlier, scale)

    def covariance(self, kernel: Kernel, X: Array) -> SparsePrecision:
        own = jax.tree.map(jnp.asarray, self)
        others = tuple(j for j in range(len(kernel.terms)) if j not in own.rough)
        rough, border = sum_of(kernel, own.rough), exact_at(sum_of(kernel, others), X[own.inducing])
        U = _whitening(rough, X[own.first], own.earlier, own.band)
        places, products, _ = U.pairs()
        precision = Bidiagonal.of(jnp.zeros((len(U.matrix.below), own.band, 2 * own.band)).at[places].add(products))
        B, variance = border.features(Functional.at(X)), border.kernel.diagonal(X)
        return SparsePrecision(own, rough, X[own.first], U, precision, border, B, variance, (own.rough, others))

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return len(self.first) + -len(self.first) % self.band + len(self.inducing)

    def width(self, rank: int) -> int:
        return self.band + len(self.inducing)

    @property
    def separates_terms(self) -> bool:  # type: ignore[override]
        """Between two rough terms only a new row's neighbours would decide."""
        return len(self.rough) == 1

    def doubled(self) -> Representation:
        return type(self)(2 * self.neighbours, self.rough, self.inducing)

    def describe(self, kernel: Kernel, X: Array) -> list[str]:
        border = f"basis ({len(self.inducing)} inducing points in all)"
        return [repr(self) if j in self.rough else border for j in range(len(kernel.terms))]

    def __repr__(self) -> str:
        return f"Vecchia(neighbours={self.neighbours})"
