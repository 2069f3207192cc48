"""Columns that can be read but are unlikely to be the inputs that the user meant."""

import re

import pandas as pd

from bayesgp.tables.encoding.levels import quantities, warn_of_misspellings, warn_of_quantities
from bayesgp.utilities.messages import listed, quoted, warn

_IDENTIFIER = {"id", "index", "idx", "serial", "no", "nr", "row", "rownames", "key", "unnamed", "#"}
_TIME = {"t", "time", "year", "yr", "quarter", "month", "week", "day", "date", "hour", "minute", "second", "age"}
_TIME |= {"period", "step", "timestamp", "epoch"}


def warn_of_input(values: pd.Series, cells: pd.Series, alone: bool, typed: bool) -> None:
    """Warn about a parsed input whose kind the user did not declare. `cells` are the column as the file has it.

    `alone` says that the table has no other input, and `typed` that the file can tell text from numbers.
    """
    name = quoted(values.name)
    is_long = len(values) >= 10
    if isinstance(values.dtype, pd.CategoricalDtype):
        levels = values.cat.categories
        if is_long and len(levels) > 0.9 * len(values) and not quantities(levels):
            warn(f"Column {name} looks like an identifier ({listed(levels, 2)}). Leave it out with --drop {name}.")
        else:
            warn_of_levels(values)
    elif values.dtype.kind == "i" and is_long and values.is_unique and _is_serial(values, alone):
        warn(f"Column {name} looks like an identifier: each row has its own number. Leave it out with --drop {name}.")
    elif values.dtype.kind in "if" and (codes := _codes(cells.loc[values.index], typed)):
        warn(
            f"Column {name} holds text ({listed(codes, 3)}), which is read as one quantity. "
            f"If these are labels or ids, give --categorical {name}."
        )


def warn_of_levels(values: pd.Series) -> None:
    """Warn about the levels of a text column, which may be the target."""
    remedy = f"give --categorical {quoted(values.name)}"
    warn_of_quantities(values.name, values.cat.categories, remedy)
    warn_of_misspellings(values.name, values, remedy)


def _codes(cells: pd.Series, typed: bool) -> list[str]:
    """The numbers that are written as labels are: as text where the file has types, or else with leading zeros."""
    pattern = re.compile(r"[\d.]+" if typed else r"0\d+")
    return [cell for cell in cells.unique() if isinstance(cell, str) and pattern.fullmatch(cell)]


def _is_serial(cells: pd.Series, alone: bool) -> bool:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|#", str(cells.name))}
    if any(word in _TIME or word.removesuffix("s") in _TIME for word in words):
        return False
    if words & _IDENTIFIER:
        return True
    years = cells.min() >= 1500 and cells.max() <= 2200
    return not alone and not years and cells.max() - cells.min() < 1.1 * len(cells)
