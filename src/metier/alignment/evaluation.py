"""Evaluation of alignment methods against a gold crosswalk."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from metier.alignment.aligner import Aligner
from metier.alignment.concepts import Concepts, LabelledPairs
from metier.alignment.error_kinds import ERROR_KINDS, ErrorClassifier
from metier.alignment.ranking import CANDIDATE_COUNT
from metier.alignment.relations import RELATIONS
from metier.alignment.verdicts import read_verdicts, to_labelled_pairs
from metier.errors import MetierError
from metier.formatting import to_json_value
from metier.metrics.intervals import Estimate, estimate_proportion
from metier.metrics.ranking import compute_first_hit_ranks, compute_mrr, compute_top_k_accuracy
from metier.metrics.reliability import Reliability, compute_reliability
from metier.numeric.splits import assign_folds

_TARGET_PRECISION = 0.9
_FOLD_COUNT = 5
_HIT_RANKS = (1, 5, 10)
_MAX_MISCLASSIFICATIONS = 25


class Misclassification(NamedTuple):
    """A wrong first proposal. `error_kind` is one of `ERROR_KINDS`."""

    source_title: str
    proposed_title: str
    correct_title: str
    error_kind: str
    confidence: float

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their JSON keys."""
        return {
            "source": self.source_title,
            "proposed": self.proposed_title,
            "right": self.correct_title,
            "differs_in": self.error_kind,
            "confidence": self.confidence,
        }


@dataclass(frozen=True, kw_only=True)
class MethodResult:
    """One method's metrics. A metric is None if no case defines it.

    Attributes:
        method: The method's name.
        mrr: The mean reciprocal rank of the first correct target.
        hits: For each k, the fraction of sources with a correct target among the first k.
        threshold: The confidence that one of the ten best candidates needs to count in the next three.
        coverage: The fraction of sources with such a candidate.
        precision: The fraction of such candidates that are correct.
        recall: The fraction of gold pairs that are such candidates.
        relation_accuracy: The fraction of gold relations that are predicted.
        majority_relation_accuracy: The accuracy of always predicting the commonest relation.
        sure_fraction: The fraction of sources with the status "sure".
        sure_precision: The precision of their first proposals.
        max_coverage: The largest fraction of first proposals that any threshold accepts at 90% precision.
        no_match_fraction: The fraction of sources predicted to have no match.
        calibration: The reliability of the first proposals' confidence.
        error_counts: The number of wrong first proposals of each of `ERROR_KINDS`.
        misclassifications: The most confident of those.
        reciprocal_ranks: Each source's reciprocal rank.
    """

    method: str
    mrr: Estimate
    hits: dict[int, Estimate]
    threshold: float
    coverage: Estimate
    precision: Estimate | None
    recall: Estimate | None
    relation_accuracy: Estimate | None
    majority_relation_accuracy: float | None
    sure_fraction: Estimate
    sure_precision: Estimate | None
    max_coverage: float
    no_match_fraction: Estimate
    calibration: Reliability
    error_counts: dict[str, int]
    misclassifications: list[Misclassification] = field(repr=False)
    reciprocal_ranks: np.ndarray = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics under their JSON keys."""
        metrics = {
            "method": self.method,
            "mrr": self.mrr,
            "hits": self.hits,
            "threshold": self.threshold,
            "coverage": self.coverage,
            "precision": self.precision,
            "recall": self.recall,
            "relation_accuracy": self.relation_accuracy,
            "commonest_relation": self.majority_relation_accuracy,
            "sure_share": self.sure_fraction,
            "sure_precision": self.sure_precision,
            "share_at_90": self.max_coverage,
            "no_match_share": self.no_match_fraction,
            "calibration": self.calibration,
            "error_kinds": self.error_counts,
            "mistakes": [error.to_dict() for error in self.misclassifications],
        }
        # The keys of "hits" stay integers.
        return to_json_value(metrics) | {"hits": {k: to_json_value(value) for k, value in self.hits.items()}}


@dataclass(frozen=True, kw_only=True)
class AlignmentEvaluation:
    """The result of `evaluate_alignment`.

    Attributes:
        source: The source taxonomy's name and release.
        target: The target taxonomy's name and release.
        source_count: The number of sources scored.
        pair_count: The number of their correct pairs.
        known_source_count: The number of sources whose verdicts were given as feedback.
        skipped_pair_count: The number of gold pairs with a code that is not among the concepts.
        results: The metrics of each method.
    """

    source: str
    target: str
    source_count: int
    pair_count: int
    known_source_count: int
    skipped_pair_count: int
    results: list[MethodResult]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `metier align --json` prints."""
        return {
            "source": self.source,
            "target": self.target,
            "sources": self.source_count,
            "pairs": self.pair_count,
            "known_sources": self.known_source_count,
            "skipped_pairs": self.skipped_pair_count,
            "results": [result.to_dict() for result in self.results],
        }


