"""X as a matrix of numbers, by a recipe that is learnt at the fit and kept for prediction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api import types

from bayesgp.tables.encoding.cells import are_dates, as_frame, check_present, has_names, numbers, text, try_numbers
from bayesgp.tables.encoding.clocks import Clock, as_times
from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.tables.encoding.levels import warn_of_misspellings, warn_of_quantities
from bayesgp.tables.encoding.matching import Levels, snapped
from bayesgp.tables.encoding.rows import ROLES, closed_intervals
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, nearest_names, quoted, warn

MAX_CATEGORIES = 200
_DECLARE = "give the column the dtype 'category'"


@dataclass(frozen=True)
class Column:
    """One column as the user gave it. A category's levels are kept as text.

    A column that the noise model reads has one of `ROLES`. It is `optional` in new rows unless t depends on it too.
    Numbers that also group the rows keep their `fractions`, which another precision would otherwise make new levels.
    """

    name: str
    kind: Literal["number", "category", "date"]
    levels: tuple[str, ...] = ()
    role: str = field(default="", kw_only=True)
    optional: bool = field(default=False, kw_only=True)
    clock: Clock = field(default=Clock(), kw_only=True)  # of dates
    logical: bool = field(default=False, kw_only=True)  # whether its numbers were True and False
    fractions: tuple[float, ...] = field(default=(), kw_only=True)

    @classmethod
    def learn(cls, cells: pd.Series, role: str = "") -> Column:
        """Text is a category, unless half of its cells or more are numbers, or dates.

        A declared level without rows is left out: the fit learns nothing about it, so it is as unseen as any other.
        """
        if role:
            return cls(cells.name, "number", role=role, optional=True)
        if types.infer_dtype(cells) == "boolean":
            return cls(cells.name, "number", logical=True)
        if cells.dtype.kind in "biufm":
            return cls(cells.name, "number")
        check_present(cells)
        declared = isinstance(cells.dtype, pd.CategoricalDtype)
        if declared:
            levels = list(dict.fromkeys(map(text, cells.cat.remove_unused_categories().cat.categories)))
        elif are_dates(cells).mean() >= 0.5:
            return cls(cells.name, "date", clock=Clock.learn(cells))
        elif np.isnan(try_numbers(cells)).mean() <= 0.5:
            numbers(cells, f"Correct the cells, or {_DECLARE}.")
            if words := [cell for cell in cells.unique() if isinstance(cell, str)]:
                warn(
                    f"Column {quoted(cells.name)} holds text ({listed(words, 3)}), which is read as one quantity. "
                    f"If these are labels or ids, {_DECLARE}. If not, convert it to numbers."
                )
            return cls(cells.name, "number")
        else:
            levels = sorted(set(map(text, cells)))
        if len(levels) > MAX_CATEGORIES:
            raise InputError(
                f"Column {quoted(cells.name)} has {len(levels):,} categories ({listed(levels, 3)}); the limit is "
                f"{MAX_CATEGORIES}. Drop it if it is an identifier, or merge its rare levels."
            )
        if not declared:
            warn_of_quantities(cells.name, levels, _DECLARE)
            warn_of_misspellings(cells.name, map(text, cells), _DECLARE)
        return cls(cells.name, "category", tuple(levels))

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the encoded columns. Two levels share one 0/1 column; more have one each."""
        levels = self.levels[1:] if len(self.levels) == 2 else self.levels
        return tuple(f"{self.name}={level}" for level in levels) or (self.name,)

    def encode(self, cells: pd.Series) -> np.ndarray:
        """Shape (n, len(names))."""
        if self.role:
            return ROLES[self.role].encode(cells)[:, None]
        if self.kind == "date":
            return self.clock.read(cells)[0][:, None]
        if self.kind == "number":
            return (snapped(numbers(cells), self.fractions) if self.fractions else numbers(cells))[:, None]
        check_present(cells)
        return np.eye(len(self.levels))[Levels(self.levels).positions(cells), -len(self.names) :]

    def grouping(self, cells: pd.Series) -> Column:
        """This column, for training cells whose values are also levels."""
        values = np.unique(numbers(cells)) if self.kind == "number" and not self.role else np.zeros(0)
        return replace(self, fractions=tuple(values[values % 1 != 0].tolist()))


