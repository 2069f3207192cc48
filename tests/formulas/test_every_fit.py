"""Reading a fit under each method and each noise model, and a grouped model calibrated by simulation."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import models

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")]
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.uniform(4, 6, 24), "g": list("abcd") * 6})
SIGNAL = 1.5 * (TABLE.x - 5) + np.tile([-1, 0, 0.5, 1], 6) + RNG.normal(0, 0.7, 24)
TABLE = TABLE.assign(
    real=SIGNAL, count=RNG.poisson(np.exp(SIGNAL)), binary=SIGNAL > 0, grade=np.digitize(SIGNAL, [0, 1])
)
NEW = pd.DataFrame({"x": [4.5, 5.5, 5.0], "g": ["a", "new", "new"]})


def test_the_methods_agree_with_importance_sampling():
    model = bg.formula("count ~ x + (1 | g)", models.poisson, priors={"g_sd": 0.7})
    laplace = bg.fit(model, TABLE, bg.Laplace(corrected=False))
    centre, spread = laplace.state.program.defaults["y"]
    x, member = TABLE.x.to_numpy(), pd.get_dummies(TABLE.g).to_numpy(float)
    design = np.c_[np.ones(24), x - x.mean(), member]
    sds, prior = np.r_[2.5 * spread, 2.5 * spread / x.std(), [0.7] * 4], np.r_[centre, np.zeros(5)]
    mode = prior.copy()
    for _ in range(50):
        precision = design.T * np.exp(design @ mode) @ design + np.diag(sds**-2)
        mode += np.linalg.solve(precision, (TABLE["count"] - np.exp(design @ mode)) @ design - (mode - prior) / sds**2)
    z = np.random.default_rng(0).standard_normal((400_000, 6))
    w = mode + 1.3 * z @ np.linalg.cholesky(np.linalg.inv(precision)).T
    t = w @ design.T
    logs = t @ TABLE["count"] - np.exp(t).sum(axis=1) - 0.5 * (((w - prior) / sds) ** 2 - z**2).sum(axis=1)
    weights = np.exp(logs - logs.max())
    values = np.c_[w[:, 0] - x.mean() * w[:, 1], w[:, 1:]]
    mean = np.average(values, axis=0, weights=weights)
    sd = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))

    def table(fit):
        return pd.concat([fit.coefficients(), fit.group_effects("g")])

    at_mode = np.r_[mode[0] - x.mean() * mode[1], mode[1:]]
    np.testing.assert_allclose(table(laplace)["mean"], at_mode, atol=1e-4)
    points = table(bg.fit(model, TABLE, bg.MAP()))
    np.testing.assert_allclose(points[["mean", "sd"]].T, [at_mode, np.zeros(6)], atol=1e-4)
    for method in (bg.Laplace(), bg.EP(), bg.Variational(), bg.NUTS(), bg.Gibbs(), bg.SMC()):
        fit = bg.fit(model, TABLE, method)
        error = 4 / np.sqrt(min(fit.diagnostics.min_ess_bulk or 4000, 4000))  # which also allows for a Gaussian's bias
        assert np.all(np.abs(table(fit)["mean"] - mean) < error * sd), method
        assert np.all(np.abs(table(fit)["sd"] / sd - 1) < error), method
        np.testing.assert_allclose(fit.slope(NEW, "x").mean, fit.coefficients().loc["x", "mean"], rtol=1e-5)


@pytest.mark.parametrize(
    "program, target",
    [
        (models.student_t, "real"),
        (models.heteroscedastic, "real"),
        (models.label_noise, "binary"),
        (models.ordinal, "grade"),
        (models.softmax, "grade"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_kind_of_noise(program, target):
    options = {"noise": "~ x"} if program is models.heteroscedastic else {}
    fit = bg.fit(bg.formula(f"{target} ~ x + (1 | g)", program, **options), TABLE, bg.Laplace())
    p, y = fit.predict(NEW), TABLE[target][:3]
    outputs = [[name for name in fit.terms if name.startswith("noise: ") == second] for second in (False, True)]
    sums = [sum(p.term(name).mean for name in names) for names in outputs if names]
    np.testing.assert_allclose(np.squeeze(np.stack(sums, axis=-1)), p.latent.mean, atol=1e-7)
    np.testing.assert_allclose(p.expected.mean, p.mean, atol=1e-6)

    draws, upper = p.expected.sample(4000), p.expected.quantile(0.8)
    assert np.all(np.abs(np.mean(draws <= upper, axis=0) - 0.8) < 4 * np.sqrt(0.16 / 4000))
    np.testing.assert_allclose(p.expected.cdf(upper), 0.8, atol=1e-3)
    one = fit.predict(NEW[1:2])
    assert one.joint_log_prob(y[1:2]) == pytest.approx(one.log_prob(y[1:2])[0], abs=0.03)

    slopes = fit.slope(NEW, "x").mean[0]
    slopes = slopes - slopes.mean() if program is models.softmax else slopes
    np.testing.assert_allclose(fit.coefficients().filter(regex="x$", axis=0)["mean"], slopes, atol=1e-5)


def test_a_grouped_model_is_calibrated():
    model = bg.formula("y ~ x + (1 + x | g)")
    X = pd.DataFrame({"x": np.tile([-1.0, 0.0, 1.0, 2.0], 5), "g": np.repeat(np.arange(5), 4)})
    found = bg.calibrate(model, X, bg.NUTS(chains=1, warmup=200, draws=400), simulations=100, progress=False)
    print(found)
    assert found.passed and {"g_sd[x]", "g_cor[Intercept at mean,x]"} <= set(found.table.index)
