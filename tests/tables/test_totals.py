import numpy as np
import pandas as pd
import pytest

from bayesgp.tables.encoding import Inputs
from bayesgp.tables.files import read_like, read_table
from bayesgp.utilities.errors import DataWarning

pytestmark = pytest.mark.filterwarnings("error::bayesgp.DataWarning")
rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"g": rng.choice(list("abc"), 24), "x": rng.uniform(0, 5, 24), "y": rng.normal(size=24)})


def summary(label, statistic, table=TABLE):
    """Computed before the cells are rounded, as a spreadsheet does."""
    return pd.DataFrame([{"g": label, **table[["x", "y"]].agg(statistic)}])


def as_text(*parts, **options):
    return pd.concat(parts).to_csv(index=False, float_format="%.2f", **options)


@pytest.mark.parametrize(
    "closing",
    [
        {"Total": "sum", "Average": "mean"},
        {"Mean": "mean", "SD": "std"},
        {"TOTAL (n=24)": "sum"},
        {"Subtotal": "sum"},
        {"Gesamt": "sum"},
        {"平均": "mean"},
        {"": "sum"},
        {"": "mean"},
        {"Écart-type": "std"},
        {"n": "count", "Min": "min", "Median": "median", "Max": "max"},
    ],
)
@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_closing_rows_are_known_by_their_numbers(file, closing, options):
    path = file(as_text(TABLE, *(summary(*each) for each in closing.items()), **options))
    with pytest.warns(DataWarning, match="Row 26.* left out"):
        assert read_table(path, target="y").index.tolist() == list(range(2, 26))


@pytest.mark.parametrize("statistics", [["sum"], ["mean"], ["sum", "mean"], ["mean", "std"]])
def test_a_table_of_numbers_alone(file, statistics):
    path = file(as_text(TABLE, *(summary("", each) for each in statistics), columns=["x", "y"]))
    with pytest.warns(DataWarning, match="Row 26.* left out"):
        assert len(read_table(path, target="y")) == 24


def test_summaries_under_a_column_of_names(file):
    named = TABLE.assign(g=[f"p{i}" for i in range(24)])
    path = file(as_text(named, *(summary(each, each) for each in ["mean", "std", "min", "max"])))
    with pytest.warns(DataWarning, match="Row 26, 27, 28, 29 .* left out"):
        assert len(read_table(path, target="y", drop=["g"])) == 24


@pytest.mark.parametrize("statistic", ["sum", "mean"])
def test_an_unknown_statistic_after_a_known_one_is_kept_aloud(file, statistic):
    with pytest.warns(DataWarning) as caught:
        assert len(read_table(file(as_text(TABLE, summary("z", statistic), summary("Skew", "skew"))))) == 25
    assert "Row 27 ('Skew') may be a summary" in str(caught[0].message)


def test_two_rows_without_labels(file):
    with pytest.warns(DataWarning, match="Row 26, 27 .* left out"):
        assert len(read_table(file(as_text(TABLE, summary("", "mean"), summary("", "std"))), target="y")) == 24


def test_subtotals_and_their_grand_total(file):
    parts = [part for _, rows in TABLE.groupby("g") for part in (rows, summary("Zwischensumme", "sum", rows))]
    with pytest.warns(DataWarning, match="left out"):
        frame = read_table(file(as_text(*parts, summary("Gesamt", "sum"))), target="y")
    assert frame["g"].tolist() == sorted(TABLE["g"])


def test_a_row_that_partly_adds_up_is_kept_aloud(file):
    table = TABLE.assign(ratio=TABLE["x"] / 7 + 1)
    with pytest.warns(DataWarning, match="Row 26 .*may be a summary"):
        assert len(read_table(file(as_text(table, summary("Gesamt", "sum").assign(ratio=1.1))), target="y")) == 25


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1,1\n2,2\n3,3\n",
        "x,y\n1,0\n5,1\n2,0\n4,1\n3,1\n",
        "x,y\n" + "".join(f"{min(i, 60)}.25,{min(i, 60)}.75\n" for i in range(62)),
        "g,y\n" + "a,0\nb,1\n" * 600 + "c,1\n",
    ],
)
def test_coincidences_are_data(file, content):
    assert len(read_table(file(content), target="y")) == content.count("\n") - 1


def test_a_centre_point_is_predicted(file):
    inputs = Inputs.learn(pd.DataFrame({"a": [0], "b": [0]}))
    with pytest.warns(DataWarning, match="read as data"):
        assert len(read_like(file("a,b\n100,200\n100,400\n300,200\n300,400\n200,300\n"), inputs)) == 5
