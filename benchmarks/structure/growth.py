"""Time and memory at one size and at ten times that. Each size is a case, so that it has its own peak."""

import functools
from collections.abc import Callable
from pathlib import Path

import pandas as pd

import bayesgp as bg
from bayesgp import models
from benchmarks.structure import common

MODELS: dict[str, tuple[bg.Model, Callable[[int], pd.DataFrame], int]] = {
    "basis": (
        bg.formula("y ~ gp(year) + periodic(year, period=1)", models.poisson),
        functools.partial(common.seasonal_counts, group_sd=0.0),
        10_000,
    ),
    "blocks": (bg.formula("y ~ x + (1 | g)", models.logistic), common.grouped_labels, 5000),
    "state_space": (bg.formula("y ~ gp(time, kernel='matern32')"), common.series, 30_000),
    "sparse_precision": (
        bg.formula("y ~ gp(east, north, kernel='matern32')", models.poisson, approx=bg.Vecchia(20)),
        common.counts_on_a_field,
        2000,
    ),
}


def at_size(name: str, times: int, _: Path) -> common.Record:
    """A Laplace fit."""
    model, simulate, size = MODELS[name]
    table = simulate(times * size)
    fit, seconds = common.twice(lambda: bg.fit(model, table, bg.Laplace()))
    return {"rows": len(table), **seconds, **fit.info}


CASES = {f"{name}_x{times}": functools.partial(at_size, name, times) for name in MODELS for times in (1, 10)}
