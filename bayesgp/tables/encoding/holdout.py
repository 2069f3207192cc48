"""What kind of target a column is, and which rows to hold out."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.cells import check_present, numbers
from bayesgp.tables.encoding.targets import as_column
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import quoted


def guess_kind(y: Any) -> Literal["binary", "classes", "count", "real"]:
    """A guess, to be shown to the user: whole numbers can be labels, counts or measurements.

    Two values are "binary" and text is "classes". So are up to ten whole numbers, if none is rare: each has five rows
    and a quarter of an even share. Other whole numbers are a "count" if the least is 0 to 5 and the median at most 50.
    """
    cells = as_column(y)
    check_present(cells)
    if cells.dtype.kind == "M":
        raise InputError(f"Column {quoted(cells.name)} holds dates, which cannot be the target.")
    if cells.nunique() == 2:
        return "binary"
    if isinstance(cells.dtype, pd.CategoricalDtype) or any(isinstance(cell, str | bool) for cell in cells):
        return "classes"
    values = numbers(cells)
    if (values != np.round(values)).any():
        return "real"
    times = np.unique(values, return_counts=True)[1]
    if 2 < len(times) <= 10 and times.min() >= max(5, times.mean() / 4):
        return "classes"
    return "count" if 0 <= values.min() <= 5 and np.median(values) <= 50 else "real"


def split(y: Any, share: float, seed: int, X: pd.DataFrame | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Sorted positions of the training rows and of the held-out rows, which are about `share` of all.

    Each class gives its share and keeps at least one row in training. Numbers are held out evenly over their ranks.
    Each level of a categorical column of `X` keeps a row in training too, since a fit cannot predict an unseen one.
    """
    if not 0 <= share < 1:
        raise InputError(f"The held-out share must be at least 0 and below 1, not {share}.")
    if seed < 0:
        raise InputError(f"The seed must not be negative, but is {seed}.")
    cells = as_column(y)
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(cells))
    held = np.zeros(len(cells), dtype=bool)
    if guess_kind(cells) in ("binary", "classes"):
        codes = pd.factorize(cells)[0][order]
        for code, size in enumerate(np.bincount(codes)):
            held[order[codes == code][: min(round(share * size), size - 1)]] = True
    elif size := min(round(share * len(cells)), len(cells) - 1):
        ranked = order[np.argsort(numbers(cells)[order], kind="stable")]
        edges = np.arange(size + 1) * len(cells) // size
        held[ranked[rng.integers(edges[:-1], edges[1:])]] = True
    if X is not None:
        for _, column in X.select_dtypes("category").items():
            unseen = ~column.isin(column[~held])
            held[(unseen & ~column.duplicated()).to_numpy()] = False
    if share and not held.any():
        raise InputError(f"{len(cells)} rows are too few to hold out a share of {share}. Give test rows with --test.")
    return np.flatnonzero(~held), np.flatnonzero(held)
