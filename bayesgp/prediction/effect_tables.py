"""The tables of `avg_predictions`, `avg_comparisons` and `avg_slopes`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.prediction.averages import Quantity, Setting, averages, statistics
from bayesgp.prediction.scenarios import Contrasts, Rows, groups
from bayesgp.utilities.arguments import central_interval


def _index(axes: Sequence[pd.Index | None]) -> pd.Index:
    """Every combination of the axes that there are, with the last one changing fastest."""
    given = [
        axis if isinstance(axis, pd.MultiIndex) else pd.MultiIndex.from_arrays([axis])
        for axis in axes
        if axis is not None
    ]
    names = [name for axis in given for name in axis.names]
    index = pd.MultiIndex.from_tuples([sum(keys, ()) for keys in itertools.product(*given)], names=names)
    return index if index.nlevels > 1 else index.get_level_values(0)


def predictions(fits: Sequence[Rows], by: Sequence[str], data: Any, quantity: Quantity, level: float) -> pd.DataFrame:
    """A row for each group, and for each of the quantity's columns."""
    central_interval(level)
    index, shares = groups(fits, by, data)
    found = [averages(*rows[:3], [Setting(rows.X)], own, quantity) for rows, own in zip(fits, shares)]
    state = fits[0].state
    axes = [index, quantity.columns(state.target)]
    if index is None and axes[1] is None:
        axes = [pd.Index([state.response[0] if quantity.back_transform else state.target.name])]
    return pd.DataFrame({name: each.ravel() for name, each in statistics(found, level).items()}, _index(axes))


def _without_common_terms(rows: Rows, columns: set[str], quantity: Quantity) -> Rows:
    """Where the mean of y is t, a term that no setting changes drops out of every difference."""
    state = rows.state
    is_linear = state.program.likelihood.location and not state.target.labels and quantity.at is None
    if (
        not (is_linear and state.program.layout.is_built_in and state.mixture.separates_terms)
        or quantity.back_transform
    ):
        return rows
    return rows._replace(kept=[term for term in rows.kept if state.columns_of(term) & columns] or rows.kept)


def contrasts(
    fits: Sequence[Rows],
    wanted: Sequence[Contrasts],
    by: Sequence[str],
    data: Any,
    quantity: Quantity,
    level: float,
    is_ratio: bool = False,
) -> pd.DataFrame:
    """The same for each contrast. With several columns, the index begins with the column's name."""
    central_interval(level)
    index, shares = groups(fits, by, data)
    starts = np.cumsum([0, *(len(each.settings[0]) for each in wanted)])
    pairs = [
        (start + b, a if a is None else start + a)
        for start, each in zip(starts, wanted)
        for b, a in each.pairs.values()
    ]

    def contrast(values: np.ndarray, b: int, a: int | None) -> np.ndarray:
        if a is None:
            return values[:, b]
        with np.errstate(invalid="ignore", divide="ignore"):
            return values[:, b] / values[:, a] if is_ratio else values[:, b] - values[:, a]

    found = []
    for k, (rows, own) in enumerate(zip(fits, shares)):
        rows = rows if is_ratio else _without_common_terms(rows, {each.column for each in wanted}, quantity)
        drawn = averages(*rows[:3], [setting for each in wanted for setting in each.settings[k]], own, quantity)
        found.append(drawn._replace(values=np.stack([contrast(drawn.values, *pair) for pair in pairs], axis=1)))
    names = [(each.column, name) for each in wanted for name in each.pairs]
    first = pd.MultiIndex.from_tuples(names, names=["column", "contrast"])
    if len(wanted) == 1:
        first = first.get_level_values(1)
    axes = [first, index, quantity.columns(fits[0].state.target)]
    return pd.DataFrame({name: each.ravel() for name, each in statistics(found, level).items()}, _index(axes))
