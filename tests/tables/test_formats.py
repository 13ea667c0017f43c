import json
import re
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from metier.errors import MetierError
from metier.tables import ReadOptions, add_columns, cast_to_text, excel, open_table, read_table, write_table

TEXTS = pl.DataFrame(
    {
        "id": ["007", "12345678901234567890", "1e5", "11-2021"],
        "title": ["NA", ' Café, "head"\ncook', "null", "<r>x</r>"],
    }
)
TYPED = pl.DataFrame(
    {
        "count": [1, None],
        "long": [2**62 + 1, 0],
        "share": [0.1234567890123, 1400.0],
        "pay": [Decimal("1.50"), None],
        "day": [date(2021, 11, 1), None],
        "seen": [datetime(2021, 11, 1, 9, 30), None],
        "open": [True, None],
        "skills": [["a", "b"], []],
        "place": [{"city": "Leeds"}, None],
        "kind": pl.Series(["x", "y"], dtype=pl.Categorical),
        "raw": [b"x", None],
    }
)
EXTENSIONS = ["csv", "CSV.gz", "tsv", "jsonl", "jsonl.gz", "xlsx", "parquet", "dta", "sav"]


def copy_table(source, target, new=None):
    with open_table(source) as table:
        write_table(
            (add_columns(batch, new) if new is not None else batch for batch in table.iter_batches()),
            target,
            input_table=table,
        )
    return target


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_text_comes_back_unchanged(tmp_path, extension):
    path = tmp_path / f"jobs [1].{extension}"
    assert write_table(TEXTS.iter_slices(3), path).row_count == 4
    assert_frame_equal(read_table(path), TEXTS)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_every_type_can_be_written_without_losing_digits(tmp_path, extension):
    write_table(TYPED, tmp_path / f"jobs.{extension}")
    frame = read_table(tmp_path / f"jobs.{extension}")
    assert frame.shape == TYPED.shape
    assert cast_to_text(frame.to_series(1))[0] == str(2**62 + 1)
    assert cast_to_text(frame["share"]).to_list() == ["0.1234567890123", "1400"]
    assert cast_to_text(frame["day"])[0] == "2021-11-01"


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet", "dta", "sav"])
def test_no_rows_still_give_the_columns(tmp_path, extension):
    write_table(TEXTS.clear(), tmp_path / f"jobs.{extension}")
    assert_frame_equal(read_table(tmp_path / f"jobs.{extension}"), TEXTS.clear())


