"""Kernels of the difference x - x'. Rasmussen & Williams (2006), section 4.2.1.

r is the Euclidean distance in units of the length-scale, and a is the amplitude.
"""

import math
from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from bayesgp.kernels.base import ColumnScales, Leaf
from bayesgp.priors import Hyper, around, current_record, empty_space, hyperparameter, length_prior, period_prior
from bayesgp.utilities.arrays import Array, Module, Scalar, constant, namespace, on_host
from bayesgp.utilities.errors import InputError

FEW_COLUMNS = 4  # up to here, exact differences are as fast as a matrix product
FARTHEST = 200.0  # e-folds, beyond which a kernel stops falling on the host, where smaller numbers are slow


def per_column(name: str, value: Array, width: int) -> Array:
    """`value`, after checking that it is one number or one for each column."""
    if jnp.shape(value) not in ((), (1,), (width,)):
        raise InputError(f"{name} has shape {jnp.shape(value)}, and its kernel works on {width} columns.")
    return value


class ByColumn(Module):
    """A length-scale for each column, each a site of its own with its own number, prior or default."""

    labels: tuple[str, ...] = eqx.field(static=True)
    given: tuple[Hyper, ...]


def draw_length(name: str, given: Hyper, ard: bool, X: Array, key: str) -> Array:
    """A length in the units of X. Left out, it is a multiple of each column's spread, with median √d."""
    width = X.shape[1]
    if isinstance(given, ByColumn):
        medians = math.sqrt(width) * ColumnScales.of(X, key).spread
        empty: Array = jnp.broadcast_to(empty_space(X, key), width)
        parts = zip(given.labels, given.given, map(length_prior, medians, empty))
        return jnp.stack([hyperparameter(f"{name}[{label}]", each, default) for label, each, default in parts])
    if given is not None:
        return per_column(name, hyperparameter(name, given, None, shape=(width,) if ard else ()), width)
    columns = ColumnScales.of(X, key)
    typical, empty = columns.varying**0.5, empty_space(X, key)
    if ard:
        return hyperparameter(name, None, length_prior(typical * columns.spread, empty))
    if width == 1:
        return hyperparameter(name, None, length_prior(typical * columns.spread[0], empty.mean()))
    current_record().relative[name] = columns.spread
    return hyperparameter(name, None, length_prior(typical, empty.mean())) * columns.spread


def squared_distance(X: Array, Z: Array, lengthscale: Array) -> Array:
    """r², shape (n, m). Differences are taken before scaling, so a far origin costs no precision."""
    xp = namespace(X, Z, lengthscale)
    inverse = xp.ones(X.shape[1]) / lengthscale
    if X.shape[1] <= FEW_COLUMNS:
        first, *others = (((X[:, j, None] - Z[:, j]) * inverse[j]) ** 2 for j in range(X.shape[1]))
        return sum(others, first)
    origin = constant(Z[0])
    X, Z = (X - origin) * inverse, (Z - origin) * inverse
    norms = xp.sum(X**2, axis=1)[:, None] + xp.sum(Z**2, axis=1)
    squared = norms - 2 * X @ Z.T
    return xp.where(squared > 8 * xp.finfo(squared.dtype).eps * norms, squared, 0.0)  # equal rows get exactly 0


def distance(squared: Array) -> Array:
    """r from r², with gradient 0 at 0."""
    if on_host(squared):
        return np.sqrt(squared)
    return jnp.where(squared > 0, jnp.sqrt(jnp.where(squared > 0, squared, 1.0)), 0.0)


def _decay(x: Array) -> Array:
    """exp(-x)."""
    return np.exp(-np.minimum(x, FARTHEST)) if on_host(x) else jnp.exp(-x)


