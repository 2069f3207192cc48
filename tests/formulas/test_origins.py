"""Default priors ignore each column's origin and unit, and a prior that matters is shown and pointed out."""

import itertools

import arviz_stats
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesgp as bg
from bayesgp.formulas import settle
from bayesgp.kernels.base import Context, labels
from bayesgp.priors import Record, recording
from bayesgp.utilities.runtime import float64
from tests.formulas.test_against_r import columns_of

pytestmark = pytest.mark.filterwarnings("error::bayesgp.ConvergenceWarning")
PRODUCTS = [":".join(each) for size in (1, 2, 3) for each in itertools.combinations("xzfl", size)] + ["x:x", "x:x:f"]
WHOLE = ["x * z", "x * f", "f / z", "x * z * l", "(x + x:x) * l", "f * l", "f:l / x", "x + x:x + x:x:x"]
formulas = st.builds(
    lambda level, terms: " + ".join([level, *terms]),
    st.sampled_from(["1", "1", "0 + f", "0"]),
    st.lists(st.sampled_from(PRODUCTS + 3 * WHOLE), min_size=1, max_size=3, unique=True),
)
origins, units = st.sampled_from([0.0, 37.0, -170.0, 2015.0]), st.sampled_from([1.0, 1e-4, -12.0, 1e6])


