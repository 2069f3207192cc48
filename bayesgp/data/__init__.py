"""Tables and labels to arrays and back."""

from bayesgp.data.holdout import guess_kind, split
from bayesgp.data.inputs import Column, Inputs, check_lengths
from bayesgp.data.messages import nearest_names
from bayesgp.data.options import DataWarning, ReadOptions
from bayesgp.data.tables import find_column, read_like, read_table
from bayesgp.data.targets import Target
from bayesgp.data.writing import atomic, check_writable, write_csv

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
