"""The counts of a coded file, through the API and in a real browser."""

import polars as pl
import pytest

from metier import tabulate
from metier.review.counts import MAX_GROUP_COUNT

expect = pytest.importorskip("playwright.sync_api").expect

JOBS = """title,region,posted,weight
baker,north,01/02/2025,1
baker,south,03/02/2025,2
plumber,south,04/03/2025,3
qwrtzp,south,05/03/2025,4
retired,,06/03/2025,5
"""


@pytest.fixture(scope="module")
def review(server):
    """A review in which "qwrtzp" was decided to be a baker."""
    review = server.code_file(JOBS)
    assert server.save_decision(review, 1, code="51-3011", model="another model 1").ok
    return review


def test_the_counts_include_the_decisions(server, review):
    [group] = server.get(f"code-reviews/{review['id']}/counts", top=1)["groups"]
    expected = {"occupation_code": "51-3011", "occupation_title": "Bakers", "count": 3, "share": 0.6}
    assert group == {"name": None, "total": 5, "occupation_count": 3, "counts": [expected]}


def test_the_download_equals_the_tabulation_of_the_coded_file(server, review):
    options = {"by": "region", "weight": "weight", "level": "major"}
    path = f"code-reviews/{review['id']}"
    coded = server.send_request("GET", f"{path}/downloads/coded", params={"format": "parquet"})
    counts = server.send_request("GET", f"{path}/counts/download", params=options | {"format": "parquet"})
    expected = tabulate(pl.read_parquet(coded.content).drop("occupation_model"), **options)
    assert pl.read_parquet(counts.content).equals(expected)


def test_too_many_groups_are_refused(server):
    review = server.code_file("title,id\n" + "".join(f"baker,{i}\n" for i in range(MAX_GROUP_COUNT + 1)))
    response = server.send_request("GET", f"code-reviews/{review['id']}/counts", params={"by": "id"})
    assert "download the counts" in response.json()["detail"]


def test_the_page_charts_groups_and_downloads_the_same_counts(page, server, review, open_review):
    open_review(server, review)
    page.get_by_role("link", name="Counts").click()
    expect(page.locator(".chart tbody tr").first).to_have_text("51-3011 Bakers360%")
    page.get_by_label("Group by").select_option("posted")
    page.get_by_label("Period").select_option("month")
    expect(page.get_by_role("alert")).to_contain_text("“Date order”")
    page.get_by_label("Date order").select_option("dmy")
    expect(page.locator("caption bdi")).to_have_text(["2025-02", "2025-03"])
    downloads = {}
    for label in ("CSV", "Report with charts"):
        page.get_by_text("Download", exact=True).click()
        with page.expect_download() as download:
            page.get_by_role("button", name=label).click()
        downloads[download.value.suggested_filename] = download.value.path()
    assert pl.read_csv(downloads["jobs-counts.csv"])["posted", "count"].row(0) == ("2025-02", 2)
    assert "<svg" in downloads["jobs-counts.html"].read_text("utf-8")
