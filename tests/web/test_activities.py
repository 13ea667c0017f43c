"""Progress reports of work that a request waits for."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from metier.progress import show_progress
from metier.web.activities import Activity, ActivityTracker, run_with_report_file


def report_half():
    with show_progress() as progress:
        progress("Writing", 0.5)


def test_a_workers_progress_is_listed_until_it_returns(tmp_path):
    tracker = ActivityTracker()
    report_path = tmp_path / "progress.json"

    async def run_worker():
        run_with_report_file(report_path, report_half)
        while not tracker.list_activities():
            await asyncio.sleep(0.01)
        return tracker.list_activities()

    # Playwright may have an event loop running in the main thread.
    with ThreadPoolExecutor() as executor:
        result = asyncio.wait_for(tracker.follow_worker(run_worker(), report_path), 30)
        activities = executor.submit(asyncio.run, result).result()
    assert activities == [Activity("Writing", 0.5)]
    assert tracker.list_activities() == []
