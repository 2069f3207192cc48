import numpy as np
import pandas as pd
import pytest

from bayesgp import datasets
from bayesgp.tables.encoding import guess_kind, split
from bayesgp.utilities.errors import InputError


@pytest.mark.parametrize(
    ("name", "column", "kind"),
    [
        ("crabs", "sex", "binary"),
        ("ripley_synth_train", "yc", "binary"),
        ("fgl", "type", "classes"),
        ("meuse", "ffreq", "classes"),
        ("coal_yearly", "disasters", "count"),
        ("meuse", "zinc", "real"),
        ("mcycle", "accel", "real"),
    ],
)
def test_guesses(name, column, kind):
    assert guess_kind(datasets.load(name)[column]) == kind


def test_every_class_gives_its_share_and_stays_in_training():
    y = np.array(["a"] * 20 + ["b"] * 10 + ["c"])
    train, test = split(y, 0.6, seed=0)
    assert y[test].tolist() == ["a"] * 12 + ["b"] * 6
    assert sorted([*train, *test]) == list(range(31))
    assert split(np.where(y == "a", "z", y), 0.6, seed=0)[1].tolist() == test.tolist()
    assert split(y, 0.6, seed=1)[1].tolist() != test.tolist()


def test_numbers_are_held_out_over_their_range():
    assert (split(np.arange(20) + 0.5, 0.25, seed=0)[1] // 4).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("share", "message"), [(1, "below 1"), (0.2, "too few")])
def test_impossible_splits(share, message):
    with pytest.raises(InputError, match=message):
        split(["a", "b"], share, seed=0)


def test_every_level_of_an_input_stays_in_training():
    y = np.arange(20) + 0.5
    first, second, *others = split(y, 0.25, seed=0)[1].tolist()
    X = pd.DataFrame({"site": pd.Categorical(np.where(np.isin(range(20), [first, second]), "rare", "usual"))})
    assert split(y, 0.25, 0, X)[1].tolist() == [second, *others]
