import numpy as np
import pytest
from scipy import sparse

from metier.numeric.fixed_point import normalize_rows
from metier.progress import ignore_progress
from metier.scorers.subword import QuantizedRows
from metier.scorers.subword_trainer import SubwordConfig, Task, train_vectors


def test_sums_of_quantized_rows_approximate_the_exact_sums():
    random = np.random.default_rng(0)
    vectors = random.standard_normal((50, 64), np.float32)
    selection = sparse.random_array((20, 50), density=0.2, format="csr", dtype=np.float32, rng=random)
    sums = QuantizedRows.from_vectors(vectors).sum_rows(selection.indptr, selection.indices, selection.data)
    assert np.vecdot(normalize_rows(sums), normalize_rows(selection @ vectors)).min() > 0.98


@pytest.mark.parametrize("negative_count", [10, 100])
def test_training_separates_classes_that_have_their_own_features(negative_count):
    random = np.random.default_rng(0)
    labels = np.arange(200) % 40
    terms = sparse.csr_array(
        np.hstack([np.eye(40)[labels], random.random((200, 10)) < 0.3]), dtype=np.float32
    )
    table = 0.01 * random.standard_normal((50, 16), np.float32)
    task = Task(
        terms, labels, np.ones(200, np.float32), normalize_rows(random.standard_normal((40, 16), np.float32))
    )
    config = SubwordConfig(20, 16, 0.1, 10, 0.3, 0.3, negative_count)
    train_vectors(
        [task], sparse.eye_array(50, dtype=np.float32, format="csr"), table, config, ignore_progress, ""
    )
    np.testing.assert_array_equal((terms @ table @ task.class_vectors.T).argmax(axis=1), labels)
