import re
import shutil

import polars as pl
import pytest
import xlsxwriter

from metier import MetierError, Taxonomy

TREE = [
    ("4", "Trades", None),
    ("41", "Wood trades", "4"),
    ("411", "Joiner", "41"),
    ("412", "Cooper", "41"),
    ("6", "Care", None),
    ("62", "Child care", "6"),
    ("621", "Nanny", "62"),
]
LONG = "".join(f"{code},{title}\n" for code, title, _ in TREE)
LAYOUTS = {
    "no header": LONG,
    "unknown headings": "Tunnus,Nimike\n" + LONG,
    "row numbers": "Nr,Tunnus,Nimike\n" + "".join(f"{n},{c},{t}\n" for n, (c, t, _) in enumerate(TREE, 1)),
    "one cell": LONG.replace(",", " "),
    "notes": f"Office,\n,\nCode,Title\nMain codes:,\n{LONG}Code,Title\n,\n(a),Since 2020\n© Office 2024,\n",
    "numbered notes": f"Code,Title\n{LONG},\n1,Includes apprentices.\n2,Revised.\n",
    "footer with a comma": f"code,title\n{LONG}\nCompiled by the office, with thanks\n",
    "retired code": f"code,title\n{LONG}622,code retired\n",
    "NA parent": "code,title,parent\n" + "".join(f"{c},{t},{p or 'NA'}\n" for c, t, p in TREE),
    "zero parent": "code,title,parent\n" + "".join(f"{c},{t},{p or '0000'}\n" for c, t, p in TREE),
    "wide": "Pää,Nimi,Ala,Nimi,Tunnus,Nimi\n"
    "4,Trades,41,Wood trades,411,Joiner\n"
    "4,Trades,41,Wood trades,412,Cooper\n6,Care,62,Child care,621,Nanny\n",
    "wide, titles first": "Major,Major code,Minor,Minor code,Job,Job code\n"
    "Trades,4,Wood trades,41,Joiner,411\n"
    "Trades,4,Wood trades,41,Cooper,412\nCare,6,Child care,62,Nanny,621\n",
    "wide, empty repeats": "Major,Name,Minor,Name,Unit,Name\n"
    "4,Trades,41,Wood trades,411,Joiner\n,,,,412,Cooper\n6,Care,62,Child care,621,Nanny\n",
    "indented": "Major,,,\n,Minor,,\n,,Unit,\n"
    + "".join(f"{',' * (len(c) - 1)}{c},{t}{',' * (3 - len(c))}\n" for c, t, _ in TREE)
    + "Source: Office,,,\n",
    "indented, one title column": "Major,Minor,Unit,\n"
    + "".join(f"{',' * (len(c) - 1)}{c}{',' * (4 - len(c))}{t}\n" for c, t, _ in TREE),
    "split": "Un,Deux,Trois,Texte\n" + "".join(f"{','.join(c)}{',' * (4 - len(c))}{t}\n" for c, t, _ in TREE),
    "split, full codes": "Un,Deux,Trois,Texte\n"
    + "".join(f"{c[:1]},{c[:2] if c[1:] else ''},{c if c[2:] else ''},{t}\n" for c, t, _ in TREE),
}


def get_nodes(taxonomy):
    return taxonomy.nodes["code", "title", "parent"].rows()


def count_by_level(taxonomy):
    return [taxonomy.nodes.filter(level=level).height for level in taxonomy.levels]


@pytest.fixture
def write_sheets(tmp_path):
    def write_workbook(**texts):
        with xlsxwriter.Workbook(tmp_path / "own.xlsx") as workbook:
            for name, text in texts.items():
                sheet = workbook.add_worksheet(name)
                for index, line in enumerate(text.splitlines()):
                    sheet.write_row(index, 0, line.split(","))
        return tmp_path / "own.xlsx"

    return write_workbook


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_tree(load_table, write_sheets, layout):
    assert get_nodes(load_table(LAYOUTS[layout])) == TREE
    assert get_nodes(Taxonomy.load(write_sheets(Tree=LAYOUTS[layout]))) == TREE


def test_a_format_with_column_names_has_no_header_row(tmp_path):
    pl.DataFrame(TREE, ["code", "title", "parent"], orient="row").write_parquet(tmp_path / "own.parquet")
    assert get_nodes(Taxonomy.load(tmp_path / "own.parquet")) == TREE


def test_a_column_of_widths_restores_leading_zeros_under_any_heading(load_table):
    taxonomy = load_table(
        "Tunnus,Taso,Nimike\n0,1,Army\n1,2,Officers\n1,1,Chiefs\n11,2,Mayors\n12,2,Heads\n2,1,Experts\n"
    )
    assert taxonomy["01"].title == "Officers"


