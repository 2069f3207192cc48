"""The search finds what a table was made from, and nothing in noise."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.assess.comparison import Average
from bayesgp.inference import defaults
from bayesgp.reporting.searching import Task
from bayesgp.reporting.selection.hints import hints


def choice(X, y, options=None, group=None, time=None, keep=()):
    return Task(X, y, None, None, options or {}, None, group, time, keep, 0, "").choose()


def found(X, y, options=None, group=None):
    options, y = options or {}, pd.Series(y, name="y")
    winner = choice(X, y, options, group=group)[0]
    return winner.model.formula.text, winner.model.name


def table(seed, n=300):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.uniform(-2, 2, (n, 4)), columns=list("abcd")), rng


NOISES = {
    "gaussian": lambda t, rng: t + rng.normal(0, 0.3, len(t)),
    "student_t": lambda t, rng: t + 0.2 * rng.standard_t(2, len(t)),
    "lognormal": lambda t, rng: np.exp(t + rng.normal(0, 0.8, len(t))),
    "beta": lambda t, rng: rng.beta(10 / (1 + np.exp(-t)), 10 / (1 + np.exp(t))),
    "poisson": lambda t, rng: rng.poisson(np.exp(1 + t)),
    "negative_binomial": lambda t, rng: rng.negative_binomial(2, 2 / (2 + np.exp(2 + t))),
    "zero_inflated_poisson": lambda t, rng: rng.poisson(np.exp(2 + t)) * (rng.random(len(t)) < 0.7),
    "probit": lambda t, rng: rng.normal(1.5 * t) > 0,
}


QUICK = ("gaussian", "student_t", "negative_binomial", "probit")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in NOISES]
)
def test_a_line_a_curve_and_the_noise(name):
    X, rng = table(0)
    assert found(X, NOISES[name](0.5 * X.a + np.sin(2 * X.b), rng)) == ("y ~ a + gp(b)", name)


@pytest.mark.thorough
def test_a_joint_effect():
    X, rng = table(1)
    assert found(X, np.sin(X.a * X.c) + rng.normal(0, 0.2, 300)) == ("y ~ gp(a, c)", "gaussian")


@pytest.mark.thorough
def test_the_changing_noise_of_mcycle_and_the_slopes_of_sleepstudy():
    crash, sleep = bg.datasets.load("mcycle"), bg.datasets.load("sleepstudy")
    assert found(crash[["times"]], crash.accel) == ("y ~ gp(times)", "heteroscedastic")
    assert found(sleep[["Days", "Subject"]], sleep.Reaction, group="Subject")[0] == "y ~ Days + (1 + Days | Subject)"


@pytest.mark.thorough
def test_the_year_in_mauna_loa():
    co2 = bg.datasets.load("mauna_loa_co2")[:180]
    assert re.search(r"periodic\(time, period=1[,)]", found(co2[["time"]], co2.co2)[0])


@pytest.mark.parametrize("kind", ["gaussian", "probit"])
def test_pure_noise_gives_nothing(kind):
    X, rng = table(0, 100)
    assert found(X, NOISES[kind](np.zeros(100), rng)) == ("y ~ 1", kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gaussian", "poisson", "negative_binomial", "probit"])
def test_pure_noise_gives_nothing_in_19_tables_of_20(kind):
    results = [found(X, NOISES[kind](np.zeros(100), rng)) for X, rng in (table(seed, 100) for seed in range(20))]
    assert sum(formula == "y ~ 1" for formula, _ in results) >= 19
    assert sum(name == kind for _, name in results) >= 19


def test_a_subject_and_a_time_are_pointed_out_unless_named():
    sleep, co2 = bg.datasets.load("sleepstudy"), bg.datasets.load("mauna_loa_co2")
    assert "--group 'Subject'" in hints(sleep.drop(columns="Reaction"), None, None)[0]
    assert "--time 'time'" in hints(co2[["time"]], None, None)[0]
    assert hints(sleep[["Days", "Subject"]], "Subject", None) == hints(table(0)[0], None, None) == ()


@pytest.mark.thorough
def test_probabilities_follow_from_the_evidence_and_the_prior_and_the_evidence_is_the_integral():
    coal = bg.datasets.load("coal_yearly")
    winner, chosen = choice(coal[["year"]], coal.disasters)
    table = chosen.table
    odds = table["prior"] * np.exp(table["value"] - table["value"].max())
    np.testing.assert_allclose(table["weight"], odds / odds.sum())
    assert table["weight"].is_monotonic_decreasing and table["formula"].iloc[0] == winner.model.formula.text
    assert "gp(year" in winner.model.formula.text and len(chosen.shares) > 1
    by_grid = bg.evidence(bg.fit(winner.model, coal, bg.Laplace("integrate")))
    assert table["value"].iloc[0] == pytest.approx(by_grid.value, abs=0.2)


def test_an_inputs_evidence_is_the_bayes_factor_of_its_line():
    X, rng = table(2, 60)
    X["y"] = X.a + rng.normal(size=60)
    winner, chosen = choice(X.drop(columns="y"), X.y)
    assert winner.model.formula.text == "y ~ a"
    none, a, both = (
        bg.evidence(bg.fit(bg.formula(text), X, bg.Exact("integrate"))).value
        for text in ("y ~ 1", "y ~ a", "y ~ a + gp(b, kernel='linear')")
    )
    assert [chosen.inputs[name].gain for name in "ab"] == pytest.approx([a - none, both - a], abs=0.1)
    assert chosen.inputs["a"].is_in_winner and "lines" in chosen.inputs["b"].fit.terms


def test_a_kept_column_stays_though_it_does_nothing():
    X, rng = table(2, 60)
    _, chosen = choice(X, pd.Series(X.a + rng.normal(size=60), name="y"), keep=("c",))
    assert all("c" in re.findall(r"\w+", formula) for formula in chosen.table["formula"])
    assert chosen.inputs["c"].is_in_winner and chosen.inputs["c"].gain < 0


@pytest.mark.parametrize(("name", "has_season"), [("displ", False), ("day", True)])
def test_a_season_is_sought_only_in_a_time(name, has_season):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 140, 100)
    y = pd.Series(np.sin(2 * np.pi * x / 7) + 0.3 * rng.normal(size=100))
    assert ("periodic" in found(pd.DataFrame({name: x}), y)[0]) == has_season


@pytest.mark.thorough
def test_air_passengers_are_forecast_two_years_ahead_within_a_tenth():
    air = bg.datasets.load("air_passengers")
    winner, chosen = choice(air[["date"]][:120], air.passengers[:120], time="date")
    assert winner.model.name in ("lognormal", "gamma") and "period='year'" in winner.model.formula.text
    fits = {chosen.table.index[0]: bg.fit(winner.model, air[:120], bg.Laplace()), **chosen.others}
    errors = Average(fits, chosen.shares).predict(air[120:]).mean / air.passengers[120:] - 1
    assert np.abs(errors).mean() < 0.1 and abs(errors[-12:].mean()) < 0.1


@pytest.mark.thorough
def test_inputs_that_act_only_together_get_one_gp_and_week_counts_for_bacteria(shared):
    servo, bacteria = (pd.read_csv(shared / "data" / f"{name}.csv") for name in ("servo", "bacteria"))
    assert "gp(Motor, Screw, Pgain, Vgain" in found(servo.drop(columns="Class")[::2], servo.Class[::2])[0]
    assert choice(bacteria.drop(columns="y"), bacteria.y, group="ID")[1].inputs["week"].gain > np.log(3)


@pytest.mark.parametrize(
    ("y", "options", "first", "last"),
    [
        ([0.0, 0.0, 1.5, 2.25, 7.0], {}, "tweedie", "hurdle_lognormal"),
        ([0.0, 0.2, 0.35, 0.7, 1.0], {}, "ordered_beta", "ordered_beta"),
        ([0.0, -1.0, 1.5, 2.25, 7.0], {}, "gaussian", "heteroscedastic"),
        ([0, 0, 1, 3, 9], {}, "poisson", "hurdle_negative_binomial"),
        ([1, 2, 3] * 5, {}, "softmax", "ordinal"),
        ([1.0, 2.5, 4.0], {"event": "dead"}, "weibull", "cox"),
    ],
)
def test_the_noise_models_suit_y(y, options, first, last):
    offered = [program.__name__ for program in defaults.noise_models(y, options)]
    assert (offered[0], offered[-1]) == (first, last)


@pytest.mark.thorough
def test_a_small_effect_that_many_rows_make_sure_is_found_to_matter():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=400), "f": rng.choice(list("abcd"), 400)})
    y = pd.Series(5 * X.x + 0.6 * (X.f == "b") + rng.normal(size=400))
    assert stats.f_oneway(*(rows for _, rows in (y - 5 * X.x).groupby(X.f))).pvalue < 1e-4
    assert choice(X, y)[1].inputs["f"].gain > np.log(3)
