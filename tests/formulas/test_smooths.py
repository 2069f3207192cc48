"""`s`, `ti`, `ar1`, the sphere and the month, against SciPy, mgcv, nlme and their own covariances written out."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, signal, stats

import bayesgp as bg
from bayesgp.formulas.steps import step_of

RNG = np.random.default_rng(0)
PLANE = pd.DataFrame(RNG.uniform(-2, 2, (200, 2)), columns=["a", "b"])
PLANE["y"] = PLANE["a"] + np.sin(PLANE["b"]) + 0.3 * RNG.normal(size=200)


def exact(text, table, **options):
    return bg.fit(bg.formula(text, **options), table, bg.Exact())


def assert_covariance(fit, y, K, noise):
    assert bg.evidence(fit).value == pytest.approx(
        stats.multivariate_normal(cov=K + noise**2 * np.eye(len(K))).logpdf(y), abs=1e-5
    )


def series(count, length, rho):
    steps = np.random.default_rng(1).normal(size=(count, length + 100))
    values = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], steps)[:, 100:].ravel()
    table = pd.DataFrame({"t": np.tile(np.arange(length), count), "g": np.repeat(np.arange(count), length)})
    return table.assign(y=values + 0.5 * np.random.default_rng(2).normal(size=len(values)))


def test_s_is_the_cubic_smoothing_spline_and_goes_on_straight():
    table = PLANE.sort_values("b")
    fit = exact("y ~ s(b, amplitude=2)", table, noise=0.5)
    spline = interpolate.make_smoothing_spline(table["b"], table["y"], lam=0.25 * np.std(table["b"]) ** 3 / 4)
    assert fit.predict(table).mean == pytest.approx(spline(table["b"]), abs=1e-3)  # its line has a proper prior
    ahead = fit.predict(pd.DataFrame({"b": [3.0, 4.0, 5.0]})).latent
    assert np.diff(ahead.mean, 2) == pytest.approx(0, abs=1e-8) and np.all(np.diff(ahead.sd) > 0)
    assert list(exact("y ~ s(b)", table).summary().index) == ["s(b)_amplitude", "noise"]


def test_ozone_is_what_mgcv_gives():
    table = bg.datasets.load("la_ozone")
    fit = exact("log(ozone) ~ s(temp) + s(ibh) + s(dpg) + s(humidity) + s(vis)", table)
    assert fit.summary().loc["noise", "estimate"] == pytest.approx(0.394, abs=0.002)
    gam = [1.381, 1.571, 2.369, 2.918, 1.391, 2.717, 3.478, 2.652, 2.351]
    errors, found = (
        np.array([0.102, 0.09, 0.085, 0.068, 0.086, 0.065, 0.111, 0.093, 0.084]),
        fit.predict(table[::38]).latent,
    )
    assert np.all(np.abs(found.mean - gam) < 0.3 * errors) and found.sd == pytest.approx(errors, rel=0.1)


def test_a_spline_for_each_level_has_its_own_level_and_ignores_units():
    table = PLANE.assign(
        g=np.where(PLANE["a"] > 0, "up", "down"), y=np.sign(PLANE["a"]) * (3 + PLANE["y"] - PLANE["a"])
    )
    fit, other = (exact("y ~ s(b, by=g)", each) for each in (table, table.assign(b=5e4 - 1e3 * table["b"])))
    assert np.std(fit.predict(table).mean - np.sign(table["a"]) * (3 + np.sin(table["b"]))) < 0.1
    assert bg.evidence(other).value == pytest.approx(bg.evidence(fit).value, abs=1e-3)


def test_a_growing_series_is_forecast_within_a_tenth():
    table = bg.datasets.load("air_passengers")
    fit = exact("log(passengers) ~ s(date) + periodic(date, period='year') + ar1(date)", table[:120])
    low, middle, high = fit.predict(table[120:], back_transform=True).quantile([0.05, 0.5, 0.95])
    y = table["passengers"][120:]
    assert np.mean(np.abs(middle / y - 1)) < 0.1 and np.mean((low < y) & (y < high)) > 0.8
    assert "a step of 1 (months)" in repr(fit)


def test_ti_is_a_product_of_centred_kernels_and_leaves_the_main_effects_alone():
    centring = np.eye(200) - 1 / 200
    first, second = (
        centring @ bg.kernels.RBF(length, 1.0)(PLANE[name]) @ centring for name, length in (("a", 0.5), ("b", 2.0))
    )
    assert_covariance(
        exact("y ~ 0 + ti(a, b, lengthscale=[0.5, 2], amplitude=3)", PLANE, noise=1.0),
        PLANE["y"],
        9 * first * second,
        1.0,
    )
    plain, both = (exact(text, PLANE).predict(PLANE) for text in ("y ~ gp(a) + gp(b)", "y ~ gp(a) + gp(b) + ti(a, b)"))
    for term in ("gp(a)", "gp(b)"):
        assert both.term(term, centred=True).sd.mean() < 1.1 * plain.term(term, centred=True).sd.mean()


@pytest.mark.parametrize("rho", [0.8, -0.6])
def test_ar1_counts_steps_across_gaps(rho):
    table = series(3, 12, rho).drop([4, 5, 20]).assign(t=lambda rows: 1990 + 5 * rows["t"])
    fit = exact("y ~ 0 + ar1(t, group=g, amplitude=2)", table, noise=0.5, priors={"ar1(t)_rho": rho})
    t, g = table["t"].to_numpy(), table["g"].to_numpy()
    assert_covariance(fit, table["y"], 4 * rho ** (np.abs(t[:, None] - t) // 5) * (g[:, None] == g), 0.5)


def test_ar1_is_what_nlme_gives():
    fit = exact("Reaction ~ Days + ar1(Days, group=Subject)", bg.datasets.load("sleepstudy"))
    assert fit.coefficients().loc["Days", ["mean", "sd"]].tolist() == pytest.approx([10.449, 1.518], rel=0.01)
    assert fit.summary().loc["ar1(Days)_rho", "estimate"] == pytest.approx(np.exp(-1 / 8.0734), abs=0.01)


def test_steps_are_found():
    assert step_of(np.array([0, 2, 4, 6, 11])) == (1.0, True)
    assert step_of(np.round(1990 + np.arange(25) / 12, 4)) == (pytest.approx(1 / 12), True)
    assert step_of(np.cumsum([1.0, np.pi, np.e, 2**0.5]))[1] is False


def test_the_sphere_has_no_date_line():
    lon, lat = RNG.uniform(170, 190, 40), RNG.uniform(-24, -12, 40)
    table = pd.DataFrame({"lon": (lon + 180) % 360 - 180, "lat": lat, "y": np.sin(lon / 3)})
    a, b = np.radians([lon, lat])
    haversine = np.sin((b[:, None] - b) / 2) ** 2 + np.cos(b[:, None]) * np.cos(b) * np.sin((a[:, None] - a) / 2) ** 2
    fit = exact("y ~ 0 + gp(lon, lat, scale='sphere', lengthscale=500, amplitude=1)", table, noise=0.3)
    assert_covariance(fit, table["y"], np.exp(-0.5 * 4 * 6371**2 * haversine / 500**2), 0.3)
    ends = fit.predict(pd.DataFrame({"lon": [179.99, -179.99], "lat": -18})).mean
    assert fit.slope(pd.DataFrame({"lon": [180], "lat": -18}), "lon").mean == pytest.approx(
        np.diff(ends) / 0.02, rel=1e-3
    )
    assert np.ptp(fit.plot_terms().axes[0].get_xlim()) < 25
    plt.close("all")
    with pytest.raises(bg.InputError, match="'lon' is the latitude, and is not between -90 and 90"):
        exact("y ~ gp(lat, lon, scale='sphere')", table)


def test_a_month_is_as_long_as_the_calendar_says():
    days = pd.Series(pd.date_range("2023-12-20", periods=90))
    table, place = pd.DataFrame({"day": days, "y": RNG.normal(size=90)}), (days.dt.day - 1) / days.dt.days_in_month
    fit = exact("y ~ 0 + periodic(day, period='month', lengthscale=0.7, amplitude=1)", table, noise=1.0)
    assert_covariance(fit, table["y"], bg.kernels.Periodic(0.7, 1.0, period=1.0)(place), 1.0)
    (ax,) = fit.plot_terms().axes
    ax.figure.canvas.draw()
    assert "day 15" in [label.get_text() for label in ax.get_xticklabels()]
    plt.close("all")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("text", "shape", "words"),
    [
        ("y ~ s(a) + s(b) + ti(a, b)", (1, 1500), "fixed basis"),
        ("y ~ a + ar1(t)", (1, 1500), "state space"),
        ("y ~ ar1(t, group=g)", (100, 15), "block diagonal"),
        ("y ~ ar1(t, group=g)", (10, 150), "Vecchia"),
        ("y ~ gp(a, b, scale='sphere')", (1, 1500), "fixed basis"),
    ],
)
def test_a_cheap_representation_gives_the_dense_fit_and_is_saved(text, shape, words, tmp_path):
    table, rng = series(*shape, -0.6), np.random.default_rng(3)
    table["a"], table["b"] = rng.uniform(-2, 2, (2, len(table)))
    table["y"] += np.sin(table["a"]) * (1 + table["b"] / 2) * ("ar1" not in text)
    fit = exact(text, table)
    assert words in list(fit.info["representation"].values())[-1]
    values = fit.summary()["estimate"].to_dict()
    dense = exact(text, table, priors=values, approx=bg.Dense())
    assert bg.evidence(fit).value == pytest.approx(bg.evidence(dense).value, abs=0.05)
    fit.save(tmp_path / "fit.nc")
    found, expected = (each.predict(table[::50]).latent for each in (bg.load(tmp_path / "fit.nc"), dense))
    assert np.all(np.abs([found.mean - expected.mean, found.sd - expected.sd]) < 0.02 * expected.sd)
    assert all(ax.has_data() for ax in fit.plot_terms().axes)
    plt.close("all")


@pytest.mark.parametrize(
    ("text", "pointer"),
    [
        ("Surv(time, status == 2) ~ x", "models.cox, event="),
        ("cbind(s, n - s) ~ x", "models.binomial, trials="),
        ("y | weights(w) ~ x", "weights='w'"),
        ("y ~ te(a, b)", r"ti\(x, z\)"),
        ("y ~ s(a, b)", r"ti\(x, z\)"),
        ("y ~ s(a, k=20)", "needs no basis"),
        ("y ~ poly(x, 2)", r"x \+ x:x"),
        ("y ~ scale(x)", "write the column itself"),
        ("y ~ ar1(0 + t | g)", "group=subject"),
    ],
)
def test_a_habit_from_r_gets_a_pointer(text, pointer):
    with pytest.raises(bg.InputError, match=pointer):
        bg.formula(text)


def test_a_gp_on_a_category_makes_any_two_levels_equally_alike():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=20), "f": rng.choice(list("abc"), 20), "y": rng.normal(size=20)})
    priors = {"k_lengthscale": 0.7, "k_amplitude": 1.3, "k[f]_lengthscale": 1.5, "noise": 0.4}
    fit = bg.fit(bg.formula("y ~ 0 + gp(x, f, name='k')", priors=priors), table, bg.Exact())
    x, f = table.x.to_numpy(), table.f.to_numpy()
    K = 1.3**2 * np.exp(-0.5 * ((x - x[:, None]) / 0.7) ** 2 - (f != f[:, None]) / 1.5**2)
    assert bg.evidence(fit).value == pytest.approx(stats.multivariate_normal.logpdf(table.y, cov=K + 0.16 * np.eye(20)))