def table_of(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    columns = {
        "x": x,
        "z": 0.5 * x + rng.exponential(size=n),
        "f": rng.choice(list("abc"), n),
        "l": rng.random(n) < 0.4,
    }
    return pd.DataFrame(columns | {"y": rng.normal(size=n)})


@float64
def prior_of(text, table):
    """The prior mean and covariance of t at the training rows, which settle every fitted value."""
    model, inputs = settle(bg.formula(f"y ~ {text}"), table)
    X, kernel = inputs.encode(table), model.options["kernel"]
    with recording(Record(inputs.names, inputs.owners)):
        kernel = kernel.resolve(Context(X, (), 1.0, labels([kernel]), 3.0))
    return np.asarray(kernel.mean(X)), np.asarray(kernel.matrix(X))


def spans(first, second):
    """Whether the columns of the first lie in the span of the second's."""
    first, second = (each.to_numpy() / np.linalg.norm(each, axis=0) for each in (first, second))
    return np.allclose(second @ np.linalg.lstsq(second, first)[0], first, atol=1e-9)


@pytest.mark.thorough
@settings(max_examples=40)
@given(formulas, st.integers(0, 1000), st.tuples(origins, origins), st.tuples(units, units))
def test_the_prior_is_the_same_wherever_the_model_is(text, seed, origin, unit):
    table = table_of(60, seed)
    moved = table.copy()
    for name, shift, scale in zip("xz", origin, unit):
        stays = spans(columns_of(text, table.assign(**{name: table[name] + 1})), columns_of(text, table))
        moved[name] = scale * (table[name] + shift * stays)
    for found, expected in zip(prior_of(text, moved), prior_of(text, table)):
        np.testing.assert_allclose(found, expected, atol=1e-4 * max(1, np.abs(expected).max()))


@settings(max_examples=4)
@given(formulas, st.integers(0, 1000), origins, units)
def test_with_many_rows_the_coefficients_are_those_of_least_squares(text, seed, origin, unit):
    table, rng = table_of(2000, seed), np.random.default_rng(seed)
    table["z"] = unit * (table["z"] + origin)
    Z = columns_of(text, table)
    Q, R = np.linalg.qr(Z)
    table["y"] += Q @ rng.normal(0, 15, len(R))
    fit = bg.fit(bg.formula(f"y ~ {text}", noise=1.0), table, bg.Exact())
    found, errors = fit.coefficients().loc[Z.columns], np.linalg.norm(np.linalg.inv(R), axis=1)
    np.testing.assert_array_less(np.abs(found["mean"] - np.linalg.solve(R, Q.T @ table["y"])), 0.05 * errors)
    np.testing.assert_allclose(found["sd"], errors, rtol=0.01)


def trial(origin):
    rng = np.random.default_rng(0)
    year, treated = np.tile(np.arange(10) - 4.5, 20), np.repeat([0, 1], 100)
    y = 10 + 0.1 * year + 0.3 * treated * year + rng.normal(0, 1, 200)
    return pd.DataFrame({"year": year + origin, "arm": np.where(treated, "treated", "control"), "y": y})


@pytest.fixture(scope="module")
def by_year():
    return bg.fit(bg.formula("y ~ year * arm"), trial(2014.5), bg.Exact())


def test_an_interaction_with_a_calendar_year(by_year):
    assert by_year.coefficients().loc["year:arm[treated]", ["mean", "sd"]].tolist() == pytest.approx(
        [0.239, 0.047], abs=1e-3
    )
    centred = bg.fit(bg.formula("y ~ year * arm"), trial(0.0), bg.Exact())
    np.testing.assert_allclose(by_year.predict(trial(2014.5)).sd, centred.predict(trial(0.0)).sd, rtol=1e-6)
    assert bg.evidence(by_year).value == pytest.approx(bg.evidence(centred).value, abs=1e-6)


def test_terms_and_slopes_are_those_of_the_reported_coefficients(by_year):
    table, beta = trial(2014.5), by_year.coefficients()["mean"]
    Z, prediction = columns_of("year * arm", table), by_year.predict(table)
    for term, name in zip(by_year.terms, beta.index):
        np.testing.assert_allclose(prediction.term(term).mean, beta[name] * Z[name], atol=1e-5)
        centred = prediction.term(term, centred=True).mean
        np.testing.assert_allclose(centred, beta[name] * (Z[name] - Z[name].mean()), atol=1e-5)
    np.testing.assert_allclose(by_year.slope(table, "year", terms="year").mean, beta["year"], rtol=1e-5)
    slopes = beta["year"] + beta["year:arm[treated]"] * Z["arm[treated]"]
    np.testing.assert_allclose(by_year.slope(table, "year").mean, slopes, rtol=1e-5)


def test_the_printed_fit_shows_each_prior(by_year):
    table = trial(2014.5)
    spread = 2.5 * table.y.std(ddof=0) / table.year.std(ddof=0)
    lines = {line.split()[0]: line for line in repr(by_year).splitlines() if line.strip()}
    assert lines["year"].endswith(f"Normal(0, {spread:.3g}), at the columns' means")
    assert lines["year:arm[treated]"].endswith(f"Normal(0, {2 * spread:.3g})")


def test_a_given_prior_is_on_the_reported_coefficient():
    fit = bg.fit(
        bg.formula("y ~ year * arm", priors={"arm[treated]": dist.Normal(5.0, 1e-3)}), trial(2014.5), bg.Exact()
    )
    assert fit.coefficients().loc["arm[treated]", ["mean", "sd"]].tolist() == pytest.approx([5.0, 1e-3], rel=1e-3)


def test_a_product_that_rounding_swamps_is_refused():
    with pytest.raises(bg.InputError, match="'year:year:year' lie so far from 0"):
        bg.fit(bg.formula("y ~ year + year:year + year:year:year"), trial(1e6), bg.Exact())


def test_group_slopes_on_raw_years_are_those_on_centred_years():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(20), 10)
    table = trial(0.0).assign(g=group)
    table["y"] += rng.normal(0, 1, 20)[group] + rng.normal(0, 0.3, 20)[group] * table.year
    model = bg.formula("y ~ year + (1 + year | g)")
    raw, centred = (bg.fit(model, table.assign(year=table.year + origin), bg.Exact()) for origin in (2014.5, 0.0))
    sites = ["g_sd[Intercept at mean]", "g_sd[year]", "g_cor[Intercept at mean,year]"]
    level, slope, correlation = raw.summary().loc[sites, "estimate"]
    assert [level, slope, correlation] == pytest.approx(centred.summary().loc[sites, "estimate"].tolist(), abs=1e-4)
    at_zero = np.sqrt(level**2 - 2 * 2014.5 * correlation * level * slope + (2014.5 * slope) ** 2)
    assert raw.summary().loc["g_sd[Intercept]", "estimate"] == pytest.approx(at_zero)
    assert centred.summary().loc["g_sd[Intercept]", "estimate"] == pytest.approx(level, abs=1e-4)

    table, estimates = table.assign(year=table.year + 2014.5), raw.summary()["estimate"].to_dict()
    fixed = bg.fit(bg.formula("y ~ year + (1 + year | g)", priors=estimates), table, bg.Exact())
    np.testing.assert_allclose(fixed.predict(table).mean, raw.predict(table).mean, atol=1e-6)
    with pytest.raises(bg.InputError, match="give only one"):
        bg.fit(bg.formula("y ~ year + (1 + year | g)", priors=estimates | {"g_sd[Intercept]": 1.0}), table, bg.Exact())


