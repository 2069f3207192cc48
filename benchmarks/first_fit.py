"""What a first answer costs, beside R and an earlier release. `python -m benchmarks.first_fit --help`.

Each figure is the median of the CPU seconds of several new processes, on one core and with no compilation cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CURVES = ("temp", "ibh", "dpg", "humidity", "vis")


class Problem(NamedTuple):
    formula: str
    program: str
    method: str
    in_r: str  # the same model of the table d
    other: str  # another formula for the same table


PROBLEMS = {
    "sleepstudy": Problem(
        "Reaction ~ Days + (1 | Subject)",
        "gaussian",
        "Exact",
        "lmer(Reaction ~ Days + (1 | Subject), d)",
        "Reaction ~ 1 + (1 | Subject)",
    ),
    "epilepsy": Problem(
        "count ~ Age + Base + Trt + (1 | patient)",
        "poisson",
        "Laplace",
        "glmer(count ~ Age + Base + Trt + (1 | patient), d, poisson, control = glmerControl(calc.derivs = FALSE))",
        "count ~ Base + Trt + (1 | patient)",
    ),
    "coal_yearly": Problem(
        "disasters ~ gp(year)",
        "poisson",
        "Laplace",
        "gam(disasters ~ s(year), poisson, d, method = 'REML')",
        "disasters ~ year + gp(year)",
    ),
    "la_ozone": Problem(
        "log(ozone) ~ " + " + ".join(f"gp({name})" for name in CURVES),
        "gaussian",
        "Exact",
        f"gam(log(ozone) ~ {' + '.join(f's({name})' for name in CURVES)}, data = d, method = 'REML')",
        "log(ozone) ~ " + " + ".join(f"gp({name})" for name in CURVES[:4]) + f" + {CURVES[4]}",
    ),
}


def _seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(problem: Problem, file: Path) -> dict[str, float]:
    """In a process that has imported nothing heavy."""
    libraries = "import jax, numpyro, pandas, scipy.linalg, scipy.optimize"
    found = {"importing the libraries": _seconds(lambda: exec(libraries))}
    found["importing the rest"] = _seconds(lambda: exec("from bayesgp import fit, formula, models"))

    import pandas as pd

    import bayesgp as bg

    table, method = pd.read_csv(file), getattr(bg, problem.method)()
    model = bg.formula(problem.formula, getattr(bg.models, problem.program))

    def first() -> None:
        fit = bg.fit(model, table, method)
        str(fit)
        fit.predict(table).latent.quantile([0.05, 0.95])

    found["a fit, its table and a band"] = _seconds(first)
    found["a fit on one row fewer"] = _seconds(lambda: bg.fit(model, table[1:], method))
    other = bg.formula(problem.other, getattr(bg.models, problem.program))
    found["another formula"] = _seconds(lambda: bg.fit(other, table, method))
    return found


def printed(command: list[Any], checkout: Path = ROOT) -> Any:
    """What a new process prints, with the package of this checkout."""
    environment = {"PYTHONPATH": str(checkout), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def _in_r(problem: Problem, file: Path) -> dict[str, float]:
    script = "suppressMessages({library(lme4); library(mgcv)}); d <- read.csv(commandArgs(TRUE)[1]); "
    script += f"invisible({problem.in_r}); d <- d[-1, ]; cat(sum(system.time({problem.in_r})[1:2]))"
    return {"a fit on one row fewer": printed(["Rscript", "-e", script, file])}


def race(data: Path, checkouts: dict[str, Path], runs: int, scratch: Path) -> None:
    import pandas as pd

    from bayesgp import datasets

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rows = []
    for name, problem in PROBLEMS.items():
        file = scratch / f"{name}.csv"
        table = pd.read_csv(data / file.name) if name == "la_ozone" else datasets.load(name)
        table.to_csv(file, index=False)
        for _ in range(runs):
            rows.append({"problem": name, "by": "R", **_in_r(problem, file)})
            for label, checkout in checkouts.items():
                found = printed([sys.executable, "-P", __file__, "--here", name, file], checkout)
                rows.append({"problem": name, "by": label, **found})
    print(pd.DataFrame(rows).groupby(["problem", "by"], sort=False).median().round(2).to_string(na_rep=""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds la_ozone.csv")
    parser.add_argument("--release", type=Path, help="a checkout of another version, to run beside this one")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--here", choices=list(PROBLEMS), help="measure one problem in this process; data is its file")
    given = parser.parse_args()
    if given.here:
        print(json.dumps(measure(PROBLEMS[given.here], given.data)))
    else:
        other = {} if given.release is None else {"release": given.release.resolve()}
        with tempfile.TemporaryDirectory() as folder:
            race(given.data, {"bayesgp": ROOT} | other, given.runs, Path(folder))