class Stationary(Leaf):
    """a² times a profile of r²."""

    lengthscale: Hyper = None
    amplitude: Hyper = None
    ard: bool = eqx.field(default=False, static=True, kw_only=True)
    smoothness: ClassVar[float | None] = None  # Matérn's ν, for the kernels that have one

    def profile(self, squared: Array) -> Array:
        """k at unit amplitude, as a function of r²."""
        raise NotImplementedError

    def formula(self, X: Array, Z: Array) -> Array:
        return self.profile(squared_distance(X, Z, self.lengthscale))

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        lengthscale = draw_length(prefix + "lengthscale", self.lengthscale, self.ard, X, key)
        return self.changed(lengthscale=lengthscale)


class RBF(Stationary):
    """k = a² exp(-r²/2). Draws are infinitely smooth.

    r is the distance between two rows in length-scales. Rasmussen & Williams (2006), section 4.2.1. Each hyperparameter
    is a number, a NumPyro prior, or None for a default that follows the data. A kernel whose hyperparameters are all
    numbers can be called: `kernel(X, Z)` has shape (n, m), and `kernel(X)` shape (n, n).

    Args:
        lengthscale: one, or one for each column, in the units of X.
        amplitude: a, the prior sd of t.
        columns: the names or positions of the columns that it works on; by default all.
        name: sets its sites apart from those of other kernels.
        ard: learn one length-scale for each column.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.RBF(lengthscale=1.0, amplitude=2.0)([0.0], [0.0, 1.0, 2.0]).round(2).tolist()
        [[4.0, 2.43, 0.54]]
    """

    smoothness = math.inf

    def profile(self, squared: Array) -> Array:
        return _decay(0.5 * squared)


class Laplacian(Stationary):
    """k = a² exp(-r), the Matérn kernel with ν = 1/2. Draws are continuous and rough.

    Args:
        lengthscale, amplitude, columns, name, ard: as for `RBF`.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Laplacian(lengthscale=1.0, amplitude=1.0)([0.0], [0.0, 1.0, 2.0]).round(2).tolist()
        [[1.0, 0.37, 0.14]]
    """

    smoothness = 0.5

    def profile(self, squared: Array) -> Array:
        return _decay(distance(squared))


class Matern32(Stationary):
    """k = a² (1 + √3 r) exp(-√3 r). Draws have one derivative.

    Args:
        lengthscale, amplitude, columns, name, ard: as for `RBF`.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Matern32(lengthscale=1.0, amplitude=1.0)([0.0], [0.0, 1.0, 2.0]).round(2).tolist()
        [[1.0, 0.48, 0.14]]
    """

    smoothness = 1.5

    def profile(self, squared: Array) -> Array:
        s = distance(3 * squared)
        return (1 + s) * _decay(s)


class Matern52(Stationary):
    """k = a² (1 + √5 r + 5r²/3) exp(-√5 r). Draws have two derivatives.

    Args:
        lengthscale, amplitude, columns, name, ard: as for `RBF`.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Matern52(lengthscale=1.0, amplitude=1.0)([0.0], [0.0, 1.0, 2.0]).round(2).tolist()
        [[1.0, 0.52, 0.14]]
    """

    smoothness = 2.5

    def profile(self, squared: Array) -> Array:
        s = distance(5 * squared)
        return (1 + s + 5 / 3 * squared) * _decay(s)


class RationalQuadratic(Stationary):
    """k = a² (1 + r²/(2α))^-α: a mixture of RBF kernels over length-scales.

    Args:
        alpha: α. The larger it is, the nearer the kernel is to `RBF`.
        lengthscale, amplitude, columns, name, ard: as for `RBF`.

    Example:
        >>> from bayesgp import kernels
        >>> kernel = kernels.RationalQuadratic(lengthscale=1.0, amplitude=1.0, alpha=1.0)
        >>> kernel([0.0], [0.0, 1.0, 2.0]).round(2).tolist()
        [[1.0, 0.67, 0.33]]
    """

    alpha: Hyper = None

    def profile(self, squared: Array) -> Array:
        return _decay(self.alpha * namespace(squared, self.alpha).log1p(squared / (2 * self.alpha)))

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        kernel = super().draw(X, key, prefix)
        return kernel.changed(alpha=hyperparameter(prefix + "alpha", self.alpha, around(2.0)))


