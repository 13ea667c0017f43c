"""Scoring a coder's predictions against labels. Only a few numbers per row are held in memory."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from metier.coding.batches import deduplicate_jobs, map_chunks
from metier.coding.coder import Coder
from metier.coding.label_matrix import (
    LabelMatrix,
    build_label_matrices,
    count_labelled_levels,
    select_evaluation_level,
)
from metier.coding.predictions import REVIEW_THRESHOLD, CodingOptions, Status, select_predictions
from metier.datasets import LabelledDataset
from metier.errors import MetierError
from metier.evaluation.comparison import compare_with_baseline, find_baseline_level
from metier.evaluation.results import Confusion, Evaluation, GroupMetrics, Misclassification
from metier.metrics.classification import compute_macro_scores
from metier.metrics.intervals import compute_effective_size, estimate_by_jackknife, estimate_proportion
from metier.metrics.ranking import compute_first_hit_ranks, compute_mrr, compute_top_k_accuracy
from metier.metrics.reliability import (
    CoveragePoint,
    Reliability,
    compute_coverage_curve,
    compute_reliability,
    find_threshold,
)
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs

_TOP_K_VALUES = (1, 3, 5, 10)
_MAX_CONFUSIONS = 10
_MAX_MISCLASSIFICATIONS = 25
_MAX_EXCERPT_LENGTH = 200


class _RowResults(NamedTuple):
    """Arrays of shape (row_count,), at the evaluated level.

    Attributes:
        statuses: The `Status`.
        nodes: The predicted node, or -1.
        confidences: Its confidence, or -1.
        ranks: The rank of the first correct node, or 0.
        is_correct_by_level: Shape (row_count, level_count): whether coding at each level is correct.
    """

    statuses: np.ndarray
    nodes: np.ndarray
    confidences: np.ndarray
    ranks: np.ndarray
    is_correct_by_level: np.ndarray


def evaluate_dataset(
    coder: Coder,
    dataset: LabelledDataset,
    level: str | int | None = None,
    min_confidence: float | None = None,
    target_accuracy: float = 0.9,
    baseline: Coder | None = None,
) -> Evaluation:
    """Code `dataset` and compute every metric. `api.evaluate` describes the arguments."""
    if not 0 < target_accuracy < 1:
        raise MetierError(f"`target_accuracy` must be between 0 and 1, such as 0.9, got {target_accuracy:g}.")
    taxonomy = coder.taxonomy
    weights = dataset.weights
    matrices = build_label_matrices(dataset.code_sets, taxonomy)
    depth, level_notes = select_evaluation_level(level, matrices, taxonomy)
    options = CodingOptions(depth, min_confidence=min_confidence)  # Validates min_confidence.
    threshold = REVIEW_THRESHOLD if options.min_confidence is None else options.min_confidence
    baseline_level = find_baseline_level(baseline.taxonomy, taxonomy, matrices[depth]) if baseline else depth
    results, error_texts = _score_rows(coder, dataset, matrices[: count_labelled_levels(matrices)], depth)
    rows = _ScoredRows(taxonomy, dataset, results, matrices[depth], depth)
    comparison = None
    if baseline:
        comparison = compare_with_baseline(
            baseline, baseline_level, dataset, taxonomy=taxonomy, matrix=matrices[depth], nodes=results.nodes
        )

    compute_scores = partial(compute_macro_scores, rows.true_nodes, results.nodes)
    precision, recall, f1 = estimate_by_jackknife(compute_scores, weights * rows.is_exact)
    curve = compute_coverage_curve(results.confidences, rows.is_correct, weights, rows.is_exact)
    status_counts = np.bincount(results.statuses)
    return Evaluation(
        model=coder.model.name,
        level=taxonomy.levels[depth],
        rows=len(weights),
        effective_rows=compute_effective_size(weights),
        columns=dataset.source.get_columns_by_role(),
        left_out=dataset.exclusion_counts,
        broader_labels=int((~rows.is_exact).sum()),
        no_code=int((results.nodes < 0).sum()),
        statuses={Status(status).name: int(count) for status, count in enumerate(status_counts) if count},
        accuracy=estimate_proportion(rows.is_correct, weights),
        levels={
            name: estimate_proportion(is_correct, weights)
            for name, is_correct in zip(taxonomy.levels, results.is_correct_by_level.T, strict=False)
        },
        top_k={k: compute_top_k_accuracy(results.ranks, k, weights) for k in _TOP_K_VALUES},
        mrr=compute_mrr(results.ranks, weights),
        macro_precision=precision,
        macro_recall=recall,
        macro_f1=f1,
        calibration=rows.measure_reliability(),
        accepted=rows.measure_coverage(threshold),
        target_accuracy=target_accuracy,
        target=find_threshold(curve, target_accuracy),
        curve=curve,
        groups=rows.measure_groups(threshold),
        confusions=rows.count_confusions(),
        mistakes=[rows.build_misclassification(index, text) for index, text in error_texts.items()],
        notes=[*dataset.notes, *level_notes, *_describe_caveats(coder, dataset, rows.is_exact)],
        baseline=comparison,
    )


def _score_rows(
    coder: Coder, dataset: LabelledDataset, matrices: list[LabelMatrix], depth: int
) -> tuple[_RowResults, dict[int, str]]:
    """Return each row's results, and the text of the most confident distinct errors by row index."""
    batch_results = []
    errors = []
    for jobs, batch_slice in dataset.iter_jobs():
        labels = dataset.labels[batch_slice]
        # Each distinct (job, label) pair is scored once.
        _, job_indices = deduplicate_jobs(jobs)
        pair_keys = job_indices * len(dataset.code_sets) + labels
        _, first_rows, pair_indices = np.unique(pair_keys, return_index=True, return_inverse=True)
        score_chunk = partial(_score_chunk, coder, matrices, depth, labels[first_rows])
        results = _concatenate_results(map_chunks(score_chunk, jobs.take(first_rows.tolist())))
        batch_results.append(_RowResults(*(array[pair_indices] for array in results)))
        wrong_pairs = np.flatnonzero(~results.is_correct_by_level[:, depth])
        order = np.lexsort((first_rows[wrong_pairs], -results.confidences[wrong_pairs]))
        for pair in wrong_pairs[order[:_MAX_MISCLASSIFICATIONS]]:
            row = first_rows[pair]
            excerpt = jobs.descriptions[row][:_MAX_EXCERPT_LENGTH] if jobs.descriptions else ""
            errors.append(
                (-results.confidences[pair], int(batch_slice.start + row), jobs.titles[row] or excerpt)
            )
    error_texts = {index: text for _, index, text in sorted(errors)[:_MAX_MISCLASSIFICATIONS]}
    return _concatenate_results(batch_results), error_texts


