"""The choices that settle an ambiguous file, and the limits on its size."""

from dataclasses import dataclass

from bayesgp.utilities.errors import InputError

MAX_BYTES = 200_000_000
MAX_ROWS = 1_000_000
MAX_COLUMNS = 25_000
MAX_CELLS = 20_000_000


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line flag of the same name. None leaves the choice to the file."""

    encoding: str | None = None  # UTF-8, with or without a byte-order mark
    separator: str | None = None  # one character, "tab" or "space"
    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "day-first", "month-first" or "year-first"
    sheet: str | None = None
    header_row: int | None = None  # counted from 1
    fold_case: bool = False
    drop_missing: bool = False
    not_missing: tuple[str, ...] = ()  # categories that are spelt as a missing value is, such as NA

    def __post_init__(self) -> None:
        if self.separator not in (None, "tab", "\\t", "space") and (
            len(str(self.separator)) != 1 or str(self.separator) in '"\r\n'
        ):
            raise InputError(f"--separator takes one character, 'tab' or 'space', not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if self.dates not in (None, "day-first", "month-first", "year-first"):
            raise InputError(f"--dates takes day-first, month-first or year-first, not {self.dates!r}.")


def check_size(size: int = 0, rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    """Refuse a file that is past a limit."""
    for what, found, limit in [
        ("bytes", size, MAX_BYTES),
        ("rows", rows, MAX_ROWS),
        ("columns", columns, MAX_COLUMNS),
        ("cells", cells, MAX_CELLS),
    ]:
        if found > limit:
            raise InputError(f"The file has more than {limit:,} {what}, which is the limit. Use a part of it.")
