"""Conditional logit models over named features, and each method's fitted weights for them.

`benchmarks/align.py --parts fit` fits the weights and writes `settings.json`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import softmax

from metier.numeric.linear_model import fit_conditional_logit

CONFIG_PATH = Path(__file__).with_name("settings.json")

# Each array has shape (case_count, option_count). The names are keys of `settings.json`.
type Features = Mapping[str, np.ndarray]
type FeatureWeights = Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class MethodConfig:
    """The fitted parameters of an alignment method.

    Attributes:
        similarity_weights: For the features whose sum is a pair's score.
        feedback_weights: For the features that verdicts on similar sources add to it.
        confidence_weights: For the probability that a pair is a match.
        no_match_weights: For the probability that a source has no match.
        relation_weights: For a pair's relation.
        f1_threshold: The confidence that gives the best F1.
        sure_threshold: The confidence from which first proposals have a precision of 90%.
    """

    similarity_weights: FeatureWeights
    feedback_weights: FeatureWeights
    confidence_weights: FeatureWeights
    no_match_weights: FeatureWeights
    relation_weights: FeatureWeights
    f1_threshold: float
    sure_threshold: float

    @classmethod
    def load(cls, name: str) -> MethodConfig:
        """Return the entry `name` of `settings.json`. Missing keys come from the entry "default"."""
        entries = json.loads(CONFIG_PATH.read_text(encoding="utf-8"))
        entry = entries["default"] | entries.get(name, {})
        return cls(
            similarity_weights=entry["evidence"],
            feedback_weights=entry["precedents"],
            confidence_weights=entry["confidence"],
            no_match_weights=entry["no_match"],
            relation_weights=entry["relation"],
            f1_threshold=entry["threshold"],
            sure_threshold=entry["sure"],
        )


def build_binary_features(values: Mapping[str, np.ndarray]) -> Features:
    """Return logistic regression features: a constant and `values`, each of shape (case_count,).

    Option 0 is the positive class.
    """
    constant = np.ones_like(next(iter(values.values())))
    return {name: np.outer(column, [1, 0]) for name, column in {"constant": constant, **values}.items()}


def predict_probabilities(features: Features, weights: FeatureWeights) -> np.ndarray:
    """Return shape (case_count, option_count): the softmax of the sum of `features` times `weights`."""
    return softmax(sum(weights[name] * values for name, values in features.items()), axis=1)


def fit_weights(
    features: Features,
    is_correct: np.ndarray,
    prior_mean: FeatureWeights,
    *,
    l2_strength: float,
    case_weights: np.ndarray | float = 1.0,
    offsets: np.ndarray | float = 0.0,
) -> dict[str, float]:
    """Return the weights that maximise the probability of choosing a correct option in each case.

    Args:
        features: The features by name.
        is_correct: Boolean array of shape (case_count, option_count).
        prior_mean: The weights that the prior pulls towards. A missing one is 0.
        l2_strength: Precision of the prior. Features are standardised, so it is about a number of cases.
        case_weights: Weight of each case in the log likelihood.
        offsets: Fixed term of the logits.
    """
    values = np.stack([np.broadcast_to(array, is_correct.shape) for array in features.values()], axis=-1)
    values = values.astype(float)
    values -= values.mean(axis=1, keepdims=True)
    scales = values.std(axis=(0, 1)) + 1e-9
    values /= scales
    scaled_weights = fit_conditional_logit(
        values,
        is_correct,
        l2_strength=l2_strength,
        prior_mean=np.array([prior_mean.get(name, 0.0) for name in features]) * scales,
        offsets=offsets,
        case_weights=case_weights,
    )
    return dict(zip(features, (scaled_weights / scales).tolist(), strict=True))
