"""The input and output of every reader: a source file with its options and decoding, and an open table."""

import codecs
import gzip
import logging
import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from encodings import utf_8
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from metier.errors import MetierError
from metier.tables.values import ValueLabels

BATCH_ROWS = 2**17
BATCH_BYTES = 2**23
BLOCK_BYTES = 2**22
MAX_ROW_BYTES = 2**26
_GZIP_MAGIC = b"\x1f\x8b"
_SINGLE_BYTE_ENCODINGS = ("mac-roman", "iso8859-2", "cp874", *(f"cp{page}" for page in range(1250, 1258)))
_MULTIBYTE_ENCODINGS = ("cp932", "cp949", "gb18030", "big5", "euc-jp")
_UNICODE_ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# The UTF-8 bytes of an accented letter within a word, or of a typographic quote or dash.
_UTF8_SEQUENCE = re.compile(rb"[\xc3-\xc5][\x80-\xbf](?:(?<=[a-z]..)|[a-z])|\xe2\x80[\x90-\xa6]")

type Chunks = Iterator[tuple[pl.DataFrame, float]]
"""Consecutive frames of a file, each with the fraction of the file that has been read at its end."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. An option that is None is inferred from the content."""

    encoding: str | None = None
    separator: str | None = None
    sheet: str | int | None = None
    header_row: int | None = None
    """One-based row number, or 0 for a file without a header."""
    is_user_configurable: bool = field(default=True, kw_only=True)
    """False if the user cannot set these options for the file, so that messages must not suggest them."""

    def __post_init__(self) -> None:
        if self.header_row is not None and self.header_row < 0:
            raise MetierError(f"`header_row` must be 1 or more, or 0 for no header, got {self.header_row}.")


NO_OPTIONS = ReadOptions(is_user_configurable=False)


@dataclass(frozen=True)
class Source:
    """A file to read, with the name that messages use for it."""

    path: Path
    name: str
    options: ReadOptions
    expected_keys: frozenset[str]
    """The `name_key` of each column name that the caller looks for."""
    notes: list[str] = field(default_factory=list)

    def select_advice(self, with_options: str, without_options: str) -> str:
        """Return the advice that the user can follow, according to `options.is_user_configurable`."""
        return with_options if self.options.is_user_configurable else without_options

    def add_note(self, note: str) -> None:
        """Record an assumption for the command's summary. Secondary files have no summary, so log theirs."""
        if note not in self.notes:
            self.notes.append(note)
            if not self.options.is_user_configurable:
                logging.getLogger("metier").warning(note)


