import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import accuracy_score, f1_score

from metier import MetierError, evaluate
from metier.datasets import ExclusionCounts

A1_FIRST = "job 60 25 10 5"


def build_table(*labels, title=A1_FIRST, **columns):
    return pl.DataFrame({"title": title, "code": list(labels), **columns})


def test_metrics_match_the_output_of_code(coder, overconfident_rows):
    table = pl.concat(
        [overconfident_rows, build_table("A1", "A1", "B1", title=["", "retired", "unreadable"])]
    )
    evaluation = evaluate(table, coder, min_confidence=0.7)
    coded = coder.code(table, top=3).with_columns(pl.col("occupation_code").fill_null(""))
    assert evaluation.accuracy.value == pytest.approx(accuracy_score(coded["code"], coded["occupation_code"]))
    assert evaluation.macro_f1.value == pytest.approx(
        f1_score(coded["code"], coded["occupation_code"], labels=["A1", "A2", "B1", "B2"], average="macro")
    )
    is_in_top_3 = pl.any_horizontal(pl.col("^occupation_code.*$").eq_missing(pl.col("code")))
    assert evaluation.top_k[3].value == pytest.approx(coded.select(is_in_top_3.mean()).item())
    groups = coder.code(table, level="group")["occupation_code"].eq_missing(table["code"].str.head(1))
    assert evaluation.levels["group"].value == pytest.approx(groups.mean())
    accepted = coder.code(table, min_confidence=0.7).filter(occupation_status="coded")
    assert evaluation.accepted.rows == accepted.height
    assert evaluation.accepted.accuracy.value == pytest.approx(
        (accepted["code"] == accepted["occupation_code"]).mean()
    )
    assert evaluation.statuses == dict(coded["occupation_status"].value_counts().iter_rows())
    assert evaluation.no_code == 3


@pytest.mark.parametrize(
    ("label", "group", "leaf", "mrr"),
    [
        ("A1", 1, 1, 1),
        ("urn:trade:A1", 1, 1, 1),
        ("A2", 1, 0, 1 / 2),
        ("B2 | A1", 1, 1, 1),
        ("B2|B1", 0, 0, 1 / 3),
        ("A", 1, 1, 1),
        ("B", 0, 0, 1 / 3),
        ("None", 0, 0, 0),
    ],
)
def test_each_kind_of_label_is_scored(coder, label, group, leaf, mrr):
    evaluation = evaluate(build_table("A1", label), coder)
    estimates = [evaluation.levels["group"], evaluation.accuracy, evaluation.mrr]
    assert [2 * estimate.value - 1 for estimate in estimates] == pytest.approx([group, leaf, mrr])


def test_labels_may_be_lists(coder):
    assert evaluate(build_table(["B1", "A1"], ["B1"], []), coder).accuracy.value == 0.5


def test_no_code_is_right_where_the_label_is_none(coder):
    evaluation = evaluate(build_table("none", "A1", title="retired"), coder)
    assert evaluation.accuracy.value == 0.5
    assert evaluation.calibration is None
    assert evaluation.target is None
    assert "calibration error is undefined" in str(evaluation)


def test_broader_labels_are_excluded_from_calibration(coder):
    evaluation = evaluate(build_table("A2", "A", "A", "A"), coder)
    assert evaluation.accuracy.value == 0.75
    assert evaluation.broader_labels == 3
    assert evaluation.accepted.accuracy.value == 0
    assert evaluation.macro_f1.value == 0
    assert evaluation.calibration.error.value == pytest.approx(0.6)


def test_labels_that_are_all_broader_set_the_level(coder):
    evaluation = evaluate(build_table("B", title="job 40 0 30 30"), coder)
    assert evaluation.level == "group"
    assert evaluation.accuracy.value == 1
    assert list(evaluation.levels) == ["group"]


def test_a_deeper_label_is_rolled_up(coder):
    assert evaluate(build_table("A2"), coder, level="group").accuracy.value == 1


def test_overrides_count_as_answers(create_coder):
    evaluation = evaluate(build_table("B2", "A1", title="fixer"), create_coder({"fixer": "B2"}))
    assert evaluation.accuracy.value == 0.5
    assert evaluation.mrr.value == 0.5
    assert evaluation.statuses == {"override": 2}


def test_weights_act_as_repeated_rows_with_a_smaller_effective_size(coder, overconfident_rows):
    table = overconfident_rows.head(200).with_columns(w=np.arange(200) % 4)
    weighted = evaluate(table, coder, weight="w")
    repeated = evaluate(table[np.repeat(np.arange(200), table["w"])], coder)
    for name in ("accuracy", "mrr", "macro_precision", "macro_recall"):
        assert getattr(weighted, name).value == pytest.approx(getattr(repeated, name).value)
    assert weighted.calibration.error.value == pytest.approx(repeated.calibration.error.value)
    assert weighted.groups[0].share_accepted.value == pytest.approx(repeated.groups[0].share_accepted.value)
    assert weighted.effective_rows == pytest.approx(300**2 / 700)
    assert weighted.left_out.zero_weight == 50
    assert weighted.accuracy.low < repeated.accuracy.low


