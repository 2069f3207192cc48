"""CSV files whose text stays text in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from bayesgp.utilities.outputs import atomic


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """Write UTF-8 CSV without the index. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.rename(columns=_as_text)
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            safe.isetitem(j, frame.iloc[:, j].astype(object).map(_as_text))
    with atomic(path) as temporary:
        safe.to_csv(temporary, index=False, compression=None)


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"-\d+(\.\d+)?", cell):
        return "'" + cell
    return cell
