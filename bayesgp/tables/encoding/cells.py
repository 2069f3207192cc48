"""Whatever the user passes as a frame, and one of its columns as numbers or text."""

import datetime
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import refuse

ISO_DATE = r"\d{4}-\d\d(?:-\d\d(?:[T ]\d.*)?)?"


def as_frame(data: Any, what: str) -> tuple[pd.DataFrame, bool]:
    """The data as a frame that is not empty, and whether they were 1-D. Masked cells become missing."""
    data = to_pandas(data, what)
    if isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        data = pd.Series(data)
    elif not isinstance(data, pd.DataFrame | pd.Series):
        data = _as_array(data, what)
    if 0 in data.shape:
        raise InputError(f"{what} is empty: its shape is {data.shape}.")
    return pd.DataFrame(data), data.ndim == 1


def has_names(data: Any) -> bool:
    """Whether pandas data, or what stands in for them, name their columns."""
    return isinstance(data, pd.DataFrame) or (isinstance(data, pd.Series) and data.name is not None)


def _as_array(data: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(f"The rows of {what} differ in length.") from None
    if array.ndim == 0:
        raise InputError(f"{what} must be a list, an array, a Series or a DataFrame, not {type(data).__name__}.")
    if array.ndim > 2:
        raise InputError(f"{what} must have one or two dimensions, but its shape is {array.shape}.")
    if array.dtype.names:
        raise InputError(f"{what} is a structured array. Pass pandas.DataFrame({what}).")
    if array.dtype.kind in "US":  # NumPy turns the numbers and NaNs of a mixed list into text
        array = np.array(data, dtype=object)
    elif array.dtype.kind == "V" or array.dtype == np.float16:  # JAX's short floats, which pandas lacks
        array = array.astype(np.float64)
    return np.where(data.mask, np.array(None), array) if np.ma.is_masked(data) else array


def check_present(cells: pd.Series) -> None:
    """Refuse missing cells, and cells that hold something other than one real value."""
    refuse(cells, cells.isna(), "has missing values (NaN, None, NaT or masked)", values=False)
    if cells.dtype == object or cells.dtype.kind == "c":
        refuse(cells, [types.is_complex(cell) for cell in cells], "has complex numbers")
        refuse(cells, [types.is_list_like(cell) for cell in cells], "has several values in one cell")


def text(cell: object) -> str:
    """A cell as text, such that 2 and 2.0 are the same level."""
    return str(int(cell)) if isinstance(cell, (float, np.floating)) and cell.is_integer() else str(cell)


def try_numbers(cells: pd.Series) -> np.ndarray:
    """Each cell as a float64, NaN where it is no number. Durations count days."""
    if cells.dtype.kind == "m":
        return (cells / pd.Timedelta(days=1)).to_numpy(np.float64)
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    return np.array([_number(cell) for cell in cells.tolist()], dtype=np.float64)


def _number(cell: Any) -> float:
    try:
        return np.nan if isinstance(cell, str) and "_" in cell else float(cell)  # Python reads "1_2" as 12
    except (TypeError, ValueError, OverflowError):
        return np.nan


def numbers(cells: pd.Series, advice: str = "") -> np.ndarray:
    """The column as finite float64 numbers."""
    check_present(cells)
    values = try_numbers(cells)
    refuse(cells, np.isnan(values), "should hold numbers but has something else", advice)
    refuse(cells, np.isinf(values), "has infinite values")
    return values


def are_dates(cells: pd.Series) -> np.ndarray:
    """Which cells are dates: date objects, or text such as 2024-01-31."""
    if cells.dtype.kind == "M":
        return np.ones(len(cells), dtype=bool)
    if cells.dtype.kind in "biuf":
        return np.zeros(len(cells), dtype=bool)
    objects = np.array([isinstance(cell, (datetime.date, np.datetime64, pd.Period)) for cell in cells.tolist()])
    return objects | cells.astype(str).str.fullmatch(ISO_DATE).to_numpy(bool)
