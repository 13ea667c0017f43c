from pathlib import Path

import polars as pl
import pytest

from metier import Coder, MetierError


@pytest.fixture(scope="module")
def coder():
    return Coder.load()


@pytest.mark.parametrize("jobs", [{"title": ["baker"]}, b"baker", Path("jobs.csv")])
def test_non_text_jobs_are_rejected(coder, jobs):
    with pytest.raises(MetierError, match="read them into a table"):
        coder.code(jobs)


def test_the_cells_of_a_pandas_row_may_be_missing_or_numbers(coder):
    assert coder.code("baker", description=float("nan"), context=3118) == coder.code("baker")


def test_texts_instead_of_column_names_are_rejected(coder):
    with pytest.raises(MetierError, match="names of its columns"):
        coder.code(pl.DataFrame({"title": ["baker"]}), description=["bakes bread"])


def test_a_description_alone_is_explained(coder):
    assert coder.explain(None, description="We bake bread every morning").answer.code == "51-3011"


def test_a_major_group_shows_its_closest_titles(coder):
    assert coder.explain("Java developer", level="major").examples["15-0000"][0].lower() == "java developer"


def test_override_without_a_code_is_skipped():
    assert Coder.load(overrides={"baker": None}).code("baker").status == "coded"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda coder: coder.probabilities(["baker", "cook"], [["51-3011"]]), "got 2 and 1"),
        (lambda coder: coder.probabilities(["baker"], [["51-3011"], ["35-2014"]]), "got 1 and 2"),
        (lambda coder: coder.probabilities(["baker"], ["51-3011"]), "one list of codes for each title"),
        (lambda coder: coder.probabilities("baker", [["51-3011"]]), "`titles` must be a list"),
        (lambda coder: Coder.load(coder), "`model` must be the path of a saved model, got Coder"),
        (lambda coder: Coder.load(encoder=3), "`encoder` must be"),
        (lambda coder: Coder.load(overrides=3), "got int"),
        (lambda coder: coder.code("baker", min_confidence="0.5"), "a number from 0 to 1, got '0.5'"),
        (lambda coder: coder.code("baker", top=[1, 2]), "whole number"),
        (lambda coder: coder.code("baker", all_levels="no"), "`all_levels` must be True or False"),
        (lambda coder: coder.code("baker", level=["major"]), "major, minor"),
        (lambda coder: coder.explain(["baker"]), "`title` must be a single text"),
        (lambda coder: coder.save(None), "`path` must be"),
    ],
)
def test_invalid_argument_raises_an_error_with_the_cause(coder, call, message):
    with pytest.raises(MetierError, match=message):
        call(coder)
