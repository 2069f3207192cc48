"""Columns that can be read but are unlikely to be the inputs that the user meant."""

import re

import pandas as pd

from bayesgp.messages import listed, quoted

_IDENTIFIER = {"id", "index", "idx", "serial", "no", "nr", "row", "rownames", "key", "unnamed", "#"}
_TIME = {"t", "time", "year", "yr", "quarter", "month", "week", "day", "date", "hour", "minute", "second", "age"}
_TIME |= {"period", "step", "timestamp", "epoch"}


def doubt(cells: pd.Series, alone: bool) -> str | None:
    """A warning about one parsed column, if it needs one. `alone` says that the table has no other input."""
    name = quoted(cells.name)
    if len(cells) < 10:
        return None
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = cells.cat.categories
        if len(levels) > 0.9 * len(cells):
            return f"Column {name} looks like an identifier ({listed(levels, 2)}). Leave it out with --drop {name}."
        if len(levels) > 10 and all(re.match(r"[-+<>~]?\d", level) for level in levels):
            return (
                f"Column {name} is read as categories ({listed(levels, 2)}). If it is a quantity, write bare numbers."
            )
    elif cells.dtype.kind == "i" and cells.is_unique and _is_serial(cells, alone):
        return f"Column {name} looks like an identifier: each row has its own number. Leave it out with --drop {name}."
    return None


def _is_serial(cells: pd.Series, alone: bool) -> bool:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|#", str(cells.name))}
    if any(word in _TIME or word.removesuffix("s") in _TIME for word in words):
        return False
    if words & _IDENTIFIER:
        return True
    years = cells.min() >= 1500 and cells.max() <= 2200
    return not alone and not years and cells.max() - cells.min() < 1.1 * len(cells)
