"""Spark gives the results of one machine. One file, so that parallel test runs start one cluster."""

import shutil
import string
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import metier.spark
from metier import Coder, MetierError, Taxonomy, extract_skills, impute, train
from metier.imputation.columns import PostingColumns
from metier.metrics.calibration import Calibration
from metier.spark.postings import DistributedPostings

TITLES = ["Staff nurse", "welder (nights)", "Sofware engineer", "", None, "retired", "xqzv", "Boss", "повар"]
TITLE_BY_CODE = {"11": "nurse", "12": "dentist", "21": "welder", "22": "engineer"}


@pytest.fixture(scope="module")
def jobs():
    rng = np.random.default_rng(0)
    columns = {
        "Job Title": TITLES,
        "description": ["<p>Cares for patients on a ward.</p>", "Joins steel plates.", None],
        "industry": ["hospital", "shipyard", None],
    }
    sampled_columns = {
        name: pl.Series(cells)[rng.integers(len(cells), size=60)] for name, cells in columns.items()
    }
    return pl.DataFrame({"id": range(60)} | sampled_columns)


@pytest.fixture
def assert_coding_matches_local(to_spark, collect_sorted, jobs):
    def assert_matches(coder, table=jobs, coder_argument=None, **options):
        actual = metier.spark.code(to_spark(table), coder_argument or coder, **options)
        assert_frame_equal(
            collect_sorted(actual), (coder or Coder.load()).code(table, **options), check_exact=True
        )

    return assert_matches


@pytest.fixture(scope="module")
def tiny_encoder(tmp_path_factory):
    import torch
    import transformers

    directory = tmp_path_factory.mktemp("encoder")
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *TITLE_BY_CODE.values(), *letters]
    (directory / "vocab.txt").write_text("\n".join(tokens))
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(
        directory
    )
    return directory


@pytest.fixture(scope="module")
def labelled_titles():
    ranks = ("senior", "junior", "head", "night", "trainee", "relief")
    rows = [(f"{rank} {title}", code) for code, title in TITLE_BY_CODE.items() for rank in ranks]
    return pl.DataFrame(rows, ["title", "code"], orient="row")


def test_the_built_in_model_gives_the_answers_of_one_machine(assert_coding_matches_local):
    assert_coding_matches_local(None)
    options = {"top": 2, "min_confidence": 0.8, "all_levels": True, "level": "onet"}
    assert_coding_matches_local(None, description="", context="industry,id", **options)


def test_overrides_and_calibration_reach_the_executors(assert_coding_matches_local):
    coder = Coder.load(overrides={"boss": "11-1011"})
    assert_coding_matches_local(
        coder.with_calibration(Calibration.create_default(len(coder.taxonomy.levels)))
    )


def test_a_saved_model_is_read_on_the_driver_only(to_spark, collect_sorted, jobs, labelled_titles, tmp_path):
    train(labelled_titles, levels="1", settings={"epochs": 1}).save(path := tmp_path / "own.metier")
    actual, expected = metier.spark.code(to_spark(jobs), path), Coder.load(path).code(jobs)
    path.unlink()
    assert_frame_equal(collect_sorted(actual), expected, check_exact=True)


def test_a_transformer_reaches_the_executors(assert_coding_matches_local, labelled_titles, tiny_encoder):
    assert_coding_matches_local(
        train(labelled_titles, levels="1", encoder=str(tiny_encoder), settings={"epochs": 1})
    )


def test_the_matcher_is_broadcast_with_its_index_and_encoder(
    spark, to_spark, collect_sorted, jobs, tiny_encoder, tmp_path
):
    nodes = pl.DataFrame({"code": list(TITLE_BY_CODE), "title": list(TITLE_BY_CODE.values()), "level": "job"})
    taxonomy = Taxonomy.build(name="own", release="1", language="nl", levels=["job"], nodes=nodes)
    directory = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    coder = Coder.load(taxonomy=taxonomy, encoder=str(directory))
    actual = metier.spark.code(to_spark(jobs), coder)
    shutil.rmtree(directory)
    assert_frame_equal(collect_sorted(actual), coder.code(jobs), check_exact=True)
    assert not Path(spark.conf.get("spark.executorEnv.METIER_HOME")).exists()


def test_a_model_is_sent_once_however_often_it_is_used(spark, to_spark, jobs):
    metier.spark.code(to_spark(jobs), Coder.load())
    broadcast_files = spark.sparkContext.listFiles
    metier.spark.code(to_spark(jobs), Coder.load(), top=3)
    assert broadcast_files
    assert spark.sparkContext.listFiles == broadcast_files


