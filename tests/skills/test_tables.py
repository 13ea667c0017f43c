"""`extract_skills`, the command, and imputation from their output."""

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from metier import MetierError, extract_skills, impute
from metier.cli.app import app


@pytest.fixture(autouse=True)
def _reuse_extractor(extractor, monkeypatch):
    monkeypatch.setattr(type(extractor), "load", lambda *arguments, **options: extractor)


@pytest.fixture
def postings():
    descriptions = ["Welding, rigging", "Python, SQL", "Benefits:\nPerks", "<p>Know SQL well</p>", "Welding"]
    return pl.DataFrame(
        {"id": [*"abcde"], "description": descriptions, "code": ["51", "15", "15", None, None]}
    )


def test_a_skill_has_its_rows_number_and_id(postings):
    assert extract_skills(postings, top=1)["row", "id"].rows() == [(1, "a"), (2, "b"), (4, "d"), (5, "e")]


@pytest.mark.parametrize(
    "texts", ["SQL", ["SQL", None], pl.Series(["SQL"]), pd.DataFrame({"advert": ["SQL"]})]
)
def test_texts_may_be_a_string_a_list_or_a_table(texts):
    assert list(extract_skills(texts)["skill_title"]) == ["SQL"]


def test_every_usual_column_of_text_is_read_and_a_section_ends_with_its_cell():
    table = pl.DataFrame(
        {"Job Title": ["Java"], "description": ["Benefits:"], "skills": [["SQL", "Git"]], "city": ["Python"]}
    )
    assert set(extract_skills(table)["skill_title"]) == {"Java", "SQL", "Git"}
    assert set(extract_skills(table, title="", description="city,skills")["skill_title"]) == {
        "Python",
        "SQL",
        "Git",
    }


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (pl.DataFrame({"a": ["some text"], "b": ["more text"]}), {}, "Choose one with `description`"),
        (pl.DataFrame({"text": ["SQL"]}), {"id": "ref"}, 'no column "ref"'),
        ([{"text": "SQL"}], {}, "must be a text"),
    ],
)
def test_unclear_input_is_refused(texts, options, message):
    with pytest.raises(MetierError, match=message):
        extract_skills(texts, **options)


def test_the_command_writes_what_the_function_returns(postings, tmp_path, monkeypatch):
    monkeypatch.setattr("metier.tables.table.BATCH_ROWS", 2)
    postings.write_csv(tmp_path / "in.csv")
    result = CliRunner().invoke(
        app, ["skills", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.parquet")]
    )
    assert "in 4 of 5 rows" in result.stderr
    monkeypatch.setattr("metier.tables.table.BATCH_ROWS", 10)
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), extract_skills(postings))


@pytest.mark.parametrize("dropped", [(), "id"])
def test_imputing_from_text_equals_imputing_from_its_extracted_skills(postings, dropped):
    postings = postings.drop(dropped)
    imputed = impute(postings, calibrate=False)
    assert imputed["code", "method"].rows() == [("15", "knn"), ("51", "knn")]
    assert_frame_equal(imputed, impute(postings, extract_skills(postings), calibrate=False))


def test_a_table_of_skills_with_ids_needs_postings_with_ids(postings):
    with pytest.raises(MetierError, match="no column of ids"):
        impute(postings.drop("id"), pl.DataFrame({"id": [1], "skill": ["SQL"]}))


def test_a_taxonomy_is_refused_where_skills_are_given(postings):
    with pytest.raises(MetierError, match="`taxonomy` applies only"):
        impute(postings, extract_skills(postings), taxonomy="esco")
