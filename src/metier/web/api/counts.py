"""Routes for the counts by occupation of a coded file."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from metier.review.counts import CountsSummary, open_tabulation, summarize_counts
from metier.review.records import Review
from metier.review.store import ReviewStore
from metier.tables import write_table
from metier.tabulation.config import TabulationConfig
from metier.web.api.fields import Name, RequestModel, ReviewId, TableFormat
from metier.web.api.uploads import DOWNLOAD_ROUTE_OPTIONS, create_download
from metier.web.services import Services, get_services

router = APIRouter(prefix="/api/code-reviews/{review}/counts", tags=["Reviews of codes"])


class CountOptions(RequestModel):
    """The options of `metier tabulate`."""

    level: Name | None = Field(None, description="A level's name, or its number from 1 at the top")
    by: Name | None = Field(None, description='A column. "COLUMN:month", ":quarter" or ":year" groups dates')
    weight: Name | None = Field(None, description="The column of survey weights")
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None


class CountsRequest(CountOptions):
    top: int = Field(20, ge=1, le=10_000, description="The maximum number of occupations per group")


class CountsDownloadRequest(CountOptions):
    format: Literal[TableFormat, "html"] = Field("csv", description="`html` is a report with charts")


@router.get("", operation_id="count_codes")
async def get_counts(
    review_id: ReviewId, query: Annotated[CountsRequest, Query()], request: Request
) -> CountsSummary:
    """Count the coded file's rows by occupation, with the decisions applied."""
    services = get_services(request)
    review = await run_in_threadpool(services.store.get_ready_review, review_id, "codes")
    config = await run_in_threadpool(_build_config, services, review, query)
    with TemporaryDirectory(dir=services.store.get_review_directory(review.id)) as directory:
        return await services.run_in_worker(
            Path(directory), summarize_counts, services.store, review, config, query.top
        )


@router.get("/download", operation_id="download_counts", **DOWNLOAD_ROUTE_OPTIONS)
async def download_counts(
    review_id: ReviewId, query: Annotated[CountsDownloadRequest, Query()], request: Request
) -> FileResponse:
    """Download the table or the report that `metier tabulate` writes for the coded file."""
    services = get_services(request)
    review = await run_in_threadpool(services.store.get_ready_review, review_id, "codes")
    config = await run_in_threadpool(_build_config, services, review, query)
    writer = partial(_write_counts, config)
    return await create_download(services, writer, review, "counts", query.format)


def _build_config(services: Services, review: Review, options: CountOptions) -> TabulationConfig:
    registry = services.registry
    return TabulationConfig(
        taxonomy=registry.get_taxonomy(registry.find_base_model(review)),
        level=options.level or review.summary["level"],
        by=options.by or (),
        weight=options.weight or None,
        date_order=options.date_order,
        decimal=options.decimal,
    )


def _write_counts(config: TabulationConfig, store: ReviewStore, review: Review, output_path: Path) -> None:
    with open_tabulation(store, review, config) as tabulation:
        if output_path.suffix == ".html":
            from metier.reports.tabulation import write_tabulation_report

            write_tabulation_report(tabulation, output_path)
        else:
            write_table(tabulation.build_table(), output_path)
