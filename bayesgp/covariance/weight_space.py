"""Covariances of the form K = ΦΦᵀ, so that f = Φu with standard normal weights u.

Given sites, u has precision A = I + ΦᵀWΦ = RRᵀ. Rasmussen & Williams (2006), section 2.1.
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from bayesgp.covariance import algebra
from bayesgp.covariance.algebra import backward, cholesky, forward, log_det
from bayesgp.covariance.base import Covariance, ExactPosterior, LatentPoint, Shortfall, SitePosterior
from bayesgp.covariance.functional import Conditional, Functional, Remainder, Unexplained, row_covariance
from bayesgp.covariance.sites import AxisSites, ExactSites, Sites, each_output
from bayesgp.kernels import Kernel
from bayesgp.utilities.arrays import Array, ByRow, Latents, RowMatrices
from bayesgp.utilities.runtime import with_gradient

BATCH = 4096  # rows of Φ that are held at once under normal noise


class Basis(eqx.Module):
    """The factor Φ of one kernel."""

    kernel: Kernel
    X: Array
    factor: Array  # Φ, (n, r)
    triangular: ClassVar[bool] = False  # whether Φ is square and lower triangular

    @abstractmethod
    def features(self, functional: Functional) -> Array:
        """φ, shape (m, r): given u, the functionals have mean φu."""

    def rows(self, rows: Array) -> Array:
        """Rows of Φ, without forming the others."""
        return self.features(Functional.at(self.X[rows]))

    def remainders(self, functional: Functional, features: Array) -> tuple[Remainder, ...]:
        """What u leaves open of the functionals, if anything."""
        return (Unexplained(self.kernel, functional, features),)

    def reachable(self, rows: Array) -> Array:
        """The variance that a higher rank would give these rows."""
        return self.kernel.diagonal(self.X[rows])

    def pullback(self, left: ByRow, right: ByRow, solved: Callable[[], Array], inverse: Callable[[], Array]) -> Array:
        """A scalar whose gradient in the hyperparameters is that of ⟨G, K⟩, G = ½(left rightᵀ - Q) held fixed.

        Q is (K + W⁻¹)⁻¹. `inverse()` gives its lower triangle and `solved()` gives QΦ; a subclass calls the cheaper.
        """
        factor = jax.lax.stop_gradient(self.factor)
        cotangent = 0.5 * (left[:, None] * (right @ factor) + right[:, None] * (left @ factor)) - solved()
        return jnp.sum(self.factor * jax.lax.stop_gradient(cotangent))


def expand(factors: Sequence[Array], u: Array) -> Latents:
    """f = Φu, from shape (C, r) to (n, C). The outputs share one factor, or have one each."""
    if len(factors) < len(u):
        return factors[0] @ u.T
    return jnp.stack([factor @ part for factor, part in zip(factors, u)], axis=1)


class WeightSpace(Covariance):
    """One basis for all outputs, or one for each. Time and memory are linear in n at a given rank."""

    bases: tuple[Basis, ...]
    outputs: int = eqx.field(static=True)

    @property
    def factors(self) -> list[Array]:
        return [basis.factor for basis in self.bases]

    def project(self, v: Latents) -> Array:
        """Φᵀv, shape (C, r)."""
        if len(self.bases) < self.outputs:
            return v.T @ self.factors[0]
        return jnp.stack([part @ factor for factor, part in zip(self.factors, v.T)])

    def latent(self, weights: Array) -> LatentPoint:
        return LatentPoint(expand(self.factors, weights), weights, weights)

    def times(self, v: Latents) -> Latents:
        return expand(self.factors, self.project(v))

    def features(self, functional: Functional) -> list[Array]:
        """φ of each basis."""
        return [basis.features(functional.of_kernel(k)) for k, basis in enumerate(self.bases)]

    def given(self, weights: Array, functional: Functional) -> Conditional:
        features, remainders = self.features(functional), list[Remainder]()
        for k, basis in enumerate(self.bases):
            remainders += basis.remainders(functional.of_kernel(k), features[k])
        each = each_output(remainders, self.outputs) if remainders else []
        return Conditional(expand(features, weights), None, tuple(each))

    def _gram(self, a: int, b: int, precision: ByRow) -> Array:
        """Block (a, b) of ΦᵀWΦ. Of a diagonal block, only the lower triangle is sure to be filled."""
        bases = each_output(self.bases, self.outputs)
        if a == b and bases[a].triangular:
            return algebra.lower_gram(bases[a].factor, precision)
        return algebra.transposed_times(bases[a].factor * precision[:, None], bases[b].factor)

    def combine(self, sites: Sites | AxisSites) -> "WeightPosterior":
        C, r = self.outputs, self.factors[0].shape[1]
        if isinstance(sites, Sites):
            W = sites.precision
            lower = [
                [self._gram(a, b, W[:, a, b]) if b <= a else jnp.zeros((r, r)) for b in range(C)] for a in range(C)
            ]
            grams: list[Array] = [jnp.block(lower)]
            shift, rotation = sites.shift, None
        else:
            grams = [self._gram(a, a, precision) for a, precision in enumerate(sites.precisions)]
            flat = [jnp.zeros(len(self.factors[0]))] * (C - len(grams))
            shift = jnp.stack([*sites.shifts, *flat], axis=1)
            rotation = sites.rotation if C > 1 else None
        roots = tuple(cholesky(gram + jnp.eye(len(gram))) for gram in grams)
        return WeightPosterior(self, roots, _by_block(forward, roots, self.project(shift).ravel()), rotation)

    def regress(self, sites: ExactSites) -> ExactPosterior:
        def batch(rows: Array, real: Array) -> tuple[Array, Array]:
            scale = real / jnp.sqrt(sites.variance[rows])
            scaled = self.bases[0].rows(rows) * scale[:, None]
            return algebra.gram(scaled), (sites.residual[rows] * scale) @ scaled

        gram, projected = algebra.sum_over_rows(batch, len(sites.residual), BATCH)
        A = jnp.eye(len(gram)) + gram
        root = cholesky(jax.lax.stop_gradient(A))
        return WeightRegression(sites, A, projected, WeightPosterior(self, (root,), forward(root, projected), None))

    def shortfall(self, rows: Array, curvature: Latents) -> Shortfall:
        def output(basis: Basis, W: Array) -> Array:
            Φ, whole = basis.rows(rows), basis.kernel.diagonal(basis.X[rows])
            held, r = jnp.sum(Φ**2, axis=1), Φ.shape[1]
            lacking = jnp.maximum(basis.reachable(rows) - held, 0.0)
            gram = len(basis.X) / len(rows) * (Φ * W[:, None]).T @ Φ
            free = jnp.trace(jnp.linalg.inv(jnp.eye(r) + gram))
            missed = jnp.abs(whole - held).sum() / whole.sum()
            return jnp.stack([missed, lacking.sum() / whole.sum(), jnp.mean(lacking * W), 1 - free / r])

        each = list(map(output, each_output(self.bases, self.outputs), curvature.T))
        return Shortfall(*jnp.max(jnp.stack(each), axis=0))


def _by_block(operation: Callable[[Array, Array], Array], roots: Sequence[Array], x: Array) -> Array:
    """Apply a block-diagonal operation along the first axis of x. Beyond the last block it is the identity."""
    parts, start = [], 0
    for root in roots:
        parts.append(operation(root, x[start : start + len(root)]))
        start += len(root)
    return jnp.concatenate([*parts, x[start:]])


class WeightPosterior(SitePosterior):
    """u = Q R⁻ᵀ (offset + z) for standard normal z, where Q rotates the outputs and R is block diagonal."""

    covariance: WeightSpace
    roots: tuple[Array, ...]  # the blocks of R: one of size Cr, or one of size r for each axis with sites
    offset: Array  # R⁻¹QᵀΦᵀb, (Cr,)
    rotation: Array | None  # Q, (C, C)

    def _to_axes(self, u: Array) -> Array:
        return (u if self.rotation is None else self.rotation.T @ u).ravel()

    def _colour(self, white: Array) -> LatentPoint:
        u = _by_block(backward, self.roots, white).reshape(self.covariance.outputs, -1)
        return self.covariance.latent(u if self.rotation is None else self.rotation @ u)

    @property
    def half_log_det(self) -> Array:
        return jnp.asarray(sum(map(log_det, self.roots)))

    @property
    def log_normaliser(self) -> Array:
        return 0.5 * self.offset @ self.offset - self.half_log_det

    @property
    def mode(self) -> LatentPoint:
        return self._colour(self.offset)

    def transform(self, z: Array) -> LatentPoint:
        return self._colour(self.offset + z)

    def whiten(self, weights: Array) -> Array:
        return _by_block(lambda root, part: part @ root, self.roots, self._to_axes(weights)) - self.offset

    def newton_step(self, point: LatentPoint, slope: Latents) -> LatentPoint:
        ascent = self.covariance.project(slope) - point.weights
        return self._colour(_by_block(forward, self.roots, self._to_axes(ascent)))

    def columns(self, rows: Array, axis: int) -> LatentPoint:
        C, root = self.covariance.outputs, self.roots[axis]
        factor = each_output(self.covariance.factors, C)[axis]
        along = jnp.eye(C)[axis] if self.rotation is None else self.rotation[:, axis]
        solved = backward(root, forward(root, factor[rows].T)).T
        weights = along[:, None] * solved[:, None]
        return LatentPoint((solved @ factor.T)[:, :, None] * along, weights, weights)

    def _loadings(self, features: Sequence[Array]) -> Array:
        """V, shape (m, C, Cr), such that φu has covariance VVᵀ, for features φ of shape (m, r)."""
        C, r = self.covariance.outputs, features[0].shape[1]

        def output(c: int, φ: Array) -> Array:
            if self.rotation is not None:
                return _by_block(forward, self.roots, jnp.kron(self.rotation[c][:, None], φ.T)).T
            # The solution is 0 before this output's own block, so the solve starts there.
            solved = forward(self.roots[0][c * r :, c * r :], jnp.pad(φ.T, ((0, (C - 1 - c) * r), (0, 0))))
            return jnp.pad(solved.T, ((0, 0), (c * r, 0)))

        return jnp.stack([output(c, φ) for c, φ in enumerate(each_output(features, C))], axis=1)

    def marginals(self) -> RowMatrices:
        return row_covariance(self._loadings(self.covariance.factors))

    def functional(self, functional: Functional) -> Conditional:
        at_mode = self.covariance.given(self.mode.weights, functional)
        return dataclasses.replace(at_mode, loadings=self._loadings(self.covariance.features(functional)))

    def pullback(self, covariance: Covariance, sites: Sites, left: Latents, right: Latents) -> Array:
        assert isinstance(covariance, WeightSpace)
        W, r = sites.precision, self.covariance.factors[0].shape[1]
        pulled = jnp.sum(W[:, :, :, None] * self._loadings(self.covariance.factors)[:, None], axis=2)  # WV, (n, C, Cr)

        def output(c: int, basis: Basis) -> Array:
            return basis.pullback(
                left[:, c],
                right[:, c],
                solved=lambda: backward(self.roots[0], pulled[:, c].T)[c * r : (c + 1) * r].T,
                inverse=lambda: jnp.diag(W[:, c, c]) - algebra.lower_outer(pulled[:, c]),
            )

        bases = each_output(covariance.bases, covariance.outputs)
        return jnp.asarray(sum(output(c, basis) for c, basis in enumerate(bases)))

    def mean_field(self) -> "MeanField":
        diagonal = jnp.linalg.norm(self.roots[0], axis=1)
        return MeanField(self.covariance, (jnp.diag(diagonal),), diagonal * self.mode.weights.ravel(), None)

    def with_prior(self, covariance: Covariance) -> Self:
        assert isinstance(covariance, WeightSpace)
        return dataclasses.replace(self, covariance=covariance)


class MeanField(WeightPosterior):
    """The Gaussian with only the diagonal of A."""

    def cavity_marginals(self, sites: Sites, V: RowMatrices) -> RowMatrices:
        C = self.covariance.outputs
        squares = jnp.stack(each_output(self.covariance.factors, C), axis=1) ** 2
        own = jnp.diagonal(sites.precision, axis1=1, axis2=2)[:, :, None] * squares
        diagonal = jnp.diagonal(self.roots[0]).reshape(C, -1) ** 2
        return jnp.sum(squares / (diagonal - own), axis=2)[:, None] * jnp.eye(C)


class WeightRegression(ExactPosterior):
    """Normal noise by the Woodbury identity. The evidence and predictions never hold all of Φ."""

    precision: Array  # A = I + ΦᵀD⁻¹Φ
    projected: Array  # b = ΦᵀD⁻¹ residual
    weights: WeightPosterior

    @property
    def log_normaliser(self) -> Array:
        (residual, variance), (R,), b = self.sites, self.weights.roots, self.projected
        u = jax.lax.stop_gradient(backward(R, self.weights.offset))
        second_moment = u[:, None] * u + backward(R, forward(R, jnp.eye(len(R))))
        fitted = with_gradient(0.5 * b @ u - log_det(R), b @ u - 0.5 * jnp.sum(self.precision * second_moment))
        return fitted - 0.5 * jnp.sum(residual**2 / variance + jnp.log(variance) + algebra.LOG_2PI)

    @property
    def mean(self) -> Latents:
        u, basis = backward(self.weights.roots[0], self.weights.offset), self.weights.covariance.bases[0]
        return jax.lax.map(lambda row: basis.rows(row[None]) @ u, jnp.arange(len(basis.X)), batch_size=BATCH)

    def functional(self, functional: Functional) -> Conditional:
        return self.weights.functional(functional)

    def draw(self, noise: Array) -> Latents:
        return self.weights.draw(noise)

    def leave_one_out(self) -> tuple[ByRow, ByRow]:
        residual, variance = self.sites
        kept = 1 - self.weights.marginals()[:, 0, 0] / variance
        return (residual - self.weights.mean[:, 0]) / kept, variance / kept