def test_users_columns_come_back_unchanged_whatever_their_types_and_names(spark):
    frame = spark.sql("""
        select concat('nurse ', cast(x'ff' as string)) as `job.title`,
        named_struct('a.b', 1, 'c', array(1, null)) as s, map(1, 'x') as `m``m`,
        cast(1.10 as decimal(38, 20)) as d, timestamp'1500-01-01 00:00:00.000001' as t,
        interval 3 months as i, parse_json('{"a": 1}') as v, null as n, 1 as twice, 2 as twice,
        'mine' as occupation_code, 'also mine' as Occupation_Title
    """)
    actual = metier.spark.code(frame)
    width = len(frame.columns)
    assert actual.columns[: width + 1] == [
        *frame.columns[:-2], "occupation_code_input", "Occupation_Title_input", "occupation_code"
    ]  # fmt: skip
    assert [field.dataType for field in actual.schema][:width] == [field.dataType for field in frame.schema]
    before, after = (table.selectExpr("to_json(struct(*))").first()[0] for table in (frame, actual))
    assert after.startswith(before[: before.index("occupation_code")])
    assert '"occupation_code":"29-1141"' in after


def test_a_lone_text_column_is_taken_for_the_title(assert_coding_matches_local, jobs):
    assert_coding_matches_local(None, jobs.select("id", words="Job Title", ref=pl.lit("A-17")))


def test_a_title_column_of_salutations_is_not_coded(assert_coding_matches_local, jobs):
    assert_coding_matches_local(None, jobs.select("id", Title=pl.lit("Ms"), Occupation="Job Title"))


def test_manual_decisions_survive_coding_again(to_spark, collect_sorted):
    coder = Coder.load()
    table = coder.code(pl.DataFrame({"id": range(3), "title": ["nurse", "welder", "dentist"]})).with_columns(
        occupation_code=pl.Series(["11-1011", None, "11-1011"]),
        occupation_status=pl.Series(["override", "no_match", "coded"]),
        occupation_decided_at=pl.Series([None, "2026-01-05T10:00:00Z", None]),
    )
    actual = collect_sorted(metier.spark.code(to_spark(table)))
    assert actual["occupation_status"].to_list() == ["override", "no_match", "coded"]
    assert_frame_equal(actual, coder.code(table), check_exact=True)


def test_a_filter_on_the_answers_does_not_code_twice(to_spark, jobs, capsys):
    metier.spark.code(to_spark(jobs)).where("occupation_status = 'coded'").explain()
    assert capsys.readouterr().out.count("ArrowEvalPython") == 1


def test_an_executor_that_is_killed_midway_changes_nothing(
    to_spark, collect_sorted, jobs, kill_executor_once
):
    def kill_in_the_third_task(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().partitionId() == 2:
            kill_executor_once()

    coded = metier.spark.code(to_spark(jobs, 4))
    actual = collect_sorted(coded.mapInArrow(kill_in_the_third_task, coded.schema))
    assert_frame_equal(actual, Coder.load().code(jobs), check_exact=True)


def test_executors_keep_to_the_cores_of_a_task(spark):
    from metier.spark.frames import map_partitions

    def count_threads(_):
        from threadpoolctl import threadpool_info

        blas = max(library["num_threads"] for library in threadpool_info())
        return pl.DataFrame({"polars": pl.thread_pool_size(), "blas": blas})

    schema = spark.sql("select 1 as polars, 1 as blas").schema
    assert map_partitions(count_threads, spark.range(2, numPartitions=2), schema).collect() == [
        (1, 1),
        (1, 1),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"title": "role"}, 'no column "role". Its columns are: id, Job Title'),
        ({"top": 0}, "top`? must be"),
        ({"level": "floor"}, "floor"),
        ({"coder": "absent.metier"}, "no model file"),
        ({"coder": 3}, "must be a Coder"),
    ],
)
def test_invalid_coding_options_are_errors_on_the_driver(to_spark, jobs, options, message):
    with pytest.raises(MetierError, match=message):
        metier.spark.code(to_spark(jobs), **options)


def test_other_tables_are_refused(jobs):
    with pytest.raises(MetierError, match="Expected a Spark DataFrame"):
        metier.spark.code(jobs)


@pytest.fixture(scope="module")
def postings():
    """Most rows are in one group. With so few skills, ties between neighbours are everywhere."""
    rng, count = np.random.default_rng(3), 3000
    groups = rng.choice(["1", "2", "3", "4", "5", "", "9"], count, p=[0.6, 0.1, 0.05, 0.05, 0.05, 0.1, 0.05])
    members = rng.integers(3, size=count) * (groups != "5")
    table = pl.DataFrame(
        {
            "id": rng.permutation(count),
            "group": groups,
            "code": [f"{group or 1}{member}" for group, member in zip(groups, members, strict=True)],
            "sector": rng.choice(["A", "B", "", None], count).tolist(),
            "skills": [(rng.integers(8, size=rng.integers(5)) + member).tolist() for member in members],
            "firm": rng.choice([*(f"firm {number} " for number in range(50)), " ", None], count).tolist(),
            "is_labelled": rng.random(count) < 0.6,
        }
    )
    table = table.with_columns(code=pl.when(pl.col("is_labelled") & (pl.col("group") != "9")).then("code"))
    # The modal code of this group is a tie, which the order of the rows settles.
    tied = pl.DataFrame({"id": [5002, 5001, 5003], "group": "7", "code": ["71", "70", None]})
    return (
        pl.concat([table.drop("is_labelled"), tied], how="diagonal").with_row_index("row").cast({"row": int})
    )


