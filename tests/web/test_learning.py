"""Learning from a review's decisions, through the page and the API."""

from itertools import product

import polars as pl
import pytest

from metier import Coder, train

expect = pytest.importorskip("playwright.sync_api").expect

# In this company, every analyst is a baker. The last two rows are confident, and unreadable.
PREFIXES = ["north", "south", "east", "west", "central", "regional", "weekend", "night"]
TITLES = [*map(" ".join, product(PREFIXES, ["analyst", "analyst ii", "analyst iii", "lead analyst"]))]
JOBS = "\n".join(["title", *TITLES, "welder", "qwrtzp"])
BAKERS = "51-3011"
DECISION_COUNT = 21


def download(server, review, export):
    response = server.send_request("GET", f"code-reviews/{review['id']}/downloads/{export}")
    assert response.ok, response.text
    return response.content


@pytest.fixture
def review(server):
    review = server.code_file(JOBS, review_below=0.8)
    for number in range(1, DECISION_COUNT + 1):
        assert server.save_decision(review, number, code=BAKERS).ok
    return review


def test_learning_shrinks_the_queue_and_keeps_every_decision(page, open_review, server, review, tmp_path):
    route = f"reviews/{review['id']}"
    history = server.get(f"{route}/history")
    pending_count = review["tally"]["items"] - DECISION_COUNT
    open_review(server, review)
    page.get_by_role("button", name="Learn from decisions").click()
    expect(page.locator(".coverage")).to_contain_text(f"the queue shrank from {pending_count} to")
    remaining_count = server.get(route)["summary"]["learning"]["pending_after"]
    expect(page.locator(".progress")).to_contain_text(f"21 of {DECISION_COUNT + remaining_count}")
    assert server.get(f"{route}/history") == history

    coded = pl.read_csv(download(server, review, "coded"))
    is_unsure = (pl.col("occupation_confidence") < 0.8).fill_null(True)
    assert coded.filter(is_unsure).height == remaining_count
    assert set(coded.remove(is_unsure)["occupation_code"]) == {BAKERS, "51-4121"}
    assert coded["occupation_reviewer"].count() == DECISION_COUNT

    page.get_by_text("Download", exact=True).click()
    with page.expect_download() as model_download:
        page.get_by_role("button", name="Adapted model").click()
    expected = train(pl.read_csv(download(server, review, "training")), base="soc")
    adapted = Coder.load(model_download.value.path())
    assert adapted.code("night analyst").confidence == pytest.approx(
        expected.code("night analyst").confidence, abs=0.01
    )
    model = server.get(f"code-{route}/model")["model"]
    assert server.post("code", title="night analyst", model=model)["model"] == adapted.model.name

    # An undone decision returns to the queue with its first answer, not the one that it taught.
    undone = server.post(f"{route}/undo", reviewer="one")
    assert undone["tally"]["items"] - undone["tally"]["items_done"] == remaining_count + 1
    coded = pl.read_csv(download(server, review, "coded"))
    assert coded.filter(title=undone["item"]["content"]["title"])["occupation_code"].item() != BAKERS


def test_learning_from_too_few_decisions_says_how_many_are_missing(page, open_review, server):
    review = server.code_file(JOBS, review_below=0.8)
    server.save_decision(review, 1, code=BAKERS)
    open_review(server, review)
    page.get_by_role("button", name="Learn from decisions").click()
    expect(page.get_by_role("alert")).to_contain_text("Decide 19 more")
    assert server.send_request("GET", f"code-reviews/{review['id']}/downloads/model").status_code == 409
