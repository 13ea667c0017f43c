"""Weighted sums of embedding rows, and their sparse Adagrad update, without a table-sized gradient."""

import numpy as np
from scipy import sparse

from metier.numeric.compilation import compile_kernel

# The indptr, indices and data of a CSR matrix.
Csr = tuple[np.ndarray, np.ndarray, np.ndarray]

# Knuth's MMIX linear congruential generator.
_LCG_MULTIPLIER = np.uint64(6364136223846793005)
_LCG_INCREMENT = np.uint64(1442695040888963407)


def get_csr_arrays(matrix: sparse.csr_array) -> Csr:
    """Return `matrix` in the form that the kernels take."""
    return matrix.indptr, matrix.indices, matrix.data


@compile_kernel()
def expand_bags(bags: Csr, subfeatures: Csr, dropout: float, seed: int) -> Csr:
    """Return `bags @ subfeatures` with inverted dropout on each term. Duplicate entries are not summed.

    Args:
        bags: Shape (text_count, feature_count).
        subfeatures: Shape (feature_count, table_row_count).
        dropout: The probability that a term is omitted.
        seed: Seed of the dropout.
    """
    bag_indptr, features, feature_weights = bags
    subfeature_indptr, subfeature_rows, subfeature_weights = subfeatures
    state = np.uint64(seed)
    threshold = np.uint64(dropout * 2**32)
    scale = np.float32(1 / (1 - dropout))
    capacity = 0
    for feature in features:
        capacity += subfeature_indptr[feature + 1] - subfeature_indptr[feature]
    indptr = np.zeros(len(bag_indptr), np.int64)
    rows = np.empty(capacity, np.int32)
    weights = np.empty(capacity, np.float32)
    count = 0
    for text in range(len(indptr) - 1):
        for entry in range(bag_indptr[text], bag_indptr[text + 1]):
            feature = features[entry]
            for term in range(subfeature_indptr[feature], subfeature_indptr[feature + 1]):
                # A dropped term is overwritten by the next, which keeps this hot loop free of branches.
                state = state * _LCG_MULTIPLIER + _LCG_INCREMENT
                rows[count] = subfeature_rows[term]
                weights[count] = scale * feature_weights[entry] * subfeature_weights[term]
                count += int(state >> np.uint64(32) >= threshold)
        indptr[text + 1] = count
    return indptr, rows[:count], weights[:count]


@compile_kernel(fastmath=True)
def sum_rows(bags: Csr, table: np.ndarray) -> np.ndarray:
    """Return `bags @ table` as float32, for a `table` of shape (table_row_count, dimension)."""
    indptr, rows, weights = bags
    totals = np.zeros((len(indptr) - 1, table.shape[1]), np.float32)
    for text in range(len(totals)):
        total = totals[text]
        for entry in range(indptr[text], indptr[text + 1]):
            row = table[rows[entry]]
            weight = weights[entry]
            for column in range(len(total)):
                total[column] += weight * row[column]
    return totals


@compile_kernel(fastmath=True)
def apply_adagrad(
    bags: Csr, gradients: np.ndarray, table: np.ndarray, accumulators: np.ndarray, learning_rate: float
) -> None:
    """Apply one step of row-wise Adagrad to `table` and `accumulators`, in place.

    Args:
        bags: Shape (text_count, table_row_count).
        gradients: The loss's gradient with respect to `sum_rows(bags, table)`.
        table: Shape (table_row_count, dimension).
        accumulators: Shape (table_row_count,): each row's positive sum of squared gradient norms.
        learning_rate: The step size.
    """
    indptr, rows, weights = bags
    for text in range(len(gradients)):
        gradient = gradients[text]
        squared_norm = np.square(gradient).sum()
        for entry in range(indptr[text], indptr[text + 1]):
            accumulators[rows[entry]] += weights[entry] ** 2 * squared_norm
            step = np.float32(learning_rate * weights[entry] / np.sqrt(accumulators[rows[entry]]))
            row = table[rows[entry]]
            for column in range(len(gradient)):
                row[column] -= step * gradient[column]
