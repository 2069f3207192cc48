"""Columns that look like a subject or a time, for which rows at random are the wrong thing to hold out."""

import re

import pandas as pd

from bayesgp.reporting.selection.variables import MOST_LEVELS, TIME, is_date, is_number, plain_name
from bayesgp.utilities.messages import quoted

SUBJECT = re.compile(r"(^|[^a-z])(id|subject|patient|participant|person|site|school|plot|animal|group|cluster)s?$")
FEWEST_LEVELS, LEAST_REPEATS = 5, 2  # of a subject column; and its mean number of rows for each


def _is_subject(cells: pd.Series, name: str) -> bool:
    levels = cells.nunique()
    if levels < FEWEST_LEVELS or len(cells) < LEAST_REPEATS * levels or is_date(cells):
        return False
    if not is_number(cells):
        return levels > MOST_LEVELS or bool(SUBJECT.search(name))
    if cells.dtype.kind not in "iu" or TIME.search(name):
        return False
    is_in_runs = (cells != cells.shift()).sum() == levels and levels > MOST_LEVELS
    return bool(SUBJECT.search(name) or is_in_runs)


def _is_time(cells: pd.Series, name: str) -> bool:
    if cells.nunique() < 2 * FEWEST_LEVELS:
        return False
    return is_date(cells) or (is_number(cells) and bool(TIME.search(name)) and cells.is_monotonic_increasing)


def hints(table: pd.DataFrame, group: str | None, time: str | None) -> tuple[str, ...]:
    """A sentence on the first column of each kind, unless one was named."""
    names = {column: plain_name(column) for column in table.columns}
    subjects = [column for column, name in names.items() if group is None and _is_subject(table[column], name)]
    times = [column for column, name in names.items() if time is None and _is_time(table[column], name)]
    found = []
    if subjects:
        found.append(
            f"{quoted(subjects[0])} looks like a subject or a group. The scores here are for more rows of the same "
            f"ones. For new ones, give --group {quoted(subjects[0])}."
        )
    if times and group is None:
        found.append(
            f"{quoted(times[-1])} looks like a time. The scores here are for rows between known ones. For the "
            f"future, give --time {quoted(times[-1])}."
        )
    return tuple(found)
