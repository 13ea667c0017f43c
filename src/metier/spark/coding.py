"""`Coder.code` for a Spark DataFrame."""

from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl
from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql

from metier.coding.coder import Coder
from metier.coding.inputs import JobColumns
from metier.errors import MetierError
from metier.spark.broadcast import broadcast_model, load_broadcast_model
from metier.spark.frames import InputFrame, apply_arrow_udf, rename_conflicts

# Column inference reads only the start of a cell, so longer text need not reach the driver.
_MAX_SAMPLE_CELL_LENGTH = 500
_SAMPLED_TYPES = (types.StringType, types.IntegralType, types.FloatType, types.DoubleType)
_OUTPUT_PREFIX = "occupation_"

_load_default_coder = cache(Coder.load)


def code(
    frame: DataFrame,
    coder: Coder | str | Path | None = None,
    *,
    title: str | None = None,
    description: str | None = None,
    context: str | None = None,
    level: str | int | None = None,
    top: int = 1,
    min_confidence: float | None = None,
    all_levels: bool = False,
) -> DataFrame:
    """Append the output columns of `Coder.code`, whose keyword arguments these are.

    Args:
        frame: The jobs, as a batch or a stream. Manual decisions in an already coded frame are kept.
        coder: A `Coder`, the path of a saved model on the driver, or None for the built-in model.
        title: The job title column. If None, it is inferred from the first rows, or a stream's column names.

    Returns:
        A lazy DataFrame with all of `frame`'s columns and the output columns.

    Raises:
        MetierError: A column or an option is invalid.
    """
    source = InputFrame(frame)
    coder = _resolve_coder(coder)
    job_columns = _find_job_columns(source, title, description, context)
    input_names = _select_input_names(job_columns, source.names)
    options: dict[str, Any] = {
        "title": job_columns.title or "",
        "description": job_columns.description or "",
        "context": job_columns.context or "",
        "level": level,
        "top": top,
        "min_confidence": min_confidence,
        "all_levels": all_levels,
    }
    # Coding zero rows validates the options on the driver, and gives the output schema.
    empty_inputs = pl.DataFrame(schema=dict.fromkeys(input_names, pl.String))
    empty_outputs = _predict_outputs(coder, empty_inputs, options)
    fields = [
        types.StructField(column.name, types.DoubleType() if column.dtype.is_float() else types.StringType())
        for column in empty_outputs
    ]
    code_batch = partial(_code_batch, broadcast_model(coder, frame.sparkSession), options, input_names)
    outputs = apply_arrow_udf(code_batch, types.StructType(fields), *(source[name] for name in input_names))
    # A generator stops the optimiser from evaluating the UDF again for a filter on its outputs.
    coded = source.frame.select("*", sql.inline(sql.array(outputs)))
    return coded.toDF(*rename_conflicts(frame.columns, empty_outputs.columns), *empty_outputs.columns)


def _resolve_coder(coder: object) -> Coder:
    if isinstance(coder, Coder):
        return coder
    if coder is None:
        return _load_default_coder()
    if not isinstance(coder, str | PathLike):
        raise MetierError(f"`coder` must be a Coder or the path of a model, got {type(coder).__name__}.")
    return Coder.load(Path(coder))


def _find_job_columns(source: InputFrame, title: str | None, description: Any, context: Any) -> JobColumns:
    """Resolve the columns. Inferring the title needs rows, since a `Title` column may hold Mr and Ms."""
    sample = pl.DataFrame(schema=source.names)
    sampled_names = [name for name in source.names if isinstance(source.types[name], _SAMPLED_TYPES)]
    if title is None and sampled_names and not source.frame.isStreaming:
        rows = source.collect_sample(sampled_names, _MAX_SAMPLE_CELL_LENGTH)
        sample = pl.concat([sample, rows], how="diagonal_relaxed")
    return JobColumns.find(sample, title, description, context)


def _select_input_names(job_columns: JobColumns, names: list[str]) -> list[str]:
    """Return the columns that `Coder.code` reads: the job's text, and outputs that may record decisions."""
    input_names = []
    for name in filter(None, job_columns):
        input_names += [name] if name in names else name.split(",")
    if "occupation_status" in names:
        input_names += [name for name in names if name.startswith(_OUTPUT_PREFIX)]
    return list(dict.fromkeys(input_names))


def _predict_outputs(coder: Coder, inputs: pl.DataFrame, options: dict[str, Any]) -> pl.DataFrame:
    return coder.code(inputs, **options)[:, inputs.width :]


def _code_batch(coder_file: str, options: dict[str, Any], names: list[str], *columns: pl.Series) -> pl.Series:
    inputs = pl.DataFrame(dict(zip(names, columns, strict=True)))
    return _predict_outputs(load_broadcast_model(coder_file), inputs, options).to_struct()
