"""CSV, TSV and plain lines. Every cell is read as a string.

Polars parses large well-formed blocks. `split_records` parses the rest, and keeps stray quotes as text.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import IO, NamedTuple

import polars as pl

from metier.errors import MetierError
from metier.tables.header import (
    SAMPLE_ROWS,
    Header,
    Row,
    count_expected_names,
    count_filled,
    find_header,
    name_columns,
)
from metier.tables.table import (
    MAX_ROW_BYTES,
    Chunks,
    Source,
    Table,
    drop_trailing_blank_rows,
    iter_utf8_blocks,
    prefetch_chunks,
)
from metier.tables.values import cast_to_primitives

_MAX_COLUMNS = 2**15
_SAMPLE_BYTES = 2**20
_MIN_POLARS_BYTES = 2**15
_MAX_TITLE_LENGTH = 60
# Among this many cells with line breaks, as in a file of postings, one may resemble rows by chance.
_MIN_MULTILINE_RECORDS = 10
_MIN_ENCLOSED_SEPARATORS = 3
_SEPARATORS = ("\t", ",", ";", "|")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_UNUSED_SEPARATOR = "\x1f"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?:\r*\n|\r)', re.IGNORECASE)
_CODE = re.compile(r" *\d[\d.-]* *")
# Lines of a description whose separator is punctuation.
_PROSE_LINE = re.compile(
    r"""^\ *(?:[^\w\s"]|\(?(?:\d\d?|[a-z])[.)])\s | ^\ *o\t  # A bullet or a number.
    | ^[^,;\t]*[,;]\s*$  # An item that ends in its only separator.
    | ^\ *<\w+> | &\w+; | ;</  # HTML.""",
    re.VERBOSE,
)
_QUOTED = r'"((?:[^"]++|"")*+)"'
_BACKSLASH_QUOTED = r'"((?:[^"\\]++|\\.)*+)"'  # The escaping of Spark and MySQL.
_UNCLOSED_QUOTED = re.compile(r' *"(?:[^"]++|"")*+\Z|"(?:[^"\\]++|\\.)*+\\?\Z', re.DOTALL)


@dataclass(frozen=True)
class Dialect:
    """How a text divides into records and cells. `separator` is None for a file of one column."""

    separator: str | None
    line_end: str = "\n"
    has_quoting: bool = True


class Record(NamedTuple):
    """One row, which spans `text[start:end]` with its line end."""

    cells: list[str | None]
    start: int
    end: int
    has_unclosed_quote: bool


def open_delimited(source: Source, first_block: bytes, *, may_be_lines: bool) -> Table:
    """Open a delimited file. With `may_be_lines`, each line is one cell unless it is clearly a table."""
    sample = first_block[:_SAMPLE_BYTES].decode(errors="ignore")
    if not sample.strip():
        raise MetierError(f"{source.name} is empty.")
    layout = _detect_layout(sample, source, may_be_lines)
    if layout.width > _MAX_COLUMNS:
        raise MetierError(f"{source.name} has {layout.width:,} columns, and the limit is {_MAX_COLUMNS:,}.")
    if layout.dialect.has_quoting:
        headings = name_columns(layout.rows, layout.header, layout.width, source)
    else:
        headings = {"title": "title"}
    columns = list(headings)
    data_offset = len(sample[: layout.data_start].encode())
    reader = _Reader(source, layout.dialect, columns, data_offset, layout.header.row + 1)
    width = max((number for number, text in enumerate(headings.values(), 1) if text.strip()), default=1)
    if width < len(columns):
        # Trailing separators make a column only if some row has a value there.
        for chunk, _ in reader.iter_chunks():
            width = max([width, *(number for number, cells in enumerate(chunk, 1) if cells.count())])

    def iter_chunks() -> Chunks:
        return drop_trailing_blank_rows(
            (chunk[:, :width], fraction) for chunk, fraction in prefetch_chunks(reader.iter_chunks())
        )

    schema = pl.Schema(dict.fromkeys(columns[:width], pl.String))
    return Table(source, schema, iter_chunks, reader.first_row, headings)


def write_delimited(
    batches: Iterable[pl.DataFrame], file: IO[bytes], separator: str, headings: Mapping[str, str]
) -> None:
    """Write `batches` as UTF-8. `headings` maps column names to their text in the header."""
    for index, batch in enumerate(batches):
        if index == 0:
            header = pl.DataFrame(
                [[headings.get(name, name) or None for name in batch.columns]], orient="row"
            )
            file.write(header.write_csv(include_header=False, separator=separator).encode())
        cells = cast_to_primitives(batch)
        if cells.width == 1:
            # Most readers skip a blank line, so a null becomes a quoted empty string.
            cells = cells.select(pl.all().cast(pl.String).fill_null(""))
        cells.write_csv(file, include_header=False, separator=separator, float_scientific=False)


@dataclass(frozen=True)
class _Layout:
    """The first rows of a file under one dialect. `data_start` is the offset of the first data row."""

    dialect: Dialect
    rows: list[Row]
    header: Header
    data_start: int
    match_count: int
    """The number of expected names in the header."""

    @cached_property
    def body(self) -> list[Row]:
        return list(filter(count_filled, self.rows[self.header.row :]))

    @cached_property
    def width(self) -> int:
        has_one_header = 0 < self.header.row <= len(self.rows) and not self.header.alternative_row
        return len(self.rows[self.header.row - 1]) if has_one_header else max(map(len, self.rows))

    @cached_property
    def consistency(self) -> float:
        """The fraction of data rows that have exactly `width` cells, ignoring trailing separators."""
        count = sum(len(row) >= self.width and not any(row[self.width :]) for row in self.body)
        return count / len(self.body) if self.body else 1.0


def _detect_layout(text: str, source: Source, may_be_lines: bool) -> _Layout:
    line_end = "\r" if re.match(r'(?:[^"\r\n]++|"[^"]*+")*+\r++(?!\n)', text) else "\n"
    declaration = _SEPARATOR_LINE.match(text)
    offset = declaration.end() if declaration else 0

    def parse_sample(separator: str | None) -> _Layout:
        dialect = Dialect(separator, line_end)
        row_limit = SAMPLE_ROWS + (source.options.header_row or 0)
        # A long sample may end inside a quoted cell, whose lines would pass for rows.
        is_complete = len(text) < _SAMPLE_BYTES // 4
        records = list(islice(split_records(text[offset:], dialect, is_final=is_complete), row_limit))
        records = records or list(islice(split_records(text[offset:], dialect), row_limit))
        rows: list[Row] = [record.cells for record in records] or [[None]]
        header = find_header(rows, source)
        if not 0 < header.row <= len(records):
            return _Layout(dialect, rows, header, offset, 0)
        match_count = count_expected_names(rows[header.row - 1], source.expected_keys)
        return _Layout(dialect, rows, header, offset + records[header.row - 1].end, match_count)

    if separator_name := source.options.separator or (declaration and declaration[1]):
        separator = _SEPARATOR_NAMES.get(separator_name.lower(), separator_name)
        if len(separator) != 1 or separator in '"\r\n':
            raise MetierError(f'`separator` takes one character or "tab", and got "{separator_name}".')
        return parse_sample(separator)
    single = parse_sample(None)
    layouts = [parse_sample(separator) for separator in _SEPARATORS if separator in text]
    if tables := [layout for layout in layouts if _is_table(layout, single, source, may_be_lines)]:
        return max(
            tables, key=lambda layout: (layout.match_count, round(layout.consistency, 1), layout.width)
        )
    if may_be_lines and not (source.options.header_row or single.match_count):
        return replace(single, dialect=Dialect(None, line_end, False), header=Header(0), data_start=0)
    return single


def _is_table(layout: _Layout, single: _Layout, source: Source, may_be_lines: bool) -> bool:
    """Return whether the separator delimits columns, rather than words as in "Nurse, senior".

    `single` is the layout of the same text as one column.
    """
    if layout.width < 2:
        return False
    header_row = layout.header.row
    has_preamble = any(map(count_filled, layout.rows[: max(header_row - 1, 0)]))
    later_cells = [cell for row in layout.body or layout.rows for cell in row[1:] if cell]
    is_spaced = sum(cell.startswith(" ") for cell in later_cells) * 2 > len(later_cells)
    if layout.match_count:
        # In a list, "Vice President, Title" must not make a preamble of the lines above it.
        is_list = layout.consistency < 0.5 or not layout.body or (is_spaced and layout.consistency < 1)
        is_list_item = all((cell or "").startswith(" ") for cell in layout.rows[header_row - 1][1:])
        return not (is_list_item and is_list and (has_preamble or layout.body))
    if single.match_count and (single.header.row >= header_row or layout.consistency < 1):
        return False
    if is_spaced:
        # A space after the separator is usual in prose and rare in tables.
        has_numbers = any(cell and cell.strip().isdigit() for row in layout.body[:1] for cell in row)
        has_codes = not may_be_lines and all(map(_CODE.fullmatch, later_cells))
        is_wide = layout.width > 2 and len(layout.body) > 1
        is_structured = has_numbers or has_codes or is_wide
        return layout.consistency == 1 and (is_structured or not (may_be_lines or source.expected_keys))
    if may_be_lines:
        return layout.consistency >= 0.9 and bool(layout.body)
    return layout.consistency >= 0.5 or (bool(header_row) and count_filled(layout.rows[header_row - 1]) > 1)


def split_records(text: str, dialect: Dialect, *, is_final: bool = True) -> Iterator[Record]:
    """Yield the records of `text`. Unless `is_final`, stop before one that may continue in the next block."""
    separator, line_end = dialect.separator, dialect.line_end
    delimiters = re.escape((separator or "") + line_end)
    cell_end = rf"\r*?(?=[{delimiters}]|\Z)"
    cell_pattern = re.compile(
        rf" *{_QUOTED} *{cell_end}|{_BACKSLASH_QUOTED}{cell_end}|([^{delimiters}]*)", re.DOTALL
    )
    start = 0
    while start < len(text):
        end = text.find(line_end, start)
        end = len(text) if end < 0 else end
        line = text[start:end].rstrip("\r")
        cells: list[str | None] = []
        has_unclosed_quote = False
        if '"' not in line or not dialect.has_quoting:
            cells = [cell or None for cell in (line.split(separator) if separator else [line])]
        else:
            position = start
            while match := cell_pattern.match(text, position):
                quoted, backslash_quoted, plain = match.groups()
                end = match.end()
                is_last_cell = text[end : end + 1] != separator
                if quoted is None and not is_final and _UNCLOSED_QUOTED.match(text, position):
                    return
                if quoted is not None:
                    cells.append(quoted.replace('""', '"'))
                elif backslash_quoted is not None:
                    cells.append(re.sub(r'\\(["\\])', r"\1", backslash_quoted))
                else:
                    has_unclosed_quote |= plain.startswith('"') and plain.count('"') % 2 == 1
                    cells.append((plain.rstrip("\r") if is_last_cell else plain) or None)
                if is_last_cell:
                    break
                position = end + 1
        if end == len(text) and not is_final:
            return
        yield Record(cells, start, end + 1, has_unclosed_quote)
        start = end + 1


def _find_end_of_quoted_records(buffer: bytes, separator: str, line_end: str) -> int:
    """Return the offset after the last complete record, or 0 if a quote is in the middle of a cell."""
    import numpy as np

    codes = np.frombuffer(buffer, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    end = buffer.rfind(line_end.encode()) + 1
    while (quote_count := np.searchsorted(quotes, end)) % 2:
        end = buffer.rfind(line_end.encode(), 0, quotes[quote_count - 1]) + 1
    opening, closing = quotes[0:quote_count:2], quotes[1:quote_count:2]
    is_boundary = np.zeros(256, bool)
    is_boundary[list(f'"{separator}{line_end}'.encode())] = True
    precedes_crlf = (codes[closing + 1] == ord("\r")) & (codes.take(closing + 2, mode="clip") == ord("\n"))
    opens_cell = is_boundary[codes[opening - 1]] | (opening == 0)
    return end if opens_cell.all() and (is_boundary[codes[closing + 1]] | precedes_crlf).all() else 0


def _has_stray_quotes(record_text: str, dialect: Dialect, width: int, *, is_strict: bool) -> bool:
    """Return whether the lines of a multiline or short record make complete rows if its quotes are text.

    With `is_strict`, every line must, and those after the first need `_MIN_ENCLOSED_SEPARATORS` in all.
    """
    separator = dialect.separator
    lines = list(filter(str.strip, record_text.split(dialect.line_end)))
    if separator is None or width == 1:
        ends_in_mark = re.search(r'(?:^|\d)"\s*$', lines[-1])  # A ditto mark or an inch mark.
        return max(map(len, lines)) <= _MAX_TITLE_LENGTH and bool(len(lines) > 2 or ends_in_mark)
    allows_spaces = separator not in ",;" or f'{separator} "' in lines[0]

    def is_row(line: str) -> bool:
        return line.count(separator) == width - 1 and (allows_spaces or f"{separator} " not in line)

    if len(lines) == 1:
        return is_row(lines[0]) and any(separator in cell for cell in lines[0].split('"')[1::2])
    if not (is_row(lines[0]) or is_row(re.sub(r'"[^"]*"', "", lines[0]))):
        return False
    row_count = sum(is_row(line) and not _PROSE_LINE.search(line) for line in lines[1:])
    if is_strict:
        return row_count == len(lines) - 1 and row_count * (width - 1) >= _MIN_ENCLOSED_SEPARATORS
    return row_count * 2 >= len(lines)


@dataclass(frozen=True)
class _Reader:
    """Parses the data rows, which start `data_offset` bytes into the decoded file."""

    source: Source
    dialect: Dialect
    columns: list[str]
    data_offset: int
    first_row: int

    def iter_chunks(self) -> Chunks:
        buffer, row, min_length = b"", self.first_row, 0
        for index, (block, fraction) in enumerate(iter_utf8_blocks(self.source)):
            buffer += block if index else block[self.data_offset :]
            if not buffer or (block and len(buffer) <= min_length):
                continue
            result = (
                self._parse_with_polars(buffer, row) if block and len(buffer) > _MIN_POLARS_BYTES else None
            )
            frame, length = result or self._parse_leniently(buffer, row, is_final=not block)
            frame.columns = self.columns
            buffer, row = buffer[length:], row + frame.height
            # Exponential backoff keeps the search for the end of a very long row linear.
            min_length = 0 if length else min(len(buffer) * 3, MAX_ROW_BYTES)
            yield frame, fraction

    def _parse_with_polars(self, buffer: bytes, row: int) -> tuple[pl.DataFrame, int] | None:
        """Return the complete rows and their length in bytes, or None if `buffer` is not well formed.

        Polars silently drops stray quotes and carriage returns, so it only gets text without them.
        """
        separator, line_end = self.dialect.separator or _UNUSED_SEPARATOR, self.dialect.line_end
        if not separator.isascii() or (self.dialect.separator is None and separator.encode() in buffer):
            return None
        if (
            line_end == "\n"
            and b"\r" in buffer
            and (b"\r\r" in buffer or f"\r{separator}".encode() in buffer)
        ):
            return None
        has_quotes = self.dialect.has_quoting and b'"' in buffer
        length = buffer.rfind(line_end.encode()) + 1
        if has_quotes:
            length = _find_end_of_quoted_records(buffer, separator, line_end)
        if not length:
            return None
        # A synthetic header fixes the column count, however short the first row is.
        header = separator.join(map(str, range(len(self.columns)))) + line_end
        try:
            frame = pl.read_csv(
                header.encode() + memoryview(buffer)[:length],
                separator=separator,
                eol_char=line_end,
                quote_char='"' if has_quotes else None,
                infer_schema=False,
            )
        except pl.exceptions.PolarsError:
            return None
        if has_quotes:
            self._check_quoted_records(frame, buffer[:length], row)
        return frame, length

    def _check_quoted_records(self, frame: pl.DataFrame, buffer: bytes, row: int) -> None:
        """Apply `_check_quotes` to those records of `buffer`, parsed as `frame`, that could fail it."""
        import numpy as np

        separator = self.dialect.separator if frame.width > 1 else None
        line_end = self.dialect.line_end
        line_ends = np.flatnonzero(np.frombuffer(buffer, np.uint8) == ord(line_end))
        if len(line_ends) == frame.height and not frame[:, -1].has_nulls():
            return
        pattern = pl.escape_regex(separator or line_end) + ("(?:[^ ]|$)" if separator in (",", ";") else "")
        indices = frame.select(pl.any_horizontal(pl.all().str.contains(pattern))).to_series().arg_true()
        if indices.is_empty():
            return
        quotes = np.flatnonzero(np.frombuffer(buffer, np.uint8) == ord('"'))
        last_lines = np.flatnonzero(np.searchsorted(quotes, line_ends) % 2 == 0)
        offsets = np.concatenate([[0], line_ends[last_lines] + 1])
        is_multiline = np.diff(last_lines, prepend=-1) > 1
        is_strict = bool(is_multiline.sum() - is_multiline[indices].sum() >= _MIN_MULTILINE_RECORDS)
        is_suspect = is_multiline | frame[:, -1].is_null().to_numpy()
        for index in indices.filter(is_suspect[indices]):
            record_text = buffer[offsets[index] : offsets[index + 1]].decode()
            self._check_quotes(record_text, row + index, is_strict=is_strict)

    def _parse_leniently(self, buffer: bytes, row: int, *, is_final: bool) -> tuple[pl.DataFrame, int]:
        text, width = buffer.decode(), len(self.columns)
        records = list(split_records(text, self.dialect, is_final=is_final))
        if not records and len(buffer) > MAX_ROW_BYTES:
            raise self._build_error(row, "the row is over 64 MB long, the limit. Is a quote left open?")
        if is_final and records[-1].end > len(text):
            self._check_unterminated_record(records[-1], row + len(records) - 1)
        for index, (cells, start, end, has_unclosed_quote) in enumerate(records):
            is_short = len(cells) < width and text.find('"', start, end) >= 0
            if is_short or text.find(self.dialect.line_end, start, end - 1) >= 0:
                self._check_quotes(text[start:end], row + index)
            if has_unclosed_quote and any(
                len(record.cells) != width for record in records[index : index + 2]
            ):
                raise self._build_error(
                    row + index, "a quote is opened and never closed. Is the file cut short?"
                )
            if len(cells) > width and count_filled(cells[width:]):
                advice = self.source.select_advice(", or check `separator` and `header_row`", "")
                raise self._build_error(
                    row + index,
                    f"there are {len(cells)} cells, and {width} columns. "
                    f"Put quotes around any cell that holds {self.dialect.separator!r}{advice}.",
                )
        columns = {
            name: [record.cells[index] if index < len(record.cells) else None for record in records]
            for index, name in enumerate(self.columns)
        }
        length = len(text[: records[-1].end].encode()) if records else 0
        return pl.DataFrame(columns, schema=dict.fromkeys(self.columns, pl.String)), length

    def _check_quotes(self, record_text: str, row: int, *, is_strict: bool = False) -> None:
        options, width = self.source.options, len(self.columns)
        is_layout_explicit = options.separator is not None and options.header_row is not None
        if not is_layout_explicit and _has_stray_quotes(
            record_text, self.dialect, width, is_strict=is_strict
        ):
            separator = "tab" if self.dialect.separator in ("\t", None) else f'"{self.dialect.separator}"'
            layout = f"`separator` {separator} and `header_row` {self.first_row - 1}"
            advice = self.source.select_advice(f" If it is one cell, confirm it with {layout}.", "")
            raise self._build_error(
                row,
                "a quote opens here, and the text that it encloses looks like separate cells or rows. "
                f'Remove the stray quotes, or write each as "" inside a quoted cell.{advice}',
            )

    def _check_unterminated_record(self, record: Record, row: int) -> None:
        """Reject a last record that has no line end and is incomplete, as after an interrupted download."""
        is_short = len(record.cells) < len(self.columns) and any(record.cells)
        if record.has_unclosed_quote or is_short or (record.cells[-1] or "").endswith("\0\0"):
            raise self._build_error(
                row, "the file ends inside this row, so it seems cut short. If not, end it with a line break."
            )

    def _build_error(self, row: int, problem: str) -> MetierError:
        return MetierError(f"{self.source.name}, row {row:,}: {problem}")
