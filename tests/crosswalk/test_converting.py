import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metier import Crosswalk, MetierError


def get_outputs(frame, *fields):
    return frame.select(f"converted_{field}" for field in fields).rows()


def test_rows_keep_their_order_and_get_a_status(crosswalk):
    converted = crosswalk.convert(["A3", "A2", "A4", "Z9", " ", None, " a1"])
    assert get_outputs(converted, "code", "title", "status", "candidates") == [
        ("X2", "Cooks", "converted", None),
        (None, None, "ambiguous", "X2|X3"),
        (None, None, "unmapped", None),
        (None, None, "unmapped", None),
        (None, None, "empty", None),
        (None, None, "empty", None),
        ("X1", "Bread makers", "converted", None),
    ]
    assert converted["converted_note"][2:4].to_list() == [
        "has no link in the crosswalk",
        "is not a known code",
    ]


def test_either_direction_works(crosswalk, links_file):
    for reversed_crosswalk in (crosswalk.reverse(), Crosswalk.load(links_file, reverse=True)):
        assert get_outputs(reversed_crosswalk.convert(["X3", "X2"]), "code", "candidates") == [
            ("A2", None),
            (None, "A2|A3"),
        ]


def test_column_of_target_codes_is_rejected(soc_file):
    with pytest.raises(MetierError, match=r"(?s)codes of 2018 SOC: 15-1252.*`reverse`"):
        Crosswalk.load(soc_file).convert(["11-2021", "15-1252"])
    forced = Crosswalk.load(soc_file, reverse=False).convert(["11-2021", "15-1252"])
    assert forced["converted_status"].to_list() == ["converted", "unmapped"]
    with pytest.raises(MetierError, match="codes of 2010 SOC"):
        Crosswalk.load(soc_file, reverse=True).convert(["15-1132"])


def test_target_code_in_a_mixed_column_is_unmapped_with_a_note(soc_file):
    converted = Crosswalk.load(soc_file).convert(["15-1131", "15-1252"])
    assert converted["converted_code"].to_list() == ["15-1251", None]
    assert "2018 SOC" in converted["converted_note"][1]


def test_damaged_codes_are_repaired(soc_file):
    converted = Crosswalk.load(soc_file).convert(["151131", "15-1131.00", "2021-11-01", "Nov-21"])
    assert converted["converted_code"].to_list() == ["15-1251", "15-1251", "11-2021", "11-2021"]


def test_expanding_gives_a_row_for_each_target(crosswalk):
    expanded = crosswalk.convert(["A2", "A1", "Z9"], expand=True)
    assert get_outputs(expanded, "code", "status", "weight") == [
        ("X2", "split", 0.5),
        ("X3", "split", 0.5),
        ("X1", "converted", 1),
        (None, "unmapped", 1),
    ]


@given(st.lists(st.tuples(st.sampled_from(["a", "b", "c", "d", "?", None]), st.integers(0, 10**6))))
def test_counts_keep_their_total_through_a_chain(rows):
    first = pl.DataFrame({"from": [*"aabbbc"], "to": [*"pqqrsp"], "weight": [1, 3, 2, 2, 5, 0]})
    second = pl.DataFrame({"from": [*"ppqr"], "to": [*"xyyz"]})
    table = pl.DataFrame(rows, {"code": pl.String, "n": pl.Int64}, orient="row").with_row_index("id")
    split = Crosswalk.load(first, second).convert(table, count="n")
    totals = split.group_by("id", maintain_order=True).agg(pl.col("n", "converted_weight").sum())
    assert totals["n"].to_list() == pytest.approx(table["n"].to_list())
    assert totals["converted_weight"].to_list() == pytest.approx([1] * len(rows))


