"""Verdicts in a review of codes, and their export as a coded file, training data or overrides."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import polars as pl

from metier.errors import MetierError
from metier.progress import Progress, show_progress
from metier.review.coded_file import (
    JOB_FIELDS,
    get_answers_path,
    get_learning_round,
    open_upload,
    read_row_items,
)
from metier.review.queue import ReviewQueue
from metier.review.records import Item, JsonObject, Review
from metier.review.search import roll_up_code
from metier.review.store import ReviewStore
from metier.tables import Table, add_columns, write_table
from metier.taxonomy.skill_levels import compute_skill_levels
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.normalization import compute_title_keys

NoCodeReason = Literal["no_match", "not_working"]
_PROVENANCE_COLUMNS = ("reviewer", "decided_at", "model")
_NO_CODES_WARNING = "The file has no rows, because no decision has assigned a code."


def build_verdict(
    taxonomy: Taxonomy,
    level: str,
    code: str | None,
    no_code: NoCodeReason | None,
    *,
    for_title: bool = False,
    skill_level: bool = False,
) -> JsonObject:
    """Return a decision's answer columns, without the `occupation_` prefix.

    Titles and ancestors are included, so that exports need neither the model nor the taxonomy.

    Args:
        code: The assigned code, which is rolled up to `level`. Exclusive with `no_code`.
        for_title: Whether the code applies to the title whatever the description and context.
        skill_level: Whether to add the code's ISCO-08 skill level.
    """
    if (code is None) == (no_code is None):
        raise MetierError('Exactly one of "code" and "no_code" is required.')
    if code is None:
        return {"status": no_code}
    path = taxonomy.path(roll_up_code(taxonomy, code, level))
    nodes_by_suffix = {"": path[-1]} | {f"_{node.level}": node for node in path}
    verdict: JsonObject = {}
    for suffix, node in nodes_by_suffix.items():
        values = {"code": node.code, "title": node.title, "uri": node.uri, "confidence": 1.0}
        verdict |= {f"{name}{suffix}": value for name, value in values.items()}
    if skill_level:
        verdict["skill_level"] = compute_skill_levels(taxonomy)[taxonomy.node_indices[path[-1].code]]
    return verdict | {"status": "override", "for_title": for_title}


def write_coded_file(store: ReviewStore, review: Review, output_path: Path) -> None:
    """Write every input row with its answer. Decisions replace the model's answers."""
    with open_upload(store, review) as table, show_progress() as progress:
        batches = iter_coded_batches(store, review, table, progress, f"Writing {review.name}")
        write_table(batches, output_path, input_table=table)


def iter_coded_batches(
    store: ReviewStore, review: Review, table: Table, progress: Progress, stage: str
) -> Iterator[pl.DataFrame]:
    """Yield the review's input `table` in batches with the answers, and report `stage` to `progress`."""
    answers_path = get_answers_path(store, review, get_learning_round(review))
    answers = pl.scan_parquet(answers_path, glob=False, hive_partitioning=False)
    reviewer_schema = pl.Schema({"occupation_reviewer": pl.String, "occupation_decided_at": pl.String})
    schema = pl.Schema({"item": pl.UInt32} | answers.collect_schema() | reviewer_schema)
    items = ReviewQueue(store, review.id).list_decided_items()
    decisions = pl.DataFrame(list(map(_build_answer_row, items)), schema=schema)
    decided_rows = read_row_items(store, review).join(decisions, on="item").drop("item")
    start = 0
    for batch in table.iter_batches():
        progress(stage, start / max(review.summary["rows"], 1))
        batch_answers = answers.slice(start, batch.height).collect()
        if decisions.height:
            batch_answers = (
                pl.concat([batch_answers, pl.DataFrame(schema=reviewer_schema)], how="diagonal")
                .with_row_index("row", start)
                .cast({"row": pl.Int64})
                .update(decided_rows, on="row", include_nulls=True)
                .drop("row")
            )
        yield add_columns(batch, batch_answers)
        start += batch.height


