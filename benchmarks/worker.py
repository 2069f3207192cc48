"""The cold process of one measurement: `python -m benchmarks.worker SAMPLER PROBLEM SETTINGS_JSON FOLDER`.

It needs only NumPy and the sampler, and leaves `run.json` and `draws.npz` in the folder.
"""

import importlib
import json
import platform
import sys
from pathlib import Path

import numpy as np

from benchmarks.problems import PROBLEMS
from benchmarks.run import NotInstalledError, Settings


def main(sampler: str, problem: str, settings: str, folder: str) -> None:
    report = Path(folder) / "run.json"
    try:
        runner = importlib.import_module(f"benchmarks.runners.with_{sampler}")
    except (ModuleNotFoundError, NotInstalledError) as error:
        report.write_text(json.dumps({"not_installed": str(error)}))
        return
    run = runner.sample(PROBLEMS[problem](), Settings(**json.loads(settings)))
    np.savez(Path(folder) / "draws.npz", **run.draws)
    facts = {
        "wall_seconds": round(run.clock.wall, 2),
        "cpu_seconds": round(run.clock.cpu, 2),
        "shared_seconds": round(run.shared_seconds, 2),
        "divergences": run.divergences,
        "versions": {"python": platform.python_version(), **run.versions},
    }
    report.write_text(json.dumps(facts))


if __name__ == "__main__":
    main(*sys.argv[1:])