@pytest.mark.parametrize(
    ("cells", "decimal", "expected_counts"),
    [
        (["1,200.5", "10"], None, [600.25, 5]),
        (["1.200,5", ""], None, [600.25, None]),
        (["1 200", "0,5"], None, [600, 0.25]),
        (["NA", "1"], None, [None, 0.5]),
        (["1,200", "2"], ".", [600, 1]),
        (["1,200", "2"], ",", [0.6, 1]),
    ],
)
def test_counts_are_read_with_either_decimal_mark(crosswalk, cells, decimal, expected_counts):
    split = crosswalk.convert(pl.DataFrame({"code": "A2", "n": cells}), count="n", decimal=decimal)
    assert split["n"].gather_every(2).to_list() == expected_counts


@pytest.mark.parametrize(("cell", "message"), [("1,200", "row 2.*decimal"), ("many", 'row 2: "many"')])
def test_ambiguous_or_invalid_count_is_reported_with_its_row(crosswalk, cell, message):
    with pytest.raises(MetierError, match=message):
        crosswalk.convert(pl.DataFrame({"code": "A2", "n": ["2", cell]}), count="n")


def test_weights_come_from_employment(soc_file):
    crosswalk = Crosswalk.load(soc_file)
    developers, testers = (
        crosswalk.link_table.target.tree[code].employment for code in ("15-1252", "15-1253")
    )
    by_employment = crosswalk.convert("15-1132", weights="employment")["converted_weight"]
    assert by_employment[0] == pytest.approx(developers / (developers + testers))


def test_weights_come_from_a_file_of_sizes(soc_file, write_file):
    crosswalk = Crosswalk.load(soc_file)
    sizes = write_file("OCC_CODE,TOT_EMP\n151252,1\n15-1253,3\n29-1212,**\n29-1213,5\n", "sizes.csv")
    split = crosswalk.convert(["15-1132", "29-1069"], weights=sizes)
    assert split["converted_weight"].to_list() == [0.75, 0.25, 0.5, 0.5]
    assert "equally" in split["converted_note"][2]


@pytest.mark.parametrize("weights", ["employment", "crosswalk", "biggest", {"A1": 1}, {"X2": -1}])
def test_unavailable_or_invalid_weights_are_rejected(crosswalk, weights):
    with pytest.raises(MetierError, match="`weights`"):
        crosswalk.convert("A2", weights=weights)


def test_normalized_weights_apply_only_in_their_own_direction(write_file):
    normalized = Crosswalk.load(write_file("from,to,share\na,x,0.9\na,y,0.1\nb,y,1\n"))
    assert normalized.convert("a", expand=True)["converted_weight"].to_list() == [0.9, 0.1]
    assert normalized.convert("a", weights="equal")["converted_weight"].to_list() == [0.5, 0.5]
    assert normalized.reverse().convert("y", expand=True)["converted_weight"].to_list() == [0.5, 0.5]
    unnormalized = Crosswalk.load(write_file("from,to,weight\na,x,90\na,y,10\nb,y,30\n"), reverse=True)
    assert get_outputs(unnormalized.convert("y", expand=True), "code", "weight") == [("b", 0.75), ("a", 0.25)]


def test_rolling_up_merges_targets_of_one_group(soc_file):
    rolled = Crosswalk.load(soc_file, level="major").convert(["15-1132", "15-1199"])
    assert get_outputs(rolled, "code", "candidates") == [("15-0000", None), (None, "13-0000|15-0000")]
    assert (
        Crosswalk.load(soc_file, reverse=True, level=2).convert("15-1252")["converted_code"][0] == "15-1100"
    )


def test_a_taxonomy_alone_rolls_up():
    rolled = Crosswalk.load(taxonomy="soc", level="minor").convert(["15-1211.01", "311131", "15"])
    assert get_outputs(rolled, "code", "candidates") == [
        ("15-1200", None),
        ("31-1100", None),
        (None, "15-1200|15-2000"),
    ]


def test_levels_are_not_invented_for_codes_without_a_tree(write_file):
    census = write_file("a,census\nx,0010\ny,0020\n")
    with pytest.raises(MetierError, match="`taxonomy`"):
        Crosswalk.load(census, level=1)


