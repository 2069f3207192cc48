"""How a file writes its numbers and dates."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from bayesgp.tables.encoding.inputs import Inputs
from bayesgp.tables.files.dates import find_order
from bayesgp.tables.files.options import ReadOptions
from bayesgp.tables.files.parsing import assumed_mark, decimal_mark


@dataclass(frozen=True)
class Conventions:
    """Each column's decimal mark or order of dates, where it is known."""

    marks: dict[str, str]
    orders: dict[str, str]

    @classmethod
    def find(
        cls,
        cells: pd.DataFrame,
        kinds: dict[str, str],
        options: ReadOptions,
        separator: str | None,
        fitted: Inputs | None = None,
    ) -> Conventions:
        """A flag decides; then what the file proves; then the file that `fitted` came from. Else the user is asked."""
        numbers = {name: column for name, column in cells.items() if kinds[name] == "number"}
        proven = {name: options.decimal or decimal_mark(column.tolist()) for name, column in numbers.items()}
        usual_mark = _unanimous(proven.values()) or (fitted.decimal if fitted else None)
        marks = {}
        for name, column in numbers.items():
            if mark := proven[name] or usual_mark or assumed_mark(column, separator):
                marks[name] = mark
        orders = {}
        for name, column in cells.items():
            if kinds[name] == "date" and (
                order := options.dates or find_order(column, fitted.dates if fitted else None)
            ):
                orders[name] = order
        return cls(marks, orders)

    def shared(self) -> dict[str, str]:
        """What all the columns agree on, under the keys that `Inputs.learn` looks for in a frame's `attrs`."""
        found = {"bayesgp_decimal": _unanimous(self.marks.values()), "bayesgp_dates": _unanimous(self.orders.values())}
        return {name: value for name, value in found.items() if value}


def _unanimous(choices: Iterable[str | None]) -> str | None:
    distinct = {choice for choice in choices if choice}
    return distinct.pop() if len(distinct) == 1 else None
