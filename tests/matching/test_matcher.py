import json
import pickle
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

from metier import Coder, Taxonomy, cache
from metier.matching import index, resumable_encoder
from metier.matching import matcher as matching
from metier.matching.language import Lexicon, is_english
from metier.matching.matcher import Matcher, transfer_titles
from metier.scorers.model_file import Model
from metier.storage import get_data_directory
from metier.text.jobs import Jobs
from metier.text.sentences import ENGLISH, MULTILINGUAL

BOILERPLATE = "<p>We are an equal opportunity company with great benefits and paid leave.</p>"


@pytest.fixture
def load_matcher(small_builtin, fake_encoder):
    return lambda taxonomy, name="fake", **options: Matcher.load(taxonomy, fake_encoder(name), **options)


@pytest.fixture
def coder(load_matcher, staff):
    matcher = load_matcher(staff)
    return Coder(Model(staff, matcher.calibration, "matcher", matcher.settings), matcher)


@pytest.mark.parametrize(
    ("title", "code"),
    [
        ("NURSE", "31"),
        ("Weldr", "21"),
        ("Recepcionist", "42"),
        ("Bus Driver - $20/hr - apply now", "51"),
        ("Chef de partie", "12"),
    ],
)
def test_a_ten_row_table_codes_its_jobs(coder, title, code):
    answer = coder.code(title)
    assert (answer.code, answer.status) == (code, "coded")


def test_a_job_that_the_table_lacks_is_not_confident(coder):
    assert coder.code("Space pilot").confidence < 0.3
    assert coder.code("Space pilot", description=BOILERPLATE).confidence < 0.3


def test_reference_index_expands_an_unseen_title(coder):
    assert [answer.code for answer in coder.code(["RN", "Coach captain", "MIG operator"])] == [
        "31",
        "51",
        "21",
    ]


def test_title_words_are_matched_with_descriptions(load_matcher, staff):
    matcher, jobs = load_matcher(staff), Jobs(["Torch hand"])
    baseline = replace(matcher, featurizer=replace(matcher.featurizer, title_as_description=False))
    assert (matcher.score(jobs).logits - baseline.score(jobs).logits).argmax() == list(
        staff.nodes["title"]
    ).index("Welder")


@pytest.mark.parametrize("title", ["qwerty zxcv", "48213", "$15/hr", "медсестра", "x"])
def test_text_with_no_readable_word_has_no_match(coder, title):
    assert coder.code(title).status in ("no_match", "empty")


def test_foreign_title_has_low_quality_unless_the_encoder_is_multilingual(load_matcher, staff):
    jobs = Jobs(["Chef de projet", "Chef de partie"])
    assert load_matcher(staff).featurizer.featurize(jobs).title_quality.tolist() == [0.45, 1]
    assert load_matcher(staff, "multilingual").featurizer.featurize(jobs).title_quality.tolist() == [1, 1]


def test_a_description_is_read_through_its_boilerplate_at_a_bounded_cost(coder):
    posting = f"{BOILERPLATE * 30}<li>You will repair engines and brakes</li>{BOILERPLATE * 900}"
    coder.scorer.encoder.encoded.clear()
    assert coder.code("", description=posting).code == "23"
    assert len(" ".join(coder.scorer.encoder.encoded).split()) <= 48


def test_description_and_context_disambiguate_a_title(coder):
    assert coder.code("Company lead", description="Drills and fills teeth").code == "32"
    codes = [["12", "31"]]
    baseline, in_context = (
        coder.compute_confidences(Jobs(["Company lead"], None, [text]), codes)[0]
        for text in ("", "restaurant")
    )
    assert in_context[0] / in_context[1] > 1.5 * baseline[0] / baseline[1]


@pytest.mark.parametrize("title", ["Baker", "Welder", "Nurse", "Dentist", "Receptionist", "Bus driver"])
def test_context_never_overrules_a_clear_title(coder, staff, title):
    contexts = [*staff.nodes["title"], *staff.nodes["description"]]
    assert {answer.title for answer in coder.code([title] * len(contexts), context=contexts)} == {title}


def test_context_never_replaces_a_title(load_matcher, staff):
    assert load_matcher(staff).score(Jobs([""], None, ["restaurant kitchen"])).input_quality == [0]


@pytest.mark.parametrize("builtin_titles", [True, False])
def test_scores_do_not_depend_on_the_batch(load_matcher, staff, builtin_titles):
    random, words = np.random.default_rng(0), " ".join(staff.nodes["description"]).split()
    texts = [
        [" ".join(random.choice(words, random.integers(max_length))) for _ in range(70)]
        for max_length in (4, 90, 3)
    ]
    matcher, jobs = load_matcher(staff, builtin_titles=builtin_titles), Jobs(*texts)
    expected = matcher.score(jobs)
    for size in (1, 7):
        chunks = [matcher.score(jobs.slice(start, size)) for start in range(0, 70, size)]
        assert np.array_equal(np.concatenate([chunk.logits for chunk in chunks]), expected.logits)
        assert np.array_equal(
            np.concatenate([chunk.input_quality for chunk in chunks]), expected.input_quality
        )


def test_empty_columns_change_nothing(load_matcher, staff):
    matcher = load_matcher(staff)
    baseline, padded = matcher.score(Jobs(["night nurse"])), matcher.score(Jobs(["night nurse"], [""], [""]))
    assert np.array_equal(baseline.logits, padded.logits)
    assert baseline.input_quality == padded.input_quality


