"""`impute` for Spark DataFrames. The driver collects only counts and bounded samples."""

import warnings
from collections.abc import Sequence
from typing import Unpack

import polars as pl
from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql

from metier.errors import MetierError
from metier.imputation.api import ImputationOptions, parse_options
from metier.imputation.config import ImputationConfig, validate_integer
from metier.imputation.partitioning import (
    UNLABELLED_FOLD,
    PartitionStats,
    TaskRunner,
    fit_calibrator,
    plan_tasks,
)
from metier.imputation.sampling import FOLD_COUNT, compute_fold_scores, compute_sampling_scores
from metier.spark.frames import FrameFunction, map_partitions
from metier.spark.postings import DistributedPostings
from metier.spark.routing import assign_key_ranges, partition_by_task

_CALIBRATION_SCHEMA = (
    "query_fold int, is_masked boolean, key string, features array<double>, method int, is_correct boolean"
)


def impute(
    postings: DataFrame,
    skills: DataFrame | None = None,
    *,
    order: str | None = None,
    rows_per_task: int = 200_000,
    **options: Unpack[ImputationOptions],
) -> DataFrame:
    """Return what `metier.impute` gives for the postings sorted by `order`, and then by id as text.

    Args:
        postings: As for `metier.impute`.
        skills: As for `metier.impute`.
        order: A column that defines the row order, which breaks ties for a group's modal code.
        rows_per_task: Approximate limit on the rows that one task predicts. It does not affect the result.
        **options: As for `metier.impute`, except `blend`.

    Returns:
        An eagerly computed and cached DataFrame, in no particular order.

    Raises:
        MetierError: An option or the input is invalid.
    """
    spec, config = parse_options(options)
    rows_per_task = validate_integer("rows_per_task", rows_per_task)
    if config.blend:
        raise MetierError("`blend` trains its model on one machine. Use metier.impute, or omit `blend`.")
    source = DistributedPostings(postings, skills, spec, order)
    source.raw_rows.persist()
    try:
        labelled_count = source.validate_rows()
        rows = _assign_folds(source.rows, labelled_count, config.seed)
        stats = _collect_stats(rows)
        for message in [*source.warnings, *stats.collect_warnings(source.find_disjoint_roles(), config)]:
            warnings.warn(message, stacklevel=2)
        result = _impute_rows(rows, stats, config, rows_per_task, source.id_type)
        result = result.toDF(source.columns["id"], source.columns["label"], *result.columns[2:]).persist()
        result.count()  # Fills the cache while the input is still cached.
        return result
    finally:
        source.raw_rows.unpersist()


def _assign_folds(rows: DataFrame, labelled_count: int, seed: int) -> DataFrame:
    """Add `fold` and `sampling_score`. Folds from `FOLD_COUNT` up are never held out, and are merged."""
    fold_score = compute_fold_scores(sql.col("fold_checksum"), labelled_count, seed)
    labelled_fold = sql.least(sql.floor(fold_score), sql.lit(FOLD_COUNT))
    fold = sql.when(sql.col("code").isNull(), UNLABELLED_FOLD).otherwise(labelled_fold).cast("int")
    sampling_score = compute_sampling_scores(sql.crc32(sql.col("key").cast("binary")), seed)
    return rows.withColumns({"fold": fold, "sampling_score": sampling_score})


def _collect_stats(rows: DataFrame) -> PartitionStats:
    strata = rows.groupBy("group", "code", "fold").agg(
        sql.count("*").alias("posting_count"),
        sql.count_if(sql.size("skills") > 0).alias("searchable_count"),
        sql.min("sort_key").alias("sort_key"),
    )
    return PartitionStats(pl.DataFrame(strata.toArrow()).sort("sort_key"))


def _impute_rows(
    rows: DataFrame,
    stats: PartitionStats,
    config: ImputationConfig,
    rows_per_task: int,
    id_type: types.DataType,
) -> DataFrame:
    key_range = assign_key_ranges(rows, stats.labelled_count, rows_per_task)

    def run_tasks(function: FrameFunction, query_folds: Sequence[int], schema: str) -> DataFrame:
        tasks = partition_by_task(rows, plan_tasks(stats, query_folds, config, rows_per_task), key_range)
        return map_partitions(function, tasks, types.DataType.fromDDL(schema))

    calibrator = None
    fields = [f"id {id_type.simpleString()}", "label string", "confidence double"]
    if config.calibrate:
        runner = TaskRunner(stats, stats.calibration_folds, config)
        samples = run_tasks(runner.build_calibration_samples, stats.calibration_folds, _CALIBRATION_SCHEMA)
        calibrator = fit_calibrator(pl.DataFrame(samples.toArrow()))
        fields.append("probability double")
    fields.append("method string")
    runner = TaskRunner(stats, [UNLABELLED_FOLD], config, calibrator)
    return run_tasks(runner.impute_queries, [UNLABELLED_FOLD], ", ".join(fields))
