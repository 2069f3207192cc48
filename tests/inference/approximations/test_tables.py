"""The tables of cheap fits, against NUTS, quadrature and maximum likelihood."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import bayesgp as bg
from bayesgp import kernels, models
from benchmarks import coefficients as battery

PROBLEMS = battery.problems(range(2), Path(__file__).parent)
QUICK = [
    "counts, 80 groups of 3, sd 1.5, seed 0",
    "ordinal, 16 by 15 crossed, seed 0",
    "survival, 10 groups of 24, seed 0",
]
DOUBTFUL = {
    "binary, 120 groups of 2, sd 2.5, seed 0": "skewed_posterior",
    "no case in one arm, seed 0": "skewed_posterior",
    "a few failures, seed 0": "uncertain_hyperparameters",
}


def judged(name):
    """The fit, and whether its table is NUTS's."""
    assert name in json.loads(battery.REFERENCES.read_text())
    fit = bg.fit(*PROBLEMS[name], bg.Laplace())
    shift, error = battery.errors(fit, battery.reference(name, PROBLEMS[name]))
    return fit, shift <= battery.MEAN and error <= battery.SD


@pytest.mark.thorough
@pytest.mark.parametrize("name", QUICK)
def test_laplace_gives_the_table_of_nuts_and_keeps_it_when_saved(name, tmp_path):
    fit, is_right = judged(name)
    assert is_right and not fit.diagnostics.doubts
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bg.load(tmp_path / "fit.nc").coefficients(), fit.coefficients())


@pytest.mark.parametrize(("name", "kind"), DOUBTFUL.items())
def test_where_it_cannot_it_names_the_method_to_use(name, kind):
    with pytest.warns(bg.ConvergenceWarning, match=r"Use bg\.NUTS"):
        fit, is_right = judged(name)
    assert not is_right and kind in [doubt.kind for doubt in fit.diagnostics.doubts]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
def test_the_whole_battery_is_right_or_warns_and_seldom_warns():
    verdicts = {name: (bool(fit.diagnostics.doubts), right) for name in PROBLEMS for fit, right in [judged(name)]}
    assert [name for name, verdict in verdicts.items() if not any(verdict)] == []
    assert np.mean([warns for warns, _ in verdicts.values()]) <= 1 / 6


def test_the_correction_moves_the_mode_to_the_mean_and_leaves_the_evidence():
    """One count of 6 under a standard normal prior, by quadrature."""
    t = np.linspace(-6, 6, 4001)
    weights = special.softmax(6 * t - np.exp(t) - t**2 / 2)
    model = bg.Model(models.poisson, kernel=kernels.RBF(1.0, 1.0), mean=0.0)
    plain, corrected = (bg.fit(model, [0.0], [6], bg.Laplace(corrected=each)) for each in (None, True))
    assert plain.predict([0.0]).latent.mean == pytest.approx(t[weights.argmax()], abs=0.002)
    assert corrected.predict([0.0]).latent.mean == pytest.approx(weights @ t, abs=0.005)
    assert abs(weights @ t - t[weights.argmax()]) > 0.05
    assert bg.evidence(corrected).value == bg.evidence(plain).value


def test_the_sds_of_an_ordinal_fit_allow_for_its_cut_points():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = np.digitize(2.5 * x + rng.logistic(size=300), [-3, -1, 1, 3])

    def loss(p):
        cuts = np.r_[-np.inf, p[1:], np.inf]
        chances = special.expit(cuts[y + 1] - p[0] * x) - special.expit(cuts[y] - p[0] * x)
        return -np.log(np.maximum(chances, 1e-300)).sum()

    best, steps = optimize.minimize(loss, [2.5, -3, -1, 1, 3], method="SLSQP").x, 1e-3 * np.eye(5)
    hessian = [
        [loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(np.array(hessian) / 4e-6)))
    fit = bg.fit(bg.formula("y ~ x", models.ordinal), pd.DataFrame({"x": x, "y": y}), bg.Laplace())
    np.testing.assert_allclose([fit.coefficients().loc["x", "sd"], *fit.summary()["sd"]], errors, rtol=0.05)
