import numpy as np
import polars as pl
import pytest

from metier import MetierError, calibrate, evaluate
from metier.datasets import ColumnSpec, open_source
from metier.evaluation.audit import sample_accepted_rows


def sample_rows(table, coder, **options):
    with open_source(table, ColumnSpec()) as source:
        return sample_accepted_rows(source, coder, **{"size": 200} | options)


def test_the_sample_holds_accepted_rows_from_all_over_the_file(coder, overconfident_rows, monkeypatch):
    single_batch = sample_rows(overconfident_rows.drop("code"), coder, min_confidence=0.8)
    monkeypatch.setattr("metier.tables.table.BATCH_ROWS", 100)
    sample, accepted, _ = sample_rows(overconfident_rows.drop("code"), coder, min_confidence=0.8)
    assert sample.equals(single_batch.table)
    assert accepted == (coder.code(overconfident_rows)["occupation_confidence"] >= 0.8).sum()
    assert sample["occupation_confidence"].min() >= 0.8
    assert sample["checked_code"].null_count() == 200
    assert sample["source_row"].n_unique() == 200
    assert sample["title"].equals(overconfident_rows["title"][sample["source_row"] - 1])
    assert np.bincount((sample["source_row"] - 1) // 1000).min() > 45
    assert not sample.equals(
        sample_rows(overconfident_rows.drop("code"), coder, min_confidence=0.8, seed=1).table
    )


def test_a_coded_table_is_sampled_without_coding_again(coder, overconfident_rows):
    assert sample_rows(coder.code(overconfident_rows), None).table.equals(
        sample_rows(overconfident_rows, coder).table
    )


def test_without_accepted_rows_there_is_no_sample(coder):
    with pytest.raises(MetierError, match="no accepted rows"):
        sample_rows(pl.DataFrame({"title": ["retired", "job 25 25 25 25"]}), coder)


def test_the_filled_in_sample_can_be_evaluated_and_calibrated_on(coder, overconfident_rows):
    sample = sample_rows(overconfident_rows.rename({"title": "answer"}), coder).table
    filled = sample.with_columns(checked_code="code", code=pl.lit("B2"))
    evaluation = evaluate(filled, coder)
    assert evaluation.accuracy.value == (filled["checked_code"] == filled["occupation_code"]).mean()
    assert "Another model" not in str(evaluation)
    assert "Another model" in str(evaluate(filled, calibrate(filled, coder)))
