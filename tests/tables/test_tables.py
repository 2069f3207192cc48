import datetime

import numpy as np
import pandas as pd
import pytest

from bayesgp.tables.encoding import Inputs, Target
from bayesgp.tables.files import options, read_like, read_table
from bayesgp.utilities.errors import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::bayesgp.DataWarning")
TABLE = {"size": [1.5, 1200.25, -3.0], "site": ["Orléans", "Ulm", "Ulm"], "y": [0, 1, 1]}


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("size,site,y\n1.5,Orléans,0\n1200.25,Ulm,1\n-3,Ulm,1", [2, 3, 4]),
        ("\ufeffsize;site;y\r\n1,5;Orléans;0\r\n1.200,25;Ulm;1\r\n−3;Ulm;1\r\n", [2, 3, 4]),
        ("sep=;\nsize;site;y\n1,5;Orléans;0\n1 200,25;Ulm;1\n(3);Ulm;1\n", [3, 4, 5]),
        ("size\tsite\ty\t\r1.5\tOrle\u0301ans\t0\t\r1200.25\tUlm\t1\t\r-3\tUlm\t1\t\r", [2, 3, 4]),
        ('Survey\nBy,Ann\n\n size , site ,y\n$1.5, Orléans ,0\n,,\n"$1,200.25", "Ulm" ,1\n-$3,Ulm,1\n\n', [5, 7, 8]),
    ],
)
def test_ways_to_save_one_table(file, content, rows):
    frame = read_table(file(content), target=" Y")
    assert frame.to_dict("list") == TABLE and frame.index.tolist() == rows
    assert (frame.attrs["target"], frame.attrs["dropped"]) == ("y", 0) and frame["y"].dtype == np.int64