def test_unlisted_code_uses_the_links_of_its_ancestor_or_descendants(write_file):
    crosswalk = Crosswalk.load(
        write_file("soc,team\n15-1250,build\n15-1211,plan\n15-1212,guard\n15-124X,run\n")
    )
    converted = crosswalk.convert(["15-1252", "15-1242", "15-1210", "15-1200"])
    assert get_outputs(converted, "code", "candidates") == [
        ("build", None),
        ("run", None),
        (None, "guard|plan"),
        (None, "build|guard|plan|run"),
    ]
    assert converted["converted_note"][3] == "has no counterpart in part"


def test_chain_orients_later_crosswalks(links_file, write_file):
    areas = write_file("area,new_code\nkitchen,X1\nkitchen,X2\n", "areas.csv")
    converted = Crosswalk.load(links_file, areas).convert(["A1", "A2"], expand=True)
    assert get_outputs(converted, "code", "status", "weight") == [
        ("kitchen", "converted", 1),
        ("kitchen", "split", 0.5),
        (None, "unmapped", 0.5),
    ]
    assert Crosswalk.load(links_file, areas).convert("A2")["converted_status"][0] == "ambiguous"
    reversed_crosswalk = Crosswalk.load(links_file, areas, reverse=True).convert("kitchen")
    assert reversed_crosswalk["converted_candidates"][0] == "A1|A2|A3"


def test_chain_without_a_shared_taxonomy_is_rejected(crosswalk, soc_file, write_file):
    with pytest.raises(MetierError, match="do not meet"):
        crosswalk.chain(Crosswalk.load(soc_file))
    newer = Crosswalk.load(write_file("soc,team\n11-2021,sell\n29-1141,care\n"))
    with pytest.raises(MetierError, match="different releases"):
        Crosswalk.load(soc_file, reverse=True).chain(newer)


def test_taxonomy_of_the_wrong_side_is_rejected(soc_file):
    with pytest.raises(MetierError, match="`source_taxonomy`"):
        Crosswalk.load(soc_file, reverse=True, taxonomy="soc")


@pytest.mark.parametrize("table_type", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table])
def test_table_type_is_preserved(crosswalk, table_type):
    table = table_type({"Code": ["A2", "A1"], "n": [10, 3], "converted_code": ["mine", "too"]})
    split = crosswalk.convert(table, count="n")
    assert type(split) is type(table)
    assert type(crosswalk.convert(table)) is type(table)
    frame = split.collect() if table_type is pl.LazyFrame else pl.DataFrame(split)
    assert frame.select("n", "converted_code_input", "converted_code").rows() == [
        (5, "mine", "X2"),
        (5, "mine", "X3"),
        (3, "too", "X1"),
    ]


def test_pandas_keeps_its_index_and_its_numbers_are_codes(soc_file):
    table = pd.DataFrame({"soc": [151132.0, None, 151131.0], "n": [4, 1, 2]}, index=[7, 8, 9])
    split = Crosswalk.load(soc_file).convert(table, count="n")
    assert split["n"].to_dict() == {7: 2, 8: 1, 9: 2}
    assert split.index.tolist() == [7, 7, 8, 9]
    assert split["converted_code"].dropna().tolist() == ["15-1252", "15-1253", "15-1251"]
    assert table["n"].tolist() == [4, 1, 2]


def test_isco_codes_are_truncated_to_the_crosswalks_groups(write_file):
    crosswalk = Crosswalk.load(write_file("isco,team\n01,army\n11,board\n14,shops\n25,it\n"))
    converted = crosswalk.convert(["1400", "2512", "2512.4", "0110", "110", "251", "9999"])
    assert converted["converted_code"].to_list() == ["shops", "it", "it", "army", "army", "it", None]


def test_missing_sequential_code_is_not_read_as_a_padded_group(write_file):
    crosswalk = Crosswalk.load(write_file("id code,team\n5,a\n49,b\n51,c\n"))
    assert crosswalk.convert(["50", "05"])["converted_code"].to_list() == [None, "a"]
