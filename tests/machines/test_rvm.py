import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal

import bayesgp as bg
from bayesgp import datasets, kernels, machines, models
from tests.machines.by_hand import LABELS, NEW, X, Y, rbf

KERNEL = kernels.RBF(lengthscale=1.0)


def basis(rows):
    return np.c_[rbf(rows, X, amplitude=1.0), np.ones(len(rows))]


def spread_out(fit, suffix=""):
    """The mean and prior sd of all 61 weights of one output."""
    names = [name + suffix for name in [*(f"row {j}" for j in range(len(X))), "bias"]]
    return fit.summary().reindex(names, fill_value=0.0)[["mean", "prior_sd"]].to_numpy().T


@pytest.fixture(scope="module")
def regression():
    return machines.rvm(X, Y, KERNEL)


def test_regression_ends_at_a_maximum_of_the_evidence(regression):
    def evidence(sds, noise):
        covariance = basis(X) * sds**2 @ basis(X).T + noise**2 * np.eye(len(X))
        return multivariate_normal(cov=covariance).logpdf(Y - Y.mean())

    sds, noise = spread_out(regression)[1], regression.info["noise"]
    moves = [(sds, noise * 0.97), (sds, noise * 1.03)]
    for j, sd in enumerate(sds):
        values = [0, 0.8 * sd, 1.25 * sd] if sd else [0.01, 0.1, 1]
        moves += [(np.where(np.arange(len(sds)) == j, value, sds), noise) for value in values]
    assert max(evidence(*move) for move in moves) < evidence(sds, noise) + 1e-4
    assert len(regression.relevance_vectors) < 15


def test_regression_predicts_as_bayesian_linear_regression(regression):
    sds, noise, p = spread_out(regression)[1], regression.info["noise"], regression.predict(NEW)
    design, new = basis(X) * sds, basis(NEW) * sds
    covariance = np.linalg.inv(np.eye(len(sds)) + design.T @ design / noise**2)
    np.testing.assert_allclose(p.mean, Y.mean() + new @ covariance @ design.T @ (Y - Y.mean()) / noise**2, atol=1e-4)
    np.testing.assert_allclose(p.sd**2, noise**2 + np.diag(new @ covariance @ new.T), rtol=1e-3)
    assert regression.relevance_vectors.tolist() == np.flatnonzero(sds[:-1]).tolist()


def test_units_do_not_matter(regression):
    moved = machines.rvm(X, 1000 * Y + 5000, KERNEL)
    np.testing.assert_allclose((moved.predict(NEW).mean - 5000) / 1000, regression.predict(NEW).mean, atol=1e-6)


def test_two_classes_end_at_tippings_fixed_point():
    fit = machines.rvm(X, LABELS, KERNEL)
    (weights, sds), table = spread_out(fit), fit.summary()
    slope = basis(X).T @ ((LABELS == "yes") - expit(basis(X) @ weights))
    np.testing.assert_allclose(slope[sds > 0], table["mean"] / table.prior_sd**2, atol=1e-7)
    np.testing.assert_allclose(table.prior_sd**2, table["mean"] ** 2 + table.sd**2, rtol=0.02)
    np.testing.assert_allclose(fit.predict(NEW).latent.mean, basis(NEW) @ weights, atol=1e-9)
    assert set(fit.predict(NEW).decide()) == {"no", "yes"}


def test_many_classes_end_at_the_softmax_mode():
    y = np.array([3, 7, 9])[np.digitize(Y, [-0.5, 0.5])]
    fit = machines.rvm(X, y, KERNEL)
    weights, sds = np.stack([spread_out(fit, f"[{label}]") for label in (3, 7, 9)], axis=2)
    slope = basis(X).T @ ((y[:, None] == [3, 7, 9]) - softmax(basis(X) @ weights, axis=1))
    np.testing.assert_allclose(slope[sds > 0], weights[sds > 0] / sds[sds > 0] ** 2, atol=1e-7)
    np.testing.assert_allclose(fit.predict(NEW).latent.mean, basis(NEW) @ weights, atol=1e-9)

    p, design = softmax(basis(X) @ weights, axis=1), np.kron(basis(X), np.eye(3))
    hessian, kept = design.T @ block_diag(*(np.diag(row) - np.outer(row, row) for row in p)) @ design, sds.ravel() > 0
    covariance = np.linalg.inv(hessian[kept][:, kept] + np.diag(sds[sds > 0] ** -2))
    sparsity = np.diag(hessian - hessian[:, kept] @ covariance @ hessian[kept])
    assert np.all(slope.ravel()[~kept] ** 2 < 1.01 * sparsity[~kept])  # no other weight would raise the evidence


