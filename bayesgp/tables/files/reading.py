"""A user's file as a typed frame that `Inputs` and `Target` take as it is."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.cells import text
from bayesgp.tables.encoding.design import Codes
from bayesgp.tables.encoding.inputs import MAX_CATEGORIES, Inputs
from bayesgp.tables.encoding.spelling import key
from bayesgp.tables.encoding.targets import MAX_CLASSES, Target
from bayesgp.tables.files.conventions import Conventions
from bayesgp.tables.files.dates import read_dates
from bayesgp.tables.files.doubts import warn_of_input, warn_of_levels
from bayesgp.tables.files.formats import read_rows
from bayesgp.tables.files.layout import find_table
from bayesgp.tables.files.options import ReadOptions
from bayesgp.tables.files.parsing import find_kind, read_categories, read_numbers
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import bad_rows, listed, nearest_names, quoted, refuse, warn


def read_table(
    path: str | Path,
    *,
    target: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    only: Sequence[str] | None = None,
    groups: Sequence[str] | None = (),
    roles: Mapping[str, str] | None = None,
    most_rows: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Read training data from a CSV, TSV, xlsx or Parquet file. `options` are the fields of `ReadOptions`.

    The index holds the file's row numbers. `attrs["target"]` is the target's name as the file spells it, and
    `attrs["dropped"]` the number of rows that `drop_missing` removed. The file's decimal mark and order of dates are
    there too, for `Inputs.learn` to keep. Text inputs become Categoricals.

    With `only`, those of these columns that the file has are read, and `attrs["columns"]` names all of the file's.
    `groups` are categories of any number of levels; None says that all columns are. `roles` names the columns that
    the noise model reads. A text file with more than `most_rows` is refused before it is parsed.
    """
    settings = ReadOptions(**options)
    wanted = [] if target is None else [target]
    with _naming(path):
        expected = [*wanted, *drop, *categorical]
        rows, separator = read_rows(Path(path), settings, expected, most_rows)
        cells = find_table(rows, expected, settings.header_row, separator is not None)
        names = cells.columns.tolist()
        target = None if target is None else find_column(target, names)
        dropped = {find_column(name, names) for name in drop}
        if target in dropped:
            raise InputError(f"Column {quoted(target)} is the target, so it cannot be dropped.")
        if only is not None:
            dropped |= set(names) - _present(only, names)
        cells = cells.loc[:, ~cells.columns.isin(dropped)]
        if cells.shape[1] <= len(wanted) and only is None:
            raise InputError("No column is left to predict from.")
        grouping = set(names) if groups is None else _present(groups, names)
        forced = {find_column(name, names) for name in categorical} | grouping
        kinds = {name: "category" if name in forced else find_kind(column) for name, column in cells.items()}
        _check_distinct(cells)
        conventions = Conventions.find(cells, kinds, settings, separator)
        named = {find_column(name, names): role for role, name in (roles or {}).items()}
        frame, lost = _parse(
            cells, kinds, {}, settings, conventions, roles=named, target=target, by_formula=only is not None
        )
        for name, column in frame.drop(columns=list(named), errors="ignore").items():
            if name != target and name not in grouping:
                _check_levels(column)
            if name in forced:
                continue
            if name != target:
                alone = frame.shape[1] == len(wanted) + 1 or only is not None  # either way it was chosen
                warn_of_input(column, cells[name], alone, typed=separator is None)
            elif kinds[name] == "category" and len(column.cat.categories) <= MAX_CLASSES:
                warn_of_levels(column)
    frame.attrs = {"target": target, "dropped": lost, "columns": names, **conventions.shared()}
    return frame


def read_like(path: str | Path, inputs: Inputs, target: Target | None = None, **options: Any) -> pd.DataFrame:
    """Read test rows, or rows to predict, giving each column the meaning that it had at the fit.

    The frame has the fit's columns under the fit's names, and the target's if one is given. Others are not looked at.
    """
    settings = ReadOptions(**options)
    kinds: dict[str, str] = {column.name: column.kind for column in inputs.columns}
    levels = {column.name: column.levels for column in inputs.columns}
    if target is not None:
        levels[target.name] = tuple(map(text, target.labels))
        kinds[target.name] = "category" if target.labels and isinstance(target.labels[0], str) else "number"
    with _naming(path):
        rows, separator = read_rows(Path(path), settings, kinds)
        cells = find_table(rows, kinds, settings.header_row, separator is not None, predicting=target is None)
        names = cells.columns.tolist()
        exact, roles = set(names), {column.name: column.role for column in inputs.columns if column.role}
        for column in inputs.columns:
            if column.optional and target is None and not _present([column.name], names):
                del kinds[column.name]
        found = {name if name in exact else find_column(name, names): name for name in kinds}
        if lacking := sorted(kinds.keys() - set(found.values())):
            raise InputError(f"There is no column {listed(lacking)}.")
        cells = cells[list(found)].rename(columns=found)
        _check_distinct(cells)
        kinds |= {name: find_kind(cells[name]) for name in kinds if roles.get(name) in ("event", "censored")}
        conventions = Conventions.find(cells, kinds, settings, separator, inputs)
        coded = {column.name for column in inputs.columns if isinstance(column, Codes)}
        response = None if target is None else target.name
        frame, lost = _parse(cells, kinds, levels, settings, conventions, coded, roles, response)
        if target is not None:
            target.encode(frame[target.name])
    frame.attrs = {"target": response, "dropped": lost}
    return frame


