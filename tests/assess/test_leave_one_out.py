import arviz_stats
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from arviz_stats.utils import ELPDData
from scipy import stats
from scipy.special import logsumexp

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.assess import shifting
from tests import oracle
from tests.assess.test_marginal import classic, each, fitted

X = np.linspace(-2, 2, 12)
REAL = np.sin(2 * X) + np.random.default_rng(0).normal(0, 0.3, 12)
LABELS = np.array([0, 0, 0, 1, 0, 0, 1, 1, 1, 0, 1, 1])
FIXED = {"kernel": kernels.RBF(0.8, 1.2), "mean": 0.0}


def by_refitting(model, X, y, method):
    """Each row's score under a fit to the others, by the public interface alone."""
    fits = (bg.fit(model, np.delete(X, i), np.delete(y, i), method) for i in range(len(y)))
    return np.concatenate([fit.predict(X[[i]]).log_prob(y[[i]]) for i, fit in enumerate(fits)])


@pytest.mark.thorough
# Brute force gives the discriminant's density, and leave-one-out the probability of its label.
@pytest.mark.parametrize("name", each(["gaussian", "probit"], [n for n in oracle.NAMES if n != "discriminant"]))
def test_nuts_matches_brute_force(name):
    found = bg.loo(fitted(name))
    assert isinstance(found, ELPDData)
    assert (found.hyperparameters, found.n_data_points, len(found.flagged)) == ("integrated", 5, 0)
    np.testing.assert_allclose(found.elpd_i, oracle.truth(name).loo, atol=0.08)  # over 5 Monte Carlo standard errors
    assert found.elpd == pytest.approx(float(found.elpd_i.sum())) and 0 < found.p < 5


@pytest.mark.slow
@pytest.mark.parametrize("method", [bg.NUTS(), bg.Exact("integrate")], ids=["nuts", "grid"])
def test_the_discriminant_scores_its_labels(method):
    problem = oracle.problem("discriminant")
    expected = by_refitting(*problem[:3], bg.Exact("integrate"))
    np.testing.assert_allclose(bg.loo(fitted("discriminant", method)).elpd_i, expected, atol=0.04)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("gaussian", bg.Exact("integrate")),
        ("gaussian", bg.SMC()),
        ("probit", bg.EP("integrate")),
        pytest.param("probit", bg.SMC(), marks=pytest.mark.slow),
        pytest.param("probit", bg.Gibbs(draws=4000), marks=pytest.mark.slow),
    ],
)
def test_other_integrals_match_brute_force(name, method):
    np.testing.assert_allclose(bg.loo(fitted(name, method)).elpd_i, oracle.truth(name).loo, atol=0.08)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("model", "y", "method", "tolerance"),  # a cavity is exact under normal noise only
    [
        (bg.Model(models.gaussian, noise=0.3), REAL, bg.Exact(), 1e-8),
        (bg.Model(models.gaussian, noise=0.3), REAL, bg.MAP(), 1e-8),
        (bg.Model(models.probit), LABELS, bg.Laplace(), 0.03),
        slow(bg.Model(models.discriminant, noise=0.7), LABELS, bg.Exact(), 1e-8),
        slow(bg.Model(models.probit), LABELS, bg.EP(), 0.03),
        slow(bg.Model(models.probit), LABELS, bg.MAP(), 0.03),
        slow(bg.Model(models.laplacian, noise=0.3), REAL, bg.MAP(), 1e-3),
        slow(bg.Model(models.student_t, noise=0.2, df=4.0), REAL + 3 * (np.arange(12) == 5), bg.Laplace(), 0.1),
        slow(bg.Model(models.softmax), LABELS + (X > 1), bg.Laplace(), 0.03),
    ],
)
def test_held_hyperparameters_match_n_refits(model, y, method, tolerance):
    model = bg.Model(model, **FIXED)
    found = bg.loo(bg.fit(model, X, y, method))
    np.testing.assert_allclose(found.elpd_i, by_refitting(model, X, y, method), atol=tolerance)
    assert found.hyperparameters == "none" and found.pareto_k is None


