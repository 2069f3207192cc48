"""The search finds what is there, and every method carries each mode that has mass."""

import dataclasses

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bayesgp as bg
from bayesgp import datasets, inference, kernels, models
from bayesgp.inference.search.maxima import Search
from bayesgp.utilities import arviz_adapter
from benchmarks import battery
from tests import oracle

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("error::bayesgp.ConvergenceWarning")
QUICK = [("regular_period", "real"), ("irregular_period", "real"), ("clusters", "real"), ("far_rows", "real")]
QUICK += [("few_relevant", "real"), ("clusters", "count"), ("only_together", "real"), ("dip", "real"), ("peak", "real")]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("signal", "noise"),
    [pytest.param(s, n, marks=() if (s, n) in QUICK else slow) for s in battery.SIGNALS for n in battery.NOISES],
)
def test_a_default_fit_reaches_the_mode_of_a_search_from_the_truth(signal, noise):
    model, found, y = battery.problem(signal, noise, 0)
    assert battery.shortfall(bg.fit(model, found.X, y, bg.Laplace()), found, 0) < 0.01


@pytest.mark.thorough
@pytest.mark.parametrize(("signal", "noise", "seed"), [("irregular_period", "binary", 108), ("orbit", "real", 105)])
def test_a_poorer_mode_of_the_same_shape_does_not_end_the_search(signal, noise, seed):
    """A pure sine at the right period; and a short GP that imitates the mean."""
    model, found, y = battery.problem(signal, noise, seed)
    assert battery.shortfall(bg.fit(model, found.X, y, bg.Laplace()), found, 0) < 0.01


def campaigns():
    rng, starts = np.random.default_rng(0), 365 * np.arange(4)[:, None]
    x = (starts + rng.uniform(0, 5, (4, 30))).ravel()
    return x, np.sin(2 * x), rng, (starts + np.linspace(0.5, 4.5, 25)).ravel()


def test_the_plain_search_misses_short_campaigns_and_the_residuals_say_so():
    x, t, rng, _ = campaigns()
    with pytest.warns(bg.ConvergenceWarning, match="structure for noise.*close in 'x0'.*Try"):
        fit = bg.fit(models.gaussian, x, t + 0.1 * rng.normal(size=120), bg.Exact(starts=1))
    assert [doubt.kind for doubt in fit.diagnostics.doubts] == ["residual_structure"]
    assert fit.diagnostics.doubts[0].figures["strength"] > 0.8


@slow
@pytest.mark.parametrize(
    ("model", "method"),
    [
        *(
            (models.gaussian, method)
            for method in (bg.NUTS(), bg.Gibbs(), bg.SMC(), bg.Exact("integrate"), bg.Exact("ml"))
        ),
        (models.student_t, bg.EP()),
        (models.student_t, bg.NUTS()),
        (models.laplacian, bg.MAP()),
        (models.huber, bg.Variational()),
        (models.heteroscedastic, bg.Laplace()),
        (bg.Model(models.gaussian, approx=bg.Vecchia(10)), bg.Exact()),
    ],
)
def test_every_method_finds_short_campaigns(model, method):
    x, t, rng, new = campaigns()
    fit = bg.fit(model, x, t + 0.1 * rng.normal(size=120), method)
    assert np.sqrt(np.mean((fit.predict(new).mean - np.sin(2 * new)) ** 2)) < 0.08


@slow
def test_other_noise_and_own_priors_find_short_campaigns():
    def own(X, y=None):
        rho = numpyro.sample("rho", dist.Uniform(0.01, 2000.0))
        t = numpyro.sample("t", bg.GaussianProcess(kernels.Matern52(rho, 1.0), X))
        numpyro.sample("y", dist.Normal(t, numpyro.sample("sigma", dist.HalfNormal(1.0))), obs=y)

    x, t, rng, new = campaigns()
    classes = np.digitize(t + 0.1 * rng.normal(size=120), [-0.5, 0.5])
    truth = np.digitize(np.sin(2 * new), [-0.5, 0.5])
    assert np.mean(bg.fit(models.softmax, x, classes, bg.Laplace()).predict(new).decide() == truth) > 0.75
    counts = rng.negative_binomial(20, 20 / (20 + np.exp(3 + t)))
    for model, y, level in (own, t + 0.1 * rng.normal(size=120), 0), (models.negative_binomial, counts, 3):
        latent = bg.fit(model, x, y, bg.Laplace()).predict(new).latent.mean
        assert np.sqrt(np.mean((latent - level - np.sin(2 * new)) ** 2)) < 0.2


