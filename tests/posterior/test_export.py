"""What other tools get from a fit, and the deterministic sites in its summary."""

import pickle
import subprocess
import sys

import arviz_plots
import arviz_stats
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray
from scipy import stats

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.storage import export

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")

X = np.linspace(0, 5, 14)
COUNTS = np.random.default_rng(0).poisson(np.exp(1 + np.sin(X)))
Y = np.sin(X) + 0.3 * np.random.default_rng(1).standard_normal(14)
K = kernels.RBF(1.0, 1.0)(X)


def program(X, y=None):
    t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(1.0, 1.0), X))
    noise = numpyro.sample("noise", dist.LogNormal(-1.0, 0.5))
    numpyro.deterministic("powers", noise ** jnp.array([2, 3]))
    numpyro.deterministic("level", t.mean())
    numpyro.deterministic("doubled", 2 * t)
    numpyro.sample("y", dist.Normal(t, noise), obs=y)


def level_given(noise):
    """The mean and sd of the average of t."""
    gain = K @ np.linalg.inv(K + noise**2 * np.eye(len(X)))
    return np.mean(gain @ Y), np.sqrt(np.mean(K - gain @ K))


@pytest.fixture(scope="module")
def point():
    return bg.fit(program, X, Y, bg.Exact())


@pytest.fixture(scope="module")
def sampled():
    return bg.fit(program, X, Y, bg.NUTS(chains=2, draws=500))


@pytest.mark.thorough
def test_leave_one_out_survives_pickle_in_another_process(point):
    result = bg.loo(point)
    echo = "import pickle, sys; sys.stdout.buffer.write(pickle.dumps(pickle.load(sys.stdin.buffer)))"
    sent = subprocess.run([sys.executable, "-c", echo], input=pickle.dumps(result), capture_output=True, check=True)
    again = pickle.loads(sent.stdout)
    assert type(again) is type(result)
    assert str(again) == str(result) and "Hyperparameters: held" in str(again)
    assert np.array_equal(again.elpd_i, result.elpd_i)


@pytest.mark.parametrize("method", [bg.Exact(), bg.MAP()], ids=["Exact", "MAP"])
def test_a_fit_without_chains_offers_arviz_no_leave_one_out(method):
    tree = bg.fit(program, X, Y, method).to_arviz(draws=100)
    assert set(tree.children) == {"posterior", "posterior_predictive", "observed_data", "constant_data"}
    with pytest.raises(TypeError, match=r"log.likelihood"):
        arviz_stats.loo(tree)


def test_a_point_estimate_lists_its_deterministic_sites(point):
    table = point.summary()
    noise = table.loc["noise", "estimate"]
    assert list(table.index[-4:]) == ["powers[0]", "powers[1]", "level", "doubled"]
    assert table.loc[["powers[0]", "powers[1]"], "estimate"].tolist() == pytest.approx([noise**2, noise**3])
    mean, sd = level_given(noise)
    assert table.loc["level", "estimate"] == pytest.approx(mean, abs=4 * sd / np.sqrt(4000))
    assert np.isnan(table.loc["doubled", "estimate"])
    assert table.loc["doubled", "prior"] == "deterministic, 14 values: see to_arviz()"


def test_printing_draws_no_t(point, monkeypatch):
    monkeypatch.delattr(export, "training_draws")
    for text in (repr(point), point._repr_html_()):
        assert "powers[1]" in text and "needs draws of t: see summary()" in text


def test_a_saved_file_has_no_groups_for_checks(point, tmp_path):
    point.save(tmp_path / "fit.nc")
    with xarray.open_datatree(tmp_path / "fit.nc") as tree:
        assert set(tree.children) == {"posterior", "observed_data", "bayesgp"}


