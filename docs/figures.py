"""Draws the figures of the recipes again. Run `python docs/figures.py` after changing one."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).with_name("recipes.md")

if __name__ == "__main__":
    plt.switch_backend("Agg")
    plt.rcParams["figure.figsize"] = 6.4, 3.8
    names: dict[str, object] = {"__name__": "__main__"}
    for code, image in re.findall(r"```python\n(.*?)```\n\n(?:!\[.*?\]\((.*?)\))?", PAGE.read_text("utf-8"), re.DOTALL):
        exec(code, names)
        if image:
            plt.savefig(PAGE.parent / image, dpi=90, bbox_inches="tight")
            plt.close("all")
