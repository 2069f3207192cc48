"""Views of a fit that suit its response, and the rows' own data that other views show."""

from typing import NamedTuple

import numpy as np

from bayesgp.plots import responses, style
from bayesgp.prediction import quantiles
from bayesgp.prediction.state import FitState
from bayesgp.program import censored
from bayesgp.tables.encoding.rows import RIGHT, SEEN

MOST_ROWS = 512  # that are predicted one by one
NODES = 128  # of the quadrature behind a distribution function
TIMES, BINS = 40, 30  # along a survival curve; and the most bars of a rootogram
THIRDS = ("shortest-lived third", "middle third", "longest-lived third")


class Observed(NamedTuple):
    """The training rows as a figure shows them."""

    y: np.ndarray  # a share, if there are trials
    sides: np.ndarray
    errors: np.ndarray | None
    trials: np.ndarray | None

    @classmethod
    def of(cls, state: FitState) -> "Observed":
        layout = state.program.layout
        columns = (layout.column_of(role) for role in ("error", "trials"))
        errors, trials = (None if j is None else state.encoded[:, j] for j in columns)
        if state.program.likelihood.censored:
            sides, y, _ = censored.ranges(state.program)
            return cls(y, sides, errors, trials)
        y = state.observed if trials is None else state.observed / np.maximum(trials, 1)
        return cls(y, np.zeros(len(y), int), errors, trials)

    def paint(self, ax: style.Axes, x: np.ndarray, rows: np.ndarray | slice = slice(None)) -> None:
        """Some rows, at their places x."""
        responses.observations(ax, x, *(None if each is None else each[rows] for each in self))  # type: ignore[arg-type]


def is_survival(state: FitState) -> bool:
    """Whether y is positive, and censored on the right alone."""
    likelihood = state.program.likelihood
    if likelihood.support != "positive" or not likelihood.censored:
        return False
    return set(np.unique(censored.sides(state.program))) == {SEEN, RIGHT}


def _cdfs(state: FitState, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Shape (values, rows)."""

    def page(pages: list, _: slice) -> np.ndarray:
        cdf = quantiles.predictive_cdf(pages[0], NODES)
        return np.stack([cdf(np.full(len(pages[0].X), value)) for value in values])

    return state.predict(state.encoded[rows]).pages.map(page, 1)


def kaplan_meier(state: FitState, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The times and heights of its steps, shape (2, k), for the rows marked true. It honours weights and entries."""
    layout, X = state.program.layout, state.encoded[rows]
    weights, exits, is_event = layout.weights(X), y[rows], censored.sides(state.program)[rows] == SEEN
    entries = np.full(len(X), -np.inf) if (j := layout.column_of("entry")) is None else X[:, j]
    times, place = np.unique(exits, return_inverse=True)
    entered = np.bincount(np.searchsorted(times, entries, side="right").clip(max=place), weights, len(times))
    at_risk = np.cumsum(entered) - np.r_[0.0, np.cumsum(np.bincount(place, weights))[:-1]]
    hazard = np.bincount(place, weights * is_event) / np.maximum(at_risk, 1e-300)
    return np.c_[[min(0.0, times[0]), 1.0], [times, np.cumprod(1 - np.minimum(hazard, 1.0))]]


def survival(state: FitState, ax: style.Axes) -> style.Axes:
    """The mean survival curve of each third of the rows, by their fitted t, over the Kaplan-Meier estimate."""
    _, y, _ = censored.ranges(state.program)
    t = state.predict(state.encoded).latent.mean.reshape(len(y), -1)[:, 0]
    third = np.searchsorted(np.quantile(t, [1 / 3, 2 / 3]), t)
    times, shown = np.quantile(y, 0.97) * np.linspace(0, 1, TIMES) ** 2, state.program.typical_rows(MOST_ROWS)
    alive, present = 1 - _cdfs(state, shown, times), np.unique(third[shown])
    curves = np.array([alive[:, third[shown] == k].mean(axis=1) for k in present])
    steps = [kaplan_meier(state, y, third == k) for k in present]
    names = THIRDS if curves[0].mean() <= curves[-1].mean() else THIRDS[::-1]  # a larger t may be a larger hazard
    responses.survival(ax, times, curves, steps, [names[k] for k in present] if len(present) > 1 else ["model"])
    return style.finish(ax, state.target.name, "share that survives")


def rootogram(state: FitState, ax: style.Axes) -> style.Axes:
    """How often each count is seen and expected. A bar that ends off the axis is a count that the model gets wrong."""
    rows = state.program.typical_rows(MOST_ROWS)
    y = state.observed[rows]
    low, high = y.min(), np.quantile(y, 0.99, method="higher") + 1
    width = np.ceil((high - low) / BINS)
    edges = np.arange(low, high + width, width)
    expected = np.maximum(np.diff(_cdfs(state, rows, edges - 1).sum(axis=1)), 0.0)
    responses.rootogram(ax, edges, np.histogram(y, edges - 0.5)[0], expected)
    return style.finish(ax, state.target.name, "√ number of rows")
