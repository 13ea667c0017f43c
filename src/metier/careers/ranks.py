"""Ranks in (source, target) score matrices, and the link prediction metrics of held-out pairs."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from metier.metrics.intervals import Estimate
from metier.numeric.top_k import select_top_k

if TYPE_CHECKING:
    from scipy import sparse

SCORE_DIGITS = 4
# The length of the lists that are checked against real moves.
TOP_K = 10
_RESAMPLE_COUNT = 1000
_RESAMPLE_BATCH_SIZE = 100


class LinkMetrics(NamedTuple):
    """The number of held-out `pairs`, and the metrics of their filtered ranks."""

    pairs: int
    mrr: Estimate
    hits_at_1: Estimate
    hits_at_3: Estimate
    hits_at_10: Estimate
    mean_rank: Estimate


class FilteredRanks(NamedTuple):
    """Each pair's rank from 1, with ties broken for it and against it. Both have shape (pair_count,)."""

    optimistic: np.ndarray
    pessimistic: np.ndarray

    @classmethod
    def from_scores(cls, scores: np.ndarray, is_query: np.ndarray, is_positive: np.ndarray) -> FilteredRanks:
        """Rank each query pair among the negative targets of its source.

        Args:
            scores: The (source, target) scores.
            is_query: Boolean matrix of the pairs to rank. The result is in row-major order.
            is_positive: Boolean matrix of pairs that are not negatives. Nor are queries and the diagonal.
        """
        sources, targets = np.nonzero(is_query)
        is_filtered = is_positive | is_query | np.eye(len(scores), dtype=bool)
        negative_scores = np.where(is_filtered, -np.inf, scores)[sources]
        query_scores = scores[sources, targets][:, None]
        return cls(
            optimistic=(negative_scores > query_scores).sum(axis=1) + 1,
            pessimistic=(negative_scores >= query_scores).sum(axis=1) + 1,
        )

    def compute_reciprocal_ranks(self) -> np.ndarray:
        """Return each pair's mean of 1 / rank over all orders of its ties."""
        harmonic_numbers = np.concatenate([[0], np.cumsum(1 / np.arange(1, self.pessimistic.max() + 1))])
        totals = harmonic_numbers[self.pessimistic] - harmonic_numbers[self.optimistic - 1]
        return totals / (self.pessimistic - self.optimistic + 1)

    def compute_hits(self, k: int) -> np.ndarray:
        """Return each pair's probability of a rank of at most `k` over all orders of its ties."""
        return np.clip((k - self.optimistic + 1) / (self.pessimistic - self.optimistic + 1), 0, 1)

    def compute_metrics(self) -> LinkMetrics:
        """Return the means over the pairs, with bootstrap intervals."""
        return LinkMetrics(
            pairs=len(self.optimistic),
            mrr=bootstrap_mean(self.compute_reciprocal_ranks()),
            hits_at_1=bootstrap_mean(self.compute_hits(1)),
            hits_at_3=bootstrap_mean(self.compute_hits(3)),
            hits_at_10=bootstrap_mean(self.compute_hits(10)),
            mean_rank=bootstrap_mean((self.optimistic + self.pessimistic) / 2),
        )


def bootstrap_mean(values: np.ndarray) -> Estimate:
    """Return the mean of `values`, with its seeded 95% percentile interval."""
    from scipy.stats import bootstrap

    mean = float(values.mean())
    if len(values) == 1:
        return Estimate(mean, mean, mean)
    interval = bootstrap(
        (values,),
        np.mean,
        n_resamples=_RESAMPLE_COUNT,
        batch=_RESAMPLE_BATCH_SIZE,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(mean, float(interval.low), float(interval.high))


def compute_target_ranks(scores: np.ndarray) -> np.ndarray:
    """Return each target's rank from 0 in its source's row of `scores`. The source itself is last."""
    order = np.argsort(np.where(np.eye(len(scores), dtype=bool), np.inf, -scores), axis=1, kind="stable")
    return np.argsort(order, axis=1)


def normalize_row_sums(weights: np.ndarray, min_sum: float = 1e-9) -> np.ndarray:
    """Divide each row of the non-negative `weights` by its sum, or by `min_sum` if that is larger."""
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), min_sum)


def keep_top_k(weights: np.ndarray, k: int) -> sparse.csr_array:
    """Return the non-negative `weights` with only each row's `k` largest, and no stored zeros."""
    from scipy import sparse

    columns = select_top_k(weights, k)
    values = np.take_along_axis(weights, columns, axis=1)
    starts = np.arange(len(weights) + 1) * columns.shape[1]
    matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), weights.shape)
    matrix.eliminate_zeros()
    return matrix
