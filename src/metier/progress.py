"""The one progress protocol, and its display on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

# Called with the name of a stage and the fraction of it that is complete, from 0 to 1.
type Progress = Callable[[str, float], None]

type ProgressDisplay = Callable[[], AbstractContextManager[Progress]]

_LOG_INTERVAL_SECONDS = 10
_redirects: list[ProgressDisplay] = []


def ignore_progress(stage: str, fraction: float) -> None:
    """Discard a progress report."""


@contextmanager
def redirect_progress(display: ProgressDisplay) -> Iterator[None]:
    """Within the block, make `show_progress` use `display` instead of standard error, in every thread."""
    _redirects.append(display)
    try:
        yield
    finally:
        _redirects.remove(display)


@contextmanager
def show_progress(*, delay_seconds: float = 0) -> Iterator[Progress]:
    """Yield a `Progress` that draws a bar on a terminal, and otherwise logs lines to standard error.

    The log has a line for each stage, and one with the percentage every 10 seconds.

    Args:
        delay_seconds: Reports are discarded for this long, so that short work prints nothing.
    """
    if _redirects:
        with _redirects[-1]() as progress:
            yield progress
        return
    start_time = time.monotonic() + delay_seconds
    with _draw_bar() if sys.stderr.isatty() else _log_lines() as progress:

        def report(stage: str, fraction: float) -> None:
            if time.monotonic() >= start_time:
                progress(stage, fraction)

        yield report


@contextmanager
def _draw_bar() -> Iterator[Progress]:
    from rich import markup
    from rich import progress as rich_progress
    from rich.console import Console

    bar = rich_progress.Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=1.0)
    current_stage = None

    def report(stage: str, fraction: float) -> None:
        nonlocal current_stage
        if stage != current_stage:
            current_stage = stage
            bar.reset(task, description=markup.escape(stage))
            bar.start()
        bar.update(task, completed=fraction)

    try:
        yield report
    finally:
        if current_stage is not None:
            bar.stop()


@contextmanager
def _log_lines() -> Iterator[Progress]:
    last_times: dict[str, float] = {}

    def report(stage: str, fraction: float) -> None:
        now = time.monotonic()
        is_new = stage not in last_times
        if is_new or now - last_times[stage] >= _LOG_INTERVAL_SECONDS:
            last_times[stage] = now
            print(stage if is_new else f"{stage}: {fraction:.0%}", file=sys.stderr, flush=True)

    yield report
