import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from metier.metrics.classification import compute_macro_scores
from metier.metrics.intervals import (
    compute_effective_size,
    estimate_by_jackknife,
    estimate_mean,
    estimate_proportion,
)
from metier.metrics.ranking import compute_first_hit_ranks, compute_mrr, compute_top_k_accuracy
from metier.metrics.reliability import compute_coverage_curve, compute_reliability, find_threshold


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["equal", "survey"])
def weights(request, rng):
    return np.ones(400) if request.param == "equal" else rng.lognormal(size=400)


def test_ranking_metrics_agree_with_scikit_learn(rng, weights):
    scores, labels = rng.random((400, 12)), rng.integers(12, size=400)
    is_correct = labels[:, None] == np.arange(12)
    ranks = compute_first_hit_ranks(scores, is_correct)
    for k in (1, 3, 10):
        expected = metrics.top_k_accuracy_score(labels, scores, k=k, sample_weight=weights)
        assert compute_top_k_accuracy(ranks, k, weights).value == pytest.approx(expected)
    expected = metrics.label_ranking_average_precision_score(is_correct, scores, sample_weight=weights)
    assert compute_mrr(ranks, weights).value == pytest.approx(expected)


def test_ties_go_to_the_earlier_candidate_and_no_hit_has_rank_zero():
    is_correct = np.array([[0, 1, 1], [1, 0, 0], [0, 0, 0]], bool)
    assert compute_first_hit_ranks(np.ones((3, 3)), is_correct).tolist() == [2, 1, 0]


def test_macro_scores_agree_with_scikit_learn(rng, weights):
    labels = rng.integers(150, size=400)
    predictions = np.where(rng.random(400) < 0.6, labels, rng.integers(-1, 200, size=400))
    predictions[:10] = -1
    expected = metrics.precision_recall_fscore_support(
        labels,
        predictions,
        labels=sorted({*labels, *predictions} - {-1}),
        average="macro",
        sample_weight=weights,
        zero_division=0,
    )
    assert compute_macro_scores(labels, predictions, weights) == pytest.approx(expected[:3])


def test_reliability_agrees_with_scikit_learn(rng):
    confidences = np.append(rng.random(500), [0, 0.5, 1])
    is_correct = rng.random(503) < confidences**2
    actual = compute_reliability(confidences, is_correct, np.ones(503))
    accuracy, confidence = calibration_curve(is_correct, confidences, n_bins=10, strategy="uniform")
    assert [item.accuracy.value for item in actual.bins] == pytest.approx(accuracy)
    assert [item.confidence for item in actual.bins] == pytest.approx(confidence)
    rows = [item.rows for item in actual.bins]
    assert actual.error.value == pytest.approx(np.average(abs(accuracy - confidence), weights=rows))


def test_calibrated_confidence_shows_the_error_expected_by_chance(rng, weights):
    confidences = rng.random(400)
    actual = [compute_reliability(confidences, rng.random(400) < confidences, weights) for _ in range(100)]
    assert np.mean([item.error.value for item in actual]) == pytest.approx(actual[0].chance_error, rel=0.1)


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_a_proportion_has_wilsons_interval(hits):
    expected = binomtest(hits, 20).proportion_ci(method="wilson")
    assert estimate_proportion(np.arange(20) < hits, np.ones(20)) == pytest.approx(
        (hits / 20, *expected), abs=1e-6
    )


def test_uneven_weights_count_as_fewer_rows():
    assert compute_effective_size(np.full(8, 250.0)) == 8
    assert compute_effective_size(np.array([1.0, 1, 2])) == pytest.approx(16 / 6)


@pytest.mark.parametrize(
    "estimate",
    [
        estimate_proportion,
        estimate_mean,
        lambda values, weights: estimate_by_jackknife(lambda w: np.average(values, weights=w), weights)[0],
    ],
)
def test_intervals_have_about_95_percent_coverage(estimate, rng, weights):
    actual = [estimate(rng.random(400) < 0.7, weights) for _ in range(300)]
    assert 0.91 < np.mean([low <= 0.7 <= high for _, low, high in actual]) < 0.99


def test_a_few_equal_values_give_a_wide_interval():
    assert estimate_mean(np.ones(5), np.ones(5)).low < 0.7


def test_the_curve_agrees_with_filtering_the_rows(rng, weights):
    confidences = np.append(rng.random(390).round(2), np.full(10, -1))
    is_correct, is_scorable = rng.random(400) < confidences, rng.random(400) < 0.9
    for point in compute_coverage_curve(confidences, is_correct, weights, is_scorable)[:99]:
        is_accepted = confidences >= point.threshold
        assert point.rows == is_accepted.sum()
        assert point.share == pytest.approx(estimate_proportion(is_accepted, weights))
        assert point.accuracy == pytest.approx(
            estimate_proportion(is_correct[is_accepted], (weights * is_scorable)[is_accepted])
        )


def test_the_threshold_for_a_target_holds_on_new_rows(rng):
    """With uniform, calibrated confidence, the true accuracy from a threshold t on is (1 + t) / 2."""
    thresholds, ones = [], np.ones(500)
    for _ in range(200):
        confidences = rng.random(500)
        curve = compute_coverage_curve(confidences, rng.random(500) < confidences, ones, ones)
        point = find_threshold(curve, 0.8)
        thresholds.append(point.threshold if point else 1)
    assert np.mean(np.array(thresholds) < 0.6) <= 0.05
    assert np.median(thresholds) < 0.75


def test_a_few_correct_rows_do_not_reach_a_high_target():
    ones = np.ones(10)
    assert find_threshold(compute_coverage_curve(ones, ones, ones, ones), 0.9) is None
