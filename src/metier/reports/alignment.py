"""The HTML report of an alignment's evaluation."""

from pathlib import Path
from xml.etree.ElementTree import Element

from metier.alignment import summary
from metier.alignment.error_kinds import ERROR_KIND_RULE
from metier.alignment.evaluation import AlignmentEvaluation
from metier.reports.charts import Axis, Chart
from metier.reports.page import ColumnLayout, Section, write_page

_THRESHOLD_NOTE = (
    "Among each source's ten best candidates, these count those whose confidence reaches the threshold. "
    "Coverage is the share of sources that have one. A pair that the gold crosswalk lacks counts as wrong. "
    "The relation is judged on all gold pairs, beside the score for always giving the commonest."
)
_ACCEPTANCE_NOTE = (
    "The status sure comes from a threshold that was set beforehand. The most that can be accepted with 90% "
    "right uses the best threshold for these very rows, so it is optimistic."
)


def write_alignment_report(evaluation: AlignmentEvaluation, path: str | Path) -> None:
    """Write `evaluation` as one HTML file at `path`. The detailed sections are of its first method."""
    first = evaluation.results[0]
    sections = [
        Section("Ranking", [summary.describe_scope(evaluation), summary.build_rank_table(evaluation)]),
        Section("At a threshold", [_THRESHOLD_NOTE, summary.build_threshold_table(evaluation)]),
        Section("Accepting first proposals", [_ACCEPTANCE_NOTE, summary.build_acceptance_table(evaluation)]),
        Section(f"Confidence against accuracy: {first.method}", [summary.build_bin_table(first)]),
        Section("Kinds of error", [ERROR_KIND_RULE, summary.build_error_table(evaluation)]),
    ]
    comparisons = [*summary.compare_embedding_methods(evaluation), *summary.describe_error_trend(evaluation)]
    if comparisons:
        sections.append(Section("Across methods", [*comparisons, ColumnLayout([_plot_errors(evaluation)])]))
    error_table = summary.build_misclassification_table(first)
    sections.append(Section(f"Most confident errors: {first.method}", [error_table]))
    write_page(path, "Evaluation of an alignment", sections)


def _plot_errors(evaluation: AlignmentEvaluation) -> Element:
    chart = Chart(
        "Each method's share of unrelated errors against its MRR",
        Axis("Mean reciprocal rank"),
        Axis("Share of errors in both domain and function"),
    )
    points = summary.compute_unrelated_error_rates(evaluation)
    for result, point in zip(evaluation.results, points, strict=True):
        chart.add_marker(point, result.method)
    return chart.svg