def evaluate_alignment(
    aligners: Aligner | Sequence[Aligner],
    gold: Any,
    *,
    known: Any = None,
    split: bool = False,
    threshold: float | None = None,
) -> AlignmentEvaluation:
    """Score each aligner on the sources that `gold` covers.

    Args:
        aligners: One or more aligners of the same two taxonomies.
        gold: A crosswalk or a reviewed table, as a file or a frame.
        known: Verdicts whose sources are not scored. The first aligner is scored again with them as feedback.
        split: Whether to use 80% of the gold sources of each top-level group as `known`.
        threshold: The confidence for coverage, precision and recall, or None for each method's own.

    Raises:
        MetierError: An argument is invalid, or no accepted pair is left to score.
    """
    aligners = [aligners] if isinstance(aligners, Aligner) else aligners
    source, target = aligners[0].source, aligners[0].target
    if split and known is not None:
        raise MetierError("`split` takes the known pairs from `gold`, so omit `known`.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise MetierError(f"`threshold` must be between 0 and 1, got {threshold}.")
    gold_rows = read_verdicts(gold, source, target).drop_nulls("decision")
    known_rows = read_verdicts(known, source, target).drop_nulls("decision")
    if split:
        test_sources = select_test_sources(source, to_labelled_pairs(gold_rows, source, target).sources)
        known_rows = gold_rows.filter(
            ~pl.col("source_code").is_in(source.nodes["code"][test_sources].implode())
        )
    test_rows = gold_rows.join(known_rows, on="source_code", how="anti")
    test_labels = to_labelled_pairs(test_rows, source, target)
    known_labels = to_labelled_pairs(known_rows, source, target)
    no_labels = to_labelled_pairs(known_rows.clear(), source, target)
    if not len(test_labels.accepted):
        raise MetierError("`gold` has no accepted pair at these levels, apart from the known ones.")
    runs = [(aligner.method, aligner, no_labels) for aligner in aligners]
    if len(known_labels.sources):
        runs.append((f"{aligners[0].method} + known", aligners[0], known_labels))
    is_skipped = source.get_indices("source_code").is_null() | target.get_indices("target_code").is_null()
    classifier = ErrorClassifier(source, target)
    return AlignmentEvaluation(
        source=f"{source.taxonomy.name} {source.taxonomy.release}",
        target=f"{target.taxonomy.name} {target.taxonomy.release}",
        source_count=len(test_labels.sources),
        pair_count=len(test_labels.accepted),
        known_source_count=len(known_labels.sources),
        skipped_pair_count=test_rows.drop_nulls("target_code").filter(is_skipped).height,
        results=[
            _score_method(name, aligner, labels, test_labels, classifier, threshold)
            for name, aligner, labels in runs
        ],
    )


def select_test_sources(concepts: Concepts, sources: np.ndarray) -> np.ndarray:
    """Return a seeded sample of a fifth of the indices `sources`, stratified by top-level group."""
    folds = assign_folds(len(sources), _FOLD_COUNT, strata=concepts.groups[0, sources])
    return sources[folds == 0]


def find_max_coverage(confidences: np.ndarray, is_correct: np.ndarray) -> tuple[float, float]:
    """Return the largest fraction of rows that a threshold accepts at 90% precision, and that threshold.

    Unlike the thresholds of `metrics.coverage`, it uses the observed precision and not its interval.

    Args:
        confidences: Array of shape (row_count,).
        is_correct: Boolean array of shape (row_count,).
    """
    order = np.argsort(-confidences, kind="stable")
    sorted_confidences = confidences[order]
    is_precise = np.cumsum(is_correct[order]) >= _TARGET_PRECISION * np.arange(1, len(order) + 1)
    is_last_of_tie = np.diff(sorted_confidences, append=-1) != 0
    cutoffs = np.flatnonzero(is_precise & is_last_of_tie)
    if not len(cutoffs):
        return 0.0, 1.0
    return float((cutoffs[-1] + 1) / len(order)), float(sorted_confidences[cutoffs[-1]])


def _score_method(
    name: str,
    aligner: Aligner,
    known: LabelledPairs,
    gold: LabelledPairs,
    classifier: ErrorClassifier,
    threshold: float | None,
) -> MethodResult:
    ranking = aligner.rank_targets(known)
    if threshold is None:
        threshold = ranking.config.f1_threshold
    sources = gold.sources
    gold_mask = gold.build_accepted_mask(sources, len(aligner.target))
    # A source with no match has no rank, but its proposals still count as wrong.
    ranks = compute_first_hit_ranks(ranking.similarity.scores[sources], gold_mask)[
        ~np.isin(sources, gold.unmatched)
    ]
    rank_weights = np.ones(len(ranks))

    candidates = ranking.select_candidates(CANDIDATE_COUNT)[sources]
    confidences = ranking.compute_confidences(np.repeat(sources, candidates.shape[1]), candidates.ravel())
    confidences = confidences.reshape(candidates.shape)
    is_correct = np.take_along_axis(gold_mask, candidates, axis=1)
    is_unmatched = ranking.is_unmatched[sources]
    is_proposed = (confidences >= threshold) & ~is_unmatched[:, None]
    is_sure = (confidences[:, 0] >= ranking.config.sure_threshold) & ~is_unmatched
    source_weights = np.ones(len(sources))

    relation_weights = aligner.relation_classifier.refit_weights(known, ranking.config.relation_weights)
    predicted_relations = np.array(
        aligner.relation_classifier.predict_relations(gold.accepted, relation_weights)
    )
    has_relation = np.array([relation in RELATIONS for relation in gold.relations])
    gold_relations = np.array(gold.relations, object)[has_relation]
    majority_count = max(Counter(gold_relations).values(), default=0)

    source_titles = aligner.source.nodes["title"].to_list()
    target_titles = aligner.target.nodes["title"].to_list()
    wrong_rows = np.flatnonzero(~is_correct[:, 0] & gold_mask.any(axis=1))
    errors = [
        Misclassification(
            source_title=source_titles[sources[row]],
            proposed_title=target_titles[candidates[row, 0]],
            correct_title=target_titles[gold_mask[row].argmax()],
            error_kind=classifier.classify_error(
                sources[row], candidates[row, 0], np.flatnonzero(gold_mask[row])
            ),
            confidence=float(confidences[row, 0]),
        )
        for row in wrong_rows[np.argsort(-confidences[wrong_rows, 0], kind="stable")]
    ]
    return MethodResult(
        method=name,
        mrr=compute_mrr(ranks, rank_weights),
        hits={k: compute_top_k_accuracy(ranks, k, rank_weights) for k in _HIT_RANKS},
        threshold=threshold,
        coverage=estimate_proportion(is_proposed.any(axis=1), source_weights),
        precision=_estimate_fraction(is_correct[is_proposed]),
        recall=_estimate_fraction(np.arange(gold_mask.sum()) < (is_correct & is_proposed).sum()),
        relation_accuracy=_estimate_fraction(gold_relations == predicted_relations[has_relation]),
        majority_relation_accuracy=majority_count / len(gold_relations) if majority_count else None,
        sure_fraction=estimate_proportion(is_sure, source_weights),
        sure_precision=_estimate_fraction(is_correct[is_sure, 0]),
        max_coverage=find_max_coverage(confidences[:, 0], is_correct[:, 0])[0],
        no_match_fraction=estimate_proportion(is_unmatched, source_weights),
        calibration=compute_reliability(confidences[:, 0], is_correct[:, 0], source_weights),
        error_counts={kind: sum(error.error_kind == kind for error in errors) for kind in ERROR_KINDS},
        misclassifications=errors[:_MAX_MISCLASSIFICATIONS],
        reciprocal_ranks=(ranks > 0) / np.maximum(ranks, 1),
    )


def _estimate_fraction(mask: np.ndarray) -> Estimate | None:
    return estimate_proportion(mask, np.ones(len(mask))) if len(mask) else None
