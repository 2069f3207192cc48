import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import ndtr
from sklearn import metrics

import bayesgp as bg
from bayesgp import kernels, machines, models
from bayesgp.assess.forecast import Forecast, noise
from bayesgp.assess.gaps import gaps
from bayesgp.assess.importance import pareto_k
from bayesgp.linalg import Sites
from bayesgp.posterior import Diagnostics, Mixture, SiteGaussian
from bayesgp.utilities.errors import Doubt
from tests.states import with_outcome

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
rng = np.random.default_rng(0)
X, X_NEW = rng.uniform(-3, 3, (2, 24))
LABELS, LABELS_NEW = np.where(2 * np.sin([X, X_NEW]) + rng.normal(size=(2, 24)) > 0, "yes", "no")
Y, Y_NEW = np.sin([X, X_NEW]) + 0.3 * rng.normal(size=(2, 24))
PROBIT = bg.Model(models.probit, kernel=kernels.RBF(lengthscale=1.0), mean=0.0)
NORMAL = bg.Model(models.gaussian, kernel=kernels.RBF(lengthscale=1.0, amplitude=1.0), mean=0.0, noise=0.3)


def sample(seed):
    return bg.fit(PROBIT, X, LABELS, bg.NUTS(chains=2, warmup=100, draws=256), seed=seed)


@pytest.fixture(scope="module")
def fits():
    return {m.__name__: bg.fit(PROBIT, X, LABELS, m()) for m in (bg.MAP, bg.Laplace)} | {"NUTS": sample(0)}


@pytest.fixture(scope="module")
def normal():
    return bg.fit(NORMAL, X, Y, bg.MAP()), bg.fit(NORMAL, X, Y, bg.Exact())


def test_normal_noise_matches_the_closed_form(normal):
    K, cross = (np.exp(-0.5 * np.subtract.outer(a, X) ** 2) for a in (X, X_NEW))
    gain = cross @ np.linalg.inv(K + 0.09 * np.eye(24))
    mean, sd = gain @ Y, np.sqrt(1.09 - np.sum(gain * cross, axis=1))
    gain_in_score = stats.norm.logpdf(Y_NEW, mean, 0.3) - stats.norm.logpdf(Y_NEW, mean, sd)

    found = bg.contrast(*normal, X_NEW, Y_NEW)
    np.testing.assert_allclose(found.rows["predictive sd ratio"], 0.3 / sd, rtol=1e-6)
    np.testing.assert_allclose(found.rows[["latent shift", "latent sd ratio"]], 0, atol=1e-9)
    np.testing.assert_allclose(found.scores.loc["log score"][2:], [gain_in_score.mean(), stats.sem(gain_in_score)])
    assert found.scores.loc["squared error", "Exact"] == pytest.approx(np.mean((Y_NEW - mean) ** 2))
    assert found.scores.loc["90% coverage", "MAP"] == np.mean(np.abs(Y_NEW - mean) < 1.6449 * 0.3)
    assert f"{1 - np.mean(0.3 / sd):.0%} narrower" in found.verdict
    assert found.pareto_k == {}
    np.testing.assert_allclose(normal[1].predict(X_NEW).cdf(0.2), stats.norm.cdf(0.2, mean, sd), atol=1e-7)
    above = bg.contrast(*normal, X_NEW, threshold=0.2, loss="absolute").rows["Exact decides"]
    np.testing.assert_array_equal(above, mean > 0.2)


def test_scores_match_scikit_learn(fits):
    found = bg.contrast(fits["MAP"], fits["NUTS"], X_NEW, LABELS_NEW)
    predictions = {name: fits[name].predict(X_NEW) for name in found.names}
    for name, p in predictions.items():
        assert found.scores.loc["log score", name] == pytest.approx(-metrics.log_loss(LABELS_NEW, p.probs))
        assert found.scores.loc["Brier score", name] == pytest.approx(
            metrics.brier_score_loss(LABELS_NEW == "yes", p.mean)
        )
        assert found.scores.loc["error rate", name] == pytest.approx(metrics.zero_one_loss(LABELS_NEW, p.decide()))
    mode, full = predictions.values()
    np.testing.assert_allclose(found.rows["probability gap"], mode.mean - full.mean, atol=1e-12)
    np.testing.assert_allclose(found.rows["latent shift"], (mode.latent.mean - full.latent.mean) / full.latent.sd)
    draws = fits["NUTS"].to_arviz(predictive=False).posterior["amplitude"].values.ravel()
    expected = stats.percentileofscore(draws, fits["MAP"].summary().loc["amplitude", "estimate"])
    assert found.hyperparameters.loc["amplitude", "percentile of MAP"] == pytest.approx(expected)


def test_map_and_laplace_decide_alike_only_under_equal_costs(fits):
    a, b = fits["MAP"], fits["Laplace"]
    assert not len(bg.contrast(a, b, X_NEW).flips)
    latent = b.predict(X_NEW).latent
    expected = np.flatnonzero((ndtr(latent.mean) > 0.9) != (ndtr(latent.mean / np.hypot(1, latent.sd)) > 0.9))
    assert len(expected)
    for options in ({"threshold": 0.9}, {"loss": [[0, 9], [1, 0]]}):
        found = bg.contrast(a, b, X_NEW, **options)
        np.testing.assert_array_equal(found.flips, expected)
        assert f"{len(expected)} of 24 decisions" in found.verdict
    assert len(found.plot().collections[-1].get_offsets()) == len(expected)
    plt.close("all")


