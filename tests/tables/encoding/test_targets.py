import json

import numpy as np
import pandas as pd
import pytest

from bayesgp.tables.encoding import Target
from bayesgp.utilities.errors import InputError


@pytest.mark.parametrize("labels", [[0, 1], [-1, 1], [1.0, 2.0], [False, True], ["no", "yes"]])
@pytest.mark.parametrize("make", [list, pd.Series, pd.DataFrame, pd.Categorical, lambda y: np.array(y)[:, None]])
def test_labels_come_back_as_they_went_in(labels, make):
    y = make([labels[1], labels[0], labels[1]])
    target = Target.from_dict(json.loads(json.dumps(Target.learn(y, "binary").to_dict())))
    assert target == Target.learn(y, "binary")
    assert target.classes.tolist() == labels and target.classes.dtype == np.array(labels).dtype
    assert target.encode(y).tolist() == [1, 0, 1] and target.encode(y).dtype == np.int64
    assert Target.learn(y, "signs").encode(y).tolist() == [1.0, -1.0, 1.0]


def test_numbers():
    y = pd.Series([3, 0], name="cases")
    target = Target.learn(y, "count")
    assert (target.name, target.classes, target.codes) == ("cases", None, None)
    assert target.encode(y).dtype == np.float64 and target.encode(y).tolist() == [3, 0]


def test_orders_and_absent_classes():
    y = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True)
    assert Target.learn(y, "ordinal").encode(y).tolist() == [2, 0]
    assert Target.learn(y, "classes").classes.tolist() == ["low", "high"]
    assert Target.learn([9, 3, 7], "classes").index([7.0, 9.0]).tolist() == [1, 2]
    assert Target.learn([0, 2], "classes", count=4).classes.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("y", "kind", "count", "message"),
    [
        ([1, np.nan], "real", None, "missing.* row 1"),
        (["a", "b"], "real", None, r"rows 0 \('a'\), 1"),
        ([1, -2], "count", None, r"negative counts in row 1 \(-2\)"),
        ([1, 2.5], "count", None, "fractional counts in row 1"),
        ([1, 1], "binary", None, "only one class"),
        ([1, 2, 3], "signs", None, "models.softmax"),
        ([1, 2, "x"], "classes", None, r"mixes text.* row 2"),
        ([1, np.inf], "binary", None, "infinite"),
        (["a", "b"], "ordinal", None, "no order"),
        ([3, 7], "classes", 3, "model has 3"),
        (range(51), "classes", None, "regression"),
        (np.ones((2, 2)), "real", None, "one column"),
    ],
)
def test_bad_targets(y, kind, count, message):
    with pytest.raises(InputError, match=message):
        Target.learn(y, kind, count)


def test_an_unseen_label():
    with pytest.raises(InputError, match=r"row 1 \('c'\)"):
        Target.learn(["a", "b"], "binary").encode(["a", "c"])