def test_features_are_selected_whatever_their_units():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((80, 6)), columns=list("abcdef")).assign(flat=0.1)
    y = 2 * table.b - table.e + 0.1 * rng.standard_normal(80)
    table = table.assign(b=1e5 * table.b + 1e9, again=table.e)
    weights = machines.rvm(table, y, kernel=None).summary()["mean"]
    assert weights["b"] == pytest.approx(2e-5, rel=0.02)
    assert weights["e"] == pytest.approx(-1, rel=0.05)
    assert not {"flat", "again"} & set(weights.index)
    assert np.all(weights.drop(["b", "e"]).abs() < 0.05)


def test_no_signal_leaves_no_weights():
    fit = machines.rvm([1.0, 1.0, 2.0, 2.0], ["a", "b", "a", "b"], kernel=None)
    assert not len(fit.relevance_vectors)
    np.testing.assert_allclose(fit.predict([0.0]).probs, 0.5)


def test_fitting_the_noise_warns():
    rng = np.random.default_rng(0)
    with pytest.warns(bg.ConvergenceWarning, match="may fit the noise"):
        machines.rvm(rng.standard_normal((12, 200)), rng.standard_normal(12), kernel=None)


def test_ripleys_data_need_few_vectors():
    train, test = datasets.load("ripley_synth_train"), datasets.load("ripley_synth_test")
    fit = machines.rvm(train[["xs", "ys"]], train.yc, kernels.RBF(lengthscale=0.5 / np.sqrt(2)))
    assert len(fit.relevance_vectors) <= 6
    assert np.mean(fit.predict(test).decide() != test.yc) < 0.105


def test_classes_that_no_single_function_separates():
    crabs = datasets.load("crabs")
    train, test = crabs[::2], crabs[1::2]
    fit = machines.rvm(train.loc[:, "FL":], train.sex, kernels.RBF(lengthscale=30.0))
    assert np.mean(fit.predict(test).decide() != test.sex) < 0.1


@pytest.mark.slow
def test_7129_features_on_38_rows(shared):
    table = pd.read_csv(shared / "data/golub_leukaemia.csv").drop(columns=["sample", "split"])
    fit = machines.rvm(table[:38].drop(columns="class"), table["class"][:38], kernel=None)
    assert 1 <= len(fit.relevance_vectors) <= 6
    assert np.sum(fit.predict(table[38:]).decide() != table["class"][38:]) <= 5


@pytest.mark.slow
def test_a_free_length_scale_is_that_of_the_gp():
    length = bg.fit(models.gaussian, X, Y, bg.Exact()).summary().estimate["lengthscale"] * X.std(axis=0)
    free, given = machines.rvm(X, Y), machines.rvm(X, Y, kernels.RBF(lengthscale=length))
    np.testing.assert_allclose(free.predict(NEW).mean, given.predict(NEW).mean, atol=1e-3)


def test_bad_input_is_refused():
    with pytest.raises(bg.UnsupportedError, match="logistic"):
        machines.rvm(X, LABELS, KERNEL, model=models.probit)
    for y, options, cause in [
        (LABELS, {"noise": 0.1}, "noise"),
        (Y, {"noise": 0.0}, "positive"),
        (Y[1:], {}, "length"),
    ]:
        with pytest.raises(bg.InputError, match=cause):
            machines.rvm(X, y, KERNEL, **options)
