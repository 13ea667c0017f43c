import polars as pl
import pytest

from metier import MetierError, calibrate, evaluate


def test_a_few_hundred_rows_reduce_the_calibration_error_on_new_rows(coder, overconfident_rows):
    fitted, new = calibrate(overconfident_rows.head(400), coder), overconfident_rows.slice(400)
    assert evaluate(new, fitted).calibration.error.value < 0.05
    assert evaluate(new, coder).calibration.error.value > 0.05
    assert fitted.model.name != coder.model.name
    assert coder.model.calibration.temperature == 1


def test_the_card_holds_the_error_before_and_after(coder, overconfident_rows):
    card = calibrate(overconfident_rows, coder).model.card["calibration"]
    assert card["error_before"] == pytest.approx(
        evaluate(overconfident_rows, coder).calibration.error.value, abs=1e-3
    )
    assert card["error_after"] < 0.03


def test_calibrating_again_changes_little(coder, overconfident_rows):
    once = calibrate(overconfident_rows, coder)
    first, second = once.model.calibration, calibrate(overconfident_rows, once).model.calibration
    assert second.temperature == pytest.approx(first.temperature, rel=0.08)
    assert second.ceilings == pytest.approx(first.ceilings, abs=0.03)


def test_too_few_rows_are_refused(coder, overconfident_rows):
    with pytest.raises(MetierError, match=r"at least 100 rows.*has 99\."):
        calibrate(overconfident_rows.head(99), coder)
    with pytest.raises(MetierError, match=r"has 0\."):
        calibrate(overconfident_rows.with_columns(title=pl.lit("retired")), coder)
    with pytest.raises(MetierError, match="effective size of 10"):
        calibrate(overconfident_rows.with_columns(w=(pl.row_index() < 10) * 1e6 + 1), coder, weight="w")


def test_a_large_file_is_sampled(coder, overconfident_rows, monkeypatch):
    monkeypatch.setattr("metier.evaluation.recalibration.MAX_CALIBRATION_ROWS", 1000)
    fitted = calibrate(overconfident_rows.sort("code"), coder)
    assert fitted.model.calibration.labelled_rows == 1000
    assert evaluate(overconfident_rows, fitted).calibration.error.value < 0.04
