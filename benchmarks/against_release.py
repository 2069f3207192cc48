"""Our own side of each figure in docs/performance.md, beside another checkout. See `--help`.

Each run is a new process on one core, without a compilation cache. The two checkouts run at the same time, so that
both meet the same load on the machine. The figure is the median of the CPU seconds.
"""

import argparse
import functools
import json
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, repeat
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results" / "against_release.json"


def workloads(data: Path) -> dict[str, Callable[[], Any]]:
    """By name. They use only what the manual shows, so that a release can run them."""
    import numpy as np
    import pandas as pd

    import bayesgp as bg
    from bayesgp import kernels, models
    from bayesgp.reporting import analyse
    from benchmarks import problems
    from benchmarks.runners.with_bayesgp import model_of
    from benchmarks.structure import common, growth, reports, sampling, type_two, waiting
    from benchmarks.workloads import _bayesgp, synthetic

    def nuts(name: str, **options: Any) -> None:
        problem = problems.PROBLEMS[name]()
        bg.fit(bg.Model(model_of(problem), **options), problem.X, problem.y)

    def laplace(name: str, times: int) -> None:
        model, simulate, size = growth.MODELS[name]
        bg.fit(model, simulate(times * size), bg.Laplace())

    def report(name: str) -> str:
        load, target = reports.TABLES[name]
        table = load(data)
        return analyse(table.drop(columns=target), table[target]).html

    def series() -> None:
        table, model = common.series(100_000), bg.Model(models.gaussian, kernel=kernels.Matern32(), mean=0.0)
        bg.fit(model, table.time, table.y, bg.Exact("ml"))

    def field() -> None:
        table = common.counts_on_a_field(12_000)
        X, model = table[["east", "north"]], bg.Model(models.poisson, kernel=kernels.Matern32())
        _ = bg.fit(model, X[:10_000], table.y[:10_000], bg.Laplace()).predict(X[10_000:]).latent.mean

    def birthdays() -> None:
        table = pd.read_csv(data / "birthdays.csv").assign(y=lambda table: np.log(table.births))
        bg.fit(bg.formula("y ~ gp(id) + periodic(id, period=365.25) + factor(day_of_week)"), table, bg.Exact())

    def on_a_basis() -> None:
        X, y, sd = sampling._birthdays(data)
        bg.fit(sampling._birthday_model(sd, bg.Hilbert(20, 1.5)), X, y)

    partial, coal = functools.partial, bg.formula("disasters ~ gp(year)", models.poisson)
    found: dict[str, Callable[[], Any]] = {"nuts_coal_formula": lambda: bg.fit(coal, bg.datasets.load("coal_yearly"))}
    found |= {f"nuts_{name}": partial(nuts, name) for name in ("coal", "mcycle", "ripley")}
    found |= {f"nuts_dense_{name}": partial(nuts, name, approx=bg.Dense()) for name in problems.PROBLEMS}
    found |= {f"nuts_{n}_rows": partial(bg.fit, models.logistic, *synthetic(n, "logistic")) for n in (50, 1000)}
    found |= {"nuts_birthdays_on_a_basis": on_a_basis, "series": series, "field": field, "birthdays": birthdays}
    found |= {f"nuts_{name}": partial(case, data) for name, case in sampling.CASES.items()}
    found |= {name: partial(case, data) for name, case in (waiting.CASES | type_two.CASES).items()}
    found |= {f"{name}_x{times}": partial(laplace, name, times) for name in growth.MODELS for times in (1, 10)}
    found |= {f"report_{name}": partial(report, name) for name in reports.TABLES}
    for task in ("regression", "logistic", "probit"):
        found[f"type_two_{task}"] = partial(_bayesgp(task), *synthetic(2000, task))
    return found


def _here(name: str, data: Path) -> float:
    import bayesgp  # noqa: F401  from the checkout that the path names, before this one is added to it

    sys.path.insert(0, str(ROOT))
    warnings.simplefilter("ignore")
    work, start = workloads(data)[name], time.process_time()
    work()
    return time.process_time() - start


def race(names: list[str], data: Path, checkouts: dict[str, Path], runs: int) -> None:
    from benchmarks.first_fit import printed

    def run(name: str, core: int, checkout: Path) -> float:
        return printed(["taskset", "-c", str(core), sys.executable, "-P", __file__, data, name, "--here"], checkout)

    cores = sorted(os.sched_getaffinity(0))[: len(checkouts)]
    for name in names:
        with ThreadPoolExecutor(len(cores)) as pool:
            rounds = [list(pool.map(run, repeat(name), cycle(cores), checkouts.values())) for _ in range(runs)]
        seconds = dict(zip(checkouts, zip(*rounds)))
        found = {label: round(statistics.median(each), 1) for label, each in seconds.items()} | {"runs": runs}
        print(name, found, flush=True)
        known = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        RESULTS.write_text(json.dumps(dict(sorted((known | {name: found}).items())), indent=1) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with birthdays.csv, diamonds.csv, heaton_satellite.csv.gz")
    parser.add_argument("names", nargs="*", help="of the workloads; by default all, which takes hours")
    parser.add_argument("--release", type=Path, help="a checkout of another version, to run beside this one")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--here", action="store_true", help="run one workload in this process, as for a profiler")
    given = parser.parse_args()
    if given.here:
        print(_here(given.names[0], given.data))
    else:
        other = {} if given.release is None else {"release": given.release.resolve()}
        race(given.names or list(workloads(given.data)), given.data.resolve(), {"bayesgp": ROOT} | other, given.runs)
