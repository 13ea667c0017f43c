"""The route that lists reviews, in process."""

from types import SimpleNamespace

from metier.review.store import ReviewStore
from metier.web.api import reviews


def test_a_review_that_is_deleted_during_the_request_is_omitted(tmp_path, monkeypatch):
    store = ReviewStore(tmp_path)
    kept, deleted = (store.create_review("codes", "jobs.csv", {"uploads": []}) for _ in range(2))
    store.delete_review(deleted.id)
    monkeypatch.setattr(store, "list_reviews", lambda: [deleted, kept])
    monkeypatch.setattr(reviews, "get_services", lambda _: SimpleNamespace(store=store))
    assert [review.id for review in reviews.list_reviews(None)] == [kept.id]
