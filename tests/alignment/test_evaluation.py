import json

import numpy as np
import polars as pl
import pytest

from metier import Taxonomy
from metier.alignment.concepts import Concepts
from metier.alignment.error_kinds import ErrorClassifier
from metier.alignment.evaluation import evaluate_alignment, find_max_coverage, select_test_sources

GOLD = pl.DataFrame(
    {"from": ["F1", "F3", "T1", "T2"], "to": ["1.1", "1.10", "2.1", "2.1"], "relation": "exact"}
)


def build_flat_concepts(titles):
    codes = [f"c{index:03}" for index in range(len(titles))]
    nodes = pl.DataFrame({"code": codes, "title": titles, "level": "one"})
    return Concepts.load(Taxonomy.build(name="flat", release="1", language="en", levels=["one"], nodes=nodes))


def test_metrics_match_a_manual_count(aligner):
    evaluation = evaluate_alignment(aligner, GOLD, threshold=0.5)
    (result,) = evaluation.results
    assert evaluation.source_count == 4
    assert result.mrr.value == 3.5 / 4
    assert result.hits[1].value == 0.75
    assert result.hits[5].value == 1
    assert result.coverage.value == 1
    assert result.precision.value == 0.75
    assert result.recall.value == 0.75
    assert [error.source_title for error in result.misclassifications] == ["lorry driver"]


def test_known_sources_are_not_scored(aligner):
    evaluation = evaluate_alignment(aligner, GOLD, known=GOLD.head(3))
    assert evaluation.source_count == 1
    assert [result.method for result in evaluation.results] == ["default", "default + known"]


def test_json_keys_are_the_released_ones(aligner):
    evaluation = evaluate_alignment(aligner, GOLD).to_dict()
    (result,) = evaluation["results"]
    assert " ".join(evaluation) == "source target sources pairs known_sources skipped_pairs results"
    assert " ".join(result) == (
        "method mrr hits threshold coverage precision recall relation_accuracy commonest_relation sure_share "
        "sure_precision share_at_90 no_match_share calibration error_kinds mistakes"
    )
    assert list(result["hits"]) == [1, 5, 10]
    assert " ".join(result["mrr"]) == "value low high"
    assert " ".join(result["calibration"]) == "error chance_error bins"
    assert " ".join(result["calibration"]["bins"][0]) == "low high rows confidence accuracy"
    assert " ".join(result["mistakes"][0]) == "source proposed right differs_in confidence"


def test_reviewed_table_serves_as_gold(aligner, add_verdicts):
    reviewed_table = add_verdicts(
        aligner.propose(), {("F1", "1.1"): "yes", ("F3", "1.10"): "no", ("T3", "3.1"): "no match"}
    )
    assert evaluate_alignment(aligner, reviewed_table).results[0].mrr.value == 0.5


def test_the_split_takes_a_fifth_of_each_top_group():
    codes = ["a", "b", *(f"a{index}" for index in range(40)), *(f"b{index}" for index in range(10))]
    nodes = pl.DataFrame({"code": codes, "title": codes}).with_columns(
        level=pl.col("code").str.contains(r"\d").cast(str)
    )
    nodes = nodes.with_columns(parent=pl.when(level="true").then(pl.col("code").str.head(1)))
    concepts = Concepts.load(
        Taxonomy.build(name="t", release="1", language="en", levels=["false", "true"], nodes=nodes)
    )
    assert np.bincount(concepts.groups[0, select_test_sources(concepts, np.arange(50))]).tolist() == [8, 2]


@pytest.mark.parametrize(
    ("wrong_title", "expected_kind"),
    [
        ("Dental Assistants", "function"),
        ("Sound Technicians, All Other", "domain"),
        ("Sailors", "both"),
        ("Dental Laboratory Technicians", "neither"),
    ],
)
def test_errors_are_classified_by_head_noun_and_other_words(wrong_title, expected_kind):
    classifier = ErrorClassifier(
        build_flat_concepts(["dental technician"]), build_flat_concepts(["Denture Makers", wrong_title])
    )
    assert classifier.classify_error(0, 1, [0]) == expected_kind


def test_a_threshold_cannot_split_equal_confidences():
    assert find_max_coverage(np.array([0.9, 0.8, 0.8]), np.array([True, True, False])) == (1 / 3, 0.9)


def test_the_command_prints_json_and_writes_a_page(run_align, taxonomy_paths, tmp_path):
    taxonomy_paths[0].write_text(taxonomy_paths[0].read_text().replace("lorry driver", "lorry <b> driver"))
    GOLD.write_csv(tmp_path / "gold.csv")
    result = run_align(
        "--gold",
        tmp_path / "gold.csv",
        "--method",
        "default",
        "--method",
        "sbert",
        "--json",
        "--report",
        tmp_path / "r.html",
    )
    assert [method["mrr"]["value"] for method in json.loads(result.stdout)["results"]] == [0.875, 0.875]
    assert "lorry &lt;b&gt; driver" in (tmp_path / "r.html").read_text(encoding="utf-8")
