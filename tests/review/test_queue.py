import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

pytest.importorskip("filelock")

from metier import MetierError
from metier.review.database import FORMAT_VERSION
from metier.review.queue import LeaseManager, ReviewQueue
from metier.review.records import ConflictError, NotFoundError, ReviewProgress
from metier.review.store import ReviewStore


@pytest.fixture
def queue(tmp_path):
    store = ReviewStore(tmp_path)
    queue = ReviewQueue(store, store.create_review("codes", "jobs.csv", {"uploads": []}).id)
    queue.upsert_items((number, 1, "{}") for number in (1, 2, 3))
    return queue


def save_code(queue, number, code, reviewer="one"):
    version = queue.get_item(number).version
    return queue.save_decision(number, {"code": code}, version=version, reviewer=reviewer, model="m")


def test_undo_reverts_only_the_reviewers_decisions_in_reverse_order(queue):
    save_code(queue, 1, "a", "two")
    save_code(queue, 1, "b")
    save_code(queue, 2, "c")
    save_code(queue, 3, "d", "two")
    assert not queue.undo_decision("one").is_done
    assert queue.undo_decision("one").decision.verdict == {"code": "a"}
    with pytest.raises(NotFoundError):
        queue.undo_decision("one")
    assert [bool(decision.undone_at) for decision in queue.list_decisions()] == [False, True, True, False]


def test_undo_does_not_revert_a_decision_that_another_reviewer_replaced(queue):
    save_code(queue, 2, "a")
    save_code(queue, 1, "b")
    save_code(queue, 1, "c", "two")
    with pytest.raises(ConflictError):
        queue.undo_decision("one")
    assert queue.get_item(1).decision.reviewer == "two"
    assert queue.undo_decision("one").number == 2


def test_a_decision_on_a_stale_version_is_rejected_even_after_an_undo(queue):
    save_code(queue, 1, "a")
    queue.undo_decision("one")
    with pytest.raises(ConflictError):
        queue.save_decision(1, {}, version=0, reviewer="two", model="m")


def test_the_next_pending_item_wraps_round(queue):
    save_code(queue, 2, "a")
    assert [queue.find_next_pending(after).number for after in (0, 1, 3)] == [1, 3, 1]


def test_reviewers_lease_different_items_while_unleased_ones_remain(queue):
    leases = LeaseManager()
    assert [leases.acquire_next_item(reviewer, queue).number for reviewer in "abacd"] == [1, 2, 1, 3, 1]


def test_clean_up_fails_only_jobs_whose_lock_is_free(queue):
    store = queue.store
    with store.create_job_lock(queue.review_id):
        ReviewStore(store.directory).clean_up()
        assert store.get_review(queue.review_id).state == "working"
    ReviewStore(store.directory).clean_up()
    assert store.get_review(queue.review_id).state == "failed"


@pytest.mark.parametrize(
    ("pragma", "message"), [("user_version = 1000", "Upgrade"), ("application_id = 1", "not a Metier")]
)
def test_a_database_of_a_newer_format_or_another_application_is_rejected(queue, pragma, message):
    with closing(sqlite3.connect(queue.store.database_path)) as connection:
        connection.execute(f"PRAGMA {pragma}")
    with pytest.raises(MetierError, match=message):
        ReviewStore(queue.store.directory)


def reorder(queue, unsure_numbers, confident_numbers):
    queue.reorder_items(unsure_numbers, confident_numbers, {"items": 3, "item_rows": 3, "learning": {}})
    return queue.store.get_review(queue.review_id).summary["learning"]


def test_reordering_removes_confident_items_and_a_later_round_can_return_them(queue):
    learning = reorder(queue, [3, 1], [2])
    assert (learning["pending_before"], learning["pending_after"]) == (3, 2)
    assert [queue.find_next_pending(after).number for after in (0, 3, 1, 2)] == [3, 1, 3, 3]
    assert reorder(queue, [2, 3, 1], [])["pending_after"] == queue.get_progress().items == 3


def test_reordering_leaves_decisions_and_versions_unchanged(queue):
    decided = save_code(queue, 1, "a")
    reorder(queue, [3], [1, 2])
    assert queue.get_item(1) == decided
    assert queue.get_progress() == ReviewProgress(2, 1, 2, 1)
    queue.save_decision(2, {}, version=0, reviewer="two", model="m")
    assert queue.get_progress() == ReviewProgress(3, 2, 3, 2)


def test_an_item_that_was_confident_in_an_earlier_round_returns_to_the_queue_on_undo(queue):
    reorder(queue, [1, 3], [2])
    save_code(queue, 2, "a")
    reorder(queue, [2, 3, 1], [])
    queue.undo_decision("one")
    assert [queue.find_next_pending(after).number for after in (0, 2, 3)] == [2, 3, 1]


def test_only_failed_does_not_delete_a_review_that_was_restarted(queue):
    store = queue.store
    store.delete_review(queue.review_id, only_failed=True)
    store.mark_failed(queue.review_id, "cause")
    assert queue.find_next_pending()
    store.delete_review(queue.review_id, only_failed=True)
    assert store.list_reviews() == []


def test_restarting_a_failed_first_job_discards_its_items_and_decisions(queue):
    save_code(queue, 1, "a")
    queue.store.mark_failed(queue.review_id, "cause")
    assert queue.store.mark_working(queue.review_id, "failed").message == ""
    assert (queue.find_next_pending(), queue.list_decisions()) == (None, [])


def test_a_format_1_database_is_migrated_with_its_rows_and_queue_order(tmp_path):
    released = Path(__file__).parents[1] / "released" / "format_1" / "serve"
    database_path = shutil.copytree(released, tmp_path / "serve") / "reviews.sqlite"

    def read_rows(query):
        with closing(sqlite3.connect(database_path)) as connection:
            return connection.execute(query).fetchall()

    item_query = "SELECT review, number, rows, content, version, decision, is_done FROM items ORDER BY 1, 2"
    queries = ["SELECT * FROM reviews", "SELECT * FROM decisions", item_query]
    expected = list(map(read_rows, queries))
    for _ in range(2):
        ReviewStore(database_path.parent)
    assert read_rows("PRAGMA user_version") == [(FORMAT_VERSION,)]
    assert list(map(read_rows, queries)) == expected
    assert read_rows("SELECT * FROM items WHERE position != number OR is_recoded") == []
