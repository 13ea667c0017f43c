import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

from metier.coding import context
from metier.coding.hierarchy import build_levels
from metier.text.jobs import Jobs

INDUSTRIES = [
    "Finance, accounting and insurance",
    "Hospitals and nursing homes",
    "Higher education",
    "Software and computer services",
    "Legal services",
    "Construction",
    "Restaurants, bars and catering",
    "Trucking and warehousing",
    "Marketing, advertising and public relations",
    "Police and fire protection",
    "Farming, forestry and fishing",
    "Sales",
]
CLEAR_TITLES = {
    "human resources director": "11-3121",
    "marketing manager": "11-2021",
    "electrician": "47-2111",
    "receptionist": "43-4171",
    "janitor": "37-2011",
    "security guard": "33-9032",
    "graphic designer": "27-1024",
    "software developer": "15-1252",
    "payroll clerk": "43-3051",
}


@pytest.mark.parametrize(("title", "expected_code"), CLEAR_TITLES.items())
def test_clear_title_keeps_its_code_in_every_industry(built_in_coder, title, expected_code):
    answers = built_in_coder.code([title] * len(INDUSTRIES), context=INDUSTRIES)
    assert {answer.code for answer in answers} == {expected_code}


@pytest.mark.parametrize("industry", INDUSTRIES)
def test_industry_never_changes_a_confident_answer(built_in_coder, industry):
    titles = built_in_coder.taxonomy.terms.filter(pl.col("kind") == "common")["text"].sample(400, seed=0)
    pairs = zip(built_in_coder.code(titles), built_in_coder.code(titles, context=industry), strict=True)
    confident_pairs = [(plain, in_context) for plain, in_context in pairs if (plain.confidence or 0) >= 0.8]
    assert len(confident_pairs) > 200
    assert all(plain == in_context for plain, in_context in confident_pairs)


@pytest.mark.parametrize("title", ["teacher", "driver", "cook", "mechanic", "designer"])
def test_industry_cannot_select_an_occupation_that_the_title_excludes(built_in_coder, title):
    assert not built_in_coder.code(title, context=INDUSTRIES[0]).code.startswith(("11-", "13-", "43-"))


@pytest.mark.parametrize(
    ("title", "industry", "expected_code"),
    [
        ("manager", "banking", "11-3031"),
        ("inspector", "construction", "47-4011"),
        ("cook", "hospital", "35-2012"),
    ],
)
def test_industry_disambiguates_an_ambiguous_title(built_in_coder, title, industry, expected_code):
    assert built_in_coder.code(title).code != expected_code
    assert built_in_coder.code(title, context=industry).code == expected_code


@pytest.mark.parametrize("industry", ["Education", "Educational services", "Education (tertiary education)"])
def test_education_industry_is_not_a_teaching_subject(built_in_coder, industry):
    assert built_in_coder.code("associate professor", context=industry).code == "25-1199"
    assert built_in_coder.code("professor of education", context=industry).code == "25-1081"


def test_industry_gives_no_code_to_a_title_without_a_match(built_in_coder):
    assert built_in_coder.code("New York", context="banking").status == "no_match"


def test_answer_in_context_is_independent_of_the_batch(built_in_coder):
    titles = ["manager", "nurse", "", "cook", "assistant", "zqxw"] * 2
    pairs = zip(titles, INDUSTRIES, strict=True)
    expected = [built_in_coder.code(title, context=industry, top=3) for title, industry in pairs]
    assert built_in_coder.code(titles, context=INDUSTRIES, top=3) == expected


def test_scores_for_calibration_reproduce_the_probabilities(built_in_coder):
    jobs = Jobs(["manager", "cook", "nurse"], None, ["banking", "hospital", "farming"])
    expected = built_in_coder.compute_probabilities(jobs)[0].get_level(3)
    actual = built_in_coder.compute_probabilities(jobs, built_in_coder.score(jobs))[0].get_level(3)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("industry", ["6111", "52-11", "-", " "])
def test_context_without_letters_changes_nothing(built_in_coder, industry):
    titles = ["teacher", "manager", "assistant"]
    assert built_in_coder.code(titles, context=industry, top=3) == built_in_coder.code(titles, top=3)


@pytest.mark.parametrize("level_index", [0, 3, 4])
def test_probabilities_equal_the_dense_formula(built_in_coder, level_index):
    titles = ["manager", "cook", "payroll clerk", "assistant", "inspector", "operator"]
    industries = ["banking", "hospital", "farming", "dental clinic", "construction", "mining"]
    scorer, calibration = built_in_coder.scorer, built_in_coder.model.calibration
    levels = build_levels(built_in_coder.taxonomy)
    jobs = Jobs(titles, None, industries)
    scores = scorer.score(Jobs(titles))
    prior = softmax(scores.logits.T / calibration.temperature, axis=0)
    in_context = softmax(scorer.score(jobs).logits.T / calibration.temperature, axis=0)
    members = levels[level_index].members
    top = (members @ prior).max(axis=0)
    is_candidate = members @ prior >= context.FLOOR_FACTOR * top**context.FLOOR_EXPONENT
    is_candidate &= (top < context.CLEAR_PROBABILITY) & (is_candidate.sum(axis=0) > 1)
    accepted = in_context * (members.T @ is_candidate)
    expected = (accepted + (1 - accepted.sum(axis=0)) * prior) * scores.input_quality

    actual = context.compute_probabilities_in_context(scorer, jobs, calibration, levels, level_index)
    assert accepted.any()
    np.testing.assert_allclose(actual.odds * actual.scale, expected, atol=1e-5)
    np.testing.assert_array_equal(actual.max_odds, actual.odds.max(axis=0))


def test_repeated_titles_in_a_large_batch_agree_with_single_calls(built_in_coder):
    titles = built_in_coder.taxonomy.terms["text"].sample(200, seed=0).to_list()
    pairs = [(title, industry) for industry in [*INDUSTRIES, ""] for title in titles]
    answers = built_in_coder.code([title for title, _ in pairs], context=[industry for _, industry in pairs])
    expected = [built_in_coder.code(title, context=industry) for title, industry in pairs[::23]]
    assert answers[::23] == expected
