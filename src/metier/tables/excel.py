"""Excel and OpenDocument workbooks.

fastexcel reads the cells. It ignores number formats and merged ranges, rounds numbers to nine decimals, and
reads a formula without a saved value as blank, so `_Package` takes those from an .xlsx file's XML.
`cell_formats` supplies the formats and merged ranges of .xls and .ods files.
XlsxWriter writes the workbook and Polars its rows, since a Python call per cell takes longer than coding.
"""

import logging
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from xml.etree import ElementTree

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables.cell_formats import CellFormats, iter_ods_extents, read_ods_formats, read_xls_formats
from metier.tables.columns import normalize_name
from metier.tables.header import (
    SAMPLE_ROWS,
    Row,
    count_expected_names,
    find_first_full_row,
    find_header,
    name_columns,
)
from metier.tables.table import BLOCK_BYTES, Source, Table, drop_trailing_blank_rows
from metier.tables.values import cast_to_primitives, cast_to_text

_MAX_UNPACKED_BYTES = 2**32
_MAX_SHEET_CELLS = 200_000_000
_MAX_ODS_BYTES = 2**29
_MAX_ODS_CELLS = 100_000_000  # fastexcel's own limit.
_MAX_SPARSE_CELLS = 2**21
_MAX_CELLS_PER_BYTE = 4
_MAX_RESCAN_BYTES = 2**18
_MAX_NOTE_ROWS = 10
_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CELL_LENGTH = 32_767
_MAX_DIGITS = 15
_CELLS_PER_SLICE = 2**17
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_ODS_CONTENT = "content.xml"
_OUTPUT_SHEET = "xl/worksheets/sheet1.xml"
_HEADING_STYLE = 1
_TEXT_STYLE = 2
# Excel writes a character that XML forbids as _x001F_.
_XML_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {
    chr(code): f"_x{code:04X}_" for code in (*range(9), *range(11, 32), 0xFFFE, 0xFFFF)
}
_BUILTIN_FORMATS = {"46": "[h]:mm:ss"}
# The patterns' {0} is the sheet's namespace prefix, which is usually empty.
_NON_TEXT_CELL = r'<{0}c(?:\s+(?:[^t\s/>][^=>]*="[^"]*"|t="[nbe]"))+\s*>\s*(?:{1}\s*)?<{0}v>[^<]+'
_FORMULA = r"<{0}f(?:\s[^>]*)?(?:/>|>[^<]*</{0}f>)"
_UNSAVED_FORMULA = (
    r'<{0}c(?:\s+(?:[^t\s/>][^=>]*="[^"]*"|t="n"))+\s*>\s*{1}\s*(?:<{0}v\s*/>|<{0}v>{2}</{0}v>|</{0}c>)'
)
_FILLED_CELL = r"<{0}c\s(?:[^>]*[^/>])?>\s*<{0}(?:v>[^<]|is>)"
_MERGED_RANGE = r'<{0}mergeCell\s+ref="[A-Z]+\d+:[A-Z]+\d+"'
_ADDRESS = ' r="([A-Z]+[0-9]+)"'


@dataclass(frozen=True)
class _Sheet:
    """A sheet's cells as strings, from row 1 and from its first used column."""

    name: str
    cells: pl.DataFrame
    first_column: int
    sample: list[Row]


