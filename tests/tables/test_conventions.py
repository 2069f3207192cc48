import json

import pandas as pd
import pytest

from bayesgp.tables.encoding import Inputs
from bayesgp.tables.files import read_like, read_table
from bayesgp.utilities.errors import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::bayesgp.DataWarning")


def column(*cells, separator="\t"):
    return "".join(f"{cell}{separator}{last}\n" for cell, last in zip(["x", *cells], "yabcdefg"))


def reloaded_inputs(path, **flags):
    X = read_table(path, target="y", **flags).drop(columns="y").iloc[:1]
    return Inputs.from_dict(json.loads(json.dumps(Inputs.learn(X).to_dict())))


@pytest.mark.parametrize(
    ("training", "flags", "cell", "value"),
    [
        ("x\ty\n7.730\t77,2\n848\t8,6\n", {}, "2.500", 2500),
        (column("1.200"), {"decimal": ","}, "2.500", 2500),
        (column("0.5"), {}, "2.500", 2.5),
        (column("0.5"), {}, "2,500", 2500),
        (column("0,5"), {}, "2.5", 2.5),
        (column("25/12/2023"), {}, "01/02/2024", pd.Timestamp("2024-02-01")),
        (column("12/25/2023"), {}, "01/02/24", pd.Timestamp("2024-01-02")),
        (column("12/25/2023"), {}, "13/02/2024", pd.Timestamp("2024-02-13")),
        (column("23-01-03"), {"dates": "year-first"}, "24-02-05", pd.Timestamp("2024-02-05")),
    ],
)
def test_the_training_file_settles_what_a_later_one_leaves_open(file, training, flags, cell, value):
    inputs = reloaded_inputs(file(training), **flags)
    assert read_like(file(column(cell)), inputs)["x"].tolist() == [value]


def test_a_flag_overrules_the_training_file(file):
    inputs = reloaded_inputs(file(column("0,5")))
    assert read_like(file(column("2.500")), inputs, decimal=".")["x"].tolist() == [2.5]


def test_a_training_file_that_shows_no_mark_settles_nothing(file):
    inputs = reloaded_inputs(file(column("950")))
    with pytest.raises(InputError, match="--decimal"):
        read_like(file(column("2.500")), inputs)


@pytest.mark.parametrize("separator", ["\t", ";", "|", ","])
def test_a_point_that_may_mark_thousands_is_asked_about(file, separator):
    path = file(column("950", "1.200", separator=separator))
    with pytest.raises(InputError, match=r"row 3 \('1.200'\).*--decimal"):
        read_table(path)
    assert read_table(path, decimal=",")["x"].tolist() == [950, 1200]


@pytest.mark.parametrize("cells", [("1.200", "2.375"), ("1", "1.125")])
def test_between_commas_a_point_is_decimal(file, cells):
    assert read_table(file(column(*cells, separator=",")))["x"].tolist() == list(map(float, cells))


def dates(path, **flags):
    in_utc = pd.to_datetime(read_table(path, **flags)["x"], utc=True)
    return in_utc.dt.strftime("%Y-%m-%d %H:%M").str.removesuffix(" 00:00").tolist()


@pytest.mark.parametrize("mark", "-/.")
def test_a_year_that_may_come_first_is_asked_about(file, mark):
    path = file(column("23-01-03", "23-01-14", "23-02-25").replace("-", mark))
    with pytest.raises(InputError, match=r"--dates day-first or --dates year-first"):
        read_table(path)
    assert dates(path, dates="year-first") == ["2023-01-03", "2023-01-14", "2023-02-25"]


def test_the_only_possible_order_is_taken(file):
    assert dates(file(column("98-01-03", "01-02-04"))) == ["1998-01-03", "2001-02-04"]


def test_the_far_likelier_order_is_taken_aloud(file):
    path = file(column("03/01/23", "25/02/23"))
    with pytest.warns(DataWarning, match="'x' is read as day-first.*--dates year-first"):
        assert dates(path) == ["2023-01-03", "2023-02-25"]
    assert dates(path, dates="day-first") == ["2023-01-03", "2023-02-25"]


@pytest.mark.parametrize("spelling", ["20-Jul-{}", "20 July {}", "20Jul{}", "20/07/{}", "7/20/{}", "Jul 20, {}"])
def test_one_rule_for_the_century(file, spelling):
    assert dates(file(column(spelling.format(72), spelling.format("05")))) == ["1972-07-20", "2005-07-20"]
    with pytest.warns(DataWarning, match="'x' has years of two digits"):
        assert dates(file(column(spelling.format(50), spelling.format(49)))) == ["1950-07-20", "2049-07-20"]


@pytest.mark.parametrize("day", ["2024-03-14", "14/03/2024", "14 Mar 2024"])
@pytest.mark.parametrize(
    ("zone", "time"),
    [
        ("GMT+2", "10:00"),
        ("UTC-5", "17:00"),
        ("UTC+05:30", "06:30"),
        ("GMT+0200 (Central European Summer Time)", "10:00"),
        ("+02:00", "10:00"),
        ("PM GMT+2", "10:00"),
        ("UTC", "12:00"),
    ],
)
def test_a_positive_offset_is_east(file, day, zone, time):
    assert dates(file(column(f"{day} 12:00 {zone}"))) == [f"2024-03-14 {time}"]


@pytest.mark.parametrize("zone", ["EST", "PM PST", "AMT"])
def test_a_named_zone_is_refused(file, zone):
    with pytest.raises(InputError, match="names a time zone"):
        read_table(file(column(f"2024-03-14 12:00 {zone}")))
