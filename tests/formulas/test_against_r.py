"""Our columns span the space of R's model.matrix. codings/record.R wrote the table and the matrices."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.formulas import settle

FOLDER = Path(__file__).parent / "codings"
TABLE = pd.read_csv(FOLDER / "table.csv")
MATRICES = json.loads((FOLDER / "matrices.json").read_text())


def columns_of(text, table=TABLE):
    """The column of each coefficient, by name."""
    model, inputs = settle(bg.formula(f"y ~ {text}"), table)
    encoded = pd.DataFrame(inputs.encode(table), columns=inputs.names).assign(Intercept=1.0)
    return encoded[[label for term in model.options["kernel"].terms for label in term.labels]]


@pytest.mark.parametrize("text", MATRICES)
def test_the_columns_are_a_basis_of_what_r_spans(text):
    ours, theirs = columns_of(text).to_numpy(), np.transpose(MATRICES[text])
    ranks = [np.linalg.matrix_rank(each, 1e-7) for each in (ours, theirs, np.c_[ours, theirs])]
    assert ranks == [ours.shape[1]] * 3


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("l", "Intercept l"),
        ("x * l", "Intercept x l x:l"),
        ("0 + l", "l[False] l[True]"),
        ("l / x", "Intercept l l[False]:x l[True]:x"),
        ("x:f + x:g", "Intercept x:f[a] x:f[b] x:f[c] x:g[v]"),
        ("x:z + x:f", "Intercept x:z x:f[a] x:f[b] x:f[c]"),  # R would leave the level a without a slope
        ("(x + z):(x + z)", "Intercept x z x:z"),
        ("x + x:x + x:x:x", "Intercept x x:x x:x:x"),
        ("(x + x:x) * g", "Intercept x g[v] x:x x:g[v] x:x:g[v]"),
    ],
)
def test_names(text, names):
    assert sorted(columns_of(text)) == sorted(names.split())


@pytest.mark.parametrize("dtype", ["boolean", object, "bool[pyarrow]"])
def test_any_logical_dtype_is_a_factor(dtype):
    assert list(columns_of("0 + l", TABLE.astype({"l": dtype}))) == ["l[False]", "l[True]"]


def test_a_logical_column_has_an_effect_for_each_level_in_a_group():
    model, _ = settle(bg.formula("y ~ (0 + l | f)"), TABLE)
    assert model.options["kernel"].terms[1].leaves[0].labels == ("l[False]", "l[True]")


def test_an_empty_cell_is_fitted_and_named_and_its_prediction_warns():
    fit = bg.fit(bg.formula("y ~ f * h", noise=0.01), TABLE, bg.Exact())
    assert "Dropped, since other columns make them redundant: f[c]:h[q]." in repr(fit)
    np.testing.assert_allclose(fit.predict(TABLE).mean, TABLE.groupby(["f", "h"]).y.transform("mean"), atol=1e-4)
    with pytest.warns(bg.DataWarning, match="combination of 'f' and 'h' in row 1"):
        fit.predict(pd.DataFrame({"f": ["b", "a"], "h": "q"}))


@pytest.mark.parametrize(("text", "copy"), [("x + copy", "x"), ("f * x + copy", "f")])
def test_a_repeated_input_is_refused(text, copy):
    with pytest.raises(bg.InputError, match=r"'copy.*collinear"):
        columns_of(text, TABLE.assign(copy=TABLE[copy]))
