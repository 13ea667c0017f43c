"""Seeded property tests: a saved table is read cell for cell or refused, and no input causes a crash."""

import csv
import gzip
import io
import json
import random
import zipfile
from contextlib import suppress

import pytest
import xlsxwriter

from metier.errors import MetierError
from metier.tables import ReadOptions, delimited, read_table

EXPECTED_NAMES = ["title", "job title", "job", "description"]
PLAIN_CELLS = ["Nurse", "Secrétaire médicale", "Señor cook", "Bäcker", "007", "NA", "11-2021", ""]
HEADER_LIKE_CELLS = ["Title", "job", "Job Title", "description", "Clerk, Title", "#1 cook"]
QUOTE_CELLS = ['Fitter 5"', '"Star cook', '"', 'the "boss"']
DELIMITER_CELLS = ["Cook, head", "a;b", "a|b", "two\nlines", "one, two\nthree, four", "back\\"]
PREAMBLES = [[], [], [[]], [["Staff list"]], [["Staff list"], []], [["# Export"], ["# March"]]]
FUZZ_TOKENS = [*'",;\t|\n\r\\ {}[]:#\0é', '""', "\r\n", "title", "1", "sep=;\n", "\\ud83d", "null", "1e999"]


def generate_table(rng, cell_choices):
    header = rng.sample(["name", "city", "Notes"], rng.randint(0, 3))
    header.insert(rng.randint(0, len(header)), rng.choice(["title", "Job Title"]))
    rows = [[rng.choice(cell_choices) for _ in header] for _ in range(rng.randint(1, 8))]
    return header, [*rows, ["Baker"] * len(header)]


def save_table(rng, path, rows, *, is_quoted=True):
    """Write `rows` to `path` in a random dialect, encoding and compression."""
    separator, line_end = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    if is_quoted:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(
            buffer := io.StringIO(), delimiter=separator, lineterminator=line_end, quoting=quoting
        ).writerows(rows)
        text = buffer.getvalue()
    else:
        text = "".join(separator.join(row) + line_end for row in rows)
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"])
    content = text.encode(encoding)
    path.write_bytes(gzip.compress(content) if rng.random() < 0.1 else content)


def save_workbook(path, rows):
    with xlsxwriter.Workbook(path, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)


def read_rows(path):
    """Return the header and rows of `path`, or None if it is refused."""
    with suppress(MetierError):
        frame = read_table(path, ReadOptions(), expected_names=EXPECTED_NAMES)
        return [frame.columns, *([cell or "" for cell in row] for row in frame.rows())]
    return None


@pytest.mark.parametrize("min_polars_bytes", [0, 10**9])
@pytest.mark.parametrize("name", ["jobs.csv", "jobs.txt"])
def test_a_quoted_table_is_read_exactly_or_refused(tmp_path, monkeypatch, name, min_polars_bytes):
    monkeypatch.setattr(delimited, "_MIN_POLARS_BYTES", min_polars_bytes)
    rng, refusal_count = random.Random(1), 0
    for _ in range(300):
        header, rows = generate_table(
            rng, PLAIN_CELLS * 2 + HEADER_LIKE_CELLS + QUOTE_CELLS + DELIMITER_CELLS
        )
        preamble = rng.choice(PREAMBLES) if len(header) > 1 else []
        save_table(rng, tmp_path / name, [*preamble, header, *rows])
        result = read_rows(tmp_path / name)
        refusal_count += result is None
        assert result in (None, [header, *rows])
    assert refusal_count <= 6


@pytest.mark.parametrize("min_polars_bytes", [0, 10**9])
def test_stray_quotes_never_cost_a_row(tmp_path, monkeypatch, min_polars_bytes):
    monkeypatch.setattr(delimited, "_MIN_POLARS_BYTES", min_polars_bytes)
    rng = random.Random(2)
    for _ in range(300):
        header, rows = generate_table(rng, PLAIN_CELLS * 2 + QUOTE_CELLS)
        if len(header) > 1:  # In one column, two lines between quotes are a valid cell.
            save_table(rng, tmp_path / "jobs.csv", [header, *rows], is_quoted=False)
            result = read_rows(tmp_path / "jobs.csv")
            assert result is None or result == [header, *rows]


def test_a_sheet_is_read_exactly(tmp_path):
    rng = random.Random(3)
    for _ in range(60):
        header, rows = generate_table(rng, PLAIN_CELLS + HEADER_LIKE_CELLS + QUOTE_CELLS + DELIMITER_CELLS)
        preamble = rng.choice(PREAMBLES) if len(header) > 1 else []
        save_workbook(tmp_path / "jobs.xlsx", [*preamble, header, *rows])
        assert read_rows(tmp_path / "jobs.xlsx") == [header, *rows]


def mutate_text(rng, text, tokens):
    for _ in range(rng.randint(1, 4)):
        index = rng.randint(0, len(text))
        text = text[:index] + rng.choice(tokens) + text[index + rng.randint(0, 3) :]
    return text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("jobs.csv", 'Staff\n\nid,title\n1,"Cook, head"\n2,"a\nb"\n3,Nurse\n'),
        ("jobs.txt", "title\nNurse\nCook, head\n"),
        ("jobs.csv", "a"),
        ("jobs.jsonl", '{"title": "Cook", "n": 1}\n{"title": "Nurse", "tags": ["a"]}\n'),
        ("jobs.json", json.dumps({"rows": [{"title": "Cook", "n": 1.5}]}, indent=1)),
    ],
)
def test_both_parsers_agree_on_corrupted_text_and_never_crash(tmp_path, monkeypatch, name, text):
    rng = random.Random(4)
    for _ in range(200):
        corrupted = mutate_text(rng, text, FUZZ_TOKENS)
        (tmp_path / name).write_bytes(corrupted.encode())
        monkeypatch.setattr(delimited, "_MIN_POLARS_BYTES", 10**9)
        expected = read_rows(tmp_path / name)
        monkeypatch.setattr(delimited, "_MIN_POLARS_BYTES", 0)
        assert read_rows(tmp_path / name) == expected, corrupted


def test_a_corrupted_workbook_is_read_or_refused(tmp_path):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["title", "zip", "open"])
        sheet.merge_range("A2:A3", "Cook")
        sheet.write_column("B2", [1002, 2.5], book.add_format({"num_format": "00000"}))
        sheet.write_column("C2", [True, False])
    rng, refusals = random.Random(5), set()
    for _ in range(150):
        target = rng.choice(
            ["xl/worksheets/sheet1.xml", "xl/worksheets/sheet1.xml", "xl/styles.xml", "xl/workbook.xml"]
        )
        with zipfile.ZipFile(content) as original, zipfile.ZipFile(tmp_path / "jobs.xlsx", "w") as corrupted:
            for name in original.namelist():
                xml = original.read(name).decode()
                corrupted.writestr(
                    name, mutate_text(rng, xml, [*'019AZ"<>/e-', ""]) if name == target else xml
                )
        refusals.add(read_rows(tmp_path / "jobs.xlsx") is None)
    assert refusals == {True, False}
