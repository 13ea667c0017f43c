import csv

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metier import Coder, MetierError

PLUMBING = "Install and repair pipes, drains, toilets and water heaters in homes. Clear blocked sewer lines."
BOILERPLATE = (
    "<p>We are an equal opportunity employer. Benefits include medical, dental and vision insurance, a "
    "401(k) match and paid time off. Applicants must pass a background check and drug screen.</p>"
)


@pytest.fixture(scope="module")
def coder():
    return Coder.load()


@pytest.mark.parametrize(
    ("title", "code"),
    [
        ("PRN LPN, weekends", "29-2061"),
        ("Physician Recruiter", "13-1071"),
        ("Secretary to the Chief Engineer", "43-601"),
        ("Professor of Chemistry", "25-1052"),
        ("NOW HIRING!!! Carpenter - Denver, CO - $32/hr (Job ID 99120)", "47-2031"),
        ("<em>Bank&#32;Teller</em>", "43-3071"),
        ("C++ Engineer (f/m/x)", "15-1252"),
        ("Phármacist", "29-1051"),
        ("Electrican", "47-2111"),
        ("PLUMBR", "47-2152"),
        ("Sr Mktg Mgr", "11-2021"),
        ("i fix cars", "49-3023"),
        ("Paralegal IV", "23-2011"),
        ("retired dentist", "29-1021"),
        ("chef de partie", "35-"),
    ],
)
def test_noisy_titles_are_coded(coder, title, code):
    assert coder.code(title).code.startswith(code)


def test_every_kind_of_tricky_title_is_handled(coder, data_directory):
    with (data_directory / "tricky-titles.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            answer = coder.code(row["title"])
            assert (answer.code or answer.status).startswith(tuple(row["accepted"].split("|"))), row


@pytest.mark.parametrize(
    ("status", "titles"),
    [
        ("empty", ["", "  ", None, float("nan"), "n/a", "--", "<p></p>", "Don't know"]),
        (
            "no_match",
            ["xkcdq vvzzp", "90210", 12, "12/03/2024", "$25/hr", "New York", "看護師", "Водитель автобуса"],
        ),
        ("not_working", ["RETIRED.", "I am currently unemployed", "stay-at-home mom", "retired since 2019"]),
    ],
)
def test_text_that_names_no_job_gets_no_code(coder, status, titles):
    assert [answer[:4] for answer in coder.code(titles)] == [(None, None, None, status)] * len(titles)


@pytest.mark.parametrize(
    "title", ["Chef de projet", "Chef d'équipe", "Directeur commercial", "Softwareentwickler", "Kierowca C+E"]
)
def test_another_language_never_gets_a_confident_code(coder, title):
    assert coder.code(title).status in ("review", "no_match")


def test_description_without_a_title_is_coded_despite_boilerplate(coder):
    posting = f"{BOILERPLATE}<div>{PLUMBING}</div>{BOILERPLATE}"
    assert coder.code("", description=posting).code == "47-2152"
    assert coder.code("N/A", description=posting).code == "47-2152"
    assert coder.code(posting).code == "47-2152"
    assert coder.code("", description=BOILERPLATE).status != "coded"


@pytest.mark.parametrize("title", ["Technician", "Service Engineer"])
def test_description_overrules_a_vague_or_misleading_title(coder, title):
    assert coder.code(title, description=PLUMBING).code == "47-2152"


def test_description_of_the_employer_leaves_a_clear_title_its_code(coder):
    description = "We are a family plumbing firm that installs and repairs pipes, drains and water heaters."
    assert coder.code("Payroll clerk", description=description).code == "43-3051"


def test_context_disambiguates_a_title_and_never_replaces_one(coder):
    assert coder.code("Teacher", context="high school").code == "25-2031"
    assert coder.code("Accountant", context="hospital").code == "13-2011"
    assert coder.code("", context="hospital").status == "empty"


def test_levels_are_chosen_by_name_or_number(coder):
    codes = [coder.code("ICU nurse", level=level).code for level in ("major", 2, "3", None, "ONET")]
    assert codes == ["29-0000", "29-1000", "29-1140", "29-1141", "29-1141.03"]
    with pytest.raises(MetierError, match="major, minor, broad, detailed, onet"):
        coder.code("nurse", level="unit")


TITLES = st.lists(
    st.sampled_from(
        ["senior", "nurse", "of", "manager", "at", "sales", ",", "welder", "zqx", "de", "enginer"]
    ),
    max_size=5,
).map(" ".join)


@given(TITLES, st.sampled_from([None, 0.3, 0.6, 0.9]))
def test_path_ends_at_the_answer_with_non_increasing_confidence(coder, title, min_confidence):
    answer = coder.code(title, all_levels=True, top=3, min_confidence=min_confidence)
    nodes = coder.taxonomy.path(answer.code) if answer.code else []
    assert [group.code for group in answer.path] == [node.code for node in nodes]
    confidences = [group.confidence for group in answer.path]
    assert confidences == sorted(confidences, reverse=True)
    if answer.code:
        assert confidences[-1] == answer.confidence >= (min_confidence or 0)
    if answer.code and min_confidence is None:
        ranked = [candidate.confidence for candidate in (answer, *answer.alternatives)]
        assert ranked == sorted(ranked, reverse=True)
        assert sum(ranked) <= 1


def test_low_confidence_answer_keeps_its_code_or_backs_off(coder):
    uncertain = coder.code("therapy assistant or aide")
    assert uncertain.status == "review"
    assert uncertain.code
    assert uncertain.confidence < 0.5
    broader = coder.code("therapy assistant or aide", min_confidence=0.6)
    assert broader.status == "broader"
    assert coder.taxonomy[broader.code].level != "detailed"
    assert coder.code("therapy assistant or aide", min_confidence=1)[:4] == (None, None, None, "review")


@given(st.lists(st.tuples(TITLES, st.sampled_from(["", PLUMBING, "retired"])), min_size=1, max_size=8))
def test_an_answer_never_depends_on_the_other_rows(coder, jobs):
    titles, descriptions = zip(*jobs, strict=True)
    alone = [coder.code(title, description=text or None, top=2) for title, text in jobs]
    assert coder.code(titles, description=descriptions, top=2) == alone


def test_large_batches_agree_with_single_calls(coder):
    titles = [f"{title} {number}" for number, title in enumerate(coder.taxonomy.terms["text"][::20])]
    assert len(titles) > 2048
    assert coder.code(titles * 2)[len(titles) :: 50] == [coder.code(title) for title in titles[::50]]


@pytest.mark.parametrize("constructor", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_table_keeps_its_type_and_rows(coder, constructor):
    table = constructor({"id": ["07", "07", "08"], "Job Title": ["baker", None, "baker"]})
    coded = coder.code(table, top=2)
    assert type(coded) is type(table)
    frame = coded.collect() if constructor is pl.LazyFrame else pl.DataFrame(coded)
    assert frame["id"].to_list() == ["07", "07", "08"]
    assert frame["occupation_code"].to_list() == ["51-3011", None, "51-3011"]
    names = ["code", "title", "confidence", "status", "model", "code_2", "title_2", "confidence_2"]
    assert frame.columns[2:] == [f"occupation_{name}" for name in names]


@pytest.mark.parametrize("constructor", [tuple, iter, pd.Series, pl.Series, pa.array])
def test_any_column_of_titles_gives_a_list(coder, constructor):
    assert [answer.code for answer in coder.code(constructor(["baker", None]))] == ["51-3011", None]


def test_no_rows_give_no_answers(coder):
    assert coder.code([]) == []
    assert coder.code(pl.DataFrame(schema={"title": pl.String})).shape == (0, 6)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"title": ["a"], "job_title": ["b"]}, "several columns"),
        ({"Name": ["Head baker"], "City": ["New York"]}, "Its columns are: Name, City"),
        ({"Name": ["Head baker"], "description": ["Bakes"]}, "Choose one with `title`"),
    ],
)
def test_an_unclear_title_column_is_an_error(coder, columns, message):
    with pytest.raises(MetierError, match=message):
        coder.code(pl.DataFrame(columns))


