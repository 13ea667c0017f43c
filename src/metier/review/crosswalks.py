"""Crosswalk reviews: one item per source node, with verdicts on its candidate targets."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import polars as pl

from metier.crosswalk.review_format import (
    NO,
    NO_MATCH,
    PREDICATES,
    YES,
    build_accepted_filter,
    select_relation,
)
from metier.errors import MetierError, format_items
from metier.review.queue import ReviewQueue
from metier.review.records import JsonObject, Review
from metier.review.store import ReviewStore
from metier.storage import read_archive, write_archive
from metier.tables import write_table
from metier.taxonomy.serialization import pack_taxonomy, unpack_taxonomy
from metier.taxonomy.taxonomy import Taxonomy

if TYPE_CHECKING:
    from metier.alignment.aligner import Aligner

Side = Literal["source", "target"]
LinkVerdict = Literal["exact", "close", "broader", "narrower", "related", "yes", "no"]
SIDES: tuple[Side, Side] = ("source", "target")
_TAXONOMY_FORMAT_VERSION = 1
_PROPOSALS_FILENAME = "proposals.parquet"
_NODE_FIELDS = ("code", "title", "uri")
_PAIR_COLUMNS = ["source_code", "target_code"]
_NODE_COLUMNS = [f"{side}_{name}" for side in SIDES for name in _NODE_FIELDS]
_DECISION_COLUMNS = ["verdict", "note", "reviewer", "decided_at", "model"]


@dataclass(frozen=True)
class Coverage:
    """Counts of the sources and targets that verdicts have matched. Proposals are not counted."""

    sources: int
    sources_matched: int
    sources_without_match: int
    targets: int
    targets_matched: int


def save_taxonomy(store: ReviewStore, review: Review, side: Side, taxonomy: Taxonomy) -> None:
    """Copy `taxonomy` into the review, so that installing another release cannot change its codes."""
    header, members = pack_taxonomy(taxonomy)
    path = store.get_review_directory(review.id) / f"{side}.zip"
    write_archive(path, kind="taxonomy", version=_TAXONOMY_FORMAT_VERSION, header=header, members=members)


def load_taxonomy(store: ReviewStore, review: Review, side: Side) -> Taxonomy:
    """Return the review's copy of its source or target taxonomy."""
    return _read_taxonomy(store.get_review_directory(review.id) / f"{side}.zip")


@lru_cache(8)
def _read_taxonomy(path: Path) -> Taxonomy:
    return unpack_taxonomy(*read_archive(path, kind="taxonomy", version=_TAXONOMY_FORMAT_VERSION))


def _load_aligner(store: ReviewStore, review: Review) -> Aligner:
    from metier.alignment.aligner import Aligner

    source, target = (load_taxonomy(store, review, side) for side in SIDES)
    options: JsonObject = {
        name: review.settings.get(name) for name in ("source_level", "target_level", "encoder")
    }
    return Aligner.load(source, target, **options)


def import_verdicts(store: ReviewStore, review: Review, path: Path) -> list[str]:
    """Record the links of a crosswalk, or the verdicts of an exported review, as decisions.

    Returns:
        A warning about pairs whose codes are unknown or of another level, if there are any.
    """
    from metier.alignment.verdicts import read_verdicts

    aligner = _load_aligner(store, review)
    rows = read_verdicts(path, aligner.source, aligner.target).drop_nulls("decision")
    if rows.is_empty():
        raise MetierError(f"{path.name} has no verdicts. Unreviewed proposals are not known pairs.")
    has_valid_codes = pl.col("source_code").is_in(list(aligner.source.code_indices)) & (
        pl.col("target_code").is_null() | pl.col("target_code").is_in(list(aligner.target.code_indices))
    )
    link_verdict = (
        pl.when(build_accepted_filter()).then(select_relation().fill_null(YES)).otherwise("decision")
    )
    valid_rows = rows.filter(has_valid_codes).with_columns(link_verdict=link_verdict)
    verdicts = []
    for (source_code,), source_rows in valid_rows.group_by("source_code"):
        pairs = source_rows.drop_nulls("target_code")
        links = dict(pairs.select("target_code", pl.col("link_verdict").replace(NO_MATCH, NO)).iter_rows())
        no_match = NO_MATCH in source_rows["link_verdict"] and set(links.values()) <= {NO}
        if links or no_match:
            item_number = aligner.source.code_indices[source_code] + 1
            verdicts.append((item_number, *build_verdict(aligner.target.taxonomy, links, no_match)))
    queue = ReviewQueue(store, review.id)
    sources = aligner.source.nodes.select(_NODE_FIELDS).to_dicts()
    queue.upsert_items((number, 1, json.dumps(source)) for number, source in enumerate(sources, 1))
    queue.import_decisions(sorted(verdicts), reviewer=path.name)
    invalid_pairs = [
        f"{source_code} to {target_code or NO_MATCH}"
        for source_code, target_code in rows.filter(~has_valid_codes)[_PAIR_COLUMNS].rows()
    ]
    if not invalid_pairs:
        return []
    return [
        f"Skipped {len(invalid_pairs):,} of the pairs in {path.name}, because a code is unknown or of "
        f"another level: {format_items(invalid_pairs, 3)}."
    ]


