"""Measure effective draws per second of bayesgp and its peers, and print the table of all stored results."""

import argparse
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from benchmarks import results, table
from benchmarks.measure import measure, time_to_target
from benchmarks.problems import PROBLEMS
from benchmarks.run import NotInstalledError, Settings


def _interpreter(text: str) -> tuple[str, str]:
    sampler, _, path = text.partition("=")
    if sampler not in table.SAMPLERS or not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(table.SAMPLERS)}, '=', and a Python executable")
    return sampler, os.path.abspath(path)


def _arguments() -> argparse.Namespace:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.samplers", description=__doc__)
    add = parser.add_argument
    add("--problem", nargs="+", action="extend", choices=PROBLEMS, help="default: all; with --quick, coal")
    add("--sampler", nargs="+", action="extend", choices=table.SAMPLERS, help="default: all")
    add("--quick", action="store_true", help="short chains, to see that all runs; nothing is stored")
    add("--table", action="store_true", help="measure nothing; print the stored results")
    add("--out", type=Path, metavar="FILE", help="also write the table here")
    add("--results", type=Path, default=results.RESULTS, metavar="FOLDER", help="default: benchmarks/results")
    add("--core", type=int, choices=cores, default=cores[0], help="the core to run on")
    add("--seed", type=int, default=0)
    add("--timeout", type=float, metavar="SECONDS", help="stop a longer run, and record it as not measured")
    add("--python", type=_interpreter, action="append", default=[], metavar="SAMPLER=PATH", help="another environment")
    return parser.parse_args()


def _measure_all(args: argparse.Namespace, folder: Path) -> bool:
    """Measure and store what was asked for. False if a sampler crashed."""
    os.sched_setaffinity(0, {args.core})  # workers inherit it before they start any thread
    settings = Settings(warmup=100, draws=100, seed=args.seed) if args.quick else Settings(seed=args.seed)
    problems = args.problem or (["coal"] if args.quick else PROBLEMS)
    succeeded = True
    for problem, sampler in product(problems, args.sampler or table.SAMPLERS):
        if not table.applies(sampler, problem):
            continue
        python = dict(args.python).get(sampler, sys.executable)
        print(f"{problem}, {sampler}: running", file=sys.stderr)
        try:
            record = measure(sampler, problem, settings, python, args.timeout)
            if sampler == table.OURS and "ess" in record and not args.quick:
                record["to_target"] = time_to_target(record, problem, settings, python, args.timeout)
        except NotInstalledError as error:
            outcome = f"skipped ({error}); see benchmarks/requirements.txt"
        except subprocess.CalledProcessError as error:
            outcome, succeeded = f"failed with exit status {error.returncode}", False
        else:
            results.save(folder, problem, sampler, record)
            outcome = record.get("not_measured") or f"ESS {record['ess']:.0f} in {record['wall_seconds']:.1f} s"
        print(f"{problem}, {sampler}: {outcome}", file=sys.stderr)
    return succeeded


def main() -> int:
    args = _arguments()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) if args.quick else args.results
        succeeded = args.table or _measure_all(args, folder)
        text = table.render(folder)
    print(text, end="")
    if args.out:
        args.out.write_text(text)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