@pytest.mark.parametrize(
    "weights",
    [["1500.5", "500"], ["1500,5", "500"], ["1,500.5", "500"], ["1.500,5", "500"], ["1 500,5", "500"]],
)
def test_weights_are_read_as_spreadsheets_write_them(coder, weights):
    assert evaluate(build_table("A1", "A2", w=weights), coder, weight="w").accuracy.value == pytest.approx(
        1500.5 / 2000.5
    )


@pytest.mark.parametrize("weight", ["-1", "", "heavy", "inf", "1,500"])
def test_a_bad_or_ambiguous_weight_names_its_row(coder, weight):
    with pytest.raises(MetierError, match=rf'(?=.*"{weight}")(?=.*"w").*row 2\b'):
        evaluate(build_table("A1", "A2", w=["1", weight]), coder, weight="w")


def test_unknown_labels_name_their_rows_or_are_dropped_and_counted(coder, tmp_path):
    path = tmp_path / "rows.csv"
    build_table("Z9", "A1", None, "Z9", split=["train", "test", "test", " Test"]).write_csv(path)
    with pytest.raises(MetierError, match=r'(?s)"Z9" is not a known code \(row 5\).*`drop_unknown`'):
        evaluate(path, coder, split="test")
    evaluation = evaluate(path, coder, split="test", drop_unknown=True)
    assert evaluation.rows == 1
    assert evaluation.left_out == ExclusionCounts(other_split=1, unlabelled=1, unknown_label=1, zero_weight=0)


def test_using_every_split_gives_a_note(coder):
    table = build_table("A1", "A2", split=["train", "test"])
    assert "every split" in str(evaluate(table, coder))
    assert "every split" not in str(evaluate(table, coder, split="train,test"))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (build_table("A1"), {"split": "test"}, 'column named "split"'),
        (build_table("A1", split="train"), {"split": "test"}, 'no split "test". It has: train'),
        (build_table("A1").drop("code"), {}, "`label`"),
        (build_table("A1", id=7).drop("title"), {}, "title"),
        (build_table("", None), {}, "no rows to use"),
        (build_table("A1").clear(), {}, "no rows to use"),
        (build_table("A1"), {"target_accuracy": 90}, "between 0 and 1"),
        (build_table("A1"), {"weight": "w"}, "`weight`"),
    ],
)
def test_bad_requests_are_refused(coder, table, options, message):
    with pytest.raises(MetierError, match=message):
        evaluate(table, coder, **options)


def test_errors_are_counted_and_shown(coder):
    titles = [A1_FIRST, A1_FIRST, "job 90 5 3 2", "retired", A1_FIRST]
    evaluation = evaluate(build_table("B1", "B1", "A2", "A2", "A1", title=titles), coder)
    assert [(record.label, record.answer, record.rows) for record in evaluation.confusions][:2] == [
        ("B1", "A1", 2),
        ("A2", None, 1),
    ]
    assert [(record.row, record.confidence) for record in evaluation.mistakes] == [
        (3, 0.9),
        (1, 0.6),
        (4, None),
    ]
    assert [(record.code, record.rows, record.accuracy.value) for record in evaluation.groups] == [
        ("A", 3, 1 / 3),
        ("B", 2, 0),
    ]


def test_the_summary_gives_a_threshold_only_for_a_reachable_target(coder, overconfident_rows):
    evaluation = evaluate(overconfident_rows, coder, target_accuracy=0.7)
    assert evaluation.target.accuracy.low >= 0.7
    assert f"--min-confidence {evaluation.target.threshold:g}" in str(evaluation)
    assert "No threshold" in str(evaluate(overconfident_rows, coder, target_accuracy=0.99))


def test_the_json_keys_are_stable(coder):
    result = evaluate(build_table("A1", "B1"), coder).to_dict()
    objects = [
        result,
        result["left_out"],
        result["accuracy"],
        result["calibration"],
        result["calibration"]["bins"][0],
        result["accepted"],
        result["groups"][0],
        result["confusions"][0],
        result["mistakes"][0],
    ]
    assert [" ".join(keys) for keys in objects] == [
        "format model level rows effective_rows columns left_out broader_labels no_code statuses accuracy "
        "levels top_k mrr macro_precision macro_recall macro_f1 calibration accepted target_accuracy target "
        "curve groups confusions mistakes notes baseline",
        "other_split unlabelled unknown_label zero_weight",
        "value low high",
        "error chance_error bins",
        "low high rows confidence accuracy",
        "threshold rows share accuracy",
        "code title rows accuracy share_accepted accepted_accuracy",
        "label label_title answer answer_title rows share",
        "row text label label_title answer answer_title confidence",
    ]


def test_every_kind_of_table_and_size_of_batch_gives_the_same_metrics(coder, overconfident_rows, monkeypatch):
    expected = evaluate(overconfident_rows, coder).to_dict()
    assert json.loads(json.dumps(expected, allow_nan=False)) == expected
    monkeypatch.setattr("metier.tables.table.BATCH_ROWS", 700)
    for table in (overconfident_rows.to_pandas(), overconfident_rows.to_arrow(), overconfident_rows.lazy()):
        assert evaluate(table, coder).to_dict() == expected
