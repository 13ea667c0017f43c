"""The protocol that every source of scores implements, and the output layer of trained models."""

from typing import NamedTuple, Protocol

import numpy as np

from metier.numeric.fixed_point import FIXED_POINT_SCALE, to_fixed_point
from metier.text.jobs import Jobs

# NumPy copies a broadcast operand if its rows are shorter than the ufunc buffer, which doubles the time.
_MIN_BUFFER_SIZE = 16


class Scores(NamedTuple):
    """A scorer's output.

    Attributes:
        logits: Shape (job_count, occupation_count).
        input_quality: Shape (job_count,): from 0 for unreadable text to 1. It multiplies every confidence.
    """

    logits: np.ndarray
    input_quality: np.ndarray


class Encoding(NamedTuple):
    """Jobs as a linear head reads them: logits = head(vectors) + offsets.

    Attributes:
        vectors: Shape (job_count, dimension).
        input_quality: As in `Scores`.
        offsets: Shape (job_count, occupation_count), or None for 0.
    """

    vectors: np.ndarray
    input_quality: np.ndarray
    offsets: np.ndarray | None = None


class Scorer(Protocol):
    """A thread-safe source of scores. A job's scores never depend on the other jobs of its batch."""

    def score(self, jobs: Jobs) -> Scores:
        """Return the scores of one chunk of `jobs`."""


class LinearHead:
    """Computes `vectors @ weights.T + bias` in fixed point, so that no row depends on its batch."""

    def __init__(self, weights: np.ndarray, bias: np.ndarray, max_input_norm: float = 1.0) -> None:
        """Round the weights.

        Args:
            weights: Shape (occupation_count, dimension).
            bias: Shape (occupation_count,).
            max_input_norm: An upper bound on the norm of every input vector.
        """
        max_weight_norm = np.linalg.norm(weights, axis=1).max()
        self._weights = to_fixed_point(weights / max_weight_norm)
        self._bias = bias[:, None]
        self._max_input_norm = np.float32(max_input_norm)
        self._scale = np.float32(max_weight_norm * self._max_input_norm / FIXED_POINT_SCALE**2)

    def compute_logits(self, vectors: np.ndarray) -> np.ndarray:
        """Return logits of shape (job_count, occupation_count), column-major as coding needs them."""
        logits = self._weights @ to_fixed_point(vectors / self._max_input_norm).T
        logits *= self._scale
        with np.errstate():  # This restores the buffer size.
            np.setbufsize(_MIN_BUFFER_SIZE)
            logits += self._bias
        return logits.T
