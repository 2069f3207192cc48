"""What a column of a file means: numbers, truth values, dates or categories."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.encoding.cells import text
from bayesgp.errors import DataWarning, InputError
from bayesgp.messages import bad_rows, listed, quoted, refuse
from bayesgp.tables.options import ReadOptions
from bayesgp.tables.spelling import (
    MISSING,
    PERHAPS_MISSING,
    TRUTH,
    UNIT,
    YEAR_LAST,
    is_date,
    is_number,
    key,
    number,
    tidy,
    year_first,
)

_ABSENT = MISSING | PERHAPS_MISSING


def find_kind(cells: pd.Series) -> str:
    """Return "truth", "number", "date" or "category". Half of the cells are enough to make numbers or dates."""
    present = [cell for cell in cells.tolist() if not _absent(cell)]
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


def read_numbers(cells: pd.Series, decimal: str | None, file_marks: set[str], separator: str | None) -> np.ndarray:
    """Float64 with NaN for missing cells. Without a mark of its own, a column takes the one that the others prove."""
    if decimal is None and len(file_marks) == 1:
        (decimal,) = file_marks
    if decimal is None:
        doubtful = _where(cells, lambda cell: number(cell, ".") != number(cell, ","))
        if separator != ";":  # only there is 1.234 likely to mean a thousand and more
            doubtful &= _where(cells, lambda cell: "," in str(cell))
        advice = "Give the decimal mark with --decimal . or --decimal ,"
        refuse(cells, doubtful, "has a mark that could be for decimals or for thousands", advice)
    items = cells.tolist()
    parsed = [number(cell, decimal or ".") for cell in items]
    parsed = [TRUTH.get(str(cell).lower()) if value is None else value for cell, value in zip(items, parsed)]
    values = np.array(parsed, dtype=np.float64)
    stray = [value is None and not _absent(cell) for cell, value in zip(items, parsed)]
    if any(is_number(cell) for cell, bad in zip(items, stray) if bad):
        advice = f"The others were read with {decimal!r} as the decimal mark. Correct the cells, or give --decimal."
    else:
        advice = _advice(cells)
    refuse(cells, stray, "should hold numbers but has something else", advice)
    refuse(cells, np.isinf(values), "has infinite values")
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


def read_dates(cells: pd.Series, order: str | None) -> np.ndarray:
    """Datetime64 with NaT for missing cells. Times with a zone are taken in UTC."""
    present = ~_where(cells, _absent)
    refuse(cells, present & ~_where(cells, is_date), "should hold dates but has something else", _advice(cells))
    order = order or _date_order(cells)
    spelled = [year_first(cell, order) if here else "" for cell, here in zip(cells, present)]
    times = pd.to_datetime(spelled, format="mixed", utc=True, errors="coerce")
    refuse(cells, present & times.isna(), "has impossible dates", _advice(cells) + " See also --dates.")
    return times.tz_localize(None).to_numpy()


def _date_order(cells: pd.Series) -> str:
    pairs = [(int(match[1]), int(match[2])) for cell in cells if (match := YEAR_LAST.fullmatch(str(cell)))]
    days_first, days_second = sum(first > 12 for first, _ in pairs), sum(second > 12 for _, second in pairs)
    if not days_first and not days_second and any(first != second for first, second in pairs):
        doubtful = _where(cells, lambda cell: YEAR_LAST.fullmatch(str(cell)))
        advice = "Give --dates day-first or --dates month-first."
        refuse(cells, doubtful, "has dates that could have the day or the month first", advice)
    return "day-first" if days_first >= days_second else "month-first"


def read_categories(cells: pd.Series, options: ReadOptions, known: Sequence[str] | None = None) -> pd.Categorical:
    """Levels as text. With `known` levels, those of a fit, each cell must be one of them."""
    words, kept = [text(cell) for cell in cells], {*options.not_missing, *(known or ())}
    counts = Counter(word for word in words if word.lower() not in MISSING or word in kept)
    spelling = _own_levels(cells, counts, options) if known is None else _known_levels(cells, counts, options, known)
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
        message = f"Column {quoted(cells.name)}: {listed(doubtful)} is read as a category. If it is missing, empty it."
        warnings.warn(message, DataWarning, stacklevel=2)
    return spelling


def _known_levels(cells: pd.Series, counts: Counter[str], options: ReadOptions, known: Sequence[str]) -> dict[str, str]:
    def loose(word: str) -> object:  # a spreadsheet rewrites 01 and 1.0 as 1, and True as TRUE
        value = number(word, ".")
        return value if value is not None else key(word) if options.fold_case or key(word) in TRUTH else tidy(word)

    times = Counter(map(loose, known))
    by_loose = {loose(level): level for level in known if times[loose(level)] == 1}
    spelling = {word: word if word in known else by_loose.get(loose(word)) for word in counts}
    if unseen := {word for word, level in spelling.items() if level is None}:
        advice = " Give --fold-case to ignore case." if set(map(key, unseen)) & set(map(key, known)) else ""
        bad = _where(cells, lambda cell: text(cell) in unseen)
        refuse(cells, bad, "has a category that the fit did not see", f"It saw {listed(known)}.{advice}")
    return {word: level for word, level in spelling.items() if level is not None}


def _absent(cell: object) -> bool:
    return isinstance(cell, str) and cell.lower() in _ABSENT


def _where(cells: pd.Series, test: Callable[[Any], object]) -> np.ndarray:
    return np.array([bool(test(cell)) for cell in cells.tolist()])


def _advice(cells: pd.Series) -> str:
    return f"Correct the cells, or give --categorical {quoted(cells.name)} if the column holds categories."
