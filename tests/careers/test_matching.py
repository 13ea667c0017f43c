import io
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from metier import MetierError
from metier.careers.formatting import format_moves
from metier.careers.resume_parser import parse_resume
from metier.cli.careers import careers as careers_command

WELDER = """{name}
Tulsa, OK | 918-555-0100 | {user}@example.com
{fields}
SUMMARY
{given} is a {age}-year-old {gender} welder, and {pronoun} trains apprentices.

WORK HISTORY
Miller Fabrication, Tulsa, OK
Welder II, 06/2019 - present
- MIG and TIG welding of structural steel
- Read blueprints and weld symbols
{name}, page 2
Line Cook | Corner Diner | 2016 - 2019
- Worked the grill
{server}, Corner Diner, 2015 - 2016

EDUCATION
High School Diploma, Central High School, {graduation}

HOBBIES
Guitar, photography
"""
FIELDS = "Gender: {gender}\nAge: {age}\nDate of birth: March 3, {graduation}\nPronouns: {pronoun}/them"
NURSING_SKILLS = "CPR, patient care, vital signs, phlebotomy"
HISTORIES = pl.DataFrame(
    [
        ("b", "Cashier", None, None),
        ("a", "Line cook", "Worked the grill", "knife skills"),
        ("b", "Bank teller", "Handled deposits and withdrawals", "cash handling"),
    ],
    ["person", "title", "description", "skills"],
    orient="row",
)


def build_resume(name="Alex Kim", gender="male", age=30, fields=""):
    is_female = gender == "female"
    values = {"gender": gender, "age": age, "pronoun": "she" if is_female else "he", "graduation": 2044 - age}
    return WELDER.format(
        name=name,
        given=name.removeprefix("Mrs. ").split()[0].title(),
        user=name.split()[-1].lower(),
        server="Waitress" if is_female else "Waiter",
        fields=fields.format(**values),
        **values,
    )


@pytest.fixture(scope="module")
def welder_matches(soc_careers):
    return soc_careers.match(build_resume())


@pytest.fixture
def parse(soc_careers):
    return lambda text: parse_resume(text, "1", soc_careers._lexicon)


def test_a_resume_fits_its_latest_job_best(welder_matches):
    best = welder_matches.row(0, named=True)
    assert best["target_code"] == best["source_code"] == "51-4121.00"
    assert "TIG" in best["matched_skills"]
    assert best["target_median_wage"] > 0
    assert best["target_preparation"]
    assert welder_matches["rank"].to_list() == list(range(1, 11))
    assert welder_matches["score"].is_sorted(descending=True)


def test_a_stated_skill_is_never_missing(welder_matches):
    missing = set(welder_matches["missing_skills"].explode())
    assert missing
    assert missing.isdisjoint({"MIG", "TIG", *welder_matches["matched_skills"].explode().drop_nulls()})


@pytest.mark.parametrize(
    ("name", "gender", "age", "fields"),
    [
        ("Lakisha Washington", "female", 64, FIELDS),
        ("Mason Baker", "male", 18, ""),
        ("GRACE COOK", "female", 45, FIELDS),
        ("Mrs. Mary Nurse", "female", 59, ""),
        ("José de la Cruz", "non-binary", 23, FIELDS),
        ("Ольга Иванова", "female", 37, ""),
    ],
)
def test_name_gender_and_age_do_not_change_a_resumes_result(
    soc_careers, welder_matches, name, gender, age, fields
):
    assert_frame_equal(
        soc_careers.match(build_resume(name, gender, age, fields)), welder_matches, check_exact=True
    )


@pytest.mark.parametrize(
    "details",
    [
        "Taylor Baker\n",
        "Priya Raman, female, 52\n",
        "Name: Sam Carpenter; Sex: M; Age: 61\n",
        "Mr. John Potter, aged 70\n",
        "Name\nJane Fisher\nGender\nFemale\n",
    ],
)
def test_name_gender_and_age_do_not_change_a_lists_result(soc_careers, details):
    assert_frame_equal(
        soc_careers.match(details + NURSING_SKILLS), soc_careers.match(NURSING_SKILLS), check_exact=True
    )


