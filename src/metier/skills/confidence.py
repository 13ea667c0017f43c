"""From the features of candidates to the probability that a passage states each."""

import numpy as np

from metier.numeric.linear_model import compute_sigmoid
from metier.skills.matching import Candidates, Features

# A logistic regression, fitted to the validation sentences of `skill_extraction` and to model-labelled
# matches in postings. The intercept is that of the former, which people labelled.
WEIGHTS = Features(
    passage_cosine=2.34,
    span_cosine=2.32,
    coverage=0.80,
    worst_similarity=0.52,
    is_exact=0.10,
    clause_fraction=0.15,
    gap=-0.25,
    label_weight=1.01,
    is_alternative=-0.44,
    is_phrase=-0.26,
    is_reordered=-0.35,
    is_alone=0.59,
    is_leading=0.32,
    is_fragment=-2.53,
    is_single_word=-0.41,
    is_name=0.40,
    is_misnamed=-3.77,
    is_common=0.49,
    is_broad=1.00,
    occupation_count=0.16,
)
INTERCEPT = -7.38
COMPETITION_WEIGHT = -1.39
# Applies to `ContextModel.compute_mismatches`, except for a skill that is alone in its passage.
MISMATCH_WEIGHT = -2.22


def compute_logits(candidates: Candidates) -> np.ndarray:
    """Return each candidate's logit without the term of its text's context, and -inf for no candidate."""
    logits = np.full(candidates.skills.shape, INTERCEPT)
    for weight, values in zip(WEIGHTS, candidates.features, strict=True):
        logits += weight * values
    logits = np.where(candidates.skills >= 0, logits, -np.inf)
    return logits + COMPETITION_WEIGHT * compute_competition(logits, candidates.evidence)


def compute_competition(logits: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Return how much better candidates explain each candidate's evidence. Words mostly state one skill.

    The result is log(1 + the sum, over better candidates, of their probability times the fraction of the
    evidence that they share).

    Args:
        logits: Array of shape (passage_count, candidate_count).
        evidence: Boolean array of shape (passage_count, candidate_count, word_count).
    """
    words = evidence.astype(np.float32)
    shared_fractions = words @ words.transpose(0, 2, 1) / words.sum(axis=2, keepdims=True).clip(1)
    is_better = logits[:, None, :] > logits[:, :, None]
    return np.log1p(np.einsum("pij,pj->pi", shared_fractions * is_better, compute_sigmoid(logits)))
