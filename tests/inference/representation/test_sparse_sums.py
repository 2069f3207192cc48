"""Sums of large terms, through the public interface, against the full matrix, closed forms and lme4."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.inference.representation.limits import LIMITS
from bayesgp.terms import sparse_sum
from bayesgp.utilities import arviz_adapter

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
N, rng = 90, np.random.default_rng(0)
TABLE = pd.DataFrame({"x": rng.normal(size=N), "a": np.arange(N) % 15, "b": rng.permutation(N) % 12})
T = 0.5 * TABLE.x + rng.normal(0, 0.7, 15)[TABLE.a] + np.sin(TABLE.b / 2)
TABLE = TABLE.assign(y=T + rng.normal(0, 0.4, N), count=rng.poisson(np.exp(T)), kind=np.digitize(T, [-0.5, 0.5]))
NEW = pd.DataFrame({"x": [0.3, -1.0, 2.0], "a": [3, 99, 4], "b": [13, 2, 77]})  # 13 is a node without rows
GRAPHS = {"b": [(j, j + 1) for j in range(13)]}
EVERY = "x + gp(x) + (1 + x | a) + (1 | a:b) + car(b)"


@pytest.fixture
def always_sparse(monkeypatch):
    monkeypatch.setattr(sparse_sum, "DENSE_WORK", 0)


def both(text, program, method, **options):
    graphs = GRAPHS if "car(" in text else None
    each = (bg.formula(text, program, graphs=graphs, approx=approx, **options) for approx in (None, bg.Dense()))
    found, dense = (bg.fit(model, TABLE, method) for model in each)
    assert any("sparse" in words for words in found.info["representation"].values())
    return found, dense


@pytest.mark.parametrize(
    ("text", "program", "method"),
    [
        (f"y ~ {EVERY}", models.gaussian, bg.Exact()),
        ("count ~ x + (1 | a) + car(b)", models.poisson, bg.Laplace()),
        pytest.param(f"count ~ {EVERY}", models.negative_binomial, bg.Laplace(), marks=slow),
        pytest.param("count ~ x + (1 | a) + car(b)", models.poisson, bg.EP(), marks=slow),
        pytest.param("count ~ x + (1 | a) + car(b)", models.poisson, bg.Variational(), marks=slow),
        pytest.param("count ~ x + (1 | a) + car(b)", models.poisson, bg.MAP(), marks=slow),
        pytest.param("y ~ x + (1 | a) + (1 | b)", models.laplacian, bg.MAP(), marks=slow),
        pytest.param("kind ~ x + (1 | a) + (1 | b)", models.softmax, bg.Laplace(), marks=slow),
    ],
)
def test_a_type_two_fit_is_the_dense_one(text, program, method, always_sparse, tmp_path):
    found, dense = both(text, program, method)
    found.save(tmp_path / "fit.nc")
    found = bg.load(tmp_path / "fit.nc")
    for rows in NEW, TABLE[:20]:
        ours, expected = found.predict(rows).latent, dense.predict(rows).latent
        np.testing.assert_allclose([ours.mean, ours.sd], [expected.mean, expected.sd], atol=0.01)
    for table in (lambda fit: fit.coefficients()), (lambda fit: fit.group_effects("a")):
        np.testing.assert_allclose(table(found)[["mean", "sd"]], table(dense)[["mean", "sd"]], atol=0.01)
    if not isinstance(method, bg.MAP):
        assert bg.evidence(found).value == pytest.approx(bg.evidence(dense).value, abs=0.05)
        assert bg.loo(found, refits=0).elpd == pytest.approx(bg.loo(dense, refits=0).elpd, abs=0.1)


@slow
def test_two_outputs_with_their_own_terms(always_sparse):
    found, dense = both("count ~ x + (1 | a) + car(b)", models.zero_inflated_poisson, bg.Laplace(), zero="~ x")
    assert bg.evidence(found).value == pytest.approx(bg.evidence(dense).value, abs=0.05)
    np.testing.assert_allclose(found.predict(NEW).latent.sd, dense.predict(NEW).latent.sd, atol=0.01)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "method",
    [bg.NUTS(chains=1, warmup=100, draws=400), *(pytest.param(each, marks=slow) for each in (bg.Gibbs(), bg.SMC()))],
)
def test_samplers_find_the_posterior_of_expectation_propagation(method, always_sparse):
    """With counts of this size EP is far closer to the truth than the draws' own error."""
    model = bg.formula("count ~ x + (1 | a) + car(b)", models.poisson, graphs=GRAPHS, priors={"car(b)_rho": 0.8})
    fit, truth = bg.fit(model, TABLE, method), bg.fit(bg.Model(model, approx=bg.Dense()), TABLE, bg.EP("integrate"))
    assert "sparse precision" in fit.info["representation"]["car(b)"]
    ess = fit.diagnostics.min_ess_bulk or 500
    ours, expected = fit.predict(NEW).latent, truth.predict(NEW).latent
    assert np.all(np.abs(ours.mean - expected.mean) < 5 * expected.sd / np.sqrt(ess))
    assert ours.sd == pytest.approx(expected.sd, rel=5 / np.sqrt(ess))
    if not isinstance(method, bg.NUTS):
        assert bg.evidence(fit).value == pytest.approx(bg.evidence(truth).value, abs=0.1 + 5 * bg.evidence(fit).se)
        assert bg.loo(fit, refits=0).elpd == pytest.approx(bg.loo(truth, refits=0).elpd, abs=2.0)


