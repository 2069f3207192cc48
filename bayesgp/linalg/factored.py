"""A prior K = ΦΦᵀ, so that f = Φu with standard normal weights u, and its posterior under Gaussian sites.

The weights then have precision I + ΦᵀWΦ = RRᵀ. Each covariance gives its products with Φ, and an R that suits its
structure. The posterior is the same for all. Rasmussen & Williams (2006), section 2.1.
"""

from functools import cached_property
from typing import Any

import numpy as np

from bayesgp.linalg import algebra
from bayesgp.linalg.base import Covariance, ExactPosterior, LatentPoint, Posterior
from bayesgp.linalg.functional import Conditional, Functional, Remainder
from bayesgp.linalg.roots import DenseRoot, Root
from bayesgp.linalg.sites import AxisSites, ExactSites, Sites, each_output
from bayesgp.linalg.tape import Tape
from bayesgp.utilities.arrays import Array, ByRow, Latents, RowMatrices, in_turn, mapped, namespace, on_host
from bayesgp.utilities.errors import UnsupportedError


class Factored(Covariance):
    """Weights have shape (C, rank). R has its own order for them, and the defaults are for one output."""

    @property
    def rank(self) -> int:
        """The number of weights of an output."""
        raise NotImplementedError

    def latent(self, weights: Array) -> LatentPoint:
        """Φu, with these weights."""
        raise NotImplementedError

    def project(self, v: Latents) -> Array:
        """Φᵀv, shape (C, rank)."""
        raise NotImplementedError

    def factorise(self, sites: Sites | AxisSites) -> tuple[Root, Array]:
        """R, and Φᵀb."""
        raise NotImplementedError

    def marginals(self, posterior: "SitePosterior") -> RowMatrices:
        """Each row's block of Φ(RRᵀ)⁻¹Φᵀ."""
        raise NotImplementedError

    def features(self, functional: Functional) -> list[Array]:
        """φ of each kernel, shape (m, rank): given the weights u, the functionals have mean φu."""
        raise NotImplementedError

    def remainders(self, functional: Functional, features: list[Array]) -> list[Remainder]:
        """What the weights leave open of each kernel's functionals, if anything."""
        raise NotImplementedError

    def pull_back(self, tape: Tape, posterior: "SitePosterior", sites: Sites, left: Latents, right: Latents) -> None:
        """On the host: add the gradient of ½ (leftᵀ K right - log det(I + KW)) to the tape.

        With left = right = α, that is the gradient of the log normaliser. Rasmussen & Williams (2006), equation 5.27.
        """
        raise NotImplementedError

    def pack(self, weights: Array) -> Array:
        """From shape (C, rank, ...) to the order of R's rows."""
        return weights[0]

    def unpack(self, packed: Array) -> Array:
        """Back, for a vector."""
        return packed[None]

    def without_terms(self) -> "Factored":
        """The same products and factorisations, from fewer arrays for a compiled loop to carry."""
        return self

    def times(self, v: Latents) -> Latents:
        """Kv."""
        return self.latent(self.project(v)).f

    def given(self, weights: Array, functional: Functional, features: list[Array] | None = None) -> Conditional:
        """Linear functionals of f, given the weights."""
        features = self.features(functional) if features is None else features
        remainders, C = self.remainders(functional, features), len(weights)
        means = [φ @ u for φ, u in zip(each_output(features, C), weights)]
        return Conditional(
            namespace(*means).stack(means, axis=1), None, tuple(remainders and each_output(remainders, C))
        )

    def condition(self, sites: Sites | AxisSites) -> "SitePosterior":
        """The prior times Gaussian sites."""
        root, projected = self.factorise(sites)
        return SitePosterior(self, root, root.forward(self.pack(projected)))

    def regress(self, sites: ExactSites) -> ExactPosterior:
        return FactoredRegression(sites, self.condition(sites.natural()))


