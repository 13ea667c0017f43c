"""Deduplication of jobs, and parallel processing of them in chunks."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from itertools import count
from math import ceil

import numpy as np
import polars as pl
from threadpoolctl import ThreadpoolController

from metier.process_state import share_between_threads
from metier.text.jobs import Jobs

# A chunk's scores must fit in the CPU cache.
_TITLE_CHUNK_SIZE = 1024
_POSTING_CHUNK_SIZE = 384
_SIMD_LANE_COUNT = 16
# Further threads mostly wait for the GIL.
_MAX_THREAD_COUNT = 4
# Just under glibc's upper limit on its dynamic mmap threshold.
_MMAP_THRESHOLD_BYTES = 30 * 2**20


def deduplicate_jobs(jobs: Jobs) -> tuple[Jobs, np.ndarray]:
    """Return the distinct jobs in order of first occurrence, and each job's index among them."""
    fields = [field for field in jobs.fields if field is not None]
    keys = jobs.titles if len(fields) == 1 else zip(*fields, strict=True)
    first_row_by_key: dict[object, int] = {}
    first_rows = np.fromiter(map(first_row_by_key.setdefault, keys, count()), np.int64, len(jobs))
    if len(first_row_by_key) == len(jobs):
        return jobs, first_rows
    is_first = first_rows == np.arange(len(jobs))
    return jobs.take(list(first_row_by_key.values())), (is_first.cumsum() - 1)[first_rows]


def group_by_title(jobs: Jobs) -> tuple[Jobs, np.ndarray]:
    """Return `jobs` reordered so that equal titles are adjacent, and each job's new index."""
    titles, title_indices = deduplicate_jobs(Jobs(jobs.titles))
    if len(titles) == len(jobs):
        return jobs, title_indices
    order = title_indices.argsort(kind="stable")
    return jobs.take(order.tolist()), order.argsort()


def map_chunks[T](function: Callable[[Jobs, int], T], jobs: Jobs) -> list[T]:
    """Return the results of `function` for consecutive chunks of `jobs`, computed on a thread pool.

    Args:
        function: Called with a chunk and the index of its first job. It must be thread-safe.
        jobs: The jobs. If there are none, `function` is called once, with no jobs.
    """
    chunk_size = _TITLE_CHUNK_SIZE if jobs.descriptions is None else _POSTING_CHUNK_SIZE
    if len(jobs) <= chunk_size:
        return [function(jobs, 0)]

    # Equal chunks, in a multiple of the thread count, leave no thread idle at the end.
    thread_count = min(pl.thread_pool_size(), _MAX_THREAD_COUNT)
    chunk_count = ceil(len(jobs) / chunk_size / thread_count) * thread_count
    chunk_size = ceil(len(jobs) / chunk_count / _SIMD_LANE_COUNT) * _SIMD_LANE_COUNT

    def process_chunk(start: int) -> T:
        return function(jobs.slice(start, chunk_size), start)

    pool = ThreadPoolExecutor(thread_count)
    try:
        with _limit_blas_threads():
            return list(pool.map(process_chunk, range(0, len(jobs), chunk_size)))
    finally:
        pool.shutdown(cancel_futures=True)


def raise_mmap_threshold() -> None:
    """Make glibc reuse the memory of freed arrays, by allocating and freeing a large one.

    Otherwise each chunk's arrays are returned to the operating system, and their page faults are repeated.
    The effect lasts for the process.
    """
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)


@share_between_threads
def _limit_blas_threads() -> AbstractContextManager[object]:
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
