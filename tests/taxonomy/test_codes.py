from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metier import MetierError, Taxonomy
from metier.taxonomy.code_resolver import CodeResolver, resolve_labels

UNITS = ["0110", "0210", "1111", "1411", "2111", "2512", "3311", "4110"]
ISCO = CodeResolver({unit[:end] for unit in UNITS for end in range(1, 5)})
ESCO = CodeResolver(
    [*ISCO.codes, "0110.1", "0110.10", "0210.1", "2512.1", "2512.1.1", "2512.10", "2512.11", "2512.20"],
    {"http://example.org/occupation/abc": "2512.11"},
)
SIX_DIGITS = CodeResolver(["11-2021", "15-1211", "15-1252"])


@pytest.fixture(scope="module")
def soc():
    return Taxonomy.load("soc")


def resolve_codes(resolver, *values, **options):
    return [resolution.code for resolution in resolver.resolve_column(values, **options).values()]


@pytest.mark.parametrize(
    ("value", "code"),
    [
        *[(value, "15-1252") for value in ("151252", "151252.0", " 15 – 1252\xa0", "15.1252", "'15-1252")],
        ('="15-1252"', "15-1252"),
        ("15121101", "15-1211.01"),
        ("15-125", "15-1250"),
        ("31-11", "31-1100"),
        ("15", "15-0000"),
        *[(value, "11-2021") for value in ("2021-11-01", "01/11/2021", "11/1/2021", "01.11.2021", "44501")],
        *[(value, "11-2021") for value in ("2021-11-01 00:00:00", "Nov-2021", "November 2021", "44501.0")],
        ("9021-11-01", "11-9021"),
        ("Nov-22", "11-2022"),
    ],
)
def test_damaged_soc_codes_are_repaired(soc, value, code):
    assert CodeResolver.from_taxonomy(soc).resolve(value) == (code, None)


@pytest.mark.parametrize(
    "value", ["151-252", "15-1259", "3111", "2021-11-02", "15-1211.09", "nurse", "-15", ""]
)
def test_near_misses_are_not_repaired(soc, value):
    code, cause = CodeResolver.from_taxonomy(soc).resolve(value)
    assert code is None
    assert cause


def test_a_date_without_its_century_names_every_candidate(soc):
    code, cause = CodeResolver.from_taxonomy(soc).resolve("Nov-21")
    assert code is None
    assert all(part in cause for part in ("date", "11-2021", "11-3021", "11-9021"))
    assert SIX_DIGITS.resolve("Nov-21").code == "11-2021"


def test_six_and_eight_digits_stand_for_each_other():
    assert resolve_codes(SIX_DIGITS, "15-1252.00", "15-1211.01", "15125200") == [
        "15-1252",
        "15-1211",
        "15-1252",
    ]
    assert resolve_codes(CodeResolver(["11-2021.00"]), "11-2021", "112021", "44501") == ["11-2021.00"] * 3


@pytest.mark.parametrize(
    ("value", "code"),
    [("110", "0110"), ("1400", "14"), ("1400.0", "14"), ("2510", "251"), ("11", "11"), ("4110", "4110")],
)
def test_lost_and_added_zeros_are_repaired(value, code):
    assert ISCO.resolve(value).code == code


def test_the_column_width_disambiguates_a_value():
    assert resolve_codes(ISCO, "11", "110", "141", "251", "331")[:2] == ["011", "11"]
    assert resolve_codes(ISCO, "11", "110", "1411", "2512", "3311")[:2] == ["11", "0110"]
    assert resolve_codes(ISCO, "1", "14", "25", "33")[0] == "01"
    assert resolve_codes(ISCO, "11", "14", "25", "33")[0] == "11"


def test_a_column_that_kept_its_zeros_is_read_as_written():
    assert resolve_codes(ISCO, "11", "021", "141", "251", "331")[0] == "11"


def test_weak_evidence_names_both_candidates():
    assert "011 or 11" in ISCO.resolve_column(["11", "251"])["11"].cause
    assert "011 or 11" in ISCO.resolve_column(["11", "251", "1411", "25"], numeric=True)["11"].cause


