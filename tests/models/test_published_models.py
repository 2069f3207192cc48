"""Survival, censored and zero-inflated models against GPstuff, R's survival and glmmTMB."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import kernels, models


def z(column):
    return (column - column.mean()) / column.std()


@pytest.mark.slow
def test_leukaemia_evidence_is_gpstuffs():
    table = bg.datasets.load("leukemia")
    X = np.column_stack([z(table.age), table.sex, z(np.log10(table.wbc + 0.3)), z(table.tpi), table.event])
    c, b, v, *lengthscale, shape = np.exp([-0.5933, -0.7558, -0.2888, 0.6951, 2.0332, -0.4531, 0.5524, -0.0853])
    kernel = kernels.Constant(c**0.5) + kernels.Coefficients(amplitude=b**0.5)
    kernel += kernels.RBF(np.array(lengthscale), v**0.5)
    model = bg.Model(models.loglogistic, kernel=kernel, mean=0.0, shape=shape, event=4)
    assert bg.evidence(bg.fit(model, X, table.time / 134.97934, bg.Laplace())).value == pytest.approx(
        -1640.413, abs=0.01
    )


def test_tobit_means_are_survregs(shared):
    table = pd.read_csv(shared / "data" / "tobin.csv")
    X = table[["age", "quant"]].apply(z)
    flat = kernels.Constant(1e3) + kernels.Coefficients(amplitude=1e3)
    model = bg.Model(models.gaussian, kernel=flat, mean=0.0, noise=5.57254, limits=(0.0, None))  # survreg's scale
    found = bg.fit(model, X, table.durable, bg.MAP()).predict(X[:3]).latent.mean
    assert found == pytest.approx([-3.04969, -4.31254, -0.54163], abs=1e-3)


def test_salamander_likelihood_is_glmmtmbs(shared):
    table = pd.read_csv(shared / "data" / "salamanders.csv")
    table["mined"] = pd.Categorical(table.mined, ["yes", "no"])
    fixed = {"Intercept": 0.0879, "mined[no]": 1.1419, "zero: Intercept": 1.1393, "zero: mined[no]": -1.7361}
    priors = fixed | {"site_sd": 0.07843**0.5}
    model = bg.formula("count ~ mined + (1 | site)", models.zero_inflated_poisson, zero="~ mined", priors=priors)
    assert bg.evidence(bg.fit(model, table, bg.Laplace())).value == pytest.approx(-949.235, abs=0.005)


@pytest.mark.slow
def test_finnish_structural_zeros_are_gpstuffs(shared):
    table = pd.read_csv(shared / "data" / "finland_heart.csv")
    stored = pd.read_csv(shared / "reference" / "finland_zero_latent.csv")
    X, (v1, l1, v2, l2) = table.assign(x1=z(table.x1), x2=z(table.x2)), np.exp([4.0478, 1.3173, -2.6332, 1.4244])
    pair = [kernels.Matern32(l2, v2**0.5), kernels.Matern32(l1, v1**0.5)]
    options = {"kernel": pair, "mean": [0.0, 0.0], "dispersion": 0.1, "exposure": "expected"}
    model = bg.Model(models.zero_inflated_negative_binomial, **options)
    fit = bg.fit(model, X.drop(columns="deaths"), X.deaths, bg.Laplace())
    assert fit.predict(X[:100]).latent.mean[:, 1] == pytest.approx(stored["Ef"], abs=0.02)
