"""The rows that are averaged over, the groups that they fall in, and the values that a column is set to."""

import itertools
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp.prediction import slopes
from bayesgp.prediction.averages import Setting
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import NamedTerm, Terms
from bayesgp.tables.encoding import Column
from bayesgp.tables.encoding.cells import check_present, text
from bayesgp.tables.encoding.design import Design
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names, quoted

MOST_SETTINGS, MOST_GROUPS = 100, 5000  # of one column; and of one table


class Rows(NamedTuple):
    """One fit's share of an average."""

    weight: float
    state: FitState
    kept: list[NamedTerm]  # the terms that count
    X: np.ndarray  # encoded, (m, d)


def column_of(state: FitState, name: str | int) -> Column | None:
    """The fit's column of this name or position, if it has one."""
    by_key = {key: column for j, column in enumerate(state.inputs.columns) for key in (j, column.name)}
    return by_key.get(name) if isinstance(name, str | int | np.integer) else None


def first_with(fits: Sequence[Rows], name: str | int, advice: str = "") -> tuple[Rows, Column]:
    """The first fit that has a column, and that column."""
    for rows in fits:
        if (column := column_of(rows.state, name)) is not None:
            return rows, column
    known = [column.name for rows in fits for column in rows.state.inputs.columns]
    raise InputError(f"The model has no column {quoted(name)}. {nearest_names(name, known)} {advice}".strip())


def labels_of(state: FitState, column: Column, X: np.ndarray) -> pd.Series:
    """A column's values at encoded rows as the user has them. A category's sort in the order of its levels."""
    values = state.labels(column.name, X)
    if column.kind == "category" and values.dtype == object:
        return pd.Series(pd.Categorical(values, column.levels), name=column.name)
    return pd.Series(values.astype(bool) if column.logical else values, name=column.name)


def has_levels(state: FitState, column: Column) -> bool:
    """Whether it is a category or a grouping, or holds only 0 and 1."""
    j, inputs = state.inputs.owners.index(column.name), state.inputs
    if column.kind == "category" or (isinstance(inputs, Design) and column.name in dict(inputs.closed)):
        return True
    terms = Terms(state.mixture)
    is_grouping = terms.sees_X and any(j in term.grouping for term in terms.by_name.values())
    return is_grouping or set(np.unique(state.encoded[:, j])) == {0.0, 1.0}


def levels_of(state: FitState, column: Column) -> list[Any]:
    """The values that occur in the training rows, in order."""
    return labels_of(state, column, state.encoded).drop_duplicates().sort_values().tolist()


def with_value(state: FitState, X: np.ndarray, name: str, value: Any) -> np.ndarray:
    """Encoded rows with one value in a column. A model that lacks the column is left as it is."""
    if (column := column_of(state, name)) is None:
        return X
    cell = pd.Series([value], name=name)
    return state.inputs.changed(X, cell.repeat(len(X)).reset_index(drop=True), column.encode(cell))


def raised(state: FitState, X: np.ndarray, name: str, step: float) -> np.ndarray:
    """The same with a column of numbers or dates raised by a step."""
    if column_of(state, name) is None:
        return X
    values = X[:, state.inputs.owners.index(name)] + step
    return state.inputs.changed(X, pd.Series(values, name=name), values[:, None])


class Contrasts(NamedTuple):
    """The settings of one column under each fit, and which are set against which."""

    column: str
    settings: list[list[Setting]]
    pairs: dict[str, tuple[int, int | None]]  # by name: a setting, and the one that it is set against, if any


def _name(value: Any) -> str:
    return text(value).removesuffix(" 00:00:00")


