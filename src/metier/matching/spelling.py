"""An inverted index of titles as TF-IDF vectors of hashed character n-grams."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.numeric.compilation import compile_kernel
from metier.numeric.tfidf import compute_idf, compute_tfidf, count_documents

BUCKET_COUNT = 2**20
_MIN_NGRAM_LENGTH = 3
_MAX_NGRAM_LENGTH = 4
# N-grams in more titles than this ("ger ") dominate the search time and carry little information.
_MAX_DOCUMENT_FREQUENCY = 3000


def count_ngrams(keys: Sequence[str]) -> sparse.csr_array:
    """Return a binary matrix of shape (len(keys), BUCKET_COUNT) of the n-grams in each title key.

    Each key is padded with spaces, so that word boundaries are part of the n-grams.
    """
    padded_keys = [f" {key} " for key in keys]
    code_points = np.frombuffer("".join(padded_keys).encode("utf-32-le"), np.uint32)
    ends = np.cumsum([len(key) for key in padded_keys], dtype=np.int64)
    buckets, indptr = _hash_ngrams(code_points, ends)
    return sparse.csr_array((np.ones(len(buckets), np.float32), buckets, indptr), (len(keys), BUCKET_COUNT))


class CharNgramIndex(NamedTuple):
    """The titles that contain each n-gram.

    Attributes:
        idf: Shape (BUCKET_COUNT,). It is 0 for an n-gram that is too frequent to index.
        postings: Title indices, grouped by n-gram.
        posting_starts: Shape (BUCKET_COUNT + 1,): each n-gram's offset in `postings`.
        title_scales: Each title's weight divided by the norm of its TF-IDF vector.
    """

    idf: np.ndarray
    postings: np.ndarray
    posting_starts: np.ndarray
    title_scales: np.ndarray

    @classmethod
    def from_ngrams(cls, ngrams: sparse.csr_array, title_weights: np.ndarray) -> CharNgramIndex:
        """Index the titles' `ngrams` from `count_ngrams`. `title_weights` multiply their cosines."""
        frequencies = count_documents(ngrams)
        idf = compute_idf(frequencies, ngrams.shape[0]) * (frequencies <= _MAX_DOCUMENT_FREQUENCY)
        postings = compute_tfidf(ngrams, idf).T.tocsr()
        postings.eliminate_zeros()
        scales = title_weights / np.sqrt(np.maximum(ngrams @ idf**2, 1))
        return cls(idf, postings.indices.astype(np.uint32), postings.indptr, scales.astype(np.float32))

    def compute_max_cosines(self, ngrams: sparse.csr_array, title_starts: np.ndarray) -> np.ndarray:
        """Return each query's highest weighted cosine with the titles of each occupation.

        Args:
            ngrams: The queries, from `count_ngrams`.
            title_starts: Shape (occupation_count + 1,): the index of each occupation's first title.

        Returns:
            Array of shape (query_count, occupation_count).
        """
        queries = compute_tfidf(ngrams, self.idf)
        query_arrays = (queries.data * self.idf[queries.indices], queries.indices, queries.indptr)
        return _compute_max_cosines(
            query_arrays, self.postings, self.posting_starts, self.title_scales, title_starts
        )


@compile_kernel()
def _hash_ngrams(code_points: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the CSR indices and indptr of the distinct n-grams of concatenated texts that end at `ends`."""
    buckets = np.empty(len(code_points) * (_MAX_NGRAM_LENGTH - _MIN_NGRAM_LENGTH + 1), np.int32)
    indptr = np.zeros(len(ends) + 1, np.int32)
    last_rows = np.full(BUCKET_COUNT, -1, np.int32)
    count = 0
    text_start = 0
    for row, text_end in enumerate(ends):
        for start in range(text_start, text_end):
            rolling_hash = 0
            for position in range(start, min(start + _MAX_NGRAM_LENGTH, text_end)):
                rolling_hash = (rolling_hash * 1_000_003 + code_points[position]) % 2_147_483_647
                bucket = (rolling_hash * 48_271 >> 7) % BUCKET_COUNT
                if position - start + 1 >= _MIN_NGRAM_LENGTH and last_rows[bucket] != row:
                    last_rows[bucket] = row
                    buckets[count] = bucket
                    count += 1
        indptr[row + 1] = count
        text_start = text_end
    return buckets[:count], indptr


@compile_kernel()
def _compute_max_cosines(
    queries: tuple[np.ndarray, np.ndarray, np.ndarray],
    postings: np.ndarray,
    posting_starts: np.ndarray,
    title_scales: np.ndarray,
    title_starts: np.ndarray,
) -> np.ndarray:
    """`queries` is the (data, indices, indptr) of a CSR matrix. Each is summed alone, in a fixed order."""
    weights, buckets, indptr = queries
    maxima = np.zeros((len(indptr) - 1, len(title_starts) - 1), np.float32)
    cosines = np.zeros(len(title_scales), np.float32)
    # Non-negative floats are ordered like their bit patterns, and an integer maximum is vectorised.
    cosine_bits = cosines.view(np.int32)
    maxima_bits = maxima.view(np.int32)
    for query in range(len(maxima)):
        for entry in range(indptr[query], indptr[query + 1]):
            bucket = buckets[entry]
            weight = weights[entry]
            for title in postings[posting_starts[bucket] : posting_starts[bucket + 1]]:
                cosines[title] += weight
        for title in range(len(cosines)):
            cosines[title] *= title_scales[title]
        for occupation in range(len(title_starts) - 1):
            maximum = np.int32(0)
            for title in range(np.uint64(title_starts[occupation]), np.uint64(title_starts[occupation + 1])):
                maximum = max(maximum, cosine_bits[title])
            maxima_bits[query, occupation] = maximum
        cosines[:] = 0
    return maxima
