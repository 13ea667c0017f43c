import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from metier import Coder, MetierError, Taxonomy, evaluate
from metier.evaluation.comparison import estimate_paired_difference

# The baseline answers A1 for all four titles.
TITLES = ["job 9 1 1 1", "job 8 1 1 1", "job 7 1 1 1", "job 6 1 1 1"]
ROWS = pl.DataFrame({"title": TITLES, "code": ["A2", "A1", "B1", "A1"], "weight": [5, 1, 1, 1]})


@pytest.fixture(scope="module")
def changed_coder(create_coder):
    return create_coder(dict.fromkeys(TITLES[:3], "A2"))


def test_changed_rows_have_their_outcomes(coder, changed_coder):
    changes = evaluate(ROWS, changed_coder, baseline=coder).to_dict()["baseline"]["changes"]
    assert [change["outcome"] for change in changes] == ["improved", "regressed", "neutral"]
    assert changes[0] == {
        "row": 1,
        "text": TITLES[0],
        "label": "A2",
        "baseline_answer": "A1",
        "answer": "A2",
        "outcome": "improved",
    }


def test_json_keys_are_stable(coder):
    comparison = evaluate(ROWS, coder, baseline=coder).to_dict()["baseline"]
    assert list(comparison) == ["model", "accuracy", "difference", "improved", "regressed", "changes"]


@pytest.mark.parametrize("options", [{}, {"weight": "weight"}, {"level": "group"}])
def test_difference_equals_that_of_separate_evaluations(coder, changed_coder, options):
    result = evaluate(ROWS, changed_coder, baseline=coder, **options)
    baseline_accuracy = evaluate(ROWS, coder, **options).accuracy
    assert result.baseline.accuracy == baseline_accuracy
    assert result.baseline.difference.value == pytest.approx(result.accuracy.value - baseline_accuracy.value)


def test_model_does_not_differ_from_itself(coder):
    result = evaluate(ROWS, coder, baseline=coder)
    assert result.baseline.changes == []
    assert "no significant difference" in " ".join(str(result).split())


def test_decisions_in_the_table_do_not_replace_baseline_answers(coder):
    rows = ROWS.with_columns(occupation_code="code", occupation_status=pl.lit("override"))
    assert evaluate(rows, coder, baseline=coder).baseline.changes == []


def test_baseline_with_other_levels_is_compared_by_code(coder):
    nodes = coder.taxonomy.nodes.filter(level="leaf").with_columns(parent=pl.lit(None, pl.String))
    flat = Taxonomy.build(name="flat", release="1", language="en", levels=["leaf"], nodes=nodes)
    model = replace(coder.model, taxonomy=flat, calibration=replace(coder.model.calibration, ceilings=(1.0,)))
    assert evaluate(ROWS, coder, baseline=Coder(model, coder.scorer)).baseline.changes == []


def test_baseline_of_another_taxonomy_is_rejected(coder):
    with pytest.raises(MetierError, match="must have the same codes"):
        evaluate(ROWS, coder, baseline="soc")


def test_paired_interval_has_its_nominal_coverage():
    # The cells are: both correct, improved, regressed, both wrong.
    samples = np.random.default_rng(0).choice(4, size=(1000, 100), p=[0.6, 0.08, 0.03, 0.29])
    estimates = [
        estimate_paired_difference(cells < 2, cells % 2 == 0, np.ones(100), 100) for cells in samples
    ]
    assert 0.93 < np.mean([estimate.low <= 0.05 <= estimate.high for estimate in estimates]) < 0.98


def test_command_compares_with_a_built_in_model(run_metier, labelled_file, tmp_path):
    overrides, report = tmp_path / "overrides.csv", tmp_path / "report.html"
    overrides.write_text("title,code\ndental hygienist,23-1011\n")
    options = ["--overrides", overrides, "--baseline", "soc", "--json", "--report", report]
    (change,) = json.loads(run_metier("evaluate", labelled_file, *options).stdout)["baseline"]["changes"]
    assert (change["row"], change["outcome"]) == (6, "improved")
    assert "Against the baseline" in report.read_text("utf-8")
