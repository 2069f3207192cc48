"""A known level is known however it is spelt, in Python as on the command line."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesgp as bg
from bayesgp import kernels, models
from bayesgp.formulas import settle
from bayesgp.tables.encoding import Target
from bayesgp.tables.encoding.frames import to_pandas
from bayesgp.tables.files import read_like


def codes(known, new, text="y ~ (1 | id)"):
    """The encoded ids of the training rows and of new ones."""
    table = pd.DataFrame({"id": known, "y": 0.0})
    model = bg.formula(text) if isinstance(text, str) else bg.Model(models.gaussian, kernel=text)
    _, inputs = settle(model, table if isinstance(text, str) else table[["id"]])
    return inputs.encode(table).tolist(), inputs.encode(pd.DataFrame({"id": new})).tolist()


FRACTIONS = np.array([0.1, 1 / 3, 2.7])
RESPELT = [
    (["003", "004", "010"], [3, 4, 10]),
    (["003", "004", "010"], ["3.0", " 4", "1e1"]),
    ([3, 4, 10], ["003", "4.00", "10 "]),
    (["a b", "c", "é"], [" a  b", "c\u200b", "e\u0301"]),
    (FRACTIONS, FRACTIONS.astype(np.float32)),
    (FRACTIONS.astype(np.float32), FRACTIONS),
    ([True, False], [1, 0]),
    (["TRUE", "FALSE"], [True, False]),
    (pd.Categorical(pd.to_datetime(["2024-01-01", "2024-03-01"])), ["2024-01-01", "2024-03-01"]),
    ([2**60, 2**60 + 1], [f"0{2**60}", f"0{2**60 + 1}"]),
]


@pytest.mark.parametrize("text", ["y ~ (1 | id)", "y ~ factor(id)"])
@pytest.mark.parametrize(("known", "new"), RESPELT)
def test_a_respelt_level_is_the_known_one(known, new, text):
    own, found = codes(known, new, text)
    assert found == own and len({tuple(row) for row in own}) == len(own)


@pytest.mark.parametrize("model", ["y ~ id + (1 | id)", kernels.Group("id")], ids=["formula", "kernel"])
def test_numbers_that_also_group_rows_are_known_in_either_precision(model):
    for known, new in RESPELT[4:6]:
        own, found = codes(known, new, model)
        assert found == own


def test_a_near_id_is_still_a_new_one():
    assert max(codes([2**24 + 1, 2**60], [2**24, 2**60 + 1])[1]) < [0]
    assert codes(FRACTIONS, [0.1 + 1e-9])[1] < [[0]]


def test_a_doubtful_level_is_asked_about():
    with pytest.raises(bg.InputError, match=r"row 1 \('ANN'\). Did you mean 'Ann'"):
        codes(["Ann", "Bo"], ["Cy", "ANN"])
    with pytest.raises(bg.InputError, match="'1' could be any of '001', '01'"):
        codes(pd.Categorical(["001", "01"]), [1])
    assert codes(pd.Categorical(["aB", "Ab"]), ["AB"])[1] < [[0]]  # here case tells members apart


def test_a_file_is_matched_in_the_same_way(tmp_path):
    table = pd.DataFrame({"id": ["003", "004", "x"], "y": 0.0})
    _, inputs = settle(bg.formula("y ~ (1 | id)"), table)
    (tmp_path / "new.csv").write_text("id,other\n3,a\n4.0,a\n X ,a\n")
    assert list(read_like(tmp_path / "new.csv", inputs, fold_case=True)["id"]) == list(table["id"])


def test_a_graph_may_spell_its_nodes_otherwise():
    table = pd.DataFrame({"id": ["098", "099", "100"], "y": 0.0})
    model, inputs = settle(bg.formula("y ~ car(id)", graphs={"id": [(98, 99), (99, 100)]}), table)
    assert inputs.columns[0].levels == ("098", "099", "100")
    assert model.options["kernel"].terms[1].edges == (("0", "1"), ("1", "2"))


@pytest.mark.parametrize("kind", ["binary", "signs", "classes"])
def test_a_categorical_y_keeps_its_declared_order(kind):
    y = pd.Categorical(["diseased", "healthy"], ["healthy", "unused", "diseased"])
    assert Target.learn(y, kind).labels == ("healthy", "diseased")


def test_the_printed_fit_names_the_class_that_it_models():
    x = np.random.default_rng(0).normal(size=60)
    status = pd.Categorical(np.where(x + np.resize([-1, 0, 1], 60) > 0, "diseased", "healthy"), ["healthy", "diseased"])
    fit = bg.fit(bg.formula("status ~ x", models.logistic), pd.DataFrame({"x": x, "status": status}), bg.MAP())
    assert fit.coefficients().loc["x", "mean"] > 1
    assert "more likely to be 'diseased'" in repr(fit)


def test_bins_are_ordered_classes():
    y = pd.cut(pd.Series([12, 1, 7, 3]), [0, 2, 10, 20])
    target = Target.learn(y, "ordinal")
    assert target.labels == ("(0, 2]", "(2, 10]", "(10, 20]") and target.encode(y).tolist() == [2, 0, 1, 1]


def test_an_arrow_dictionary_in_pandas_keeps_its_order():
    grades = pa.DictionaryArray.from_arrays([2, 0, 1], ["low", "mid", "high"], ordered=True)
    table = pa.table({"y": grades, "g": grades}).to_pandas(types_mapper=pd.ArrowDtype)
    assert Target.learn(table["y"], "ordinal").labels == ("low", "mid", "high")
    assert settle(bg.formula("y ~ g"), table)[1].columns[0].levels == ("low", "mid", "high")
    assert isinstance(table["g"].dtype, pd.ArrowDtype), "the user's table must not change"


def test_integers_wider_than_arrow_has():
    table = pl.DataFrame({"small": [1, 2], "large": [2**100, 2**100 + 1]}, dict.fromkeys(["small", "large"], pl.Int128))
    assert to_pandas(table, "X").to_dict("list") == {"small": [1, 2], "large": [2**100, 2**100 + 1]}
