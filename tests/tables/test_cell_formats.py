import zipfile
from unittest.mock import Mock

import pytest
import xlwt

from metier import Taxonomy
from metier.errors import MetierError
from metier.tables import read_table

ODS_TYPE = "application/vnd.oasis.opendocument.spreadsheet"
NAMESPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "table", "text", "manifest")
)


def write_xls(path, rows, merged_ranges=()):
    """Write `rows` from cell B2. A tuple is a number with its format code."""
    book = xlwt.Workbook()
    book.add_sheet("Empty")
    sheet = book.add_sheet("Staff", cell_overwrite_ok=True)
    for merged_range in merged_ranges:
        sheet.merge(*merged_range)
    for row, cells in enumerate(rows, 1):
        for column, cell in enumerate(cells, 1):
            value, format_code = cell if isinstance(cell, tuple) else (cell, "General")
            sheet.write(row, column, value, xlwt.easyxf(num_format_str=format_code))
    book.save(path)
    return path


def format_cell(text, value=None, attributes=""):
    value_type = '"string"' if value is None else f'"float" office:value="{value}"'
    content = f"<text:p>{text}</text:p>"
    return f"<table:table-cell office:value-type={value_type} {attributes}>{content}</table:table-cell>"


def format_row(*cells, count=1):
    return f'<table:table-row table:number-rows-repeated="{count}">{"".join(cells)}</table:table-row>'


def format_blank_cells(count):
    return f'<table:table-cell table:number-columns-repeated="{count}"/>'


def write_ods(path, *rows):
    """Write `rows` and, as LibreOffice does, blank rows up to the end of the sheet."""
    padding = format_row(format_blank_cells(1024), count=800_000)
    table = f'<table:table table:name="Staff">{"".join(rows)}{padding}</table:table>'
    body = f"<office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", ODS_TYPE)
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {NAMESPACES}></manifest:manifest>")
        archive.writestr(
            "content.xml", f"<office:document-content {NAMESPACES}>{body}</office:document-content>"
        )
    return path


@pytest.mark.parametrize(
    ("value", "format_code", "displayed", "expected"),
    [
        (110, "0000", "0110", "0110"),
        (291141, r"00\-0000", "29-1141", "29-1141"),
        (1.1, "00.00", "01.10", "01.10"),
        (123, '"E"000', "E123", "E123"),
        (2.5, "000", "003", "2.5"),
        (1200, "#,##0", "1,200", 1200),
        (12.5, "0.00", "12.50", 12.5),
        (-5, "0.0", "-5.0", -5),
    ],
)
def test_a_number_keeps_the_format_of_a_code(tmp_path, value, format_code, displayed, expected):
    xls = write_xls(tmp_path / "in.xls", [["title", "id"], ["Nurse", (value, format_code)]])
    ods = write_ods(
        tmp_path / "in.ods",
        format_row(format_cell("title"), format_cell("id")),
        format_row(format_cell("Nurse"), format_cell(displayed, value)),
    )
    assert read_table(xls).rows() == [("Nurse", expected)]
    assert read_table(ods).rows() == [("Nurse", expected)]


def test_an_xls_duration_is_hours_and_minutes(tmp_path):
    path = write_xls(tmp_path / "in.xls", [["title", "hours"], ["Nurse", (1.75, "[h]:mm")]])
    assert read_table(path)["hours"].to_list() == ["42:00"]


@pytest.mark.parametrize(("value", "expected"), [("PT37H30M00S", "37:30"), ("PT09H05M07.25S", "9:05:07")])
def test_an_ods_duration_is_hours_and_minutes(tmp_path, value, expected):
    duration = f'<table:table-cell office:value-type="time" office:time-value="{value}"/>'
    header = format_row(format_cell("title"), format_cell("hours"))
    path = write_ods(tmp_path / "in.ods", header, format_row(format_cell("Nurse"), duration))
    assert read_table(path)["hours"].to_list() == [expected]


def test_a_merged_xls_cell_fills_its_rows(tmp_path):
    rows = [["title", "code"], ["Major", (110, "0000")], ["Colonel"], ["Cook"]]
    path = write_xls(tmp_path / "in.xls", rows, [(2, 3, 2, 2)])
    assert read_table(path).rows() == [("Major", "0110"), ("Colonel", "0110"), ("Cook", None)]


def test_ods_formats_follow_repeated_rows_and_cells(tmp_path):
    indent = format_blank_cells(2)
    header = format_row(indent, *map(format_cell, ["old", "new", "title"]))
    path = write_ods(
        tmp_path / "in.ods",
        format_row(indent, count=2),
        f"<table:table-header-rows>{header}</table:table-header-rows>",
        format_row(
            indent,
            format_cell("0110", 110, 'table:number-columns-repeated="2"'),
            format_cell("Major"),
            count=2,
        ),
        format_row(
            indent,
            format_cell("0210", 210, 'table:number-rows-spanned="2"'),
            format_cell("2512", 2512),
            format_cell("Sergeant"),
        ),
        format_row(indent, "<table:covered-table-cell/>", format_cell("0310", 310), format_cell("Private")),
    )
    assert read_table(path).rows() == [
        ("0110", "0110", "Major"),
        ("0110", "0110", "Major"),
        ("0210", "2512", "Sergeant"),
        ("0210", "0310", "Private"),
    ]


def test_an_xls_taxonomy_keeps_its_leading_zeros(tmp_path):
    rows = [["code", "title"], [(110, "0000"), "Officers"], [(210, "0000"), "Sergeants"]]
    assert Taxonomy.load(write_xls(tmp_path / "own.xls", rows)).nodes["code"].to_list() == ["0110", "0210"]


def test_unreadable_formats_are_an_error(tmp_path, monkeypatch):
    path = write_xls(tmp_path / "in.xls", [["id"], [(110, "0000")]])
    monkeypatch.setattr("xlrd.open_workbook", Mock(side_effect=IndexError("no such record")))
    with pytest.raises(MetierError, match=r"number formats.*Save it as \.xlsx"):
        read_table(path)


def test_a_stray_ods_cell_is_named(tmp_path):
    path = write_ods(
        tmp_path / "in.ods",
        format_row(format_cell("title"), count=2),
        format_row(format_blank_cells(1), count=199_997),
        format_row(format_blank_cells(701), format_cell("x")),
    )
    with pytest.raises(MetierError, match=r"stray value.*ZZ200000"):
        read_table(path)


def test_a_damaged_ods_file_is_an_error(tmp_path):
    with pytest.raises(MetierError, match="damaged"):
        read_table(write_ods(tmp_path / "in.ods", "<table:table-row>"))
