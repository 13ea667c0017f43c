import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from metier import MetierError, align
from metier.alignment.concepts import LabelledPairs
from metier.alignment.feedback import rerank_with_feedback
from metier.tables import read_table


def get_verdicts(table):
    rows = table.drop_nulls("verdict")["source_code", "target_code", "verdict"].rows()
    return {(source, target): verdict for source, target, verdict in rows}


def build_review(*rows):
    return pl.DataFrame(rows, ["source_code", "target_code", "verdict"], orient="row")


def test_verdicts_survive_any_number_of_reruns(aligner, add_verdicts):
    expected = {
        ("F1", "1.1"): "No",
        ("F2", "3.1"): "Broader",
        ("T1", "2.1"): "yes",
        ("T2", "2.2"): "no match",
    }
    table = add_verdicts(aligner.propose(top=1), expected)
    for _ in range(3):
        table = aligner.propose(table, top=1)
        assert get_verdicts(table) == expected
    ranked = dict(table.filter(rank=1)["source_code", "target_code"].rows())
    assert ranked["F2"] == "3.1"
    assert ranked["F1"] != "1.1"


def test_unreviewed_proposals_are_not_known_pairs(aligner):
    table = aligner.propose()
    assert aligner.propose(table).equals(table)
    assert aligner.propose(table.drop("verdict", "note")).equals(table)


def test_yes_keeps_the_relation_that_the_reviewer_saw(aligner):
    table = aligner.propose(build_review(("T1", "2.1", "yes")).with_columns(relation=pl.lit("narrower")))
    assert table.drop_nulls("verdict")["relation"].to_list() == ["narrower"]


def test_notes_and_the_reviewers_own_columns_are_kept(aligner):
    rows = build_review(("F1", "3.1", None), ("T1", "2.1", "yes")).with_columns(
        Note=pl.lit("ask"), by=pl.lit("desk 2")
    )
    table = aligner.propose(aligner.propose(rows, top=1), top=1).drop_nulls("note")
    assert table["target_code", "note", "by"].rows() == [("3.1", "ask", "desk 2"), ("2.1", "ask", "desk 2")]


def test_a_verdict_on_a_withdrawn_code_is_kept(aligner):
    table = aligner.propose(build_review(("T1", "2.1", "yes"), ("T2", "9.9", "close")))
    assert table.filter(status="not_aligned")["target_code", "verdict"].rows() == [("9.9", "close")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("T1", "2.1", "maybe")], r'row 1 \("maybe"\)'),
        ([("T1", "2.1", "yes"), ("T1", "2.1", "no")], "disagree"),
        ([("T1", "2.1", "exact"), ("T1", "2.1", "close")], "disagree"),
        ([("T1", None, "exact"), ("T2", "2.2", "no")], "no target_code"),
        ([("X1", "2.1", "yes")], "does not fit"),
    ],
)
def test_invalid_or_conflicting_verdicts_are_rejected(aligner, rows, message):
    with pytest.raises(MetierError, match=message):
        aligner.propose(build_review(*rows))


def test_a_plain_crosswalk_is_known_in_either_direction(aligner):
    backwards = pl.DataFrame({"from": ["1.1", "2.1"], "to": ["F1", "T1"], "relation": ["narrowMatch", None]})
    assert get_verdicts(aligner.propose(backwards)) == {("F1", "1.1"): "broader", ("T1", "2.1"): "yes"}


def test_result_has_the_table_type_of_known(taxonomy_paths):
    known = pd.DataFrame({"source_code": ["T1"], "target_code": ["2.1"], "verdict": ["yes"]})
    assert isinstance(align(*taxonomy_paths, known=known), pd.DataFrame)


def test_feedback_changes_the_scores_of_similar_sources_only(aligner):
    similarity = aligner.base_ranking.similarity
    weights = aligner.base_ranking.config.feedback_weights
    no_pairs = np.zeros((0, 2), int)
    bread_to_cook = LabelledPairs(np.array([[0, 1]]), [None], no_pairs, no_pairs[:, 0])
    change = rerank_with_feedback(similarity, aligner.source, bread_to_cook, weights) - similarity.scores
    assert change[1].argmax() == 1
    assert change[1, 1] > change[3, 1]
    assert np.abs(change[0]).max() < 0.01


def test_rerun_preserves_verdicts_in_a_workbook(run_align, tmp_path):
    path = tmp_path / "review.xlsx"
    run_align("-o", path, "--top", 1)
    workbook = openpyxl.load_workbook(path)
    workbook.active["I2"], workbook.active["I4"] = "no", " Exact "
    workbook.save(path)
    for extra_arguments in ([], ["--known", path]):
        assert "Verdicts kept: 2" in run_align("-o", path, *extra_arguments).stderr
        assert get_verdicts(read_table(path)) == {("F1", "1.1"): "no", ("F3", "1.10"): "Exact"}


def test_output_with_unreadable_verdicts_is_not_overwritten(run_align, tmp_path):
    path = tmp_path / "review.csv"
    for text in ("source_code,target_code,verdict\nT1,2.1,perhaps\n", "from,to,My verdict\nT1,2.1,yes\n"):
        path.write_text(text)
        with pytest.raises(MetierError):
            run_align("-o", path)
        assert path.read_text() == text


def test_inputs_are_never_overwritten(run_align, taxonomy_paths, tmp_path):
    crosswalk_path = tmp_path / "links.csv"
    crosswalk_path.write_text("from,to\nT1,2.1\n")
    for arguments in (
        ["-o", taxonomy_paths[0]],
        ["-o", crosswalk_path, "--known", crosswalk_path],
        ["--unmatched", crosswalk_path, "--known", crosswalk_path],
    ):
        with pytest.raises(MetierError, match="also an input"):
            run_align(*arguments)
