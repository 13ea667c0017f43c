import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse, special
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

from metier.numeric.linear_model import fit_conditional_logit, fit_logistic_regression
from metier.numeric.splits import assign_folds, sample_group_holdout, sample_holdouts
from metier.numeric.tfidf import compute_idf, compute_tfidf, count_documents
from metier.numeric.top_k import find_nearest, select_top_k

TIED_SCORES = arrays(
    np.float32,
    array_shapes(min_dims=2, max_dims=2, max_side=40),
    elements=st.sampled_from([-np.inf, -1, 0, 0.5, 2]),
)


@given(TIED_SCORES, st.integers(0, 45))
def test_top_k_equals_a_stable_sort(scores, k):
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(select_top_k(scores, k), expected)


def test_nearest_candidates_equal_a_full_search():
    queries, candidates = np.random.default_rng(0).integers(-9, 9, (2, 600, 8)).astype(np.float32)
    indices, products = find_nearest(queries, candidates, 20)
    scores = queries @ candidates.T
    np.testing.assert_array_equal(indices, np.argsort(-scores, axis=1, kind="stable")[:, :20])
    np.testing.assert_array_equal(products, -np.sort(-scores, axis=1)[:, :20])


@pytest.fixture
def binary_rows():
    random = np.random.default_rng(0)
    features = random.normal(size=(300, 3))
    return features, random.random(300) < special.expit(features @ [1, -2, 0]), random.random(300)


def test_logistic_regression_equals_scikit_learn(binary_rows):
    features, is_positive, row_weights = binary_rows
    expected = LogisticRegression(alpha=2, fit_intercept=False, tol=1e-9).fit(*binary_rows).coef_[0]
    weights = fit_logistic_regression(features, is_positive, l2_strength=2, row_weights=row_weights)
    np.testing.assert_allclose(weights, expected, atol=1e-3)


def test_logistic_regression_without_rows_returns_the_prior():
    prior_mean = np.array([1.0, -2.0])
    weights = fit_logistic_regression(
        np.zeros((0, 2)), np.zeros(0, bool), l2_strength=1, prior_mean=prior_mean
    )
    np.testing.assert_allclose(weights, prior_mean)


@pytest.mark.parametrize("dtype", [bool, float])
def test_conditional_logit_of_two_options_equals_logistic_regression(binary_rows, dtype):
    features, is_positive, offsets = binary_rows
    options = {"l2_strength": 3, "prior_mean": np.ones(3)}
    weights = fit_conditional_logit(
        np.stack([features, 0 * features], axis=1),
        np.column_stack([is_positive, ~is_positive]).astype(dtype),
        offsets=np.outer(offsets, [1, 0]),
        **options,
    )
    expected = fit_logistic_regression(features, is_positive, offsets=offsets, **options)
    np.testing.assert_allclose(weights, expected, atol=1e-3)


@pytest.mark.parametrize("sublinear", [False, True])
def test_tfidf_equals_scikit_learn(sublinear):
    counts = sparse.csr_array(np.random.default_rng(0).poisson(0.4, (30, 12)).astype(np.float32))
    vectors = compute_tfidf(counts, compute_idf(count_documents(counts), 30), sublinear=sublinear)
    expected = TfidfTransformer(sublinear_tf=sublinear).fit_transform(counts)
    np.testing.assert_allclose(vectors.toarray(), expected.toarray(), atol=1e-6)


def test_folds_are_balanced_within_each_stratum():
    strata = np.random.default_rng(0).integers(4, size=203)
    folds = assign_folds(203, 5, strata=strata)
    sizes = np.array([np.bincount(folds[strata == stratum]) for stratum in range(4)])
    assert np.ptp(sizes, axis=1).max() <= 1


def test_holdouts_are_disjoint():
    assert len(set(np.concatenate(sample_holdouts(np.arange(50), 10, 3)))) == 30


def test_group_holdout_never_splits_a_group():
    groups = np.random.default_rng(0).integers(100, size=400)
    is_held_out = sample_group_holdout(groups, 80)
    assert 80 <= is_held_out.sum() <= 100
    assert set(groups[is_held_out]).isdisjoint(groups[~is_held_out])