def test_the_only_text_column_is_the_title(coder):
    assert coder.code(pl.DataFrame({"id": ["1"], "q12": ["baker"]}))["occupation_code"].item() == "51-3011"


def test_overrides_match_by_title_key():
    coder = Coder.load(overrides={"Sandwich Wizard": "353023", "retired": "11-0000", "CTO": "11-1011.03"})
    answers = coder.code(["SANDWICH  wizard!", "Retired", "cto", "baker"], min_confidence=0.6)
    assert [(answer.code, answer.status) for answer in answers] == [
        ("35-3023", "override"),
        ("11-0000", "override"),
        ("11-1011", "override"),
        ("51-3011", "coded"),
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"cook": "35-2014", "Cook": "35-2012"}, "two codes"), ({"cook": "99-9999"}, "99-9999")],
)
def test_bad_overrides_are_refused(overrides, message):
    with pytest.raises(MetierError, match=message):
        Coder.load(overrides=overrides)


def test_explanation_gives_the_head_word_the_largest_effect(coder):
    explanation = coder.explain("Senior nurse recruiter")
    assert max(explanation.evidence, key=lambda item: item.effect).text == "recruiter"
    assert "nurse recruiter" in explanation.examples["13-1071"]
    assert str(coder.explain("retired")) == "No code: not_working"


def test_probabilities_agree_with_answers(coder):
    (confidences,) = coder.probabilities(["baker"], [["51-3011", "51-0000", "29-1141"]])
    assert confidences[0] == pytest.approx(coder.code("baker").confidence, abs=1e-4)
    assert confidences[1] > confidences[0] > 100 * confidences[2]


def test_several_columns_can_be_the_context(coder):
    table = pl.DataFrame({"title": ["teacher"], "kind": ["high"], "Place": ["school"]})
    assert coder.code(table, context="kind, place")["occupation_code"].item() == "25-2031"


def test_top_accepts_an_integral_float(coder):
    assert coder.code("baker", top=3.0) == coder.code("baker", top=3)
    with pytest.raises(MetierError, match="whole number"):
        coder.code("baker", top=2.5)
