"""Timing and memory, shared by the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

METIER = (sys.executable, "-m", "metier")
# A child's peak memory starts at its parent's, so a small interpreter stands between.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
sys.exit(status != 0)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    processor_seconds: float


def measure_fastest(function: Callable[[], object], repeats: int = 3) -> float:
    """The least wall time of a few calls, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_command(*arguments: str | os.PathLike[str], repeats: int = 1) -> Run:
    """The times and peak memory of the quickest of a few runs. Needs a POSIX system."""
    runs = []
    for _ in range(repeats):
        done = subprocess.run([sys.executable, "-c", _LAUNCHER, *arguments], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        seconds, peak, processor = map(float, done.stdout.split())
        runs.append(Run(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), processor))
    return min(runs)
