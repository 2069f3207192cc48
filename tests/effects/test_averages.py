"""Averages on the scale of y, against R and against draws that are averaged by hand."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesgp as bg
from bayesgp import models
from tests.tables_for import cheap_method, model_for, table_for

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
BIRTHS, COUNTS = bg.datasets.load("birthwt"), table_for("poisson")


@pytest.fixture(scope="module")
def births():
    return bg.fit(bg.formula("low ~ age + lwt + factor(race) + smoke + ht", models.logistic), BIRTHS, bg.Laplace())


def assert_draws(table, draws):
    """Within the Monte Carlo errors of both. `draws` has a column for each row of the table."""
    sd, error = draws.std(axis=0), 4.5 * np.sqrt(1 / len(draws) + 1 / table.get("ess_bulk", 8000))
    assert np.all(np.abs(table["mean"] - draws.mean(axis=0)) < error * sd)
    assert np.all(np.abs(table["sd"] - sd) < error * sd)
    assert np.all(np.abs(table["95%"] - np.quantile(draws, 0.95, axis=0)) < 2.5 * error * sd)


def test_birthwt_is_what_glm_gives(births):
    ratios = births.coefficients(level=0.95, exp=True).loc["smoke"]
    assert np.log(ratios[["2.5%", "50%", "97.5%"]].to_numpy()) == pytest.approx([0.303, 1.065, 1.827], abs=0.05)
    mean, sd = births.coefficients().loc["smoke", ["mean", "sd"]]
    assert ratios[["mean", "sd"]].tolist() == pytest.approx(
        [stats.lognorm.mean(sd, scale=np.exp(mean)), stats.lognorm.std(sd, scale=np.exp(mean))]
    )
    effect = births.avg_comparisons("smoke").loc["1 - 0"]
    assert effect[["mean", "sd"]].tolist() == pytest.approx([0.203, 0.071], abs=0.003)
    assert births.avg_slopes("smoke").equals(births.avg_comparisons("smoke"))


def test_the_rows_are_named(births):
    assert list(births.avg_comparisons("race", pairwise=True).index) == ["2 - 1", "3 - 1", "3 - 2"]
    ratio = births.avg_comparisons({"age": (20, 30)}, by="smoke", kind="ratio", level=0.5)
    assert list(ratio.index) == [("30 / 20", 0), ("30 / 20", 1)] and list(ratio.columns[2:]) == ["25%", "50%", "75%"]
    assert list(births.avg_comparisons().index.unique("column")) == ["age", "lwt", "race", "smoke", "ht"]
    older = BIRTHS.assign(older=BIRTHS["age"] > 25)
    assert list(births.avg_predictions(by="older", data=older).index) == [False, True]


@pytest.mark.parametrize(
    "method", [bg.Laplace(), pytest.param(bg.NUTS(), marks=pytest.mark.thorough)], ids=["Laplace", "NUTS"]
)
def test_against_draws_averaged_by_hand(method):
    priors = {"gp(x)_lengthscale": 2.0, "gp(x)_amplitude": 0.5, "w_sd": 0.4} if isinstance(method, bg.Laplace) else {}
    fit = bg.fit(model_for("poisson", "y ~ arm + gp(x) + (1 | w)", priors=priors), COUNTS, method)

    def by_hand(*tables, **options):
        draws = fit.predict(pd.concat(tables), **options).expected.sample(3000, seed=0)
        return draws.reshape(3000, len(tables), -1)

    (rates,) = by_hand(COUNTS).swapaxes(0, 1)
    assert_draws(
        fit.avg_predictions(by="arm"), np.transpose([rates[:, COUNTS["arm"] == arm].mean(axis=1) for arm in "abc"])
    )
    means = by_hand(*(COUNTS.assign(arm=arm) for arm in "abc")).mean(axis=2)
    assert_draws(fit.avg_comparisons("arm", kind="ratio"), means[:, 1:] / means[:, :1])
    means = by_hand(COUNTS.assign(x=COUNTS["x"] - 0.05), COUNTS.assign(x=COUNTS["x"] + 0.05), without="w").mean(axis=2)
    assert_draws(fit.avg_slopes("x", without="w"), np.diff(means) / 0.1)
    if isinstance(method, bg.Laplace):  # with a free sd, the rate of a new group has no finite variance
        new = COUNTS.assign(w=[7, 8] * 20)
        assert_draws(fit.avg_predictions(data=new), by_hand(new).mean(axis=2))
    else:
        assert {"mcse_mean", "ess_bulk"} <= set(fit.coefficients()) & set(fit.group_effects("w")) & set(fit.summary())
        assert "2.5%" in fit.summary(level=0.95)


def test_a_linear_model_gives_its_coefficients_with_the_error_of_theta():
    fit = bg.fit(bg.formula("Reaction ~ Days + (1 + Days | Subject)"), bg.datasets.load("sleepstudy"), bg.Exact())
    typical, expected = fit.avg_comparisons({"Days": (0, 1)}, without="Subject").iloc[0], fit.coefficients().loc["Days"]
    assert typical[["mean", "sd"]].tolist() == pytest.approx(expected[["mean", "sd"]].tolist(), rel=2e-3)
    own = fit.avg_slopes("Days", by="Subject")["mean"].droplevel(0)
    assert own.to_numpy() == pytest.approx(
        expected["mean"] + fit.group_effects("Subject")["mean"].xs("Days", level=1).to_numpy()
    )


def test_an_estimated_share_of_zeros_widens_the_average():
    table = table_for("hurdle_lognormal", 400)
    table = table.assign(y=(table["y"] > 0) * np.exp(0.01 * np.random.default_rng(0).normal(size=400)))
    found, share = (
        bg.fit(model_for("hurdle_lognormal", "y ~ x"), table, bg.Laplace()).avg_predictions(),
        np.mean(table["y"] > 0),
    )
    assert found["sd"].iloc[0] == pytest.approx(np.sqrt(share * (1 - share) / 400), rel=0.05)


CHEAP = [(name, None) for name in models.__all__] + [("probit", each()) for each in (bg.MAP, bg.EP, bg.Variational)]
CHEAP += [("probit", bg.Laplace("integrate")), ("probit", bg.Gibbs()), ("probit", bg.SMC()), ("gaussian", bg.NUTS())]
QUICK = {"softmax": (), "heteroscedastic": pytest.mark.thorough, "binomial": pytest.mark.thorough}


@pytest.mark.parametrize(
    ("name", "method"), [pytest.param(*case, marks=QUICK.get(case[0], pytest.mark.slow)) for case in CHEAP]
)
def test_every_model_and_method_after_loading(name, method, tmp_path):
    table = table_for(name)
    fit = bg.fit(model_for(name), table, method or cheap_method(name))
    fit.save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc")

    def average(rows):
        predicted = fit.predict(rows)
        return np.mean(predicted.probs if name == "ordinal" else predicted.mean, axis=0)

    step = {"x": 0.01}
    expected = [average(table), average(table.assign(arm="b")) - average(table.assign(arm="a"))]
    expected.append((average(table.assign(x=table["x"] + 0.01)) - average(table)) / 0.01)
    for found, mean in zip(
        [loaded.avg_predictions(), loaded.avg_comparisons({"arm": ("a", "b")}), loaded.avg_slopes("x")], expected
    ):
        allowed = 0.1 * found["sd"] + 5 * found.get("mcse_mean", 0.0) + 1e-3 * np.abs(mean)
        assert np.all(np.abs(found["mean"] - mean) <= allowed)
    pd.testing.assert_frame_equal(loaded.avg_comparisons(step), fit.avg_comparisons(step), rtol=1e-6)
    for ax in (loaded.plot_predictions("x", by="arm"), loaded.plot_predictions("arm")):
        ax.figure.canvas.draw()
        assert np.isfinite(ax.dataLim.bounds).all()
    plt.close("all")


def test_softmax_against_a_baseline():
    fit = bg.fit(model_for("softmax", "y ~ x"), table_for("softmax"), bg.Laplace())
    found, rows = fit.coefficients(baseline=1), pd.DataFrame({"x": [0.0, 1.0]})
    draws = np.diff(fit.predict(rows).latent.sample(20_000, seed=0), axis=1)[:, 0]
    assert list(found.index) == ["0: Intercept", "0: x", "2: Intercept", "2: x"]
    assert_draws(found.iloc[1::2], draws[:, [0, 2]] - draws[:, [1]])
    with pytest.raises(bg.InputError, match="one of the classes '0', '1', '2'"):
        fit.coefficients(baseline="none")


def test_the_plot_shows_the_expected_value_and_its_band(births):
    ax = births.plot_predictions("lwt", by="smoke", level=0.8)
    x, line = ax.lines[1].get_data()
    rows = pd.DataFrame({"lwt": x, "age": BIRTHS["age"].median(), "race": 1, "smoke": 1, "ht": 0})
    expected = births.predict(rows).expected
    assert line == pytest.approx(expected.mean, abs=0.003)
    assert ax.collections[1].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        expected.quantile(0.9).max(), abs=0.01
    )
    plt.close("all")


@pytest.mark.parametrize(("function", "name"), [("log", "gaussian"), ("sqrt", "gaussian"), ("log", "laplacian")])
def test_back_transform(function, name):
    table, forward = table_for("gamma"), getattr(np, function)
    fit = bg.fit(model_for(name, f"{function}(y) ~ x", noise=0.3), table, bg.MAP())
    z, y = fit.predict(table[:2]), fit.predict(table[:2], back_transform=True)
    noise, back = (
        (stats.norm if name == "gaussian" else stats.laplace)(z.mean[0], 0.3),
        np.exp if function == "log" else np.square,
    )
    first, second = (
        integrate.quad(lambda u, k=k: back(u) ** k * noise.pdf(u), -30 * (function == "log"), 30, points=[z.mean[0]])[0]
        for k in (1, 2)
    )
    assert [y.mean[0], y.sd[0], y.expected.mean[0]] == pytest.approx(
        [first, np.sqrt(second - first**2), first], rel=1e-4
    )
    assert forward(y.quantile(0.7)) == pytest.approx(z.quantile(0.7)) and y.cdf(1.2) == pytest.approx(
        z.cdf(forward(1.2))
    )
    assert np.exp(y.log_prob([1.2, 1.2])) == pytest.approx((y.cdf(1.2001) - y.cdf(1.1999)) / 2e-4, rel=1e-4)
    assert forward(y.sample(5, seed=1)) == pytest.approx(z.sample(5, seed=1))
    assert fit.avg_predictions(data=table[:1], back_transform=True).loc["y", "mean"] == pytest.approx(first, rel=1e-4)


def test_a_mean_that_does_not_exist_is_infinite_and_warns():
    table = table_for("gamma")
    new = bg.fit(model_for("student_t", "log(y) ~ x"), table, bg.Laplace()).predict(table[:2], back_transform=True)
    with pytest.warns(bg.ConvergenceWarning, match="infinite"):
        frame = new.to_frame(level=0.95)
    assert np.isinf(frame["mean"]).all() and np.isfinite(frame[["2.5%", "50%", "97.5%"]]).all(axis=None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.avg_comparisons("smokes"), "Did you mean 'smoke'"),
        (lambda fit: fit.avg_comparisons({"race": (1, 4)}), "'race' has a category that the fit did not see"),
        (lambda fit: fit.avg_comparisons({"age": (30, 30)}), "different values"),
        (lambda fit: fit.avg_comparisons("age", kind="odds"), "kind must be"),
        (lambda fit: fit.avg_predictions(by="low"), "give that table as data="),
        (lambda fit: fit.avg_predictions(at=3), "at is for times"),
        (lambda fit: fit.avg_predictions(without="race"), "no term is grouped"),
        (lambda fit: fit.coefficients(level=95), "level must be"),
        (lambda fit: fit.coefficients(baseline=0), "models.softmax"),
    ],
)
def test_bad_arguments(births, call, message):
    with pytest.raises(bg.InputError, match=message):
        call(births)
