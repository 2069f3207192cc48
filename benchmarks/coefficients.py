"""Can a table from `Laplace()` be published? `python -m benchmarks.coefficients --help`.

Each problem is fitted by `Laplace()` and by `NUTS()`, at their defaults. Laplace is right if every coefficient's mean
is within 0.3 posterior sds of NUTS's, and its sd within 20%. Where it is not, it must warn. NUTS's tables are kept in
`results/coefficients.json`, and are made again for any problem that is not there.
"""

import argparse
import itertools
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesgp as bg
from bayesgp import models

REFERENCES = Path(__file__).parent / "results" / "coefficients.json"
ROWS = 240
MEAN, SD = 0.3, 0.2  # the largest shift in sds, and the largest relative error of an sd


class Problem(NamedTuple):
    model: bg.Model
    table: pd.DataFrame


class Grouping(NamedTuple):
    """The group terms of a formula, and each grouping column's number of levels and true sd."""

    terms: str
    columns: dict[str, tuple[int, float]]


GROUPINGS = {
    "no groups": Grouping("", {}),
    "80 groups of 3, sd 0.7": Grouping(" + (1 | g)", {"g": (80, 0.7)}),
    "80 groups of 3, sd 1.5": Grouping(" + (1 | g)", {"g": (80, 1.5)}),
    "40 groups of 6": Grouping(" + (1 | g)", {"g": (40, 1.0)}),
    "10 groups of 24": Grouping(" + (1 | g)", {"g": (10, 0.8)}),
    "30 by 8 crossed": Grouping(" + (1 | g) + (1 | h)", {"g": (30, 1.0), "h": (8, 0.6)}),
    "16 by 15 crossed": Grouping(" + (1 | g) + (1 | h)", {"g": (16, 0.8), "h": (15, 0.8)}),
}
HARD = {  # where a Gaussian at an estimate is expected to fall short
    "120 groups of 2, sd 2.5": Grouping(" + (1 | g)", {"g": (120, 2.5)}),
    "6 groups of 40": Grouping(" + (1 | g)", {"g": (6, 0.8)}),
}


def _times(rng: np.random.Generator, t: np.ndarray, end: float) -> dict[str, np.ndarray]:
    life, seen = np.exp(t) * rng.weibull(1.5, len(t)), end * rng.uniform(0.5, 1.5, len(t))
    return {"y": np.minimum(life, seen), "event": (life <= seen).astype(int)}


Observe = Callable[[np.random.Generator, np.ndarray], dict[str, np.ndarray]]
NOISES: dict[str, tuple[Callable[..., None], Observe]] = {
    "binary": (models.logistic, lambda rng, t: {"y": rng.binomial(1, expit(t - 0.5))}),
    "rare binary": (models.logistic, lambda rng, t: {"y": rng.binomial(1, expit(t - 2.0))}),
    "counts": (models.poisson, lambda rng, t: {"y": rng.poisson(np.exp(t - 0.5))}),
    "wide counts": (models.negative_binomial, lambda rng, t: {"y": rng.negative_binomial(2, expit(-t))}),
    "ordinal": (models.ordinal, lambda rng, t: {"y": np.digitize(t + rng.logistic(size=len(t)), [-1.5, 0, 1.5])}),
    "survival": (models.weibull, lambda rng, t: _times(rng, t, 2.0)),
    "censored survival": (models.weibull, lambda rng, t: _times(rng, t, 0.4)),
}


def simulated(noise: str, grouping: str, seed: int) -> Problem:
    """A slope within groups, and a treatment that each level of the first grouping shares."""
    rng = np.random.default_rng([seed, list(NOISES).index(noise), list(GROUPINGS | HARD).index(grouping)])
    (program, observe), (terms, columns) = NOISES[noise], (GROUPINGS | HARD)[grouping]
    table, rows = pd.DataFrame({"x": rng.normal(size=ROWS)}), np.arange(ROWS)
    t = 0.7 * table["x"].to_numpy()
    for name, (levels, sd) in columns.items():
        table[name] = rows * levels // ROWS if name == "g" else rows % levels
        t = t + sd * rng.normal(size=levels)[table[name]]
    table["treated"] = table.get("g", rows) % 2
    table = table.assign(**observe(rng, t + 0.5 * table["treated"].to_numpy()))
    options = {"event": "event"} if "event" in table else {}
    return Problem(bg.formula(f"y ~ x + treated{terms}", program, **options), table)