@pytest.mark.slow
def test_mean_field_keeps_the_basis_of_all_rows():  # deleting a row would change chol(K), and so the family
    fit = bg.fit(bg.Model(models.gaussian, noise=0.3, **FIXED), X, REAL, bg.Variational(mean_field=True))
    factor, expected = np.linalg.cholesky(FIXED["kernel"](X) + 1e-8 * np.eye(12)), []
    for i, row in enumerate(factor):
        rest = np.delete(factor, i, axis=0)
        precision = np.eye(12) + rest.T @ rest / 0.09
        mean = row @ np.linalg.solve(precision, np.delete(REAL, i) @ rest / 0.09)
        expected.append(stats.norm.logpdf(REAL[i], mean, np.sqrt(0.09 + np.sum(row**2 / np.diag(precision)))))
    np.testing.assert_allclose(bg.loo(fit).elpd_i, expected, atol=1e-3)


def test_shifted_draws_alone_give_every_term():
    mixture = fitted("probit").state.mixture
    log_weights, log_lik = shifting.shifted(mixture.program, mixture.theta, mixture.latent.weights, np.arange(5), 1.8)
    # The weights' mean is p(the other rows) / p(y) only if the Jacobian is right.
    np.testing.assert_allclose(np.log(4000) - logsumexp(log_weights, axis=1), oracle.truth("probit").loo, atol=0.05)
    np.testing.assert_allclose(logsumexp(log_weights + log_lik, axis=1), np.log(4000), atol=0.05)


@pytest.mark.slow
def test_a_gross_outlier_is_refitted_or_flagged():
    problem = oracle.problem("gaussian")
    y = problem.y + 60 * (np.arange(5) == 2)
    fit = bg.fit(problem.model, problem.X, y, bg.NUTS(draws=3000))
    with pytest.warns(bg.ConvergenceWarning, match="Leave-one-out is unreliable"):
        raw = bg.loo(fit, refits=0)
    assert raw.warning and 2 in raw.flagged and raw.pareto_k[2] > 0.7

    found = bg.loo(fit)
    whole, rest = (
        bg.evidence(bg.fit(problem.model, problem.X[rows], y[rows], bg.Exact("integrate"))).value
        for rows in ([0, 1, 2, 3, 4], [0, 1, 3, 4])
    )
    assert 2 in found.refitted and not found.warning
    assert found.elpd_i[2] == pytest.approx(whole - rest, abs=0.1)


def test_arviz_takes_the_result_and_it_says_what_was_held():
    held, integrated = (bg.loo(fitted("gaussian", bg.Exact(hyper))) for hyper in ("map", "integrate"))
    assert "Hyperparameters: held" in str(held) and "Hyperparameters: integrated" in repr(integrated)
    assert set(arviz_stats.compare({"held": held, "integrated": integrated}).index) == {"held", "integrated"}


def test_refusals():
    with pytest.raises(bg.InputError, match="refits"):
        bg.loo(fitted("gaussian", bg.Exact()), refits=-1)
    with pytest.raises(bg.UnsupportedError, match="no density"):
        bg.loo(bg.fit(bg.Model(models.gaussian, noise=0.0, **FIXED), X[::3], REAL[::3], bg.MAP()))


@pytest.mark.slow
def test_rows_that_mix_have_an_evidence_and_no_leave_one_out():
    def running_total(X, y=None):
        t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(0.01, 1.0), X))
        numpyro.sample("y", dist.Normal(t.cumsum(), 1.0), obs=y)

    fit, lower = bg.fit(running_total, X[:4], REAL[:4]), np.tri(4)
    found = bg.evidence(fit)
    expected = dist.MultivariateNormal(0.0, lower @ lower.T + np.eye(4)).log_prob(REAL[:4])
    assert found.value == pytest.approx(float(expected), abs=4 * found.se)
    with pytest.raises(bg.UnsupportedError, match="can be left out"):
        bg.loo(fit)


@pytest.mark.slow
def test_crabs_is_repaired_where_raw_importance_sampling_fails():
    fit = bg.fit(*classic("crabs"))
    found, cavities = bg.loo(fit), bg.loo(bg.fit(*classic("crabs"), bg.EP()))
    print(found, cavities, sep="\n")
    assert int(found.method.split(", ")[1].split()[0]) > 100
    assert not found.warning and found.pareto_k.max() <= 0.7 and len(found.refitted) <= 2
    assert found.elpd == pytest.approx(cavities.elpd, abs=1.0)
