"""Structure left in the residuals warns, and noise does not."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.inference import residuals

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, (200, 3))
GRID = np.c_[np.arange(200.0), X[:, 1:]]


def found(X, slopes, curvatures=1.0):
    slopes = slopes[:, None]
    return residuals.structure(X, ["a", "b", "c"], slopes, curvatures * np.ones_like(slopes), "Try more.")


@pytest.mark.parametrize(
    ("inputs", "signal", "words"),
    [
        (X, np.sin(4 * X[:, 1]), "close in 'b'"),
        (GRID, np.cos(2 * np.pi * GRID[:, 0] / 3), "cycle along 'a', with a period of about (2.9|3)"),
        (X, 2 * np.prod(np.sin(0.2 * np.pi * X), axis=1), "neighbouring rows"),
    ],
)
def test_each_kind_of_structure_is_named(inputs, signal, words):
    (doubt,) = found(inputs, signal + 0.4 * np.random.default_rng(1).normal(size=200), 0.5)
    assert re.search(words, doubt) and doubt.endswith("Try more.")


@pytest.mark.parametrize("noise", ["normal", "heavy", "changing", "sorted ties"])
def test_independent_residuals_seldom_raise_an_alarm(noise):
    rng, alarms = np.random.default_rng(2), 0
    for _ in range(300):
        inputs, slopes = X, rng.standard_t(2 if noise == "heavy" else 1000, 200)
        if noise == "changing":
            slopes *= np.exp(X[:, 0] / 3)
        if noise == "sorted ties":
            inputs, slopes = rng.integers(3, size=(200, 3)), np.sort(slopes)
        alarms += len(found(inputs, slopes, 0.0))
    assert alarms < 6


@pytest.mark.slow
def test_births_under_too_few_sines_warn(shared):
    days = pd.read_csv(shared / "data" / "birthdays.csv").head(3000)
    X = pd.DataFrame({"day": np.arange(3000.0), "weekday": days.day_of_week.astype("category")})
    kernel = kernels.RBF(columns="day") + kernels.Matern52(columns="day") + kernels.Linear(columns="weekday")
    with pytest.warns(bg.ConvergenceWarning, match="size is too low"):
        bg.fit(bg.Model(models.gaussian, kernel=kernel, approx=bg.Hilbert(30)), X, np.log(days.births), bg.Exact())


@pytest.mark.parametrize("term", ["offset(log(e))", "1"])
def test_the_exposure_is_no_candidate_for_a_term(term):
    """The counts grow as the square of the exposure, so their residuals follow it."""
    table = pd.DataFrame({"x": X[:, 0], "e": 1 + X[:, 1], "y": np.random.default_rng(0).poisson((1 + X[:, 1]) ** 2)})
    model = bg.formula(f"y ~ x + {term}", models.poisson, exposure="e" if term == "1" else None)
    assert not bg.fit(model, table, bg.MAP()).diagnostics.doubts


def test_a_run_of_one_sign_is_found_and_outliers_are_not():
    x, scores = np.linspace(0, 10, 1000)[:, None], np.random.default_rng(0).normal(size=(1000, 1))
    scores[[100, 101, 700]] += 15
    assert residuals.clearest_run(x, scores).p_value > residuals.LEVEL
    scores[400:406] -= 5
    run = residuals.clearest_run(x, scores)
    assert run.p_value < 1e-6 and 400 <= run.row < 406 and run.radius < 0.06
