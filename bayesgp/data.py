"""The released names of `bayesgp.tables` and `bayesgp.encoding`, for programs that import them from here."""

from bayesgp.encoding import Column, Inputs, Target, check_lengths, guess_kind, split
from bayesgp.errors import DataWarning
from bayesgp.messages import nearest_names
from bayesgp.tables import ReadOptions, atomic, check_writable, find_column, read_like, read_table, write_csv

__all__ = [
    "Column",
    "DataWarning",
    "Inputs",
    "ReadOptions",
    "Target",
    "atomic",
    "check_lengths",
    "check_writable",
    "find_column",
    "guess_kind",
    "nearest_names",
    "read_like",
    "read_table",
    "split",
    "write_csv",
]
