import polars as pl
import pytest

from metier import Coder, MetierError, add_occupation
from metier.coding.embeddings import with_scorer

ANSWER_COLUMNS = ("occupation_code", "occupation_status")


def build_coded_table(*rows):
    names = ("code", "status", "model", "decided_at")
    schema = dict.fromkeys(["title", *(f"occupation_{name}" for name in names)], pl.String)
    return pl.DataFrame(rows, schema, orient="row").with_columns(occupation_confidence=1.0)


def test_coding_again_keeps_decisions_and_recodes_other_rows(built_in_coder):
    table = build_coded_table(
        ("baker", "35-2014", "override", "soc 2018 static-0", None),
        ("baker", "35-2014", "coded", "soc 2018 static-0", None),
        ("baker", None, "not_working", "soc 2018 static-0", "2026-01-05"),
        ("baker", None, "no_match", "soc 2018 static-0", None),
    )
    assert built_in_coder.code(table).select(ANSWER_COLUMNS).rows() == [
        ("35-2014", "override"),
        ("51-3011", "coded"),
        (None, "not_working"),
        ("51-3011", "coded"),
    ]


def test_kept_decision_follows_the_requested_level(built_in_coder):
    table = build_coded_table(("baker", "35-2014", "override", None, None))
    coded = built_in_coder.code(table, level="minor", all_levels=True, top=2)
    columns = ("occupation_code", "occupation_code_major", "occupation_code_2", "occupation_confidence")
    assert coded.select(columns).row(0) == ("35-2000", "35-0000", None, 1)


def test_new_overrides_replace_an_old_override_but_not_a_review():
    table = build_coded_table(
        ("baker", "35-2014", "override", None, None), ("baker", "35-2014", "override", None, "2026-01-05")
    )
    coded = Coder.load(overrides={"baker": "35-1011"}).code(table)
    assert coded["occupation_code"].to_list() == ["35-1011", "35-2014"]


def test_decision_in_another_taxonomy_stays_in_the_input_columns(built_in_coder):
    coded = built_in_coder.code(build_coded_table(("baker", "7512", "override", "isco 08 matcher-0", None)))
    assert coded.select("occupation_code", "occupation_code_input").row(0) == ("51-3011", "7512")


def test_decision_with_an_unknown_code_is_an_error(built_in_coder):
    with pytest.raises(MetierError, match='"35-9999"'):
        built_in_coder.code(build_coded_table(("baker", "35-9999", "override", "soc 2018 static-0", None)))


def test_probabilities_follow_overrides():
    coder = Coder.load(overrides={"baker": "29-1141"})
    (confidences,) = coder.probabilities(["Baker"], [["29-1141", "29-0000", "51-3011"]])
    assert confidences.tolist() == [1, 1, 0]


def test_adding_an_occupation_keeps_overrides():
    coder = Coder.load(overrides={"sandwich wizard": "35-3023"})
    extended = add_occupation(coder, "15-1299.99", "prompt engineer", parent="15-1299")
    assert extended.code("sandwich wizard").code == "35-3023"


def test_replacing_the_scorer_keeps_overrides():
    coder = Coder.load(overrides={"sandwich wizard": "35-3023"})
    answer = with_scorer(coder, coder.scorer, {}).code("sandwich wizard")
    assert (answer.code, answer.status) == ("35-3023", "override")
