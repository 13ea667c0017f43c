"""Writing a table atomically to a file, a pipe or a terminal, and never over an input."""

import io
import os
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory, TemporaryFile
from typing import IO, Any

import polars as pl

from metier.errors import MetierError
from metier.storage import check_replaceable, write_atomically
from metier.tables.columns import find_text_columns
from metier.tables.delimited import write_delimited
from metier.tables.jsonlines import write_json_lines
from metier.tables.statistical import SPSS, STATA, import_pyreadstat, write_statistical
from metier.tables.table import Table
from metier.tables.values import MIXED, cast_to_primitives, cast_to_text

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_TEXT_FORMATS = (*_SEPARATORS, ".jsonl", ".ndjson")
_READSTAT_FORMATS = {".dta": STATA, ".sav": SPSS}
_BINARY_FORMATS = (".xlsx", ".parquet", *_READSTAT_FORMATS)
_SPOOL_BYTES = 2**26
_GZIP_WBITS = 16 + zlib.MAX_WBITS

_FORMULA_FIRST_BYTES = [*b"=+-@ \t\r\n", "＝".encode()[0]]
_FUNCTION_CALL = r"""[\p{L}_][\w.]*(?:\(|\s+\(\s*")"""
_DDE_COMMAND = r"\w\s*\|[^!]*!['\w]"  # Dynamic Data Exchange: program|topic!item
_FORMULA = rf"(?s)^\s*(?:[=＝]|[+\-@＋－＠].*(?:{_FUNCTION_CALL}|{_DDE_COMMAND}))"
# "- Driver(s) wanted" has the shape of a call, but a call whose arguments are plain words is harmless.
_BULLET_TEXT = r"""^\s*[+\-](?:\s+\p{L}|\p{Lu}\p{Ll})(?:[^(|]|\s\(\s*[^\s"(|]|\([\p{L} /,&'\-]+\))*$"""

_PREVIEW_ROWS = 50
_PREVIEW_CELL_LENGTH = 80
_PREVIEW_COLUMN_WIDTH = 16
_PREVIEW_PADDING = 2
_CONTROL_CHARACTERS = r"[\p{Cc}\u2028-\u202e\u2066-\u2069]+"

type InputPaths = Sequence[str | Path | None]


@dataclass(frozen=True)
class WriteResult:
    """The number of rows that `write_table` wrote, and of cells that it escaped."""

    row_count: int
    escaped_count: int


def write_table(
    batches: pl.DataFrame | Iterable[pl.DataFrame],
    target: Path | None,
    *,
    inputs: InputPaths = (),
    escape_formulas: bool = True,
    input_table: Table | None = None,
    preferred_columns: Sequence[str] = (),
) -> WriteResult:
    """Write a table completely or not at all.

    Args:
        batches: One frame, or consecutive frames with the same columns.
        target: The file, whose extension sets the format. For None or "-", a terminal gets a preview, and
            a pipe gets CSV.
        inputs: Files that must not be overwritten.
        escape_formulas: Whether to apply `escape_cells` in a CSV or TSV file.
        input_table: The table that the rows came from. Its headings and labels are copied.
        preferred_columns: The columns to prefer in a preview that is too narrow for all.
    """
    target = None if target is None or str(target) == "-" else Path(target).expanduser()
    check_target(target, [*inputs, *([input_table.source.path] if input_table else [])])
    should_escape = escape_formulas and target is not None and _get_format(target) in _SEPARATORS
    headings = dict(input_table.headings) if input_table else {}
    row_count = escaped_count = 0

    def prepare_batches() -> Iterator[pl.DataFrame]:
        nonlocal row_count, escaped_count
        for index, batch in enumerate([batches] if isinstance(batches, pl.DataFrame) else batches):
            row_count += batch.height
            if should_escape:
                batch, count = escape_cells(cast_to_primitives(batch))
                escaped_count += count
                if index == 0:
                    header, count = escape_cells(
                        pl.DataFrame([[headings.get(name, name) for name in batch.columns]])
                    )
                    headings.update(zip(batch.columns, header.to_series(), strict=True))
                    escaped_count += count
            yield batch

    if target is not None:
        with _wrap_os_errors(target):
            _write_file(prepare_batches(), target, headings, input_table)
    elif sys.stdout.isatty():
        _print_preview(prepare_batches(), preferred_columns, input_table.columns if input_table else ())
    else:
        _write_pipe(prepare_batches(), headings)
    return WriteResult(row_count, escaped_count)


