import polars as pl
import pytest

from metier import Taxonomy
from metier.coding.official_index import OfficialIndex
from metier.text.jobs import Jobs

ENTRIES = [
    ("11", "Lamplighter", None),
    ("11", "Runner", None),
    ("12", "Runner", None),
    ("2", "Labourer", None),
    ("11", "Minder", None),
    ("12", "Minder", "hospital service"),
    ("21", "Minder", "rope, twine manufacturing"),
    ("21", "Hewer", "coal mine"),
    ("22", "Hewer", "mine: not coal"),
    ("11", "Guard", "transport"),
    ("22", "Guard", "transport: railways"),
]
CODES = ["11", "12", "21", "22"]
# The reserved probabilities that docs/matcher.md states.
MATCH_PROBABILITY = 0.9
NO_INDUSTRY_PROBABILITY = 0.7
OTHER_INDUSTRY_PROBABILITY = 0.45


@pytest.fixture(scope="module")
def look_up():
    nodes = pl.DataFrame({"code": ["1", "2", *CODES], "parent": [None, None, *"1122"]}).with_columns(
        title="Group " + pl.col("code"), level=pl.Series(["major"] * 2 + ["unit"] * 4)
    )
    terms = pl.DataFrame(ENTRIES, ["code", "text", "industry"], orient="row").with_columns(
        kind=pl.lit("index")
    )
    index = OfficialIndex(
        Taxonomy.build(
            name="t", release="", language="en", levels=["major", "unit"], nodes=nodes, terms=terms
        )
    )

    def look_up_title(title, context=None):
        for _, occupations, probability in index.iter_matches(Jobs([title], None, context and [context])):
            return [CODES[occupation] for occupation in occupations], probability
        return None

    return look_up_title


def test_an_exact_entry_wins_whatever_its_case_or_context(look_up):
    assert look_up(" LAMPLIGHTER.") == look_up("Lamplighter", "banking") == (["11"], MATCH_PROBABILITY)


@pytest.mark.parametrize("title", ["Runner", "Head lamplighter", "Hewer", ""])
def test_ambiguous_and_inexact_titles_are_left_to_the_model(look_up, title):
    assert look_up(title) is None


def test_an_entry_of_a_group_boosts_all_its_occupations(look_up):
    assert look_up("Labourer") == (["21", "22"], MATCH_PROBABILITY)


@pytest.mark.parametrize(
    ("title", "context", "code"),
    [
        ("Minder", "Hospitals", "12"),
        ("Minder", "NHS trust", "12"),
        ("Minder", "Manufacture of twine", "21"),
        ("Minder", "rope factory", "21"),
        ("Hewer", "Coal mining", "21"),
        ("Hewer", "tin mine", "22"),
        ("Guard", "road transport", "11"),
        ("Guard", "Rail transport", "22"),
    ],
)
def test_the_context_chooses_among_qualified_entries(look_up, title, context, code):
    assert look_up(title, context) == ([code], MATCH_PROBABILITY)


def test_the_unqualified_entry_has_less_probability_when_the_industry_could_matter(look_up):
    assert look_up("Minder") == (["11"], NO_INDUSTRY_PROBABILITY)
    assert (
        look_up("Minder", "rope shop")
        == look_up("Minder", "hospitality")
        == (["11"], OTHER_INDUSTRY_PROBABILITY)
    )


def test_context_without_letters_counts_as_none(look_up):
    assert look_up("Minder", "8610") == look_up("Minder")


def test_the_uk_index_codes_a_porter_by_industry(data_directory):
    taxonomy = Taxonomy.load(data_directory / "taxonomies" / "uk_soc_2020")
    codes = taxonomy.nodes["code"][taxonomy.occupations]
    jobs = Jobs(["Porter"] * 3, None, ["Hospital activities", "Hotels", ""])
    actual = [codes[int(occupations[0])] for _, occupations, _ in OfficialIndex(taxonomy).iter_matches(jobs)]
    assert actual == ["9262", "9269", "9253"]