def _build_answer_row(item: Item) -> JsonObject:
    """Return the `item` number and `occupation_*` columns of a decided item."""
    decision = item.decision
    assert decision
    provenance = {"reviewer": decision.reviewer, "decided_at": decision.decided_at, "model": decision.model}
    values = decision.verdict | provenance
    return {"item": item.number} | {f"occupation_{name}": value for name, value in values.items()}


def _build_decision_table(decided_items: Iterable[Item]) -> pl.DataFrame:
    """Return one row per decided item, by item number, with its job text, code and provenance."""
    items = sorted(decided_items, key=lambda item: item.number)
    renames = {"occupation_code": "code", "occupation_title": "code_title"}
    renames |= {f"occupation_{name}": name for name in _PROVENANCE_COLUMNS}
    text_schema = dict.fromkeys((*JOB_FIELDS, *renames), pl.String)
    table = pl.DataFrame(
        [item.content | _build_answer_row(item) | {"rows": item.rows} for item in items],
        schema=text_schema | {"rows": pl.Int64, "occupation_for_title": pl.Boolean},
    )
    return table.rename(renames | {"occupation_for_title": "for_title"})


def build_training_rows(review: Review, decided_items: Iterable[Item]) -> pl.DataFrame:
    """Return each job that was assigned a code, with the columns that `train` and `evaluate` read."""
    unused_fields = [name for name in ("description", "context") if not review.summary["columns"][name]]
    table = _build_decision_table(decided_items).drop_nulls("code").drop("for_title", *unused_fields)
    return table.rename({"context": "industry"}, strict=False)


def write_training_data(store: ReviewStore, review: Review, output_path: Path) -> str | None:
    """Write the training rows. Return a warning if there are none."""
    table = build_training_rows(review, ReviewQueue(store, review.id).list_decided_items())
    write_table(table, output_path)
    return _NO_CODES_WARNING if table.is_empty() else None


def write_overrides(store: ReviewStore, review: Review, output_path: Path) -> str | None:
    """Write the decisions that are valid for every row with the same title.

    Returns:
        A warning if decisions were omitted or none exists, else None.

    Raises:
        MetierError: Codes were assigned, but none qualifies as an override.
    """
    decisions = _build_decision_table(ReviewQueue(store, review.id).list_decided_items())
    decisions = decisions.with_columns(
        key=pl.Series(compute_title_keys(decisions["title"].to_list()), dtype=pl.String)
    )
    has_only_title = (pl.col("description") == "") & (pl.col("context") == "")
    # Decisions that depended on a description or an industry also count as conflicts.
    has_conflict = pl.col("code").n_unique().over("key") > 1
    exclusion_reason = (
        pl.when(pl.col("key") == "")
        .then(pl.lit("no title"))
        .when(has_conflict)
        .then(pl.lit("different decisions for one title"))
        .when(~has_only_title & ~pl.col("for_title"))
        .then(pl.lit('a description or an industry, and "The title alone is enough" (for_title) not set'))
    )
    decisions = decisions.with_columns(reason=exclusion_reason).drop_nulls("code")
    reason_counts = decisions.drop_nulls("reason").group_by("reason").len().sort("reason")
    reasons = "; ".join(f"{count:,} with {reason}" for reason, count in reason_counts.iter_rows())
    overrides = decisions.filter(pl.col("reason").is_null()).unique("key", keep="first", maintain_order=True)
    if reasons and overrides.is_empty():
        raise MetierError(
            f"No decision qualifies as an override: {reasons}. The coded file and the training data "
            "contain these decisions."
        )
    write_table(overrides.select("title", "code", "code_title", *_PROVENANCE_COLUMNS), output_path)
    if overrides.is_empty():
        return _NO_CODES_WARNING
    return f"Decisions omitted from the overrides: {reasons}." if reasons else None
