"""Reading known pairs and reviewers' verdicts, with their codes resolved in the two taxonomies."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from polars import selectors

from metier.alignment.concepts import Concepts, LabelledPairs
from metier.crosswalk.link_table import SIDES, LinkTable
from metier.crosswalk.reader import read_link_table
from metier.crosswalk.review_files import parse_review, read_text_cells
from metier.crosswalk.review_format import (
    COMPUTED_COLUMNS,
    NO,
    NO_MATCH,
    PAIR_COLUMNS,
    REVIEW_COLUMNS,
    YES,
    build_accepted_filter,
    normalize_verdicts,
    parse_verdicts,
    select_relation,
)
from metier.errors import MetierError, format_items
from metier.taxonomy.code_resolver import CodeResolver

_STANDARD_COLUMNS = [*(name for name in REVIEW_COLUMNS if name not in COMPUTED_COLUMNS), "decision"]
# A temporary column with each row's file and number, for messages.
_LOCATION = "#"


def read_verdicts(known: Any, source: Concepts, target: Concepts) -> pl.DataFrame:
    """Return one row for each pair that has a verdict, a note or a value in a reviewer's own column.

    Args:
        known: None, a review table or crosswalk as a file or a frame, or a list of those.
        source: The concepts of the source codes.
        target: The concepts of the target codes.

    Returns:
        The review columns that are not computed, `decision` from `parse_verdicts`, and the reviewer's own.

    Raises:
        MetierError: A verdict is invalid or conflicts with another, or most codes are not in the taxonomies.
    """
    if not isinstance(known, list | tuple):
        known = [] if known is None else [known]
    empty_table = pl.DataFrame(schema=dict.fromkeys([*_STANDARD_COLUMNS, _LOCATION], pl.String))
    rows = pl.concat([empty_table, *(_read_table(table, source, target) for table in known)], how="diagonal")
    _check_conflicts(rows)
    # Of several rows for one pair, the most specific verdict is kept, with the notes of all.
    rows = rows.drop(_LOCATION)
    rows = rows.sort(pl.col("decision").is_null(), pl.col("decision").is_in([YES, NO]), maintain_order=True)
    note_columns = selectors.by_name("note", *list_custom_columns(rows))
    other_columns = ~note_columns - selectors.by_name(PAIR_COLUMNS)
    notes = note_columns.drop_nulls().unique(maintain_order=True).str.join(" | ").replace("", None)
    return rows.group_by(PAIR_COLUMNS, maintain_order=True).agg(other_columns.first(), notes)


def list_custom_columns(verdicts: pl.DataFrame) -> list[str]:
    """Return the columns of `verdicts` that a reviewer added."""
    return [name for name in verdicts.columns if name not in _STANDARD_COLUMNS]


def to_labelled_pairs(verdicts: pl.DataFrame, source: Concepts, target: Concepts) -> LabelledPairs:
    """Return a result of `read_verdicts` as indices in `source` and `target`. Other codes are ignored."""
    rows = verdicts.with_columns(
        source=source.get_indices("source_code"),
        target=target.get_indices("target_code"),
        # An accepted target counts as a match even if it is not among the concepts.
        has_match=build_accepted_filter().any().over("source_code"),
    )
    rows = rows.drop_nulls(["source", "decision"])
    pairs = rows.drop_nulls("target")
    accepted = pairs.filter(build_accepted_filter())
    return LabelledPairs(
        accepted=accepted["source", "target"].to_numpy(),
        relations=accepted.select(select_relation()).to_series().to_list(),
        rejected=pairs.filter(~build_accepted_filter())["source", "target"].to_numpy(),
        unmatched=np.unique(rows.filter(~pl.col("has_match"), decision=NO_MATCH)["source"].to_numpy()),
    )


def _check_conflicts(rows: pl.DataFrame) -> None:
    """Raise `MetierError` if a pair is both accepted and rejected, or has two relations."""
    rows = rows.drop_nulls("decision").with_columns(is_accepted=build_accepted_filter())
    is_accepted = pl.col("is_accepted")
    relation_count = pl.col("decision").filter(pl.col("decision") != YES).n_unique()
    has_conflict = (is_accepted.n_unique() > 1) | (is_accepted.all() & (relation_count > 1))
    conflicts = rows.filter(has_conflict.over(PAIR_COLUMNS)).group_by(PAIR_COLUMNS).agg(_LOCATION)
    if conflicts.height:
        source_code, target_code, locations = conflicts.sort(PAIR_COLUMNS).row(0)
        raise MetierError(
            f"The verdicts on {source_code} and {target_code} disagree: "
            f"see {format_items(locations)}. Correct one."
        )


def _read_table(table: Any, source: Concepts, target: Concepts) -> pl.DataFrame:
    """Return the annotated rows of one file or frame, with resolved codes and `_LOCATION`."""
    cells, name, first_row = read_text_cells(table)
    review = parse_review(cells)
    if review is None:
        review = _convert_links(read_link_table(table), source, target)
        location = pl.lit(name)
    else:
        location = pl.lit(f"{name} row ") + pl.int_range(first_row, first_row + pl.len()).cast(pl.String)
    rows = parse_verdicts(review, name, first_row).drop(COMPUTED_COLUMNS, strict=False)
    is_annotated = pl.any_horizontal(
        selectors.by_name("verdict", "note", *list_custom_columns(rows)).is_not_null()
    )
    rows = rows.with_columns(location.alias(_LOCATION))
    for side, concepts in zip(SIDES, (source, target), strict=True):
        values = rows[f"{side}_code"]
        codes = _resolve_side(rows, side, concepts)
        if codes.count() * 2 < values.count():
            unknown_codes = values.filter(codes.is_null()).drop_nulls().unique(maintain_order=True)
            raise MetierError(
                f"{name} does not fit: {concepts.taxonomy.name} lacks most of its {side} codes, "
                f"such as {format_items(unknown_codes, 3)}."
            )
        rows = rows.with_columns(codes.fill_null(values).alias(f"{side}_code"))
    return rows.filter(is_annotated).drop_nulls("source_code")


def _convert_links(table: LinkTable, source: Concepts, target: Concepts) -> pl.DataFrame:
    """Return a review table that accepts every link. A crosswalk from `target` to `source` is reversed."""

    def count_matches(first: Concepts, second: Concepts) -> int:
        return len(_resolve_codes(table.source.titles, first)) + len(
            _resolve_codes(table.target.titles, second)
        )

    if count_matches(source, target) < count_matches(target, source):
        table = table.reverse()
    links = table.links.drop_nulls(SIDES)
    verdicts = normalize_verdicts(links["relation"]).fill_null(YES)
    review = links.select(source_code="source", target_code="target", verdict=verdicts)
    for side, code_system in zip(SIDES, (table.source, table.target), strict=True):
        uris = {code: alias for alias, code in code_system.aliases.items() if "://" in alias}
        review = review.with_columns(
            code_system.get_titles(f"{side}_code").alias(f"{side}_title"),
            pl.col(f"{side}_code")
            .replace_strict(uris, default=None, return_dtype=pl.String)
            .alias(f"{side}_uri"),
        )
    return review.with_columns(relation=pl.lit(None, pl.String), note=pl.lit(None, pl.String))


def _resolve_side(rows: pl.DataFrame, side: str, concepts: Concepts) -> pl.Series:
    """Return each row's code on `side`, or null. The URI repairs a code that a spreadsheet has changed."""

    def resolve_column(values: pl.Series) -> pl.Series:
        codes = _resolve_codes(values.drop_nulls().unique(), concepts)
        return values.replace_strict(codes, default=None, return_dtype=pl.String)

    from_code = resolve_column(rows[f"{side}_code"])
    from_uri = resolve_column(rows[f"{side}_uri"])
    is_same_number = from_code.cast(pl.Float64, strict=False) == from_uri.cast(pl.Float64, strict=False)
    is_conflict = (from_code != from_uri) & ~is_same_number.fill_null(False) & rows["verdict"].is_not_null()
    if locations := rows.filter(is_conflict)[_LOCATION].to_list():
        raise MetierError(
            f"{side}_code and {side}_uri name different occupations in {format_items(locations)}. "
            "If you changed the code, clear the URI. If a release renumbered it, copy the URI over the code."
        )
    return from_uri.fill_null(from_code).set(rows[f"{side}_code"].is_null(), None)


def _resolve_codes(values: Iterable[str], concepts: Concepts) -> dict[str, str]:
    """Return the code of each of `values` that has one. A six-digit SOC code resolves to O*NET's .00."""
    codes = {}
    for value, result in CodeResolver.from_taxonomy(concepts.taxonomy).resolve_column(list(values)).items():
        if result.code:
            onet_code = f"{result.code}.00"
            codes[value] = onet_code if onet_code in concepts.code_indices else result.code
    return codes
