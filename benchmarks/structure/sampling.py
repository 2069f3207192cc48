"""NUTS: against Stan with a Hilbert basis, and on tables that a dense matrix cannot serve."""

import functools
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import bayesgp as bg
from bayesgp import kernels, models
from benchmarks import agreement, problems
from benchmarks.measure import ROOT, summarise
from benchmarks.runners.with_bayesgp import model_of
from benchmarks.structure.common import Record, seasonal_counts, timed

Draws = dict[str, np.ndarray]

# Sines along each axis, and the box. On the usual bases for coal and Ripley, Stan's posterior is not the exact GP's.
BASES = {"coal": (20, 1.5), "mcycle": (30, 1.5), "ripley": (10, 2.5)}
BASES |= {"coal_wider": (40, 3.0), "ripley_wider": (20, 4.0)}
SEEDS = 5  # the ESS of one run varies twofold
HYPERPARAMETERS = ["trend_lengthscale", "trend_amplitude", "season_lengthscale", "season_amplitude", "noise"]


def _stan(name: str, data: Record, warmup: int, draws: int, seed: int) -> tuple[Any, Record]:
    """One chain. Its seconds are those that Stan reports."""
    import cmdstanpy

    (ROOT / "benchmarks/.stan_cache").mkdir(exist_ok=True)  # a build that is kept there takes no seconds
    source = shutil.copy2(Path(__file__).with_name(f"{name}.stan"), ROOT / "benchmarks/.stan_cache")
    options = {"stanc_options": {"O1": True}, "cpp_options": {"STAN_NO_RANGE_CHECKS": True}, "force_compile": False}
    model, build = timed(lambda: cmdstanpy.CmdStanModel(stan_file=source, **options))
    sizes = {"chains": 1, "iter_warmup": warmup, "iter_sampling": draws}
    folder = Path(tempfile.mkdtemp())
    fit = model.sample(data, **sizes, seed=seed, inits=0.5, show_progress=False, output_dir=folder)
    (seconds,) = re.findall(r"([\d.]+) seconds \(Total\)", next(folder.glob("*.csv")).read_text())
    return fit, {"build_seconds": build, "seconds": float(seconds), "divergences": int(fit.divergences[0])}


def _sines(X: np.ndarray, size: int, boundary: float) -> tuple[np.ndarray, np.ndarray]:
    """The basis, and each column's squared frequency."""
    half, middle = boundary * np.ptp(X, axis=0) / 2, (X.max(axis=0) + X.min(axis=0)) / 2
    frequencies = np.pi * (1 + np.indices((size,) * X.shape[1]).reshape(X.shape[1], -1).T) / (2 * half)
    basis = np.prod(np.sin((X - middle + half)[:, None] * frequencies) / np.sqrt(half), axis=2)
    return basis, np.sum(frequencies**2, axis=1)


def _race(fit: bg.Fit, ours: Record, draws: Draws, stan: Record) -> Record:
    posterior = fit.to_arviz(predictive=False).posterior
    summaries = {"bayesgp": summarise({site: np.asarray(posterior[site]) for site in draws}), "stan": summarise(draws)}
    for record, summary in zip((ours, stan), summaries.values()):
        means = {site: values for site, values in summary["mean"].items() if site != "t"}
        record |= {"ess": summary["ess"], "rate": summary["ess"] / record["seconds"], "log_means": means}
    found = agreement.check(summaries)
    assert found is not None
    ours["representation"] = fit.info["representation"]
    agree = {"largest_z": found.largest_z, "z_limit": found.threshold}
    return {"ratio": ours["rate"] / stan["rate"], **agree, "bayesgp": ours, "stan": stan}


