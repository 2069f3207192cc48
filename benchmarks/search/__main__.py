"""python -m benchmarks.search [NAME ...] races on those tables, and prints the table of all that have been run."""

import argparse
import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from bayesgp.reporting import analyse
from benchmarks.search.peers import PEERS
from benchmarks.search.tables import TABLES, Halves, halves

RESULTS = Path(__file__).parents[1] / "results" / "search"


@joblib.Memory(Path(tempfile.gettempdir()) / "bayesgp-search-peers", verbose=0).cache
def peer_scores(data: Halves, kind: str) -> dict[str, np.ndarray]:
    """They are seeded, so a second run reads them from the temporary folder."""
    return {name: peer(data, kind) for name, peer in PEERS.items()}


def race(name: str, folder: Path) -> dict[str, Any]:
    """The report sees only the table: it is not told the kind of y, nor which columns are groups."""
    data = halves(name, folder)
    report = analyse(*data)
    own, peers = report.predict(data.X_test).log_prob(data.y_test), peer_scores(data, TABLES[name].kind)
    found = report.to_dict()
    return {
        "rows": len(data.y),
        "inputs": data.X.shape[1],
        "scores": {"report": own.mean()} | {peer: scores.mean() for peer, scores in peers.items()},
        "se_against_plain_gp": np.std(own - peers["plain GP"], ddof=1) / len(own) ** 0.5,
        "winner_alone": found["methods"][found["reference"]]["log_score"],
    } | {key: found[key] for key in ("model", "formula", "reference", "headline")}


def table() -> str:
    """In Markdown."""
    found = {name: json.loads(path.read_text()) for name in TABLES if (path := RESULTS / f"{name}.json").exists()}
    scores = pd.DataFrame({name: each["scores"] for name, each in found.items()}).T
    scores = scores.replace(-np.inf, np.nan)  # a peer that gives some row no chance at all is left out of the means
    lines = [["Table", "Training rows", "Inputs", *scores.columns, "report less plain GP"], ["---"] * 9]
    for name, each in found.items():
        lead = f"{scores['report'][name] - scores['plain GP'][name]:+.2f} ± {each['se_against_plain_gp']:.2f}"
        lines.append([name, each["rows"], each["inputs"], *scores.loc[name].map("{:.2f}".format), lead])
    leads = scores.drop(columns="report").rsub(scores["report"], axis=0)
    lines.append(["**mean lead of the report**", "", "", "", *leads.mean().map("{:+.3f}".format), ""])
    lines.append(["**median lead**", "", "", "", *leads.median().map("{:+.3f}".format), ""])
    lines.append(
        ["**tables where it leads**", "", "", "", *(map("{} of {}".format, (leads > 0).sum(), leads.count())), ""]
    )
    return (
        "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
        .replace("+nan ± nan", "")
        .replace("nan", "fails")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(TABLES)}; all if left out")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of the tables")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    RESULTS.mkdir(exist_ok=True)
    for name in arguments.names or TABLES:
        (RESULTS / f"{name}.json").write_text(json.dumps(race(name, arguments.data), indent=1) + "\n")
    print(table())


if __name__ == "__main__":
    main()
