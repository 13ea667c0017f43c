import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metier import MetierError, impute
from metier.imputation.columns import PostingColumns
from metier.imputation.reader import read_postings
from metier.metrics.reliability import compute_reliability


def test_each_branch_gives_its_code_and_confidence(small_tables):
    assert impute(*small_tables, calibrate=False).rows() == [
        ("4", "3434", pytest.approx(3 / (3 + 1 / 2 + 1 / 3)), "knn"),
        ("5", "5120", 3.5 / 4, "knn"),
        ("6", "5120", 0.1, "frequency"),
        ("7", None, 0, "no_match"),
    ]
    assert impute(*small_tables, calibrate=False, rescue_no_match=True).row(3) == (
        "7",
        "5120",
        1,
        "knn_global",
    )
    one_code = small_tables[0].with_columns(pl.col("code").replace("3434", "5120"))
    assert impute(one_code, small_tables[1])["method"].to_list() == ["single_candidate"] * 3 + ["no_match"]


@pytest.mark.parametrize("convert", [pl.DataFrame.to_pandas, pl.DataFrame.to_arrow, pl.DataFrame.lazy])
def test_the_result_has_the_input_table_type(synthetic_postings, convert):
    actual = impute(convert(synthetic_postings))
    assert type(actual) is type(convert(synthetic_postings))
    assert (
        pl.LazyFrame(actual.collect() if isinstance(actual, pl.LazyFrame) else actual)
        .collect()
        .equals(impute(synthetic_postings))
    )


def test_integral_floats_match_integer_ids_and_codes():
    postings = pd.DataFrame({"id": [3e5, 2.0, 1.0], "group": [51, 51, 51], "code": [5120, 3434, None]})
    actual = impute(postings, pd.DataFrame({"id": [300000, 2, 1], "skill": ["a", "b", "a"]}))
    assert actual.loc[0, ["id", "code", "method"]].tolist() == [1.0, "5120", "knn"]


@pytest.mark.parametrize(
    "format_list", ["|".join, " | ".join, repr, lambda skills: repr(skills).replace("'", '"')]
)
def test_delimited_skills_equal_a_list_column(synthetic_postings, format_list):
    cells = pl.Series("skills", [format_list(skills) for skills in synthetic_postings["skills"].to_list()])
    assert impute(synthetic_postings.with_columns(cells)).equals(impute(synthetic_postings))


@pytest.mark.parametrize("literal", ["[1, 22]", "{1,22}", 'c("1", "22")', "['1' '22']", "1|22|"])
def test_lists_are_read_as_other_programs_print_them(literal):
    table = pl.DataFrame({"id": [1, 2, 3], "group": "g", "code": None, "skills": [literal, "22", "[]"]})
    postings = read_postings(table, None, PostingColumns(), with_text=False)
    assert postings.skill_names.to_list() == ["1", "22"]
    assert postings.skills.sizes.tolist() == [2, 1, 0]


def test_values_that_differ_only_in_case_are_kept_apart_with_a_warning(small_tables):
    skills = small_tables[1].with_columns(skill=pl.when(id="5").then(pl.lit("Fry")).otherwise("skill"))
    with pytest.warns(UserWarning, match='such as "Fry" and "fry"'):
        assert impute(small_tables[0], skills)["method"][1] == "frequency"


def test_a_long_table_in_any_order_equals_a_list_column(synthetic_postings):
    long_table = synthetic_postings.filter(pl.col("skills").list.len() > 0).select(ad="id", what="skills")
    for skills in (long_table, long_table.explode("what").sample(fraction=1, shuffle=True, seed=1)):
        assert impute(synthetic_postings.drop("skills"), skills, skills_id="ad").equals(
            impute(synthetic_postings)
        )


