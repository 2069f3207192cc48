import base64
import dataclasses
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp import inference, kernels, models
from bayesgp.posterior import Diagnostics
from bayesgp.reporting import analyse, fitting
from bayesgp.reporting.counts import spelt_out
from bayesgp.reporting.fitting import fit_by_each_method
from bayesgp.utilities.errors import Doubt

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
SHORT = bg.NUTS(chains=2, warmup=50, draws=64)
NASTY = "<script>alert('$\\x{$')</script> 重さ"
rng = np.random.default_rng(0)
X, X_NEW = (pd.DataFrame({NASTY: rng.uniform(-3, 3, 32)}) for _ in range(2))
Y, Y_NEW = (pd.Series(np.sin(2 * x[NASTY]) + 0.2 * rng.normal(size=32), name="<i>y</i>") for x in (X, X_NEW))


class Page(HTMLParser):
    """The tags, the text and the figures of a page."""

    def __init__(self, report):
        super().__init__()
        self.tags, self.text, self.figures = set(), "", {}
        self.feed(report.html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            kind, data = dict(attributes)["src"].split(",")
            assert kind == "data:image/svg+xml;base64"
            self.figures[dict(attributes)["alt"]] = "".join(ElementTree.fromstring(base64.b64decode(data)).itertext())

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def analysis():
    offered = {"<b>line": kernels.Linear(), "smooth": kernels.RBF()}
    with pytest.warns(bg.ConvergenceWarning, match="NUTS: The chains"):
        return analyse(
            X, Y, X_NEW, Y_NEW, models=[models.gaussian], kernels=offered, sampler=SHORT, title=NASTY, notes=[NASTY]
        )


def test_the_json_is_strict_and_its_scores_are_those_of_the_fits(analysis):
    found = json.loads(json.dumps(analysis.to_dict(), allow_nan=False))
    assert (found["model"], found["kernel"], found["rows"], found["training_rows"]) == ("gaussian", "RBF()", 64, 32)
    assert list(found["methods"]) == ["MAP", "Laplace", "EP", "NUTS"]
    for name, fit in analysis.fits.items():
        assert found["methods"][name]["log_score"] == pytest.approx(fit.predict(X_NEW).log_prob(Y_NEW).mean())
    assert found["diagnostics"]["max_rhat"] == analysis.fits["NUTS"].diagnostics.max_rhat
    assert "provisional" in found["headline"] and found["diagnostics"]["converged"] is False
    best, other = found["evidence"]
    assert (best["name"], best["weight"] + other["weight"]) == ("gaussian (smooth)", pytest.approx(1))
    assert (
        best["value"]
        == bg.evidence(bg.fit(bg.Model(models.gaussian, kernel=kernels.RBF()), X, Y, bg.Exact("integrate"))).value
    )


def test_a_doubt_about_a_cheap_table_leaves_the_verdict_standing_unless_that_fit_is_the_reference(analysis):
    def doubting(fit, kind):
        outcome = dataclasses.replace(fit.state.outcome, diagnostics=Diagnostics(True, doubts=(Doubt(kind, "Hm."),)))
        return dataclasses.replace(fit, state=dataclasses.replace(fit.state, outcome=outcome))

    def is_provisional(of_laplace, of_nuts):
        fits = {
            name: doubting(analysis.fits[name], kind) for name, kind in (("Laplace", of_laplace), ("NUTS", of_nuts))
        }
        return dataclasses.replace(analysis._study, fits=analysis.fits | fits).verdict.is_provisional

    assert not is_provisional("skewed_posterior", "prior_moves_estimate")
    assert is_provisional("latent_not_converged", "prior_moves_estimate")
    assert is_provisional("prior_moves_estimate", "skewed_posterior")


def test_the_page_is_self_contained_and_keeps_text_as_text(analysis, tmp_path):
    analysis.save(tmp_path / "page.html")
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == analysis.html
    page = Page(analysis)
    assert not page.tags & {"script", "i", "b", "link"} and "http" not in re.sub(
        'base64,[^"]*|http-equiv', "", analysis.html
    )
    assert NASTY in page.text and NASTY in page.figures["MAP over NUTS"]
    assert "<i>y</i>" in page.figures["MAP over NUTS"] and "Ranks of noise" in page.figures
    assert "MAP, Laplace, EP" in page.figures["noise"]
    assert {"MAP against NUTS", "Coverage", "The data and their replicates"} <= set(page.figures)
    assert (
        page.text.index(analysis.to_dict()["headline"])
        < page.text.index("The chains")
        < page.text.index("How the model was chosen")
    )
    assert not re.search(r"\bnan\b", page.text + str(analysis), re.IGNORECASE)
    assert "<script" not in analysis._repr_html_()
    with pytest.raises(bg.InputError, match="no folder"):
        analysis.save(tmp_path / "absent" / "page.html")


@pytest.mark.parametrize(
    ("amplitude", "headline"), [(0.01, "MAP is enough here."), (1.0, "Use exact. MAP is not enough here.")]
)
def test_the_headline_follows_the_figures(amplitude, headline):
    model = bg.Model(models.gaussian, kernel=kernels.RBF(0.05, amplitude), noise=0.3, mean=0.0)
    y, y_new = np.hypot(amplitude, 0.3) * np.random.default_rng(1).normal(size=(2, 32))
    fits = {"MAP": bg.fit(model, X, y, bg.MAP()), "exact": bg.fit(model, X, y, bg.Exact())}
    report = bg.report(fits, X_NEW, y_new)
    assert report.verdict.startswith(headline) and headline in str(report)
    assert "R-hat" not in Page(report).text + str(report)
    K = amplitude**2 * np.exp(-0.5 * ((X.to_numpy() - X.to_numpy().T) / 0.05) ** 2) + 0.09 * np.eye(32)
    (only,) = report.to_dict()["evidence"]
    assert only["value"] == pytest.approx(stats.multivariate_normal.logpdf(y, cov=K))


def test_the_map_of_a_report_is_the_mode_though_its_laplace_is_corrected():
    groups = np.random.default_rng(2)
    table = pd.DataFrame({"g": np.arange(40) // 2, "y": groups.poisson(np.exp(groups.normal(size=20).repeat(2)))})
    model = bg.formula("y ~ (1 | g)", models.poisson)
    fits = fit_by_each_method(inference.prepare(model, table, table.y), bg.Laplace(), None, 0, None).fits
    mode = bg.fit(model, table, bg.MAP()).coefficients()
    pd.testing.assert_frame_equal(fits["MAP"].coefficients(), mode, atol=1e-3)
    assert abs(fits["Laplace"].coefficients()["mean"] - mode["mean"]).item() > 0.05


def test_one_fit_or_no_held_out_rows(analysis):
    alone = bg.report({"mode": analysis.fits["MAP"]}, X_NEW, Y_NEW)
    assert "only fit" in Page(alone).text
    unscored = bg.report({"full": analysis.fits["NUTS"], "mode": analysis.fits["MAP"]})
    assert unscored.to_dict()["reference"] == "full" and unscored.to_dict()["methods"]["mode"]["log_score"] is None
    assert "held-out" not in Page(unscored).text


def test_a_model_that_fails_its_check_says_so(analysis):
    line = bg.fit(bg.Model(models.gaussian, kernel=kernels.Linear()), X, Y, bg.Exact())
    report = bg.report({"smooth": analysis.fits["Laplace"], "line": line}, X_NEW, Y_NEW)
    assert "fails its predictive check" in report.verdict and report.verdict.startswith("smooth is enough")
    assert [row["name"] for row in report.to_dict()["evidence"]] == ["smooth", "line"]


def test_an_infinite_score_is_null_in_json(analysis):
    study = dataclasses.replace(analysis._study)
    study.scores.loc["MAP", "log score"] = -np.inf
    assert type(analysis)(study).to_dict()["methods"]["MAP"]["log_score"] is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": Y_NEW[:3]}, "lengths"),
        ({"X_test": X_NEW.set_axis(["z"], axis=1)}, "lacks"),
        ({"y_test": None}, "held-out"),
        ({"models": []}, "list of programs"),
        ({"kernels": [kernels.RBF()]}, "by name"),
        ({"options": {"nois": 1.0}}, "Did you mean 'noise'"),
        ({"loss": "zero_one"}, "classifier"),
        ({"sampler": "NUTS"}, "method must be"),
        ({"keep": "z"}, "keep='z' is not a column"),
        ({"keep": NASTY, "kernels": {"smooth": kernels.RBF()}}, "only in a search"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(bg.InputError, match=message):
        analyse(**{"X": X, "y": Y, "X_test": X_NEW, "y_test": Y_NEW} | changes)


def test_report_needs_named_fits():
    with pytest.raises(bg.InputError, match="by name"):
        bg.report([], X_NEW, Y_NEW)


def mixed_table(n):
    rng = np.random.default_rng(2)
    when = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=n), "D")
    frame = pd.DataFrame({"x": rng.uniform(-3, 3, n), "when": when, "site": rng.choice(["a", "b", "c"], n)})
    return frame.assign(hours=rng.uniform(1, 3, n)), 2 * np.sin(frame["x"].to_numpy()), rng


def halves(frame, y, **options):
    half = len(y) // 2
    report = analyse(frame[:half], y[:half], frame[half:], y[half:], sampler=SHORT, **options)
    assert json.dumps(report.to_dict(), allow_nan=False) and not re.search(r"\bnan\b", Page(report).text)
    return report.to_dict()


def test_without_test_rows_each_method_is_scored_on_all_rows_by_its_folds():
    """MAP at fixed hyperparameters has a closed form in each fold."""
    model = bg.Model(models.gaussian, kernel=kernels.RBF(0.8, 1.0), noise=0.2, mean=0.0)
    fits, folds = {"MAP": bg.fit(model, X, Y, bg.MAP()), "exact": bg.fit(model, X, Y, bg.Exact())}, np.arange(32) % 4
    found, K, scores = bg.report(fits, folds=folds).to_dict(), kernels.RBF(0.8, 1.0)(X), []
    for held in folds == np.arange(4)[:, None]:
        mean = K[held][:, ~held] @ np.linalg.solve(K[~held][:, ~held] + 0.04 * np.eye(24), Y[~held])
        scores += list(stats.norm.logpdf(Y[held], mean, 0.2))
    assert found["methods"]["MAP"]["log_score"] == pytest.approx(np.mean(scores))
    assert (found["validation"]["scheme"], found["validation"]["rows"], found["held_out_rows"]) == ("rows", 32, 0)


def test_a_default_report_finds_the_curve_and_scores_it_near_the_truth():
    x = np.random.default_rng(1).uniform(-3, 3, 120)
    y = np.sin(2 * x) + np.random.default_rng(2).uniform(-0.35, 0.35, 120)  # whose sd is 0.2
    report = analyse(pd.DataFrame({"x": x}), y)
    found = report.to_dict()
    assert (found["model"], found["reference"], found["validation"]["rows"]) == ("gaussian", "NUTS", 120)
    assert found["formula"].count("gp(") == 1 and found["diagnostics"]["converged"]
    best = stats.norm.logpdf(y, np.sin(2 * x), 0.2).mean()
    assert best - 0.2 < found["methods"]["NUTS"]["log_score"] < best + 0.1
    text = Page(report).text
    assert "How the model was chosen" in text and not re.search(
        r"(?<![\w'=(])t\b", text + " ".join(Page(report).figures.values())
    )
    (effect,), (low, high) = found["inputs"]["x"]["effects"], np.quantile(x, [0.25, 0.75], method="nearest")
    assert found["inputs"]["x"]["finding"] == "matters"
    assert effect["low"] - 0.1 < np.sin(2 * high) - np.sin(2 * low) < effect["high"] + 0.1
    assert found["predictive_check"]["held-out coverage"]["observed"] == found["methods"]["NUTS"]["coverage"]


def test_a_table_past_the_limit_is_refused():
    with pytest.raises(bg.InputError, match="at most 100,000 rows"):
        analyse(np.zeros((100_001, 1)), np.arange(100_001.0))


@pytest.mark.slow
def test_outliers_choose_robust_noise():
    frame, t, rng = mixed_table(80)
    found = halves(frame[["x"]], t + 0.1 * rng.normal(size=80) + 4.0 * (np.arange(80) % 13 == 0))
    assert (found["model"], found["formula"]) == ("student_t", "y ~ gp(x)")
    assert found["evidence"][0]["model"] == "student_t"
    assert "normal noise" in [step["change"] for step in found["search"]["steps"] if not step["taken"]]


@pytest.mark.slow
def test_classes_with_text_and_dates_skip_ep():
    frame, t, rng = mixed_table(60)
    y = np.array(["$lo", "_mid", "<hi>"])[np.digitize(t + 0.5 * rng.normal(size=60), [-1, 1])]
    found = halves(frame, y, kernels={"ARD": kernels.RBF(ard=True)})
    assert found["model"] == "softmax" and "3 latent values" in found["skipped"]["EP"] and "EP" not in found["methods"]


@pytest.mark.slow
def test_counts_with_exposure_and_a_low_rank_under_dask():
    distributed = pytest.importorskip("dask.distributed")
    frame, t, rng = mixed_table(80)
    options = {"exposure": "hours", "approx": bg.Nystrom(16)}
    y = rng.poisson(frame["hours"] * np.exp(t))
    with distributed.Client(processes=False, dashboard_address=None), joblib.parallel_config("dask"):
        found = halves(frame[["x", "hours"]], y, options=options, models=[models.poisson])
    assert [row["name"] for row in found["evidence"]] in (
        ["poisson (RBF)", "poisson (Matern32)"],
        ["poisson (Matern32)", "poisson (RBF)"],
    )


@pytest.mark.slow
def test_kinked_noise_skips_laplace():
    frame, t, rng = mixed_table(48)
    model = bg.Model(models.laplacian, kernel=kernels.RBF(1.5, 1.5))
    found = halves(frame[["x"]], t + 0.2 * rng.laplace(size=48), models=[model])
    assert "no curvature" in found["skipped"]["Laplace"] and list(found["methods"]) == ["MAP", "EP", "NUTS"]


@pytest.mark.thorough
def test_the_report_predicts_with_the_average_of_the_models_that_have_weight():
    offered = {"smooth": kernels.RBF(), "rougher": kernels.Matern52()}
    report = analyse(X, Y, X_NEW, Y_NEW, models=[models.gaussian], kernels=offered, sampler=SHORT)
    found = report.to_dict()
    (first, weight), (second, _) = found["average"]["weights"].items()
    other = bg.fit(bg.Model(models.gaussian, kernel=offered[second[10:-1]]), X, Y, bg.Exact("integrate"))
    own, others = (np.exp(fit.predict(X_NEW).log_prob(Y_NEW)) for fit in (report.fits["NUTS"], other))
    expected = np.log(weight * own + (1 - weight) * others)
    np.testing.assert_allclose(report.predict(X_NEW).log_prob(Y_NEW), expected)
    assert found["average"]["log_score"] == pytest.approx(expected.mean()) and first == found["evidence"][0]["name"]
    assert "Other models have weight too" in Page(report).text


def test_what_stands_in_for_nuts_integrates_the_hyperparameters_and_is_named(monkeypatch):
    monkeypatch.setattr(fitting, "ALWAYS_SAMPLED", 10)
    found = analyse(X, Y, X_NEW, Y_NEW, models=[bg.Model(models.gaussian, kernel=kernels.RBF(0.8))])
    assert len(found.fits["integrated closed form"].state.mixture) > 20
    assert "judged by integrated closed form" in found.to_dict()["headline"]


def test_a_table_of_counts_is_spelt_out():
    table = pd.DataFrame({"x": ["a", "b", "c"], "n": [2, 0, 1]})
    rows, y = spelt_out(table, [1, 2, 3], {"weights": "n"})
    assert (rows.x.tolist(), rows.n.tolist(), y.tolist()) == (["a", "a", "c"], [1, 1, 1], [1, 1, 3])
    assert spelt_out(table.assign(n=0.5), [1, 2, 3], {"weights": "n"}) is None
