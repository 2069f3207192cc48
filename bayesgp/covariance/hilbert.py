"""The Hilbert-space approximation: sines on a box, weighted by the spectral density. Solin & Särkkä (2020)."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesgp.arguments import check_count
from bayesgp.arrays import Array
from bayesgp.covariance.base import Approx, Covariance
from bayesgp.covariance.functional import Functional
from bayesgp.covariance.weight_space import Basis, WeightSpace
from bayesgp.errors import InputError, UnsupportedError
from bayesgp.kernels import Constant, Kernel, Polynomial
from bayesgp.kernels.inner import Inner
from bayesgp.kernels.stationary import Stationary

DEFAULT_SIZE = {1: 64, 2: 24, 3: 10}  # sines along each axis, by dimension


def log_spectrum(kernel: Stationary, frequencies: Array) -> Array:
    """The log spectral density at unit amplitude, at angular frequencies of shape (r, d).

    Rasmussen & Williams (2006), equation 4.15.
    """
    d, nu = frequencies.shape[1], kernel.smoothness or math.inf
    lengthscale = jnp.broadcast_to(kernel.lengthscale, (d,))
    squared, volume = jnp.sum((frequencies * lengthscale) ** 2, axis=1), jnp.sum(jnp.log(lengthscale))
    if nu == math.inf:
        return volume + d / 2 * math.log(2 * math.pi) - squared / 2
    constant = d / 2 * math.log(2 * math.pi / nu) + math.lgamma(nu + d / 2) - math.lgamma(nu)
    return volume + constant - (nu + d / 2) * jnp.log1p(squared / (2 * nu))


class HilbertBasis(Basis):
    """Φ holds the basis of each term of the kernel, side by side."""

    box: Array
    size: int | None = eqx.field(static=True)

    def __init__(self, kernel: Kernel, X: Array, box: Array, size: int | None) -> None:
        self.kernel, self.X, self.box, self.size = kernel, X, box, size
        self.factor = self.features(Functional.at(X))

    def features(self, functional: Functional) -> Array:
        parts = [functional.apply(partial(self._basis, term), j) for j, term in enumerate(self.kernel.terms)]
        return jnp.concatenate(parts, axis=1)

    def remainders(self, functional: Functional, features: Array) -> tuple[()]:
        return ()

    def reachable(self, rows: Array) -> Array:
        """With twice the sines. The walls of the box take variance that no number of them gives back."""

        def variance(x: Array) -> Array:
            return jnp.asarray(sum(jnp.sum(self._basis(term, x[None], 2) ** 2) for term in self.kernel.terms))

        return jax.lax.map(variance, self.X[rows])

    def _basis(self, term: Any, X: Array, times: int = 1) -> Array:
        """The basis of one term, with `times` as many sines along each axis as were asked for."""
        if isinstance(term, Constant):
            return term.amplitude * jnp.ones((len(X), 1))
        if isinstance(term, Inner) and not isinstance(term, Polynomial):
            return term.amplitude * term.basis(term.select(X))
        if not isinstance(term, Stationary) or term.smoothness is None or len(term.columns) > 3:
            raise UnsupportedError(
                "Hilbert serves sums of RBF, Matérn and Laplacian kernels on up to 3 columns, with Linear and "
                f"Constant terms. This kernel has a {type(term).__name__} term on {X.shape[1]} columns. "
                "Use approx=Nystrom(rank)."
            )
        d = len(term.columns)
        size = times * (self.size or DEFAULT_SIZE[d])
        low, high = term.select(self.box)
        orders = np.indices((size,) * d).reshape(d, -1)
        frequencies = jnp.pi * jnp.arange(1, size + 1) / (high - low)[:, None]  # (d, size)
        sines = jnp.sin((term.select(X) - low)[:, :, None] * frequencies) * jnp.sqrt(2 / (high - low))[:, None]
        weights = jnp.exp(0.5 * log_spectrum(term, jnp.stack([frequencies[j, orders[j]] for j in range(d)], axis=1)))
        return term.amplitude * weights * math.prod(sines[:, j, orders[j]] for j in range(d))


class Hilbert(Approx):
    """A prior spanned by `size` sines along each axis (by default 64, 24 or 10 in 1, 2 or 3 dimensions).

    They live on a box `boundary` times as wide as the training inputs, which is fixed when the fit starts. The prior
    variance falls to 0 at its walls, so new rows must lie nearer to the data than to them.

    k(x, x') ≈ Σ_j S(ω_j) φ_j(x) φ_j(x'), with S the kernel's spectral density. Solin & Särkkä (2020).

    Args:
        size: the number of sines along each axis. Short length-scales need more.
        boundary: the width of the box over that of the training inputs.

    Raises:
        InputError: `size` is not a positive whole number, or `boundary` is not above 1.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> model = bg.Model(bg.models.gaussian, kernel=bg.kernels.RBF(2.0, 1.0), noise=0.1, approx=bg.Hilbert(16))
        >>> print(bg.fit(model, x, y, bg.Exact()).predict([1.5, 4.5]).mean.round(1))
        [ 1.  -0.9]
    """

    low_rank = True
    bounded = True
    resolution = "size"

    size: int | None = eqx.field(default=None, static=True)
    boundary: float = eqx.field(default=2.0, static=True)
    box: Array | None = None  # the lower and upper corner, shape (2, d)

    def __check_init__(self) -> None:
        if self.size is not None:
            check_count("size", self.size)
        if not self.boundary > 1:
            raise InputError(f"boundary must be above 1, and is {self.boundary}.")

    def settle(self, kernel: Kernel, X: np.ndarray) -> Self:
        middle, half = (X.max(axis=0) + X.min(axis=0)) / 2, np.ptp(X, axis=0) / 2
        half = self.boundary * np.where(half > 0, half, 1.0)
        used = [j for leaf in kernel.leaves if isinstance(leaf, Stationary) for j in leaf.columns]
        half[np.setdiff1d(np.arange(X.shape[1]), used)] = np.finfo(float).max / 4  # other columns have no walls
        return dataclasses.replace(self, box=np.stack([middle - half, middle + half]))  # type: ignore[call-arg]

    @classmethod
    def build(cls, settled: Sequence[Self], kernels: Sequence[Kernel], X: Array, outputs: int) -> Covariance:
        bases = (HilbertBasis(kernel, X, jnp.asarray(each.box), each.size) for each, kernel in zip(settled, kernels))
        return WeightSpace(tuple(bases), outputs)

    def dimension(self, kernel: Kernel, X: Array) -> int:
        return eqx.filter_eval_shape(HilbertBasis, kernel, X[:1], np.ones((2, X.shape[1])), self.size).factor.shape[1]

    def outside(self, X: np.ndarray) -> np.ndarray:
        assert self.box is not None
        middle, half = self.box.mean(axis=0), (self.box[1] - self.box[0]) / 2
        return np.any(np.abs(X - middle) > half * (0.5 + 0.5 / self.boundary), axis=1)

    def __repr__(self) -> str:
        return f"Hilbert(size={self.size}, boundary={self.boundary})"
