"""The update of a model's linear output layer that fits corrected rows and stays close to the base model."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import softmax

# Chosen on validation rows. The loss is a sum over rows, so more corrections outweigh both penalties.
_L2_STRENGTH = 0.03
_REPLAY_WEIGHT = 0.7
# The constant input that carries the bias. Below 1, it penalises the bias more than the weights.
_BIAS_INPUT = 0.3
_MAX_ITERATIONS = 25
_MIN_PROBABILITY = 1e-30
# The odds of an occupation change by a factor of at most exp(this), which float32 can hold.
_MAX_LOGIT_CHANGE = 60
_BLOCK_ROW_COUNT = 1024


class Head(NamedTuple):
    """logits = vectors @ weights.T + bias, with a row of `weights` for each occupation."""

    weights: np.ndarray
    bias: np.ndarray


def fit_head(
    base: Head,
    vectors: np.ndarray,
    accepts: sparse.csr_array,
    row_weights: np.ndarray,
    replay_vectors: np.ndarray,
    offsets: np.ndarray | None = None,
) -> Head:
    """Return the head that minimises, by L-BFGS from `base`:

        sum(row_weights * -log P(label)) + _REPLAY_WEIGHT * sum(KL(base || head) over replay_vectors)
        + _L2_STRENGTH / 2 * |head - base|^2

    Only the occupations that a label accepts, or that `base` predicts for a row, are updated. The others
    act as one class in the softmax, so the cost of a step does not depend on the size of the taxonomy.

    Args:
        base: The head to start from, at a temperature of 1.
        vectors: The corrected rows, of shape (row_count, dimension).
        accepts: Boolean matrix of shape (row_count, occupation_count): the occupations of each row's label.
        row_weights: Shape (row_count,).
        replay_vectors: Shape (replay_count, dimension): jobs on which to keep the probabilities of `base`.
        offsets: Shape (row_count, occupation_count): fixed terms of the corrected rows' logits, if any.
    """
    row_count = len(vectors)
    predictions = [logits.argmax(axis=1) for logits in _iter_logits(base, vectors, offsets)]
    occupations = np.union1d(accepts.indices, np.concatenate(predictions))
    all_vectors = np.vstack([vectors, replay_vectors])
    base_logits = chain(_iter_logits(base, vectors, offsets), _iter_logits(base, replay_vectors))
    base_probabilities, other_mass = _compute_probabilities(base_logits, occupations)
    inputs = np.column_stack([all_vectors, np.full(len(all_vectors), _BIAS_INPUT)]).astype(np.float32)
    loss_weights = np.append(row_weights, np.full(len(replay_vectors), _REPLAY_WEIGHT)).astype(np.float32)
    weighted_inputs = inputs * loss_weights[:, None]
    label_rows, label_columns = accepts[:, occupations].nonzero()
    # The replay rows' targets are constant, so their term of the loss is linear in the update.
    replay_targets = (weighted_inputs[row_count:].T @ base_probabilities[row_count:]).ravel()

    def compute_loss(update: np.ndarray) -> tuple[float, np.ndarray]:
        odds = inputs @ update.reshape(-1, len(occupations)).astype(np.float32)
        np.exp(odds.clip(-_MAX_LOGIT_CHANGE, _MAX_LOGIT_CHANGE, out=odds), out=odds)
        odds *= base_probabilities
        totals = odds.sum(axis=1) + other_mass
        label_odds = odds[label_rows, label_columns].astype(np.float64) + _MIN_PROBABILITY**2
        label_totals = np.bincount(label_rows, label_odds, row_count)
        loss = loss_weights @ np.log(totals, dtype=np.float64) - row_weights @ np.log(label_totals)
        loss += _L2_STRENGTH / 2 * (update @ update) - replay_targets @ update
        residuals = np.divide(odds, totals[:, None], out=odds)
        residuals[label_rows, label_columns] -= label_odds / label_totals[label_rows]
        gradient = (weighted_inputs.T @ residuals).ravel() - replay_targets + _L2_STRENGTH * update
        return float(loss), gradient

    start = np.zeros(inputs.shape[1] * len(occupations))
    result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _MAX_ITERATIONS})
    update = result.x.reshape(-1, len(occupations))
    head = Head(base.weights.copy(), base.bias.copy())
    head.weights[occupations] += update[:-1].T
    head.bias[occupations] += _BIAS_INPUT * update[-1]
    return head


def _compute_probabilities(
    logit_blocks: Iterable[np.ndarray], occupations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's probabilities of `occupations`, and the total probability of all others."""
    selected_blocks = []
    other_blocks = []
    for logits in logit_blocks:
        probabilities = softmax(logits.astype(np.float32), axis=1)
        selected_blocks.append(np.maximum(probabilities.take(occupations, axis=1), _MIN_PROBABILITY))
        probabilities[:, occupations] = 0
        other_blocks.append(probabilities.sum(axis=1))
    return np.vstack(selected_blocks), np.concatenate(other_blocks)


def _iter_logits(head: Head, vectors: np.ndarray, offsets: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Yield the logits of consecutive blocks of rows."""
    for start in range(0, len(vectors), _BLOCK_ROW_COUNT):
        rows = slice(start, start + _BLOCK_ROW_COUNT)
        yield vectors[rows] @ head.weights.T + head.bias + (0 if offsets is None else offsets[rows])