def test_levels_that_are_numbered_independently_get_distinct_codes(load_table):
    taxonomy = load_table("family code,family,code,title\n1,Wood,1,Joiner\n1,Wood,2,Cooper\n2,Care,3,Nanny\n")
    assert [node.title for node in taxonomy.path("2")] == ["Wood", "Cooper"]


def test_a_skill_level_is_neither_a_group_nor_a_parent(load_table):
    taxonomy = load_table(
        "code,title,skill,skill name\n411,Joiner,3,High\n412,Cooper,3,High\n621,Nanny,2,Low\n"
    )
    assert count_by_level(taxonomy) == [3]


def test_an_index_gives_official_and_other_titles(load_table):
    taxonomy = load_table(
        "kod,term,type\n411,Carpenter,Syn\n411,Joiner,Main\n411,Chippy,Syn\n621,Au pair,Syn\n621,Nanny,Main\n"
    )
    assert taxonomy.nodes["title"].to_list() == ["Joiner", "Nanny"]
    assert taxonomy.terms["text"].to_list() == ["Carpenter", "Chippy", "Au pair"]


def test_titles_under_extensions_of_the_code_become_other_titles(load_table):
    taxonomy = load_table("code,title,remarks\n411,Joiner,Such as:  411-101 Chippy  412-101 Hooper\n")
    assert taxonomy.terms["text"].to_list() == ["Chippy"]


@pytest.mark.parametrize("text", ["Joiner\nNanny\nJoiner\n", "Job title\nJoiner\n\nNanny\n"])
@pytest.mark.parametrize("name", ["own.csv", "own.txt"])
def test_a_list_of_titles_is_a_flat_taxonomy(load_table, text, name):
    assert get_nodes(load_table(text, name)) == [("Joiner", "Joiner", None), ("Nanny", "Nanny", None)]


@pytest.mark.parametrize(
    "text",
    ["family,title\nWood,Joiner\nWood,Cooper\nCare,Nanny\n", "Wood,\n,Joiner\n,Cooper\nCare,\n,Nanny\n"],
)
def test_titles_without_codes_keep_their_groups(load_table, text):
    assert [node.title for node in load_table(text).children("Wood")] == ["Cooper", "Joiner"]


def test_a_list_that_is_indented_with_spaces_is_a_tree(load_table):
    taxonomy = load_table("Wood\n  Joiner\n  Cooper\nCare\n  Nanny\n", "own.txt")
    assert taxonomy["Nanny"].parent == "Care"


def test_each_column_of_group_names_is_a_level(load_table):
    rows = "1,Joiner,Other,Trades\n2,Cooper,Other,Trades\n3,Baker,Food,Trades\n4,Nanny,Other,Care\n"
    taxonomy = load_table("code,title,subfamily,family\n" + rows)
    assert [node.title for node in taxonomy.path("4")] == ["Care", "Other", "Nanny"]


def test_an_indented_table_loses_no_entry(load_table):
    assert load_table("1,Managers,\n,11,CEO\n,12,Mayor\n")["11"].title == "CEO"
    with pytest.raises(MetierError, match=r"no title: 12 \(row 3\)"):
        load_table("1,Managers,\n,11,Chief\n,12,\n,13,Mayor\n")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Wood trades,412", "Woodwork,412", "more than one title: 41"),
        ("4,Trades", "#N/A,Trades", "parent: 41"),
    ],
)
def test_a_damaged_cell_in_a_wide_table_is_an_error_and_not_a_lost_level(load_table, old, new, message):
    text = LAYOUTS["wide"] + "6,Care,63,Elder care,631,Carer\n"
    with pytest.raises(MetierError, match=message):
        load_table(text.replace(old, new, 1))


WIDE_LONG_CODES = (
    "Pää,Nimi,Ala,Nimi,Tunnus,Nimi\n"
    "10000000,Trades,11000000,Wood trades,11000001,Joiner\n"
    "10000000,Trades,11000000,Wood trades,11000002,Cooper\n"
    "20000000,Care,21000000,Child care,21000001,Nanny\n"
    "20000000,Care,21000000,Child care,21000002,Au pair\n"
)


@pytest.mark.parametrize(
    "pattern", ["11000000", r"\d0000000", r"\d1000000", r"\d100000[12]", "21000001", r"\d{8}"]
)
@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_exponent_notation_in_a_wide_table_is_an_error(load_table, pattern, separator, mark):
    text = re.sub(
        pattern,
        lambda match: f"{int(match[0]):.1E}".replace(".", mark),
        WIDE_LONG_CODES.replace(",", separator),
    )
    with pytest.raises(MetierError, match=r"exponent notation.*E\+07 \(row"):
        load_table(text)