def test_workbooks_and_parquet(tmp_path):
    table = pd.DataFrame(TABLE).assign(wet=[True, False, True], when=pd.date_range("2024-01-01", periods=3))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["first"]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    table.set_index("when").to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"'Notes', 'Data'.*--sheet"):
        read_table(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx", target="y")["y"].tolist() == TABLE["y"]
    for frame, first in [(read_table(tmp_path / "a.xlsx", sheet="data"), 4), (read_table(tmp_path / "a.parquet"), 1)]:
        assert frame.to_dict("list") == table.to_dict("list")
        assert frame.index[0] == first and frame["wet"].dtype == bool


@pytest.mark.parametrize(
    ("content", "message", "flags", "values"),
    [
        ("x,y\né,1\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, ["é"]),
        ("x,y\né,1\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, ["é"]),
        ("x;y\n1,234;1\n", r"row 2 \('1,234'\).*--decimal", {"decimal": ","}, [1.234]),
        ("x;y\n1.234;1\n", "--decimal", {"decimal": ","}, [1234]),
        ("x,y\n01/02/24,1\n", "--dates", {"dates": "day-first"}, [datetime.datetime(2024, 2, 1)]),
        ("x,y\nyes,1\nYes,2\nyes,3\n", "row 3, 'Yes'.*--fold-case", {"fold_case": True}, ["yes"] * 3),
        ("x,y\n1,1\n2,2\n3+,3\n", r"row 4 \('3\+'\).*--categorical", {"categorical": ["X"]}, ["1", "2", "3+"]),
        ("x  y\n1  2\n", "--separator", {"separator": "space"}, [1]),
        ("y,label\nx,y\n1,2\n3,4\n", "row 2", {"header_row": 2}, [1, 3]),
    ],
)
def test_the_named_flag_settles_it(file, content, message, flags, values):
    with pytest.raises(InputError, match=message):
        read_table(file(content), target="y")
    assert read_table(file(content), target="y", **flags)["x"].tolist() == values


@pytest.mark.parametrize(
    "cell",
    ["2024-03-14", "2024/3/14", "14.03.2024", "3/14/24 12:00 AM", "14-Mar-24", "March 14, 2024", "2024-03-14T01:00+01"],
)
def test_dates(file, cell):
    found = pd.to_datetime(read_table(file(f'x,y\n"{cell}",1\n'))["x"], utc=True)
    assert found.tolist() == [datetime.datetime(2024, 3, 14, tzinfo=datetime.UTC)]


def test_other_columns_prove_the_decimal_mark(file):
    assert read_table(file("a;b;c\n1.234;0,5;50%\n")).to_numpy().tolist() == [[1234, 0.5, 0.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("1,2\n3,4\n", "where column names should be"),
        ("x,yy\n1,2\n", "Did you mean 'yy'"),
        ("x,x,y\n1,2,3\n", "named 'x'"),
        ("x,y\n1,2\n1,5,2\n", "Row 3 has 3 cells"),
        ('x,y\n1,2\n3,"a\n4,b\n', "line 3.*quote"),
        ("x,y\n1,2\ninf,3\n", "infinite values in row 3"),
        ("x,y\n5%,2\n6%,2\n7,3\n", "unit in row 4"),
        ("x;y\n1.5;2\n2.5;2\n3,5;3\n", r"row 4 \('3,5'\)"),
        ("x,y\n13/01/2024,1\n01/14/2024,2\n", "impossible dates in row 3"),
        ("x,y\n" + "".join(f"n{i},1\n" for i in range(201)), "201 categories.*--drop"),
    ],
)
def test_bad_files(file, content, message):
    with pytest.raises(InputError, match=message):
        read_table(file(content), target="y")


def test_absent_and_damaged_files(file, tmp_path):
    with pytest.raises(InputError, match=r"none\.csv: There is no such file"):
        read_table(tmp_path / "none.csv")
    for name in ("a.xlsx", "a.parquet"):
        with pytest.raises(InputError, match="cannot be read as"):
            read_table(file("x,y\n1,2\n", name))


def test_missing_cells(file):
    path = file("x,junk,y\n1,,a\nNA,1,b\n-,x,b\n4,2,n/a\n5,3,c\n")
    with pytest.raises(InputError, match=r"'x' has missing cells in rows 3, 4.*'y'.*--drop-missing"):
        read_table(path, drop=["JUNK"])
    with pytest.warns(DataWarning, match="3 of 5 rows"):
        frame = read_table(path, drop=["junk"], drop_missing=True)
    assert frame.to_dict("index") == {2: {"x": 1, "y": "a"}, 6: {"x": 5, "y": "c"}} and frame.attrs["dropped"] == 3


@pytest.mark.parametrize(
    "content", ["x,y\na,1\nb,2\nTotal,3\n", "x,y\na,1\nb,2\n\nSource: survey\n", ",x,y\n0,a,1\n1,b,2\n"]
)
def test_what_is_not_the_table_is_left_out_aloud(file, content):
    with pytest.warns(DataWarning, match="left out"):
        assert read_table(file(content), target="y").to_dict("list") == {"x": ["a", "b"], "y": [1, 2]}


def test_one_column_saved_with_its_index(file):
    with pytest.warns(DataWarning, match="no name"):
        frame = read_like(file(",x\n0,1.5\n1,2.5\n"), Inputs.learn(pd.DataFrame({"x": [0]})))
    assert frame.to_dict("list") == {"x": [1.5, 2.5]}


def test_identifiers(file):
    rows = "".join(f"{i + 1},p{i},{i * i + 70},{1990 + i},{i},{i}\n" for i in range(12))
    with pytest.warns(DataWarning) as caught:
        read_table(file("n,name,PatientID,Jahr,day,y\n" + rows), target="y")
    assert [str(each.message).split("'")[1] for each in caught] == ["n", "name", "PatientID"]


@pytest.mark.parametrize("limit", ["BYTES", "ROWS", "COLUMNS", "CELLS"])
def test_limits(file, monkeypatch, limit):
    monkeypatch.setattr(options, f"MAX_{limit}", 1)
    with pytest.raises(InputError, match=f"more than 1 {limit.lower()}"):
        read_table(file("x,y\n1,2\n3,4\n"))


def test_a_gene_expression_table_is_not_too_wide(file):
    content = ",".join(f"g{j}" for j in range(7129)) + "\n" + ",".join(["0.5"] * 7129)
    assert read_table(file(content)).shape == (1, 7129)


def test_a_second_file_is_read_as_the_first(file):
    train = read_table(file("soil,size,y\n01,1.5,no\nclay,2,yes\nsand,3,no\n"), target="y")
    inputs, target = Inputs.learn(train.drop(columns="y")), Target.learn(train["y"], "binary")
    path = file("Y,note,note, SIZE,Soil\nYES,,x,4,1\n")
    assert inputs.encode(read_like(path, inputs)).tolist() == [[1, 0, 0, 4]]
    with pytest.raises(InputError, match="--fold-case"):
        read_like(path, inputs, target)
    assert target.encode(read_like(path, inputs, target, fold_case=True)["y"]).tolist() == [1]
    with pytest.raises(InputError, match=r"'soil'.* row 2 \('peat'\)"):
        read_like(file("soil,size\npeat,1\n"), inputs)
    with pytest.raises(InputError, match="no column 'size'"):
        read_like(file("soil,y\nclay,no\n"), inputs)


def test_a_category_spelt_as_a_missing_value(file):
    path = file("region,y\nNA,1\nEU,2\nNA,3\n")
    with pytest.raises(InputError, match="If 'NA' is a category, give --not-missing 'NA'"):
        read_table(path)
    assert read_table(path, not_missing=("NA",))["region"].tolist() == ["NA", "EU", "NA"]


@pytest.mark.parametrize(
    ("name", "limit", "parser"), [("a.xlsx", "ROWS", "ExcelFile"), ("a.parquet", "CELLS", "read_parquet")]
)
def test_limits_are_met_before_parsing(tmp_path, monkeypatch, name, limit, parser):
    getattr(pd.DataFrame(TABLE), "to_excel" if name.endswith("xlsx") else "to_parquet")(tmp_path / name, index=False)
    monkeypatch.setattr(options, f"MAX_{limit}", 2)
    monkeypatch.delattr(pd, parser)
    with pytest.raises(InputError, match=f"more than 2 {limit.lower()}"):
        read_table(tmp_path / name)