class _Package:
    """The parts of a zipped workbook that fastexcel does not expose. Only .xlsx has `sheet_paths`."""

    def __init__(self, content: bytes, name: str) -> None:
        self.name = name
        self.sheet_paths: dict[str, str] = {}
        self.number_formats: dict[str, str] = {}
        self.is_open_document = False
        with suppress(zipfile.BadZipFile, KeyError):
            self.archive = zipfile.ZipFile(BytesIO(content))
            if sum(member.file_size for member in self.archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise MetierError(f"{name} unpacks to more than 4 GB, the limit. Save the sheet as CSV.")
            self.is_open_document = _ODS_CONTENT in self.archive.namelist()
            workbook, relations, styles = "xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/styles.xml"
            targets = {
                element["Id"]: element["Target"] for element in self._find_all(relations, "{*}Relationship")
            }
            # Libraries that cannot calculate save 0 for every formula, and set this flag.
            calculation = self._find_all(workbook, "{*}calcPr")
            self.has_placeholders = any(
                element.get("fullCalcOnLoad") in ("1", "true") for element in calculation
            )
            for sheet in self._find_all(workbook, "{*}sheets/{*}sheet"):
                for target in (targets[value] for key, value in sheet.items() if key.endswith("}id")):
                    path = target[1:] if target.startswith("/") else f"xl/{target}"
                    self.sheet_paths[sheet["name"]] = self.archive.getinfo(path).filename
            custom_formats = self._find_all(styles, "{*}numFmts/{*}numFmt")
            formats = _BUILTIN_FORMATS | {
                element["numFmtId"]: element["formatCode"] for element in custom_formats
            }
            for index, style in enumerate(self._find_all(styles, "{*}cellXfs/{*}xf")):
                if _is_applied_format(format_code := formats.get(style.get("numFmtId", ""), "")):
                    self.number_formats[str(index)] = format_code

    def _find_all(self, path: str, query: str) -> list[dict[str, str]]:
        return [element.attrib for element in ElementTree.fromstring(self.archive.read(path)).iterfind(query)]

    def extract(self, sheet: str, *templates: str) -> Iterator[list[pl.Series]]:
        """For each block of the sheet's XML, yield the matches of each pattern template."""
        patterns: list[str] = []
        with self.archive.open(self.sheet_paths[sheet]) as file:
            buffer = b""
            while (block := file.read(BLOCK_BYTES)) or buffer:
                buffer += block
                if not patterns:
                    match = re.search(rb"<(\w+:)?worksheet", buffer[:2000])
                    prefix = ((match and match[1]) or b"").decode()
                    placeholder = "0?" if self.has_placeholders else ""
                    patterns = [
                        element.format(prefix, _FORMULA.format(prefix), placeholder) for element in templates
                    ]
                end = buffer.rfind(b"row>") + 1 if block else len(buffer)
                xml, buffer = pl.Series([buffer[:end].decode(errors="replace")]), buffer[end:]
                yield [xml.str.extract_all(pattern)[0] for pattern in patterns]

    def check_density(self, sheet: str) -> None:
        """Reject a sheet whose bounding box, which fastexcel allocates, far exceeds its content."""
        if sheet not in self.sheet_paths:
            return
        xml_size = self.archive.getinfo(self.sheet_paths[sheet]).file_size
        cell_limit = min(max(_MAX_SPARSE_CELLS, xml_size * _MAX_CELLS_PER_BYTE), _MAX_SHEET_CELLS)
        with self.archive.open(self.sheet_paths[sheet]) as file:
            dimension = re.search(rb'dimension ref="\w+:([A-Z]+\d+)"', file.read(2000))
        # The declared dimension includes cells that are only formatted, so it is an upper bound.
        if (
            dimension
            and xml_size > _MAX_RESCAN_BYTES
            and _measure_area(pl.Series([dimension[1].decode()])) <= cell_limit
        ):
            return
        addresses = pl.concat(cells.str.extract(_ADDRESS) for [cells] in self.extract(sheet, _FILLED_CELL))
        self._check_area(sheet, addresses, cell_limit)

    def check_ods_density(self) -> None:
        """Reject an .ods file with a sheet over the size that fastexcel reads, and name the cause."""
        from xlsxwriter.utility import xl_rowcol_to_cell

        for sheet, positions in iter_ods_extents(self.read_ods_content(), _MAX_ROWS):
            addresses = pl.Series([xl_rowcol_to_cell(*position) for position in positions], dtype=pl.String)
            self._check_area(sheet, addresses, _MAX_ODS_CELLS)

    def _check_area(self, sheet: str, addresses: pl.Series, cell_limit: int) -> None:
        if (area := _measure_area(addresses)) > cell_limit:
            positions = _parse_addresses(addresses)
            extremes = dict.fromkeys(addresses[int(column.arg_max() or 0)] for column in positions)
            raise MetierError(
                f'The sheet "{sheet}" of {self.name} spans {area:,} cells, and the limit for its content is '
                f"{cell_limit:,}. Delete any stray value far from the table (see {format_items(extremes)}), "
                "or save the sheet as CSV."
            )

    def read_ods_content(self) -> bytes:
        """Return the XML of an .ods file's sheets, which is parsed in memory."""
        if self.archive.getinfo(_ODS_CONTENT).file_size > _MAX_ODS_BYTES:
            raise MetierError(f"{self.name} unpacks to more than 512 MB, the limit. Save the sheet as CSV.")
        return self.archive.read(_ODS_CONTENT)

    def read_details(self, sheet: str, header_row: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the non-text cells and the merged ranges.

        The cells have the columns `row`, `column`, `is_boolean`, `is_error`, `style` and `value`,
        and the ranges `row`, `column` and `last_row`.

        Raises:
            MetierError: A formula in or below the one-based `header_row` has no saved value.
        """
        frames, ranges = [], []
        for cells, formulas, merged in self.extract(sheet, _NON_TEXT_CELL, _UNSAVED_FORMULA, _MERGED_RANGE):
            addresses = formulas.str.extract(_ADDRESS)
            for address in addresses.filter(_parse_addresses(addresses)["row"] + 1 >= header_row).head(1):
                raise MetierError(
                    f'{self.name}, sheet "{sheet}", cell {address}: the formula has no saved value. '
                    "Open the workbook in a spreadsheet program and save it, so that it is calculated."
                )
            is_boolean, is_error = (cells.str.contains(f't="{code}"', literal=True) for code in "be")
            frames.append(
                _parse_addresses(cells.str.extract(_ADDRESS)).with_columns(
                    is_boolean=is_boolean,
                    is_error=is_error,
                    style=cells.str.extract(' s="([0-9]+)"')
                    if self.number_formats
                    else pl.lit(None, pl.String),
                    value=cells.str.split(">").list.last(),
                )
            )
            ranges.append(merged.str.extract('"(.*)"'))
        references = pl.concat(ranges)
        last_rows = _parse_addresses(references.str.extract(":(.*)"))["row"]
        first_cells = _parse_addresses(references.str.extract("(.*):"))
        return pl.concat(frames), first_cells.with_columns(last_row=last_rows)


def _parse_addresses(addresses: pl.Series) -> pl.DataFrame:
    """Convert addresses such as "B3" to zero-based `row` and `column` indices."""
    letters = addresses.str.strip_chars_end("0123456789")
    indices = {
        name: sum((ord(letter) - ord("@")) * 26**power for power, letter in enumerate(name[:3][::-1])) - 1
        for name in letters.drop_nulls().unique()
    }
    rows = addresses.str.strip_chars_start("ABCDEFGHIJKLMNOPQRSTUVWXYZ").cast(pl.Int64, strict=False) - 1
    columns = letters.replace_strict(indices, default=None, return_dtype=pl.Int64)
    return pl.DataFrame({"row": rows, "column": columns})


def _measure_area(addresses: pl.Series) -> int:
    last_row, last_column = _parse_addresses(addresses).max().fill_null(0).row(0)
    return int((last_row + 1) * (last_column + 1))


@contextmanager
def _open_reader(content: bytes, name: str) -> Iterator[tuple[Any, _Package]]:
    import fastexcel

    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # It logs a warning for every empty column.
    zip_errors = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OverflowError, ValueError)
    try:
        package = _Package(content, name)
        try:
            book = fastexcel.read_excel(content)
        except fastexcel.FastExcelError:
            # fastexcel reports an oversized .ods sheet as an unknown file format.
            if package.is_open_document:
                package.check_ods_density()
            raise
        yield book, package
    except MetierError:
        raise
    except (fastexcel.FastExcelError, SyntaxError, *zip_errors) as error:  # XML errors are SyntaxErrors.
        reason = str(error).partition("\n")[0]
        raise MetierError(f"{name} is damaged, has a password or is not a workbook: {reason}") from error


@contextmanager
def open_excel_reader(content: bytes, name: str) -> Iterator[Any]:
    """Yield a `fastexcel.ExcelReader` for a workbook whose sheets are all within the size limits."""
    with _open_reader(content, name) as (book, package):
        for sheet in book.sheet_names:
            package.check_density(sheet)
        yield book


def list_sheet_names(path: Path, *, hidden: bool = True) -> list[str]:
    """Return the names of the non-empty sheets, or [] if `path` is not a readable workbook."""
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods") and path.is_file():
        with suppress(MetierError), open_excel_reader(path.read_bytes(), path.name) as book:
            sheets = (book.load_sheet(name, header_row=None) for name in book.sheet_names)
            return [sheet.name for sheet in sheets if sheet.width and (hidden or sheet.visible == "visible")]
    return []


def open_workbook(source: Source) -> Table:
    """Open the sheet of `options.sheet`, or else the one that best matches the expected column names."""
    content = source.path.read_bytes()
    with _open_reader(content, source.name) as (book, package):
        sheet = _select_sheet(book, package, source)
        header = find_header(sheet.sample, source)
        if sheet.name in package.sheet_paths:
            details, ranges = package.read_details(sheet.name, header.row)
            number_formats = package.number_formats
            if details["row"].has_nulls():  # Cell addresses are optional in .xlsx.
                details = _infer_details(book, sheet)
        else:
            formats = _read_cell_formats(content, package, sheet)
            details = _merge_formatted_numbers(_infer_details(book, sheet), formats)
            ranges = pl.DataFrame(formats.merged_ranges, ["row", "column", "last_row"], orient="row")
            number_formats = {code: code for code in details["style"].drop_nulls().unique()}
    details = details.filter(pl.col("row").is_between(header.row, sheet.cells.height - 1))
    details_by_column = details.partition_by("column", as_dict=True)
    header_cells, columns = [], []
    for index, texts in enumerate(sheet.cells, sheet.first_column):
        column_details = details_by_column.get((index,), details.clear())
        values = _restore_values(texts, header.row, column_details, number_formats)
        merged_rows = ranges.filter(column=index).select("row", "last_row").rows() if len(ranges) else []
        header_cells.append(_fill_merged_rows(texts.head(header.row), merged_rows, 0))
        columns.append(_fill_merged_rows(values, merged_rows, header.row))
    headings = name_columns(pl.DataFrame(header_cells).rows(), header, sheet.cells.width, source)
    frame = pl.DataFrame(dict(zip(headings, columns, strict=True)))
    return Table(
        source, frame.schema, lambda: drop_trailing_blank_rows([(frame, 1.0)]), header.row + 1, headings
    )


def _select_sheet(book: Any, package: _Package, source: Source) -> _Sheet:
    requested = source.options.sheet
    names = book.sheet_names if requested is None else [_find_sheet(book.sheet_names, str(requested), source)]
    sheets = []
    for name in names:
        package.check_density(name)
        loaded = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if loaded.width and (loaded.visible == "visible" or len(names) == 1):
            cells = loaded.to_polars()
            sample = cells.head(SAMPLE_ROWS + (source.options.header_row or 0)).rows()
            sheets.append(_Sheet(name, cells, loaded.selected_columns[0].absolute_index, list(sample)))
    if not sheets:
        raise MetierError(
            f"{source.name} is empty." if requested is None else f'The sheet "{names[0]}" is empty.'
        )
    if len(sheets) == 1:
        return sheets[0]
    scores = [_score_sheet(sheet, source.expected_keys) for sheet in sheets]
    best = [sheet for sheet, score in zip(sheets, scores, strict=True) if score == max(scores)]
    if len(best) > 1:
        listing = format_items((sheet.name for sheet in best), 20)
        advice = source.select_advice(
            "Choose one with `sheet`.", "Save the one to read as a file of its own."
        )
        raise MetierError(f"{source.name} has several sheets: {listing}.\n{advice}")
    advice = source.select_advice(" For another, use `sheet`.", "")
    source.add_note(f'Read the sheet "{best[0].name}" of {source.name}.{advice}')
    return best[0]


def _score_sheet(sheet: _Sheet, keys: frozenset[str]) -> tuple[int, bool, bool]:
    """Rank a sheet by its expected names, by having them in its header, unlike a codebook, and by size."""
    match_counts = [count_expected_names(row, keys) for row in sheet.sample]
    is_notes = sheet.cells.width == 1 and sheet.cells.height <= _MAX_NOTE_ROWS and not any(match_counts)
    return max(match_counts), match_counts[find_first_full_row(sheet.sample)] > 0, not is_notes


def _find_sheet(names: list[str], requested: str, source: Source) -> str:
    if requested in names:
        return requested
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    if match := (by_number | {normalize_name(name): name for name in names}).get(normalize_name(requested)):
        return match
    raise MetierError(f'{source.name} has no sheet "{requested}". Its sheets are: {format_items(names, 20)}.')


def _infer_details(book: Any, sheet: _Sheet) -> pl.DataFrame:
    """Approximate `_Package.read_details` by loading the sheet again as floats, which are not rounded."""
    floats = book.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    frames = []
    for index, (texts, values) in enumerate(zip(sheet.cells, floats, strict=True), sheet.first_column):
        parsed = texts.cast(pl.Float64, strict=False)
        is_number = parsed.is_finite() & ((cast_to_text(parsed) == texts) | (parsed != values))
        is_boolean = texts.is_in(["true", "false"])
        cells = pl.select(
            row=pl.int_range(len(texts)),
            column=pl.lit(index, pl.Int64),
            is_boolean=is_boolean,
            is_error=False,
            style=pl.lit(None, pl.String),
            value=cast_to_text(values),
        )
        frames.append(cells.filter(is_boolean | is_number))
    return pl.concat(frames)


def _read_cell_formats(content: bytes, package: _Package, sheet: _Sheet) -> CellFormats:
    """Return the formats of a sheet that is not in an .xlsx file."""
    try:
        if content.startswith(_XLS_MAGIC):
            return read_xls_formats(content, sheet.name, _is_applied_format)
        if package.is_open_document:
            column_count = sheet.first_column + sheet.cells.width
            return read_ods_formats(package.read_ods_content(), sheet.name, sheet.cells.height, column_count)
    except MetierError, MemoryError:
        raise
    except Exception as error:  # Neither library has a base class for the errors of a malformed file.
        raise MetierError(
            f'The number formats of the sheet "{sheet.name}" of {package.name} are unreadable ({error}), '
            "so codes could lose their zeros. Save it as .xlsx or CSV."
        ) from error
    return CellFormats([], [])


def _merge_formatted_numbers(details: pl.DataFrame, formats: CellFormats) -> pl.DataFrame:
    """Return `details` with the cells of `formats.numbers`, whose `style` is their format code."""
    schema = {"row": pl.Int64, "column": pl.Int64, "style": pl.String, "value": pl.Float64}
    numbers = pl.DataFrame(formats.numbers, schema, orient="row").with_columns(
        pl.col("value").cast(pl.String), is_boolean=False, is_error=False
    )
    return pl.concat([details.join(numbers, on=["row", "column"], how="anti"), numbers], how="diagonal")


def _restore_values(
    texts: pl.Series, header_row: int, details: pl.DataFrame, number_formats: Mapping[str, str]
) -> pl.Series:
    """Return a column's cells below the header, typed if all are plain numbers or all are booleans."""
    # fastexcel gives a time the date 1899-12-31, and a date the time 00:00:00.
    texts = texts.slice(header_row).str.replace(r"^1899-12-31 (\d\d:)", "$1")
    datetimes = texts.filter(texts.str.contains(r"^\d{4}-\d\d-\d\d \d\d:"))
    if len(datetimes) and datetimes.str.ends_with(" 00:00:00").all():
        texts = texts.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
    if details.is_empty():
        return texts
    indices = details["row"] - header_row
    if details["is_boolean"].sum() == texts.count() == len(details):
        return texts == "true"
    numbers = details["value"].cast(pl.Float64, strict=False).set(details["is_boolean"], None)
    is_plain = numbers.is_not_null() & texts.gather(indices).cast(pl.Float64, strict=False).is_not_null()
    is_integral = (numbers % 1 == 0) & (numbers.abs() < 2**63)
    if (
        is_plain.all()
        and len(numbers) == texts.count()
        and not details["style"].is_in(list(number_formats)).any()
    ):
        numbers = numbers.cast(pl.Int64) if is_integral.all() else numbers
        return numbers.clear(len(texts)).scatter(indices, numbers).alias(texts.name)
    number_texts = cast_to_text(numbers.cast(pl.Int64, strict=False)).zip_with(
        is_integral, cast_to_text(numbers)
    )
    displayed = number_texts.zip_with(is_plain, texts.gather(indices)).zip_with(
        ~details["is_error"], details["value"]
    )
    for style in set(details["style"].unique()) & set(number_formats):
        has_style = details["style"].eq_missing(style)
        distinct = numbers.filter(has_style).drop_nulls().unique()
        mapping = {number: _format_number(number, number_formats[style]) for number in distinct}
        formatted = numbers.replace_strict(mapping, default=None, return_dtype=pl.String)
        displayed = formatted.zip_with(has_style & formatted.is_not_null(), displayed)
    return texts.clone().scatter(indices, displayed)


def _is_applied_format(format_code: str) -> bool:
    return _format_number(1.0, format_code) is not None


def _format_number(number: float, format_code: str) -> str | None:
    """Apply a format that makes a number a duration ("[h]:mm") or a code ("00-0000"); None for any other."""
    format_code = format_code.partition(";")[0]
    if not abs(number) < 10**_MAX_DIGITS:
        return None
    if re.search(r"(?i)\[(?:h+|m+|s+)\]", format_code):
        minutes, seconds = divmod(round(abs(number) * 86_400), 60)
        sign = "-" if number < 0 else ""
        suffix = f":{seconds:02}" if seconds or "s" in format_code.lower() else ""
        return f"{sign}{minutes // 60}:{minutes % 60:02}{suffix}"
    match = re.fullmatch(r'("[^"]*"|)((?:[ ()-]*0){2,})(?:\.(0+))?', format_code.replace("\\", ""))
    if not match or number < 0:
        return None
    prefix, template, decimal_count = match[1].strip('"'), match[2], len(match[3] or "")
    if round(number, decimal_count) != number:
        return None
    digit_count = template.count("0")
    integer, mark, decimals = f"{number:.{decimal_count}f}".partition(".")
    digits = integer.zfill(digit_count)
    groups = [digits[: len(digits) - digit_count + 1], *digits[len(digits) - digit_count + 1 :]]
    return prefix + template.replace("0", "{}").format(*groups) + mark + decimals


def _fill_merged_rows(cells: pl.Series, merged_rows: list[tuple[int, int]], first_row: int) -> pl.Series:
    """Copy each merged range's value down its inclusive rows. `cells` starts at the index `first_row`."""
    if not merged_rows:
        return cells
    origins = list(range(len(cells)))
    for start, end in merged_rows:
        if start >= first_row:
            for index in range(start - first_row, min(end - first_row + 1, len(cells))):
                origins[index] = start - first_row
    return cells.fill_null(cells.gather(origins))


def write_workbook(batches: Iterable[pl.DataFrame], path: Path, headings: Mapping[str, str]) -> None:
    """Write `batches` as one .xlsx sheet. `headings` maps column names to their text in the header."""
    with TemporaryFile(dir=path.parent) as rows_xml:
        row_count, widths = 0, []
        for batch in map(cast_to_primitives, batches):
            _check_limits(batch, max(row_count, 1))
            if row_count == 0:
                widths = [
                    max(len(str(cell)) for cell in [column.name, *column.head(200)]) for column in batch
                ]
                header = pl.DataFrame({name: [headings.get(name, name)] for name in batch.columns})
                rows_xml.write(_serialize_rows(header, 1, _HEADING_STYLE))
                row_count = 1
            for rows in batch.iter_slices(max(_CELLS_PER_SLICE // batch.width, 2048)):
                rows_xml.write(_serialize_rows(rows, row_count + 1, _TEXT_STYLE))
                row_count += rows.height
        _insert_rows(_create_template(widths, row_count), rows_xml, path)


def _check_limits(batch: pl.DataFrame, rows_above: int) -> None:
    advice = "Write a .csv or .parquet file instead."
    if rows_above + batch.height > _MAX_ROWS or batch.width > _MAX_COLUMNS:
        raise MetierError(f"An Excel sheet holds {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns. {advice}")
    for column in batch.select(pl.selectors.string()):
        if len(indices := (column.str.len_chars() > _MAX_CELL_LENGTH).arg_true()):
            raise MetierError(
                f'An Excel cell holds {_MAX_CELL_LENGTH:,} characters, and "{column.name}" has more '
                f"in row {rows_above + indices[0] + 1:,}. {advice}"
            )


def _serialize_rows(frame: pl.DataFrame, first_row: int, style: int) -> bytes:
    from xlsxwriter.utility import xl_col_to_name

    row = pl.lit(pl.int_range(first_row, first_row + frame.height, eager=True).cast(pl.String))
    cells = [
        pl.format(
            f'<c r="{xl_col_to_name(index)}{{}}" {{}}</c>', row, _serialize_cell(pl.nth(index), dtype, style)
        )
        for index, dtype in enumerate(frame.dtypes)
    ]
    xml = pl.concat_str(pl.lit('<row r="'), row, pl.lit('">'), *cells, pl.lit("</row>"), ignore_nulls=True)
    return bytes(frame.select(xml.str.join().cast(pl.Binary)).item())


def _serialize_cell(cell: pl.Expr, dtype: pl.DataType, style: int) -> pl.Expr:
    """Return the XML that follows a cell's address, or null for an empty cell."""
    text_template = f's="{style}" t="inlineStr"><is><t xml:space="preserve">{{}}</t></is>'
    if dtype == pl.Boolean:
        return pl.format('t="b"><v>{}</v>', cell.cast(pl.UInt8))
    if dtype == pl.String:
        text = cell.str.replace_all("_(x[[:xdigit:]]{4})", "_x005F_$1").str.replace_many(_XML_ESCAPES)
        return pl.when(cell != "").then(pl.format(text_template, text))
    text = (cell.fill_nan(None) if dtype.is_float() else cell).cast(pl.String)
    digit_count = text.str.replace(".", "", literal=True).str.strip_chars_start("-0").str.len_bytes()
    is_exact = cell.is_finite() if dtype.is_float() else digit_count <= _MAX_DIGITS
    return pl.when(is_exact).then(pl.format("><v>{}</v>", text)).otherwise(pl.format(text_template, text))


def _create_template(widths: list[int], row_count: int) -> BytesIO:
    from xlsxwriter import Workbook

    with Workbook(content := BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for index, width in enumerate(widths):
            sheet.set_column(index, index, min(width + 2, 50))
        # The two corner cells set the sheet's dimension and the styles' indices.
        # The "@" format keeps Excel from converting 11-2021 to a date when the cell is edited.
        sheet.write_blank(row_count - 1, len(widths) - 1, None, book.add_format({"num_format": "@"}))
        sheet.write_blank(0, 0, None, book.add_format({"num_format": "@", "bold": True}))
    return content


def _insert_rows(template: BytesIO, rows_xml: IO[bytes], path: Path) -> None:
    with (
        zipfile.ZipFile(template) as members,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=2) as book,
    ):
        for name in members.namelist():
            if name != _OUTPUT_SHEET:
                book.writestr(name, members.read(name))
        prefix, suffix = re.split(rb"(?s)(?<=<sheetData>).+(?=</sheetData>)", members.read(_OUTPUT_SHEET))
        # Some readers reject ZIP64, so it is used only near the 2 GB limit of plain ZIP.
        with book.open(_OUTPUT_SHEET, "w", force_zip64=rows_xml.tell() > 2e9) as sheet:
            sheet.write(prefix)
            rows_xml.seek(0)
            shutil.copyfileobj(rows_xml, sheet)
            sheet.write(suffix)
