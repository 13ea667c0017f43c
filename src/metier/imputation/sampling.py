"""Deterministic selection of rows: strided subsamples, calibration folds and the validation holdout.

Unlike `numeric.splits`, no selection depends on the input order. A row's fold follows from the CRC-32 of
its id or employer, by arithmetic that works on a NumPy array and on a Spark column alike.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from metier.imputation.postings import Postings, encode_column
from metier.tables import cast_to_text

FOLD_COUNT = 10
# Numbers of held-out rows that suffice for calibration: in all, and without a group for the rescue pass.
_TARGET_ROW_COUNT = 40_000
_TARGET_UNGROUPED_COUNT = 2000
# No further fold is held out once this many rows are.
_MIN_ROW_COUNT = 0.9 * _TARGET_ROW_COUNT
# One employer can make a fold arbitrarily large, so a fold above this size is subsampled.
_MAX_FOLD_SIZE = 2 * _TARGET_ROW_COUNT
_HASH_MODULUS = 2**31 - 1


def subsample_rows(rows: np.ndarray, max_count: int | None) -> np.ndarray:
    """Return at most `max_count` evenly spaced elements of `rows`, or all if `max_count` is None."""
    if max_count is None or len(rows) <= max_count:
        return rows
    return rows[compute_stride_indices(len(rows), max_count)]


def compute_stride_indices(row_count: int, sample_size: int) -> np.ndarray:
    """Return `sample_size` evenly spaced indices below `row_count`, with R's floating-point rounding."""
    if sample_size == 1:
        return np.zeros(1, np.int64)
    step = (row_count - 1) / (sample_size - 1)
    one_based_indices = (1 + np.arange(sample_size - 1) * step).astype(np.int64)
    return np.append(one_based_indices, row_count) - 1


class SamplingRates(NamedTuple):
    """Thresholds on `compute_sampling_scores` for the rows of one held-out fold.

    Attributes:
        query_rate: A row with a lower score is predicted.
        masked_rate: A grouped row with a lower score is also predicted with its group masked, to calibrate
            the rescue pass.
    """

    query_rate: float
    masked_rate: float

    @classmethod
    def from_counts(
        cls, fold_size: int, ungrouped_count: int, labelled_count: int, *, rescue: bool
    ) -> SamplingRates:
        """Compute the rates.

        Args:
            fold_size: Number of rows in the fold.
            ungrouped_count: Number of those without a labelled group.
            labelled_count: Number of rows in all folds.
            rescue: Whether the rescue pass is enabled.
        """
        query_rate = min(1.0, _MAX_FOLD_SIZE / max(fold_size, 1))
        if not rescue:
            return cls(query_rate, 0.0)
        target_count = _TARGET_UNGROUPED_COUNT * fold_size / max(1, min(_TARGET_ROW_COUNT, labelled_count))
        shortfall = max(0, target_count - ungrouped_count)
        return cls(query_rate, query_rate * shortfall / max(1, fold_size - ungrouped_count))


def compute_checksums(cells: pl.Series) -> np.ndarray:
    """Return the CRC-32 of each cell's UTF-8 text, as int64."""
    encoded_texts = cast_to_text(cells).cast(pl.Binary).to_list()
    return np.fromiter(map(zlib.crc32, encoded_texts), np.int64, len(cells))


def compute_fold_scores(checksums: Any, labelled_count: int, seed: int) -> Any:
    """Map `checksums` to floats whose floor is the fold index.

    There are max(FOLD_COUNT, labelled_count / _TARGET_ROW_COUNT) folds.
    """
    return _hash_to_unit_interval(checksums, [seed, 0]) * max(FOLD_COUNT, labelled_count / _TARGET_ROW_COUNT)


def compute_sampling_scores(id_checksums: Any, seed: int) -> Any:
    """Map `id_checksums` to floats in [0, 1) that are independent of the fold."""
    return _hash_to_unit_interval(id_checksums, [seed, 1])


