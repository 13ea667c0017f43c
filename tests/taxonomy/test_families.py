import pytest

from metier import Coder, MetierError, Taxonomy

pytestmark = pytest.mark.usefixtures("empty_home")
HEADER = "code,title,parent\n"


def test_families_extend_soc_and_its_occupations_remain_as_fallbacks(load_table):
    taxonomy = load_table(HEADER + "A,Backend Engineer,15-1252\nB,Pastry,513011\nB1,Tart Maker,B\nZ,Other,\n")
    assert taxonomy.levels == ("major", "minor", "broad", "detailed", "family", "family2")
    assert [node.code for node in taxonomy.path("B1")][-3:] == ["51-3011", "B", "B1"]
    occupations = set(taxonomy.nodes[taxonomy.occupations]["code"])
    assert occupations >= {"A", "B1", "Z", "15-1252", "29-1141"}


def test_a_family_takes_the_titles_of_its_parent_that_name_it(load_table):
    terms = load_table(HEADER + "A,Backend Engineer,15-1252\n").terms
    assert set(terms.filter(text="backend developer")["code"]) == {"A"}
    assert "15-1252" in terms.filter(text="software engineer")["code"]


def test_installed_families_keep_their_fallback_occupations(load_table, tmp_path):
    loaded = load_table(HEADER + "A,Tart Maker,7512\n")
    Taxonomy.install("own", tmp_path / "own.csv")
    assert loaded["A"].parent == "7512"
    assert Taxonomy.load("own").occupations.tolist() == loaded.occupations.tolist()


def test_parents_that_several_taxonomies_have_need_an_option(load_table, tmp_path):
    load_table("code,title\n7512,Divers\n", "national.csv")
    Taxonomy.install("national", tmp_path / "national.csv")
    with pytest.raises(MetierError, match=r"several taxonomies: isco, national\..*`parent_taxonomy`"):
        load_table(HEADER + "A,Pearl Diver,7512\n")
    assert load_table(HEADER + "A,Pearl Diver,7512\n", parent_taxonomy="national")["7512"].title == "Divers"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,Backend,15-1252\nB,Frontend,15-9999\n", r"nor in soc: 15-9999 \(row 3\)"),
        ("7512,Bakers,751\n", "also codes of isco: 7512"),
        ("1,Food,\n11,Baker,1\n21,Nanny,2\n", r"not among its codes: 2 \(row 4\)"),
    ],
)
def test_an_omitted_or_mistyped_parent_is_an_error(load_table, rows, message):
    with pytest.raises(MetierError, match=message):
        load_table(HEADER + rows)


def test_job_outside_the_families_falls_back_to_the_parent_taxonomy(load_table):
    coder = Coder.load(taxonomy=load_table(HEADER + "A,Pastry Maker,7512\nB,Tram Driver,8331\n"))
    answers = coder.code(["senior pastry maker", "tram driver", "bus driver", "dentist"])
    assert [answer.code for answer in answers] == ["A", "B", "8331", "2261"]
