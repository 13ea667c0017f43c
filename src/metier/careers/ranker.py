"""Link prediction for related occupations: a one-layer network over path and similarity features.

It is trained by hiding each fold of the known pairs in turn, and predicting it from the other folds.
The network is written in NumPy because a first query trains it in the base install, without PyTorch.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from metier.careers.ranks import normalize_row_sums
from metier.careers.similarity import combine_similarities, compute_cosines, compute_z_scores

_FOLD_COUNT = 8
_CANDIDATE_COUNT = 96
_RANDOM_CANDIDATE_COUNT = 16
# Added to the priority of a candidate that must be selected.
_FORCED_PRIORITY = 100
_MAX_PROFILE_SIMILARITY = 8
_HIDDEN_SIZE = 64
_INITIAL_WEIGHT_DEVIATION = 0.08
_EPOCH_COUNT = 5
_MIN_STEP_COUNT = 100
_WARMUP_STEP_COUNT = 50
_BATCH_SIZE = 32
_LEARNING_RATE = 0.006
_WEIGHT_DECAY = 0.5
# 1 - beta1 and 1 - beta2 of AdamW.
_FIRST_MOMENT_RATE = 0.1
_SECOND_MOMENT_RATE = 0.01


class CandidateLists(NamedTuple):
    """Training lists, each with the candidate targets of one source.

    Attributes:
        features: Array of shape (list_count, candidate_count, feature_count).
        is_positive: Whether a candidate is a hidden related pair. Shape (list_count, candidate_count).
    """

    features: np.ndarray
    is_positive: np.ndarray


def predict_links(related: np.ndarray, similarities: Mapping[str, np.ndarray], seed: int) -> np.ndarray:
    """Train the ranker, and return the (source, target) logits that a pair is missing from `related`.

    Args:
        related: Boolean (source, target) matrix of the known pairs.
        similarities: The result of `compute_similarities`.
        seed: Seed of the folds, candidates, initial weights and batches.
    """
    rng = np.random.default_rng(seed)
    profile = combine_similarities(similarities)
    base_features = [profile, *similarities.values()]
    profile_features = [
        *base_features,
        *(_compute_second_order_similarity(matrix) for matrix in similarities.values()),
        *(compute_z_scores(matrix, axis) for matrix in base_features for axis in (0, 1)),
    ]
    folds = rng.integers(_FOLD_COUNT, size=related.shape)
    fold_lists = [
        _build_candidate_lists(related, related & (folds == fold), profile, profile_features, rng)
        for fold in range(_FOLD_COUNT)
    ]
    features, is_positive = map(np.concatenate, zip(*fold_lists, strict=True))
    mean = features.mean(axis=(0, 1))
    deviation = features.std(axis=(0, 1)) + 1e-4
    lists = CandidateLists((features - mean) / deviation, is_positive)
    hidden_weights, hidden_bias, output_weights = fit_network(lists, rng)
    feature_matrices = [*profile_features, *_iter_path_features(related, profile)]
    logits = np.empty(related.shape, np.float32)
    for source in range(len(related)):
        inputs = (np.array([matrix[source] for matrix in feature_matrices]).T - mean) / deviation
        logits[source] = np.maximum(inputs @ hidden_weights + hidden_bias, 0) @ output_weights
    return logits


def count_common_neighbors(related: np.ndarray) -> np.ndarray:
    """Return, for each pair, the number of occupations that are related to both in either direction."""
    undirected = (related | related.T).astype(np.float32)
    return undirected @ undirected


def compute_gradients(parameters: list[np.ndarray], lists: CandidateLists) -> list[np.ndarray]:
    """Return the gradients of the mean over positives of -log softmax against their list's negatives.

    Args:
        parameters: The hidden weights, the hidden bias and the output weights.
        lists: A batch of lists.
    """
    hidden_weights, hidden_bias, output_weights = parameters
    inputs = lists.features.reshape(-1, len(hidden_weights))
    activations = np.maximum(inputs @ hidden_weights + hidden_bias, 0)
    logits = (activations @ output_weights).reshape(lists.is_positive.shape)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True)) + 1e-20
    negative_odds = (odds * ~lists.is_positive).sum(axis=1, keepdims=True)
    inverse_totals = lists.is_positive / (odds + negative_odds)
    logit_gradients = np.where(
        lists.is_positive, -negative_odds * inverse_totals, odds * inverse_totals.sum(axis=1, keepdims=True)
    )
    logit_gradients = logit_gradients.ravel() / max(int(lists.is_positive.sum()), 1)
    hidden_gradients = (activations > 0) * output_weights * logit_gradients[:, None]
    return [inputs.T @ hidden_gradients, hidden_gradients.sum(axis=0), logit_gradients @ activations]


def _iter_path_features(related: np.ndarray, profile: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (source, target) features: degrees, and short walks over related pairs and similar profiles."""
    adjacency = related.astype(np.float32)
    log_in_degree = np.log1p(adjacency.sum(axis=0))
    yield adjacency.T
    yield np.broadcast_to(log_in_degree, adjacency.shape)
    yield np.broadcast_to(log_in_degree[:, None], adjacency.shape)
    yield np.broadcast_to(np.log1p(adjacency.sum(axis=1)), adjacency.shape)
    yield np.sqrt(count_common_neighbors(related))
    # Row-stochastic transition matrices.
    forward = normalize_row_sums(adjacency)
    backward = normalize_row_sums(adjacency.T)
    undirected = normalize_row_sums(adjacency + adjacency.T)
    shared_targets = normalize_row_sums(_clear_diagonal(adjacency @ adjacency.T) ** 3)
    shared_sources = normalize_row_sums(_clear_diagonal(adjacency.T @ adjacency) ** 2)
    profile_weights = np.exp(2 * profile.clip(max=_MAX_PROFILE_SIMILARITY)) ** 0.5
    similar_profiles = normalize_row_sums(_clear_diagonal(profile_weights))
    two_steps = undirected @ undirected
    for walk_probabilities in (
        forward @ forward,
        forward @ backward,
        backward @ forward,
        two_steps,
        two_steps @ undirected,
        shared_targets @ forward,
        forward @ shared_sources,
        similar_profiles @ forward,
        forward @ similar_profiles,
    ):
        yield np.sqrt(walk_probabilities)
        yield np.sqrt(walk_probabilities.T)
    for neighbor_similarity in (forward @ profile, backward @ profile):
        yield neighbor_similarity
        yield neighbor_similarity.T
    # The pair's similarity, relative to the mean over each occupation's known targets.
    mean_similarity = (forward * profile).sum(axis=1)
    yield profile - mean_similarity[:, None]
    yield profile.T - mean_similarity