@dataclass
class Table:
    """An open file or frame of rows, which can be read repeatedly."""

    source: Source
    schema: pl.Schema
    iter_chunks: Callable[[], Chunks]
    first_row: int = 1
    """The number of the first data row in messages: one-based, as a spreadsheet shows the file."""
    headings: dict[str, str] = field(default_factory=dict)
    """The file's heading by column name. They differ where a heading is empty or repeated."""
    readstat_metadata: Any = None
    """For Stata and SPSS, the file's `ReadstatFormat` and its pyreadstat metadata."""
    value_labels: ValueLabels = field(default_factory=ValueLabels)
    is_file: bool = True
    """False for a frame in memory, whose `source.path` has no meaning."""
    fraction_read: float = 0.0
    """The fraction of the file that `iter_batches` has yielded."""

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def columns(self) -> list[str]:
        return self.schema.names()

    @property
    def notes(self) -> list[str]:
        """The assumptions made about the file. The list is complete once all rows are read."""
        return list(dict.fromkeys(self.source.notes))

    def get_row_number(self, index: int) -> int:
        """Convert a zero-based index of a data row to its number in messages."""
        return self.first_row + index

    def iter_batches(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in frames of bounded size, and one empty frame if there are no rows."""
        self.fraction_read = start_fraction = 0.0
        is_empty = True
        for chunk, end_fraction in self.iter_chunks():
            batch_size = estimate_batch_size(chunk)
            for offset in range(0, chunk.height, batch_size):
                chunk_fraction = min(1, (offset + batch_size) / chunk.height)
                self.fraction_read = start_fraction + (end_fraction - start_fraction) * chunk_fraction
                is_empty = False
                yield chunk.slice(offset, batch_size)
            start_fraction = end_fraction
        self.fraction_read = 1.0
        if is_empty:
            yield pl.DataFrame(schema=self.schema)

    def read(self) -> pl.DataFrame:
        """Return all rows as one frame."""
        return pl.concat(self.iter_batches())


def estimate_batch_size(sample: pl.DataFrame) -> int:
    """Return how many rows like `sample`'s fit within `BATCH_ROWS` and `BATCH_BYTES`."""
    row_bytes = sample.estimated_size() / max(sample.height, 1)
    return max(1, min(BATCH_ROWS, int(BATCH_BYTES / max(row_bytes, 1))))


def prefetch_chunks(chunks: Chunks) -> Chunks:
    """Yield `chunks`, and parse each next one on another thread while the caller processes the last."""
    with ThreadPoolExecutor(1) as pool:
        chunk = next(chunks, None)
        while chunk is not None:
            future = pool.submit(next, chunks, None)
            yield chunk
            chunk = future.result()


def drop_trailing_blank_rows(chunks: Iterable[tuple[pl.DataFrame, float]]) -> Chunks:
    """Yield `chunks` without the blank rows after the last data row."""
    # A spreadsheet can leave a million all-null rows, so those are buffered as counts.
    pending: list[pl.DataFrame | int] = []
    for chunk, fraction in chunks:
        height = chunk.height
        if height and _mask_blank_rows(chunk.tail(1)).item():
            data_indices = (~_mask_blank_rows(chunk)).arg_true()
            height = data_indices[-1] + 1 if len(data_indices) else 0
        if height:
            yield from ((chunk.clear(rows) if isinstance(rows, int) else rows, fraction) for rows in pending)
            yield chunk.head(height), fraction
            pending = []
        tail = chunk.slice(height)
        pending.append(tail if any(column.count() for column in tail) else tail.height)


def _mask_blank_rows(frame: pl.DataFrame) -> pl.Series:
    # An empty string comes from a quoted empty cell, which is how programs write an empty row on purpose.
    is_blank = pl.all().cast(pl.String).str.contains(r"^[\s\x1a]+$").fill_null(True)
    return frame.select(pl.all_horizontal(is_blank)).to_series()


def iter_utf8_blocks(source: Source) -> Generator[tuple[bytes, float]]:
    """Yield a plain or gzipped text file as UTF-8 blocks, each with the fraction of the file read.

    Blocks hold whole characters and no byte-order mark, and only the last is empty. Without
    `options.encoding`, the encoding is detected from the first block that is not ASCII.

    Raises:
        MetierError: A line is invalid in the encoding, or the file mixes UTF-8 with another encoding.
    """
    encoding = source.options.encoding
    decoder = _create_decoder(encoding) if encoding else None
    for index, (block, fraction) in enumerate(_read_blocks(source)):
        if decoder is None and (not block.isascii() or (index == 0 and 0 in block[:4])):
            encoding = _detect_encoding(block, source)
            decoder = _create_decoder(encoding)
        is_detected_code_page = encoding in _SINGLE_BYTE_ENCODINGS and not source.options.encoding
        if is_detected_code_page and (match := _UTF8_SEQUENCE.search(block)):
            problem = f"this is UTF-8 text, and other lines are {encoding}"
            raise _build_decoding_error(source, index, block[: match.start()], problem)
        try:
            text = _transcode_block(block, decoder) if decoder else block
        except UnicodeError as error:
            problem = f"this is not {encoding} text, or is cut short"
            raise _build_decoding_error(
                source, index, block[: getattr(error, "start", 0)], problem
            ) from error
        if text or not block:
            yield text if index else text.removeprefix(codecs.BOM_UTF8), fraction


def _transcode_block(block: bytes, decoder: codecs.IncrementalDecoder) -> bytes:
    """Return the whole characters of `block` as UTF-8. `decoder` buffers an incomplete last one."""
    buffered = decoder.getstate()[0]
    text = decoder.decode(block, final=not block)
    if not isinstance(decoder, utf_8.IncrementalDecoder):
        return text.encode()
    # Encoding would take longer than decoding, and give the same bytes.
    return (buffered + block).removesuffix(decoder.getstate()[0])


def _read_blocks(source: Source) -> Iterator[tuple[bytes, float]]:
    file_size = max(source.path.stat().st_size, 1)
    with source.path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
        try:
            while block := stream.read(BLOCK_BYTES):
                yield block, file.tell() / file_size
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise MetierError(f"{source.name} is damaged or cut short: {error}.") from error
    yield b"", 1.0


def _create_decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "a".encode(encoding)  # Rejects codecs that are not text encodings, such as "hex".
        return codecs.getincrementaldecoder(encoding)()
    except (LookupError, UnicodeError) as error:
        raise MetierError(f'There is no encoding "{encoding}". Try utf-8, cp1252 or utf-16.') from error


def _detect_encoding(block: bytes, source: Source) -> str:
    from chardet import detect

    candidates = (*_UNICODE_ENCODINGS, *_SINGLE_BYTE_ENCODINGS, *_MULTIBYTE_ENCODINGS)
    encoding = detect(block, max_bytes=len(block), include_encodings=candidates, compat_names=False)[
        "encoding"
    ]
    if encoding is None:
        advice = source.select_advice("Name it with `encoding`, or save it as UTF-8.", "Save it as UTF-8.")
        raise MetierError(f"{source.name} is not text in a recognized encoding. {advice}")
    if encoding.startswith("utf"):
        return encoding
    # chardet reports UTF-8 with one invalid byte as a code page, which would garble every valid character.
    valid_text = block.decode(errors="ignore")
    invalid_count = len(block) - len(valid_text.encode())
    if len(valid_text) - len(valid_text.encode("ascii", "ignore")) > invalid_count:
        return "utf-8"
    advice = source.select_advice("use `encoding`", "save it as UTF-8")
    source.add_note(f"Read {source.name} as {encoding}. If that is not its encoding, {advice}.")
    return encoding


def _build_decoding_error(source: Source, block_index: int, valid_prefix: bytes, problem: str) -> MetierError:
    earlier_blocks = islice(_read_blocks(source), block_index)
    line = sum(block.count(b"\n") for block, _ in earlier_blocks) + valid_prefix.count(b"\n") + 1
    advice = source.select_advice(", or name the file's encoding with `encoding`", "")
    return MetierError(f"{source.name}, line {line:,}: {problem}. Save all lines as UTF-8{advice}.")
