"""Selection of the highest scores of each row."""

import numpy as np

# Up to this k, k passes of argmax are faster than one partition.
_MAX_ARGMAX_PASSES = 16
_BLOCK_ROW_COUNT = 512


def select_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the column indices of each row's `k` highest scores, best first.

    Args:
        scores: Float array of shape (row_count, column_count), without NaN. It is not modified.
        k: Number of indices per row; limited to column_count. Ties go to the lower index.

    Returns:
        Integer array of shape (row_count, min(k, column_count)).
    """
    k = min(k, scores.shape[1])
    if k == 1:
        return scores.argmax(axis=1)[:, None]
    select = _select_by_argmax if k <= _MAX_ARGMAX_PASSES else _select_by_partition
    indices = np.empty((len(scores), k), np.intp)
    for start in range(0, len(scores) if k else 0, _BLOCK_ROW_COUNT):
        block = slice(start, start + _BLOCK_ROW_COUNT)
        indices[block] = select(scores[block], k)
    return indices


def find_nearest(queries: np.ndarray, candidates: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each query's `k` candidates with the highest dot products, and those products.

    Args:
        queries: Array of shape (query_count, dimension).
        candidates: Array of shape (candidate_count, dimension).
        k: Number of neighbours per query; limited to candidate_count.

    Returns:
        Two arrays of shape (query_count, min(k, candidate_count)), best first.
    """
    shape = (len(queries), min(k, len(candidates)))
    indices, products = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    for start in range(0, len(queries), _BLOCK_ROW_COUNT):
        block = slice(start, start + _BLOCK_ROW_COUNT)
        scores = queries[block] @ candidates.T
        indices[block] = select_top_k(scores, k)
        products[block] = np.take_along_axis(scores, indices[block], axis=1)
    return indices, products


def _select_by_argmax(scores: np.ndarray, k: int) -> np.ndarray:
    # -inf marks the columns already selected, so the input's own -inf is raised to the lowest finite value.
    remaining = np.maximum(scores, np.finfo(scores.dtype).min, order="C")
    rows = np.arange(len(scores))
    indices = np.empty((len(scores), k), np.intp)
    for rank in range(k):
        indices[:, rank] = remaining.argmax(axis=1)
        remaining[rows, indices[:, rank]] = -np.inf
    return indices


def _select_by_partition(scores: np.ndarray, k: int) -> np.ndarray:
    threshold = np.partition(scores, -k, axis=1)[:, -k, None]
    is_above, is_tied = scores > threshold, scores == threshold
    free_count = k - is_above.sum(axis=1, keepdims=True)
    is_selected = is_above | (is_tied & (is_tied.cumsum(axis=1, dtype=np.int32) <= free_count))
    indices = np.nonzero(is_selected)[1].reshape(len(scores), k)
    order = np.argsort(-np.take_along_axis(scores, indices, axis=1), axis=1, kind="stable")
    return np.take_along_axis(indices, order, axis=1)
