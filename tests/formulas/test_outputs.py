"""Formulas in contrasts, reports and on the command line."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.cli import main


@pytest.mark.slow
def test_a_contrast_sees_a_missing_interval(fixed, oracle):
    mode = bg.fit(bg.formula(oracle.text, priors=oracle.priors), oracle.table, bg.MAP())
    oracle_mean = oracle.posterior(np.eye(len(oracle.owner))[:5])[0]
    np.testing.assert_allclose(mode.coefficients()[["mean", "5%", "95%"]].T, [oracle_mean] * 3, rtol=1e-6)
    found = bg.contrast(mode, fixed, oracle.new[:2])
    assert not found.coefficients["sd ratio"].any() and found.coefficients["shift"].abs().max() < 1e-6
    assert list(found.terms.index) == ["year", "diet", "log(dose)", "curve", "1 + x | g"]
    centred = oracle.design(oracle.new[:2], "curve") - oracle.design(oracle.table, "curve").mean(axis=0)
    assert found.terms.loc["curve", "Exact sd"] == pytest.approx(np.sqrt(np.trace(oracle.posterior(centred)[1]) / 2))
    assert "MAP gives the coefficients no interval" in found.verdict and "Terms" in repr(found)


def test_predict_with_terms_and_without(fixed, oracle, tmp_path):
    saved, new, out = (str(tmp_path / name) for name in ("fit.nc", "new.csv", "out.csv"))
    fixed.save(saved)
    oracle.new.to_csv(new, index=False)
    assert main(["predict", saved, new, "--out", out, "--terms"]) == 0
    for name in fixed.terms:
        found = pd.read_csv(out)[[f"{name}_mean", f"{name}_sd"]].set_axis(["mean", "sd"], axis=1)
        oracle.check(found, oracle.design(oracle.new, name))
    oracle.new.drop(columns="g").to_csv(new, index=False)
    assert main(["predict", saved, new, "--out", out, "--without", "g"]) == 0
    typical = oracle.design(oracle.new) * (oracle.owner != "1 + x | g")
    np.testing.assert_allclose(pd.read_csv(out)["mean"], oracle.posterior(typical)[0], rtol=1e-6)


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--formula", "y ~ x + yaer"], "At character 9 of the formula: the table has no column 'yaer'. Did you mean"),
        (["--formula", "y ~ poly(x, 2)"], "s(x)"),
        (["--formula", "y ~ x", "--ard"], "sets its own kernels"),
        (["--formula", "y ~ x", "--target", "z"], "--target is 'z'"),
        (["--formula", "y ~ car(g)"], "--graph"),
        ([], "Give --target"),
    ],
)
def test_a_mistake_is_one_line(oracle, tmp_path, capsys, flags, words):
    oracle.table.to_csv(tmp_path / "data.csv", index=False)
    assert main(["fit", str(tmp_path / "data.csv"), "--out", str(tmp_path / "fit.nc"), *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


@pytest.mark.slow
def test_fit_reads_only_what_the_formula_names(tmp_path, capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"p{j // 2}" for j in range(420)], "dose": [2, 10] * 210, "notes": ["", "x"] * 210})
    table["Y"] = np.exp((table.dose == 10) + np.repeat(rng.normal(size=210), 2) + rng.normal(0, 0.1, 420))
    table.to_csv(tmp_path / "data.csv", index=False)
    flags = ["--formula", "log(y) ~ factor(dose) + (1 | id)", "--method", "exact", "--out", str(tmp_path / "fit.nc")]
    assert main(["fit", str(tmp_path / "data.csv"), *flags]) == 0
    assert "Groups: id (210 levels)" in capsys.readouterr().out
    paired = np.diff(np.log(table.Y.to_numpy()).reshape(-1, 2)).mean()
    assert bg.load(tmp_path / "fit.nc").coefficients().loc["factor(dose)[10]", "mean"] == pytest.approx(
        paired, abs=1e-4
    )


@pytest.mark.slow
def test_a_report_shows_coefficients_and_terms(tmp_path):
    table = bg.datasets.load("sleepstudy").rename(columns={"Days": "<b>$D$"})
    table.to_csv(tmp_path / "data.csv", index=False)
    text = "Reaction ~ `<b>$D$` + (1 + `<b>$D$` | Subject)"
    outputs = ["--out", str(tmp_path / "page.html"), "--json", str(tmp_path / "page.json")]
    assert main(["report", str(tmp_path / "data.csv"), "--formula", text, "--model", "gaussian", *outputs]) == 0
    found, page = json.loads((tmp_path / "page.json").read_text()), (tmp_path / "page.html").read_text()
    assert found["formula"] == text and found["diagnostics"]["converged"] and not found["warnings"]
    assert found["coefficients"]["<b>$D$"]["mean"] == pytest.approx(10.467, abs=1.546)
    assert "<h2>What each input does" in page and "<figcaption>1 + &lt;b&gt;$D$ | Subject: Intercept" in page
    assert "<b>" not in page
