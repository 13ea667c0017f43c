"""Coding an upload, and reading it again for an export, in process."""

import polars as pl
import pytest

pytest.importorskip("filelock")

from metier import Coder, MetierError
from metier.review.coded_file import code_upload, create_coding_run, open_upload
from metier.review.codes import write_coded_file
from metier.review.queue import ReviewQueue
from metier.review.store import ReviewStore


@pytest.fixture(scope="module")
def coder():
    return Coder.load()


@pytest.fixture
def store(tmp_path):
    return ReviewStore(tmp_path)


def code_text(store, coder, text, **settings):
    """Return the review of `text` without `settings`, as if an earlier release had inferred them."""
    with store.uploads.create_upload("jobs.csv") as (upload_id, file):
        file.write(text.encode())
    review = store.create_review("codes", "jobs.csv", {"uploads": [upload_id]} | settings)
    code_upload(store, review, coder)
    review = store.get_review(review.id)
    for name in settings:
        del review.settings[name]
    return review


@pytest.mark.parametrize(
    ("text", "header_row"),
    [
        ("Beruf\nbaker\nwelder\n", 0),
        ("my current job\nbaker\nwelder\n", 1),
        ("Umfrage,2020\nid,Beruf\n1,baker\n2,welder\n", 2),
    ],
)
def test_an_export_has_the_header_that_was_coded(store, coder, text, header_row):
    review = code_text(store, coder, text, header_row=header_row)
    write_coded_file(store, review, store.directory / "coded.parquet")
    coded = pl.read_parquet(store.directory / "coded.parquet").tail(2)
    rows = coded[review.summary["columns"]["title"], "occupation_code"].rows()
    assert rows == [("baker", "51-3011"), ("welder", "51-4121")]


@pytest.mark.parametrize("text", ["title\nwelder\n", "title\ncook\nbaker\nwelder\n", "a,b\n1,2\n"])
def test_an_export_fails_if_the_rows_are_not_those_that_were_coded(store, coder, text):
    review = code_text(store, coder, "title\nbaker\nwelder\n")
    store.uploads.get_path(review.settings["uploads"][0]).write_text(text)
    with pytest.raises(MetierError, match="rows that were coded"):
        write_coded_file(store, review, store.directory / "coded.csv")
    assert not (store.directory / "coded.csv").exists()


def test_a_later_run_reads_the_columns_that_were_coded(store, coder):
    review = code_text(store, coder, "title,Beschreibung\nbaker,Brot\n", description="")
    with open_upload(store, review) as table:
        assert create_coding_run(review, table, coder).columns == ("title", None, None)


@pytest.mark.parametrize(
    ("description", "expected"),
    [("<P>xxqz<BR>zzxqk", "xxqz zzxqk"), ("&lt;li&gt;xxqz", "xxqz"), ("xxqz at <company>", None)],
)
def test_an_item_has_the_plain_text_of_an_html_description(store, coder, description, expected):
    review = code_text(store, coder, f"title,description\nqwrtzp,{description}\n", review_below=1)
    assert ReviewQueue(store, review.id).get_item(1).content["without_markup"] == expected
