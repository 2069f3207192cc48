import warnings

import numpy as np
import pytest
from scipy import integrate, stats

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.prediction import draws, marginals
from bayesgp.prediction.quantiles import FEWEST
from tests import oracle

NEW, LEVELS = np.array([-2.0, 0.3, 0.35, 4.0]), np.array([0.05, 0.5, 0.9])
KERNEL = kernels.RBF(1.0, 1.2)


def fixed(name, method, **options):
    _, X, y, *_ = oracle.problem(name)
    return bg.fit(bg.Model(getattr(models, name), kernel=KERNEL, mean=0.0, **options), X, y, method)


def averaged(function, new, i):
    """∫ function(t) N(t; mean_i, sd_i²) dt."""
    mean, sd = new.latent.mean[i], new.latent.sd[i]
    return integrate.quad(lambda z: function(mean + sd * z) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), -10, 10)[0]


def test_student_t_against_quadrature():
    new = fixed("student_t", bg.Laplace(), noise=0.4, df=5.0).predict(NEW)
    assert new.sd**2 == pytest.approx(new.latent.sd**2 + 0.16 * 5 / 3)
    quantiles, log_prob = new.quantile(LEVELS), new.log_prob([0.0, 1.0, 30.0, -1.0])
    for i, y in enumerate([0.0, 1.0, 30.0, -1.0]):
        assert log_prob[i] == pytest.approx(
            np.log(averaged(lambda t, y=y: stats.t.pdf(y, 5, t, 0.4), new, i)), abs=1e-4
        )
        assert averaged(lambda t, i=i: stats.t.cdf(quantiles[0, i], 5, t, 0.4), new, i) == pytest.approx(0.05, abs=2e-4)
    assert np.array_equal(new.decide("absolute"), quantiles[1])


def test_counts_against_quadrature():
    new = fixed("poisson", bg.Laplace()).predict(NEW)
    assert new.mean == pytest.approx(np.exp(new.latent.mean + new.latent.sd**2 / 2))
    assert new.sd**2 == pytest.approx(new.mean + new.mean**2 * np.expm1(new.latent.sd**2))
    for i, count in enumerate(new.quantile(0.9)):
        below, upto = (averaged(lambda t, k=k: stats.poisson.cdf(k, np.exp(t)), new, i) for k in (count - 1, count))
        assert below < 0.9 <= upto


@pytest.mark.parametrize("name", ["mean", "sd"])
def test_a_moment_that_rests_on_a_rare_amplitude_warns(name):
    x, counts = np.linspace(0, 1, 12), [9, 7, 8, 4, 5, 2, 3, 1, 0, 1, 0, 0]
    fit = bg.fit(models.poisson, x, counts, bg.Laplace("integrate"))
    with warnings.catch_warnings(action="error"):
        assert np.all(getattr(fit.predict(x), name) < 10)
    far = fit.predict([0.2, 0.5, 0.8, 30.0])
    with pytest.warns(bg.ConvergenceWarning, match=f"At 1 of 4 rows the predictive {name} comes mostly from 1%"):
        assert getattr(far, name)[-1] > 100 * far.quantile(0.99)[-1]


def test_probit_has_its_closed_form_and_decisions_follow_costs():
    new = fixed("probit", bg.Laplace()).predict(NEW)
    expected = stats.norm.cdf(new.latent.mean / np.sqrt(1 + new.latent.sd**2))
    assert new.probs == pytest.approx(np.c_[1 - expected, expected], abs=1e-10)
    assert np.array_equal(new.decide("zero_one"), expected > 0.5)
    assert np.array_equal(new.decide([[0, 1], [2, 0]]), expected > 1 / 3)
    assert new.sample(4000).mean(axis=0) == pytest.approx(expected, abs=4.5 * 0.5 / np.sqrt(4000))


@pytest.mark.parametrize("dense_rows", [2500, 0])
def test_joint_draws_have_the_closed_form_covariance(monkeypatch, dense_rows):
    monkeypatch.setattr(draws, "DENSE_ROWS", dense_rows)
    X, y = oracle.problem("gaussian")[1:3]
    gain = np.linalg.solve(KERNEL(X) + 0.25 * np.eye(5), KERNEL(X, NEW)).T
    root = np.linalg.cholesky(KERNEL(NEW) - gain @ KERNEL(X, NEW))
    white = np.linalg.solve(
        root, (fixed("gaussian", bg.Exact(), noise=0.5).predict(NEW).latent.sample(8000) - gain @ y).T
    )
    assert white @ white.T / 8000 == pytest.approx(np.eye(4), abs=4.5 * np.sqrt(2 / 8000))


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["gaussian", "heteroscedastic"])
def test_a_mixture_agrees_with_its_own_draws(name):
    new, count = bg.fit(*oracle.problem(name)[:3], bg.Laplace("integrate")).predict(NEW), 4000
    for marginal in (new, new.latent):
        sample = marginal.sample(count, seed=1)
        assert np.all(np.abs(sample.mean(axis=0) - marginal.mean) < 4.5 * marginal.sd / np.sqrt(count))
        for level, quantile in zip(LEVELS, marginal.quantile(LEVELS)):
            assert np.all(
                np.abs(np.mean(sample < quantile, axis=0) - level) < 4.5 * np.sqrt(level * (1 - level) / count)
            )


@pytest.mark.thorough
def test_a_cdf_from_few_nodes_agrees_with_all_the_draws_and_does_not_depend_on_the_other_rows():
    model, X, y = oracle.problem("poisson")[:3]
    fit = bg.fit(model, X, y)
    rates = np.exp(fit.to_arviz(predictive=False).posterior["t"].values).reshape(-1, len(y))
    given_t = stats.poisson.cdf(y, rates)
    found = fit.predict(X).cdf(y)
    assert np.all(np.abs(found - given_t.mean(axis=0)) < 4.5 * given_t.std(axis=0) / np.sqrt(FEWEST))
    beside_a_far_row = fit.predict(np.r_[X, X[:1] + 50]).cdf(np.r_[y, 0])
    assert beside_a_far_row[:-1] == pytest.approx(found, abs=1e-9)
    assert beside_a_far_row[-1] == pytest.approx(fit.predict(X[:1] + 50).cdf([0])[0], abs=1e-9)


def test_pages_change_nothing(monkeypatch):
    fit, grid = bg.fit(*oracle.problem("gaussian")[:3], bg.Exact("integrate")), np.linspace(-2, 2, 37)

    def read():
        new = fit.predict(grid)
        return np.vstack([new.mean, new.sd, new.quantile(LEVELS), new.log_prob(grid), new.latent.log_prob(grid)])

    whole = read()
    monkeypatch.setattr(marginals, "PAGE", 1)
    assert read() == pytest.approx(whole, abs=1e-8)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda new: new.quantile(95), "between 0 and 1"),
        (lambda new: new.log_prob([1.0]), "lengths"),
        (lambda new: new.decide("zero_one"), "classifier"),
        (lambda new: new.decide("hinge"), "hinge"),
        (lambda new: new.sample(0), "at least 1"),
    ],
)
def test_bad_questions_are_refused(read, message):
    with pytest.raises(bg.InputError, match=message):
        read(fixed("gaussian", bg.Exact(), noise=0.5).predict(NEW))
