import warnings

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal

import bayesgp as bg
from bayesgp import inference, kernels, models
from tests.machines import by_hand
from tests.machines.by_hand import FIXED, LABELS, NEW, NOISE, X, Y, rbf

pytestmark = pytest.mark.filterwarnings("ignore:Nystrom.*misses")


def regress(rank, select="greedy", seed=0):
    return bg.fit(
        bg.Model(models.gaussian, **FIXED, noise=NOISE, approx=bg.Nystrom(rank, select, seed)), X, Y, bg.Exact()
    )


@pytest.mark.parametrize("select", ["random", "pivoted", "greedy"])
def test_each_selection_converges_to_the_dense_answer(select):
    errors = [by_hand.distance(regress(rank, select)) for rank in (10, 30, 100)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-6


def test_a_low_rank_matches_the_formulas_of_its_subset():
    fit = regress(10)
    Z = X[fit.state.program.approx[0].subset]

    def projected(A, B):
        return rbf(A, Z) @ np.linalg.solve(rbf(Z, Z), rbf(Z, B))

    mean, covariance = by_hand.regression(kernel=projected)
    latent = fit.predict(NEW).latent
    np.testing.assert_allclose(latent.mean, mean, atol=1e-7)
    np.testing.assert_allclose(latent.sd**2, np.diag(covariance + rbf(NEW, NEW) - projected(NEW, NEW)), atol=1e-7)
    assert bg.evidence(fit).value == pytest.approx(by_hand.log_evidence(kernel=projected), abs=1e-5)
    assert fit.info["missed_variance"] == pytest.approx(1 - np.trace(projected(X, X)) / np.trace(rbf(X, X)))


def test_learnt_hyperparameters_maximise_the_bound_of_titsias():
    model = bg.Model(models.gaussian, kernel=kernels.RBF(FIXED["kernel"].lengthscale), mean=0.0, noise=NOISE)
    fit = bg.fit(bg.Model(model, approx=bg.Nystrom(10)), X, Y, bg.Exact("ml"))
    Z = X[fit.state.program.approx[0].subset]
    whole, held = rbf(X, X) / 1.5**2, rbf(X, Z) @ np.linalg.solve(rbf(Z, Z), rbf(Z, X)) / 1.5**2

    def evidence(amplitude):
        return multivariate_normal(cov=amplitude**2 * held + NOISE**2 * np.eye(len(X))).logpdf(Y)

    best = minimize_scalar(lambda a: a**2 * np.trace(whole - held) / 2 / NOISE**2 - evidence(a), bounds=(0.01, 10)).x
    assert fit.summary().estimate["amplitude"] == pytest.approx(best, rel=1e-3)
    assert bg.evidence(fit).value == pytest.approx(evidence(best), abs=0.05)


@pytest.mark.slow
def test_greedy_misses_less_than_random_and_pivoting_takes_the_most_uncertain_row():
    greedy, random = ([regress(10, s, seed).info["missed_variance"] for seed in range(2)] for s in ("greedy", "random"))
    assert max(greedy) < min(random)
    subset = regress(10, "pivoted").state.program.approx[0].subset
    left = np.diag(by_hand.regression(X[subset[:9]], np.zeros(9), X, noise=0)[1])
    assert subset[9] == np.argmax(left)


def test_a_low_rank_warns_and_an_ample_one_does_not():
    with pytest.warns(bg.ConvergenceWarning, match="rank is too low"):
        regress(10)
    assert not regress(100).diagnostics.doubts


@pytest.mark.slow
def test_a_rank_that_hides_behind_learnt_noise_warns():
    x = np.linspace(0, 1, 300)
    y = 3 * x + 0.4 * np.sin(60 * x) + 0.05 * np.random.default_rng(0).standard_normal(300)
    model = bg.Model(models.gaussian, kernel=kernels.Matern52(), approx=bg.Nystrom(8))
    with pytest.warns(bg.ConvergenceWarning, match="rank is too low"):
        fit = bg.fit(model, x, y, bg.Exact())
    assert fit.summary().estimate["noise"] > 0.2


def test_a_classifier_of_full_rank_is_the_dense_one():
    fit = bg.fit(bg.Model(models.logistic, **FIXED, approx=bg.Nystrom(60)), X, LABELS, bg.Laplace())
    latent = fit.predict(NEW).latent
    np.testing.assert_allclose([latent.mean, latent.sd**2], by_hand.logistic(), atol=1e-6)


@pytest.mark.parametrize("model", [models.gaussian, models.logistic])
def test_no_array_is_n_by_n(model):
    x = np.linspace(0, 1, 5000)
    assert by_hand.most_numbers(bg.Model(model, approx=bg.Nystrom(20)), x, 1.0 * (x > 0.5)) <= 5000 * 20 * 20


def test_a_dense_fit_too_large_for_memory_is_refused():
    x = np.linspace(0, 1, 1_000_000)
    with pytest.raises(bg.InputError, match=r"1,000,000 rows needs about .* GB.*approx=bg\.Nystrom"):
        bg.fit(bg.Model(models.gaussian, approx=bg.Dense()), x, x)


@pytest.mark.parametrize("arguments", [(0,), (2.5,), (5, "best"), (5, "random", -1)])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(bg.InputError):
        bg.Nystrom(*arguments)


SHORT = {"chains": 2, "warmup": 100, "draws": 2000, "progress": False}
TARGETS = dict.fromkeys(["gaussian", "laplacian", "huber", "student_t", "heteroscedastic"], Y)
TARGETS |= dict.fromkeys(["logistic", "probit", "label_noise", "discriminant"], LABELS)
TARGETS |= dict.fromkeys(["softmax", "ordinal", "poisson", "negative_binomial"], np.digitize(Y, [-0.5, 0.5]))
PAIRS = [
    ("gaussian", bg.NUTS(**SHORT)),
    ("laplacian", bg.MAP()),
    ("huber", bg.Variational()),
    ("student_t", bg.EP()),
    ("heteroscedastic", bg.Laplace()),
    ("logistic", bg.NUTS(**SHORT, scheme="joint")),
    ("probit", bg.Gibbs(**SHORT)),
    ("label_noise", bg.EP()),
    ("discriminant", bg.Exact("integrate")),
    ("softmax", bg.NUTS(**SHORT)),
    ("ordinal", bg.Laplace()),
    ("poisson", bg.SMC(particles=4000, progress=False)),
    ("negative_binomial", bg.MAP()),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "method"), PAIRS, ids=lambda v: v if isinstance(v, str) else type(v).__name__)
