import pickle

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from metier import MetierError, Taxonomy
from metier.skills import words
from metier.skills.catalog import SkillCatalog
from metier.skills.extractor import SkillExtractor

POSTING = """<h2>About us</h2><p>Acme sells machine learning tools.</p>
<h2>Requirements</h2><ul><li>R&amp;D work in <b>Python</b> and C++</li><li>Team player</li></ul>
<h2>Benefits</h2><ul><li>Spanish lessons</li></ul>"""


def list_titles(extractor, text, **options):
    return extractor.extract([text], **options)["skill_title"].to_list()


def build_taxonomy(**tables):
    nodes = pl.DataFrame({"code": ["1", "2"], "title": ["Nurse", "Clerk"], "level": "job"})
    return Taxonomy.build(name="jobs", release="1", language="en", levels=["job"], nodes=nodes, **tables)


@pytest.mark.parametrize("separator", [", ", "; ", "\n", " | ", " • "])
def test_each_item_of_a_list_is_a_skill(extractor, separator):
    items = ["CPR", "patient care", "vital signs", "phlebotomy"]
    assert set(list_titles(extractor, separator.join(items).lower(), min_confidence=0.5)) == set(items)


def test_a_posting_gives_the_skills_of_its_requirements_only(extractor):
    assert set(list_titles(extractor, POSTING)) == {"Python", "C++", "teamwork"}


def test_offsets_are_those_of_the_evidence_in_the_original_text(extractor):
    skills = extractor.extract([POSTING], offsets=True)
    slices = [POSTING[start:end] for start, end in skills["evidence_start", "evidence_end"].iter_rows()]
    assert slices == skills["skill_evidence"].to_list()


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("No welding experience is needed.", "welding"),
        ("Welding experience is not required.", "welding"),
        ("I have never used Python.", "Python"),
        ("You won't be doing payroll.", "payroll"),
        ("We are a leading provider of accounting software.", "accounting"),
        ("Competitive salary, paid leave and free childcare.", "childcare"),
        ("Hobbies\nPhotography, cooking", "photography"),
        ("You will excel in this role.", "Excel"),
        ("Write to python@example.org", "Python"),
        ("Secure the network at the end of life of routers, firewalls and Linux servers.", "end of life"),
    ],
)
def test_a_mention_that_is_no_statement_gives_no_skill(extractor, text, title):
    assert title not in list_titles(extractor, text)


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("SQL is a plus but not required.", "SQL"),
        ("No degree needed, but you must know SQL.", "SQL"),
        ("Tools including but not limited to Docker.", "Docker"),
        ("We are looking for someone with Python skills.", "Python"),
        ("Administer payroll and the 401(k) plan.", "payroll"),
        ("Benefits:\nFree lunch\nWhat you'll do:\nWelding", "welding"),
        ("Salary: competitive\nWelding", "welding"),
        ("Python and SQL", "Python"),
        ("Excel and Word are needed.", "Excel"),
        ("experience with python and java", "Java"),
        ("Must be able to pass a drug test and do MIG welding.", "welding"),
        ("Led a team of six.", "team leadership"),
        ("Reconciled bank statements and posted journal entries.", "journal entries"),
    ],
)
def test_a_statement_that_resembles_an_exclusion_gives_its_skill(extractor, text, title):
    assert title in list_titles(extractor, text)


def test_without_a_threshold_each_text_gets_its_best_skills(extractor):
    skills = extractor.extract(["No welding is needed.", "Python"], top=30, min_confidence=0)
    assert skills["row", "rank"].rows() == [(row, rank) for row in (1, 2) for rank in range(1, 31)]


def test_a_negated_skill_has_confidence_zero(extractor):
    assert extractor.extract(["No welding"], top=1, min_confidence=0)["skill_confidence"].to_list() == [0]


def test_a_name_and_an_age_change_no_skill(extractor):
    text = "Skills: welding, blueprint reading\nInstalled and repaired water heaters."
    assert_frame_equal(
        *(extractor.extract([f"{start}\n{text}"]) for start in ("Ana Diaz, 58", "Tom Lee, 23"))
    )


@settings(max_examples=15)
@given(
    st.lists(
        st.lists(
            st.sampled_from([*POSTING.split(), "no", ",", "\n", "护士", "&#xD800;"]) | st.text(max_size=4)
        ).map(" ".join),
        max_size=3,
    )
)
def test_a_texts_skills_do_not_depend_on_its_batch(extractor, texts):
    together = extractor.extract([*texts, POSTING], min_confidence=0.01, offsets=True)
    for row, text in enumerate([*texts, POSTING], 1):
        alone = extractor.extract([text], min_confidence=0.01, offsets=True)
        assert_frame_equal(together.filter(row=row).drop("row"), alone.drop("row"), check_exact=True)