LINE = table_of(50, 0).assign(y=lambda table: table.x + table.y)
SLOPE, ERROR = stats.linregress(LINE.x, LINE.y).slope, 1 / np.sqrt(50 * LINE.x.var(ddof=0))


@pytest.mark.parametrize("method", [bg.Exact(), bg.MAP(), bg.NUTS()], ids=["Exact", "MAP", "NUTS"])
def test_a_normal_prior_that_moves_an_estimate_is_pointed_out(method):
    def fit(sd):
        return bg.fit(bg.formula("y ~ x", priors={"x": dist.Normal(0.0, sd)}, noise=1.0), LINE, method)

    with pytest.warns(bg.ConvergenceWarning, match="prior of 'x' moves its estimate"):
        (doubt,) = fit(0.1).diagnostics.doubts
    shrinkage = ERROR**2 / (ERROR**2 + 0.1**2)
    assert doubt.figures["standard_errors"] == pytest.approx(shrinkage * SLOPE / ERROR, rel=1e-3)
    assert not fit(1.0).diagnostics.doubts


def test_any_other_prior_that_does_so_is_pointed_out():
    def fit(high):
        return bg.fit(bg.formula("y ~ x", priors={"x": dist.Uniform(-1.0, high)}, noise=1.0), LINE, bg.Exact())

    with pytest.warns(bg.ConvergenceWarning, match="prior of 'x' moves its estimate"):
        narrow = fit(0.5)
    distance = (SLOPE - narrow.coefficients().loc["x", "mean"]) / ERROR
    assert narrow.diagnostics.doubts[0].figures["standard_errors"] == pytest.approx(distance, rel=0.01)
    assert fit(5.0).coefficients().loc["x", "sd"] == pytest.approx(ERROR, rel=0.03)


def test_sensitivity_widens_the_priors_of_coefficients():
    def evidence(factor):
        x, spread = LINE.x.to_numpy() - LINE.x.mean(), 2.5 * LINE.y.std(ddof=0)
        covariance = factor**2 * (spread**2 + np.outer(x, x)) + np.eye(50)
        return stats.multivariate_normal(np.full(50, LINE.y.mean()), covariance).logpdf(LINE.y)

    fit = bg.fit(bg.formula("y ~ x", priors={"x": dist.Normal(0.0, 1.0)}, noise=1.0), LINE, bg.Exact())
    found = bg.compare({"line": fit}).sensitivity(10).loc["line"]
    assert [found["evidence"], found["evidence_change"]] == pytest.approx([evidence(10), evidence(10) - evidence(1)])


def test_arviz_has_the_log_prior_of_each_coefficient():
    with pytest.warns(bg.ConvergenceWarning, match="prior of 'x'"):
        tree = bg.fit(bg.formula("y ~ x", priors={"x": dist.Normal(0.0, 0.1)}, noise=1.0), LINE).to_arviz()
    draws, logs = (tree[group]["coefficients"].sel(coefficient="x") for group in ("posterior", "log_prior"))
    np.testing.assert_allclose(logs, stats.norm(0, 0.1).logpdf(draws), atol=0.01)
    assert arviz_stats.psense_summary(tree, var_names=["coefficients"]).loc["coefficients[x]", "prior"] > 0.2
