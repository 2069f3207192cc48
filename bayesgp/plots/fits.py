"""A fitted model beside its data."""

from collections.abc import Sequence

import numpy as np

from bayesgp.plots.style import GREY, INK, MARKERS, Axes, colour, dots, name_rows, plain, short_dates

Points = tuple[np.ndarray, np.ndarray]


def band(ax: Axes, x: np.ndarray, centre: np.ndarray, ends: np.ndarray, label: str, level: float = 0.9) -> None:
    """A curve, shape (m,), within its band, shape (2, m)."""
    ax.fill_between(x, *ends, color=colour(0), alpha=0.2, linewidth=0, label=f"{100 * level:g}% interval")
    ax.plot(x, centre, color=colour(0), label=label)
    short_dates(ax.xaxis, x)


def class_curves(ax: Axes, x: np.ndarray, probs: np.ndarray, data: Points, classes: Sequence[object]) -> None:
    """Each class's probability, shape (m, classes), with a rug of the rows of each class. `data` is x and class."""
    two = len(classes) == 2
    for k, name in enumerate(classes):
        if k or not two:
            ax.plot(x, probs[:, k], color=colour(k), label=None if two else plain(name))
        rows = data[0][data[1] == k]
        height = 1.08 * k - 0.04 if two else -0.04 * (k + 1)
        ax.plot(rows, np.full(len(rows), height), "|", color=colour(k), label=plain(name) if two else None)
    ax.set_yticks(np.linspace(0, 1, 5))
    short_dates(ax.xaxis, x)


def surface(ax: Axes, grid: Points, values: np.ndarray, data: Points, y: np.ndarray, label: str) -> None:
    """A map of values, shape (len(grid[1]), len(grid[0])), with the data on the same colour scale."""
    scale = {"vmin": min(y.min(), values.min()), "vmax": max(y.max(), values.max()), "cmap": "viridis"}
    image = ax.pcolormesh(*grid, values, shading="gouraud", rasterized=True, **scale)
    dots(ax, *data, c=y, edgecolors="white", linewidths=0.4, **scale)
    ax.figure.colorbar(image, ax=ax, label=plain(label))
    _date_axes(ax, grid)


def class_map(
    ax: Axes, grid: Points, probs: np.ndarray, data: Points, y: np.ndarray, classes: Sequence[object]
) -> None:
    """A map of probabilities, shape (rows, columns, classes): the likeliest class's colour, paler where unsure."""
    from matplotlib.colors import LinearSegmentedColormap, to_rgba_array

    count = len(classes)
    tints = 0.55 * to_rgba_array([colour(k) for k in range(count)]) + 0.45
    if count == 2:
        scale = LinearSegmentedColormap.from_list("classes", [tints[0], "white", tints[1]])
        image = ax.pcolormesh(*grid, probs[..., 1], shading="gouraud", cmap=scale, vmin=0, vmax=1, rasterized=True)
        ax.figure.colorbar(image, ax=ax, label=plain(f"probability of {classes[1]}"))
        ax.contour(*grid, probs[..., 1], [0.1, 0.5, 0.9], colors=INK, linewidths=[0.4, 1.0, 0.4])
    else:
        sure = (probs.max(axis=2, keepdims=True) - 1 / count) / (1 - 1 / count)
        pixels = np.clip(1 + sure * (tints[probs.argmax(axis=2)] - 1), 0, 1)
        ax.pcolormesh(*grid, pixels, shading="nearest", rasterized=True)
    for k, name in enumerate(classes):
        marker = MARKERS[k % len(MARKERS)]
        dots(ax, data[0][y == k], data[1][y == k], color=colour(k), marker=marker, s=14, label=plain(name))
    _date_axes(ax, grid)


def _date_axes(ax: Axes, grid: Points) -> None:
    short_dates(ax.xaxis, grid[0])
    short_dates(ax.yaxis, grid[1])


def by_prediction(ax: Axes, centre: np.ndarray, ends: np.ndarray, level: float) -> None:
    """At each row's prediction, shape (n,), the interval about it, shape (2, n)."""
    ax.vlines(
        centre, *ends, color=colour(0), alpha=0.2, rasterized=len(centre) > 400, label=f"{100 * level:g}% interval"
    )
    ax.axline((centre[0], centre[0]), slope=1, color=GREY, linewidth=0.8)


def strips(ax: Axes, values: np.ndarray, y: np.ndarray, classes: Sequence[object]) -> None:
    """A probability for each row, in one strip for each observed class."""
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(y))
    dots(ax, values, y + jitter, color=[colour(k) for k in y], alpha=0.7)
    ax.set_xlim(-0.02, 1.02)
    name_rows(ax, classes)


def ranking(ax: Axes, names: Sequence[object], values: np.ndarray, ends: np.ndarray | None = None) -> None:
    """One named dot a row, with its interval if `ends`, shape (2, k), is given."""
    rows = np.arange(len(names))
    if ends is None:
        ax.hlines(rows, 0, values, color=GREY, linewidth=0.8)
    else:
        ax.hlines(rows, *ends, color=colour(0), alpha=0.5, linewidth=3)
    ax.plot(values, rows, "o", color=colour(0))
    ax.set_xlim(left=0)
    name_rows(ax, names)
