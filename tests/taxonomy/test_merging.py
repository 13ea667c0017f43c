import pytest

from metier import MetierError, Taxonomy
from metier.taxonomy.merging import add_installed_languages

pytestmark = pytest.mark.usefixtures("empty_home")


def test_isco_takes_escos_titles_only_when_asked(write_release):
    plain = Taxonomy.install("isco", write_release("isco"))
    with pytest.raises(MetierError, match="install esco:de"):
        Taxonomy.load("isco+esco:de")
    Taxonomy.install("esco:de", write_release("esco", "esco_1_2_1"))
    merged = Taxonomy.load("isco+esco:de")
    assert (merged.name, merged.release, merged.language) == ("isco+esco:de", "08+1.2.1", "de")
    assert merged.nodes.equals(plain.nodes)
    assert {"Pastry maker", "Bäckerin", "Konditor"} <= set(merged.terms.filter(code="7512")["text"])
    assert Taxonomy.load("isco").terms.equals(plain.terms)


def test_titles_are_not_merged_between_unrelated_classifications(data_directory):
    directory = data_directory / "taxonomies"
    with pytest.raises(MetierError, match="not built on the same codes"):
        Taxonomy.load(f"{directory / 'uk_soc_2020'}+{directory / 'esco_1_2_1'}")


def test_esco_gets_the_titles_of_other_installed_languages_by_uri(write_release):
    directory = write_release("esco")
    english = Taxonomy.install("esco", directory)
    german_path = directory / "occupations_de.csv"
    german_path.write_bytes(german_path.read_bytes().replace(b"7512.1", b"7512.9"))
    Taxonomy.install("esco:de", directory)
    merged = add_installed_languages(english)
    assert isinstance(merged, Taxonomy)
    assert merged.name == "esco"
    assert merged.terms.head(english.terms.height).equals(english.terms)
    assert set(merged.terms.slice(english.terms.height).filter(code="7512.1")["kind", "text"].rows()) == {
        ("common", "Bäcker"),
        ("common", "Bäckerin"),
        ("other", "Brotbäcker"),
        ("other", "Brotbäckerin"),
    }
    assert add_installed_languages(merged).terms.equals(merged.terms)


def test_group_titles_are_added_but_placeholders_are_not(write_release):
    directory = write_release("esco")
    english = Taxonomy.install("esco", directory)
    (directory / "ISCOGroups_en.csv").unlink()
    german = Taxonomy.install("esco:de", directory)
    assert add_installed_languages(german).terms.filter(code="7512")["text"].to_list() == ["Bakers"]
    assert add_installed_languages(english).terms.filter(code="7512").is_empty()


def test_other_taxonomies_and_a_single_language_are_returned_unchanged(write_release):
    esco = Taxonomy.install("esco:de", write_release("esco"))
    isco = Taxonomy.load("isco")
    assert add_installed_languages(esco) is esco
    assert add_installed_languages(isco) is isco
