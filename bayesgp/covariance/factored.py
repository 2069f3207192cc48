"""Covariances K = ΦΦᵀ whose Φ is never formed. Given sites, the weights have precision I + ΦᵀWΦ = RRᵀ.

A subclass gives products with Φ, and a structured R. The posterior is then the same for all.
"""

import dataclasses
from abc import abstractmethod
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp

from bayesgp.covariance import algebra
from bayesgp.covariance.base import Covariance, ExactPosterior, LatentPoint, SitePosterior
from bayesgp.covariance.functional import Conditional, Functional
from bayesgp.covariance.sites import AxisSites, ExactSites, Sites, each_output
from bayesgp.utilities.arrays import Array, ByRow, Latents, RowMatrices
from bayesgp.utilities.errors import UnsupportedError


class Root(Protocol):
    """A square matrix R, which need not be triangular. x is a vector or a matrix."""

    @property
    def log_det(self) -> Array:
        """log det R."""

    def forward(self, x: Array) -> Array:
        """R⁻¹x."""

    def backward(self, x: Array) -> Array:
        """R⁻ᵀx."""

    def transposed_times(self, x: Array) -> Array:
        """Rᵀx."""


class Factored(Covariance):
    """The defaults serve one output."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """(n, C)."""

    @abstractmethod
    def project(self, v: Latents) -> Array:
        """Φᵀv, shape (C, rank)."""

    @abstractmethod
    def features(self, functional: Functional) -> list[Array]:
        """φ of each kernel, shape (m, rank): given the weights u, the functionals have mean φu."""

    @abstractmethod
    def factorise(self, sites: Sites) -> tuple[Root, Array]:
        """R, and Φᵀb."""

    @abstractmethod
    def marginals(self, root: Any) -> RowMatrices:
        """Each row's block of Φ(RRᵀ)⁻¹Φᵀ."""

    def moving_log_det(self, held: "FactoredPosterior", sites: Sites) -> Array:
        """A scalar with the gradient of log det R. `held` has R for these sites and an equal prior, without one."""
        return self.factorise(sites)[0].log_det

    def pack(self, weights: Array) -> Array:
        """From shape (C, rank, ...) to the order of R's rows."""
        return weights[0]

    def unpack(self, packed: Array) -> Array:
        """Back, for a vector."""
        return packed[None]

    def times(self, v: Latents) -> Latents:
        return self.latent(self.project(v)).f

    def combine(self, sites: Sites | AxisSites) -> "FactoredPosterior":
        rotation = None if isinstance(sites, Sites) else sites.rotation
        root, projected = self.factorise(sites if isinstance(sites, Sites) else sites.joined())
        return FactoredPosterior(self, root, root.forward(self.pack(projected)), rotation)

    def regress(self, sites: ExactSites) -> ExactPosterior:
        return FactoredRegression(sites, self.combine(sites.natural()))


class FactoredPosterior(SitePosterior):
    """The packed weights are R⁻ᵀ(offset + z) for standard normal z."""

    covariance: Factored
    root: Any  # the covariance's own kind of `Root`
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
        along, numbers = self.rotation[:, axis], jnp.arange(self.covariance.shape[0])
        return jax.vmap(lambda row: self._solve(self.covariance.project((numbers == row)[:, None] * along)))(rows)

    def marginals(self) -> RowMatrices:
        return self.covariance.marginals(self.root)

    def functional(self, functional: Functional) -> Conditional:
        C = self.covariance.shape[1]
        features = each_output(self.covariance.features(functional), C)
        packed = [self.covariance.pack(jnp.eye(C)[c, :, None, None] * φ.T) for c, φ in enumerate(features)]
        loadings = jnp.stack([self.root.forward(each).T for each in packed], axis=1)
        return dataclasses.replace(self.covariance.given(self.mode.weights, functional), loadings=loadings)

    def pullback(self, covariance: Covariance, sites: Sites, left: Latents, right: Latents) -> Array:
        assert isinstance(covariance, Factored)
        held, sites, left, right = jax.lax.stop_gradient((self, sites, left, right))
        quadratic = jnp.vdot(covariance.project(left), covariance.project(right))
        return 0.5 * quadratic - covariance.moving_log_det(held, sites)

    def mean_field(self) -> SitePosterior:
        raise UnsupportedError("Mean-field needs the weights of a whole factor. Use approx=Dense() or Nystrom(rank).")

    def with_prior(self, covariance: Covariance) -> Self:
        assert isinstance(covariance, Factored)
        return dataclasses.replace(self, covariance=covariance)


class FactoredRegression(ExactPosterior):
    """Normal noise by the Woodbury identity."""

    weights: FactoredPosterior

    @property
    def of_weights(self) -> Array:
        """The log normaliser, less the sites' constant."""
        return self.weights.log_normaliser

    @property
    def log_normaliser(self) -> Array:
        residual, variance = self.sites
        return self.of_weights - 0.5 * jnp.sum(residual**2 / variance + jnp.log(variance) + algebra.LOG_2PI)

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
