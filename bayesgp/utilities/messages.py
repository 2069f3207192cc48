"""Phrases that the errors and warnings about data share."""

import difflib
import inspect
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesgp.utilities.errors import DataWarning, InputError

T = TypeVar("T")


def quoted(value: object) -> str:
    """A value as a message shows it: short, on one line, and in quotes if it is text."""
    if isinstance(value, str):
        return repr(str(value) if len(value) <= 60 else value[:57] + "...")
    return " ".join(str(value).split())[:60]


def listed(values: Iterable[object], most: int = 12) -> str:
    """The first few values, and how many are left out."""
    items = list(values)
    return ", ".join(map(quoted, items[:most])) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def nearest_names(name: object, names: Iterable[object]) -> str:
    """A sentence to follow an unknown name: "Did you mean 'sex'?", or the choices when none is close."""
    known = {str(each).casefold(): str(each) for each in names}
    close = difflib.get_close_matches(str(name).strip().casefold(), known, n=3)
    if close:
        return f"Did you mean {' or '.join(quoted(known[each]) for each in close)}?"
    return f"The choices are {listed(known.values())}." if known else "There is nothing to choose from."


def look_up(what: str, name: str, known: Mapping[str, T]) -> T:
    """The entry of a typed name. Case, spaces, hyphens and underscores do not count."""

    def bare(word: str) -> str:
        return re.sub(r"[-_ /]", "", word.casefold().translate(str.maketrans("éö", "eo")))

    for each, found in known.items():
        if bare(each) == bare(name):
            return found
    raise InputError(f"There is no {what} {name!r}. {nearest_names(name, [each.lower() for each in known])}")


def bad_rows(cells: pd.Series, bad: ArrayLike, values: bool = True) -> str:
    """The first rows marked bad, by their index: "rows 3 ('abc'), 7 ('x')"."""
    found = cells[np.asarray(bad, dtype=bool)]
    first = ", ".join(f"{row} ({quoted(cell)})" if values else str(row) for row, cell in found.iloc[:5].items())
    return f"row{'s' * (len(found) > 1)} {first}" + (f" and {len(found) - 5:,} more" if len(found) > 5 else "")


def row_numbers(bad: ArrayLike) -> str:
    """The first positions marked bad: "rows 3, 50"."""
    return f"rows {', '.join(map(str, np.flatnonzero(bad)[:5]))}"


def refuse(cells: pd.Series, bad: ArrayLike, problem: str, advice: str = "", values: bool = True) -> None:
    """Raise an InputError with the column's name and the first bad rows, if there are any."""
    if np.any(bad):
        raise InputError(f"Column {quoted(cells.name)} {problem} in {bad_rows(cells, bad, values)}. {advice}".strip())


def warn(message: str) -> None:
    """Raise a DataWarning at the user's own call, however deep in the library the data are read."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("bayesgp."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, DataWarning, stacklevel=level)
