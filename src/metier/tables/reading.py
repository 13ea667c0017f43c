"""Opening a file in any supported format, or a frame in memory."""

import re
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from metier.errors import MetierError
from metier.tables.columns import normalize_name
from metier.tables.delimited import open_delimited
from metier.tables.frames import to_polars
from metier.tables.jsonlines import open_json_lines
from metier.tables.statistical import SPSS, STATA, open_statistical
from metier.tables.table import (
    NO_OPTIONS,
    Chunks,
    ReadOptions,
    Source,
    Table,
    estimate_batch_size,
    iter_utf8_blocks,
)

# PNG, JPEG, GIF, TIFF, WebP, BMP, and HEIC or AVIF.
_IMAGE_MAGIC = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}|\0\0\0.ftyp(hei|mif|avi)",
    re.DOTALL,
)


@contextmanager
def open_table(
    source: Any,
    options: ReadOptions = NO_OPTIONS,
    *,
    expected_names: Collection[str] = (),
    name: str | None = None,
    frame_name: str = "The table",
) -> Iterator[Table]:
    """Open a table for reading.

    Args:
        source: A path, "-" for standard input, or a pandas, Polars or Arrow table.
        options: The encoding, separator, sheet and header row, where the user gave them.
        expected_names: Column names that identify the header and the sheet. One is enough.
        name: The name in messages, if not the file's own.
        frame_name: The name in messages if `source` is not a file.

    Raises:
        MetierError: The file is missing, damaged, ambiguous or over a limit. Reading rows can raise it too.
    """
    if not isinstance(source, str | PathLike):
        yield _open_frame(to_polars(source), frame_name)
        return
    is_stdin = str(source) == "-"
    path = Path(source).expanduser()
    name = name or ("standard input" if is_stdin else path.name)
    if not is_stdin and not path.exists():
        raise MetierError(f"There is no file {source}.")
    if not is_stdin and path.is_dir():
        raise MetierError(f"{source} is a directory. Name a file to read.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with ExitStack() as stack:
        if is_stdin or not path.is_file():
            # Readers need several passes, and a pipe allows one.
            stream = sys.stdin.buffer if is_stdin else stack.enter_context(path.open("rb"))
            path = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)), "input")
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        yield _open_source(
            Source(path, name, options, frozenset(map(normalize_name, expected_names))), suffix
        )


def read_table(
    source: Any,
    options: ReadOptions = NO_OPTIONS,
    *,
    expected_names: Collection[str] = (),
    name: str | None = None,
    frame_name: str = "The table",
) -> pl.DataFrame:
    """Return all rows of a file or frame. The parameters are those of `open_table`."""
    with open_table(
        source, options, expected_names=expected_names, name=name, frame_name=frame_name
    ) as table:
        return table.read()


def _open_frame(frame: pl.DataFrame, name: str) -> Table:
    source = Source(Path(), name, NO_OPTIONS, frozenset())
    return Table(source, frame.schema, lambda: iter([(frame, 1.0)]), is_file=False)


def _open_source(source: Source, suffix: str) -> Table:
    """Dispatch on the magic bytes first, because many .xls files are text, and a pipe has no suffix."""
    with source.path.open("rb") as file:
        magic = file.read(16)
    if not magic:
        raise MetierError(f"{source.name} is empty.")
    if suffix in (".zip", ".bz2", ".xz", ".zst", ".7z"):
        raise MetierError(f"{source.name} is an archive. Unpack it, and name the table inside.")
    if _IMAGE_MAGIC.match(magic):
        raise MetierError(f"{source.name} is an image, not a table. Save the data as CSV or .xlsx.")
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or suffix in (".xlsx", ".ods"):
        from metier.tables.excel import open_workbook

        return open_workbook(source)
    if magic.startswith(b"PAR1\x15") or suffix == ".parquet":
        return _open_parquet(source)
    if magic.startswith(b"<stata_dta>") or suffix == ".dta":
        return open_statistical(source, STATA)
    if magic.startswith((b"$FL2", b"$FL3")) or suffix in (".sav", ".zsav"):
        return open_statistical(source, SPSS)
    with closing(iter_utf8_blocks(source)) as blocks:
        block = next(blocks)[0]
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(rb'\s*(\[\s*)?\{\s*"', block):
        return open_json_lines(source)
    if re.match(rb"(?i)\s*(%PDF-|\{\\rtf|<\?xml|<!doctype|<html|<table)", block) or b"\0\0\0" in block[:400]:
        raise MetierError(f"{source.name} is not a table that Metier reads. Save it as CSV or .xlsx.")
    return open_delimited(source, block, may_be_lines=suffix not in (".csv", ".tsv", ".tab", ".xls"))


def _open_parquet(source: Source) -> Table:
    @contextmanager
    def wrap_parse_errors() -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise MetierError(f"{source.name} is damaged, cut short or not Parquet: {reason}") from error

    with wrap_parse_errors():
        scan = pl.scan_parquet(source.path, glob=False, hive_partitioning=False)
        sample = scan.head(1000).collect()
        row_count = scan.select(pl.len()).collect().item()

    def iter_chunks() -> Chunks:
        rows_read = 0
        with wrap_parse_errors():
            for chunk in scan.collect_batches(chunk_size=estimate_batch_size(sample)):
                rows_read += chunk.height
                yield chunk, rows_read / max(row_count, 1)

    return Table(source, sample.schema, iter_chunks)
