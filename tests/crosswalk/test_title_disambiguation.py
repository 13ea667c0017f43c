import polars as pl
import pytest

from metier import Crosswalk, MetierError


def convert_rows(crosswalk, *rows, **options):
    table = pl.DataFrame(rows, ["code", "job"], orient="row")
    return crosswalk.convert(table, title="job", **options)


def test_a_title_chooses_among_the_candidates_only(soc_file):
    rows = [("15-1132", "QA tester"), ("15-1132", "Java developer"), ("15-1131", "QA tester")]
    result = convert_rows(Crosswalk.load(soc_file), *rows)
    assert result.select("converted_code", "converted_status").rows() == [
        ("15-1253", "by_title"),
        ("15-1252", "by_title"),
        ("15-1251", "converted"),
    ]
    assert result["converted_confidence"][:2].is_between(0.8, 1).all()
    assert result["converted_candidates"][0] == "15-1252|15-1253"


@pytest.mark.parametrize("title", ["Registered nurse", "Software", "asdf", "", None])
def test_uninformative_title_leaves_the_code_ambiguous(soc_file, title):
    result = convert_rows(Crosswalk.load(soc_file), ("15-1132", title))
    assert result.select("converted_code", "converted_status").row(0) == (None, "ambiguous")


def test_only_ambiguous_rows_are_split(soc_file):
    split = convert_rows(
        Crosswalk.load(soc_file), ("29-1069", "Cardiologist"), ("29-1069", None), expand=True
    )
    assert split.select("converted_code", "converted_weight").rows() == [
        ("29-1212", 1),
        ("29-1212", 0.5),
        ("29-1213", 0.5),
    ]


def test_title_chooses_at_the_requested_level(soc_file):
    result = convert_rows(
        Crosswalk.load(soc_file, level="major"), ("15-1199", "Project management specialist")
    )
    assert result["converted_code"][0] == "13-0000"


def test_titles_need_the_targets_titles(write_file):
    with pytest.raises(MetierError, match="`taxonomy`"):
        convert_rows(Crosswalk.load(write_file("from,to\na,x\na,y\n")), ("a", "Cook"))
