"""Ranking metrics, from the rank of each row's first correct candidate."""

import numpy as np

from metier.metrics.intervals import Estimate, estimate_mean, estimate_proportion


def compute_first_hit_ranks(scores: np.ndarray, is_correct: np.ndarray) -> np.ndarray:
    """Return the one-based rank of each row's best correct candidate, or 0 if it has none.

    Args:
        scores: Array of shape (row_count, candidate_count). Ties go to the lower index.
        is_correct: Boolean array of the same shape.
    """
    rows, candidates = np.divmod(np.flatnonzero(is_correct), scores.shape[1])
    order = np.lexsort((-scores[rows, candidates], rows))
    hit_rows, first_indices = np.unique(rows[order], return_index=True)
    hits = np.full(len(scores), -1)
    hits[hit_rows] = candidates[order[first_indices]]
    hit_scores = np.take_along_axis(scores, hits[:, None], axis=1)
    better_counts = np.count_nonzero(scores > hit_scores, axis=1)
    has_tie = np.count_nonzero(scores == hit_scores, axis=1) > 1
    is_earlier = np.arange(scores.shape[1]) < hits[has_tie, None]
    better_counts[has_tie] += np.count_nonzero((scores[has_tie] == hit_scores[has_tie]) & is_earlier, axis=1)
    return np.where(hits >= 0, better_counts + 1, 0).astype(np.int32)


def compute_top_k_accuracy(ranks: np.ndarray, k: int, weights: np.ndarray) -> Estimate:
    """Return the weighted fraction of first-hit `ranks` from 1 to `k`."""
    return estimate_proportion((ranks > 0) & (ranks <= k), weights)


def compute_mrr(ranks: np.ndarray, weights: np.ndarray) -> Estimate:
    """Return the weighted mean reciprocal of first-hit `ranks`. Rank 0 contributes 0."""
    return estimate_mean((ranks > 0) / np.maximum(ranks, 1), weights)
