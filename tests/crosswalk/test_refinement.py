"""A job title finds a finer code where a link is too coarse."""

import polars as pl
import pytest

from metier import Crosswalk


@pytest.fixture
def convert_titles(write_file):
    def convert_rows(links, titles, *, level=None, **options):
        crosswalk = Crosswalk.load(write_file(links), level=level)
        return crosswalk.convert(pl.DataFrame({"code": "A", "job": titles}), title="job", **options)

    return convert_rows


def get_results(converted):
    return converted["converted_code", "converted_status"].rows()


def test_title_refines_a_group(convert_titles):
    converted = convert_titles("ours,soc\nA,29-1210\n", ["cardiologist", "welder", "xqzvk", None])
    assert get_results(converted) == [("29-1212", "refined"), *[("29-1210", "converted")] * 3]
    assert converted["converted_title", "converted_candidates"].row(0) == ("Cardiologists", "29-1210")
    assert converted["converted_note"][0].endswith("within 29-1210")
    assert converted["converted_confidence"][0] >= 0.8


def test_title_refines_a_residual_code_unless_another_source_has_the_finer_code(convert_titles):
    converted = convert_titles("ours,soc\nA,29-1229\nB,29-1213\n", ["cardiologist", "dermatologist"])
    assert get_results(converted) == [("29-1212", "refined"), ("29-1229", "converted")]


def test_unconfirmed_residual_link_is_refined_to_any_code_of_its_group(convert_titles):
    links = "ours,soc,confidence\nA,29-1229,0.9\nB,29-1213,1\n"
    converted = convert_titles(links, ["dermatologist", "urologist", "welder"])
    assert get_results(converted) == [
        ("29-1213", "refined"),
        ("29-1229", "converted"),
        (None, "contradicted"),
    ]


def test_specific_target_is_not_refined(convert_titles):
    assert get_results(convert_titles("ours,soc\nA,29-1213\n", ["cardiologist"])) == [
        ("29-1213", "converted")
    ]


def test_underspecified_title_does_not_refine(convert_titles):
    converted = convert_titles("ours,soc\nA,25-2050\n", ["special education teacher"], min_confidence=0.51)
    assert get_results(converted) == [("25-2050", "converted")]


@pytest.mark.parametrize(("level", "expected"), [("major", "29-0000"), ("broad", "29-1210")])
def test_refinement_stops_at_the_requested_level(convert_titles, level, expected):
    converted = convert_titles("ours,soc\nA,29-0000\n", ["cardiologist"], level=level)
    assert converted["converted_code"][0] == expected


def test_refined_row_is_not_split(convert_titles):
    converted = convert_titles("ours,soc\nA,29-1210\nA,29-1240\n", ["cardiologist", None], expand=True)
    assert converted["converted_code", "converted_weight"].rows() == [
        ("29-1212", 1),
        ("29-1210", 0.5),
        ("29-1240", 0.5),
    ]


def test_isco_group_is_refined_by_the_builtin_model(convert_titles):
    converted = convert_titles("ours,isco08\nA,22\n", ["dentist", "Zahnarzt"])
    assert get_results(converted) == [("2261", "refined")] * 2


def test_summary_counts_refined_rows(run_metier, write_file):
    path = write_file("ours,soc\nA,29-1210\nB,29-1210\nB,29-1141\n")
    jobs = "code,job\nA,cardiologist\nA,\nB,cardiologist\nB,registered nurse\nB,\n"
    result = run_metier("convert", "-", "--crosswalk", path, "--title", "job", stdin=jobs)
    assert "5 rows: 1 converted, 1 by_title, 2 refined, 1 ambiguous." in result.stderr
