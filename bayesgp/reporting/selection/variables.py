"""A table's columns as the search sees them, on a sample of its rows."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from bayesgp.tables.encoding.cells import are_dates, check_present, numbers
from bayesgp.tables.encoding.clocks import days

MOST_LEVELS = 12  # of a category that gets a coefficient for each; more levels are drawn from one population
MOST_GROUPS = 150  # in the screen's sample, where each costs a column of the basis
SKEWED = 1.0  # the skewness from which a positive input is also tried on the log scale
TIME = re.compile(r"^t$|(^|[^a-z])(time|timestamp|date|year|quarter|month|week|day|doy|hour|minute|second)s?($|[^a-z])")


@dataclass(frozen=True, eq=False)
class Variable:
    """A column, or its logarithm. `values` are codes from 0 unless it is a number."""

    column: str
    kind: Literal["number", "category", "group"]
    values: np.ndarray
    function: Literal["", "log", "factor"] = ""
    is_date: bool = False
    is_time: bool = False  # whether a season may be sought along it

    @property
    def text(self) -> str:
        """As a formula has it."""
        return f"{self.function}({written(self.column)})" if self.function else written(self.column)

    @property
    def words(self) -> str:
        return f"log {self.column}" if self.function == "log" else self.column

    @property
    def distinct(self) -> int:
        return len(np.unique(self.values))

    @property
    def standard(self) -> np.ndarray:
        """With mean 0 and sd 1."""
        shifted = self.values - self.values[0]
        shifted = shifted / np.abs(shifted).max()
        return (shifted - shifted.mean()) / shifted.std()

    @property
    def indicators(self) -> np.ndarray:
        """Shape (n, levels)."""
        return (self.values[:, None] == np.unique(self.values)).astype(float)


def written(column: str) -> str:
    """A column's name in a formula."""
    return column if re.fullmatch(r"(?![0-9]|\.[0-9]|\.$)[\w.]+", column) else f"`{column}`"


def is_date(cells: pd.Series) -> bool:
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind in "biufm":
        return False
    return cells.dtype.kind == "M" or bool(are_dates(cells).mean() >= 0.5)


def plain_name(column: object) -> str:
    """In lower case, with the words of a name such as startDate apart."""
    return re.sub("([a-z])([A-Z])", r"\1 \2", str(column)).lower()


def is_number(cells: pd.Series) -> bool:
    """Whether a column holds numbers or dates."""
    return cells.dtype.kind in "biufm" or is_date(cells)


def sample(table: pd.DataFrame, group: str | None, most: int, seed: int) -> np.ndarray:
    """Sorted positions of at most `most` rows, which keep to `MOST_GROUPS` groups."""
    rng = np.random.default_rng([seed, 16])
    rows = np.arange(len(table))
    if group is not None:
        codes, levels = pd.factorize(table[group])
        rows = rows[rng.permutation(len(levels))[codes] < MOST_GROUPS]
    return np.sort(rng.permutation(rows)[:most])


def read(table: pd.DataFrame, rows: np.ndarray, group: str | None = None, time: str | None = None) -> list[Variable]:
    """The forms in which each column that varies may enter a model. A group or a time has only one."""
    found = []
    for name, cells in table.items():
        check_present(cells)
        if cells.iloc[rows].nunique() < 2:
            continue
        if name != group and is_number(cells):
            forms = _forms(cells, rows)
            found += [replace(forms[0], is_time=True)] if name == time else forms
            continue
        codes, levels = pd.factorize(cells.iloc[rows])
        is_group = name == group or cells.nunique() > MOST_LEVELS
        if len(levels) <= 2 * MOST_GROUPS and (name == group or cells.nunique() <= 0.9 * len(cells)):
            found.append(Variable(str(name), "group" if is_group else "category", codes))
    return found


def _forms(cells: pd.Series, rows: np.ndarray) -> list[Variable]:
    name = str(cells.name)
    if is_date(cells):
        return [Variable(name, "number", days(cells)[rows], is_date=True, is_time=True)]
    values = numbers(cells)
    forms = [Variable(name, "number", values[rows], is_time=bool(TIME.search(plain_name(name))))]
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if 2 < len(counts) <= MOST_LEVELS and counts.min() >= 10 and (values == np.round(values)).all():
        forms.append(Variable(name, "category", codes[rows], "factor"))
    elif values.min() > 0 and len(counts) > MOST_LEVELS and stats.skew(forms[0].standard) > SKEWED:
        forms.append(Variable(name, "number", np.log(values[rows]), "log"))
    return forms