@pytest.mark.parametrize("extension", ["csv.gz", "jsonl", "xlsx", "parquet", "dta", "sav"])
@pytest.mark.parametrize("fraction", [0.1, 0.6, 0.95])
def test_a_truncated_file_is_refused(tmp_path, extension, fraction):
    path = tmp_path / f"jobs.{extension}"
    write_table(pl.concat([TEXTS] * 51), path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(MetierError, match=r"damaged|cut short"):
        read_table(path)


def test_parquet_keeps_its_types(tmp_path):
    TYPED.write_parquet(tmp_path / "in.parquet")
    assert_frame_equal(pl.read_parquet(copy_table(tmp_path / "in.parquet", tmp_path / "out.parquet")), TYPED)


def test_json_keeps_its_types_and_its_late_keys(tmp_path, monkeypatch):
    monkeypatch.setattr("metier.tables.table.BLOCK_BYTES", 50)
    records = [
        {"id": 1, "title": "Nurse", "tags": ["a"], "more": {"a": 1}, "big": 2**70, "pay": 1},
        {"id": "1", "title": 12, "tags": [], "more": [1, None], "big": None, "pay": 1.5, "late": True},
    ]
    (tmp_path / "in.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    lines = copy_table(tmp_path / "in.jsonl", tmp_path / "out.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [{**records[0], "late": None}, records[1]]
    assert cast_to_text(read_table(tmp_path / "in.jsonl")["title"]).to_list() == ["Nurse", "12"]
    assert read_table(copy_table(tmp_path / "in.jsonl", tmp_path / "out.csv"))["more"][0] == '{"a": 1}'


@given(
    st.lists(
        st.fixed_dictionaries(
            {"title": st.text(max_size=4)},
            optional={"n": st.integers() | st.floats() | st.none(), "tags": st.lists(st.text(max_size=2))},
        ),
        min_size=4,
    )
)
def test_json_reads_the_same_in_one_block_as_in_many(tmp_path_factory, records):
    """Later blocks go to Polars if they hold nothing new."""
    path = tmp_path_factory.getbasetemp() / "generated.jsonl"
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records * 2))
    expected = read_table(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("metier.tables.table.BLOCK_BYTES", 80)
        assert_frame_equal(read_table(path), expected, check_exact=True)


def test_a_json_array_is_read_like_json_lines(tmp_path):
    (tmp_path / "in.json").write_text(json.dumps([{"title": "Nurse"}, {"title": "Cook"}], indent=2))
    assert read_table(tmp_path / "in.json")["title"].to_list() == ["Nurse", "Cook"]


def test_a_lone_surrogate_does_not_stop_a_json_file(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"title": "Nurse \\ud83d"}\n')
    assert read_table(tmp_path / "in.jsonl").item() == "Nurse \ufffd"


def test_a_bad_json_line_is_named(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"title": "Nurse"}\n\n"Cook"\n')
    with pytest.raises(MetierError, match="line 3"):
        read_table(tmp_path / "in.jsonl")


def test_a_workbook_gives_the_sheet_and_header_that_hold_the_data(tmp_path):
    rows = [
        [],
        ["Staff list"],
        ["id", "Job Title", "code"],
        [1, "NA", date(2021, 11, 1)],
        [],
        [3, "Cook", "35-2014"],
    ]
    path = write_workbook(tmp_path / "in.xlsx", Notes=[["Read me"]], Empty=[], Staff=rows)
    with open_table(path, expected_names=["job title"]) as table:
        assert table.read().rows() == [(1, "NA", "2021-11-01"), (None, None, None), (3, "Cook", "35-2014")]
        assert table.get_row_number(0) == 4
        assert "Staff" in table.notes[0]


def test_several_likely_sheets_need_a_choice(tmp_path):
    path = write_workbook(tmp_path / "in.xlsx", North=[["title"], ["Nurse"]], South=[["title"], ["Cook"]])
    with pytest.raises(MetierError, match=r"North, South.\nChoose one with `sheet`"):
        read_table(path, ReadOptions(), expected_names=["title"])
    assert [read_table(path, ReadOptions(sheet=sheet)).item() for sheet in ("south", "1")] == [
        "Cook",
        "Nurse",
    ]
    with pytest.raises(MetierError, match='no sheet "East"'):
        read_table(path, ReadOptions(sheet="East"))


def test_a_value_far_from_the_table_is_refused_but_a_format_there_is_not(tmp_path):
    book = openpyxl.load_workbook(write_workbook(tmp_path / "in.xlsx", Staff=[["title"], ["Nurse"]]))
    book.active["XFD100000"].number_format = "@"
    book.save(tmp_path / "in.xlsx")
    assert read_table(tmp_path / "in.xlsx").item() == "Nurse"
    book.active["XFD100000"] = "stray"
    book.save(tmp_path / "in.xlsx")
    with pytest.raises(MetierError, match="stray value"):
        read_table(tmp_path / "in.xlsx")


def test_excel_cells_are_never_formulas_links_or_dates(tmp_path):
    texts = ["=1+1", "{=A1}", "11-2021", "https://example.org", "007"]
    write_table(pl.DataFrame({"=title": texts}), tmp_path / "out.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active]
    assert [cell.value for cell in cells] == ["=title", *texts]
    assert {(cell.data_type, cell.number_format, cell.hyperlink) for cell in cells} == {("s", "@", None)}


def test_excel_cells_keep_their_types_and_every_character(tmp_path):
    texts = ["R&D <b>", " a\tb\r\n", "bell\x07\uffff", "_x0041_x0042_", "_x005F_", "👩‍🍳 {}"]
    frame = pl.DataFrame(
        {
            "": texts,
            "share": [0.1, float("nan"), float("inf"), -1e-300, None, 1400.0],
            "id": [10**15 - 1, 10**15, -5, 0, None, 1],
            "open": [True, False, None, True, True, True],
        }
    )
    write_table(frame.iter_slices(4), tmp_path / "out.xlsx")
    assert read_table(tmp_path / "out.xlsx").to_series(0).to_list() == texts
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [[cell.value for cell in column[1:]] for column in sheet["B:D"]] == [
        [0.1, None, "inf", -1e-300, None, 1400],
        [10**15 - 1, str(10**15), -5, 0, None, 1],
        frame["open"].to_list(),
    ]
    assert (sheet["B1"].font.bold, sheet["A2"].font.bold, sheet.freeze_panes) == (True, False, "A2")
    assert openpyxl.load_workbook(tmp_path / "out.xlsx", read_only=True).active.max_row == 7


def test_what_excel_cannot_hold_is_refused_rather_than_cut(tmp_path, monkeypatch):
    with pytest.raises(MetierError, match='"title" has more in row 3'):
        write_table(pl.DataFrame({"title": ["a", "b" * 40_000]}), tmp_path / "out.xlsx")
    monkeypatch.setattr(excel, "_MAX_ROWS", 4)
    with pytest.raises(MetierError, match="sheet holds 4 rows"):
        write_table(TEXTS.iter_slices(2), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", ["dta", "sav"])
@pytest.mark.parametrize("source", ["dta", "sav"])
def test_labels_follow_their_variables(tmp_path, source, target):
    frame = pl.DataFrame(
        {"sex": pl.Series([1, 2], dtype=pl.Int32), "code": [5.0, 6.0], "day": [date(2020, 1, 2), None]}
    )
    values = {"sex": {1: "Woman", 2: "Man"}, "code": {5: "Old"}}
    write = getattr(pyreadstat, f"write_{source}")
    write(frame, str(tmp_path / f"in.{source}"), column_labels={"sex": "Sex"}, variable_value_labels=values)
    out = copy_table(
        tmp_path / f"in.{source}", tmp_path / f"out.{target}", pl.DataFrame({"code": ["a", "b"]})
    )
    result, labels = getattr(pyreadstat, f"read_{target}")(str(out), output_format="polars")
    assert result.rows() == [(1, 5, date(2020, 1, 2), "a"), (2, 6, None, "b")]
    assert labels.column_names_to_labels["sex"] == "Sex"
    assert labels.variable_value_labels == {"sex": values["sex"], "code_input": values["code"]}


def test_statas_kinds_of_missing_value_survive(tmp_path):
    cells = {"pay": [1.5, "a", None], "age": [30, "b", "a"], "day": [date(2020, 1, 2), "a", None]}
    frame = pl.DataFrame({name: pl.Series(values, dtype=pl.Object) for name, values in cells.items()})
    missing = {"pay": ["a"], "age": ["a", "b"], "day": ["a"]}
    values = {"age": {30: "Thirty", "a": "Refused"}}
    pyreadstat.write_dta(
        frame, str(tmp_path / "in.dta"), missing_user_values=missing, variable_value_labels=values
    )
    out = copy_table(tmp_path / "in.dta", tmp_path / "out.dta")
    result, labels = pyreadstat.read_dta(str(out), user_missing=True, output_format="dict")
    assert (dict(result), labels.variable_value_labels) == (cells, values)
    assert read_table(copy_table(out, tmp_path / "out.csv"))["age"].to_list() == ["30", ".b", ".a"]


def test_spss_missing_values_survive(tmp_path):
    missing = {"age": [{"lo": 97.0, "hi": 99.0}, -1.0], "job": ["DK"]}
    frame = pl.DataFrame({"age": [30.0, 99.0], "job": ["Nurse", "DK"]})
    pyreadstat.write_sav(frame, str(tmp_path / "in.sav"), missing_ranges=missing)
    out = str(copy_table(tmp_path / "in.sav", tmp_path / "out.sav"))
    assert pyreadstat.read_sav(out, output_format="polars")[0].row(1) == (None, None)
    assert_frame_equal(read_table(out), frame)


@pytest.mark.parametrize(("extension", "reserved"), [("dta", "in"), ("sav", "ALL")])
def test_an_illegal_variable_name_becomes_the_label(tmp_path, extension, reserved):
    names = ["Job Title", "Job_Title", "2020", reserved, "street"]
    write_table(pl.DataFrame({name: ["x"] for name in names}), tmp_path / f"out.{extension}")
    _, labels = getattr(pyreadstat, f"read_{extension}")(
        str(tmp_path / f"out.{extension}"), output_format="dict"
    )
    assert labels.column_names == ["Job_Title_2", "Job_Title", "v_2020", f"v_{reserved}", "street"]
    assert labels.column_labels == ["Job Title", None, "2020", reserved, None]


@pytest.mark.parametrize(
    "document",
    [{"title": "Nurse", "sites": [{"city": "Leeds"}]}, {"count": 1, "results": [{"title": "Nurse"}]}],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_object_is_one_row_or_wraps_the_rows(tmp_path, document, indent):
    (tmp_path / "in.json").write_text(json.dumps(document, indent=indent))
    assert read_table(tmp_path / "in.json", expected_names=["title"])["title"].to_list() == ["Nurse"]


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (1.75, "[h]:mm", "42:00"),
        (0.25, "[h]:mm:ss", "6:00:00"),
        (0.75, "h:mm", "18:00:00"),
        (1002, "00000", "01002"),
        (123456, "0000", "123456"),
        (291141, r"00\-0000", "29-1141"),
        (1.1, "00.00", "01.10"),
        (7, '"E"000', "E007"),
        (2.5, "000", "2.5"),
        (2.5e-13, "General", "2.5e-13"),
        (0.123456789012, "0.00", "0.123456789012"),
        ("#N/A", "General", "#N/A"),
    ],
)
@pytest.mark.parametrize("next_value", [None, "unknown"])
def test_an_excel_cell_keeps_its_value(tmp_path, value, number_format, expected, next_value):
    rows = [[], [None, "title", "value"], [None, "Nurse", value], [None, "Cook", next_value]]
    book = openpyxl.load_workbook(write_workbook(tmp_path / "in.xlsx", Staff=rows))
    book.active["C3"].number_format = number_format
    book.save(tmp_path / "in.xlsx")
    assert cast_to_text(read_table(tmp_path / "in.xlsx")["value"]).to_list() == [expected, next_value]


def test_numbers_keep_their_digits_without_cell_addresses(tmp_path):
    rows = [["title", "mixed", "count"], ["007", 2.5e-13, 1], ["Cook", "none", 2]]
    source = write_workbook(tmp_path / "source.xlsx", Staff=rows)
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(tmp_path / "in.xlsx", "w") as stripped:
        for name in original.namelist():
            stripped.writestr(name, re.sub(rb'<c r="\w+"', b"<c", original.read(name)))
    assert read_table(tmp_path / "in.xlsx").rows() == [("007", "2.5e-13", 1), ("Cook", "none", 2)]


def test_a_merged_cell_fills_its_rows(tmp_path):
    rows = [["title", "grade"], ["Nurse", 5], [None, None], [None, 6], ["Cook", None]]
    book = openpyxl.load_workbook(write_workbook(tmp_path / "in.xlsx", Staff=rows))
    book.active.merge_cells("A2:A4")
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "in.xlsx")
    assert read_table(tmp_path / "in.xlsx").rows() == [
        ("Nurse", 5),
        ("Nurse", 5),
        ("Nurse", 6),
        ("Cook", None),
    ]


def test_a_formula_without_a_saved_value_is_an_error(tmp_path):
    path = write_workbook(tmp_path / "in.xlsx", Staff=[["id", "title"], [1, "Cook"], [2, '=UPPER("nurse")']])
    with pytest.raises(MetierError, match="cell B3: the formula has no saved value"):
        read_table(path)


def test_a_formula_gives_its_saved_value_but_not_a_placeholder(tmp_path):
    def write_formula(**saved):
        with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write("A1", "title")
            sheet.write_formula("A2", '=UPPER("nurse")', **saved)
        return tmp_path / "in.xlsx"

    assert read_table(write_formula(value="NURSE")).item() == "NURSE"
    with pytest.raises(MetierError, match="no saved value"):
        read_table(write_formula())


def test_a_stray_cell_in_the_last_row_is_named_before_the_sheet_is_loaded(tmp_path):
    book = openpyxl.load_workbook(write_workbook(tmp_path / "in.xlsx", Staff=[["title"], ["Nurse"]]))
    book.active["M1048576"] = "x"
    book.save(tmp_path / "in.xlsx")
    with pytest.raises(MetierError, match="M1048576"):
        read_table(tmp_path / "in.xlsx")


def test_stata_files_have_format_118_and_long_strings_beside_nulls(tmp_path):
    frame = pl.DataFrame({"duties": ["é" * 3000, None, "short"]})
    write_table(frame, tmp_path / "out.dta")
    assert b"<release>118</release>" in (tmp_path / "out.dta").read_bytes()[:60]
    assert_frame_equal(read_table(tmp_path / "out.dta"), frame)
