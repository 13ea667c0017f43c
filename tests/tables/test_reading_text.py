import csv
import gzip
import io
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metier.errors import MetierError
from metier.tables import ReadOptions, delimited, open_table, read_table

EXPECT = ["title", "job title", "job"]
CLEAN = "id,title\n007,Secrétaire médicale\n2,NA\n"
ROWS = [("007", "Secrétaire médicale"), ("2", "NA")]


@pytest.fixture(params=["lenient", "polars"])
def read_text(request, tmp_path, monkeypatch):
    """Return a reader that uses the parser named by the parameter."""
    if request.param == "polars":
        monkeypatch.setattr(delimited, "_MIN_POLARS_BYTES", 0)

    def read_content(content, name="jobs.csv", expected_names=EXPECT, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options), expected_names=expected_names)

    return read_content


SAVED_FORMS = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=^\n" + CLEAN.replace(",", "^"),
    "title rows": "Staff list\nExported today\n\n" + CLEAN,
    "padded title rows": "Staff list,\n,\n" + CLEAN,
    "title with a comma": "Staff list, March\n\n" + CLEAN,
    "blank lines around": "\n\n" + CLEAN + "\n,\n  \n",
    "separator after the data": "id,title\n007,Secrétaire médicale,\n2,NA,,\n",
    "separator after every line": CLEAN.replace("\n", ",\n"),
    "all quoted": '"id","title"\n"007","Secrétaire médicale"\n"2","NA"\n',
    "gzip": gzip.compress(CLEAN.encode()),
    **{
        name: CLEAN.encode(name)
        for name in ["utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
    },
}


@pytest.mark.parametrize("expect", [EXPECT, []])
@pytest.mark.parametrize("name", ["jobs.csv", "jobs.txt"])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_reads_the_same_however_it_was_saved(read_text, form, name, expect):
    if form == "title with a comma" and not expect:
        expect = ["id"]
    frame = read_text(SAVED_FORMS[form], name, expect)
    assert (frame.columns, frame.rows()) == (["id", "title"], ROWS)


def test_a_preamble_that_holds_an_expected_name_is_not_the_header(read_text):
    frame = read_text("Title:,Staff list\nOwner:,Payroll\n\nid,Job Title,city\n1,Nurse,Leeds\n")
    assert frame.rows(named=True) == [{"id": "1", "Job Title": "Nurse", "city": "Leeds"}]


def test_a_data_cell_that_reads_like_a_heading_costs_no_rows(read_text):
    assert read_text("nr,Beruf\n1,Koch\n2,Job\n3,Maler\n").height == 3
    assert read_text("Nurse\nCook\nBaker\nJob\nDriver\n", "jobs.txt").height == 5


def test_empty_rows_between_data_are_kept(read_text):
    assert read_text("id,title\n\n1,Nurse\n,\n2\n\n").rows() == [
        (None, None),
        ("1", "Nurse"),
        (None, None),
        ("2", None),
    ]


@pytest.mark.parametrize("name", ["jobs.csv", "jobs.txt"])
@pytest.mark.parametrize("header", ["title\n", "Staff list\n\ntitle\n", "# Staff\n# March\ntitle\n", ""])
@pytest.mark.parametrize(
    "titles",
    [
        ["Nurse, senior", "Cook, head"],
        ["Nurse", None, "Cook,head; chef", '5" pipe fitter'],
        ["Manager, sales"],
    ],
)
def test_one_title_a_line_keeps_its_commas(read_text, name, header, titles):
    frame = read_text(header + "".join(f"{title or ''}\n" for title in titles), name)
    assert frame.to_dict(as_series=False) == {"title": titles}


@pytest.mark.parametrize("heading", ["q12", "What is your job?", "occ_text", "Vacancy name"])
def test_a_lone_column_may_have_an_unforeseen_heading(read_text, heading):
    assert read_text(f'{heading}\nNurse\n"Cook, head"\n').to_dict(as_series=False) == {
        heading: ["Nurse", "Cook, head"]
    }


def test_rows_without_a_header_are_all_data(read_text):
    assert read_text("1,Nurse\n2,Cook\n").to_dict(as_series=False) == {
        "column_1": ["1", "2"],
        "column_2": ["Nurse", "Cook"],
    }
    assert read_text("C1,29-1141\nC2,31-1131\nO12,15-1252\n").height == 3


def test_options_overrule_what_is_worked_out(read_text):
    assert read_text("a:b\nc:d\ne:f\n", separator=":", header_row=2).rows(named=True) == [
        {"c": "e", "d": "f"}
    ]
    assert read_text("title\nNurse\n", header_row=0).height == 2
    assert read_text("title\nKsięgowa\n".encode("cp1250"), encoding="cp1250").item() == "Księgowa"


