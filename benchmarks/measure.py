"""Run a sampler in a cold process, and reduce its draws to a small record."""

import json
import math
import os
import signal
import subprocess
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from benchmarks.run import NotInstalledError, Settings

Record = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
TARGET_ESS = 400
DEAR = 300  # seconds: a run so long is not repeated
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "STAN_NUM_THREADS",
)


def _cold_environment(folder: Path) -> dict[str, str]:
    """One thread, and every compilation cache off or empty."""
    return {
        **os.environ,
        **dict.fromkeys(THREAD_VARIABLES, "1"),
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "PYTENSOR_FLAGS": f"base_compiledir={folder / 'pytensor'},floatX=float64",
        "NUMBA_CACHE_DIR": str(folder / "numba"),
    }


def _execute(command: list[str], environment: dict[str, str], timeout: float | None) -> None:
    """As `subprocess.run`, but an interruption also stops the worker's children, such as Stan's executable."""
    with subprocess.Popen(command, cwd=ROOT, env=environment, process_group=0) as process:
        try:
            status = process.wait(timeout)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    if status:
        raise subprocess.CalledProcessError(status, command)


def _rounded(values: np.ndarray, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def summarise(draws: dict[str, np.ndarray]) -> Record:
    """The smallest bulk ESS, and each site's means with their Monte Carlo errors (of the log, but for t)."""
    ess, mean, mcse = {}, {}, {}
    for site, values in draws.items():
        chains, length = values.shape[:2]
        flat = (values if site == "t" else np.log(values)).reshape(chains, length, -1)
        ess[site] = round(float(np.min(array_stats.ess(flat, chain_axis=0, draw_axis=1, method="bulk"))), 1)
        mean[site] = _rounded(flat.mean(axis=(0, 1)), 5)
        mcse[site] = _rounded(array_stats.mcse(flat, chain_axis=0, draw_axis=1, method="mean"), 3)
    smallest = float(np.min(list(ess.values())))
    return {"chains": chains, "draws": length, "ess": smallest, "ess_by_site": ess, "mean": mean, "mcse": mcse}


def measure(sampler: str, problem: str, settings: Settings, python: str, timeout: float | None) -> Record:
    """One cold run, on the cores that this process is pinned to."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [python, "-m", "benchmarks.worker", sampler, problem, json.dumps(asdict(settings)), name]
        try:
            _execute(command, _cold_environment(folder), timeout)
        except subprocess.TimeoutExpired:
            return {"not_measured": f"stopped after {timeout:.0f} s"}
        facts = json.loads((folder / "run.json").read_text())
        if "not_installed" in facts:
            raise NotInstalledError(facts["not_installed"])
        with np.load(folder / "draws.npz") as draws:
            return {**facts, "seed": settings.seed, **summarise(dict(draws))}


def time_to_target(first: Record, problem: str, settings: Settings, python: str, timeout: float | None) -> Record:
    """Our cold time to ESS 400: further cold runs, with draws scaled from the last run's ESS until one reaches it.

    The time is that of the last run alone, so it is what a user who knew the right length would wait. A costly first
    run stands for itself, as an upper bound.
    """
    last, attempts = first, 0
    while attempts < 5 and last.get("ess", 0) > 0 and first["wall_seconds"] < DEAR:
        draws = max(50, math.ceil(1.1 * last["draws"] * TARGET_ESS / last["ess"]))
        last, attempts = measure("bayesgp", problem, replace(settings, draws=draws), python, timeout), attempts + 1
        if last.get("ess", 0) >= TARGET_ESS:
            break
    if last.get("ess", 0) >= TARGET_ESS:
        return {"attempts": attempts, **{key: last[key] for key in ("wall_seconds", "cpu_seconds", "draws", "ess")}}
    return {"not_measured": last.get("not_measured", f"ESS {TARGET_ESS} not reached")}