@pytest.mark.slow
def test_chains_summarise_their_deterministic_sites_and_report(sampled):
    table, posterior = sampled.summary(), sampled.to_arviz(predictive=False).posterior
    level = posterior["t"].mean("row").values
    assert table.loc["powers[0]", "mean"] == pytest.approx(np.mean(posterior["noise"].values ** 2))
    assert table.loc["level", ["mean", "sd"]].tolist() == pytest.approx([level.mean(), level.std()])
    assert table.loc["level", "r_hat"] == pytest.approx(arviz_stats.rhat(posterior.dataset)["level"].item())
    page = bg.report({"NUTS": sampled}).html
    assert "powers[1]" in page and "Prior of noise" in page and "Prior of powers" not in page


@pytest.mark.slow
def test_chains_give_arviz_the_log_prior_and_the_log_likelihood(sampled):
    tree = sampled.to_arviz()
    noise, t = tree.posterior["noise"].values, tree.posterior["t"].values
    np.testing.assert_allclose(tree.log_prior["noise"], stats.lognorm(0.5, scale=np.exp(-1)).logpdf(noise))
    np.testing.assert_allclose(tree.log_likelihood["y"], stats.norm(t, noise[..., None]).logpdf(Y))
    assert 0 < arviz_stats.psense(tree, var_names=["noise"], group="prior")["noise"].item() < 1


@pytest.mark.slow
def test_counts_with_named_columns_reach_the_plots_of_the_manual():
    frame = pd.DataFrame({"time": X, "dose": np.cos(X)})
    kernel = kernels.RBF(amplitude=dist.LogNormal(-1.0, 0.2), ard=True)
    fit = bg.fit(bg.Model(models.poisson, kernel=kernel, mean=1.0), frame, COUNTS, bg.NUTS(chains=2, draws=100))
    tree = fit.to_arviz(prior=True)
    assert tree.log_prior["lengthscale"].dims == ("chain", "draw")
    assert np.array_equal(tree.constant_data["X"].sel(column="dose"), frame["dose"])
    assert np.array_equal(tree.observed_data["y"], COUNTS)
    for group in ("observed_data", "posterior_predictive", "prior_predictive"):
        assert tree[group]["y"].dtype.kind == "i"
    assert stats.kstest(np.log(tree.prior["amplitude"].values[0]), stats.norm(-1, 0.2).cdf).pvalue > 0.001
    assert tree.prior["t"].dims == ("chain", "draw", "row")
    arviz_plots.plot_trace(tree, coords={"row": [0, 5]})
    arviz_plots.plot_prior_posterior(tree, var_names=["amplitude"])
    arviz_plots.plot_ppc_rootogram(tree)
    plt.close("all")


@pytest.mark.slow
def test_draws_on_a_hilbert_basis_follow_the_exact_gp_given_each_draw_of_the_hyperparameters():
    dose = np.cos(3 * X)
    kernel = kernels.RBF(1.0, dist.LogNormal(0.0, 0.5), columns=0, name="trend") + kernels.Coefficients([1], 1.0)
    noise = dist.LogNormal(-1.0, 0.5)
    model = bg.Model(models.gaussian, kernel=kernel, mean=0.0, noise=noise, approx=bg.Hilbert(40, boundary=3.0))
    posterior = bg.fit(model, np.column_stack([X, dose]), Y, bg.NUTS(chains=1, draws=1000)).to_arviz().posterior
    scores = []
    for s in range(1000):
        draw = posterior.isel(chain=0, draw=s)
        prior = draw["trend_amplitude"].item() ** 2 * K + np.outer(dose, dose)
        cross = np.stack([prior[3], dose])  # the covariances of t[3] and of the coefficient with t
        gain = cross @ np.linalg.inv(prior + draw["noise"].item() ** 2 * np.eye(len(X)))
        variance = np.array([prior[3, 3], 1.0]) - np.sum(gain * cross, axis=1)
        values = np.array([draw["t"][3].item(), draw["coefficients"].item()])
        scores.append((values - gain @ Y) / np.sqrt(variance))
    assert np.all(stats.kstest(np.array(scores), "norm").pvalue > 0.001)
