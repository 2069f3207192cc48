"""Inputs whose categories are held as codes, and whose matrix goes on with columns derived from the user's."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.cells import check_present, text, try_numbers
from bayesgp.tables.encoding.clocks import Clock, as_times
from bayesgp.tables.encoding.inputs import MAX_CATEGORIES, Column, Inputs
from bayesgp.tables.encoding.levels import warn_of_misspellings
from bayesgp.tables.encoding.matching import Levels
from bayesgp.utilities.messages import bad_rows, listed, quoted, refuse, warn

EARTH = 6371.0  # the mean radius, in km


@dataclass(frozen=True)
class Codes(Column):
    """A category in one encoded column, which holds each level's position. It may have any number of levels.

    A level that the fit did not see gets a negative code that depends on its text alone, so that it is the same level
    in every table. `numeric` says that the levels were numbers.
    """

    numeric: bool = False

    @classmethod
    def of(cls, cells: pd.Series, others: Iterable[str] = ()) -> Codes:
        """The levels that occur, in their declared order or else sorted, and then any `others` that do not."""
        check_present(cells)
        distinct = cells.drop_duplicates()
        declared = isinstance(cells.dtype, pd.CategoricalDtype)
        numeric = (cells.cat.categories if declared else cells).dtype.kind in "iuf"
        if declared or numeric:
            levels = [text(cell) for cell in distinct.sort_values()]
        elif np.isnan(try_numbers(distinct)).any():
            levels = sorted(map(text, distinct))
            if len(levels) <= MAX_CATEGORIES:  # the search takes time as their square
                warn_of_misspellings(str(cells.name), map(text, cells), "give the column the dtype 'category'")
        else:
            levels = [level for _, level in sorted(zip(try_numbers(distinct), map(text, distinct)))]
        further = [word for word, known in Levels(levels).candidates(others).items() if not known]
        return cls(str(cells.name), "category", tuple(dict.fromkeys([*levels, *further])), numeric)

    @property
    def names(self) -> tuple[str, ...]:
        return (f"{self.name} (level)",)

    def encode(self, cells: pd.Series) -> np.ndarray:
        check_present(cells)
        labels = Levels(self.levels).match(cells, takes_new=True)
        codes = pd.Index(self.levels).get_indexer(labels).astype(np.float64)
        codes[codes < 0] = [_unseen_code(label) for label in labels[codes < 0]]
        return codes[:, None]


def _unseen_code(label: str) -> float:
    digest = hashlib.blake2b(label.encode(errors="surrogatepass"), digest_size=6).digest()
    return -1.0 - int.from_bytes(digest)


def _in_months(days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The number of each day's calendar month, the days since that began, and its length."""
    month = np.floor(days).astype("datetime64[D]").astype("datetime64[M]")
    start, end = ((month + ahead).astype("datetime64[D]").astype(float) for ahead in (0, 1))
    return month.astype(float), days - start, end - start


# The functions of degrees behind a place on a sphere, each with its derivative in radians.
_OF_ANGLES: dict[str, tuple[Any, Any]] = {
    "east": (np.sin, np.cos),
    "front": (np.cos, lambda angle: -np.sin(angle)),
    "north": (lambda angle: EARTH * np.sin(angle), lambda angle: EARTH * np.cos(angle)),
    "parallel": (lambda angle: EARTH * np.cos(angle), lambda angle: -EARTH * np.sin(angle)),
}


