import pytest

from bayesgp import datasets
from bayesgp.utilities.errors import InputError


def test_every_table_has_its_rows():
    assert {name: len(datasets.load(name)) for name in datasets.NAMES} == {
        "air_passengers": 144,
        "airquality": 153,
        "birthwt": 189,
        "housing": 72,
        "la_ozone": 342,
        "pbc": 418,
        "coal": 191,
        "coal_yearly": 112,
        "crabs": 200,
        "epilepsy": 236,
        "fgl": 214,
        "ionosphere": 351,
        "iris": 150,
        "leukemia": 1043,
        "mauna_loa_co2": 557,
        "mcycle": 133,
        "meuse": 155,
        "meuse_grid": 3103,
        "pima_test": 332,
        "pima_train": 200,
        "ripley_synth_test": 1000,
        "ripley_synth_train": 250,
        "scotlip": 56,
        "scotlip_edges": 132,
        "sleepstudy": 180,
    }


def test_coal_by_year():
    coal = datasets.load("coal_yearly")
    assert coal["year"].iloc[[0, -1]].tolist() == [1851, 1962]
    assert coal["disasters"].iloc[:5].tolist() == [4, 5, 4, 1, 0]
    assert coal["disasters"].sum() == 191


def test_unknown_name():
    with pytest.raises(InputError, match="Did you mean 'crabs'"):
        datasets.load("crab")