@slow
@pytest.mark.parametrize("method", [bg.Exact(), bg.NUTS()])
def test_mauna_loa_has_a_period_of_one_year(method, shared):
    table = pd.read_csv(shared / "data" / "mauna_loa_co2.csv").query("1985 <= year < 1996")
    model = bg.Model(models.gaussian, kernel=kernels.RBF() + kernels.RBF() * kernels.Periodic())
    fit = bg.fit(model, table.year + (table.month - 0.5) / 12, table.co2, method)
    assert fit.summary().loc["periodic_period"].iloc[0] == pytest.approx(1.0, abs=0.01)


STEPS = np.arange(60.0)
WAVE = np.sin(2 * np.pi * STEPS / 7) + 0.6 * np.random.default_rng(0).normal(size=60)
SEASON = kernels.Periodic(1.0, 1.0, period=dist.LogNormal(np.log(12.0), 0.5))


def weighted(X, y=None):
    """Normal noise by the general path."""
    t = numpyro.sample("t", bg.GaussianProcess(SEASON, X))
    with numpyro.handlers.scale(scale=1.0):
        numpyro.sample("y", dist.Normal(t, 0.6), obs=y)


@pytest.fixture(scope="module")
def periods():
    """The log evidence, and the posterior probability of a period above 10, on a fine grid."""
    logs, lags = np.linspace(np.log(3), np.log(80), 4001), np.subtract.outer(STEPS, STEPS)
    matrices = (np.exp(-2 * np.sin(np.pi * lags / np.exp(each)) ** 2) + 0.36 * np.eye(60) for each in logs)
    heights = [-0.5 * (WAVE @ np.linalg.solve(K, WAVE) + np.linalg.slogdet(2 * np.pi * K)[1]) for K in matrices]
    heights += stats.norm.logpdf(logs, np.log(12.0), 0.5) + np.log(logs[1] - logs[0])
    return special.logsumexp(heights), special.softmax(heights) @ (logs > np.log(10))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("general", "method"),
    [
        (False, bg.Exact("integrate")),
        (False, bg.NUTS()),
        *(pytest.param(False, each, marks=slow) for each in (bg.NUTS(scheme="joint"), bg.SMC())),
        *(pytest.param(True, each, marks=slow) for each in (bg.NUTS(), bg.Gibbs(), bg.SMC(), bg.EP("integrate"))),
    ],
)
def test_a_period_and_its_multiple_share_the_mass_as_on_a_grid(general, method, periods):
    log_evidence, share = periods
    assert 0.15 < share < 0.85, "a fit that keeps to one mode must fail"
    model = weighted if general else bg.Model(models.gaussian, kernel=SEASON, mean=0.0, noise=0.6)
    fit = bg.fit(model, STEPS, WAVE, method)
    mixture, found = fit.state.mixture, bg.evidence(fit)
    long = 1.0 * (fit.state.program.centre + fit.state.program.scale * mixture.theta > np.log(10))[:, 0]
    ess = (
        arviz_adapter.ess(long.reshape(4, -1), "mean")
        if fit.state.outcome.chains
        else 500
        if fit.method == "SMC"
        else 1e4
    )
    assert mixture.weights @ long == pytest.approx(share, abs=4.5 * np.sqrt(share * (1 - share) / ess))
    assert found.value == pytest.approx(log_evidence, abs=4.5 * max(found.se, 0.005))


