import numpy as np
import polars as pl
import pytest

from metier import MetierError, impute
from metier.imputation import validate
from metier.metrics.reliability import compute_reliability

pytest.importorskip("torch")
TITLES = {"1": "baker", "2": "welder", "3": "nurse"}


@pytest.fixture(scope="module")
def titled_postings(synthetic_postings):
    """Three rows in four have a title, which determines the code within a group."""
    title = pl.col("true_code").str.tail(1).replace(TITLES)
    return synthetic_postings.head(1500).with_columns(title=pl.when(pl.col("id") % 4 > 0).then(title))


@pytest.fixture(scope="module")
def true_codes(titled_postings):
    return titled_postings.filter(pl.col("code").is_null())["true_code"]


@pytest.fixture(scope="module")
def blend_result(titled_postings):
    return impute(titled_postings, blend=True, rescue_no_match=True)


@pytest.fixture(scope="module")
def blend_report(titled_postings):
    return validate(titled_postings, blend=True, sweep_k=[7], sweep_boost=[3])


def test_titles_make_the_blend_more_accurate_than_the_vote(titled_postings, blend_result, true_codes):
    vote_accuracy = impute(titled_postings, rescue_no_match=True)["code"].eq_missing(true_codes).mean()
    assert blend_result["code"].eq_missing(true_codes).mean() > vote_accuracy + 0.1


def test_the_blend_probability_is_calibrated(blend_result, true_codes):
    is_correct = blend_result["code"].eq_missing(true_codes).to_numpy()
    probabilities = blend_result["probability"].to_numpy()
    assert compute_reliability(probabilities, is_correct, np.ones(len(is_correct))).error.value < 0.08


def test_the_blend_replaces_both_vote_methods(blend_result):
    assert set(blend_result["method"]) == {"blend", "blend_global", "frequency", "no_match"}


def test_the_blend_predicts_only_codes_of_the_group(titled_postings, blend_result):
    grouped = blend_result.join(titled_postings["id", "group"].drop_nulls(), on="id")
    assert grouped["code"].str.head(1).equals(grouped["group"])


def test_validation_measures_the_blend_and_sweeps_the_vote(blend_report):
    assert blend_report["holdout"]["accuracy"][0] > blend_report["sweep"]["accuracy"][0] + 0.1


def test_the_blend_does_not_rescue_by_default(blend_report):
    assert blend_report["expected"]["method"].to_list() == ["frequency", "no_match", "blend", "all"]


def test_too_few_labelled_rows_are_an_error(small_tables):
    with pytest.raises(MetierError, match="labelled rows"):
        impute(*small_tables, blend=True)
