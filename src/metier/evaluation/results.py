"""The result of an evaluation, and its text and tables for the terminal and the HTML report.

The field names of the result types are public: they are documented attributes and the keys of the JSON.
"""

from dataclasses import dataclass
from textwrap import fill
from typing import Any, NamedTuple

from metier.datasets import ExclusionCounts
from metier.evaluation.comparison import Comparison, build_change_table, describe_comparison
from metier.formatting import TextTable, to_json_value
from metier.metrics.intervals import Estimate
from metier.metrics.reliability import CoveragePoint, Reliability

_JSON_FORMAT_VERSION = 1
_JSON_DECIMALS = 6
_DISPLAY_THRESHOLDS = (0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9)
_LINE_WIDTH = 110
# Recalibration is advised if the calibration error is significant and above this.
_MAX_ACCEPTABLE_CALIBRATION_ERROR = 0.05


class GroupMetrics(NamedTuple):
    """The metrics of the rows whose label is in one top-level group."""

    code: str
    title: str
    rows: int
    accuracy: Estimate
    share_accepted: Estimate
    accepted_accuracy: Estimate | None


class Confusion(NamedTuple):
    """A pair of label and wrong answer, where None is no code. `share` is its fraction of all weight."""

    label: str | None
    label_title: str | None
    answer: str | None
    answer_title: str | None
    rows: int
    share: Estimate


class Misclassification(NamedTuple):
    """One wrongly coded job. `row` counts from 1, and in a file includes the header."""

    row: int
    text: str
    label: str | None
    label_title: str | None
    answer: str | None
    answer_title: str | None
    confidence: float | None


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The metrics of the answers at `level`, with 95% confidence intervals. It prints as a summary.

    Attributes:
        columns: The input column of each role.
        broader_labels: Number of rows whose label is above `level`.
        no_code: Number of rows that got no code.
        calibration: None if no row has both a code and a label at `level`.
        accepted: The coverage and accuracy at the minimum confidence.
        target: The lowest point of `curve` whose whole interval reaches `target_accuracy`, if any.
        baseline: The comparison with another model, if one was given.
    """

    model: str
    level: str
    rows: int
    effective_rows: float
    columns: dict[str, str]
    left_out: ExclusionCounts
    broader_labels: int
    no_code: int
    statuses: dict[str, int]
    accuracy: Estimate
    levels: dict[str, Estimate]
    top_k: dict[int, Estimate]
    mrr: Estimate
    macro_precision: Estimate
    macro_recall: Estimate
    macro_f1: Estimate
    calibration: Reliability | None
    accepted: CoveragePoint
    target_accuracy: float
    target: CoveragePoint | None
    curve: list[CoveragePoint]
    groups: list[GroupMetrics]
    confusions: list[Confusion]
    mistakes: list[Misclassification]
    notes: list[str]
    baseline: Comparison | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return every field as a JSON value, and the format version."""
        return to_json_value({"format": _JSON_FORMAT_VERSION, **vars(self)}, decimals=_JSON_DECIMALS)

    def __str__(self) -> str:
        return format_summary(self)

    def __repr__(self) -> str:
        return f"<Evaluation of {self.model} on {self.rows:,} rows: accuracy {self.accuracy}>"


def format_summary(evaluation: Evaluation) -> str:
    """Return the report for the terminal, without empty tables."""
    blocks: list[str | TextTable] = [
        f"Accuracy: {evaluation.accuracy}. {describe_scope(evaluation)}",
        *evaluation.notes,
        *build_comparison_blocks(evaluation),
        build_level_table(evaluation),
        build_metric_table(evaluation),
        describe_calibration(evaluation),
        build_bin_table(evaluation),
        describe_target(evaluation),
        build_threshold_table(evaluation),
        build_group_table(evaluation, with_intervals=False),
        build_confusion_table(evaluation),
    ]
    return "\n\n".join(
        fill(block, _LINE_WIDTH, break_on_hyphens=False) if isinstance(block, str) else str(block)
        for block in blocks
        if isinstance(block, str) or block.rows
    )


def build_comparison_blocks(evaluation: Evaluation) -> list[str | TextTable]:
    """Return the text and the table of the comparison with the baseline, or nothing without one."""
    if evaluation.baseline is None:
        return []
    return [describe_comparison(evaluation.baseline), build_change_table(evaluation.baseline)]


def describe_scope(evaluation: Evaluation) -> str:
    """State the model, the level, the columns and the row counts."""
    columns = ", ".join(f'{role} from "{column}"' for role, column in evaluation.columns.items())
    statuses = ", ".join(f"{count:,} {status}" for status, count in evaluation.statuses.items())
    size_note = (
        f" (effective size {evaluation.effective_rows:,.0f})" if "weight" in evaluation.columns else ""
    )
    no_code_note = " (wrong, unless labelled none)" if evaluation.no_code else ""
    return (
        f'Model {evaluation.model}, level "{evaluation.level}". Read {columns}. '
        f"Labelled rows: {evaluation.rows:,}{size_note}. Statuses: {statuses}. "
        f"Rows that got no code: {evaluation.no_code:,}{no_code_note}. Brackets hold 95% intervals."
    )


def describe_calibration(evaluation: Evaluation) -> str:
    """State the calibration error, and advise recalibration if it is high."""
    if evaluation.calibration is None:
        return "The calibration error is undefined: no row has both a code and a label at this level."
    error = evaluation.calibration.error
    chance_error = evaluation.calibration.chance_error
    text = f"Calibration error: {error}. Chance alone would give about {chance_error:.3f} on these rows."
    if error.low > chance_error and error.value > _MAX_ACCEPTABLE_CALIBRATION_ERROR:
        text += " To fit the confidence to rows like these, run metier calibrate."
    return text


