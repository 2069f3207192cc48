"""Data with little or nothing in them get a finite answer, or an error that names the cause."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import kernels, models
from tests.hard_inputs.cases import KINDS, NEW, REAL, Case, N, X, Y, assert_finite, over, plain

REPEATED = np.repeat(X[:10], 4, axis=0)


@pytest.mark.thorough
@over()
def test_repeated_rows_that_disagree(case):
    fit = case.fit(REPEATED, case.y)
    assert_finite(fit)
    assert fit.diagnostics.divergences == 0
    assert fit.diagnostics.max_rhat < 1.05 if fit.diagnostics.max_rhat else fit.diagnostics.converged


def test_repeated_rows_give_the_posterior_of_their_means():
    model = bg.Model(models.gaussian, kernel=kernels.Matern32(1.0, 1.0), mean=0.0)
    whole = bg.fit(bg.Model(model, noise=0.4), REPEATED, REAL, bg.Exact()).predict(NEW).latent
    means = bg.fit(bg.Model(model, noise=0.2), X[:10], REAL.reshape(10, 4).mean(axis=1), bg.Exact()).predict(NEW).latent
    np.testing.assert_allclose([whole.mean, whole.sd], [means.mean, means.sd], atol=1e-10)


@over()
def test_a_constant_column(case):
    fit = case.fit(np.c_[X[:, 0], np.full(N, 0.1)], case.y)
    assert_finite(fit, np.c_[NEW[:, 0], np.full(16, 0.1)])


def test_a_constant_column_changes_nothing():
    case = Case("gaussian", "Exact")
    padded = case.fit(np.c_[X[:, 0], np.full(N, 1e9 + 0.1)], REAL).predict(np.c_[NEW[:, 0], np.full(16, 1e9 + 0.1)])
    np.testing.assert_allclose(padded.mean, case.fit(X[:, 0], REAL).predict(NEW[:, 0]).mean, atol=1e-3)


@over("Exact", "Laplace")
def test_only_constant_columns(case):
    fit = case.fit(np.ones((N, 2)), case.y)
    assert_finite(fit, np.ones((16, 2)))
    if case.model in ("gaussian", "probit", "poisson"):
        np.testing.assert_allclose(fit.predict(np.ones((16, 2))).mean, case.y.mean(), rtol=0.05)


@over("real", "binary", "classes")
def test_constant_y_names_the_cause(case):
    with pytest.raises(bg.InputError, match="constant" if case.kind == "real" else "one class"):
        case.fit(X, np.full(N, 1))


def test_one_row():
    with pytest.raises(bg.InputError, match="one row"):
        bg.fit(models.gaussian, X[:1], [2.0], bg.Exact())
    with pytest.raises(bg.InputError, match="one class"):
        bg.fit(models.probit, X[:1], [1], bg.Laplace())
    fixed = bg.Model(models.gaussian, kernel=kernels.RBF(1.0, 1.0), noise=1.0, mean=0.0)
    found = bg.fit(fixed, X[:1], [2.0], bg.Exact()).predict(X[:1]).latent
    np.testing.assert_allclose([found.mean, found.sd**2], [[1.0], [0.5]])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["Laplace", "NUTS"])
def test_one_count(method):
    assert_finite(Case("poisson", method).fit(X[:1], [3]))


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_named(name, bad):
    frame, y = pd.DataFrame(X, columns=["age", "dose"]), pd.Series(Y[KINDS[name]], name="outcome", dtype=float)
    holes = frame.index.isin([3, 17])
    with pytest.raises(bg.InputError, match=r"'dose'.* rows 3\b.*17"):
        bg.fit(getattr(models, name), frame.assign(dose=frame.dose.mask(holes, bad)), y)
    with pytest.raises(bg.InputError, match=r"'outcome'.* rows 3\b.*17"):
        bg.fit(getattr(models, name), frame, y.mask(holes, bad))


@pytest.mark.parametrize("name", KINDS)
def test_lengths_that_differ(name):
    with pytest.raises(bg.InputError, match="40 rows but y has 39"):
        bg.fit(getattr(models, name), X, Y[KINDS[name]][1:])


def test_bad_rows_at_prediction():
    fit = plain(Case("gaussian", "Exact"))
    with pytest.raises(bg.InputError, match=r"'x1'.* row 1"):
        fit.predict([[0, 0], [0, np.nan]])
    with pytest.raises(bg.InputError, match="3 column"):
        fit.predict(np.zeros((2, 3)))
    with pytest.raises(bg.InputError, match="16 rows but y has 15"):
        fit.predict(NEW).log_prob(np.zeros(15))


@pytest.mark.parametrize("model", [models.poisson, models.negative_binomial])
@pytest.mark.parametrize(("value", "cause"), [(-1, "negative"), (2.5, "fractional")])
def test_impossible_counts(model, value, cause):
    with pytest.raises(bg.InputError, match=f"{cause} counts in row 5"):
        bg.fit(model, X, np.where(np.arange(N) == 5, value, Y["count"]))


@pytest.mark.parametrize("value", [0.0, -1.0])
def test_an_exposure_must_be_positive(value):
    frame = pd.DataFrame({"x": X[:, 0], "years": np.where(np.arange(N) == 5, value, 1.0)})
    with pytest.raises(bg.InputError, match=r"'years'.* row 5"):
        bg.fit(bg.Model(models.poisson, exposure="years"), frame, Y["count"], bg.Laplace())


def test_an_exposure_must_be_a_positive_number_at_prediction_too():
    frame = pd.DataFrame({"x": X[:, 0], "years": 3 + X[:, 1]})
    fit = bg.fit(bg.Model(models.poisson, exposure="years"), frame, Y["count"], bg.Laplace())
    with pytest.raises(bg.InputError, match=r"'years'.* row 1"):
        fit.predict(pd.DataFrame({"x": [0, 0], "years": [1, -1]}))


def test_an_improper_prior_has_no_evidence():
    flat = dist.ImproperUniform(dist.constraints.positive, (), ())
    fit = Case("gaussian", "Exact").fit(X, REAL, noise=flat)
    integrated = bg.fit(fit.model, X, REAL, bg.Exact("integrate"))
    with pytest.raises((bg.InputError, bg.UnsupportedError), match="improper"):
        bg.evidence(integrated)


@pytest.mark.parametrize(
    ("build", "meant"),
    [
        (lambda: bg.Model(models.student_t, nosie=1.0), "noise"),
        (lambda: kernels.RBF(length_scale=1.0), "lengthscale"),
        (lambda: bg.NUTS(warmups=10), "warmup"),
        (lambda: bg.Laplace(hyper="mle"), "ml"),
        (lambda: bg.Nystrom(10, selct="random"), "select"),
        (lambda: bg.fit(bg.Model(models.label_noise, link="logit"), X, Y["binary"]), "logistic"),
    ],
)
def test_a_misspelt_option_is_refused(build, meant):
    with pytest.raises(bg.InputError, match=f"'{meant}'"):
        build()


@over("gaussian", "probit")
def test_a_model_compared_with_itself(case):
    table = bg.compare({"one": plain(case), "two": plain(case)})
    assert [table.weights["one"], table.weights["two"]] == pytest.approx([0.5, 0.5])
    assert "inconclusive" in repr(table).lower()
