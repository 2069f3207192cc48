"""The rows of a table that a formula's fit leaves out, because a value is missing."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.inputs import LeftOut
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, quoted, refuse

CHOICES = ("error", "drop")


def rows_left_out(table: pd.DataFrame, y: pd.Series | None, used: Mapping[str, str], missing: str) -> LeftOut:
    """Those without y, and under "drop" those with a gap in a `used` column, each of which has its role or ""."""
    without_y = np.zeros(len(table), bool) if y is None else y.isna().to_numpy()
    ends = [name for name, role in used.items() if role == "upper"]  # whose gaps the censoring judges
    if y is not None and ends:
        advice = f"{quoted(ends[0])} has an end there. For an open start write -inf, or 0 if y is positive."
        refuse(y, without_y & table[ends[0]].notna().to_numpy(), "starts the intervals, and is empty", advice, False)
    gaps = {name: table[name].isna().to_numpy() & ~without_y for name in used if name not in ends}
    holed = [name for name, gap in gaps.items() if gap.any()]
    with_gaps = np.any([np.zeros(len(table), bool), *gaps.values()], axis=0)
    if holed and missing != "drop":
        others = f"So has {listed(holed[1:], 5)}. " if holed[1:] else ""
        advice = (
            f"{others}Give missing='drop' to leave out {with_gaps.sum():,} of {len(table):,} rows, or fill the gaps "
            "several times and join the fits with bg.pool."
        )
        refuse(table[holed[0]], gaps[holed[0]], "has missing values (NaN, None, NaT or masked)", advice, values=False)
    if np.all(without_y | with_gaps):
        columns = [y.name] * bool(without_y.any()) + holed if y is not None else holed
        raise InputError(f"Every row has a missing value, in {listed(columns)}.")
    return LeftOut(tuple(np.flatnonzero(without_y).tolist()), tuple(np.flatnonzero(with_gaps).tolist()))
