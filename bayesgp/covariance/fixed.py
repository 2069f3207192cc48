"""Covariances on fixed columns. θ acts only at the nodes, whose values are v = Lw and g = Mh for standard normal w, h.

So K = ΦΦᵀ with Φ = [QM PL], but a new θ costs only products of the nodes' size once [Q P]ᵀW[Q P] is known. The
weights of an output are w, and then each level's h.
"""

import dataclasses
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp

from bayesgp.arrays import Array, ByRow, Latents, RowMatrices
from bayesgp.covariance import algebra
from bayesgp.covariance.arrow import ArrowRoot
from bayesgp.covariance.base import Covariance, ExactPosterior, LatentPoint, SitePosterior
from bayesgp.covariance.columns import Columns, Gram, NodeValues
from bayesgp.covariance.functional import Conditional, Functional, Remainder, row_covariance
from bayesgp.covariance.nodal import NodalBasis
from bayesgp.covariance.sites import AxisSites, ExactSites, Sites, each_output
from bayesgp.runtime import Held


class FixedColumns(Covariance):
    """One basis for all outputs, or one for each. Time and memory are linear in the rows and in the levels."""

    bases: tuple[NodalBasis, ...]
    held: Held[Columns] = eqx.field(static=True)
    outputs: int = eqx.field(static=True)

    @property
    def columns(self) -> Columns:
        return self.held.value

    @property
    def roots(self) -> tuple[Array, Array]:
        """M, shape (C, b, q), and L, shape (C, a, r)."""
        bases = each_output(self.bases, self.outputs)
        return jnp.stack([basis.block_root for basis in bases]), jnp.stack([basis.border.factor for basis in bases])

    def pack(self, weights: Array) -> Array:
        """From shape (C, rank, ...) to the order of the arrow matrix: by level and output, and then by output."""
        (C, _, q), r, rest = self.roots[0].shape, self.roots[1].shape[2], weights.shape[2:]
        G = (weights.shape[1] - r) // q
        blocks = jnp.swapaxes(weights[:, r:].reshape(C, G, q, *rest), 0, 1)
        return jnp.concatenate([blocks.reshape(G * C * q, *rest), weights[:, :r].reshape(C * r, *rest)])

    def unpack(self, packed: Array) -> Array:
        (C, _, q), r = self.roots[0].shape, self.roots[1].shape[2]
        G = (len(packed) // C - r) // q
        blocks = jnp.swapaxes(packed[: G * C * q].reshape(G, C, q), 0, 1)
        return jnp.concatenate([packed[G * C * q :].reshape(C, r), blocks.reshape(C, G * q)], axis=1)

    def _to_weights(self, values: NodeValues) -> Array:
        M, L = self.roots
        blocks = jnp.sum(values.blocks[..., None] * M, axis=2)
        blocks = jnp.swapaxes(blocks, 0, 1).reshape(self.outputs, blocks.size // self.outputs)
        return jnp.concatenate([jnp.sum(values.border[..., None] * L, axis=1), blocks], axis=1)

    def project(self, v: Latents) -> Array:
        """Φᵀv, shape (C, rank)."""
        return self._to_weights(self.columns.transposed_times(v))

    def latent(self, weights: Array) -> LatentPoint:
        M, L = self.roots
        (C, _, q), r = M.shape, L.shape[2]
        blocks = jnp.swapaxes(weights[:, r:].reshape(C, (weights.shape[1] - r) // q, q), 0, 1)
        values = NodeValues(jnp.sum(M * blocks[:, :, None], axis=3), jnp.sum(L * weights[:, None, :r], axis=2))
        return LatentPoint(self.columns.times(values), weights, weights)

    def times(self, v: Latents) -> Latents:
        return self.latent(self.project(v)).f

    def features(self, functional: Functional) -> list[Array]:
        """φ of each basis, shape (m, rank)."""
        return [basis.features(functional.of_kernel(k), self.columns.blocks) for k, basis in enumerate(self.bases)]

    def given(self, weights: Array, functional: Functional) -> Conditional:
        features, remainders = self.features(functional), list[Remainder]()
        for k, basis in enumerate(self.bases):
            remainders += basis.remainders(functional.of_kernel(k), features[k])
        mean = jnp.stack([φ @ u for φ, u in zip(each_output(features, self.outputs), weights)], axis=1)
        return Conditional(mean, None, tuple(each_output(remainders, self.outputs) if remainders else []))

    def factorise(self, gram: Gram) -> ArrowRoot:
        """The root of I + ΦᵀWΦ."""
        M, L = self.roots
        (C, _, q), r, G = M.shape, L.shape[2], len(gram.blocks)
        blocks = jnp.einsum("gcdij,cip,djq->gcpdq", gram.blocks, M, M).reshape(G, C * q, C * q)
        cross = jnp.einsum("gcdij,cip,djq->gcpdq", gram.cross, M, L).reshape(G, C * q, C * r)
        border = jnp.block([[L[c].T @ (gram.border[c, d] @ L[d]) for d in range(C)] for c in range(C)])
        return ArrowRoot.of(blocks + jnp.eye(C * q), cross, border + jnp.eye(C * r))

    def combine(self, sites: Sites | AxisSites) -> "FixedPosterior":
        rotation = None if isinstance(sites, Sites) else sites.rotation
        gram, projected = self.columns.reduce(sites if isinstance(sites, Sites) else sites.joined())
        root = self.factorise(gram)
        return FixedPosterior(self, root, root.forward(self.pack(self._to_weights(projected))), rotation)

    def regress(self, sites: ExactSites) -> ExactPosterior:
        return FixedRegression(sites, self.combine(sites.natural()))

    def errors(self, rows: Array) -> Latents:
        each = [basis.errors(rows, self.columns) for basis in self.bases]
        return jnp.stack(each_output(each, self.outputs), axis=1)


class FixedPosterior(SitePosterior):
    """The packed weights are R⁻ᵀ(offset + z) for standard normal z."""

    covariance: FixedColumns
    root: ArrowRoot
    offset: Array  # R⁻¹Φᵀb
    rotation: Array | None  # of `AxisSites`

    def _colour(self, white: Array) -> LatentPoint:
        return self.covariance.latent(self.covariance.unpack(self.root.backward(white)))

    def _solve(self, weights: Array) -> LatentPoint:
        return self._colour(self.root.forward(self.covariance.pack(weights)))

    @property
    def half_log_det(self) -> Array:
        return self.root.log_det

    @property
    def log_normaliser(self) -> Array:
        return 0.5 * self.offset @ self.offset - self.half_log_det

    @property
    def mode(self) -> LatentPoint:
        return self._colour(self.offset)

    def transform(self, z: Array) -> LatentPoint:
        return self._colour(self.offset + z)

    def whiten(self, weights: Array) -> Array:
        return self.root.transposed_times(self.covariance.pack(weights)) - self.offset

    def newton_step(self, point: LatentPoint, slope: Latents) -> LatentPoint:
        return self._solve(self.covariance.project(slope) - point.weights)

    def columns(self, rows: Array, axis: int) -> LatentPoint:
        assert self.rotation is not None
        along, numbers = self.rotation[:, axis], jnp.arange(len(self.covariance.bases[0].X))
        return jax.vmap(lambda row: self._solve(self.covariance.project((numbers == row)[:, None] * along)))(rows)

    def marginals(self) -> RowMatrices:
        """Row i has loadings R⁻¹Φ_iᵀ, which are 0 in the blocks of other levels."""
        (M, L), columns, C = self.covariance.roots, self.covariance.columns, self.covariance.outputs
        from_border = algebra.forward(self.root.border, _by_output(L).T).T.reshape(C, L.shape[1], -1)
        loadings = jnp.stack([columns.matrix @ part for part in from_border], axis=1)
        if columns.blocks is None:
            return columns.at_rows(row_covariance(loadings))
        G, level, Q = len(self.root.blocks), columns.blocks.level, columns.blocks.matrix
        own = _by_output(M) @ self.root.inverses.mT  # (G, Cb, Cq)
        carried = own @ algebra.forward(self.root.border, self.root.cross.T).T.reshape(G, own.shape[2], -1)

        def at_rows(by_level: Array) -> Array:
            parts = by_level.reshape(G, C, Q.shape[1], -1)

            def add(j: Array, total: Array) -> Array:
                return total + Q[:, j, None, None] * parts[:, :, j][level]

            return jax.lax.fori_loop(0, Q.shape[1], add, jnp.zeros((len(Q), C, parts.shape[3])))

        return row_covariance(at_rows(own)) + row_covariance(columns.at_rows(loadings) - at_rows(carried))

    def functional(self, functional: Functional) -> Conditional:
        C = self.covariance.outputs
        features = each_output(self.covariance.features(functional), C)
        packed = [self.covariance.pack(jnp.eye(C)[c, :, None, None] * φ.T) for c, φ in enumerate(features)]
        loadings = jnp.stack([self.root.forward(each).T for each in packed], axis=1)
        return dataclasses.replace(self.covariance.given(self.mode.weights, functional), loadings=loadings)

    def pullback(self, covariance: Covariance, sites: Sites, left: Latents, right: Latents) -> Array:
        assert isinstance(covariance, FixedColumns)
        sites, left, right = jax.lax.stop_gradient((sites, left, right))
        log_det = covariance.factorise(covariance.columns.reduce(sites)[0]).log_det
        return 0.5 * jnp.vdot(covariance.project(left), covariance.project(right)) - log_det

    def mean_field(self) -> SitePosterior:
        raise NotImplementedError("Mean-field is defined on the weights of a full factor.")

    def with_prior(self, covariance: Covariance) -> Self:
        assert isinstance(covariance, FixedColumns)
        return dataclasses.replace(self, covariance=covariance)


def _by_output(roots: Sequence[Array] | Array) -> Array:
    return jax.scipy.linalg.block_diag(*roots)


class FixedRegression(ExactPosterior):
    """Normal noise by the Woodbury identity."""

    weights: FixedPosterior

    @property
    def log_normaliser(self) -> Array:
        residual, variance = self.sites
        return self.weights.log_normaliser - 0.5 * jnp.sum(residual**2 / variance + jnp.log(variance) + algebra.LOG_2PI)

    @property
    def mean(self) -> Latents:
        return self.weights.mean

    def marginals(self) -> RowMatrices:
        return self.weights.marginals()

    def functional(self, functional: Functional) -> Conditional:
        return self.weights.functional(functional)

    def draw(self, noise: Array) -> Latents:
        return self.weights.draw(noise)

    def leave_one_out(self) -> tuple[ByRow, ByRow]:
        residual, variance = self.sites
        kept = 1 - self.marginals()[:, 0, 0] / variance
        return (residual - self.mean[:, 0]) / kept, variance / kept