@pytest.mark.parametrize(
    ("encoding", "titles"),
    [
        ("cp1250", ["Księgowa", "Ślusarz narzędziowy"]),
        ("cp1250", ["Řidič nákladního vozu", "Účetní", "Zedník"]),
        ("cp1251", ["Медсестра", "Водитель"]),
        ("cp1252", ["Nurse", "Café manager"]),
        ("cp1252", ["Ingeniero de diseño", "Albañil", "Técnico"]),
        ("cp1253", ["Νοσοκόμα", "Οδηγός φορτηγού"]),
        ("cp932", ["看護師", "トラック運転手"]),
        ("mac-roman", ["Secrétaire médicale", "Infirmière", "Pâtissier"]),
    ],
)
def test_code_pages_are_told_apart(read_text, encoding, titles):
    assert read_text("\n".join(["title", *titles, ""]).encode(encoding))["title"].to_list() == titles


def test_empty_and_repeated_headings_get_names(read_text):
    assert read_text(",title,title,title (2)\n1,a,b,c\n").columns == [
        "column_1",
        "title",
        "title (3)",
        "title (2)",
    ]


def test_a_repeated_heading_is_pointed_out(tmp_path):
    (tmp_path / "jobs.csv").write_text("code,,code\n1,a,2\n")
    with open_table(tmp_path / "jobs.csv") as table:
        assert table.notes == ["jobs.csv repeats a heading. The later columns are called code (2)."]


@pytest.mark.parametrize("title", ['5" pipe fitter', '"Big" and "small" boss', '"Nurse', 'the "boss"'])
def test_stray_quotes_stay_as_text(read_text, title):
    frame = read_text(f'id,title\n1,{title}\n2,"Cook, head"\n3,{title}\n4,Baker\n')
    assert frame["title"].to_list() == [title, "Cook, head", title, "Baker"]


def test_quotes_escaped_with_backslashes_are_read(read_text):
    assert read_text('id,title\n1,"Fitter, 5\\" pipes"\n')["title"].item() == 'Fitter, 5" pipes'


def test_a_header_alone_gives_one_empty_batch(tmp_path):
    (tmp_path / "jobs.csv").write_text("id,title\n")
    with open_table(tmp_path / "jobs.csv") as table:
        assert [(batch.columns, batch.height) for batch in table.iter_batches()] == [(["id", "title"], 0)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("\n \n", {}, "is empty"),
        ("id,title\n1,Nurse\n2,Cook, head\n", {}, "row 3: there are 3 cells, and 2 columns"),
        ('id,title\n1,Nurse\n2,"Cook, he', {}, "row 3: the file ends inside this row"),
        ("id,title\n" + "1,Nurse\n" * 99 + "2,Co\0\0\0", {}, "row 101: the file ends inside this row"),
        ("id,title,city\n1,Nurse,Leeds\n2,Co", {}, "row 3: the file ends inside this row"),
        ('id,title\n1,"First line\nsecond line\n', {}, "row 2: a quote is opened and never closed"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "damaged or cut short"),
        (CLEAN.encode() + b"3,Caf\xe9 owner\n", {"encoding": "utf-8"}, "line 4: this is not utf-8"),
        (bytes(range(128, 256)) + bytes(range(1, 32)) * 9, {}, "`encoding`"),
        (CLEAN, {"encoding": "klingon"}, 'no encoding "klingon"'),
        (CLEAN, {"separator": "ab"}, "`separator` takes one character"),
        (CLEAN, {"header_row": 9}, "Row 9 of jobs.csv is empty"),
        ("<html><table><tr><td>Nurse", {}, "not a table"),
    ],
)
def test_bad_input_names_its_cause(read_text, content, options, message):
    with pytest.raises(MetierError, match=re.escape(message)):
        read_text(content, **options)


def test_a_row_past_the_limit_is_refused(read_text, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 100)
    with pytest.raises(MetierError, match="the limit"):
        read_text('id,title\n1,"' + "word " * 100)


def test_an_accent_late_in_a_large_file_is_read_right(tmp_path, monkeypatch):
    monkeypatch.setattr("metier.tables.table.BLOCK_BYTES", 1000)
    path = tmp_path / "jobs.csv"
    path.write_bytes(("Staff\nid,title\n" + "1,Nurse\n" * 1000 + "2,Infirmière\n").encode("cp1252"))
    with open_table(path, expected_names=EXPECT) as table:
        fractions = [table.fraction_read for _ in table.iter_batches()]
        assert table.read()["title"][-1] == "Infirmière"
        assert len(fractions) > 5 and fractions == sorted(fractions) and fractions[-1] == 1
        assert table.get_row_number(1000) == 1003
        assert "cp1252" in table.notes[1]


