"""Routes common to reviews of codes and of crosswalks."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from metier.review.queue import ReviewQueue
from metier.review.records import Decision, Item, NotFoundError, Review, ReviewProgress
from metier.review.store import ReviewStore
from metier.web.api.fields import ItemNumber, Name, NonNegativeInt, RequestModel, ReviewerName, ReviewId
from metier.web.jobs import build_first_job
from metier.web.services import Services, get_services
from metier.web.workers import Job

router = APIRouter(prefix="/api/reviews", tags=["Reviews"])


@dataclass(frozen=True)
class ReviewStatus(Review):
    tally: ReviewProgress


@dataclass(frozen=True)
class ItemResponse:
    """An item, or null if none is pending, and the review's progress."""

    item: Item | None
    tally: ReviewProgress


class ReviewerRequest(RequestModel):
    reviewer: ReviewerName


class DecisionRequest(ReviewerRequest):
    version: NonNegativeInt
    model: Name | None = Field(None, description="The model whose proposal was shown; the latest by default")


def get_review_status(store: ReviewStore, review: Review) -> ReviewStatus:
    return ReviewStatus(**vars(review), tally=ReviewQueue(store, review.id).get_progress())


async def start_job(services: Services, job: Job, review: Review) -> ReviewStatus:
    """Run `job` in the background for a `review` in the state `working`, and return its status."""
    services.workers.start_job(job, review)
    return await run_in_threadpool(get_review_status, services.store, review)


def _get_queue(request: Request, review_id: str) -> ReviewQueue:
    store = get_services(request).store
    return ReviewQueue(store, store.get_ready_review(review_id).id)


@router.get("", operation_id="list_reviews")
def list_reviews(request: Request) -> list[ReviewStatus]:
    """List all reviews, newest first."""
    store = get_services(request).store
    statuses = []
    for review in store.list_reviews():
        # Another request may have deleted it since.
        with suppress(NotFoundError):
            statuses.append(get_review_status(store, review))
    return statuses


@router.get("/{review}", operation_id="get_review")
def get_review(review_id: ReviewId, request: Request) -> ReviewStatus:
    """Return a review's status. Poll this while `state` is `working`."""
    store = get_services(request).store
    return get_review_status(store, store.get_review(review_id))


@router.delete("/{review}", status_code=204, operation_id="delete_review")
def delete_review(review_id: ReviewId, request: Request, only_failed: bool = False) -> None:
    """Cancel the review's job, and delete its files and decisions.

    With `only_failed`, a review in any state but `failed` is unchanged.
    """
    get_services(request).store.delete_review(review_id, only_failed=only_failed)


@router.post("/{review}/retry", status_code=202, operation_id="retry_review")
async def retry_review(review_id: ReviewId, request: Request) -> ReviewStatus:
    """Start a failed review again with the same settings. The status is 409 if it has not failed."""
    services = get_services(request)
    review = await run_in_threadpool(services.store.get_review, review_id)
    job = await run_in_threadpool(build_first_job, services, review.kind, review.settings)
    return await start_job(
        services, job, await run_in_threadpool(services.store.mark_working, review.id, "failed")
    )


@router.get("/{review}/next", operation_id="next_item")
def get_next_item(
    review_id: ReviewId, reviewer: ReviewerName, request: Request, after: NonNegativeInt = 0
) -> ItemResponse:
    """Lease the pending item that follows item `after`, preferring those that no one else has leased."""
    queue = _get_queue(request, review_id)
    item = get_services(request).leases.acquire_next_item(reviewer, queue, after)
    return ItemResponse(item, queue.get_progress())


@router.get("/{review}/items", operation_id="decided_items")
def list_decided_items(
    review_id: ReviewId,
    request: Request,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    skip: NonNegativeInt = 0,
    search: Annotated[str, Query(alias="q", max_length=200)] = "",
) -> list[Item]:
    """List the items that have a decision, most recent first.

    With `q`, only those with all of its words in their text, verdict or reviewer's name.
    """
    return _get_queue(request, review_id).list_decided_items(limit, skip, search)


@router.get("/{review}/items/{number}", operation_id="get_item")
def get_item(review_id: ReviewId, item_number: ItemNumber, request: Request) -> ItemResponse:
    """Return an item. Numbers start at 1."""
    queue = _get_queue(request, review_id)
    return ItemResponse(queue.get_item(item_number), queue.get_progress())


@router.post("/{review}/undo", operation_id="undo")
def undo_decision(review_id: ReviewId, body: ReviewerRequest, request: Request) -> ItemResponse:
    """Undo the reviewer's most recent decision. Repeat the request to undo earlier ones."""
    queue = _get_queue(request, review_id)
    return ItemResponse(queue.undo_decision(body.reviewer), queue.get_progress())


@router.get("/{review}/history", operation_id="history")
def list_decisions(review_id: ReviewId, request: Request) -> list[Decision]:
    """List all decisions in chronological order, including replaced and undone ones."""
    return _get_queue(request, review_id).list_decisions()
