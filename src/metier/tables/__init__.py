"""Reading and writing tables. Inference may choose only among readings that keep every row and cell."""

from metier.tables.columns import add_columns, find_column, find_text_columns, resolve_name_conflicts
from metier.tables.frames import append_columns, get_column_names, to_native, to_polars
from metier.tables.reading import open_table, read_table
from metier.tables.table import NO_OPTIONS, ReadOptions, Table
from metier.tables.values import ValueLabels, cast_to_text, strip_cells
from metier.tables.writing import WriteResult, check_target, check_writable, write_table

__all__ = [
    "NO_OPTIONS",
    "ReadOptions",
    "Table",
    "ValueLabels",
    "WriteResult",
    "add_columns",
    "append_columns",
    "cast_to_text",
    "check_target",
    "check_writable",
    "find_column",
    "find_text_columns",
    "get_column_names",
    "open_table",
    "read_table",
    "resolve_name_conflicts",
    "strip_cells",
    "to_native",
    "to_polars",
    "write_table",
]
