"""Censoring, error bars and trials: densities against SciPy, and what a fit does with them."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp import kernels, likelihoods, models
from bayesgp.assess.checking import predictive_check
from bayesgp.likelihoods.censoring import Ranges
from bayesgp.likelihoods.completion import completed
from bayesgp.likelihoods.tails import log_tails
from bayesgp.utilities.runtime import compiled
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
KERNEL = kernels.RBF(1.0, 1.0)
LAWS = {  # each of t, with SciPy's at t = 0.3, and values far into both tails
    "normal": (lambda t: dist.Normal(t, 2.0), stats.norm(0.3, 2), [-70.0, 0.5, 70.0]),
    "student": (lambda t: dist.StudentT(3.0, t, 2.0), stats.t(3, 0.3, 2), [-1e6, 0.5, 1e6]),
    "gamma": (lambda t: dist.Gamma(2.5, jnp.exp(-t)), stats.gamma(2.5, scale=np.exp(0.3)), [1e-20, 3.0, 600.0]),
    "beta": (lambda t: dist.Beta(10 * t, 4.0), stats.beta(3, 4), [1e-20, 0.4, 1 - 1e-9]),
    "weibull": (lambda t: likelihoods.Weibull(t, 1.5), stats.weibull_min(1.5, scale=np.exp(0.3)), [1e-20, 1.0, 90.0]),
    "loglogistic": (lambda t: likelihoods.LogLogistic(t, 0.8), stats.fisk(0.8, scale=np.exp(0.3)), [1e-9, 1.0, 1e9]),
    "lognormal": (lambda t: dist.LogNormal(t, 0.5), stats.lognorm(0.5, scale=np.exp(0.3)), [1e-7, 1.0, 1e7]),
}
rng = np.random.default_rng(0)
TIMES = pd.DataFrame({"x": rng.uniform(-2, 2, 96)})
TIMES["time"] = np.exp(TIMES.x) * rng.weibull(1.5, 96)
TIMES["seen"] = (TIMES.time < (END := rng.exponential(2.0, 96))).astype(int)
TIMES["time"] = np.minimum(TIMES.time, END)


@compiled
def tails(law, y):
    return jax.jvp(lambda t: jnp.stack(log_tails(law(t), y)), (jnp.full(3, 0.3),), (jnp.ones(3),))


@pytest.mark.parametrize("name", LAWS)
def test_both_tails_are_scipys_and_have_a_slope(name):
    law, exact, y = LAWS[name]
    found, slopes = tails(law, np.array(y))
    np.testing.assert_allclose(found, [exact.logcdf(y), exact.logsf(y)], rtol=1e-6, atol=1e-12)
    assert np.isfinite(slopes).all() and np.all(slopes[0] <= 0) and np.all(slopes[1] >= 0)


def test_each_kind_of_censored_row_counts_by_its_range():
    X = pd.DataFrame(
        {"x": [0.0, 50, 100, 150], "how": ["none", "left", "right", "interval"], "end": [None] * 3 + [2.0]}
    )
    model = bg.Model(models.gaussian, kernel=KERNEL, mean=0.0, noise=0.5, censored="how", upper="end")
    law, y = stats.norm(0, np.hypot(1, 0.5)), np.array([0.4, -0.3, 1.1, 0.8])
    expected = [law.logpdf(0.4), law.logcdf(-0.3), law.logsf(1.1), np.log(law.cdf(2.0) - law.cdf(0.8))]
    fit = bg.fit(model, X, y, bg.EP())  # the rows are independent, so EP is exact
    assert bg.evidence(fit).value == pytest.approx(sum(expected), abs=1e-5)
    assert fit.predict(X.assign(x=X.x + 1e3)).log_prob(y) == pytest.approx(expected, abs=1e-5)


def test_a_completed_row_follows_the_truncated_distribution():
    codes, y = np.repeat([-1.0, 1.0, 2.0], 1000), np.repeat([0.5, 9.0, 1.0], 1000)
    law, ranges = stats.weibull_min(1.5), Ranges(codes, np.full(3000, 2.0), None, None)
    draws = compiled(completed)(likelihoods.Weibull(np.zeros(3000), np.array(1.5)), ranges, y, np.zeros(2, np.uint32))
    for own, (low, high) in zip(draws.reshape(3, -1), [(0, 0.5), (9, np.inf), (1, 2)]):
        assert stats.kstest((law.sf(own) - law.sf(high)) / (law.sf(low) - law.sf(high)), "uniform").pvalue > 1e-3


def test_error_bars_add_to_the_noise_and_t_needs_none():
    X = pd.DataFrame({"x": oracle.X, "se": [0.1, 1.0, 0.3, 0.1, 2.0]})
    y, K = np.array(oracle.REAL[:5]), KERNEL(oracle.X)
    fit = bg.fit(bg.Model(models.gaussian, kernel=KERNEL, mean=0.0, noise=0.0, error="se"), X, y, bg.Exact())
    assert fit.predict(X[["x"]]).latent.mean == pytest.approx(K @ np.linalg.solve(K + np.diag(X.se**2), y))
    assert "± standard error" in fit.plot().get_legend_handles_labels()[1]
    plt.close("all")
    loose = bg.fit(bg.Model(models.gaussian, kernel=KERNEL, mean=0.0, noise=X.se.to_numpy()), oracle.X, y, bg.Exact())
    assert loose.predict(oracle.X[:2]).latent.mean == pytest.approx(fit.predict(X[:2]).latent.mean)
    with pytest.raises(bg.UnsupportedError, match="error="):
        _ = loose.predict(oracle.X[:2]).sd


@pytest.mark.parametrize(
    ("program", "options", "y", "extra", "message"),
    [
        (models.binomial, {"trials": "c"}, [1, 4, 0], [3, 3, 3], "'y' has more successes than trials.*'c'.*row.*1"),
        (models.beta, {}, [0.2, 1.0, 0.5], [0, 0, 0], "'y' has a share of exactly 0 or 1.*binomial"),
        (models.weibull, {}, [2.0, 0.0, 1.0], [0, 0, 0], "'y' is not positive.*limits="),
        (
            models.gaussian,
            {"censored": "c"},
            [2.0, 3.0, 1.0],
            ["none", "above", "left"],
            "'c' has an unknown censoring",
        ),
        (models.weibull, {"event": "c"}, [2.0, 3.0, 1.0], [1, 2, 2], "'c'.*subtract 1"),
        (models.weibull, {"event": "c"}, [2.0, 3.0, 1.0], [0, 0, 0], "Every row is censored"),
    ],
)
def test_bad_data_name_the_column_and_the_remedy(program, options, y, extra, message):
    with pytest.raises(bg.InputError, match=message):
        bg.fit(bg.formula("y ~ x", program, **options), pd.DataFrame({"x": [0.0, 1.0, 3.0], "c": extra, "y": y}))


@pytest.fixture(scope="module")
def survival():
    return bg.fit(bg.formula("time ~ x", models.weibull, event="seen"), TIMES, bg.Laplace())


def test_survival_curves_the_check_and_a_saved_fit(survival, tmp_path):
    new = pd.DataFrame({"x": [-1.0, 1.0]})
    p, shape = survival.predict(new), survival.summary()["estimate"]["shape"]
    t = p.latent.mean + p.latent.sd * stats.norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None]
    assert p.survival([0.5, 2.0]) == pytest.approx(
        np.exp(-((np.c_[[0.5, 2]][:, None] / np.exp(t)) ** shape)).mean(1), abs=1e-3
    )
    assert predictive_check(survival)["passed"].all()
    assert "Kaplan-Meier" in survival.plot().get_legend_handles_labels()[1]
    assert "known only to be higher" in survival.plot(columns="x").get_legend_handles_labels()[1]
    plt.close("all")
    survival.save(tmp_path / "fit.nc")
    assert bg.load(tmp_path / "fit.nc").predict(new).survival(1.0) == pytest.approx(p.survival(1.0))


@pytest.mark.slow
def test_only_the_same_observations_are_compared(survival):
    plain = {
        program.__name__: bg.fit(bg.formula("time ~ x", program), TIMES, bg.Laplace())
        for program in (models.gaussian, models.gamma, models.lognormal)
    }
    assert bg.compare(plain).best != "gaussian"
    with pytest.raises(bg.InputError, match=f"{sum(TIMES.seen == 0)} rows are censored differently"):
        bg.compare(plain | {"censored": survival})


@pytest.mark.slow
@pytest.mark.parametrize("name", oracle.NAMES[13:])
def test_a_structured_fit_is_the_dense_one(name):
    model, x = bg.Model(oracle.problem(name).model, kernel=KERNEL), np.linspace(-3, 3, 620)
    y = bg.simulate(model, x)["y"][0]
    chosen, dense = (bg.fit(bg.Model(model, approx=approx), x, y, bg.EP(starts=1)) for approx in (None, bg.Dense()))
    assert "fixed basis" in chosen.info["representation"]["rbf"]
    assert bg.evidence(chosen).value == pytest.approx(bg.evidence(dense).value, abs=0.05)
    found, expected = (fit.predict(x[::20]).latent for fit in (chosen, dense))
    assert np.all(np.abs([found.mean - expected.mean, found.sd - expected.sd]) < 0.02 * expected.sd)
    assert bg.loo(chosen, refits=0).elpd == pytest.approx(bg.loo(dense, refits=0).elpd, abs=0.1)
