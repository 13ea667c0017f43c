import io

import polars as pl
import pyreadstat
import pytest

from metier import Coder, evaluate
from metier.coding.inputs import JobColumns
from metier.errors import MetierError
from metier.tables import ValueLabels, read_table

JOBS = {1: "Registered nurse", 2: "Teacher", -9: "Skipped by the interviewer"}
LABELS = {"job": JOBS, "industry": {1: "Hospital", 2: "High school"}, "split": {1: "train", 2: "test"}}


def write_survey(path, codes):
    frame = pl.DataFrame({"job": [1, 2, -9], "industry": [1, 2, 1], "split": [2, 2, 1], "code": [1, 2, 1]})
    write = pyreadstat.write_sav if path.suffix == ".sav" else pyreadstat.write_dta
    missing = {"missing_ranges": {"job": [-9]}} if path.suffix == ".sav" else {}
    write(frame, str(path), variable_value_labels=LABELS | {"code": codes}, **missing)
    return path


def test_labelled_values_are_coded_by_their_labels_and_written_as_values(run_metier, tmp_path):
    source = write_survey(tmp_path / "wave.sav", {1: "Yes"})
    assert run_metier("code", source, "--title", "job", "-o", tmp_path / "out.sav").returncode == 0
    coded = read_table(tmp_path / "out.sav")
    assert coded["occupation_code"].to_list() == ["29-1141", "25-2031", None]
    assert coded["occupation_status"][2] == "empty"
    assert coded["job"].to_list() == [1, 2, -9]


def test_encoded_labels_and_splits_are_evaluated(tmp_path):
    source = write_survey(tmp_path / "wave.dta", {1: "29-1141", 2: "25-2031 Secondary teachers"})
    assert evaluate(source, title="job", split="test").accuracy.value == 1


def test_encoded_codes_are_converted_by_their_labels(run_metier, tmp_path):
    source = write_survey(tmp_path / "wave.dta", {1: "2", 2: "7"})
    (tmp_path / "links.csv").write_text("source,target\n1,A\n2,B\n7,C\n")
    result = run_metier("convert", source, "--crosswalk", tmp_path / "links.csv")
    converted = pl.read_csv(io.StringIO(result.stdout))
    assert converted.select("code", "converted_code").rows() == [(1, "B"), (2, "C"), (1, "B")]


@pytest.mark.parametrize("label", ["Bakers", "7512 Bakers", "7512. Bakers", "3D printers"])
def test_a_label_that_names_its_code_leaves_the_code(label):
    assert ValueLabels({"isco": {"7512": label}}).extract_codes(pl.Series("isco", [7512])).to_list() == [7512]


@pytest.mark.parametrize("heading", ["Beruf", "PROFESSIONE", "Intitulé du poste"])
def test_a_heading_in_another_language_is_not_coded_as_a_job(run_metier, heading):
    result = run_metier("code", "-", stdin=f"{heading}\nbarista\n")
    assert pl.read_csv(io.StringIO(result.stdout))[heading].to_list() == ["barista"]


def test_a_column_of_numbers_gets_advice(run_metier):
    assert "metier convert" in run_metier("code", "-", stdin="id,title\n1,2512\n2,7512\n").stderr


def test_a_coded_table_is_coded_again_from_its_own_text():
    coder = Coder.load()
    twice = coder.code(coder.code(pl.DataFrame({"q12": ["baker", "bus driver"]})))
    assert twice["occupation_code"].to_list() == twice["occupation_code_input"].to_list()


def test_an_industrys_number_changes_nothing():
    coder = Coder.load()
    assert coder.code("teacher", context="6111") == coder.code("teacher")


def test_earlier_answer_columns_are_renamed():
    coder = Coder.load()
    once = coder.code(pl.DataFrame({"title": ["baker"], "occupation_code_by_hand": ["1"]}), top=2)
    thrice = coder.code(coder.code(once))
    assert "occupation_code_2" not in thrice.columns
    assert thrice["occupation_code_2_input"].equals(once["occupation_code_2"])
    assert {"occupation_code_by_hand", "occupation_code_input", "occupation_code_input2"} < set(
        thrice.columns
    )


def test_a_typed_title_takes_a_typed_context(run_metier):
    assert "25-2031" in run_metier("code", "--text", "teacher", "--context", "high school").stdout


def test_descriptions_beside_another_text_column_get_advice(run_metier):
    text = "company,description\nAcme Ltd,We bake bread every morning\n"
    assert '--title ""' in run_metier("code", "-", stdin=text).stderr
    assert "51-3011" in run_metier("code", "-", "--title", "", stdin=text).stdout


@pytest.mark.parametrize(
    "heading",
    [
        "Job Titles",
        "jobs",
        "Q4. What is your main occupation? (optional)",
        "current_job_title",
        "employeeRole",
    ],
)
def test_the_job_column_is_found_by_its_heading(heading):
    columns = {"Job location": ["Leeds"], "Father's occupation": ["Miner"], heading: ["Cook"]}
    assert JobColumns.find(pl.DataFrame(columns)).title == heading


@pytest.mark.parametrize("cells", [["Mrs", "Prof. Dr.", None], [None, None, ""]])
@pytest.mark.parametrize("heading", ["Occupation", "Job Title"])
def test_a_title_column_without_jobs_is_skipped(cells, heading):
    assert JobColumns.find(pl.DataFrame({"Title": cells, heading: ["Cook"] * 3})).title == heading


@pytest.mark.parametrize(
    ("columns", "candidates"),
    [
        ({"Title": ["Ms"], "Surname": ["Baker"]}, "Surname"),
        ({"Your job": ["Cook"], "Main occupation": ["Chef"]}, "Your job, Main occupation"),
    ],
)
def test_an_uncertain_job_column_is_an_error_with_the_candidates(columns, candidates):
    with pytest.raises(MetierError, match=f"{candidates}.\nChoose one with"):
        JobColumns.find(pl.DataFrame(columns))


@pytest.mark.parametrize(
    ("columns", "header_rows"),
    [
        (["EndDate", "Q1"], [["End Date", "Your job"], ['{"ImportId":"endDate"}', '{"ImportId":"QID1"}']]),
        (["EndDate", "IPAddress", "Q1"], [["End Date", "IP Address", "Your job"]]),
        (["Respondent ID", "Your job"], [[None, "Open-Ended Response"]]),
        (["Duration", "Q1"], [["Seconds", "Which title best describes your role?"]]),
        (["Duration", "Q1"], []),
    ],
)
def test_extra_header_rows_of_a_survey_export_have_no_job(columns, header_rows):
    rows = [*header_rows, ["1"] * (len(columns) - 1) + ["Cook?"], ["2"] * (len(columns) - 1) + ["Nurse"]]
    jobs = JobColumns(columns[-1], None, None).extract_jobs(pl.DataFrame(rows, schema=columns, orient="row"))
    assert jobs.titles == [""] * len(header_rows) + ["Cook?", "Nurse"]


def test_the_job_column_of_a_survey_export_is_found_by_its_question(run_metier):
    text = "StartDate,EndDate,Q1,Q2\nStart Date,End Date,Town,Occupation\n2024-05-01,2024-05-02,Bath,Baker\n"
    coded = pl.read_csv(io.StringIO(run_metier("code", "-", stdin=text).stdout))
    assert coded["occupation_code"].to_list() == [None, "51-3011"]
