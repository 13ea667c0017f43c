"""Detection of duplicate and near-duplicate postings, by MinHash over word trigrams."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from metier.text.jobs import Jobs
from metier.text.normalization import BREAK, END, normalize_texts
from metier.text.tokenizer import tokenize

_CHUNK_SIZE = 1024
_MINHASH_COUNT = 8
# Two descriptions are near-duplicates if all MinHashes of one band agree.
_BAND_COUNT = 2
# Odd multipliers. The first two combine hashes; each of the others defines one MinHash permutation.
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=2 + _MINHASH_COUNT, dtype=np.uint64) * 2 + 1


class NearDuplicates(NamedTuple):
    """Hashes that identify repeated postings. A repeated title alone only shows that a job is common.

    Attributes:
        exact_hashes: Shape (job_count,); equal for jobs with the same words in title and description.
        minhashes: Shape (hash_count, job_count). Two jobs agree in a row with a probability equal to the
            Jaccard similarity of their descriptions.
    """

    exact_hashes: np.ndarray
    minhashes: np.ndarray

    @classmethod
    def from_jobs(cls, jobs: Jobs) -> NearDuplicates:
        """Hash the titles and descriptions of `jobs`."""
        title_hashes, _ = _hash_texts(jobs.titles)
        unique_ids = np.arange(len(jobs), dtype=np.uint64)
        if jobs.descriptions is None:
            return cls(title_hashes, unique_ids[None])
        description_hashes, minhashes = _hash_texts(jobs.descriptions)
        has_description = list(map(bool, jobs.descriptions))
        exact_hashes = title_hashes * _MULTIPLIERS[0] + description_hashes
        return cls(exact_hashes, np.where(has_description, minhashes, unique_ids))

    def estimate_copy_counts(self, labels: np.ndarray) -> np.ndarray:
        """Return each job's summed Jaccard similarity to the jobs with the same label, itself included."""
        return _count_occurrences(self.minhashes + labels.astype(np.uint64) * _MULTIPLIERS[1]).mean(axis=0)

    def compute_dedup_weights(self) -> np.ndarray:
        """Return a weight in (0, 1] for each job. A trigram that n jobs have contributes 1 / n to each."""
        return (1 / _count_occurrences(self.minhashes)).mean(axis=0)


def group_duplicates(jobs: Jobs) -> np.ndarray:
    """Return consecutive group indices, equal for jobs with one title key and near-duplicate descriptions."""
    _, title_indices = np.unique(jobs.title_keys, return_inverse=True)
    if jobs.descriptions is None:
        return title_indices
    _, minhashes = _hash_texts(jobs.descriptions)
    band_hashes = minhashes.reshape(_BAND_COUNT, -1, len(jobs)).sum(axis=1)
    band_hashes += title_indices.astype(np.uint64) * _MULTIPLIERS[0]
    _, first_indices, buckets = np.unique(band_hashes.ravel(), return_index=True, return_inverse=True)
    # Each job has an edge to the first job of each of its buckets.
    edges = (np.tile(np.arange(len(jobs)), _BAND_COUNT), first_indices[buckets] % len(jobs))
    graph = sparse.csr_array((np.ones(len(buckets)), edges), shape=(len(jobs), len(jobs)))
    return connected_components(graph, directed=False)[1]


def _count_occurrences(hashes: np.ndarray) -> np.ndarray:
    """Return how often each value occurs in its row."""
    return np.array([unique.counts[unique.inverse_indices] for unique in map(np.unique_all, hashes)])


def _hash_texts(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum of each text's trigram hashes, and their MinHashes."""
    chunks = [_hash_chunk(texts[start : start + _CHUNK_SIZE]) for start in range(0, len(texts), _CHUNK_SIZE)]
    sums, minhashes = zip(*chunks, strict=True)
    return np.concatenate(sums), np.concatenate(minhashes, axis=1)


def _hash_chunk(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    # Two END tokens separate the texts, so that no trigram has words of both.
    joined = f"{END} {normalize_texts(texts)}".replace(BREAK, " ").replace(END, f"{END} {END}")
    words = tokenize(joined).hashes.view(np.uint64)
    starts = np.flatnonzero(words == words[0])[1:-1:2] - 1
    trigrams = (words[:-2] * _MULTIPLIERS[0] + words[1:-1]) * _MULTIPLIERS[1] + words[2:]
    trigrams ^= trigrams >> np.uint64(32)
    minhashes = [np.minimum.reduceat(trigrams * multiplier, starts) for multiplier in _MULTIPLIERS[2:]]
    return np.add.reduceat(trigrams, starts), np.array(minhashes)
