"""A table of counts, spelt out as the rows that it counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.reporting.searching import named
from bayesgp.tables.encoding.cells import try_numbers
from bayesgp.tables.encoding.targets import as_column

MOST_ROWS = 20_000


def spelt_out(X: Any, y: Any, options: Mapping[str, Any]) -> tuple[pd.DataFrame, pd.Series] | None:
    """Each row as often as its weight says, with a weight of 1. None unless the weights are whole and not too many.

    The fit is the same. But a fold that held out a whole cell of such a table would lack all its like, which is not
    how a new row meets the model.
    """
    table, name = named(X), options.get("weights")
    if not isinstance(name, str) or name not in table.columns or len(as_column(y)) != len(table):
        return None
    weights = try_numbers(table[name])
    if not (np.all((weights >= 0) & (weights == np.round(weights))) and 0 < weights.sum() <= MOST_ROWS):
        return None
    rows = np.repeat(np.arange(len(table)), weights.astype(int))
    return table.iloc[rows].assign(**{name: 1}).reset_index(drop=True), as_column(y).iloc[rows].reset_index(drop=True)
