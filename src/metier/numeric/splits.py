"""Seeded folds and holdouts."""

import numpy as np


def assign_folds(
    row_count: int, fold_count: int, seed: int = 0, *, strata: np.ndarray | None = None
) -> np.ndarray:
    """Return a fold index for each row. Fold sizes differ by at most 1, also within each stratum.

    Args:
        row_count: Number of rows.
        fold_count: Number of folds.
        seed: Seed of the shuffle.
        strata: Optional stratum of each row, of shape (row_count,).
    """
    order = np.random.default_rng(seed).permutation(row_count)
    if strata is None:
        return order % fold_count
    order = order[np.argsort(strata[order], kind="stable")]
    folds = np.empty(row_count, np.int64)
    folds[order] = np.arange(row_count) % fold_count
    return folds


def sample_holdouts(rows: np.ndarray, size: int, holdout_count: int = 1, seed: int = 0) -> list[np.ndarray]:
    """Return `holdout_count` disjoint random samples of `size` elements of `rows`."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    return np.split(shuffled[: holdout_count * size], holdout_count)


def sample_group_holdout(groups: np.ndarray, size: int, seed: int = 0) -> np.ndarray:
    """Return a boolean mask of about `size` rows that holds each group whole or not at all.

    A group with more than a quarter of `size` rows is never held out, unless no group is smaller.
    The result depends on the order of the rows and not on the values that identify the groups.
    """
    _, first_rows, group_indices, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    order = np.random.default_rng(seed).permutation(first_rows.argsort())
    order = order[sizes[order] <= max(size // 4, sizes.min())]
    return np.isin(group_indices, order[: sizes[order].cumsum().searchsorted(size) + 1])
