"""The figure of `Fit.plot`: which view suits a fit, and the predictions behind it."""

from typing import Any

import numpy as np

from bayesgp.plots import fits, style
from bayesgp.plots.response_views import MOST_ROWS, Observed, is_survival, rootogram, survival
from bayesgp.prediction.prediction import Prediction, has_mean
from bayesgp.prediction.state import FitState
from bayesgp.prediction.summary import LEVEL
from bayesgp.tables.encoding.design import Design
from bayesgp.tables.encoding.rows import ROLES
from bayesgp.utilities.arguments import central_interval
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names
from bayesgp.utilities.runtime import some_rows

COMPONENTS = 128  # of a mixture, which is as many as the eye can use
CURVE, SIDE = 128, 39  # points along a curve, and along each side of a map
NODES = 256  # of the quadrature behind a band


def plot(state: FitState, ax: style.Axes | None, columns: Any, level: float = LEVEL) -> style.Axes:
    """Draw along one or two columns, or else row by row."""
    central_interval(level)
    along = default_columns(state) if columns is None else named_columns(state, columns)
    state, ax = state.thinned(COMPONENTS), style.axes(ax)
    if columns is None and is_survival(state):
        return survival(state, ax)
    if columns is None and not along and state.program.likelihood.support == "counts":
        return rootogram(state, ax)
    return (_by_row, _curve, _map)[len(along)](state, ax, level, *along)


def default_columns(state: FitState) -> list[int]:
    """The columns that vary, if they are one or two numbers or dates; otherwise none."""
    inputs, varying = state.inputs, np.flatnonzero(np.ptp(state.encoded, axis=0)).tolist()
    kinds = {column.name: column.kind for column in inputs.columns}
    varying = [j for j in varying if inputs.owners[j] in kinds]  # the rest are derived from these
    varying = [j for j in varying if j not in dict(state.program.layout.row_data)]
    smooth = all(kinds[inputs.owners[j]] != "category" for j in varying)
    by_level = isinstance(inputs, Design) and inputs.closed
    return varying if smooth and len(varying) <= 2 and not by_level and not state.program.layout.exposures else []


def named_columns(state: FitState, columns: Any) -> list[int]:
    """The encoded positions of one or two columns that a plot can run along."""
    inputs, found = state.inputs, []
    by_key = {key: column for j, column in enumerate(inputs.columns) for key in (j, column.name)}
    for key in [columns] if np.ndim(columns) == 0 else columns:
        if key not in by_key:
            raise InputError(f"X has no column {key!r}. {nearest_names(key, inputs.owners)}")
        found.append(inputs.owners.index(by_key[key].name))
        if by_key[key].kind == "category" or not np.ptp(state.encoded[:, found[-1]]):
            raise InputError(f"Column {key!r} is a category or a constant. Plot along a number or a date that varies.")
    if len(found) > 2 or len(set(found)) < len(found):
        raise InputError(f"A plot takes at most two different columns, and got {columns!r}.")
    return found


def typical_row(state: FitState) -> np.ndarray:
    """An encoded row with each number at its median, and each category at its commonest level."""
    X, inputs, weights = state.encoded, state.inputs, state.program.layout.weights(state.encoded)
    typical = np.quantile(X, [0.5 - 1e-9, 0.5 + 1e-9], axis=0, weights=weights, method="inverted_cdf").mean(axis=0)
    closed = dict(inputs.closed) if isinstance(inputs, Design) else {}
    for column in (column for column in inputs.columns if column.kind == "category" or column.name in closed):
        block = np.array([owner == column.name for owner in inputs.owners])
        levels, place = np.unique(X[:, block], axis=0, return_inverse=True)
        typical[block] = levels[np.bincount(place.ravel(), weights).argmax()]
    for j, role in state.program.layout.row_data:
        typical[j] = typical[j] if role == "exposure" else ROLES[role].stand_in
    return inputs.complete(typical[None])[0] if isinstance(inputs, Design) else typical


def rows_at(state: FitState, values: dict[int, np.ndarray]) -> np.ndarray:
    """Encoded rows where some columns take `values`, and the others are typical."""
    inputs, typical = state.inputs, typical_row(state)
    grid = np.tile(typical, (next(iter(values.values())).size, 1))
    for j, column_values in values.items():
        grid[:, j] = column_values.ravel()
    return inputs.complete(grid) if isinstance(inputs, Design) else grid


