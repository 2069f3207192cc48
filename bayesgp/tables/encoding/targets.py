"""y as the numbers that a program sees, and the user's labels for them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.cells import as_frame, check_present, has_names, numbers, text, try_numbers
from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.tables.encoding.levels import warn_of_misspellings
from bayesgp.tables.encoding.matching import Levels
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, nearest_names, quoted, refuse

KINDS = ("real", "count", "binary", "signs", "classes", "ordinal")
MAX_CLASSES = 50

Label = bool | int | float | str


@dataclass(frozen=True)
class Target:
    """How y becomes numbers. `labels` holds the classes as plain Python values, and is empty for real y and counts."""

    kind: str
    name: str = "y"
    labels: tuple[Label, ...] = ()
    may_be_open: bool = False  # whether y is where an interval starts, and so may be minus infinity

    @classmethod
    def learn(cls, y: Any, kind: str, count: int | None = None, may_be_open: bool = False) -> Target:
        """Check y against one of `KINDS` and find its classes.

        `count` is the number of classes that the model has. With it, labels from 0 to count - 1 need not all occur.
        """
        if kind not in KINDS:
            raise InputError(f"There is no kind of target {kind!r}. {nearest_names(kind, KINDS)}")
        cells = as_column(y)
        labels = () if kind in ("real", "count") else _classes(cells, kind, count)
        target = cls(kind, cells.name, labels, may_be_open)
        target.encode(cells)
        return target

    @property
    def classes(self) -> np.ndarray | None:
        """The user's labels, in a Categorical's order or else sorted."""
        return np.array(self.labels) if self.labels else None

    @property
    def codes(self) -> np.ndarray | None:
        """What the program sees for each class."""
        if self.kind == "signs":
            return np.array([-1.0, 1.0])
        return np.arange(len(self.labels), dtype=np.int64) if self.labels else None

    def encode(self, y: Any) -> np.ndarray:
        """A fresh array of shape (n,): the codes of classes, otherwise float64."""
        if (codes := self.codes) is not None:
            return codes[self.index(y)]
        cells = as_column(y, self.name)
        if self.may_be_open and (is_open := try_numbers(cells) == -np.inf).any():
            return np.where(is_open, -np.inf, self.encode(cells.mask(is_open, 0.0)))
        values = numbers(cells, "Labels need a classifier, such as models.probit or models.softmax.")
        if self.kind == "count":
            refuse(cells, values < 0, "has negative counts")
            refuse(cells, values != np.round(values), "has fractional counts", "Counts are whole numbers.")
        return values.copy()

    def index(self, y: Any) -> np.ndarray:
        """The position of each label in `classes`."""
        if not self.labels:
            raise InputError(f"Column {quoted(self.name)} is a {self.kind} target, which has no classes.")
        cells = as_column(y, self.name)
        check_present(cells)
        words, known = [text(cell) for cell in cells], [text(label) for label in self.labels]
        place = {word: known.index(each[0]) for word, each in Levels(known).candidates(words).items() if len(each) == 1}
        found = np.array([place.get(word, -1) for word in words], dtype=np.int64)
        refuse(cells, found < 0, "has a label that the fit did not see", f"Its classes are {listed(self.labels)}.")
        return found

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {"kind": self.kind, "name": self.name, "classes": list(self.labels), "open": self.may_be_open}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Target:
        """The inverse of `to_dict`."""
        return cls(saved["kind"], saved["name"], tuple(saved["classes"]), saved.get("open", False))


def as_column(y: Any, name: str = "y") -> pd.Series:
    """y as a Series, under its own name if it has one."""
    y = to_pandas(y, "y")
    frame, _ = as_frame(y, "y")
    if frame.shape[1] != 1:
        raise InputError(f"y must be one column, but its shape is {frame.shape}.")
    cells = frame.iloc[:, 0]
    return cells.rename(str(cells.name) if has_names(y) else name)


def _labels(cells: pd.Series) -> list[Any]:
    """The distinct labels as Python values of one type, sorted."""
    check_present(cells)
    is_text = np.array([isinstance(cell, str) for cell in cells])
    if is_text.all():
        return sorted(set(map(str, cells)))
    refuse(cells, is_text if is_text.mean() <= 0.5 else ~is_text, "mixes text with other labels")
    values = np.array(cells.tolist())
    if values.dtype.kind not in "biuf":
        raise InputError(f"The labels in {quoted(cells.name)} must be numbers, booleans or text.")
    refuse(cells, np.isinf(values), "has infinite values")
    return np.unique(values).tolist()


def _classes(cells: pd.Series, kind: str, count: int | None) -> tuple[Label, ...]:
    declared = isinstance(cells.dtype, pd.CategoricalDtype)
    if declared and isinstance(cells.cat.categories, pd.IntervalIndex):  # as pandas.cut makes them
        cells = cells.cat.rename_categories(text)
    labels = _labels(cells)
    if declared:
        labels.sort(key=cells.cat.categories.tolist().index)
    name = quoted(cells.name)
    if kind == "ordinal" and declared and cells.cat.ordered:
        labels = cells.cat.categories.tolist()
    elif kind == "ordinal" and isinstance(labels[0], str):
        raise InputError(
            f"Column {name} is text, which has no order. Give numbers, or pandas.Categorical(y, levels, ordered=True)."
        )
    elif count is not None and len(labels) < count and all(label in range(count) for label in labels):
        labels = list(map(float if isinstance(labels[0], float) else int, range(count)))
    if len(labels) == 1:
        raise InputError(f"Column {name} has only one class, {listed(labels)}. A classifier needs at least two.")
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"Column {name} has {len(labels):,} classes; the limit is {MAX_CLASSES}. "
            "If it is a measurement, use a regression model such as models.gaussian."
        )
    if isinstance(labels[0], str) and not declared:
        warn_of_misspellings(cells.name, cells, "give y the dtype 'category'")
    found = f"Column {name} has {len(labels)} classes ({listed(labels, 6)})"
    if kind in ("binary", "signs") and len(labels) > 2:
        raise InputError(f"{found}, but this model takes two. Use models.softmax.")
    if count is not None and len(labels) != count:
        raise InputError(f"{found}, but the model has {count}.")
    return tuple(labels)
