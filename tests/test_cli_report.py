import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import datasets, kernels, models, reporting
from bayesgp.cli import main

CRABS = str(Path(datasets.__file__).parent / "crabs.csv")


class Reached(Exception):
    """Carries the arguments of the analysis, in place of running it."""


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    def stop(X, y, X_test, y_test, **options):
        raise Reached({"X": X, "y": y, "X_test": X_test, "y_test": y_test, **options})

    def call(data, flags):
        with pytest.raises(Reached) as caught:
            main(["report", data, *flags.split()])
        return caught.value.args[0]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reporting, "analyse", stop)
    return call


def test_a_seeded_stratified_share_is_held_out(arguments, capsys):
    first, again, other = (
        arguments(CRABS, f"--target SEX --drop index --holdout 0.25 --seed {seed}") for seed in (1, 1, 2)
    )
    assert "'sex' has two values, so the first model is probit" in capsys.readouterr().out
    assert first["y_test"].value_counts().tolist() == [25, 25]
    assert sorted([*first["X"].index, *first["X_test"].index]) == list(range(2, 202))
    assert first["X_test"].equals(again["X_test"]) and not first["X_test"].equals(other["X_test"])
    assert (first["models"], first["kernels"], first["loss"], first["seed"]) == (None, None, None, 1)
    assert "index" not in first["X"] and "sex" not in first["X"]


def test_flags_reach_the_analysis(arguments):
    crabs = datasets.load("crabs")
    crabs.assign(FL=crabs.FL.mask(crabs.index == 0))[:20].iloc[:, ::-1].to_csv("test.csv", index=False)
    flags = "--model probit Logistic --kernel rbf --kernel linear+white --ard --approx nystrom:30 --draws 7 --chains 2"
    found = arguments(CRABS, f"--target sex --drop index sp --test test.csv --drop-missing --threshold 0.2 {flags}")
    assert found["models"] == [models.probit, models.logistic]
    assert list(found["kernels"].values()) == [kernels.RBF(ard=True), kernels.Linear(ard=True) + kernels.White()]
    assert (found["options"], found["sampler"]) == ({"approx": bg.Nystrom(30)}, bg.NUTS(chains=2, draws=7))
    np.testing.assert_allclose(found["loss"], [[0, 0.2], [0.8, 0]])
    assert len(found["X"]) == 200 and found["X_test"].CW.tolist() == crabs.CW[1:20].tolist()
    assert "1 of the rows of test.csv had missing cells" in found["notes"][0]


def test_by_default_all_rows_are_fitted_and_a_group_is_held_out_whole(arguments):
    sleep = CRABS.replace("crabs", "sleepstudy")
    found = arguments(sleep, "--target Reaction --group subject --keep days")
    assert found["keep"] == ["Days"]
    assert (len(found["X"]), found["X_test"], found["group"], found["sampler"]) == (180, None, "Subject", None)
    found = arguments(sleep, "--target Reaction --group Subject --holdout 0.33")
    assert len(found["X_test"]) == 60 and not set(found["X"].Subject) & set(found["X_test"].Subject)


def test_row_options_reach_the_analysis(arguments):
    Path("rows.csv").write_text("x,y,how,end\n1,2.5,none,\n2,1.5,left,\n4,3.5,interval,4.5\n3,2,None,\n")
    found = arguments("rows.csv", "--target y --censored HOW --upper end --limits -1 none")
    assert found["options"] == {"censored": "how", "upper": "end", "limits": (-1.0, None)}
    assert len(found["X"]) == 4 and found["command"].endswith("--limits -1 none --censored HOW --upper end")


def test_the_whole_file_decides_that_numbers_are_classes(arguments):
    pd.DataFrame({"x": np.sin(np.arange(15)), "y": [1, 2, 3] * 5}).to_csv("few.csv", index=False)
    assert arguments("few.csv", "--target y --holdout 0.25")["models"] == [models.softmax]


@pytest.mark.slow
def test_a_report_from_end_to_end(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    datasets.load("crabs")[::5].rename(columns={"FL": "<b>$FL$"}).to_csv("crabs.csv", index=False)
    line = "report crabs.csv --target sex --drop index --kernel rbf --draws 50 --warmup 50 --json report.json"
    assert main(line.split()) == 0
    printed, found = capsys.readouterr(), json.loads(Path("report.json").read_text())
    assert {"model", "rows", "verdict", "diagnostics", "methods", "evidence"} <= found.keys()
    assert all(-0.7 < found["methods"][name]["log_score"] < 0 for name in ("MAP", "Laplace", "NUTS"))
    assert "<b>$FL$" not in Path("report.html").read_text(encoding="utf-8")
    assert "Wrote report.html and report.json." in printed.out and "too short" not in printed.out
    assert printed.err.count("too short") == 1
    assert all(line.startswith("bayesgp: warning: ") for line in printed.err.splitlines())
