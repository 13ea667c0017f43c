import pandas as pd
import polars as pl
import pytest

from metier import Coder, MetierError, tabulate

NURSE = "29-1141"
DEVELOPER = "15-1252"


def get_counts(table, *keys):
    return {
        row[:-1] if keys else row[0]: row[-1] for row in table[[*keys, "occupation_code", "count"]].rows()
    }


def test_unsure_and_uncoded_rows_are_counted_without_intervals():
    jobs = pl.DataFrame(
        {
            "occupation_code": [NURSE, NURSE, DEVELOPER, None],
            "occupation_status": ["coded", "review", "coded", "not_working"],
        }
    )
    assert tabulate(jobs).rows() == [
        (DEVELOPER, "Software Developers", 1, None, None, 0.25),
        (NURSE, "Registered Nurses", 2, None, None, 0.5),
        (None, "No code", 1, None, None, 0.25),
    ]


def test_codes_roll_up_and_broader_codes_remain():
    jobs = pl.DataFrame({"occupation_code": ["15-1252.00", "15-1211", "15-0000", "291141"]})
    assert get_counts(tabulate(jobs, level="minor")) == {"15-0000": 1, "15-1200": 2, "29-1000": 1}


def test_groups_are_stripped_and_sorted_by_value():
    jobs = pl.DataFrame({"age": ["10", "9", " 9 ", "", None], "occupation_code": NURSE})
    assert tabulate(jobs, by="Age")["age", "count"].rows() == [("9", 2), ("10", 1), (None, 2)]


def test_unicode_forms_of_a_value_are_one_group():
    jobs = pl.DataFrame({"region": ["Qu\u00e9bec", "Que\u0301bec"], "occupation_code": NURSE})
    assert tabulate(jobs, by="region")["count"].to_list() == [2]


def test_a_coded_row_that_starts_with_total_is_counted(tmp_path):
    path = tmp_path / "jobs.csv"
    path.write_text(f"employer,occupation_code\nTotal,{NURSE}\nAcme,{NURSE}\n")
    assert get_counts(tabulate(path)) == {NURSE: 2}


def test_a_group_column_named_like_an_output_is_renamed():
    jobs = pl.DataFrame({"share": ["a"], "occupation_code": NURSE})
    assert tabulate(jobs, by="share")["share_input", "share"].row(0) == ("a", 1)


def test_pandas_input_gives_pandas_output_with_its_dtype():
    result = tabulate(pd.DataFrame({"wave": [2, 1, 2], "occupation_code": NURSE}), by="wave")
    assert result[["wave", "count"]].to_numpy().tolist() == [[1, 1], [2, 2]]


def test_streamed_batches_give_the_result_of_one_group_by(population, tmp_path, monkeypatch):
    monkeypatch.setattr("metier.tables.table.BATCH_ROWS", 300)
    monkeypatch.setattr("metier.tabulation.counting._MIN_MERGE_ROW_COUNT", 500)
    population.write_csv(tmp_path / "jobs.csv")
    expected = population.group_by("region", "occupation_code").agg(count=pl.col("weight").sum())
    result = tabulate(tmp_path / "jobs.csv", by="region", weight="weight")
    assert get_counts(result, "region") == pytest.approx(get_counts(expected, "region"))


@pytest.mark.parametrize("taxonomy", [None, "isco"])
def test_coding_first_equals_tabulating_the_coded_table(taxonomy):
    jobs = pl.DataFrame({"title": ["nurse", "analyst", "retired", "plumber", "nurse"]})
    coded = Coder.load(taxonomy=taxonomy).code(jobs)
    assert tabulate(coded, level=1).equals(tabulate(jobs, taxonomy=taxonomy, level=1))


def test_another_taxonomy_codes_a_coded_table_again():
    coded = Coder.load().code(pl.DataFrame({"title": ["plumber"]}))
    assert get_counts(tabulate(coded, taxonomy="isco")) == {"7126": 1}


def test_numeric_codes_recover_their_leading_zero():
    jobs = pl.DataFrame({"isco08": [110, 2221, 7126, 2512]})
    assert "0110" in get_counts(tabulate(jobs, code="isco08", taxonomy="isco"))


def test_blank_rows_totals_and_repeated_headers_are_not_counted(tmp_path):
    path = tmp_path / "jobs.csv"
    path.write_text(f"id,occupation_code\n1,{NURSE}\n,\n  \nid,occupation_code\n2,{NURSE}\n3,NA\nTotal,\n")
    assert get_counts(tabulate(path)) == {NURSE: 2, None: 1}


@pytest.mark.parametrize(
    ("weights", "decimal", "expected"),
    [(["1,5", "1.000,25"], None, 1001.75), (["0.250", "1.250"], None, 1.5), (["1.250", "2"], ",", 1252)],
)
def test_weights_are_read_with_either_decimal_mark(weights, decimal, expected):
    jobs = pl.DataFrame({"w": weights, "occupation_code": NURSE})
    assert tabulate(jobs, weight="w", decimal=decimal)["count"].item() == expected


def test_a_repost_counts_once_in_its_earliest_period():
    jobs = pl.DataFrame(
        {
            "text": ["Night nurse", "night  NURSE ", "C++ developer", "C# developer", None, ""],
            "posted": ["2025-10-01", "2025-02-01", *["2025-03-01"] * 4],
            "occupation_code": NURSE,
        }
    )
    result = tabulate(jobs, by="posted:month", repost_key="text")
    assert result["posted", "count"].rows() == [("2025-02", 1), ("2025-03", 4)]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"w": ["1.250", "2"]}, {"weight": "w"}, "`decimal`"),
        ({"w": ["1", None]}, {"weight": "w"}, "row 2.*0 or more"),
        ({"w": [1, -1]}, {"weight": "w"}, 'got "-1"'),
        ({"w": ["1", "inf"]}, {"weight": "w"}, 'got "inf"'),
        ({"c": [NURSE, "99-9999"]}, {"code": "c"}, 'row 2: "99-9999"'),
        ({"a": [1, 2]}, {"by": "b"}, 'no column "b"'),
        ({"a": [1, 2]}, {"by": ["a", "A"]}, "more than once"),
        ({"a": [1, 2]}, {"by": "a:week"}, "month, quarter, year"),
        ({"a": [1, 2]}, {"by": 3}, "`by` must be"),
        ({"occupation_model": ["soc 2018 x", "isco 08 y"]}, {}, "several taxonomies"),
        ({"occupation_model": ["ours 1 x", "ours 1 x"]}, {}, "not installed"),
    ],
)
def test_invalid_input_names_its_cause(columns, options, message):
    with pytest.raises(MetierError, match=message):
        tabulate(pl.DataFrame({**columns, "occupation_code": NURSE}), **options)


def test_a_table_without_rows_is_refused():
    with pytest.raises(MetierError, match="no rows"):
        tabulate(pl.DataFrame(schema={"occupation_code": pl.String}))