def find_column(name: str, names: Iterable[str]) -> str:
    """The name as the table spells it. Padding, case, and spaces for underscores are forgiven."""
    names = list(names)
    if name in names:
        return name
    matches = sorted({each for each in names if key(each).replace("_", " ") == key(name).replace("_", " ")})
    if len(matches) > 1:
        raise InputError(f"Column {quoted(name)} could be any of {listed(matches)}. Spell it exactly.")
    if not matches:
        advice = " Only one column was found: see --separator and --header-row." if len(names) == 1 else ""
        raise InputError(f"There is no column {quoted(name)}. {nearest_names(name, names)}{advice}")
    return matches[0]


def _present(wanted: Iterable[str], names: list[str]) -> set[str]:
    """Those of the wanted columns that the table has, as it spells them."""
    found = set()
    for name in wanted:
        with suppress(InputError):
            found.add(find_column(name, names))
    return found


@contextmanager
def _naming(path: str | Path) -> Iterator[None]:
    """Start each error with the file's name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: The file cannot be read: {error.strerror}.") from None


def _check_distinct(cells: pd.DataFrame) -> None:
    if cells.columns.has_duplicates:
        raise InputError(f"Several columns are named {listed(cells.columns[cells.columns.duplicated()])}. Rename them.")


def _parse(
    cells: pd.DataFrame,
    kinds: dict[str, str],
    levels: dict[str, tuple[str, ...]],
    options: ReadOptions,
    found: Conventions,
    open_ended: Container[str] = (),
    roles: Mapping[str, str] | None = None,
    target: str | None = None,
    by_formula: bool = False,
) -> tuple[pd.DataFrame, int]:
    """The typed frame, and how many rows were dropped from it. A formula always drops those without the target."""
    columns, roles = dict(cells.items()), roles or {}
    ends = [name for name in columns if roles.get(name) == "upper"]
    parsed: dict[str, Any] = {}
    for name, column in columns.items():
        if kinds[name] == "category" and name in roles:
            as_codes = replace(options, fold_case=True, not_missing=("none", "None", "NONE"))
            parsed[name] = read_categories(column, as_codes, None, True)
        elif kinds[name] == "category":
            parsed[name] = read_categories(column, options, levels.get(name), name in open_ended)
        elif kinds[name] == "date":
            parsed[name] = read_dates(column, found.orders.get(name))
        else:
            parsed[name] = read_numbers(column, found.marks.get(name, "."), bool(ends) and name in (*ends, target))
    without_y = np.zeros(len(cells), bool) if target is None else pd.isna(parsed[target])
    if ends and target is not None:
        advice = "For an open start write -inf, or 0 if y is positive."
        refuse(
            columns[target], without_y & ~pd.isna(parsed[ends[0]]), "starts the intervals, and is empty", advice, False
        )
    needed = {name: values for name, values in parsed.items() if name not in ends}  # only intervals need their end
    keep = _complete_rows(columns, needed, options.drop_missing | (without_y & by_formula))
    typed = {name: _narrow(values[keep], kinds[name]) for name, values in parsed.items()}
    return pd.DataFrame(typed, cells.index[keep]), int((~keep).sum())


def _complete_rows(columns: dict[str, pd.Series], parsed: dict[str, Any], may_drop: np.ndarray) -> np.ndarray:
    gaps = {name: pd.isna(values) for name, values in parsed.items()}
    lost = np.any(list(gaps.values()), axis=0)
    if not lost.any():
        return ~lost
    holed = [name for name, gap in gaps.items() if gap.any()]
    if empty := [name for name in holed if gaps[name].all()]:
        raise InputError(f"Column {listed(empty)} has no values. Fill it, or leave it out of the fit with --drop.")
    if lost.all():
        raise InputError(f"Every row has a missing cell, in {listed(holed)}. Leave such columns out with --drop.")
    refused = [name for name in holed if np.any(gaps[name] & ~may_drop)]
    holed = refused or holed
    first, hint = columns[holed[0]], ""
    if isinstance(parsed[holed[0]], pd.Categorical) and (words := sorted(set(map(text, first[gaps[holed[0]]])) - {""})):
        hint = f" If {quoted(words[0])} is a category, give --not-missing {quoted(words[0])}."
    if refused:
        others = f"So has {listed(holed[1:], 5)}. " if holed[1:] else ""
        advice = f"{others}Fill them, or give --drop-missing to leave out {lost.sum():,} of {len(lost):,} rows."
        refuse(first, gaps[holed[0]] & ~may_drop, "has missing cells", advice + hint, values=False)
    message = f"Left out {lost.sum():,} of {len(lost):,} rows for missing cells in {listed(holed, 5)}"
    warn(f"{message}: {bad_rows(first, lost, values=False)}.{hint}")
    return ~lost


def _narrow(values: Any, kind: str) -> Any:
    """The plainest type that holds a complete column."""
    if kind == "category":
        return values.remove_unused_categories()
    if kind == "truth":
        return values.astype(bool)
    if kind == "number" and (values == np.round(values)).all() and np.abs(values).max() < 2**53:
        return values.astype(np.int64)
    return values


def _check_levels(column: pd.Series) -> None:
    if isinstance(column.dtype, pd.CategoricalDtype) and len(levels := column.cat.categories) > MAX_CATEGORIES:
        raise InputError(
            f"Column {quoted(column.name)} has {len(levels):,} categories ({listed(levels, 3)}); the limit is "
            f"{MAX_CATEGORIES}. If it is an identifier, leave it out with --drop {quoted(column.name)}."
        )
