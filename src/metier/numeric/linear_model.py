"""Logit models with offsets and a Gaussian prior on the weights, which scikit-learn does not offer.

Logistic regression takes Newton steps in NumPy, because importing SciPy's optimiser adds 0.25 s to a command.
"""

import numpy as np

_MAX_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 1e-4


def fit_logistic_regression(
    features: np.ndarray,
    is_positive: np.ndarray,
    *,
    l2_strength: float | np.ndarray,
    prior_mean: np.ndarray | None = None,
    offsets: float | np.ndarray = 0.0,
    row_weights: float | np.ndarray = 1.0,
) -> np.ndarray:
    """Return the weights w of P(positive) = sigmoid(features @ w + offsets).

    Args:
        features: Array of shape (row_count, feature_count).
        is_positive: Boolean array of shape (row_count,).
        l2_strength: Precision of the prior: one value, or one per feature.
        prior_mean: Weights that the prior pulls towards; zeros by default.
        offsets: Fixed term of each row's logit.
        row_weights: Weight of each row in the log likelihood.
    """
    weights = np.zeros(features.shape[1]) if prior_mean is None else prior_mean.astype(np.float64)
    mean = weights.copy()
    precision = np.broadcast_to(l2_strength, mean.shape)

    def compute_loss(weights: np.ndarray) -> float:
        logits = offsets + features @ weights
        log_losses = row_weights * np.logaddexp(0, np.where(is_positive, -logits, logits))
        return float(log_losses.sum() + precision @ (weights - mean) ** 2 / 2)

    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = compute_sigmoid(offsets + features @ weights)
        gradient = features.T @ (row_weights * (probabilities - is_positive)) + precision * (weights - mean)
        scaled = features * np.sqrt(row_weights * probabilities * (1 - probabilities))[:, None]
        step = np.linalg.solve(scaled.T @ scaled + np.diag(precision), gradient)
        if step @ gradient < _NEWTON_TOLERANCE:
            break
        loss = compute_loss(weights)
        while compute_loss(weights - step) > loss:
            step /= 2
        weights -= step
    return weights


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + exp(-logits)), without overflow."""
    return (1 + np.tanh(logits / 2)) / 2


def fit_conditional_logit(
    features: np.ndarray,
    targets: np.ndarray,
    *,
    l2_strength: float,
    prior_mean: np.ndarray,
    offsets: float | np.ndarray = 0.0,
    case_weights: float | np.ndarray = 1.0,
) -> np.ndarray:
    """Return the weights w of P(option | case) = softmax(features @ w + offsets).

    Args:
        features: Array of shape (case_count, option_count, feature_count).
        targets: Array of shape (case_count, option_count). A boolean array marks acceptable options, whose
            summed probability is maximised. A float array counts how often each option was chosen.
        l2_strength: Precision of the prior.
        prior_mean: Weights that the prior pulls towards, of shape (feature_count,).
        offsets: Fixed term of the logits, broadcast to (case_count, option_count).
        case_weights: Weight of each case in the log likelihood.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    case_weights = np.broadcast_to(case_weights, len(targets))

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(features @ weights + offsets, axis=1)
        probabilities = np.exp(log_probabilities)
        if targets.dtype == bool:
            accepted = (probabilities * targets).sum(axis=1) + 1e-30
            likelihoods = np.log(accepted)
            residuals = probabilities - probabilities * targets / accepted[:, None]
        else:
            likelihoods = (targets * log_probabilities).sum(axis=1)
            residuals = probabilities * targets.sum(axis=1, keepdims=True) - targets
        deviation = weights - prior_mean
        loss = l2_strength * deviation @ deviation / 2 - case_weights @ likelihoods
        gradient = np.tensordot(case_weights[:, None] * residuals, features, 2) + l2_strength * deviation
        return loss, gradient

    return minimize(compute_loss, prior_mean, jac=True, method="L-BFGS-B").x
