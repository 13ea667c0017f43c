import json

import polars as pl
import pytest

from metier import impute

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COLUMNS = ["general_id", "idesco_level_4", "cp2021_id_level_4", "idsector"]


def assert_matches_r(actual, expected, name):
    actual = {row[0]: row[1:] for row in actual.iter_rows()}
    assert len(actual) == len(expected), name
    for id, code, confidence, method in expected:
        assert actual[id] == (code, pytest.approx(float(confidence), abs=1e-12, rel=0), method), (name, id)
        assert actual[id][1] <= 1


@pytest.mark.parametrize("case_index", range(7))
def test_every_golden_row_is_as_in_r(data_directory, case_index):
    directory = data_directory / "imputation" / "golden"
    case = json.loads((directory / "cases.json").read_text())[case_index]
    actual = impute(
        directory / case["postings"], directory / case["skills"], calibrate=False, **case["options"]
    )
    assert_matches_r(
        actual, pl.read_csv(directory / case["expected"], infer_schema=False).rows(), case["expected"]
    )


def test_edge_cases_are_as_in_r_but_for_the_empty_group(data_directory):
    for case in json.loads((data_directory / "imputation" / "golden" / "edge_cases.json").read_text()):
        schema = dict.fromkeys(COLUMNS[: len(case["postings"][0])], pl.String)
        postings = pl.DataFrame(case["postings"], schema, orient="row")
        skills = pl.DataFrame(case["skills"], {"GENERAL_ID": str, "ESCOSKILL_LEVEL_3": str}, orient="row")
        if case["name"] == "empty_esco_is_a_group_missing_is_not":
            case["expected"] = [[row[0], None, 0, "no_match"] for row in case["expected"]]
        actual = impute(postings, skills, **case["options"])
        assert_matches_r(actual.drop("probability"), case["expected"], case["name"])
        assert actual["general_id"].to_list() == [row[0] for row in case["postings"] if not row[2]]
