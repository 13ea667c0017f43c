import json

import polars as pl
import pytest

from metier import impute


@pytest.fixture
def csv_paths(small_tables, tmp_path):
    for name, table in zip(("postings", "skills"), small_tables, strict=True):
        table.write_csv(tmp_path / f"{name}.csv", quote_style="never")
    return tmp_path / "postings.csv", tmp_path / "skills.csv"


def test_rows_go_to_the_output_and_the_summary_to_standard_error(
    run_metier, small_tables, csv_paths, tmp_path
):
    result = run_metier(
        "impute", *csv_paths, "--export-crosswalk", tmp_path / "links.csv", "--max-train", "all"
    )
    assert pl.read_csv(result.stdout.encode(), schema=impute(*small_tables).schema).equals(
        impute(*small_tables)
    )
    assert "3 labelled postings, and 4 to fill in: 2 knn, 1 frequency, 1 no_match." in result.stderr
    assert pl.read_csv(tmp_path / "links.csv")["postings"].to_list() == [2, 1]


def test_a_file_as_r_or_a_spreadsheet_saves_it_reads_as_a_clean_one(small_tables, csv_paths, tmp_path):
    text = (
        small_tables[0]
        .write_csv(null_value="NA", quote_style="never", separator=";")
        .replace(";cook;", "; cook ;")
    )
    csv_paths[0].write_text(text.replace("\n4", "\n;;;\n4") + "\n")
    assert impute(*csv_paths).equals(impute(*small_tables))
    for table, path in zip(small_tables, csv_paths, strict=True):
        table.write_excel(path.with_suffix(".xlsx"))
    assert impute(*(path.with_suffix(".xlsx") for path in csv_paths)).equals(impute(*small_tables))


def test_parquet_keeps_a_missing_sector_apart_from_an_empty_one(small_tables, csv_paths, tmp_path):
    missing = small_tables[0].with_columns(pl.col("sector").replace("", None))
    missing.write_parquet(tmp_path / "postings.parquet")
    assert impute(tmp_path / "postings.parquet", csv_paths[1])["confidence"][1] == 1.5 / 2


def test_validation_prints_a_report_or_json(run_metier, synthetic_postings, tmp_path):
    synthetic_postings.write_parquet(path := tmp_path / "postings.parquet")
    report = json.loads(run_metier("impute", path, "--validate", "--json", "--sweep-k", "3,7").stdout)
    assert {row["k"] for row in report["sweep"]} == {3, 7}
    assert "--keep-twins" in report["notes"][-1]
    assert f"{report['holdout'][0]['accuracy']:.3f}" in run_metier("impute", path, "--validate").stdout


def test_a_failure_leaves_no_output(run_metier, csv_paths, tmp_path):
    result = run_metier("impute", csv_paths[0], "-o", tmp_path / "out.csv")
    assert result.returncode == 1
    assert "Found no skills" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sector-boost", "0"], "--sector-boost must be"),
        (["--group", "isco"], "Choose one with --group"),
        (["--suggest", "{directory}/codes.csv", "--suggest-top", "0"], "--suggest-top must be"),
        (["--keep-twins"], "--keep-twins requires --validate"),
    ],
)
def test_errors_name_the_flag(run_metier, csv_paths, tmp_path, arguments, message):
    arguments = [argument.format(directory=tmp_path) for argument in arguments]
    assert message in run_metier("impute", *csv_paths, *arguments).stderr


def test_an_input_is_never_overwritten(run_metier, csv_paths):
    assert "also an input" in run_metier("impute", *csv_paths, "--suggest", csv_paths[1]).stderr
