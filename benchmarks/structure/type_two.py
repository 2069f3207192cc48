"""Type-II fits against celerite2, GPBoost, lme4 and mgcv, and on two large real tables."""

import functools
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, stats

import bayesgp as bg
from bayesgp import kernels, models
from benchmarks.structure.common import Record, counts_on_a_field, grouped_labels, series, timed, twice

GLMER = """
suppressMessages(library(lme4)); table <- read.csv(commandArgs(TRUE)[1])
seconds <- system.time(fit <- glmer(y ~ x + (1 | g), table, binomial, control = glmerControl(calc.derivs = FALSE)))
cat(jsonlite::toJSON(list(seconds = seconds[[3]], sd = getME(fit, "theta")[[1]], slope = fixef(fit)[[2]]),
                     auto_unbox = TRUE))
"""
BAM = """
suppressMessages(library(mgcv)); table <- read.csv(commandArgs(TRUE)[1])
train <- table[table$held == 0, ]; test <- table[table$held == 1, ]
terms <- y ~ s(id, bs = "cr", k = 100) + s(phase, bs = "cc", k = 180) + factor(day_of_week)
seconds <- system.time(fit <- bam(terms, data = train, knots = list(phase = c(0, 365.25)), discrete = TRUE))
cat(jsonlite::toJSON(list(seconds = seconds[[3]], rmse = sqrt(mean((predict(fit, test) - test$y)^2))),
                     auto_unbox = TRUE, digits = 6))
"""


def in_r(script: str, table: pd.DataFrame) -> Record:
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        return json.loads(subprocess.run(["Rscript", "-e", script, file.name], check=True, capture_output=True).stdout)


def _rmse(found: Any, truth: Any) -> float:
    return float(np.sqrt(np.mean((found - truth) ** 2)))


def celerite(_: Path) -> Record:
    """Maximum likelihood for Matérn 3/2 on 100,000 times."""
    import celerite2

    table = series(100_000)
    times, y = table.time.to_numpy(), table.y.to_numpy()

    def loss(logs: np.ndarray) -> float:
        amplitude, lengthscale, noise = np.exp(logs)
        gp = celerite2.GaussianProcess(celerite2.terms.Matern32Term(sigma=amplitude, rho=lengthscale, eps=1e-5))
        gp.compute(times, yerr=noise, check_sorted=False, quiet=True)
        return -gp.log_likelihood(y) / len(y)

    start = np.log([y.std(), 10.0, y.std() / 2])
    best, seconds = timed(lambda: optimize.minimize(loss, start, method="L-BFGS-B", tol=1e-9, options={"eps": 1e-6}))
    model = bg.Model(models.gaussian, kernel=kernels.Matern32(), mean=0.0)
    fit, ours = twice(lambda: bg.fit(model, times, y, bg.Exact("ml")))
    ours |= {"log_evidence": bg.evidence(fit).value, **fit.info}
    peer = {"seconds": seconds, "log_evidence": -best.fun * len(y)}
    return {"time_ratio": ours["seconds"] / seconds, "bayesgp": ours, "celerite2": peer}


def gpboost(_: Path) -> Record:
    """Laplace for a Poisson field on 10,000 rows. The RMSE is of t at 2,000 other points."""
    import gpboost

    table = counts_on_a_field(12_000)
    X, train, test = table[["east", "north"]].to_numpy(), slice(10_000), slice(10_000, None)

    def peer() -> np.ndarray:
        options = {"cov_function": "matern", "cov_fct_shape": 1.5, "gp_approx": "vecchia", "num_neighbors": 20}
        model = gpboost.GPModel(gp_coords=X[train], likelihood="poisson", num_parallel_threads=1, **options)
        model.fit(y=table.y[train].to_numpy(), X=np.ones((10_000, 1)))
        return model.predict(gp_coords_pred=X[test], X_pred=np.ones((2000, 1)), predict_response=False)["mu"]

    def fit_and_predict() -> tuple[bg.Fit, np.ndarray]:
        fit = bg.fit(bg.Model(models.poisson, kernel=kernels.Matern32()), X[train], table.y[train], bg.Laplace())
        return fit, fit.predict(X[test]).latent.mean

    (fit, mean), ours = twice(fit_and_predict)
    ours |= {"rmse": _rmse(mean, table.t[test]), **fit.info}
    mean, seconds = timed(peer)
    theirs = {"seconds": seconds, "rmse": _rmse(mean, table.t[test])}
    return {"time_ratio": ours["seconds"] / seconds, "bayesgp": ours, "gpboost": theirs}