@slow
def test_nuts_under_normal_noise_and_leaving_groups_out(always_sparse, tmp_path):
    model = bg.formula("y ~ x + (1 | a) + (1 | b)")
    fit, grid = bg.fit(model, TABLE), bg.fit(bg.Model(model, approx=bg.Dense()), TABLE, bg.Exact("integrate"))
    draws, mixture = fit.state.mixture.theta.reshape(4, 1000, -1), grid.state.mixture
    error = draws.std(axis=(0, 1)) / np.sqrt(arviz_adapter.ess(draws, "mean"))
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - mixture.weights @ mixture.theta) < 5 * error)
    found, expected = (bg.cross_validate(each, groups=TABLE.a).elpd for each in (fit, grid))
    assert found == pytest.approx(expected, abs=1.0)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(bg.load(tmp_path / "fit.nc").predict(NEW).mean, fit.predict(NEW).mean)


@pytest.mark.thorough
def test_joint_densities_draws_and_comparisons_are_the_dense_ones(always_sparse):
    found, dense = both("count ~ x + (1 | a) + (1 | b)", models.poisson, bg.Laplace())
    ours, expected = (fit.predict(NEW).joint_log_prob([1, 0, 4]) for fit in (found, dense))
    assert ours == pytest.approx(expected, abs=0.02)
    ours, expected = (bg.cross_validate(fit, groups=TABLE.a % 3).elpd for fit in (found, dense))
    assert ours == pytest.approx(expected, abs=0.3)
    draws, truth = found.to_arviz().posterior["coefficients"].values[0], dense.coefficients()
    assert np.all(np.abs(draws.mean(axis=0) - truth["mean"]) < 4.5 * truth["sd"] / np.sqrt(len(draws)))
    assert found.predict(NEW).sample(5).shape == (5, 3)


def test_the_joint_scheme_is_refused(always_sparse):
    with pytest.raises(bg.UnsupportedError, match="scheme='blocked'"):
        bg.fit(bg.formula("y ~ (1 | a) + (1 | b)"), TABLE, bg.NUTS(scheme="joint"))


