"""The server state that route handlers share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starlette.requests import Request

from metier.coding.answers import Answer
from metier.coding.coder import Coder
from metier.review.queue import LeaseManager
from metier.review.store import ReviewStore
from metier.web.activities import ActivityTracker, run_with_report_file
from metier.web.registry import ResourceRegistry
from metier.web.workers import WorkerPools


class MicroBatcher:
    """Codes the single titles that arrive in one event loop iteration as a batch, adding no delay."""

    def __init__(self) -> None:
        # The title of each pending future, by coder and option values.
        self._batches: dict[tuple[Any, ...], dict[asyncio.Future[Answer], str]] = {}

    def submit_title(self, coder: Coder, title: str, options: dict[str, Any]) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        key = (coder, *options.values())
        if key not in self._batches:
            loop.call_soon(self._code_batch, key, coder, options)
        future = loop.create_future()
        self._batches.setdefault(key, {})[future] = title
        return future

    def _code_batch(self, key: tuple[Any, ...], coder: Coder, options: dict[str, Any]) -> None:
        titles = {future: title for future, title in self._batches.pop(key).items() if not future.cancelled()}
        try:
            for future, answer in zip(titles, coder.code(list(titles.values()), **options), strict=True):
                future.set_result(answer)
        except Exception as error:
            for future in titles:
                future.set_exception(error)


@dataclass(frozen=True)
class Services:
    registry: ResourceRegistry
    store: ReviewStore
    workers: WorkerPools
    max_upload_bytes: int
    leases: LeaseManager = field(default_factory=LeaseManager)
    activities: ActivityTracker = field(default_factory=ActivityTracker)
    batcher: MicroBatcher = field(default_factory=MicroBatcher)

    async def run_in_worker[T](
        self, temporary_directory: Path, function: Callable[..., T], *arguments: Any
    ) -> T:
        """Return `function(*arguments)`, computed in a worker process whose progress is an activity."""
        report_path = temporary_directory / "progress.json"
        result = self.workers.run_function(run_with_report_file, report_path, function, *arguments)
        return await self.activities.follow_worker(result, report_path)


def get_services(request: Request) -> Services:
    return request.app.state.services
