import polars as pl
import pytest

from metier import MetierError, Taxonomy


def get_parents(taxonomy):
    return dict(taxonomy.nodes["code", "parent"].drop_nulls().rows())


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("0 01 011 1 11 111 112 2", {"01": "0", "011": "01", "11": "1", "111": "11", "112": "11"}),
        ("1000 1400 1410 1411 2000", {"1400": "1000", "1410": "1400", "1411": "1410"}),
        (
            "29-0000 29-1000 29-1210 29-1221",
            {"29-1000": "29-0000", "29-1210": "29-1000", "29-1221": "29-1210"},
        ),
        ("11-0000 11-1011 11-1011.03", {"11-1011": "11-0000", "11-1011.03": "11-1011"}),
        ("1 1.1 1.10 10 10.1", {"1.1": "1", "1.10": "1", "10.1": "10"}),
        ("26 265 265.1 265.1.7", {"265": "26", "265.1": "265", "265.1.7": "265.1"}),
        ("A A1 A10 A2 A3 A4 A5 A6 A7", dict.fromkeys(["A1", "A10", "A2", "A3", "A4", "A5", "A6", "A7"], "A")),
        ("IT IT-DEV HR", {"IT-DEV": "IT"}),
        ("A AB ABC B", {"AB": "A", "ABC": "AB"}),
        ("10 1011 11 1111 20", {"1011": "10", "1111": "11"}),
        ("COOK COOKERY BAKER", {}),
        ("21230 21231 31301 41405", {}),
        (" ".join(map(str, range(1, 120))), {}),
        (" ".join(f"{number:03}" for number in range(1, 40)), {}),
    ],
)
def test_the_tree_follows_from_the_codes(load_table, codes, expected):
    assert (
        get_parents(load_table("code,title\n" + "".join(f"{code},Job {code}\n" for code in codes.split())))
        == expected
    )


@pytest.mark.parametrize(
    "source", ["soc_2018", "isco_08", "noc_2021", "uk_soc_2020", "istat_cp", "onet_29_1"]
)
def test_real_trees_and_flat_lists_are_recovered_from_their_codes(data_directory, load_table, source):
    published = Taxonomy.load(data_directory / "taxonomies" / source, relations=())
    nodes = published.nodes["code", "title"]
    assert get_parents(load_table(nodes.write_csv())) == get_parents(published)
    assert get_parents(load_table(nodes[published.occupations].write_csv())) == {}


def test_a_parent_column_gives_a_tree_of_uneven_depth(load_table):
    taxonomy = load_table(
        "Code,Title,Parent Code,Description\nF,Food,,\n7,Baker,F,Bakes.\n8,Pastry,7.0,\nX,Other,,\n"
    )
    assert (taxonomy.name, taxonomy.language, taxonomy.levels) == (
        "own",
        None,
        ("level1", "level2", "level3"),
    )
    assert get_parents(taxonomy) == {"7": "F", "8": "7"}
    assert taxonomy["7"].description == "Bakes."
    assert taxonomy.nodes[taxonomy.occupations]["code"].to_list() == ["8", "X"]


def test_rows_that_repeat_a_code_add_their_other_titles(load_table):
    taxonomy = load_table(
        'code,title,other titles\n1,Baker,"bread maker; oven hand|mixer"\n1,Baker,boulanger\n1,,kneader\n'
    )
    assert taxonomy.terms["text"].to_list() == ["bread maker", "oven hand", "mixer", "boulanger", "kneader"]


def test_the_release_follows_the_content_and_not_the_form(load_table, tmp_path):
    plain = load_table("code,title\n1,Food\n11,Baker\n")
    assert load_table("Our jobs\n\nJob Code;JOB TITLE\n11 ;Baker\n;\n1;Food\n").release == plain.release
    pl.DataFrame({"code": [1.0, 11.0], "title": ["Food", "Baker"]}).write_excel(tmp_path / "own.xlsx")
    assert Taxonomy.load(tmp_path / "own.xlsx").release == plain.release
    assert load_table("code,title\n1,Food\n11,Cook\n").release != plain.release


def test_a_table_may_have_the_name_of_a_publishers_file_and_a_language(load_table, tmp_path):
    assert load_table("code,title\n1,Koch\n", "occupations_de.csv")["1"].title == "Koch"
    assert Taxonomy.load(f"{tmp_path / 'occupations_de.csv'}:de").language == "de"


def test_a_level_column_restores_leading_zeros(load_table):
    taxonomy = load_table(
        "level,code,title\n1,0,Army\n2,1,Officers\n3,11,Admirals\n1,1,Managers\n2,11,Chiefs\n3,111,Mayors\n"
    )
    assert get_parents(taxonomy) == {"01": "0", "011": "01", "11": "1", "111": "11"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code,title,parent\na,A,b\nb,B,a\nc,C,a\n", r"own ancestors: a \(row 2\), b \(row 3\)\."),
        ("code,title,parent\na,A,\nb,B,z\n", r"not among its codes: z \(row 3\)"),
        ("List\n\ncode,title\na,A\n\nb,B\na,Z\n", r"more than one title: a \(rows 4, 7\)"),
        ("code,title,parent\na,A,\nb,B,\nc,C,a\nc,C,b\n", r"more than one parent: c \(rows 4, 5\)"),
        ("code,title\na,A\n,B\n", "rows with no code: 3"),
        ("code,title\na,A\nb,\n", r"no title: b \(row 3\)"),
        ("code,title\n110,Officers\n1111,Mayors\n7512,Bakers\n", r"leading zero: 110 \(row 2\)"),
        ("code,title\n0,Army\n1,Officers\n1,Managers\n11,Chiefs\n", r"leading zero: 1 \(rows 3, 4\)"),
        ("code,title\nNov-21,Marketers\n15-1252,Developers\n", r"into dates: Nov-21 \(row 2\)"),
        ("code,wage\n1,30\n", r'no column "title"\. Its columns are: code \(1\), wage \(2\)'),
        ("old code,new code,title\n1,2,A\n", "several columns .*: old code, new code"),
        ("code,title\n", "has no codes"),
        ("code,title\n" + "".join(f"{'1' * size},A\n" for size in range(1, 23)), "more than 20 levels"),
    ],
)
def test_errors_name_their_rows(load_table, text, message):
    with pytest.raises(MetierError, match=message):
        load_table(text)
