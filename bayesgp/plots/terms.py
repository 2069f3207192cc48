"""One panel for one term of a model. A band is its lower end, centre and upper end, stacked along the first axis."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesgp.plots.style import GREY, INK, Axes, colour, dots, name_rows, plain, short_dates

MOST_NAMED = 40  # rows of a forest that are labelled
MOST_MARKS = 1000  # in a rug
MOST_BANDS = 10  # curves that each get a colour and a band


def curves(ax: Axes, x: np.ndarray, bands: Mapping[str, np.ndarray], seen: np.ndarray) -> None:
    """Each named curve within its band, shape (3, m), over a rug of the values `seen`. Many curves go without bands."""
    ax.axhline(0.0, color=GREY, linewidth=0.6, zorder=0)
    for k, (name, (low, centre, high)) in enumerate(bands.items()):
        if len(bands) > MOST_BANDS:
            ax.plot(x, centre, color=colour(0), alpha=0.5, linewidth=0.9)
            continue
        ax.fill_between(x, low, high, color=colour(k), alpha=0.25 if len(bands) == 1 else 0.12, linewidth=0)
        ax.plot(x, centre, color=colour(k), label=plain(name, 24) if name else None)
    rug(ax, seen)
    short_dates(ax.xaxis, x)


def rug(ax: Axes, seen: np.ndarray) -> None:
    """A short mark at the foot of the axes for each distinct value."""
    distinct = np.unique(seen)
    marks = distinct[:: -(-len(distinct) // MOST_MARKS)]
    ax.plot(marks, np.zeros(len(marks)), "|", color=INK, alpha=0.4, markersize=9, transform=ax.get_xaxis_transform())


def calendar(ax: Axes, days: float) -> None:
    """Label the dates of one cycle of this length by month, day, weekday or hour, without their year."""
    from matplotlib import dates

    if abs(days - 365.25) < 1:
        ax.xaxis.set_major_locator(dates.MonthLocator(range(1, 13, 2)))
        ax.xaxis.set_major_formatter(dates.DateFormatter("%b"))
    elif days == 31:
        ax.xaxis.set_major_locator(dates.DayLocator([1, 8, 15, 22]))
        ax.xaxis.set_major_formatter(lambda day, _: f"day {dates.num2date(day).day}")
    elif days == 7:
        ax.xaxis.set_major_locator(dates.DayLocator())
        ax.xaxis.set_major_formatter(dates.DateFormatter("%a"))
    elif days == 1:
        ax.xaxis.set_major_locator(dates.HourLocator(range(0, 24, 6)))
        ax.xaxis.set_major_formatter(dates.DateFormatter("%H:%M"))


def field(ax: Axes, grid: Sequence[np.ndarray], values: np.ndarray, seen: Sequence[np.ndarray], signed: bool) -> None:
    """A map of values, shape (len(grid[1]), len(grid[0])), with a dot at each training row. `signed` is white at 0."""
    largest = float(np.nanmax(np.abs(values))) or 1.0
    scale = {"cmap": "RdBu_r", "vmin": -largest, "vmax": largest} if signed else {"cmap": "Purples", "vmin": 0.0}
    image = ax.pcolormesh(*grid, values, shading="gouraud", rasterized=True, **scale)
    dots(ax, *seen, color=INK, s=3, alpha=0.6)
    ax.figure.colorbar(image, ax=ax)
    ax.locator_params(nbins=4)
    short_dates(ax.xaxis, grid[0])
    short_dates(ax.yaxis, grid[1])


def forest(ax: Axes, names: Sequence[object], band: np.ndarray) -> None:
    """A dot and an interval for each name, from shape (3, len(names)). Too many to name are only drawn."""
    low, centre, high = band
    rows = np.arange(len(names))
    many = len(names) > MOST_NAMED
    ax.axvline(0.0, color=GREY, linewidth=0.6, zorder=0)
    ax.hlines(rows, low, high, color=colour(0), alpha=0.4, linewidth=1 if many else 2.5, rasterized=len(rows) > 400)
    ax.plot(centre, rows, "o", color=colour(0), markersize=1.5 if many else 4)
    if many:
        ax.set_yticks([])
        ax.invert_yaxis()
    else:
        name_rows(ax, names)
        ax.tick_params(axis="y", labelsize=min(10.0, 170 / len(names)))