def propose_links(store: ReviewStore, review: Review, notes: Sequence[str] = ()) -> None:
    """Replace every item's candidates, using the current verdicts as feedback, and mark the review ready.

    Verdicts are unchanged. The first round stores `notes` in the review's summary.
    """
    store.report_progress(review.id, 0, "Comparing the taxonomies")
    queue = ReviewQueue(store, review.id)
    aligner = _load_aligner(store, review)
    verdicts = _load_verdicts(queue).select(*_PAIR_COLUMNS, "verdict")
    table = aligner.propose(verdicts if verdicts.height else None, top=review.settings["top"])
    proposes_no_match = pl.col("target_code").is_null() & (pl.col("status") == "no_match")
    proposals = table.filter(pl.col("rank").is_not_null() | proposes_no_match).drop("verdict", "note")
    write_table(proposals, store.get_review_directory(review.id) / _PROPOSALS_FILENAME)

    round_number = review.summary.get("round", 0) + 1
    encoder_suffix = f" with {Path(aligner.encoder).name}" if aligner.encoder else ""
    model = f"metier {version('metier')} align {aligner.method}{encoder_suffix}, round {round_number}"
    proposals_by_source = proposals.partition_by("source_code", as_dict=True)
    contents = [
        source | _build_item_content(proposals_by_source.get((source["code"],), proposals.clear()), model)
        for source in aligner.source.nodes.select(_NODE_FIELDS).to_dicts()
    ]
    queue.upsert_items((number, 1, json.dumps(content)) for number, content in enumerate(contents, 1))

    summary: JsonObject = {
        "model": model,
        "round": round_number,
        "notes": review.summary.get("notes", list(notes)),
        "items": len(contents),
        "item_rows": len(contents),
        "targets": len(aligner.target),
    }
    for side, concepts in zip(SIDES, (aligner.source, aligner.target), strict=True):
        taxonomy = concepts.taxonomy
        summary[side] = taxonomy.name
        summary[f"{side}_level"] = taxonomy.levels[taxonomy.depths[concepts.node_indices].max()]
    store.mark_ready(review.id, summary)


def _build_item_content(proposals: pl.DataFrame, model: str) -> JsonObject:
    candidates = proposals.drop_nulls("target_code").select(
        "confidence", "relation", code="target_code", title="target_title"
    )
    return {"model": model, "status": proposals["status"].first(), "candidates": candidates.to_dicts()}


def build_verdict(
    target: Taxonomy, links: Mapping[str, LinkVerdict], no_match: bool
) -> tuple[JsonObject, bool]:
    """Return the stored verdict for one source, and whether it completes the item.

    Args:
        links: The verdict on each target code.
        no_match: Whether the source has no counterpart in `target`.
    """
    has_accepted_link = any(verdict != NO for verdict in links.values())
    if has_accepted_link and no_match:
        raise MetierError('A source cannot have both an accepted link and "no match".')
    link_records = [
        {"code": code, "title": target[code].title, "uri": target[code].uri, "verdict": verdict}
        for code, verdict in links.items()
    ]
    return {"links": link_records, "no_match": no_match}, has_accepted_link or no_match


def _load_verdicts(queue: ReviewQueue) -> pl.DataFrame:
    """Return one row per decided pair, and one with a null target per source that has no match."""
    rows = []
    for item in queue.list_decided_items():
        decision = item.decision
        assert decision
        note = f"{decision.reviewer}, {decision.decided_at}"
        links = decision.verdict["links"]
        if decision.verdict["no_match"]:
            links = [*links, {"verdict": NO_MATCH}]
        for link in links:
            node_values = (node.get(name) for node in (item.content, link) for name in _NODE_FIELDS)
            rows.append(
                (*node_values, link["verdict"], note, decision.reviewer, decision.decided_at, decision.model)
            )
    return pl.DataFrame(rows, dict.fromkeys([*_NODE_COLUMNS, *_DECISION_COLUMNS], pl.String), orient="row")


def compute_coverage(store: ReviewStore, review: Review) -> Coverage:
    verdicts = _load_verdicts(ReviewQueue(store, review.id))
    accepted = verdicts.filter(~pl.col("verdict").is_in([NO, NO_MATCH]))
    return Coverage(
        sources=review.summary["items"],
        sources_matched=accepted["source_code"].n_unique(),
        sources_without_match=verdicts.filter(verdict=NO_MATCH).height,
        targets=review.summary["targets"],
        targets_matched=accepted["target_code"].n_unique(),
    )


def write_crosswalk(store: ReviewStore, review: Review, output_path: Path) -> None:
    """Write the latest proposals joined with the verdicts, in a format of `metier align`."""
    proposals_path = store.get_review_directory(review.id) / _PROPOSALS_FILENAME
    proposals = pl.read_parquet(proposals_path, glob=False, hive_partitioning=False)
    verdicts = _load_verdicts(ReviewQueue(store, review.id))
    table = proposals.join(verdicts, on=_PAIR_COLUMNS, how="full", coalesce=True, nulls_equal=True)
    label_columns = [
        name for name in _NODE_COLUMNS if name in proposals.columns and name not in _PAIR_COLUMNS
    ]
    table = table.with_columns(pl.coalesce(name, f"{name}_right") for name in label_columns)
    is_relation = pl.col("verdict").is_in(list(PREDICATES))
    table = table.with_columns(relation=pl.when(is_relation).then("verdict").otherwise("relation"))
    is_unaccepted = pl.col("verdict").fill_null(NO).is_in([NO, NO_MATCH])
    sort_keys = "source_code", is_unaccepted, pl.col("target_code").is_not_null(), "rank", "target_code"
    table = table.select(*proposals.columns, *_DECISION_COLUMNS).sort(sort_keys, nulls_last=True)
    _load_aligner(store, review).write(table, output_path)
