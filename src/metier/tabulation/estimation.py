"""Correction of counts with an audit sample: prediction-powered inference, post-stratified by code.

A cell is one group and one occupation. Its true count is

    coded count - outflow + inflow,

where the outflow is the weight of the rows that were wrongly coded to the cell, and the inflow is that of
its rows that were coded to another cell of the group. The audit estimates both.
"""

from typing import NamedTuple

import numpy as np

# A cell is its own stratum if the audit is expected to have this many of its rows.
_MIN_EXPECTED_SAMPLE_SIZE = 5
_TAIL_PROBABILITY = 0.025
_JEFFREYS_PRIOR = 0.5


class CellTotals(NamedTuple):
    """The coder's totals, of shape (cell_count,). `groups` has each cell's group index."""

    groups: np.ndarray
    weights: np.ndarray
    row_counts: np.ndarray


class AuditRows(NamedTuple):
    """A uniform random sample of rows, as arrays of shape (sample_size,). The first two index cells."""

    coded_cells: np.ndarray
    checked_cells: np.ndarray
    weights: np.ndarray


class CountEstimates(NamedTuple):
    """Each cell's corrected count, and the bounds of its 95% confidence interval."""

    counts: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate_counts(cells: CellTotals, audit: AuditRows) -> CountEstimates:
    """Return the corrected counts. They are non-negative, and each group's total is unchanged.

    The outflow and the inflow are proportions of disjoint sets of rows. Each gets a Jeffreys interval, and
    the two are combined by the method of variance estimates recovery (MOVER).
    """
    sampling_fraction = len(audit.weights) / cells.row_counts.sum()
    is_error = audit.coded_cells != audit.checked_cells
    weights = audit.weights * _compute_expansion_factors(cells, audit, sampling_fraction)[audit.coded_cells]

    def sum_by_cell(indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the sums of `values` and of their squares, with shape (2, cell_count)."""
        return np.array([np.bincount(indices, values**power, len(cells.weights)) for power in (1, 2)])

    sampled = sum_by_cell(audit.coded_cells, weights)
    outflow = sum_by_cell(audit.coded_cells, weights * is_error)
    inflow = sum_by_cell(audit.checked_cells, weights * is_error)
    group_weights, *group_sampled = (
        np.bincount(cells.groups, values)[cells.groups] for values in (cells.weights, *sampled)
    )
    counts = np.clip(cells.weights - outflow[0] + inflow[0], 0, group_weights)
    if sampling_fraction >= 1:
        return CountEstimates(counts, counts, counts)
    out_below, out_above = _compute_margins(outflow, sampled, cells.weights, sampling_fraction)
    in_below, in_above = _compute_margins(
        inflow, np.array(group_sampled) - sampled, group_weights - cells.weights, sampling_fraction
    )
    low = np.maximum(counts - np.hypot(out_above, in_below), 0)
    high = np.minimum(counts + np.hypot(out_below, in_above), group_weights)
    return CountEstimates(counts, low, high)


def _compute_expansion_factors(cells: CellTotals, audit: AuditRows, sampling_fraction: float) -> np.ndarray:
    """Return, for each cell, the factor from the weight of its audit rows to the weight they represent."""
    cell_count = len(cells.weights)
    is_error = audit.coded_cells != audit.checked_cells
    sampled_weights = np.bincount(audit.coded_cells, audit.weights, cell_count)
    error_weights = np.bincount(audit.coded_cells, audit.weights * is_error, cell_count)
    # A small cell uses the inverse sampling fraction, limited so that its outflow is at most its count.
    factors = np.minimum(1 / sampling_fraction, _divide(cells.weights, error_weights, default=np.inf))
    is_stratum = cells.row_counts * sampling_fraction >= _MIN_EXPECTED_SAMPLE_SIZE
    return np.where(is_stratum, _divide(cells.weights, sampled_weights), factors)


def _compute_margins(
    errors: np.ndarray, sampled: np.ndarray, totals: np.ndarray, sampling_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances from an estimated error weight down and up to the bounds of its interval.

    Args:
        errors: The sums of the expanded weights of the audit's errors, and of their squares.
        sampled: The same sums for all audit rows that could have been such an error.
        totals: The weight of the rows that they represent.
        sampling_fraction: For the finite population correction.
    """
    from scipy.special import betaincinv

    rates = np.clip(_divide(errors[0], totals), 0, 1)
    # The effective sample size is Kish's, or Korn and Graubard's p(1 - p) / variance if that is smaller.
    residual_squares = errors[1] * (1 - rates) ** 2 + (sampled[1] - errors[1]) * rates**2
    sizes = _divide(rates * (1 - rates) * totals**2, residual_squares)
    kish_sizes = _divide(sampled[0] ** 2, sampled[1])
    sizes = np.where(sizes > 0, np.minimum(sizes, kish_sizes), kish_sizes) / (1 - sampling_fraction)
    alpha = rates * sizes + _JEFFREYS_PRIOR
    beta = (1 - rates) * sizes + _JEFFREYS_PRIOR
    low = np.where(rates > 0, betaincinv(alpha, beta, _TAIL_PROBABILITY), 0)
    high = np.where((rates < 1) & (sizes > 0), betaincinv(alpha, beta, 1 - _TAIL_PROBABILITY), 1)
    return np.maximum(rates - low, 0) * totals, np.maximum(high - rates, 0) * totals


def _divide(numerators: np.ndarray, denominators: np.ndarray, default: float = 0) -> np.ndarray:
    """Return the quotients, with `default` where the denominator is not positive."""
    return np.divide(
        numerators, denominators, out=np.full(len(numerators), default, float), where=denominators > 0
    )
