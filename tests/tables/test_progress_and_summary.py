import sys

import pytest

from metier.cli.files import iter_batches_with_progress, report_files
from metier.tables import WriteResult, open_table


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr("metier.tables.table.BLOCK_BYTES", 100)
    (tmp_path / "in.csv").write_text("Staff list\ncode,title\n" + "1,Nurse\n" * 100)
    with open_table(tmp_path / "in.csv") as table:
        yield table


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_shows_progress(table, capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    assert sum(batch.height for batch in iter_batches_with_progress(table, "Coding")) == 100
    output = capsys.readouterr()
    assert (output.out, "Coding" in output.err) == ("", is_terminal)


def test_the_summary_tells_what_was_assumed_and_changed(table, capsys):
    report_files(table, WriteResult(row_count=100, escaped_count=2), added=["code"])
    skipped, kept, escaped = capsys.readouterr().err.splitlines()
    assert "row 2" in skipped and "code_input" in kept and "2 cells" in escaped