def test_crossed_groups_are_sparse_by_default_and_have_the_closed_form_evidence():
    rng = np.random.default_rng(1)
    a, b, y = rng.integers(400, size=700), rng.integers(400, size=700), rng.normal(size=700)
    model = bg.Model(models.gaussian, kernel=kernels.Group(0, 0.5) + kernels.Group(1, 0.8), noise=0.7, mean=0.0)
    fit = bg.fit(model, np.c_[a, b], y, bg.Exact())
    assert all(words.startswith("sparse") for words in fit.info["representation"].values())
    K = 0.25 * (a[:, None] == a) + 0.64 * (b[:, None] == b) + 0.49 * np.eye(700)
    assert bg.evidence(fit).value == pytest.approx(stats.multivariate_normal(cov=K).logpdf(y), abs=1e-6)


@slow
def test_a_series_and_a_field_beside_crossed_groups(always_sparse):
    rng, n = np.random.default_rng(2), LIMITS.dense_size + 100
    table = pd.DataFrame(rng.uniform(size=(n, 3)), columns=["day", "east", "north"])
    table = table.assign(a=rng.integers(250, size=n), b=rng.integers(250, size=n), y=0.0)
    text = "y ~ (1 | a) + (1 | b) + gp(day, kernel='matern32') + gp(east, north, kernel='matern32')"
    priors = {"a_sd": 0.5, "b_sd": 0.3, "gp(day)_amplitude": 1.0, "gp(day)_lengthscale": 0.01, "noise": 0.3}
    priors |= {"gp(east, north)_amplitude": 1.0, "gp(east, north)_lengthscale": 0.05}
    model = bg.formula(text, priors=priors)
    table["y"] = bg.simulate(bg.Model(model, approx=bg.Dense()), table.drop(columns="y"))["y"][0]
    found, dense = (bg.fit(bg.Model(model, approx=each), table, bg.Exact()) for each in (None, bg.Dense()))
    assert found.info["representation"]["gp(day)"].startswith("Vecchia")
    for name in "gp(day)", "gp(east, north)":
        ours, expected = (fit.predict(table[:50]).term(name) for fit in (found, dense))
        assert np.sqrt(np.mean(((ours.mean - expected.mean) / expected.sd) ** 2)) < 0.1


@slow
def test_groups_stay_exact_beside_a_term_that_must_be_cut_to_a_rank():
    rng, n = np.random.default_rng(3), LIMITS.dense_size + 500
    X, group = rng.uniform(size=(n, 6)), rng.integers(900, size=n)
    y = np.sin(6 * X).prod(axis=1) + rng.normal(size=900)[group] + rng.normal(0, 0.3, n)
    kernel = kernels.Matern32(0.3, 0.2, columns=range(6)) + kernels.Group(6, name="g")
    fit = bg.fit(bg.Model(models.gaussian, kernel=kernel), np.c_[X, group], y, bg.Exact())
    assert fit.info["representation"]["g"].startswith("sparse")
    assert fit.summary()["estimate"]["g_amplitude"] == pytest.approx(1.0, abs=0.08)
    assert "approximated" in [doubt.kind for doubt in fit.diagnostics.doubts]


@slow
def test_insteval_has_the_estimates_of_lmer(shared):
    """The priors move the sd of the 14 departments, which lmer puts at 0.083 with a standard error near 0.03."""
    table = pd.read_csv(shared / "data" / "insteval.csv.gz")
    fit = bg.fit(bg.formula("y ~ service + (1 | s) + (1 | d) + (1 | dept)"), table, bg.Exact())
    sds = fit.summary()["estimate"]
    assert sds[["s_sd", "d_sd", "noise"]].tolist() == pytest.approx([0.32557, 0.51500, 1.17750], abs=5e-4)
    assert sds["dept_sd"] == pytest.approx(0.08313, abs=0.01)
    found = fit.coefficients()
    assert found["mean"].tolist() == pytest.approx([3.28259, -0.09264], abs=2e-4)
    assert found["sd"].tolist() == pytest.approx([0.02934, 0.01339], rel=0.06)
