"""Links that nobody has confirmed do not pass as converted."""

import polars as pl
import pytest

from metier import Crosswalk

PROPOSALS = """\
source_code,target_code,rank,confidence,relation,status,verdict
A1,51-3011,1,0.95,exact,sure,
A2,47-2111,1,0.3,close,review,
A3,47-2152,1,0.3,close,review,yes
A4,29-1141,1,0.9,close,review,
A5,29-1299,1,0.85,broader,sure,
"""


@pytest.fixture
def proposals_file(write_file):
    return write_file(PROPOSALS, "proposals.csv")


def get_statuses(crosswalk, codes, **options):
    return crosswalk.convert(codes, **options)["converted_status"].to_list()


def test_unsure_link_keeps_its_code_with_the_status_review(proposals_file):
    result = Crosswalk.load(proposals_file).convert(["A1", "A2", "A3", "A4"])
    assert result["converted_code", "converted_status"].rows() == [
        ("51-3011", "converted"),
        ("47-2111", "review"),
        ("47-2152", "converted"),
        ("29-1141", "review"),
    ]


def test_unsure_link_stays_unsure_when_reversed_rolled_up_or_chained(proposals_file, write_file):
    crosswalk = Crosswalk.load(proposals_file)
    grades = Crosswalk.load(write_file("soc,grade\n29-1141,G1\n51-3011,G2\n"))
    assert get_statuses(crosswalk.reverse(), ["29-1141", "51-3011"]) == ["review", "converted"]
    assert get_statuses(crosswalk.roll_up("major"), ["A4", "A1"]) == ["review", "converted"]
    assert get_statuses(crosswalk.chain(grades), ["A4", "A1"]) == ["review", "converted"]


def test_min_confidence_applies_to_the_confidence_of_a_plain_crosswalk(write_file):
    crosswalk = Crosswalk.load(write_file("source_code,target_code,confidence\nA1,X1,0.7\nA2,X2,1\n"))
    assert get_statuses(crosswalk, ["A1", "A2"]) == ["review", "converted"]
    assert get_statuses(crosswalk, ["A1", "A2"], min_confidence=0.6) == ["converted", "converted"]


@pytest.mark.parametrize("expand", [False, True])
def test_title_contradicts_only_an_unconfirmed_link(proposals_file, expand):
    rows = [("A5", "dentist"), ("A1", "baker"), ("A1", "xqzvk"), ("A1", None), ("A3", "dentist")]
    jobs = pl.DataFrame(rows, ["code", "job"], orient="row")
    result = Crosswalk.load(proposals_file).convert(jobs, "code", title="job", expand=expand)
    assert result["converted_code", "converted_status", "converted_candidates"].rows() == [
        (None, "contradicted", "29-1299"),
        *[("51-3011", "converted", None)] * 3,
        ("47-2152", "converted", None),
    ]


def test_title_in_the_same_group_does_not_contradict_a_rolled_up_link(proposals_file):
    jobs = pl.DataFrame({"code": "A5", "job": ["dentist", "welder"]})
    crosswalk = Crosswalk.load(proposals_file, level="major")
    assert get_statuses(crosswalk, jobs, column="code", title="job") == ["converted", "contradicted"]


def test_summary_counts_each_row_once(run_metier, proposals_file):
    jobs = "code,job\nA1,baker\nA2,electrician\nA2,dentist\nA5,dentist\n"
    result = run_metier("convert", "-", "--crosswalk", proposals_file, "--title", "job", stdin=jobs)
    assert "4 rows: 1 converted, 1 review, 2 contradicted." in result.stderr
