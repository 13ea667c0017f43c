"""Relevance feedback: verdicts on some sources adjust the scores of similar sources.

Kernel ridge regression over the sources predicts which targets reviewers accept, and the residuals of the
scores. A labelled source gets its leave-one-out prediction, so its proposals never repeat its own verdict.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from metier.alignment.concepts import Concepts, LabelledPairs, SimilarityMatrix, iter_blocks
from metier.alignment.logit_models import Features, FeatureWeights

# These four were chosen together with the weights in settings.json.
_SOURCE_BANDWIDTH = 0.3
_TARGET_BANDWIDTH = 0.25
_L2_STRENGTH = 1.0
_OTHER_GROUP_FACTOR = 0.78
# The time to invert the kernel is cubic in this.
_MAX_LABELLED_SOURCES = 5000


def rerank_with_feedback(
    similarity: SimilarityMatrix, source: Concepts, labels: LabelledPairs, weights: FeatureWeights
) -> np.ndarray:
    """Return `similarity.scores` plus the features of `iter_feedback_features` times `weights`."""
    if not len(labels.sources):
        return similarity.scores
    scores = similarity.scores.copy()
    for block, features in iter_feedback_features(similarity, source, labels):
        scores[block] += sum(np.float32(weights[name]) * values for name, values in features.items())
    return scores


def iter_feedback_features(
    similarity: SimilarityMatrix, source: Concepts, labels: LabelledPairs
) -> Iterator[tuple[slice, Features]]:
    """Yield each block of sources with its features, of shape (block_size, target_count).

    The features are the square root of the predicted acceptance ("votes"), the predicted residual
    ("errors"), and the predicted residuals of similar targets ("errors_nearby").

    Args:
        similarity: The scores before feedback.
        source: The source concepts.
        labels: The verdicts. There must be at least one.
    """
    vectors = similarity.source_vectors
    labelled = labels.sources
    sample_size = min(len(labelled), _MAX_LABELLED_SOURCES)
    labelled = labelled[np.linspace(0, len(labelled) - 1, sample_size).round().astype(int)]
    responses = _build_responses(similarity, labels, labelled)

    def compute_kernel(rows: slice | np.ndarray) -> np.ndarray:
        kernel = np.exp((vectors[rows] @ vectors[labelled].T - 1) / _SOURCE_BANDWIDTH)
        for groups in (source.parent_indices, source.neighbor_groups):
            kernel[groups[rows, None] != groups[labelled]] *= _OTHER_GROUP_FACTOR
        return kernel

    inverse = np.linalg.inv(compute_kernel(labelled) + _L2_STRENGTH * np.eye(sample_size, dtype=np.float32))
    coefficients = inverse @ responses
    leave_one_out = responses - coefficients / inverse.diagonal()[:, None]
    for block in iter_blocks(len(vectors)):
        predictions = compute_kernel(block) @ coefficients
        is_in_block = (labelled >= block.start) & (labelled < block.stop)
        predictions[labelled[is_in_block] - block.start] = leave_one_out[is_in_block]
        acceptance, residuals, smoothed_residuals = np.hsplit(predictions, 3)
        features = {
            "votes": np.sqrt(acceptance.clip(0)),
            "errors": residuals,
            "errors_nearby": smoothed_residuals - residuals,
        }
        yield block, features


def _build_responses(similarity: SimilarityMatrix, labels: LabelledPairs, sources: np.ndarray) -> np.ndarray:
    """Return shape (len(sources), 3 * target_count): acceptance, residuals and smoothed residuals."""
    vectors = similarity.target_vectors
    target_count = len(vectors)
    acceptance = labels.build_accepted_mask(sources, target_count).astype(np.float32)
    predicted = softmax(similarity.scores[sources], axis=1) * labels.build_labelled_mask(
        sources, target_count
    )
    residuals = acceptance / np.maximum(acceptance.sum(axis=1, keepdims=True), 1) - predicted
    smoothed_blocks = [
        residuals @ np.exp((vectors @ vectors[block].T - 1) / _TARGET_BANDWIDTH)
        for block in iter_blocks(target_count)
    ]
    return np.hstack([acceptance, residuals, *smoothed_blocks])
