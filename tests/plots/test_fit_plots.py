import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.plots.style import plain

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
rng = np.random.default_rng(0)
N = 32
FRAME = pd.DataFrame(
    {
        "idle": rng.normal(size=N),
        "$\\curved{$": rng.uniform(-3, 3, N),
        "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=N), "D"),
        "_site": rng.choice(["a", "b", "c"], N),
        "flat": 7.0,
    }
)
CURVED = FRAME.columns[1]
Y = pd.Series(np.sin(2 * FRAME[CURVED]) + 0.1 * rng.normal(size=N), name="$y^$")
ARD = bg.Model(models.gaussian, kernel=kernels.RBF(ard=True))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def wide():
    return bg.fit(ARD, FRAME, Y, bg.Exact())


def test_a_band_is_the_predictive_interval():
    model = bg.Model(models.huber, kernel=kernels.RBF(1.0, 1.0), noise=0.2)
    fit = bg.fit(model, FRAME[CURVED], Y, bg.Laplace())
    given = plt.subplots()[1]
    assert fit.plot(given) is given
    x, mean = given.lines[0].get_data()
    np.testing.assert_allclose(mean, fit.predict(x).mean)
    outline = given.collections[0].get_paths()[0].vertices
    ends = np.transpose([np.unique(outline[outline[:, 0] == each, 1]) for each in x[::16]])
    np.testing.assert_allclose(ends, fit.predict(x[::16]).quantile([0.05, 0.95]), atol=0.005)
    given.figure.canvas.draw()  # fails if the names are read as formulas


def test_a_map_shows_the_prediction_at_its_own_coordinates(wide):
    mesh = wide.plot(columns=[CURVED, "idle"]).collections[0]
    across, up = mesh.get_coordinates().reshape(-1, 2).T
    grid = pd.DataFrame({CURVED: across, "idle": up, "when": FRAME["when"].median(), "flat": 7.0})
    expected = wide.predict(grid.assign(_site=FRAME["_site"].mode()[0])).mean
    np.testing.assert_allclose(mesh.get_array().ravel(), expected, atol=1e-8)


def test_dates_are_drawn_as_dates(wide):
    ax = wide.plot(columns="when")
    ax.figure.canvas.draw()
    assert "2021" in [label.get_text() for label in ax.get_xticklabels()]


def test_many_columns_are_drawn_row_by_row(wide):
    np.testing.assert_allclose(wide.plot().collections[1].get_offsets(), np.c_[wide.predict(FRAME).mean, Y])
    np.testing.assert_array_equal(wide.state.inputs.encode(wide.state.decode(wide.state.encoded)), wide.state.encoded)


@pytest.mark.parametrize(
    ("columns", "message"),
    [("idl", "Did you mean 'idle'"), ("_site", "category"), ("flat", "constant"), ([0, 1, 2], "two"), ([0, 0], "two")],
)
def test_bad_columns(wide, columns, message):
    with pytest.raises(bg.InputError, match=message):
        wide.plot(columns=columns)


def test_relevance_ranks_inputs_whatever_their_units(wide):
    table = wide.relevance()
    assert isinstance(table, pd.DataFrame) and list(table.columns) == ["relevance", "lengthscale"]
    assert table.index[0] == CURVED and table.index[-1] == "flat" and table.loc["flat", "relevance"] == 0
    expected = FRAME[CURVED].std(ddof=0) / wide.summary().loc[f"lengthscale[{CURVED}]", "estimate"]
    assert table.loc[CURVED, "relevance"] == pytest.approx(expected)
    moved = FRAME.assign(**{CURVED: 1e5 * FRAME[CURVED] + 1e9, "idle": 1e-4 * FRAME["idle"]})
    pd.testing.assert_series_equal(
        bg.fit(ARD, moved, Y, bg.Exact()).relevance()["relevance"], table["relevance"], rtol=1e-3
    )
    table.plot().figure.canvas.draw()


def test_relevance_has_the_posterior_interval():
    fit = bg.fit(ARD, FRAME, Y, bg.NUTS(chains=1, warmup=50, draws=400))
    draws = (
        FRAME["idle"].std(ddof=0) / fit.to_arviz(predictive=False).posterior["lengthscale"].sel(column="idle").values
    )
    for column, level in {"5%": 0.05, "relevance": 0.5, "95%": 0.95}.items():
        assert np.mean(draws < fit.relevance().loc["idle", column]) == pytest.approx(level, abs=0.02)
    assert len(fit.relevance().plot().collections[0].get_segments()) == 7


def test_relevance_needs_ard():
    with pytest.raises(bg.UnsupportedError, match="ard=True"):
        bg.fit(
            bg.Model(models.gaussian, kernel=kernels.RBF(1.0, 1.0), noise=0.2), FRAME[CURVED], Y, bg.Exact()
        ).relevance()


def test_text_stays_text():
    assert plain("_a $b$\n") == " _a \\$b\\$"
    assert len(plain("x" * 500)) == 48


TARGETS = {
    "count": np.round(np.exp(Y + 1)),
    "binary": np.where(Y > 0, "$up", "_down"),
    "three": np.digitize(Y, [-0.5, 0.5]),
    "positive": np.exp(Y),
    "amount": np.exp(Y) * (Y > -0.5),
    "ends": np.clip(0.5 + Y / 2, 0, 1),
    "share": 1 / (1 + np.exp(-Y)),
}
KINDS = dict.fromkeys(("logistic", "probit", "label_noise", "discriminant"), "binary")
KINDS |= {name: "count" for name in models.__all__ if name.endswith(("poisson", "binomial"))}
KINDS |= dict.fromkeys(("gamma", "lognormal", "weibull", "loglogistic", "cox"), "positive")
KINDS |= dict.fromkeys(("tweedie", "hurdle_gamma", "hurdle_lognormal"), "amount") | {"ordered_beta": "ends"}
KINDS |= {"softmax": "three", "ordinal": "three", "beta": "share"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "ordinal" else pytest.mark.slow) for name in models.__all__]
)
def test_every_noise_model_has_every_view_and_a_contrast(name):
    X, y = FRAME[[CURVED, "when"]], TARGETS.get(KINDS.get(name), Y)
    model = bg.Model(getattr(models, name), **({"trials": 12} if name in ("binomial", "beta_binomial") else {}))
    fit = bg.fit(model, X, y, bg.EP() if name in ("laplacian", "quantile") else bg.Laplace())
    for columns in (None, CURVED, []):
        ax = fit.plot(columns=columns)
        ax.figure.canvas.draw()
        assert ax.has_data() and np.isfinite(ax.dataLim.bounds).all()
    found = bg.contrast(bg.fit(model, X, y, bg.MAP()), fit, X, y)
    assert found.scores.iloc[0, 1] == pytest.approx(fit.predict(X).log_prob(y).mean())
    assert found.real and "nan" not in str(found).lower()
