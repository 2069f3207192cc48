"""The stored records as Markdown."""

from pathlib import Path
from statistics import geometric_mean

from benchmarks import agreement, results
from benchmarks.measure import DEAR, TARGET_ESS, Record
from benchmarks.problems import HEADLINE, PROBLEMS

OURS = "bayesgp"
SAMPLERS = {"numpyro": "NumPyro", "stan": "Stan", "pymc": "PyMC, nutpie", OURS: "bayesgp"}

SCORE_HEADER = [
    "Problem",
    *SAMPLERS.values(),
    "Ratio to best peer",
    f"Seconds to ESS {TARGET_ESS}",
    "Largest z (limit)",
]
RUN_HEADER = ["Problem", "Sampler", "Chains × draws", "ESS", "Wall s", "CPU s", "Of which compilation s", "Divergences"]
NOTES = f"""\
Smallest bulk ESS over the hyperparameters and t (normal500: the hyperparameters), per second, in a cold process on one
core. Warm-up and compilation are counted; imports and Stan's C++ build are not. A peer runs one chain, so its
compilation counts at a quarter. bayesgp is charged its wall time, a peer the smaller of its wall and CPU time.
Seconds to ESS {TARGET_ESS} is a separate cold run of bayesgp, with its draws scaled from the first run's ESS and raised
until it gets there; a first run of over {DEAR} s is not repeated. z compares posterior means between samplers in units
of their Monte Carlo error; a sampler that disagrees scores nothing."""


def applies(sampler: str, problem: str) -> bool:
    """With normal noise the only peer is NumPyro on the marginal likelihood."""
    return problem != "normal500" or sampler in ("numpyro", OURS)


def rate(sampler: str, record: Record) -> float:
    """ESS a second. A peer is not charged for time that its core gave to others, so a busy machine only hurts us."""
    seconds = record["wall_seconds"] - 0.75 * record["shared_seconds"]
    if sampler != OURS:
        seconds *= min(1.0, record["cpu_seconds"] / record["wall_seconds"])
    return record["ess"] / seconds


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def _score_row(problem: str, measured: dict[str, Record]) -> tuple[list[str], float | None]:
    """A problem's row, and our ratio to the best peer if both have a score."""
    verdict = agreement.check(measured)
    outliers = verdict.outliers if verdict else set()
    rates = {sampler: rate(sampler, record) for sampler, record in measured.items() if sampler not in outliers}
    peers = [value for sampler, value in rates.items() if sampler != OURS]
    ratio = rates[OURS] / max(peers) if OURS in rates and peers else None
    cells = {sampler: "not measured" if applies(sampler, problem) else "–" for sampler in SAMPLERS}
    cells |= dict.fromkeys(outliers, "disagrees") | {sampler: _number(value) for sampler, value in rates.items()}
    seconds = measured[OURS].get("to_target", {}).get("wall_seconds") if OURS in rates else None
    row = [
        problem,
        *cells.values(),
        "–" if ratio is None else f"{_number(ratio)}×",
        "–" if seconds is None else _number(seconds),
        "–" if verdict is None else f"{verdict.largest_z:.1f} ({verdict.threshold:.1f})",
    ]
    return row, ratio


def _run_row(problem: str, sampler: str, record: Record) -> list[str]:
    return [
        problem,
        SAMPLERS[sampler],
        f"{record['chains']} × {record['draws']}",
        f"{record['ess']:.0f}",
        f"{record['wall_seconds']:.1f}",
        f"{record['cpu_seconds']:.1f}",
        f"{record['shared_seconds']:.1f}" if record["shared_seconds"] else "–",
        str(record["divergences"]),
    ]


def _headline(ratios: dict[str, float]) -> str:
    if missing := [problem for problem in HEADLINE if problem not in ratios]:
        return f"No geometric mean over the first six problems: no ratio for {', '.join(missing)}."
    six = [ratios[problem] for problem in HEADLINE]
    return f"Geometric mean over the first six problems: {geometric_mean(six):.1f}×; the smallest is {min(six):.1f}×."


def render(folder: Path) -> str:
    scores, runs, ratios = [], [], {}
    for problem in PROBLEMS:
        records = results.load(folder, problem)
        if not records:
            continue
        measured = {sampler: records[sampler] for sampler in SAMPLERS if "ess" in records.get(sampler, {})}
        row, ratio = _score_row(problem, measured)
        scores.append(row)
        runs += [_run_row(problem, sampler, record) for sampler, record in measured.items()]
        if ratio is not None:
            ratios[problem] = ratio
    return "\n\n".join([_markdown(SCORE_HEADER, scores), _headline(ratios), NOTES, _markdown(RUN_HEADER, runs)]) + "\n"