class SitePosterior(Posterior):
    """The packed weights are R⁻ᵀ(offset + z) for standard normal z."""

    covariance: Factored  # the prior
    root: Any  # its own kind of `Root`
    offset: Array  # R⁻¹Φᵀb

    def _colour(self, white: Array) -> LatentPoint:
        return self.covariance.latent(self.covariance.unpack(self.root.backward(white)))

    def _solve(self, weights: Array) -> LatentPoint:
        return self._colour(self.root.forward(self.covariance.pack(weights)))

    @property
    def half_log_det(self) -> Array:
        """½ log det(I + KW)."""
        return self.root.log_det

    @property
    def log_normaliser(self) -> Array:
        return 0.5 * self.offset @ self.offset - self.half_log_det

    @property
    def mode(self) -> LatentPoint:
        """The mean, with its weights."""
        return self._colour(self.offset)

    @property
    def mean(self) -> Latents:
        return self.mode.f

    def transform(self, z: Array) -> LatentPoint:
        """The draw that C · rank standard normal numbers give."""
        return self._colour(self.offset + z)

    def whiten(self, weights: Array) -> Array:
        """The z that `transform` takes to these weights."""
        return self.root.transposed_times(self.covariance.pack(weights)) - self.offset

    def draws(self, noise: Array) -> Array:
        return mapped(lambda z: self.transform(z).f, noise[:, : len(self.offset)])

    def covariance_times(self, v: Latents) -> LatentPoint:
        """(K⁻¹ + W)⁻¹ v."""
        return self._solve(self.covariance.project(v))

    def newton_step(self, point: LatentPoint, slope: Latents) -> LatentPoint:
        """(K⁻¹ + W)⁻¹ (slope - K⁻¹f) at a point f."""
        return self._solve(self.covariance.project(slope) - point.weights)

    @cached_property
    def kept(self) -> dict[str, Any]:
        """What the covariance computed for the marginals, and needs again for the gradient."""
        return {}

    def marginals(self) -> RowMatrices:
        return self.covariance.marginals(self)

    def cavity_marginals(self, sites: Sites, V: RowMatrices) -> RowMatrices:
        """Each row's covariance without its own site: (V⁻¹ - W)⁻¹ for the `marginals` V."""
        kept = np.eye(V.shape[1]) - V @ sites.precision
        return V / kept if V.shape[1] == 1 else in_turn(namespace(kept).linalg.solve, kept, V)

    def functional(self, functional: Functional) -> Conditional:
        weights = self.covariance.unpack(self.root.backward(self.offset))
        features, C = self.covariance.features(functional), len(weights)
        packed = [
            self.covariance.pack(np.eye(C)[c, :, None, None] * φ.T) for c, φ in enumerate(each_output(features, C))
        ]
        loadings = namespace(*packed).stack([self.root.forward(each).T for each in packed], axis=1)
        return self.covariance.given(weights, functional, features).replace(loadings=loadings)

    def pull_back(self, tape: Tape, sites: Sites, left: Latents, right: Latents) -> None:
        """As `Factored.pull_back`."""
        self.covariance.pull_back(tape, self, sites, left, right)

    def mean_field(self) -> "MeanField":
        """The Gaussian with this mean and independent weights that lies closest to this one."""
        if not isinstance(self.root, DenseRoot):
            raise UnsupportedError(
                "Mean-field needs the weights of a whole factor. Use approx=Dense() or Nystrom(rank)."
            )
        xp = namespace(self.root.L)
        diagonal = xp.linalg.norm(self.root.L, axis=1)
        return MeanField(self.covariance, DenseRoot(xp.diag(diagonal)), diagonal * self.root.backward(self.offset))


class MeanField(SitePosterior):
    """The Gaussian with only the diagonal of the weights' precision."""

    def cavity_marginals(self, sites: Sites, V: RowMatrices) -> RowMatrices:
        xp, C = namespace(V), V.shape[1]
        squares = xp.stack(each_output(self.covariance.formed.border, C), axis=1) ** 2  # type: ignore[attr-defined]
        own = sites.precision.diagonal(axis1=1, axis2=2)[:, :, None] * squares
        diagonal = self.root.L.diagonal().reshape(C, -1) ** 2
        return (squares / (diagonal - own)).sum(axis=2)[:, None] * np.eye(C)


class FactoredRegression(ExactPosterior):
    """Normal noise by the Woodbury identity."""

    weights: SitePosterior

    @property
    def log_normaliser(self) -> Array:
        residual, variance = self.sites
        if on_host(self.weights.offset):  # which can afford a pass over the rows, and so avoids a large difference
            mode = self.weights.mode
            misfit = (residual - mode.f[:, 0]) ** 2 / variance + np.log(variance) + algebra.LOG_2PI
            return -0.5 * misfit.sum() - mode.penalty - self.weights.half_log_det
        constant = residual**2 / variance + namespace(variance).log(variance) + algebra.LOG_2PI
        return self.weights.log_normaliser - 0.5 * constant.sum()

    @property
    def mean(self) -> Latents:
        return self.weights.mean

    def marginals(self) -> RowMatrices:
        return self.weights.marginals()

    def functional(self, functional: Functional) -> Conditional:
        return self.weights.functional(functional)

    def draws(self, noise: Array) -> Array:
        return self.weights.draws(noise)

    def leave_one_out(self) -> tuple[ByRow, ByRow]:
        residual, variance = self.sites
        kept = 1 - self.marginals()[:, 0, 0] / variance
        return (residual - self.mean[:, 0]) / kept, variance / kept
