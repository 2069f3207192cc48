"""Files to tables, and tables back to files."""

from bayesgp.tables.files.options import ReadOptions
from bayesgp.tables.files.reading import find_column, read_like, read_table
from bayesgp.tables.files.writing import write_csv
from bayesgp.utilities.outputs import atomic, check_writable

__all__ = ["ReadOptions", "atomic", "check_writable", "find_column", "read_like", "read_table", "write_csv"]
