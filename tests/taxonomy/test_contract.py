"""Invariants of the result of every reader."""

import re

import polars as pl
import pytest

from metier import Taxonomy
from metier.taxonomy.relations import Relation
from metier.taxonomy.serialization import pack_taxonomy, unpack_taxonomy
from metier.taxonomy.tree import TERM_KINDS


def check_contract(taxonomy):
    nodes, terms, relations = taxonomy.nodes, taxonomy.terms, taxonomy.relations
    assert re.fullmatch(r"[\w.+-]+", taxonomy.release)
    assert taxonomy.language is None or re.fullmatch("[a-z]{2}", taxonomy.language)
    assert taxonomy.default_level in taxonomy.levels
    assert set(nodes["level"]) == set(taxonomy.levels)
    has_parent = taxonomy.parents >= 0
    assert (taxonomy.depths[~has_parent] == 0).all()
    assert (taxonomy.depths[taxonomy.parents] <= taxonomy.depths)[has_parent].all()
    assert terms.height
    assert set(terms["kind"]) <= set(TERM_KINDS)
    for texts in (nodes["code"], nodes["title"], terms["text"]):
        assert not texts.str.contains(r"^\s|\s$|^$|\n|^n/a$|<blank>").any()
    assert set(relations["relation"]) <= set(Relation)
    assert relations["target"].null_count() == 0
    assert set(relations.filter(pl.col("relation") != "task_activity")["source"]) <= set(nodes["code"])
    saved = unpack_taxonomy(*pack_taxonomy(taxonomy))
    assert saved.nodes.equals(nodes)
    assert saved.terms.equals(terms)
    assert saved.relations.equals(relations)


@pytest.mark.parametrize("zipped", [False, True])
def test_each_layout_keeps_the_contract(write_release, layout, zipped):
    check_contract(Taxonomy.load(write_release(layout, zipped=zipped)))


def test_the_built_in_taxonomies_and_a_users_table_keep_the_contract(tmp_path):
    (tmp_path / "own.csv").write_text("code,title,synonyms\n1,Food,\n11,Baker,bread maker\n")
    check_contract(Taxonomy.load(tmp_path / "own.csv"))
    check_contract(Taxonomy.load("soc"))
    check_contract(Taxonomy.load("isco"))


@pytest.mark.parametrize(
    ("path", "name", "version", "level_sizes"),
    [
        ("onet_30_1_text", "onet", "30.1", [23, 98, 459, 867, 1016]),
        ("onet_30_1", "onet", "30.1", [23, 98, 459, 867, 1016]),
        ("onet_29_1", "onet", "29.1", [23, 98, 459, 867, 1016]),
        ("onet_soc2010_taxonomy", "onet", "[0-9a-f]{8}", [23, 97, 461, 840, 1110]),
        ("esco_1_2_1", "esco", "1.2.1", [10, 43, 130, 436, 3039]),
        ("esco_1_2_0", "esco", "1.2.0", [10, 43, 130, 436, 3039]),
        ("esco_1_2_0:es", "esco:es", "1.2.0", [10, 43, 130, 436, 3039]),
        ("esco_1_0_8:ga", "esco:ga", "1.0.8", [10, 43, 130, 436, 2942]),
        ("esco_1_0_8/occupations_el.csv.gz", "esco:el", "1.0.8", [10, 43, 130, 436, 2942]),
        ("isco_08", "isco", "08", [10, 43, 130, 436]),
        ("soc_2018", "soc2018", "2018", [23, 98, 459, 867]),
        ("uk_soc_2020", "uksoc", "2020-v12", [9, 26, 104, 412]),
        ("noc_2021", "noc", "2021-v1.0", [10, 45, 89, 162, 516]),
        ("noc_2021:fr", "noc:fr", "2021-v1.0", [10, 45, 89, 162, 516]),
        ("istat_cp", "cp2021", "2021", [9, 40, 130, 510, 813]),
    ],
)
def test_publishers_releases_keep_the_contract_and_their_published_sizes(
    data_directory, path, name, version, level_sizes
):
    taxonomy = Taxonomy.load(f"{data_directory / 'taxonomies'}/{path}")
    check_contract(taxonomy)
    assert taxonomy.name == name
    assert re.fullmatch(version, taxonomy.release)
    assert [(taxonomy.nodes["level"] == level).sum() for level in taxonomy.levels] == level_sizes
