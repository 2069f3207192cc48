"""The programs are ordinary NumPyro."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import integrate, stats

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.likelihoods import Binary, Huber
from bayesgp.process import Whiten
from bayesgp.utilities import arviz_adapter
from tests import oracle

EACH = [pytest.param(name, marks=[pytest.mark.slow] * (name != "poisson")) for name in oracle.NAMES]


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("name", oracle.NAMES)
def test_textbook_sampler_agrees_with_brute_force(name, room_to_compile):
    (model, X, y, *_), truth = oracle.problem(name), oracle.truth(name)
    model = bg.Model(model, classes=3) if model.leaves_out("classes") else model
    run = MCMC(NUTS(handlers.reparam(model, {"t": Whiten()})), num_warmup=300, num_samples=2000, progress_bar=False)
    run.run(jax.random.key(0), X.copy(), y.copy())
    t = np.asarray(run.get_samples()["t"])
    error = truth.sd["t"] * np.sqrt(1 / arviz_adapter.ess(t[None], "mean") + 1 / truth.ess)
    assert np.all(np.abs(t.mean(axis=0) - truth.mean["t"]) < 4.5 * error)


@pytest.mark.thorough
@pytest.mark.parametrize("name", EACH)
def test_default_programs_run_unchanged(name, room_to_compile):
    _, X, y, *_ = oracle.problem(name)
    program, options = getattr(models, name), {"classes": 3} if name in ("softmax", "ordinal") else {}
    options |= {"trials": oracle.TRIALS} if name in ("binomial", "beta_binomial") else {}
    prior = jax.jit(lambda key: Predictive(program, num_samples=5)(key, X.copy(), **options))(jax.random.key(0))
    assert prior["y"].shape == (5, len(X))
    assert all(np.isfinite(values).all() for values in prior.values())
    run = MCMC(NUTS(program), num_warmup=30, num_samples=10, progress_bar=False)
    run.run(jax.random.key(0), X.copy(), y.copy(), **options)
    assert np.isfinite(run.get_samples()["t"]).all()
    assert np.ptp(run.get_samples()["amplitude" if name != "heteroscedastic" else "rbf_amplitude"]) > 0


def test_prior_draws_have_the_kernel_as_covariance():
    kernel = kernels.Matern32(1.0, 2.0)
    draws = bg.simulate(bg.Model(models.gaussian, kernel=kernel, noise=1.0, mean=3.0), oracle.X, 4000)
    white = np.linalg.solve(np.linalg.cholesky(kernel(oracle.X) + np.eye(5)), (draws["y"] - 3).T)
    assert white @ white.T / 4000 == pytest.approx(np.eye(5), abs=4.5 * np.sqrt(2 / 4000))


def test_gaussian_process_density():
    kernel, t = kernels.Matern32(1.0, 2.0), np.linspace(0, 1, 5)
    expected = stats.multivariate_normal(oracle.X**2, kernel(oracle.X)).logpdf(t)
    assert bg.GaussianProcess(kernel, oracle.X.copy(), mean=lambda X: X[:, 0] ** 2).log_prob(t) == pytest.approx(
        expected
    )


def test_huber_is_a_density():
    noise, points = Huber(0.5, 2.0, 1.345), np.array([-9.0, -1.0, 0.5, 4.0])

    def density(y):
        return oracle.huber_density(y, 0.5, 2.0)

    assert np.exp(noise.log_prob(points)) == pytest.approx(density(points))
    assert np.asarray(noise.cdf(points)) == pytest.approx([integrate.quad(density, -np.inf, y)[0] for y in points])
    assert np.asarray(noise.icdf(noise.cdf(points))) == pytest.approx(points)
    assert noise.variance == pytest.approx(2 * integrate.quad(lambda y: (y - 0.5) ** 2 * density(y), 0.5, np.inf)[0])


def test_probit_is_not_clipped():
    assert Binary(np.array(12.0), "probit").log_prob(0) == pytest.approx(stats.norm.logcdf(-12))
