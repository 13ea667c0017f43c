"""Construction of the review table from ranked candidates and existing verdicts."""

from collections.abc import Callable

import numpy as np
import polars as pl

from metier.alignment.concepts import Concepts, LabelledPairs
from metier.alignment.ranking import Ranking
from metier.alignment.verdicts import list_custom_columns
from metier.crosswalk.link_table import SIDES
from metier.crosswalk.review_format import (
    NO_MATCH,
    PAIR_COLUMNS,
    REVIEW_COLUMNS,
    STATUS_NO_MATCH,
    STATUS_NOT_ALIGNED,
    STATUS_REVIEW,
    STATUS_SURE,
    YES,
    build_accepted_filter,
)

_CONFIDENCE_DECIMALS = 3


def rank_candidates(ranking: Ranking, labels: LabelledPairs, top: int) -> pl.DataFrame:
    """Return `source` and `target` indices with a `rank` from 1.

    Args:
        ranking: The scores.
        labels: Accepted pairs rank first and are always included. Rejected pairs are excluded.
        top: The number of candidates per source.
    """
    max_rejected_count = np.bincount(labels.rejected[:, 0], minlength=1).max()
    targets = ranking.select_candidates(top + int(max_rejected_count))
    sources = np.repeat(np.arange(len(targets)), targets.shape[1])
    pairs = np.vstack([labels.accepted, np.column_stack([sources, targets.ravel()])])
    rows = pl.DataFrame(pairs, SIDES, orient="row").with_columns(
        score=ranking.similarity.scores[*pairs.T], is_accepted=np.arange(len(pairs)) < len(labels.accepted)
    )
    return (
        rows.unique(SIDES, keep="first")
        .join(pl.DataFrame(labels.rejected, SIDES, orient="row"), on=SIDES, how="anti")
        .sort("source", ~pl.col("is_accepted"), -pl.col("score"), "target")
        .with_columns(rank=pl.int_range(1, pl.len() + 1).over("source"))
        .filter(pl.col("is_accepted") | (pl.col("rank") <= top))
        .select("source", "target", "rank")
    )


def build_review_table(
    candidates: pl.DataFrame,
    verdicts: pl.DataFrame,
    *,
    ranking: Ranking,
    predict_relations: Callable[[np.ndarray], list[str]],
    source: Concepts,
    target: Concepts,
) -> pl.DataFrame:
    """Return a row for each candidate, each source with no match, and each row of `verdicts`.

    Args:
        candidates: A result of `rank_candidates`.
        verdicts: A result of `read_verdicts`.
        ranking: Gives the confidence and the status.
        predict_relations: Maps indices of shape (pair_count, 2) to relations.
        source: The source concepts.
        target: The target concepts.
    """
    unmatched = pl.DataFrame({"source": np.flatnonzero(ranking.is_unmatched)})
    proposals = pl.concat([unmatched, candidates], how="diagonal").select(
        "rank",
        source_code=pl.lit(source.nodes["code"]).gather("source"),
        target_code=pl.lit(target.nodes["code"]).gather("target"),
    )
    rows = proposals.join(verdicts, on=PAIR_COLUMNS, how="full", coalesce=True, nulls_equal=True)
    indices = rows.select(source=source.get_indices("source_code"), target=target.get_indices("target_code"))
    is_pair = indices["source"].is_not_null() & indices["target"].is_not_null()
    pairs = indices.filter(is_pair).to_numpy()
    pair_rows = is_pair.arg_true()
    has_target = rows["target_code"].is_not_null()

    # A row without a target has the confidence that its source has no match.
    confidence = pl.Series(ranking.no_match_probabilities).gather(indices["source"]).set(has_target, None)
    confidence = confidence.scatter(pair_rows, ranking.compute_confidences(*pairs.T)).round(
        _CONFIDENCE_DECIMALS
    )
    predicted = pl.repeat(None, len(rows), dtype=pl.String, eager=True).scatter(
        pair_rows, predict_relations(pairs)
    )
    predicted = _limit_exact_relations(predicted, confidence, rows["source_code"])
    relation = (
        pl.when(~has_target)
        .then(pl.lit(NO_MATCH))
        # The verdict "yes" confirms the relation that the reviewer saw, so that one is kept.
        .when(decision=YES)
        .then(pl.col("relation").fill_null(predicted))
        .otherwise(predicted)
    )
    best_confidence = pl.col("confidence").filter(pl.col("rank").is_not_null()).max().over("source_code")
    status = (
        pl.when(confidence.is_null())
        .then(pl.lit(STATUS_NOT_ALIGNED))
        .when(pl.Series(ranking.is_unmatched).gather(indices["source"]))
        .then(pl.lit(STATUS_NO_MATCH))
        .when(best_confidence >= ranking.config.sure_threshold)
        .then(pl.lit(STATUS_SURE))
        .otherwise(pl.lit(STATUS_REVIEW))
    )

    rows = rows.with_columns(
        *_select_labels("source", source, indices["source"]),
        *_select_labels("target", target, indices["target"]),
        confidence=confidence,
        relation=relation,
    )
    rows = rows.with_columns(status=status)
    rows = rows.sort(
        "source_code", ~build_accepted_filter(), has_target, "rank", "target_code", nulls_last=True
    )
    empty_columns = [f"{side}_uri" for side in SIDES if not rows[f"{side}_uri"].count()]
    return rows.select(pl.selectors.by_name(*REVIEW_COLUMNS, *list_custom_columns(verdicts))).drop(
        empty_columns
    )


def _limit_exact_relations(relation: pl.Series, confidence: pl.Series, source_codes: pl.Series) -> pl.Series:
    """Change "exact" to "close" for all but each source's most confident exact target."""
    rows = pl.DataFrame({"is_exact": relation == "exact", "confidence": confidence, "source": source_codes})
    is_most_confident = pl.col("confidence") == pl.col("confidence").max().over("source", "is_exact")
    is_demoted = rows.select(pl.col("is_exact") & ~is_most_confident).to_series().fill_null(False)
    return relation.set(is_demoted, "close")


def _select_labels(side: str, concepts: Concepts, indices: pl.Series) -> list[pl.Expr]:
    """Return the title and URI on `side`: the taxonomy's, or the verdict's where the index is null."""
    return [
        pl.when(indices.is_not_null())
        .then(concepts.nodes[field].gather(indices))
        .otherwise(f"{side}_{field}")
        .alias(f"{side}_{field}")
        for field in ("title", "uri")
    ]
