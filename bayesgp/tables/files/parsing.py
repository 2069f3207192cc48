"""What a column of a file means: numbers, truth values, dates or categories."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.cells import text
from bayesgp.tables.encoding.matching import Levels
from bayesgp.tables.encoding.spelling import (
    MISSING,
    PERHAPS_MISSING,
    TRUTH,
    UNIT,
    correction,
    is_absent,
    is_date,
    is_number,
    key,
    number,
    where,
)
from bayesgp.tables.files.options import ReadOptions
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import bad_rows, listed, quoted, refuse, warn


def find_kind(cells: pd.Series) -> str:
    """Return "truth", "number", "date" or "category". Half of the cells are enough to make numbers or dates."""
    present = [cell for cell in cells.tolist() if not is_absent(cell)]
    if not present:
        return "category"
    if all(str(cell).lower() in TRUTH for cell in present):
        return "truth"
    if 2 * sum(map(is_number, present)) >= len(present):
        return "number"
    return "date" if 2 * sum(map(is_date, present)) >= len(present) else "category"


def decimal_mark(cells: Iterable[object]) -> str | None:
    """The decimal mark that most cells prove: 1.5 and 1,234.5 prove a point, while 1,234 proves nothing."""
    votes = Counter(
        "," if number(cell, ".") is None else "."
        for cell in cells
        if isinstance(cell, str) and (number(cell, ".") is None) != (number(cell, ",") is None)
    )
    return max(votes, key=lambda mark: votes[mark], default=None)


def assumed_mark(cells: pd.Series, separator: str | None) -> str | None:
    """The decimal mark of a column for which nothing proves one, or None if it makes no difference.

    The user is asked, except that a point between commas is a decimal point. Even there 1.200 beside 950 is in doubt:
    what writes the one without decimals would write the other as 1.2.
    """
    doubtful = where(cells, lambda cell: number(cell, ".") != number(cell, ","))
    if not doubtful.any():
        return None
    if separator == ",":
        has_whole = where(cells, lambda cell: is_number(cell) and "." not in cell).any()
        is_padded = where(cells[doubtful], lambda cell: re.search(r"\.\d\d0", cell)).any()
        if not (has_whole and is_padded):
            doubtful &= where(cells, lambda cell: "," in cell)
    advice = "Give the decimal mark with --decimal . or --decimal ,"
    refuse(cells, doubtful, "has a mark that could be for decimals or for thousands", advice)
    return "."


def read_numbers(cells: pd.Series, decimal: str, may_be_infinite: bool = False) -> np.ndarray:
    """Float64 with NaN for missing cells."""
    items = cells.tolist()
    parsed = [number(cell, decimal) for cell in items]
    parsed = [TRUTH.get(str(cell).lower()) if value is None else value for cell, value in zip(items, parsed)]
    values = np.array(parsed, dtype=np.float64)
    stray = [value is None and not is_absent(cell) for cell, value in zip(items, parsed)]
    if any(is_number(cell) for cell, bad in zip(items, stray) if bad):
        advice = f"The others were read with {decimal!r} as the decimal mark. Correct the cells, or give --decimal."
    else:
        advice = correction(cells)
    refuse(cells, stray, "should hold numbers but has something else", advice)
    refuse(cells, np.isinf(values) & (not may_be_infinite), "has infinite values")
    _check_units(cells, values)
    return values


def _check_units(cells: pd.Series, values: np.ndarray) -> None:
    """5% beside 5, or $5 beside €5, has no one meaning. A bare amount beside $5 has, and so has a bare 0."""
    units = [found[1] if (found := UNIT.search(str(cell))) else "" for cell in cells.tolist()]
    percent = "%" in units
    counted = [bool((unit or percent) and abs(value) > 0) for unit, value in zip(units, values)]
    votes = Counter(unit for unit, counts in zip(units, counted) if counts)
    if len(votes) > 1:
        usual = votes.most_common(1)[0][0]
        odd = [counts and unit != usual for unit, counts in zip(units, counted)]
        refuse(cells, odd, "changes its unit", "Write all its cells in one unit.")


def read_categories(
    cells: pd.Series, options: ReadOptions, known: Sequence[str] | None = None, takes_new: bool = False
) -> pd.Categorical:
    """Levels as text. With `known` levels, those of a fit, each cell must be one of them unless it `takes_new` ones."""
    words, kept = [text(cell) for cell in cells], {*options.not_missing, *(known or ())}
    counts = Counter(word for word in words if word.lower() not in MISSING or word in kept)
    if known is None:
        spelling = _own_levels(cells, counts, options)
    else:
        present = cells[[word in counts for word in words]]
        matched = Levels(known, options.fold_case).match(present, takes_new, "Give --fold-case to ignore case.")
        spelling = dict(zip(map(text, present), matched))
    return pd.Categorical([spelling.get(word) for word in words], sorted(set(spelling.values())))


def _own_levels(cells: pd.Series, counts: Counter[str], options: ReadOptions) -> dict[str, str]:
    usual = {key(word): word for word in sorted(counts, key=lambda word: (counts[word], word))}
    spelling = {word: usual[key(word)] for word in counts}
    if not options.fold_case and (odd := [word for word in counts if spelling[word] != word]):
        raise InputError(
            f"Column {quoted(cells.name)} has {quoted(spelling[odd[0]])} and also, in "
            f"{bad_rows(cells, cells == odd[0], values=False)}, {quoted(odd[0])}. "
            "Give --fold-case if they mean the same, or else rename one."
        )
    if doubtful := [word for word in counts if word.lower() in PERHAPS_MISSING and word not in options.not_missing]:
        warn(f"Column {quoted(cells.name)}: {listed(doubtful)} is read as a category. If it is missing, empty it.")
    return spelling
