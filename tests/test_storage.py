import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from metier.storage import write_atomically

WRITER_SCRIPT = """
import pathlib, sys
from metier.storage import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("first")
    print(flush=True)
    sys.stdin.readline()
"""


@contextmanager
def start_writer(path):
    """Yield a process that has written its scratch file, and finishes when its standard input closes."""
    command = [sys.executable, "-c", WRITER_SCRIPT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def write_file(path):
    with write_atomically(path) as scratch:
        scratch.write_text("second")


def test_next_write_removes_the_files_of_a_killed_writer(tmp_path):
    with start_writer(tmp_path / "first.csv") as process:
        process.kill()
    assert any(tmp_path.glob(".*.part"))
    write_file(tmp_path / "second.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["second.csv"]


def test_running_writer_keeps_its_scratch_file(tmp_path):
    with start_writer(tmp_path / "first.csv"):
        write_file(tmp_path / "second.csv")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "first.csv": "first",
        "second.csv": "second",
    }


@pytest.mark.parametrize(("is_expired", "expected_count"), [(False, 3), (True, 1)])
def test_scratch_file_of_another_host_is_removed_only_after_a_day(tmp_path, is_expired, expected_count):
    for suffix in ("part", "lock"):
        path = tmp_path / f".metier-00000000-0123456789ab.{suffix}"
        path.touch()
        os.utime(path, (0, 0) if is_expired else None)
    write_file(tmp_path / "second.csv")
    assert len(list(tmp_path.iterdir())) == expected_count


def test_part_file_of_another_program_is_kept(tmp_path):
    (tmp_path / ".download.part").touch()
    write_file(tmp_path / "second.csv")
    assert (tmp_path / ".download.part").exists()
