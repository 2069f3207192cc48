import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import inference, kernels, models
from bayesgp.cli import commands, main, names, terminal

rng = np.random.default_rng(0)
DOSE, SITE = rng.uniform(0, 6, 32).round(2), rng.choice(["north", "south"], 32)
SIGNAL = np.sin(DOSE) + 0.3 * rng.standard_normal(32)
TABLE = pd.DataFrame({"dose": DOSE, "site": SITE, "level": SIGNAL, "cured": np.where(SIGNAL > 0, "=yes", "no")})
X = TABLE[["dose", "site"]]
CURED = "data.csv --target cured --drop level"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)
    return tmp_path


@pytest.fixture
def run(capsys):
    def call(line, status=0):
        found = main(line.split())
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return call


def test_a_classifier_predicts_as_the_library_does(run):
    assert "the model is probit" in run(f"fit {CURED} --method LAPLACE --out fit.nc").out
    TABLE[["site", "level", "dose"]].rename(columns=str.upper).to_csv("new.csv", index=False, sep=";", decimal=",")
    run("predict fit.nc new.csv --out p.csv --threshold 0.3")
    found, expected = pd.read_csv("p.csv"), bg.fit(models.probit, X, TABLE.cured, bg.Laplace()).predict(X).probs
    assert found.columns.tolist() == ["row", "prediction", "p_=yes", "p_no"]
    assert found.row.tolist() == list(range(2, 34))
    np.testing.assert_allclose(found[["p_=yes", "p_no"]], expected, rtol=1e-9)
    assert np.any((expected[:, 1] > 0.3) & (expected[:, 1] < 0.5))
    assert found.prediction.tolist() == np.where(expected[:, 1] > 0.3, "no", "'=yes").tolist()


