"""The kernels of a formula's `s()`, `ti()` and `ar1()`."""

import dataclasses
import functools
from typing import Self

import equinox as eqx
import numpy as np

from bayesgp.kernels.base import ColumnScales, Context, Kernel, Leaf
from bayesgp.kernels.coefficients import SPREADS
from bayesgp.kernels.inner import DATA, Inner
from bayesgp.kernels.stationary import RBF, Laplacian, Matern32, Matern52, Stationary, distance, squared_distance
from bayesgp.priors import Hyper, Range, correlation_prior, current_record, hyperparameter
from bayesgp.utilities.arrays import Array, Scalar, namespace, on_host

PROFILES = {cls.__name__: cls().profile for cls in (RBF, Matern52, Matern32, Laplacian)}


class Standardised(Leaf):
    """A kernel of u, which is one column less its mean, over its sd."""

    amplitude: Hyper = None
    centre: Scalar = eqx.field(default=0.0, metadata=DATA)
    spread: Scalar = eqx.field(default=1.0, metadata=DATA)

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        columns = ColumnScales.of(X, key)
        return self.changed(centre=columns.centre, spread=columns.spread)

    def standard(self, X: Array) -> Array:
        """u, shape (n, 1)."""
        return (X - self.centre) / self.spread


class Line(Standardised, Inner):
    """The straight part of a spline: k = a² Σ (u u')^p over its `powers`, which are 0 or 1 or both.

    Unless it `is_learnt`, it has the wide prior of a coefficient, and no hyperparameter.
    """

    _: dataclasses.KW_ONLY
    powers: tuple[int, ...] = eqx.field(default=(1,), static=True)
    is_learnt: bool = eqx.field(default=False, static=True)

    def basis(self, X: Array) -> Array:
        u = self.standard(X)
        return namespace(u).hstack([u**power for power in self.powers])

    def resolve(self, context: Context) -> Kernel:
        if self.is_learnt or context.spread is None:
            return super().resolve(context)
        return (
            super()
            .resolve(context._replace(spread=None))
            .changed(  # type: ignore[attr-defined]
                amplitude=namespace(context.spread).asarray(SPREADS * context.spread) * current_record().widen
            )
        )


class Bends(Standardised):
    """The curved part of a cubic spline: an integrated Wiener process, less the line through it at u = ±1.

    Its second derivative in u is white noise of sd a, so it goes on straight beyond the data. k is the generalised
    covariance |u - u'|³ / 12 with that line taken out on each side. Wahba (1978); Wood (2017), section 5.5.
    """

    amplitude_width = 2.0  # a smoothing parameter may be anywhere in a wide range
    # What inducing points leave out of it is spread over many fast wiggles, each far below the noise. The posterior
    # moves by the squares of their sizes, so the sum of those sizes overstates the harm, by more than this.
    error_weight = 1 / 20

    @staticmethod
    def _between(u: Array, v: Array) -> Array:
        def cubed(gap: Array) -> Array:
            return namespace(gap).abs(gap) * gap * gap

        def through_line(u: Array, v: Array) -> Array:
            return ((1 - u) * cubed(v + 1) + (1 + u) * cubed(v - 1)) / 2

        return (cubed(u - v) - through_line(u, v) - through_line(v, u) + 4 * (1 - u * v)) / 12

    def formula(self, X: Array, Z: Array) -> Array:
        return self._between(self.standard(X), self.standard(Z).T)

    def own(self, X: Array) -> Array:
        size = namespace(X).abs(self.standard(X)[:, 0])
        return (size - 1) ** 2 * namespace(size).where(size < 1, (size + 1) ** 2 / 6, (size + 1) / 3)


def _along(family: str, x: Array, z: Array, length: Array) -> Array:
    return PROFILES[family](squared_distance(x[:, None], z[:, None], length))


def _mean_over(family: str, x: Array, length: Array, nodes: Array, masses: Array) -> Array:
    return _along(family, x, nodes, length) @ masses - masses @ _along(family, nodes, nodes, length) @ masses / 2


@functools.lru_cache(maxsize=64)
def _kept_mean(family: str, *arrays: bytes) -> Array:
    return _mean_over(family, *map(np.frombuffer, arrays))


class Centred(Stationary):
    """k = a² Π_j [k_j(x, x') - m_j(x) - m_j(x') + mean m_j], where m_j is the mean of k_j over the training rows.

    So each draw averages to 0 along every column, whatever the others are. A quadrature rule stands for the rows.
    Durrande, Ginsbourger, Roustant & Carraro (2013).
    """

    _: dataclasses.KW_ONLY
    family: str = eqx.field(default="RBF", static=True)  # that of each k_j
    nodes: Array = eqx.field(metadata=DATA)  # (columns, nodes)
    masses: Array = eqx.field(metadata=DATA)

    def _length(self, j: int) -> Array:
        return (self.lengthscale * np.ones(len(self.nodes)))[j]

    def _mean(self, j: int, x: Array) -> Array:
        """m_j, less half of its own mean."""
        if on_host(x, self.lengthscale):  # where inducing points are chosen, the same rows come again and again
            arrays = (x, self._length(j), self.nodes[j], self.masses[j])
            return _kept_mean(self.family, *(np.asarray(each, dtype=float).tobytes() for each in arrays))
        return _mean_over(self.family, x, self._length(j), self.nodes[j], self.masses[j])

    def formula(self, X: Array, Z: Array) -> Array:
        found: Array = np.ones(())
        for j, (x, z) in enumerate(zip(X.T, Z.T)):
            found = found * (_along(self.family, x, z, self._length(j)) - self._mean(j, x)[:, None] - self._mean(j, z))
        return found

    def own(self, X: Array) -> Array:
        found: Array = np.ones(())
        for j, x in enumerate(X.T):
            found = found * (1 - 2 * self._mean(j, x))
        return namespace(found).maximum(found, 0.0)


class Autoregressive(Stationary):
    """k = a² ρ^r, where r counts steps, and `lengthscale` is the step. A negative ρ gives |ρ|^r cos(πr).

    Only times that are `on_grid`, a whole number of steps apart, may have a negative ρ.
    """

    rho: Hyper = None
    on_grid: bool = eqx.field(default=True, static=True, kw_only=True)

    def profile(self, squared: Array) -> Array:
        steps, xp = distance(squared), namespace(squared, self.rho)
        size = xp.exp(xp.maximum(steps * xp.log(abs(self.rho) + 1e-30), -200.0))
        return size * xp.where(self.rho < 0, xp.cos(np.pi * steps), 1.0) if self.on_grid else size

    def draw(self, X: Array, key: str, prefix: str) -> Self:
        least = -1.0 if self.on_grid else 0.0
        rho = hyperparameter(prefix + "rho", self.rho, correlation_prior(least), Range(least, 1.0))
        return self.changed(rho=rho, lengthscale=namespace(rho).asarray(self.lengthscale, dtype=float))
