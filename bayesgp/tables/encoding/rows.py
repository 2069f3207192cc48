"""Columns that belong to the observation and not to the GP: trials, exposure, error bars, weights, censoring."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.cells import check_present, numbers, text, try_numbers
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import quoted, refuse

SEEN, LEFT, RIGHT, INTERVAL = 0, -1, 1, 2  # the codes of brms
SIDES = {"none": SEEN, "left": LEFT, "right": RIGHT, "interval": INTERVAL}
OPEN = 1e100  # stands for an infinite end in X, whose columns must be finite; its negative, for no interval at all
_TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0}


def _words_or_numbers(cells: pd.Series, words: Mapping[str, int]) -> np.ndarray:
    """NaN for a cell that is neither."""
    check_present(cells)
    values = try_numbers(cells)
    if not np.isnan(values).any():
        return values
    return np.where(np.isnan(values), [words.get(text(cell).strip().casefold(), np.nan) for cell in cells], values)


def _trials(cells: pd.Series) -> np.ndarray:
    values = numbers(cells)
    refuse(cells, (values < 0) | (values % 1 != 0), "holds the trials, and is not a whole number of at least 0")
    return values


def _error(cells: pd.Series) -> np.ndarray:
    values = numbers(cells)
    refuse(cells, values < 0, "holds the standard errors, and is negative", "Give the size of each error bar.")
    return values


def _event(cells: pd.Series) -> np.ndarray:
    values = _words_or_numbers(cells, _TRUTH)
    advice = "Write 1 or true where y was seen, and 0 or false where it is only known to be larger."
    if np.isin(values, (1, 2)).all():
        advice = f"It looks coded 1 for censored and 2 for an event, as in R's survival: subtract 1. {advice}"
    refuse(cells, ~np.isin(values, (0, 1)), "marks the events, and is neither 0 nor 1", advice)
    return values


def _censored(cells: pd.Series) -> np.ndarray:
    values = _words_or_numbers(cells, SIDES)
    advice = "Write 'none', 'left', 'right' or 'interval', or their codes 0, -1, 1 and 2."
    bad = ~np.isin(values, list(SIDES.values())) | [isinstance(cell, bool | np.bool_) for cell in cells]
    refuse(cells, bad, "has an unknown censoring code", advice)
    return values


def _upper(cells: pd.Series) -> np.ndarray:
    advice = "An interval needs its end. Write inf where it is open, or repeat y where the value is exact."
    refuse(cells, cells.isna(), "ends the intervals, and is empty", advice, values=False)
    values = try_numbers(cells)
    refuse(cells, np.isnan(values), "should hold numbers but has something else")
    refuse(cells, values == -np.inf, "ends the intervals, and is below their start")
    return np.minimum(values, OPEN)


def _entry(cells: pd.Series) -> np.ndarray:
    values = numbers(cells)
    refuse(cells, values < 0, "holds the times of entry, and is negative", "Write 0 for a row seen from the start.")
    return values


def _weights(cells: pd.Series) -> np.ndarray:
    values = numbers(cells)
    refuse(cells, values < 0, "holds the weights, and is negative", "A weight is how many times its row counts.")
    return values


def check_some_count(name: str, weights: np.ndarray) -> None:
    """Refuse training rows of which none counts."""
    if not weights.any():
        raise InputError(f"Column {quoted(name)} holds the weights, and is 0 in every row.")


class Role(NamedTuple):
    """What a column is to the noise model."""

    encode: Callable[[pd.Series], np.ndarray]
    stand_in: float  # in new rows that lack the column
    needed_for: tuple[str, ...] = ()  # which of y's "mean" and "sd" cannot be predicted without it


ROLES = {
    "exposure": Role(numbers, 1.0, ("mean", "sd")),
    "trials": Role(_trials, 1.0, ("mean", "sd")),
    "error": Role(_error, 0.0, ("sd",)),
    "event": Role(_event, 1.0),
    "censored": Role(_censored, SEEN),
    "upper": Role(_upper, -OPEN),
    "entry": Role(_entry, 0.0),
    "weights": Role(_weights, 1.0),
}
CENSORING = (
    "event",
    "censored",
    "upper",
    "entry",
    "weights",
)  # these are part of the outcome, so residuals depend on them


def closed_intervals(frame: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    """The table with `upper` filled in where no interval needs it. `names` holds the column of each role."""
    if "censored" not in names:
        return frame
    codes = frame[names["censored"]]
    intervals = _censored(codes) == INTERVAL
    if "upper" not in names:
        refuse(codes, intervals, "marks an interval", "Name the column where intervals end, by upper=.")
        return frame
    cells = frame[names["upper"]]
    ends = _upper(cells.astype(object).where(intervals, 0.0))
    refuse(cells, ends == -OPEN, "is needed for the intervals, and is lacking", values=False)
    frame = frame.copy()
    frame[names["upper"]] = ends
    return frame
