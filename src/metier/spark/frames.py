"""Access to a user's DataFrame, and Polars functions as Arrow UDFs.

Spark infers a UDF's calling convention from its signature and annotations, so it is given bare lambdas.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import polars as pl
import pyarrow as pa
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import to_arrow_type

from metier.errors import MetierError
from metier.spark.threads import limit_threads
from metier.tables import cast_to_text, resolve_name_conflicts
from metier.tables.columns import deduplicate_names

SAMPLE_ROW_COUNT = 10_000

type FrameFunction = Callable[[pl.DataFrame], pl.DataFrame]


class InputFrame:
    """A user's DataFrame, whose column names may repeat or contain dots and backticks.

    Attributes:
        names: The user's column names, made unique.
        types: The Spark type of each of `names`.
        frame: The DataFrame, with its columns renamed to c0, c1 and so on.
    """

    def __init__(self, frame: Any) -> None:
        if not isinstance(frame, DataFrame):
            raise MetierError(f"Expected a Spark DataFrame, got {type(frame).__name__}.")
        self.names = deduplicate_names(frame.columns)
        self.types = {name: field.dataType for name, field in zip(self.names, frame.schema, strict=True)}
        self.frame = frame.toDF(*(f"c{index}" for index in range(len(self.names))))

    def __getitem__(self, name: str) -> Column:
        """Return the column `name` of `frame`. A string column is passed through `repair_utf8`."""
        column = sql.col(f"c{self.names.index(name)}")
        return repair_utf8(column) if isinstance(self.types[name], types.StringType) else column

    def to_text(self, name: str) -> Column:
        """Return the column `name` as `tables.cast_to_text` would format it."""
        if has_compatible_string_cast(self.types[name]):
            return self[name].cast("string")
        return apply_arrow_udf(cast_to_text, types.StringType(), self[name])

    def collect_sample(self, names: Iterable[str], max_length: int | None = None) -> pl.DataFrame:
        """Collect the first `SAMPLE_ROW_COUNT` rows of `names`, with strings cut to `max_length`."""
        names = list(dict.fromkeys(names))
        columns = []
        for index, name in enumerate(names):
            column = self[name]
            if max_length and isinstance(self.types[name], types.StringType):
                column = column.substr(1, max_length)
            columns.append(column.alias(f"c{index}"))
        return pl.DataFrame(
            self.frame.select(*columns).limit(SAMPLE_ROW_COUNT).toArrow().rename_columns(names)
        )


def repair_utf8(column: Column) -> Column:
    """Replace invalid UTF-8, which Spark allows and Arrow rejects. The cast also drops any collation."""
    return sql.make_valid_utf8(column.cast("string"))


def has_compatible_string_cast(data_type: types.DataType) -> bool:
    """Return whether Spark casts `data_type` to the same strings as `tables.cast_to_text`."""
    return isinstance(data_type, types.StringType | types.IntegralType | types.NullType)


def apply_arrow_udf(
    function: Callable[..., pl.Series], return_type: types.DataType, *columns: Column
) -> Column:
    """Return `function` applied to batches of `columns` as Polars series. Other columns stay in the JVM."""

    def process_arrays(*arrays: pa.Array) -> pa.Array:
        return function(*map(pl.Series, arrays)).to_arrow().cast(_to_arrow_type(return_type))

    run_udf = limit_threads(process_arrays)
    return sql.arrow_udf(lambda *arrays: run_udf(*arrays), return_type)(*columns)  # type: ignore[call-overload]


def map_partitions(function: FrameFunction, frame: DataFrame, schema: Any) -> DataFrame:
    """Call `function` once with all rows of each non-empty partition. Its result must match `schema`."""

    def process_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if batch_list := list(batches):
            partition = pl.DataFrame(pa.Table.from_batches(batch_list))
            yield from _to_arrow_table(function(partition), schema).to_batches()

    return frame.mapInArrow(limit_threads(process_batches), schema)


def map_groups(function: FrameFunction, frame: DataFrame, *keys: str) -> DataFrame:
    """Call `function`, which must preserve the schema, with the rows of each distinct value of `keys`."""
    schema = frame.schema
    run_udf = limit_threads(lambda table: _to_arrow_table(function(pl.DataFrame(table)), schema))
    return frame.groupBy(*keys).applyInArrow(lambda table: run_udf(table), schema)


def rename_conflicts(names: list[str], output_names: list[str]) -> list[str]:
    """Return `names` with a suffix on each that conflicts with an output. Spark ignores case in names."""
    renames = resolve_name_conflicts(
        [name.lower() for name in names], [name.lower() for name in output_names]
    )
    return [name + renames.get(name.lower(), "")[len(name) :] for name in names]


def _to_arrow_table(table: pl.DataFrame, schema: types.StructType) -> pa.Table:
    return table.to_arrow().cast(pa.schema(_to_arrow_type(schema)))


def _to_arrow_type(data_type: types.DataType) -> pa.DataType:
    return to_arrow_type(data_type, timezone="UTC")
