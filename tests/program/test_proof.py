"""A shortcut is taken only where it holds for every θ, and a fit ends by running the program as written."""

import dataclasses
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import bayesgp as bg
from bayesgp import inference, kernels, models, priors
from bayesgp.program import binding, contract
from tests.program.by_hand import NEW, X, Y, gp, laplace, likelihood, rbf, regression, slow


def normal(X, y=None, form=None):
    """At the centre of its prior g is 0, where most forms look like plain normal noise."""
    g = numpyro.sample("g", dist.Normal(0.0, 0.5))
    numpyro.sample("y", dist.Normal(*form(gp(X), g, X)), obs=y)


FORMS = {
    "loading": lambda t, g, x: (jnp.exp(g) * t, 0.3),
    "square": lambda t, g, x: (t + g * t**2, 0.3),
    "scale": lambda t, g, x: (t, jnp.exp(g * t)),
    "step": lambda t, g, x: (t + (t > 0), 0.3),
    "double": lambda t, g, x: (2 * t, 0.3),
    "far_cap": lambda t, g, x: (jnp.minimum(t, 50.0), 0.3),
    "rare_branch": lambda t, g, x: (jnp.where(g > 9, 2 * t, t), 0.3),
    "by_row": lambda t, g, x: (t * (1 + (x > 2.9)), 0.3),
    "rolled": lambda t, g, x: (t + g * jnp.roll(t, 1), 0.3),
    "centred": lambda t, g, x: (t - t.mean(), 0.3),
    "pooled_scale": lambda t, g, x: (t, jnp.exp(g * t[0])),
    "reversed": lambda t, g, x: (t[::-1], 0.3),
    "slope": lambda t, g, x: (t + g * x, 0.3),
    "known_parts": lambda t, g, x: (jnp.sin(g * x) - (-t), jnp.exp(g * x)),
}


def form(name):
    return bg.Model(normal, form=FORMS[name])


@pytest.mark.parametrize(
    "name", ["loading", "scale", "double", *map(slow, ["square", "step", "far_cap", "rare_branch", "by_row"])]
)
def test_t_is_not_integrated_out_unless_it_is_the_location(name):
    found = likelihood(form(name))
    assert found.factorises and not found.conjugate
    with pytest.raises(bg.UnsupportedError, match="NUTS"):
        bg.fit(form(name), X, Y, bg.Exact())


@pytest.mark.parametrize("name", ["rolled", *map(slow, ["centred", "pooled_scale"])])
def test_rows_that_mix_are_named(name):
    with pytest.raises(bg.UnsupportedError, match="other rows"):
        bg.fit(form(name), X, Y, bg.Laplace())


def test_rows_in_another_order_are_fitted_but_not_predicted():
    fit = bg.fit(form("reversed"), X, Y, bg.Exact())
    assert bg.evidence(fit).value == pytest.approx(regression(y=Y[::-1])[0], abs=1e-6)
    with pytest.raises(bg.UnsupportedError, match="other rows"):
        fit.predict(X)


def over_g(log_evidence):
    grid = np.linspace(-2.5, 2.5, 251)
    return special.logsumexp([log_evidence(g) + stats.norm.logpdf(g, 0, 0.5) for g in grid]) + np.log(0.02)


def test_a_part_free_of_t_leaves_it_integrated_out():
    """t + g x is a GP whose kernel has a linear term."""
    fit = bg.fit(form("slope"), X, Y, bg.Exact("integrate"))
    evidence, mean, covariance = regression(kernel=lambda x, z: rbf(x, z) + 0.25 * np.outer(x, z))
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=2e-3)
    found = fit.predict(NEW)
    np.testing.assert_allclose([found.mean, found.sd**2], [mean, np.diag(covariance) + 0.09], atol=2e-3)


@pytest.mark.slow
def test_a_mean_and_a_scale_free_of_t_may_be_any_functions():
    expected = over_g(lambda g: regression(mean=lambda x: np.sin(g * x), noise=np.exp(g * X))[0])
    assert bg.evidence(bg.fit(form("known_parts"), X, Y, bg.Exact("integrate"))).value == pytest.approx(
        expected, abs=5e-3
    )


@pytest.mark.slow
def test_the_default_method_gives_the_evidence_of_a_loading():
    def given(g):
        return stats.multivariate_normal(0 * X, np.exp(2 * g) * rbf(X, X) + 0.09 * np.eye(6)).logpdf(4 * Y)

    found = bg.evidence(bg.fit(form("loading"), X, 4 * Y))
    assert found.se < 0.05 and found.value == pytest.approx(over_g(given), abs=5 * found.se)


@pytest.mark.slow
def test_a_constant_multiple_of_t_has_its_closed_form():
    fit = bg.fit(form("double"), X, Y, bg.Laplace("ml"))
    evidence, mean, _ = regression(kernel=lambda x, z: 4 * rbf(x, z))
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=1e-5)
    np.testing.assert_allclose(fit.predict(NEW).mean, mean, atol=1e-5)


