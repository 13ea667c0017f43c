from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from metier import Aligner, MetierError, align
from metier.alignment.aligner import pool
from metier.alignment.concepts import Concepts
from metier.alignment.logit_models import build_binary_features, fit_weights, predict_probabilities
from metier.alignment.profiles import build_profiles
from metier.text.sentences import ENGLISH, MULTILINGUAL

EXPECTED_TARGETS = {"F1": "1.1", "F2": "1.1", "F3": "1.10", "T1": "2.1", "T2": "2.2"}


def get_first_proposals(table, column="target_code"):
    return dict(table.filter(rank=1)["source_code", column].iter_rows())


def test_each_source_gets_ranked_candidates(taxonomy_paths):
    table = align(*taxonomy_paths, top=3)
    assert table.columns[:7] == [
        "source_code",
        "source_title",
        "target_code",
        "target_title",
        "rank",
        "confidence",
        "relation",
    ]
    assert get_first_proposals(table).items() >= EXPECTED_TARGETS.items()
    assert get_first_proposals(table, "relation")["T1"] == "exact"
    for _, rows in table.drop_nulls("rank").group_by("source_code"):
        assert rows["rank"].to_list() == [1, 2, 3]
        assert rows["confidence"].is_sorted(descending=True)
    assert table["verdict"].count() == 0


def test_source_without_a_counterpart_gets_no_match(aligner):
    table = aligner.propose()
    assert table.filter(relation="no match")["source_code", "target_code", "status"].rows() == [
        ("T3", None, "no_match")
    ]
    assert aligner.unmatched(table).rows() == [("3.1", "Dentist")]


def test_groups_are_aligned_by_their_members(taxonomy_paths):
    assert get_first_proposals(align(*taxonomy_paths, source_level=1, target_level=1)) == {"F": "1", "T": "2"}


def test_single_title_without_a_description_is_aligned(taxonomy_paths, tmp_path):
    (tmp_path / "one.csv").write_text("code,title\nA,Truck driver\n")
    assert get_first_proposals(align(tmp_path / "one.csv", taxonomy_paths[1])) == {"A": "2.2"}
    assert get_first_proposals(align(tmp_path / "one.csv", tmp_path / "one.csv"), "relation") == {
        "A": "exact"
    }


def test_tasks_replace_a_missing_description(aligner):
    taxonomy = aligner.source.taxonomy
    tasks = pl.DataFrame({"source": "T3", "relation": "task", "label": ["Treats teeth"]})
    nodes = taxonomy.nodes.with_columns(description=pl.when(pl.col("code") != "T3").then("description"))
    taxonomy = replace(
        taxonomy, nodes=nodes, relations=pl.concat([taxonomy.relations, tasks], how="diagonal")
    )
    assert get_first_proposals(align(taxonomy, aligner.target.taxonomy))["T3"] == "3.1"


def test_another_language_gets_the_multilingual_encoder_even_if_unstated(taxonomy_paths, tmp_path, encoder):
    align(*taxonomy_paths)
    assert encoder.loaded_names == [ENGLISH]
    (tmp_path / "berufe.csv").write_text("code,title\nA,Zahnarzt\nB,Busfahrerin\n")
    align(tmp_path / "berufe.csv", taxonomy_paths[1])
    assert encoder.loaded_names[-1] == MULTILINGUAL


def test_titles_without_descriptions_are_never_sure_across_languages(taxonomy_paths, tmp_path, encoder):
    encoder.name = MULTILINGUAL
    (german := tmp_path / "berufe.csv").write_text(
        "code,title\nA,Zahnarzt\nB,Busfahrerin\nC,Koch\nD,Dentist\n"
    )
    assert "sure" not in align(german, taxonomy_paths[1])["status"]
    assert Aligner.load(german, taxonomy_paths[1]).base_ranking.config.sure_threshold == 1
    assert Aligner.load(german, german).base_ranking.config.sure_threshold < 1


