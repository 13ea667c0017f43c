"""Which sheet and header row of a crosswalk are read."""

import pytest
import xlsxwriter

from metier import Crosswalk, MetierError

LINKS = [("grade", "band"), ("11", "7"), ("12", "7"), ("13", "8")]
LEGEND = [("band", "pay step"), ("7", "1"), ("8", "2")]
THREE_CODE_COLUMNS = [("grade", "band", "pay step"), ("11", "7", "1"), ("12", "7", "1"), ("13", "8", "2")]
EXPECTED_PAIRS = LINKS[1:]


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(**sheets):
        with xlsxwriter.Workbook(tmp_path / "links.xlsx") as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name)
                for index, row in enumerate(rows):
                    sheet.write_row(index, 0, row)
        return tmp_path / "links.xlsx"

    return write_sheets


def load_pairs(path, **options):
    return Crosswalk.load(path, **options).links["source_code", "target_code"].rows()


def test_legend_after_the_links_is_ignored(write_workbook):
    assert load_pairs(write_workbook(Links=LINKS, Legend=LEGEND)) == EXPECTED_PAIRS


@pytest.mark.parametrize(
    "sheets",
    [
        {"Links": THREE_CODE_COLUMNS, "Legend": LEGEND},
        {"Legend": LEGEND, "Links": THREE_CODE_COLUMNS},
        {"Legend": LEGEND, "Links": LINKS},
    ],
)
def test_legend_is_never_read_as_the_links(write_workbook, sheets):
    path = write_workbook(**sheets)
    with pytest.raises(MetierError, match=r"(?s)Links.*--from"):
        Crosswalk.load(path)
    assert load_pairs(path, columns=[("grade", "band")]) == EXPECTED_PAIRS


def test_first_link_under_headings_that_span_columns_is_kept(write_workbook):
    rows = [("Pay grades",), (), ("Before", None, "After", None, None)]
    rows += [(source, f"Old job {source}", target, None, "New job") for source, target in EXPECTED_PAIRS]
    assert load_pairs(write_workbook(Table=rows)) == EXPECTED_PAIRS


def test_first_link_of_a_file_without_a_header_is_kept(write_file):
    assert load_pairs(write_file("A1,X1\nA2,X2\n")) == [("A1", "X1"), ("A2", "X2")]


def test_years_are_headings(write_file):
    assert load_pairs(write_file("1988,2008\n1110,1111\n2131,2511\n"), columns=[("1988", "2008")]) == [
        ("1110", "1111"),
        ("2131", "2511"),
    ]


@pytest.mark.parametrize("sheet", ["Steps", "steps", 2, "2"])
def test_sheet_is_chosen_by_name_or_number(write_workbook, sheet):
    crosswalk = Crosswalk.load(write_workbook(Links=LINKS, Steps=LEGEND), sheets=[sheet])
    assert crosswalk.links["source_code", "target_code"].rows() == LEGEND[1:]


def test_sheets_follow_the_order_of_a_chain(run_metier, write_workbook, write_file):
    crosswalks = ["--crosswalk", write_file("grade,band\n11,7\n13,8\n")]
    crosswalks += ["--crosswalk", write_workbook(Links=LINKS, Steps=LEGEND)]
    sheets = ["--crosswalk-sheet", "", "--crosswalk-sheet", "2"]
    result = run_metier("convert", "-", *crosswalks, *sheets, stdin="code\n13\n")
    assert result.stdout.splitlines()[1].startswith("13,2,")


def test_invalid_sheet_is_rejected(write_workbook, links_file):
    path = write_workbook(Links=LINKS, Steps=LEGEND)
    with pytest.raises(MetierError, match=r'no sheet "Other".*Links, Steps'):
        Crosswalk.load(path, sheets="Other")
    with pytest.raises(MetierError, match="at most one sheet"):
        Crosswalk.load(path, sheets=[1, 2])
    with pytest.raises(MetierError, match="not a workbook"):
        Crosswalk.load(links_file, sheets=1)


def test_summary_names_the_sheet_and_header_row(run_metier, write_workbook):
    path = write_workbook(Notes=[("Agreed in May",)], Links=[("Pay grades",), (), *LINKS])
    result = run_metier("convert", "-", "--crosswalk", path, stdin="code\n11\n")
    assert 'links.xlsx, sheet "Links", with its header in row 3.' in result.stderr
