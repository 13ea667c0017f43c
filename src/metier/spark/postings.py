"""The distributed counterpart of `imputation.reader`, as joins and window functions."""

from functools import partial, reduce

import polars as pl
from pyspark.sql import Column, DataFrame, Window, types
from pyspark.sql import functions as sql

from metier.errors import MetierError
from metier.imputation import diagnostics
from metier.imputation.columns import (
    ONLY_GROUP,
    POSTINGS_TABLE_NAME,
    SKILLS_TABLE_NAME,
    PostingColumns,
    TableInfo,
)
from metier.imputation.partitioning import NO_GROUP
from metier.imputation.reader import DEFAULT_SKILL_SEPARATOR, check_single_skills, explode_lists, parse_lists
from metier.imputation.sampling import normalize_employers
from metier.skills.api import resolve_extractor
from metier.spark.frames import (
    SAMPLE_ROW_COUNT,
    InputFrame,
    apply_arrow_udf,
    has_compatible_string_cast,
    repair_utf8,
)
from metier.spark.skills import build_skill_arrays
from metier.tables import cast_to_text

# The roles in which rows with the same id must agree, with their columns in `raw_rows`.
_COMPARED_COLUMNS = {"group": "group", "label": "code", "sector": "sector", "skill": "skills"}
_SKILL_COUNT_COLUMNS = ("skill_row_count", "null_skill_count", "empty_skill_count")


