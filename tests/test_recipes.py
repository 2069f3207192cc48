"""The recipes of docs/architecture.md, run as they stand, against answers in NumPy and SciPy alone."""

import numpy as np
import pytest
from scipy import stats

import bayesgp as bg
from tests.program.by_hand import KERNEL, NEW, X, Y, laplace, regression
from tests.test_examples import ROOT, blocks


@pytest.fixture(scope="module")
def recipes():
    found = {"__name__": "recipes"}
    exec("\n".join(blocks(ROOT / "docs" / "architecture.md")), found)
    return found


def assert_predicts(fit, evidence, mean, sd, tolerance):
    latent = fit.predict(NEW).latent
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=tolerance)
    np.testing.assert_allclose([latent.mean, latent.sd], [mean, sd], atol=tolerance)


def test_a_new_noise_model(recipes):
    fit = bg.fit(bg.Model(recipes["gumbel"], kernel=KERNEL, mean=0.0, noise=0.5), X, Y, bg.Laplace())
    assert_predicts(fit, *laplace(lambda t: stats.gumbel_r.logpdf(Y, t, 0.5)), 1e-4)
    free = [bg.fit(recipes["gumbel"], X, unit * Y, bg.Laplace()).summary()["estimate"]["noise"] for unit in (1, 1000)]
    assert free[1] == pytest.approx(1000 * free[0], rel=1e-3)


def test_a_new_kernel(recipes):
    model = bg.Model(bg.models.gaussian, kernel=recipes["InverseMultiquadric"](1.0, 1.0), mean=0.0, noise=0.3)
    evidence, mean, covariance = regression(kernel=lambda x, z: (1 + np.subtract.outer(x, z) ** 2) ** -0.5)
    assert_predicts(bg.fit(model, X, Y, bg.Exact()), evidence, mean, np.diag(covariance) ** 0.5, 1e-8)


@pytest.mark.parametrize(
    ("program", "y"), [(bg.models.gaussian, Y), (bg.models.probit, Y > 0)], ids=["normal", "probit"]
)
def test_a_new_term(recipes, program, y):
    """The hyperparameters are learnt, so its gradient is tested too."""
    new, dense = (
        bg.fit(bg.Model(program, mean=0.0, approx=approx), X, y, bg.Laplace())
        for approx in (recipes["Fourier"](60), bg.Dense())
    )
    np.testing.assert_allclose(new.summary()["estimate"], dense.summary()["estimate"], rtol=2e-3)
    expected = dense.predict(NEW).latent
    assert_predicts(new, bg.evidence(dense).value, expected.mean, expected.sd, 2e-3)
