"""`bayesgp report` with only a target, from an empty cache. Imports are counted."""

import functools
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgp as bg
from benchmarks.structure.common import Record, timed


def eight_columns(n: int = 10_000) -> pd.DataFrame:
    """Friedman's (1991) first function of five inputs, and three inputs that do not matter."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(n, 8)), columns=list("abcdefgh"))
    t = 10 * np.sin(np.pi * X.a * X.b) + 20 * (X.c - 0.5) ** 2 + 10 * X.d + 5 * X.e
    return X.assign(y=t + rng.normal(size=n))


def fifteen_columns(n: int) -> pd.DataFrame:
    """Labels that follow two curves, a line and a category, beside ten inputs that do not matter."""
    rng = np.random.default_rng(n)
    X = pd.DataFrame(rng.normal(size=(n, 13))).add_prefix("x").assign(f=rng.choice(list("abcd"), n))
    t = np.sin(2 * X.x0) + 0.5 * X.x1 + 0.3 * X.x2**2 + 0.4 * (X.f == "b")
    return X.assign(y=np.where(t + rng.normal(size=n) > 0.3, "yes", "no"))


TABLES: dict[str, tuple[Callable[[Path], pd.DataFrame], str]] = {
    "mcycle": (lambda _: bg.datasets.load("mcycle"), "accel"),
    "crabs": (lambda _: bg.datasets.load("crabs").drop(columns="index"), "sex"),
    "500_labels": (lambda _: fifteen_columns(500), "y"),
    "1000_labels": (lambda _: fifteen_columns(1000), "y"),
    "birthdays": (lambda data: pd.read_csv(data / "birthdays.csv"), "births"),
    "eight_columns": (lambda _: eight_columns(), "y"),
}


def report(name: str, data: Path) -> Record:
    """The page stays in the system's temporary folder, to be looked at."""
    load, target = TABLES[name]
    table, page, record = (Path(tempfile.gettempdir()) / f"{name}.{suffix}" for suffix in ("csv", "html", "json"))
    load(data).to_csv(table, index=False)
    command = [sys.executable, "-m", "bayesgp", "report", table, "--target", target, "--out", page, "--json", record]
    _, seconds = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
    found = json.loads(record.read_text())
    return {"cold_seconds": seconds} | {
        key: found[key] for key in ("model", "formula", "reference", "headline", "notes")
    }


CASES = {f"report_{name}": functools.partial(report, name) for name in TABLES}
