"""The manual is true: its examples run and print what it shows, and its links lead somewhere."""

import inspect
import os
import pkgutil
import re
import shutil
import signal
import subprocess
import sys
from annotationlib import Format
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

import metier
from metier.cli.examples import examples
from metier.coding.answers import Answer, Candidate
from metier.coding.explanation import Explanation
from metier.taxonomy.taxonomy import Node
from metier.text.sentences import ENGLISH, SentenceEncoder

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
DECIMAL = re.compile(r"0\.\d+")
SLOW_PAGES = ("align", "careers", "scikit-learn", "spark", "train", "transformers")
SERVER = "http://127.0.0.1:8000/"


def extract_example(page):
    """The section that is meant to be run, if the page has one."""
    matches = re.search(
        r"^## (?:Example|Quick start)\n(.*?)(?=^## |\Z)", page.read_text("utf-8"), re.M | re.S
    )
    return matches[1] if matches else ""


def contains_output(printed, shown):
    """Whether `shown` is part of `printed`. Spacing is free, `...` is any text, and 0.93 may be 0.94."""
    parts = [DECIMAL.split("".join(part.split())) for part in shown.split("...")]
    pattern = ".*?".join(r"(0\.\d+)".join(map(re.escape, part)) for part in parts)
    matches = re.search(pattern, "".join(printed.split()))
    numbers = [number for part in shown.split("...") for number in DECIMAL.findall("".join(part.split()))]
    return matches and list(map(float, matches.groups())) == pytest.approx(
        list(map(float, numbers)), abs=0.02
    )


def run_in_terminal(script):
    """Return a shell script's standard output, followed by its standard error.

    Each has its own pseudo-terminal: on a shared one, the processes of a pipeline interleave in any order.
    """
    readers, (stdout, stderr) = zip(os.openpty(), os.openpty(), strict=True)
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr) as shell:
        os.close(stdout)
        os.close(stderr)
        with ThreadPoolExecutor(len(readers)) as pool:
            printed = "".join(pool.map(read_terminal, readers))
    assert shell.returncode == 0, f"{script}\n{printed}"
    return printed


def read_terminal(descriptor):
    """Read a pseudo-terminal until it is closed, and remove the escape sequences."""
    chunks = []
    # Linux ends a terminal's output with an error.
    with suppress(OSError), os.fdopen(descriptor, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            chunks.append(chunk)
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", b"".join(chunks).decode())


@pytest.mark.skipif(os.name == "nt", reason="needs bash and a terminal")
def test_standard_error_never_splits_standard_output():
    assert run_in_terminal("echo one; echo warning >&2; echo two").split() == ["one", "two", "warning"]


@contextmanager
def start_server():
    """The address of a server on a free port."""
    with subprocess.Popen(["metier", "serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stderr.readline())[0]
        finally:
            server.send_signal(signal.SIGINT)


def skip_without_needs(page):
    if os.name == "nt":
        pytest.skip("needs bash and a terminal")
    if page.name == "spark.md" and not shutil.which("java"):
        pytest.skip("needs Java")
    if "```r\n" in extract_example(page) and not shutil.which("Rscript"):
        pytest.skip("needs R")
    if re.search(r"downloads\s+(the\s+English\s+encoder|MiniLM)", extract_example(page)):
        try:
            SentenceEncoder.load(ENGLISH)
        except metier.MetierError as error:
            if "could not be downloaded" not in str(error):
                raise
            pytest.skip("needs a network, to download a model")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] if page.stem in SLOW_PAGES else [])
        for page in PAGES
        if extract_example(page)
    ],
)
def test_an_example_runs_and_prints_what_its_page_shows(page, tmp_path, monkeypatch, capfd):
    skip_without_needs(page)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("COLUMNS", "110")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    examples()
    blocks, printed, address = BLOCK.findall(extract_example(page)), "", SERVER
    names = {"__name__": "__main__"}
    assert blocks
    with ExitStack() as stack:
        for language, text in blocks:
            if text == "metier serve\n":
                address = stack.enter_context(start_server())
            elif language == "sh":
                # Installing is left to tools/check_wheel.py.
                script = re.sub(r"python3\S* -m venv .*? install \. &&|\.venv/bin/", "", text)
                printed = run_in_terminal(script.replace(SERVER, address))
            elif language == "r":
                Path("example.R").write_text(text, "utf-8")
                printed = run_in_terminal("LC_ALL=C.UTF-8 Rscript example.R")
            elif language == "python" and "SparkSession" in text:
                # A process has one Spark session, and this one's may belong to tests/spark.
                Path("example.py").write_text(text, "utf-8")
                printed = run_in_terminal("python example.py")
            elif language == "python":
                capfd.readouterr()
                exec(compile(text, page.name, "exec"), names)
                printed = capfd.readouterr().out
            else:
                assert language == "text"
                assert contains_output(printed, text), (
                    f"The page shows:\n{text}\nThe example printed:\n{printed}"
                )


def test_shown_output_must_match():
    assert contains_output("a  baker 0.931\ncoded", "baker 0.94 ... coded")
    assert not contains_output("baker 0.931", "baker 0.5")
    assert not contains_output("baker 0.931", "welder 0.931")


def test_every_task_page_has_an_example():
    for_look_up = {"architecture", "benchmarks", "built-in-model", "encoders", "python", "skillviz"}
    assert {page.stem for page in PAGES if not extract_example(page)} <= for_look_up


def extract_prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)$", extract_prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", extract_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(link)
    assert not broken


def list_parameters(function):
    """A signature as the reference writes it: no types and no `self`, and `...` for a default function."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    plain = [item.replace(annotation=item.empty) for item in parameters if item.name != "self"]
    return re.sub(r"<function .*?>", "...", str(inspect.Signature(plain)))


def test_the_python_reference_has_every_public_name_as_it_is():
    reference = (ROOT / "docs" / "python.md").read_text("utf-8")
    calls = dict(re.findall(r"^\| `([\w.]+)(\(.*?\))` \|", reference, re.M))
    assert set(metier.__all__) - {name.split(".")[0] for name in calls} == {"MetierError"}
    assert set(metier.__all__) <= set(dir(metier))
    assert calls == {
        name: list_parameters(pkgutil.resolve_name(name if name.startswith("metier.") else f"metier:{name}"))
        for name in calls
    }
    for record in (Answer, Candidate, Explanation, Node):
        assert f"| `{record.__name__}` | `{'`, `'.join(record._fields)}` |" in reference


def test_examples_never_replace_a_users_file(run_metier, tmp_path):
    assert run_metier("examples", tmp_path).returncode == 0
    assert run_metier("examples", tmp_path).returncode == 0
    (tmp_path / "postings.csv").write_text("mine")
    (tmp_path / "staff.csv").unlink()
    refused = run_metier("examples", tmp_path)
    assert refused.returncode == 1
    assert "postings.csv" in refused.stderr
    assert (tmp_path / "postings.csv").read_text() == "mine"
    assert not (tmp_path / "staff.csv").exists()