def test_a_regression_gives_intervals_and_counts_dropped_rows(run):
    run("fit --target level --method exact --out fit.nc --drop cured data.csv")
    X.assign(dose=X.dose.mask(X.index == 1)).to_csv("new.csv", index=False)
    assert "--drop-missing" in run("predict fit.nc new.csv --out p.csv", 2).err
    warning = run("predict fit.nc new.csv --out p.csv --interval 0.8 --drop-missing").err
    assert warning == "bayesgp: warning: Left out 1 of 32 rows for missing cells in 'dose': row 3.\n"
    found = pd.read_csv("p.csv")
    assert found.row.tolist() == [2, *range(4, 34)]
    np.testing.assert_allclose(found.upper, found["mean"] + 1.2815515655 * found.sd, rtol=1e-6)
    np.testing.assert_allclose(found["median"], found["mean"], atol=1e-7)
    assert "two classes" in run("predict fit.nc data.csv --out p.csv --threshold 0.3", 2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "model", "target"),
    [
        ("--target cases --drop grade --exposure YEARS", bg.Model(models.poisson, exposure="years"), "cases"),
        ("--target grade --drop cases --levels low mid high", models.ordinal, "grade"),
        (
            "--target years --drop cases grade --approx nystrom:8",
            bg.Model(models.gaussian, approx=bg.Nystrom(8)),
            "years",
        ),
    ],
)
def test_flags_reach_the_model(run, flags, model, target):
    grade = pd.cut(SIGNAL, 3, labels=["low", "mid", "high"])
    table = pd.DataFrame({"dose": DOSE, "years": 3 + SIGNAL, "cases": np.round(9 * np.exp(SIGNAL)), "grade": grade})
    table.to_csv("more.csv", index=False)
    run(f"fit more.csv {flags} --method laplace --out fit.nc")
    inputs = table[[name for name in ("dose", "years") if name != target]]
    expected = bg.fit(model, inputs, table[target], bg.Laplace()).predict(inputs)
    np.testing.assert_allclose(bg.load("fit.nc").predict(inputs).mean, expected.mean, rtol=1e-6)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("report absent.csv --target cured", "absent.csv: There is no such file"),
        ("report data.csv --target curde", "Did you mean 'cured'"),
        ("report data.csv", "--target"),
        ("report data.csv --target cured --dorp level", "--drop"),
        ("report data.csv --target cured --drop cured", "is the target"),
        (f"report {CURED} --model probbit", "Did you mean 'probit'"),
        (f"report {CURED} --model probit gaussian", "Labels need a classifier, such as --model probit"),
        (f"report {CURED} --kernel rbf+", "no kernel ''"),
        (f"report {CURED} --approx nystrom:many", "whole number"),
        (f"report {CURED} --approx nystrom:0", "at least 1"),
        (f"report {CURED} --threshold 1", "--threshold"),
        (f"report {CURED} --seed -1", "--seed"),
        (f"report {CURED} --test data.csv --holdout 0.1", "not both"),
        (f"report {CURED} --model probit --exposure dose", "no option 'exposure'"),
        (f"report {CURED} --out nowhere/page.html", "no folder nowhere"),
        (f"report {CURED} --out ./data.csv", "also an input"),
        (f"report {CURED} --out a.html --json a.html", "also another output"),
        ("report data.csv --target level --threshold 0.3", "two classes"),
        (f"fit {CURED} --out .", "a folder"),
        (f"fit {CURED} --out fit.nc --method map --draws 5", "--draws does not apply to --method map"),
        (f"fit {CURED} --out fit.nc --model ordinal", "--levels"),
        (f"fit {CURED} --out fit.nc --levels no maybe", "'=yes'"),
        (f"fit {CURED} --out fit.nc --encoding klingon", "not a known encoding"),
        ("predict data.csv data.csv --out p.csv", "not a saved fit"),
        ("predict fit.nc data.csv --out p.xlsx", "written as CSV"),
        ("explain data.csv", "explain"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(run, folder, line, cause):
    before = Path("data.csv").read_bytes()
    printed = run(line, 2)
    assert printed.err.startswith("bayesgp: error: ") and printed.err.count("\n") == 1 and cause in printed.err
    assert [path.name for path in folder.iterdir()] == ["data.csv"] and Path("data.csv").read_bytes() == before


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_to_the_input_is_not_overwritten(run, link):
    link("data.csv", "alias.nc")
    assert "also an input" in run(f"fit {CURED} --out alias.nc", 2).err


@pytest.mark.parametrize(
    "line",
    [
        "data.csv --drop a b --target y",
        "data.csv --drop a --target y --drop b",
        "--target y --drop a b data.csv",
        "--drop=a b --ard data.csv --target y",
    ],
)
def test_repeated_flags_take_several_values(line):
    flags = commands.report.make_context("report", line.split()).params
    assert (flags["data"], flags["target"], flags["drop"]) == ("data.csv", "y", ("a", "b"))


def test_names_ignore_case_and_products_bind_first():
    assert names.model("Student-T") is models.student_t
    expected = kernels.Matern32(ard=True) * kernels.Periodic(ard=True) + kernels.White()
    assert names.kernel("matérn3/2 * PERIODIC+white", ard=True) == ("Matern32 * Periodic + White (ARD)", expected)
    assert (names.approx("Vecchia:7"), names.approx("hilbert")) == (bg.Vecchia(7), bg.Hilbert())
    assert names.method("gibbs", {"draws": 7}) == bg.Gibbs(draws=7)


def test_the_help_lists_names_that_exist():
    listed = commands.MODELS.replace(" or ", ", ").split(", ")
    assert sorted(listed) == models.__all__
    for name in commands.KERNELS.partition(", or sums")[0].replace(" or ", ", ").split(", "):
        names.kernel(name, ard=False)


def test_text_stays_text_and_advice_names_flags(capsys):
    terminal.say("a\x1b[2Jb in models.csv. Use approx=bg.Nystrom(500), bg.Hilbert() or bg.SMC().")
    expected = "a\\x1b[2Jb in models.csv. Use --approx nystrom:500, --approx hilbert or --method smc.\n"
    assert capsys.readouterr().out == expected


def test_an_interrupt_keeps_the_old_output(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(inference, "run", interrupt)
    Path("fit.nc").write_text("old")
    assert run(f"fit {CURED} --out fit.nc", 130).err.strip() == "bayesgp: interrupted"
    assert Path("fit.nc").read_text() == "old"


@pytest.mark.slow
def test_ctrl_c_stops_a_running_sampler(folder, ctrl_c):
    command = [sys.executable, "-m", "bayesgp", "fit", *CURED.split(), "--out", "fit.nc", "--warmup", "100000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "probit" in process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(15)
            process.send_signal(signal.SIGINT)
            notice, *rest = filter(None, process.communicate(timeout=120)[1].splitlines())
            assert notice.startswith("bayesgp: this fit will take") and rest == ["bayesgp: interrupted"]
        finally:
            process.kill()
    assert process.returncode == 130 and [path.name for path in folder.iterdir()] == ["data.csv"]


def after_help(**environment):
    """The heavy modules that `--help` imports, and the cache folder that JAX would use."""
    code = (
        "import json, os, sys; from bayesgp.cli import main; main(['report', '--help']); "
        "heavy = sorted({'jax', 'numpy', 'pandas'} & set(sys.modules)); "
        "print(json.dumps([heavy, os.environ.get('JAX_COMPILATION_CACHE_DIR')]))"
    )
    base = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=base | environment).splitlines()[-1])


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder follows XDG on Linux")
def test_help_is_light_and_the_cache_is_optional(folder):
    assert after_help(XDG_CACHE_HOME=str(folder)) == [[], str(folder / "bayesgp" / "jax")]
    assert after_help(XDG_CACHE_HOME=str(folder), JAX_COMPILATION_CACHE_DIR="mine") == [[], "mine"]
    assert after_help(XDG_CACHE_HOME=str(folder / "data.csv")) == [[], None]


def test_row_data_and_gaps_have_their_flags(run):
    start = np.where(DOSE > 3, 0.5, 0.0)
    table = pd.DataFrame(
        {"dose": DOSE, "lo": start + np.floor(np.exp(SIGNAL)), "start": start, "w": 1 + (SITE == "north")}
    )
    table["hi"] = np.where(table["lo"] > 2, np.inf, table["lo"] + 1)
    table.to_csv("rows.csv", index=False)
    run("fit rows.csv --formula lo~dose --upper hi --entry start --weights w --method laplace --out fit.nc")
    model = bg.formula("lo ~ dose", models.weibull, upper="hi", entry="start", weights="w")
    assert bg.load("fit.nc").coefficients().to_numpy() == pytest.approx(
        bg.fit(model, table, bg.Laplace()).coefficients().to_numpy()
    )

    bg.datasets.load("airquality").to_csv("air.csv", index=False)
    line = "fit air.csv --method exact --out fit.nc --formula log(Ozone)~Wind"
    assert "--drop-missing" in run(line + "+Solar.R", status=2).err
    assert "37 of the rows of air.csv had missing cells" in run(line).out
    run("predict fit.nc air.csv --back-transform --out new.csv")
    expected = np.exp(bg.load("fit.nc").predict(bg.datasets.load("airquality")).mean)
    assert pd.read_csv("new.csv")["median"].to_numpy() == pytest.approx(expected)
