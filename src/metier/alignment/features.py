"""The default method: a weighted sum of similarity features, each the product of two matrices."""

import numpy as np
from scipy import sparse

from metier.alignment.concepts import SimilarityMatrix, iter_blocks
from metier.alignment.logit_models import FeatureWeights
from metier.alignment.profiles import BUCKET_COUNT, Profiles
from metier.numeric.tfidf import compute_idf, compute_tfidf

type Matrix = np.ndarray | sparse.csr_array

_HUBNESS_NEIGHBOR_COUNT = 10
_HUBNESS_FLOOR_QUANTILE = 0.1


def build_feature_factors(source: Profiles, target: Profiles) -> dict[str, tuple[Matrix, Matrix]]:
    """Return each feature as (left, right), whose product left @ right.T has a row for each source."""
    source_words, parent_words, target_words = _compute_tfidf(source.words, source.parent_words, target.words)
    source_titles, target_titles = _compute_tfidf(source.title_words, target.title_words)
    log_title_counts = np.log(target.title_count)
    ones = np.ones((len(source.combined), 1), np.float32)
    return {
        "labels": (source.label, target.label),
        "titles": (source.titles, target.titles),
        "descriptions": (source.description, target.description),
        "description_to_all": (source.description, target.combined),
        "parent": (source.parent, target.combined),
        "families": (source.neighbor_mean, target.neighbor_mean),
        "soc_codes": (source.soc_distribution, target.soc_distribution),
        "words": (source_words, target_words),
        "title_words": (source_titles, target_titles),
        "parent_words": (parent_words, target_words),
        "title_count": (ones, (log_title_counts - log_title_counts.mean())[:, None]),
        "hubness": (ones, _compute_hubness(source.combined, target.combined)[:, None]),
    }


def compare_profiles(source: Profiles, target: Profiles, weights: FeatureWeights) -> SimilarityMatrix:
    """Score each pair of a `source` and a `target` concept by the sum of its features times `weights`."""
    scores = np.zeros((len(source.combined), len(target.combined)), np.float32)
    for name, (left, right) in build_feature_factors(source, target).items():
        for block in iter_blocks(scores.shape[1]):
            weighted = np.float32(weights[name]) * right[block].T
            # Nearly every pair shares a word, so a dense product is faster than a sparse one.
            scores[:, block] += left @ (
                weighted if isinstance(weighted, np.ndarray) else weighted.toarray(order="C")
            )
    return SimilarityMatrix(scores, source.combined, target.combined)


def _compute_tfidf(*counts: sparse.csr_array) -> list[sparse.csr_array]:
    """Return the sublinear TF-IDF of each matrix of `counts`, with the IDF of all their rows.

    Only the columns that the last matrix shares with another are kept, as products with it need no others.
    """
    buckets, frequencies = np.unique(
        np.concatenate([matrix.indices for matrix in counts]), return_counts=True
    )
    idf = compute_idf(frequencies, sum(matrix.shape[0] for matrix in counts), smoothing=0)
    bucket_columns = np.zeros(BUCKET_COUNT, np.int32)
    bucket_columns[buckets] = np.arange(len(buckets))
    vectors = []
    for matrix in counts:
        shape = (matrix.shape[0], len(buckets))
        compact_counts = sparse.csr_array((matrix.data, bucket_columns[matrix.indices], matrix.indptr), shape)
        vectors.append(compute_tfidf(compact_counts, idf, sublinear=True))
    *other_frequencies, last_frequencies = (
        np.bincount(matrix.indices, minlength=len(buckets)) for matrix in vectors
    )
    shared_columns = np.flatnonzero(sum(other_frequencies) * last_frequencies)
    return [matrix[:, shared_columns] for matrix in vectors]


def _compute_hubness(source_vectors: np.ndarray, target_vectors: np.ndarray) -> np.ndarray:
    """Return each target's mean cosine with its nearest sources, less a floor, and at least 0.

    A hub is near many sources and ranks first too often. Without the floor, sources that all come from one
    field would be matched with targets outside that field.
    """
    cosines = target_vectors @ source_vectors.T
    nearest_targets = np.unique(cosines.argmax(axis=0))
    neighbor_count = min(_HUBNESS_NEIGHBOR_COUNT, len(source_vectors))
    # Only the values are needed, and partitioning in place avoids the copies of `select_top_k`.
    cosines.partition(-neighbor_count, axis=1)
    hubness = cosines[:, -neighbor_count:].mean(axis=1)
    floor = np.quantile(hubness[nearest_targets], _HUBNESS_FLOOR_QUANTILE).astype(np.float32)
    return np.maximum(hubness - floor, 0)
