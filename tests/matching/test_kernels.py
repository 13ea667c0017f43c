from itertools import pairwise

import numpy as np
import pytest

from metier.matching import spelling
from metier.matching.scoring import compute_max_products
from metier.matching.spelling import CharNgramIndex, count_ngrams
from metier.numeric.compilation import compile_kernel
from metier.numeric.tfidf import compute_tfidf

TITLES = ["bus driver", "driver", "baker", "bäckerin", "", "head baker", "a", "nurse nurse"]
STARTS = np.array([0, 2, 6, 7, 8])


def test_titles_share_exactly_their_common_ngrams():
    padded = [f" {title} " for title in TITLES]
    sets = [
        {text[start : start + size] for size in (3, 4) for start in range(len(text) - size + 1)}
        for text in padded
    ]
    ngrams = count_ngrams(TITLES)
    assert (ngrams @ ngrams.T).toarray().tolist() == [
        [len(first & second) for second in sets] for first in sets
    ]


@pytest.mark.parametrize("max_frequency", [1, 100])
def test_the_inverted_index_equals_a_dense_product(monkeypatch, max_frequency):
    monkeypatch.setattr(spelling, "_MAX_DOCUMENT_FREQUENCY", max_frequency)
    ngrams, jobs = count_ngrams(TITLES), count_ngrams(["bus drivr", "baker", "zzz", ""])
    weights = np.linspace(0.5, 1, len(TITLES))
    index = CharNgramIndex.from_ngrams(ngrams, weights)
    cosines = (compute_tfidf(jobs, index.idf) @ compute_tfidf(ngrams, index.idf).T).toarray()
    expected = np.maximum.reduceat(cosines * weights, STARTS[:-1], axis=1)
    assert expected.max() > 0.2
    np.testing.assert_allclose(index.compute_max_cosines(jobs, STARTS), expected, atol=1e-6)


def test_the_nearest_title_equals_a_dense_maximum():
    random = np.random.default_rng(0)
    vectors, titles = (
        random.integers(-400, 400, (9, 37), np.int16),
        random.integers(-127, 128, (8, 37), np.int8),
    )
    candidates = random.integers(0, 4, (9, 3), np.int32)
    products = vectors.astype(int) @ titles.T
    expected = np.stack([products[:, start:end].max(axis=1) for start, end in pairwise(STARTS)], axis=1)
    assert (
        compute_max_products(vectors, candidates, titles, STARTS)
        == np.take_along_axis(expected, candidates, 1)
    ).all()


def test_kernels_run_where_no_directory_can_hold_their_cache(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert compile_kernel()(lambda number: number + 1)(1) == 2
