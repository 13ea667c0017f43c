"""Rounds of learning in a review of codes, in process."""

from itertools import product

import polars as pl
import pytest

pytest.importorskip("filelock")

from metier import Coder, MetierError
from metier.review import learning
from metier.review.coded_file import code_upload
from metier.review.codes import build_verdict, write_coded_file
from metier.review.queue import ReviewQueue
from metier.review.store import ReviewStore

PREFIXES = ["north", "south", "east", "west", "central", "regional", "weekend", "night"]
TITLES = [*map(" ".join, product(PREFIXES, ["analyst", "analyst ii", "analyst iii", "lead analyst"]))]
THRESHOLD = 0.8
DECISION_COUNT = 20


@pytest.fixture(scope="module")
def coder():
    return Coder.load(overrides={"plumber": "35-3023"})


@pytest.fixture
def queue(coder, tmp_path):
    store = ReviewStore(tmp_path)
    rows = pl.DataFrame({"title": [*TITLES, "plumber", "welder"]}).with_columns(industry=pl.lit("firm"))
    with store.uploads.create_upload("jobs.csv") as (upload_id, file):
        rows.write_csv(file)
    review = store.create_review("codes", "jobs.csv", {"uploads": [upload_id], "review_below": THRESHOLD})
    code_upload(store, review, coder)
    return ReviewQueue(store, review.id)


def run_learning_round(queue, coder, code, **options):
    """Assign `code` to the first items, learn, and return the coded file."""
    store = queue.store
    verdict = build_verdict(coder.taxonomy, "detailed", code, None)
    for item in map(queue.get_item, range(1, DECISION_COUNT + 1)):
        queue.save_decision(item.number, verdict, version=item.version, reviewer="one", model="m")
    learning.learn_from_decisions(store, store.get_review(queue.review_id), coder, **options)
    write_coded_file(store, store.get_review(queue.review_id), store.directory / "coded.parquet")
    return pl.read_parquet(store.directory / "coded.parquet")


def test_changed_decisions_leave_no_trace_in_the_next_round(queue, coder):
    run_learning_round(queue, coder, "51-3011", adjust_prior=False)
    coded = run_learning_round(queue, coder, "29-1141", adjust_prior=False)
    progress = queue.get_progress()
    assert "51-3011" not in coded["occupation_code"]
    assert coded["occupation_code"].tail(2).to_list() == ["35-3023", "51-4121"]
    assert (coded["occupation_confidence"] < THRESHOLD).sum() == progress.rows - progress.rows_done


def test_the_prior_is_adjusted_to_the_file_once(queue, coder, monkeypatch):
    job_counts = []

    def record_jobs(base, jobs):
        job_counts.append(len(jobs))
        return base

    monkeypatch.setattr("metier.training.prior.adjust_distilled_prior", record_jobs)
    monkeypatch.setattr(learning, "_MIN_PRIOR_ROW_COUNT", 10)
    monkeypatch.setattr(learning, "_MAX_PRIOR_ROW_COUNT", 17)
    for _ in range(2):
        coded = run_learning_round(queue, coder, "51-3011", adjust_prior=True)
    assert job_counts == [17]
    assert coded["occupation_status"][-2] == "override"


def test_a_model_that_cannot_be_adapted_is_refused(queue, coder):
    with pytest.raises(MetierError, match="cannot be adapted"):
        run_learning_round(queue, Coder(coder.model, object()), "51-3011", adjust_prior=False)


def test_a_decision_that_is_undone_during_learning_returns_to_the_queue(queue, coder, monkeypatch):
    adapt_coder = learning._adapt_coder

    def undo_and_adapt(*arguments):
        queue.undo_decision("one")
        return adapt_coder(*arguments)

    monkeypatch.setattr(learning, "_adapt_coder", undo_and_adapt)
    coded = run_learning_round(queue, coder, "51-3011", adjust_prior=False)
    title = queue.get_item(DECISION_COUNT).content["title"]
    assert coded.filter(title=title)["occupation_code"].item() != "51-3011"
    assert queue.get_progress().rows - queue.get_progress().rows_done == (
        (coded["occupation_confidence"] < THRESHOLD).sum()
    )


def test_an_override_is_kept_if_the_server_no_longer_has_it(queue, coder):
    coded = run_learning_round(queue, Coder(coder.model, coder.scorer), "51-3011", adjust_prior=False)
    assert coded.filter(title="plumber")["occupation_code", "occupation_status"].row(0) == (
        "35-3023",
        "override",
    )
