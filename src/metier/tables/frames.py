"""Conversion between Polars and the frames of the Python API: pandas, Polars and Arrow."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables.columns import add_columns, deduplicate_names, resolve_name_conflicts
from metier.tables.values import format_cell


def get_column_names(table: Any) -> list[str]:
    """Return the column names that `to_polars` gives `table`."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.collect_schema().names()
    labels = table.columns if _is_pandas(table) else table.column_names
    return deduplicate_names([str(label) for label in labels])


def to_polars(table: Any, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Convert `table`, or only its `columns`, to a Polars frame."""
    names = get_column_names(table)
    selected = names if columns is None else list(dict.fromkeys(columns))
    if missing := [name for name in selected if name not in names]:
        raise MetierError(
            f'The table has no column "{missing[0]}". Its columns are: {format_items(names, 40)}.'
        )
    if isinstance(table, pl.DataFrame):
        return table[selected]
    if isinstance(table, pl.LazyFrame):
        return table.select(pl.selectors.by_name(selected)).collect()
    if _is_pandas(table):
        return pl.DataFrame(
            [_convert_from_pandas(table.iloc[:, names.index(name)]).alias(name) for name in selected]
        )
    return pl.DataFrame(table.rename_columns(names).select(selected))


def to_native(table: Any, frame: pl.DataFrame) -> Any:
    """Convert `frame` to the type of `table`."""
    if isinstance(table, pl.DataFrame):
        return frame
    if isinstance(table, pl.LazyFrame):
        return frame.lazy()
    if not _is_pandas(table):
        return frame.to_arrow()
    import narwhals as nw

    # Column by column, because Polars' own conversion needs pyarrow.
    pandas = nw.dependencies.get_pandas()
    return pandas.DataFrame({column.name: _convert_to_pandas(column, pandas) for column in frame})


def append_columns(table: Any, new: pl.DataFrame) -> Any:
    """Append the columns of `new` to `table`, preserving its type, dtypes and index."""
    if isinstance(table, pl.DataFrame):
        return add_columns(table, new)
    if isinstance(table, pl.LazyFrame):
        # Collected, because a second run of the query need not give its rows in the same order.
        return add_columns(table.collect(), new).lazy()
    added = to_native(table, new)
    if _is_pandas(table):
        result = table.rename(columns=resolve_name_conflicts(list(table.columns), new.columns))
        for name in new.columns:
            result[name] = added[name].array
        return result
    renames = resolve_name_conflicts(table.column_names, new.columns)
    result = (
        table.rename_columns([renames.get(name, name) for name in table.column_names]) if renames else table
    )
    for name in new.columns:
        result = result.append_column(name, added[name])
    return result


def _is_pandas(table: Any) -> bool:
    """Return True for pandas and False for Arrow. Raise `MetierError` for any other type."""
    from narwhals import dependencies

    if dependencies.is_pandas_dataframe(table):
        return True
    if dependencies.is_pyarrow_table(table):
        return False
    raise MetierError(f"Expected a pandas, Polars or Arrow table, and got {type(table).__name__}.")


def _convert_from_pandas(column: Any) -> pl.Series:
    try:
        series = pl.from_pandas(column.rename(None))
        if isinstance(series, pl.Series) and series.dtype != pl.Object:
            return series
    except (
        ImportError,
        TypeError,
        ValueError,
        OverflowError,
        NotImplementedError,
        pl.exceptions.PolarsError,
    ):
        pass  # pyarrow is not installed, or the cells differ in type.
    cells = column.astype(object).where(column.notna(), None).tolist()
    types = set(map(type, cells)) - {type(None)}
    if types in ({str}, {bool}, {float}, {list}) or column.dtype.kind in "iu":
        return pl.Series(cells, strict=False)
    return pl.Series([format_cell(cell) for cell in cells], dtype=pl.String)


def _convert_to_pandas(column: pl.Series, pandas: Any) -> Any:
    if column.has_nulls() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
        return pandas.array(column.to_list(), dtype="Int64" if column.dtype.is_integer() else "boolean")
    return pandas.Series(column.to_list(), dtype=object) if column.dtype.is_nested() else column.to_numpy()
