"""An `AlignmentEvaluation` as tables and sentences, for the terminal and the HTML report."""

import numpy as np

from metier.alignment.error_kinds import ERROR_KINDS
from metier.alignment.evaluation import AlignmentEvaluation, MethodResult
from metier.formatting import TextTable
from metier.metrics.intervals import Z_95, Estimate

_STATIC_METHOD = "fasttext-descriptions"
_CONTEXTUAL_METHODS = ("bert-cls", "bert-mean", "sbert")
_MIN_METHODS_FOR_TREND = 4
_PERMUTATION_COUNT = 50_000
_SIGNIFICANCE_LEVEL = 0.05


def format_summary(evaluation: AlignmentEvaluation) -> str:
    """Return the text that `metier align --gold` prints."""
    sections = [
        describe_scope(evaluation),
        build_rank_table(evaluation),
        build_threshold_table(evaluation),
        build_acceptance_table(evaluation),
        build_error_table(evaluation),
        *compare_embedding_methods(evaluation),
        *describe_error_trend(evaluation),
    ]
    return "\n\n".join(map(str, sections))


def describe_scope(evaluation: AlignmentEvaluation) -> str:
    """Return a paragraph with the numbers of sources and pairs that were scored and skipped."""
    sentences = [
        f"{evaluation.source} to {evaluation.target}: {evaluation.source_count:,} sources, "
        f"with {evaluation.pair_count:,} right pairs."
    ]
    if evaluation.known_source_count:
        sentences.append(f"Another {evaluation.known_source_count:,} are known, and are not scored.")
    if evaluation.skipped_pair_count:
        sentences.append(
            f"Left out {evaluation.skipped_pair_count:,} pairs whose codes are not aligned here."
        )
    return " ".join([*sentences, "Intervals are 95%."])


def build_rank_table(evaluation: AlignmentEvaluation) -> TextTable:
    """Return each method's MRR and hit rates."""
    rows = [
        (result.method, str(result.mrr), *_format_metrics(*result.hits.values()))
        for result in evaluation.results
    ]
    return TextTable(("Method", "MRR", "Hits at 1", "At 5", "At 10"), rows)


def build_threshold_table(evaluation: AlignmentEvaluation) -> TextTable:
    """Return each method's coverage, precision and recall at its threshold, and its relation accuracy."""
    header = (
        "Method",
        "Threshold",
        "Coverage",
        "Precision",
        "Recall",
        "Relation right",
        "Commonest relation",
    )
    rows = [
        (
            result.method,
            f"{result.threshold:g}",
            *_format_metrics(result.coverage, result.precision, result.recall),
            *_format_metrics(result.relation_accuracy, result.majority_relation_accuracy),
        )
        for result in evaluation.results
    ]
    return TextTable(header, rows)


def build_acceptance_table(evaluation: AlignmentEvaluation) -> TextTable:
    """Return each method's metrics for accepting first proposals without review."""
    header = (
        "Method",
        "Marked sure",
        "Right among those",
        "Most at 90% right",
        "Calibration error",
        "No match",
    )
    rows = [
        (
            result.method,
            *_format_metrics(result.sure_fraction, result.sure_precision, result.max_coverage),
            *_format_metrics(result.calibration.error, result.no_match_fraction),
        )
        for result in evaluation.results
    ]
    return TextTable(header, rows)


def build_bin_table(result: MethodResult) -> TextTable:
    """Return the accuracy of the first proposals of `result` in each confidence bin."""
    rows: list[tuple[str, ...]] = [
        (f"{confidence_bin.confidence:.2f}", f"{confidence_bin.rows:,}", str(confidence_bin.accuracy))
        for confidence_bin in result.calibration.bins
    ]
    return TextTable(
        ("Mean confidence of the first proposal", "Sources", "Share right"), rows, text_column_count=0
    )


def build_error_table(evaluation: AlignmentEvaluation) -> TextTable:
    """Return each method's number of wrong first proposals, and the fraction of each kind."""
    rows = [
        (
            result.method,
            f"{sum(result.error_counts.values()):,}",
            *_format_metrics(*(_compute_error_fraction(result, kind) for kind in ERROR_KINDS)),
        )
        for result in evaluation.results
    ]
    return TextTable(("Method", "Wrong first", "Other function", "Other domain", "Both", "Near miss"), rows)


def build_misclassification_table(result: MethodResult) -> TextTable:
    """Return the most confident wrong first proposals of `result`."""
    rows: list[tuple[str, ...]] = [
        (
            error.source_title,
            error.proposed_title,
            error.correct_title,
            error.error_kind,
            f"{error.confidence:.2f}",
        )
        for error in result.misclassifications
    ]
    return TextTable(("Source", "Proposed", "Right", "Differs in", "Confidence"), rows, text_column_count=4)


def compare_embedding_methods(evaluation: AlignmentEvaluation) -> list[str]:
    """Return a paragraph on each contextual method's paired MRR difference from fastText, if any."""
    reciprocal_ranks = {result.method: result.reciprocal_ranks for result in evaluation.results}
    clauses = [
        f"{method} {_describe_difference(reciprocal_ranks[method] - reciprocal_ranks[_STATIC_METHOD])}"
        for method in _CONTEXTUAL_METHODS
        if method in reciprocal_ranks and _STATIC_METHOD in reciprocal_ranks
    ]
    if not clauses:
        return []
    return [f"Do context-sensitive vectors help? Against {_STATIC_METHOD}: {'; '.join(clauses)}."]


def describe_error_trend(evaluation: AlignmentEvaluation) -> list[str]:
    """Return a paragraph on Spearman's correlation of MRR and unrelated errors, given enough methods."""
    points = np.array(compute_unrelated_error_rates(evaluation))
    if len(points) < _MIN_METHODS_FOR_TREND or not np.ptp(points, axis=0).all():
        return []
    from scipy import stats

    mrr_ranks, error_ranks = stats.rankdata(points, axis=0).T
    test = stats.pearsonr(mrr_ranks, error_ranks, method=stats.PermutationMethod(_PERMUTATION_COUNT, rng=0))
    conclusion = "Yes" if test.statistic < 0 and test.pvalue < _SIGNIFICANCE_LEVEL else "Not clearly"
    return [
        f"Do unrelated errors fall as MRR rises? {conclusion}: over {len(points)} methods, their share "
        f"of the errors has a rank correlation with MRR of {test.statistic:.2f} (p = {test.pvalue:.3f})."
    ]


def compute_unrelated_error_rates(evaluation: AlignmentEvaluation) -> list[tuple[float, float]]:
    """Return each method's MRR, and the fraction of its errors that differ in both domain and function."""
    return [(result.mrr.value, _compute_error_fraction(result, "both")) for result in evaluation.results]


def _describe_difference(differences: np.ndarray) -> str:
    """Describe the mean of paired `differences` in reciprocal rank, with its 95% interval."""
    mean = differences.mean()
    margin = Z_95 * differences.std() / len(differences) ** 0.5
    if mean > margin:
        conclusion = "helps"
    elif mean < -margin:
        conclusion = "does worse"
    else:
        conclusion = "makes no clear difference"
    return f"{conclusion} ({mean:+.3f} MRR, {mean - margin:+.3f} to {mean + margin:+.3f})"


def _compute_error_fraction(result: MethodResult, kind: str) -> float:
    return result.error_counts[kind] / max(sum(result.error_counts.values()), 1)


def _format_metrics(*metrics: Estimate | float | None) -> list[str]:
    values = [metric.value if isinstance(metric, Estimate) else metric for metric in metrics]
    return ["-" if value is None else f"{value:.3f}" for value in values]
