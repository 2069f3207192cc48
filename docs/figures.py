"""Draws the figures of the README and the recipes again: python docs/figures.py [readme] [recipes]"""

import re
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from bayesgp.plots import overlay

DOCS = Path(__file__).parent


def readme() -> None:
    names: dict[str, Any] = {"__name__": "__main__"}
    exec(re.findall(r"```python\n(.*?)```", (DOCS.parent / "README.md").read_text("utf-8"), re.DOTALL)[0], names)
    ax = plt.subplots(figsize=(7.6, 2.9))[1]
    overlay.plot({name: fit.state for name, fit in names["fits"].items()}, "times", ax)
    ax.set(xlabel="milliseconds after a crash", ylabel="acceleration of a helmet (g)")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    plt.savefig(DOCS / "images/map-and-posterior.png", dpi=90, bbox_inches="tight")


def recipes() -> None:
    plt.rcParams["figure.figsize"] = 6.4, 3.8
    names: dict[str, Any] = {"__name__": "__main__"}
    page = (DOCS / "recipes.md").read_text("utf-8")
    for code, image in re.findall(r"```python\n(.*?)```\n\n(?:!\[.*?\]\((.*?)\))?", page, re.DOTALL):
        exec(code, names)
        if image:
            plt.savefig(DOCS / image, dpi=90, bbox_inches="tight")
            plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("Agg")
    for draw in (readme, recipes):
        if draw.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            draw()
