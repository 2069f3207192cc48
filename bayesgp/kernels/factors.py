"""Factors by which a formula or a program multiplies a GP. None has an amplitude, so the GP's keeps its meaning."""

import equinox as eqx

from bayesgp.kernels.base import Context, Kernel, Product
from bayesgp.kernels.groups import Group
from bayesgp.kernels.inner import DATA, Given, Inner
from bayesgp.kernels.stationary import RBF
from bayesgp.priors import Hyper
from bayesgp.utilities.arrays import Array, Scalar


class SameLevel(Group):
    """1 where two rows share a level: an independent copy of the GP for each."""

    def resolve(self, context: Context) -> Kernel:
        return super().resolve(context._replace(spread=None))


class Decay(RBF):
    """exp(-r²/2), which lets a season drift."""

    def resolve(self, context: Context) -> Kernel:
        return super().resolve(context._replace(spread=None))


class Multiplier(Inner):
    """k = x x', which multiplies the GP by a column."""

    amplitude: Hyper = None

    def basis(self, X: Array) -> Array:
        return X

    def resolve(self, context: Context) -> Kernel:
        return super().resolve(context._replace(spread=None))


class Loadings(Given):
    """k = x LLᵀ x', for a row that is the sum of a GP's values at some fixed points with the weights x."""

    root: Array = eqx.field(metadata=DATA)  # L, of the GP's covariance at those points

    def basis(self, X: Array) -> Array:
        return X @ self.root


class Varying(Product):
    """A coefficient that is a GP, times its column. The GP's default amplitude is divided by the column's `size`."""

    size: Scalar = eqx.field(metadata=DATA)

    def resolve(self, context: Context) -> Kernel:
        assert context.spread is not None  # nothing stands to its left
        return super().resolve(context._replace(spread=context.spread / self.size))