def _clear_diagonal(matrix: np.ndarray) -> np.ndarray:
    np.fill_diagonal(matrix, 0)
    return matrix


def _compute_second_order_similarity(matrix: np.ndarray) -> np.ndarray:
    """Return the correlation of two occupations' similarities to the others."""
    off_diagonal = matrix * ~np.eye(len(matrix), dtype=bool)
    return compute_cosines(off_diagonal - off_diagonal.mean(axis=1, keepdims=True))


def _build_candidate_lists(
    related: np.ndarray,
    hidden: np.ndarray,
    profile: np.ndarray,
    profile_features: list[np.ndarray],
    rng: np.random.Generator,
) -> CandidateLists:
    """Select each source's likeliest and some random targets, and keep the lists with a `hidden` pair."""
    visible = related & ~hidden
    is_excluded = visible | np.eye(len(visible), dtype=bool)
    is_sampled = rng.random(visible.shape) < _RANDOM_CANDIDATE_COUNT / len(visible)
    is_forced = is_sampled | visible.T
    priority = profile + np.sqrt(count_common_neighbors(visible)) + _FORCED_PRIORITY * is_forced
    candidate_count = min(_CANDIDATE_COUNT, int((~is_excluded).sum(axis=1).min()) or 1)
    # Not `select_top_k`: the candidates need no order, and its tie-breaking would change trained models.
    targets = np.argpartition(np.where(is_excluded, np.inf, -priority), candidate_count - 1)
    targets = targets[:, :candidate_count]
    sources = np.flatnonzero(np.take_along_axis(hidden, targets, 1).any(axis=1))
    pair_indices = (sources[:, None], targets[sources])
    columns = [matrix[pair_indices] for matrix in (*profile_features, *_iter_path_features(visible, profile))]
    return CandidateLists(np.stack(columns, axis=-1, dtype=np.float32), hidden[pair_indices])


def fit_network(lists: CandidateLists, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the parameters after AdamW with a linear warm-up and decay, and no bias correction."""
    list_count, _, feature_count = lists.features.shape
    shapes = [(feature_count, _HIDDEN_SIZE), (_HIDDEN_SIZE,), (_HIDDEN_SIZE,)]
    parameters = [rng.normal(0, _INITIAL_WEIGHT_DEVIATION, shape).astype(np.float32) for shape in shapes]
    first_moments = [np.zeros_like(parameter) for parameter in parameters]
    second_moments = [np.zeros_like(parameter) for parameter in parameters]
    step_count = max(_EPOCH_COUNT * list_count // _BATCH_SIZE, _MIN_STEP_COUNT)
    for step in range(step_count):
        batch = rng.integers(list_count, size=_BATCH_SIZE)
        learning_rate = _LEARNING_RATE * min(1 - step / step_count, (step + 1) / _WARMUP_STEP_COUNT)
        gradients = compute_gradients(
            parameters, CandidateLists(lists.features[batch], lists.is_positive[batch])
        )
        for parameter, gradient, first_moment, second_moment in zip(
            parameters, gradients, first_moments, second_moments, strict=True
        ):
            first_moment += _FIRST_MOMENT_RATE * (gradient - first_moment)
            second_moment += _SECOND_MOMENT_RATE * (gradient**2 - second_moment)
            update = first_moment / (np.sqrt(second_moment) + 1e-8) + _WEIGHT_DECAY * parameter
            parameter -= learning_rate * update
    return parameters
