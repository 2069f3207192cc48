"""A few small classic tables. SOURCES.md, beside this file, credits them."""

from pathlib import Path

import numpy as np
import pandas as pd

from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names

__all__ = ["NAMES", "load"]

_FOLDER = Path(__file__).parent
NAMES = tuple(sorted([*(path.stem for path in _FOLDER.glob("*.csv")), "coal_yearly"]))


def load(name: str) -> pd.DataFrame:
    """A bundled table.

    Args:
        name: one of `NAMES`. "coal_yearly" counts the events of "coal" by year, 1851 to 1962.

    Returns:
        A pandas data frame.

    Raises:
        InputError: there is no table of this name.

    Example:
        >>> from bayesgp import datasets
        >>> crash = datasets.load("mcycle")
        >>> list(crash.columns), len(crash)
        (['times', 'accel'], 133)
    """
    if name not in NAMES:
        raise InputError(f"There is no data set {name!r}. {nearest_names(name, NAMES)}")
    if name == "coal_yearly":
        years = load("coal")["date"].to_numpy().astype(np.int64)
        return pd.DataFrame({"year": np.arange(1851, 1963), "disasters": np.bincount(years - 1851)})
    return pd.read_csv(_FOLDER / f"{name}.csv")
