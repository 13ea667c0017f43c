"""Conversion of a table's code column: one pass over its distinct values, then a join per batch."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import polars as pl

from metier.crosswalk.code_system import CodeSystem
from metier.crosswalk.link_table import LinkTable
from metier.crosswalk.lookup_table import STATUSES, build_lookup_table, roll_up_targets
from metier.crosswalk.refinement import find_refinement_scopes
from metier.crosswalk.scores import ScoreTable, build_skill_levels, select_skill_level
from metier.crosswalk.titles import MIN_CONFIDENCE, TitleDisambiguator
from metier.crosswalk.weights import Weights, reweight_links
from metier.errors import MetierError, format_items
from metier.formatting import format_count
from metier.tables import ValueLabels, add_columns, cast_to_text, find_column
from metier.tables.values import infer_decimal_mark, parse_numbers
from metier.taxonomy.code_resolver import CodeResolution, describe_values, group_rows_by_value

CODE_COLUMNS = ("code", "occupation code", "occ code", "soc", "soc code", "isco", "isco code", "isco08")
MAX_DISTINCT_VALUES = 100_000
_FIELDS = ("code", "title", "status", "candidates", "uri", "confidence", "relation", "weight", "note")
_MAX_OUTPUT_BATCH_SIZE = 2**20
_QUERY_COLUMNS = ("value", "job_title")
_MAX_EXAMPLE_ROWS = 5
_CONFIDENCE_DECIMALS = 4
# The direction is wrong if target-only values outnumber source-only values by more than this factor.
_WRONG_DIRECTION_RATIO = 9


class LinkChain(Protocol):
    """The attributes of a `Crosswalk` that a `Converter` reads."""

    @property
    def tables(self) -> Sequence[LinkTable]: ...
    @property
    def link_table(self) -> LinkTable: ...
    @property
    def level(self) -> int | None: ...
    @property
    def is_direction_explicit(self) -> bool: ...


class InputColumns(NamedTuple):
    """The names of the input's code, job title and count columns."""

    code: str
    title: str | None
    counts: list[str]

    @property
    def names(self) -> list[str]:
        """All the names."""
        return [name for name in (self.code, self.title, *self.counts) if name]


class ConvertedBatch(NamedTuple):
    """For each output row: the index of its input row, its weighted counts, and the `converted_*` columns."""

    row_indices: pl.Series
    counts: pl.DataFrame
    outputs: pl.DataFrame


@dataclass(frozen=True, kw_only=True)
class ConversionOptions:
    """The parameters of `Crosswalk.convert`, which documents them."""

    column: str | None = None
    title: str | None = None
    expand: bool = False
    weights: Weights = None
    count: Sequence[str] = ()
    min_confidence: float = MIN_CONFIDENCE
    decimal: str | None = None
    skill_level: bool = False
    scores: Any = None

    def __post_init__(self) -> None:
        if not 0.5 < self.min_confidence <= 1:
            raise MetierError(f"`min_confidence` must be above 0.5 and at most 1, got {self.min_confidence}.")

    @property
    def is_expanding(self) -> bool:
        """Whether an ambiguous code gets a row for each target."""
        return self.expand or bool(self.count) or self.weights is not None

    def find_columns(self, columns: Sequence[str], table_name: str) -> InputColumns:
        """Return those of `columns` that the options select, or raise `MetierError` naming `table_name`."""

        def find_name(name: str | None, option: str) -> str:
            return str(
                find_column(
                    columns, name, names=CODE_COLUMNS, option=option, source=table_name, fallback=columns
                )
            )

        code = find_name(self.column, "`column`")
        counts = [find_name(name, "`count`") for name in self.count]
        if code in counts:
            raise MetierError(f'"{code}" cannot be both the code column and a `count` column.')
        return InputColumns(code, find_name(self.title, "`title`") if self.title else None, counts)


