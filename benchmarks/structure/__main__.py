"""`python -m benchmarks.structure DATA [CASE ...]`: each case in a fresh process, without a compilation cache.

A race runs on one core, and the other cases on all. Results go to benchmarks/results/structure/.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import warnings
from pathlib import Path

from benchmarks.measure import ROOT, THREAD_VARIABLES
from benchmarks.structure import growth, reports, sampling, sums, type_two, waiting

RACES = sampling.RACES | type_two.RACES | sums.RACES
CASES = RACES | sampling.CASES | type_two.CASES | waiting.CASES | growth.CASES | reports.CASES | sums.CASES


def _measure(case: str, data: Path, out: Path) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        record = CASES[case](data)
    record["doubts"] = sorted({str(each.message) for each in caught if each.category.__name__ == "ConvergenceWarning"})
    if case not in reports.CASES:  # which work in another process
        record["peak_gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    record["cores"] = len(os.sched_getaffinity(0))
    text = json.dumps(json.loads(json.dumps(record), parse_float=lambda x: float(f"{float(x):.9g}")), indent=1)
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{case}.json").write_text(text + "\n")
    print(case, json.dumps(json.loads(text)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.structure", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with birthdays.csv, diamonds.csv, heaton_satellite.csv.gz")
    parser.add_argument("cases", nargs="*", metavar="case", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/results/structure")
    parser.add_argument("--here", action="store_true", help="in this process, as for a profiler")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")
    cores = os.sched_getaffinity(0)
    for case in args.cases or CASES:
        if args.here:
            _measure(case, args.data, args.out)
            continue
        os.sched_setaffinity(0, {min(cores)} if case in RACES else cores)
        environment = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
        environment |= dict.fromkeys(THREAD_VARIABLES if case in RACES else (), "1")
        command = [sys.executable, "-m", "benchmarks.structure", args.data.resolve(), case, "--here"]
        environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        subprocess.run([*command, "--out", args.out.resolve()], cwd=ROOT, env=environment, check=False)


if __name__ == "__main__":
    main()