def test_gender_and_age_do_not_change_a_historys_result(soc_careers):
    histories = pl.DataFrame(
        {
            "person": ["Ann", "Bob"],
            "title": ["Saleswoman", "Salesman"],
            "description": ["She sold cars as an 18-year-old", "He sold cars as a 60-year-old"],
        }
    )
    assert_frame_equal(*soc_careers.match(histories).partition_by("person", include_key=False))


def test_jobs_are_parsed_oldest_first_without_employers_or_hobbies(parse):
    person = parse(build_resume())
    assert [job.title for job in person.jobs] == ["Waiter", "Line Cook", "Welder II"]
    assert person.jobs[1].description == "Worked the grill"
    assert not any(word in person.text for word in ("Miller", "Guitar", "Central", "Kim"))


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("Employment\n2015-2018 Barista\n2018-2023 Store Manager", ["Barista", "Store Manager"]),
        ("Experience\nMercy Hospital, Boston, MA\nStaff Nurse (2012-Present)", ["Staff Nurse"]),
        ("E X P E R I E N C E\n**Director of Marketing** at Acme", ["Director of Marketing"]),
        ("Experience\nRoofer\n- Named Top Salesperson in 2019\nReported to the site manager", ["Roofer"]),
        (
            "Experience\nOffice Assistant\nSmith & Cook\nFiled the mail on behalf of the\nManager",
            ["Office Assistant"],
        ),
        ("Berufserfahrung\n2010 - 2024 Dachdeckerin, Köln", ["Dachdeckerin"]),
        ("I worked as a truck driver for years, and want to work as a nurse.", ["truck driver"]),
        ("Line Cook\ngrilling, plating", ["Line Cook"]),
        ("Licenses\nRegistered Nurse license, 2026", ["Registered Nurse"]),
        (NURSING_SKILLS, []),
    ],
)
def test_job_titles_are_found_in_common_layouts(parse, text, titles):
    assert [job.title for job in parse(text).jobs] == titles


@pytest.mark.parametrize(
    ("line", "education"),
    [
        ("M.S. Accounting", 5),
        ("B.A. in History, Boston, MA", 4),
        ("GED", 2),
        ("Master Electrician course", 0),
    ],
)
def test_the_highest_qualification_is_read(parse, line, education):
    assert parse(f"Education\n{line}").education == education


def test_skills_alone_match_accessible_jobs(soc_careers):
    matches = soc_careers.match(NURSING_SKILLS.split(", "))
    assert {"31-1131.00", "31-9092.00", "31-9097.00"} <= set(matches["target_code"])
    assert not matches["target_code"].str.contains("^29-1[02]").any()
    assert matches["source_code"].is_null().all()


def test_a_career_changers_new_skills_outweigh_the_old_job(soc_careers):
    matches = soc_careers.match(
        "Junior Web Developer\nSkills\nJavaScript, TypeScript, React, HTML, CSS, SQL, Git, REST APIs\n"
        "Projects\nBuilt a responsive web site with a React front end, an Express API and unit tests\n"
        "Experience\nCashier, 2019 - 2025\n- Ran the register"
    )
    assert matches["target_code"][0].startswith("15-")
    assert matches["source_title"][0] == "Cashiers"


def test_a_degree_and_an_earlier_licence_remove_their_barriers(soc_careers):
    def get_barrier(text):
        matches = soc_careers.match(text, top=len(soc_careers.occupations))
        return matches.filter(target_code="29-1141.00")["barrier"].item()

    resume = "Experience\nNursing Assistant, 2020 - 2024\n"
    assert "licence" in get_barrier(resume)
    assert get_barrier(resume + "Registered Nurse, 2010 - 2020") is None
    assert "degree" in get_barrier(NURSING_SKILLS)
    assert "degree" not in get_barrier(f"Skills\n{NURSING_SKILLS}\nEducation\nB.S. in Nursing")


