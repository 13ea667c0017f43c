"""The matcher's logits: a weighted sum of cosines, whose weights were fitted as a conditional logit."""

import numpy as np
from scipy import sparse

from metier.matching.index import Index
from metier.matching.queries import QueryFeatures
from metier.numeric.compilation import compile_kernel
from metier.numeric.fixed_point import FIXED_POINT_SCALE, normalize_rows, to_fixed_point
from metier.numeric.top_k import select_top_k

SUMMARY_WEIGHT = 7.1
NEAREST_TITLE_WEIGHT = 3.0
SPELLING_WEIGHT = 4.2
# The fraction of a title's vector that is replaced by its expansion in the reference index.
EXPANSION_FRACTION = 0.6
# The expansion gains this much weight for each unit by which the reference index's best n-gram cosine
# exceeds the taxonomy's.
EXPANSION_GAIN = 1.8
# The number of top occupations whose individual titles are searched.
CANDIDATE_COUNT = 16
REFERENCE_CANDIDATE_COUNT = 8


def compute_logits(
    features: QueryFeatures, index: Index, reference: Index | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Score a chunk of jobs against every occupation.

    Args:
        features: The jobs' features.
        index: The taxonomy's index.
        reference: An index of the built-in titles, with the same transform, in which titles are expanded.

    Returns:
        The logits, of shape (job_count, occupation_count), and each title's similarity to the taxonomy: the
        weighted sum of its best summary, n-gram and nearest-title cosines.
    """
    spelling_cosines = index.ngram_index.compute_max_cosines(features.title_ngrams, index.title_starts)
    if reference is None:
        return _score_occupations(
            features, index, spelling_cosines, features.title_vectors, 1, CANDIDATE_COUNT
        )
    reference_cosines = reference.ngram_index.compute_max_cosines(
        features.title_ngrams, reference.title_starts
    )
    advantage = np.maximum(reference_cosines.max(axis=1) - spelling_cosines.max(axis=1), 0)
    extra_weight = EXPANSION_GAIN * advantage[:, None]
    expansions = _expand_titles(features, reference, reference_cosines)
    queries = (1 - EXPANSION_FRACTION) * features.title_vectors + (
        EXPANSION_FRACTION + extra_weight
    ) * expansions
    # Fixed point needs vectors of norm at most 1, so the total weight is applied after the product.
    total_weight = 1 + extra_weight
    return _score_occupations(
        features, index, spelling_cosines, queries / total_weight, total_weight, CANDIDATE_COUNT
    )


def _expand_titles(features: QueryFeatures, reference: Index, spelling_cosines: np.ndarray) -> np.ndarray:
    """Return the probability-weighted mean summary of each job's top occupations in `reference`.

    This is query expansion: the vector of "RN" becomes that of registered nurses.
    """
    logits, _ = _score_occupations(
        features, reference, spelling_cosines, features.title_vectors, 1, REFERENCE_CANDIDATE_COUNT
    )
    candidates = select_top_k(logits, REFERENCE_CANDIDATE_COUNT)
    top_logits = np.take_along_axis(logits, candidates, axis=1)
    odds = np.exp(top_logits - top_logits[:, :1])
    indptr = np.arange(0, candidates.size + 1, candidates.shape[1])
    weights = sparse.csr_array((odds.ravel(), candidates.ravel(), indptr), logits.shape)
    return normalize_rows(weights @ reference.summaries)


def _score_occupations(
    features: QueryFeatures,
    index: Index,
    spelling_cosines: np.ndarray,
    queries: np.ndarray,
    query_weights: float | np.ndarray,
    candidate_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `compute_logits`, comparing `queries * query_weights` with the summaries."""
    logits = _compute_weighted_cosines(queries, index.summaries, SUMMARY_WEIGHT * query_weights)
    similarities = (logits.max(axis=1, keepdims=True) / query_weights)[:, 0]
    similarities += SPELLING_WEIGHT * spelling_cosines.max(axis=1)
    logits += SPELLING_WEIGHT * spelling_cosines
    logits += index.prior
    for field in features.fields:
        logits += _compute_weighted_cosines(field.vectors, index.duties, field.weights[:, :1])
        logits += index.term_index.compute_cosines(field.stems, len(index.prior)) * field.weights[:, 1:]

    # Only the candidates' titles are searched. Every other occupation gets the candidates' lowest score.
    candidates = select_top_k(logits, candidate_count)
    title_vectors = to_fixed_point(features.title_vectors).astype(np.int16)
    products = compute_max_products(title_vectors, candidates, index.title_vectors, index.title_starts)
    nearest_scores = products * (NEAREST_TITLE_WEIGHT / FIXED_POINT_SCALE / index.title_norm)
    rows = np.arange(len(logits))[:, None]
    logits[rows, candidates] += nearest_scores - nearest_scores.min(axis=1, keepdims=True)
    return logits, similarities + nearest_scores.max(axis=1)


def _compute_weighted_cosines(
    vectors: np.ndarray, fixed_point_vectors: np.ndarray, weights: float | np.ndarray
) -> np.ndarray:
    products = to_fixed_point(vectors) @ fixed_point_vectors.T
    products *= weights / FIXED_POINT_SCALE**2
    return products


@compile_kernel()
def compute_max_products(
    queries: np.ndarray, candidates: np.ndarray, title_vectors: np.ndarray, title_starts: np.ndarray
) -> np.ndarray:
    """Return each query's highest dot product with the titles of each of its candidate occupations.

    Args:
        queries: int16 of shape (query_count, dimension).
        candidates: Occupation indices of shape (query_count, candidate_count), the shape of the result.
        title_vectors: int8 of shape (title_count, dimension).
        title_starts: The index of each occupation's first title, then the title count.
    """
    maxima = np.empty(candidates.size, np.float32)
    # In order of occupation, so that its titles stay in the CPU cache.
    for pair in np.argsort(candidates.ravel()):
        row, rank = divmod(pair, candidates.shape[1])
        query = queries[row]
        occupation = candidates[row, rank]
        maximum = np.int32(-(2**31))
        for title in range(title_starts[occupation], title_starts[occupation + 1]):
            title_vector = title_vectors[title]
            product = np.int32(0)
            for axis in range(len(query)):
                product = np.int32(product + np.int32(query[axis]) * np.int32(title_vector[axis]))
            maximum = max(maximum, product)
        maxima[pair] = maximum
    return maxima.reshape(candidates.shape)
