"""One JSON file for each problem and sampler, so that any can be rerun, and two commands can run at once."""

import json
import os
from pathlib import Path

from benchmarks.measure import Record

RESULTS = Path(__file__).resolve().parent / "results"


def save(folder: Path, problem: str, sampler: str, record: Record) -> None:
    """Replace the record atomically. A run that was cut off does not displace a measurement."""
    if "not_measured" in record and "ess" in load(folder, problem).get(sampler, {}):
        return
    folder.mkdir(parents=True, exist_ok=True)
    lines = (f" {json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in record.items())
    partial = folder / f"{problem}-{sampler}.{os.getpid()}.partial"
    partial.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    partial.replace(folder / f"{problem}-{sampler}.json")


def load(folder: Path, problem: str) -> dict[str, Record]:
    """A problem's records, by sampler."""
    paths = sorted(folder.glob(f"{problem}-*.json"))
    return {path.stem.removeprefix(f"{problem}-"): json.loads(path.read_text()) for path in paths}
