"""Files to tables, and tables back to files."""

from bayesgp.outputs import atomic, check_writable
from bayesgp.tables.options import ReadOptions
from bayesgp.tables.reading import find_column, read_like, read_table
from bayesgp.tables.writing import write_csv

__all__ = ["ReadOptions", "atomic", "check_writable", "find_column", "read_like", "read_table", "write_csv"]
