import re

import polars as pl
import pytest

from metier import MetierError, Taxonomy
from metier.taxonomy.builtin import list_isco_languages, read_isco

pytestmark = pytest.mark.usefixtures("empty_home")


def split_words(title):
    return re.findall(r"\w+", title)


def test_the_soc_tree_is_the_published_soc_structure(data_directory):
    sheet = pl.read_excel(
        data_directory / "taxonomies/soc_2018/soc_structure_2018.xlsx", read_options={"header_row": 7}
    )
    published, path = {}, []
    for *codes, title in sheet.iter_rows():
        [(depth, code)] = [(depth, code.strip()) for depth, code in enumerate(codes) if code]
        path[depth:] = [code]
        published[code] = (depth, path[depth - 1] if depth else None, split_words(title))
    soc = Taxonomy.load("soc")
    nodes = (soc[code] for code in soc.node_indices if soc[code].level != "onet")
    assert {
        node.code: (soc.levels.index(node.level), node.parent, split_words(node.title)) for node in nodes
    } == published


def test_the_occupations_are_those_of_onet(data_directory):
    onet = Taxonomy.load(data_directory / "taxonomies/onet_30_1_text", relations=())
    columns = ["code", "parent", "level", "employment", "median_wage"]
    assert Taxonomy.load("soc").nodes[columns].equals(onet.nodes[columns])


@pytest.fixture(scope="module")
def published_isco(data_directory):
    """The `depth`, `code` and `published_title` of each group in the ILO's workbook."""
    sheet = pl.read_excel(
        data_directory / "taxonomies/isco_08/ISCO-08 EN Structure and definitions.xlsx", infer_schema_length=0
    )
    depth = pl.col("Level").cast(int)
    return sheet.select(depth=depth, code=pl.col("ISCO 08 Code").str.zfill(depth), published_title="Title EN")


def test_the_isco_tree_is_the_published_structure(published_isco):
    isco = read_isco()
    expected = {(code, isco.levels[depth - 1], code[:-1] or None) for depth, code, _ in published_isco.rows()}
    assert set(isco.nodes["code", "level", "parent"].rows()) == expected


def test_the_isco_titles_are_the_published_ones_apart_from_case_and_spelling(published_isco):
    def normalize_title(column):
        return pl.col(column).str.to_lowercase().str.replace_all(r"\W", "").str.replace_all("z", "s")

    codes_with_workbook_typos = {"2522", "3331", "3359", "522"}
    codes_with_wording_variants = {"1113", "1341", "1342", "1343", "335", "3423", "4225", "74", "7543"}
    nodes = read_isco().nodes.join(published_isco, on="code")
    mismatches = nodes.filter(normalize_title("title") != normalize_title("published_title"))
    assert set(mismatches["code"]) == codes_with_workbook_typos | codes_with_wording_variants


@pytest.mark.parametrize("language", list_isco_languages())
def test_isco_loads_in_each_language_with_nothing_installed(language):
    isco = Taxonomy.load(f"isco:{language}")
    assert isco.language == language
    assert len(isco.occupations) == 436
    assert not isco.terms.is_empty()


def test_an_unknown_isco_language_lists_the_available_ones():
    with pytest.raises(MetierError, match=r'language "zz"\. It has: .*en'):
        Taxonomy.load("isco:zz")


@pytest.mark.parametrize("name", ["soc", "isco", "ISCO:en", "isco:it"])
def test_a_builtin_taxonomy_cannot_be_removed(name):
    with pytest.raises(MetierError, match="is built in"):
        Taxonomy.remove(name)


def test_an_installed_isco_has_precedence_until_it_is_removed(write_release):
    Taxonomy.install("isco", write_release("isco"))
    assert Taxonomy.load("isco")["7512"].description == "Text."
    assert len(Taxonomy.load("isco:it").occupations) == 436
    Taxonomy.remove("isco")
    assert Taxonomy.load("isco").nodes.equals(read_isco().nodes)


def test_a_directory_without_a_release_does_not_hide_the_builtin_isco(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "isco").mkdir()
    assert Taxonomy.load("isco:it").name == "isco:it"
