"""TF-IDF over sparse count matrices of shape (document_count, term_count)."""

import numpy as np
from scipy import sparse


def count_documents(counts: sparse.csr_array) -> np.ndarray:
    """Return the document frequency of each term. `counts` must have no duplicate entries."""
    frequencies = np.zeros(counts.shape[1], np.int64)
    # Unlike bincount, this makes no 64-bit copy of the indices.
    np.add.at(frequencies, counts.indices, 1)
    return frequencies


def compute_idf(
    document_frequencies: np.ndarray, document_count: int, *, smoothing: int = 1, offset: float = 1.0
) -> np.ndarray:
    """Return offset + log((document_count + smoothing) / (frequency + smoothing)) as float32.

    The defaults give scikit-learn's smoothed IDF. With `smoothing=0`, an unused term counts as used once.
    """
    ratios = (document_count + smoothing) / np.maximum(document_frequencies + smoothing, 1)
    return (offset + np.log(ratios)).astype(np.float32)


def compute_tfidf(counts: sparse.csr_array, idf: np.ndarray, *, sublinear: bool = False) -> sparse.csr_array:
    """Return the unit-length rows of tf * idf, where tf is the count, or 1 + log(count) if `sublinear`."""
    term_frequencies = 1 + np.log(counts.data) if sublinear else counts.data
    values = term_frequencies * idf[counts.indices]
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    values /= np.maximum(np.sqrt(np.bincount(rows, values**2, counts.shape[0])), 1e-9)[rows]
    return sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)