class LeftOut(NamedTuple):
    """The positions of the rows of the training table that the fit did not use."""

    without_y: tuple[int, ...] = ()
    with_gaps: tuple[int, ...] = ()  # in another column of the model

    def kept(self, n: int) -> np.ndarray:
        """The positions of the n other rows."""
        gone = np.array([*self.without_y, *self.with_gaps], dtype=int)
        return np.setdiff1d(np.arange(n + len(gone)), gone)


@dataclass(frozen=True)
class Inputs:
    """How X becomes a float64 matrix. Nothing is centred or scaled.

    `flat` says that X was 1-D, and `named` that it came with column names, by which later frames are matched.
    `decimal` and `dates` are the decimal mark and the order of dates in the file that X was read from, if it had one
    of each. They settle what a later file leaves open.
    """

    columns: tuple[Column, ...]
    flat: bool = False
    named: bool = False
    decimal: str | None = None
    dates: str | None = None
    left_out: LeftOut = field(default=LeftOut(), kw_only=True)

    @classmethod
    def learn(cls, X: Any, roles: Mapping[str, str] | None = None) -> Inputs:
        """Read the columns of a list, an array, a Series or a DataFrame, and check every cell."""
        X = to_pandas(X, "X")
        frame, flat = as_frame(X, "X")
        named = has_names(X)
        names = [str(name) if named else f"x{j}" for j, name in enumerate(frame.columns)]
        _check_distinct(names)
        frame = frame.set_axis(names, axis=1)
        conventions = X.attrs if named else {}  # left there by `read_table`
        columns = tuple(Column.learn(cells, (roles or {}).get(name, "")) for name, cells in frame.items())
        inputs = cls(columns, flat, named, conventions.get("bayesgp_decimal"), conventions.get("bayesgp_dates"))
        inputs.encode(frame)
        return inputs

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each encoded column."""
        return tuple(name for column in self.columns for name in column.names)

    @cached_property
    def owners(self) -> tuple[str, ...]:
        """The name of the source column of each encoded column."""
        return tuple(column.name for column in self.columns for _ in column.names)

    def encode(self, X: Any) -> np.ndarray:
        """A fresh float64 matrix of shape (n, len(names))."""
        frame = self._select(X)
        if self._all_numbers and not self._roles and all(dtype.kind in "biuf" for dtype in frame.dtypes):
            matrix = np.array(frame.to_numpy(np.float64, na_value=np.nan), order="C")
            if np.isfinite(matrix).all():
                return matrix
        return np.hstack([column.encode(frame[column.name]) for column in self.columns])

    def changed(self, matrix: np.ndarray, cells: pd.Series, block: np.ndarray) -> np.ndarray:
        """Encoded rows with other values in the column that `cells` is named after. `block` holds their encoding."""
        found = np.array(matrix)
        found[:, [owner == cells.name for owner in self.owners]] = block
        return found

    def axis(self, j: int, values: ArrayLike) -> np.ndarray:
        """Encoded values of column j as a plot should show them: dates on their clock, and others as they are."""
        values = np.asarray(values, dtype=np.float64)
        for column in self.columns:
            if column.kind == "date" and column.name == self.owners[j]:
                return as_times(column.clock.shown(values))
        return values

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        columns: list[dict[str, Any]] = [
            {"name": each.name, "kind": each.kind, "levels": list(each.levels)} for each in self.columns
        ]
        for column, entry in zip(self.columns, columns):
            if column.role:
                entry |= {"role": column.role, "optional": column.optional}
            if column.kind == "date":
                entry |= {"zone": column.clock.zone, "offsets": column.clock.changes}
            if column.kind == "number":
                entry |= {"logical": column.logical, "fractions": column.fractions}
        return {
            "columns": columns,
            "flat": self.flat,
            "named": self.named,
            "decimal": self.decimal,
            "dates": self.dates,
            "left_out": self.left_out,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Inputs:
        """The inverse of `to_dict`."""

        def column(entry: dict[str, Any]) -> Column:
            role, optional = entry.get("role", ""), bool(entry.get("optional"))
            if role and role not in ROLES:
                raise InputError(f"A column has the role {quoted(role)}, which this release lacks. Upgrade bayesgp.")
            return Column(
                entry["name"],
                entry["kind"],
                tuple(entry["levels"]),
                role=role,
                optional=optional,
                clock=Clock(entry.get("zone", ""), tuple(map(tuple, entry.get("offsets", ())))),
                logical=bool(entry.get("logical")),
                fractions=tuple(entry.get("fractions", ())),
            )

        columns = tuple(map(column, saved["columns"]))
        left_out = LeftOut(*map(tuple, saved.get("left_out", ())))
        return cls(columns, saved["flat"], saved["named"], saved.get("decimal"), saved.get("dates"), left_out=left_out)

    @property
    def _all_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @property
    def _roles(self) -> dict[str, str]:
        return {column.role: column.name for column in self.columns if column.role}

    def requiring(self, names: Iterable[str]) -> Inputs:
        """The same inputs, with these columns no longer optional."""
        needed = set(names)
        columns = (replace(column, optional=False) if column.name in needed else column for column in self.columns)
        return replace(self, columns=tuple(columns))

    def lacking(self, X: Any) -> list[Column]:
        """The optional columns that X leaves out. An array leaves out all of them, or none."""
        optional = [column for column in self.columns if column.optional]
        if not optional:
            return []
        X = to_pandas(X, "X")
        frame, _ = as_frame(X, "X")
        given = {str(name) for name in frame.columns} if has_names(X) else set()
        if given and (self.named or given <= set(self.owners)):
            return [column for column in optional if column.name not in given]
        return optional if frame.shape[1] == len(self.columns) - len(optional) else []

    def _select(self, X: Any) -> pd.DataFrame:
        """The fit's columns of X, in the fit's order and under its names. Those that it may lack are filled in."""
        lacking = self.lacking(X)
        frame = self._present(X, [column.name for column in self.columns if column not in lacking])
        for column in lacking:
            frame.insert(self.columns.index(column), column.name, ROLES[column.role].stand_in)
        return closed_intervals(frame, self._roles)

    def _present(self, X: Any, wanted: list[str]) -> pd.DataFrame:
        X = to_pandas(X, "X")
        frame, flat = as_frame(X, "X")
        if has_names(X) and not (flat and self.flat):
            given = [str(name) for name in frame.columns]
            place = {name: j for j, name in enumerate(given)}
            absent = [name for name in wanted if name not in place]
            if not absent:
                used = set(wanted)
                _check_distinct([name for name in given if name in used])
                return frame.iloc[:, [place[name] for name in wanted]].set_axis(wanted, axis=1)
            if self.named:
                raise InputError(f"X lacks the fit's column {listed(absent)}. {nearest_names(absent[0], given)}")
        elif self.named and len(wanted) > 1 and not self._all_numbers:
            raise InputError(f"The fit has categories or dates, so X must be a DataFrame with {listed(wanted)}.")
        if frame.shape[1] != len(wanted):
            advice = f" For a single row, give X the shape (1, {len(wanted)})." if flat else ""
            raise InputError(f"X has {frame.shape[1]} column(s), but the fit has {len(wanted)}.{advice}")
        return frame.set_axis(wanted, axis=1)


def check_lengths(X: np.ndarray, y: np.ndarray) -> None:
    """Refuse an X and a y of different lengths."""
    if len(X) != len(y):
        raise InputError(f"X has {len(X)} rows but y has {len(y)}: their lengths must be the same.")


def _check_distinct(names: list[str]) -> None:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"X has duplicate column names: {listed(repeated)}.")
