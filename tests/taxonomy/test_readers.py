import gzip
import shutil

import polars as pl
import pytest

from metier import MetierError, Taxonomy
from metier.taxonomy.genders import split_genders
from metier.taxonomy.readers.isco import to_natural_order


def get_titles(taxonomy, code):
    return set(taxonomy.terms.filter(code=code).select("kind", "text").rows())


@pytest.mark.parametrize("edition", ["text", "new_text", "excel", "csv", "nt", "ttl", "rdf", "jsonld"])
def test_every_edition_of_onet_gives_the_same(write_release, edition):
    onet = Taxonomy.load(write_release(f"onet_{edition}", "db_31_0", zipped=True))
    baker = "51-3011.00"
    assert (onet.release, onet.default_level) == ("31.0", "detailed")
    assert [node.code for node in onet.path(baker)] == ["51-0000", "51-3000", "51-3010", "51-3011", baker]
    assert onet["51-3000"].title == "Food Processing Workers"
    assert onet["51-3011"].description == 'Bake 9" pies.'
    assert get_titles(onet, baker) == {("common", "Bread Baker"), ("other", "Dough Mixer")}
    assert get_titles(onet, "35-1011.00") == {("other", "Chef de Cuisine (CDC)"), ("other", "CDC")}
    assert set(onet.relations.rows()) == {
        (baker, "task", "task:2", "Knead dough.", None, None),
        ("task:2", "task_activity", "4.A.1.D01", "Prepare food.", None, None),
        (baker, "job_zone", "zone:2", "Job Zone 1-2", None, 2),
        (baker, "related_occupation", "35-2014.00", None, None, 1),
        (baker, "software", "software:OvenTimer", "OvenTimer", None, None),
        (baker, "basic_skill", "2.A.1.a", "Reading", 3.5, 2.25),
        (baker, "transferable_skill", "2.B.1.a", "Teamwork", 3, 4),
        (baker, "work_activity", "4.A.3", "Lifting", 4, 5),
    }


@pytest.mark.parametrize("edition", ["onet_text", "onet_nt"])
def test_only_the_relations_asked_for_are_read(write_release, edition):
    directory = write_release(edition)
    next(directory.glob("Skills*")).write_text("not\nreadable")
    assert Taxonomy.load(directory, relations=["task"]).relations["label"].to_list() == ["Knead dough."]
    with pytest.raises(MetierError, match="Skills"):
        Taxonomy.load(directory)


def test_onet_holds_the_edges_of_the_published_mobility_graph(data_directory):
    relations = Taxonomy.load(data_directory / "taxonomies/onet_30_1_text").relations
    strong = relations.filter((pl.col("importance") * pl.col("level") / 25 >= 0.4).fill_null(True))
    counts = dict(strong["relation"].value_counts().rows())
    kinds = ["basic_skill", "knowledge", "ability", "task", "task_activity", "job_zone", "related_occupation"]
    assert [counts[kind] for kind in kinds] == [4342, 6602, 10847, 18796, 23850, 923, 18460]


def test_onet_on_soc_2010_has_the_groups_of_2010(data_directory):
    onet = Taxonomy.load(data_directory / "taxonomies/onet_soc2010_taxonomy")
    assert [node.code for node in onet.path("15-1132")] == ["15-0000", "15-1100", "15-1130", "15-1132"]
    assert onet["19-1020.01"].parent == "19-1020"
    assert (onet["13-1080"].title, onet["13-1080"].employment) == ("Logisticians", None)


def test_esco_nests_occupations_and_keeps_empty_groups_as_leaves(write_release):
    esco = Taxonomy.load(write_release("esco", "ESCO dataset - v1.2.1 - classification - en - csv"))
    assert (esco.name, esco.release, esco.language) == ("esco", "1.2.1", "en")
    assert esco["7512.1.10"][1:4] == ("pastry maker", "7512.1", "occupation")
    assert esco["7512.1"].uri.endswith("/baker")
    assert esco.nodes[esco.occupations]["code"].to_list() == ["0110", "7512.1", "7512.1.10"]
    assert get_titles(esco, "7512.1") == {
        ("common", "baker"),
        ("other", "bread maker"),
        ("other", "oven hand"),
    }
    assert esco.relations["relation", "label"].rows() == [
        ("essential_skill", "knead"),
        ("optional_skill", "sell"),
    ]


