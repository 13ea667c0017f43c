import polars as pl
import pytest

from metier.coding.non_jobs import NonJobFilter
from metier.coding.predictions import Status
from metier.text.jobs import Jobs


@pytest.mark.parametrize(
    "title",
    [
        "jobless and looking for a new job",
        "unemployed and looking for employment",
        "laid off, actively seeking work",
        "my husband and I are both retired",
        "receiving disability allowance",
        "stay at home mom of 3",
        "not working due to a back injury",
        "unemployed because the factory closed",
        "not a driver, retired",
    ],
)
def test_sentence_about_not_working_gets_no_code(built_in_coder, title):
    assert built_in_coder.code(title).status == "not_working"


@pytest.mark.parametrize(
    "title",
    [
        "I'm not a lawyer",
        "not nurse",
        "never worked as a cashier",
        "Dentist’s Wife",
        "MINERS WIDOW",
        "navy spouse",
        "wife of a pilot",
        "my father was a carpenter",
        "married to an accountant",
    ],
)
def test_negated_or_relatives_job_gets_no_code(built_in_coder, title):
    assert built_in_coder.code(title).status == "no_match"


@pytest.mark.parametrize(
    "title", ["details requested", "Occupation not provided", "respondent refused to say", "INFO UNAVAILABLE"]
)
def test_form_note_is_empty(built_in_coder, title):
    assert built_in_coder.code(title).status == "empty"


@pytest.mark.parametrize(
    ("title", "expected_code"),
    [
        ("not a doctor but a pharmacist", "29-1051"),
        ("im not a chef im a baker", "51-3011"),
        ("plumber (not an electrician)", "47-2152"),
        ("librarian and farmer's wife", "25-4022"),
        ("my wife is a nurse and I am a roofer", "47-2181"),
        ("retired due to injury, was a roofer", "47-2181"),
    ],
)
def test_own_job_is_coded_beside_a_disclaimed_one(built_in_coder, title, expected_code):
    assert built_in_coder.code(title).code == expected_code


def test_description_replaces_a_disclaimed_title(built_in_coder):
    assert built_in_coder.code("not a chef", description="I bake bread and pastries").code == "51-3011"


@pytest.mark.parametrize(
    "title",
    [
        "retired pharmacist",
        "vet's receptionist",
        "mother's helper",
        "mother baby nurse",
        "caregiver for my wife",
        "Not-for-profit accountant",
        "Engineer, not elsewhere classified",
        "owner of Smith & Son",
        "due diligence analyst",
        "disability benefits advisor",
        "information officer",
        "data",
        "nursing student",
    ],
)
def test_real_title_is_passed_to_the_model_unchanged(built_in_coder, title):
    jobs, statuses = NonJobFilter(built_in_coder.taxonomy).filter_jobs(Jobs([title]))
    assert (jobs.titles, statuses.tolist()) == ([title], [Status.coded])


def test_no_title_of_the_taxonomy_is_rejected(built_in_coder):
    titles = built_in_coder.taxonomy.terms.filter(pl.col("kind") != "keyword")["text"].to_list()
    jobs, statuses = NonJobFilter(built_in_coder.taxonomy).filter_jobs(Jobs(titles))
    assert jobs.titles == titles
    assert not statuses.any()