def _hash_to_unit_interval(checksums: Any, seed: Sequence[int]) -> Any:
    multiplier, increment = np.random.default_rng(seed).integers(1, _HASH_MODULUS, 2).tolist()
    return (checksums * multiplier + increment) % _HASH_MODULUS / _HASH_MODULUS


def select_folds(fold_sizes: np.ndarray) -> range:
    """Return the folds to hold out: the first ones, until their `fold_sizes` suffice for calibration."""
    last_fold = int(np.searchsorted(fold_sizes.cumsum(), _MIN_ROW_COUNT))
    return range(min(FOLD_COUNT, last_fold + 1))


def iter_fold_masks(postings: Postings, rows: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield a boolean mask over `rows` for each held-out fold. An employer's rows share a fold."""
    keys = cast_to_text(postings.table["id"][rows])
    if "employer" in postings.columns:
        keys = normalize_employers(postings.table["employer"][rows]).fill_null(keys)
    folds = compute_fold_scores(compute_checksums(keys), len(rows), seed).astype(int)
    return (folds == fold for fold in select_folds(np.bincount(folds, minlength=FOLD_COUNT)))


def normalize_employers(cells: pl.Series) -> pl.Series:
    """Return `cells` as stripped text, with null for a blank."""
    return cast_to_text(cells).str.strip_chars().replace("", None)


def assign_split_scores(
    postings: Postings, rows: np.ndarray, seed: int, *, keep_twins: bool = False
) -> np.ndarray:
    """Return a score in [0, 1) for each row, such that any interval of scores is a sample stratified by code.

    Args:
        postings: The postings. Rows of one employer get the same score.
        rows: Indices of labelled rows.
        seed: Seed of the shuffle.
        keep_twins: Whether rows with equal skill sets get the same score.
    """
    rng = np.random.default_rng(seed)
    clusters = _assign_clusters(postings, rows, keep_twins)
    _, first_indices, cluster_indices = np.unique(clusters, return_index=True, return_inverse=True)
    codes = postings.codes[rows[first_indices]]
    order = np.lexsort((rng.random(len(codes)), codes))
    counts = np.bincount(codes)
    code_offsets = counts.cumsum() - counts
    ranks = np.empty(len(codes))
    ranks[order] = np.arange(len(codes)) - code_offsets[codes[order]]
    # Systematic sampling from a random start gives a rare code the same inclusion probability as any other.
    scores = (ranks + rng.random(len(counts))[codes]) / counts[codes]
    return scores[cluster_indices]


def _assign_clusters(postings: Postings, rows: np.ndarray, keep_twins: bool) -> np.ndarray:
    """Return a cluster id for each of `rows`, equal for rows that must be on the same side of a split."""
    indices = np.arange(len(rows))
    singleton_ids = -1 - indices
    clusterings = []
    if "employer" in postings.columns:
        employers, _ = encode_column(postings.table["employer"][rows], normalize_employers)
        clusterings.append(np.where(employers >= 0, employers, singleton_ids))
    if keep_twins:
        skills = postings.skills.take(rows)
        # Equal sets are joined across groups too, because the rescue pass searches all groups.
        _, set_ids = np.unique(skills.compute_hashes(), return_inverse=True)
        clusterings.append(np.where(skills.sizes > 0, set_ids, singleton_ids))
    if len(clusterings) < 2:
        return clusterings[0] if clusterings else indices
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Link each row to the first row of its cluster in both clusterings.
    targets = []
    for clusters in clusterings:
        _, first_indices, cluster_indices = np.unique(clusters, return_index=True, return_inverse=True)
        targets.append(first_indices[cluster_indices])
    edges = (np.tile(indices, 2), np.concatenate(targets))
    graph = coo_array((np.ones(2 * len(rows)), edges), (len(rows), len(rows)))
    return connected_components(graph)[1]