def test_a_language_comes_from_the_path_or_the_named_file(write_release):
    directory = write_release("esco")
    for source in (f"{directory}:de", directory / "occupations_de.csv"):
        esco = Taxonomy.load(source)
        assert (esco.name, esco.language, esco["7512"].title) == ("esco:de", "de", "Bakers")
        assert {text for _, text in get_titles(esco, "7512.1")} == {
            "Bäcker",
            "Bäckerin",
            "Brotbäcker",
            "Brotbäckerin",
        }
        assert esco.relations["label"].to_list() == [None, None]


def test_esco_follows_the_publishers_hierarchy_file(data_directory):
    directory = data_directory / "taxonomies/esco_1_2_1"
    esco = Taxonomy.load(directory)
    published = pl.read_csv(directory / "broaderRelationsOccPillar_en.csv").select("conceptUri", "broaderUri")
    links = {(uri, esco[parent].uri) for uri, parent in esco.nodes["uri", "parent"].drop_nulls().rows()}
    assert links == set(published.rows())


@pytest.mark.parametrize(
    ("title", "forms"),
    [
        ("Glaser/Glaserin", ["Glaser", "Glaserin"]),
        ("monk/nun", ["monk", "nun"]),
        ("club host / club hostess", ["club host", "club hostess"]),
        ("agent/agente de voyages", ["agent de voyages", "agente de voyages"]),
        ("chef adjoint/cheffe adjointe de gare", ["chef adjoint de gare", "cheffe adjointe de gare"]),
        ("Import-/Exportleiter/Import-/Exportleiterin", ["Import-/Exportleiter", "Import-/Exportleiterin"]),
        ("Leiter/-in Einkauf", ["Leiter Einkauf", "Leiterin Einkauf"]),
        ("técnico/a de sonido", ["técnico de sonido", "técnica de sonido"]),
        ("yard foreman/woman", ["yard foreman", "yard forewoman"]),
        ("import/export manager", ["import/export manager"]),
        ("import-/eksportsjef", ["import-/eksportsjef"]),
        ("AC/DC", ["AC/DC"]),
    ],
)
def test_gendered_titles_are_split_into_whole_forms(title, forms):
    assert split_genders(title) == forms


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("Abbot", "Abbot"),
        ("Manager, ICT", "ICT manager"),
        ("Operator, machine: folding (paper) ", "Folding machine operator (paper)"),
        ("Keeper, station, weather", "Weather station keeper"),
        ("Mender, net, rope and sail", "Net, rope and sail mender"),
        ("Clerk, loans: bank or post office", "Loans clerk (bank or post office)"),
        ("Teacher, of adults", "Teacher of adults"),
    ],
)
def test_index_entries_are_put_in_natural_order(entry, expected):
    assert to_natural_order(entry) == expected


def test_isco_has_examples_index_entries_and_tasks(write_release):
    isco = Taxonomy.load(write_release("isco"))
    assert get_titles(isco, "7512") == {
        ("common", "Baker"),
        ("common", "Pastry-cook"),
        ("index", "Pastry maker"),
    }
    assert get_titles(isco, "0110") == {("index", "Admiral")}
    assert not get_titles(isco, "7")
    assert isco.relations["label"].to_list() == ["mixing", "baking"]


def test_soc_2018_is_read_under_its_preamble(write_release):
    soc = Taxonomy.load(write_release("soc2018"))
    assert soc["29-1221"].parent == "29-1210"
    assert get_titles(soc, "29-1221") == {("common", "Baby Doctor"), ("index", "Baby Doctor")}


def test_soc_2018_is_read_from_the_structure_alone(data_directory, tmp_path):
    alone = Taxonomy.load(
        shutil.copy(data_directory / "taxonomies/soc_2018/soc_structure_2018.xlsx", tmp_path)
    )
    assert alone["11-1011"].title == "Chief Executives"
    columns = ["code", "parent", "level"]
    assert alone.nodes[columns].equals(Taxonomy.load("soc").nodes.filter(pl.col("level") != "onet")[columns])


