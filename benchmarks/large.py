"""Large-data benchmarks: `python -m benchmarks.large DATA [CASE ...]`.

Each case runs in a fresh process without a compilation cache. Its time covers the fit and the prediction, compilation
included, and its memory is the peak of the whole process. Results go to benchmarks/results/large/.
"""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
import pandas as pd

import bayesgp as bg
from bayesgp import kernels, machines, models

ROOT = Path(__file__).resolve().parents[1]
GRADES = {  # of diamonds, from worst to best
    "cut": ["Fair", "Good", "Very Good", "Premium", "Ideal"],
    "color": ["J", "I", "H", "G", "F", "E", "D"],
    "clarity": ["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"],
}
Record = dict[str, Any]


def _split(table: pd.DataFrame, share: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`share` of a random nine tenths of the rows, and the other tenth."""
    table, held = table.sample(frac=1, random_state=0), len(table) // 10
    return table[held:][: round(share * (len(table) - held))], table[:held]


def _regress(model: bg.Model, train: pd.DataFrame, test: pd.DataFrame, target: str) -> Record:
    start = time.perf_counter()
    fit = bg.fit(model, train.drop(columns=target), train[target], bg.Exact())
    p = fit.predict(test)
    low, high = p.quantile([0.05, 0.95])
    scores = {"rmse": _rmse(p.mean, test[target]), "coverage": np.mean(test[target].between(low, high))}
    return {"rows": len(train), "seconds": time.perf_counter() - start, **scores, **fit.info}


def _rmse(predicted: np.ndarray, seen: pd.Series) -> float:
    return float(np.sqrt(np.mean((predicted - seen) ** 2)))


def diamonds(data: Path, share: float) -> Record:
    """Log price from the nine other columns, at rank 500 with the default kernel and priors.

    Grades count as ranks. The lengths hold zeros and slips of a decimal point, so each is kept within 15% of what is
    usual for the weight. No row is dropped.
    """
    table = pd.read_csv(data / "diamonds.csv").assign(price=lambda table: np.log(table.price))
    for name in "xyz":
        usual = np.cbrt(table.carat) * np.median(table[name] / np.cbrt(table.carat))
        table[name] = table[name].clip(0.85 * usual, 1.15 * usual)
    table = table.assign(**{name: table[name].map(order.index) for name, order in GRADES.items()})
    return _regress(bg.Model(models.gaussian, approx=bg.Nystrom(500)), *_split(table, share), "price")


def diamonds_tenth(data: Path, share: float) -> Record:
    """The same on a tenth of the training rows, to show how time grows."""
    return diamonds(data, share / 10)


def satellite(data: Path, share: float) -> Record:
    """NUTS at rank 100 for the three kinds of grey soil against the other three classes."""
    table = pd.read_csv(data / "satellite.csv").sample(frac=1, random_state=0)
    X, y = table.drop(columns=["classes", "split"]), table.classes.str.contains("grey")
    train = table.index[table.split == "train"]
    train, test = train[: round(share * len(train))], table.split == "test"
    start = time.perf_counter()
    model = bg.Model(models.logistic, approx=bg.Nystrom(100))
    fit = bg.fit(model, X.loc[train], y[train], bg.NUTS(progress=False))
    error, found = np.mean(fit.predict(X[test]).decide() != y[test]), fit.diagnostics
    mixing = {"ess": found.min_ess_bulk, "rhat": found.max_rhat, "divergences": found.divergences}
    return {"rows": len(train), "seconds": time.perf_counter() - start, **mixing, "error": error}


def vecchia(data: Path, share: float) -> Record:
    """A Matérn 3/2 field on the unit square, from 500 random cosines, with length-scale 0.05 and noise 0.1."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(111_111, 2))
    frequencies = rng.standard_normal((500, 2)) / np.sqrt(rng.chisquare(3, (500, 1)) / 3) / 0.05
    field = sum(np.cos(X @ frequency + rng.uniform(0, 2 * np.pi)) for frequency in frequencies) / np.sqrt(250)
    table = pd.DataFrame(X, columns=["east", "north"]).assign(y=field + 0.1 * rng.standard_normal(len(X)))
    model = bg.Model(models.gaussian, kernel=kernels.Matern32(), approx=bg.Vecchia(20))
    return _regress(model, *_split(table, share), "y")


def abalone(data: Path, share: float) -> Record:
    """Sparse greedy regression on the first 3,133 rows, beside the exact GP with hyperparameters of its own."""
    table = pd.read_csv(data / "abalone.csv")
    train, test = table[: round(share * 3133)], table[3133:]
    X, y, start = train.drop(columns="rings"), train.rings, time.perf_counter()
    fit = machines.sparse_greedy(X, y)
    error, seconds = _rmse(fit.predict(test).mean, test.rings), time.perf_counter() - start
    exact = _rmse(bg.fit(models.gaussian, X, y, bg.Exact()).predict(test).mean, test.rings)
    return {"rows": len(train), "seconds": seconds, "rmse": error, "exact_rmse": exact, **fit.info}


CASES: dict[str, Callable[[Path, float], Record]] = {
    case.__name__: case for case in (diamonds, diamonds_tenth, satellite, vecchia, abalone)
}


def measure(case: str, data: Path, share: float) -> Record:
    """Run one case in this process."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bg.ConvergenceWarning)
        record = CASES[case](data, share)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    doubts = [str(each.message) for each in caught if each.category is bg.ConvergenceWarning]
    machine = f"{platform.machine()}, {joblib.cpu_count()} cores, JAX {jax.__version__}"
    return record | {"gigabytes": peak / 1e9, "share": share, "doubts": doubts, "machine": machine}


def verdict(case: str, r: Record, records: dict[str, Record]) -> tuple[str, str, bool | None]:
    """What a case found, its goal, and whether it met the goal; None if that cannot be told yet."""
    if case == "satellite":
        found = f"ESS {r['ess']:.0f}, R-hat {r['rhat']:.3f}, test error {r['error']:.1%}"
        return found, "ESS 400 in 300 s", r["ess"] >= 400 and r["seconds"] <= 300
    if case == "abalone":
        excess = r["rmse"] / r["exact_rmse"] - 1
        found = f"RMSE {r['rmse']:.3f} on {r['size']} rows, exact {r['exact_rmse']:.3f}: {excess:+.2%}"
        found += f" (squared error {(1 + excess) ** 2 - 1:+.2%})"
        return found, "RMSE within 1% on a tenth of the rows", excess <= 0.01 and r["size"] <= r["rows"] / 10
    found = f"RMSE {r['rmse']:.3f}, 90% intervals cover {r['coverage']:.1%}"
    if case == "diamonds":
        met = r["seconds"] <= 300 and r["gigabytes"] <= 3 and r["rmse"] <= 0.12 and 0.87 <= r["coverage"] <= 0.95
        return found, "300 s, 3 GB, RMSE 0.12, cover 87 to 95%", met
    if case == "vecchia":
        return found, "300 s", r["seconds"] <= 300
    goal, whole = "ten times the rows in 12 times the time", records.get("diamonds")
    if whole is None or whole["share"] != r["share"]:
        return found, goal, None
    ratio = whole["seconds"] / r["seconds"]
    return f"{found}; ten times the rows take {ratio:.1f} times as long", goal, ratio <= 12


def table(records: dict[str, Record]) -> str:
    """The results as Markdown. A run on a share of the rows meets no goal."""
    lines = ["| Case | Training rows | Seconds | Peak GB | Result | Goal | Met |", "|---|--:|--:|--:|---|---|---|"]
    for case, r in records.items():
        found, goal, met = verdict(case, r, records)
        word = "" if met is None or r["share"] < 1 else "yes" if met else "no"
        lines.append(
            f"| {case} | {r['rows']:,} | {r['seconds']:.0f} | {r['gigabytes']:.1f} | {found} | {goal} | {word} |"
        )
    return "\n".join(
        [*lines, "", *(f"- {case} warned: {doubt}" for case, r in records.items() for doubt in r["doubts"])]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with diamonds.csv, satellite.csv and abalone.csv")
    parser.add_argument("cases", nargs="*", metavar="case", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--share", type=float, default=1.0, help="of the training rows, for a quick trial")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/results/large")
    parser.add_argument("--table", action="store_true", help="run nothing, and print the stored results")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")
    paths = {case: args.out / f"{case}.json" for case in CASES}
    if args.here:
        args.out.mkdir(parents=True, exist_ok=True)
        record = measure(args.cases[0], args.data, args.share)
        paths[args.cases[0]].write_text(json.dumps(record, indent=1) + "\n")
        return
    options = ["--here", "--share", str(args.share), "--out", str(args.out.resolve())]
    for case in [] if args.table else args.cases or CASES:
        command = [sys.executable, "-m", "benchmarks.large", str(args.data.resolve()), case, *options]
        subprocess.run(command, check=True, cwd=ROOT, env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"})
    print(table({case: json.loads(path.read_text()) for case, path in paths.items() if path.exists()}))


if __name__ == "__main__":
    main()
