"""Fitting a transition model to observed moves."""

import numpy as np
from scipy.special import softmax

from metier.careers.ranks import normalize_row_sums
from metier.careers.transition_model import TransitionModel
from metier.careers.transitions import ObservedTransitions
from metier.numeric.linear_model import fit_conditional_logit

_SIMILARITY_SCALE = 3.0
# Added to observed fractions before the logarithm.
_FRACTION_SMOOTHING = 2e-4
# The prior's mean is the unfitted model, which dominates if there are few origins.
_L2_STRENGTH = 1.0
# The fitted model's weight is this times a source's relative proximity to the origins, up to the maximum.
_PROXIMITY_SCALE = 1.5
_MAX_FITTED_WEIGHT = 0.9
# An origin's own moves get weight 0.5 at this number of destinations.
_HALF_WEIGHT_DESTINATION_COUNT = 20
_MASKED_LOGIT = -1e9


def fit_logit_offsets(
    model: TransitionModel, observed: ObservedTransitions, origins: np.ndarray
) -> np.ndarray:
    """Return the float16 (source, target) offsets that adjust the logits of `model` to observed moves.

    A conditional logit over the survey's destination codes is interpolated with `model`, and the result
    with each origin's own observed fractions.

    Args:
        model: A model without offsets.
        observed: The moves.
        origins: The indices in `observed.codes` of the origins to fit to.
    """
    summation = observed.build_summation_matrix(model.family_sizes)
    # Shape (occupation_count, code_count), like the other matrices below.
    expected = model.probabilities @ summation + 1e-9
    origin_fractions = observed.fractions[origins]
    origin_members = observed.averaging_matrix[origins]
    is_own_code = observed.membership.T > 0
    fractions = origin_members.T @ origin_fractions * ~is_own_code
    is_observed = fractions.any(axis=1)

    features = np.stack(
        [
            np.log(expected),
            np.broadcast_to(np.log(model.employment @ summation), expected.shape),
            *_compute_destination_features(model, origin_members, origin_fractions),
        ],
        axis=-1,
    )
    mask = np.where(is_own_code, _MASKED_LOGIT, 0.0)
    weights = fit_conditional_logit(
        features[is_observed],
        fractions[is_observed],
        l2_strength=_L2_STRENGTH,
        prior_mean=np.eye(features.shape[-1])[0],
        offsets=mask[is_observed],
    )
    fitted = softmax(features @ weights + mask, axis=1)
    unfitted = normalize_row_sums(expected * ~is_own_code)

    # Moves generalise only to occupations that are similar to the observed origins.
    proximity = model.similarity_probabilities @ (origin_members.any(axis=0) / model.family_sizes)
    fitted_weight = _PROXIMITY_SCALE * proximity / max(proximity[is_observed].mean(), 1e-9)
    fitted_weight = np.minimum(fitted_weight, _MAX_FITTED_WEIGHT)[:, None]
    probabilities = fitted_weight * fitted + (1 - fitted_weight) * unfitted

    destination_counts = (fractions > 0).sum(axis=1, keepdims=True)
    observed_weight = destination_counts / (destination_counts + _HALF_WEIGHT_DESTINATION_COUNT)
    probabilities = (1 - observed_weight) * probabilities + observed_weight * normalize_row_sums(fractions)
    ratios = np.where(is_own_code, 1, probabilities / unfitted.clip(min=1e-12))
    return (np.log(ratios + 1e-9) @ normalize_row_sums(is_own_code).T).astype(np.float16)


def _compute_destination_features(
    model: TransitionModel, origin_members: np.ndarray, origin_fractions: np.ndarray
) -> list[np.ndarray]:
    """Return the log fractions of moves to each code: over all origins, and weighted by their similarity.

    An occupation's own origin is left out, so that the fitted weights apply to unobserved origins.
    """
    is_other_origin = origin_members.T == 0
    relative_logits = model.similarity_logits - model.similarity_logits.max()
    similarity = np.exp(_SIMILARITY_SCALE * relative_logits @ origin_members.T, dtype=float)
    return [
        np.log(normalize_row_sums(weights, min_sum=1e-300) @ origin_fractions + _FRACTION_SMOOTHING)
        for weights in (is_other_origin, similarity * is_other_origin)
    ]
