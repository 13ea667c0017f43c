"""`extract_skills` for a Spark DataFrame."""

from functools import partial
from pathlib import Path

import polars as pl
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql

from metier.skills.api import resolve_extractor
from metier.skills.columns import ROW_COLUMN, TextColumns, join_texts
from metier.skills.extractor import DEFAULT_MIN_CONFIDENCE, SkillExtractor, check_limits
from metier.spark.broadcast import broadcast_model, load_broadcast_model
from metier.spark.frames import InputFrame, apply_arrow_udf, rename_conflicts
from metier.taxonomy.taxonomy import Taxonomy

_SPARK_TYPES = {pl.Int64: types.LongType(), pl.Float64: types.DoubleType(), pl.String: types.StringType()}


def extract_skills(
    frame: DataFrame,
    taxonomy: str | Path | Taxonomy | SkillExtractor = "soc",
    *,
    id: str | None = None,
    title: str | None = None,
    description: str | None = None,
    top: int | None = None,
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
) -> DataFrame:
    """Return a lazy DataFrame of what `metier.extract_skills` finds, whose arguments these are.

    Spark's rows have no order, so there is no `row`. Each skill has its row's id or, without a column of
    ids, all of the row's columns. `frame` may be a stream.

    Raises:
        MetierError: An option, a column or the taxonomy is invalid.
    """
    check_limits(top, min_confidence)
    source = InputFrame(frame)
    columns = TextColumns.find(pl.DataFrame(schema=source.names), id, title, description, "The table")
    skills = build_skill_arrays(source, columns.texts, resolve_extractor(taxonomy), top, min_confidence)
    kept_names = [columns.id] if columns.id else source.names
    result = source.frame.select(*(source[name] for name in kept_names), sql.inline(skills))
    output_names = result.columns[len(kept_names) :]
    return result.toDF(*rename_conflicts(kept_names, output_names), *output_names)


def build_skill_arrays(
    source: InputFrame,
    text_names: list[str],
    extractor: SkillExtractor,
    top: int | None = None,
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
) -> Column:
    """Return a column with an array of structs for each row: the skills in its columns `text_names`."""
    schema = extractor.extract([]).drop(ROW_COLUMN).schema
    fields = [types.StructField(name, _SPARK_TYPES[dtype.base_type()]) for name, dtype in schema.items()]
    extract_batch = partial(
        _extract_batch, broadcast_model(extractor, source.frame.sparkSession), top, min_confidence
    )
    array_type = types.ArrayType(types.StructType(fields))
    return apply_arrow_udf(extract_batch, array_type, *(source[name] for name in text_names))


def _extract_batch(file_name: str, top: int | None, min_confidence: float, *columns: pl.Series) -> pl.Series:
    skills = load_broadcast_model(file_name).extract(join_texts(*columns), top, min_confidence)
    arrays = skills.group_by(ROW_COLUMN).agg(skills=pl.struct(pl.exclude(ROW_COLUMN)))
    rows = pl.select(pl.int_range(1, len(columns[0]) + 1).alias(ROW_COLUMN))
    return rows.join(arrays, on=ROW_COLUMN, how="left", maintain_order="left")["skills"]