def test_an_ambiguous_separator_is_an_error(synthetic_postings):
    joined = synthetic_postings.with_columns(pl.col("skills").list.join("; "))
    with pytest.raises(MetierError, match="`skill_separator`"):
        impute(joined)
    assert impute(joined, skill_separator=";").equals(impute(synthetic_postings))
    with pytest.raises(MetierError, match="`skill_separator`"):
        impute(synthetic_postings, synthetic_postings.select("id", pl.col("skills").list.join("|")))


def test_memory_threads_and_other_unlabelled_rows_change_nothing(synthetic_postings):
    options = {"rescue_no_match": True, "k": 40}
    expected = impute(synthetic_postings, **options)
    assert impute(synthetic_postings, memory_budget=1, threads=3, **options).equals(expected)
    subset = synthetic_postings.filter(pl.col("code").is_not_null() | (pl.col("id") < 100))
    assert impute(subset, **options).equals(expected.filter(pl.col("id") < 100))


@pytest.mark.parametrize(
    ("column", "value", "other"),
    [("sector", "food", "FOOD"), ("group", "0110", "110"), ("group", "head cook", "head  cook")],
)
def test_near_duplicate_sectors_and_groups_give_a_warning(small_tables, column, value, other):
    postings = small_tables[0].with_columns(pl.Series(column, [value] * 6 + [other]))
    with pytest.warns(UserWarning, match=f"2 {column}s differ only in how they are typed"):
        impute(postings, small_tables[1])


@pytest.mark.parametrize("role", ["group", "sector", "skill"])
def test_a_warning_says_when_labelled_and_unlabelled_rows_have_no_value_in_common(small_tables, role):
    recoded = pl.when(pl.col("id") > "3").then("uri:" + pl.col(role)).otherwise(role).alias(role)
    tables = [table.with_columns(recoded) if role in table.columns else table for table in small_tables]
    with pytest.warns(UserWarning, match=f"No posting to fill in shares a {role}"):
        impute(*tables)


def test_a_warning_says_when_only_labelled_rows_have_skills(small_tables):
    with pytest.warns(UserWarning, match="No posting to fill in shares a skill"):
        impute(small_tables[0], small_tables[1].filter(pl.col("id") <= "3"))


@pytest.mark.parametrize("placeholder", ["unknown", "Not stated", "NA", " ", "-9", "-99.0"])
def test_a_placeholder_label_is_filled_in_and_never_imputed(small_tables, placeholder):
    postings = small_tables[0].with_columns(code=pl.when(id="4").then(pl.lit(placeholder)).otherwise("code"))
    assert impute(postings, small_tables[1]).equals(impute(*small_tables))


@pytest.mark.parametrize("word", ["Unclassifiable", "-42"])
def test_a_placeholder_among_the_codes_is_named_and_can_be_declared_missing(small_tables, word):
    postings = small_tables[0].with_columns(code=pl.when(id="4").then(pl.lit(word)).otherwise("code"))
    with pytest.warns(UserWarning, match=f'1 of the postings have the label "{word}".*`missing`'):
        assert impute(postings, small_tables[1]).height == 3
    assert impute(postings, small_tables[1], missing=[word]).equals(impute(*small_tables))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (pl.col("code").fill_null("9999"), 'such as "9999"'),
        (pl.lit(None, pl.String), "No posting has a code"),
    ],
)
def test_a_warning_says_why_nothing_was_filled_in(small_tables, code, message):
    with pytest.warns(UserWarning, match=message):
        assert impute(small_tables[0].with_columns(code=code), small_tables[1])["code"].count() == 0


def test_rows_come_in_input_order(synthetic_postings):
    assert impute(synthetic_postings.reverse()).equals(impute(synthetic_postings).reverse())


def test_max_train_gives_a_warning_and_can_be_disabled(synthetic_postings):
    with pytest.warns(UserWarning, match="only 20 of the labelled rows in group 1, 2, 3, 4"):
        subsampled = impute(synthetic_postings, max_train=20)
    assert not subsampled.equals(impute(synthetic_postings))
    assert impute(synthetic_postings, max_train=None, rescue_max_train=float("inf")).equals(
        impute(synthetic_postings)
    )