def _concatenate_results(results: Iterable[_RowResults]) -> _RowResults:
    return _RowResults(*map(np.concatenate, zip(*results, strict=True)))


def _score_chunk(
    coder: Coder, matrices: list[LabelMatrix], depth: int, labels: np.ndarray, jobs: Jobs, start: int
) -> _RowResults:
    labels = labels[start : start + len(jobs)]
    probabilities, input_statuses = coder.compute_probabilities(jobs)
    override_nodes = coder.get_override_nodes(jobs)
    predictions_by_level = [
        select_predictions(
            probabilities, input_statuses, override_nodes, coder.taxonomy, CodingOptions(level)
        )
        for level in range(len(matrices))
    ]
    pairs = zip(matrices, predictions_by_level, strict=True)
    is_correct = np.stack(
        [matrix.is_correct(labels, predictions.nodes[:, 0]) for matrix, predictions in pairs]
    )
    statuses, nodes, confidences, *_ = predictions_by_level[depth]
    ranks = compute_first_hit_ranks(
        probabilities.get_level(depth).T, matrices[depth].get_accepted_mask(labels)
    )
    # A row that a rule or an override decided has no runners-up.
    has_runner_up_hit = (input_statuses == Status.coded) & (override_nodes < 0) & (ranks > 0)
    # Rounding can tie a runner-up with a wrong answer, so its rank is at least 2.
    ranks = np.where(has_runner_up_hit, np.maximum(ranks, 2), 0)
    return _RowResults(
        statuses=statuses.astype(np.int8),
        nodes=nodes[:, 0].astype(np.int32),
        confidences=np.where(nodes[:, 0] >= 0, confidences[:, 0], -1),
        ranks=np.where(is_correct[depth], 1, ranks),
        is_correct_by_level=is_correct.T,
    )