class Converter:
    """Converts one table. The constructor reads the whole input, so invalid input fails before any output.

    Args:
        crosswalk: The links.
        options: The columns to read and the treatment of ambiguous codes.
        read_batches: Returns a new iterable of the table's batches on each call.
        column_names: The table's columns.
        table_name: The table's name in messages.
        first_row: The number of its first row in messages.
        value_labels: The value labels of a Stata or SPSS file.
        forward_option: How the caller requests the forward direction, for messages.
    """

    def __init__(
        self,
        crosswalk: LinkChain,
        options: ConversionOptions,
        read_batches: Callable[[], Iterable[pl.DataFrame]],
        column_names: Sequence[str],
        *,
        table_name: str = "The table",
        first_row: int = 1,
        value_labels: ValueLabels | None = None,
        forward_option: str = "`reverse=False`",
    ) -> None:
        self.input_columns = options.find_columns(column_names, table_name)
        self._crosswalk = crosswalk
        self._table = crosswalk.link_table
        self._options = options
        self._value_labels = value_labels or ValueLabels()
        self._forward_option = forward_option
        self._matches_both_sides = False
        self._status_changes: Counter[str] = Counter()
        self._score_counts: Counter[tuple[str, str]] = Counter()
        self._skill_levels = build_skill_levels(self._table.target) if options.skill_level else None
        self._scores = None
        if options.scores is not None:
            self._scores = ScoreTable.load(
                options.scores, self._table.target, options.decimal, {*_FIELDS, "skill_level"}
            )
        self._decimal_marks = {
            name: infer_decimal_mark(
                (batch[name] for batch in read_batches()),
                options.decimal,
                source=table_name,
                first_row=first_row,
            )
            for name in self.input_columns.counts
        }
        code_batches = map(self._extract_codes, read_batches())
        self._value_counts, is_numeric = _count_values(code_batches, table_name, first_row)
        values = self._resolve_values(is_numeric)
        links = self._table.find_links(values["source"].drop_nulls().unique().sort())
        links = reweight_links(links, self._table, options.weights, options.decimal)
        links = roll_up_targets(links, self._table.target, crosswalk.level)
        self._lookup_table = build_lookup_table(
            values,
            links,
            self._table.target,
            expand=options.is_expanding,
            min_confidence=options.min_confidence,
        )
        self._is_ambiguous = pl.col("value").is_in(
            self._lookup_table.drop_nulls("choice")["value"].unique().implode()
        )
        defaults = self._lookup_table.filter(pl.col("choice").is_null())
        defaults = defaults.sort(pl.col("code").is_null(), maintain_order=True)
        self._defaults = defaults.unique("value", keep="first")
        self._disambiguator = None
        if options.title:
            value_links = values.join(links, on="source").with_columns(is_unconfirmed=_is_unconfirmed())
            candidates = value_links.filter(self._is_ambiguous).select("value", "target", "code")
            self._disambiguator = TitleDisambiguator(self._table.target, candidates.sort("value", "target"))
            self._scopes = find_refinement_scopes(value_links, self._table.target, crosswalk.level)
            self._own_codes = value_links.select("value", choice="code")
        self._fields = self._list_fields()
        attribute_fields = ["skill_level"] if options.skill_level else []
        attribute_fields += self._scores.rows.columns[1:] if self._scores else []
        self.attribute_columns = [f"converted_{field}" for field in attribute_fields]
        self._output_fields = [*self._fields[:-1], *attribute_fields, "note"]

    @property
    def output_columns(self) -> list[str]:
        """The names of the added columns."""
        return [f"converted_{field}" for field in self._output_fields]

    def convert_batch(self, batch: pl.DataFrame) -> ConvertedBatch:
        """Convert `batch`, which has rows of the table that the constructor read."""
        rows = pl.DataFrame({"value": cast_to_text(self._extract_codes(batch))}).with_row_index("row")
        fields = dict.fromkeys([*self._fields, "weight"])
        lookup_table = self._lookup_table.select("value", "choice", "needs_review", *fields)
        if self._disambiguator:
            titles = self._value_labels.decode_labels(batch[str(self.input_columns.title)])
            rows = self._add_choices(rows.with_columns(job_title=titles), self._disambiguator)
            refined_rows = self._build_refined_rows(rows)
            lookup_table = pl.concat([lookup_table, refined_rows], how="diagonal").select(
                lookup_table.columns
            )
            rows = _join_in_order(rows, lookup_table, ["value", "choice"])
            chosen_rows = rows.select("value", "choice", "status").drop_nulls("choice")
            self._record_changes(
                chosen_rows["status"],
                chosen_rows.select("value").join(self._defaults["value", "status"], on="value")["status"],
            )
            rows = self._mark_contradictions(rows, self._disambiguator)
            title_confidence = pl.col("probability").round(_CONFIDENCE_DECIMALS)
            rows = rows.with_columns(confidence=pl.coalesce(title_confidence, "confidence"))
        else:
            rows = _join_in_order(rows, lookup_table.filter(pl.col("choice").is_null()), ["value"])
        counts = [
            parse_numbers(batch[name], decimal_mark).gather(rows["row"]) * rows["weight"]
            for name, decimal_mark in self._decimal_marks.items()
        ]
        outputs = self._add_attributes(rows.select(self._fields)).select(self._output_fields)
        outputs.columns = self.output_columns
        return ConvertedBatch(rows["row"], pl.DataFrame(counts), outputs)

    def convert_batches(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the rows of `batches` with the output columns, in batches of bounded size."""
        max_expansion = 1
        if self._options.is_expanding:
            max_expansion = max(self._lookup_table["value"].unique_counts(), default=1)
        slice_size = max(1, _MAX_OUTPUT_BATCH_SIZE // max_expansion)
        for batch in batches:
            for rows in batch.iter_slices(slice_size) if batch.height else [batch]:
                converted = self.convert_batch(rows)
                is_expanded = len(converted.row_indices) != rows.height
                input_rows = rows[converted.row_indices] if is_expanded else rows
                yield add_columns(input_rows.with_columns(converted.counts), converted.outputs)

    def format_summary(self) -> list[str]:
        """Return lines with the row count of each status, and example values. Call it after converting."""
        values = self._value_counts.join(self._defaults, on="value", nulls_equal=True, maintain_order="left")
        totals = Counter(dict(values.group_by("status").agg(pl.col("count").sum()).iter_rows()))
        totals.update(self._status_changes)
        counts = ", ".join(f"{totals[status]:,} {status}" for status in STATUSES if totals[status])
        source, target = self._table.source, self._table.target
        level = self._crosswalk.level
        level_suffix = "" if level is None else f" ({target.tree.levels[level]} level)"
        direction = f"{source.name} to {target.name}{level_suffix}"
        lines = [f"{direction}, {totals.total():,} rows: {counts or 'nothing to convert'}."]
        lines += [note for table in self._crosswalk.tables for note in table.notes]
        lines += self._describe_scores()
        if self._matches_both_sides:
            lines.append(
                f"The codes fit both sides, and were read as {source.name}. "
                f"If they are {target.name}, use `reverse`."
            )
        is_uri_or_curie = pl.col("value").str.contains(":[^0-9]|^[A-Za-z].*:")
        repaired = values.filter(pl.col("value").str.strip_chars() != pl.col("source"), ~is_uri_or_curie)
        sections = {
            "Read as other codes": repaired.with_columns(note="as " + pl.col("source")),
            "Unmapped": values.filter(status="unmapped"),
            "To review": values.filter(status="review"),
            "Weights": values.filter("has_missing_size", status="split"),
        }
        for heading, section in sections.items():
            if section.height:
                lines += [f"{heading}:", *describe_values(section)]
        return lines

    def _extract_codes(self, batch: pl.DataFrame) -> pl.Series:
        return self._value_labels.extract_codes(batch[self.input_columns.code])

    def _list_fields(self) -> list[str]:
        is_included = {
            "uri": self._table.target.labels["uri"].count() > 0,
            "confidence": bool(self._disambiguator) or self._table.links["confidence"].count() > 0,
            "relation": self._table.links["relation"].count() > 0,
            "weight": self._options.is_expanding,
        }
        return [field for field in _FIELDS if is_included.get(field, True)]

    def _record_changes(self, new_statuses: pl.Series, old_statuses: pl.Series) -> None:
        """Count the rows whose job title changed their value's default status."""
        self._status_changes.update(dict(new_statuses.value_counts().iter_rows()))
        self._status_changes.subtract(dict(old_statuses.value_counts().iter_rows()))

    def _add_attributes(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the requested skill level and scores of each row's `code`."""
        if self._skill_levels:
            rows = rows.with_columns(skill_level=select_skill_level(self._skill_levels))
        if self._scores:
            rows = rows.join(self._scores.rows, on="code", how="left", maintain_order="left")
            for name in self._scores.names:
                is_inherited = rows[f"{name}_code"] != rows["code"]
                self._score_counts[name, "own"] += int((~is_inherited).sum())
                self._score_counts[name, "inherited"] += int(is_inherited.sum())
                self._score_counts[name, "missing"] += is_inherited.null_count()
        return rows

    def _describe_scores(self) -> list[str]:
        if not self._scores:
            return []
        counts = self._score_counts
        return self._scores.notes + [
            f"{name}: {format_count(counts[name, 'own'], 'row')} with the code's own score, "
            f"{counts[name, 'inherited']:,} with that of the group in converted_{name}_code, "
            f"{counts[name, 'missing']:,} with none."
            for name in self._scores.names
        ]

    def _resolve_values(self, is_numeric: bool) -> pl.DataFrame:
        """Return each distinct `value` with its `source` code, or a `note` on why it has none."""
        source, target = self._table.source, self._table.target
        values = self._value_counts["value"].to_list()
        non_empty_values = [value for value in values if value and value.strip()]
        resolutions = source.resolve_codes(non_empty_values, numeric=is_numeric)
        _check_dotted_codes(source, resolutions)
        unknown_values = [value for value, result in resolutions.items() if result.is_unknown]
        target_resolutions = target.resolve_codes(unknown_values) if unknown_values else {}
        target_only_values = [value for value, result in target_resolutions.items() if result.code]
        self._check_direction(
            [value for value, result in resolutions.items() if result.code], target_only_values
        )
        cause = f"is a code of {target.name}, the side converted to"
        resolutions |= dict.fromkeys(target_only_values, CodeResolution(None, cause))
        results = [resolutions.get(value, CodeResolution(None, None)) for value in values]
        return pl.DataFrame(
            [values, [result.code for result in results], [result.cause for result in results]],
            dict.fromkeys(("value", "source", "note"), pl.String),
            orient="col",
        )

    def _check_direction(self, source_values: Collection[str], target_only_values: Collection[str]) -> None:
        """Raise `MetierError` if the values suggest the opposite direction."""
        source, target = self._table.source, self._table.target
        if self._crosswalk.is_direction_explicit:
            is_wrong = bool(target_only_values) and not source_values
            advice = f"Swap {self._forward_option} and `reverse`."
        else:
            source_only_count = sum(
                result.is_unknown for result in target.resolve_codes(source_values).values()
            )
            self._matches_both_sides = bool(source_values) and source_only_count == 0
            is_wrong = len(target_only_values) > _WRONG_DIRECTION_RATIO * source_only_count
            advice = (
                "Use `reverse` to convert the other way, "
                f"or {self._forward_option} to leave those codes unmapped."
            )
        if is_wrong:
            raise MetierError(
                f"This would convert {source.name} to {target.name}, but the column has codes of "
                f"{target.name}: {format_items(sorted(target_only_values), 4)}.\n{advice}"
            )

    def _add_choices(self, rows: pl.DataFrame, disambiguator: TitleDisambiguator) -> pl.DataFrame:
        """Add `choice` and `probability` to the `rows` whose title chooses a target or a finer code.

        A finer code takes precedence, and has the `group` that contains it.
        """
        min_confidence = self._options.min_confidence
        is_refinable = pl.col("value").is_in(self._scopes.values["value"].implode())
        queries = (
            rows.filter(self._is_ambiguous | is_refinable, _has_job_title()).select(_QUERY_COLUMNS).unique()
        )
        refinements = disambiguator.refine_codes(queries, self._scopes, min_confidence)
        refinements = refinements.join(self._own_codes, on=["value", "choice"], how="anti")
        queries = queries.filter(self._is_ambiguous).join(refinements, on=_QUERY_COLUMNS, how="anti")
        choices = disambiguator.choose_codes(queries).filter(pl.col("probability") >= min_confidence)
        choices = pl.concat([refinements, choices], how="diagonal")
        return rows.join(choices, on=_QUERY_COLUMNS, how="left", maintain_order="left")

    def _build_refined_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return a row of the lookup table for each `value` and finer `choice` in `rows`."""
        labels = self._table.target.scoring_taxonomy.nodes.select("title", "uri", choice="code")
        refinements = rows.select("value", "choice", "group").drop_nulls().unique(["value", "choice"])
        targets = self._defaults.select("value", candidates=pl.coalesce("candidates", "code"))
        return (
            refinements.join(labels, on="choice")
            .join(targets, on="value")
            .with_columns(
                code="choice",
                status=pl.lit("refined"),
                weight=1.0,
                note="has a coarser link, so the title chose a code within " + pl.col("group"),
            )
        )

    def _mark_contradictions(self, rows: pl.DataFrame, disambiguator: TitleDisambiguator) -> pl.DataFrame:
        """Remove the code from each row whose only link is unconfirmed, and whose title names another job."""
        is_checked = pl.col("status").is_in(["converted", "review"]) & _is_unconfirmed() & _has_job_title()
        contradictions = disambiguator.find_contradictions(
            rows.filter(is_checked), self._options.min_confidence
        )
        if contradictions.is_empty():
            return rows
        rows = rows.join(contradictions, on=["job_title", "code"], how="left", maintain_order="left")
        is_contradicted = (is_checked & pl.col("title_code").is_not_null()).fill_null(False)
        old_statuses = rows.filter(is_contradicted)["status"]
        self._record_changes(pl.Series(["contradicted"] * len(old_statuses), dtype=pl.String), old_statuses)
        replacements = {
            "status": pl.lit("contradicted"),
            "candidates": pl.col("code"),
            "note": "has an unconfirmed link, but the title suggests " + pl.col("title_code"),
        } | {field: pl.lit(None) for field in ("code", "title", "uri", "relation", "confidence")}
        return rows.with_columns(
            pl.when(is_contradicted).then(value).otherwise(field).alias(field)
            for field, value in replacements.items()
            if field in self._fields
        )


def _is_unconfirmed() -> pl.Expr:
    return ((pl.col("confidence") < 1) | pl.col("needs_review")).fill_null(False)


def _has_job_title() -> pl.Expr:
    return pl.col("job_title").str.strip_chars() != ""


def _join_in_order(rows: pl.DataFrame, lookup_table: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return rows.join(lookup_table, on=keys, how="left", nulls_equal=True, maintain_order="left_right")


def _check_dotted_codes(source: CodeSystem, resolutions: Mapping[str, CodeResolution]) -> None:
    """Raise `MetierError` for dotted ESCO codes if `source` has only URIs, and no taxonomy to map them."""
    dotted_codes = [
        value for value, result in resolutions.items() if not result.code and re.match(r"\d{4}\.[1-9]", value)
    ]
    if dotted_codes and not source.user_taxonomy and all(code.startswith("http") for code in source.titles):
        raise MetierError(
            f"The crosswalk has URIs for {source.name}, but the column has codes such as {dotted_codes[0]}. "
            "Set `source_taxonomy` to their release, such as esco."
        )


def _count_values(batches: Iterable[pl.Series], table_name: str, first_row: int) -> tuple[pl.DataFrame, bool]:
    """Return each distinct `value` with its `count` and first `rows`, and whether the column is numeric."""
    totals = None
    for batch in batches:
        counts = group_rows_by_value(
            pl.DataFrame({"value": cast_to_text(batch)}).with_row_index("row", first_row)
        )
        totals = counts if totals is None else pl.concat([totals, counts])
        totals = totals.group_by("value", maintain_order=True).agg(
            pl.col("rows").explode().head(_MAX_EXAMPLE_ROWS), pl.col("count").sum()
        )
        if totals.height > MAX_DISTINCT_VALUES:
            raise MetierError(
                f'The column "{batch.name}" of {table_name} has over {MAX_DISTINCT_VALUES:,} distinct '
                "values, which is more than any taxonomy. Choose the code column with `column`."
            )
        first_row += len(batch)
    assert totals is not None
    return totals, batch.dtype.is_numeric()
