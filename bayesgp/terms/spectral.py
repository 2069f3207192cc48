"""A kernel's term as columns Ψ and a scale s for each, so that k(x, x') ≈ Σ_j s_j² Ψ_j(x) Ψ_j(x').

Sines on a box serve a stationary kernel (Solin & Särkkä, 2020), and harmonics a periodic one (Solin & Särkkä, 2014).
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from bayesgp.kernels import Constant, Group, Kernel, Periodic, Polynomial
from bayesgp.kernels.inner import Inner
from bayesgp.kernels.stationary import Stationary
from bayesgp.terms.structure import factors
from bayesgp.utilities.arrays import Array, namespace
from bayesgp.utilities.errors import UnsupportedError

DEFAULT_HARMONICS = 20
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


class Domain(NamedTuple):
    """What the columns take from the training rows."""

    box: Any  # the lower and upper corner, (2, d)
    levels: dict[tuple[int, ...], Array]  # the distinct values of each set of grouping columns
    size: int | None  # sines along each axis, and harmonics
    times: int = 1  # a multiple of that

    def indicators(self, group: Group, X: Array) -> Array:
        """Shape (m, levels)."""
        return (group.select(X)[:, None] == self.levels[group.columns]).all(axis=2)


def _sines(kernel: Stationary, X: Array, domain: Domain) -> tuple[Array, Array]:
    d = len(kernel.columns)
    size = domain.times * (domain.size or DEFAULT_SIZE[d])
    low, high = kernel.select(domain.box)
    orders = np.indices((size,) * d).reshape(d, -1)
    frequencies = jnp.pi * jnp.arange(1, size + 1) / (high - low)[:, None]  # (d, size)
    sines = jnp.sin((kernel.select(X) - low)[:, :, None] * frequencies) * jnp.sqrt(2 / (high - low))[:, None]
    scales = jnp.exp(0.5 * log_spectrum(kernel, jnp.stack([frequencies[j, orders[j]] for j in range(d)], axis=1)))
    return jnp.asarray(math.prod(sines[:, j, orders[j]] for j in range(d))), scales


def _harmonics(kernel: Any, X: Array, domain: Domain) -> tuple[Array, Array]:
    """Harmonic j has variance 2 e⁻ᶻ I_j(z), z = 1 / lengthscale². The trapezoid rule gives that to rounding."""
    size = domain.times * (domain.size or DEFAULT_HARMONICS)
    orders, angles = np.arange(size + 1), np.pi * (np.arange(8 * size + 128) + 0.5) / (8 * size + 128)
    profile = jnp.exp((np.cos(angles) - 1) / jnp.reshape(kernel.lengthscale, ()) ** 2)
    variances = np.where(orders > 0, 2, 1) * (np.cos(np.outer(orders, angles)) @ profile) / len(angles)
    scales = jnp.sqrt(jnp.maximum(variances, 1e-16))
    phases = 2 * jnp.pi * orders * jnp.mod(kernel.select(X) / kernel.period, 1.0)
    return jnp.concatenate([jnp.cos(phases), jnp.sin(phases[:, 1:])], axis=1), jnp.concatenate([scales, scales[1:]])


def _of_leaf(leaf: Any, X: Array, domain: Domain) -> tuple[Array, Array]:
    """At unit amplitude."""
    if isinstance(leaf, Periodic) and len(leaf.columns) == 1:
        return _harmonics(leaf, X, domain)
    if isinstance(leaf, Stationary) and leaf.smoothness is not None and len(leaf.columns) <= 3:
        return _sines(leaf, X, domain)
    if isinstance(leaf, Constant):
        columns: Array = jnp.ones((len(X), 1))
    elif isinstance(leaf, Group):
        columns = domain.indicators(leaf, X).astype(float)
    elif isinstance(leaf, Inner) and not isinstance(leaf, Polynomial):
        columns = leaf.basis(leaf.select(X))
    else:
        raise UnsupportedError(
            "Hilbert serves RBF, Matérn and Laplacian kernels on up to 3 columns, Periodic on one, and Linear, "
            f"Group and Constant, with their products. This kernel has a {type(leaf).__name__} term on {X.shape[1]} "
            "columns. Use approx=Nystrom(rank)."
        )
    return columns, jnp.ones(columns.shape[1])


def expansion(term: Kernel, X: Array, domain: Domain) -> tuple[Array, Array]:
    """Ψ, shape (m, r), and s. A product has a column for every choice of one from each factor."""

    def product(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        return (left[0][:, :, None] * right[0][:, None]).reshape(len(X), -1), jnp.kron(left[1], right[1])

    leaves: list[Any] = factors(term)
    columns, scales = functools.reduce(product, [_of_leaf(leaf, X, domain) for leaf in leaves])
    return columns, scales * math.prod(leaf.amplitude for leaf in leaves)


class NewLevels(Kernel):
    """A term at the levels that the fit did not see, which have no columns; 0 at the others."""

    term: Kernel
    domain: Domain

    def _is_new(self, X: Array) -> Array:
        groups = [leaf for leaf in self.term.leaves if isinstance(leaf, Group)]
        known = [self.domain.indicators(group, X).any(axis=1) for group in groups]
        return ~namespace(X).stack([np.ones(len(X), dtype=bool), *known]).all(axis=0)

    def cross(self, X: Array, Z: Array) -> Array:
        return namespace(X, Z).where(self._is_new(X)[:, None], self.term.cross(X, Z), 0.0)

    def diagonal(self, X: Array) -> Array:
        return namespace(X).where(self._is_new(X), self.term.diagonal(X), 0.0)