@pytest.mark.parametrize("layout", ["unknown headings", "NA parent", "indented", "split, full codes"])
def test_exponent_notation_in_other_layouts_is_an_error(load_table, layout):
    with pytest.raises(MetierError, match="exponent notation"):
        load_table(LAYOUTS[layout].replace("621", "6.21E+02"))


def test_exponent_notation_outside_the_codes_is_ignored(load_table):
    text = "code,title,jobs,remark\n411,Joiner,1e+05,Works wood\n621,Nanny,52000,Minds children\n"
    assert get_nodes(load_table(text)) == [("411", "Joiner", None), ("621", "Nanny", None)]


def test_options_name_ambiguous_columns(load_table):
    text = "Vanha,Nimi,Uusi,Nimike\n71,Carpenter,411,Joiner\n52,Au pair,621,Nanny\n"
    with pytest.raises(MetierError, match=r"(?s)Uusi \(3\).*`code_column`"):
        load_table(text)
    assert load_table(text, code_column="uusi")["411"].title == "Joiner"
    assert load_table(text, code_column="3", title_column="Nimi")["411"].title == "Carpenter"
    with pytest.raises(MetierError, match='no column "Koodi" for `code_column`'):
        load_table(text, code_column="Koodi")


def test_the_sheet_with_the_whole_tree_is_chosen_over_its_excerpts(write_sheets):
    path = write_sheets(
        About="About this file",
        Units="Code,Title\n411,Joiner\n412,Cooper\n999,Unknown",
        All=LAYOUTS["indented"],
    )
    assert get_nodes(Taxonomy.load(path)) == TREE
    assert count_by_level(Taxonomy.load(path, sheet="Units")) == [3]


def test_sheets_with_one_level_each_are_joined(write_sheets):
    sheets = {f"L{n}": "".join(f"{c},{t}\n" for c, t, _ in TREE if len(c) == n) for n in (1, 2, 3)}
    assert get_nodes(Taxonomy.load(write_sheets(**sheets))) == TREE


def test_sheets_with_different_editions_are_ambiguous(write_sheets, empty_home):
    path = write_sheets(Old=LONG, New=LONG.replace("Nanny", "Childminder"))
    with pytest.raises(MetierError, match=r"(?s)Old \(7 codes\), New \(7 codes\).*`sheet`"):
        Taxonomy.load(path)
    assert Taxonomy.install("own", path, sheet=2)["621"].title == "Childminder"


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("national/anzsco_structure.xlsx", {}, [8, 43, 99, 364, 1076]),
        ("national/anzsco_index.xlsx", {}, [1076]),
        ("national/anzsco12.xls", {}, [8, 43, 97, 358, 1023]),
        ("national/anzsco.csv", {}, [8, 43, 97, 358, 1023]),
        ("national/anzsco_correspondence.xlsx", {"sheet": "Table 2", "code_column": "1"}, [1076]),
        ("national/kldb2010.csv.gz", {}, [10, 37, 144, 703, 1301]),
        ("national/ROME_ArboPrincipale.xlsx", {}, [14, 110, 532]),
        ("national/cbo_lista.csv", {}, [588, 2562]),
        ("national/ssoc2024-detailed-definitions.xlsx", {}, [10, 42, 145, 414, 1006]),
        ("national/noc2011_all.csv", {}, [10, 40, 140, 500]),
        ("national/noc2016_to_isco08.xlsx", {"code_column": "noc_2016_c"}, [40]),
        ("national/mexico_sinco_tablas_comparativas.xlsx", {"sheet": "SINCO-CIUO"}, [9, 53, 156, 468]),
        ("cp2021/CP2021.xlsx", {}, [9, 40, 130, 510, 813]),
    ],
)
def test_national_classifications_have_their_published_sizes(data_directory, name, options, expected):
    assert count_by_level(Taxonomy.load(data_directory / "taxonomies" / name, **options)) == expected


def test_the_published_noc_elements_give_duties_without_their_headings(data_directory, tmp_path):
    shutil.copy(data_directory / "taxonomies/national/noc-2021-v1.0-elements.csv.gz", tmp_path)
    shutil.copy(next((data_directory / "taxonomies/noc_2021").glob("noc*structure.csv")), tmp_path)
    noc = Taxonomy.load(tmp_path)
    assert count_by_level(noc) == [10, 45, 89, 162, 516]
    assert "Chemical technologists" not in noc.relations["label"]
    assert "Enact, amend or repeal laws and regulations" in noc.relations["label"]
