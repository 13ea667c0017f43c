"""Macro-averaged classification metrics, which weight every class equally."""

import numpy as np


def compute_macro_scores(labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return precision, recall and F1, averaged over the classes that occur as a label or a prediction.

    As in scikit-learn, 0 / 0 counts as 0.

    Args:
        labels: The true class of each row: an index from 0, or -1 for no class.
        predictions: The predicted class of each row, likewise.
        weights: The weight of each row.
    """
    bin_count = max(labels.max(), predictions.max()) + 2
    label_totals = np.bincount(labels + 1, weights, bin_count)[1:]
    prediction_totals = np.bincount(predictions + 1, weights, bin_count)[1:]
    true_positives = np.bincount(labels + 1, weights * (labels == predictions), bin_count)[1:]
    mean_totals = (prediction_totals + label_totals) / 2
    denominators = np.array([prediction_totals, label_totals, mean_totals])
    scores = np.divide(true_positives, denominators, out=np.zeros(denominators.shape), where=denominators > 0)
    return scores.sum(axis=1) / max(np.count_nonzero(mean_totals), 1)