def test_the_default_prior_of_a_period_leaves_out_aliases_and_is_normalised():
    draws = bg.simulate(bg.Model(models.gaussian, kernel=kernels.Periodic()), np.arange(12.0), 2000)["period"]
    centre = np.log(np.std(np.arange(12.0)))
    assert stats.kstest(np.log(draws), stats.truncnorm(np.log(2) - centre, np.inf, centre).cdf).pvalue > 0.001


def test_the_default_prior_of_a_length_scale_covers_both_a_cluster_and_the_gaps_between_them():
    x = campaigns()[0]
    low, high = np.quantile(bg.simulate(models.gaussian, x, 2000)["lengthscale"], [0.025, 0.975])
    assert low < np.std(x[:30]) and np.std(x) < high
    even = np.linspace(0, 1100, 120)
    logs = np.log(bg.simulate(models.gaussian, even, 2000)["lengthscale"])
    assert stats.kstest(logs, stats.norm(np.log(np.std(even))).cdf).pvalue > 0.001


def search_of(model, X, y, method=None, **settings):
    return Search((method or bg.Laplace()).objective(inference.prepare(model, X, y)[0]), **settings)


def test_a_search_that_starts_on_part_of_the_rows_ends_at_the_same_mode():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 120)
    whole = search_of(models.gaussian, x, np.sin(x) + 0.2 * rng.normal(size=120))
    part = dataclasses.replace(whole, large_work=20**3, subset=30)
    assert part.modes(rng)[0].theta == pytest.approx(whole.modes(rng)[0].theta, abs=5e-3)


def test_a_rival_explanation_of_a_gross_outlier_needs_the_rule_for_conflict():
    model, X, y, *_ = oracle.problem("gaussian")
    search = search_of(model, X, y + 60 * (np.arange(5) == 2), data_led=False)

    def explanations(search):
        return {int(np.argmax(mode.theta)) for mode in search.modes(np.random.default_rng(0))}

    assert explanations(search) == {1, 2}  # the amplitude, and the noise
    assert len(explanations(dataclasses.replace(search, conflict=np.inf))) == 1


@slow
def test_huber_noise_needs_the_simplex():
    crash = datasets.load("mcycle")
    search = search_of(models.huber, crash.times[:80], crash.accel[:80])
    mode = search.modes(np.random.default_rng(0))[0]
    assert [doubt.kind for doubt in search.doubts(mode)] == ["search_not_converged"]
    polished = search.polish(mode)
    assert polished.value >= mode.value and not search.doubts(polished)


def test_the_line_search_backs_away_from_where_the_evidence_fails():
    x = np.linspace(0, 10, 120)
    search = search_of(models.gaussian, x, np.sin(x) + 0.2 * np.random.default_rng(0).normal(size=120))
    start = search.objective.at(np.array([-1.0, 0.0, 1.0]))
    mode = search.maximise(start, [])

    class Walled(type(search.objective)):
        def at(self, theta, near=None):
            point = super().at(theta, near)
            if theta[2] > mode.theta[2] - 0.05:
                return point
            hits.append(theta)
            return point._replace(value=-np.inf, gradient=0 * theta, converged=False)

    hits, walled = [], Search(Walled(search.objective.solver, search.objective.program))
    assert walled.maximise(start, []).value == pytest.approx(mode.value, abs=1e-3)
    assert hits


@pytest.mark.slow
@pytest.mark.parametrize("approx", [bg.Vecchia(5), bg.Nystrom(30)], ids=repr)
def test_a_search_that_starts_on_an_eighth_of_the_rows_ends_at_the_mode_of_all(approx):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 10_400)
    model = bg.Model(models.gaussian, kernel=kernels.Matern52(), approx=approx)
    objective = bg.Exact().objective(inference.prepare(model, x, np.sin(x) + rng.normal(0, 0.2, len(x)))[0])
    assert Search(objective)._part().shape == (1300, 1)
    found, expected = (Search(objective, thinning=each).modes(rng)[0] for each in (8, 1000))
    assert found.value == pytest.approx(expected.value, abs=0.05)
