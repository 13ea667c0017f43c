"""Routes for coding an uploaded file and reviewing its low-confidence rows."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Request
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from metier.coding.predictions import REVIEW_THRESHOLD
from metier.review import codes
from metier.review.coded_file import parse_coding_options
from metier.review.learning import write_adapted_model
from metier.review.queue import ReviewQueue
from metier.web.api.fields import CodingOptions, ItemNumber, Name, Probability, ReviewId, TableFormat
from metier.web.api.reviews import DecisionRequest, ItemResponse, ReviewStatus, start_job
from metier.web.api.uploads import DOWNLOAD_ROUTE_OPTIONS, ExportWriter, ReadSettings, create_download
from metier.web.jobs import build_first_job, build_learning_job
from metier.web.services import get_services

router = APIRouter(prefix="/api/code-reviews", tags=["Reviews of codes"])
_EXPORT_WRITERS: dict[str, ExportWriter] = {
    "coded": codes.write_coded_file,
    "overrides": codes.write_overrides,
    "training": codes.write_training_data,
    "model": write_adapted_model,
}


class CodeReviewRequest(CodingOptions, ReadSettings):
    """`title`, `description` and `context` are column names: detected by default, and "" for none."""

    upload: Name
    title: Name | None = None
    description: Name | None = None
    context: Name | None = None
    review_below: Probability = Field(REVIEW_THRESHOLD, description="Queue the rows below this confidence")


class CodeDecision(DecisionRequest):
    code: Name | None = None
    no_code: codes.NoCodeReason | None = None
    for_title: bool = Field(False, description="Export as an override despite a description or context")


class ReviewModelResponse(BaseModel):
    model: str


@router.post("", status_code=202, operation_id="code_file")
async def create_code_review(body: CodeReviewRequest, request: Request) -> ReviewStatus:
    """Start coding an upload. Poll /api/reviews/{review} for its progress."""
    services = get_services(request)
    filename = services.store.uploads.get_path(body.upload).name
    model = body.model or services.registry.default_model
    settings = body.model_dump(exclude={"upload"}) | {"uploads": [body.upload], "model": model}
    job = await run_in_threadpool(build_first_job, services, "codes", settings)
    # Reject invalid options before a review is created.
    parse_coding_options(settings, await run_in_threadpool(services.registry.get_taxonomy, model))
    review = await run_in_threadpool(services.store.create_review, "codes", filename, settings)
    return await start_job(services, job, review)


@router.post("/{review}/learning", status_code=202, operation_id="learn_from_decisions")
async def start_learning(review_id: ReviewId, request: Request) -> ReviewStatus:
    """Adapt the model to the decisions, and code the undecided rows again. Decisions are accepted meanwhile.

    When `state` is `ready` again, the result is in `summary.learning`, or the error in `message`.
    """
    services = get_services(request)
    review = await run_in_threadpool(services.store.get_ready_review, review_id, "codes")
    job = await run_in_threadpool(build_learning_job, services, review)
    return await start_job(services, job, await run_in_threadpool(services.store.mark_working, review.id))


@router.get("/{review}/model", operation_id="proposing_model")
def get_review_model(review_id: ReviewId, request: Request) -> ReviewModelResponse:
    """Return the model name to use for an item's candidates, explanation and taxonomy search."""
    services = get_services(request)
    review = services.store.get_ready_review(review_id, "codes")
    return ReviewModelResponse(model=services.registry.find_review_model(review))


@router.put("/{review}/items/{number}", operation_id="decide_code")
def save_code_decision(
    review_id: ReviewId, item_number: ItemNumber, body: CodeDecision, request: Request
) -> ItemResponse:
    """Assign `code` or `no_code` to an item. The status is 409 if the item is no longer at `version`."""
    services = get_services(request)
    review = services.store.get_ready_review(review_id, "codes")
    coder = services.registry.get_coder(services.registry.find_review_model(review))
    verdict = codes.build_verdict(
        coder.taxonomy,
        review.summary["level"],
        body.code,
        body.no_code,
        for_title=body.for_title,
        skill_level=review.settings.get("skill_level", False),
    )
    queue = ReviewQueue(services.store, review.id)
    item = queue.save_decision(
        item_number,
        verdict,
        version=body.version,
        reviewer=body.reviewer,
        model=body.model or coder.model.name,
    )
    return ItemResponse(item, queue.get_progress())


@router.get("/{review}/downloads/{what}", operation_id="download_codes", **DOWNLOAD_ROUTE_OPTIONS)
async def download_codes(
    review_id: ReviewId,
    export: Annotated[Literal["coded", "overrides", "training", "model"], Path(alias="what")],
    request: Request,
    format: TableFormat = "csv",
) -> FileResponse:
    """Download the coded file with the decisions applied, the decisions, or the adapted model.

    The decisions are overrides or training data. `format` does not apply to the model.
    """
    services = get_services(request)
    review = await run_in_threadpool(services.store.get_ready_review, review_id, "codes")
    extension = "metier" if export == "model" else format
    return await create_download(services, _EXPORT_WRITERS[export], review, export, extension)
