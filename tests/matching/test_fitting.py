"""The subword encoder, fitted to a taxonomy of the user's."""

from dataclasses import replace

import pytest

from metier import Coder, train
from metier.matching.fitting import load_subword_model


@pytest.fixture(autouse=True)
def empty_home(monkeypatch, tmp_path):
    monkeypatch.setenv("METIER_HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Night shift ICU RN", "Nurse"),
        ("MIG/TIG fabricator", "Welder"),
        ("Zahnärztin", "Dentist"),
        ("boulanger", "Baker"),
        ("电工", "Electrician"),
    ],
)
def test_title_in_any_language_finds_its_occupation(staff, title, expected):
    assert Coder.load(taxonomy=staff).code(title).title == expected


@pytest.mark.parametrize("title", ["astronomer", "tax lawyer", "fisherman"])
def test_job_outside_the_taxonomy_gets_no_confident_code(staff, title):
    assert Coder.load(taxonomy=staff).code(title).status in ("review", "no_match")


def test_titles_of_a_language_that_was_not_pretrained_are_learned(build_taxonomy):
    titles = {"1": "φούρναρης", "2": "οδηγός λεωφορείου", "3": "νοσοκόμα"}
    answers = Coder.load(taxonomy=build_taxonomy(titles, language="el")).code(list(titles.values()))
    assert [(answer.code, answer.status) for answer in answers] == [(code, "coded") for code in titles]


def test_second_load_reads_the_cache(staff):
    first_reports, second_reports = [], []
    first = load_subword_model(staff, lambda *report: first_reports.append(report))
    second = load_subword_model(staff, lambda *report: second_reports.append(report))
    assert first_reports[-1][1] == 1
    assert second_reports == []
    assert second.name == first.name


def test_changed_title_invalidates_the_cache(staff):
    Coder.load(taxonomy=staff)
    changed = replace(
        staff, nodes=staff.nodes.with_columns(staff.nodes["title"].replace("Baker", "Tax lawyer"))
    )
    assert Coder.load(taxonomy=changed).code("tax lawyer").code == "11"


def test_saved_model_gives_the_same_answers_without_the_cache(staff, tmp_path, monkeypatch):
    coder = Coder.load(taxonomy=staff)
    coder.save(tmp_path / "staff.metier")
    monkeypatch.setenv("METIER_HOME", str(tmp_path / "other"))
    titles = ["pastry maker", "Schweißer"]
    assert Coder.load(tmp_path / "staff.metier").code(titles) == coder.code(titles)


def test_taxonomy_of_one_occupation_can_be_fitted(build_taxonomy):
    assert Coder.load(taxonomy=build_taxonomy({"1": "Baker"})).code("baker").code == "1"


def test_training_without_labels_returns_the_fitted_model(staff):
    assert train(taxonomy=staff).model.name == Coder.load(taxonomy=staff).model.name
