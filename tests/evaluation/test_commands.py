import json

import polars as pl
import pytest

from metier import Coder


def test_evaluate_prints_json_and_writes_a_report(run_metier, labelled_file, tmp_path):
    result = run_metier(
        "evaluate", "-", "--json", "--report", tmp_path / "a.html", stdin=labelled_file.read_text()
    )
    evaluation = json.loads(result.stdout)
    assert evaluation["accuracy"]["value"] == 0.6
    assert evaluation["no_code"] == 1
    assert evaluation["level"] == "detailed"
    assert "dental hygienist" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_a_coded_file_goes_through_an_audit_to_a_new_model(run_metier, tmp_path):
    coded, sample, model = tmp_path / "coded.csv", tmp_path / "sample.csv", tmp_path / "ours.metier"
    titles = pl.DataFrame({"title": ["registered nurse", "electrician", "retired"] * 100})
    Coder.load().code(titles).write_csv(coded)
    assert (
        "Drew 150 of the 200" in run_metier("evaluate", coded, "--audit", sample, "--audit-size", 150).stderr
    )
    checked = pl.when(pl.row_index() % 2 == 0).then("occupation_code").otherwise(pl.lit("none"))
    pl.read_csv(sample).with_columns(checked_code=checked).write_csv(sample)
    assert "checker's work" in run_metier("evaluate", coded, "--audit", sample).stderr
    assert run_metier("evaluate", sample).stdout.startswith("Accuracy: 0.500")
    assert "held-out" in run_metier("calibrate", sample, "-o", model).stdout
    assert Coder.load(model).code("electrician").confidence == pytest.approx(0.5, abs=0.1)


def test_notes_and_errors_name_flags(run_metier, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("title,code,split\nnurse,29-1141,train\nwelder,99-9999,test\n")
    assert "--drop-unknown" in run_metier("evaluate", path).stderr
    assert "--split" in run_metier("evaluate", path, "--drop-unknown").stdout


def test_a_failed_calibration_writes_nothing(run_metier, labelled_file, tmp_path):
    before = labelled_file.read_text()
    for output, message in ((tmp_path / "new.metier", "at least 100"), (labelled_file, "also an input")):
        result = run_metier("calibrate", labelled_file, "-o", output)
        assert result.returncode == 1
        assert message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [before]
