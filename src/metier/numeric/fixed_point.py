"""Dot products whose results are bit-identical for every batch size.

BLAS sums in an order that depends on the matrices' shapes. Sums of integers below 2**24 are exact in
float32, so the order does not matter once the vectors are rounded to integers.
"""

import numpy as np

# The dot product of two rounded unit vectors is at most about the square of this, which is below 2**24.
FIXED_POINT_SCALE = 4000


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return the rows of a 2-D array scaled to unit L2 norm. A row of zeros stays zero."""
    norms = np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
    return vectors / np.maximum(norms, 1e-12)


def to_fixed_point(vectors: np.ndarray) -> np.ndarray:
    """Return round(vectors * FIXED_POINT_SCALE) as float32. Each vector's norm must be at most 1."""
    return np.rint(vectors * np.float32(FIXED_POINT_SCALE)).astype(np.float32, copy=False)