class _ScoredRows:
    """The results of all rows, beside their labels at the evaluated level.

    Attributes:
        is_exact: Whether the label is specific enough for the level.
        true_nodes: The prediction where it is correct, and otherwise the label's first node.
    """

    def __init__(
        self,
        taxonomy: Taxonomy,
        dataset: LabelledDataset,
        results: _RowResults,
        matrix: LabelMatrix,
        depth: int,
    ) -> None:
        self._taxonomy = taxonomy
        self._results = results
        self._weights = dataset.weights
        self._row_numbers = dataset.row_indices + dataset.source.table.first_row
        self.is_correct = results.is_correct_by_level[:, depth]
        self.is_exact = matrix.is_exact[dataset.labels]
        self.true_nodes = np.where(self.is_correct, results.nodes, matrix.first_nodes[dataset.labels])

    def measure_reliability(self) -> Reliability | None:
        """Return the reliability on the rows with a code and an exact label, or None if there are none."""
        mask = self.is_exact & (self._results.nodes >= 0)
        if not mask.any():
            return None
        return compute_reliability(
            self._results.confidences[mask], self.is_correct[mask], self._weights[mask]
        )

    def measure_coverage(self, threshold: float, rows: np.ndarray | slice = slice(None)) -> CoveragePoint:
        """Return the coverage and accuracy of `rows` at `threshold`."""
        (point,) = compute_coverage_curve(
            self._results.confidences[rows],
            self.is_correct[rows],
            self._weights[rows],
            self.is_exact[rows],
            np.array([threshold]),
        )
        return point

    def measure_groups(self, threshold: float) -> list[GroupMetrics]:
        """Return the metrics of each top-level group that occurs in the labels."""
        top_nodes = np.where(self.true_nodes >= 0, self._taxonomy.ancestors[0, self.true_nodes], -1)
        groups = []
        for node in np.unique(top_nodes[top_nodes >= 0]):
            rows = np.flatnonzero(top_nodes == node)
            code, title = map(str, self._get_code_and_title(node))
            accuracy = estimate_proportion(self.is_correct[rows], self._weights[rows])
            point = self.measure_coverage(threshold, rows)
            groups.append(GroupMetrics(code, title, len(rows), accuracy, point.share, point.accuracy))
        return groups

    def count_confusions(self) -> list[Confusion]:
        """Return the pairs of label and wrong prediction with the highest total weight."""
        nodes = self._results.nodes
        table = pl.DataFrame({"label": self.true_nodes, "prediction": nodes, "weight": self._weights})
        # Rounding makes ties independent of the order of summation.
        total_weight = pl.sum("weight").round(9)
        pairs = table.filter(~self.is_correct).group_by("label", "prediction").agg(pl.len(), total_weight)
        top_pairs = pairs.sort(-pl.col("weight"), "label", "prediction").head(_MAX_CONFUSIONS)
        confusions = []
        for label, prediction, row_count, _ in top_pairs.iter_rows():
            fraction = estimate_proportion((self.true_nodes == label) & (nodes == prediction), self._weights)
            confusions.append(
                Confusion(
                    *self._get_code_and_title(label),
                    *self._get_code_and_title(prediction),
                    row_count,
                    fraction,
                )
            )
        return confusions

    def build_misclassification(self, index: int, text: str) -> Misclassification:
        """Describe the wrong prediction for the row at `index`, whose job is `text`."""
        node = self._results.nodes[index]
        return Misclassification(
            int(self._row_numbers[index]),
            text,
            *self._get_code_and_title(self.true_nodes[index]),
            *self._get_code_and_title(node),
            float(self._results.confidences[index]) if node >= 0 else None,
        )

    def _get_code_and_title(self, node: int) -> tuple[str | None, str | None]:
        nodes = self._taxonomy.nodes
        return (nodes["code"][int(node)], nodes["title"][int(node)]) if node >= 0 else (None, None)


def _describe_caveats(coder: Coder, dataset: LabelledDataset, is_exact: np.ndarray) -> list[str]:
    notes = []
    if not is_exact.all():
        notes.append(
            f"Rows with a broader label: {(~is_exact).sum():,}. Any code under the label is right. They "
            "count in accuracy, top-k and MRR, and not in the macro figures or the calibration."
        )
    model_names = dataset.source.sample.get_column("occupation_model", default=None)
    if model_names is not None and (model_names.cast(str) != coder.model.name).any():
        notes.append(
            f"Another model coded this file. These figures are for {coder.model.name}; choose with `model`."
        )
    return notes
