import numpy as np
import pytest
from scipy import sparse

from metier.numeric.sparse_product import multiply_to_dense


@pytest.mark.parametrize(("row_count", "density"), [(0, 0.1), (3, 0), (150, 0.1)])
def test_the_product_equals_scipys(row_count, density):
    options = {"format": "csr", "dtype": np.float32, "rng": 0}
    left = sparse.random_array((row_count, 30), density=density, **options)
    right = sparse.random_array((30, 20), density=0.3, **options)
    np.testing.assert_allclose(multiply_to_dense(left, right), (left @ right).toarray(), rtol=1e-6)
