"""Covariances on fixed columns. θ acts only at the nodes, whose values are v = Lw and g = Mh for standard normal w, h.

So K = ΦΦᵀ with Φ = [QM PL], but a new θ costs only products of the nodes' size once [Q P]ᵀW[Q P] is known. The
weights of an output are w, and then each level's h.
"""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag

from bayesgp.covariance import algebra
from bayesgp.covariance.arrow import ArrowRoot, BlockRoot, arrow_root
from bayesgp.covariance.base import ExactPosterior, LatentPoint
from bayesgp.covariance.columns import Columns, NodeValues, multiple_of
from bayesgp.covariance.factored import Factored, FactoredRegression
from bayesgp.covariance.functional import Conditional, Functional, Remainder, row_covariance
from bayesgp.covariance.nodal import NodalBasis, node_basis, node_matrix
from bayesgp.covariance.sites import AxisSites, ExactSites, Sites, each_output
from bayesgp.covariance.weight_space import Basis, WeightSpace
from bayesgp.utilities.arrays import Array, Latents, RowMatrices
from bayesgp.utilities.runtime import Held


class _Formed(Basis):
    """Φ = PL."""

    nodal: NodalBasis

    def features(self, functional: Functional) -> Array:
        return self.nodal.features(functional, None)

    def remainders(self, functional: Functional, features: Array) -> tuple[Remainder, ...]:
        return self.nodal.remainders(functional, features)


