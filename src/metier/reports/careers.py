"""The HTML report of a careers model's evaluation."""

from pathlib import Path
from xml.etree.ElementTree import Element

from metier.careers.evaluation import CareerEvaluation
from metier.reports.charts import Axis, Chart
from metier.reports.page import ColumnLayout, Section, write_page

# The y axis extends this far above the highest value, as a factor.
_AXIS_HEADROOM = 1.1


def write_careers_report(evaluation: CareerEvaluation, basis: str, path: str | Path) -> None:
    """Write `evaluation` as one HTML file at `path`. `basis` is a sentence on how the model was built."""
    sections = [Section("Model", [basis, "In brackets: 95% bootstrap intervals.", *evaluation.notes])]
    sections += [Section(heading, [table]) for heading, table in evaluation.build_tables().items()]
    if evaluation.curve:
        _, losses, mrr_values = zip(*evaluation.curve, strict=True)
        charts = [_plot_curve("Training loss", losses), _plot_curve("Validation MRR", mrr_values)]
        sections.append(Section("TuckER's training", [ColumnLayout(charts)]))
    write_page(path, "Evaluation of career moves", sections)


def _plot_curve(name: str, values: tuple[float, ...]) -> Element:
    y_axis = Axis(name, high=float(f"{max(values) * _AXIS_HEADROOM:.2g}"))
    chart = Chart(f"{name} by epoch", Axis.from_epoch_count(len(values)), y_axis)
    chart.add_line(enumerate(values, 1))
    return chart.svg
