"""The Cox model, delayed entry and intervals with open ends, against R's survival and against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp import models
from bayesgp.plots.response_views import kaplan_meier

ROWS = pd.DataFrame(
    {"lo": [0.0, 1.0, 2.0, 1.5, 0.0, 0.0], "hi": [2.0, np.inf, 2.0, 3.0, np.inf, 4.0], "start": [0, 0.5, 1, 1.5, 0, 2]}
)


def test_pbc_is_what_coxph_gives():
    model = bg.formula("time ~ age + log(bili) + albumin + edema", models.cox, event="dead")
    fit = bg.fit(model, bg.datasets.load("pbc"), bg.Laplace())
    found, errors = fit.coefficients().drop("Intercept"), np.array([0.0077, 0.082, 0.209, 0.269])
    assert np.all(np.abs(found["mean"] - [0.0396, 0.894, -0.790, 1.045]) < 0.1 * errors)
    assert found["sd"].to_numpy() == pytest.approx(errors, rel=0.02)
    new = pd.DataFrame({"age": 50, "bili": [1, 5], "albumin": 3.5, "edema": 0})
    curves = fit.avg_predictions(by="bili", data=new, at=[1000, 2000, 3000])
    survfit, errors = (
        [0.943, 0.865, 0.753, 0.781, 0.543, 0.303],
        np.array([0.0102, 0.0193, 0.0310, 0.0276, 0.0424, 0.0499]),
    )
    assert np.all(np.abs(curves["mean"] - survfit) < 0.6 * errors)  # a smooth baseline against a step function
    assert curves["sd"].to_numpy() == pytest.approx(errors, rel=0.15)


@pytest.mark.thorough
@pytest.mark.filterwarnings("error::bayesgp.ConvergenceWarning")
def test_channing_needs_its_entries(shared):
    table = pd.read_csv(shared / "data" / "channing.csv")
    fit = bg.fit(bg.formula("exit ~ sex", models.cox, event="cens", entry="entry"), table, bg.Laplace())
    assert fit.coefficients().loc["sex[Male]", ["mean", "sd"]].tolist() == pytest.approx([0.322, 0.173], abs=0.01)
    assert fit.predict(table[:1]).survival(table["entry"].min()) == pytest.approx(1.0)
    assert bg.compare({"cox": fit}).check["passed"].all()


def test_each_kind_of_row_has_its_probability():
    model = bg.formula("lo ~ 1", models.weibull, upper="hi", entry="start", shape=1.5, priors={"Intercept": 0.7})
    truth = stats.weibull_min(1.5, scale=np.exp(0.7))
    ranges = truth.sf(np.maximum(ROWS["lo"], ROWS["start"])) - truth.sf(ROWS["hi"])
    expected = np.log(np.where(ROWS["lo"] == ROWS["hi"], truth.pdf(ROWS["lo"]), ranges) / truth.sf(ROWS["start"]))
    fit = bg.fit(model, ROWS, bg.Laplace())
    assert fit.predict(ROWS).log_prob(ROWS["lo"]) == pytest.approx(expected)
    assert bg.evidence(fit).value == pytest.approx(expected.sum())
    assert fit.predict(ROWS[["lo"]]).log_prob(ROWS["lo"] + 1) == pytest.approx(truth.logpdf(ROWS["lo"] + 1))


def test_a_real_interval_may_start_at_minus_infinity(tmp_path):
    rng = np.random.default_rng(0)
    x, edges = rng.normal(size=60), np.array([-np.inf, -1, 0, 1, np.inf])
    place = np.searchsorted(edges, x + 0.5 * rng.normal(size=60))
    table = pd.DataFrame({"x": x, "lo": edges[place - 1], "hi": edges[place]})
    fit = bg.fit(bg.formula("lo ~ gp(x)", upper="hi"), table, bg.Laplace())
    coded = table.assign(c=np.select([place == 1, place == 4], ["left", "right"], "interval"), lo=table["lo"].clip(-1))
    other = bg.fit(bg.formula("lo ~ gp(x)", censored="c", upper="hi"), coded, bg.Laplace())
    assert bg.evidence(fit).value == pytest.approx(bg.evidence(other).value, abs=1e-4)
    fit.save(tmp_path / "fit.nc")
    new = bg.load(tmp_path / "fit.nc").predict(table)
    assert new.log_prob(table["lo"]) == pytest.approx(other.predict(coded).log_prob(coded["lo"]), abs=1e-4)
    assert new.quantile(0.5) == pytest.approx(new.mean, abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"censored": "c"}])
def test_inspection_data_are_what_survreg_gives(options):
    rng = np.random.default_rng(0)
    temp, visits = rng.choice([100, 130, 160], 120), np.array([0, 2, 4, 7, 10, 14, np.inf])
    k = np.searchsorted(visits, np.exp(6 - 0.03 * temp) * rng.weibull(2, 120))
    table = pd.DataFrame({"lo": visits[k - 1], "hi": visits[k], "temp": temp, "c": "interval"})
    fit = bg.fit(bg.formula("lo ~ temp", models.weibull, upper="hi", **options), table, bg.Laplace())
    assert fit.coefficients().loc["temp", ["mean", "sd"]].tolist() == pytest.approx([-0.0300, 0.0025], abs=3e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": 2.5}, r"'lo' is before its entry \('start'\) in row 2"),
        ({"start": -1.0}, "'start' holds the times of entry, and is negative in row 2"),
        ({"hi": 1.0}, r"'lo' is above the end of its interval \('hi'\) in row 2"),
        ({"hi": np.nan}, "'hi' ends the intervals, and is empty in row 2"),
        ({"lo": np.nan}, "'lo' starts the intervals, and is empty in row 2"),
    ],
)
def test_bad_rows_are_named(change, message):
    table = ROWS.assign(**{name: ROWS[name].mask(ROWS.index == 2, value) for name, value in change.items()})
    with pytest.raises(bg.InputError, match=message):
        bg.fit(bg.formula("lo ~ 1", models.weibull, upper="hi", entry="start"), table, bg.Laplace())


def test_the_other_end_of_a_transformed_y_is_refused():
    with pytest.raises(bg.InputError, match=r"upper= is on the scale of 'lo'.*lognormal"):
        bg.formula("log(lo) ~ x", upper="hi")


def test_kaplan_meier_counts_only_the_rows_at_risk():
    table = pd.DataFrame({"y": [1.0, 2.0, 3.0, 4.0], "seen": [1, 0, 1, 1], "start": [0, 0, 1.5, 0], "w": [1, 1, 1, 2]})
    model = bg.formula("y ~ 1", models.weibull, event="seen", entry="start", weights="w", shape=1.0)
    steps = kaplan_meier(bg.fit(model, table, bg.MAP()).state, table["y"].to_numpy(), np.ones(4, bool))
    assert steps[1] == pytest.approx([1, 3 / 4, 3 / 4, 3 / 4 * 2 / 3, 0])
