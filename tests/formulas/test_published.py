"""Numbers from lme4, brms, spaMM and GPstuff."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp import datasets, kernels, models

SLEEP = "Reaction ~ Days + (1 + Days | Subject)"


def test_sleepstudy_at_lme4s_variances():
    wide = 1e4
    priors = {"Intercept": dist.Normal(0.0, wide), "Days": dist.Normal(0.0, wide), "noise": 654.94**0.5}
    priors |= {"Subject_sd[Intercept]": 612.10**0.5, "Subject_sd[Days]": 35.07**0.5}
    priors["Subject_cor[Intercept,Days]"] = 0.07
    fit = bg.fit(bg.formula(SLEEP, priors=priors), datasets.load("sleepstudy"), bg.Exact())
    np.testing.assert_allclose(fit.coefficients()[["mean", "sd"]], [[251.405, 6.825], [10.467, 1.546]], atol=1e-3)
    reml = -2 * bg.evidence(fit).value - 2 * np.log(2 * np.pi * wide**2)
    assert reml == pytest.approx(1743.628, abs=2e-3)


@pytest.mark.slow
def test_sleepstudy_at_the_defaults():
    fit = bg.fit(bg.formula(SLEEP), datasets.load("sleepstudy"))
    assert fit.diagnostics.converged
    assert np.all(np.abs(fit.coefficients()["mean"] - [251.405, 10.467]) < 0.3 * np.array([6.825, 1.546]))


@pytest.mark.slow
def test_epilepsy_at_the_defaults():
    model = bg.formula("count ~ zAge + zBase * Trt + (1 | patient)", models.poisson)
    fit = bg.fit(model, datasets.load("epilepsy"))
    found = pd.concat([fit.coefficients(), fit.summary().loc[["patient_sd"]]])
    mean, sd = np.array([[1.78, 0.09, 0.71, -0.27, 0.05, 0.59], [0.12, 0.09, 0.12, 0.16, 0.17, 0.07]])
    assert list(found.index) == ["Intercept", "zAge", "zBase", "Trt", "zBase:Trt", "patient_sd"]
    assert fit.diagnostics.converged and np.all(np.abs(found["mean"] - mean) < 0.3 * sd)
    np.testing.assert_allclose(found["sd"], sd, atol=0.015)  # two printed digits, and Monte Carlo error on both sides


@pytest.mark.slow
def test_lip_cancer_at_spamms_estimates():
    lip = datasets.load("scotlip")
    graph = kernels.Graph(datasets.load("scotlip_edges"), "gridcode", 0.1548**0.5, 0.1740, by_degree=False)
    options = {"kernel": graph, "mean": lambda X: 0.2377 + 0.03763 * X[:, 1], "exposure": "expec"}
    fit = bg.fit(bg.Model(models.poisson, **options), lip[["gridcode", "prop.ag", "expec"]], lip.cases, bg.Laplace())
    assert bg.evidence(fit).value == pytest.approx(-161.514, abs=2e-3)
    assert list(fit.group_effects("gridcode").index) == sorted(lip.gridcode)


@pytest.mark.slow
def test_mauna_loa_by_component(shared):
    co2, reference = datasets.load("mauna_loa_co2"), pd.read_csv(shared / "reference" / "mauna_loa_components.csv")
    table = pd.DataFrame({"month": 12 * (co2.year - 1958) + co2.month, "y": co2.co2 - 342.16289})
    text = (
        f"y ~ 0 + gp(month, name='trend', lengthscale=204.51265, amplitude={517.05013**0.5})"
        f" + periodic(month, period=11.99682, decay=1469.75745, lengthscale=1.38266, amplitude={6.85684**0.5})"
        f" + gp(month, lengthscale=4.00561, amplitude={0.17341**0.5})"
    )
    p = bg.fit(bg.formula(text, noise=(0.04419 + 1e-6) ** 0.5), table, bg.Exact()).predict(reference)
    for name, term in {"trend": p.term("trend"), "rest": p.term("periodic(month)", "gp(month)")}.items():
        np.testing.assert_allclose(term.mean, reference[f"{name}_mean"], atol=2e-3)
        np.testing.assert_allclose(term.sd**2, reference[f"{name}_var"], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")  # the straight lines miss a curve
def test_rats_prefer_a_curve_each(shared):
    rats = pd.read_csv(shared / "data" / "rats.csv")
    rats[["day", "weight"]] = rats[["day", "weight"]].transform(lambda v: (v - v.mean()) / v.std())
    texts = ["day", "day + (1 | rat)", "day + (1 + day || rat)", "day + (1 + day || rat) + gp(day) + (gp(day) | rat)"]
    fits = [bg.fit(bg.formula(f"weight ~ {text}"), rats, bg.Exact("ml")) for text in texts[:3]]

    mode = {"Intercept": dist.Normal(0.0, 0.670**0.5), "day": dist.Normal(0.0, 0.982**0.5), "noise": 0.00245**0.5}
    mode |= {"rat_sd[Intercept]": 0.0412**0.5, "rat_sd[day]": 0.00383**0.5}
    mode |= {"gp(day)_amplitude": 0.00945**0.5, "gp(day)_lengthscale": 0.616}
    mode |= {"gp(day) | rat_amplitude": 0.0182**0.5, "gp(day) | rat_lengthscale": 1.459}
    fits.append(bg.fit(bg.formula(f"weight ~ {texts[3]}", priors=mode), rats, bg.Exact()))
    evidences = [bg.evidence(fit).value for fit in fits]
    assert np.all(np.diff(evidences) > [57, 9, 31])  # GPstuff's gains, which also pay for each new variance's prior

    x, S = rats.day.to_numpy(), np.equal.outer(rats.rat.to_numpy(), rats.rat.to_numpy())
    squared = np.subtract.outer(x, x) ** 2
    K = 0.670 + 0.0412 * S + (0.982 + 0.00383 * S) * np.outer(x, x) + 0.00245 * np.eye(len(x))
    K += 0.00945 * np.exp(-squared / (2 * 0.616**2)) + 0.0182 * np.exp(-squared / (2 * 1.459**2)) * S
    assert evidences[3] == pytest.approx(stats.multivariate_normal(cov=K).logpdf(rats.weight), abs=1e-5)
