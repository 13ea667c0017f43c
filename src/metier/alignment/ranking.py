"""Ranked candidates, their confidence, and the probability that a source has no match."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from metier.alignment.concepts import LabelledPairs, SimilarityMatrix, iter_blocks
from metier.alignment.logit_models import (
    Features,
    MethodConfig,
    build_binary_features,
    fit_weights,
    predict_probabilities,
)
from metier.numeric.top_k import select_top_k

# Confidence is fitted and evaluated on this many candidates per source.
CANDIDATE_COUNT = 10
# The fraction of sources without a match in the data that `no_match_weights` are fitted to.
NO_MATCH_PRIOR = 0.1
_NO_MATCH_THRESHOLD = 0.5
# Without bounds, EM drives the prior to 0 or 1, where it overrides the evidence of every source.
_MIN_NO_MATCH_PRIOR = 0.02
_MAX_NO_MATCH_PRIOR = 0.5
_EM_ITERATION_COUNT = 20
# Recalibration needs this many correct and this many incorrect first proposals. With fewer, the reviewer
# may be marking only correct ones, which would inflate the confidence.
_MIN_CLASS_COUNT = 10
_L2_STRENGTH = 5


@dataclass(frozen=True)
class Ranking:
    """The scores of all pairs, with the parameters that turn them into probabilities."""

    similarity: SimilarityMatrix
    config: MethodConfig

    @cached_property
    def no_match_probabilities(self) -> np.ndarray:
        """Shape (source_count,). The prior depends on the two taxonomies, so it is estimated by EM."""
        probabilities = predict_probabilities(self.build_no_match_features(), self.config.no_match_weights)
        prior = NO_MATCH_PRIOR
        for _ in range(_EM_ITERATION_COUNT):
            posteriors = probabilities * [prior / NO_MATCH_PRIOR, (1 - prior) / (1 - NO_MATCH_PRIOR)]
            posteriors /= posteriors.sum(axis=1, keepdims=True)
            prior = float(posteriors[:, 0].mean().clip(_MIN_NO_MATCH_PRIOR, _MAX_NO_MATCH_PRIOR))
        return posteriors[:, 0]

    @property
    def is_unmatched(self) -> np.ndarray:
        """Shape (source_count,): whether each source more likely than not has no match."""
        return self.no_match_probabilities > _NO_MATCH_THRESHOLD

    def select_candidates(self, k: int) -> np.ndarray:
        """Return shape (source_count, min(k, target_count)): each source's best targets, best first."""
        return select_top_k(self.similarity.scores, k)

    def compute_confidences(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the probability that each pair of indices in `sources` and `targets` is a match."""
        features = self.build_confidence_features(sources, targets)
        probabilities = predict_probabilities(features, self.config.confidence_weights)[:, 0]
        return probabilities * (1 - self.no_match_probabilities[sources])

    def build_confidence_features(self, sources: np.ndarray, targets: np.ndarray) -> Features:
        """Return the binary features of each pair of indices in `sources` and `targets`."""
        log_probabilities = self.similarity.scores[sources, targets] - self._log_normalizers[sources]
        return build_binary_features(
            {
                "log_share": log_probabilities,
                "share": np.exp(log_probabilities),
                "likeness": self._best_cosines[sources],
            }
        )

    def build_no_match_features(self) -> Features:
        """Return the binary features of each source."""
        best_scores = self.similarity.scores.max(axis=1)
        return build_binary_features({"likeness": self._best_cosines, "best_score": best_scores})

    def recalibrate(self, labels: LabelledPairs) -> Ranking:
        """Return a ranking with the confidence refitted to `labels`, or this one if they are too few."""
        sources = labels.sources
        if len(sources) < 2 * _MIN_CLASS_COUNT:
            return self
        target_count = len(self.similarity.target_vectors)
        candidates = self.select_candidates(CANDIDATE_COUNT)[sources]
        is_correct = np.take_along_axis(labels.build_accepted_mask(sources, target_count), candidates, axis=1)
        is_labelled = np.take_along_axis(
            labels.build_labelled_mask(sources, target_count), candidates, axis=1
        )
        is_incorrect = is_labelled & ~is_correct
        if min(is_correct[:, 0].sum(), is_incorrect[:, 0].sum()) < _MIN_CLASS_COUNT:
            return self
        features = self.build_confidence_features(
            sources[np.nonzero(is_labelled)[0]], candidates[is_labelled]
        )
        classes = np.column_stack([is_correct[is_labelled], is_incorrect[is_labelled]])
        weights = fit_weights(features, classes, self.config.confidence_weights, l2_strength=_L2_STRENGTH)
        return replace(self, config=replace(self.config, confidence_weights=weights))

    @cached_property
    def _log_normalizers(self) -> np.ndarray:
        """The log-sum-exp of each source's scores, by `log_softmax`, which is faster than `logsumexp`."""
        scores = self.similarity.scores
        return np.concatenate(
            [
                scores[block, 0] - log_softmax(scores[block], axis=1)[:, 0]
                for block in iter_blocks(len(scores))
            ]
        )

    @cached_property
    def _best_cosines(self) -> np.ndarray:
        """Each source's cosine with its best target: an absolute measure, unlike the softmax."""
        scores, source_vectors, target_vectors = self.similarity
        return np.vecdot(source_vectors, target_vectors[scores.argmax(axis=1)])
