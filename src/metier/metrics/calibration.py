"""Temperature scaling with a maximum confidence for each level, and its fit to labelled rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metier.metrics.intervals import compute_effective_size
from metier.numeric.splits import assign_folds

FOLD_COUNT = 5
_DEFAULT_TOP_CEILING = 0.97
_DEFAULT_BOTTOM_CEILING = 0.9
_MIN_CEILING = 0.01
# The grid spans three doublings in each direction, in steps of 7%.
_STEPS_PER_DOUBLING = 10
_STEPS_PER_SIDE = 3 * _STEPS_PER_DOUBLING
# The prior's ceilings have the weight of this many rows of confidence 1.
_PRIOR_ROW_COUNT = 10
# Penalty, in summed squared error, for halving or doubling the prior's temperature.
_TEMPERATURE_PENALTY = 0.5
# Total weight of the other levels in the loss, where the requested level has 1.
_OTHER_LEVELS_WEIGHT = 0.25
_UNLABELLED_LEVEL_WEIGHT = 1e-6


@dataclass(frozen=True)
class Calibration:
    """confidence = ceilings[level] * input quality * softmax(logits / temperature).

    Attributes:
        temperature: The divisor of the logits.
        ceilings: The maximum confidence at each level, from the top. They are non-increasing, so that a
            group is never less probable than its members.
        labelled_rows: Number of rows that the calibration was fitted on.
    """

    temperature: float
    ceilings: tuple[float, ...]
    labelled_rows: int = 0

    @classmethod
    def create_default(cls, level_count: int) -> Calibration:
        """Return the calibration of a scorer that was never fitted to labelled rows."""
        ceilings = np.linspace(_DEFAULT_BOTTOM_CEILING, _DEFAULT_TOP_CEILING, level_count)[::-1]
        return cls(1.0, tuple(ceilings.round(3).tolist()))


class TemperatureGrid(NamedTuple):
    """Each row's top prediction at every candidate temperature and level.

    Attributes:
        temperatures: Shape (temperature_count,).
        confidences: Shape (temperature_count, level_count, row_count), before the ceilings apply.
        is_correct: The same shape.
        weights: Shape (level_count, row_count), and 0 where a row cannot be scored.
    """

    temperatures: np.ndarray
    confidences: np.ndarray
    is_correct: np.ndarray
    weights: np.ndarray


def list_temperatures(center: float) -> np.ndarray:
    """Return geometrically spaced temperatures from `center` / 8 to `center` * 8."""
    return center * 2 ** (np.arange(-_STEPS_PER_SIDE, _STEPS_PER_SIDE + 1) / _STEPS_PER_DOUBLING)


def fit_calibration(grid: TemperatureGrid, level: int, prior: Calibration) -> Calibration:
    """Return the calibration with the lowest regularised Brier score.

    For confidences p, outcomes y and weights w, a level's least-squares ceiling is sum(w p y) / sum(w p^2).

    Args:
        grid: The predictions.
        level: Index of the level that dominates the loss.
        prior: The calibration that the result is shrunk towards.
    """
    from scipy.optimize import isotonic_regression

    # Each level's weights are scaled to sum to its effective sample size.
    weights = np.array([row * (compute_effective_size(row) / (row.sum() or 1)) for row in grid.weights])
    has_labels = weights.any(axis=1)
    level_weights = np.full(len(weights), _OTHER_LEVELS_WEIGHT / max(len(weights) - 1, 1))
    level_weights[level] = 1
    # Laplace's rule of succession: no finite sample justifies a confidence of 1.
    max_ceiling = 1 - 1 / (weights.sum(axis=1).max() + _PRIOR_ROW_COUNT + 2)
    prior_ceilings = np.array(prior.ceilings)
    candidates = []
    for temperature, confidences, is_correct in zip(
        grid.temperatures, grid.confidences, grid.is_correct, strict=True
    ):
        numerators = (weights * confidences * is_correct).sum(axis=1) + _PRIOR_ROW_COUNT * prior_ceilings
        precisions = (weights * confidences**2).sum(axis=1) + _PRIOR_ROW_COUNT
        # Levels without labelled rows get negligible weight in the isotonic regression.
        isotonic_weights = level_weights * np.where(has_labels, precisions, _UNLABELLED_LEVEL_WEIGHT)
        ceilings = isotonic_regression(numerators / precisions, weights=isotonic_weights, increasing=False).x
        ceilings = ceilings.clip(_MIN_CEILING, max_ceiling)
        # An error costs 1 more, for the true class. Otherwise an error of confidence 0 would be free.
        row_losses = (ceilings[:, None] * confidences - is_correct) ** 2 + ~is_correct
        level_losses = (weights * row_losses).sum(axis=1)
        level_losses += _PRIOR_ROW_COUNT * (ceilings - prior_ceilings) ** 2 * has_labels
        penalty = _TEMPERATURE_PENALTY * np.log2(temperature / prior.temperature) ** 2
        loss = level_weights @ level_losses + penalty
        candidates.append((loss, float(temperature), tuple(ceilings.round(4).tolist())))
    _, best_temperature, best_ceilings = min(candidates)
    return Calibration(best_temperature, best_ceilings, int(weights.any(axis=0).sum()))


def apply_calibration(
    grid: TemperatureGrid, level: int, calibration: Calibration
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's confidence and correctness at `level`. The temperature must be one of `grid`'s."""
    index = np.abs(grid.temperatures - calibration.temperature).argmin()
    return grid.confidences[index, level] * calibration.ceilings[level], grid.is_correct[index, level]


def predict_out_of_fold(
    grid: TemperatureGrid, level: int, prior: Calibration
) -> tuple[np.ndarray, np.ndarray]:
    """Return `apply_calibration`, with each row under a calibration that was fitted on the other folds."""
    row_count = grid.weights.shape[1]
    folds = assign_folds(row_count, FOLD_COUNT)
    confidences = np.zeros(row_count)
    is_correct = np.zeros(row_count, bool)
    for fold in range(FOLD_COUNT):
        is_held_out = folds == fold
        calibration = fit_calibration(grid._replace(weights=grid.weights * ~is_held_out), level, prior)
        fold_confidences, fold_is_correct = apply_calibration(grid, level, calibration)
        confidences[is_held_out] = fold_confidences[is_held_out]
        is_correct[is_held_out] = fold_is_correct[is_held_out]
    return confidences, is_correct
