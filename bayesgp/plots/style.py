"""What all figures share: colours, axes, and text that stays text."""

import math
from collections.abc import Sequence
from typing import Any

Axes = Any  # matplotlib.axes.Axes, which is imported only when a figure is drawn

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#8c6d31", "#6a3d9a", "#b2b200")
INK, GREY = "#222222", "#999999"
MARKERS = "o^sDvP<>Xh"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(text: object, most: int = 48) -> str:
    """Short text that Matplotlib shows as it is, and neither reads as a formula nor drops from a legend."""
    words = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    words = words if len(words) <= most else words[: most - 1] + "…"
    return " " * words.startswith("_") + words.replace("$", r"\$")


def axes(ax: Axes | None, size: tuple[float, float] = (6.0, 3.8)) -> Axes:
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def finish(ax: Axes, x: object = "", y: object = "", legend: bool = True) -> Axes:
    """Label the axes, and add a legend if anything has a label."""
    ax.set_xlabel(plain(x))
    ax.set_ylabel(plain(y))
    ax.spines[["top", "right"]].set_visible(False)
    if legend and 0 < (count := len(ax.get_legend_handles_labels()[0])) <= 12:
        ax.legend(fontsize="small", framealpha=0.8, edgecolor="none", ncols=1 + (count > 4))
    return ax


def short_dates(axis: Any, values: Any) -> None:
    """Tick labels that do not overlap, if the values are dates."""
    if values.dtype.kind == "M":
        from matplotlib import dates

        axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def as_globe(ax: Axes, latitudes: Any) -> None:
    """For a map in degrees: longitudes are named from -180 to 180, and a km is as long across as it is up."""
    ax.xaxis.set_major_formatter(lambda degrees, _: f"{180 - (180 - degrees) % 360:g}")
    ax.set_aspect(1 / max(math.cos(math.radians(latitudes.mean())), 0.2))


def dots(ax: Axes, x: Any, y: Any, **options: Any) -> Any:
    """A scatter whose dots shrink as they grow in number, and are then kept as pixels."""
    size = min(18.0, max(3.0, 250 / len(x) ** 0.55)) if len(x) else 18.0
    return ax.scatter(x, y, **{"s": size, "linewidths": 0, "rasterized": len(x) > 400, "zorder": 3} | options)


def name_rows(ax: Axes, names: Sequence[object]) -> None:
    """Name the rows 0, 1, ... of the y axis, from the top down."""
    ax.set_yticks(range(len(names)), [plain(name, 24) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
