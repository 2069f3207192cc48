"""Weighted rows give the posterior and the evidence of repeated rows."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import stats

import bayesgp as bg
from bayesgp import kernels, models
from tests.tables_for import AMOUNTS, COUNTS, POSITIVE, REAL, cheap_method, model_for, table_for

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
TABLE = table_for("gaussian")
FIXED = {"kernel": kernels.RBF(3.0, 1.0, columns="x"), "mean": 0.0}


def repeated(table):
    return table.loc[table.index.repeat(table["w"])]


def every_model(*quick, names=models.__all__):
    marks = {name: () if name in quick else pytest.mark.slow for name in names}
    marks |= {name: pytest.mark.thorough for name in ("cox", "tweedie", "ordered_beta") if name in names}
    return pytest.mark.parametrize("name", [pytest.param(name, marks=mark) for name, mark in marks.items()])


@every_model("gaussian", "hurdle_negative_binomial")
def test_default_fits_are_those_of_the_repeated_rows(name):
    table = table_for(name, 80 if name in ("label_noise", "logistic", "probit") else 40)  # fewer labels lie apart
    method = bg.Variational() if name in ("laplacian", "quantile") else cheap_method(name)  # EP's are only nearly so
    text = "y ~ x * arm" + " + gp(x) + s(size)" * (name in COUNTS)
    weighted, plain = (
        bg.fit(model_for(name, text, weights="w"), table, method),
        bg.fit(model_for(name, text), repeated(table), method),
    )
    assert bg.evidence(weighted).value == pytest.approx(bg.evidence(plain).value, abs=2e-3)
    for read in (lambda fit: fit.coefficients(), lambda fit: fit.avg_predictions(by="arm")):
        found, expected = read(weighted), read(plain)
        assert np.all(np.abs(found["mean"] - expected["mean"]) < 0.02 * expected["sd"])
        assert found["sd"].to_numpy() == pytest.approx(expected["sd"].to_numpy(), rel=0.02)


@every_model("tweedie", names=(*REAL, *POSITIVE, *AMOUNTS))
def test_default_priors_follow_the_units_of_y(name):
    table, unit = table_for(name), 1e5
    fit, other = (bg.fit(model_for(name), table.assign(y=table["y"] * k), cheap_method(name)) for k in (1, unit))
    densities = np.count_nonzero(table["y"])
    assert bg.evidence(other).value == pytest.approx(bg.evidence(fit).value - densities * np.log(unit), abs=0.01)
    assert other.predict(table).mean == pytest.approx(unit * fit.predict(table).mean, abs=unit * 2e-3)


@every_model(names=COUNTS)
def test_default_priors_follow_the_unit_of_the_exposure(name):
    table = table_for(name)
    fit, other = (bg.fit(model_for(name), table.assign(size=table["size"] * k), bg.Laplace()) for k in (1, 1e5))
    assert bg.evidence(other).value == pytest.approx(bg.evidence(fit).value, abs=0.01)


def test_normal_noise_stays_exact_and_leaves_a_row_wholly_out():
    X, y, w = TABLE[["x", "w"]], TABLE["y"].to_numpy(), TABLE["w"].to_numpy()
    fit = bg.fit(bg.Model(models.gaussian, noise=0.5, weights="w", **FIXED), X, y, bg.Exact())
    K, rows = kernels.RBF(3.0, 1.0)(X["x"]), np.repeat(np.arange(len(y)), w)
    whole = K[np.ix_(rows, rows)] + 0.25 * np.eye(len(rows))
    assert bg.evidence(fit).value == pytest.approx(stats.multivariate_normal(cov=whole).logpdf(y[rows]))

    def held_out(i):
        others = rows != i
        gain = np.linalg.solve(whole[np.ix_(others, others)], K[rows[others], i])
        return w[i] * stats.norm.logpdf(y[i], gain @ y[rows[others]], np.sqrt(1.25 - gain @ K[rows[others], i]))

    expected = list(map(held_out, range(len(y))))
    assert bg.loo(fit).elpd_i.values == pytest.approx(expected, abs=1e-6)
    assert bg.cross_validate(fit, folds=np.arange(len(y))).elpd_i.values == pytest.approx(expected, abs=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["gaussian", "poisson"])
def test_chains_agree_with_the_integral_over_the_repeated_rows(name):
    table = table_for(name)
    sampled = bg.fit(model_for(name, "y ~ x + (1 | arm)", weights="w"), table)
    method = bg.Exact("integrate") if name == "gaussian" else bg.Laplace("integrate")
    plain = bg.fit(model_for(name, "y ~ x + (1 | arm)"), repeated(table), method)
    found, expected = sampled.coefficients().loc["x"], plain.coefficients().loc["x"]
    assert abs(found["mean"] - expected["mean"]) < 5 * found["mcse_mean"] + 0.01 * expected["sd"]
    assert bg.evidence(sampled).value == pytest.approx(bg.evidence(plain).value, abs=0.1)


def test_any_program_takes_weights_and_stock_numpyro_honours_them():
    def own(X, y=None):
        t = numpyro.sample("t", bg.GaussianProcess(kernels.RBF(3.0, 1.0), X))
        numpyro.sample("y", dist.Normal(t, 0.5), obs=y)

    copies = repeated(TABLE)
    weighted = bg.fit(bg.Model(own, weights="w"), TABLE[["x", "w"]], TABLE["y"], bg.Exact())
    assert bg.evidence(weighted).value == pytest.approx(
        bg.evidence(bg.fit(own, copies["x"], copies["y"], bg.Exact())).value
    )
    with jax.enable_x64(True):
        X, y, t = np.array([[0.0, 2.0], [9.0, 3.0]]), np.array([1.0, 4.0]), np.array([0.1, 0.9])
        options = {"kernel": kernels.RBF(1.0, 1.0), "mean": 0.0, "weights": 1}
        found = log_density(models.poisson, (X, y), options, {"t": t})[0]
    assert found == pytest.approx(stats.norm.logpdf(t).sum() + X[:, 1] @ stats.poisson.logpmf(y, np.exp(t)))


def test_housing_is_what_polr_gives():
    table = bg.datasets.load("housing")
    table = table.assign(
        **{name: pd.Categorical(table[name], table[name].unique(), name == "Sat") for name in table.columns[:4]}
    )
    fit = bg.fit(bg.formula("Sat ~ Infl + Type + Cont", models.ordinal, weights="Freq"), table, bg.Laplace())
    polr = {"Infl[Medium]": (0.566, 0.105), "Infl[High]": (1.289, 0.127), "Type[Terrace]": (-1.091, 0.151)}
    polr |= {"Cont[High]": (0.360, 0.096), "Low|Medium": (-0.496, 0.125), "Medium|High": (0.691, 0.125)}
    assert fit.coefficients().loc[list(polr), ["mean", "sd"]].to_numpy() == pytest.approx(
        np.array([*polr.values()]), abs=0.005
    )
    assert "Low|Medium   -0.498" in repr(fit) and "Intercept" not in repr(fit) and "count as 1,681" in repr(fit)
    shares = table.groupby("Sat", observed=True)["Freq"].sum() / 1681
    assert fit.avg_predictions()["mean"].to_dict() == pytest.approx(shares.to_dict(), abs=0.002)


def test_bad_weights_are_named_and_doubtful_ones_warn():
    model = model_for("gaussian", "y ~ x", weights="w")
    with pytest.raises(bg.InputError, match=r"'w' holds the weights, and is negative in row 7 \(-1"):
        bg.fit(model, TABLE.assign(w=TABLE["w"].mask(TABLE.index == 7, -1)), bg.Exact())
    with pytest.raises(bg.InputError, match="'w' holds the weights, and is 0 in every row"):
        bg.fit(model, TABLE.assign(w=0), bg.Exact())
    with pytest.raises(bg.InputError, match="not the same weights"):
        bg.compare({"a": bg.fit(model, TABLE, bg.Exact()), "b": bg.fit(bg.formula("y ~ x"), TABLE, bg.Exact())})
    through = bg.fit(model_for("gaussian", "y ~ gp(x)", weights="w"), TABLE, bg.Exact())
    assert "weights_leave_no_noise" in [doubt.kind for doubt in through.diagnostics.doubts]
