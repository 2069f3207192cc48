"""A CSV, TSV, xlsx or Parquet file as numbered rows of cells, with no meaning given to them yet."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pandas as pd

from bayesgp.tables.encoding.cells import text
from bayesgp.tables.encoding.spelling import is_number, key, tidy
from bayesgp.tables.files.options import ReadOptions, check_size
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, nearest_names, warn

Rows = dict[int, list[object]]  # by row number, without the empty rows


def read_rows(
    path: Path, options: ReadOptions, expected: Iterable[str], most: int | None = None
) -> tuple[Rows, str | None]:
    """The rows, numbered as a spreadsheet shows them, and the separator if the file is text.

    Of several sheets, the one that mentions an `expected` column name is read.
    """
    if not path.is_file():
        raise InputError("This is a folder, not a file." if path.is_dir() else "There is no such file.")
    check_size(size=path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(path, options.sheet, set(map(key, expected))), None
    if suffix in (".parquet", ".pq"):
        return _parquet(path), None
    if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".gz", ".zip"):
        raise InputError(f"{suffix} files are not read. Save the table as CSV, TSV, xlsx or Parquet.")
    return _delimited(path, options, most)


def _collect(rows: Iterable[Sequence[object]], start: int = 1) -> Rows:
    found: Rows = {}
    cells = 0
    for place, row in enumerate(rows, start):
        tidied = [tidy(cell) for cell in row]
        if any(cell != "" for cell in tidied):
            found[place] = tidied
            cells += len(row)
            check_size(rows=len(found) - 1, columns=len(row), cells=cells)
    return found


def _delimited(path: Path, options: ReadOptions, most: int | None) -> tuple[Rows, str]:
    advice = "Name its encoding with --encoding (cp1252 and utf-16 are common), or save it as UTF-8."
    try:
        content = path.read_text(encoding=options.encoding or "utf-8-sig")
    except UnicodeError:
        raise InputError(f"The file is not {options.encoding or 'UTF-8'} text. {advice}") from None
    except LookupError:
        raise InputError(f"--encoding {options.encoding} is not a known encoding.") from None
    if "\0" in content:
        raise InputError(f"The file holds NUL characters, which no table does. {advice}")
    check_size(rows=content.count("\n") - 1)
    if most is not None and len(re.findall(r"^[^\w\n]*\w", content, re.MULTILINE)) > 1.01 * most:
        raise InputError(f"The file has more than {most:,} rows, which is the limit of this command. Use a part of it.")
    declared = re.match(r"sep=(.)\n", content)  # Excel's hint
    separator = options.separator or (declared[1] if declared else _find_separator(content))
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
    if separator != " ":
        check_size(cells=content.count(separator))
    return _collect(_records(content, separator)), separator


def _records(content: str, separator: str) -> Iterator[list[str]]:
    # Not strict, so that padding may follow a closing quote. The last line shows whether a quote was left open.
    reader = csv.reader(io.StringIO(content + "\n\0"), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            if record == ["\0"]:
                return
            if record and record[-1].endswith("\0"):
                raise csv.Error("a quote is never closed")
            yield record
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"The row on line {line} cannot be read: {error}. Check its quotes.") from None


def _find_separator(content: str) -> str:
    """Of the separators that split all the first rows, or else half, the one that leaves the most numbers."""
    lines = list(islice((line for line in io.StringIO(content[:200_000]) if line.strip()), 200))
    scores = {}
    for separator in "\t;,|":
        try:
            rows = [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if len(row) > 1]
        except csv.Error:  # a wide row that this separator leaves as one long field
            continue
        if rows:
            cells = [cell for row in rows for cell in row[:50] if cell.strip()]
            share = sum(is_number(tidy(cell)) for cell in cells) / max(len(cells), 1)
            scores[separator] = (len(rows) == len(lines), 2 * len(rows) >= len(lines), share, len(rows))
    return max(scores, key=lambda separator: scores[separator], default=",")


@contextmanager
def _opening(kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, ImportError):
        raise
    except Exception as error:  # the readers have no common class for a damaged file
        raise InputError(f"The file cannot be read as {kind}: {tidy(str(error))}") from error


def _workbook(path: Path, name: str | None, expected: set[str]) -> Rows:
    with _opening("xlsx"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and other parts that hold no data
        with zipfile.ZipFile(path) as archive:
            check_size(size=sum(part.file_size for part in archive.infolist()))
            # Parsing a million rows takes a minute, and counting those that end in a value takes a second.
            parts = [part for part in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", part)]
            check_size(rows=min((archive.read(part).count(b"</c></row>") for part in parts), default=0) - 1)
        with pd.ExcelFile(path, engine="openpyxl") as workbook:
            sheets = workbook.book.worksheets
            if name is None:
                chosen = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
            elif not (chosen := [sheet for sheet in sheets if key(sheet.title) == key(name)]):
                raise InputError(f"There is no sheet {name!r}. {nearest_names(name, workbook.sheet_names)}")
            for sheet in chosen:
                sheet.reset_dimensions()  # the stored ones are often wrong
            filled = [sheet for sheet in chosen if any(cell is not None for row in sheet.values for cell in row)]
            filled = [sheet for sheet in filled if _mentions(sheet.values, expected)] or filled
            if len(filled) > 1:
                raise InputError(f"There are sheets {listed(sheet.title for sheet in filled)}. Name one with --sheet.")
            return _collect(filled[0].values) if filled else {}


def _mentions(rows: Iterable[Sequence[object]], names: set[str]) -> bool:
    return any(key(cell) in names for row in islice(rows, 200) for cell in row)


def _parquet(path: Path) -> Rows:
    """The names are row 0, so that the records count from 1."""
    from pyarrow.parquet import read_metadata

    with _opening("Parquet"):
        stored = read_metadata(path)
        check_size(rows=stored.num_rows, columns=stored.num_columns, cells=stored.num_rows * stored.num_columns)
        frame = pd.read_parquet(path)
        if named := [name for name in frame.index.names if name is not None]:
            frame = frame.reset_index(named)
    if not frame.index.equals(pd.RangeIndex(len(frame))):
        warn(f"The index ({listed(frame.index, 2)}) has no name and is left out. To use it as a column, name it.")
    check_size(rows=len(frame), columns=frame.shape[1], cells=frame.size)
    for name in frame.select_dtypes("category"):  # codes such as 1 and 2 stay text
        frame[name] = frame[name].astype(object).map(text, na_action="ignore")
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return _collect([list(map(str, frame.columns)), *([_scalar(cell) for cell in row] for row in cells)], start=0)


def _scalar(cell: object) -> object:
    return str(cell) if pd.api.types.is_list_like(cell) else cell
