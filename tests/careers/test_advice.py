"""Recommended moves, paths and their reasons."""

import polars as pl
import pytest

from metier import Careers, MetierError, Taxonomy
from metier.careers.profiles import ProfileElement, ProfileIndex

ORIGINS = ["29-1141", "35-3011", "43-4171", "47-2031", "25-2022", "13-2011", "33-9032", "53-3033"]


def get_attribute(careers, codes, name):
    values = dict(careers.occupations.select("code", name).iter_rows())
    return [values[code] for code in codes]


@pytest.mark.parametrize("origin", ORIGINS)
def test_advice_keeps_pay_and_is_within_one_level_of_preparation(soc_careers, origin):
    moves = soc_careers.moves(origin, top=100)
    [origin_level] = get_attribute(soc_careers, [f"{origin}.00"], "preparation")
    assert moves.height >= 3
    assert moves["median_wage_change"].min() >= 0
    assert max(get_attribute(soc_careers, moves["target_code"], "preparation")) <= origin_level + 1


def test_advice_into_an_occupation_lists_origins_that_pay_no_more(soc_careers):
    moves = soc_careers.moves("29-1141", into=True)
    assert "29-2061.00" in moves["source_code"]
    assert moves["median_wage_change"].min() >= 0


def test_likelihood_includes_moves_to_lower_pay(soc_careers):
    assert soc_careers.moves("29-1141", by="likelihood")["median_wage_change"].min() < 0


def test_advice_includes_a_close_occupation_with_twice_the_pay(soc_careers):
    assert "29-1292.00" in soc_careers.moves("31-9091")["target_code"]


@pytest.mark.parametrize(
    ("origin", "prefix"),
    [
        ("29-1051", "29-102"),
        ("29-1123", "29-1171"),
        ("47-2111", "17-2"),
        ("23-1011", "23-1023"),
        ("55-3016", "55-"),
    ],
)
def test_advice_omits_occupations_that_the_origin_cannot_enter(soc_careers, origin, prefix):
    assert not soc_careers.moves(origin, top=100)["target_code"].str.starts_with(prefix).any()


def test_higher_pay_needs_a_rise_of_five_percent(careers):
    wages = pl.DataFrame(
        {"code": ["A00", "A01", "A02"], "employment": 9, "median_wage": [40_000, 40_060, 42_100]}
    )
    repriced = careers.with_wages(wages)
    assert set(repriced.moves("A00")["target_code"]) == {"A01", "A02"}
    assert repriced.moves("A00", higher_pay=True)["target_code"].to_list() == ["A02"]


def test_advice_without_wages_ranks_by_the_work():
    moves = Careers.load(taxonomy="isco").moves("5131")
    assert moves.height == 10
    assert not moves["target_code"].str.contains("^[12]").any()


@pytest.mark.parametrize("start", ORIGINS)
@pytest.mark.parametrize("end", ["29-2034", "15-1244", "49-9021", "13-1071"])
def test_a_path_never_needs_more_preparation_than_its_end(soc_careers, start, end):
    levels = get_attribute(soc_careers, soc_careers.path(start, end)["target_code"], "preparation")
    assert max(levels) == levels[-1]
    assert len(levels) <= 4


def test_a_path_respects_job_zones(careers):
    for end in ("B02", "C05", "D08"):
        zones = careers.path("A00", end)["target_job_zone"]
        assert zones.max() == zones[-1]


def test_a_path_passes_through_a_prerequisite(soc_careers):
    assert soc_careers.path("31-1131", "29-1171")["source_code"][-1] == "29-1141.00"


def test_a_path_to_less_pay_and_preparation_is_one_step(soc_careers):
    assert soc_careers.path("13-2011", "35-3031").height == 1


@pytest.fixture(scope="module")
def explain_move():
    index = ProfileIndex(Taxonomy.load("soc"), 0.4)

    def build_elements(labels_by_kind):
        return [
            ProfileElement(kind, label, None, None, 1.0, True)
            for kind, labels in labels_by_kind.items()
            for label in labels
        ]

    return lambda source, target, shares_group=False: index.explain_move(
        build_elements(source), build_elements(target), shares_group=shares_group
    )


def test_a_shared_phrase_is_within_one_phrase_of_each_occupation(explain_move):
    source = {"keyword": ["wash linen", "polish the floors", "order stock for the bar"]}
    target = {"keyword": ["wash floors", "order stock"]}
    assert explain_move(source, target).shared_activities == ["order stock"]


@pytest.mark.parametrize(("shares_group", "expected"), [(False, ["Excel"]), (True, ["grading", "Excel"])])
def test_a_single_word_is_shared_only_in_one_group_or_as_a_name(explain_move, shares_group, expected):
    keywords = {"keyword": ["grading", "Excel"]}
    assert explain_move(keywords, keywords, shares_group).shared_activities == expected


def test_terms_of_employment_are_not_reasons(explain_move):
    reasons = explain_move(
        {"keyword": ["night shifts"]}, {"keyword": ["night shifts", "home weekly", "splice rope"]}
    )
    assert reasons.shared_activities == []
    assert reasons.to_learn == ["splice rope"]


def test_an_activity_that_no_task_supports_is_not_a_reason(explain_move):
    target = {"task": ["Bake bread in ovens"], "activity": ["Calibrate radar antennas", "Bake bread"]}
    assert explain_move({}, target).to_learn[0] == "Bake bread"
    assert "Calibrate radar antennas" not in explain_move({}, target).to_learn


def test_occupations_with_the_same_activities_differ_in_their_tasks(explain_move):
    source = {"task": ["Teach phonics"], "activity": ["Teach"]}
    target = {"task": ["Teach calculus seminars"], "activity": ["Teach"]}
    assert explain_move(source, target).to_learn == ["Teach calculus seminars"]


@pytest.fixture(scope="module")
def partial_careers():
    """SOC's tree with related occupations for three codes, and no profile of any other."""
    soc = Taxonomy.load("soc")
    codes = ["17-2051.00", "17-2071.00", "17-2141.00"]
    relations = pl.DataFrame(
        {"source": codes, "relation": "related_occupation", "target": codes[1:] + codes[:1]}
    )
    taxonomy = Taxonomy.build(
        name="partial", release="1", language="en", levels=soc.levels, nodes=soc.nodes, relations=relations
    )
    return Careers.train(taxonomy, preset=None)


@pytest.mark.parametrize("code", ["17-2199", "55-3016.00"])
def test_the_built_in_taxonomy_answers_for_a_code_without_a_profile(partial_careers, soc_careers, code):
    assert partial_careers.moves(code).equals(soc_careers.moves(code))
    assert partial_careers.path(code, "17-2051").equals(soc_careers.path(code, "17-2051"))
    assert partial_careers.graph(code).equals(soc_careers.graph(code))
    assert partial_careers.select_source(code).basis == soc_careers.basis


def test_a_code_with_a_profile_is_answered_by_its_own_model(partial_careers):
    assert partial_careers.select_source("17-2051") is partial_careers


def test_a_code_without_a_profile_outside_soc_is_rejected(careers):
    with pytest.raises(MetierError, match="no profile"):
        careers.moves("A99")
