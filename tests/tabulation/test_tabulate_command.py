import polars as pl


def test_a_drawn_and_checked_sample_gives_intervals_and_a_report(run_metier, population, tmp_path):
    jobs_path = tmp_path / "jobs.csv"
    sample_path = tmp_path / "sample.csv"
    population.with_columns(
        posted=pl.date(2025, pl.col("id") % 12 + 1, 1), region=pl.col("region") + "<script>"
    ).write_csv(jobs_path)
    assert run_metier("tabulate", jobs_path, "--draw-audit", sample_path).returncode == 0
    pl.read_csv(sample_path).with_columns(checked_code="true_code").write_csv(sample_path)
    options = ["--by", "posted:quarter", "--by", "region", "--report", tmp_path / "report.html"]
    process = run_metier("tabulate", jobs_path, "--audit", sample_path, *options)
    table = pl.read_csv(process.stdout.encode())
    assert table.columns[:3] == ["posted", "region", "occupation_code"]
    assert (table["count_low"] < table["count_high"]).all()
    html = (tmp_path / "report.html").read_text("utf-8")
    assert html.count('class="band"') == 3
    assert "north&lt;script&gt;" in html


def test_an_existing_sample_is_not_overwritten(run_metier, tmp_path):
    path = tmp_path / "sample.csv"
    path.write_text("checked")
    process = run_metier("tabulate", "-", "--draw-audit", path, stdin="title\nnurse\n")
    assert process.returncode == 1
    assert path.read_text() == "checked"


def test_an_ambiguous_date_names_the_flag_and_writes_nothing(run_metier, tmp_path):
    path = tmp_path / "counts.csv"
    process = run_metier(
        "tabulate", "-", "--by", "posted:month", "-o", path, stdin="title,posted\nnurse,01/02/2025\n"
    )
    assert "--date-order dmy or mdy" in process.stderr
    assert not path.exists()
