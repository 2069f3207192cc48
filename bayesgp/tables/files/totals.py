"""Rows that summarise the rows above them. They are known by their numbers, so their labels may be in any language.

A row of data can equal a mean by luck. So each match comes with the chance that an ordinary row would do as well.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from bayesgp.tables.encoding.spelling import is_absent, is_number, number
from bayesgp.tables.files.formats import Rows
from bayesgp.tables.files.parsing import decimal_mark

CERTAIN = 1e-3  # below this chance a row is left out
SUSPECT = 1e-2  # and below this one it is worth a warning
RARE = 0.5  # below this chance a label sets its row apart
RAREST = 0.05  # no label counts for more, so that the numbers decide
PRECISE = 0.05  # the chance that a row without such a label must be below
CLOSING_ROWS = 12  # at the end of a table, where any statistic is looked for; above them, only subtotals are
MOST_COLUMNS = 30  # are enough to tell
RECENT_ROWS = 1000  # are enough to tell whether a label is new

Statistic = Callable[[np.ndarray], Any]
_TOTALS: list[Statistic] = [np.sum, np.mean]
_SPREADS: list[Statistic] = [
    np.std,
    np.var,
    lambda values: np.std(values, ddof=1),
    lambda values: np.var(values, ddof=1),
    lambda values: np.std(values, ddof=1) / math.sqrt(len(values)),
]
_RANKS: list[Statistic] = [np.median, np.min, np.max, len]  # which rows of data often equal, as in a sorted table


def find_totals(body: Rows, need_label: bool) -> tuple[list[int], list[int]]:
    """The numbers of the rows that are summaries, and of those that may be.

    With `need_label`, a row that has neither a label of its own nor a gap is never a certain one.
    """
    width = min(max(map(len, body.values())), MOST_COLUMNS)
    cells = np.array([(row + [""] * width)[:width] for row in body.values()], dtype=object)
    places = list(body)
    certain: set[int] = set()
    suspect: set[int] = set()
    for values in _readings(cells):
        search = _Search(cells, values, np.ones(len(cells), dtype=bool), need_label)
        search.subtotals()
        suspect.update(search.closing_rows())
        certain.update(np.flatnonzero(~search.is_data).tolist())
    return [places[i] for i in sorted(certain)], [places[i] for i in sorted(suspect - certain)]


def _readings(cells: np.ndarray) -> Iterator[np.ndarray]:
    """The cells as numbers or NaN, under each decimal mark that the table allows. Columns of text are all NaN."""
    marks = {}
    for j, column in enumerate(cells.T):
        sample = [cell for cell in column[:200] if not is_absent(cell)]
        if 2 * sum(map(is_number, sample)) >= len(sample):
            marks[j] = decimal_mark(sample)
    fallbacks = sorted(set(filter(None, marks.values())))
    if not fallbacks:
        is_open = any(number(cell, ".") != number(cell, ",") for cell in cells[-200:].ravel())
        fallbacks = [".", ","] if is_open else ["."]
    for fallback in fallbacks:
        values = np.full(cells.shape, np.nan)
        for j, mark in marks.items():
            values[:, j] = [number(cell, mark or fallback) for cell in cells[:, j]]
        yield np.where(np.abs(values) < 1e100, values, np.nan)


@dataclass
class _Search:
    """Clears `is_data` for each summary that it finds."""

    cells: np.ndarray
    values: np.ndarray
    is_data: np.ndarray
    need_label: bool

    def subtotals(self) -> None:
        """Anywhere in the table: a labelled sum of the rows since the last one."""
        numbers = np.nan_to_num(self.values)
        running = np.cumsum(numbers, axis=0) - numbers  # of the rows above each row
        unit = np.array([_unit(column) for column in self.values.T])
        start = 0
        for row in np.flatnonzero(np.isnan(self.values).any(axis=1) & numbers.any(axis=1)).tolist():
            gaps = np.abs(self.values[row] - (running[row] - running[start]))
            if row - start < 2 or np.any(gaps > unit * math.sqrt(row - start)):
                continue
            label = self._label_chance(row, row)
            if label < RARE and label * _all(self._matches(row, np.arange(start, row), [np.sum])) < CERTAIN / 10:
                self.is_data[row] = False
                start = row + 1

    def closing_rows(self) -> list[int]:
        """Find the block of summaries that ends the table. Return the rows that only may be summaries."""
        count = len(self.values)
        for start in range(max(2, count // 2, count - CLOSING_ROWS), count):
            if (chances := self._block(start)) is None:
                continue
            matched = [row for row, chance in chances.items() if chance <= 1]
            label = self._label_chance(start, count)
            together = label * _all([chances[row] for row in matched])
            if together < CERTAIN and (label < 1 or not self.need_label):
                self.is_data[matched] = False
            if together < SUSPECT:
                return list(chances)
        last = count - 1
        follows_total = not self.is_data[last - 1] and self._label_chance(last, count) < RARE
        return [last] if follows_total or self._partly_adds_up(last) else []

    def _block(self, start: int) -> dict[int, float] | None:
        """The chance of each row from `start` on, as a summary of the rows before. None if one is plainly data."""
        if not self.is_data[start]:
            return None
        count = len(self.values)
        label = self._label_chance(start, count)
        chances = {start: self._number_chance(start, start, label)}
        if chances[start] > (1 if label < RARE else PRECISE):
            return None
        is_sure = chances[start] < CERTAIN / 10
        for row in range(start + 1, count):
            if not self.is_data[row]:
                continue
            label = RAREST if is_sure else self._label_chance(row, count)  # its place sets it apart, as a label would
            chances[row] = self._number_chance(row, start, label)
            if chances[row] > PRECISE and label >= RARE:
                return None
        return chances

    def _number_chance(self, row: int, start: int, label: float) -> float:
        """The best match with the rows of data before `start`, or with those of them since the last subtotal."""
        above = np.flatnonzero(self.is_data[:start])
        subtotals = np.flatnonzero(~self.is_data[: above[-1]])
        sections = [above, above[above > subtotals[-1]]] if len(subtotals) else [above]
        choices = [[statistic] for statistic in _TOTALS + _SPREADS]
        if label < RARE:
            choices += [[statistic] for statistic in _RANKS]
        if label < 1:
            choices.append(_TOTALS)  # the sum of one column beside the mean of another
        return min(_all(self._matches(row, rows, statistics)) for rows in sections for statistics in choices)

    def _partly_adds_up(self, row: int) -> bool:
        """Whether half of the row's numbers are totals. The others may be ratios or weighted means."""
        chances = self._matches(row, np.flatnonzero(self.is_data[:row]), _TOTALS)
        found = [chance for chance in chances if chance <= 1]
        label = self._label_chance(row, row)
        return 2 * len(found) >= len(chances) and label * _all(found) * len(chances) < CERTAIN

    def _label_chance(self, row: int, end: int) -> float:
        """How often a row has a word or a gap that no other row of data before `end` has, after Good and Turing."""
        others = np.arange(max(0, end - RECENT_ROWS), end)
        others = others[self.is_data[others] & (others != row)]
        chance = 1.0
        for j, cell in enumerate(self.cells[row]):
            if not isinstance(cell, str) or not np.isnan(self.values[row, j]):
                continue
            words = Counter(self.cells[others, j][np.isnan(self.values[others, j])])
            if cell not in words:
                singles = 0 if cell == "" else list(words.values()).count(1)
                chance = min(chance, (singles + 1) / (len(others) + 2))
        return max(chance, RAREST)

    def _matches(self, row: int, above: np.ndarray, statistics: list[Statistic]) -> list[float]:
        """For each number of the row, the chance of its best match with a statistic of the rows `above`."""
        chances = []
        for value, column in zip(self.values[row], self.values[above].T):
            known = column[~np.isnan(column)]
            if not np.isnan(value) and len(known) >= 2:
                chances.append(min(_match(value, known, statistic) for statistic in statistics))
        return chances


