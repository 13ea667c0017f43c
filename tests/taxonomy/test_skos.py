import pytest

from metier import MetierError, Taxonomy

PREFIXES = "@prefix s: <http://www.w3.org/2004/02/skos/core#> . @prefix : <http://example.org/job/> .\n"
SCHEME = f"""{PREFIXES}
:all a s:ConceptScheme; s:prefLabel "Jobs"@en .
:wood a s:Concept; s:notation "4"; s:prefLabel "Wood trades"@en, "Holzberufe"@de; s:narrower :cooper .
:joiner a s:Concept; s:notation "41"; s:prefLabel "Joiner"@en-GB, "Tischler"@de; s:broader :wood;
    s:altLabel "Chippy"@en, "Schreiner"@de; s:definition "Joins wood."@en .
:cooper s:prefLabel "Cooper"@en .
"""


def test_concepts_become_nodes(load_table):
    taxonomy = load_table(SCHEME, "jobs.ttl")
    assert taxonomy.language == "en"
    assert taxonomy.nodes["code", "title", "parent", "description"].rows() == [
        ("4", "Wood trades", None, None),
        ("41", "Joiner", "4", "Joins wood."),
        ("cooper", "Cooper", "4", None),
    ]
    assert taxonomy["41"].uri == "http://example.org/job/joiner"
    assert taxonomy.terms["text"].to_list() == ["Chippy"]


def test_a_language_selects_the_labels(load_table, tmp_path):
    load_table(SCHEME, "jobs.ttl")
    taxonomy = Taxonomy.load(f"{tmp_path / 'jobs.ttl'}:de")
    assert taxonomy.nodes["title"].to_list() == ["Holzberufe", "Tischler", "Cooper"]
    with pytest.raises(MetierError, match="It has: de, en"):
        Taxonomy.load(f"{tmp_path / 'jobs.ttl'}:fr")


def test_a_transitive_broader_link_is_ignored(load_table):
    taxonomy = load_table(
        SCHEME + ':stairs s:prefLabel "Stair maker"; s:broader :wood, :joiner .', "jobs.ttl"
    )
    assert taxonomy["stairs"].parent == "41"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PREFIXES, "no SKOS concept"),
        (PREFIXES + ":a s:prefLabel", "not valid RDF"),
        (SCHEME + ":wood s:broader :joiner .", "their own ancestors"),
    ],
)
def test_invalid_schemes_are_refused(load_table, text, message):
    with pytest.raises(MetierError, match=message):
        load_table(text, "jobs.ttl")