def test_a_second_encoding_late_in_a_large_file_names_its_line(read_text, monkeypatch):
    monkeypatch.setattr("metier.tables.table.BLOCK_BYTES", 1000)
    with pytest.raises(MetierError, match="line 302: this is not utf-8"):
        read_text(("title\n" + "Pâtissier\n" * 300).encode() + "Café owner\n".encode("cp1252"))


def test_standard_input_is_read_like_a_file(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert read_table("-").rows() == ROWS


@given(
    rows=st.lists(st.tuples(*[st.text('ab ,;"\n\r\\é€', max_size=6)] * 3), max_size=12),
    block=st.integers(16, 60),
    min_polars_bytes=st.sampled_from([0, 10**9]),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
)
def test_any_valid_csv_reads_back_wherever_blocks_end(
    tmp_path_factory, rows, block, min_polars_bytes, encoding
):
    rows = [*rows, ("last", "row", "here")]
    path = tmp_path_factory.getbasetemp() / "generated.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file).writerows([("x", "y", "z"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("metier.tables.table.BLOCK_BYTES", block * 2)
        patch.setattr(delimited, "_MIN_POLARS_BYTES", min_polars_bytes)
        frame = read_table(path, ReadOptions(separator=",", header_row=1))
    assert frame.fill_null("").rows() == rows


@pytest.mark.parametrize(
    ("name", "column", "header_row"),
    [
        ("ONET_(Occupations)_0_updated.csv.gz", "Type of Match", 17),
        ("2019_to_SOC_Crosswalk.xlsx", "2018 SOC Code", 4),
        ("soc_2010_to_2018_crosswalk.xlsx", "2010 SOC Code", 9),
        ("soc_structure_2018.xlsx", "Major Group", 8),
    ],
)
def test_the_header_is_found_under_a_publishers_preamble(data_directory, name, column, header_row):
    with open_table(next(data_directory.rglob(name)), expected_names=[column]) as table:
        assert column in table.columns
        assert table.get_row_number(0) == header_row + 1


def test_a_space_after_the_comma_still_separates_two_columns_of_codes(read_text):
    table = read_text("survey, soc\nS10, 11-3021\nS11, 11-3031\n")
    assert [[cell.strip() for cell in row] for row in table.rows()] == [
        ["S10", "11-3021"],
        ["S11", "11-3031"],
    ]
    assert read_text("Teacher, 7-12\nNurse, senior\n").width == 1
    assert read_text("Teacher, 7-12\nTutor, 5-9\n", name="jobs.txt").width == 1


@pytest.mark.parametrize(
    ("content", "name", "row_count"),
    [
        ("id,title,note\n1,Nurse,a\n2,Job Title,Job\n3,Cook,b\n", "jobs.csv", 3),
        ("title\nNurse\nClerk, Title\nCook\n", "jobs.txt", 3),
        ("Nurse\nCook\nClerk, Title\nBaker\n", "jobs.csv", 4),
        ("Nurse\nJob\nCook\n", "jobs.txt", 3),
        ("Nurse\nCook\n\nJob\nBaker\n", "jobs.csv", 5),
        ("Cook - Part Time Position\nNurse\n", "jobs.csv", 2),
        ("line_cook\nstaff_nurse\nbus_driver\n", "jobs.csv", 3),
        ("ann@example.org,Nurse\nbo@example.org,Cook\n", "jobs.csv", 2),
        ("Ann,Nurse\nBo,Cook\nCy,Nurse\n", "jobs.csv", 3),
        ("Staff list\n\n1,Nurse\n2,Cook\n3,Baker\n", "jobs.csv", 5),
    ],
)
def test_a_row_that_resembles_a_header_is_kept(read_text, content, name, row_count):
    assert read_text(content, name).height == row_count


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("id,title\n1,Nurse\n2,Cook\nid,title,job\n3,Baker,x\n", "row 1 and row 4"),
        ("Title,Staff list\nOwner,Payroll\n\nid,Job Title,city\n1,Nurse,Leeds\n", "row 1 and row 4"),
        ("Ann,Nurse\nBo,Cook\n\nname,title\nCy,Baker\n", "row 1 and row 4"),
        ("Ann,Nurse\nBo,Cook\nname,title,city\nCy,Baker,York\n", "row 1 and row 3"),
        ("Ann,Nurse\nBo,Cook\nname,title\nCy,Baker\n", "row 1 and row 3"),
        ("Nurse,\nCook,\nBaker,Leeds\nWelder,York\nTutor,Bath\n", "row 1 and row 3"),
    ],
)
def test_an_ambiguous_header_names_both_rows_and_the_option(read_text, content, rows):
    with pytest.raises(MetierError, match=f"{rows} could each be the header.*`header_row`"):
        read_text(content)