def test_duplicate_ids_are_merged_if_they_agree(small_tables):
    postings, skills = small_tables
    with pytest.warns(UserWarning, match=r"7 rows .* repeat"):
        assert impute(pl.concat([postings, postings]), skills).equals(impute(*small_tables))
    other = postings[2].with_columns(code=pl.lit(None, pl.String))
    with pytest.raises(MetierError, match=r'Rows 3 and 8 .* id "3" and differ in "code"'):
        impute(pl.concat([postings, other]), skills)


def test_skills_of_unknown_postings_are_counted_and_refused_if_all_are(small_tables):
    postings, skills = small_tables
    unmatched_skills = skills.with_columns(pl.col("id") + ".0")
    with pytest.warns(UserWarning, match=r"9 rows .* match no posting"):
        assert impute(postings, pl.concat([skills, unmatched_skills])).equals(impute(*small_tables))
    with pytest.raises(MetierError, match=r'No id .* matches a posting. One row has the id "1\.0"'):
        impute(postings, unmatched_skills)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0}, {"k": 2.5}, {"k": "7"}, {"k": True}, {"k": 10**6}, {"rescue_k": -1}, {"max_train": 0},
        {"sector_boost": 0}, {"sector_boost": float("nan")}, {"threads": 0}, {"memory_budget": 0},
        {"rescue_no_match": "no"}, {"dense_budget": 1}, {"group": "isco"}, {"label": "group"},
        {"title": "id"},
    ],
)  # fmt: skip
def test_bad_arguments_are_errors_that_name_them(small_tables, options):
    with pytest.raises(MetierError, match=f"(?i){next(iter(options))}"):
        impute(*small_tables, **options)


def test_a_posting_needs_an_id(small_tables):
    with pytest.raises(MetierError, match=r"Row 2 .* has no id"):
        impute(small_tables[0].with_columns(pl.col("id").replace("2", None)), small_tables[1])


def test_tables_without_rows_give_no_rows(small_tables):
    actual = impute(small_tables[0].clear(), small_tables[1].clear())
    assert actual.columns == ["id", "code", "confidence", "probability", "method"]
    assert actual.height == 0


def test_probability_is_calibrated_where_confidence_is_not(synthetic_postings):
    actual = (
        impute(synthetic_postings, rescue_no_match=True)
        .drop_nulls("code")
        .join(synthetic_postings["id", "true_code"], on="id")
    )
    is_correct = (actual["code"] == actual["true_code"]).to_numpy()
    confidence_error, probability_error = (
        compute_reliability(actual[name].to_numpy(), is_correct, np.ones(len(is_correct))).error.value
        for name in ("confidence", "probability")
    )
    assert probability_error < 0.05
    assert confidence_error > 0.08


def test_one_dissimilar_neighbor_gives_a_low_probability():
    skills = [["a", *"mnopqrst"], ["b"], ["b"], ["a", *"uvwxyz"]]
    postings = pl.DataFrame({"id": range(4), "group": "g", "code": ["1", "2", "2", None], "skills": skills})
    _, code, confidence, probability, _ = impute(postings).row(0)
    assert code == "1"
    assert confidence == 1
    assert probability < 0.5


@given(st.lists(st.text("aB9é", min_size=1, max_size=3), min_size=1), st.sampled_from(["", "posting-"]))
def test_postings_are_sorted_in_the_byte_order_of_their_ids(suffixes, prefix):
    ids = [prefix + suffix for suffix in suffixes]
    table = pl.DataFrame({"id": ids}).with_columns(group=None, code=None, skills=None)
    postings = read_postings(table, None, PostingColumns(), with_text=False)
    assert postings.input_indices.tolist() == [ids.index(id) for id in sorted(set(ids), key=str.encode)]
