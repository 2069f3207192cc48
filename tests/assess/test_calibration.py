import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.assess.calibration import Calibration
from bayesgp.inference.samplers import pilot
from bayesgp.inference.samplers.whitening import WhitenedPosterior
from tests import oracle

X = np.linspace(0, 1, 10)
SEPARABLE = bg.Model(models.probit, kernel=kernels.RBF(0.1, 10.0), mean=0.0)


def test_the_test_has_its_level_and_allows_for_many_quantities():
    rng = np.random.default_rng(0)
    uniform = Calibration("uniform", pd.DataFrame(rng.random((200, 100))))
    assert uniform.passed and uniform.table["p_value"].min() < 0.05
    assert np.histogram(uniform.table["p_value"], 4, (0, 1))[0].min() > 12
    for shape in [(0.6, 0.6), (2, 2), (1.5, 1)]:  # too narrow, too wide, biased
        found = Calibration("<b>", pd.DataFrame({"fine": rng.random(200), "wrong": rng.beta(*shape, 200)}))
        assert not found.passed and "FAILED for wrong (" in repr(found) and "<b>" not in found._repr_html_()


@pytest.mark.thorough
def test_exact_inference_passes_and_repeats():
    model = bg.Model(models.gaussian, kernel=kernels.RBF(0.3, 1.0), noise=0.3)
    found = bg.calibrate(model, X, bg.Exact(), simulations=200)
    assert found.passed and found.ranks.shape == (200, 3)
    assert list(found.table.index) == ["t[0]", "t[5]", "log likelihood"]
    pd.testing.assert_frame_equal(found.ranks, bg.calibrate(model, X, bg.Exact(), simulations=200).ranks)
    figure = found.plot()
    assert [axis.get_title() for axis in figure.axes] == list(found.table.index)
    plt.close(figure)


@pytest.mark.slow
def test_it_catches_laplace_on_large_amplitude_probit():
    found = bg.calibrate(SEPARABLE, X, bg.Laplace(), simulations=200)
    assert not found.passed and found.table.loc["t[0]", "coverage_90"] < 0.8


@pytest.mark.slow
def test_it_passes_nuts_on_large_amplitude_probit():
    assert bg.calibrate(SEPARABLE, X, bg.NUTS(chains=1, draws=400), simulations=200).passed


class Forgetful(WhitenedPosterior):
    def factorise(self, theta):
        at = super().factorise(theta)
        return at._replace(constant=at.constant + at.posterior.half_log_det)


@pytest.mark.slow
def test_it_catches_a_target_without_its_log_determinant(monkeypatch):
    def counts(X, y=None):
        lengthscale = numpyro.sample("lengthscale", dist.LogNormal(-1.0, 0.7))
        t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(lengthscale, 1.0), X, mean=1.5))
        numpyro.sample("y", dist.Poisson(numpyro.deterministic("rate", np.e**t)), obs=y)

    method = bg.NUTS(chains=1, warmup=100, draws=200)
    assert bg.calibrate(counts, X, method, simulations=60).passed
    monkeypatch.setattr(pilot, "WhitenedPosterior", Forgetful)
    assert not bg.calibrate(counts, X, method, simulations=60).table.loc["lengthscale", "passed"]


@pytest.mark.thorough
def test_a_point_estimate_of_the_hyperparameters_fails():
    problem = oracle.problem("gaussian")
    assert not bg.calibrate(problem.model, problem.X, bg.Exact(starts=1), simulations=20).table.loc["noise", "passed"]


def test_refusals():
    with pytest.raises(bg.InputError, match="simulations"):
        bg.calibrate(SEPARABLE, X, simulations=1)
    with pytest.raises(bg.InputError, match="method must"):
        bg.calibrate(SEPARABLE, X, "NUTS")
    with pytest.raises(bg.UnsupportedError, match="proper priors"):
        bg.calibrate(bg.Model(SEPARABLE, mean=dist.ImproperUniform(dist.constraints.real, (), ())), X)
