"""Evaluation of a careers model on held-out related pairs and on observed moves."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from metier.careers.history_evaluation import HistoryMetrics
from metier.careers.model import CareerModel, EpochMetrics
from metier.careers.ranks import TOP_K, FilteredRanks, LinkMetrics, bootstrap_mean
from metier.careers.similarity import compute_jaccard
from metier.careers.transition_fitting import fit_logit_offsets
from metier.careers.transition_model import TransitionModel
from metier.careers.transitions import ObservedTransitions
from metier.formatting import TextTable, to_json_value
from metier.metrics.intervals import Estimate

_FOLD_COUNT = 5


@dataclass(frozen=True)
class CareerEvaluation:
    """The result of `Careers.evaluate`.

    Attributes:
        split: "validation" or "test".
        links: Each method's metrics on the held-out related pairs.
        unreversed: The same, on the pairs whose inverse was not in the training set.
        curve: TuckER's training curve.
        moves: For each method, the mean fraction of an origin's moves that go to its top 10 destinations.
        origins: The number of origins behind `moves`.
        notes: Assumptions made in reading the moves.
        histories: The metrics on work histories, if any were given.
    """

    split: str
    links: dict[str, LinkMetrics]
    unreversed: dict[str, LinkMetrics]
    curve: list[EpochMetrics]
    moves: dict[str, Estimate] = field(default_factory=dict)
    origins: int = 0
    notes: list[str] = field(default_factory=list)
    histories: HistoryMetrics | None = None

    def build_tables(self) -> dict[str, TextTable]:
        """Return the non-empty metrics as tables, by heading."""
        tables = {}
        subsets = ((self.links, ""), (self.unreversed, " whose reverse was not in training"))
        for metrics_by_method, qualifier in subsets:
            if metrics_by_method:
                heading = f"{metrics_by_method['ranker'].pairs:,} {self.split} pairs{qualifier}"
                tables[heading] = _build_link_table(metrics_by_method)
        if self.moves:
            rows: list[tuple[str, ...]] = [(method, str(recall)) for method, recall in self.moves.items()]
            heading = f"Observed moves from {self.origins:,} origins"
            tables[heading] = TextTable(("Ranking", "In the top ten"), rows)
        if self.histories:
            heading = f"Last jobs of {self.histories.people:,} people, {self.histories.movers:,} of them new"
            tables[heading] = self.histories.build_table()
        return tables

    def __str__(self) -> str:
        tables = [f"{heading}\n{table}" for heading, table in self.build_tables().items()]
        footer = "\n".join(["In brackets: 95% bootstrap intervals.", *self.notes])
        return "\n\n".join([*tables, footer])

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return {
            "split": self.split,
            "links": _serialize_link_metrics(self.links),
            "unreversed": _serialize_link_metrics(self.unreversed),
            "curve": [
                {"number": epoch.number, "loss": epoch.loss, "validation_mrr": epoch.validation_mrr}
                for epoch in self.curve
            ],
            "moves": to_json_value(self.moves),
            "origins": self.origins,
            "notes": list(self.notes),
            "histories": self.histories.to_dict() if self.histories else None,
        }


def evaluate_model(
    model: CareerModel, attributes: pl.DataFrame, observed: ObservedTransitions | None, split: str
) -> CareerEvaluation:
    """Evaluate `model` and its baselines.

    Args:
        model: The model.
        attributes: The result of `build_attributes`.
        observed: Observed moves, if any.
        split: "test" or "validation". For observed moves, "validation" cross-validates the train origins.
    """
    links = {}
    unreversed = {}
    if model.held_out_ranks.height:
        ranks = model.held_out_ranks.filter(split=split)
        links = _compute_link_metrics(ranks)
        unreversed = _compute_link_metrics(ranks.filter(is_reversed=False))
    if observed is None:
        return CareerEvaluation(split, links, unreversed, model.curve)
    origins = observed.select_origins("test" if split == "test" else "train")
    recalls = _compute_model_recalls(model, attributes, observed, origins, split)
    for method, scores in _compute_baseline_scores(model, attributes, observed).items():
        recalls[method] = compute_top_k_recall(scores, observed.fractions, origins)
    moves = {method: bootstrap_mean(values) for method, values in recalls.items()}
    return CareerEvaluation(split, links, unreversed, model.curve, moves, len(origins), observed.notes)


def compute_top_k_recall(scores: np.ndarray, fractions: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Return the fraction of each origin's moves that go to its 10 best-scored other codes.

    Args:
        scores: Array of shape (code_count, code_count). The result is the mean over all orders of ties.
        fractions: The observed fractions, of the same shape.
        origins: The row indices to evaluate.
    """
    origin_scores = np.where(np.eye(len(scores), dtype=bool), -np.inf, scores)[origins]
    k = min(TOP_K, len(scores) - 1)
    threshold = np.sort(origin_scores, axis=1)[:, [-k]]
    is_above = origin_scores > threshold
    is_tied = origin_scores == threshold
    free_counts = k - is_above.sum(axis=1, keepdims=True)
    inclusion_probabilities = is_above + is_tied * free_counts / is_tied.sum(axis=1, keepdims=True)
    return (inclusion_probabilities * fractions[origins]).sum(axis=1)