def comparisons(fits: Sequence[Rows], name: str | int, values: Any, pairwise: bool, sign: str) -> Contrasts:
    """`values` is None, a step, or several values of the column."""
    source, column = first_with(fits, name)
    if values is None:
        values = levels_of(source.state, column) if has_levels(source.state, column) else 1
    if isinstance(values, Real) and not isinstance(values, bool):
        if column.kind == "category" or not np.isfinite(float(values)):
            raise InputError(f"{quoted(column.name)} cannot be raised by {values}. Give the values to compare.")
        settings = [[Setting(each.X), Setting(raised(each.state, each.X, column.name, float(values)))] for each in fits]
        return Contrasts(column.name, settings, {f"{float(values):+g}": (1, 0)})
    values = list(values) if np.ndim(values) == 1 else []
    names = list(map(_name, values))
    if not 2 <= len(set(names)) == len(values) <= MOST_SETTINGS:
        raise InputError(
            f"A comparison takes from 2 to {MOST_SETTINGS} different values of {quoted(column.name)}, as in "
            f"{{{column.name!r}: (a, b)}}, or one number by which to raise it."
        )
    settings = [[Setting(with_value(each.state, each.X, column.name, value)) for value in values] for each in fits]
    pairs = [(b, a) for a, b in itertools.combinations(range(len(values)), 2) if pairwise or a == 0]
    return Contrasts(column.name, settings, {f"{names[b]} {sign} {names[a]}": (b, a) for b, a in pairs})


def slope(fits: Sequence[Rows], name: str | int) -> Contrasts:
    """The derivative in a column, or for one that has levels their differences."""
    source, column = first_with(fits, name)
    if has_levels(source.state, column):
        return comparisons(fits, name, None, False, "-")
    settings = []
    for _, state, kept, X in fits:
        step, shift = np.ones(len(X)), np.zeros_like(X)
        if column_of(state, column.name) is not None:
            _, step, shift = slopes.steps(state, Terms(state.mixture), kept, X, column.name)
        settings.append([Setting(X, step, shift)])
    return Contrasts(column.name, settings, {column.name: (0, None)})


def wanted_columns(fits: Sequence[Rows], columns: Any) -> dict[str | int, Any]:
    """Each column with its values or None. Left out, they are all that some term depends on but for the groupings."""
    if isinstance(columns, Mapping) and columns:
        return dict(columns)
    if columns is None:
        columns = []
        for _, state, kept, _ in fits:
            sees_X = Terms(state.mixture).sees_X
            used = {name for term in kept if term.varies for name in state.columns_of(term)} if sees_X else None
            groupings = {state.inputs.owners[j] for term in kept for j in term.grouping} if sees_X else set()
            own = [column.name for column in state.inputs.columns if not column.role and column.name not in groupings]
            columns += [name for name in own if used is None or name in used]
    if not (
        found := dict.fromkeys([columns] if np.ndim(columns) == 0 and not isinstance(columns, Mapping) else columns)
    ):
        raise InputError("There is no column to compare.")
    return found


def _by_columns(fits: Sequence[Rows], own: Rows, by: Sequence[str], data: pd.DataFrame | None) -> pd.DataFrame:
    found = {}
    for name in by:
        if data is not None and name in data.columns:
            found[name] = data[name].reset_index(drop=True)
            check_present(data[name])
            continue
        alike = [own, *(each for each in fits if len(each.X) == len(own.X))]
        source, column = first_with(alike, name, "For another column of the table, give that table as data=.")
        found[name] = labels_of(source.state, column, source.X)
    return pd.DataFrame(found)


def groups(fits: Sequence[Rows], by: Sequence[str], data: pd.DataFrame | None) -> tuple[pd.Index | None, list[Any]]:
    """The groups that `by` makes, and for each fit the matrix that averages its rows within each, by their weights."""
    index, matrices = None, []
    for rows in fits:
        weights, place = rows.state.program.layout.weights(rows.X), np.zeros(len(rows.X), int)
        counts = np.flatnonzero(weights > 0)
        if not len(counts):
            raise InputError("Every row has a weight of 0, so there is nothing to average.")
        if by:
            keys = pd.MultiIndex.from_frame(_by_columns(fits, rows, by, data))
            own = keys[counts].unique().sort_values()
            if len(own) > MOST_GROUPS:
                raise InputError(
                    f"by makes {len(own):,} groups; the limit is {MOST_GROUPS:,}. Give a column of levels."
                )
            if index is not None and set(own) != set(index):
                raise InputError("by makes other groups in one fit than in another. Give one table as data=.")
            index = own if index is None else index
            place = index.get_indexer(keys)
        shares = weights[counts] / np.bincount(place[counts], weights[counts])[place[counts]]
        matrices.append(sparse.csr_array((shares, (place[counts], counts)), (place.max() + 1, len(place))))
    return index, matrices