def _all(chances: list[float]) -> float:
    """The chance that every column matches; infinity if one does not, or if there are none."""
    return math.prod(chances) if chances and max(chances) <= 1 else math.inf


def _match(value: float, column: np.ndarray, statistic: Statistic) -> float:
    """The chance that an ordinary cell comes as near to the statistic as rounding allows; infinity if this does not."""
    gap = abs(value - statistic(column)) - 1e-9 * abs(value)
    if gap > math.sqrt(len(column)):  # more than any rounding explains
        return math.inf
    own_unit, column_unit = _unit(np.array([value])), _unit(column)
    tolerances = [min(own_unit, column_unit) / 2, own_unit / 2]
    if statistic in _TOTALS:  # it may have been computed before the cells were rounded
        sum_error = 3 * column_unit * math.sqrt(len(column) / 12)
        tolerances.append(own_unit / 2 + (sum_error if statistic is np.sum else sum_error / len(column)))
    tolerance = next((each for each in tolerances if gap <= each), None)
    if tolerance is None:
        return math.inf
    spread = max(np.ptp(column), abs(value - column.mean()), tolerance)
    share = np.mean(np.abs(column - value) <= tolerance)
    return min(1.0, max(share, 2 * tolerance / spread))


def _unit(values: np.ndarray) -> float:
    """The finest decimal place that the first values show, such as 0.01 for 2.25."""
    exponents = [Decimal(f"{value:.12g}").as_tuple().exponent for value in values[~np.isnan(values)][:50]]
    return 10.0 ** min([0, *map(int, exponents)])
