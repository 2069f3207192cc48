"""A file's column of dates: the order of day, month and year, the century, and the zone."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.spelling import ALL_DIGITS, DAY_MONTH, MONTH_DAY, correction, is_absent, is_date, where
from bayesgp.utilities.messages import quoted, refuse, warn

FIRST_YEAR = 1950  # two-digit years run for a century from here, as in RFC 5280
_DISPUTED = range(30, 69)  # Excel puts these in the 1900s, and POSIX in the 2000s
_ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}  # places of year, month and day
_OFFSET = re.compile(r" ?\(?(?:GMT|UTC?) ?([+-]) ?(\d\d?)(?::?(\d\d))?\)?(?: \(.*\))?$", re.IGNORECASE)
_ZONED = re.compile(r"[T ]\d[\d:.]*(?: ?[ap]\.?m\.?)? ?(?:[+-]\d\d(?::?\d\d)?|z|utc|gmt)$", re.IGNORECASE)
_ZONE_NAME = re.compile(r":\d\d(?:\.\d+)?(?: ?[ap]\.?m\.?)? ?(?![ap]\.?m\b|(?:z|utc|gmt)$)[a-z]", re.IGNORECASE)


def read_dates(cells: pd.Series, order: str | None) -> Any:
    """An array of times, with NaT for missing cells. Times keep their zones or offsets, which a season follows."""
    present = ~where(cells, is_absent)
    refuse(cells, present & ~where(cells, is_date), "should hold dates but has something else", correction(cells))
    advice = "Such names are ambiguous. Write the offset, as in +02:00."
    refuse(cells, where(cells, lambda cell: _ZONE_NAME.search(_with_offset(cell))), "names a time zone", advice)
    times = _times(cells, order or "day-first")
    refuse(cells, present & times.isna(), "has impossible dates", correction(cells) + " See also --dates.")
    _warn_of_century(cells, order or "day-first", times)
    zoned = present & where(cells, lambda cell: _ZONED.search(_with_offset(cell)))
    if not zoned.any():
        return times.to_numpy()
    mixed = present & (zoned != zoned[present][0])
    refuse(cells, mixed, "mixes times that have a zone with times that have none", "Give each its offset, or none.")
    spelled = (_unambiguous(cell, order or "day-first") if isinstance(cell, str) else cell for cell in cells)
    return pd.Series([pd.Timestamp(cell) if has else pd.NaT for cell, has in zip(spelled, present)]).array


def find_order(cells: pd.Series, usual: str | None) -> str | None:
    """The order under which cells such as 01/02/24 are dates, or None if there are no such cells.

    Of several, `usual` is taken, which is that of the training file. Otherwise the user is asked.
    """
    cells = cells[where(cells, lambda cell: ALL_DIGITS.fullmatch(str(cell)))].drop_duplicates()
    if cells.empty:
        return None
    readings = {order: _times(cells, order) for order in _ORDERS}
    possible = [order for order, times in readings.items() if not times.hasnans]
    if not possible:
        return max(readings, key=lambda order: readings[order].notna().sum())  # so the error shows the fewest rows
    if usual in possible:
        return usual
    first, *others = possible
    rivals = [order for order in others if not readings[order].equals(readings[first])]
    if rivals == ["year-first"] and _span(readings[first]) < _span(readings["year-first"]):
        # Nearly every column of day/month/year has this rival, which scatters it over thirty years.
        warn(
            f"Column {quoted(cells.name)} is read as {first}, so {quoted(cells.iloc[0])} is "
            f"{readings[first][0].date()}. Confirm that with --dates {first}, or give --dates year-first."
        )
    elif rivals:
        advice = f"Give {' or '.join(f'--dates {order}' for order in possible)}."
        refuse(cells, np.ones(len(cells)), "has dates that can be read in several orders", advice)
    return first


def _span(times: pd.DatetimeIndex) -> pd.Timedelta:
    return times.max() - times.min()


def _times(cells: pd.Series, order: str) -> pd.DatetimeIndex:
    spelled = ["" if is_absent(cell) else _unambiguous(cell, order) for cell in cells.tolist()]
    return pd.to_datetime(spelled, format="mixed", utc=True, errors="coerce").tz_localize(None)


def _with_offset(cell: object) -> str:
    """GMT+2 as +02:00, two hours east. pandas would take it to be west, as POSIX does."""
    return _OFFSET.sub(lambda match: f"{match[1]}{match[2]:0>2}:{match[3] or '00'}", str(cell))


def _fields(spelled: str, order: str) -> tuple[str, str, str, str] | None:
    """Year, month, day and time, for the spellings in which pandas would guess the order or the century."""
    if match := DAY_MONTH.fullmatch(spelled) or MONTH_DAY.fullmatch(spelled):
        return match["year"], match["month"], match["day"], match["time"]
    if match := ALL_DIGITS.fullmatch(spelled):
        parts = match.groups("")
        year, month, day = (parts[place] for place in _ORDERS[order])
        return year, month, day, parts[3]
    return None


def _unambiguous(cell: object, order: str) -> str:
    """The date with a year of four digits, and empty text if it cannot be in this order."""
    spelled = _with_offset(cell)
    if (fields := _fields(spelled, order)) is None:
        return spelled
    year, month, day, time = fields
    if len(year) == 2:
        year = str(FIRST_YEAR + (int(year) - FIRST_YEAR) % 100)
    if not month.isdigit():
        return f"{day} {month} {year}{time.lstrip(',')}"
    if int(month) > 12 or len(day) > 2 or len(year) != 4:  # pandas would try another order
        return ""
    return f"{year}-{month:0>2}-{day:0>2}{time.lstrip(',')}"


def _warn_of_century(cells: pd.Series, order: str, times: pd.DatetimeIndex) -> None:
    for place, cell in enumerate(cells.tolist()):
        fields = _fields(str(cell), order)
        if fields and len(fields[0]) == 2 and int(fields[0]) in _DISPUTED:
            warn(
                f"Column {quoted(cells.name)} has years of two digits, which are read as {FIRST_YEAR} to "
                f"{FIRST_YEAR + 99}: {quoted(cell)} is {times[place].date()}. For other years, write all four digits."
            )
            return
