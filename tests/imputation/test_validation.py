import numpy as np
import polars as pl
import pytest
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import MultiLabelBinarizer

from metier import Crosswalk, MetierError, impute
from metier.imputation import de_facto_crosswalk, suggest_codes, validate
from metier.imputation.columns import PostingColumns
from metier.imputation.crosswalks import truncate_codes
from metier.imputation.holdout import predict_global_mode, predict_nearest_centroid, predict_sector_mode
from metier.imputation.reader import read_postings
from metier.imputation.sampling import assign_split_scores


def encode_postings(table, **columns):
    return read_postings(table, None, PostingColumns(**columns), with_text=False)


def compute_accuracy(table, is_masked, **options):
    masked = table.with_columns(code=pl.when(~is_masked).then("code"))
    actual = impute(masked, **options).join(table.filter(is_masked)["id", "true_code"], on="id")
    return actual["code"].eq_missing(actual["true_code"]).mean()


@pytest.fixture(scope="module")
def report(synthetic_postings):
    return validate(synthetic_postings, date="posted", months=3)


def test_the_holdout_takes_its_fraction_of_every_code(synthetic_postings):
    postings = encode_postings(synthetic_postings)
    codes = postings.codes[postings.labelled_rows]
    held_out = np.bincount(codes, assign_split_scores(postings, postings.labelled_rows, 0) < 0.2)
    assert np.abs(held_out - 0.2 * np.bincount(codes)).max() <= 1


@pytest.mark.parametrize(
    ("employer", "keep_twins"), [(None, True), ("employer_id", False), ("employer_id", True)]
)
def test_twins_and_employers_stay_on_one_side(synthetic_postings, employer, keep_twins):
    postings = encode_postings(synthetic_postings, employer=employer)
    rows = postings.labelled_rows
    table = synthetic_postings[postings.input_indices[rows]].with_columns(
        pl.col("skills").list.unique().list.sort(),
        split_score=assign_split_scores(postings, rows, 0, keep_twins=keep_twins),
    )
    for column in filter(None, [employer, "skills" if keep_twins else None]):
        clusters = table.filter(pl.col("skills").list.len() > 0).group_by(column)
        assert clusters.agg(pl.col("split_score").n_unique())["split_score"].max() == 1


def test_the_holdout_and_the_sweep_match_separate_runs(synthetic_postings, report):
    postings = encode_postings(synthetic_postings)
    held_out = postings.table["id"][
        postings.labelled_rows[assign_split_scores(postings, postings.labelled_rows, 0) < 0.2]
    ]
    is_held_out = pl.col("id").is_in(held_out.to_list())
    assert report["holdout"]["accuracy"][0] == compute_accuracy(synthetic_postings, is_held_out)
    assert report["holdout"]["accuracy"][0] > report["holdout"]["modal"][0]
    for k, boost in [(1, 1), (5, 2), (25, 10)]:
        cell = report["sweep"].filter(k=k, sector_boost=boost)
        assert cell["accuracy"].item() == compute_accuracy(
            synthetic_postings, is_held_out, k=k, sector_boost=boost
        )


def test_the_breakdowns_add_up_to_the_whole(report):
    total = report["holdout"].row(0, named=True)
    for table in (report["by_method"], report["by_skills"], report["by_level"][-1]):
        assert table["rows"].dot(table["accuracy"]) == pytest.approx(total["rows"] * total["accuracy"])
    assert report["by_level"]["accuracy"][0] > 0.9
    assert report["by_confidence"].filter(by="probability")["accuracy"][0] > 0.9


def test_walk_forward_uses_earlier_months_only(synthetic_postings, report):
    assert report["walk_forward"]["month"].to_list() == ["2025-06", "2025-07", "2025-08"]
    june_accuracy = compute_accuracy(
        synthetic_postings.drop_nulls("code").filter(pl.col("posted") < "2025-07"),
        pl.col("posted") > "2025-06",
    )
    assert report["walk_forward"]["accuracy"][0] == june_accuracy


def test_an_ambiguous_date_is_an_error(synthetic_postings):
    with pytest.raises(MetierError, match='"01/02/2025", whose month is not clear'):
        validate(synthetic_postings.with_columns(posted=pl.lit("01/02/2025")), date="posted")


@pytest.mark.parametrize("rescue", [False, True])
def test_the_expected_accuracy_allows_for_unlabelled_rows_without_a_group(synthetic_postings, rescue):
    actual = validate(synthetic_postings, rescue_no_match=rescue, holdout=0.3)
    true_accuracy = compute_accuracy(synthetic_postings, pl.col("code").is_null(), rescue_no_match=rescue)
    assert actual["expected"]["accuracy"][-1] == pytest.approx(true_accuracy, abs=0.04)
    if not rescue:
        assert actual["holdout"]["accuracy"][0] > true_accuracy + 0.1


