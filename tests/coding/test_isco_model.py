"""The built-in ISCO-08 model and its title tables."""

import subprocess
import sys
from dataclasses import replace

import polars as pl
import pytest

from metier import Coder, Taxonomy, add_occupation
from metier.taxonomy.builtin import list_isco_languages, read_isco, read_isco_phrases, read_isco_terms
from metier.text.normalization import compute_title_keys

DOUBLE_SIZE_LANGUAGES = {"en", "fr", "de", "pl", "pt", "es"}
BUS_DRIVERS = {
    "ar": "سائق حافلة",
    "cs": "řidič autobusu",
    "de": "Busfahrer/in (m/w/d) in Teilzeit",
    "en": "Bus driver, night shift",
    "es": "conductora de autobús",
    "fr": "conductrice de bus H/F",
    "hi": "बस चालक",
    "id": "sopir bus",
    "it": "autista di autobus",
    "ja": "バスの運転手",
    "ko": "버스 운전기사",
    "nl": "buschauffeur",
    "pl": "kierowca autobusu",
    "pt": "motorista de ônibus",
    "ro": "șofer de autobuz",
    "ru": "водитель автобуса",
    "sv": "busschaufför",
    "tr": "otobüs şoförü",
    "uk": "водій автобуса",
    "zh": "公交车司机",
}


@pytest.fixture(scope="module")
def coder():
    return Coder.load(taxonomy="isco")


def test_one_list_may_mix_all_languages(coder):
    answers = coder.code([BUS_DRIVERS[language] for language in list_isco_languages()])
    assert {(answer.code, answer.status) for answer in answers} == {("8331", "coded")}


@pytest.mark.parametrize(
    ("title", "code"),
    [
        ("Backerin", "7512"),
        ("infirmiere diplomee", "2221"),
        ("acountant", "2411"),
        ("Schulbusfahrerin", "8331"),
        ("ksiegowy glowny", "2411"),
    ],
)
def test_lost_accents_typos_and_compounds_keep_the_code(coder, title, code):
    assert code in [
        candidate.code
        for answer in [coder.code(title, top=2)]
        for candidate in (answer, *answer.alternatives)
    ]


@pytest.mark.parametrize(
    "title",
    ["linja-autonkuljettaja", "épületgépész", "οδηγός λεωφορείου", "คนขับรถบัส", "mwalimu wa shule", "12345"],
)
def test_text_in_no_learned_language_gets_no_confident_code(coder, title):
    assert coder.code(title).status in ("review", "no_match", "empty")


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ("Rentnerin", "not_working"),
        ("retraité", "not_working"),
        ("退休", "not_working"),
        ("keine Angabe", "empty"),
    ],
)
def test_non_answers_are_recognised_in_other_languages(coder, answer, status):
    assert coder.code(answer).status == status


def test_description_settles_a_vague_title(coder):
    assert coder.code("operator", description="run injection moulding machines for plastic").code == "8142"


def test_description_alone_is_coded(coder):
    assert coder.code("", description="Sie schneiden und färben Haare und beraten Kunden.").code == "5141"


@pytest.mark.parametrize("industry", ["Banque", "Krankenhaus", "agriculture", "construction", "教育"])
def test_industry_does_not_overrule_a_clear_title(coder, industry):
    titles = ["Busfahrer", "dentiste", "HR manager"]
    assert [answer.code for answer in coder.code(titles, context=industry)] == ["8331", "2261", "1212"]


def test_answers_do_not_depend_on_the_batch(coder):
    titles = list(BUS_DRIVERS.values())
    descriptions = titles[::-1]
    expected = [
        coder.code(title, description=text, top=3) for title, text in zip(titles, descriptions, strict=True)
    ]
    assert coder.code(titles, description=descriptions, top=3) == expected


def test_installed_release_adds_its_official_index():
    isco = Taxonomy.load("isco")
    entry = pl.DataFrame({"code": ["2511"], "kind": "index", "text": "Bus architect"})
    coder = Coder.load(taxonomy=replace(isco, terms=pl.concat([isco.terms.clear(), entry], how="diagonal")))
    assert [answer.code for answer in coder.code(["bus architect", "Busfahrer"])] == ["2511", "8331"]


def test_occupation_can_be_added(coder):
    extended = add_occupation(
        coder, "5164.1", ["alpaca trekking guide", "llama trekking guide"], parent="5164"
    )
    assert extended.code("alpaca trekking guide").code == "5164.1"


def test_coding_imports_no_heavy_library():
    script = (
        "import sys; from metier import Coder; Coder.load(taxonomy='isco').code('Koch'); "
        "print(sorted({'torch', 'numba', 'onnxruntime', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_model_was_built_from_the_current_tables(coder):
    assert coder.taxonomy.terms.equals(read_isco(list_isco_languages()).terms)


@pytest.mark.parametrize("language", list_isco_languages())
def test_language_has_enough_titles_for_every_group(language):
    titles = read_isco_terms(language).filter(pl.col("kind") != "keyword")
    assert titles["code"].n_unique() == 436
    assert titles["text"].n_unique() >= (18_000 if language in DOUBLE_SIZE_LANGUAGES else 9000)


def test_no_phrase_for_not_working_is_a_job_title(coder):
    phrases = read_isco_phrases().filter(kind="not_working")["text"].to_list()
    titles = coder.taxonomy.terms.filter(pl.col("kind") != "keyword")["text"].to_list()
    assert set(compute_title_keys(phrases)) & set(compute_title_keys(titles)) == set()
