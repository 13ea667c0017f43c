"""The HTML report of a coder's evaluation."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from metier.coding.embeddings import NodeEmbeddings
from metier.evaluation import results
from metier.evaluation.results import Evaluation, build_comparison_blocks
from metier.reports.charts import Axis, Chart
from metier.reports.page import Block, ColumnLayout, MetricCards, Section, write_page
from metier.reports.training import annotate_confusions, build_training_sections
from metier.scorers.model_file import Model

# The accuracy axis starts at _ZOOMED_AXIS_START if every plotted accuracy is above _MIN_ZOOMED_ACCURACY.
_ZOOMED_AXIS_START = 0.5
_MIN_ZOOMED_ACCURACY = 0.55


def write_report(
    found: Evaluation, path: str | Path, more: Sequence[Section] = (), *, model: Model | None = None
) -> None:
    """Write an evaluation as one self-contained HTML file.

    Args:
        found: The result of `evaluate`.
        path: The file to write.
        more: Sections to append.
        model: The evaluated `coder.model`. If it was trained on labelled rows, the report also shows its
            training and a map of its nodes.
    """
    sections = _build_sections(found, model)
    if blocks := build_comparison_blocks(found):
        sections.append(Section("Against the baseline", blocks))
    write_page(path, "Evaluation of occupation codes", [*sections, *more])


def _build_sections(evaluation: Evaluation, model: Model | None) -> list[Section]:
    confusions: Sequence[Block] = [results.build_confusion_table(evaluation)]
    training_sections = []
    if model and (node_embeddings := NodeEmbeddings.from_model(model)):
        confusions = annotate_confusions(evaluation, model, node_embeddings)
        training_sections = build_training_sections(model, node_embeddings)
    accuracy = ColumnLayout([results.build_level_table(evaluation), results.build_metric_table(evaluation)])
    coverage = ColumnLayout([_plot_coverage(evaluation), results.build_threshold_table(evaluation)])
    reliability = ColumnLayout([_plot_reliability(evaluation), results.build_bin_table(evaluation)])
    return [
        Section("Summary", [_build_cards(evaluation), results.describe_scope(evaluation), *evaluation.notes]),
        Section("Accuracy", [accuracy]),
        Section("Share coded against accuracy", [results.describe_target(evaluation), coverage]),
        Section("Confidence against accuracy", [results.describe_calibration(evaluation), reliability]),
        Section("By group", [results.build_group_table(evaluation)]),
        Section("Commonest confusions", confusions),
        Section("Most confident errors", [results.build_misclassification_table(evaluation)]),
        *training_sections,
    ]


def _build_cards(evaluation: Evaluation) -> MetricCards:
    estimates = {
        f"Accuracy, {evaluation.level}": evaluation.accuracy,
        f"Share coded at {evaluation.accepted.threshold:g}": evaluation.accepted.share,
        "Accuracy of those": evaluation.accepted.accuracy,
        "Calibration error": evaluation.calibration.error if evaluation.calibration else None,
    }
    return MetricCards(estimates)


def _plot_coverage(evaluation: Evaluation) -> Element:
    curve = [(point.share.value, point.accuracy) for point in evaluation.curve if point.accuracy]
    target = evaluation.target_accuracy
    min_accuracy = min([target, *(accuracy.value for _, accuracy in curve)])
    chart = Chart(
        "Accuracy against the share of rows coded, with its interval and the target",
        Axis("Share of rows coded"),
        Axis(
            "Accuracy (dashes: the target)",
            low=_ZOOMED_AXIS_START if min_accuracy > _MIN_ZOOMED_ACCURACY else 0,
        ),
    )
    chart.add_band(
        [(coverage, accuracy.low) for coverage, accuracy in curve],
        [(coverage, accuracy.high) for coverage, accuracy in curve],
    )
    chart.add_line([(0, target), (1, target)], "guide")
    chart.add_line((coverage, accuracy.value) for coverage, accuracy in curve)
    for point in results.select_display_points(evaluation):
        if point.accuracy:
            chart.add_marker((point.share.value, point.accuracy.value), f"Threshold {point.threshold:g}")
    return chart.svg


def _plot_reliability(evaluation: Evaluation) -> Element:
    chart = Chart(
        "Accuracy against confidence in ten bins. Perfect calibration lies on the diagonal",
        Axis("Confidence (dashes: perfect calibration)"),
        Axis("Accuracy"),
    )
    chart.add_line([(0, 0), (1, 1)], "guide")
    bins = evaluation.calibration.bins if evaluation.calibration else []
    for _, _, row_count, confidence, accuracy in bins:
        chart.add_line([(confidence, accuracy.low), (confidence, accuracy.high)])
        chart.add_marker((confidence, accuracy.value), f"Rows: {row_count:,}")
    return chart.svg
