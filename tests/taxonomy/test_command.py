import pytest

from metier import Taxonomy

pytestmark = pytest.mark.usefixtures("empty_home")


def test_install_list_show_and_remove(run_metier, write_release):
    installed = run_metier(
        "taxonomy", "install", "esco", "--from", write_release("esco", "esco_1_2_1", zipped=True)
    )
    assert installed.returncode == 0
    assert "esco, release 1.2.1" in installed.stderr
    assert ["esco", "1.2.1", "en", "3"] in map(str.split, run_metier("taxonomy", "list").stdout.splitlines())
    tree = run_metier("taxonomy", "show", "esco").stdout
    assert "release 1.2.1" in tree
    assert "7  Crafts\n  75  Food crafts" in tree
    assert "751" not in tree
    node = run_metier("taxonomy", "show", "esco", "7512.1").stdout
    assert all(part in node for part in ("7512  Bakers", "7512.1.10  pastry maker", "Essential skill: knead"))
    assert (
        "7512.1  baker  (oven hand)" in run_metier("taxonomy", "show", "esco", "--search", "HAND oven").stdout
    )
    assert run_metier("taxonomy", "remove", "esco").returncode == 0
    assert Taxonomy.installed() == []


def test_an_unknown_code_is_one_message(run_metier):
    result = run_metier("taxonomy", "show", "soc", "nurse")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error:")
    assert "--search" in result.stderr


def test_search_ignores_case_and_accents(write_release):
    esco = Taxonomy.load(f"{write_release('esco')}:de")
    assert esco.search("BACKERIN").rows() == [("7512.1", "Bäcker/Bäckerin", "Bäckerin")]
    assert esco.search("(").is_empty()


def test_the_commands_treat_isco_as_built_in(run_metier):
    lines = run_metier("taxonomy", "list").stdout.splitlines()
    assert ["isco", "08", "en", "436"] in map(str.split, lines)
    assert "7512  Bakers" in run_metier("taxonomy", "show", "isco", "7512").stdout
    assert "7512  Bakers" in run_metier("taxonomy", "show", "isco:it", "--search", "panettiere").stdout
    assert "isco is built in" in run_metier("taxonomy", "remove", "isco").stderr


def test_an_installed_isco_is_listed_once_and_can_be_removed(run_metier, write_release):
    Taxonomy.install("isco", write_release("isco"))
    lines = run_metier("taxonomy", "list").stdout.splitlines()
    assert [line.split() for line in lines if line.startswith("isco")] == [["isco", "08", "en", "2"]]
    assert "built-in isco remains" in run_metier("taxonomy", "remove", "isco").stderr
