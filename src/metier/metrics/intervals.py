"""95% confidence intervals for metrics over weighted rows. Every metric lies between 0 and 1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from metier.numeric.splits import assign_folds

Z_95 = 1.959964
_UPPER_QUANTILE = 0.975
_JACKKNIFE_GROUP_COUNT = 50


class Estimate(NamedTuple):
    """A point estimate, and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def compute_effective_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size, sum(w)^2 / sum(w^2), or 0 if all `weights` are 0."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def compute_wilson_interval(proportion: float, sample_size: float) -> Estimate:
    """Return Wilson's score interval, which stays valid for small samples and proportions near 0 or 1.

    Args:
        proportion: The observed proportion.
        sample_size: The positive, possibly effective, number of rows.
    """
    proportion = min(proportion, 1.0)
    shrinkage = Z_95**2 / sample_size
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = (shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) ** 0.5 / (1 + shrinkage)
    return _clip_interval(proportion, center - half_width, center + half_width)


def estimate_proportion(values: np.ndarray, weights: np.ndarray) -> Estimate:
    """Return the weighted fraction of true `values`, with Wilson's interval. A weight must be positive."""
    proportion = float(np.average(values, weights=weights))
    return compute_wilson_interval(proportion, compute_effective_size(weights))


def estimate_mean(values: np.ndarray, weights: np.ndarray) -> Estimate:
    """Return the weighted mean of `values`, with a normal interval.

    The variance includes pseudo-observations at 0 and 1, so that a few equal values give a wide interval.
    """
    mean = np.average(values, weights=weights)
    sample_size = compute_effective_size(weights)
    variance = np.average(np.square(values - mean), weights=weights)
    sum_of_squares = sample_size * variance + mean**2 + (1 - mean) ** 2
    half_width = Z_95 * sum_of_squares**0.5 / sample_size
    return _clip_interval(mean, mean - half_width, mean + half_width)


def estimate_by_jackknife(statistic: Callable[[np.ndarray], Any], weights: np.ndarray) -> list[Estimate]:
    """Return an estimate of each output of `statistic`, by a delete-a-group jackknife.

    A bootstrap would lose a third of the rare classes in every resample, and so bias a macro average.

    Args:
        statistic: Maps row weights to a number, or to an array of numbers.
        weights: The weight of each row.
    """
    from scipy.special import stdtrit

    values = np.atleast_1d(statistic(weights))
    weighted_rows = np.flatnonzero(weights)
    group_count = min(_JACKKNIFE_GROUP_COUNT, len(weighted_rows))
    if group_count < 2:
        return [Estimate(float(value), 0.0, 1.0) for value in values]
    groups = np.zeros(len(weights), np.int8)
    groups[weighted_rows] = assign_folds(len(weighted_rows), group_count)
    replicates = np.array(
        [np.atleast_1d(statistic(weights * (groups != group))) for group in range(group_count)]
    )
    standard_errors = np.sqrt((group_count - 1) * replicates.var(axis=0))
    half_widths = stdtrit(group_count - 1, _UPPER_QUANTILE) * standard_errors
    return [
        _clip_interval(value, value - half_width, value + half_width)
        for value, half_width in zip(values, half_widths, strict=True)
    ]


def _clip_interval(value: float, low: float, high: float) -> Estimate:
    return Estimate(float(value), float(np.clip(low, 0, value)), float(np.clip(high, value, 1)))
