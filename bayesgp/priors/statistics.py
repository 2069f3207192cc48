"""The statistics of the training rows that default priors follow. A row with weight w counts as w rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from bayesgp.utilities.arrays import Array, namespace


class RowWeights(NamedTuple):
    """The weights of the rows of a table."""

    values: Array  # (n,)
    table: Any = None  # the X that a program was given
    key: int | str | None = None  # the column of it that holds them


_WEIGHTS: ContextVar[RowWeights | None] = ContextVar("weights", default=None)


@contextmanager
def counting(weights: RowWeights | None) -> Iterator[None]:
    """Within this, the statistics below count each row as often as its weight says."""
    token = _WEIGHTS.set(weights)
    try:
        yield
    finally:
        _WEIGHTS.reset(token)


def weights_key(X: Any) -> int | str | None:
    """The column of X that holds the weights in force, which is no input of a GP."""
    weights = _WEIGHTS.get()
    return weights.key if weights is not None and weights.table is X else None


def weights_for(values: Array) -> Array | None:
    """The weights in force, if `values` has a row for each."""
    weights = _WEIGHTS.get()
    return weights.values if weights is not None and len(weights.values) == len(values) else None


@contextmanager
def among(rows: Array) -> Iterator[None]:
    """Within this, only the rows that are marked true count. If none is, all do."""
    weights = weights_for(rows)
    counts = 1.0 * rows if weights is None else weights * rows
    with counting(RowWeights(namespace(counts).where(counts.sum() > 0, counts, 1.0))):
        yield


def total_of(values: Array) -> Array:
    """The sum of each column."""
    weights = weights_for(values)
    return values.sum(axis=0) if weights is None else weights @ values


def mean_of(values: Array) -> Array:
    """The mean of each column."""
    weights = weights_for(values)
    return values.mean(axis=0) if weights is None else weights @ values / weights.sum()


def counted(values: Array) -> Array:
    """The values, with those of a row that counts in place of each row of weight 0. Their range and gaps then hold."""
    if (weights := weights_for(values)) is None:
        return values
    xp = namespace(values, weights)
    return xp.asarray(values)[xp.where(weights > 0, xp.arange(len(values)), xp.argmax(weights))]


def spread_of(values: Array) -> Array:
    """The standard deviation of each column, exactly 0 for a constant one."""
    values = counted(values)
    shifted = values - values[0]
    return mean_of((shifted - mean_of(shifted)) ** 2) ** 0.5


def quantiles_of(values: Array, levels: Array) -> Array:
    """The least values that have at least these shares of one column's rows at or below them."""
    weights = weights_for(values)
    xp = namespace(values, weights)
    order = xp.argsort(values)
    below = xp.cumsum(xp.ones(len(values)) if weights is None else weights[order])
    places = xp.sum(below[:, None] < (levels - 1e-12) * below[-1], axis=0)
    return xp.asarray(values)[order[places]]
