"""Programs whose several latent sites add up to terms, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpyro.infer import Predictive
from scipy import stats

import bayesgp as bg
from bayesgp import kernels, models
from tests.program.by_hand import rbf, regression, slow

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
N, GROUPS, DAYS, NOISE = 24, 5, np.arange(6.0), 0.4
rng = np.random.default_rng(0)
ROWS = np.c_[
    rng.uniform(0, 4, N + 4), rng.normal(size=N + 4), rng.integers(GROUPS, size=(N + 4, 2)), np.arange(N + 4) % 6
]
X, NEW, Y = ROWS[:N], ROWS[N:], rng.normal(size=N)
x, z, a, b, day = ROWS.T
SAME, BASIS = np.equal.outer(a, a), np.linspace(0, 4, 12)
ROOT = np.array([[0.8, 0.0], [0.3, 0.4]])


def gp(name, inputs, kernel=None, **options):
    return numpyro.sample(name, bg.GaussianProcess(kernel or kernels.RBF(1.0, 1.0), inputs, **options))


def in_plate(name, size, prior):
    with numpyro.plate(f"{name}s", size):
        return numpyro.sample(name, prior)


def codes(X, j):
    return X[:, j].astype(int)


def distinct(X):
    values, place = jnp.unique(X[:, 4], size=6, return_inverse=True)
    return gp("distinct", values)[place]


def slopes(X):
    effects = in_plate("slopes", GROUPS, dist.MultivariateNormal(jnp.zeros(2), scale_tril=jnp.asarray(ROOT)))
    return jnp.sum(effects[codes(X, 2)] * jnp.c_[jnp.ones(len(X)), X[:, 1]], axis=1)


def rivals(X):
    skill = numpyro.sample("rivals", dist.Normal(0.0, 0.7), sample_shape=(GROUPS,))
    return skill[codes(X, 2)] - skill[codes(X, 3)]


def mixed(X):
    both = gp("mixed", X[:, 0], outputs=2)
    return both[:, 0] - X[:, 1] * both[:, 1]


def interpolated(X):
    values, left = gp("grid", DAYS), codes(X, 0)
    return values[left] + (X[:, 0] - left) * (values[left + 1] - values[left])


def outer(design):
    return design @ design.T


INTERPOLATION = np.stack([np.interp(x, DAYS, unit) for unit in np.eye(6)], axis=1)
PIECES = {  # a part of the location as a program writes it, and its covariance at all the ROWS
    "curve": (lambda X: gp("curve", X[:, 0]), rbf(x, x)),
    "varying": (lambda X: X[:, 1] * gp("varying", X[:, 0] / 2), np.outer(z, z) * rbf(x / 2, x / 2)),
    "groups": (lambda X: 0.6 * in_plate("groups", GROUPS, dist.Normal())[codes(X, 2)], 0.36 * SAME),
    "rows": (lambda X: in_plate("rows", len(X), dist.Normal(0.0, 0.5)) / 2, 0.0625 * np.eye(N + 4)),
    "days": (lambda X: gp("days", DAYS)[jnp.searchsorted(DAYS, X[:, 4])], rbf(day, day)),
    "distinct": (distinct, rbf(day, day)),
    "chosen": (lambda X: jnp.where(X[:, 1] > 0, gp("chosen", X[:, 0]), 0.0), np.outer(z > 0, z > 0) * rbf(x, x)),
    "slopes": (slopes, SAME * outer(np.c_[np.ones(N + 4), z] @ ROOT)),
    "rivals": (rivals, 0.49 * outer(np.eye(GROUPS)[a.astype(int)] - np.eye(GROUPS)[b.astype(int)])),
    "mixed": (mixed, (1 + np.outer(z, z)) * rbf(x, x)),
    "copies": (
        lambda X: in_plate("copies", GROUPS, bg.GaussianProcess(kernels.RBF(1.0, 1.0), DAYS))[codes(X, 2), codes(X, 4)],
        SAME * rbf(day, day),
    ),
    "grid": (interpolated, INTERPOLATION @ rbf(DAYS, DAYS) @ INTERPOLATION.T),
    "basis": (
        lambda X: jnp.cos(X[:, :1] - BASIS) @ in_plate("basis", 12, dist.Normal(0.0, 0.3)),
        0.09 * outer(np.cos(x[:, None] - BASIS)),
    ),
}


def summed(names):
    def program(X, y=None):
        numpyro.sample("y", dist.Normal(1.5 + sum(PIECES[name][0](X) for name in names), NOISE), obs=y)

    return program


def check_sum(names):
    K = sum(PIECES[name][1] for name in names)
    noisy = K[:N, :N] + NOISE**2 * np.eye(N)
    fit = bg.fit(summed(names), X, Y, bg.Exact())
    assert bg.evidence(fit).value == pytest.approx(
        stats.multivariate_normal(np.full(N, 1.5), noisy).logpdf(Y), abs=1e-6
    )
    assert fit.terms == ("mean", *names)
    new = fit.predict(NEW)
    for found, own, mean in [(new.latent, K, 1.5), *((new.term(name), PIECES[name][1], 0.0) for name in names)]:
        weights = np.linalg.solve(noisy, own[:N, N:])
        np.testing.assert_allclose(found.mean, mean + (Y - 1.5) @ weights, atol=1e-6)
        np.testing.assert_allclose(found.sd**2, np.diag(own[N:, N:] - own[N:, :N] @ weights), atol=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "names",
    [
        list(PIECES)[:7],
        list(PIECES)[7:],
        *(slow([name]) for name in list(PIECES)[2:] if name not in ("chosen", "mixed")),
    ],
    ids="+".join,
)
def test_a_sum_of_sites_has_the_closed_form(names):
    check_sum(names)


@pytest.mark.slow
@settings(max_examples=15, phases=[Phase.generate])
@given(st.lists(st.sampled_from(list(PIECES)), min_size=2, max_size=4, unique=True))
def test_any_sum_of_sites_has_the_closed_form(names):
    check_sum(names)


def three_sites(X, y=None):
    f = gp("f", X[:, 0], kernels.RBF(dist.LogNormal(0.0, 0.5), dist.LogNormal(0.0, 0.5)), mean=dist.Normal(0.0, 1.0))
    g = gp("g", X[:, 0], kernels.Matern52(dist.LogNormal(0.5, 0.5), 0.5))
    u = in_plate("u", GROUPS, dist.Normal(0.0, numpyro.sample("sd", dist.HalfNormal(1.0))))
    mu = numpyro.deterministic("mu", f + X[:, 1] * g + u[codes(X, 2)])
    numpyro.sample("y", dist.Normal(mu, numpyro.sample("noise", dist.HalfNormal(1.0))), obs=y)


def by_hand():
    kernel = kernels.RBF(dist.LogNormal(0.0, 0.5), dist.LogNormal(0.0, 0.5), columns="x")
    kernel += kernels.Matern52(dist.LogNormal(0.5, 0.5), 0.5, columns="x") * kernels.Linear(1.0, columns="z")
    kernel += kernels.Group("g", amplitude=dist.HalfNormal(1.0), name="u")
    return bg.Model(models.gaussian, kernel=kernel, mean=dist.Normal(0.0, 1.0), noise=dist.HalfNormal(1.0))


TABLE, NEW_TABLE = (pd.DataFrame(rows[:, :3], columns=["x", "z", "g"]) for rows in (X, NEW))
SIGNAL = np.sin(2 * TABLE.x) + TABLE.z + 0.5 * TABLE.g + 0.3 * Y


@pytest.fixture(scope="module")
def fit():
    return bg.fit(three_sites, TABLE, SIGNAL, bg.Exact())


def test_learnt_sites_are_the_kernel_written_by_hand(fit):
    other, new = bg.fit(by_hand(), TABLE, SIGNAL, bg.Exact()), NEW_TABLE.assign(g=[0, 1, 4, 9])
    assert fit.terms == ("f", "g", "u")
    assert bg.evidence(fit).value == pytest.approx(bg.evidence(other).value, abs=1e-3)
    assert bg.loo(fit).elpd == pytest.approx(bg.loo(other).elpd, abs=1e-2)
    for without in ((), "g"):
        found, expected = (each.predict(new, without=without) for each in (fit, other))
        np.testing.assert_allclose([found.mean, found.sd], [expected.mean, expected.sd], atol=2e-3)
    np.testing.assert_allclose(fit.group_effects("g"), other.group_effects("g"), atol=2e-3)
    np.testing.assert_allclose(sum(fit.predict(new).term(name).mean for name in fit.terms), fit.predict(new).mean)


@pytest.mark.thorough
def test_draws_plots_and_saved_fits_have_the_sites(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc", three_sites)
    np.testing.assert_allclose(loaded.predict(NEW_TABLE).term("g").sd, fit.predict(NEW_TABLE).term("g").sd)
    assert [ax.get_title() for ax in loaded.plot_terms().axes] == ["f", "g", "u"]
    draws = {name: values.values[0] for name, values in fit.to_arviz(predictive=False).posterior.items()}
    np.testing.assert_allclose(draws["mu"], draws["f"] + X[:, 1] * draws["g"] + draws["u"][:, codes(X, 2)], atol=1e-9)
    np.testing.assert_allclose(draws["mu"], draws["t"], atol=1e-3)
    levels = TABLE[:GROUPS].assign(g=range(GROUPS))
    for name, exact in [("f", fit.predict(TABLE)), ("g", fit.predict(TABLE.assign(z=1.0))), ("u", fit.predict(levels))]:
        scores = (draws[name] - exact.term(name).mean) / exact.term(name).sd
        assert np.abs(scores.mean(axis=0)).max() < 4.5 / np.sqrt(1000) > np.abs(scores.std(axis=0) - 1).max()


def test_later_gps_have_the_same_names_under_numpyro(fit):
    with jax.enable_x64(True):
        shapes = jax.eval_shape(lambda X: Predictive(three_sites, num_samples=1)(jax.random.key(0), X), X)
    names = ["lengthscale", "amplitude", "mean", "gp2_lengthscale", "sd", "noise"]
    assert list(fit.state.program.layout.slices) == names and set(names) < set(shapes)


COUNTS = np.random.default_rng(2).poisson(np.exp(1.5 + np.sin(X[:, 0]) + 0.5 * Y))


def non_centred(X, y=None):
    t, s = gp("t", X, mean=1.5), numpyro.sample("s", dist.HalfNormal(1.0))
    with numpyro.plate("rows", len(X)):
        numpyro.sample("y", dist.Poisson(jnp.exp(t + s * numpyro.sample("e", dist.Normal(0, 1)))), obs=y)


def centred(X, y=None):
    t, s = gp("t", X, mean=1.5), numpyro.sample("s", dist.HalfNormal(1.0))
    with numpyro.plate("rows", len(X)):
        numpyro.sample("y", dist.Poisson(jnp.exp(numpyro.sample("e", dist.Normal(t, s)))), obs=y)


@pytest.mark.parametrize(
    ("program", "method"),
    [
        (non_centred, bg.Laplace()),
        slow(centred, bg.Laplace()),
        *(slow(centred, each) for each in (bg.EP(), bg.Variational(), bg.MAP())),
    ],
)
def test_an_effect_for_each_row_is_white_noise(program, method):
    white = bg.Model(models.poisson, kernel=kernels.RBF(1.0, 1.0) + kernels.White(dist.HalfNormal(1.0)), mean=1.5)
    found, expected = (bg.fit(each, X[:, 0], COUNTS, method) for each in (program, white))
    assert found.summary()["estimate"]["s"] == pytest.approx(expected.summary()["estimate"].iloc[0], rel=2e-3)
    np.testing.assert_allclose(found.predict(NEW[:, 0]).latent.mean, expected.predict(NEW[:, 0]).latent.mean, atol=2e-3)
    if not isinstance(method, bg.MAP):
        assert bg.evidence(found).value == pytest.approx(bg.evidence(expected).value, abs=2e-3)


def changing_spread(X, y=None):
    log_sd = gp("log_sd", X, kernels.RBF(2.0, 0.4), mean=-0.5)
    numpyro.sample("y", dist.Normal(gp("f", X), jnp.exp(log_sd)), obs=y)


def as_outputs(X, y=None):
    t = gp("t", X, [kernels.RBF(1.0, 1.0), kernels.RBF(2.0, 0.4)], mean=[0.0, -0.5])
    numpyro.sample("y", dist.Normal(t[:, 0], jnp.exp(t[:, 1])), obs=y)


@pytest.mark.thorough
def test_a_gp_for_the_scale_is_a_second_output():
    found, expected = (bg.fit(each, X[:, 0], Y, bg.Laplace()) for each in (changing_spread, as_outputs))
    assert found.terms == ("f", "log_sd")
    assert bg.evidence(found).value == pytest.approx(bg.evidence(expected).value, abs=1e-6)
    np.testing.assert_allclose(
        found.predict(x[N:]).term("log_sd").mean, expected.predict(x[N:]).latent.mean[:, 1], atol=1e-6
    )


@pytest.mark.thorough
def test_left_out_amplitudes_follow_the_units_of_y_and_of_a_coefficient():
    def program(X, y=None, unit=1.0):
        f, g = gp("f", X[:, 0], kernels.RBF()), gp("g", X[:, 0], kernels.RBF())
        numpyro.sample("y", dist.Normal(f + X[:, 1] * g, 0.3 * unit), obs=y)

    scales = np.array([1.0, 50.0, 1.0])
    plain = bg.fit(program, TABLE, SIGNAL, bg.Exact()).predict(NEW_TABLE)
    scaled = bg.fit(bg.Model(program, unit=1e3), TABLE * scales, 1e3 * SIGNAL, bg.Exact()).predict(NEW_TABLE * scales)
    np.testing.assert_allclose([scaled.mean, scaled.sd], [1e3 * plain.mean, 1e3 * plain.sd], rtol=1e-3)


def test_a_gp_on_distinct_values_predicts_between_them_though_none_repeats():
    def program(X, y=None):
        numpyro.sample("y", dist.Normal(gp("f", DAYS)[jnp.searchsorted(DAYS, X)], NOISE), obs=y)

    new, (_, mean, _) = np.array([0.5, 7.0]), regression(np.array([0.5, 7.0]), noise=NOISE, x=DAYS, y=Y[:6])
    np.testing.assert_allclose(bg.fit(program, DAYS, Y[:6], bg.Exact()).predict(new).mean, mean, atol=1e-6)


def test_a_formula_keeps_its_terms_beside_another_site():
    def program(X, y=None, kernel=None, mean=None):
        t = numpyro.sample("t", bg.GaussianProcess(kernel, X, mean))
        numpyro.sample("y", dist.Normal(t + in_plate("e", len(X), dist.Normal(0.0, 0.3)), 0.4), obs=y)

    fit = bg.fit(bg.formula("y ~ z + gp(x) + (1 | g)", program), TABLE.assign(y=SIGNAL), bg.Exact())
    assert fit.terms == ("Intercept", "z", "gp(x)", "1 | g", "e")


def test_an_index_beyond_a_site_is_refused():
    with pytest.raises(bg.InputError, match="site 'groups' lies beyond its shape"):
        bg.fit(summed(["curve", "groups"]), X + np.eye(5)[2], Y, bg.Exact())


@pytest.mark.thorough
def test_loadings_are_hyperparameters():
    def program(X, y=None):
        loading = numpyro.sample("loading", dist.Normal(1.0, 0.3).expand([GROUPS]))
        numpyro.sample("y", dist.Normal(loading[codes(X, 2)] * gp("f", X[:, 0]), NOISE), obs=y)

    fit = bg.fit(program, X, Y, bg.Exact())
    assert np.isfinite(fit.predict(NEW).mean).all()
    loading = fit.summary()["estimate"].iloc[:GROUPS].to_numpy()[codes(X, 2)]
    K = np.outer(loading, loading) * rbf(x[:N], x[:N]) + NOISE**2 * np.eye(N)
    assert bg.evidence(fit).value == pytest.approx(stats.multivariate_normal(cov=K).logpdf(Y), abs=1e-6)


@pytest.mark.slow
def test_crossed_plates_of_many_levels_are_solved_sparsely():
    def program(X, y=None):
        first, second = (
            in_plate(name, 1500, dist.Normal(0.0, numpyro.sample(f"{name}_sd", dist.HalfNormal(1.0)))) for name in "ab"
        )
        numpyro.sample("y", dist.Normal(first[codes(X, 0)] + second[codes(X, 1)], 0.5), obs=y)

    rng = np.random.default_rng(1)
    levels = rng.integers(1500, size=(12_000, 2))
    y = rng.normal(0, 1.0, 1500)[levels[:, 0]] + rng.normal(0, 0.5, 1500)[levels[:, 1]] + rng.normal(0, 0.5, 12_000)
    fit = bg.fit(program, levels, y, bg.Exact())
    assert all("sparse" in words for words in fit.info["representation"].values())
    np.testing.assert_allclose(fit.summary()["estimate"][["a_sd", "b_sd"]], [1.0, 0.5], rtol=0.08)


@pytest.mark.thorough
def test_slopes_with_a_learnt_correlation_are_exact_on_many_rows():
    def program(X, y=None):
        root = numpyro.sample("root", dist.LKJCholesky(2, 2.0))
        effects = (root @ numpyro.sample("z", dist.Normal().expand([2, 40]))).T[codes(X, 0)]
        numpyro.sample("y", dist.Normal(effects[:, 0] + X[:, 1] * effects[:, 1], NOISE), obs=y)

    rng = np.random.default_rng(3)
    group, slope = rng.integers(40, size=600), rng.normal(size=600)
    design = np.c_[np.ones(600), slope]
    y = np.sum(rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 40)[group] * design, axis=1) + rng.normal(
        0, NOISE, 600
    )
    fit = bg.fit(program, np.c_[group, slope], y, bg.Exact())
    root = fit.summary()["estimate"].iloc[:4].to_numpy().reshape(2, 2)
    K = np.equal.outer(group, group) * outer(design @ root) + NOISE**2 * np.eye(600)
    assert bg.evidence(fit).value == pytest.approx(stats.multivariate_normal(cov=K).logpdf(y), abs=1e-5)
    assert root[1, 0] == pytest.approx(0.7, abs=0.25)
