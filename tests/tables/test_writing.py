import os
import subprocess
import sys

import polars as pl
import pytest

from metier.errors import MetierError
from metier.tables import open_table, read_table, write_table

JOBS = pl.DataFrame({"id": ["01", "02"], "title": ["Nurse", "=1+1"]})
FORMULAS = [
    "=1+1",
    "=Nurse",
    "@SUM(A1:A9)",
    "+sum(A,B)",
    "-Sum(1,2)",
    '+HYPERLINK("https://example.org","Apply")',
    '- HYPERLINK ("https://example.org")',
    "-2+3+cmd|' /C calc'!A0",
    "-A1*NOW()",
    "-'Pay 2024'!B2&WEBSERVICE(B2)",
    "+{2,3}*HYPERLINK(B2)",
    "+B2 +SUM(B2)",
    "- a&HYPERLINK(B2)",
    "\t=1+2",
    "＝1+2",
]
HARMLESS = [
    "-5",
    "-1.5e-3",
    "+44 (0)20 7946 0000",
    "+1(555)010-0000",
    "- Manage staff (5)",
    "-Nurse (RN)",
    "- Driver(s) wanted",
    "-Sales | Marketing",
    "- Pay, leave & a 401(k)\n- Own vehicle(s) (optional)",
    "@home",
    "-",
    "a=b",
]


def yield_then_fail():
    yield JOBS
    raise MetierError("bad row")


def fail_if_iterated():
    raise AssertionError("the work began before the target was checked")
    yield


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz"])
def test_only_cells_that_a_spreadsheet_would_run_get_an_apostrophe(tmp_path, name):
    frame = pl.DataFrame({"title": FORMULAS + HARMLESS, "=n": -1})
    written = write_table(frame.iter_slices(4), tmp_path / name)
    result = read_table(tmp_path / name)
    assert result["title"].to_list() == [f"'{text}" for text in FORMULAS] + HARMLESS
    assert result["'=n"][0] == "-1"
    assert written.escaped_count == len(FORMULAS) + 1
    assert frame["title"].to_list() == FORMULAS + HARMLESS


def test_escaping_can_be_turned_off(tmp_path):
    assert write_table(JOBS, tmp_path / "out.csv", escape_formulas=False).escaped_count == 0
    assert read_table(tmp_path / "out.csv").equals(JOBS)


def test_a_pipe_gets_untouched_csv(capsys):
    assert write_table(JOBS, None).escaped_count == 0
    assert capsys.readouterr().out == "id,title\n01,Nurse\n02,=1+1\n"


def test_a_pipe_gets_nothing_if_the_input_turns_out_bad(capsys):
    with pytest.raises(MetierError):
        write_table(yield_then_fail(), None)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("extension", ["csv", "csv.gz", "jsonl", "xlsx", "parquet", "dta", "sav"])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, extension):
    target = tmp_path / f"out.{extension}"
    target.write_text("old")
    with pytest.raises(MetierError, match="bad row"):
        write_table(yield_then_fail(), target)
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "old")


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    pytest.importorskip("resource")
    script = """
import resource, sys, pathlib, polars as pl
from metier.errors import MetierError
from metier.tables import write_table
frame = pl.select(title=pl.int_range(20_000).hash().cast(pl.String))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for extension in sys.argv[1:]:
    try:
        write_table(frame, pathlib.Path(f"out.{extension}"))
    except MetierError as error:
        print(error)
"""
    extensions = ["csv", "csv.gz", "jsonl", "xlsx", "parquet", "dta", "sav"]
    command = [sys.executable, "-B", "-c", script, *extensions]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.stdout.count("Cannot write"), result.stderr) == (len(extensions), "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_overwritten(tmp_path, link):
    source = target = tmp_path / "in.csv"
    source.write_text("title\nNurse\n")
    if link:
        link(source, target := tmp_path / "link.csv")
    with pytest.raises(MetierError, match="also an input"):
        write_table(fail_if_iterated(), target, inputs=["soc", source])


def test_a_file_on_standard_input_is_never_overwritten(tmp_path, monkeypatch):
    (tmp_path / "in.csv").write_text("title\nNurse\n")
    with (tmp_path / "in.csv").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        with pytest.raises(MetierError, match="also an input"):
            write_table(fail_if_iterated(), tmp_path / "in.csv", inputs=["-"])


@pytest.mark.parametrize(
    ("name", "message"), [("out.xls", "which format"), ("absent/out.csv", "no (folder|directory)")]
)
def test_a_bad_target_is_refused_before_any_work(tmp_path, name, message):
    with pytest.raises(MetierError, match=message):
        write_table(fail_if_iterated(), tmp_path / name)


def test_empty_and_repeated_headings_are_written_back(tmp_path):
    (tmp_path / "in.csv").write_text(",note,note\n0,a,b\n")
    with open_table(tmp_path / "in.csv") as table:
        write_table(table.iter_batches(), tmp_path / "out.csv", input_table=table)
    assert (tmp_path / "out.csv").read_text() == ",note,note\n0,a,b\n"


@pytest.fixture
def print_preview(capsys, monkeypatch):
    def capture_preview(frame, **options):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setenv("TERM", "dumb")
        write_table(frame, None, **options)
        return capsys.readouterr().out

    return capture_preview


def test_a_terminal_shows_text_as_text(print_preview):
    output = print_preview(pl.DataFrame({"[/title]": ["[bold]Nurse :smile:", "\x1b[2JCook"]}))
    assert "[/title]" in output and "[bold]Nurse :smile:" in output
    assert "\x1b" not in output


def test_a_terminal_says_what_it_leaves_out(print_preview):
    frame = pl.DataFrame({f"c{number}": [f"cell {number} of a row"] * 60 for number in range(20)})
    output = print_preview(frame, preferred_columns=["c7", "c19"])
    assert "cell 7 of a row" in output and "50 of 60 rows and 2 of 20 columns" in output
    assert "cell 0" in print_preview(frame)