class FixedColumns(Factored):
    """One basis for all outputs, or one for each. Time and memory are linear in the rows and in the levels."""

    bases: tuple[NodalBasis, ...]
    held: Held[Columns] = eqx.field(static=True)
    outputs: int = eqx.field(static=True)

    @property
    def columns(self) -> Columns:
        return self.held.value

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.bases[0].X), self.outputs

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
        return jnp.concatenate([(values.border[:, None] @ L)[:, 0], blocks], axis=1)

    def project(self, v: Latents) -> Array:
        return self._to_weights(self.columns.transposed_times(v))

    def latent(self, weights: Array) -> LatentPoint:
        M, L = self.roots
        (C, _, q), r = M.shape, L.shape[2]
        blocks = jnp.swapaxes(weights[:, r:].reshape(C, (weights.shape[1] - r) // q, q), 0, 1)
        values = NodeValues(jnp.sum(M * blocks[:, :, None], axis=3), (L @ weights[:, :r, None])[..., 0])
        return LatentPoint(self.columns.times(values), weights, weights)

    def features(self, functional: Functional) -> list[Array]:
        return [basis.features(functional.of_kernel(k), self.columns.blocks) for k, basis in enumerate(self.bases)]

    def given(self, weights: Array, functional: Functional) -> Conditional:
        features, remainders = self.features(functional), list[Remainder]()
        for k, basis in enumerate(self.bases):
            remainders += basis.remainders(functional.of_kernel(k), features[k])
        mean = jnp.stack([φ @ u for φ, u in zip(each_output(features, self.outputs), weights)], axis=1)
        return Conditional(mean, None, tuple(each_output(remainders, self.outputs) if remainders else []))

    def factorise(self, sites: Sites) -> tuple[ArrowRoot[BlockRoot], Array]:
        (M, L), (gram, projected) = self.roots, self.columns.reduce(sites)
        (C, _, q), r, G = M.shape, L.shape[2], len(gram.blocks)
        blocks = jnp.einsum("gcdij,cip,djq->gcpdq", gram.blocks, M, M).reshape(G, C * q, C * q)
        cross = jnp.einsum("gcdij,cip,djq->gcpdq", gram.cross, M, L).reshape(G * C * q, C * r)
        if C == 1:
            border = _congruent(L[0], gram.border[0, 0])
        else:
            border = (L.mT[:, None] @ gram.border @ L).transpose(0, 2, 1, 3).reshape(C * r, C * r)
        large = BlockRoot.of(blocks + jnp.eye(C * q))
        return arrow_root(large, large.forward(cross), border + jnp.eye(C * r)), self._to_weights(projected)

    def marginals(self, root: ArrowRoot[BlockRoot]) -> RowMatrices:
        """Row i has loadings R⁻¹Φ_iᵀ, which are 0 in the blocks of other levels."""
        (M, L), columns, C = self.roots, self.columns, self.outputs
        from_border = algebra.forward(root.border, block_diag(*L).T).T.reshape(C, L.shape[1], -1)
        loadings = jnp.einsum("ma,cak->mck", columns.matrix, from_border)
        if columns.blocks is None:
            return columns.at_rows(row_covariance(loadings))
        G, level, Q = len(root.large.blocks), columns.blocks.level, columns.blocks.matrix
        own = block_diag(*M) @ root.large.inverses.mT  # (G, Cb, Cq)
        carried = own @ algebra.forward(root.border, root.cross.T).T.reshape(G, own.shape[2], -1)

        def at_rows(by_level: Array) -> Array:
            parts = by_level.reshape(G, C, Q.shape[1], -1)

            def add(j: Array, total: Array) -> Array:
                return total + Q[:, j, None, None] * parts[:, :, j][level]

            return jax.lax.fori_loop(0, Q.shape[1], add, jnp.zeros((len(Q), C, parts.shape[3])))

        return row_covariance(at_rows(own)) + row_covariance(columns.at_rows(loadings) - at_rows(carried))

    def combine(self, sites: Sites | AxisSites) -> Any:
        """Sites that are independent along several axes are solved one axis at a time, on Φ itself."""
        columns = self.columns
        if isinstance(sites, Sites) or self.outputs == 1 or columns.blocks is not None or columns.reduced is not None:
            return super().combine(sites)
        factors = [columns.at_rows(columns.matrix @ basis.border.factor) for basis in self.bases]
        bases = (_Formed(basis.kernel, basis.X, factor, basis) for basis, factor in zip(self.bases, factors))
        return WeightSpace(tuple(bases), self.outputs).combine(sites)

    def regress(self, sites: ExactSites) -> ExactPosterior:
        known = self.columns.reduced
        is_nodal = known is not None and known.inverse is not None and self.bases[0].border.triangular
        return (NodalRegression if is_nodal else FactoredRegression)(sites, self.combine(sites.natural()))

    def errors(self, rows: Array) -> Latents:
        each = [basis.errors(rows, self.columns) for basis in self.bases]
        return jnp.stack(each_output(each, self.outputs), axis=1)


class NodalRegression(FactoredRegression):
    """The rows say of v what one observation G⁻¹Pᵀb with covariance G⁻¹ would, for G = PᵀWP.

    So where G⁻¹ is known, the evidence takes one Cholesky factorisation and no product of matrices.
    """

    @property
    def of_weights(self) -> Array:
        prior: Any = self.weights.covariance
        sites, basis, known = self.sites.natural(), prior.bases[0].border, prior.columns.reduced
        (ratio, is_multiple), (inverse, log_det) = multiple_of(sites.precision, known.precision), known.inverse
        is_stable = jnp.max(jnp.diagonal(inverse)) * jnp.mean(jnp.diagonal(known.gram[2][0, 0])) < 1e8

        def short() -> Array:
            projected = prior.columns.reduce(sites)[1].border[0]
            observed = inverse @ projected / ratio
            root = algebra.cholesky(node_matrix(basis.kernel, basis.X) + inverse / ratio)
            white = algebra.forward(root, observed)
            whole_log_det = log_det + len(root) * jnp.log(ratio)
            return 0.5 * (projected @ observed - white @ white - whole_log_det) - algebra.log_det(root)

        def in_full() -> Array:  # it factorises anew, so that the other branch does not wait for that
            bases = (dataclasses.replace(prior.bases[0], border=node_basis(basis.kernel, basis.X)),)
            return dataclasses.replace(prior, bases=bases).combine(sites).log_normaliser

        return jax.lax.cond(is_multiple & is_stable, short, in_full)


def _congruent(L: Array, G: Array) -> Array:
    """LᵀGL, for lower triangular L."""
    return algebra.transposed_lower_times(L, algebra.transposed_lower_times(L, G.T).T)
