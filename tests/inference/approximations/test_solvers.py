import numpy as np
import pytest
from scipy import optimize, stats
from sklearn import gaussian_process as sk

import bayesgp as bg
from bayesgp import inference, kernels, models
from bayesgp.inference.approximations.laplace import LaplaceSolver
from tests import oracle

rng = np.random.default_rng(0)
X, X_NEW = rng.normal(size=(30, 2)), rng.normal(size=(7, 2))
REAL = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=30)
KERNEL, THEIRS = kernels.RBF(0.8, 1.5), sk.kernels.ConstantKernel(2.25) * sk.kernels.RBF(0.8)
DEAR = int(LaplaceSolver().costly_work ** (1 / 3))  # rows, at which a factorisation is used for several steps
FIXED = {"kernel": KERNEL, "mean": 0.0}


def test_regression_matches_scikit_learn():
    fit = bg.fit(bg.Model(models.gaussian, noise=0.3, **FIXED), X, REAL, bg.Exact())
    theirs = sk.GaussianProcessRegressor(THEIRS, alpha=0.09, optimizer=None).fit(X, REAL)
    mean, sd = theirs.predict(X_NEW, return_std=True)
    new = fit.predict(X_NEW)
    assert bg.evidence(fit).value == pytest.approx(theirs.log_marginal_likelihood(), abs=1e-9)
    assert np.c_[new.mean, new.latent.sd, new.sd] == pytest.approx(np.c_[mean, sd, np.hypot(sd, 0.3)], abs=1e-9)


def test_type_two_ml_matches_scikit_learn():
    fit = bg.fit(bg.Model(models.gaussian, kernel=kernels.RBF(ard=True), mean=0.0), X, REAL, bg.Exact("ml"))
    start = sk.kernels.ConstantKernel() * sk.kernels.RBF([1.0, 1.0]) + sk.kernels.WhiteKernel(0.1)
    theirs = sk.GaussianProcessRegressor(start).fit(X, REAL)
    assert bg.evidence(fit).value == pytest.approx(theirs.log_marginal_likelihood(), abs=1e-4)
    lengths = fit.summary().estimate[["lengthscale[x0]", "lengthscale[x1]"]]
    assert lengths.to_numpy() == pytest.approx(theirs.kernel_.k1.k2.length_scale, rel=0.01)


def test_laplace_matches_scikit_learn_and_map_shares_its_mean():
    model = bg.Model(models.logistic, **FIXED)
    fit, mode = bg.fit(model, X, REAL > 0, bg.Laplace()), bg.fit(model, X, REAL > 0, bg.MAP())
    theirs = sk.GaussianProcessClassifier(THEIRS, optimizer=None).fit(X, REAL > 0)
    mean, variance = theirs.latent_mean_and_variance(X_NEW)
    assert bg.evidence(fit).value == pytest.approx(theirs.log_marginal_likelihood(), abs=1e-7)
    assert fit.predict(X_NEW).latent.mean == pytest.approx(mean, abs=1e-6)
    assert fit.predict(X_NEW).latent.sd ** 2 == pytest.approx(variance, abs=1e-6)
    assert mode.predict(X_NEW).mean == pytest.approx(stats.logistic.cdf(mean), abs=1e-6)


@pytest.mark.slow
def test_laplace_on_many_rows_finds_the_mode_and_evidence_despite_negative_curvature():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(DEAR, 2))
    y, K = np.sin(2 * x[:, 0]) + 0.3 * rng.standard_t(4, DEAR), THEIRS(x)
    fit = bg.fit(bg.Model(models.student_t, noise=0.3, df=4.0, **FIXED), x, y, bg.Laplace())
    t = fit.predict(x).latent.mean
    r = y - t
    slope, W = 5 * r / (0.36 + r**2), 5 * (0.36 - r**2) / (0.36 + r**2) ** 2
    evidence = stats.t.logpdf(r, 4, scale=0.3).sum() - (slope @ t + np.linalg.slogdet(np.eye(DEAR) + K * W)[1]) / 2
    assert W.min() < 0
    assert K @ slope == pytest.approx(t, abs=1e-5)
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=1e-4)


