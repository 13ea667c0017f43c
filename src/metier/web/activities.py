"""The progress of slow work that requests are waiting for, such as the first use of a taxonomy."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from metier.progress import Progress, redirect_progress

_REPORT_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class Activity:
    """A stage of running work, and its completed fraction."""

    stage: str
    fraction: float


class ActivityTracker:
    """The latest report of each piece of running work. It is thread-safe."""

    def __init__(self) -> None:
        self._activities: dict[object, Activity] = {}

    def list_activities(self) -> list[Activity]:
        """Return the activities, oldest first."""
        return list(self._activities.values())

    @contextmanager
    def track_progress(self) -> Iterator[Progress]:
        """Yield a `Progress` whose latest report is listed until the block ends."""
        key = object()

        def report(stage: str, fraction: float) -> None:
            self._activities[key] = Activity(stage, fraction)

        try:
            yield report
        finally:
            self._activities.pop(key, None)

    async def follow_worker[T](self, result: Awaitable[T], report_path: Path) -> T:
        """Return `result`, listing meanwhile what `run_with_report_file` writes to `report_path`."""
        task = asyncio.ensure_future(result)
        with self.track_progress() as progress:
            while not (await asyncio.wait([task], timeout=_REPORT_INTERVAL_SECONDS))[0]:
                # The file is missing before the first report, and incomplete during each.
                with suppress(OSError, ValueError):
                    progress(*json.loads(report_path.read_bytes()))
        return task.result()


def run_with_report_file[T](report_path: Path, function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, writing its latest progress report to `report_path`."""

    def write_report(stage: str, fraction: float) -> None:
        report_path.write_text(json.dumps([stage, fraction]))

    return run_with_progress(write_report, function, *arguments)


def run_with_progress[T](progress: Progress, function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, sending its `show_progress` reports to `progress` at a limited rate."""
    current_stage = None
    next_report_time = 0.0

    def report(stage: str, fraction: float) -> None:
        nonlocal current_stage, next_report_time
        if stage != current_stage or time.monotonic() >= next_report_time:
            current_stage = stage
            next_report_time = time.monotonic() + _REPORT_INTERVAL_SECONDS
            progress(stage, float(fraction))

    with redirect_progress(lambda: nullcontext(report)):
        return function(*arguments)