@pytest.mark.parametrize("texts", [[], [""], ["...", "the"]])
def test_texts_without_words_give_an_empty_table(extractor, texts):
    assert_frame_equal(extractor.extract(texts, min_confidence=0), extractor.extract(["SQL"]).clear())


def test_rows_are_numbered_across_chunks(extractor, monkeypatch):
    monkeypatch.setattr("metier.skills.extractor._CHUNK_TEXT_COUNT", 2)
    assert extractor.extract(["SQL", "", "", "SQL", "SQL"], top=1)["row"].to_list() == [1, 4, 5]


def test_a_standard_term_is_linked_to_the_occupations_whose_keywords_have_it(extractor):
    assert "31-9097.00" in extractor.links.filter(skill_code="phlebotomy")["occupation_code"]


def test_esco_skills_are_found_by_any_label_or_common_phrase(esco_directory):
    skills = SkillExtractor.load(esco_directory).extract(
        ["Python", "Manage apiaries", "Team player"], top=1, min_confidence=0
    )
    assert skills["skill_uri"].to_list() == ["s:python", "s:hive", "s:team"]


def test_an_installed_esco_keeps_its_skills_labels(esco_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("METIER_HOME", str(tmp_path))
    Taxonomy.install("esco", esco_directory)
    assert_frame_equal(SkillCatalog.load("esco").details, SkillCatalog.load(esco_directory).details)


def test_essential_skills_weigh_more_than_optional_ones(esco_directory):
    links = SkillCatalog.load(esco_directory).links.filter(occupation_code="5120.1")
    assert dict(links["skill_code", "weight"].rows()) == {"s:menu": 1, "s:weld": 0.5}


def test_onet_has_activities_important_knowledge_and_technologies():
    rows = [
        ("1", "task", "task:1", "Take blood samples.", None),
        ("task:1", "task_activity", "4.A.1", "Collect specimens.", None),
        ("1", "knowledge", "2.C.1", "Biology", 4.0),
        ("2", "knowledge", "2.C.1", "Biology", 1.5),
        ("2", "software", "software:AWS", "Amazon Web Services AWS software", None),
    ]
    relations = pl.DataFrame(rows, ["source", "relation", "target", "label", "importance"], orient="row")
    extractor = SkillExtractor.load(build_taxonomy(relations=relations))
    assert sorted(extractor.links["occupation_code", "skill_code"].rows()) == [
        ("1", "2.C.1"),
        ("1", "4.A.1"),
        ("2", "software:AWS"),
    ]
    skills = extractor.extract(["blood samples", "Amazon Web Services"], top=1, min_confidence=0)
    assert skills["skill_code"].to_list() == ["4.A.1", "software:AWS"]


def test_a_keyword_of_several_occupations_is_one_skill():
    terms = pl.DataFrame(
        {"code": ["1", "2"], "kind": "keyword", "text": ["Record keeping", "record-keeping"]}
    )
    catalog = SkillCatalog.load(build_taxonomy(terms=terms))
    assert catalog.links["skill_code"].to_list() == catalog.skills["skill_code"].to_list() * 2


def test_skills_are_found_in_the_taxonomys_language():
    titles = list_titles(SkillExtractor.load("isco:de"), "Sie werden militärische Einheiten führen.", top=1)
    assert titles == ["militärische Einheiten führen"]


def test_a_cached_index_is_not_fitted_again(esco_directory, monkeypatch):
    expected = SkillExtractor.load(esco_directory).extract(["Python"])
    monkeypatch.delattr("metier.skills.index.fit_index")
    assert_frame_equal(SkillExtractor.load(esco_directory).extract(["Python"]), expected)


def test_the_cache_key_changes_with_word_vectors_of_the_same_size(tmp_path, monkeypatch):
    original = words.load_word_encoder()
    packed, scales = original.general.rows
    path = tmp_path / "word-pieces.zip"
    words.WordPieces(original.general.indices, words.QuantizedRows(packed, 2 * scales)).save(path)
    monkeypatch.setattr(words, "WORD_PIECES_PATH", path)
    assert words.load_word_encoder.__wrapped__().cache_key != original.cache_key


def test_a_pickled_extractor_gives_the_same_skills(extractor):
    assert_frame_equal(pickle.loads(pickle.dumps(extractor)).extract([POSTING]), extractor.extract([POSTING]))


def test_a_taxonomy_without_skills_is_refused():
    with pytest.raises(MetierError, match="jobs lists no skills"):
        SkillExtractor.load(build_taxonomy())


@pytest.mark.parametrize("options", [{"top": 0}, {"top": 201}, {"top": 1.5}, {"min_confidence": 50}])
def test_an_invalid_limit_is_named(extractor, options):
    with pytest.raises(MetierError, match=f"`{next(iter(options))}` must be"):
        extractor.extract(["SQL"], **options)