def test_uk_index_entries_keep_what_tells_them_apart(write_release):
    uk = Taxonomy.load(write_release("uksoc"))
    assert uk.release == "2020-v12"
    assert uk.terms.filter(kind="index").drop("kind").rows() == [
        ("5432", "Oven hand", None),
        ("5434", "Oven hand (pizza)", None),
        ("5434", "Oven hand", "food manufacturing"),
    ]
    assert uk.relations["label"].to_list() == ["mixes", "bakes"]


def test_noc_has_examples_and_duties_but_no_exclusions(write_release):
    directory = write_release("noc")
    english, french = Taxonomy.load(directory), Taxonomy.load(f"{directory}:fr")
    assert get_titles(english, "06320") == {("common", "bakery foreman"), ("common", "bakery forewoman")}
    assert get_titles(french, "06320") == {("other", "aide au four"), ("other", "aidante au four")}
    assert english.relations["label"].to_list() == french.relations["label"].to_list() == ["Bake"]


def test_cp2021_takes_its_sixth_digit_as_titles(write_release):
    cp = Taxonomy.load(write_release("cp2021") / "CP2021.xlsx")
    assert [node.title for node in cp.path("6.5.1.3.1")] == [f"Panettieri {depth}" for depth in range(1, 6)]
    assert get_titles(cp, "6.5.1.3.1") == {("common", "fornaio")}


def test_files_that_were_gzipped_or_saved_again_give_the_same(write_release):
    directory = write_release("esco")
    before = Taxonomy.load(f"{directory}:de")
    table = pl.read_csv(directory / "occupations_de.csv", infer_schema=False)
    (directory / "occupations_de.csv").unlink()
    (directory / "Occupations_DE (1).csv.gz").write_bytes(
        gzip.compress(table.write_csv(separator=";").encode())
    )
    assert Taxonomy.load(f"{directory}:de").release == before.release


def test_a_missing_language_is_an_error_that_lists_the_others(write_release):
    with pytest.raises(MetierError, match=r'language "fr"\. It has: de, en'):
        Taxonomy.load(f"{write_release('esco')}:fr")
    with pytest.raises(MetierError, match=r'language "de"\. It has: en'):
        Taxonomy.load(f"{write_release('isco')}:de")


def test_releases_are_never_mixed(write_release, tmp_path):
    write_release("onet_text", "db_29_1")
    assert Taxonomy.load(tmp_path).release == "29.1"
    write_release("onet_csv", "db_31_0")
    with pytest.raises(MetierError, match="several releases: onet in db_29_1, onet in db_31_0"):
        Taxonomy.load(tmp_path)
    directory = write_release("uksoc")
    shutil.copy(
        directory / "soc2020volume2thecodingindex.xlsx", directory / "soc2020volume2thecodingindexv2.xlsx"
    )
    with pytest.raises(MetierError, match="different editions"):
        Taxonomy.load(directory)


def test_a_missing_file_is_named(write_release):
    directory = write_release("isco")
    next(directory.glob("*Structure*")).unlink()
    with pytest.raises(MetierError, match=r"missing .*Structure and definitions"):
        Taxonomy.load(directory)


@pytest.mark.parametrize("content", [b"", b"<html>Access denied</html>", b"a,b\n1,2\n", b"\xff\xfe\0\1"])
def test_damaged_files_are_errors(write_release, layout, content):
    directory = write_release(layout)
    for file in directory.iterdir():
        file.write_bytes(content)
    with pytest.raises(MetierError):
        Taxonomy.load(directory)


def test_a_zip_that_was_cut_short_is_an_error(write_release):
    archive = write_release("esco", zipped=True)
    archive.write_bytes(archive.read_bytes()[:500])
    with pytest.raises(MetierError, match="damaged or incomplete"):
        Taxonomy.load(archive)


def test_the_occupation_names_among_noc_duties_are_not_tasks(write_release):
    directory = write_release("noc")
    lines = ["They do these:", "Bakers", "Mix dough", "Bake bread.", "Pastry cooks", "Glaze tarts."]
    rows = "".join(f"5,06320,Food,Main duties,{line}\n" for line in lines)
    (directory / "noc-2021-v1.0-elements.csv").write_text("Level,Code,Title,Type,Text\n" + rows)
    assert Taxonomy.load(directory).relations["label"].to_list() == [
        "Mix dough",
        "Bake bread.",
        "Glaze tarts.",
    ]
