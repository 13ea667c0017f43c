"""The `probability` column: P(the imputed code is correct), fitted on out-of-fold predictions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metier.imputation.imputer import Imputations, Imputer, Method
from metier.imputation.sampling import SamplingRates, compute_checksums, compute_sampling_scores
from metier.numeric.linear_model import compute_sigmoid, fit_logistic_regression

FEATURE_COUNT = 12
_BATCH_SIZE = 2**16
_PROBABILITY_DECIMALS = 4
_MIN_PROBABILITY = 1e-4
# Indexed by a term's degree: the intercept, a feature, a product of two features.
_L2_STRENGTHS = (1.0, 2.0, 20.0)


class CalibrationSamples(NamedTuple):
    """Predictions for labelled rows. `features` has shape (row_count, FEATURE_COUNT)."""

    features: np.ndarray
    methods: np.ndarray
    is_correct: np.ndarray

    @classmethod
    def from_rows(cls, imputer: Imputer, rows: np.ndarray, groups: np.ndarray) -> CalibrationSamples:
        """Predict the labelled `rows`, which `imputer` must not have been trained on, in `groups`."""
        imputations = imputer.predict(rows, groups)
        is_correct = imputations.codes == imputer.postings.codes[rows]
        return cls(_build_features(imputer, rows, groups, imputations), imputations.methods, is_correct)


class Calibrator:
    """A logistic regression for each `Method`. `row_count` is the number of distinct rows in `samples`."""

    def __init__(self, samples: CalibrationSamples, row_count: int) -> None:
        self.row_count = row_count
        self._models = {}
        for method in Method:
            if method != Method.NO_MATCH:
                mask = samples.methods == method
                self._models[method] = _OffsetLogisticModel.fit(
                    samples.features[mask], samples.is_correct[mask]
                )

    @classmethod
    def fit(cls, imputer: Imputer) -> Calibrator:
        """Fit on the calibration folds of `imputer`."""
        fold_samples = []
        row_count = 0
        for fold_imputer, fold_rows in imputer.iter_calibration_folds():
            query_rows, masked_rows = _sample_fold(fold_imputer, fold_rows)
            rows = np.append(query_rows, masked_rows)
            groups = np.append(imputer.postings.groups[query_rows], np.full(len(masked_rows), -1))
            fold_samples.append(CalibrationSamples.from_rows(fold_imputer, rows, groups))
            row_count += len(query_rows)
        return cls(CalibrationSamples(*map(np.concatenate, zip(*fold_samples, strict=True))), row_count)

    def predict_probabilities(
        self, imputer: Imputer, rows: np.ndarray, groups: np.ndarray, imputations: Imputations
    ) -> np.ndarray:
        """Return the probability that each of `imputations = imputer.predict(rows, groups)` is correct.

        The result is rounded to four decimals and is below 1. It is 0 for a row without a code.
        """
        probabilities = np.zeros(len(rows))
        for method in np.unique(imputations.methods[imputations.codes >= 0]):
            indices = np.flatnonzero(imputations.methods == method)
            for batch in np.split(indices, range(_BATCH_SIZE, len(indices), _BATCH_SIZE)):
                features = _build_features(imputer, rows[batch], groups[batch], imputations.take(batch))
                probabilities[batch] = _clip_probabilities(self._models[method].predict(features))
        return probabilities.round(_PROBABILITY_DECIMALS)


def _sample_fold(imputer: Imputer, fold_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to predict with their group, and those to predict again with it masked."""
    postings = imputer.postings
    is_grouped = imputer.code_counts.candidate_counts[postings.groups[fold_rows]] > 0
    rates = SamplingRates.from_counts(
        fold_size=len(fold_rows),
        ungrouped_count=int((~is_grouped).sum()),
        labelled_count=len(fold_rows) + len(imputer.training_rows),
        rescue=imputer.config.rescue_no_match,
    )
    scores = compute_sampling_scores(compute_checksums(postings.table["id"][fold_rows]), imputer.config.seed)
    return fold_rows[scores < rates.query_rate], fold_rows[is_grouped & (scores < rates.masked_rate)]


def _build_features(
    imputer: Imputer, rows: np.ndarray, groups: np.ndarray, imputations: Imputations
) -> np.ndarray:
    """Return an array of shape (row_count, FEATURE_COUNT), whose first column is the uncalibrated logit.

    That logit counts P(code | group) as one more neighbour of similarity 1. The constant factors give the
    features similar ranges, so that one L2 strength suits all.
    """
    votes = imputations.votes
    priors = imputer.code_counts.estimate_code_priors(groups, imputations.codes)
    smoothed_fractions = (votes.fractions * votes.similarity_sums + priors) / (votes.similarity_sums + 1)
    is_blend = imputations.methods >= Method.BLEND
    features = (
        _compute_logits(np.where(is_blend, imputations.confidences, smoothed_fractions)),
        _compute_logits(priors) / 2,
        2 * votes.fractions,
        2 * votes.margins,
        3 * votes.winner_similarities,
        3 * votes.other_similarities,
        2 * votes.sector_fractions,
        votes.winner_similarities == 1,
        votes.codes == imputations.codes,
        np.log1p(votes.similarity_sums),
        np.log1p(imputer.skill_counts[rows]),
        np.log1p(imputer.code_counts.group_sizes[groups]) / 2,
    )
    return np.column_stack(features)


@dataclass(frozen=True)
class _OffsetLogisticModel:
    """logit = features[0] + z'Wz, where z is 1 and the centred features, clipped to their training range.

    With few training rows the L2 penalty keeps W near 0, and so the result near the uncalibrated logit.
    """

    minimums: np.ndarray
    maximums: np.ndarray
    means: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, is_correct: np.ndarray) -> _OffsetLogisticModel:
        """Fit on `features` of shape (row_count, FEATURE_COUNT). row_count may be 0."""
        observed = features if len(features) else np.zeros((1, FEATURE_COUNT))
        weights = np.zeros((FEATURE_COUNT + 1, FEATURE_COUNT + 1))
        model = cls(observed.min(axis=0), observed.max(axis=0), observed.mean(axis=0), weights)
        terms = model._build_terms(features)
        left, right = np.triu_indices(FEATURE_COUNT + 1)
        l2_strengths = np.take(_L2_STRENGTHS, np.sign(left) + np.sign(right))
        products = terms[:, left] * terms[:, right]
        weights[left, right] = fit_logistic_regression(
            products, is_correct, l2_strength=l2_strengths, offsets=features[:, 0]
        )
        return model

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the probability of each row of `features`."""
        terms = self._build_terms(features)
        return compute_sigmoid(features[:, 0] + np.einsum("ij,ij->i", terms @ self.weights, terms))

    def _build_terms(self, features: np.ndarray) -> np.ndarray:
        centered = features.clip(self.minimums, self.maximums) - self.means
        return np.column_stack([np.ones(len(features)), centered])


def _clip_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)


def _compute_logits(probabilities: np.ndarray) -> np.ndarray:
    clipped = _clip_probabilities(probabilities)
    return np.log(clipped / (1 - clipped))