@pytest.mark.thorough
def test_monte_carlo_noise_is_told_from_a_real_difference(fits):
    others = [sample(seed) for seed in range(1, 9)]
    probs = np.array([np.exp(Forecast.of(fit, X_NEW).log_probs[..., 1]) for fit in others])
    claimed, seen = np.mean([noise(p) ** 2 for p in probs]), probs[:, 0].var(axis=0, ddof=1).mean()
    assert 2 / 3 < np.sqrt(claimed / seen) < 3 / 2
    assert all("no more than Monte Carlo noise" in bg.contrast(fit, fits["NUTS"]).verdict for fit in others)
    assert bg.contrast(fits["MAP"], fits["NUTS"]).real


def test_a_fit_equals_itself(fits):
    found = bg.contrast(fits["Laplace"], fits["Laplace"], X_NEW, LABELS_NEW)
    assert found.close and not found.real and found.better is None
    assert "predict the same" in found.verdict and str(found).endswith(found.verdict)
    assert "nan" not in str(found).lower() and "<table" in found._repr_html_()


def test_pareto_k_finds_a_gaussian_that_is_too_narrow(normal):
    def with_sites(precision):
        fit = normal[1]
        form = SiteGaussian(Sites(np.full((24, 1, 1), precision), precision * Y[:, None]))
        mixture = Mixture.single(fit.state.program, np.zeros(0), form)
        return with_outcome(fit, mixture=mixture)

    assert pareto_k(with_sites(0.9 / 0.09)) < 0.3
    assert pareto_k(with_sites(20 / 0.09)) > 0.7


def test_kernel_machines_and_the_training_inputs(normal):
    machine = machines.rvm(X, Y, kernel=kernels.RBF(lengthscale=1.0, amplitude=1.0))
    exact = normal[1].predict(X)
    expected = (machine.predict(X).mean - exact.mean) / exact.sd
    np.testing.assert_allclose(bg.contrast(machine, normal[1]).rows["predictive shift"], expected, atol=1e-9)


def test_coverage_of_counts_is_exact_on_average():
    y = np.arange(60)
    ranks = stats.poisson.cdf(np.c_[y - 1, y], 3.0)
    assert stats.poisson.pmf(y, 3.0) @ Forecast(*[None] * 4, ranks=ranks).covered(0.9) == pytest.approx(0.9)


def test_a_doubtful_fit_is_named(normal):
    doubtful = with_outcome(normal[1], diagnostics=Diagnostics.of([Doubt("chains_too_short", "<b>Too short.")]))
    with pytest.warns(bg.ConvergenceWarning, match="Exact: <b>Too short"):
        found = bg.contrast(normal[0], doubtful)
    assert "doubtful" in found.verdict and "<b>" not in found._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y_new": LABELS_NEW}, "needs X_new"),
        ({"X_new": X_NEW, "y_new": LABELS_NEW[:5]}, "lengths"),
        ({"X_new": pd.DataFrame({"a": X, "b": X})}, "column"),
        ({"threshold": 1.5}, "between 0 and 1"),
        ({"threshold": np.nan}, "finite"),
        ({"threshold": 0.3, "loss": "zero_one"}, "no loss"),
        ({"loss": "hinge"}, "loss must be"),
        ({"loss": np.ones((3, 3))}, "shape"),
    ],
)
def test_bad_input(fits, options, message):
    with pytest.raises(bg.InputError, match=message):
        bg.contrast(fits["MAP"], fits["Laplace"], **options)


def test_other_targets_are_refused(fits, normal):
    with pytest.raises(bg.InputError, match="same target"):
        bg.contrast(fits["MAP"], normal[0])
    with pytest.raises(bg.InputError, match="Expected a fit"):
        bg.contrast(fits["MAP"], "NUTS")
    with pytest.raises(bg.InputError, match="need a classifier"):
        bg.contrast(*normal, loss="zero_one")


@pytest.mark.slow
def test_counts_far_from_the_data_are_compared_by_their_quantiles():
    x, counts, new = np.linspace(0, 1, 12), [9, 7, 8, 4, 5, 2, 3, 1, 0, 1, 0, 0], [0.2, 0.5, 0.8, 30.0]
    fits = [bg.fit(models.poisson, x, counts, bg.Laplace(hyper)) for hyper in ("map", "integrate")]
    cheap, full = (np.diff(fit.predict(new).quantile([0.1587, 0.8413]), axis=0)[0] for fit in fits)
    found = gaps(*(Forecast.of(fit, new) for fit in fits))
    assert found["predictive sd ratio"].values == pytest.approx(cheap / full)


@pytest.mark.slow
def test_a_long_run_is_scored_as_it_predicts():
    x, y = np.linspace(-2, 2, 8), np.array([0.1, -0.6, -0.9, -0.3, 0.5, 1.1, 0.8, 0.0])
    full = bg.fit(models.gaussian, x, y, bg.NUTS(draws=500))
    assert len(full.predict(x).pages.weights) == 500
    found = bg.contrast(bg.fit(models.gaussian, x, y, bg.Exact()), full, x, y)
    assert found.scores.loc["log score", "NUTS"] == pytest.approx(full.predict(x).log_prob(y).mean())
    assert found.table["noise"].max() > 0
