"""Text that may not mean what it is read as, in a frame and in a file."""

import datetime

import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.tables.encoding import Inputs, Target
from bayesgp.tables.files import read_table

pytestmark = pytest.mark.filterwarnings("error::bayesgp.DataWarning")
MISSPELT = [["yes", "no", "yes."], ["yes", "no"] * 5 + ["yse"], ["non smoker", "non-smoker"], ["Orléans", "Orleans"]]
DOUBTFUL = [
    ["<3", "<3", "<3", "4.5"],
    ["ND", "ND", "ND", "ND", "<LOD", "4.5", "7"],
    ["5 mg", "10 mg", "5 mg"],
    ["USD 5.20", "USD 7.10"],
    ["09:30", "14:00"],
    [datetime.time(9, 30), datetime.time(14)],
    *MISSPELT,
]


def saved(folder, **columns):
    pd.DataFrame(columns).to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


@pytest.mark.parametrize("cells", [*DOUBTFUL, ["1", "2", "1"], ["14/03/2024", "15/03/2024"], ["yes", "Yes"]])
def test_a_frame_warns_at_the_call_until_the_column_is_declared(cells):
    frame = pd.DataFrame({"v": cells})
    with pytest.warns(bg.DataWarning, match="Column 'v'.*dtype 'category'") as caught:
        Inputs.learn(frame)
    assert caught[0].filename == __file__
    assert len(Inputs.learn(frame.astype("category")).columns[0].levels) == len(set(cells))


@pytest.mark.parametrize("cells", [*DOUBTFUL, ["007", "012", "007"]])
def test_a_file_warns_until_the_column_is_declared(tmp_path, cells):
    path = saved(tmp_path, v=cells, y=0.5)
    with pytest.warns(bg.DataWarning, match="Column 'v'.*--categorical 'v'"):
        read_table(path, target="y")
    assert read_table(path, target="y", categorical=["v"])["v"].tolist() == list(map(str, cells))


@pytest.mark.parametrize("labels", MISSPELT)
def test_a_misspelt_class(tmp_path, labels):
    with pytest.warns(bg.DataWarning, match="Column 'y'.* beside"):
        Target.learn(labels, "classes")
    with pytest.warns(bg.DataWarning, match="Column 'y'.* beside"):
        read_table(saved(tmp_path, x=0.5, y=labels), target="y")


def test_a_target_of_detection_limits(tmp_path):
    with pytest.warns(bg.DataWarning, match="Column 'y'.*'<3'"):
        read_table(saved(tmp_path, x=0.5, y=["<3", "<3", "4.5"]), target="y")


@pytest.mark.parametrize(
    "cells", [["A+", "A-", "A"], ["male"] * 9 + ["female"] * 2, ["site 1"] * 9 + ["site 11"], ["C", "C++", "C#"]]
)
def test_ordinary_categories_pass_quietly(cells):
    assert Inputs.learn(cells).columns[0].levels == tuple(sorted(set(cells)))


@pytest.mark.parametrize("dtype", [str, "category"])
def test_ids_that_a_parquet_file_does_not_hold_as_numbers(tmp_path, dtype):
    pd.DataFrame({"v": [1, 2, 1]}).astype(str).astype(dtype).assign(y=0.5).to_parquet(tmp_path / "a.parquet")
    with pytest.warns(bg.DataWarning, match="Column 'v'.*--categorical 'v'"):
        read_table(tmp_path / "a.parquet", target="y")


@pytest.mark.parametrize("index", [pd.date_range("2024-01-01", periods=2), pd.RangeIndex(1990, 1992), ["a", "b"]])
def test_an_unnamed_parquet_index(tmp_path, index):
    pd.DataFrame({"x": [0.5, 2.5], "y": [1, 0]}, index).to_parquet(tmp_path / "a.parquet")
    with pytest.warns(bg.DataWarning, match="index .* has no name and is left out"):
        assert read_table(tmp_path / "a.parquet").columns.tolist() == ["x", "y"]