def check_target(target: Path | None, inputs: InputPaths = ()) -> None:
    """Apply `check_writable`, and check that the format of `target` is supported."""
    if target is not None and str(target) != "-":
        check_writable(target, inputs)
        if file_format := _READSTAT_FORMATS.get(_get_format(Path(target))):
            import_pyreadstat(file_format)


def check_writable(target: Path | None, inputs: InputPaths = ()) -> None:
    """Raise `MetierError` if `target` cannot be written, or is the same file as one of `inputs`."""
    if target is None:
        return
    target = Path(target).expanduser()
    check_replaceable(target)
    for source in filter(None, inputs):
        with suppress(OSError):  # A missing file cannot be overwritten.
            status = os.fstat(sys.stdin.fileno()) if str(source) == "-" else Path(source).expanduser().stat()
            if os.path.samestat(status, target.stat()):
                raise MetierError(f"{target} is also an input. Name another file to write.")
    with _wrap_os_errors(target):
        TemporaryFile(dir=target.resolve().parent).close()
        if target.exists():  # It may be read-only or, on Windows, locked by Excel.
            target.open("rb+").close()


def escape_cells(frame: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Return `frame` with an apostrophe before each string that is a formula, and their count."""
    escaped_count = 0
    first_bytes = pl.selectors.string().cast(pl.Binary).bin.get(0, null_on_oob=True)
    for is_candidate in frame.select(first_bytes.is_in(_FORMULA_FIRST_BYTES)):
        if is_candidate.any():
            cells, indices = frame[is_candidate.name], is_candidate.arg_true()
            texts = cells.gather(indices)
            indices = indices.filter(texts.str.contains(_FORMULA) & ~texts.str.contains(_BULLET_TEXT))
            frame = frame.with_columns(cells.clone().scatter(indices, "'" + cells.gather(indices)))
            escaped_count += len(indices)
    return frame, escaped_count


@contextmanager
def _wrap_os_errors(target: Path) -> Iterator[None]:
    """Name `target` in the error, where the system names a temporary file or none."""
    try:
        yield
    except OSError as error:
        is_locked = isinstance(error, PermissionError) and target.exists()
        advice = " Close it if another program has it open, or name another file." if is_locked else ""
        raise MetierError(f"Cannot write {target}: {error.strerror or error}.{advice}") from error


def _get_format(target: Path) -> str:
    name = target.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in _TEXT_FORMATS or name.endswith(_BINARY_FORMATS):
        return suffix
    raise MetierError(
        f"Cannot tell which format to write from the name {target.name}. End it with "
        ".csv, .tsv or .jsonl (each also with .gz), or with .xlsx, .parquet, .dta or .sav."
    )


def _write_file(
    batches: Iterable[pl.DataFrame], target: Path, headings: dict[str, str], input_table: Table | None
) -> None:
    suffix = _get_format(target)
    with write_atomically(target) as temporary_path, ExitStack() as stack:
        if suffix == ".xlsx":
            from metier.tables.excel import write_workbook

            write_workbook(batches, temporary_path, headings)
        elif suffix == ".parquet":
            _write_parquet(batches, temporary_path)
        elif suffix in _READSTAT_FORMATS:
            write_statistical(batches, temporary_path, _READSTAT_FORMATS[suffix], input_table)
        else:
            file: IO[bytes] = stack.enter_context(temporary_path.open("wb"))
            if target.suffix.lower() == ".gz":
                file = stack.enter_context(_compress_stream(file))
            if suffix in _SEPARATORS:
                write_delimited(batches, file, _SEPARATORS[suffix], headings)
            else:
                write_json_lines(batches, file)


def _write_parquet(batches: Iterable[pl.DataFrame], path: Path) -> None:
    """Spill the batches to disk and stream them into `path`, since Polars cannot append to Parquet."""
    with TemporaryDirectory(dir=path.parent, prefix=".", ignore_cleanup_errors=True) as directory:
        scans, row_group_size = [], 1
        for index, batch in enumerate(batches):
            batch_path = Path(directory, f"{index}.arrow")
            batch = batch.with_columns(
                cast_to_text(column) for column in batch if column.dtype in (MIXED, pl.Object)
            )
            batch.write_ipc(batch_path, compression="lz4")
            scans.append(pl.scan_ipc(batch_path, glob=False))
            row_group_size = max(row_group_size, batch.height)
        pl.concat(scans, how="vertical_relaxed", parallel=False).sink_parquet(
            path, row_group_size=row_group_size
        )


@contextmanager
def _compress_stream(file: IO[bytes]) -> Iterator[Any]:
    """Yield a gzip stream. `GzipFile` would print a traceback from its buffer when the disk is full."""
    compressor = zlib.compressobj(3, wbits=_GZIP_WBITS)

    class GzipStream(io.RawIOBase):
        def write(self, data: Any) -> int:
            file.write(compressor.compress(data))
            return len(data)

    yield GzipStream()
    file.write(compressor.flush())


def _write_pipe(batches: Iterable[pl.DataFrame], headings: dict[str, str]) -> None:
    """Buffer the whole table, because the next program cannot tell partial output from complete output."""
    with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        write_delimited(batches, spool, ",", headings)
        spool.seek(0)
        sys.stdout.flush()
        shutil.copyfileobj(spool, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _print_preview(
    batches: Iterable[pl.DataFrame], preferred: Sequence[str], input_columns: Sequence[str]
) -> None:
    """Print the first rows. In a narrow terminal, keep `preferred`, or else the columns that were added."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    heads, row_count = [], 0
    for batch in batches:
        if row_count < _PREVIEW_ROWS:
            heads.append(batch.head(_PREVIEW_ROWS - row_count))
        row_count += batch.height
    frame = pl.concat(heads, how="vertical_relaxed")
    cells = {column.name: _format_cells(column) for column in frame}
    headings = dict(zip(cells, _format_cells(pl.Series(frame.columns)), strict=True))
    console = Console(highlight=False)
    # A heading can break at its underscores, and a long cell can wrap.
    min_widths = {
        name: min(_PREVIEW_COLUMN_WIDTH, max(map(len, [*headings[name].split("_"), *texts])))
        + _PREVIEW_PADDING
        for name, texts in cells.items()
    }
    preferred = preferred or [
        *find_text_columns(frame)[:1],
        *(name for name in cells if name not in input_columns),
    ]
    visible = _select_visible_columns(min_widths, preferred, console.width)
    full_width = sum(max(map(len, [headings[name], *cells[name]])) + _PREVIEW_PADDING for name in visible)
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in visible:
        heading = headings[name].replace("_", "\n") if full_width > console.width else headings[name]
        table.add_column(Text(heading), overflow="fold")
    for row in zip(*(cells[name] for name in visible), strict=True):
        table.add_row(*map(Text, row))
    console.print(table)
    if frame.height < row_count or len(visible) < frame.width:
        console.print(
            f"Showing {frame.height:,} of {row_count:,} rows and {len(visible)} of {frame.width} columns. "
            "Write them all with -o FILE."
        )


def _format_cells(column: pl.Series) -> list[str]:
    if column.dtype.is_float():
        column = column.round_sig_figs(3).zip_with(column.abs() < 1, column)
    texts = cast_to_text(column).fill_null("").str.replace_all(_CONTROL_CHARACTERS, " ")
    return [
        text if len(text) <= _PREVIEW_CELL_LENGTH else text[: _PREVIEW_CELL_LENGTH - 3] + "..."
        for text in texts
    ]


def _select_visible_columns(widths: dict[str, int], preferred: Sequence[str], max_width: int) -> list[str]:
    """Drop columns from the right until the rest fit, starting with all those that are not `preferred`."""
    visible = list(widths)
    for name in sorted(widths, key=lambda name: name not in preferred)[:1:-1]:
        is_within_width = sum(widths[column] for column in visible) <= max_width
        if is_within_width and (name in preferred or len(visible) == len(widths)):
            break
        visible.remove(name)
    return visible
