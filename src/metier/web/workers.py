"""Process pools for file processing, so that it can neither block nor crash the server."""

import asyncio
import logging
import multiprocessing
import os
import re
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from threading import Thread
from typing import Any

from starlette.concurrency import run_in_threadpool

from metier.errors import MetierError
from metier.review.records import NotFoundError, Review
from metier.review.store import ReviewStore
from metier.web.activities import run_with_progress

type Job = Callable[[ReviewStore, Review], None]

_logger = logging.getLogger("uvicorn.error")
_POOL_SIZES = {"background": 1, "interactive": 2}
_LOCK_TIMEOUT_SECONDS = 30


class WorkerPools:
    """Runs background jobs serially in one pool, and previews and downloads in another."""

    def __init__(self, store: ReviewStore) -> None:
        self._store = store
        self._pools = {name: _create_pool(name) for name in _POOL_SIZES}
        self._tasks: set[asyncio.Task[None]] = set()

    async def run_function[T](
        self, function: Callable[..., T], *arguments: Any, pool_name: str = "interactive"
    ) -> T:
        """Return `function(*arguments)`, computed in a worker process. A crashed pool is replaced."""
        pool = self._pools[pool_name]
        try:
            return await asyncio.wrap_future(pool.submit(function, *arguments))
        except BrokenProcessPool as error:
            if self._pools[pool_name] is pool:
                self._pools[pool_name] = _create_pool(pool_name)
            raise MetierError("The worker process exited unexpectedly, possibly out of memory.") from error

    def start_job(self, job: Job, review: Review) -> None:
        """Run `job(store, review)` in the background. An error is stored in the review."""
        task = asyncio.create_task(self._run_job(job, review))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run_job(self, job: Job, review: Review) -> None:
        lock = self._store.create_job_lock(review.id)
        try:
            # The previous job marks the review as ready shortly before its lock is released.
            await run_in_threadpool(lock.acquire, timeout=_LOCK_TIMEOUT_SECONDS, blocking=True)
            await self.run_function(_run_in_worker, job, self._store, review, pool_name="background")
        except (MetierError, OSError) as error:
            await self._record_failure(review, redact_paths(str(error), self._store))
        except Exception:
            _logger.exception("The job for %s failed", review.name)
            await self._record_failure(
                review, "Internal error in Metier. The server's log has the traceback."
            )
        finally:
            lock.release()

    async def _record_failure(self, review: Review, message: str) -> None:
        with suppress(NotFoundError):
            await run_in_threadpool(self._store.mark_failed, review.id, message)

    def stop_all(self) -> None:
        """Cancel all jobs and terminate the worker processes."""
        for task in self._tasks:
            task.cancel()
        for process in multiprocessing.active_children():
            process.terminate()
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)


def redact_paths(message: str, store: ReviewStore) -> str:
    """Reduce each path under the store's directory in `message` to its file name."""
    directory = re.escape(str(store.directory))
    return re.sub(rf"{directory}[/\\]\w+[/\\]\w+[/\\](tmp\w+[/\\])?", "", message)


def _run_in_worker(job: Job, store: ReviewStore, review: Review) -> None:
    def store_report(stage: str, fraction: float) -> None:
        store.report_progress(review.id, fraction, stage)

    run_with_progress(store_report, job, store, review)


def _create_pool(name: str) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(_POOL_SIZES[name], multiprocessing.get_context("spawn"), _initialize_worker)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)
    Thread(target=_stop_on_parent_exit, daemon=True).start()


def _stop_on_parent_exit() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