class Spherical(Stationary):
    """k = a² (1 - 3r/2 + r³/2) for r < 1, and 0 beyond. Positive definite in at most 3 dimensions.

    Args:
        lengthscale, amplitude, columns, name, ard: as for `RBF`.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Spherical(lengthscale=2.0, amplitude=1.0)([0.0], [0.0, 1.0, 2.0]).round(2).tolist()
        [[1.0, 0.31, 0.0]]
    """

    def profile(self, squared: Array) -> Array:
        r = namespace(squared).minimum(distance(squared), 1.0)
        return 1 - 1.5 * r + 0.5 * r**3

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        if X.shape[1] > 3:
            raise InputError(f"Spherical is a covariance in at most 3 dimensions, and has {X.shape[1]} columns.")
        return super().draw(X, key, prefix)


class Spline(Stationary):
    """k = a² Π_j B((x_j - x'_j) / lengthscale) / B(0), with B the centred B-spline of odd `order` (3 is cubic).

    Schölkopf & Smola (2002), Learning with Kernels, section 4.4.

    Args:
        order: of the B-spline.
        lengthscale, amplitude, columns, name, ard: as for `RBF`.

    Raises:
        InputError: `order` is not an odd number from 1 to 11.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Spline(lengthscale=1.0, amplitude=1.0)([0.0], [0.0, 1.0, 2.0]).round(2).tolist()
        [[1.0, 0.25, 0.0]]
    """

    order: int = eqx.field(default=3, static=True)

    def __check_init__(self) -> None:
        if self.order not in range(1, 12, 2):
            raise InputError(f"Spline's order must be odd, from 1 to 11, and is {self.order}.")

    def formula(self, X: Array, Z: Array) -> Array:
        xp = namespace(X, Z, self.lengthscale)

        def spline(x: Scalar) -> Array:
            p = int(self.order)
            half = (p + 1) // 2
            terms = ((-1) ** k * math.comb(p + 1, k) * xp.maximum(half - k - x, 0.0) ** p for k in range(half))
            return xp.asarray(sum(terms))

        return xp.prod(spline(xp.abs(X[:, None] - Z) / self.lengthscale) / spline(0.0), axis=-1)


class Periodic(Stationary):
    """k = a² exp(-2 Σ_j sin²(π (x_j - x'_j) / period) / lengthscale²). The length-scale has no unit.

    Args:
        period: in the units of X.
        lengthscale, amplitude, columns, name, ard: as for `RBF`.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Periodic(lengthscale=1.0, amplitude=1.0, period=2.0)([0.0], [0.0, 1.0, 2.0]).round(2).tolist()
        [[1.0, 0.14, 1.0]]
    """

    period: Hyper = None

    def formula(self, X: Array, Z: Array) -> Array:
        xp = namespace(X, Z, self.period)
        origin = constant(Z[0])
        angles = zip((jnp.pi * (X - origin) / self.period).T, (jnp.pi * (Z - origin) / self.period).T)
        # sin(x - z) as a matrix product takes n + m sines. Written elementwise, XLA would fuse it and take 4nm.
        sines = [xp.stack([xp.sin(x), -xp.cos(x)], 1) @ xp.stack([xp.cos(z), xp.sin(z)]) for x, z in angles]
        lengths = self.lengthscale * np.ones(X.shape[1])
        first, *others = ((sine / length) ** 2 for sine, length in zip(sines, lengths))
        return _decay(2 * sum(others, first))

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        name, width = prefix + "lengthscale", X.shape[1]
        lengthscale = hyperparameter(name, self.lengthscale, around(1.0), shape=(width,) if self.ard else ())
        if self.period is None and width == 1:
            period = hyperparameter(
                prefix + "period", None, period_prior(X[:, 0], ColumnScales.of(X, key).spread[0], key)
            )
        else:
            period = draw_length(prefix + "period", self.period, False, X, key)
        return self.changed(lengthscale=per_column(name, lengthscale, width), period=period)