def test_dotted_codes_read_as_numbers_are_repaired_only_when_certain():
    assert resolve_codes(ESCO, "2512.1", "2512.11") == ["2512.1", "2512.11"]
    assert resolve_codes(ESCO, "210.1", "2512.2", "2512,11") == ["0210.1", "2512.20", "2512.11"]
    assert "0110.1 or 0110.10" in ESCO.resolve("110.1").cause
    assert "2512.1 or 2512.10" in ESCO.resolve_column(["2512.1", "210.1"])["2512.1"].cause
    assert resolve_codes(ESCO, "2512.1", numeric=True) == [None]
    assert resolve_codes(ESCO, "251211") == [None]


def test_uris_and_letter_case_resolve():
    assert ESCO.resolve("https://example.org/occupation/ABC").code == "2512.11"
    assert resolve_codes(CodeResolver(["Ab1", "x", "X"]), "ab1", "x", "X") == ["Ab1", "x", "X"]


def test_punctuation_may_go_where_the_layout_is_fixed():
    assert resolve_codes(CodeResolver(["1", "1.1", "1.1.2", "1.1.2.0"]), "1120", "1-1-2") == [
        "1.1.2.0",
        "1.1.2",
    ]


def test_a_clean_column_of_every_code_is_unchanged(soc):
    for resolver in (ISCO, ESCO, CodeResolver.from_taxonomy(soc)):
        assert resolve_codes(resolver, *resolver.codes) == list(resolver.codes)


@given(st.text(st.sampled_from("0125-./, novT:²٣"), max_size=14))
def test_any_text_gives_a_code_or_a_cause(value):
    for resolver in (ESCO, SIX_DIGITS):
        code, cause = resolver.resolve(value)
        assert (code in resolver.codes) != bool(cause)


def test_labels_become_lists_of_codes(soc):
    labels = pl.Series("code", ["151252 | 29-1141|15-1252", "", None, "15-125"])
    code_lists = resolve_labels(labels, soc, source="jobs.csv")
    assert code_lists.dtype == pl.List(pl.String)
    assert code_lists.to_list() == [["15-1252", "29-1141"], [], [], ["15-1250"]]


@pytest.mark.parametrize(
    "labels", [[112021, None], [112021.0, float("nan")], [date(2021, 11, 1), None], [["11-2021"], None]]
)
def test_labels_need_not_be_text(soc, labels):
    assert resolve_labels(pl.Series(labels), soc, source="jobs").to_list() == [["11-2021"], []]


def test_bad_labels_are_named_with_their_rows_unless_dropped(soc):
    labels = pl.Series(["15-1252", "99-9999", "Nov-21|15-1252", "99-9999"])
    with pytest.raises(MetierError, match=r'(?s)jobs.csv.*"99-9999".*rows 3, 5.*"Nov-21".*date.*row 4'):
        resolve_labels(labels, soc, source="jobs.csv")
    valid_codes = resolve_labels(labels, soc, source="jobs.csv", drop_unknown=True)
    assert valid_codes.to_list() == [["15-1252"], [], ["15-1252"], []]


@pytest.mark.parametrize(("value", "expected"), [("Nov-21", False), ("15-1252", False), ("99-9999", True)])
def test_only_a_value_without_candidates_is_unknown(soc, value, expected):
    assert CodeResolver.from_taxonomy(soc).resolve(value).is_unknown == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("1191XX", "11-9000"),
        ("5191YY", "51-9000"),
        ("15-124X", "15-1240"),
        ("51-4XXX", "51-4000"),
        ("21-1018", "21-1010"),
        ("21-1017", None),
        ("99XXXX", None),
    ],
)
def test_a_combined_soc_code_resolves_to_the_smallest_group_that_contains_it(soc, value, expected):
    assert CodeResolver.from_taxonomy(soc, allow_combined=True).resolve(value).code == expected
    assert CodeResolver.from_taxonomy(soc).resolve(value).code is None


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("noc", "NOC 72200", "72200"),
        ("noc:fr", "CNP 2021: 72200", "72200"),
        ("", "noc code 72200", "72200"),
        ("noc", "NOC 2016 72200", None),
        ("isco", "NOC 72200", None),
        ("", "Grade 72200", None),
    ],
)
def test_the_label_of_the_taxonomys_own_scheme_is_removed(name, value, expected):
    assert CodeResolver(["72200"], name=name).resolve(value).code == expected
