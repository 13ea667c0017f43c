import re

import polars as pl

from metier import evaluate
from metier.reports import write_report
from metier.reports.page import Section


def test_the_report_is_self_contained_and_shows_the_metrics(coder, overconfident_rows, tmp_path):
    evaluation = evaluate(overconfident_rows, coder)
    write_report(evaluation, tmp_path / "report.html", more=[Section("Training", ["Ten epochs."])])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert 'aria-label="Accuracy against the share of rows coded' in page
    assert 'aria-label="Accuracy against confidence' in page
    assert not re.search(r"https?:|src=|href=|url\(|@import|<script", page)
    for text in (
        str(evaluation.accuracy),
        str(evaluation.macro_f1),
        evaluation.mistakes[0].text,
        "<p>Ten epochs.</p>",
    ):
        assert text in page


def test_user_text_is_escaped(coder, tmp_path):
    table = pl.DataFrame({"title": ["<b>café</b> & bar"], "code": ["A1"], "<i>": [2]})
    write_report(evaluate(table, coder, weight="<i>"), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;café&lt;/b&gt; &amp; bar" in page
    assert "<b>" not in page
    assert "<i>" not in page
