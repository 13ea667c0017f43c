import numpy as np
import pytest
from scipy import sparse

from metier.numeric.embedding_bag import apply_adagrad, expand_bags, get_csr_arrays, sum_rows

BAGS = sparse.random_array((9, 20), density=0.3, rng=0, dtype=np.float32).tocsr()
SUBWORDS = sparse.random_array((20, 30), density=0.3, rng=1, dtype=np.float32).tocsr()
TABLE = np.random.default_rng(0).normal(size=(30, 8)).astype(np.float32)


@pytest.fixture(scope="module")
def expanded_bags():
    return expand_bags(get_csr_arrays(BAGS), get_csr_arrays(SUBWORDS), 0.0, 0)


def test_row_sums_match_the_matrix_product(expanded_bags):
    assert np.allclose(sum_rows(expanded_bags, TABLE), BAGS @ SUBWORDS @ TABLE, atol=1e-5)


def test_adagrad_with_large_accumulators_matches_gradient_descent(expanded_bags):
    table, gradients = TABLE.copy(), TABLE[:9]
    apply_adagrad(expanded_bags, gradients, table, np.full(30, 1e8, np.float32), 1e4)
    assert np.allclose(table, TABLE - (BAGS @ SUBWORDS).T @ gradients, atol=1e-4)


def test_dropout_preserves_the_expected_sum():
    ones = sparse.csr_array(np.ones((1, 20_000), np.float32))
    identity = sparse.eye_array(20_000, dtype=np.float32).tocsr()
    _, _, weights = expand_bags(get_csr_arrays(ones), get_csr_arrays(identity), 0.75, 1)
    assert len(weights) == pytest.approx(5000, rel=0.05)
    assert set(weights) == {4}
