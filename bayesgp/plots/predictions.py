"""The figure of `plot_predictions`: E[y | t] along one column, with its band, over the data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp.likelihoods.undoing import undo
from bayesgp.plots import responses, style
from bayesgp.plots.response_views import Observed, kaplan_meier
from bayesgp.plots.views import quantity_name, typical_row
from bayesgp.prediction import scenarios
from bayesgp.prediction.averages import Quantity, Setting, averages, statistics
from bayesgp.prediction.scenarios import Rows
from bayesgp.prediction.state import FitState
from bayesgp.tables.encoding import Column
from bayesgp.tables.encoding.cells import text
from bayesgp.tables.encoding.rows import RIGHT, SEEN
from bayesgp.utilities.arguments import central_interval
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import quoted

POINTS, TIMES = 100, 60  # along a curve, and along a survival curve
MOST_CURVES, MOST_LEVELS = 20, 40  # of `by`, and along the axis
FEW_VALUES = 5  # of a number in `by`, up to which each gets a curve
MOST_DOTS = 5000


class Split(NamedTuple):
    """The values of a column that get a curve or a place each, and the nearest of them to each training row."""

    values: list[Any]
    place: np.ndarray

    @classmethod
    def of(cls, state: FitState, column: Column, most: int) -> "Split":
        """A number of many values is shown at the middles of its thirds."""
        values, cells = scenarios.levels_of(state, column), scenarios.labels_of(state, column, state.encoded)
        if len(values) > FEW_VALUES and not scenarios.has_levels(state, column):
            values = cells.quantile([1 / 6, 1 / 2, 5 / 6], interpolation="nearest").drop_duplicates().tolist()
            return cls(values, np.argmin([(cells - value).abs() for value in values], axis=0))
        if len(values) > most:
            raise InputError(f"{quoted(column.name)} has {len(values):,} levels, and a plot can show {most}.")
        return cls(values, pd.Index(values).get_indexer(cells))


def _bands(
    fits: Sequence[Rows],
    cases: list[dict[str, Any]],
    along: tuple[str, np.ndarray] | None,
    quantity: Quantity,
    level: float,
) -> np.ndarray:
    """The lower end, the mean and the upper end, shape (3, cases, points along a column, the quantity's columns)."""
    found = []
    for weight, state, kept, _ in fits:
        blocks = []
        for case in cases:
            X = np.tile(typical_row(state), (1 if along is None else len(along[1]), 1))
            for name, value in case.items():
                X = scenarios.with_value(state, X, name, value)
            if along is not None and scenarios.column_of(state, along[0]):
                X = state.inputs.changed(X, pd.Series(along[1], name=along[0]), along[1][:, None])
            blocks.append(X)
        X = np.concatenate(blocks)
        found.append(averages(weight, state, kept, [Setting(X)], sparse.eye_array(len(X), format="csr"), quantity))
    columns, (low, _, high) = statistics(found, level), central_interval(level)
    return np.stack([columns[name].reshape(len(cases), len(blocks[0]), -1) for name in (low, "mean", high)])


def _names(state: FitState, by: Column | None, split: Split, quantity: Quantity) -> list[str]:
    """One for each value of `by` and each of the quantity's columns."""
    first = (
        [""]
        if by is None
        else [
            f"{by.name} = {value:.4g}" if isinstance(value, float) else f"{by.name} = {text(value)}"
            for value in split.values
        ]
    )
    columns = quantity.columns(state.target)
    second = (
        [""] if columns is None else [f"at {each:g}" if quantity.at is not None else text(each) for each in columns]
    )
    return [", ".join(filter(None, (a, b))) for a in first for b in second]


def _y_label(state: FitState, quantity: Quantity) -> str:
    if quantity.at is not None:
        return "share that survives" + ("" if np.ndim(quantity.at) else f" beyond {quantity.at:g}")
    if labels := state.target.labels:
        return f"probability that {state.target.name} is {labels[1]}" if len(labels) == 2 else "probability"
    return state.response[0] if quantity.back_transform else quantity_name(state)


def _observed(state: FitState, quantity: Quantity) -> Observed:
    """The training rows on the scale of the curves: at the typical exposure, and perhaps before their transform."""
    observed, function = Observed.of(state), state.response[1] * quantity.back_transform
    for j in state.program.layout.exposures:
        observed = observed._replace(y=observed.y * typical_row(state)[j] / state.encoded[:, j])
    return observed._replace(y=np.asarray(undo(function, observed.y)), errors=None) if function else observed


def _data(ax: style.Axes, state: FitState, x: np.ndarray, split: Split, quantity: Quantity) -> None:
    """Dots in the colour of their curve. Where y is not on the scale of the curves, marks along the foot stand in."""
    rows = np.unique(state.program.typical_rows(MOST_DOTS))
    count, foot = len(state.target.labels), ax.get_xaxis_transform()
    if quantity.at is not None or count > 2:
        tints = state.observed[rows] + count * split.place[rows] if count else np.size(quantity.at) * split.place[rows]
        heights = 0.015 + 0.02 * (state.observed[rows] if count else np.zeros(len(rows)))
        ax.scatter(
            x[rows],
            heights,
            s=30,
            c=[style.colour(k) for k in tints],
            marker="|",
            alpha=0.5,
            linewidths=0.8,
            transform=foot,
        )
        return
    observed = _observed(state, quantity)
    y = observed.y + (np.random.default_rng(0).uniform(-0.02, 0.02, len(x)) if count else 0.0)
    for k in range(len(split.values)):
        own, tint = rows[split.place[rows] == k], style.colour(k) if len(split.values) > 1 else style.INK
        for side, (marker, _) in ({SEEN: ("o", "")} | responses.MARKS).items():
            if len(shown := own[observed.sides[own] == side]):
                size = min(18.0, max(3.0, 250 / len(rows) ** 0.55))
                style.dots(
                    ax,
                    x[shown],
                    y[shown],
                    s=size,
                    color=tint,
                    marker=marker,
                    alpha=0.45,
                    linewidths=float(marker == "|"),
                    zorder=1,
                )


def _curves(ax: style.Axes, x: np.ndarray, bands: np.ndarray, names: Sequence[str]) -> None:
    for k, (name, (low, mean, high)) in enumerate(zip(names, bands.transpose(1, 3, 0, 2).reshape(-1, 3, len(x)))):
        ax.fill_between(x, low, high, color=style.colour(k), alpha=0.2 if len(names) < 4 else 0.1, linewidth=0)
        ax.plot(x, mean, color=style.colour(k), label=style.plain(name) or None)
    style.short_dates(ax.xaxis, x)


def _survival(
    fits: Sequence[Rows],
    ax: style.Axes,
    cases: list[dict[str, Any]],
    names: list[str],
    split: Split,
    back: bool,
    level: float,
) -> style.Axes:
    """The share that survives, along y itself."""
    state = fits[0].state
    observed = _observed(state, Quantity(None, back))
    y = observed.y[np.isfinite(observed.y)]
    start = 0.0 if back or state.program.likelihood.support != "real" else y.min()
    times = np.linspace(start, y.max(), TIMES)
    _curves(ax, times, _bands(fits, cases, None, Quantity(times, back), level).swapaxes(2, 3), names)
    if np.isin(observed.sides, (SEEN, RIGHT)).all():
        for k in range(len(cases)):
            steps = kaplan_meier(state, observed.y, split.place == k)
            ax.step(*steps, where="post", color=style.colour(k), linewidth=0.8, alpha=0.7)
        ax.plot([], [], color=style.GREY, linewidth=0.8, label="Kaplan-Meier, unadjusted")
    ax.set(xlim=(times[0], times[-1]), ylim=(0, 1.02))
    return style.finish(ax, state.response[0] if back else state.target.name, "share that survives")


def plot(
    fits: Sequence[Rows], name: str | int, by: str | int | None, quantity: Quantity, level: float, ax: style.Axes | None
) -> style.Axes:
    """Along a number or a date, across the levels of a category, or along y."""
    central_interval(level)
    is_y = name in (fits[0].state.response[0], fits[0].state.target.name) and fits[0].state.target.kind == "real"
    source, column = (fits[0], None) if is_y else scenarios.first_with(fits, name)
    state = source.state
    grouping, split = None, Split([None], np.zeros(len(state.encoded), int))
    if by is not None:
        source, grouping = scenarios.first_with(sorted(fits, key=lambda rows: rows.state is not state), by)
        split = Split.of(source.state, grouping, MOST_CURVES)
        if column is not None and grouping.name == column.name:
            raise InputError(f"by must be another column than {quoted(column.name)}.")
    cases = [{} if grouping is None else {grouping.name: value} for value in split.values]
    if column is None:
        back = quantity.back_transform or name != state.target.name
        return _survival(fits, style.axes(ax), cases, _names(state, grouping, split, Quantity()), split, back, level)

    names = _names(state, grouping, split, quantity)
    if scenarios.has_levels(state, column):
        levels = Split.of(state, column, MOST_LEVELS)
        cells = [case | {column.name: value} for case in cases for value in levels.values]
        bands = _bands(fits, cells, None, quantity, level).reshape(3, len(cases), len(levels.values), -1)
        dodge, ax = 0.7 * ((np.arange(len(names)) + 0.5) / len(names) - 0.5), style.axes(ax)
        for k, (low, mean, high) in enumerate(bands.transpose(1, 3, 0, 2).reshape(len(names), 3, -1)):
            places = np.arange(len(mean)) + dodge[k]
            ax.vlines(places, low, high, color=style.colour(k), linewidth=2.5)
            ax.plot(
                places,
                mean,
                "o",
                color=style.colour(k),
                markeredgecolor="white",
                markersize=8,
                label=style.plain(names[k]) or None,
            )
        centres = dodge.reshape(len(cases), -1).mean(axis=1)[split.place]
        x = levels.place + centres + np.random.default_rng(1).uniform(-0.25, 0.25, len(centres)) / len(cases)
        ax.set_xticks(
            range(len(levels.values)),
            [style.plain(text(value), 16) for value in levels.values],
            rotation=90 * (len(levels.values) > 8),
        )
    else:
        j = state.inputs.owners.index(column.name)
        grid = np.linspace(state.encoded[:, j].min(), state.encoded[:, j].max(), POINTS * (1 + 4 * (len(cases) == 1)))
        bands, ax = _bands(fits, cases, (column.name, grid), quantity, level), style.axes(ax)
        _curves(ax, state.inputs.axis(j, grid), bands, names)
        x = state.inputs.axis(j, state.encoded[:, j])
    _data(ax, state, x, split, quantity)
    return style.finish(ax, column.name, _y_label(state, quantity))
