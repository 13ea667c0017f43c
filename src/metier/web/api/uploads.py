"""File uploads, previews and downloads."""

import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated, Any
from urllib.parse import quote

import fastapi
from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool

from metier.review.coded_file import Preview, parse_read_options, preview_table
from metier.review.records import Review
from metier.review.store import ReviewStore, flush_to_disk
from metier.web.api.fields import Name, NonNegativeInt, RequestModel
from metier.web.security import UPLOADS_PATH
from metier.web.services import Services, get_services

router = APIRouter(prefix=UPLOADS_PATH, tags=["Uploads"])
_MEDIA_TYPE = "application/octet-stream"
_BINARY_CONTENT = {_MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}
BINARY_BODY = {"requestBody": {"content": _BINARY_CONTENT}}
DOWNLOAD_ROUTE_OPTIONS: dict[str, Any] = {
    "response_class": FileResponse,
    "responses": {200: {"content": _BINARY_CONTENT}},
}

# Writes a review's export to a path, and may return a warning for the user.
ExportWriter = Callable[[ReviewStore, Review, Path], str | None]


class Upload(BaseModel):
    id: str
    name: str


class ReadSettings(RequestModel):
    """Omitted settings are detected from the file."""

    encoding: str | None = Field(None, max_length=50, pattern=r"^[A-Za-z0-9 _.:-]+$")
    separator: Name | None = None
    sheet: Name | None = None
    header_row: NonNegativeInt | None = None


@router.post("", status_code=201, operation_id="upload", openapi_extra=BINARY_BODY)
async def upload_file(name: Annotated[Name, Query(examples=["jobs.csv"])], request: Request) -> Upload:
    """Store the request body as a file. `name` determines its format and the names of its downloads."""
    uploads = get_services(request).store.uploads
    with uploads.create_upload(name) as (upload_id, file):
        async for chunk in request.stream():
            await run_in_threadpool(file.write, chunk)
    path = uploads.get_path(upload_id)
    await run_in_threadpool(flush_to_disk, path)
    return Upload(id=upload_id, name=path.name)


@router.get("/{upload}/preview", operation_id="preview_upload")
async def preview_upload(
    upload_id: Annotated[str, fastapi.Path(alias="upload")],
    settings: Annotated[ReadSettings, Query()],
    request: Request,
) -> Preview:
    """Return a table's columns and first rows."""
    services = get_services(request)
    path = services.store.uploads.get_path(upload_id)
    return await services.workers.run_function(preview_table, path, parse_read_options(settings.model_dump()))


async def create_download(
    services: Services, writer: ExportWriter, review: Review, label: str, extension: str
) -> FileResponse:
    """Export `review` as NAME-`label`.`extension`, with any warning in the `Metier-Warning` header.

    The file is complete before the response starts, so a failure gives an error and not a partial file.
    """
    temporary_directory = Path(mkdtemp(dir=services.store.get_review_directory(review.id)))
    output_path = temporary_directory / f"download.{extension}"
    try:
        warning = await services.run_in_worker(
            temporary_directory, writer, services.store, review, output_path
        )
    except BaseException:
        shutil.rmtree(temporary_directory, ignore_errors=True)
        raise
    stem = Path(review.name.removesuffix(".gz")).stem if review.kind == "codes" else review.name
    return FileResponse(
        output_path,
        headers={"Metier-Warning": quote(warning, " ,:;()")} if warning else None,
        media_type=_MEDIA_TYPE,
        filename=f"{stem}-{label}.{extension}",
        background=BackgroundTask(shutil.rmtree, temporary_directory, ignore_errors=True),
    )