def test_the_audit_refuses_a_false_shortcut(monkeypatch):
    def credulous(program, informed):
        found = contract.examine(program, informed)
        return found._replace(likelihood=dataclasses.replace(found.likelihood, location=True, conjugate=True))

    monkeypatch.setattr(binding, "examine", credulous)
    with pytest.raises(bg.InputError, match="was misread"):
        bg.fit(form("double"), X, Y, bg.Exact())


@pytest.mark.slow
def test_the_audit_finds_rows_that_mix_only_in_the_posterior():
    def program(X, y=None):
        t = gp(X)
        numpyro.sample("y", dist.Normal(t + 0.1 * jnp.maximum(jnp.roll(t, 1) - 30, 0), 0.3), obs=y)

    with pytest.raises(bg.InputError, match="in the posterior, though not in the prior"):
        bg.fit(program, X, Y + 60, bg.Laplace())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "prior", [lambda: dist.Gamma(300.0, 1000.0), slow(lambda: dist.TruncatedNormal(0.3, 0.02, low=0.25))]
)
def test_the_audit_passes_a_prior_built_in_float32(prior):
    prior = prior()

    def program(X, y=None):
        numpyro.sample("y", dist.Normal(gp(X), numpyro.sample("noise", prior)), obs=y)

    fit = bg.fit(program, X, Y, bg.Exact())
    assert bg.evidence(fit).value == pytest.approx(regression(noise=fit.summary().iloc[0, 0])[0], abs=1e-6)


def remedied(X, y=None):
    t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(1.0), X, mean=None, units=bg.Units.of(y)))
    numpyro.sample("y", dist.Normal(t, 30.0), obs=y)


HUNDREDS = 500 + 100 * Y


@pytest.mark.filterwarnings("error::bayesgp.ConvergenceWarning")
@pytest.mark.parametrize(("mean", "size"), [(0.0, np.sqrt(np.mean(HUNDREDS**2))), (None, np.std(HUNDREDS))])
def test_a_left_out_amplitude_follows_y_where_t_is_its_location(mean, size, tmp_path):
    def own(X, y=None):
        t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(1.0), X, mean))
        numpyro.sample("y", dist.Normal(t, 30.0), obs=y)

    fit = bg.fit(own, X, HUNDREDS, bg.Exact())
    assert fit.summary().loc["amplitude", "prior"] == f"LogNormal({np.log(size):.3g}, 1)"
    ours = bg.Model(models.gaussian, kernel=kernels.RBF(1.0, dist.LogNormal(np.log(size), 1.0)), mean=mean, noise=30.0)
    expected = bg.fit(ours, X, HUNDREDS, bg.Exact()).predict(X).mean
    fit.save(tmp_path / "fit.nc")
    for each in (fit, bg.load(tmp_path / "fit.nc", own), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(each.predict(X).mean, expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_the_remedy_gives_the_built_in_model():
    own = bg.fit(remedied, X, HUNDREDS, bg.Exact())
    ours = bg.fit(bg.Model(models.gaussian, kernel=kernels.RBF(1.0), noise=30.0), X, HUNDREDS, bg.Exact())
    assert bg.evidence(own).value == pytest.approx(bg.evidence(ours).value, abs=1e-8)
    np.testing.assert_allclose(own.predict(NEW).mean, ours.predict(NEW).mean, rtol=1e-8)


def test_the_scale_of_y_is_not_that_of_t_under_a_log_normal():
    def own(X, y=None):
        t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(1.0), X))
        numpyro.sample("y", dist.LogNormal(t, 0.3), obs=y)

    assert inference.prepare(own, X, np.exp(4 + Y))[0].defaults[priors.units_key(1)].tolist() == [0.0, 1.0]


def test_a_file_of_a_misread_program_opens_and_warns():
    """The first release wrote this file by bg.fit(loading, X, 4 * Y, bg.Exact()), as if a * t were t."""

    def loading(X, y=None):
        a = numpyro.sample("a", dist.LogNormal(0.0, 1.0))
        numpyro.sample("y", dist.Normal(a * gp(X), 0.3), obs=y)

    with pytest.warns(bg.ConvergenceWarning, match="took loading for plain normal noise"):
        fit = bg.load(Path(__file__).with_name("misread.nc"), loading)
    assert bg.evidence(fit).value == pytest.approx(regression(y=4 * Y)[0], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["square", "scale"])
def test_laplaces_method_runs_on_the_program_as_written(name):
    log_lik = {
        "square": lambda t: stats.norm.logpdf(Y, t + 0.2 * t**2, 0.3),
        "scale": lambda t: stats.norm.logpdf(Y, t, np.exp(0.2 * t)),
    }[name]
    fit = bg.fit(numpyro.handlers.substitute(form(name), {"g": 0.2}), X, Y, bg.Laplace())
    evidence, mean, sd = laplace(log_lik)
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=1e-4)
    np.testing.assert_allclose([fit.predict(NEW).latent.mean, fit.predict(NEW).latent.sd], [mean, sd], atol=1e-4)
