"""Rebuild the pages in this folder, and the index from their JSON: python reports/build.py [NAME ...]"""

import json
import sys
from pathlib import Path
from typing import Any

import bayesgp as bg
from bayesgp.encoding import split
from bayesgp.reporting import Report, analyse

FOLDER = Path(__file__).parent
HELD_OUT, SEED = 0.25, 0
CASES = {  # the title, the table, its target, and a table of test rows if it has one
    "crabs": ("The sex of rock crabs", "crabs", "sex", None),
    "pima": ("Diabetes in Pima women", "pima_train", "type", "pima_test"),
    "glass": ("Six types of glass", "fgl", "type", None),
    "mcycle": ("Acceleration in a motorcycle crash", "mcycle", "accel", None),
    "coal": ("Coal-mining disasters by year", "coal_yearly", "disasters", None),
}
OTHERS = {
    "rvm-tables.md": "the relevance vector machine beside its published results",
    "kuss-rasmussen.md": "Laplace and EP beside the table of Kuss and Rasmussen",
    "calibration.md": "simulation-based calibration of the methods",
}
Results = dict[str, dict[str, Any]]


def run(title: str, table: str, target: str, test_table: str | None) -> Report:
    """The default analysis of one table."""
    frame = bg.datasets.load(table).drop(columns="index", errors="ignore")
    if test_table:
        train, test, note = frame, bg.datasets.load(test_table), "The held-out rows are the table's usual test set."
    else:
        train, test = (frame.iloc[rows] for rows in split(frame[target], HELD_OUT, SEED))
        note = f"{len(test)} of {len(frame)} rows are held out, stratified, with seed {SEED}."
    halves = [part for half in (train, test) for part in (half.drop(columns=target), half[target])]
    return analyse(*halves, seed=SEED, title=title, notes=[note])


def table(head: list[str], rows: list[list[Any]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head, ["---"] * len(head), *rows])


def distance(method: dict[str, Any]) -> str:
    if gap := method.get("probability_gap"):
        return f"probabilities {gap['mean']:.3f} apart, at most {gap['extreme']:.2f}"
    return f"means {method['predictive_shift']['mean']:.2f} sd apart, sds × {method['predictive_sd_ratio']['mean']:.2f}"


def listing(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "none"


def overview(results: Results) -> list[str]:
    """When each cheap method is enough, from the figures alone."""
    lines = []
    for method in ("MAP", "Laplace", "EP"):
        found = {name: result["methods"][method] for name, result in results.items() if method in result["methods"]}
        enough = [name for name in found if found[name]["enough"]]
        better = {who: [name for name in found if found[name]["better"] == who] for who in ("NUTS", method)}
        line = f"- **{method}** is enough on {len(enough)} of {len(found)} tables" + f": {listing(enough)}" * bool(
            enough
        )
        line += f". Held-out rows favour NUTS over it on {listing(better['NUTS'])}"
        lines.append(line + f", and favour it on {listing(better[method])}" * bool(better[method]) + ".")
    mode = {name: result["methods"]["MAP"] for name, result in results.items()}
    deciding = [name for name in mode if mode[name]["decisions_changed"] is not None]
    changed = sum(mode[name]["decisions_changed"] for name in deciding)
    total = sum(results[name]["held_out_rows"] for name in deciding)
    lines.append(
        f"- **For the likeliest class alone**, MAP and the posterior disagree on {changed} of {total} held-out rows "
        f"({changed / total:.1%}) of {listing(deciding)}."
    )
    for name in (name for name in mode if not mode[name]["enough"]):
        lines.append(f"- **Where MAP parts from the posterior on {name}:** {distance(mode[name])}.")
    return lines


def index(results: Results) -> str:
    """The text of README.md."""
    pages, figures = [], []
    for name, result in results.items():
        rows, diagnostics = f"{result['training_rows']} + {result['held_out_rows']}", result["diagnostics"]
        health = f"{diagnostics['max_rhat']:.3f}, {diagnostics['min_ess_bulk']:.0f}, {diagnostics['divergences']}"
        failed = [check for check, row in result["predictive_check"].items() if not row["passed"]]
        check = f"fails: {listing(failed)}" if failed else "passes"
        pages.append([f"[{name}]({name}.html)", rows, result["evidence"][0]["name"], result["headline"], check, health])
        for method, found in result["methods"].items():
            if method != "NUTS":
                score = f"{found['log_score_difference']:+.3f} ± {found['log_score_se']:.3f}"
                changed = "" if found["decisions_changed"] is None else found["decisions_changed"]
                figures.append([name, method, distance(found), changed, score, "yes" if found["enough"] else "no"])
    parts = [
        "# Reports",
        "MAP, Laplace and EP against the whole posterior (NUTS) on five classic tables, at default settings. "
        "GitHub does not render HTML, so download a page to "
        "read it. `python reports/build.py` rebuilds the pages, their JSON and this index.",
        table(
            [
                "Page",
                "Training + held-out rows",
                "Model chosen",
                "Verdict",
                "Predictive check",
                "R-hat, ESS, divergences",
            ],
            pages,
        ),
        "## When is MAP enough?",
        "\n".join(overview(results)),
        "[Enough](../docs/contrast.md#the-verdict) means that the predictions are close to the posterior's, and lose "
        "little on held-out rows. Each table is small and has one split, so a gain in log score within about twice its "
        "standard error goes unseen.",
        "## Each method against NUTS, on held-out rows",
        table(["Table", "Method", "Mean distance", "Decisions changed", "Log score less NUTS's", "Enough"], figures),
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