def describe_target(evaluation: Evaluation) -> str:
    """State the threshold that reaches the target accuracy, or else the nearest one."""
    target = f"{evaluation.target_accuracy:g}"
    if evaluation.target:
        return f"For an accuracy of at least {target}: --min-confidence {_describe_point(evaluation.target)}."
    text = f"No threshold is shown to reach an accuracy of {target}, allowing for sampling error."
    nearest = max(evaluation.curve, key=lambda point: point.accuracy.low if point.accuracy else -1)
    if nearest.accuracy:
        text += f" The nearest: {_describe_point(nearest)}."
        if nearest.accuracy.value > evaluation.target_accuracy:
            text += " More labelled rows may show that it does."
    return text


def select_display_points(evaluation: Evaluation) -> list[CoveragePoint]:
    """Return the curve at round thresholds, at the minimum confidence and at the target, ascending."""
    round_points = [point for point in evaluation.curve if point.threshold in _DISPLAY_THRESHOLDS]
    points = filter(None, (*round_points, evaluation.accepted, evaluation.target))
    return sorted({point.threshold: point for point in points}.values())


def build_level_table(evaluation: Evaluation) -> TextTable:
    """Tabulate the accuracy at each level."""
    rows: list[tuple[str, ...]] = [(level, str(accuracy)) for level, accuracy in evaluation.levels.items()]
    return TextTable(("Level", "Accuracy"), rows)


def build_metric_table(evaluation: Evaluation) -> TextTable:
    """Tabulate the ranking metrics and the macro averages."""
    metrics = {
        **{f"Top {k}": accuracy for k, accuracy in evaluation.top_k.items() if k > 1},
        "Mean reciprocal rank": evaluation.mrr,
        "Macro precision": evaluation.macro_precision,
        "Macro recall": evaluation.macro_recall,
        "Macro F1": evaluation.macro_f1,
    }
    rows: list[tuple[str, ...]] = [(name, str(estimate)) for name, estimate in metrics.items()]
    return TextTable((f"At the {evaluation.level} level", "Value"), rows)


def build_bin_table(evaluation: Evaluation) -> TextTable:
    """Tabulate the bins of the reliability diagram."""
    bins = evaluation.calibration.bins if evaluation.calibration else []
    rows: list[tuple[str, ...]] = [
        (f"{low:.1f} to {high:.1f}", f"{row_count:,}", f"{confidence:.3f}", str(accuracy))
        for low, high, row_count, confidence, accuracy in bins
    ]
    return TextTable(("Confidence", "Rows", "Mean", "Accuracy"), rows)


def build_threshold_table(evaluation: Evaluation) -> TextTable:
    """Tabulate the coverage and accuracy at `select_display_points`."""
    rows: list[tuple[str, ...]] = [
        (f"{point.threshold:g}", f"{point.rows:,}", str(point.share), _format_estimate(point.accuracy))
        for point in select_display_points(evaluation)
    ]
    return TextTable(("Threshold", "Rows", "Share coded", "Accuracy"), rows)


def build_group_table(evaluation: Evaluation, *, with_intervals: bool = True) -> TextTable:
    """Tabulate the metrics by top-level group. `with_intervals` applies to the last two columns."""
    rows: list[tuple[str, ...]] = [
        (
            _format_node(group.code, group.title),
            f"{group.rows:,}",
            str(group.accuracy),
            _format_estimate(group.share_accepted, with_interval=with_intervals),
            _format_estimate(group.accepted_accuracy, with_interval=with_intervals),
        )
        for group in evaluation.groups
    ]
    coverage_heading = f"Coded at {evaluation.accepted.threshold:g}"
    return TextTable(("Label's group", "Rows", "Accuracy", coverage_heading, "Their accuracy"), rows)


def build_confusion_table(evaluation: Evaluation) -> TextTable:
    """Tabulate the most frequent pairs of label and wrong answer."""
    rows: list[tuple[str, ...]] = [
        (
            _format_node(confusion.label, confusion.label_title),
            _format_node(confusion.answer, confusion.answer_title),
            f"{confusion.rows:,}",
        )
        for confusion in evaluation.confusions
    ]
    return TextTable(("Label", "Mistaken for", "Rows"), rows, text_column_count=2)


def build_misclassification_table(evaluation: Evaluation) -> TextTable:
    """Tabulate the most confident errors."""
    rows: list[tuple[str, ...]] = [
        (
            error.text,
            _format_node(error.label, error.label_title),
            _format_node(error.answer, error.answer_title),
            "-" if error.confidence is None else f"{error.confidence:.2f}",
            str(error.row),
        )
        for error in evaluation.mistakes
    ]
    return TextTable(("Text", "Label", "Answer", "Confidence", "Row"), rows, text_column_count=3)


def _describe_point(point: CoveragePoint) -> str:
    accuracy = _format_estimate(point.accuracy)
    return f"{point.threshold:g} codes {point.share.value:.1%} of rows, with accuracy {accuracy}"


def _format_estimate(estimate: Estimate | None, *, with_interval: bool = True) -> str:
    if estimate is None:
        return "-"
    return str(estimate) if with_interval else f"{estimate.value:.2f}"


def _format_node(code: str | None, title: str | None) -> str:
    return f"{code} {title}" if code else "no code"
