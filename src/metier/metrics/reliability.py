"""Confidence against accuracy: the expected calibration error, and accuracy by coverage.

The field names of the result types are keys of the JSON output.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metier.metrics.intervals import (
    Estimate,
    compute_effective_size,
    compute_wilson_interval,
    estimate_by_jackknife,
    estimate_proportion,
)

_BIN_COUNT = 10
_BIN_EDGES = np.arange(_BIN_COUNT + 1) / _BIN_COUNT
_DEFAULT_THRESHOLDS = np.arange(101) / 100


class ReliabilityBin(NamedTuple):
    """The number of `rows` with a confidence in (`low`, `high`], their mean confidence and their accuracy."""

    low: float
    high: float
    rows: int
    confidence: float
    accuracy: Estimate


class Reliability(NamedTuple):
    """A reliability diagram.

    Attributes:
        error: The expected calibration error: the weighted mean of |accuracy - confidence| over the bins.
        chance_error: The error that sampling noise alone would give with perfect calibration.
        bins: The non-empty bins.
    """

    error: Estimate
    chance_error: float
    bins: list[ReliabilityBin]


class CoveragePoint(NamedTuple):
    """The `rows` at or above `threshold`: their `share` of all, and their accuracy if any can be scored."""

    threshold: float
    rows: int
    share: Estimate
    accuracy: Estimate | None


def compute_reliability(confidences: np.ndarray, is_correct: np.ndarray, weights: np.ndarray) -> Reliability:
    """Compare confidence with accuracy in ten bins of equal width.

    Args:
        confidences: Each row's confidence, from 0 to 1.
        is_correct: Whether each row's prediction is correct.
        weights: Each row's weight. At least one must be positive.
    """
    bin_indices = np.searchsorted(_BIN_EDGES[1:-1], confidences)
    residuals = is_correct - confidences

    def compute_error(row_weights: np.ndarray) -> float:
        return np.abs(np.bincount(bin_indices, residuals * row_weights)).sum() / row_weights.sum()

    (error,) = estimate_by_jackknife(compute_error, weights)
    bins = []
    for index in np.unique(bin_indices[weights > 0]):
        mask = (bin_indices == index) & (weights > 0)
        low, high = _BIN_EDGES[index : index + 2].tolist()
        confidence = float(np.average(confidences[mask], weights=weights[mask]))
        accuracy = estimate_proportion(is_correct[mask], weights[mask])
        bins.append(ReliabilityBin(low, high, int(mask.sum()), confidence, accuracy))
    # For a normal X with mean 0, E|X| = sqrt(2 / pi * variance).
    variances = np.bincount(bin_indices, np.square(weights) * confidences * (1 - confidences))
    chance_error = float(np.sqrt(2 / np.pi * variances).sum() / weights.sum())
    return Reliability(error, chance_error, bins)


def compute_coverage_curve(
    confidences: np.ndarray,
    is_correct: np.ndarray,
    weights: np.ndarray,
    is_scorable: np.ndarray,
    thresholds: np.ndarray = _DEFAULT_THRESHOLDS,
) -> list[CoveragePoint]:
    """Return the coverage and accuracy at each threshold.

    Args:
        confidences: Each row's confidence, or a negative number if it has no prediction.
        is_correct: Whether each row's prediction is correct.
        weights: Each row's weight.
        is_scorable: Whether each row counts in the accuracy. Every row counts in the coverage.
        thresholds: Ascending thresholds; by default from 0 to 1 in steps of 0.01.
    """
    passed_counts = np.searchsorted(thresholds, confidences, side="right")

    def sum_accepted(values: np.ndarray | None) -> list:
        totals = np.bincount(passed_counts, values, len(thresholds) + 1)
        return totals[::-1].cumsum()[::-1][1:].tolist()

    scorable_weights = weights * is_scorable
    row_counts = sum_accepted(None)
    accepted_sums = sum_accepted(weights)
    scorable_sums = sum_accepted(scorable_weights)
    squared_sums = sum_accepted(np.square(scorable_weights))
    correct_sums = sum_accepted(scorable_weights * is_correct)
    total_weight = float(weights.sum())
    sample_size = compute_effective_size(weights)
    curve = []
    for index, threshold in enumerate(thresholds.tolist()):
        coverage = compute_wilson_interval(accepted_sums[index] / total_weight, sample_size)
        accuracy = None
        if squared_sums[index]:
            accepted_size = scorable_sums[index] ** 2 / squared_sums[index]
            accuracy = compute_wilson_interval(correct_sums[index] / scorable_sums[index], accepted_size)
        curve.append(CoveragePoint(threshold, row_counts[index], coverage, accuracy))
    return curve


def find_threshold(curve: Sequence[CoveragePoint], target_accuracy: float) -> CoveragePoint | None:
    """Return the first point of `curve` whose accuracy has a lower bound of `target_accuracy` or more.

    A threshold chosen by the point estimate would miss the target on new rows about half of the time.
    """
    return next((point for point in curve if point.accuracy and point.accuracy.low >= target_accuracy), None)
