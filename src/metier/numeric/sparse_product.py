"""The product of two sparse matrices, for a result that is mostly non-zero."""

import numpy as np
from scipy import sparse

# This bounds the memory of the gathered entries. Smaller blocks are slower.
_BLOCK_ROW_COUNT = 64


def multiply_to_dense(left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
    """Return `(left @ right).toarray()` for matrices of one dtype, without building the sparse product.

    The rows of `right` that each row of `left` selects are scaled and concatenated, and `toarray` sums them.
    """
    product = np.empty((left.shape[0], right.shape[1]), right.dtype)
    for start in range(0, len(product), _BLOCK_ROW_COUNT):
        block = product[start : start + _BLOCK_ROW_COUNT]
        indptr = left.indptr[start : start + len(block) + 1]
        entries = slice(indptr[0], indptr[-1])
        rows = right[left.indices[entries]]
        rows.data *= left.data[entries].repeat(np.diff(rows.indptr))
        terms = sparse.csr_array((rows.data, rows.indices, rows.indptr[indptr - indptr[0]]), block.shape)
        terms.toarray(out=block)
    return product