def lme4(_: Path) -> Record:
    """Laplace for a logistic model with 5,000 groups of 4 rows."""
    table = grouped_labels(5000)
    peer = in_r(GLMER, table)
    fit, ours = twice(lambda: bg.fit(bg.formula("y ~ x + (1 | g)", models.logistic), table, bg.Laplace()))
    ours |= {"sd": fit.summary().iloc[:, 0]["g_sd"], "slope": fit.coefficients()["mean"]["x"], **fit.info}
    return {"time_ratio": ours["seconds"] / peer["seconds"], "bayesgp": ours, "lme4": peer}


def mgcv(data: Path) -> Record:
    """A trend, a season and weekdays in log births. The RMSE is on a tenth of the days."""
    table = pd.read_csv(data / "birthdays.csv")
    held = np.random.default_rng(0).uniform(size=len(table)) < 0.1
    table = table.assign(y=np.log(table.births), phase=table.id % 365.25, held=held.astype(int))
    peer = in_r(BAM, table)
    model = bg.formula("y ~ gp(id) + periodic(id, period=365.25) + factor(day_of_week)")
    fit, seconds = timed(lambda: bg.fit(model, table[~held], bg.Exact()))
    ours = {"cold_seconds": seconds, "rmse": _rmse(fit.predict(table[held]).mean, table.y[held]), **fit.info}
    return {"time_ratio": seconds / peer["seconds"], "bayesgp": ours, "mgcv": peer}


def _scored(model: bg.Model, train: pd.DataFrame, test: pd.DataFrame, target: str) -> Record:
    fit, fitting = timed(lambda: bg.fit(model, train.drop(columns=target), train[target], bg.Exact()))
    p = fit.predict(test)
    (mean, sd), predicting = timed(lambda: (p.mean, p.sd))
    z = (test[target] - mean) / sd
    crps = np.mean(sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5))
    scores = {"rmse": _rmse(mean, test[target]), "crps": crps, "coverage_90": np.mean(abs(z) < stats.norm.ppf(0.95))}
    return {"rows": len(train), "cold_seconds": fitting + predicting, **scores, **fit.info}


def heaton(approx: Any, data: Path) -> Record:
    """Satellite temperatures under an exponential kernel."""
    table = pd.read_csv(data / "heaton_satellite.csv.gz").dropna()
    train, test = (table[table.train == flag].drop(columns="train") for flag in (1, 0))
    return _scored(bg.Model(models.gaussian, kernel=kernels.Laplacian(), approx=approx), train, test, "temp")


def raw_diamonds(approx: Any, data: Path) -> Record:
    """Log price from the other columns as they are, with 50,000 rows to learn from."""
    table = pd.read_csv(data / "diamonds.csv").sample(frac=1, random_state=0)
    table["price"] = np.log(table.price)
    return _scored(bg.Model(models.gaussian, approx=approx), table[:50_000], table[50_000:], "price")


RACES = {"celerite2": celerite, "gpboost": gpboost, "lme4": lme4, "mgcv": mgcv}
CASES = {
    "heaton": functools.partial(heaton, None),
    "heaton_vecchia": functools.partial(heaton, bg.Vecchia(20)),
    "raw_diamonds": functools.partial(raw_diamonds, None),
    "raw_diamonds_nystrom": functools.partial(raw_diamonds, bg.Nystrom(300)),
}
