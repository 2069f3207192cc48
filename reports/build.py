"""Rebuild the pages in this folder, and the index from their JSON: python reports/build.py [NAME ...]"""

import json
import sys
from pathlib import Path
from typing import Any

import bayesgp as bg
from bayesgp.reporting import Report, analyse

FOLDER = Path(__file__).parent
SURVIVAL = {"formula": "time ~ sex + tpi + gp(age) + gp(wbc)", "options": {"event": "event"}}
SURVIVAL |= {"models": [bg.models.weibull, bg.models.loglogistic]}
CASES: dict[str, tuple[str, str, str, list[str], dict[str, Any]]] = {  # title, table, target, dropped columns, options
    "crabs": ("The sex of rock crabs", "crabs", "sex", ["index"], {}),
    "pima": ("Diabetes in Pima women", "pima_train", "type", [], {}),
    "iris": ("Three species of iris", "iris", "Species", [], {}),
    "birth-weight": ("Smoking and low birth weight", "birthwt", "low", [], {"keep": "smoke"}),
    "air-passengers": ("Airline passengers by month", "air_passengers", "passengers", [], {"time": "date"}),
    "mcycle": ("Acceleration in a motorcycle crash", "mcycle", "accel", [], {}),
    "coal": ("Coal-mining disasters by year", "coal_yearly", "disasters", [], {}),
    "mauna-loa": ("Carbon dioxide at Mauna Loa", "mauna_loa_co2", "co2", ["year", "month"], {}),
    "sleep": ("Reaction times under lost sleep", "sleepstudy", "Reaction", [], {"group": "Subject"}),
    "leukaemia": ("Survival with leukaemia", "leukemia", "time", ["xcoord", "ycoord", "district"], SURVIVAL),
}
CODES = ["race"]  # columns whose numbers stand for categories
OTHERS = {
    "rvm-tables.md": "the relevance vector machine beside its published results",
    "kuss-rasmussen.md": "Laplace and EP beside the table of Kuss and Rasmussen",
    "verdicts.md": "how often the verdict agrees with a large fresh test set",
    "luck.md": "how often any verdict could",
    "calibration.md": "simulation-based calibration of the methods",
}
Results = dict[str, dict[str, Any]]


def run(title: str, name: str, target: str, dropped: list[str], options: dict[str, Any]) -> Report:
    """The default analysis of one table."""
    frame = bg.datasets.load(name).drop(columns=dropped)
    frame = frame.astype(dict.fromkeys(frame.columns.intersection(CODES), "category"))
    return analyse(frame if "formula" in options else frame.drop(columns=target), frame[target], title=title, **options)


def table(head: list[str], rows: list[list[Any]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head, ["---"] * len(head), *rows])


def listing(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "none"


def index(results: Results) -> str:
    """The text of README.md."""
    pages, figures = [], []
    for name, result in results.items():
        failed = [check for check, row in result["predictive_check"].items() if not row["passed"]]
        model = f"{result['model']}: <code>{result['formula'].replace('|', '&#124;')}</code>"
        check = f"fails: {listing(failed)}" if failed else "passes"
        pages.append([f"[{name}]({name}.html)", result["rows"], model, result["headline"], check])
        for method, found in result["methods"].items():
            if method != result["reference"]:
                seen = f"{0.0 - found['log_score_difference']:.3f} ± {found['log_score_se']:.3f}"
                width = "" if found["width_gap"] is None else f"{found['width_gap']:.0%}"
                shift = "" if found["coefficient_shift"] is None else f"{abs(found['coefficient_shift']):.2f}"
                changed = "" if found["decisions_changed"] is None else found["decisions_changed"]
                cells = [
                    f"{found['expected_loss']:.3f}",
                    seen,
                    changed,
                    width,
                    shift,
                    "yes" if found["enough"] else "no",
                ]
                figures.append([name, method, *cells])
    cheaper = {name: result["reference"] for name, result in results.items() if result["stand_in"]}
    stand_ins = "".join(f" For {name}, {method} stands in for the posterior." for name, method in cheaper.items())
    gaps = ["Expected loss", "Held-out loss", "Decisions changed", "Intervals off by", "Worst coefficient, in sds"]
    parts = [
        "# Example reports",
        "Each is the default [report](../docs/reports.md), with the model that its search found. Only the survival "
        "model is named. Download a page to read it. `python reports/build.py` rebuilds the pages and this index.",
        table(["Page", "Rows", "Model", "Verdict", "Predictive check"], pages),
        "## Each method against the full posterior",
        "Losses are in nats a row, by cross-validation. "
        "For sleep, whole subjects are held out, and for air-passengers the later months." + stand_ins,
        table(["Table", "Method", *gaps, "Enough"], figures),
        "## Other results",
        "\n".join(f"- [{file}]({file}): {what}" for file, what in OTHERS.items()),
    ]
    return "\n\n".join(parts) + "\n"


def main(names: list[str]) -> None:
    if unknown := set(names) - set(CASES):
        sys.exit(f"There is no report {listing(sorted(unknown))}. The names are {listing(list(CASES))}.")
    for name in names or CASES:
        report = run(*CASES[name])
        report.save(FOLDER / f"{name}.html")
        (FOLDER / f"{name}.json").write_text(json.dumps(report.to_dict(), indent=1, allow_nan=False) + "\n")
        print(report, end="\n\n", flush=True)
    built = [path for name in CASES if (path := FOLDER / f"{name}.json").exists()]
    (FOLDER / "README.md").write_text(index({path.stem: json.loads(path.read_text()) for path in built}), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