class Factor(NamedTuple):
    """A function of one of the user's columns.

    It is the column as it is (""), its "log" or "sqrt", or whether it "equals" an encoded value. Of a date it may be
    what its "clock" shows, the number of its "month", or "months", which adds the share of that month that has passed.
    A longitude has its sine ("east") and its cosine ("front"). A latitude has its height above the equator ("north")
    and the radius of its "parallel", in km.
    """

    column: str
    function: str = ""
    value: float = 0.0

    def apply(self, values: np.ndarray, clock: Clock | None = None) -> np.ndarray:
        if self.function == "clock" and clock is not None:
            return clock.shown(values)
        if self.function in ("month", "months") and clock is not None:
            month, passed, length = _in_months(clock.shown(values))
            return month + (self.function == "months") * passed / length
        if self.function in _OF_ANGLES:
            return _OF_ANGLES[self.function][0](np.radians(values))
        if self.function == "equals":
            return (values == self.value).astype(np.float64)
        if self.function == "log":
            return np.log(values)
        return np.sqrt(values) if self.function == "sqrt" else values

    def derivative(self, values: np.ndarray) -> np.ndarray:
        """That of `apply`. It is NaN for an indicator."""
        with np.errstate(divide="ignore"):
            if self.function in ("log", "sqrt"):
                return 1 / values if self.function == "log" else 0.5 / np.sqrt(values)
        if self.function in _OF_ANGLES:
            return np.radians(_OF_ANGLES[self.function][1](np.radians(values)))
        if self.function == "months":
            return 1 / _in_months(values)[2]
        return np.full(len(values), np.nan if self.function in ("equals", "month") else 1.0)

    def check(self, cells: pd.Series, values: np.ndarray) -> None:
        """Refuse values outside the function's domain."""
        if self.function == "log":
            refuse(cells, values <= 0, "is under log(), and is not positive")
        if self.function == "sqrt":
            refuse(cells, values < 0, "is under sqrt(), and is negative")
        if self.function == "north":
            advice = "Write gp(longitude, latitude, scale='sphere'), with both in degrees."
            refuse(cells, np.abs(values) > 90, "is the latitude, and is not between -90 and 90", advice)
        if self.function == "east":
            refuse(cells, np.abs(values) > 360, "is the longitude, and is not between -360 and 360 degrees")


class Derived(NamedTuple):
    """A column of the matrix that is a product of factors."""

    name: str
    factors: tuple[Factor, ...]


