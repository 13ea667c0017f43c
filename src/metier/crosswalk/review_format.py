"""The review table that `metier align` writes: candidate links, and reviewers' verdicts on them.

`parse_verdicts` adds the column `decision`, which the expressions of this module read.
"""

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables.columns import normalize_name

REVIEW_COLUMNS = (
    *("source_code", "source_title", "target_code", "target_title", "rank", "confidence", "relation"),
    *("status", "verdict", "note", "source_uri", "target_uri"),
)
PAIR_COLUMNS = ["source_code", "target_code"]
# Every run computes these again. Any other column is copied from the reviewer's table.
COMPUTED_COLUMNS = ("rank", "confidence", "status", "methods")
# The SKOS predicate of each relation. A relation describes the target.
PREDICATES = {
    "exact": "exactMatch",
    "close": "closeMatch",
    "broader": "broadMatch",
    "narrower": "narrowMatch",
    "related": "relatedMatch",
}
RELATIONS_BY_PREDICATE = {predicate: relation for relation, predicate in PREDICATES.items()}
YES = "yes"
NO = "no"
NO_MATCH = "no match"
STATUS_SURE = "sure"
STATUS_REVIEW = "review"
STATUS_NO_MATCH = "no_match"
STATUS_NOT_ALIGNED = "not_aligned"
# A candidate other than the best is a link only from this confidence.
_MIN_LINK_CONFIDENCE = 0.5
# Each verdict's spellings after `normalize_name`, which turns 1.0 into 10 and 0.0 into 00.
_SPELLINGS = {
    YES: "yes y true 1 10 ok accept accepted confirm confirmed correct right ja oui si sí sì wahr vrai ✓ ✔",
    NO: "no n false 0 00 reject rejected wrong incorrect nein non falsch faux",
    NO_MATCH: "nomatch none",
} | {
    relation: f"{relation} {predicate} {predicate.removesuffix('Match')} skos{predicate}".lower()
    for relation, predicate in PREDICATES.items()
}
_VERDICTS_BY_SPELLING = {word: verdict for verdict, words in _SPELLINGS.items() for word in words.split()}


def to_review(cells: pl.DataFrame, *, require_verdict_column: bool = False) -> pl.DataFrame | None:
    """Return `cells` with all `REVIEW_COLUMNS` first, or None if it is not a review table.

    Args:
        cells: A table of strings.
        require_verdict_column: If False, `rank`, `confidence` and `relation` identify a review table too.
    """
    missing_columns = {normalize_name(name): name for name in REVIEW_COLUMNS}
    names = [missing_columns.pop(normalize_name(name), name) for name in cells.columns]
    has_proposals = not require_verdict_column and {"rank", "confidence", "relation"} <= set(names)
    if not (set(PAIR_COLUMNS) <= set(names) and ("verdict" in names or has_proposals)):
        return None
    cells = cells.rename(dict(zip(cells.columns, names, strict=True)))
    cells = cells.with_columns(pl.lit(None, pl.String).alias(name) for name in missing_columns.values())
    return cells.select(*REVIEW_COLUMNS, pl.exclude(REVIEW_COLUMNS))


def normalize_verdicts(texts: pl.Series) -> pl.Series:
    """Return the standard spelling of each verdict or relation in `texts`, or null if it is unknown."""
    verdicts = {text: _VERDICTS_BY_SPELLING.get(normalize_name(text)) for text in texts.drop_nulls().unique()}
    return texts.replace_strict(verdicts, default=None, return_dtype=pl.String)


