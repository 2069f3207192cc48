import base64

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesgp as bg
from bayesgp import kernels, models

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 6, 30))
y = np.sin(x) + 0.2 * rng.normal(size=30)


def rbf(a, b, length, amplitude):
    return amplitude**2 * np.exp(-0.5 * (np.subtract.outer(a, b) / length) ** 2)


def test_the_panels_follow_the_closed_form_wherever_the_sliders_stand():
    explorer = bg.explore(bg.Model(models.gaussian, mean=0.0), x, y)
    before = explorer._repr_mimebundle_()
    explorer.set({"lengthscale": 0.7, "amplitude": 1.5, "noise": 0.3})
    K, grid = rbf(x, x, 0.7, 1.5), explorer._rows[:, 0]
    cross, total = rbf(grid, x, 0.7, 1.5), K + 0.09 * np.eye(30)
    mean, sd = cross @ np.linalg.solve(total, y), np.sqrt(2.25 - np.sum(cross.T * np.linalg.solve(total, cross.T), 0))
    evidence = stats.multivariate_normal.logpdf(y, cov=total)
    fit = stats.norm.logpdf(y, K @ np.linalg.solve(total, y), 0.3).sum()
    assert explorer.parts.tolist() == pytest.approx([fit, evidence - fit, evidence], abs=1e-6)
    np.testing.assert_allclose(explorer._scene.mode[:, 0], mean, atol=1e-6)
    np.testing.assert_allclose(
        (explorer._scene.band[..., 0] - mean) / sd, np.outer([-1.645, 0, 1.645], grid * 0 + 1), atol=0.02
    )
    after = explorer._repr_mimebundle_()
    assert base64.b64decode(after["image/png"]).startswith(b"\x89PNG") and after["image/png"] != before["image/png"]
    assert "application/vnd.jupyter.widget-view+json" in after


def test_a_slider_redraws_and_the_prior_keeps_its_random_numbers():
    explorer = bg.explore(bg.Model(models.gaussian, mean=0.0), x, y)
    drawn, amplitude = explorer._scene.prior, explorer.values["amplitude"]
    explorer.sliders["amplitude"].value += 1.0
    ratio = explorer.values["amplitude"] / amplitude
    assert ratio == pytest.approx(np.e)
    np.testing.assert_allclose(explorer._scene.prior, ratio * drawn, atol=1e-3)


def test_a_classifier_is_drawn_as_probabilities_along_the_named_column():
    table = pd.DataFrame({"other": rng.normal(size=30), "x": x, "y": y > 0})
    explorer = bg.explore(bg.formula("y ~ other + gp(x)", models.probit), table, column="x")
    priors = explorer.values
    rows = pd.DataFrame({"other": table.other.median(), "x": explorer._rows[:, 1]})
    mode, full = (
        bg.fit(bg.formula("y ~ other + gp(x)", models.probit, priors=priors), table, m) for m in (bg.MAP(), bg.EP())
    )
    np.testing.assert_allclose(explorer._scene.mode[:, 0], special.ndtr(mode.predict(rows).latent.mean), atol=1e-4)
    np.testing.assert_allclose(explorer._scene.band[1, :, 0], full.predict(rows).mean, atol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bg.explore(models.gaussian, x), "needs y"),
        (lambda: bg.explore(bg.Model(models.gaussian, kernel=kernels.RBF(1.0, 1.0), noise=1.0), x, y), "has 0"),
        (lambda: bg.explore(models.gaussian, np.arange(1501.0), np.sin(np.arange(1501))), "at most 1,500"),
        (lambda: bg.explore(models.gaussian, x, y).set({"nois": 1.0}), "Did you mean 'noise'"),
        (lambda: bg.explore(models.gaussian, x, y).set({"noise": -1.0}), "does not reach"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(bg.InputError, match=message):
        call()
