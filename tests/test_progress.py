from contextlib import nullcontext

from metier import progress as progress_module
from metier.progress import redirect_progress, show_progress


def test_log_has_one_line_for_each_stage(capsys):
    with show_progress() as progress:
        for stage, fraction in [("Reading", 0), ("Reading", 0.5), ("Training", 0)]:
            progress(stage, fraction)
    assert capsys.readouterr().err == "Reading\nTraining\n"


def test_log_repeats_a_long_stage_with_its_percentage(capsys, monkeypatch):
    monkeypatch.setattr(progress_module, "_LOG_INTERVAL_SECONDS", 0)
    with show_progress() as progress:
        progress("Training", 0)
        progress("Training", 0.4)
    assert capsys.readouterr().err == "Training\nTraining: 40%\n"


def test_work_shorter_than_the_delay_prints_nothing(capsys):
    with show_progress(delay_seconds=3600) as progress:
        progress("Training", 0)
    assert capsys.readouterr().err == ""


def test_a_redirect_receives_the_reports_within_its_block(capsys):
    reports = []
    display = nullcontext(lambda *report: reports.append(report))
    with redirect_progress(lambda: display), show_progress(delay_seconds=3600) as progress:
        progress("Fitting", 0.5)
    with show_progress() as progress:
        progress("Training", 0)
    assert reports == [("Fitting", 0.5)]
    assert capsys.readouterr().err == "Training\n"