def test_each_model_and_each_method_agrees_with_the_dense_prior(name, method):
    """A smooth kernel on one column is used up by 14 of the 30 rows."""

    def run(approx):
        model = bg.Model(getattr(models, name), kernel=kernels.RBF(lengthscale=1.5, amplitude=1.0), approx=approx)
        with warnings.catch_warnings(action="ignore", category=bg.ConvergenceWarning):
            fit = bg.fit(model, X[:30, 0], TARGETS[name][:30], method)
            return fit.predict(NEW[:, 0]).latent, bg.evidence(fit), fit.diagnostics.min_ess_bulk or 1000

    (dense, evidence, dense_ess), (latent, found, ess) = run(None), run(bg.Nystrom(14))
    sampled = isinstance(method, bg.NUTS | bg.Gibbs | bg.SMC)
    error = min(0.3, 5 * np.sqrt(1 / dense_ess + 1 / ess))  # in sds; a quarter of SMC's particles count
    assert np.all(np.abs(latent.mean - dense.mean) <= (error * dense.sd if sampled else 5e-3))
    np.testing.assert_allclose(latent.sd, dense.sd, rtol=error if sampled else 0.01)
    assert found.value == pytest.approx(evidence.value, abs=0.01 + 5 * np.hypot(found.se, evidence.se))


def test_the_gradient_holds_where_the_subset_is_nearly_singular():
    """The jitter then sets the smallest eigenvalues, and it grows with the amplitude."""
    x = np.linspace(0, 1, 300)
    model = bg.Model(models.gaussian, approx=bg.Nystrom(40))
    objective = bg.Exact().objective(inference.prepare(model, x, np.sin(9 * x) + 0.01 * np.cos(500 * x))[0])
    theta, step = np.array([1.0, 6.0, -3.0]), np.array([0.0, 0.02, 0.0])
    ahead, behind = (objective.at(theta + each).value for each in (step, -step))
    assert objective.at(theta).gradient[1] == pytest.approx((ahead - behind) / 0.04, rel=0.01)
