"""The factorisation in function space: normal noise by the Cholesky factor of K + D, which allows a variance of 0.

Rasmussen & Williams (2006), algorithm 2.1.
"""

import numpy as np

from bayesgp.kernels import Kernel
from bayesgp.kernels.base import with_diagonal
from bayesgp.linalg import algebra
from bayesgp.linalg.algebra import backward, cholesky, forward
from bayesgp.linalg.base import Covariance, ExactPosterior
from bayesgp.linalg.functional import Conditional, Functional, Unexplained
from bayesgp.linalg.sites import ExactSites
from bayesgp.linalg.tape import Tape
from bayesgp.utilities.arrays import Array, ByRow, Latents, namespace, on_host, static


def least_noise(variance: Array, n: Array | int) -> Array:
    """The least variance of the noise at which n rows of this prior variance can be factorised."""
    relative = namespace(n).maximum(1e-13, 2e-15 * n)
    return relative * (variance + relative * variance.mean()) + 1e-154


def jittered_matrix(kernel: Kernel, X: Array, jitter: float = algebra.JITTER) -> Array:
    """k(X, X) with its jitter."""
    return with_diagonal(kernel.cross(X, X), algebra.jittered(kernel.diagonal(X), jitter))


class FunctionSpace(Covariance):
    """K as an n × n matrix."""

    kernel: Kernel
    X: Array
    nullity: int = static(default=0)  # without noise, the number of directions outside the span of K

    def floor(self, diagonal: ByRow) -> Array:
        """Under the noise's variance. Each direction outside the span has it as its own, so then it is one number."""
        return (
            100 * least_noise(diagonal.mean(), len(diagonal)) if self.nullity else least_noise(diagonal, len(diagonal))
        )

    def regress(self, sites: ExactSites) -> ExactPosterior:
        diagonal = self.kernel.diagonal(self.X)
        xp, floor = namespace(diagonal, sites.variance), self.floor(diagonal)
        sites = sites._replace(variance=xp.maximum(sites.variance, floor))
        noisy = with_diagonal(self.kernel.cross(self.X, self.X), diagonal + sites.variance)
        return FunctionRegression(sites, self, floor, noisy, cholesky(noisy))


def _in_floor(prior: FunctionSpace, slopes: ByRow) -> Array:
    """The part of the evidence that moves with the floor, which follows the kernel."""
    floor = prior.floor(prior.kernel.diagonal(prior.X))
    return (slopes * floor).sum() - _outside_span(floor, prior.nullity)


def _outside_span(floor: Array, nullity: int) -> Array | float:
    """The log density in the directions in which y cannot vary. Without it, what is left has a pseudo-determinant."""
    return -0.5 * nullity * namespace(floor).log(2 * np.pi * floor) if nullity else 0.0


class FunctionRegression(ExactPosterior):
    """The posterior that the factor gives."""

    prior: FunctionSpace
    floor: Array
    noisy: Array  # K + D
    root: Array  # its Cholesky factor

    @property
    def _white(self) -> ByRow:
        return forward(self.root, self.sites.residual)

    @property
    def log_normaliser(self) -> Array:
        if on_host(self.root):
            density = algebra.white_log_density(self.root, self._white)
        else:
            density = algebra.normal_log_density(self.noisy, self.sites.residual)
        return density - _outside_span(self.floor, self.prior.nullity)

    @property
    def mean(self) -> Latents:
        residual, variance = self.sites
        return (residual - variance * backward(self.root, self._white))[:, None]

    def functional(self, functional: Functional) -> Conditional:
        kernel = self.prior.kernel
        explained = algebra.forward_rows(self.root, functional.cross(kernel, self.prior.X))
        mean = explained @ self._white
        return Conditional(mean[:, None], None, (Unexplained(kernel, functional, explained),))

    def draws(self, noise: Array) -> Array:
        """Matheron's rule: correct a prior draw f₀ by its error, f = r - ε - D (K + D)⁻¹ (r - f₀ - ε)."""
        residual, variance = self.sites
        for_prior, for_noise = noise.reshape(len(noise), 2, -1)[:, :, : len(residual)].swapaxes(0, 1)
        denoised = residual - variance**0.5 * for_noise
        error = denoised - for_prior @ cholesky(jittered_matrix(self.prior.kernel, self.prior.X)).T
        return (denoised - variance * backward(self.root, forward(self.root, error.T)).T)[:, :, None]

    def leave_one_out(self) -> tuple[ByRow, ByRow]:
        inverse = algebra.lower_inverse(self.root)
        precision = (inverse**2).sum(axis=0)
        return (inverse @ self.sites.residual) @ inverse / precision, 1 / precision

    def pull_back(self, tape: Tape, shared_noise: bool) -> ExactSites:
        alpha, prior = backward(self.root, self._white), self.prior
        G = np.outer(0.5 * alpha, alpha)
        G -= 0.5 * algebra.folded_inverse(self.root)
        for summand in prior.kernel.terms:
            if tape.follows(summand, prior.X):
                tape.add_matrix(summand, prior.X, np.arange(len(G)), G)
        is_floored = self.sites.variance <= self.floor
        if is_floored.any():
            tape.add(_in_floor, prior, np.where(is_floored, G.diagonal(), 0.0))
        return ExactSites(-alpha, np.where(is_floored, 0.0, G.diagonal()))