@pytest.mark.parametrize("language", ["en", "de"])
def test_a_table_of_one_row_works(load_matcher, build_taxonomy, language):
    logits, input_quality = load_matcher(build_taxonomy({"1": "Baker"}, language=language)).score(
        Jobs(["Baker", ""])
    )
    assert np.isfinite(logits).all()
    assert input_quality[0] > 0.5 > input_quality[1]


def test_the_cached_index_gives_the_same_scores_without_encoding(load_matcher, staff):
    built, cached, jobs = load_matcher(staff), load_matcher(staff), Jobs(["nurse"], ["bread"])
    assert built.encoder.encoded
    assert not cached.encoder.encoded
    assert np.array_equal(built.score(jobs).logits, cached.score(jobs).logits)
    assert json.dumps(built.settings) == json.dumps(cached.settings)


def test_another_title_or_encoder_is_another_model(load_matcher, staff):
    renamed = replace(staff, nodes=staff.nodes.with_columns(pl.col("title").replace("Baker", "Butcher")))
    assert (
        len(
            {
                matcher.key
                for matcher in (load_matcher(staff), load_matcher(renamed), load_matcher(staff, "other"))
            }
        )
        == 3
    )


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:1000], lambda data: data[:900] + b"????" + data[904:]]
)
def test_a_damaged_index_is_built_again(load_matcher, staff, tmp_path, corrupt):
    path = tmp_path / "indexes" / f"own-{load_matcher(staff).key}.zip"
    expected = path.read_bytes()
    path.write_bytes(corrupt(expected))
    load_matcher(staff)
    assert path.read_bytes() == expected


def test_an_interrupted_index_build_resumes_from_its_finished_blocks(load_matcher, staff, monkeypatch):
    monkeypatch.setattr(resumable_encoder, "_MIN_CHARACTER_COUNT", 1)
    monkeypatch.setattr(resumable_encoder, "_MIN_BLOCK_SIZE", 4)
    encoder = load_matcher(staff).encoder
    encoder.encoded.clear()
    index.load_index(staff, encoder, "uninterrupted")
    expected_texts = encoder.encoded.copy()
    encoder.encoded.clear()
    with monkeypatch.context() as patch:
        patch.setattr(index.WhiteningTransform, "fit", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            index.load_index(staff, encoder, "new")
    assert encoder.encoded
    index.load_index(staff, encoder, "new")
    assert encoder.encoded == expected_texts
    assert not list((get_data_directory() / "unfinished-indexes").iterdir())


def test_unwritable_cache_is_no_error(load_matcher, staff, tmp_path):
    (tmp_path / "indexes").touch()
    assert load_matcher(staff).score(Jobs(["baker"])).logits.argmax() == 0


def test_only_the_latest_indexes_are_kept(load_matcher, build_taxonomy, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_FILE_COUNT", 2)
    for title in ("Bäcker", "Koch", "Maler"):
        load_matcher(build_taxonomy({"1": title}, language="de"))
    assert len(list((tmp_path / "indexes").iterdir())) == 2


@pytest.mark.parametrize(
    ("language", "encoder", "expected_name"),
    [
        ("en", None, ENGLISH),
        ("de", None, MULTILINGUAL),
        ("en", MULTILINGUAL, MULTILINGUAL),
        ("de", "a/b", "a/b"),
    ],
)
def test_the_encoder_follows_the_language(
    small_builtin, fake_encoder, monkeypatch, build_taxonomy, language, encoder, expected_name
):
    monkeypatch.setattr(matching.SentenceEncoder, "load", fake_encoder)
    assert (
        Matcher.load(build_taxonomy({"1": "Baker"}, language=language), encoder).encoder.name == expected_name
    )


@pytest.mark.parametrize(
    ("titles", "english"),
    [
        (["Barista", "Chef de partie", "DevOps engineer", "Nurse", "Sous chef", "HR business partner"], True),
        (["Astronaut", "Nurse"], True),
        (["Koch", "Manager"], False),
        (["Chef de partie", "Maitre d'", "Baker"], True),
        (["Bäcker", "Key Account Manager", "Koch", "Lagerhelfer", "Pflegefachkraft"], False),
        (["Chef de projet", "Agent commercial", "Pilote", "Architecte"], False),
        (["护士", "司机"], False),
    ],
)
def test_language_is_detected_from_the_titles(build_taxonomy, titles, english):
    assert (
        is_english(
            build_taxonomy(dict(zip("123456", titles, strict=False)), language=None), Taxonomy.load("soc")
        )
        == english
    )


def test_six_digit_codes_receive_the_titles_of_their_onet_occupations(build_taxonomy):
    soc = Taxonomy.load("soc")
    titles = dict(soc.nodes.filter(level="detailed").select("code", "title").iter_rows())
    extended = transfer_titles(build_taxonomy(titles | {"35-2014": "Something else"}), soc)
    assert "Critical Care Nurses" in extended.terms.filter(code="29-1141")["text"]
    assert extended["29-1141"].employment == soc["29-1141"].employment
    assert "35-2014" not in extended.terms["code"]
    assert transfer_titles(build_taxonomy({"29-1141": "Registered Nurses"}), soc) is None


@pytest.mark.parametrize(("english_only", "expected"), [(True, "plumber"), (False, "plumberz")])
def test_pickled_lexicon_keeps_its_ranks_and_language(english_only, expected):
    lexicon = Lexicon(["plumber", "plumbery", "plumbers", "plumber"], english_only=english_only)
    restored = pickle.loads(pickle.dumps(lexicon))
    assert restored.correct_spelling("plumberz") == expected
