"""The conventions of a published table's rows and cells: notes, continuation rows, placeholders and lists."""

import polars as pl

from metier.crosswalk.layouts import contains_codes
from metier.crosswalk.link_table import SIDES
from metier.errors import MetierError, format_items

_PLACEHOLDER_PATTERN = r"(?i)^(none|null|n/?a|no match|[-–—]+|\.{2,}|…|x{4,}|sssom:NoTermFound)$"
# Publishers' phrases for "no counterpart". They are placeholders only in a column of codes.
_NO_COUNTERPART_PATTERN = (
    r"(?i)^\D*(corr[ei]spond|[eé]quival|counterpart|entsprech|zuordnung|motsvar|odpowiedni"
    r"|соответств|対応|对应)\D*$"
)
_PROSE_PATTERN = r"\p{L}{2}.* .*\p{L}{2}|(?i)^(legend|totals?)$"
# A note without spaces: "Notes:", "(a)", "*", or a sentence in a script that has no spaces.
_NOTE_PATTERN = r"^\D+:$|^[(\[]?\w[)\]]$|^[*†‡]|[©：。]|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{3}"
_RANGE_PATTERN = r"^\d{4}\s*-\s*\d{4}$"
# A sorted outer join ends in its targets that have no source. These sizes distinguish it from a split code.
_MIN_OUTER_JOIN_SOURCE_COUNT = 10
_MIN_OUTER_JOIN_TAIL_LENGTH = 3


def drop_note_rows(rows: pl.DataFrame, *, has_ranges: bool) -> pl.DataFrame:
    """Drop the `rows` that are headings or footnotes or, if `has_ranges`, have a range like 0010-0440."""
    source, target = pl.col("source"), pl.col("target")
    is_note = {
        side: pl.col(side).str.contains(_PROSE_PATTERN)
        | (pl.col(side).str.contains(_NOTE_PATTERN) & contains_codes(rows[side]))
        for side in SIDES
    }
    if not contains_codes(rows["target"]):
        # The targets are category names, so one that is directly below another continues its source.
        is_note["target"] &= target.shift().is_null()
    is_range = (source.str.contains(_RANGE_PATTERN) | target.str.contains(_RANGE_PATTERN)) & has_ranges
    is_dropped = is_range | (is_note["source"] & target.is_null()) | (is_note["target"] & source.is_null())
    return rows.filter(~is_dropped.fill_null(False))


def fill_sources(rows: pl.DataFrame, table_name: str, source_column: str) -> pl.DataFrame:
    """Give each continuation row, which has a target and no source, the source of the row above.

    A row with a source title of its own, such as "New occupation", has no counterpart and is not filled.

    Returns:
        `rows` with the boolean column `is_source_filled`.

    Raises:
        MetierError: An empty source has no row above it, or could also mean that there is no counterpart.
    """
    source, title = pl.col("source"), pl.col("source_title")
    has_own_title = title.is_not_null() & title.ne_missing(title.forward_fill().shift())
    rows = rows.with_columns(
        is_source_filled=source.is_null() & pl.col("target").is_not_null() & ~has_own_title
    )
    is_filled = pl.col("is_source_filled")
    row_numbers = rows.filter(is_filled)["row"]
    if row_numbers.is_empty():
        return rows
    filled_rows = rows.with_columns(source.first().over((~is_filled).cum_sum()))
    if _is_outer_join(rows):
        invalid_rows = row_numbers
    else:
        invalid_rows = filled_rows.filter(is_filled, source.is_null())["row"]
    if len(invalid_rows):
        raise MetierError(
            f'{table_name} has a target and no code under "{source_column}" in row '
            f'{format_items(invalid_rows)}, which could mean "as above" or "no counterpart". '
            'Write the source code, or "none".'
        )
    return filled_rows


def find_continuation_targets(rows: pl.DataFrame) -> pl.Series:
    """Return the numbers of the rows that would be continuation rows if the sides were swapped."""
    swapped = rows.select("row", source="target", target="source")
    swapped = swapped.with_columns(
        is_source_filled=pl.col("source").is_null() & pl.col("target").is_not_null()
    )
    row_numbers = swapped.filter("is_source_filled")["row"]
    return row_numbers.clear() if _is_outer_join(swapped) else row_numbers


def fill_targets(rows: pl.DataFrame) -> pl.DataFrame:
    """Give a source with empty target cells the target above, as a link that needs review.

    This applies only if the table has continuation rows, and states "no counterpart" in the target's title
    column, so that an empty cell must mean something else. A group's heading, which has a shorter code
    than the row above, is not filled.

    Returns:
        `rows`, a result of `fill_sources`, with the boolean column `is_target_filled`.
    """
    source, target, title = pl.col("source"), pl.col("target"), pl.col("target_title")
    states_no_counterpart = (target.is_null() & title.str.contains(_NO_COUNTERPART_PATTERN)).any()
    is_sibling = (source.str.len_chars() == source.shift().str.len_chars()).fill_null(False)
    is_empty = target.is_null() & title.is_null() & is_sibling
    is_empty &= states_no_counterpart & pl.col("is_source_filled").any()
    rows = rows.with_columns(is_empty=is_empty).with_columns(block=(~pl.col("is_empty")).cum_sum())
    rows = rows.with_columns(target.first().over("block"))
    is_filled = pl.col("is_empty") & target.is_not_null()
    rows = rows.with_columns(is_target_filled=is_filled, needs_review=pl.col("needs_review") | is_filled)
    return rows.drop("is_empty", "block")


def split_code_lists(rows: pl.DataFrame, side: str) -> pl.DataFrame:
    """Return a row for each code listed in a cell of `side`. A placeholder such as "none" becomes null."""
    cell = pl.col(side)
    # A slash can be part of a code, so it is a separator only in a column that has spaces around it.
    has_slash_lists = rows[side].str.contains(r"\d(\s+/\s*|/\s+)\S*\d").any()
    separator = r"(\s*([|;\n/]|, )\s*)+" if has_slash_lists else r"\s*([|;\n]|, )\s*"
    codes = cell.str.replace_all(separator, "|").str.strip_chars("|").str.split("|")
    rows = rows.with_columns(pl.when(~_is_placeholder(rows[side])).then(codes))
    return rows.with_columns(
        pl.col("weight") / cell.list.len().fill_null(1),
        pl.when(cell.list.len() == 1).then(pl.col(f"{side}_title", f"{side}_uri")),
    ).explode(side)


def _is_placeholder(cells: pl.Series) -> pl.Series:
    is_placeholder = cells.str.contains(_PLACEHOLDER_PATTERN)
    if contains_codes(cells.filter(~cells.str.contains(_NO_COUNTERPART_PATTERN))):
        is_placeholder |= cells.str.contains(_NO_COUNTERPART_PATTERN)
    return is_placeholder


def _is_outer_join(rows: pl.DataFrame) -> bool:
    """Return whether the table repeats its sources more often than it omits them, or omits them last."""
    is_filled = rows.drop_nulls("target")["is_source_filled"]
    filled_count = int(is_filled.sum())
    links = rows.filter(~_is_placeholder(rows["source"])).select(SIDES).drop_nulls().unique()
    source_count = links["source"].n_unique()
    has_tail = filled_count >= _MIN_OUTER_JOIN_TAIL_LENGTH and is_filled.tail(filled_count).all()
    return links.height - source_count >= filled_count or (
        has_tail and source_count >= _MIN_OUTER_JOIN_SOURCE_COUNT
    )