def parse_verdicts(review: pl.DataFrame, table_name: str, first_row: int) -> pl.DataFrame:
    """Add `decision`: a relation or `YES` for an accepted pair, `NO`, `NO_MATCH` for the source, or null.

    Args:
        review: A result of `to_review`.
        table_name: The table's name in messages.
        first_row: The number of its first row in messages.

    Raises:
        MetierError: A verdict is unknown, or its row lacks a code.
    """
    review = review.with_columns(
        decision=normalize_verdicts(review["verdict"]), relation=normalize_verdicts(review["relation"])
    )
    decision = pl.col("decision")
    has_target = pl.col("target_code").is_not_null()
    confirms_no_match = (decision == YES) & ~has_target & (pl.col("relation") == NO_MATCH)
    review = review.with_columns(
        decision=pl.when(confirms_no_match).then(pl.lit(NO_MATCH)).otherwise(decision)
    )
    checks = {
        f"a verdict that is none of: {', '.join([YES, NO, *PREDICATES, NO_MATCH])}": decision.is_null(),
        "a verdict and no source_code": pl.col("source_code").is_null(),
        "an accepted link and no target_code": build_accepted_filter() & ~has_target,
    }
    reviewed_rows = review.with_row_index("#", first_row).drop_nulls("verdict")
    for problem, is_invalid in checks.items():
        if invalid_rows := reviewed_rows.filter(is_invalid)["#", "verdict"].rows():
            locations = format_items(f'{row_number} ("{verdict}")' for row_number, verdict in invalid_rows)
            raise MetierError(f"{table_name} has {problem}. See row {locations}.")
    return review


def build_accepted_filter() -> pl.Expr:
    """Return the filter for the pairs that a reviewer accepted."""
    return pl.col("decision").is_in([YES, *PREDICATES]).fill_null(False)


def build_resolved_filter() -> pl.Expr:
    """Return the filter for the rows of sources that have an accepted pair or the verdict "no match"."""
    return (build_accepted_filter() | pl.col("decision").eq_missing(NO_MATCH)).any().over("source_code")


def build_unsure_filter() -> pl.Expr:
    """Return the filter for unaccepted proposals whose status is not sure, or that have no confidence."""
    is_unsure = pl.col("status").str.to_lowercase().is_in([STATUS_REVIEW, STATUS_NO_MATCH]).fill_null(False)
    return ~build_accepted_filter() & (is_unsure | _parse_number("confidence").is_null())


def build_active_filter(top: int | None = None) -> pl.Expr:
    """Return the filter for the rows that are links of the crosswalk.

    A resolved source has its accepted pairs, and a source with the proposal "no match" has none. Any other
    has its best candidate that was not rejected, and those with a confidence of at least 0.5.

    Args:
        top: If given, an unresolved source has its candidates up to this rank instead.
    """
    is_unreviewed = pl.col("decision").is_null()
    has_no_match = (is_unreviewed & pl.col("relation").eq_missing(NO_MATCH)).any().over("source_code")
    rank = pl.when(is_unreviewed & pl.col("target_code").is_not_null()).then(_parse_number("rank"))
    if top:
        is_selected = rank <= top
    else:
        is_best = rank == rank.min().over("source_code")
        is_selected = is_best | (rank.is_not_null() & (_parse_number("confidence") >= _MIN_LINK_CONFIDENCE))
    is_proposed = is_selected.fill_null(False) & ~has_no_match
    return pl.when(build_resolved_filter()).then(build_accepted_filter()).otherwise(is_proposed)


def select_relation() -> pl.Expr:
    """Return the expression for the reviewer's relation, or else the proposed one."""
    return pl.when(pl.col("decision").is_in(list(PREDICATES))).then("decision").otherwise("relation")


def to_crosswalk(review: pl.DataFrame, top: int | None) -> pl.DataFrame:
    """Return a parsed `review` as a plain crosswalk. Rows outside `build_active_filter(top)` are negated."""
    confidence = _parse_number("confidence").cast(pl.String)
    return review.select(
        "source_code",
        "source_title",
        "target_code",
        "target_title",
        "source_uri",
        "target_uri",
        relation=pl.when(build_active_filter(top)).then(select_relation()).otherwise(pl.lit(NO)),
        confidence=pl.when(build_accepted_filter()).then(pl.lit("1")).otherwise(confidence),
        needs_review=build_unsure_filter(),
    )


def _parse_number(column: str) -> pl.Expr:
    """Parse cells that a spreadsheet may have given a decimal comma or a percent sign. Others become null."""
    text = pl.col(column).cast(pl.String).str.replace(",", ".")
    scale = pl.when(text.str.ends_with("%")).then(0.01).otherwise(1)
    return text.str.strip_chars_end("% ").cast(pl.Float64, strict=False) * scale
