"""Figures that suit one kind of response: survival times, counts, and rows with their own data."""

from collections.abc import Sequence

import numpy as np

from bayesgp.plots.style import GREY, INK, Axes, colour, dots, plain

MARKS = {-1: ("v", "known only to be lower"), 1: ("^", "known only to be higher"), 2: ("|", "known only as a range")}


def survival(
    ax: Axes, times: np.ndarray, curves: np.ndarray, steps: Sequence[np.ndarray], names: Sequence[str]
) -> None:
    """The model's curve for each set of rows, shape (sets, times), over its Kaplan-Meier steps, each (2, k)."""
    for k, (curve, step, name) in enumerate(zip(curves, steps, names)):
        ax.step(*step, where="post", color=colour(k), linewidth=0.8, alpha=0.7)
        ax.plot(times, curve, color=colour(k), linewidth=1.8, label=plain(name))
    ax.plot([], [], color=GREY, linewidth=0.8, label="Kaplan-Meier")
    ax.set(xlim=(0, times[-1]), ylim=(0, 1.02))


def rootogram(ax: Axes, edges: np.ndarray, observed: np.ndarray, expected: np.ndarray) -> None:
    """Bars of √observed that hang from √expected, for counts in [edges[k], edges[k + 1]). Kleiber & Zeileis (2016)."""
    middles, tops, lengths = (edges[:-1] + edges[1:] - 1) / 2, np.sqrt(expected), np.sqrt(observed)
    ax.bar(middles, lengths, 0.85 * np.diff(edges), tops - lengths, color=colour(0), alpha=0.35, label="observed")
    ax.plot(middles, tops, ".-", color=colour(1), label="expected")
    ax.axhline(0, color=INK, linewidth=0.8)
    ax.xaxis.get_major_locator().set_params(integer=True)


def observations(
    ax: Axes, x: np.ndarray, y: np.ndarray, sides: np.ndarray, errors: np.ndarray | None, trials: np.ndarray | None
) -> None:
    """Rows with their error bars, sized by their trials, and marked by the side on which they are censored."""
    seen = sides == 0
    if errors is not None:
        ax.vlines(x, y - errors, y + errors, color=INK, alpha=0.35, linewidth=0.8, label="± standard error")
    if trials is None:
        dots(ax, x[seen], y[seen], color=INK, alpha=0.7)
    else:
        dots(ax, x, y, color=INK, alpha=0.5, s=3 + 50 * trials / trials.max(), label="area shows the trials")
    for side, (marker, words) in MARKS.items():
        if (rows := sides == side).any():
            dots(ax, x[rows], y[rows], color=colour(1), marker=marker, linewidths=float(side == 2), label=words)
