"""Clocks and simulated tables."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

T = TypeVar("T")
Record = dict[str, Any]


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """A result, and its wall seconds."""
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def twice(work: Callable[[], T]) -> tuple[T, Record]:
    """The second result, with the seconds of a run that compiles and of one that does not."""
    cold = timed(work)[1]
    result, seconds = timed(work)
    return result, {"cold_seconds": cold, "seconds": seconds}


def matern_field(X: np.ndarray, lengthscale: float, rng: np.random.Generator, waves: int = 2000) -> np.ndarray:
    """A Matérn 3/2 draw of amplitude 1, from random cosines."""
    frequencies = rng.standard_normal((waves, X.shape[1])) / np.sqrt(rng.chisquare(3, (waves, 1)) / 3) / lengthscale
    return sum(np.cos(X @ frequency + rng.uniform(0, 2 * np.pi)) for frequency in frequencies) / np.sqrt(waves / 2)


def series(n: int) -> pd.DataFrame:
    """Irregular times a unit apart on average, with a length-scale of 20 and noise 0.3."""
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, n, n))
    return pd.DataFrame({"time": times, "y": matern_field(times[:, None], 20.0, rng) + rng.normal(0, 0.3, n)})


def counts_on_a_field(n: int) -> pd.DataFrame:
    """Poisson counts on the unit square. The log rate t has length-scale 0.05."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(n, 2))
    t = matern_field(X, 0.05, rng)
    return pd.DataFrame({"east": X[:, 0], "north": X[:, 1], "t": t, "y": rng.poisson(np.exp(t))})


def grouped_labels(groups: int) -> pd.DataFrame:
    """Four labels in each group, with one covariate."""
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(groups), 4), rng.standard_normal(4 * groups)
    t = -0.5 + 0.8 * x + rng.standard_normal(groups)[group]
    return pd.DataFrame({"x": x, "g": group, "y": (rng.logistic(size=len(t)) < t).astype(int)})


def seasonal_counts(n: int, group_sd: float = 0.5) -> pd.DataFrame:
    """Counts over ten years, with a trend, a season and 200 groups."""
    rng = np.random.default_rng(0)
    year, group = rng.uniform(0, 10, n), rng.integers(200, size=n)
    season = 0.4 * np.sin(2 * np.pi * year) + 0.2 * np.cos(4 * np.pi * year)
    t = 1 + 0.5 * np.sin(year / 1.5) + season + rng.normal(0, group_sd, 200)[group]
    return pd.DataFrame({"year": year, "g": group, "y": rng.poisson(np.exp(t))})
