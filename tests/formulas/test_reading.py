"""Terms, coefficients, slopes and differences, against a linear regression in NumPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesgp as bg
from bayesgp import kernels, models


def test_terms(fixed, oracle):
    assert fixed.terms == tuple(oracle.blocks(oracle.table))
    p = fixed.predict(oracle.new)
    oracle.check(p.latent, oracle.design(oracle.new))
    for names in [*zip(fixed.terms), ("Intercept", "diet", "curve"), fixed.terms]:
        oracle.check(p.term(*names), oracle.design(oracle.new, *names))


def test_centred_terms(fixed, oracle):
    for names in [("curve",), ("year", "log(dose)", "offset(z)")]:
        centred = oracle.design(oracle.new, *names) - oracle.design(oracle.table, *names).mean(axis=0)
        oracle.check(fixed.predict(oracle.new).term(*names, centred=True), centred)


def test_coefficients_and_group_effects(fixed, oracle):
    table, effects, eye = fixed.coefficients(), fixed.group_effects("g"), np.eye(len(oracle.owner))
    assert list(table.index) == ["Intercept", "year", "diet[d2]", "diet[d3]", "log(dose)"]
    assert list(table) == list(effects) == ["mean", "sd", "5%", "50%", "95%"]
    assert list(effects.index[:3]) == [("a", "Intercept"), ("a", "x"), ("b", "Intercept")]
    oracle.check(table, eye[:5])
    oracle.check(effects, eye[-13:-5])
    np.testing.assert_allclose(table["95%"], stats.norm.ppf(0.95, table["mean"], table["sd"]))


def test_slopes_and_differences(fixed, oracle):
    new = oracle.new
    for column, step in [("x", 1e-5), ("dose", 1e-5 * new.dose), ("z", 1.0)]:
        ahead, behind = (oracle.design(new.assign(**{column: new[column] + sign * step})) for sign in (1, -1))
        derivative = (ahead - behind) / (2 * np.reshape(step, (-1, 1)))
        oracle.check(fixed.slope(new, column), derivative, 1e-5)
        if column == "x":
            oracle.check(fixed.slope(new, "x", terms="curve"), derivative * (oracle.owner == "curve"), 1e-5)
    other = new.assign(x=1.0, g=["new", "new", "other", "other", "a"])
    oracle.check(fixed.difference(new, other), oracle.design(new) - oracle.design(other))


def test_without(fixed, oracle):
    p = fixed.predict(oracle.new.drop(columns="g"), without=["g"])
    design = oracle.design(oracle.new) * (oracle.owner != "1 + x | g")
    oracle.check(p.latent, design)
    np.testing.assert_allclose(p.sd, np.hypot(p.latent.sd, oracle.noise))
    with pytest.raises(bg.InputError, match="made without"):
        p.term("1 + x | g")


def test_distributions_are_joint(fixed, oracle):
    p, y = fixed.predict(oracle.new), np.array([9.0, 12.0, 13.0, 7.0, 10.0])
    mean, covariance = oracle.posterior(oracle.design(oracle.new))
    expected = stats.multivariate_normal(mean, covariance + oracle.noise**2 * np.eye(5)).logpdf(y)
    assert p.joint_log_prob(y) == pytest.approx(expected, abs=1e-6)

    mean, covariance = oracle.posterior(oracle.design(oracle.new, "1 + x | g"))
    term, sd = p.term("1 + x | g"), np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(term.cdf(0.5), stats.norm.cdf(0.5, mean, sd), atol=1e-7)
    error = np.sqrt((covariance**2 + np.outer(sd, sd) ** 2) / 20_000)
    assert np.all(np.abs(np.cov(term.sample(20_000).T) - covariance) < 4 * error)


def test_saved_and_exported(fixed, oracle, tmp_path):
    fixed.save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc")
    assert loaded.terms == fixed.terms and repr(loaded) == repr(fixed)
    oracle.check(loaded.predict(oracle.new).term("curve"), oracle.design(oracle.new, "curve"))

    posterior = fixed.to_arviz(predictive=False, draws=400).posterior
    own = posterior["coefficients"].sel(coefficient="diet[d2]") + posterior["g_effects"].sel(g="b", g_effect="x")
    mean, variance = oracle.posterior(np.eye(len(oracle.owner))[[2, -10]].sum(axis=0))
    assert abs(own.mean() - mean) < 4 * np.sqrt(variance / 400) and abs(own.var() / variance - 1) < 4 * np.sqrt(2 / 400)


def test_an_average_mixes_the_terms(fixed, oracle):
    other = bg.fit(bg.formula(oracle.text, priors=oracle.priors | {"noise": 0.502}), oracle.table, bg.Exact())
    average = bg.compare({"a": fixed, "b": other}).average()
    weights = np.array(list(average.weights.values()))
    assert 0.01 < weights[0] < 0.99 and average.terms == fixed.terms
    reads = [lambda fit: fit.coefficients(), lambda fit: fit.slope(oracle.new, "x").to_frame()]
    for read in [*reads, lambda fit: fit.predict(oracle.new).term("curve").to_frame()]:
        means, sds = (np.array([read(fit)[name] for fit in (fixed, other)]) for name in ("mean", "sd"))
        np.testing.assert_allclose(read(average)["mean"], weights @ means)
        np.testing.assert_allclose(read(average)["sd"] ** 2, weights @ (sds**2 + (means - weights @ means) ** 2))


def test_printing_and_plotting(fixed, oracle):
    text = repr(fixed)
    order = [oracle.text, "Coefficients", "diet[d2]", "Groups: g (4 levels)", "g_sd[x]", "Gaussian proc", "Noise model"]
    assert sorted(order, key=text.index) == order

    (ax,) = fixed.plot_terms("curve").axes
    x, drawn = ax.lines[1].get_data()
    rows = oracle.table.iloc[[0] * len(x)].assign(x=x)
    centred = oracle.design(rows, "curve") - oracle.design(oracle.table, "curve").mean(axis=0)
    np.testing.assert_allclose(drawn, oracle.posterior(centred)[0], atol=1e-6)
    np.testing.assert_allclose(ax.lines[2].get_xdata(), np.sort(oracle.table.x))  # the rug


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda fit, new: fit.predict(new).term("curv"), "Did you mean 'curve'"),
        (lambda fit, new: fit.predict(new, without="diet"), "no term is grouped"),
        (lambda fit, new: fit.group_effects("diet"), "no group effects of 'diet'"),
        (lambda fit, new: fit.slope(new, "diet"), "is a category"),
        (lambda fit, new: fit.slope(new, "yaer"), "Did you mean 'year'"),
        (lambda fit, new: fit.difference(new, new[:2]), "5 and 2"),
        (lambda fit, new: fit.predict(new).latent.cdf([1.0, 2.0]), "shape"),
    ],
)
def test_misuse(fixed, oracle, call, words):
    with pytest.raises(bg.InputError, match=words):
        call(fixed, oracle.new)


def test_a_sum_of_kernels_has_terms_and_a_rough_one_no_slope():
    X = pd.DataFrame({"a": np.linspace(0, 3, 8), "b": np.cos(np.arange(8.0))})
    y = np.sin(X.a) + X.b
    smooth, rough = kernels.Matern32(1.0, 1.0, columns="a", name="smooth"), kernels.Laplacian(1.0, 1.0, columns="b")
    model = bg.Model(models.gaussian, kernel=smooth + rough, noise=0.1, mean=lambda X: X[:, 0] ** 2)
    fit = bg.fit(model, X, y, bg.Exact())
    assert fit.terms == ("mean", "smooth", "laplacian")
    r = np.sqrt(3) * np.subtract.outer(X.a.to_numpy(), X.a.to_numpy())
    K = smooth.changed(columns=None)(X.a) + rough.changed(columns=None)(X.b) + 0.01 * np.eye(8)
    cross = -np.sqrt(3) * r * np.exp(-np.abs(r))  # the derivative of the Matérn kernel
    slope = fit.slope(X, "a")
    np.testing.assert_allclose(slope.mean, 2 * X.a + cross @ np.linalg.solve(K, y - X.a**2), atol=1e-4)
    np.testing.assert_allclose(slope.sd**2, 3 - np.diag(cross @ np.linalg.solve(K, cross.T)), rtol=2e-3)
    with pytest.raises(bg.UnsupportedError, match="Laplacian"):
        fit.slope(X, "b")


def test_counts_of_a_new_group():
    """With the coefficients fixed, a new group's t is its own normal effect, so all is an integral in one dimension."""
    table = pd.DataFrame({"y": [1, 4, 0, 2], "g": list("aabb"), "e": 2.0})
    model = bg.formula("y ~ (1 | g)", models.poisson, priors={"Intercept": 0.5, "g_sd": 1.2}, exposure="e")
    e, y = np.array([1.0, 2.0, 30.0]), np.array([7, 11, 190])
    p = bg.fit(model, table, bg.Laplace()).predict(pd.DataFrame({"g": "new", "e": e}))
    rate = stats.lognorm(1.2, scale=e * np.exp(0.5))
    np.testing.assert_allclose([p.expected.mean, p.expected.sd], [rate.mean(), rate.std()], rtol=1e-5)
    np.testing.assert_allclose(p.expected.quantile(0.9), rate.ppf(0.9), rtol=1e-4)
    np.testing.assert_allclose(p.expected.cdf(3.0), rate.cdf(3.0), atol=1e-4)
    draws = p.expected.sample(50)
    np.testing.assert_allclose(draws[:, 2], 30 * draws[:, 0], rtol=1e-3)

    def density(t):
        return stats.norm.pdf(t, 0.5, 1.2) * stats.poisson.pmf(y, e * np.exp(t)).prod()

    exact = np.log(integrate.quad(density, 1.0, 3.0, epsabs=0)[0])
    assert p.joint_log_prob(y) == pytest.approx(exact, abs=0.01)  # its Monte Carlo error is 0.002
