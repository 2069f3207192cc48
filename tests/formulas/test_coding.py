"""From a table to the matrix of a formula."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.formulas import response, settle


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.uniform(1, 2, 12),
            "x": rng.uniform(1, 2, 12),
            "z": rng.normal(size=12),
            "diet": ["d2", "d1", "d3"] * 4,
            "sex": pd.Categorical(["m", "f"] * 6, ["unused", "m", "f"]),
            "dose": [10, 10, 2, 2] * 3,
            "day": pd.date_range("2024-01-01", periods=12),
            "ignored": [None, "a", 1.5] * 4,
        }
    )


def coded(text, table):
    """The columns of the coefficients, by name."""
    model, inputs = settle(bg.formula(text), table)
    matrix = inputs.encode(table)
    names = [name for term in model.options["kernel"].terms for name in term.columns]
    return {name: matrix[:, inputs.names.index(name)] for name in names}


@pytest.mark.parametrize(
    "text, expected",
    [  # as R's model.matrix codes them
        ("diet + sex", "diet[d2] diet[d3] sex[f]"),
        ("0 + diet + sex", "diet[d1] diet[d2] diet[d3] sex[f]"),
        ("factor(dose) + C(diet)", "factor(dose)[10] C(diet)[d2] C(diet)[d3]"),
        ("x*diet", "x diet[d2] diet[d3] x:diet[d2] x:diet[d3]"),
        ("x:sex", "x:sex[m] x:sex[f]"),
        ("sex/diet", "sex[f] sex[m]:diet[d2] sex[f]:diet[d2] sex[m]:diet[d3] sex[f]:diet[d3]"),
    ],
)
def test_categories_are_coded_against_their_first_level(table, text, expected):
    assert list(coded(f"y ~ {text}", table)) == expected.split()


def test_derived_columns(table):
    found = coded("y ~ log(x):sex + sqrt(x) + z:z + day", table)
    np.testing.assert_allclose(found["log(x):sex[f]"], np.log(table.x) * (table.sex == "f"))
    np.testing.assert_allclose(found["sqrt(x)"], np.sqrt(table.x))
    np.testing.assert_allclose(found["z:z"], table.z**2)
    np.testing.assert_array_equal(found["day"], 19723 + np.arange(12))
    y = response(bg.formula("log(y) ~ x"), table)
    assert y.name == "log(y)" and np.allclose(y, np.log(table.y))


def test_thousands_of_levels_take_one_column():
    table = pd.DataFrame({"y": 0.0, "id": [f"p{j % 5000}" for j in range(10_000)], "x": np.arange(10_000.0)})
    by_hand = bg.Model(models.gaussian, kernel=kernels.Group("id") * kernels.RBF())
    for model, X in [(bg.formula("y ~ (1 + x | id)"), table), (by_hand, table[["x", "id"]])]:
        _, inputs = settle(model, X)
        assert inputs.encode(X).shape == (10_000, 2)
        new = inputs.encode(pd.DataFrame({"id": ["p7", "new", "other", "new"], "x": 0.0}))[:, 1]
        assert new[0] == inputs.encode(X)[7, 1] and new[1] == new[3] != new[2] and max(new[1:]) < 0


def test_a_group_is_a_category_whatever_its_type(table):
    _, inputs = settle(bg.formula("y ~ (1 | dose)"), table)
    assert inputs.encode(pd.DataFrame({"dose": ["10", 10.0, 2]}))[:, 0].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    "text, words",
    [
        ("y ~ x + deit", "character 9 .* no column 'deit'. Did you mean 'diet'"),
        ("y ~ x + z + both", "'both' is collinear with 'x', 'z'"),
        ("y ~ z + x + shifted", "'shifted' is collinear with 'Intercept', 'x',"),
        ("y ~ dose + factor(dose)", r"'factor\(dose\)\[10\]' is collinear with 'Intercept', 'dose'"),
        ("y ~ one", "'one' is constant"),
        ("y ~ log(z)", "'z' is under log"),
        ("y ~ s(diet)", "'diet' is a category"),
        ("y ~ periodic(x, period='year')", "needs dates"),
        ("y ~ ignored", "missing values"),
    ],
)
def test_what_the_table_cannot_serve(table, text, words):
    table = table.assign(both=table.x - 2 * table.z, shifted=table.x + 5, one=0.1)
    with pytest.raises(bg.InputError, match=words):
        bg.fit(bg.formula(text), table)


def test_new_rows_are_checked(table):
    _, inputs = settle(bg.formula("y ~ sex + log(x)"), table)
    with pytest.raises(bg.InputError, match="'sex' has a category that the fit did not see"):
        inputs.encode(table.assign(sex="unused"))
    with pytest.raises(bg.InputError, match="'x' is under log"):
        inputs.encode(table.assign(x=0.0))


def test_an_unknown_prior_lists_the_known_ones(table):
    model = bg.formula("y ~ x + gp(z, name='curve') + (1 + x | diet)", priors={"diet_sd": 1.0})
    with pytest.raises(bg.InputError) as caught:
        bg.fit(model, table)
    known = ["Intercept", "x", "curve_lengthscale", "diet_sd[x]", "diet_cor[Intercept,x]", "noise"]
    assert all(repr(name) in str(caught.value) for name in known)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda t: bg.fit(bg.formula("y ~ x"), t, t.y), "takes y from its table"),
        (lambda t: bg.fit(bg.formula("y ~ x"), t[["y", "x"]].to_numpy()), "data frame"),
        (lambda t: bg.fit(bg.formula("y ~ x", noise=1.0, priors={"noise": 2.0}), t), "set twice"),
        (lambda t: bg.fit(bg.formula("y ~ car(diet)", graphs={"diet": [(1, 2)]}), t), "No edge"),
        (lambda t: bg.fit(bg.formula("y ~ x", models.poisson, exposure="doze"), t), "Did you mean 'dose'"),
        (lambda t: bg.formula("y ~ x", kernel=kernels.RBF()), "sets the model's kernel"),
        (lambda t: bg.Model(bg.formula("y ~ x"), mean=1.0), "sets the model's kernel"),
        (lambda t: bg.formula("y ~ x", lambda X, y=None: None), "options kernel and mean"),
        (lambda t: bg.formula("y ~ x", noise="~ x"), "heteroscedastic"),
        (lambda t: bg.formula("y ~ x", priors={"x": "normal(0, 1)"}), "number or a NumPyro"),
        (lambda t: bg.formula("y ~ x")(t[["x"]], t.y), "bg.fit"),
        (lambda t: kernels.Group("g") * kernels.Coefficients("x", priors={"x": dist.Normal(1, 1)}), "product"),
    ],
)
def test_misuse(table, call, words):
    with pytest.raises(bg.InputError, match=words):
        call(table)
