"""Label shift correction: adjusting a model's prior to the occupation distribution of unlabelled jobs."""

import math
from dataclasses import replace

import numpy as np

from metier.coding.coder import Coder
from metier.coding.embeddings import get_embedder, with_scorer
from metier.matching.index import get_occupation_titles
from metier.text.jobs import Jobs
from metier.training.duplicates import NearDuplicates
from metier.training.soft_labels import predict_soft_labels

_MAX_JOB_COUNT = 100_000
# With more iterations, the model's own errors concentrate the estimate on a few occupations.
_ITERATION_COUNT = 3
# A count within this many standard errors of its expectation is not evidence of a shift.
_STANDARD_ERROR_COUNT = 2
# From an estimated training prior, the full adjustment helps some data sets and harms others.
_DISTILLED_STRENGTH = 0.3
_DISTILLED_PSEUDOCOUNT = 0.1


def adjust_prior(coder: Coder, unlabelled: Jobs, prior_counts: np.ndarray, strength: float = 1.0) -> Coder:
    """Re-estimate the prior by expectation-maximisation (Saerens et al., 2002), with soft thresholding.

    Args:
        coder: A coder with a static or transformer model.
        unlabelled: Jobs from the target distribution. Copies of an advert have a total weight of 1.
        prior_counts: The training count of each occupation, of shape (occupation_count,).
        strength: Fraction of the estimated log ratio that is added to the bias.

    Returns:
        A new coder.
    """
    stride = math.ceil(len(unlabelled) / _MAX_JOB_COUNT)
    jobs = unlabelled.take(list(range(0, len(unlabelled), stride)))
    probabilities = predict_soft_labels(coder, jobs)
    has_prediction = np.diff(probabilities.indptr) > 0
    weights = NearDuplicates.from_jobs(jobs).compute_dedup_weights() * has_prediction
    expected_counts = prior_counts * weights.sum() / prior_counts.sum()
    # Poisson variance of both samples. Add-one smoothing stabilises the ratios of rare occupations.
    variances = (expected_counts + 1) * (1 + weights.sum() / prior_counts.sum())
    tolerances = _STANDARD_ERROR_COUNT * np.sqrt(variances)
    ratios = np.ones(len(prior_counts))
    for _ in range(_ITERATION_COUNT):
        counts = ratios * (weights / np.maximum(probabilities @ ratios, 1e-30) @ probabilities)
        thresholded_counts = expected_counts.clip(counts - tolerances, counts + tolerances)
        ratios = (thresholded_counts + 1) / (expected_counts + 1)

    scorer = get_embedder(coder)
    bias = scorer.bias + strength * coder.model.calibration.temperature * np.log(ratios)
    card_entries = {"prior": f"Adjusted to {np.count_nonzero(weights):,} unlabelled jobs"}
    return with_scorer(coder, replace(scorer, bias=bias.astype(np.float32)), card_entries)


def adjust_distilled_prior(coder: Coder, unlabelled: Jobs) -> Coder:
    """Apply `adjust_prior` to a distilled model, whose prior is estimated on the taxonomy's titles."""
    titles = Jobs(get_occupation_titles(coder.taxonomy)["text"].to_list())
    prior_counts = predict_soft_labels(coder, titles).sum(axis=0) + _DISTILLED_PSEUDOCOUNT
    return adjust_prior(coder, unlabelled, prior_counts, _DISTILLED_STRENGTH)