def test_the_rescue_pass_and_the_centroid_beat_the_modal_baselines(report):
    actual = dict(report["rescue"]["method", "accuracy"].rows())
    assert min(actual["rescue"], actual["centroid"]) > max(actual["sector_modal"], actual["global_modal"])


def test_the_baselines_predict_the_expected_codes():
    skills = [["a", "b"], ["a", "b"], ["a"], ["c"], ["c"], ["a"], ["z"]]
    columns = {"code": [*"1123", None, None, None], "sector": [*"xxyzyz", "new"], "skills": skills}
    postings = encode_postings(pl.DataFrame({"id": range(7), "group": None} | columns))
    rows = (postings, postings.labelled_rows, postings.unlabelled_rows)
    assert predict_nearest_centroid(*rows).tolist() == [2, 1, -1]
    assert predict_sector_mode(*rows).tolist() == [1, 2, 0]
    assert predict_global_mode(*rows).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("codes", "levels"),
    [
        (["1.2.3", "4.5.6"], ["1", "1.2", "1.2.3"]),
        (["15-12", "29-11"], ["1", "15", "15-1", "15-12"]),
        (["2512.10", "2512.1.4"], ["2512", "2512.10", "2512.10"]),
        (["cook", "chef"], ["cook"]),
    ],
)
def test_levels_follow_the_shape_of_the_codes(codes, levels):
    assert [level[0] for level in truncate_codes(pl.Series(codes))] == levels


def test_the_de_facto_crosswalk_converts_groups_by_their_shares(small_tables, tmp_path):
    links = de_facto_crosswalk(small_tables[0])
    assert links.rows() == [("cook", "5120", 2 / 3, 2), ("cook", "3434", 1 / 3, 1)]
    links.write_csv(tmp_path / "links.csv")
    table = pl.DataFrame({"code": ["cook"], "n": [30]})
    actual = Crosswalk.load(tmp_path / "links.csv").convert(table, count="n", weights="crosswalk")
    assert dict(actual["converted_code", "n"].rows()) == pytest.approx({"5120": 20, "3434": 10})


@pytest.mark.parametrize("level", [None, 1])
def test_suggested_ranks_are_those_of_scikit_learns_multinomial_model(synthetic_postings, level):
    new = synthetic_postings.filter(pl.col("code").is_null(), true_code="23")["id"].head(2).to_list()
    table = synthetic_postings.with_columns(
        group=pl.when(pl.col("id").is_in(new)).then(pl.lit("new")).otherwise("group")
    )
    matrix, is_labelled = (
        MultiLabelBinarizer().fit_transform(table["skills"].to_list()),
        table["code"].is_not_null(),
    )
    model = MultinomialNB(alpha=0.5).fit(matrix[is_labelled], table["code"].drop_nulls().str.slice(0, level))
    probabilities = model.predict_proba(matrix[new].sum(axis=0, keepdims=True))[0]
    actual, best = suggest_codes(table, alpha=0.5, level=level), np.argsort(-probabilities)[:3]
    assert actual["source_code", "rank", "postings"].rows() == [("new", rank, 2) for rank in (1, 2, 3)]
    assert actual["target_code"].to_list() == model.classes_[best].tolist()
    assert actual["probability"].is_sorted(descending=True)


def test_a_suggestions_probability_is_near_the_share_of_its_code_in_a_large_group(synthetic_postings):
    # Each code has four groups, of which a third of the postings have a random code.
    group = pl.when(pl.col("id") % 3 == 0).then(pl.col("true_code").shuffle(0)).otherwise("true_code")
    table = synthetic_postings.with_columns(group=group + "-" + (pl.col("id") % 4).cast(pl.String))
    table = table.with_columns(code=pl.when(pl.col("id") % 4 > 0).then("true_code"))
    postings = table.join(suggest_codes(table, top=1), left_on="group", right_on="source_code")
    accuracy = (postings["true_code"] == postings["target_code"]).mean()
    assert postings["probability"].mean() == pytest.approx(accuracy, abs=0.1)


def test_a_group_with_the_skills_of_a_code_gets_that_code():
    skills = [["a", "b", "c"], ["a", "x", "y"], ["a", "b", "c"], ["unheard of"]]
    table = pl.DataFrame(
        {"id": range(4), "group": [*"pqrs"], "code": ["1", "2", None, None], "skills": skills}
    )
    assert suggest_codes(table, top=1)["source_code", "target_code"].rows() == [("r", "1")]
    assert suggest_codes(table, top=1, groups=["q"])["target_code"].to_list() == ["2"]
