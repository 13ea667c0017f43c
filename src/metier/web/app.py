"""The ASGI application, and the server that runs it."""

import json
import mimetypes
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, override

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from threadpoolctl import threadpool_limits

from metier.errors import MetierError
from metier.progress import redirect_progress
from metier.review.database import hold_connection
from metier.review.records import ConflictError, NotFoundError, ReviewProgress
from metier.review.store import ReviewStore
from metier.web.api import (
    careers,
    code_reviews,
    coding,
    conversion,
    counts,
    crosswalk_reviews,
    reviews,
    skills,
    status,
    taxonomies,
    uploads,
)
from metier.web.registry import ResourceRegistry
from metier.web.security import SecurityMiddleware, build_error_response
from metier.web.services import Services, get_services
from metier.web.workers import WorkerPools, redact_paths


class ErrorResponse(BaseModel):
    detail: str


_PAGES_DIRECTORY = Path(__file__).with_name("pages")
_ROUTE_MODULES = (
    coding,
    skills,
    taxonomies,
    conversion,
    careers,
    uploads,
    reviews,
    code_reviews,
    counts,
    crosswalk_reviews,
    status,
)
_MAX_REPORTED_ERRORS = 5
# Generated clients depend on the OpenAPI component names. An unlisted class is published under its own name.
_SCHEMA_NAMES = {
    ErrorResponse: "Problem",
    ReviewProgress: "Tally",
    careers.OccupationSummary: "Holder",
    code_reviews.CodeReviewRequest: "FileToCode",
    code_reviews.ReviewModelResponse: "Proposer",
    coding.BatchRequest: "Batch",
    coding.CodeRequest: "OneJob",
    coding.ExplainRequest: "Question",
    conversion.ConvertRequest: "Conversion",
    conversion.ConvertResponse: "Converted",
    crosswalk_reviews.AlignRequest: "Ends",
    reviews.ItemResponse: "Turn",
    reviews.ReviewerRequest: "Signed",
    reviews.ReviewStatus: "Standing",
    status.CatalogueResponse: "Offer",
}


class _Application(FastAPI):
    @override
    def openapi(self) -> dict[str, Any]:
        """Return the OpenAPI document, with its components renamed by `_SCHEMA_NAMES`."""
        text = json.dumps(super().openapi())
        for model, name in _SCHEMA_NAMES.items():
            text = text.replace(f'"{model.__name__}"', f'"{name}"')
            text = text.replace(f'/schemas/{model.__name__}"', f'/schemas/{name}"')
        return json.loads(text)


def create_app(
    registry: ResourceRegistry, store: ReviewStore, *, token: str | None, max_upload_bytes: int
) -> FastAPI:
    """Return the application. With a `token`, API requests must send it as a bearer token."""
    services = Services(registry, store, WorkerPools(store), max_upload_bytes)

    @asynccontextmanager
    async def run_lifespan(_: FastAPI) -> AsyncIterator[None]:
        store.clean_up()
        with hold_connection(store.database_path), redirect_progress(services.activities.track_progress):
            yield
            services.workers.stop_all()

    app = _Application(
        title="Metier",
        version=version("metier"),
        description='If the server has a token, send it as "Authorization: Bearer TOKEN".',
        # FastAPI's documentation pages load scripts from another host.
        docs_url=None,
        redoc_url=None,
        lifespan=run_lifespan,
        responses={
            "4XX": {"model": ErrorResponse, "description": "The request failed; `detail` is the cause"}
        },
    )
    app.state.services = services
    for module in _ROUTE_MODULES:
        app.include_router(module.router)
    # The Windows registry can map .js to text/plain, which browsers refuse to execute.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/pages", StaticFiles(directory=_PAGES_DIRECTORY))
    app.add_route(
        "/", lambda _: Response((_PAGES_DIRECTORY / "index.html").read_bytes(), media_type="text/html")
    )
    for error_type in (MetierError, OSError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(error_type, _handle_error)
    app.add_middleware(SecurityMiddleware, token=token, max_upload_bytes=max_upload_bytes)
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        messages = map(_format_validation_error, error.errors()[:_MAX_REPORTED_ERRORS])
        return build_error_response(422, " ".join(messages))
    if isinstance(error, OSError):
        return build_error_response(507, f"Disk error on the server: {error.strerror}.")
    status_code = (
        404 if isinstance(error, NotFoundError) else 409 if isinstance(error, ConflictError) else 422
    )
    return build_error_response(status_code, redact_paths(str(error), get_services(request).store))


def _format_validation_error(error: dict[str, Any]) -> str:
    if error["type"] == "json_invalid" or isinstance(error.get("input"), bytes):
        return 'The body must be JSON, sent with "Content-Type: application/json".'
    field_path = ".".join(map(str, error["loc"][1:] or error["loc"]))
    return f"{field_path[:100]}: {error['msg']}."


def open_listener(host: str, port: int) -> tuple[socket.socket, str]:
    """Return a listening socket and its URL."""
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise MetierError(
            f"Cannot listen on {host}, port {port}: {reason}. See --host and --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url_host = f"[{host}]" if is_ipv6 else host
    if host in ("0.0.0.0", "::", ""):
        url_host = socket.gethostname()
    return listener, f"http://{url_host}:{listener.getsockname()[1]}/"


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Serve `app` on `listener` until interrupted."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        # URLs contain users' search queries.
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=5,
    )
    # Per-request matrices are small, so extra BLAS threads would only busy-wait.
    with threadpool_limits(1, "blas"), suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
