"""Shuffling postings into the tasks of `imputation.partitioning`: queries, and the pools that they search."""

import polars as pl
from pyspark.sql import Column, DataFrame, Window, types
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from metier.imputation.partitioning import NO_GROUP, subsample_key_range
from metier.spark.frames import apply_arrow_udf, map_groups

_TASK_COLUMNS = (
    "task",
    "query_fold",
    "key",
    "id",
    "group",
    "code",
    "sector",
    "skills",
    "is_query",
    "is_masked",
)
_SAMPLED_KEYS_PER_RANGE = 20


def partition_by_task(rows: DataFrame, plan: pl.DataFrame, key_range: Column) -> DataFrame:
    """Return a DataFrame with one partition for each task.

    Args:
        rows: The postings, with their `fold` and `sampling_score`.
        plan: The result of `plan_tasks`.
        key_range: The result of `assign_key_ranges`.
    """
    pools = plan.filter(pl.col("sample_size") > 0)
    is_subsampled = pools["sample_size"] < pools["pool_size"]
    pool_rows = _join_pools(rows, pools.filter(~is_subsampled))
    if is_subsampled.any():
        large_pool_rows = _join_pools(rows, pools.filter(is_subsampled))
        pool_rows = pool_rows.unionByName(_subsample_pools(large_pool_rows, key_range))
    pool_tasks = sql.explode(sql.expr("sequence(first_task, first_task + task_count - 1)"))
    replicas = pool_rows.withColumn("task", pool_tasks).withColumns(
        {"id": sql.lit(None), "is_query": sql.lit(False), "is_masked": sql.lit(False)}
    )
    tasks = _route_queries(rows, plan).select(*_TASK_COLUMNS).union(replicas.select(*_TASK_COLUMNS))
    task_count = plan["first_task"][-1] + plan["task_count"][-1]
    return tasks.repartitionById(task_count, "task").drop("task")


def assign_key_ranges(rows: DataFrame, labelled_count: int, rows_per_task: int) -> Column:
    """Return the index of each row's range of keys. A range has about `rows_per_task` labelled rows."""
    if labelled_count <= rows_per_task:
        return sql.lit(0)
    is_sampled = sql.col("sampling_score") < _SAMPLED_KEYS_PER_RANGE / rows_per_task
    sample = rows.where(sql.col("code").isNotNull() & is_sampled).select("key").toArrow()
    boundaries = pl.Series(sample["key"]).sort()[_SAMPLED_KEYS_PER_RANGE::_SAMPLED_KEYS_PER_RANGE]

    def find_ranges(keys: pl.Series) -> pl.Series:
        return boundaries.search_sorted(keys)

    # A join on a nullable column would evaluate the UDF again, for an implicit null filter.
    return sql.coalesce(apply_arrow_udf(find_ranges, types.IntegerType(), sql.col("key")), sql.lit(0))


def _broadcast_table(rows: DataFrame, table: pl.DataFrame) -> DataFrame:
    """Return `table` for a broadcast join with `rows`. Spark Connect cannot infer an empty table's schema."""
    arrow_table = table.to_arrow(compat_level=pl.CompatLevel.oldest())
    return sql.broadcast(
        rows.sparkSession.createDataFrame(arrow_table, from_arrow_schema(arrow_table.schema))
    )


def _route_queries(rows: DataFrame, plan: pl.DataFrame) -> DataFrame:
    """Send each query to a task of its group, or else of the rescue pass. A masked row is sent to both."""
    is_rescue = pl.col("group") == NO_GROUP
    folds = plan.filter(is_rescue).select(
        "query_fold",
        "query_rate",
        "masked_rate",
        rescue_first_task="first_task",
        rescue_task_count="task_count",
    )
    groups = plan.filter(~is_rescue).select("query_fold", "group", "first_task", "task_count")
    sampling_score = sql.col("sampling_score")
    queries = (
        rows.withColumnRenamed("fold", "query_fold")
        .join(_broadcast_table(rows, folds), "query_fold")
        .where(sampling_score < sql.col("query_rate"))
        .join(_broadcast_table(rows, groups), ["query_fold", "group"], "left")
    )
    has_masked_copy = sql.col("first_task").isNotNull() & (sampling_score < sql.col("masked_rate"))
    both_copies = sql.array(sql.lit(False), sql.lit(True))
    copies = sql.when(has_masked_copy, both_copies).otherwise(sql.array(sql.lit(False)))
    group_task = sql.expr("first_task + int(pmod(xxhash64(key), task_count))")
    rescue_task = sql.expr("rescue_first_task + int(pmod(xxhash64(key), rescue_task_count))")
    is_masked = sql.col("is_masked")
    return queries.withColumn("is_masked", sql.explode(copies)).withColumns(
        {
            "task": sql.coalesce(sql.when(~is_masked, group_task), rescue_task),
            "group": sql.when(is_masked, NO_GROUP).otherwise(sql.col("group")),
            "is_query": sql.lit(True),
        }
    )


def _join_pools(rows: DataFrame, pools: pl.DataFrame) -> DataFrame:
    """Return each labelled row with skills once for each of `pools` that contains it."""
    pools = pools.select("query_fold", "pool_size", "sample_size", "first_task", "task_count", pool="group")
    searchable = rows.where(sql.col("code").isNotNull() & (sql.size("skills") > 0))
    pool = sql.explode(sql.array_distinct(sql.array("group", sql.lit(NO_GROUP)))).alias("pool")
    candidates = searchable.select("key", "group", "code", "sector", "skills", "fold", pool)
    return candidates.join(_broadcast_table(rows, pools), "pool").where("fold != query_fold")


def _subsample_pools(pool_rows: DataFrame, key_range: Column) -> DataFrame:
    """Take each pool's strided subsample. Ranks come from counts by key range, so no task sorts a pool."""
    keys = ["query_fold", "pool", "key_range"]
    pool_rows = pool_rows.withColumn("key_range", key_range)
    window = Window.partitionBy("query_fold", "pool").orderBy("key_range")
    offset = sql.sum("count").over(window) - sql.col("count")
    offsets = pool_rows.groupBy(*keys).count().select(*keys, offset.alias("offset"))
    return map_groups(subsample_key_range, pool_rows.join(offsets, keys), *keys).drop("key_range", "offset")