def _compute_link_metrics(ranks: pl.DataFrame) -> dict[str, LinkMetrics]:
    return {
        method: FilteredRanks(rows["first"].to_numpy(), rows["last"].to_numpy()).compute_metrics()
        for (method,), rows in ranks.group_by("ranker", maintain_order=True)
    }


def _compute_model_recalls(
    model: CareerModel,
    attributes: pl.DataFrame,
    observed: ObservedTransitions,
    origins: np.ndarray,
    split: str,
) -> dict[str, np.ndarray]:
    """Return the recalls of the unfitted model, of refits to other origins, and of the saved offsets."""
    base_model = TransitionModel(model.base_matrices, attributes)
    summation = observed.build_summation_matrix(base_model.family_sizes)

    def compute_recalls(matrices: dict[str, np.ndarray], test_origins: np.ndarray) -> np.ndarray:
        scores = observed.averaging_matrix @ TransitionModel(matrices, attributes).probabilities @ summation
        return compute_top_k_recall(scores, observed.fractions, test_origins)

    recalls = {"suggested moves": compute_recalls(model.base_matrices, origins)}
    folds = _build_folds(observed, origins, split)
    if all(len(train_origins) for train_origins, _ in folds):
        fold_recalls = []
        for train_origins, test_origins in folds:
            offsets = fit_logit_offsets(base_model, observed, train_origins)
            fold_recalls.append(compute_recalls(model.base_matrices | {"learned": offsets}, test_origins))
        recalls["learning from other origins"] = np.concatenate(fold_recalls)
    origin_codes = {observed.codes[origin] for origin in origins}
    if "learned" in model.matrices and origin_codes.isdisjoint(model.learned_origins):
        recalls["as this model learned"] = compute_recalls(model.matrices, origins)
    return recalls


def _build_folds(
    observed: ObservedTransitions, origins: np.ndarray, split: str
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the train and test origins of each fold: the user's split, or else cross-validation."""
    if split == "test" and observed.splits is not None:
        return [(np.flatnonzero((observed.splits == "train") & observed.fractions.any(axis=1)), origins)]
    # Origins are sorted by code, so a stride stratifies by occupation group, which `assign_folds` would not.
    test_sets = [origins[fold::_FOLD_COUNT] for fold in range(_FOLD_COUNT)]
    return [(np.setdiff1d(origins, test_set), test_set) for test_set in test_sets if len(test_set)]


def _compute_baseline_scores(
    model: CareerModel, attributes: pl.DataFrame, observed: ObservedTransitions
) -> dict[str, np.ndarray]:
    """Return the (code_count, code_count) scores of each baseline, and of the oracle."""
    base_model = TransitionModel(model.base_matrices, attributes)
    code_employment = base_model.employment @ observed.build_summation_matrix(base_model.family_sizes)
    pooled_employment = code_employment @ observed.membership / np.maximum(observed.membership.sum(axis=0), 1)
    pooled_model = TransitionModel(model.base_matrices, attributes.with_columns(employment=pooled_employment))
    scores = {
        "mean of pairs, codes' employment": observed.aggregate_scores(pooled_model.probabilities),
        "mean of pairs, own employment": observed.aggregate_scores(base_model.probabilities),
        "by similarity alone": observed.aggregate_scores(base_model.similarity_probabilities),
        "profile Jaccard": observed.aggregate_scores(compute_jaccard(model.graph)),
    }
    if model.known_pairs.height:
        scores["the taxonomy's related list"] = observed.aggregate_scores(model.graph.related)
    if attributes["employment"].count():
        scores["largest occupations"] = np.tile(code_employment, (len(code_employment), 1))
    scores["the most that a list can reach"] = observed.fractions
    return scores


def _build_link_table(metrics_by_method: dict[str, LinkMetrics]) -> TextTable:
    rows = []
    for method, metrics in metrics_by_method.items():
        proportions = (metrics.mrr, metrics.hits_at_1, metrics.hits_at_3, metrics.hits_at_10)
        mean_rank = "{:.1f} ({:.1f} to {:.1f})".format(*metrics.mean_rank)
        rows.append((method, *map(str, proportions), mean_rank))
    return TextTable(("Ranker", "MRR", "Hits at 1", "Hits at 3", "Hits at 10", "Mean rank"), rows)


def _serialize_link_metrics(metrics_by_method: dict[str, LinkMetrics]) -> dict[str, Any]:
    return {
        method: {
            "pairs": metrics.pairs,
            "mrr": to_json_value(metrics.mrr),
            "hits_at_1": to_json_value(metrics.hits_at_1),
            "hits_at_3": to_json_value(metrics.hits_at_3),
            "hits_at_10": to_json_value(metrics.hits_at_10),
            "mean_rank": to_json_value(metrics.mean_rank),
        }
        for method, metrics in metrics_by_method.items()
    }
