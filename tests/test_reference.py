"""Numbers from GPstuff, posteriordb, and Rasmussen & Williams (2006)."""

import json

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import datasets, kernels, models
from bayesgp.utilities import arviz_adapter


def kernel(variance, lengthscale, jitter):
    return kernels.RBF(np.array(lengthscale), variance**0.5) + kernels.White(jitter**0.5)


def read(shared, folder, name):
    return pd.read_csv(shared / folder / f"{name}.csv")


def test_regression(shared):
    data, stored = read(shared, "data", "gpstuff_regression1"), read(shared, "reference", "regression1_latent")
    v, l1, l2, noise = np.exp([1.280483274444325, -0.12350639585841307, -0.18358129026102532, -3.1521163659927662])
    model = bg.Model(models.gaussian, kernel=kernel(v, [l1, l2], 1e-6), noise=noise**0.5, mean=0.0)
    fit = bg.fit(model, data[["x1", "x2"]], data.y, bg.Exact())
    assert bg.evidence(fit).value == pytest.approx(-41.130173, abs=1e-6)
    latent = fit.predict(stored).latent
    assert latent.mean == pytest.approx(stored["mean"], abs=1e-10)
    assert latent.sd**2 == pytest.approx(stored["var"], abs=1e-10)


@pytest.mark.parametrize(
    ("method", "logs", "evidence", "column"),
    [
        (bg.EP(), [3.2607, -0.7237, 0.0613], -79.29603, "ep"),
        (bg.Laplace(), [3.250731, -0.759119, 0.031909], -79.04832, "laplace"),
    ],
)
def test_probit(shared, method, logs, evidence, column):
    data, stored = datasets.load("ripley_synth_train"), read(shared, "reference", "ripley_probit_latent")
    v, *lengthscale = np.exp(logs)
    fit = bg.fit(
        bg.Model(models.probit, kernel=kernel(v, lengthscale, 1e-9), mean=0.0), data[["xs", "ys"]], data.yc, method
    )
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=2e-5)
    latent = fit.predict(stored).latent
    assert latent.mean == pytest.approx(stored[f"{column}_mean"], abs=1e-3)
    assert latent.sd**2 == pytest.approx(stored[f"{column}_var"], abs=1e-3)


def outliers(shared, v, lengthscale, noise, jitter, method):
    data = read(shared, "data", "neal_outliers").query("split == 'train'")
    model = bg.Model(models.student_t, kernel=kernel(v, lengthscale, jitter), noise=noise**0.5, df=4.0, mean=0.0)
    return bg.fit(model, data.x, data.y, method)


def test_student_t_ep(shared):
    fit = outliers(shared, *np.exp([1.0871, 0.0321, -4.6357]), 1e-4, bg.EP())
    assert fit.diagnostics.converged
    assert bg.evidence(fit).value == pytest.approx(16.86851, abs=1e-4)
    assert np.sum(fit.state.mixture.latent.sites.precision < 0) == 11
    stored = read(shared, "reference", "neal_student_t_ep_latent")
    latent = fit.predict(stored.x).latent
    assert latent.mean == pytest.approx(stored.ep_mean, abs=2e-4)
    assert latent.sd**2 == pytest.approx(stored.ep_var, abs=2e-4)


def test_student_t_laplace(shared):
    fit = outliers(shared, 3.095, 1.040, 0.009713, 1e-9, bg.Laplace())
    assert bg.evidence(fit).value == pytest.approx(16.59869, abs=1e-5)


def test_softmax_laplace(shared):
    data, stored = read(shared, "data", "neal_three_class"), read(shared, "reference", "neal_softmax_laplace_latent")
    train, test = data.query("split == 'train'"), data.query("split == 'test'")
    model = bg.Model(
        models.softmax, kernel=kernel(17.86893231, [0.5405156, 0.59369435, 4.81104803, 5.03657317], 1e-2), mean=0.0
    )
    fit = bg.fit(model, train.iloc[:, :4], train["class"], bg.Laplace())
    assert bg.evidence(fit).value == pytest.approx(-163.85744, abs=1e-5)
    latent = fit.predict(stored).latent
    assert latent.mean == pytest.approx(stored[["mean0", "mean1", "mean2"]].to_numpy(), abs=1e-6)
    assert latent.sd**2 == pytest.approx(stored[["cov00", "cov11", "cov22"]].to_numpy(), abs=1e-6)
    assert np.sum(fit.predict(test).latent.mean.argmax(axis=1) != test["class"]) == 80


def counts(X, y=None):
    rho, alpha = numpyro.sample("rho", dist.Gamma(25, 4)), numpyro.sample("alpha", dist.HalfNormal(2))
    f = numpyro.sample("f", bg.GaussianProcess(kernels.RBF(rho, alpha) + kernels.White(1e-5), X))
    numpyro.sample("k", dist.Poisson(jnp.exp(f)), obs=y)


@pytest.mark.parametrize("scheme", ["blocked", "joint"])
@pytest.mark.slow
def test_posteriordb(shared, scheme):
    data = read(shared, "data", "posteriordb_gp")
    stored = json.loads((shared / "reference" / "gp_pois_regr_summary.json").read_text())["parameters"]
    fit = bg.fit(counts, data.x, data.k, bg.NUTS(scheme=scheme))
    assert fit.diagnostics.converged
    posterior = fit.to_arviz(predictive=False).posterior
    for name, theirs in stored.items():
        ours = posterior[name].values if name in posterior else posterior["f"].values[..., int(name[2:-1]) - 1]
        error = np.hypot(ours.std() / np.sqrt(arviz_adapter.ess(ours, "mean")), theirs["mcse_mean"])
        assert abs(ours.mean() - theirs["mean"]) < 4 * error, name
        squares = (ours - ours.mean()) ** 2
        error = np.hypot(
            squares.std() / np.sqrt(arviz_adapter.ess(squares, "mean")) / (2 * ours.std()), theirs["mcse_sd"]
        )
        assert abs(ours.std() - theirs["sd"]) < 4 * error, name


@pytest.mark.parametrize(
    ("free", "evidence", "digits"),
    [(False, -108.6330, 1e-4), pytest.param(True, -108.498, 2e-3, marks=pytest.mark.slow)],
)
def test_mauna_loa(shared, free, evidence, digits):
    def at(value):  # the search starts at the prior's centre
        return dist.LogNormal(np.log(value), 1.0) if free else value

    data = read(shared, "data", "mauna_loa_co2").query("year < 2004")
    seasons = kernels.RBF(at(90.0), at(2.4)) * kernels.Periodic(at(1.3), 1.0, period=1.0)
    rest = kernels.RationalQuadratic(at(1.2), at(0.66), at(0.78)) + kernels.RBF(at(1.6 / 12), at(0.18))
    model = bg.Model(models.gaussian, kernel=kernels.RBF(at(67.0), at(66.0)) + seasons + rest, noise=at(0.19), mean=0.0)
    fit = bg.fit(model, data.time, data.co2 - data.co2.mean(), bg.Exact("ml", starts=1))
    assert bg.evidence(fit).value == pytest.approx(evidence, abs=digits)