def test_a_taxonomy_is_encoded_once_and_again_when_it_changes(taxonomy_paths, encoder):
    first = align(*taxonomy_paths)
    encoder.encoded_count = 0
    assert align(*taxonomy_paths).equals(first)
    assert encoder.encoded_count == 0
    taxonomy_paths[0].write_text(taxonomy_paths[0].read_text().replace("lighthouse keeper", "dentist"))
    assert get_first_proposals(align(*taxonomy_paths))["T3"] == "3.1"


def test_only_a_sample_of_many_titles_is_encoded_but_every_word_counts(aligner, encoder):
    taxonomy, names = aligner.source.taxonomy, [f"dentist of ward{number}" for number in range(200)]
    terms = pl.DataFrame({"code": "T3", "kind": "other", "text": names})
    extended_taxonomy = replace(taxonomy, terms=pl.concat([taxonomy.terms, terms], how="diagonal"))
    profiles = build_profiles(Concepts.load(extended_taxonomy), encoder)
    assert encoder.encoded_count < 50
    assert profiles.title_words[[5]].nnz > len(names)


def test_swapping_the_taxonomies_swaps_broader_and_narrower(taxonomy_paths, aligner):
    reversed_aligner = Aligner.load(*taxonomy_paths[::-1])
    pairs = np.argwhere(np.ones((len(aligner.source), len(aligner.target))))
    weights = aligner.base_ranking.config.relation_weights
    forward = aligner.relation_classifier.predict_relations(pairs, weights)
    backward = reversed_aligner.relation_classifier.predict_relations(pairs[:, ::-1], weights)
    inverses = {"broader": "narrower", "narrower": "broader"}
    assert [inverses.get(relation, relation) for relation in forward] == backward


def test_a_general_target_is_not_narrower_than_its_specialisations(aligner):
    baker_pairs = np.array([[0, 0], [1, 0]])
    weights = aligner.base_ranking.config.relation_weights
    assert "narrower" not in aligner.relation_classifier.predict_relations(baker_pairs, weights)


@pytest.mark.parametrize("method", ["fasttext-labels", "fasttext-descriptions"])
def test_fasttext_reads_the_named_vectors(taxonomy_paths, tmp_path, method):
    path = tmp_path / "words.vec"
    path.write_text("4 3\nLorry 0 0 1\ntruck 0 0.1 1\nbus 0 1 0\ncook 1 0 0\n")
    assert get_first_proposals(align(*taxonomy_paths, method=method, vectors=path))["T2"] == "2.2"
    path.write_text("bus 0 1 0\ncook 1\n" * 2 + "lorry x\n")
    with pytest.raises(MetierError, match="damaged"):
        align(*taxonomy_paths, method=method, vectors=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "glove"}, "`method`.*glove"),
        ({"method": "fasttext-labels"}, "`vectors`"),
        ({"top": 0}, "`top`.*got 0"),
    ],
)
def test_invalid_parameter_is_named_in_the_error(taxonomy_paths, options, message):
    with pytest.raises(MetierError, match=message):
        align(*taxonomy_paths, **options)


def test_pooling_lists_each_pair_once_with_its_methods(aligner):
    aligners = [aligner, replace(aligner, method="sbert")]
    pooled = pool(aligners, top=2)
    pairs = [set(member.propose(top=2)["source_code", "target_code"].rows()) for member in aligners]
    assert pooled.height == len(pairs[0] | pairs[1])
    assert (
        set(pooled.filter(methods="default|sbert")["source_code", "target_code"].rows())
        == pairs[0] & pairs[1]
    )


def test_fit_weights_recovers_the_generating_weights():
    generator = np.random.default_rng(0)
    features = build_binary_features({"x": generator.normal(size=20_000)})
    expected = {"constant": -1, "x": 2}
    is_positive = generator.random(20_000) < predict_probabilities(features, expected)[:, 0]
    weights = fit_weights(features, np.column_stack([is_positive, ~is_positive]), {}, l2_strength=0.01)
    assert weights == pytest.approx(expected, abs=0.1)
