"""Find the table among a file's rows: below the titles, above the notes and totals."""

import re
import statistics
from collections.abc import Iterable
from itertools import islice

import pandas as pd

from bayesgp.tables.encoding.cells import text
from bayesgp.tables.encoding.spelling import is_date, is_number, key
from bayesgp.tables.files.formats import Rows
from bayesgp.tables.files.options import check_size
from bayesgp.tables.files.totals import find_totals
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, quoted, warn

_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?")


def find_table(
    rows: Rows, expected: Iterable[str], header_row: int | None, delimited: bool, predicting: bool = False
) -> pd.DataFrame:
    """The cells under the header, indexed by row number. `expected` holds names that help to tell the header."""
    if not rows:
        raise InputError("The file is empty.")
    if 0 in rows:  # a format that stores its names
        header_row = 0
    elif header_row is None:
        header_row = _find_header(rows, set(map(key, expected)))
    elif header_row not in rows:
        raise InputError(f"--header-row {header_row} is an empty row, or is outside the file.")
    header = rows[header_row]
    body = {place: row for place, row in rows.items() if place > header_row and row != header}
    if header_row and len(_filled(header)) > 1:
        _remove_notes(body)
    if body and len(_filled(header)) > 1:
        _remove_totals(body, predicting)
    if not body:
        raise InputError(f"There are no rows under the header, row {header_row}.")
    for place, row in body.items():
        if delimited and _filled(row[len(header) :]):
            raise InputError(
                f"Row {place} has {len(row)} cells but the header, row {header_row}, has {len(header)}. "
                "Put quotes round cells that hold the separator, or give --separator or --header-row."
            )
    named = [j for j, name in enumerate(header) if name != ""]
    check_size(cells=len(body) * len(named))
    used = {j for row in body.values() for j, cell in enumerate(row) if cell != ""}
    if unnamed := sorted(used - set(named)):
        warn(f"Column {listed(j + 1 for j in unnamed)} (counting from 1) has no name and is left out.")
    cells = [[row[j] if j < len(row) else "" for j in named] for row in body.values()]
    return pd.DataFrame(cells, pd.Index(list(body), name="row"), [text(header[j]) for j in named], dtype=object)


def _filled(row: list[object]) -> list[object]:
    return [cell for cell in row if cell != ""]


def _values(row: list[object]) -> list[int]:
    return [j for j, cell in enumerate(row) if is_number(cell) or is_date(cell)]


def _find_header(rows: Rows, expected: set[str]) -> int:
    """The first row about as wide as the table, preferring one that holds an expected name."""
    first = dict(islice(rows.items(), 200))
    widths = {place: len(_filled(row)) for place, row in first.items()}
    usual = statistics.median_high(width for width in widths.values() if width > 1 or max(widths.values()) == 1)
    if 2 * sum(width > 1 for width in widths.values()) < len(widths) and len(widths) > 20:
        usual = 1
    # The header of a saved data frame has no name over its index.
    wide = [place for place, width in widths.items() if 2 * (width + (first[place][0] == "")) > usual]
    if naming := [place for place in wide if not expected.isdisjoint(map(key, first[place]))]:
        return naming[0]
    header = next(place for place in wide if widths[place] >= usual - 1 and 2 * widths[place] > usual)
    below = next((row for place, row in first.items() if place > header), [])
    if _values(first[header]) and _values(first[header]) == _values(below):
        raise InputError(
            f"Row {header} holds values ({listed(first[header], 3)}) where column names should be. "
            "Add a header, or give --header-row or --separator."
        )
    return header


def _remove_notes(body: Rows) -> None:
    """Take away comment lines, and lone text below an empty row at the end."""
    lone = {place: cells[0] for place, row in body.items() if len(cells := _filled(row)) == 1}
    notes = [place for place, cell in lone.items() if str(cell).startswith("# ")]
    end: list[int] = []
    for place in reversed(body):
        if place not in lone or _values([lone[place]]):
            break
        end.append(place)
        if place - 1 not in body:
            notes += end
            end = []
    if notes := sorted(set(notes)):
        warn(f"{_rows(body, notes)} looks like a note and is left out.")
    for place in notes:
        del body[place]


def _remove_totals(body: Rows, predicting: bool) -> None:
    """Take away the rows that summarise others. Among rows to predict, an unlabelled mean may be a real point."""
    totals, suspects = find_totals(body, need_label=predicting)
    *others, last = body
    word = key(_filled(body[last])[0])
    if _TOTAL.fullmatch(word) and all(key(cell) != word for place in others for cell in body[place]):
        totals = sorted({*totals, last})  # it says so itself, though too few rows or other rows make up its numbers
    if suspects := [place for place in suspects if place not in totals]:
        warn(
            f"{_rows(body, suspects)} may be a summary of the rows above, but is read as data. If it is one, delete it."
        )
    if totals:
        warn(f"{_rows(body, totals)} is a total or another summary of the rows above, and is left out.")
    for place in totals:
        del body[place]


def _rows(body: Rows, places: list[int]) -> str:
    return f"Row {listed(places)} ({quoted(_filled(body[places[0]])[0])})"
