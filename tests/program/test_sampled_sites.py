"""Programs that only NUTS serves, against closed forms and importance sampling from the prior."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import bayesgp as bg
from bayesgp import kernels
from bayesgp.utilities import arviz_adapter
from tests.program.by_hand import NEW, X, Y, rbf, regression, slow

ALL, N, ERROR = np.r_[X, NEW], len(X), 0.3
ROOT = np.linalg.cholesky(rbf(ALL, ALL) + 1e-9 * np.eye(len(ALL)))


def gp(name, X, mean=0.0):
    return numpyro.sample(name, bg.GaussianProcess(kernels.RBF(1.0, 1.0), X, mean))


def running_sum(X, y=None):
    numpyro.sample("y", dist.Normal(jnp.cumsum(gp("f", X)), 0.5), obs=y)


def product(X, y=None):
    numpyro.sample("y", dist.Normal(gp("f", X) * gp("g", X, 2.0), 1.0), obs=y)


def errors_in_x(X, y=None):
    with numpyro.plate("rows", len(X)):
        true_x = numpyro.sample("true_x", dist.Normal(X, ERROR))
    numpyro.sample("y", dist.Normal(gp("f", true_x), 0.5), obs=y)


def measured_x(X, y=None):
    with numpyro.plate("rows", len(X)):
        true_x = numpyro.sample("true_x", dist.Normal(1.5, 2.0))
        numpyro.sample("x", dist.Normal(true_x, ERROR), obs=X)
    numpyro.sample("y", dist.Normal(gp("f", true_x), 0.5), obs=y)


def penalised(X, y=None):
    f = gp("f", X)
    numpyro.factor("positive", -jnp.sum(jnp.minimum(f, 0.0) ** 2))
    numpyro.sample("y", dist.Normal(f, 0.5), obs=y)


def as_factor(X, y=None):
    numpyro.factor("likelihood", dist.Normal(gp("f", X), 0.3).log_prob(y).sum())


def heavy_effects(X, y=None):
    with numpyro.plate("rows", len(X)):
        effect = numpyro.sample("effect", dist.StudentT(6.0, 0.0, 0.3))
    numpyro.sample("y", dist.Normal(gp("f", X) + effect, 0.5), obs=y)


def prior_of_f(X, y=None):
    f = gp("f", X)
    numpyro.sample("y", dist.Normal(f, numpyro.sample("wobble", dist.LogNormal(f[0], 0.3))), obs=y)


def on_moved_inputs(rng, count, centre, sd):
    x = centre + sd * rng.normal(size=(count, len(ALL)))
    K = np.exp(-0.5 * (x[:, :, None] - x[:, None]) ** 2) + 1e-9 * np.eye(len(ALL))
    return (np.linalg.cholesky(K) @ rng.normal(size=(count, len(ALL), 1)))[..., 0]


def brute_force(program, count=400_000):
    """Weights of draws from the prior, with their f and the mean and sd of y given them, at the old and new rows."""
    rng = np.random.default_rng(0)
    f, g = rng.normal(size=(2, count, len(ALL))) @ ROOT.T
    share = 4 / (4 + ERROR**2)
    if program in (errors_in_x, measured_x):
        given = (ALL, ERROR) if program is errors_in_x else (1.5 + share * (ALL - 1.5), ERROR * share**0.5)
        f = on_moved_inputs(rng, count, *given)
    mean, sd = f, np.full((count, 1), 0.5)
    if program is running_sum:  # which starts again at the first new row
        mean = np.c_[f[:, :N].cumsum(axis=1), f[:, N:].cumsum(axis=1)]
    elif program is product:
        mean, sd = f * (g + 2), 2 * sd
    elif program is heavy_effects:
        mean = f + 0.3 * rng.standard_t(6, f.shape)
    elif program is prior_of_f:
        sd = np.exp(f[:, :1] + 0.3 * rng.normal(size=(count, 1)))
    logs = stats.norm.logpdf(Y, mean[:, :N], sd).sum(axis=1)
    logs -= np.sum(np.minimum(f[:, :N], 0) ** 2, axis=1) if program is penalised else 0.0
    return special.softmax(logs), f, mean, sd


@pytest.mark.parametrize(
    ("program", "site"),
    [
        (running_sum, "'f'"),
        (product, "multiplies the sites 'f', 'g'"),
        (errors_in_x, "'true_x'"),
        (penalised, "'positive' is a numpyro.factor"),
        slow(measured_x, "'x' is observed beside y"),
        slow(as_factor, "'likelihood'"),
        slow(heavy_effects, "'effect'"),
        slow(prior_of_f, "'f'"),
    ],
)
def test_other_methods_refuse_and_name_the_site(program, site):
    with pytest.raises(bg.UnsupportedError, match=f"{site}.*NUTS"):
        bg.fit(program, X, Y, bg.Laplace())


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*diverged")
@pytest.mark.parametrize(
    "program", [running_sum, product, errors_in_x, *map(slow, (measured_x, penalised, heavy_effects, prior_of_f))]
)
def test_nuts_samples_and_predicts(program, tmp_path):
    weights, f, mean, sd = brute_force(program)
    bg.fit(program, X, Y, bg.NUTS(draws=1000)).save(tmp_path / "fit.nc")
    fit = bg.load(tmp_path / "fit.nc", program)
    draws = fit.to_arviz(predictive=False).posterior["f"].values
    error = 4.5 * np.sqrt(1 / min(arviz_adapter.ess(draws, "mean").min(), 500) + weights @ weights)

    def check(found_mean, found_sd, values, noise=0.0):
        centre = weights @ values
        spread = np.sqrt(weights @ ((values - centre) ** 2 + noise**2))
        assert np.all(np.abs(found_mean - centre) < error * spread)
        assert found_sd == pytest.approx(spread, rel=error)

    new = fit.predict(NEW)
    check(draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)), f[:, :N])
    check(new.term("f").mean, new.term("f").sd, f[:, N:])
    check(new.mean, new.sd, mean[:, N:], sd)


@pytest.mark.thorough
def test_a_likelihood_in_a_factor_gives_t_and_nothing_that_needs_rows():
    fit, (_, mean, covariance) = bg.fit(as_factor, X, Y), regression()
    found, error = fit.predict(NEW).latent, 4.5 / np.sqrt(500)
    assert np.all(np.abs(found.mean - mean) < error * np.sqrt(np.diag(covariance)))
    assert found.sd == pytest.approx(np.sqrt(np.diag(covariance)), rel=error)
    assert "log_likelihood" not in fit.to_arviz().children and "f_white" not in repr(fit)
    for refused in (lambda: bg.loo(fit), lambda: fit.predict(NEW).mean, lambda: bg.simulate(as_factor, X)):
        with pytest.raises(bg.UnsupportedError, match="factor"):
            refused()


@pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
def test_a_new_group_does_not_get_the_last_entry_of_a_sampled_vector():
    def program(X, y=None):
        with numpyro.plate("groups", 3):
            effect = numpyro.sample("effect", dist.StudentT(4.0, 0.0, 0.5))
        numpyro.sample("y", dist.Normal(gp("f", X[:, 0]) + effect[X[:, 1].astype(int)], 0.3), obs=y)

    fit = bg.fit(program, np.c_[X, np.arange(N) % 3], Y, bg.NUTS(chains=1, warmup=10, draws=20))
    assert np.isfinite(fit.predict([[1.0, 2.0]]).mean).all()
    with pytest.raises(bg.InputError, match="'effect' has values only"):
        fit.predict([[1.0, 3.0]])
