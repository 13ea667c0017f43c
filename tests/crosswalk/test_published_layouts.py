"""The conventions of publishers' tables: continuation rows, footnotes, placeholders and any language."""

import pytest

from metier import Crosswalk, MetierError

EXPECTED_PAIRS = [("101", "701"), ("101", "702"), ("102", "703")]


def get_pairs(crosswalk):
    return crosswalk.links["source_code", "target_code"].rows()


@pytest.mark.parametrize(
    "text",
    [
        "old,new\n101,701\n,702\n102,703\n",
        "old,new\n101.0,701\n,702\n102.0,703\n",
        "alt;neu\n101;701\n;702\n102;703\n103;Keine Entsprechung\nxxxx;704\n",
        "old,new\n101,701 / 702\n102,703 / / \n",
        "old,new\n101*,701 p\n,702 (a)\n102,703¹\n",
        "old,new\n101,701\n,702\n102,703\n,Source: our own work\n",
        "旧,新\n101,701\n,702\n102,703\n,注：一部対応\n",
        "old,old title,new\n101,Cooks,701\n,,702\n102,Bakers,703\n,New occupation,704\n",
    ],
)
def test_published_layouts_give_the_same_links(write_file, text):
    assert get_pairs(Crosswalk.load(write_file(text))) == EXPECTED_PAIRS


def test_footnote_marks_are_not_source_codes(write_file):
    text = "old,title,new\n101,Cooks,701\n102,Bakers,703\n103,Chefs,704\n104,Maids,705\n"
    text += "Notes:,,\n(a),Revised in May,\n"
    assert list(Crosswalk.load(write_file(text)).link_table.source.titles) == ["101", "102", "103", "104"]


def test_category_name_continues_the_source_above(write_file):
    crosswalk = Crosswalk.load(write_file("code,team\nA1,Office work\n,Field work\nA2,Office work\n"))
    assert crosswalk.convert("A1")["converted_candidates"][0] == "Field work|Office work"


def test_slash_without_spaces_is_part_of_a_code(write_file):
    assert get_pairs(Crosswalk.load(write_file("old,new\n1,10/2\n"))) == [("1", "10/2")]


def test_titles_are_found_under_any_heading(write_file):
    text = "vanha,nimike,uusi,,\n101,Kokit,701,p,Ravintolakokit\n,,702,,Leipurit\n"
    text += "102,Lakaisijat,703,p,Siivoojat\n"
    links = Crosswalk.load(write_file(text)).links
    assert links["source_title", "target_title"].row(1) == ("Kokit", "Leipurit")


def test_coarser_column_without_titles_is_not_a_side(write_file):
    text = "nat,text,intl,intl text,tier\n1,Cooks,51,Services,2\n2,Nurses,22,Health,4\n3,Clerks,41,Office,2\n"
    assert get_pairs(Crosswalk.load(write_file(text))) == [("1", "51"), ("2", "22"), ("3", "41")]


def test_empty_target_needs_review_if_the_table_states_missing_counterparts(write_file):
    rows = ["101,701,Cooks", ",702,Chefs", "102,703,Bakers", "103,,", "11,,", "111,,Sin correspondencia"]
    crosswalk = Crosswalk.load(write_file("\n".join(["old,new,new title", *rows])))
    converted = crosswalk.convert(["102", "103", "11", "111"])
    assert converted["converted_code", "converted_status"].rows() == [
        ("703", "converted"),
        ("703", "review"),
        (None, "unmapped"),
        (None, "unmapped"),
    ]


def test_empty_target_otherwise_means_no_counterpart(write_file):
    crosswalk = Crosswalk.load(write_file("old,new\n101,701\n,702\n102,\n"))
    assert crosswalk.convert("102")["converted_status"][0] == "unmapped"


def test_continuation_rows_are_not_read_as_missing_targets(write_file):
    path = write_file("first,second\n101,701\n,702\n102,703\n")
    with pytest.raises(MetierError, match=r"row 3.*`reverse`"):
        Crosswalk.load(path, columns=[("second", "first")])
    assert Crosswalk.load(path, reverse=True).convert("702")["converted_code"][0] == "101"


def test_summary_reports_continuation_rows(run_metier, write_file):
    path = write_file("old,new\n101,701\n,702\n")
    result = run_metier("convert", "-", "--crosswalk", path, stdin="code\n101\n")
    assert "empty source as the code above in 1 row of crosswalk.csv, first in row 3." in result.stderr


@pytest.mark.parametrize(
    ("name", "sheet", "link_count", "pair"),
    [
        ("anzsco_correspondence.xlsx", "Table 1", 1076, ("111311", "111311")),
        ("anzsco_correspondence.xlsx", "Table 3", 1340, ("0110", "139111")),
        ("anzsco_correspondence.xlsx", "Table 4", 1340, ("121111", "6221")),
        ("mexico_sinco_tablas_comparativas.xlsx", "SINCO-CIUO", 626, ("5411", "0310")),
        ("mexico_sinco_tablas_comparativas.xlsx", "SINCO-SOC", 763, ("1111", "11-1030")),
        ("mexico_sinco_tablas_comparativas.xlsx", "SINCO-NOC", 760, ("1113", "G621")),
        ("noc2016_to_isco08.xlsx", None, 40, ("05", "2")),
    ],
)
def test_national_crosswalks_load(data_directory, name, sheet, link_count, pair):
    pairs = get_pairs(Crosswalk.load(data_directory / "taxonomies/national" / name, sheets=[sheet]))
    assert len(pairs) == link_count
    assert pair in pairs
