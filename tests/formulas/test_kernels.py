"""The prior that a formula stands for, against matrices written out in NumPy."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from scipy import stats

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.formulas import response, settle
from bayesgp.kernels.effects import Effects, HalfStudentT
from bayesgp.priors import Record, recording
from bayesgp.utilities.runtime import compiled

N = 12
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"y": RNG.normal(50, 3, N), "x": RNG.normal(20, 2, N), "z": RNG.uniform(1, 2, N)})
TABLE = TABLE.assign(g=list("abc") * 4, h=[7, 7, 9, 9] * 3, day=pd.date_range("2024-01-01", periods=N, freq="3D"))
y, x, z = (TABLE[name].to_numpy() for name in "yxz")


def same(name):
    return TABLE[name].to_numpy()[:, None] == TABLE[name].to_numpy()


def rbf(values, length):
    return np.exp(-0.5 * (np.subtract.outer(values, values) / length) ** 2)


@compiled
def _prior(model, names, owners, X, y):
    with recording(Record(names, owners)):
        sites = handlers.trace(handlers.seed(model, 0)).get_trace(X, y)
    gp = sites["t"]["fn"]
    return gp.loc, gp.covariance_matrix


def prior(model, table=TABLE):
    """The prior mean and covariance of t."""
    values = response(model, table, None if model.formula else y)
    model, inputs = settle(model, table)
    loc, covariance = _prior(model, inputs.names, inputs.owners, inputs.encode(table), np.asarray(values))
    return loc.squeeze(), covariance


def test_default_priors_of_coefficients():
    mean, K = prior(bg.formula("y ~ x + g + offset(log(z))", noise=1.0))
    design = np.c_[x, TABLE.g == "b", TABLE.g == "c"]
    standard = np.c_[np.ones(N), (design - design.mean(axis=0)) / design.std(axis=0)]
    np.testing.assert_allclose(K, (2.5 * y.std()) ** 2 * standard @ standard.T)
    np.testing.assert_allclose(mean, y.mean() + np.log(z) - np.log(z).mean())


def test_given_priors_are_in_the_users_origin():
    priors = {"Intercept": dist.Normal(3.0, 2.0), "x": dist.Normal(1.0, 0.5), "z": -4, "noise": 1.0}
    mean, K = prior(bg.formula("y ~ x + z", priors=priors))
    np.testing.assert_allclose(K, 4 + 0.25 * np.outer(x, x))
    np.testing.assert_allclose(mean, 3 + x - 4 * z)


def test_every_kind_of_term():
    text = (
        "y ~ 0 + gp(x, by=g, lengthscale=2) + gp(log(z), by=x, lengthscale=0.3, amplitude=0.1)"
        " + gp(x, z, scale='ard', amplitude=3) + (gp(x, lengthscale=1, amplitude=0.7) | h)"
        " + periodic(day, period='week', decay=20, lengthscale=1.5, amplitude=2)"
        " + (1 + x + z | g) + (1 + z || h) + (1 | g:h) + car(g)"
    )
    priors = {f"gp(x)[{level}]_amplitude": size for level, size in zip("abc", (1, 2, 3))}
    priors |= {"gp(x, z)_lengthscale[x]": 4, "gp(x, z)_lengthscale[z]": 0.5, "g:h_sd": 0.4, "noise": 1}
    priors |= {"g_sd[Intercept]": 2, "g_sd[x]": 0.1, "g_sd[z]": 0.5, "h_sd[Intercept]": 1.5, "h_sd[z]": 0.3}
    priors |= {"g_cor[Intercept,x]": -0.5, "g_cor[Intercept,z]": 0.3, "g_cor[x,z]": 0.2}
    priors |= {"car(g)_amplitude": 1.2, "car(g)_rho": 0.8}
    graph = [("a", "b"), ("b", "a"), ("b", "elsewhere")]  # c is an island
    mean, K = prior(bg.formula(text, priors=priors, graphs={"g": graph}))

    code, days, Z = np.arange(N) % 3, 3.0 * np.arange(N), np.c_[np.ones(N), x, z]
    sigma = np.outer([2, 0.1, 0.5], [2, 0.1, 0.5]) * [[1, -0.5, 0.3], [-0.5, 1, 0.2], [0.3, 0.2, 1]]
    W = np.array([[0, 1, 0, 0], [1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]])
    expected = (
        same("g") * (1 + code) ** 2 * rbf(x, 2)
        + 0.01 * np.outer(x, x) * rbf(np.log(z), 0.3)
        + 9 * rbf(x, 4) * rbf(z, 0.5)
        + 0.49 * same("h") * rbf(x, 1)
        + 4 * np.exp(-2 * np.sin(np.pi * np.subtract.outer(days, days) / 7) ** 2 / 1.5**2) * rbf(days, 20)
        + same("g") * (Z @ sigma @ Z.T)
        + same("h") * (2.25 + 0.09 * np.outer(z, z))
        + 0.16 * same("g") * same("h")
        + 1.44 * np.linalg.inv(np.diag([1, 2, 1, 1]) - 0.8 * W)[code][:, code]
    )
    np.testing.assert_allclose(K, expected, rtol=1e-9)
    assert not mean.any()


def test_the_same_with_kernels():
    kernel = kernels.Coefficients(["x", "g"]) + kernels.Group("id", 2.0) * kernels.RBF(3.0, 1.0, columns="x")
    kernel += kernels.Graph([("p", "q")], "id", 1.0, 0.25, by_degree=False)
    table = TABLE[["x", "g"]].assign(id=["p", "q"] * 6)
    _, K = prior(bg.Model(models.gaussian, kernel=kernel, noise=1.0), table)
    _, linear = prior(bg.formula("y ~ x + g + offset(log(z))", noise=1.0))
    pair = np.arange(N) % 2
    expected = 4 * np.equal.outer(pair, pair) * rbf(x, 3) + np.linalg.inv([[1, -0.25], [-0.25, 1]])[pair][:, pair]
    np.testing.assert_allclose(K, linear + (1 - 2.5**2) * y.var() + expected)


@compiled
def _correlations(keys):
    def draw(key):
        effects = Effects(columns=(), labels=tuple("abcd"), intercept=True, correlated=True, name="g")
        sites = handlers.trace(handlers.seed(effects._correlation_root, key)).get_trace().values()
        return [site["value"] for site in sites], sum(site["fn"].log_prob(site["value"]) for site in sites)

    half = HalfStudentT(2.0)
    sds = half.sample(keys[0], (len(keys),))
    return jax.vmap(draw)(keys), sds, half.log_prob(sds)


def test_the_priors_of_group_effects():
    keys = np.random.default_rng(0).integers(2**32, size=(4000, 2), dtype=np.uint32)
    (draws, log_density), sds, sd_density = _correlations(keys)
    np.testing.assert_allclose(log_density, -np.log(32 * np.pi**2 / 27))  # the volume of 4 × 4 correlation matrices
    assert all(stats.kstest((1 + each) / 2, stats.beta(2, 2).cdf).pvalue > 0.001 for each in draws)
    np.testing.assert_allclose(sd_density, np.log(2 * stats.t.pdf(sds, 3, scale=2)))
    assert stats.kstest(sds, lambda s: 2 * stats.t.cdf(s, 3, scale=2) - 1).pvalue > 0.001


def test_correlations_must_make_a_matrix():
    priors = {"g_cor[Intercept,x]": 0.9, "g_cor[Intercept,z]": 0.9, "g_cor[x,z]": -0.9}
    with pytest.raises(bg.InputError, match="not those of a correlation matrix"):
        settle(bg.formula("y ~ (x + z | g)", priors=priors), TABLE)
