"""Noise models, handlers and columns as users write them."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from scipy import special, stats
from scipy.special import expit

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.program.likelihood import Observation
from tests.program.by_hand import KERNEL, NEW, X, Y, gp, laplace, likelihood, normal_grid, regression, slow

COUNTS, KEPT = np.array([0, 1, 0, 1, 1, 0]), np.array([True, True, False, True, True, False])


def observing(X, y=None, noise=None):
    numpyro.sample("y", noise(gp(X)), obs=y)


def binomial(y, t):
    return stats.binom.logpmf(y, 20, expit(t))


def inflated(y, gate, log_pmf):
    return np.log(gate * (y == 0) + (1 - gate) * np.exp(log_pmf))


def mixture(t):
    parts = [dist.Binomial(20, logits=t), dist.Binomial(20, probs=jnp.full(t.shape, 0.1))]
    return dist.MixtureGeneral(dist.Categorical(np.full(2, 0.5)), parts, support=parts[0].support)


LOGIT_FORMS = {
    "binomial": (lambda t: dist.Binomial(20, logits=t), binomial),
    "bernoulli": (lambda t: dist.Bernoulli(logits=t), lambda y, t: stats.bernoulli.logpmf(y, expit(t))),
    "wrapped": (lambda t: dist.Binomial(20, logits=t).expand(t.shape).to_event(1), binomial),
    "masked": (lambda t: dist.Binomial(20, logits=t).mask(KEPT), lambda y, t: KEPT * binomial(y, t)),
    "inflated": (
        lambda t: dist.ZeroInflatedDistribution(dist.Binomial(20, logits=t), gate=0.2),
        lambda y, t: inflated(y, 0.2, binomial(y, t)),
    ),
    "gate": (
        lambda t: dist.ZeroInflatedDistribution(dist.Poisson(2.0), gate_logits=t),
        lambda y, t: inflated(y, expit(t), stats.poisson.logpmf(y, 2.0)),
    ),
    "negative_binomial": (
        lambda t: dist.NegativeBinomialLogits(3.0, t),
        lambda y, t: stats.nbinom.logpmf(y, 3, expit(-t)),
    ),
    "geometric": (lambda t: dist.Geometric(logits=t), lambda y, t: stats.geom.logpmf(y + 1, expit(t))),
    "mixture": (mixture, lambda y, t: np.logaddexp(binomial(y, t), binomial(y, special.logit(0.1))) - np.log(2)),
}


@pytest.mark.parametrize("name", LOGIT_FORMS)
def test_a_logit_form_has_its_slope_and_curvature_at_zero(name):
    (noise, log_pmf), h = LOGIT_FORMS[name], np.full(6, 1e-3)

    def total(t):
        return Observation.of({"fn": noise(t), "scale": None}).log_lik(COUNTS).sum()

    with jax.enable_x64(True):
        slope, curvature = jax.jit(lambda t: jax.jvp(jax.grad(total), (t,), (1 + t,)))(np.zeros(6))
    below, at, above = (log_pmf(COUNTS, t) for t in (-h, 0 * h, h))
    np.testing.assert_allclose(slope, (above - below) / (2 * h), atol=1e-4)
    np.testing.assert_allclose(curvature, (above - 2 * at + below) / h**2, atol=1e-4)


@pytest.mark.parametrize("name", ["binomial", *map(slow, ["masked", "gate"])])
@pytest.mark.parametrize("y", [3 * COUNTS, 0 * COUNTS], ids=["counts", "zeros"])
def test_laplaces_method_leaves_a_logit_of_zero(name, y):
    noise, log_pmf = LOGIT_FORMS[name]
    fit = bg.fit(bg.Model(observing, noise=noise), X, y, bg.Laplace())
    (evidence, mean, sd), found = laplace(lambda t: log_pmf(y, t)), fit.predict(NEW).latent
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=1e-4)
    np.testing.assert_allclose([found.mean, found.sd], [mean, sd], atol=1e-4)


def with_trials(X, y=None):
    t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(1.0, 1.0, columns=0), X))
    numpyro.sample("y", dist.Binomial(X[:, 1], logits=t), obs=y)


def assert_are_quantiles(found, levels, cdf, step=0.0):
    """Up to the error of the 4,096 draws that stand in for a cdf. `step` is 1 for counts."""
    for quantile, level in zip(found, levels):
        error = 5 * np.sqrt(level * (1 - level) / 4096)
        assert np.all(cdf(quantile - step) < level + error) and np.all(cdf(quantile) > level - error)


@pytest.mark.slow
def test_trials_may_come_from_x():
    trials, new_trials = np.array([5, 40, 12, 90, 7, 30]), np.array([20, 50, 35])
    fit = bg.fit(with_trials, np.c_[X, trials], [3, 30, 8, 30, 2, 12], bg.Laplace())
    found = fit.predict(np.c_[NEW, new_trials])
    t, weights = normal_grid(found.latent.mean, found.latent.sd, 201)
    truth = stats.binom(new_trials, expit(t))
    np.testing.assert_allclose(found.mean, weights @ truth.mean(), rtol=1e-4)
    assert np.all(np.abs(found.sample(1000).mean(axis=0) - found.mean) < 5 * found.sd / np.sqrt(1000))
    assert_are_quantiles(found.quantile([0.1, 0.5]), [0.1, 0.5], lambda x: weights @ truth.cdf(x), step=1)
    replicates = fit.to_arviz(draws=100).posterior_predictive["y"].values
    assert np.all(replicates <= trials) and np.all(replicates.max(axis=(0, 1)) > 0.3 * trials)


@pytest.mark.parametrize(
    "noise",
    [
        lambda n: dist.Binomial(n, logits=9.0),
        slow(lambda n: dist.BetaBinomial(1e6, 1.0, n)),
        slow(lambda n: dist.ZeroInflatedDistribution(dist.Binomial(n, logits=9.0), gate=1e-9)),
        slow(lambda n: dist.MixtureGeneral(dist.Categorical(np.ones(1)), [dist.Binomial(n, logits=9.0)])),
    ],
)
def test_trials_that_are_floats_can_be_drawn_from(noise):
    def draw(trials):
        return Observation.of({"fn": noise(trials), "scale": None}).sample(jax.random.key(0))

    with jax.enable_x64(True):
        assert jax.jit(draw)(np.array([3.0, 7.0])).tolist() == [3, 7]


def tobit(X, y=None):
    t = gp(X)
    numpyro.sample("y", dist.LeftCensoredDistribution(dist.Normal(t, 0.3), False if y is None else y <= 0), obs=y)


@pytest.mark.slow
def test_noise_without_a_cdf_or_a_mean_is_summarised_by_draws():
    y = np.maximum(Y, 0)
    fit = bg.fit(tobit, X, y, bg.Laplace())
    evidence, mean, sd = laplace(lambda t: np.where(y > 0, stats.norm.logpdf(y, t, 0.3), stats.norm.logcdf(0, t, 0.3)))
    found, truth = fit.predict(NEW), stats.norm(mean, np.hypot(sd, 0.3))
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=1e-4)
    np.testing.assert_allclose([found.mean, found.sd], [mean, truth.std()], atol=0.02)
    assert_are_quantiles(found.quantile([0.05, 0.5]), [0.05, 0.5], truth.cdf)
    expected = [truth.logpdf(0.5)[0], *truth.logcdf(0)[1:]]
    np.testing.assert_allclose(found.log_prob([0.5, 0.0, 0.0]), expected, atol=1e-3)

    x, curve = max((line.get_data() for line in fit.plot().lines), key=lambda data: len(data[0]))
    plt.close("all")
    np.testing.assert_allclose(curve, fit.predict(x).latent.mean, atol=0.03)
    assert "Laplace" in bg.report({"MAP": bg.fit(tobit, X, y, bg.MAP()), "Laplace": fit}).html


@pytest.mark.slow
def test_quantiles_of_a_heavy_tail_do_not_start_from_its_mean():
    """Far from the data y is log-normal with a mean of e⁷², and a median of 1."""

    def program(X, y=None):
        t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(1.0, 12.0), X))
        numpyro.sample("y", dist.LogNormal(t, 1.0), obs=y)

    found = bg.fit(program, X, np.exp(Y), bg.Laplace()).predict([50.0]).quantile([0.5, 0.7])
    np.testing.assert_allclose(stats.norm.cdf(np.log(found[:, 0]), 0, np.hypot(12, 1)), [0.5, 0.7], atol=1e-3)


def gaps(X, y=None):
    t = gp(X)
    with numpyro.plate("rows", len(X)):
        numpyro.sample("y", dist.Normal(t, 0.3), obs=y, obs_mask=KEPT)


def free_noise(X, y=None):
    numpyro.sample("y", dist.Normal(gp(X), numpyro.sample("noise", dist.HalfNormal(1.0))), obs=y)


def test_a_conditioned_hyperparameter_gets_a_pointer():
    with pytest.raises(bg.UnsupportedError, match=r"'noise'.*handlers.substitute"):
        bg.fit(handlers.condition(free_noise, {"noise": 0.3}), X, Y, bg.Laplace())


def beta(t):
    return dist.Beta(5 * jax.nn.sigmoid(t), 5 * jax.nn.sigmoid(-t))


@pytest.mark.parametrize(
    ("program", "y", "message"),
    [
        (gaps, Y, "'y' has obs_mask.*handlers.mask"),
        (handlers.substitute(free_noise, {"t": Y}), Y, "'t' must be unobserved"),
        (free_noise, np.c_[Y, Y], "one column"),
        (bg.Model(observing, noise=beta), [0.5, 0.0, 0.2, 0.3, 1.0, 0.4], "rows 1.* 4"),
        slow(
            bg.Model(observing, noise=lambda t: dist.Gamma(2.0, jnp.exp(t))),
            [1.0, 2, 0, 1, 1, 3],
            "not positive in row 2",
        ),
    ],
    ids=["obs_mask", "substituted_t", "two_columns", "beta", "gamma"],
)
def test_a_refusal_names_the_true_cause(program, y, message):
    with pytest.raises(bg.InputError, match=message):
        bg.fit(program, X, y, bg.Laplace())


def test_a_substituted_site_is_fixed():
    fit = bg.fit(handlers.substitute(free_noise, {"noise": 0.7}), X, Y, bg.Exact())
    assert bg.evidence(fit).value == pytest.approx(regression(noise=0.7)[0], abs=1e-8)
    assert fit.summary().loc["noise"].iloc[0] == 0.7


def masked(X, y=None):
    t = gp(X)
    with handlers.mask(mask=KEPT):
        numpyro.sample("y", dist.Normal(t, 0.3), obs=y)


@pytest.mark.slow
def test_the_remedy_for_obs_mask_is_a_fit_to_the_other_rows():
    fit = bg.fit(masked, X, np.where(KEPT, Y, -999.0), bg.Laplace())
    evidence, mean, covariance = regression(x=X[KEPT], y=Y[KEPT])
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=1e-5)
    found = fit.predict(NEW)
    np.testing.assert_allclose([found.latent.mean, found.latent.sd**2], [mean, np.diag(covariance)], atol=1e-5)
    with pytest.raises(bg.UnsupportedError, match="take each row's own values from X"):
        _ = found.mean


@pytest.mark.slow
def test_a_scaled_likelihood_is_not_plain_normal_noise():
    def program(X, y=None):
        t = gp(X)
        with handlers.scale(scale=0.25):
            numpyro.sample("y", dist.Normal(t, 0.3), obs=y)

    assert not likelihood(program).conjugate
    found = bg.fit(program, X, Y, bg.Laplace()).predict(NEW).latent
    np.testing.assert_allclose(found.mean, regression(noise=0.6)[1], atol=1e-5)


FRAME = pd.DataFrame({"site": list("abcabc"), "x": X, "hours": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]})


@pytest.mark.slow
def test_a_position_counts_the_frames_columns_and_is_saved_so(tmp_path):
    model = bg.Model(models.gaussian, kernel=kernels.RBF(1.0, 1.0, columns=1), noise=0.3, mean=0.0)
    fit = bg.fit(model, FRAME, Y, bg.Exact())
    fit.save(tmp_path / "fit.nc")
    for each in (fit, bg.load(tmp_path / "fit.nc")):
        np.testing.assert_allclose(each.predict(FRAME[:3].assign(x=NEW)).mean, regression()[1], atol=1e-8)


@pytest.mark.slow
def test_the_position_of_an_exposure_counts_the_frames_columns(tmp_path):
    model = bg.Model(models.poisson, kernel=kernels.RBF(1.0, 1.0, columns=1), mean=0.0, exposure=2)
    fit, hours = bg.fit(model, FRAME, 4 * COUNTS, bg.Laplace()), FRAME.hours.to_numpy()
    fit.save(tmp_path / "fit.nc")
    _, mean, sd = laplace(lambda t: stats.poisson.logpmf(4 * COUNTS, hours * np.exp(t)))
    for each in (fit, bg.load(tmp_path / "fit.nc")):
        found = each.predict(FRAME[:3].assign(x=NEW)).mean
        np.testing.assert_allclose(found, hours[:3] * np.exp(mean + sd**2 / 2), rtol=1e-4)


@pytest.mark.slow
def test_the_position_of_a_text_column_means_all_its_levels():
    model = bg.Model(models.gaussian, kernel=kernels.Linear(1.0, columns=0), noise=0.3, mean=0.0)
    same = np.equal.outer(*[np.arange(6) % 3] * 2)
    expected = stats.multivariate_normal(0 * Y, same + 0.09 * np.eye(6)).logpdf(Y)
    assert bg.evidence(bg.fit(model, FRAME, Y, bg.Exact())).value == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("method", [bg.Exact(), bg.MAP()], ids=str)
@pytest.mark.slow
def test_the_discriminant_draws_its_labels_with_their_probabilities(method):
    fit = bg.fit(bg.Model(models.discriminant, kernel=KERNEL, noise=0.9, mean=0.0), X, Y > 0, method)
    _, mean, covariance = regression(noise=0.9, y=np.sign(Y))
    expected = expit(2 * mean / (0.81 + np.diag(covariance) * (fit.method == "Exact")))
    found = fit.predict(NEW)
    np.testing.assert_allclose(found.probs[:, 1], expected, atol=1e-8)
    assert np.all(
        np.abs(found.sample(10_000).mean(axis=0) - expected) < 5 * np.sqrt(expected * (1 - expected) / 10_000)
    )
