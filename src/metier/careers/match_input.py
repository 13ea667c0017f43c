"""The forms of input to `Careers.match`, each read into a list of `Person`."""

import re
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from metier.careers.documents import MAX_DOCUMENT_BYTES, check_resume_length, extract_resume_text
from metier.careers.histories import COLUMN_NAMES, SINGLE_PERSON_IDENTIFIER, HistoryColumns, read_histories
from metier.careers.lexicon import TitleLexicon
from metier.careers.people import Person
from metier.careers.resume_parser import parse_resume
from metier.coding.inputs import is_table
from metier.errors import MetierError
from metier.tables import ReadOptions
from metier.tables.columns import normalize_name

_BINARY_TABLE_SUFFIXES = (
    ".xlsx",
    ".xls",
    ".ods",
    ".parquet",
    ".jsonl",
    ".ndjson",
    ".json",
    ".dta",
    ".sav",
    ".gz",
)
_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
_FILE_NAME = re.compile(r"(?i)[^\n,]{1,255}\.(?:pdf|docx?|txt|md|csv|tsv|xlsx|parquet)")
_SAMPLE_BYTES = 2**14
_SEPARATORS = "\t;,|"


def read_people(
    source: Any, columns: HistoryColumns, options: ReadOptions, get_lexicon: Callable[[], TitleLexicon]
) -> tuple[list[Person], list[str]]:
    """Return the people in `source`, and notes for the user.

    Args:
        source: As in `Careers.match`. The path "-" is standard input.
        columns: The columns of a table.
        options: How to read a file.
        get_lexicon: Called only if `source` is not a table.
    """
    if is_table(source):
        return read_histories(source, columns)
    if isinstance(source, PathLike):
        source = _read_file(Path(source).expanduser(), columns, options)
        if not isinstance(source, str):
            return read_histories(source, columns, options)
    elif isinstance(source, str):
        if _FILE_NAME.fullmatch(source.strip()):
            raise MetierError(f'A string is the text of a résumé. To read a file, give Path("{source}").')
    else:
        source = _join_skills(source)
    if any(columns):
        raise MetierError("`person`, `title`, `description` and `skills` name columns, and this is no table.")
    check_resume_length(source, "The input")
    return [parse_resume(source, SINGLE_PERSON_IDENTIFIER, get_lexicon())], []


def _join_skills(skills: Any) -> str:
    items = list(skills) if isinstance(skills, Iterable) and not isinstance(skills, dict) else [skills]
    if not all(isinstance(item, str) for item in items):
        raise MetierError(
            f"`source` must be a text, a list of skills, a Path or a table, got {type(skills).__name__}."
        )
    # The heading keeps a first skill from being taken for a name.
    return "\n".join(["Skills", *(f"- {item}" for item in items)])


def _read_file(path: Path, columns: HistoryColumns, options: ReadOptions) -> str | Path | pl.DataFrame:
    """Return a document's text, or a table as a source for `read_histories`."""
    is_stdin = str(path) == "-"
    name = "standard input" if is_stdin else path.name
    if not is_stdin and not path.exists():
        raise MetierError(f"There is no file {path}.")
    if path.is_dir():
        raise MetierError(f"{path} is a directory. Name a file to read.")
    suffix = path.suffix.lower()
    if suffix in _BINARY_TABLE_SUFFIXES:
        return path
    with nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as file:
        content = file.read(MAX_DOCUMENT_BYTES + 1)
        # Headings and separators are ASCII, whatever the encoding.
        sample = content[:_SAMPLE_BYTES].replace(b"\0", b"").decode(errors="ignore")
        lines = sample.strip().splitlines() or [""]
        separator = max(_SEPARATORS, key=lines[0].count)
        heading_count = _count_headings(lines[0], separator)
        if suffix in _DELIMITED_SUFFIXES:
            # One row or one column of cells, without a known heading, is a list of skills.
            has_columns = len(lines) > 1 and re.search(f"[{_SEPARATORS}]", "".join(lines))
            is_history = bool(heading_count or has_columns)
        else:
            is_history = heading_count > 1
        if not is_history and not any(columns):
            return extract_resume_text(content, name, encoding=options.encoding)
        if path.is_file():
            return path
        try:  # `open_table` would copy a pipe to a temporary file.
            return pl.read_csv(
                content + file.read(), separator=options.separator or separator, infer_schema=False
            )
        except (pl.exceptions.PolarsError, ValueError) as error:
            raise MetierError(
                f"{name} is not a plain UTF-8 table. Save it as a file, and name that."
            ) from error


def _count_headings(line: str, separator: str) -> int:
    return len(
        set(map(normalize_name, COLUMN_NAMES)).intersection(map(normalize_name, line.split(separator)))
    )
