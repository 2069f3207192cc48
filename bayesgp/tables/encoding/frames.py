"""Polars, Arrow and other data frames as pandas ones, through narwhals."""

from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa

from bayesgp.utilities.errors import InputError


def to_pandas(data: Any, what: str) -> Any:
    """Another library's frame or series as a pandas one, with its names and types. Anything else is left as it is."""
    if isinstance(data, pd.Series):
        return _as_categorical(data) if _is_dictionary(data.dtype) else data
    if isinstance(data, pd.DataFrame):
        for j in [j for j, dtype in enumerate(data.dtypes) if _is_dictionary(dtype)]:
            data = data.copy(deep=False)
            data.isetitem(j, _as_categorical(data.iloc[:, j]))
        return data
    if isinstance(data, pa.RecordBatch):  # narwhals knows only Arrow's chunked forms
        data = pa.table(data)
    elif isinstance(data, pa.Array):
        data = pa.chunked_array([data])
    try:
        wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError:
        raise InputError(f"{what} has duplicate column names.") from None
    if isinstance(wrapped, nw.LazyFrame):
        raise InputError(f"{what} is a lazy frame, whose rows have no fixed order. Collect it first.")
    if isinstance(wrapped, nw.Series):
        return _converted(wrapped.to_frame()).iloc[:, 0].rename(wrapped.name or None)
    return _converted(wrapped) if isinstance(wrapped, nw.DataFrame) else data


def _is_dictionary(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)


def _as_categorical(cells: pd.Series) -> pd.Series:
    """A pandas column that holds an Arrow dictionary, with its levels and their order."""
    return pd.Series(pa.array(cells.array).to_pandas().array, cells.index, name=cells.name)


def _converted(frame: nw.DataFrame[Any]) -> pd.DataFrame:
    wide = [name for name, dtype in frame.schema.items() if dtype in (nw.Int128, nw.UInt128)]  # which Arrow lacks
    converted = frame.with_columns(*(frame[name].cast(nw.String) for name in wide)).to_pandas()
    for name, dtype in frame.schema.items():
        if name in wide:
            converted[name] = pd.Series(frame[name].to_list(), dtype=object).infer_objects()
        elif dtype == nw.Enum:  # older versions of Polars forget its order
            converted[name] = converted[name].cat.as_ordered()
        elif dtype == nw.Categorical and frame.implementation.is_polars():  # which lists the levels as it met them
            converted[name] = converted[name].cat.reorder_categories(sorted(converted[name].cat.categories))
    return converted