class DistributedPostings:
    """Postings and skills that stay on the executors. Skills are 64-bit hashes of their names.

    Attributes:
        raw_rows: Every input row and every id of the skills table. This is the frame to cache.
        rows: One row per id, with `key`, `id`, `group`, `code`, `sector` and `skills` as in
            `imputation.partitioning`, `sort_key` for the row order, and `fold_checksum`.
        columns: The input's column name for each role.
        id_type: The type of the id column.
        warnings: Messages about the input. `validate_rows` adds to them.
    """

    def __init__(
        self, postings: DataFrame, skills: DataFrame | None, spec: PostingColumns, order: str | None
    ) -> None:
        self._spec = spec
        self.warnings: list[str] = []
        source = InputFrame(postings)
        info = TableInfo(POSTINGS_TABLE_NAME, source.names)
        self.columns = spec.resolve_postings(info, with_skill_lists=skills is None, with_text=False)
        if "id" not in self.columns:
            raise MetierError(
                f"{POSTINGS_TABLE_NAME.capitalize()} has no column of ids. Choose one with `id`."
            )
        self.id_type = source.types[self.columns["id"]]
        text_names = spec.resolve_texts(info, self.columns, has_skills_table=skills is not None)
        rows = self._mark_duplicates(self._select_postings(source, info, order, text_names))
        if skills is None:
            self.raw_rows = rows.withColumns(dict.fromkeys(_SKILL_COUNT_COLUMNS, sql.lit(0)))
        else:
            self.raw_rows = rows.join(self._aggregate_skills(InputFrame(skills)), "key", "full")
        self.rows = self.raw_rows.where(~sql.col("is_duplicate") & (sql.col("key") != "")).select(
            "key",
            "id",
            "group",
            "code",
            "sector",
            sql.coalesce("skills", sql.array().cast("array<long>")).alias("skills"),
            sql.struct("order", "key").alias("sort_key"),
            sql.crc32(sql.coalesce("employer", "key").cast("binary")).alias("fold_checksum"),
        )

    def validate_rows(self) -> int:
        """Run the checks of `read_postings` in one aggregation, and return the number of labelled rows.

        Raises:
            MetierError: A row has no id, rows with the same id conflict, or no skill matches a posting.
        """
        key = sql.col("key")
        is_duplicate = sql.col("is_duplicate")
        is_posting = (key != "") & ~is_duplicate
        is_unmatched = is_duplicate.isNull()  # The outer join found the id in the skills table only.
        has_skills = sql.size("skills") > 0
        has_value = (sql.concat_ws("", "group", "code", "sector", "employer") != "") | has_skills
        conflict = sql.when(sql.col("conflict_column").isNotNull(), sql.struct(key, "conflict_column"))
        aggregates = {
            "labelled_count": sql.count_if(is_posting & sql.col("code").isNotNull()),
            "missing_id_count": sql.count_if((key == "") & has_value),
            "duplicate_count": sql.count_if(is_duplicate & (key != "")),
            "conflict_count": sql.count("conflict_column"),
            "first_conflict": sql.min(conflict),
            "unmatched_count": _sum_where("skill_row_count", is_unmatched),
            "first_unmatched_id": sql.min(sql.when(is_unmatched, key)),
            "first_id": sql.min(sql.when(is_posting, key)),
            "matched_count": sql.count_if(is_posting & (sql.col("skill_row_count") > 0)),
            "with_skills_count": sql.count_if(is_posting & has_skills),
            "null_skill_count": _sum_where("null_skill_count", is_posting),
            "empty_skill_count": _sum_where("empty_skill_count", is_posting),
        }
        totals = self.raw_rows.agg(*(column.alias(name) for name, column in aggregates.items())).collect()[0]
        if totals.missing_id_count:
            raise MetierError(f"{totals.missing_id_count:,} rows of {POSTINGS_TABLE_NAME} have no id.")
        if totals.conflict_count:
            conflict_id, conflict_column = totals.first_conflict
            raise MetierError(
                f'Rows of {POSTINGS_TABLE_NAME} have the id "{conflict_id}" and differ in '
                f'"{conflict_column}" ({totals.conflict_count:,} such rows in all). '
                "Keep one row for each id, such as the latest."
            )
        self.warnings += diagnostics.check_duplicate_rows(POSTINGS_TABLE_NAME, totals.duplicate_count)
        self.warnings += diagnostics.check_unmatched_ids(
            SKILLS_TABLE_NAME,
            totals.unmatched_count,
            totals.first_unmatched_id,
            totals.first_id,
            has_match=totals.matched_count > 0,
        )
        self.warnings += diagnostics.check_blank_skills(
            SKILLS_TABLE_NAME, totals.null_skill_count, totals.empty_skill_count
        )
        if totals.first_id and not totals.with_skills_count:
            self.warnings.append(diagnostics.NO_SKILLS_WARNING)
        return totals.labelled_count

    def find_disjoint_roles(self) -> list[str]:
        """Return the roles that have values, none of which occurs in both labelled and unlabelled rows."""
        value_by_role = {
            "group": sql.when(sql.col("group") != NO_GROUP, sql.xxhash64("group")),
            "sector": sql.when(sql.col("sector").isNotNull(), sql.xxhash64("sector")),
            "skill": sql.explode("skills"),
        }
        is_labelled = sql.col("code").isNotNull().alias("is_labelled")
        frames = (
            self.rows.select(sql.lit(role).alias("role"), value.alias("value"), is_labelled)
            for role, value in value_by_role.items()
        )
        occurrences = reduce(lambda left, right: left.union(right), frames).dropna()
        is_shared = (sql.min("is_labelled") != sql.max("is_labelled")).alias("is_shared")
        values = occurrences.groupBy("role", "value").agg(is_shared)
        has_overlap = dict[str, bool](values.groupBy("role").agg(sql.max("is_shared")).collect())
        return [role for role in value_by_role if not has_overlap.get(role, True)]

    def _select_postings(
        self, source: InputFrame, info: TableInfo, order: str | None, text_names: list[str]
    ) -> DataFrame:
        """Return the postings under their roles' column names, with missing values normalised."""
        names = self.columns
        null_text = sql.lit(None).cast("string")
        group = source.to_text(names["group"]) if "group" in names else sql.lit(ONLY_GROUP)
        label = source.to_text(names["label"])
        columns = {
            "key": sql.coalesce(source.to_text(names["id"]), sql.lit("")),
            "id": source[names["id"]],
            "group": sql.coalesce(sql.when(~group.isin(self._spec.missing_groups), group), sql.lit(NO_GROUP)),
            "code": sql.when(~label.isin(self._spec.missing_labels), label),
            "sector": source.to_text(names["sector"]) if "sector" in names else null_text,
            "order": sql.lit(0) if order is None else _get_order_column(source, info, order),
            "employer": null_text,
        }
        if "employer" in names:
            employer = source[names["employer"]]
            columns["employer"] = apply_arrow_udf(normalize_employers, types.StringType(), employer)
        sample = source.collect_sample(names[role] for role in ("id", "sector", "skill") if role in names)
        if "sector" in names:
            self.warnings += diagnostics.check_near_duplicates("sector", _list_names(sample[names["sector"]]))
        if "skill" in names:
            skill_lists = self._parse_skill_lists(source, info, sample[names["skill"]])
            columns["skills"] = sql.transform(skill_lists, lambda skill: sql.xxhash64(skill))
        elif text_names:
            skills = build_skill_arrays(source, text_names, resolve_extractor(self._spec.taxonomy or "soc"))
            columns["skills"] = sql.transform(skills, lambda skill: sql.xxhash64(skill["skill_code"]))
        return source.frame.select(*(column.alias(name) for name, column in columns.items()))

    def _mark_duplicates(self, rows: DataFrame) -> DataFrame:
        """Add `is_duplicate`, and `conflict_column`: where a row differs from the previous one of its id."""
        window = Window.partitionBy("key").orderBy("order")
        is_duplicate = sql.row_number().over(window) > 1
        conflicts = []
        for role, name in _COMPARED_COLUMNS.items():
            if role in self.columns:
                current = sql.col(name)
                previous = sql.lag(name).over(window)
                if role == "skill":
                    current = sql.sort_array(sql.array_distinct(current))
                    previous = sql.sort_array(sql.array_distinct(previous))
                conflicts.append(sql.when(~current.eqNullSafe(previous), self.columns[role]))
        conflict_column = sql.when(is_duplicate & (sql.col("key") != ""), sql.coalesce(*conflicts))
        return rows.withColumns({"is_duplicate": is_duplicate, "conflict_column": conflict_column})

    def _aggregate_skills(self, source: InputFrame) -> DataFrame:
        """Return each `key` of a long-format table, with its `skills` and `_SKILL_COUNT_COLUMNS`."""
        info = TableInfo(SKILLS_TABLE_NAME, source.names)
        id_name, skill_name = self._spec.resolve_skills(info, self.columns["id"])
        sample = source.collect_sample([id_name, skill_name])
        if self._spec.skill_separator is not None or isinstance(source.types[skill_name], types.ArrayType):
            skill = sql.explode(self._parse_skill_lists(source, info, sample[skill_name]))
        else:
            skill = source.to_text(skill_name)
            names = _list_names(sample[skill_name])
            self.warnings += diagnostics.check_near_duplicates("skill", names)
            has_one_row_per_id = len(sample) < SAMPLE_ROW_COUNT and sample[id_name].is_unique().all()
            check_single_skills(names, skill_name, info, has_one_row_per_id=has_one_row_per_id)
        pairs = source.frame.select(source.to_text(id_name).alias("key"), skill.alias("skill"))
        key = sql.col("key")
        skill = sql.col("skill")
        skill_hash = sql.when(key.isNotNull() & skill.isNotNull(), sql.xxhash64(skill))
        return (
            pairs.where(~key.eqNullSafe(""))
            .groupBy(key)
            .agg(
                sql.collect_list(skill_hash).alias("skills"),
                sql.count("*").alias("skill_row_count"),
                sql.count_if(skill.isNull()).alias("null_skill_count"),
                sql.count_if(skill == "").alias("empty_skill_count"),
            )
        )

    def _parse_skill_lists(self, source: InputFrame, info: TableInfo, sample: pl.Series) -> Column:
        """Validate `sample`, and return its column of `source` as arrays of non-null skill names."""
        separator = self._spec.skill_separator
        _, sample_skills = explode_lists(parse_lists(sample, separator, info))
        self.warnings += diagnostics.check_near_duplicates("skill", _list_names(sample_skills))
        data_type = source.types[sample.name]
        if isinstance(data_type, types.ArrayType) and has_compatible_string_cast(data_type.elementType):
            lists = sql.transform(source[sample.name], repair_utf8)
        else:
            parse_batch = partial(_parse_text_lists, separator or DEFAULT_SKILL_SEPARATOR, info)
            lists = apply_arrow_udf(parse_batch, types.ArrayType(types.StringType()), source[sample.name])
        return sql.array_compact(sql.coalesce(lists, sql.array().cast("array<string>")))


def _list_names(cells: pl.Series) -> pl.Series:
    return cast_to_text(cells).drop_nulls().unique().sort()


def _get_order_column(source: InputFrame, info: TableInfo, order: str) -> Column:
    name = info.find_column(order, "order", [()])
    data_type = source.types[name]
    if not isinstance(data_type, types.NumericType | types.DatetimeType | types.StringType):
        raise MetierError(
            f'`order` must name a column of numbers, dates or text, and "{name}" is '
            f"{data_type.simpleString()}."
        )
    return source[name]


def _sum_where(name: str, condition: Column) -> Column:
    return sql.coalesce(sql.sum(sql.when(condition, sql.col(name))), sql.lit(0))


def _parse_text_lists(separator: str, info: TableInfo, cells: pl.Series) -> pl.Series:
    lists = parse_lists(cells, separator, info)
    return lists.list.eval(pl.element().map_batches(cast_to_text, pl.String, is_elementwise=True))
