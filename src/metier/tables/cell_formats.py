"""The number formats and merged ranges of .xls and .ods sheets, which fastexcel does not expose."""

import re
from collections.abc import Callable, Iterator
from io import StringIO
from typing import Any, NamedTuple

_ODS_ROWS = "descendant::table:table-row[count(ancestor::table:table) = 1]"
_ODS_CELLS = "table:table-cell | table:covered-table-cell"
_ODS_RELEVANT_CELL = (
    "table:table-cell[@table:number-rows-spanned > 1 or @office:value-type = 'time'"
    " or @office:value-type = 'float' and text:p != string(@office:value)]"
)
_UNITS_PER_DAY = {"D": 1, "H": 24, "M": 1440, "S": 86_400}
# A displayed number with a prefix (E007), a leading zero (0110) or groups of digits (29-1141).
_DISPLAYED_CODE = re.compile(r"(?=[A-Za-z]|\(?0\d|.*\d\)?[ -]\d)([A-Za-z]*)([\d ()-]+(?:\.\d+)?)")


class CellFormats(NamedTuple):
    """A sheet's formats, with zero-based indices.

    Attributes:
        numbers: The row, column, Excel format code and value of each formatted number.
        merged_ranges: The first row, first column and last row of each merged range.
    """

    numbers: list[tuple[int, int, str, float]]
    merged_ranges: list[tuple[int, int, int]]


def read_xls_formats(content: bytes, sheet_name: str, is_relevant: Callable[[str], bool]) -> CellFormats:
    """Return the merged ranges of an .xls sheet, and the numbers whose format code `is_relevant`."""
    import xlrd

    # xlrd logs to standard output by default, which may be the command's result.
    with xlrd.open_workbook(
        file_contents=content,
        formatting_info=True,
        on_demand=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,
        logfile=StringIO(),
    ) as book:
        sheet = book.sheet_by_name(sheet_name)
        codes = {key: entry.format_str or "" for key, entry in book.format_map.items()}
        codes_by_style = {
            style.xf_index: code for style in book.xf_list if is_relevant(code := codes[style.format_key])
        }
    numbers = [
        (row, column, code, sheet.cell_value(row, column))
        for row in range(sheet.nrows if codes_by_style else 0)
        for column, cell_type in enumerate(sheet.row_types(row))
        if cell_type in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE)
        and (code := codes_by_style.get(sheet.cell_xf_index(row, column)))
    ]
    return CellFormats(numbers, [(row, column, end - 1) for row, end, column, _ in sheet.merged_cells])


def read_ods_formats(xml: bytes, sheet_name: str, row_count: int, column_count: int) -> CellFormats:
    """Return the merged ranges of an .ods sheet, its durations, and the numbers that it displays as codes.

    A cell stores its displayed text, which gives the format without resolving inherited styles.
    `xml` is the file's content.xml. `row_count` and `column_count` bound the repetition of rows and cells.
    """
    formats = CellFormats([], [])
    table = _parse_ods_sheets(xml)[sheet_name]
    if table.get_element(f"descendant::{_ODS_RELEVANT_CELL}[1]") is None:
        return formats
    last_cell = f"{_ODS_RELEVANT_CELL}[last()]"
    for rows, row in _iter_positions(table.get_elements(_ODS_ROWS), row_count):
        cells = row.get_elements(f"{last_cell}/preceding-sibling::* | {last_cell}")
        for columns, cell in _iter_positions(cells, column_count):
            if span := cell.get_attribute_integer("table:number-rows-spanned"):
                formats.merged_ranges.append((rows.start, columns.start, rows.start + span - 1))
            if number := _read_ods_number(cell):
                formats.numbers.extend((index, column, *number) for index in rows for column in columns)
    return formats


def _read_ods_number(cell: Any) -> tuple[str, float] | None:
    """Return the Excel format code and value of a code or a duration, and None for any other cell."""
    value_type = cell.get_attribute_string("office:value-type")
    if value_type == "time":  # fastexcel reads these as blank.
        # odfdo's `cell.value` reads 7.25 seconds as 725.
        duration = cell.get_attribute_string("office:time-value")
        parts = re.findall(r"([\d.]+)([DHMS])", duration)
        days = sum(float(amount) / _UNITS_PER_DAY[unit] for amount, unit in parts)
        return "[h]:mm", -days if duration.startswith("-") else days
    paragraph = cell.get_element("text:p") if value_type == "float" else None
    if paragraph is not None and (match := _DISPLAYED_CODE.fullmatch(paragraph.inner_text)):
        return f'"{match[1]}"' + re.sub(r"\d", "0", match[2]), float(cell.value)
    return None


def iter_ods_extents(xml: bytes, limit: int) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """Yield each sheet's name with the row and column, below `limit`, of each row's last filled cell."""
    for name, table in _parse_ods_sheets(xml).items():
        positions = []
        for rows, row in _iter_positions(table.get_elements(_ODS_ROWS), limit):
            cells = _iter_positions(row.get_elements(_ODS_CELLS), limit)
            filled = [columns for columns, cell in cells if cell.get_attribute_string("office:value-type")]
            if filled:
                positions.append((rows[-1], filled[-1][-1]))
        yield name, positions


def _parse_ods_sheets(xml: bytes) -> dict[str, Any]:
    from odfdo import Container, XmlPart

    # `odfdo.Document` refuses an archive with a compression ratio over 200, which repetitive rows reach.
    container = Container()
    container.set_part("content.xml", xml)
    tables = XmlPart("content.xml", container).root.get_elements("office:body/*/table:table")
    return {str(table.get_attribute_string("table:name")): table for table in tables}


def _iter_positions(elements: list[Any], limit: int) -> Iterator[tuple[range, Any]]:
    """Yield each row or cell with the indices below `limit` at which it is repeated."""
    start = 0
    for element in elements:
        end = start + (element.repeated or 1)
        if start < limit:
            yield range(start, min(end, limit)), element
        start = end