def slice_at(state: FitState, values: dict[int, np.ndarray]) -> Prediction:
    """The prediction at those rows."""
    return state.predict(rows_at(state, values))


def span(values: np.ndarray, count: int) -> np.ndarray:
    """The range of the values and a margin, which never takes positive values to 0."""
    margin = 0.03 * np.ptp(values)
    low = max(values.min() - margin, values.min() / 2) if values.min() >= 0 else values.min() - margin
    return np.linspace(low, values.max() + margin, count)


def centre(prediction: Prediction) -> tuple[np.ndarray, str]:
    """The mean of y and the word "mean"; or the median and "median", if a row's mean is infinite or rests on a tail."""
    if has_mean(prediction):
        return prediction.mean, "mean"
    return prediction.quantile(0.5), "median"


def ends_of(prediction: Prediction, level: float) -> np.ndarray:
    """The central interval, shape (2, m), from fewer nodes than `Prediction.quantile` takes."""
    has_cdf = prediction.pages.parts[0].mixture.program.likelihood.has_cdf  # or else each node is only one draw
    return prediction.pages.quantiles([(1 - level) / 2, (1 + level) / 2], NODES if has_cdf else 16 * NODES)


def quantity_name(state: FitState) -> str:
    """That of y, or of its share of the trials."""
    j = state.program.layout.column_of("trials")
    return state.target.name if j is None else f"{state.target.name} / {state.inputs.owners[j]}"


def _curve(state: FitState, ax: style.Axes, level: float, j: int) -> style.Axes:
    inputs, target, seen = state.inputs, state.target, state.encoded[:, j]
    x = span(seen, CURVE)
    prediction, data = slice_at(state, {j: x}), (inputs.axis(j, seen), state.observed)
    if (probs := prediction.probs) is None:
        (middle, name), observed = centre(prediction), Observed.of(state)
        ends = (
            ends_of(prediction, level)
            if observed.trials is None
            else prediction.expected.quantile([(1 - level) / 2, (1 + level) / 2])
        )
        fits.band(ax, inputs.axis(j, x), middle, ends, name, level)
        observed.paint(ax, data[0])
        return style.finish(ax, inputs.names[j], quantity_name(state))
    fits.class_curves(ax, inputs.axis(j, x), probs, data, target.labels)
    return style.finish(ax, inputs.names[j], f"probability of {target.labels[1] if probs.shape[1] == 2 else 'class'}")


def _map(state: FitState, ax: style.Axes, _: float, i: int, j: int) -> style.Axes:
    inputs, target, X, y = state.inputs, state.target, state.mapped, state.observed
    across, up = span(X[:, i], SIDE), span(X[:, j], SIDE)
    prediction = slice_at(state, dict(zip((i, j), np.meshgrid(across, up))))
    grid, data = (inputs.axis(i, across), inputs.axis(j, up)), (inputs.axis(i, X[:, i]), inputs.axis(j, X[:, j]))
    if (probs := prediction.probs) is None:
        middle, name = centre(prediction)
        fits.surface(
            ax, grid, middle.reshape(SIDE, SIDE), data, Observed.of(state).y, f"{name} of {quantity_name(state)}"
        )
    else:
        fits.class_map(ax, grid, probs.reshape(SIDE, SIDE, -1), data, y, target.labels)
    if isinstance(inputs, Design) and i in inputs.longitudes:
        style.as_globe(ax, up)
    return style.finish(ax, inputs.names[i], inputs.names[j])


def _by_row(state: FitState, ax: style.Axes, level: float) -> style.Axes:
    target, X = state.target, state.encoded
    shown = some_rows(len(X), MOST_ROWS)
    prediction, y = state.predict(X[shown]), state.observed[shown]
    if (probs := prediction.probs) is None:
        (middle, name), observed = centre(prediction), Observed.of(state)
        size = 1 if observed.trials is None else np.maximum(observed.trials[shown], 1)
        fits.by_prediction(ax, middle / size, ends_of(prediction, level) / size, level)
        observed.paint(ax, middle / size, shown)
        return style.finish(ax, f"fitted {name}", f"observed {quantity_name(state)}")
    two = probs.shape[1] == 2
    fits.strips(ax, probs[:, 1] if two else probs[np.arange(len(y)), y], y, target.labels)
    event = target.labels[1] if two else "the observed class"
    return style.finish(ax, f"fitted probability of {event}", f"observed {target.name}")
