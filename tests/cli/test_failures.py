"""Signals, closed streams, full disks and damaged files give a result or a message, and lose no data."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from metier import Coder, Taxonomy, storage
from metier.errors import MetierError
from metier.scorers.model_file import SOC_MODEL_PATH
from metier.tables import read_table

COMMAND = (sys.executable, "-m", "metier")
EXAMPLES = storage.PACKAGE_DATA / "examples"
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and a run_shell")


def run_shell(line, directory):
    script = f'metier() {{ "$0" -B -m metier "$@"; }}; {line}'
    return subprocess.run(["sh", "-c", script, sys.executable], cwd=directory, capture_output=True, text=True)


@requires_posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_an_interrupted_command_leaves_the_old_file_and_nothing_else(tmp_path, name, status):
    (tmp_path / "out.xlsx").write_text("old")
    # The input is infinite, so the signal arrives while the command is writing.
    script = """
import signal, metier.cli, metier.cli.files
from itertools import repeat
signal.signal(signal.SIGINT, signal.default_int_handler)
metier.cli.files.iter_batches_with_progress = lambda table, _: (rows for rows in repeat(table.read()))
metier.cli.main()
"""
    command = [sys.executable, "-c", script, "code", EXAMPLES / "postings.csv", "-o", "out.xlsx"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        while not any(tmp_path.glob(".*.part")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(getattr(signal, name))
        try:
            assert (process.communicate(timeout=60)[1], process.returncode) == (b"", status)
        finally:
            process.kill()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.xlsx", "old")]


@requires_posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_within_a_finalizer_still_ends_the_command(name, status):
    script = f"""
import signal, time, metier.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
class Resource:
    def __del__(self):
        signal.raise_signal(signal.{name})
metier.cli._run_app = lambda: [bool(Resource()), [time.sleep(0.01) for _ in range(2000)]]
metier.cli.main()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (result.stderr, result.returncode) == (b"", status)


@requires_posix
@pytest.mark.parametrize("arguments", [("code", "-t", "baker"), ("--version",)])
def test_a_closed_pipe_ends_the_command_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@requires_posix
def test_a_command_needs_no_standard_streams(tmp_path):
    assert run_shell("metier code -t baker -o out.csv <&- >&- 2>&-", tmp_path).returncode == 0
    assert read_table(tmp_path / "out.csv")["occupation_code"].item() == "51-3011"


@requires_posix
def test_a_full_temporary_directory_is_named(tmp_path):
    result = run_shell("export TMPDIR=$PWD; ulimit -f 8; yes baker | head -9999 | metier code -", tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"a temporary file in {tmp_path}" in result.stderr
    assert not list(tmp_path.iterdir())


def test_each_missing_extra_is_named(tmp_path):
    (tmp_path / "in.dta").write_bytes(b"<stata_dta>")
    (tmp_path / "links.ttl").write_text("")
    cases = [
        ("stats", ["code", "in.dta"]),
        ("stats", ["code", "-t", "baker", "-o", "out.sav"]),
        ("rdf", ["convert", f"{EXAMPLES}/staff.csv", "--crosswalk", "links.ttl"]),
        ("web", ["serve"]),
        ("train", ["train", f"{EXAMPLES}/labelled.csv", "-o", "out.metier"]),
        ("train", ["impute", f"{EXAMPLES}/vacancies.csv", "--blend"]),
    ]
    script = """
import importlib.abc, json, sys, metier.cli
class BlockingFinder(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *_):
        if name in ("pyreadstat", "pyoxigraph", "fastapi", "torch", "transformers"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, BlockingFinder())
for arguments in json.load(sys.stdin):
    sys.argv[1:] = arguments
    try:
        metier.cli.main()
    except SystemExit as exit_error:
        print(exit_error.code)
"""
    commands = json.dumps([arguments for _, arguments in cases])
    result = subprocess.run(
        [sys.executable, "-c", script], input=commands, cwd=tmp_path, capture_output=True, text=True
    )
    assert len(result.stdout.splitlines()) == len(cases), result.stderr
    for (extra, _), message in zip(cases, result.stdout.splitlines(), strict=True):
        assert f'needs the "{extra}" extra' in message
    assert not list(tmp_path.glob("*out*"))


def test_concurrent_archive_writes_are_atomic(tmp_path):
    path = tmp_path / "cache.zip"

    def write_and_read(content):
        for _ in range(30):
            storage.write_archive(path, kind="cache", version=1, header={}, members={"a": content * 2**18})
            assert len(set(storage.read_archive(path, kind="cache", version=1)[1]["a"][::999])) == 1

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_and_read, [b"1", b"2"]))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["../../escaped.txt", "{}/escaped.txt", "..\\..\\escaped.txt"])
def test_an_archives_paths_are_never_written_to(tmp_path, monkeypatch, name):
    directory = tmp_path / "a" / "b"
    directory.mkdir(parents=True)
    monkeypatch.chdir(directory)
    (directory / "model.metier").write_bytes(SOC_MODEL_PATH.read_bytes())
    for archive in ("model.metier", "release.zip"):
        with zipfile.ZipFile(archive, "a") as file:
            file.writestr(name.format(tmp_path), "text")
    assert Coder.load("model.metier").code("baker").code == "51-3011"
    with pytest.raises(MetierError, match="holds no release"):
        Taxonomy.install("ours", "release.zip")
    assert not list(tmp_path.rglob("*escaped*"))


@pytest.mark.parametrize("member", ["metier.json", "nodes", "scorer/"])
def test_a_model_with_a_damaged_part_is_named(tmp_path, member):
    with zipfile.ZipFile(SOC_MODEL_PATH) as intact, zipfile.ZipFile(tmp_path / "m.metier", "w") as damaged:
        for name in intact.namelist():
            damaged.writestr(name, intact.read(name)[: 50 if member in name else None])
    with pytest.raises(MetierError, match=r"m\.metier is damaged"):
        Coder.load(tmp_path / "m.metier")


def test_an_archive_past_the_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr(storage, "_MAX_ARCHIVE_BYTES", 1000)
    monkeypatch.delattr(zipfile.ZipFile, "read")
    with pytest.raises(MetierError, match="the limit for a model"):
        Coder.load(SOC_MODEL_PATH)