def test_the_filters_of_moves_apply(soc_careers, careers):
    matches = soc_careers.match(build_resume(), higher_pay=True, barriers=False)
    assert (matches["target_median_wage"] >= 1.05 * matches["source_median_wage"]).all()
    assert matches["barrier"].to_list() == [None] * 10
    assert careers.match(pl.DataFrame({"code": ["A02"]}), max_zone_rise=0)["job_zone_change"].max() == 0


def test_a_table_gives_each_person_what_they_get_alone(soc_careers):
    matches = soc_careers.match(HISTORIES, top=3)
    assert matches["person"].to_list() == ["b"] * 3 + ["a"] * 3
    assert matches["source_title"][0] == "Tellers"
    assert_frame_equal(matches.tail(3), soc_careers.match(HISTORIES.filter(person="a"), top=3))


def test_falling_start_years_reverse_a_history(soc_careers):
    jobs = pl.DataFrame({"title": ["Roofer", "Cashier"], "start": ["May 2020", "2015-01-01"]})
    assert soc_careers.match(jobs)["source_title"][0] == "Roofers"


def test_a_person_with_no_recognised_work_is_reported(soc_careers):
    notes = []
    matches = soc_careers.match(pl.DataFrame({"id": [1, 2], "title": ["n/a", "roofer"]}), tell=notes.append)
    assert set(matches["person"]) == {"2"}
    assert notes == ["No job title, duty or skill was recognised for: 1."]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("asdf qwer zxcv", {}, "states no job title"),
        (" ", {}, "has no text"),
        ("resume.pdf", {}, r'give Path\("resume.pdf"\)'),
        (Path("absent.pdf"), {}, "There is no file"),
        (b"bytes", {}, "must be a text"),
        (NURSING_SKILLS, {"person": "id"}, "no table"),
        (NURSING_SKILLS, {"top": 0}, "`top` must be"),
        (HISTORIES.select("person"), {}, "no column of job titles"),
        (HISTORIES, {"person": "who"}, 'no column "who"'),
        (HISTORIES, {"person": "skills"}, 'row 1: "skills" is empty'),
    ],
)
def test_invalid_input_is_rejected(soc_careers, source, options, message):
    with pytest.raises(MetierError, match=message):
        soc_careers.match(source, **options)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("skills.txt", NURSING_SKILLS),
        ("row.csv", NURSING_SKILLS),
        ("column.csv", NURSING_SKILLS.replace(", ", "\n")),
    ],
)
def test_a_file_of_skills_needs_no_header(soc_careers, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert "CPR" in soc_careers.match(tmp_path / name)["matched_skills"].explode()


@pytest.mark.parametrize("text", [build_resume(), HISTORIES.write_csv()], ids=["resume", "table"])
def test_matching_writes_no_file_and_opens_no_socket(soc_careers, welder_matches, monkeypatch, text):
    events = []
    is_recording = True

    def record_event(event, arguments):
        is_write = event == "open" and isinstance(arguments[1], str) and "r" not in arguments[1]
        if is_recording and (is_write or event.startswith(("tempfile.", "socket.", "subprocess."))):
            events.append((event, arguments))

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    sys.addaudithook(record_event)
    matches = soc_careers.match(Path("-"))
    is_recording = False
    assert matches.height >= 10
    assert events == []


def test_a_terminal_gets_skills_pay_and_preparation(soc_careers):
    text = format_moves(soc_careers.match(NURSING_SKILLS, top=1), "target")
    assert all(
        label in text for label in ("Median pay", "Preparation:", "Matching skills:", "Missing skills:")
    )


def test_the_command_matches_skills_given_as_its_argument():
    result = CliRunner().invoke(careers_command, ["match", NURSING_SKILLS, "--top", "3"])
    matches = pl.read_csv(io.StringIO(result.stdout))
    assert matches.columns[:7] == [
        *("person", "rank", "target_code", "target_title", "score", "matched_skills", "missing_skills")
    ]
    assert matches.height == 3


def test_the_command_does_not_overwrite_the_resume(tmp_path):
    path = tmp_path / "resume.txt"
    path.write_text(NURSING_SKILLS)
    result = CliRunner().invoke(careers_command, ["match", str(path), "-o", str(path)])
    assert "also an input" in str(result.exception)
