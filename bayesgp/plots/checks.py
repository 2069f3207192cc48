"""Fits against each other, against held-out rows, and against their own replicates."""

from collections.abc import Mapping

import numpy as np

from bayesgp.plots.style import GREY, INK, MARKERS, Axes, colour, dots, plain


def agreement(ax: Axes, x: np.ndarray, y: np.ndarray, marked: np.ndarray, threshold: float | None = None) -> None:
    """One fit's values against another's, all of one shape. Those `marked` lead to another decision."""
    ax.axline((x.flat[0], x.flat[0]), slope=1, color=GREY, linewidth=0.8)
    if threshold is not None:
        ax.axvline(threshold, color=GREY, linewidth=0.6, linestyle=":")
        ax.axhline(threshold, color=GREY, linewidth=0.6, linestyle=":")
    dots(ax, x[~marked], y[~marked], color=colour(0), alpha=0.7)
    if marked.any():
        dots(ax, x[marked], y[marked], color=colour(1), marker="D", label="decision changes")


def ratios(ax: Axes, x: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
    """Named ratios at each x, about the line at 1."""
    ax.axhline(1, color=GREY, linewidth=0.8)
    for k, (name, each) in enumerate(values.items()):
        dots(ax, x, each, color=colour(k + 1), marker=MARKERS[k % len(MARKERS)], alpha=0.7, label=plain(name))


def reliability(ax: Axes, probs: np.ndarray, happened: np.ndarray, label: str, tint: str) -> None:
    """How often events happen against their forecast probability, in five bins, with Wilson's 68% intervals.

    A bin with more rows has a larger dot.
    """
    bins = np.minimum((probs.ravel() * 5).astype(int), 4)
    n = np.bincount(bins)
    forecast, share = (np.bincount(bins, values.ravel())[n > 0] / n[n > 0] for values in (probs, happened))
    n = n[n > 0]
    centre, half = (n * share + 0.5) / (n + 1), np.sqrt(n * share * (1 - share) + 0.25) / (n + 1)
    ax.vlines(forecast, centre - half, centre + half, color=tint, alpha=0.4)
    ax.scatter(
        forecast, share, s=8 + 70 * np.sqrt(n / n.sum()), color=tint, alpha=0.8, linewidths=0, label=plain(label)
    )


def coverage(ax: Axes, levels: np.ndarray, covered: np.ndarray, label: str, tint: str) -> None:
    """The share of rows inside central intervals, against their nominal level."""
    ax.plot(levels, covered, color=tint, linewidth=1.4, label=plain(label))


def diagonal(ax: Axes, rows: int | None = None) -> None:
    """The line of perfect calibration; with `rows`, also two binomial standard errors about it."""
    levels = np.linspace(0, 1, 51)
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    if rows:
        error = 2 * np.sqrt(levels * (1 - levels) / rows)
        ax.fill_between(levels, levels - error, levels + error, color=GREY, alpha=0.2, linewidth=0)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def marked_density(ax: Axes, values: np.ndarray, weights: np.ndarray, marks: Mapping[str, float]) -> None:
    """A histogram of weighted draws, on a log scale if they span a wide range, with named point estimates."""
    from matplotlib.ticker import LogLocator, NullFormatter

    ends = np.quantile(values, [0.002, 0.998], weights=weights, method="inverted_cdf")
    low, high = min([ends[0], *marks.values()]), max([ends[1], *marks.values()])
    wide = low > 0 and high > 8 * low
    edges = np.geomspace(low, high, 31) if wide else np.histogram_bin_edges([low, high], 30)
    ax.stairs(np.histogram(values, edges, weights=weights)[0], edges, fill=True, color=colour(0), alpha=0.45)
    for k, (name, value) in enumerate(marks.items()):
        ax.axvline(value, color=colour(k + 1), linewidth=1.6, linestyle="--" if k else "-", label=plain(name))
    if wide:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1.0, 3.0) if high < 1000 * low else (1.0,)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def rank_bars(ax: Axes, ranks: np.ndarray) -> None:
    """A histogram of each chain's ranks, shape (chains, draws). Chains that mix are all flat. Vehtari et al. (2021)."""
    edges = np.linspace(0, 1, 21)
    heights = np.array([np.histogram(chain, edges, density=True)[0] for chain in ranks])
    step = 1.1 * heights.max()
    for k, own in enumerate(heights):
        ax.stairs(k * step + own, edges, baseline=k * step, fill=True, color=colour(k), alpha=0.7)
        ax.axhline(k * step + 1, color=INK, linewidth=0.6, linestyle="--")
    ax.set_yticks(step * np.arange(len(ranks)) + 0.5, np.arange(len(ranks)) + 1)


def replicated_distribution(ax: Axes, y: np.ndarray, replicates: np.ndarray) -> None:
    """The distribution function of y, shape (n,), within the 90% band of its replicates, shape (S, n)."""
    ranks = np.unique(np.linspace(0, len(y) - 1, 200).astype(int))
    share = (ranks + 0.5) / len(y)
    ends = np.quantile(np.sort(replicates, axis=1)[:, ranks], [0.05, 0.95], axis=0)
    ax.fill_betweenx(share, *ends, color=colour(0), alpha=0.3, linewidth=0, label="90% of replicates")
    ax.plot(np.sort(y)[ranks], share, color=INK, linewidth=1.2, label="observed")


def replicated_counts(ax: Axes, counts: np.ndarray, replicates: np.ndarray) -> None:
    """A count for each class, shape (k,), on the 90% range of its replicates, shape (S, k)."""
    rows = np.arange(len(counts))
    ends = np.quantile(replicates, [0.05, 0.95], axis=0)
    ax.hlines(rows, *ends, color=colour(0), alpha=0.4, linewidth=8, label="90% of replicates")
    ax.plot(counts, rows, "o", color=INK, label="observed")
    ax.margins(x=0.2)
