"""Sums of large terms: crossed groups against lme4 and glmmTMB, graphs, fields, and NUTS on such models."""

import functools
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import fft

import bayesgp as bg
from bayesgp import kernels, models
from benchmarks.structure.common import Record, counts_on_a_field, matern_field, timed
from benchmarks.structure.type_two import in_r

INSTEVAL = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
VERBAGG = "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"
OZONE = "log(ozone) ~ gp(temp) + gp(ibh) + gp(dpg) + gp(humidity) + gp(vis)"
IN_R = """
suppressMessages(library({package})); table <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
seconds <- system.time(fit <- {call})
sds <- lapply({variances}, function(block) sqrt(block[[1]]))
cat(jsonlite::toJSON(c(list(seconds = seconds[[3]]), sds), auto_unbox = TRUE))
"""


def _estimates(model: bg.Model, table: pd.DataFrame, method: bg.Exact | bg.Laplace) -> tuple[bg.Fit, Record]:
    fit, seconds = timed(lambda: bg.fit(model, table, method))
    return fit, {"rows": len(table), "cold_seconds": seconds, **fit.summary()["estimate"].dropna(), **fit.info}


def insteval(data: Path) -> Record:
    """73,421 ratings of 1,128 lecturers by 2,972 students."""
    table = pd.read_csv(data / "insteval.csv.gz")
    call = f"lmer({INSTEVAL}, table, control = lmerControl(calc.derivs = FALSE))"
    peer = in_r(IN_R.format(package="lme4", call=call, variances="VarCorr(fit)"), table)
    ours = _estimates(bg.formula(INSTEVAL), table, bg.Exact())[1]
    return {"time_ratio": ours["cold_seconds"] / peer["seconds"], "bayesgp": ours, "lme4": peer}


def verbagg(data: Path) -> Record:
    """7,584 answers of 316 people to 24 items."""
    table = pd.read_csv(data / "verbagg.csv")
    call = f"glmmTMB({VERBAGG}, table, binomial)"
    peer = in_r(IN_R.format(package="glmmTMB", call=call, variances="VarCorr(fit)$cond"), table)
    ours = _estimates(bg.formula(VERBAGG, models.logistic), table, bg.Laplace())[1]
    return {"time_ratio": ours["cold_seconds"] / peer["seconds"], "bayesgp": ours, "glmmTMB": peer}


def car_grid(side: int, _: Path) -> Record:
    """Counts on a grid that wraps around. The truth is amplitude 1, ρ 0.95, and an sd of 0.3 for each cell."""
    rng, cells = np.random.default_rng(0), np.arange(side**2).reshape(side, side)
    edges = np.c_[np.tile(cells.ravel(), 2), np.r_[np.roll(cells, 1, 0).ravel(), np.roll(cells, 1, 1).ravel()]]
    waves = 2 * np.cos(2 * np.pi * np.arange(side) / side)
    field = fft.ifft2(fft.fft2(rng.normal(size=cells.shape)) / np.sqrt(4 - 0.95 * (waves + waves[:, None]))).real
    y = rng.poisson(np.exp(2 + field.ravel() + rng.normal(0, 0.3, side**2)))
    model = bg.formula("y ~ car(cell) + (1 | cell)", models.poisson, graphs={"cell": edges})
    return _estimates(model, pd.DataFrame({"cell": cells.ravel(), "y": y}), bg.Laplace())[1]


def field(rows: int, _: Path) -> Record:
    """Counts on a Matérn 3/2 field. The RMSE is of t at 2,000 other points."""
    table = counts_on_a_field(rows + 2000)
    X, model = table[["east", "north"]], bg.Model(models.poisson, kernel=kernels.Matern32())
    fit, seconds = timed(lambda: bg.fit(model, X[:rows], table.y[:rows], bg.Laplace()))
    errors = fit.predict(X[rows:]).latent.mean - table.t[rows:]
    return {"rows": rows, "cold_seconds": seconds, "rmse": float(np.sqrt(np.mean(errors**2))), **fit.info}


def every_term(rows: int, _: Path) -> Record:
    """Counts on 1,000 days at 1,000 places, with two crossed groupings of 20 rows a level, whose sds are 0.5 and 0.3.

    The series has amplitude 0.3 and length-scale 10, and the field has 0.5 and 0.1, which is 0.35 sds of a column.
    """
    rng, levels = np.random.default_rng(0), rows // 20
    a, b, day, place = (rng.integers(count, size=rows) for count in (levels, levels, 1000, 1000))
    places = rng.uniform(size=(1000, 2))
    t = rng.normal(0, 0.5, levels)[a] + rng.normal(0, 0.3, levels)[b] + 0.3 * np.sin(2 * np.pi * day / 365.25)
    t += 0.3 * matern_field(np.arange(1000.0)[:, None], 10.0, rng)[day] + 0.5 * matern_field(places, 0.1, rng)[place]
    table = pd.DataFrame({"a": a, "b": b, "day": day, "east": places[place, 0], "north": places[place, 1]})
    text = "y ~ (1 | a) + (1 | b) + periodic(day, period=365.25) + gp(day, kernel='matern32')"
    model = bg.formula(text + " + gp(east, north, kernel='matern32')", models.poisson)
    fit, found = _estimates(model, table.assign(y=rng.poisson(np.exp(0.5 + t))), bg.Laplace())
    return found | {"sds": fit.summary()["sd"].dropna().to_dict()}


def _sampled(model: bg.Model, table: pd.DataFrame) -> Record:
    start = time.process_time()
    fit, seconds = timed(lambda: bg.fit(model, table))
    found = {"cold_seconds": seconds, "cpu_seconds": time.process_time() - start, "ess": fit.diagnostics.min_ess_bulk}
    return found | {"rhat": fit.diagnostics.max_rhat, **fit.info}


def seasonal_labels(_: Path) -> Record:
    """NUTS on 30,000 binary rows with a trend, a season and 500 groups."""
    rng = np.random.default_rng(0)
    year, group = rng.uniform(0, 10, 30_000), rng.integers(500, size=30_000)
    t = 0.5 * np.sin(year / 1.5) + 0.4 * np.sin(2 * np.pi * year) + rng.normal(0, 0.5, 500)[group]
    table = pd.DataFrame({"year": year, "g": group, "y": (rng.logistic(size=len(t)) < t).astype(int)})
    return _sampled(bg.formula("y ~ gp(year) + periodic(year, period=1) + (1 | g)", models.logistic), table)


RACES = {
    "insteval": insteval,
    "verbagg": verbagg,
    "nuts_ozone": lambda data: _sampled(bg.formula(OZONE), pd.read_csv(data / "la_ozone.csv")),
    "nuts_verbagg": lambda data: _sampled(bg.formula(VERBAGG, models.logistic), pd.read_csv(data / "verbagg.csv")),
    "nuts_seasonal_labels": seasonal_labels,
}
CASES = {f"car_grid_{side}": functools.partial(car_grid, side) for side in (100, 200)}
CASES |= {f"every_term_{rows}": functools.partial(every_term, rows) for rows in (10_000, 100_000)}
CASES |= {"field_100000": functools.partial(field, 100_000)}
CASES |= {"nuts_insteval": lambda data: _sampled(bg.formula(INSTEVAL), pd.read_csv(data / "insteval.csv.gz"))}  # type: ignore[dict-item]