def test_a_blank_row_after_a_quoted_cell_survives_carriage_returns(read_text):
    assert read_text('id,title\r1,"Cook"\r\r2,Nurse\r')["title"].to_list() == ["Cook", None, "Nurse"]


def test_a_caption_with_an_expected_name_is_not_the_header(read_text):
    assert read_text("Job title\n\nid,q3\n1,Nurse\n2,Cook\n").columns == ["id", "q3"]


@pytest.mark.parametrize(
    "content",
    [
        'id\ttitle\n1\t"Star cook\n2\tNurse\n3\tFitter 2"\n4\tBaker\n',
        'name,title,city\nAnn,Cook,"\nBo,Nurse,"\n',
        'id,title,city\n1,"Star cook,Bath\n2,Nurse,York"\n',
        'name,title,city\nAnn,","\n',
        'title\n"Star cook\nNurse\nFitter 2"\n',
    ],
)
def test_stray_quotes_never_merge_rows(read_text, content):
    with pytest.raises(MetierError, match="row 2: a quote opens here"):
        read_text(content)


@pytest.mark.parametrize("cell", ["Cooks, cleans\nand serves, too", "1 High St\nLeeds, UK", "Day\nshift"])
def test_a_cell_may_span_lines(read_text, cell):
    assert read_text(f'id,title\n1,"{cell}"\n2,Nurse\n')["title"].to_list() == [cell, "Nurse"]


def test_a_single_column_with_a_declared_separator_may_span_lines(read_text):
    assert read_text('sep=;\ntitle\n"Night\ncook"\n').item() == "Night\ncook"


def test_an_explicit_layout_accepts_a_cell_that_looks_like_rows(read_text):
    assert read_text('id,title\n1,"a\n2,b"\n', separator=",", header_row=1).rows() == [("1", "a\n2,b")]


@pytest.mark.parametrize(
    ("utf8_lines", "cp1252_lines"),
    [("Pâtissier\nInfirmière\nMaçon\n", "Chef d’atelier\n"), ("Pâtissier\n", "Secrétaire médicale\n" * 9)],
)
def test_mixed_encodings_are_an_error(read_text, utf8_lines, cp1252_lines):
    with pytest.raises(MetierError, match=r"line \d+: .*`encoding`"):
        read_text(f"title\n{utf8_lines}".encode() + cp1252_lines.encode("cp1252"))


def test_a_posting_that_resembles_two_rows_is_one_row_among_multiline_postings(read_text):
    postings = 'Baker,"Bake bread.\nClean the ovens, trays and tins."\n' * 1000
    content = f'title,description\n{postings}Tester,"Write tests in\nJava,Kotlin or Go"\n{postings}'
    assert read_text(content).height == 2001


@pytest.mark.parametrize(
    ("header", "prefix", "stray_rows"),
    [
        ("title,description", "Baker,", 'Fitter,"Fit\nCook,Cook\nPorter,Carry\nTiler,Lay tiles of 12"\n'),
        (
            "id,town,title,description",
            "1,Leeds,Baker,",
            '2,York,Fitter,"Fit\n3,Hull,Tiler,Lay tiles of 12"\n',
        ),
    ],
)
def test_stray_quotes_that_enclose_rows_are_refused_among_multiline_postings(
    read_text, header, prefix, stray_rows
):
    postings = f'{prefix}"Bake bread.\nClean the ovens, trays and tins."\n' * 1000
    with pytest.raises(MetierError, match="row 1,002: a quote opens here"):
        read_text(f"{header}\n{postings}{stray_rows}{postings}")


@pytest.mark.parametrize("marker", ["•", "o", "1.", "(a)"])
def test_a_list_with_tabs_in_a_quoted_cell_is_one_cell(read_text, marker):
    description = "Duties:" + f"\n{marker}\tBake bread" * 4
    assert read_text(f'title\tdescription\nBaker\t"{description}"\n').rows() == [("Baker", description)]


@pytest.mark.parametrize("item", ["Bake bread;", "<li>Bake bread;</li>", "Bake&nbsp;bread"])
def test_a_list_with_semicolons_in_a_quoted_cell_is_one_cell(read_text, item):
    description = "Duties:" + f"\n{item}" * 4
    assert read_text(f'title;description\nBaker;"{description}"\n').rows() == [("Baker", description)]


def test_an_enclosed_row_that_starts_with_an_abbreviation_is_not_a_list_item(read_text):
    with pytest.raises(MetierError, match="a quote opens here"):
        read_text('title,description\nFitter,"Fit pipes\nSr. Tiler,Lay tiles of 12"\n')
