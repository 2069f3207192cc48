"""Which rows are left out together: at random, by group, or as the future of the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesgp.fits import Fit
from bayesgp.tables.encoding.cells import are_dates, as_frame, check_present, has_names, numbers
from bayesgp.tables.encoding.clocks import days
from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.utilities.arguments import check_count
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names, quoted

FOLDS = 10


@dataclass(frozen=True, eq=False)
class Split:
    """The rows in folds. Scores within one unit depend on each other, so standard errors are taken over units."""

    scheme: Literal["rows", "groups", "forward"]
    fold: np.ndarray  # in which each row is scored, or -1, shape (n,)
    unit: np.ndarray  # each row's own number, its group's, or its stretch of time's, shape (n,)
    column: str = ""  # of the groups or the times
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of the groups

    def __len__(self) -> int:
        return int(self.fold.max()) + 1

    def rows(self, fold: int) -> np.ndarray:
        """Those that a fold scores."""
        return np.flatnonzero(self.fold == fold)

    def keep(self, fold: int) -> np.ndarray:
        """1 for each row that a fold learns from, and otherwise 0."""
        return (self.fold < fold if self.scheme == "forward" else self.fold != fold).astype(float)

    @property
    def largest(self) -> int:
        """The most rows that a fold scores."""
        return int(np.bincount(self.fold[self.scored]).max())

    @property
    def scored(self) -> np.ndarray:
        """The rows that some fold scores."""
        return np.flatnonzero(self.fold >= 0)

    @property
    def description(self) -> str:
        """Such as "10 folds of rows"."""
        if self.scheme == "forward":
            return f"{len(self)} stretches of {self.column}, each from the earlier rows"
        if self.scheme == "rows":
            return f"{len(self)} folds of rows"
        alone = len(self) == len(self.labels)
        return f"{len(self.labels):,} groups of {self.column}, " + (
            "one at a time" if alone else f"in {len(self)} folds"
        )


def split(
    y: Any, groups: Any = None, forward: Any = None, folds: Any = None, seed: int = 0, most: int = FOLDS
) -> Split:
    """Folds of the rows of an encoded y. `groups` and `forward` hold one value a row, as `folds` may.

    Left out, `folds` is 10; under `groups` it is `most`. There are never more folds than rows, groups or times.
    """
    check_count("seed", seed, least=0)
    n, rng = len(y), np.random.default_rng([seed, 6])
    if groups is not None and forward is not None:
        raise InputError("Give groups or forward, not both: they ask about a new group, and about the future.")
    if np.ndim(folds):
        if groups is not None or forward is not None:
            raise InputError("Beside groups or forward, folds must be a number.")
        return Split("rows", _codes(_cells(folds, "folds", n))[0], np.arange(n))
    if folds is not None:
        check_count("folds", folds, least=2)
    if forward is not None:
        return _forward(_cells(forward, "forward", n), folds or FOLDS)
    if groups is not None:
        return _by_group(_cells(groups, "groups", n), folds or most, rng)
    if n < 2:
        raise InputError("Cross-validation needs at least 2 rows.")
    return Split("rows", _stratified(np.asarray(y), min(folds or FOLDS, n), rng), np.arange(n))


def split_of(fits: Sequence[Fit], groups: Any, forward: Any, folds: Any, seed: int = 0, most: int = FOLDS) -> Split:
    """`split` for fits of the same rows, where `groups` or `forward` may name a column that one of them uses."""
    if isinstance(groups, str):
        groups = _column(fits, groups, "groups")
    if isinstance(forward, str):
        forward = _column(fits, forward, "forward")
    groups, forward, folds = (_of_used_rows(fits[0], each) for each in (groups, forward, folds))
    return split(fits[0].state.observed, groups, forward, folds, seed, most)


def _of_used_rows(fit: Fit, values: Any) -> Any:
    """Values for the rows of the user's table, less those that the fit left out for their gaps."""
    left_out, n = fit.state.inputs.left_out, fit.state.program.shape[0]
    if not any(left_out) or np.shape(values) != (n + sum(map(len, left_out)),):
        return values
    return pd.Series(to_pandas(values, "The column")).iloc[left_out.kept(n)]


def _column(fits: Sequence[Fit], name: str, argument: str) -> pd.Series:
    known = {column.name: fit.state for fit in fits for column in fit.state.inputs.columns}
    if name not in known:
        raise InputError(
            f"{argument}={quoted(name)} is not a column that the model uses. {nearest_names(name, known)} For any "
            f"other, give its values, as in {argument}=table[{name!r}]."
        )
    return pd.Series(known[name].labels(name, known[name].encoded), name=name).infer_objects()


def _cells(values: Any, argument: str, n: int) -> pd.Series:
    values = to_pandas(values, argument)
    if np.ndim(values) != 1 or len(values) != n:
        raise InputError(
            f"{argument} must hold one value for each of the {n:,} rows, and has shape {np.shape(values)}."
        )
    cells = as_frame(values, argument)[0].iloc[:, 0]
    cells = cells.rename(str(cells.name) if has_names(values) else {"forward": "time"}.get(argument, argument))
    check_present(cells)
    return cells


def _codes(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's level, and the levels in order of appearance."""
    codes, levels = pd.factorize(cells)
    if len(levels) < 2:
        raise InputError(f"{quoted(cells.name)} has only one value, so leaving it out leaves no rows.")
    return codes, np.asarray(levels)


def _stratified(y: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each run of `count` rows in the order of y gives one row to each fold."""
    order = np.lexsort((rng.random(len(y)), y))
    runs = rng.permuted(np.tile(np.arange(count), (-(-len(y) // count), 1)), axis=1)
    return runs.ravel()[: len(y)][np.argsort(order)]


def _by_group(cells: pd.Series, count: int, rng: np.random.Generator) -> Split:
    """The largest groups first, each to the fold that has the fewest rows."""
    codes, levels = _codes(cells)
    sizes = np.bincount(codes)
    fold_of, filled = np.arange(len(levels)), np.zeros(count)
    if count < len(levels):
        for group in np.lexsort((rng.random(len(levels)), -sizes)):
            fold_of[group] = filled.argmin()
            filled[fold_of[group]] += sizes[group]
    return Split("groups", fold_of[codes], codes, str(cells.name), levels)


def _forward(cells: pd.Series, count: int) -> Split:
    """The earlier half of the distinct times is never scored, and the later half is cut into equal stretches."""
    is_date = cells.dtype.kind not in "biufm" and are_dates(cells).mean() >= 0.5
    values = days(cells) if is_date else numbers(cells, "forward needs numbers or dates.")
    times, position = np.unique(values, return_inverse=True)
    later = len(times) // 2
    if later < 2:
        raise InputError(f"forward needs at least 4 different times, and {quoted(cells.name)} has {len(times)}.")
    ahead = position - (len(times) - later)
    fold = np.where(ahead < 0, -1, ahead * min(count, later) // later)
    return Split("forward", fold, fold, str(cells.name))
