"""Regression coefficients as a kernel. Rasmussen & Williams (2006), section 2.7; Gelman et al. (2008) for the prior."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesgp.kernels.base import ColumnScales, Context, Kernel, Leaf, Product, as_columns
from bayesgp.kernels.inner import DATA, Inner
from bayesgp.priors import NONNEGATIVE, REAL, Hyper, column_indices, current_record, hyperparameter
from bayesgp.utilities.arrays import Array, Scalar, namespace
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names

SPREADS = 2.5  # of y for each sd of its column: the default prior sd of a coefficient


def mixed(X: Array, mixing: Array | None) -> Array:
    """X M, where None is the identity."""
    return X if mixing is None else X @ mixing


class Weights(Inner):
    """(Mᵀx - centre)ᵀγ with independent γ ~ N(location, scale²): coefficients, once their priors have values.

    With no columns x is 1. `level` marks the coefficients that carry the level of t, as an intercept does. The first
    columns are those of its `labels`. Any others are of lower-order terms, whose part in it the `mixing` M takes out.
    """

    location: Array = eqx.field(metadata=DATA)
    scale: Array = eqx.field(metadata=DATA)
    centre: Array = eqx.field(metadata=DATA)
    labels: tuple[str, ...] = eqx.field(static=True)
    mixing: Array = eqx.field(default=None, metadata=DATA)  # (columns, labels); None is the identity
    level: bool = eqx.field(default=False, static=True)
    amplitude: Hyper = 1.0

    @property
    def own_columns(self) -> tuple[int, ...]:
        return self.columns[: len(self.labels)]

    @property
    def lower_columns(self) -> tuple[int, ...]:
        return self.columns[len(self.labels) :]

    def select(self, X: Array) -> Array:
        return mixed(super().select(X), self.mixing) if self.columns else namespace(X).ones((len(X), 1))

    def basis(self, X: Array) -> Array:
        return (X - self.centre) * self.scale

    def mean(self, X: Array) -> Array:
        return (self.select(X) - self.centre) @ self.location

    def resolve(self, context: Context) -> Kernel:
        next(context.labels)
        return self


class Coefficients(Leaf):
    """A coefficient for each column: k = Σ_j s_j² (x_j - c_j)(x'_j - c_j).

    By default s_j is 2.5 spreads of y for each sd of column j, and c_j is that column's mean, so the prior of the
    model's constant applies at the columns' means. A category is coded against its first level. The coefficients
    are integrated out with t, and `Fit.coefficients` gives them in the user's units and origin.

    Args:
        columns: names or positions. Left out, all columns but the grouping ones.
        amplitude: one prior sd for all coefficients, in the user's units, or a prior on it. The columns are then
            not centred.
        priors: by a coefficient's name, a number that fixes it, or its prior. A prior other than `Normal` makes the
            coefficient a hyperparameter.
        name: the term's name.

    Raises:
        InputError: if `priors` names no coefficient.

    Example:
        >>> from bayesgp import kernels
        >>> kernels.Coefficients(amplitude=2.0)([1.0, 3.0]).tolist()
        [[4.0, 12.0], [12.0, 36.0]]
    """

    columns: Any = eqx.field(default=None, static=True, converter=as_columns)
    amplitude: Hyper = None
    _: dataclasses.KW_ONLY
    priors: Mapping[str, Hyper] | None = eqx.field(default=None, metadata=DATA)

    def __mul__(self, other: Kernel) -> Kernel:
        """The other factor goes first, so that it carries the amplitude that is learnt."""
        return Product(other, self) if isinstance(other, Kernel) else NotImplemented

    @property
    def moves_mean(self) -> bool:
        return bool(self.priors)

    def _named_columns(self, context: Context) -> tuple[tuple[int, ...], tuple[str, ...]]:
        """The positions in X, less each category's first indicator, and the name of each one's coefficient."""
        record = current_record()
        columns = context.usable if self.columns is None else column_indices(self.columns, context.X.shape[1])
        if not columns:
            raise InputError("Coefficients has no column of X to work on.")
        if len(record.names) != context.X.shape[1]:
            return columns, tuple(f"x{j}" for j in columns)
        found = {}
        for j in columns:
            name, owner = record.names[j], record.owners[j]
            indicators = [k for k, each in enumerate(record.owners) if each == owner]
            if len(indicators) > 1 and j == indicators[0] and set(indicators) <= set(columns):
                continue
            found[j] = name if name == owner else f"{owner}[{name.removeprefix(owner + '=')}]"
        return tuple(found), tuple(found.values())

    def _default(self, X: Array, context: Context, key: str, prefix: str) -> tuple[Scalar, Scalar, Scalar]:
        """The mean and sd of a coefficient that has no prior of its own, and the columns' centre."""
        widen = current_record().widen
        if self.amplitude is not None:
            amplitude = hyperparameter(prefix + "amplitude", self.amplitude, None, NONNEGATIVE)
            return 0.0, amplitude if isinstance(self.amplitude, dist.Distribution) else widen * amplitude, 0.0
        columns = ColumnScales.of(X, key)
        size = 1.0 if context.spread is None else widen * SPREADS * context.spread
        return 0.0, size / columns.spread, columns.centre

    def resolve(self, context: Context) -> Weights:
        key, prefix = next(context.labels)
        columns, labels = self._named_columns(context)
        X = context.X[:, np.array(columns)] if columns else namespace(context.X).ones((len(context.X), 1))
        default = self._default(X, context, key, prefix)
        location, scale, centre = (jnp.broadcast_to(jnp.asarray(each, dtype=float), len(labels)) for each in default)
        for label, prior in (self.priors or {}).items():
            if label not in labels:
                raise InputError(f"Coefficients has no coefficient {label!r}. {nearest_names(label, labels)}")
            mean, sd = _normal(label, prior)
            is_own = np.arange(len(labels)) == labels.index(label)
            location = jnp.where(is_own, mean, location)
            scale = jnp.where(is_own, sd, scale)
        return Weights(location, scale, centre, labels, columns=columns, name=self.name)


def _normal(label: str, prior: Hyper) -> tuple[Scalar, Scalar]:
    """A coefficient's prior mean and sd, given the hyperparameters."""
    shape = prior.shape() if isinstance(prior, dist.Distribution) else np.shape(prior)
    if shape:
        raise InputError(f"The prior of {label} must be of one number, and has shape {shape}.")
    if isinstance(prior, dist.Normal):
        return prior.loc, current_record().widen * prior.scale
    return hyperparameter(label, prior, None, REAL), 0.0


class Regression(Coefficients):
    """The coefficients of one term of a formula, on columns that are already coded.

    With `level` they carry the level of t: an intercept, which has no columns, or one for each level of a category.
    Their default prior is then centred where y is, less `shift`, the mean of the offsets. With `through_origin` no
    term carries it, so the coefficients must also reach from 0 to there. The columns go on with those of lower-order
    terms, `mixing` is as for `Weights`, and `spreads` stand in for the sds of the columns that it gives.
    """

    _: dataclasses.KW_ONLY
    labels: tuple[str, ...] = eqx.field(static=True)
    mixing: Array = eqx.field(default=None, metadata=DATA)
    spreads: Array = eqx.field(default=None, metadata=DATA)
    through_origin: bool = eqx.field(default=False, static=True)
    centred: bool = eqx.field(default=False, static=True)
    level: bool = eqx.field(default=False, static=True)
    shift: Scalar = eqx.field(default=0.0, metadata=DATA)

    def _named_columns(self, context: Context) -> tuple[tuple[int, ...], tuple[str, ...]]:
        return column_indices(self.columns, context.X.shape[1]), self.labels

    def _default(self, X: Array, context: Context, key: str, prefix: str) -> tuple[Scalar, Scalar, Scalar]:
        assert context.spread is not None  # a formula puts these in no product
        typical, factor = context.centre - self.shift, SPREADS * current_record().widen
        if self.level and self.amplitude is not None:
            return 0.0, self.amplitude, 0.0
        if self.level:
            return typical, factor * context.spread, 0.0
        columns = ColumnScales.of(mixed(X, self.mixing), key)
        size = jnp.hypot(context.spread, typical) if self.through_origin else context.spread
        spreads = columns.spread if self.spreads is None else self.spreads
        return 0.0, factor * size / spreads, columns.centre if self.centred else 0.0

    def resolve(self, context: Context) -> Weights:
        return super().resolve(context).changed(level=self.level, mixing=self.mixing)


class Offset(Inner):
    """A known part of t: the column is the mean, and the covariance is 0."""

    amplitude: Hyper = 1.0

    def basis(self, X: Array) -> Array:
        return namespace(X).zeros((len(X), 1))

    def mean(self, X: Array) -> Array:
        return self.select(X)[:, 0]

    def resolve(self, context: Context) -> Kernel:
        next(context.labels)
        return self.changed(columns=column_indices(self.columns, context.X.shape[1]))