def _median_race(fitting: Callable[..., bg.Fit], peer: Callable[[int], tuple[Draws, Record]]) -> Record:
    """Of one race for each seed, that with the median ratio; and the ratio and z of each."""
    cold_seconds = timed(fitting)[1]
    races = []
    for seed in range(SEEDS):
        draws, stan = peer(seed)
        fit, seconds = timed(functools.partial(fitting, seed=seed))
        races.append(_race(fit, {"cold_seconds": cold_seconds, "seconds": seconds}, draws, stan))
    build_seconds = races[0]["stan"]["build_seconds"]
    races.sort(key=lambda each: each["ratio"])
    median = races[SEEDS // 2]
    median["stan"]["build_seconds"] = build_seconds
    return median | {f"{key}_by_seed": [each[key] for each in races] for key in ("ratio", "largest_z")}


def against_stan(name: str, _: Path) -> Record:
    """Stan has a Hilbert basis, and bayesgp the exact GP."""
    problem = problems.PROBLEMS[name.removesuffix("_wider")]()
    (n, d), (basis, squared) = problem.X.shape, _sines(problem.X, *BASES[name])
    likelihood = ["poisson", "student_t", "logistic"].index(problem.likelihood) + 1
    data = {"n": n, "d": d, "r": len(squared), "likelihood": likelihood, "basis": basis, "squared_frequency": squared}
    data |= {"y": problem.y, "count": problem.y.astype(int)}

    def peer(seed: int) -> tuple[Draws, Record]:
        chain, stan = _stan("hilbert", data, 500, 4000, seed)
        draws = {site: chain.stan_variable(site)[None] for site in problem.sites if site != "t"}
        return draws | {"t": (chain.stan_variable("weights") @ basis.T)[None]}, stan

    return _median_race(functools.partial(bg.fit, model_of(problem), problem.X, problem.y), peer)


def _birthdays(data: Path) -> tuple[np.ndarray, np.ndarray, float]:
    """Standardised days and six weekday indicators; standardised log births; and the sd of the days."""
    table = pd.read_csv(data / "birthdays.csv")
    x, y = ((column - column.mean()) / column.std() for column in (table.id, np.log(table.births)))
    return np.column_stack([x, table.day_of_week.to_numpy()[:, None] == np.arange(2, 8)]), y.to_numpy(), table.id.std()


def _birthday_model(sd: float, approx: Any) -> bg.Model:
    trend = kernels.RBF(dist.LogNormal(np.log(700 / sd), 1.0), dist.HalfNormal(1.0), columns=0, name="trend")
    season = kernels.Periodic(dist.HalfNormal(0.1), dist.HalfNormal(1.0), period=365.25 / sd, columns=0, name="season")
    kernel = trend + season + kernels.Coefficients(range(1, 7), amplitude=1.0)
    return bg.Model(models.gaussian, kernel=kernel, mean=0.0, noise=dist.HalfNormal(0.5), approx=approx)


def birthdays_on_a_basis(data: Path) -> Record:
    """The same 66 columns on both sides, but that bayesgp's season also has its constant harmonic."""
    X, y, sd = _birthdays(data)
    (sines, squared), phases = _sines(X[:, :1], 20, 1.5), 2 * np.pi * X[:, :1] * sd / 365.25 * np.arange(1, 21)
    basis = np.column_stack([sines, np.cos(phases), np.sin(phases), X[:, 1:]])
    given = {"n": len(y), "basis": basis, "squared_frequency": squared, "typical_length": 700 / sd, "y": y}

    def peer(seed: int) -> tuple[Draws, Record]:
        chain, stan = _stan("birthdays", given, 300, 300, seed)
        return {site: chain.stan_variable(site)[None] for site in HYPERPARAMETERS}, stan

    return _median_race(functools.partial(bg.fit, _birthday_model(sd, bg.Hilbert(20, 1.5)), X, y), peer)


def _cold(*arguments: Any) -> Record:
    fit, seconds = timed(lambda: bg.fit(*arguments))
    found = fit.diagnostics
    mixing = {"converged": found.converged, "ess": found.min_ess_bulk, "rhat": found.max_rhat}
    return {"cold_seconds": seconds, **mixing, **fit.info, "means": fit.summary()["mean"].dropna().to_dict()}


def birthdays(data: Path) -> Record:
    """The exact GP."""
    X, y, sd = _birthdays(data)
    return _cold(_birthday_model(sd, None), X, y)


def counts(_: Path) -> Record:
    """20,000 counts with a trend, a season and 200 groups."""
    return _cold(
        bg.formula("y ~ gp(year) + periodic(year, period=1) + (1 | g)", models.poisson), seasonal_counts(20_000)
    )


RACES = {name: functools.partial(against_stan, name) for name in BASES} | {"birthdays_on_a_basis": birthdays_on_a_basis}
CASES = {"birthdays": birthdays, "counts": counts}
