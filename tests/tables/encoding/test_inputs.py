import datetime
import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from bayesgp.tables.encoding import Inputs, check_lengths
from bayesgp.utilities.errors import InputError

FRAME = pd.DataFrame(
    {
        "size": [1.5, 2.0, 3.0],
        "sp": ["O", "B", "O"],
        "site": ["c", "a", "b"],
        "wet": [True, False, True],
        "when": pd.to_datetime(["1970-01-02 00:00", "1970-01-03 12:00", "1969-12-31 00:00"]),
        7: pd.Series([1, 2.5, 3], dtype=object),
    }
)
ENCODED = [[1.5, 1, 0, 0, 1, 1, 1, 1], [2, 0, 1, 0, 0, 0, 2.5, 2.5], [3, 1, 0, 1, 0, 1, -1, 3]]


def encode(X):
    return Inputs.learn(X).encode(X)


def test_a_mixed_frame():
    inputs = Inputs.learn(FRAME)
    assert inputs.names == ("size", "sp=O", "site=a", "site=b", "site=c", "wet", "when", "7")
    assert inputs.owners == ("size", "sp", "site", "site", "site", "wet", "when", "7")
    assert inputs.encode(FRAME).tolist() == ENCODED
    assert inputs.encode(FRAME.iloc[1:2, ::-1].assign(extra=np.nan)).tolist() == ENCODED[1:2]
    assert (inputs.axis(6, [1, 2.5, -1]) == FRAME["when"].to_numpy()).all()
    assert inputs.axis(0, [4]).tolist() == [4]
    assert Inputs.from_dict(json.loads(json.dumps(inputs.to_dict()))) == inputs


@pytest.mark.parametrize(
    "make", [list, np.array, jnp.array, pd.Series, pd.array, np.ma.array, lambda x: jnp.array(x, jnp.bfloat16)]
)
def test_one_dimension(make):
    inputs = Inputs.learn(make([1, 2]))
    assert inputs.flat and inputs.names == ("x0",)
    assert inputs.encode(make([3])).dtype == np.float64
    assert inputs.encode([[3], [4]]).tolist() == [[3], [4]]


def test_the_matrix_is_a_copy():
    X = np.ones((2, 2))
    for given in (X, pd.DataFrame(X, copy=False)):
        assert not np.shares_memory(encode(given), X) and encode(given).flags.writeable


def test_arrays_and_frames_stand_in_for_each_other():
    frame = pd.DataFrame({"b": [1], "a": [2]})
    assert Inputs.learn(frame).encode([[3, 4]]).tolist() == [[3, 4]]
    assert Inputs.learn([[3, 4]]).encode(frame).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "dates",
    [
        ["1970-02-01"],
        [datetime.date(1970, 2, 1)],
        np.array(["1970-02-01"], "datetime64[D]"),
        pd.Series(pd.to_datetime(["1970-02-01 02:00+02:00"])),
        pd.Series(pd.period_range("1970-02", periods=1, freq="M")),
        pd.Series(pd.to_timedelta([31], unit="D")),
    ],
)
def test_dates_are_days(dates):
    assert encode(dates).tolist() == [[31]]


def test_a_categorical_keeps_the_order_of_its_levels_but_not_those_without_rows():
    inputs = Inputs.learn(pd.Series(pd.Categorical([1, 2, 3], [3, 4, 2, 1]), name="soil"))
    assert inputs.encode([3.0, 1.0]).tolist() == [[1, 0, 0], [0, 0, 1]]
    with pytest.raises(InputError, match=r"'soil' has a category that the fit did not see in row 0 \(4\)"):
        inputs.encode(pd.Categorical([4], [3, 4, 2, 1]))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [3, np.nan]], "'x1' has missing.* row 1"),
        ([1, np.inf], r"infinite values in row 1"),
        (["a", None], "missing.* row 1"),
        (["a", np.nan], "missing.* row 1"),
        (pd.Series([1, None], dtype="Int64"), "missing.* row 1"),
        (np.ma.array([1, 2], mask=[0, 1]), "missing.* row 1"),
        (np.array(["2020-01-01", "NaT"], "datetime64[D]"), "missing.* row 1"),
        (pd.DataFrame({"a": ["1", "oops", "3"]}, index=[2, 3, 4]), r"'a'.* row 3 \('oops'\)"),
        ([1j], "complex"),
        ([], "empty"),
        (3.0, "not float"),
        ([[1, 2], [3]], "differ in length"),
        (np.ones((2, 2, 2)), r"\(2, 2, 2\)"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "duplicate column names: '1'"),
        ([f"n{i}" for i in range(201)], "201 categories"),
    ],
)
def test_bad_training_inputs(X, message):
    with pytest.raises(InputError, match=message):
        Inputs.learn(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.rename(columns={"size": "Size"}), "lacks.*'size'. Did you mean 'Size'"),
        (FRAME.assign(sp=["O", "B", "Z"]), r"'sp'.* row 2 \('Z'\)"),
        (FRAME.assign(when=1.0), "'when' should hold dates"),
        (FRAME.assign(size=FRAME["when"]), "'size' should hold numbers"),
        (np.ones((1, 6)), "must be a DataFrame"),
    ],
)
def test_bad_new_inputs(X, message):
    with pytest.raises(InputError, match=message):
        Inputs.learn(FRAME).encode(X)


def test_wrong_sizes():
    with pytest.raises(InputError, match=r"1 column.*\(1, 2\)"):
        Inputs.learn(np.ones((3, 2))).encode([1, 2])
    with pytest.raises(InputError, match="3 rows but y has 2"):
        check_lengths(np.ones((3, 1)), np.ones(2))
