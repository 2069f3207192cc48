from functools import cache

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import signal, stats

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.assess import bridge
from tests import oracle

REAL = oracle.problem("gaussian")


@cache
def fitted(name, method=None, seed=0):
    problem = oracle.problem(name)
    return bg.fit(problem.model, problem.X, problem.y, method, seed=seed)


def each(quick, names=oracle.NAMES):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", each(["gaussian", "probit"]))
def test_bridge_sampling_matches_brute_force(name):
    found = bg.evidence(fitted(name))
    assert (found.method, found.integrates, found.doubts) == ("bridge sampling", "t and hyperparameters", ())
    assert found.value == pytest.approx(oracle.truth(name).log_evidence, abs=0.05)
    assert 0 < found.se < 0.02


@pytest.mark.parametrize("name", each(["gaussian"]))
def test_smc_matches_brute_force(name):
    found = bg.evidence(fitted(name, bg.SMC(particles=6000)))
    assert found.value == pytest.approx(oracle.truth(name).log_evidence, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("method", [bg.Gibbs(), bg.NUTS(scheme="joint")], ids=["gibbs", "joint"])
def test_bridge_sampling_serves_the_other_chains(method):
    assert bg.evidence(fitted("probit", method)).value == pytest.approx(oracle.truth("probit").log_evidence, abs=0.05)


def test_the_standard_error_allows_for_autocorrelation():
    rng, found = np.random.default_rng(0), []

    def log_ratio(x):  # a standard normal with log Z = 3, over the proposal
        return 3 + stats.norm.logpdf(x) - stats.norm.logpdf(x, 1.0, 0.7)

    for _ in range(150):
        chains = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.standard_normal((4, 600)))[:, 100:]
        found.append(bridge.solve(log_ratio(chains), log_ratio(rng.normal(1.0, 0.7, 2000))))
    values, errors = np.transpose(found)
    assert np.mean(values) == pytest.approx(3, abs=4 * np.std(values) / np.sqrt(150))
    assert np.std(values) / np.mean(errors) == pytest.approx(1, abs=0.2)


def test_draws_that_never_meet_the_proposal_give_no_precision():
    rng = np.random.default_rng(0)
    assert bridge.solve(rng.normal(30, 0.1, (4, 200)), rng.normal(-30, 0.1, 800))[1] > 10


@pytest.mark.slow
def test_the_standard_error_is_the_spread_over_seeds():
    found = [bg.evidence(fitted("probit", bg.NUTS(draws=400), seed)) for seed in range(12)]
    ratio = np.var([e.value for e in found], ddof=1) / np.mean([e.se**2 for e in found])
    assert 0.001 < stats.chi2(11).cdf(11 * ratio) < 0.999


@pytest.mark.parametrize(
    "method", [bg.Exact(), bg.MAP(), bg.NUTS(), bg.Gibbs(), bg.SMC()], ids=lambda m: type(m).__name__
)
def test_normal_noise_without_free_hyperparameters_is_a_closed_form(method):
    kernel = kernels.RBF(0.8, 1.3)
    found = bg.evidence(bg.fit(bg.Model(models.gaussian, kernel=kernel, noise=0.4, mean=0.0), REAL.X, REAL.y, method))
    expected = stats.multivariate_normal(cov=kernel(REAL.X) + 0.16 * np.eye(5)).logpdf(REAL.y)
    assert (found.value, found.se, found.method, found.integrates) == (pytest.approx(expected), 0, "closed form", "t")


def test_an_improper_prior_gives_no_integrated_evidence():
    model = bg.Model(REAL.model, mean=dist.ImproperUniform(dist.constraints.real, (), ()), noise=0.5)
    with pytest.raises(bg.UnsupportedError, match="improper prior of 'mean'"):
        bg.evidence(bg.fit(model, REAL.X, REAL.y, bg.Exact("integrate")))
    assert bg.evidence(bg.fit(model, REAL.X, REAL.y, bg.Exact())).integrates == "t"


def test_short_chains_warn_every_time_and_are_bridged_once():
    with pytest.warns(bg.ConvergenceWarning):
        short, shorter = (fitted("gaussian", bg.NUTS(warmup=0, draws=draws)) for draws in (10, 3))
    with pytest.warns(bg.ConvergenceWarning, match="not converged"):
        first = bg.evidence(short)
    with pytest.warns(bg.ConvergenceWarning, match="not converged"):
        assert bg.evidence(short) is first
    with pytest.raises(bg.InputError, match="at least 8 draws"):
        bg.evidence(shorter)
    with pytest.raises(bg.InputError, match="is a str"):
        bg.evidence("fit")


@pytest.mark.slow
def test_a_loaded_fit_has_the_same_evidence_in_the_units_of_y(tmp_path):
    fit, scaled = (bg.fit(models.student_t, REAL.X, y) for y in (REAL.y, 1000 * REAL.y + 5000))
    fit.save(tmp_path / "fit.nc")
    found, other = bg.evidence(fit), bg.evidence(scaled)
    assert bg.evidence(bg.load(tmp_path / "fit.nc")).value == pytest.approx(found.value, abs=1e-6)
    assert other.value == pytest.approx(found.value - 5 * np.log(1000), abs=4 * np.hypot(found.se, other.se))


@pytest.mark.slow
def test_distant_probit_rows_are_coin_tosses():
    found = bg.evidence(bg.fit(bg.Model(models.probit, kernel=kernels.RBF(0.01, 3.0), mean=0.0), REAL.X, REAL.y > 0))
    assert found.value == pytest.approx(5 * np.log(0.5), abs=4 * found.se)
    assert found.integrates == "t"


CLASSICS = {
    "crabs": (models.probit, "crabs", ["FL", "RW", "CL", "CW", "BD"], "sex"),
    "pima": (models.logistic, "pima_train", None, "type"),
    "ripley": (models.logistic, "ripley_synth_train", None, "yc"),
    "mcycle": (models.student_t, "mcycle", None, "accel"),
    "coal": (models.poisson, "coal_yearly", None, "disasters"),
}


def classic(name) -> tuple[object, pd.DataFrame, pd.Series]:
    model, table, columns, target = CLASSICS[name]
    data = bg.datasets.load(table)
    return model, data[columns] if columns else data.drop(columns=target), data[target]


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSICS)
def test_at_default_settings_two_seeds_and_smc_agree(name):
    runs = [(bg.NUTS(), 0), (bg.NUTS(), 1), (bg.SMC(), 0)]
    first, *others = (bg.evidence(bg.fit(*classic(name), method, seed=seed)) for method, seed in runs)
    print(name, *(f"{found.value:.3f} ± {found.se:.3f}" for found in (first, *others)), sep=" | ")
    assert first.se <= 0.1
    for other in others:
        assert other.value == pytest.approx(first.value, abs=3.5 * np.hypot(first.se, other.se))
