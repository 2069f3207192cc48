import numpy as np
import pytest

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.inference.search import subset
from bayesgp.linalg import iterative
from tests.machines import by_hand
from tests.machines.by_hand import FIXED, LABELS, NEW, NOISE, X, Y, rbf

NORMAL = bg.Model(models.gaussian, **FIXED, noise=NOISE)


@pytest.mark.parametrize("bend", [0.0, 1e-4], ids=["grid", "uneven"])
def test_products_are_those_of_the_matrix(bend):
    rng = np.random.default_rng(0)
    x, V = rng.permutation(1.7e9 + 0.25 * np.arange(801))[:, None], rng.standard_normal((801, 2))
    x[0] += bend
    kernel = FIXED["kernel"] + kernels.White(amplitude=0.3)
    assert (iterative.grid_order(kernel, x) is None) == bool(bend)
    np.testing.assert_allclose(iterative.product(kernel, x)(V), rbf(x, x) @ V + 0.09 * V, atol=1e-10)


def test_a_kernel_that_is_not_stationary_takes_no_fft():
    assert iterative.grid_order(FIXED["kernel"] * kernels.Linear(amplitude=1.0), np.arange(9.0)[:, None]) is None


def test_the_mean_converges_as_the_iterations_grow():
    def error(iterations):
        fit = bg.fit(NORMAL, X, Y, bg.MAP(solver="cg", iterations=iterations, rank=3))
        return np.abs(fit.predict(NEW).mean - by_hand.regression()[0]).max()

    with pytest.warns(bg.ConvergenceWarning, match="did not converge"):
        few, more = error(5), error(25)
    assert few > more > 1e-6 > error(500)


def test_the_preconditioner_saves_iterations():
    low, high = (bg.fit(NORMAL, X, Y, bg.MAP(solver="cg", rank=rank)).info["iterations"] for rank in (1, 40))
    assert high < low / 5


def test_the_variance_is_an_upper_bound_that_closes():
    mean, covariance = by_hand.regression()
    with pytest.warns(bg.ConvergenceWarning, match="sd is up to .* too large"):
        loose = bg.fit(NORMAL, X, Y, bg.Exact(solver="cg", rank=10)).predict(NEW).latent
    np.testing.assert_allclose(loose.mean, mean, atol=1e-6)
    assert np.all(loose.sd**2 > np.diag(covariance))
    full = bg.fit(NORMAL, X, Y, bg.Exact(solver="cg"))
    assert by_hand.distance(full) < 1e-6
    assert not full.diagnostics.doubts


def test_the_logistic_mode_is_the_dense_one():
    fit = bg.fit(bg.Model(models.logistic, **FIXED), X, LABELS, bg.MAP(solver="cg", rank=5))
    np.testing.assert_allclose(fit.predict(NEW).latent.mean, by_hand.logistic()[0], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["softmax", "huber", "student_t", "poisson", "heteroscedastic"])
def test_other_modes_are_the_direct_ones(name):
    model, y = getattr(models, name), np.digitize(Y, [-0.5, 0.5]) if name in ("softmax", "poisson") else Y
    direct, cg = (bg.fit(model, X, y, method) for method in (bg.MAP(), bg.MAP(solver="cg", rank=20)))
    np.testing.assert_allclose(cg.predict(NEW).latent.mean, direct.predict(NEW).latent.mean, atol=1e-4)


def test_a_series_too_long_for_a_dense_fit_learns_its_noise(monkeypatch):
    monkeypatch.setattr(subset, "ROWS", 300)
    x = np.arange(60_000.0)
    y = np.sin(x / 5) + 0.5 * np.random.default_rng(0).standard_normal(len(x))
    model = bg.Model(models.gaussian, kernel=kernels.RBF(lengthscale=8.0, amplitude=1.0), mean=0.0)
    fit = bg.fit(model, x, y, bg.MAP(solver="cg", rank=1))
    noise, near, new = fit.summary().estimate["noise"], slice(29_700, 30_300), 30_000.5 + np.arange(5)
    assert noise == pytest.approx(0.5, abs=0.07)
    local = by_hand.regression(x[near], y[near], new, lambda A, B: rbf(A, B, 8.0, 1.0), noise)[0]
    np.testing.assert_allclose(fit.predict(new).mean, local, atol=1e-5)


def test_what_it_cannot_give_is_refused():
    fit = bg.fit(NORMAL, X, Y, bg.Exact(solver="cg"))
    for ask in (bg.evidence, bg.loo):
        with pytest.raises(bg.UnsupportedError):
            ask(fit)
    with pytest.raises(bg.UnsupportedError, match="positive noise"):
        bg.fit(bg.Model(NORMAL, noise=0.0), X, Y, bg.Exact(solver="cg"))
    with pytest.raises(bg.UnsupportedError, match="not normal"):
        bg.fit(bg.Model(models.logistic, **FIXED), X, LABELS, bg.Exact(solver="cg"))
    for options in ({"solver": "lu"}, {"solver": "cg", "hyper": "integrate"}, {"rank": 0}, {"iterations": 0.5}):
        with pytest.raises(bg.InputError):
            bg.MAP(**options)