def test_the_mode_under_laplacian_noise_solves_the_primal_problem():
    fit = bg.fit(bg.Model(models.laplacian, noise=0.3, **FIXED), X, REAL, bg.MAP())
    L, n = np.linalg.cholesky(THEIRS(X)), len(X)
    slack = optimize.LinearConstraint(np.block([[L, np.eye(n)], [-L, np.eye(n)]]), np.r_[REAL, -REAL])
    best = optimize.minimize(
        lambda v: (v[:n] @ v[:n] / 2 + v[n:].sum() / 0.3, np.r_[v[:n], np.full(n, 1 / 0.3)]),
        np.r_[np.zeros(n), np.abs(REAL)],
        jac=True,
        constraints=slack,
        tol=1e-12,
    )
    assert fit.predict(X).latent.mean == pytest.approx(L @ best.x[:n], abs=1e-3)


def test_mean_field_has_the_exact_mean_and_the_closed_form_gap():
    model = bg.Model(models.gaussian, noise=0.3, **FIXED)
    exact, field = bg.fit(model, X, REAL, bg.Exact()), bg.fit(model, X, REAL, bg.Variational(mean_field=True))
    L = np.linalg.cholesky(THEIRS(X))
    A = np.eye(len(X)) + L.T @ L / 0.09
    gap = (np.log(np.diag(A)).sum() - np.linalg.slogdet(A)[1]) / 2
    assert bg.evidence(field).bound
    assert bg.evidence(field).value == pytest.approx(bg.evidence(exact).value - gap, abs=1e-4)
    assert field.predict(X_NEW).mean == pytest.approx(exact.predict(X_NEW).mean, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("student_t", bg.Laplace()),
        ("softmax", bg.Laplace()),
        ("heteroscedastic", bg.Laplace()),
        ("laplacian", bg.EP()),
        ("label_noise", bg.EP()),
        ("gaussian", bg.Exact()),
        ("softmax", bg.Variational()),
    ],
)
def test_gradients_match_differences(name, method):
    program = inference.prepare(*oracle.problem(name)[:3])[0]
    objective, theta = method.objective(program), np.linspace(-0.5, 0.7, program.size)
    steps = 1e-2 * np.eye(program.size)
    differences = [(objective.at(theta + s).value - objective.at(theta - s).value) / 2e-2 for s in steps]
    assert objective.at(theta).gradient == pytest.approx(differences, abs=1e-3)


@pytest.mark.slow
def test_importance_sampling_over_many_hyperparameters_matches_smc():
    model = bg.Model(models.gaussian, kernel=kernels.RBF(ard=True), mean=0.0)
    ours, check = (bg.evidence(bg.fit(model, X, REAL, method)) for method in (bg.Exact("integrate"), bg.SMC()))
    assert "importance" in ours.method
    assert abs(ours.value - check.value) < 4 * np.hypot(ours.se, check.se) < 0.3


def test_an_estimate_at_a_boundary_warns():
    with pytest.warns(bg.ConvergenceWarning, match="boundary"):
        bg.fit(bg.Model(models.gaussian, kernel=kernels.RBF(ard=True), mean=0.0), X, X[:, 0], bg.Exact("ml"))


def test_without_noise_the_fit_interpolates():
    new = bg.fit(bg.Model(models.gaussian, noise=0.0, **FIXED), X, REAL, bg.Exact()).predict(X)
    assert new.mean == pytest.approx(REAL, abs=1e-5)
    assert np.all(new.sd < 1e-5)


def test_a_singular_kernel_without_noise_takes_the_pseudo_inverse():
    model, y = bg.Model(models.gaussian, kernel=kernels.Linear(1.0), noise=0.0, mean=0.0), X @ [2.0, -1.0]
    fit = bg.fit(model, X, y, bg.Exact())
    assert fit.predict(X_NEW).mean == pytest.approx(X_NEW @ [2.0, -1.0], abs=1e-6)
    density = stats.multivariate_normal(np.zeros(len(X)), X @ X.T, allow_singular=True).logpdf(y)
    with pytest.raises(bg.InputError, match="span"):
        bg.fit(model, X, REAL, bg.Exact())
    assert bg.evidence(fit).value == pytest.approx(density, abs=0.05)


@pytest.mark.parametrize(
    "make",
    [lambda: bg.EP(hyper="mle"), lambda: bg.NUTS(draw=5), lambda: bg.NUTS(chains=0), lambda: bg.NUTS(scheme="x")],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(bg.InputError):
        make()
