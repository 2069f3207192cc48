"""The exact covariance: Φ is the Cholesky factor of K. Rasmussen & Williams (2006), chapter 2."""

from collections.abc import Callable, Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.covariance import algebra
from bayesgp.covariance.algebra import backward, cholesky, forward
from bayesgp.covariance.base import Approx, Covariance, ExactPosterior
from bayesgp.covariance.functional import Conditional, Functional, Unexplained
from bayesgp.covariance.sites import ExactSites
from bayesgp.covariance.weight_space import Basis, WeightSpace
from bayesgp.kernels import Kernel
from bayesgp.utilities.arrays import Array, ByRow, Latents
from bayesgp.utilities.runtime import compiled


def jittered_root(kernel: Kernel, X: Array) -> Array:
    """The lower Cholesky factor of k(X, X) with its jitter."""
    return cholesky(algebra.with_diagonal(kernel.cross(X, X), algebra.jittered(kernel.diagonal(X))))


class CholeskyBasis(Basis):
    """Φ = chol(K)."""

    triangular = True

    def features(self, functional: Functional) -> Array:
        return algebra.forward_rows(self.factor, functional.cross(self.kernel, self.X))

    def pullback(self, left: ByRow, right: ByRow, solved: Callable[[], Array], inverse: Callable[[], Array]) -> Array:
        cotangent = 0.5 * (left[:, None] * right - algebra.folded(inverse()))
        return jnp.sum(self.kernel.matrix(self.X) * jax.lax.stop_gradient(cotangent))


class DenseRegression(ExactPosterior):
    """Normal noise by one factorisation of K + D, which allows a variance of 0."""

    basis: Basis
    noisy: Array  # K + D
    root: Array  # its Cholesky factor
    outside_span: Array  # the log density of the directions in which y cannot vary

    @property
    def log_normaliser(self) -> Array:
        return algebra.normal_log_density(self.noisy, self.sites.residual) - self.outside_span

    @property
    def mean(self) -> Latents:
        residual, variance = self.sites
        return (residual - variance * backward(self.root, forward(self.root, residual)))[:, None]

    def functional(self, functional: Functional) -> Conditional:
        kernel = self.basis.kernel
        explained = algebra.forward_rows(self.root, functional.cross(kernel, self.basis.X))
        mean = explained @ forward(self.root, self.sites.residual)
        return Conditional(mean[:, None], None, (Unexplained(kernel, functional, explained),))

    def draw(self, noise: Array) -> Latents:
        """Matheron's rule: correct a prior draw f₀ by its error, f = r - ε - D (K + D)⁻¹ (r - f₀ - ε)."""
        residual, variance = self.sites
        for_prior, for_noise = noise.reshape(2, -1)[:, : len(residual)]
        denoised = residual - jnp.sqrt(variance) * for_noise
        error = denoised - self.basis.factor @ for_prior
        return (denoised - variance * backward(self.root, forward(self.root, error)))[:, None]

    def leave_one_out(self) -> tuple[ByRow, ByRow]:
        inverse = algebra.lower_inverse(self.root)
        precision = jnp.sum(inverse**2, axis=0)
        return (inverse @ self.sites.residual) @ inverse / precision, 1 / precision


class DenseCovariance(WeightSpace):
    """K as an n × n matrix."""

    nullity: int = eqx.field(static=True)

    def regress(self, sites: ExactSites) -> ExactPosterior:
        (basis,) = self.bases
        diagonal = basis.kernel.diagonal(basis.X)
        # The floor is the least noise variance at which K + D can be factorised. Larger noise needs no jitter.
        relative = max(1e-13, 2e-15 * len(diagonal))
        floor, outside_span = algebra.jittered(diagonal, relative) - diagonal, jnp.zeros(())
        if self.nullity:
            # Each direction outside the span of K has the floor as its variance, so that must be one number.
            # Taking these directions out leaves the density on the span, with the pseudo-determinant.
            floor = 100 * relative * jnp.mean(diagonal)
            outside_span = -0.5 * self.nullity * jnp.log(2 * jnp.pi * floor)
        K = basis.kernel.cross(basis.X, basis.X)
        sites = sites._replace(variance=jnp.maximum(sites.variance, floor))
        noisy = algebra.with_diagonal(K, diagonal + sites.variance)
        return DenseRegression(sites, basis, noisy, cholesky(noisy), outside_span)


@compiled
def _matrix(kernel: Kernel, X: Array) -> Array:
    return kernel.matrix(X)


class Dense(Approx):
    """The full n × n matrix, whatever the number of rows. A fit with `approx` left out may choose a cheaper equal.

    Each value of the hyperparameters costs n³. Rasmussen & Williams (2006), algorithm 2.1.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.Model(bg.models.gaussian, approx=bg.Dense()), x, y, bg.Exact())
        >>> fit.info["representation"]
        {'Intercept': 'dense', 'rbf': 'dense'}
    """

    exact = True
    starts_on_subset = True
    approximates = False

    nullity: int = eqx.field(static=True, default=0)  # without noise, the directions outside the span of K

    def interpolating(self, kernel: Kernel, X: np.ndarray) -> Self:
        """A kernel of few features has a cliff in its spectrum. A smooth one has none, and loses rank to repeats."""
        K = _matrix(kernel, X)
        spectrum = np.linalg.eigvalsh(K)[::-1]
        rank = int(np.sum(spectrum > 1e-14 * len(K) * spectrum[0]))
        if rank == len(K) or spectrum[rank - 1] < 1e-7 * spectrum[0]:
            rank = len(np.unique(K, axis=0))
        return type(self)(nullity=len(K) - rank)

    @classmethod
    def build(cls, settled: Sequence[Self], kernels: Sequence[Kernel], X: Array, outputs: int) -> Covariance:
        bases = tuple(CholeskyBasis(kernel, X, jittered_root(kernel, X)) for kernel in kernels)
        return DenseCovariance(bases, outputs, settled[0].nullity)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return len(X)

    def describe(self, kernel: Kernel, X: Array) -> list[str]:
        return ["dense"] * len(kernel.terms)

    def __repr__(self) -> str:
        return "Dense()"

    def lost_dimensions(self) -> int:
        return self.nullity
