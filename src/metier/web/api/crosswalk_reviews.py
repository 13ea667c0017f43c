"""Routes for aligning two taxonomies and reviewing the proposed links."""

from typing import Annotated, Any, Literal

import fastapi
from fastapi import APIRouter, Request
from fastapi.responses import FileResponse
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from metier.review import crosswalks
from metier.review.crosswalks import Coverage, LinkVerdict, Side
from metier.review.queue import ReviewQueue
from metier.review.search import roll_up_code, search_nodes
from metier.web.api.fields import ItemNumber, Level, Name, RequestModel, ReviewId, SearchLimit, SearchQuery
from metier.web.api.reviews import DecisionRequest, ItemResponse, ReviewStatus, start_job
from metier.web.api.taxonomies import Match, Profile, build_profile
from metier.web.api.uploads import DOWNLOAD_ROUTE_OPTIONS, create_download
from metier.web.jobs import build_first_job, resolve_alignment_inputs
from metier.web.services import get_services

router = APIRouter(prefix="/api/crosswalk-reviews", tags=["Reviews of crosswalks"])
SideParameter = Annotated[Side, fastapi.Path(alias="end")]


class TableLayout(RequestModel):
    """How to read an uploaded taxonomy. Each is a name or a number from 1, and is detected by default."""

    sheet: Name | None = None
    code_column: Name | None = None
    title_column: Name | None = None
    parent_column: Name | None = None
    description_column: Name | None = None


class AlignRequest(RequestModel):
    """`source` and `target` are taxonomy names from /api/catalogue, or upload IDs."""

    source: Name
    target: Name
    source_level: Level = None
    target_level: Level = None
    source_layout: TableLayout = TableLayout()
    target_layout: TableLayout = TableLayout()
    top: int = Field(5, ge=1, le=20)
    known: Name | None = Field(None, description="Pairs to start from: a crosswalk name or an upload ID")


class LinkDecision(DecisionRequest):
    """Replaces all verdicts on one source. A relation describes the target, "yes" accepts the proposed
    relation, and "no" rejects the target."""

    links: dict[Name, LinkVerdict] = Field({}, max_length=1000, description="Verdicts by target code")
    no_match: bool = False


@router.post("", status_code=202, operation_id="align")
async def create_crosswalk_review(body: AlignRequest, request: Request) -> ReviewStatus:
    """Start aligning two taxonomies. Poll /api/reviews/{review} for the progress."""
    services = get_services(request)
    settings = body.model_dump() | {"encoder": services.registry.encoder}
    upload_paths = resolve_alignment_inputs(services, settings).upload_paths
    names = (body.source, body.target)
    review_name = " to ".join(upload_paths[name].stem if name in upload_paths else name for name in names)
    settings["uploads"] = list(upload_paths)
    settings["upload_names"] = {upload_id: path.name for upload_id, path in upload_paths.items()}
    job = build_first_job(services, "crosswalk", settings)
    review = await run_in_threadpool(services.store.create_review, "crosswalk", review_name, settings)
    return await start_job(services, job, review)


@router.post("/{review}/proposals", status_code=202, operation_id="propose_again")
async def refresh_proposals(review_id: ReviewId, request: Request) -> ReviewStatus:
    """Recompute the proposals from the current verdicts. Decisions are accepted meanwhile."""
    services = get_services(request)
    review = await run_in_threadpool(services.store.get_ready_review, review_id, "crosswalk")
    review = await run_in_threadpool(services.store.mark_working, review.id)
    return await start_job(services, crosswalks.propose_links, review)


@router.put("/{review}/items/{number}", operation_id="decide_links")
def save_link_decision(
    review_id: ReviewId, item_number: ItemNumber, body: LinkDecision, request: Request
) -> ItemResponse:
    """Save the verdicts on a source's targets. The status is 409 if the item is no longer at `version`."""
    store = get_services(request).store
    review = store.get_ready_review(review_id, "crosswalk")
    queue = ReviewQueue(store, review.id)
    target = crosswalks.load_taxonomy(store, review, "target")
    item = queue.get_item(item_number)
    # Stored verdicts are sent back with each new one, and are not validated again.
    stored_codes = {link["code"] for link in item.decision.verdict["links"]} if item.decision else set()
    links = {
        code if code in stored_codes else roll_up_code(target, code, review.summary["target_level"]): verdict
        for code, verdict in body.links.items()
    }
    verdict, is_done = crosswalks.build_verdict(target, links, body.no_match)
    item = queue.save_decision(
        item_number,
        verdict,
        version=body.version,
        reviewer=body.reviewer,
        model=body.model or item.content["model"],
        is_done=is_done,
    )
    return ItemResponse(item, queue.get_progress())


@router.get("/{review}/coverage", operation_id="coverage")
def get_coverage(review_id: ReviewId, request: Request) -> Coverage:
    """Count the sources and targets that verdicts have matched."""
    store = get_services(request).store
    return crosswalks.compute_coverage(store, store.get_ready_review(review_id, "crosswalk"))


@router.get("/{review}/download", operation_id="download_crosswalk", **DOWNLOAD_ROUTE_OPTIONS)
async def download_crosswalk(
    review_id: ReviewId, request: Request, format: Literal["sssom.tsv", "ttl", "csv", "xlsx"] = "sssom.tsv"
) -> FileResponse:
    """Download the verdicts and the remaining proposals as SSSOM, SKOS or a table."""
    services = get_services(request)
    review = await run_in_threadpool(services.store.get_ready_review, review_id, "crosswalk")
    return await create_download(services, crosswalks.write_crosswalk, review, "crosswalk", format)


@router.get("/{review}/taxonomies/{end}/search", response_model=list[Match], operation_id="search_end")
def search_review_taxonomy(
    review_id: ReviewId, side: SideParameter, query: SearchQuery, request: Request, limit: SearchLimit = 50
) -> Any:
    """Search the review's copy of its source or target taxonomy, at the aligned level."""
    store = get_services(request).store
    review = store.get_ready_review(review_id, "crosswalk")
    taxonomy = crosswalks.load_taxonomy(store, review, side)
    return search_nodes(taxonomy, query, review.summary[f"{side}_level"]).head(limit).to_dicts()


@router.get(
    "/{review}/taxonomies/{end}/codes/{code:path}", response_model=Profile, operation_id="look_up_in_end"
)
def get_review_node(review_id: ReviewId, side: SideParameter, code: str, request: Request) -> Any:
    """Return a node of the review's source or target taxonomy."""
    store = get_services(request).store
    review = store.get_ready_review(review_id, "crosswalk")
    return build_profile(crosswalks.load_taxonomy(store, review, side), code)
