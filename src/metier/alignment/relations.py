"""Classification of a pair's relation: whether the target is exact, close, broader or narrower.

The model is symmetric: swapping the taxonomies swaps broader and narrower.
"""

from typing import NamedTuple

import numpy as np

from metier.alignment.concepts import Concepts, LabelledPairs, SimilarityMatrix, iter_blocks
from metier.alignment.logit_models import Features, FeatureWeights, fit_weights, predict_probabilities
from metier.alignment.profiles import split_words
from metier.numeric.top_k import find_nearest

RELATIONS = ("exact", "close", "broader", "narrower")
# The sign with which a feature enters the logit of each of `RELATIONS`.
_EXACT_SIGNS = (1, 0, 0, 0)
_NESTED_SIGNS = (0, 0, 1, 1)
_BROADER_SIGNS = (0, 0, 1, -1)
# A neighbour counts towards a concept's in-degree if its cosine is within this of the concept's best.
_IN_DEGREE_MARGIN = 0.15
_L2_STRENGTH = 20


class _Neighbors(NamedTuple):
    """Each concept's nearest concept on the other side, and their cosine."""

    indices: np.ndarray
    cosines: np.ndarray


class RelationClassifier:
    """Predicts the relation of pairs of `source` and `target` concepts from titles and `similarity` vectors.

    In every method, `pairs` has source and target indices, and shape (pair_count, 2).
    """

    def __init__(self, similarity: SimilarityMatrix, source: Concepts, target: Concepts) -> None:
        self._source_vectors = similarity.source_vectors
        self._target_vectors = similarity.target_vectors
        self._source_words = list(map(set, split_words(source.nodes["title"]).to_list()))
        self._target_words = list(map(set, split_words(target.nodes["title"]).to_list()))
        self._source_neighbors = _find_neighbors(self._source_vectors, self._target_vectors)
        self._target_neighbors = _find_neighbors(self._target_vectors, self._source_vectors)
        self._source_degrees = _compute_log_in_degrees(self._source_neighbors, self._target_neighbors)
        self._target_degrees = _compute_log_in_degrees(self._target_neighbors, self._source_neighbors)

    def predict_relations(self, pairs: np.ndarray, weights: FeatureWeights) -> list[str]:
        """Return the likeliest relation of each of `pairs`. Titles with the same words are always exact."""
        features = self.build_features(pairs)
        relation_indices = predict_probabilities(features, weights).argmax(axis=1)
        exact_index = RELATIONS.index("exact")
        relation_indices[features["exact_shared_words"][:, exact_index] == 1] = exact_index
        return [RELATIONS[index] for index in relation_indices]

    def refit_weights(self, labels: LabelledPairs, weights: FeatureWeights) -> FeatureWeights:
        """Return `weights` refitted to the accepted pairs of `labels` that have one of `RELATIONS`."""
        is_correct = np.array(labels.relations, object)[:, None] == np.array(RELATIONS, object)
        has_relation = is_correct.any(axis=1)
        if not has_relation.any():
            return weights
        features = self.build_features(labels.accepted[has_relation])
        return fit_weights(features, is_correct[has_relation], weights, l2_strength=_L2_STRENGTH)

    def build_features(self, pairs: np.ndarray) -> Features:
        """Return the features of `pairs`, with an option for each of `RELATIONS`."""
        sources, targets = pairs.T
        cosines = np.concatenate(
            [
                np.vecdot(self._source_vectors[sources[block]], self._target_vectors[targets[block]])
                for block in iter_blocks(len(pairs))
            ]
        )
        word_overlaps = [
            _compute_jaccard(self._source_words[source], self._target_words[target])
            for source, target in pairs.tolist()
        ]
        source_gaps = self._source_neighbors.cosines[sources] - cosines
        target_gaps = self._target_neighbors.cosines[targets] - cosines
        source_degrees = self._source_degrees[sources]
        target_degrees = self._target_degrees[targets]
        symmetric = {
            "constant": np.ones(len(pairs)),
            "cosine": cosines,
            "shared_words": np.array(word_overlaps),
            "gap": source_gaps + target_gaps,
            "crowd": source_degrees + target_degrees,
        }
        antisymmetric = {"gap": target_gaps - source_gaps, "crowd": target_degrees - source_degrees}
        feature_groups = (
            ("exact", _EXACT_SIGNS, symmetric),
            ("nested", _NESTED_SIGNS, symmetric),
            ("broader", _BROADER_SIGNS, antisymmetric),
        )
        return {
            f"{prefix}_{name}": np.outer(values, signs)
            for prefix, signs, features in feature_groups
            for name, values in features.items()
        }


def _compute_jaccard(first: set[str], second: set[str]) -> float:
    return len(first & second) / max(len(first | second), 1)


def _find_neighbors(vectors: np.ndarray, other_vectors: np.ndarray) -> _Neighbors:
    indices = find_nearest(vectors, other_vectors, 1)[0][:, 0]
    # Unlike the matrix product, `vecdot` rounds a pair's cosine identically in both directions.
    return _Neighbors(indices, np.vecdot(vectors, other_vectors[indices]))


def _compute_log_in_degrees(outgoing: _Neighbors, incoming: _Neighbors) -> np.ndarray:
    """Return log(1 + how many concepts of the other side have each concept as their nearest).

    A high in-degree suggests the broader concept. In a short list every concept has one, so the count is
    scaled by the fraction of the other side that the list covers.
    """
    coverage = np.mean(incoming.cosines >= np.median(outgoing.cosines))
    is_near = incoming.cosines >= outgoing.cosines[incoming.indices] - _IN_DEGREE_MARGIN
    return np.log1p(coverage * np.bincount(incoming.indices, is_near, len(outgoing.cosines)))