@dataclass(frozen=True)
class Design(Inputs):
    """The user's columns, and then the derived ones. A column that others derive from has one encoded column.

    `closed` holds the encoded levels of each column that has a coefficient or a curve for each, and so takes no other.
    `cells` holds the columns of each interaction that lost a coefficient, and the combinations of their levels that
    occur. The data say nothing of another combination.
    """

    derived: tuple[Derived, ...] = ()
    closed: tuple[tuple[str, tuple[float, ...]], ...] = ()
    cells: tuple[tuple[tuple[str, ...], tuple[tuple[float, ...], ...]], ...] = ()

    @classmethod
    def like(cls, table: pd.DataFrame, columns: Iterable[Column], **fields: Any) -> Design:
        """A design of these columns, which keeps the conventions of the file that the table was read from."""
        conventions = {"decimal": table.attrs.get("bayesgp_decimal"), "dates": table.attrs.get("bayesgp_dates")}
        return cls(tuple(columns), **conventions, **fields)

    @cached_property
    def names(self) -> tuple[str, ...]:
        own = (name for column in self.columns for name in column.names)
        return (*own, *(each.name for each in self.derived))

    @cached_property
    def owners(self) -> tuple[str, ...]:
        own = (column.name for column in self.columns for _ in column.names)
        return (*own, *(each.name for each in self.derived))

    @property
    def _width(self) -> int:
        """How many encoded columns are the user's own."""
        return len(self.names) - len(self.derived)

    def encode(self, X: Any) -> np.ndarray:
        frame = self._select(X)
        own = np.hstack([np.empty((len(frame), 0)), *(column.encode(frame[column.name]) for column in self.columns)])
        self._check(frame, own)
        whole = self.complete(own)
        for j, (_, factors) in enumerate(self.derived, self._width):
            if factors and factors[0].function == "clock":  # a row's own offset may say more than the clock knows
                whole[:, j] = self._clock(factors[0]).read(frame[factors[0].column])[1]
        return whole

    def changed(self, matrix: np.ndarray, cells: pd.Series, block: np.ndarray) -> np.ndarray:
        own = super().changed(matrix, cells, block)
        frame = pd.DataFrame({name: own[:, j] for j, name in enumerate(self.owners[: self._width])})
        frame[cells.name] = cells.to_numpy()
        self._check(frame, own)
        return self.complete(own)

    def _check(self, frame: pd.DataFrame, own: np.ndarray) -> None:
        """Refuse a level that has no coefficient, and a value outside the domain of its function."""
        for name, levels in self.closed:
            j = self.owners.index(name)
            if (unseen := ~np.isin(own[:, j], levels)).any():
                advice = f"It saw {listed(map(text, labels(self.columns[j], np.array(levels))))}."
                refuse(frame[name], unseen, "has a category that the fit did not see", advice)
        for factor in dict.fromkeys(factor for each in self.derived for factor in each.factors):
            factor.check(frame[factor.column], own[:, self.owners.index(factor.column)])
        for names, seen in self.cells:
            self._warn_of_empty_cells(frame, own, names, set(seen))

    def _warn_of_empty_cells(self, frame: pd.DataFrame, own: np.ndarray, names: tuple[str, ...], seen: set) -> None:
        combinations = own[:, [self.owners.index(name) for name in names]].tolist()
        if any(empty := [tuple(each) not in seen for each in combinations]):
            warn(
                f"No training row has the combination of {' and '.join(map(quoted, names))} in "
                f"{bad_rows(frame[names[0]], empty, values=False)}. Its prediction depends on which coefficients were "
                "dropped, and not on the data. A group term, such as (1 | a:b), predicts such a cell."
            )

    def _clock(self, factor: Factor) -> Clock:
        return next(column.clock for column in self.columns if column.name == factor.column)

    def _values(self, factor: Factor, matrix: np.ndarray) -> np.ndarray:
        return factor.apply(matrix[:, self.owners.index(factor.column)], self._clock(factor))

    def complete(self, matrix: np.ndarray) -> np.ndarray:
        """A matrix with the user's own columns of `matrix`, and the derived ones that follow from them."""
        whole = np.ones((len(matrix), len(self.names)))
        whole[:, : self._width] = matrix[:, : self._width]
        for j, each in enumerate(self.derived, self._width):
            for factor in each.factors:
                whole[:, j] *= self._values(factor, matrix)
        return whole

    def derivative(self, matrix: np.ndarray, j: int) -> np.ndarray:
        """The derivative of each column of the matrix in column j, which is one of the user's own."""
        found = np.zeros_like(matrix)
        found[:, j] = 1.0
        for k, each in enumerate(self.derived, self._width):
            values = [self._values(factor, matrix) for factor in each.factors]
            for i, factor in enumerate(each.factors):
                if factor.column == self.owners[j]:
                    found[:, k] += np.prod([factor.derivative(matrix[:, j]), *values[:i], *values[i + 1 :]], axis=0)
        return found

    def unwrapped(self, matrix: np.ndarray) -> np.ndarray:
        """For a map: encoded rows whose longitudes run on across 180°, from the end of the widest gap between them."""
        found = np.array(matrix)
        for j in self.longitudes:
            around = np.unique(matrix[:, j] % 360)
            start = around[np.argmax(np.diff(around, prepend=around[-1] - 360))]
            found[:, j] = (start + 180) % 360 - 180 + (matrix[:, j] - start + 1e-9) % 360 - 1e-9
        return found

    @property
    def longitudes(self) -> set[int]:
        """The positions of the columns that hold longitudes."""
        return {
            self.owners.index(own.column) for each in self.derived for own in each.factors if own.function == "east"
        }

    def sources(self, j: int) -> tuple[Factor, ...]:
        """What encoded column j is the product of."""
        return (Factor(self.owners[j]),) if j < self._width else self.derived[j - self._width].factors

    def to_dict(self) -> dict[str, Any]:
        saved = super().to_dict()
        for column, entry in zip(self.columns, saved["columns"]):
            if isinstance(column, Codes):
                entry["codes"] = "numbers" if column.numeric else "text"
        return saved | {"derived": self.derived, "closed": self.closed, "cells": self.cells}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Inputs:
        """The inverse of `to_dict`, of a `Design` or of plain `Inputs`."""
        plain = Inputs.from_dict(saved)
        if "derived" not in saved:
            return plain
        columns = tuple(
            Codes(column.name, column.kind, column.levels, entry["codes"] == "numbers") if "codes" in entry else column
            for column, entry in zip(plain.columns, saved["columns"])
        )
        derived = tuple(Derived(name, tuple(Factor(*each) for each in factors)) for name, factors in saved["derived"])
        closed = tuple((name, tuple(levels)) for name, levels in saved["closed"])
        cells = tuple((tuple(names), tuple(map(tuple, seen))) for names, seen in saved.get("cells", ()))
        return cls(
            columns,
            plain.flat,
            plain.named,
            plain.decimal,
            plain.dates,
            derived,
            closed,
            cells,
            left_out=plain.left_out,
        )


def labels(column: Column, values: np.ndarray) -> np.ndarray:
    """The user's own values behind the encoded ones of a number, a date or codes."""
    if isinstance(column, Codes):
        found = np.array(column.levels, dtype=object)[values.astype(int)]
        return np.asarray(pd.to_numeric(found)) if column.numeric else found
    if column.kind == "date":
        times = as_times(column.clock.shown(values))
        dates = times.astype("datetime64[D]")
        return dates if np.all(dates == times) else times
    return values.astype(np.int64) if np.all((values % 1 == 0) & (np.abs(values) < 2**53)) else values
