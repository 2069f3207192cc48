import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayesgp.estimators import GPRegressor
from bayesgp.tables.encoding import Inputs, Target, guess_kind
from bayesgp.utilities.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::bayesgp.DataWarning")
TIMES = [datetime.datetime(1970, 1, 2), datetime.datetime(1970, 1, 3, 12)]
COLUMNS = {"size": [1.5, 2.0], "count": [7, 9], "site": ["b", "a"], "when": TIMES}
ENCODED = [[1.5, 7, 1, 1], [2, 9, 0, 2.5]]
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.RecordBatch.from_pydict]


@pytest.mark.parametrize("first", FRAMES)
@pytest.mark.parametrize("later", FRAMES)
def test_columns_are_matched_by_name(first, later):
    inputs = Inputs.learn(first(COLUMNS))
    assert inputs.names == ("size", "count", "site=b", "when")
    assert inputs.encode(later({"extra": [0, 0]} | dict(reversed(COLUMNS.items())))).tolist() == ENCODED
    with pytest.raises(InputError, match="lacks the fit's column 'size'"):
        inputs.encode(later({name.replace("size", "mass"): values for name, values in COLUMNS.items()}))


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(TIMES, dtype=pl.Datetime("ms")),
        pl.Series(TIMES, dtype=pl.Datetime("ns")),
        pl.Series(TIMES).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
        pl.Series([datetime.timedelta(1), datetime.timedelta(2.5)]),
        pa.array(TIMES, pa.timestamp("s")),
        pa.chunked_array([TIMES], pa.timestamp("us", "Asia/Tokyo")),
    ],
)
def test_times_are_days_in_any_unit(column):
    inputs = Inputs.learn(column)
    assert inputs.encode(column).tolist() == [[1], [2.5]] and inputs.flat and not inputs.named


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (pl.Series(["2", "1"], dtype=pl.Categorical), ("1", "2")),
        (pl.Series(["a", "b"], dtype=pl.Enum(["b", "c", "a"])), ("b", "a")),
        (pa.array([20, 10]).dictionary_encode(), ("20", "10")),
    ],
)
def test_declared_categories_stay_categories(column, levels):
    assert Inputs.learn(column).columns[0].levels == levels


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table, lambda columns: pl.DataFrame(columns)["cured"]])
def test_a_target_keeps_its_name_and_labels(make):
    y = make({"cured": ["yes", "no"]})
    assert Target.learn(y, guess_kind(y)) == Target("binary", "cured", ("no", "yes"))


def test_an_enum_orders_a_target():
    y = pl.Series(["high", "low"], dtype=pl.Enum(["low", "mid", "high"]))
    assert Target.learn(y, "ordinal").encode(y).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pl.DataFrame({"a": [1, None]}), "'a' has missing.* row 1"),
        (pa.table({"a": ["x", None]}), "'a' has missing.* row 1"),
        (pl.DataFrame({"a": [[1], [2]]}), "several values"),
        (pl.DataFrame(), "empty"),
        (pl.LazyFrame(COLUMNS), "Collect it"),
        (pa.table([[1], [2]], names=["a", "a"]), "duplicate"),
    ],
)
def test_bad_frames(X, message):
    with pytest.raises(InputError, match=message):
        Inputs.learn(X)


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_estimators_keep_text_and_dates(make):
    X = GPRegressor()._checked(make(COLUMNS), reset=True)
    np.testing.assert_array_equal(Inputs.learn(X).encode(X), ENCODED)
