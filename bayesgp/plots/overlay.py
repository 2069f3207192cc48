"""A cheap fit drawn over a fuller one, along one column."""

import numpy as np

from bayesgp.kernels import Periodic
from bayesgp.kernels.smooths import Autoregressive
from bayesgp.plots import style, views
from bayesgp.plots.response_views import Observed
from bayesgp.prediction.prediction import Prediction, has_mean
from bayesgp.prediction.state import FitState
from bayesgp.prediction.summary import LEVEL
from bayesgp.prediction.terms import Terms

POINTS, COMPONENTS = 96, 64  # along the curve, and of a mixture
STEPS = 200  # the latest values of a series that are drawn
ENDS = [(1 - LEVEL) / 2, (1 + LEVEL) / 2]


def _along(state: FitState, column: str, x: np.ndarray) -> Prediction:
    return views.slice_at(state.thinned(COMPONENTS), {state.inputs.owners.index(column): x})


def _has_quick_terms(state: FitState) -> bool:
    """Whether it has a season or a series, which an even grid would step over."""
    terms = Terms(state.mixture).by_name.values() if state.has_named_parts else ()
    return any(isinstance(leaf, Periodic | Autoregressive) for term in terms for leaf in term.leaves)


def _classes(ax: style.Axes, state: FitState, j: int, x: np.ndarray, both: dict[str, Prediction]) -> str:
    (first, cheap), (second, full) = both.items()
    labels, seen = state.target.labels, state.inputs.axis(j, state.encoded[:, j])
    assert cheap.probs is not None and full.probs is not None
    if len(labels) == 2:
        ends = full.expected.quantile(ENDS)
        ax.fill_between(x, *ends, color=style.colour(0), alpha=0.25, linewidth=0, label=f"{second}: 90% of curves")
        ax.plot(x, full.probs[:, 1], color=style.colour(0), label=style.plain(second))
        ax.plot(x, cheap.probs[:, 1], "--", color=style.colour(1), label=style.plain(first))
        ax.plot(seen, 1.08 * state.observed - 0.04, "|", color=style.INK, alpha=0.5)
        return f"probability that {state.target.name} is {labels[1]}"
    for k, label in enumerate(labels):
        ax.plot(x, full.probs[:, k], color=style.colour(k), label=style.plain(label))
        ax.plot(x, cheap.probs[:, k], "--", color=style.colour(k), linewidth=1)
    ax.plot([], [], "--", color=style.GREY, label=style.plain(first))
    return f"probability of each {state.target.name}"


def _numbers(ax: style.Axes, state: FitState, j: int, x: np.ndarray, both: dict[str, Prediction]) -> str:
    (first, cheap), (second, full) = both.items()
    observed, blue, orange = Observed.of(state), style.colour(0), style.colour(1)
    if observed.trials is None:
        label = style.plain(f"{second}: 90% of rows")
        ax.fill_between(x, *views.ends_of(full, LEVEL), color=blue, alpha=0.13, linewidth=0, label=label)
        low, high = views.ends_of(cheap, LEVEL)
        ax.plot(x, low, ":", x, high, ":", color=orange, linewidth=1.2)[0].set_label(
            style.plain(f"{first}: 90% of rows")
        )
    if has_mean(full):
        label = style.plain(f"{second}: 90% of curves")
        ax.fill_between(x, *full.expected.quantile(ENDS), color=blue, alpha=0.3, linewidth=0, label=label)
    ax.plot(x, views.centre(full)[0], color=blue, label=style.plain(second))
    ax.plot(x, views.centre(cheap)[0], "--", color=orange, label=style.plain(first))
    observed.paint(ax, state.inputs.axis(j, state.encoded[:, j]))
    return views.quantity_name(state)


def plot(states: dict[str, FitState], column: str, ax: style.Axes) -> style.Axes:
    """`states` has the cheap fit and then the fuller one, by name. Other columns are held at typical values."""
    state = list(states.values())[1]
    j = state.inputs.owners.index(column)
    grid = views.span(state.encoded[:, j], POINTS)
    if is_series := _has_quick_terms(state):
        grid = np.unique(state.encoded[:, j])[-STEPS:]
    both, x = {name: _along(each, column, grid) for name, each in states.items()}, state.inputs.axis(j, grid)
    quantity = (_classes if state.target.labels else _numbers)(ax, state, j, x, both)
    style.short_dates(ax.xaxis, x)
    if is_series:
        ax.set_xlim(x[0], x[-1])
    return style.finish(ax, column, quantity)
