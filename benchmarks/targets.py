"""Time and memory of everything but the comparison of samplers. Each run is a cold process."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results" / "targets.json"
COLD = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
SIZES = (50, 100, 200, 400)


def work(cores: int, *arguments: object, python: str = sys.executable) -> dict[str, Any]:
    """One workload, pinned to so many cores."""
    pinned = sorted(os.sched_getaffinity(0))[:cores]
    command = ["taskset", "-c", ",".join(map(str, pinned)), python, "-m", "benchmarks.workloads", *map(str, arguments)]
    output = subprocess.run(command, cwd=ROOT, env=COLD, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1], parse_float=lambda text: round(float(text), 3))


def type_two(peers: str) -> dict[str, Any]:
    """scikit-learn's Laplace classifier has the logistic link, and GPy's the probit."""
    pairs = [(library, "regression") for library in ("bayesgp", "scikit-learn", "GPy")]
    pairs += [("bayesgp", "logistic"), ("scikit-learn", "logistic"), ("bayesgp", "probit"), ("GPy", "probit")]
    return {
        f"{task}, {library}": work(1, "type_two", library, task, python=peers if library == "GPy" else sys.executable)
        for library, task in pairs
    }


def plot(results: dict[str, Any], path: Path) -> None:
    """Time against n."""
    from matplotlib.figure import Figure

    runs = {int(n): run for n, run in results["sizes"].items()} | {1000: results["thousand"]}
    ax = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    ax.loglog(list(runs), [run["seconds"] for run in runs.values()], "o-")
    for n, run in runs.items():
        ax.annotate(f"ESS {run['ess']:,.0f}", (n, run["seconds"]), (-18, 8), textcoords="offset points", ha="center")
    ax.set_xticks(list(runs), map(str, runs))
    ax.set_yticks([5, 10, 20], ["5", "10", "20"])
    ax.minorticks_off()
    ax.margins(0.16)
    ax.set(xlabel="rows", ylabel="seconds, compilation included", title="Default NUTS for two classes, on 2 cores")
    ax.figure.savefig(path, dpi=110)


def main() -> None:
    cases = {
        "type_two": lambda: type_two(args.peers),
        "sizes": lambda: {str(n): work(2, "nuts", n) for n in SIZES},
        "thousand": lambda: work(2, "nuts", 1000),
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.targets", description=__doc__)
    parser.add_argument("--case", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="an interpreter that has GPy")
    args = parser.parse_args()
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for case in args.case:
        results[case] = cases[case]()
        print(case, json.dumps(results[case]), flush=True)
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    if {"sizes", "thousand"} <= results.keys():
        plot(results, ROOT / "docs" / "images" / "time-against-n.png")


if __name__ == "__main__":
    main()
