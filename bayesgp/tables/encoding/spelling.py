"""How people write one cell: a missing value, a number, a date, a name."""

import datetime
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.cells import ISO_DATE, text
from bayesgp.utilities.messages import quoted

# In lower case. The first set is missing in any column; the second may be a level, as in none/mild/severe or +/-.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "?"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
PERHAPS_MISSING = frozenset({"none", "nil", "missing", "-", "--", "–", "—", ".", ".."})
_ABSENT = MISSING | PERHAPS_MISSING
TRUTH = {"true": True, "false": False}

UNIT = re.compile(r" ?([%$€£¥₹]) ?")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{2,3}})*[{other} '’]\d{{3}})(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?|[+-]?(?i:inf|infinity)"
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {mark: str.maketrans(mark, ".", other + " '’") for mark, other in (".,", ",.")}

_TIME = r"(,? \d\d?:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_WEEKDAY = r"(?:[a-z]{3,9},? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = rf"(?P<year>\d{{4}}|\d\d)(?P<time>{_TIME})"
ALL_DIGITS = re.compile(rf"(\d\d?)[/.-] ?(\d\d?)[/.-] ?(\d{{4}}|\d\d){_TIME}")
DAY_MONTH = re.compile(rf"{_WEEKDAY}{_DAY}[ /-]?(?P<month>{_MONTH}),?[ /-]?{_YEAR}", re.IGNORECASE)
MONTH_DAY = re.compile(rf"{_WEEKDAY}(?P<month>{_MONTH})[ -]{_DAY},?[ -]{_YEAR}", re.IGNORECASE)
_PLAIN_DATE = re.compile(
    rf"{ISO_DATE}|(?:\d{{4}}[/.-]\d\d?[/.-]\d\d?|(?:{_MONTH}[ -]|\d\d?/)\d{{4}}){_TIME}", re.IGNORECASE
)


def tidy(cell: object) -> object:
    """Text without padding or invisible characters, and with one spelling of each accent. None is empty text."""
    if not isinstance(cell, str):
        return "" if cell is None else cell
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\u200b", "").replace("\ufeff", "")
    return " ".join(cell.split())


def key(name: object) -> str:
    """A name or label without its padding and case."""
    return text(tidy(name)).casefold()


def number(cell: object, decimal: str) -> float | None:
    """The cell's value under this decimal mark, or None. Reads 1,234.5, 1 234,5, $5, (5) and 5% (as 0.05)."""
    if not isinstance(cell, str):
        return float(cell) if hasattr(cell, "__float__") else None
    digits = cell
    if not _NUMBER[decimal].fullmatch(digits):
        digits = UNIT.sub("", cell.replace("−", "-").replace("–", "-"), count=1)
        if digits.startswith("(") and digits.endswith(")"):
            digits = "-" + digits[1:-1]
        if not _NUMBER[decimal].fullmatch(digits):
            return None
    return float(digits.translate(_PLAIN[decimal])) / (100 if "%" in cell else 1)


def is_number(cell: object) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_date(cell: object) -> bool:
    """Whether the cell has the shape of a date."""
    if isinstance(cell, str):
        return any(pattern.fullmatch(cell) for pattern in (_PLAIN_DATE, ALL_DIGITS, DAY_MONTH, MONTH_DAY))
    return isinstance(cell, datetime.date)


def is_absent(cell: object) -> bool:
    """Whether the cell stands for a missing number or date."""
    return isinstance(cell, str) and cell.lower() in _ABSENT


def where(cells: pd.Series, test: Callable[[Any], object]) -> np.ndarray:
    """Which cells pass the test."""
    return np.array([bool(test(cell)) for cell in cells.tolist()], dtype=bool)


def correction(cells: pd.Series) -> str:
    """The advice for cells that are not of their column's kind."""
    return f"Correct the cells, or give --categorical {quoted(cells.name)} if the column holds categories."
