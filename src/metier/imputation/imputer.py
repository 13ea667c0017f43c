"""The method of skillviz's `predict_cp4_knn`: which branch predicts a row, and with what code."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from metier.imputation.config import ImputationConfig
from metier.imputation.knn import Neighbors, Votes, compute_votes, find_neighbors, reorder_for_rescue
from metier.imputation.postings import GroupCodeCounts, Postings
from metier.imputation.sampling import iter_fold_masks, subsample_rows

_FREQUENCY_CONFIDENCE = 0.1
# A neighbour takes 12 bytes, and is copied while it is gathered and reordered.
_BYTES_PER_NEIGHBOR = 48
# Below this many (query, pool row) pairs, starting threads costs more than it saves.
_MIN_THREADED_PAIR_COUNT = 2**22
# A group that exceeds 1 / this of one thread's share of the work is itself split across threads.
_MIN_SEARCHES_PER_THREAD = 4


class Method(IntEnum):
    """The branch that predicted a row."""

    KNN = 0
    FREQUENCY = 1
    SINGLE_CANDIDATE = 2
    NO_MATCH = 3
    KNN_GLOBAL = 4
    BLEND = 5
    BLEND_GLOBAL = 6


# The values of the output column `method`, indexed by `Method`.
METHOD_NAMES = ("knn", "frequency", "single_candidate", "no_match", "knn_global", "blend", "blend_global")


class Imputations(NamedTuple):
    """Arrays of shape (row_count,), and the underlying votes. The code is -1 for `Method.NO_MATCH`."""

    codes: np.ndarray
    confidences: np.ndarray
    methods: np.ndarray
    votes: Votes

    def take(self, indices: np.ndarray) -> Imputations:
        """Return the elements at `indices`."""
        votes = Votes(*(array[indices] for array in self.votes))
        return Imputations(self.codes[indices], self.confidences[indices], self.methods[indices], votes)


class _GroupSearch(NamedTuple):
    pool_rows: np.ndarray
    query_indices: np.ndarray


class Imputer:
    """Predicts the codes of any rows of the postings from a set of labelled rows.

    Attributes:
        skill_counts: Number of skills of each posting.
        searchable_rows: The training rows that have a skill.
        pools: `searchable_rows` by group.
    """

    def __init__(
        self,
        postings: Postings,
        training_rows: np.ndarray,
        config: ImputationConfig,
        code_counts: GroupCodeCounts | None = None,
    ) -> None:
        """Index the training rows.

        Args:
            postings: All rows.
            training_rows: Ascending indices of the labelled rows to learn from.
            config: The settings.
            code_counts: The counts of the whole data set, if `postings` is one partition of it.
        """
        self.postings = postings
        self.config = config
        self.skill_counts = postings.skills.sizes
        self._set_training_rows(training_rows, code_counts)

    def _set_training_rows(self, rows: np.ndarray, code_counts: GroupCodeCounts | None = None) -> None:
        self.training_rows = rows
        self.code_counts = code_counts or self.postings.count_codes(rows)
        self.searchable_rows = rows[self.skill_counts[rows] > 0]
        indices_by_group = _split_by_group(self.postings.groups[self.searchable_rows])
        self.pools = {group: self.searchable_rows[indices] for group, indices in indices_by_group.items()}

    def refit(self, training_rows: np.ndarray) -> Imputer:
        """Return an imputer of the same type and settings that learns from `training_rows`."""
        return type(self)(self.postings, training_rows, self.config)

    def with_config(self, config: ImputationConfig) -> Imputer:
        """Return a copy that searches with `config`, without fitting again."""
        imputer = copy(self)
        imputer.config = config
        return imputer

    def iter_calibration_folds(self) -> Iterator[tuple[Imputer, np.ndarray]]:
        """Yield, for each held-out fold, an imputer that excludes the fold, and the fold's rows."""
        for is_held_out in iter_fold_masks(self.postings, self.training_rows, self.config.seed):
            yield self.refit(self.training_rows[~is_held_out]), self.training_rows[is_held_out]

    def predict(self, rows: np.ndarray, groups: np.ndarray) -> Imputations:
        """Predict a code for each of `rows`.

        Args:
            rows: Indices into the postings.
            groups: The group to assume for each row. Validation passes -1 to mask it.
        """
        votes = Votes.create_empty(len(rows))
        for indices, neighbors in self.iter_neighbors(rows, groups):
            batch_votes = self.compute_votes(rows[indices], neighbors)
            for array, batch_values in zip(votes, batch_votes, strict=True):
                array[indices] = batch_values
        candidate_counts = self.code_counts.candidate_counts[groups]
        is_ungrouped = candidate_counts == 0
        is_single = candidate_counts == 1
        has_vote = votes.codes >= 0
        methods = np.select(
            [is_ungrouped & has_vote, is_ungrouped, is_single, has_vote],
            [Method.KNN_GLOBAL, Method.NO_MATCH, Method.SINGLE_CANDIDATE, Method.KNN],
            Method.FREQUENCY,
        )
        confidences = np.select(
            [is_single, methods == Method.FREQUENCY], [1.0, _FREQUENCY_CONFIDENCE], votes.fractions
        )
        codes = np.where(has_vote, votes.codes, self.code_counts.modal_codes[groups])
        return Imputations(codes, confidences, methods, votes)

    def compute_votes(self, rows: np.ndarray, neighbors: Neighbors, boost: float | None = None) -> Votes:
        """Return the vote of the `neighbors` of `rows`. `boost` defaults to `config.sector_boost`."""
        sectors = self.postings.sectors
        boost = boost or self.config.sector_boost
        return compute_votes(neighbors, self.postings.codes, sectors, sectors[rows], boost)

    def iter_neighbors(self, rows: np.ndarray, groups: np.ndarray) -> Iterator[tuple[np.ndarray, Neighbors]]:
        """Yield batches of indices into `rows` that need a vote, with their neighbours in voting order."""
        config = self.config
        candidate_counts = self.code_counts.candidate_counts[groups]
        has_skills = self.skill_counts[rows] > 0
        grouped_indices = np.flatnonzero((candidate_counts > 1) & has_skills)
        grouped_indices = grouped_indices[_sort_by_group(groups[grouped_indices])]
        for indices in self._iter_batches(grouped_indices, config.k):
            yield indices, self._search_groups(rows[indices], groups[indices])
        if config.rescue_no_match:
            pool_rows = subsample_rows(self.searchable_rows, config.rescue_max_train)
            ungrouped_indices = np.flatnonzero((candidate_counts == 0) & has_skills)
            k = config.rescue_k + 1  # The voting order depends on the first excluded neighbour.
            for indices in self._iter_batches(ungrouped_indices, k):
                neighbors = self._search_pool(pool_rows, rows[indices], k, config.thread_count)
                yield indices, reorder_for_rescue(neighbors)

    @property
    def _half_budget_bytes(self) -> int:
        """The neighbour arrays and the pool indexes each get half of `config.memory_budget`."""
        return self.config.memory_budget * 2**20 // 2

    def _iter_batches(self, indices: np.ndarray, k: int) -> Iterator[np.ndarray]:
        batch_size = max(1, self._half_budget_bytes // (k * _BYTES_PER_NEIGHBOR))
        return (indices[start : start + batch_size] for start in range(0, len(indices), batch_size))

    def _search_groups(self, rows: np.ndarray, groups: np.ndarray) -> Neighbors:
        """Search each large group with all threads, and then the small groups with one thread each."""
        k = self.config.k
        thread_count = self.config.thread_count
        neighbors = Neighbors.create_empty(len(rows), k)
        searches = [
            _GroupSearch(subsample_rows(self.pools[group], self.config.max_train), indices)
            for group, indices in _split_by_group(groups).items()
            if group in self.pools
        ]

        def run_search(search: _GroupSearch, thread_count: int = 1) -> None:
            result = self._search_pool(search.pool_rows, rows[search.query_indices], k, thread_count)
            neighbors.rows[search.query_indices] = result.rows
            neighbors.similarities[search.query_indices] = result.similarities

        pair_counts = [len(search.pool_rows) * len(search.query_indices) for search in searches]
        balanced_pair_count = sum(pair_counts) / (_MIN_SEARCHES_PER_THREAD * thread_count)
        threshold = max(_MIN_THREADED_PAIR_COUNT, balanced_pair_count)
        small_searches = []
        for search, pair_count in zip(searches, pair_counts, strict=True):
            if pair_count > threshold or thread_count == 1:
                run_search(search, thread_count)
            else:
                small_searches.append(search)
        small_searches.sort(key=lambda search: -len(search.pool_rows))
        with ThreadPoolExecutor(thread_count) as executor:
            list(executor.map(run_search, small_searches))
        return neighbors

    def _search_pool(self, pool_rows: np.ndarray, rows: np.ndarray, k: int, thread_count: int) -> Neighbors:
        """Return the neighbours of `rows` among `pool_rows`, as indices into the postings."""
        skills = self.postings.skills
        max_bytes = self._half_budget_bytes * thread_count // self.config.thread_count
        neighbors = find_neighbors(
            skills.take(pool_rows), skills.take(rows), k, thread_count=thread_count, max_bytes=max_bytes
        )
        padded_rows = np.append(pool_rows, -1).astype(np.int32)
        return neighbors._replace(rows=padded_rows[neighbors.rows])


def _sort_by_group(groups: np.ndarray) -> np.ndarray:
    """Return the stable argsort of `groups`. NumPy radix-sorts int16, which is several times faster."""
    fits_int16 = groups.max(initial=0) < 2**15
    return np.argsort(groups.astype(np.int16) if fits_int16 else groups, kind="stable")


def _split_by_group(groups: np.ndarray) -> dict[int, np.ndarray]:
    """Map each group to its ascending indices in `groups`."""
    order = _sort_by_group(groups)
    boundaries = np.flatnonzero(np.diff(groups[order])) + 1
    return {int(groups[indices[0]]): indices for indices in np.split(order, boundaries) if len(indices)}