@pytest.fixture
def assert_imputation_matches_local(to_spark, collect_sorted):
    def assert_matches(*tables, order=None, rows_per_task=10**6, **options):
        in_order = tables[0].sort(order or pl.col("id").cast(pl.String))
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as expected_warnings:
            expected = impute(in_order, *tables[1:], **options)
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as actual_warnings:
            actual = metier.spark.impute(
                *map(to_spark, tables), order=order, rows_per_task=rows_per_task, **options
            )
        assert_frame_equal(collect_sorted(actual), expected.sort("id"), check_exact=True)
        messages = [
            {str(warning.message) for warning in caught if warning.category is UserWarning}
            for caught in (actual_warnings, expected_warnings)
        ]
        assert messages[0] == messages[1]
        actual.unpersist()
        return expected, " ".join(messages[0])

    return assert_matches


@pytest.mark.slow
def test_a_large_group_and_the_rescue_pass_survive_a_killed_executor(
    assert_imputation_matches_local, postings, kill_executor_once, monkeypatch
):
    from metier.spark import imputation

    class FailingRunner(imputation.TaskRunner):
        def impute_queries(self, task):
            kill_executor_once()
            return super().impute_queries(task)

    monkeypatch.setattr(imputation, "TaskRunner", FailingRunner)
    options = {"rescue_no_match": True, "max_train": 300, "rescue_max_train": 500, "employer": "firm"}
    actual, messages = assert_imputation_matches_local(postings, order="row", rows_per_task=600, **options)
    assert actual["method"].n_unique() == 5
    assert actual.filter(id=5003)["code"].item() == "71"
    assert "Searched only 300 of the labelled rows in group 1." in messages


@pytest.mark.slow
def test_a_long_table_with_duplicates_and_unmatched_ids_is_read_as_on_one_machine(
    assert_imputation_matches_local, postings
):
    skills = postings.select("id", skill="skills").explode("skill").drop_nulls()
    skills = pl.concat([skills, skills.head(50), pl.DataFrame({"id": [-1, None, 0], "skill": [1, 1, None]})])
    table = pl.concat([postings, postings.head(5)]).with_columns(pl.col("id", "code").cast(pl.Float64))
    actual, messages = assert_imputation_matches_local(
        table.drop("skills"), skills, missing=["4"], calibrate=False
    )
    assert actual.filter(id=5003)["code"].item() == "70"
    assert "5 rows of the postings table repeat" in messages
    assert "2 rows of the skills table match no posting" in messages
    assert "1 rows of the skills table have no skill" in messages


def test_delimited_skills_and_disjoint_sectors(assert_imputation_matches_local, postings):
    table = postings.head(200).with_columns(
        pl.col("skills").cast(pl.List(pl.String)).list.join(" | "),
        sector=pl.col("code").is_null().cast(pl.String),
    )
    assert "shares a sector" in assert_imputation_matches_local(table, calibrate=False)[1]


def test_empty_tables_give_empty_results(
    assert_coding_matches_local, assert_imputation_matches_local, jobs, postings
):
    assert_coding_matches_local(None, jobs.clear())
    assert_imputation_matches_local(postings.clear(), calibrate=False)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (pl.col("id") // 2, {}, 'have the id "\\d+" and differ in'),
        (pl.when(pl.col("row") > 0).then("id"), {}, "1 rows of the postings table have no id"),
        (pl.col("id"), {"group": "isco"}, 'no column "isco"'),
        (pl.col("id"), {"order": "skills"}, "`order` must name a column of numbers"),
        (pl.col("id"), {"k": 0}, "`k` must be"),
        (pl.col("id"), {"rows_per_task": 0}, "`rows_per_task` must be"),
        (pl.col("id"), {"blend": True}, "one machine"),
    ],
)
def test_invalid_imputation_inputs_are_errors_on_the_driver(to_spark, postings, change, options, message):
    with pytest.raises(MetierError, match=message):
        metier.spark.impute(to_spark(postings.with_columns(change)), **options)


def test_extracted_skills_match_one_machine(to_spark, collect_sorted, jobs):
    table = jobs.head(8).with_columns(
        description=pl.Series(["Welding, rigging", "Python, SQL", None, "No skill"] * 2),
        code=pl.Series(["51", "15", "11", "11", *[None] * 4]),
    )
    actual = metier.spark.extract_skills(to_spark(table, 1))
    assert_frame_equal(
        collect_sorted(actual, ["id", "rank"]), extract_skills(table).drop("row"), check_exact=True
    )
    rows = DistributedPostings(to_spark(table, 1), None, PostingColumns(), None).rows
    postings = collect_sorted(rows.select("id", "group", "skills")).filter(pl.col("skills").list.len() > 0)
    assert postings["skills"].list.len().to_list() == extract_skills(table)["id"].unique_counts().to_list()
    assert postings["group"].n_unique() == 1