def _sparse(seed: int) -> Iterator[tuple[str, Problem]]:
    """Tables that say little about a coefficient, or say it on one side only."""
    rng = np.random.default_rng([seed, 99])
    table = pd.DataFrame({"x": rng.normal(size=ROWS), "treated": np.arange(ROWS) % 2})
    x, treated = table["x"].to_numpy(), table["treated"].to_numpy()
    outcomes = {
        "separable classes": (models.logistic, {"y": x > 0}),
        "nearly separable classes": (models.logistic, {"y": rng.random(ROWS) < expit(6 * x)}),
        "no case in one arm": (models.logistic, {"y": (rng.random(ROWS) < expit(x - 2)) & (treated == 0)}),
        "a dozen cases": (models.logistic, {"y": rng.random(ROWS) < expit(0.5 * x - 3)}),
        "no count in one arm": (models.poisson, {"y": rng.poisson(np.exp(0.5 * x - 1)) * (1 - treated)}),
        "a few failures": (models.weibull, _times(rng, 0.3 * x, 0.08)),
    }
    for name, (program, columns) in outcomes.items():
        model = bg.formula("y ~ x + treated", program, **{"event": "event"} if "event" in columns else {})
        yield f"{name}, seed {seed}", Problem(model, table.assign(**columns))


def _real(shared: Path) -> Iterator[tuple[str, Problem]]:
    """Published analyses. Those whose tables may not be shipped are left out if `shared` lacks them."""
    analyses: list[tuple[str, str, Callable[..., None], dict[str, Any]]] = [
        ("epilepsy", "count ~ Age + Base + Trt + (1 | patient)", models.poisson, {}),
        ("pima_train", "type ~ glu + bmi + ped + age", models.logistic, {}),
        ("scotlip", "cases ~ prop.ag + (1 | gridcode)", models.poisson, {"exposure": "expec"}),
        ("leukemia", "time ~ age + wbc + tpi + (1 | district)", models.weibull, {"event": "event"}),
        ("bacteria", "y ~ trt + week + (1 | ID)", models.logistic, {}),
        ("birthwt", "low ~ age + lwt + factor(race) + smoke + ht", models.logistic, {}),
        ("grouseticks", "TICKS ~ factor(YEAR) + HEIGHT + (1 | BROOD) + (1 | LOCATION)", models.poisson, {}),
        ("salamanders", "count ~ mined + spp + (1 | site)", models.negative_binomial, {}),
        ("wine_ratings", "rating ~ temp + contact + (1 | judge)", models.ordinal, {}),
        ("pbc", "time ~ age + log(bili) + albumin", models.weibull, {"event": "dead"}),
    ]
    for name, text, program, options in analyses:
        for folder in (Path(bg.datasets.__file__).parent, shared / "data"):
            if (folder / f"{name}.csv").exists():
                yield name, Problem(bg.formula(text, program, **options), pd.read_csv(folder / f"{name}.csv"))
                break


def problems(seeds: range, shared: Path) -> dict[str, Problem]:
    """By name."""
    cases = [*itertools.product(NOISES, GROUPINGS, seeds), *itertools.product(NOISES, HARD, seeds[:1])]
    found = {f"{noise}, {grouping}, seed {seed}": simulated(noise, grouping, seed) for noise, grouping, seed in cases}
    return found | dict(_sparse(seeds[0])) | dict(_real(shared))


def reference(name: str, problem: Problem) -> pd.DataFrame:
    """NUTS's mean and sd of each coefficient, from all its draws."""
    kept = json.loads(REFERENCES.read_text()) if REFERENCES.exists() else {}
    if name not in kept:
        fit = bg.fit(*problem)
        draws = fit.to_arviz(predictive=False).posterior["coefficients"].to_series().groupby("coefficient", sort=False)
        kept[name] = {label: [float(f"{each.mean():.5g}"), float(f"{each.std():.5g}")] for label, each in draws}
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in kept.items())
        REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(f"{name}: NUTS {fit.diagnostics.status}", flush=True)
    return pd.DataFrame.from_dict(kept[name], orient="index", columns=["mean", "sd"])


def errors(fit: bg.Fit, wanted: pd.DataFrame) -> tuple[float, float]:
    """The largest shift of a mean, in sds, and the largest relative error of an sd."""
    found = fit.coefficients()
    shifts = (found["mean"] - wanted["mean"]) / wanted["sd"]
    return float(shifts.abs().max()), float((found["sd"] / wanted["sd"] - 1).abs().max())


def run(chosen: dict[str, Problem]) -> None:
    rows = []
    for name, problem in chosen.items():
        fit = bg.fit(*problem, bg.Laplace())
        shift, error = errors(fit, reference(name, problem))
        kinds = [doubt.kind for doubt in fit.diagnostics.doubts]
        rows.append({"right": shift <= MEAN and error <= SD, "warns": bool(kinds)})
        print(f"{name}: means within {shift:.2f} sd, sds within {error:.0%} {kinds or ''}", flush=True)
    table = pd.DataFrame(rows)
    print(pd.crosstab(table["right"], table["warns"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 2], metavar=("FIRST", "END"))
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the folder that holds data/")
    given = parser.parse_args()
    warnings.simplefilter("ignore", bg.ConvergenceWarning)
    run(problems(range(*given.seeds), given.shared))
