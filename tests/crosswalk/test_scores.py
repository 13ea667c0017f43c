"""ISCO-08 skill levels, and a user's table of scores."""

import pandas as pd
import polars as pl
import pytest

from metier import Coder, Crosswalk, MetierError

SKILL_LEVELS = {"0110": 4, "0210": 2, "0310": 1, "0": None, "1": None, "1120": 4, "1349": 4, "14": 3}
SKILL_LEVELS |= {"1411": 3, "2512": 4, "3": 3, "4110": 2, "5120": 2, "6111": 2, "7212": 2, "83": 2, "9112": 1}


@pytest.fixture(scope="module")
def isco():
    return Crosswalk.load(taxonomy="isco")


def test_skill_levels_follow_the_sub_major_groups(isco):
    converted = isco.convert(list(SKILL_LEVELS), skill_level=True)
    assert dict(converted["code", "converted_skill_level"].rows()) == SKILL_LEVELS


def test_ambiguous_code_has_the_skill_level_that_all_its_targets_have(write_file):
    links = "ours,ESCO code\nA,2512.4\nA,2514.1\nB,2512.4\nB,3512.1\nC,0210.1\n"
    converted = Crosswalk.load(write_file(links)).convert(["A", "B", "C", "?"], skill_level=True)
    assert converted["converted_skill_level"].to_list() == [4, None, 2, None]


@pytest.mark.parametrize("links", ["ours,isco88\nA,1221\n", "ours,soc\nA,15-1252\n", "ours,census\nA,1120\n"])
def test_skill_level_needs_isco_08(write_file, links):
    with pytest.raises(MetierError, match="`skill_level` is defined for ISCO-08"):
        Crosswalk.load(write_file(links)).convert("A", skill_level=True)


def test_coder_adds_the_skill_level_on_request():
    coder = Coder.load(taxonomy="isco")
    titles = ["hotel manager", "dentist", "office cleaner", ""]
    assert [answer.skill_level for answer in coder.code(titles, skill_level=True)] == [3, 4, 1, None]
    table = coder.code(pl.DataFrame({"title": titles}), skill_level=True, level="major")
    assert table["occupation_skill_level"].to_list() == [None, 4, 1, None]
    assert "occupation_skill_level" not in coder.code(pl.DataFrame({"title": titles}))


def test_code_command_rejects_the_skill_level_of_soc(run_metier):
    result = run_metier("code", "--text", "dentist", "--skill-level")
    assert (result.returncode, result.stdout) == (1, "")
    assert "--skill-level is defined for ISCO-08 and ESCO, got soc" in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "code,isei\n2512,70.5\n2510,60\n2000,50\n110,40\n2511,\n",
        "ISCO-08;Beruf;isei\n2512;Entwickler;70,5\n251;Analytiker;60\n2;Akademiker;50\n0110;Offiziere;40\n",
        "code,isei\n2512,7.05E+01\n251,6E+01\n2,5E+01\n0110,4E+01\n",
        "Our scale\n\ngroup,isei\n2512,70.5\n251,60\n2,50\n0110,40\n2511,NA\nSource: our survey,\n",
        '"",isco08,isei\n1,2512,70.5\n2,2510,60\n3,2000,50\n4,110,40\n',
    ],
)
def test_score_falls_back_to_the_nearest_scored_group(isco, write_file, text):
    converted = isco.convert(["2512", "2511", "2261", "0110", "9112", "?"], scores=write_file(text))
    assert converted["converted_isei", "converted_isei_code"].rows() == [
        (70.5, "2512"),
        (60, "251"),
        (50, "2"),
        (40, "0110"),
        (None, None),
        (None, None),
    ]


def test_scores_may_be_a_mapping_or_a_frame(write_file):
    crosswalk = Crosswalk.load(write_file("ours,isco\nA,2512\nA,3512\n"))
    assert crosswalk.convert("A", expand=True, scores={"25": 7})["converted_score"].to_list() == [7, None]
    frame = pd.DataFrame({"code": [2512, 2, 3], "isei": [70, 60, 50], "siops": [None, 55, 45]})
    converted = crosswalk.convert("A", expand=True, scores=frame)
    assert converted["converted_isei", "converted_siops"].rows() == [(70, 55), (50, 45)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code,isei\n251,60\n2510,61\n", 'several values of "isei" for 251'),
        ("code,isei\n251,60\n252,61\n2,6o\n", 'row 4: "6o"'),
        ("code,isei\n15-1252,60\n", "does not have codes of isco"),
        ("code,label\n251,Developers\n", "no column of numbers"),
        ("code,weight\n251,1\n", "converted_weight twice"),
    ],
)
def test_invalid_scores_are_rejected_with_the_cause(isco, write_file, text, message):
    with pytest.raises(MetierError, match=message):
        isco.convert("2512", scores=write_file(text))


def test_summary_counts_the_inherited_scores(run_metier, write_file):
    scores = write_file("code,isei\n2512,70\n25,60\n2999,1\n")
    result = run_metier(
        "convert", "-", "--taxonomy", "isco", "--scores", scores, stdin="code\n2512\n2511\n9112\n"
    )
    assert "1 row with the code's own score, 1 with that of the group in converted_isei_code" in result.stderr
    assert "codes that isco lacks: 2999." in result.stderr
