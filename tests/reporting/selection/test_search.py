"""The screen finds what a table was made from, and nothing in noise."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.inference import defaults
from bayesgp.reporting.selection.hints import hints
from bayesgp.reporting.selection.proposing import propose


def found(X, y, options=None, group=None):
    options, y = options or {}, pd.Series(y, name="y")
    proposal = propose(X, y, defaults.noise_models(y, options), options, group, None, 0)
    return proposal.formula, proposal.finalists[0].name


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


def test_a_joint_effect():
    X, rng = table(1)
    assert found(X, np.sin(X.a * X.c) + rng.normal(0, 0.2, 300)) == ("y ~ gp(a, c)", "gaussian")


def test_the_changing_noise_of_mcycle_and_the_slopes_of_sleepstudy():
    crash, sleep = bg.datasets.load("mcycle"), bg.datasets.load("sleepstudy")
    assert found(crash[["times"]], crash.accel) == ("y ~ gp(times)", "heteroscedastic")
    assert found(sleep[["Days", "Subject"]], sleep.Reaction, group="Subject")[0] == "y ~ Days + (1 + Days | Subject)"


def test_the_year_in_mauna_loa():
    co2 = bg.datasets.load("mauna_loa_co2")
    assert re.search(r"periodic\(time, period=1[,)]", found(co2[["time"]], co2.co2)[0])


@pytest.mark.parametrize("kind", ["gaussian", "probit"])
def test_pure_noise_gives_nothing(kind):
    X, rng = table(0, 100)
    assert found(X, NOISES[kind](np.zeros(100), rng)) == ("y ~ 1", kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gaussian", "poisson", "probit"])
def test_pure_noise_gives_nothing_in_19_tables_of_20(kind):
    results = [found(X, NOISES[kind](np.zeros(100), rng)) for X, rng in (table(seed, 100) for seed in range(20))]
    assert sum(each == ("y ~ 1", kind) for each in results) >= 19


def test_a_subject_and_a_time_are_pointed_out_unless_named():
    sleep, co2 = bg.datasets.load("sleepstudy"), bg.datasets.load("mauna_loa_co2")
    assert "--group 'Subject'" in hints(sleep.drop(columns="Reaction"), None, None)[0]
    assert "--time 'time'" in hints(co2[["time"]], None, None)[0]
    assert hints(sleep[["Days", "Subject"]], "Subject", None) == hints(table(0)[0], None, None) == ()
