"""The report sections of a model that was trained on labelled rows."""

import math
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element

from metier.coding.embeddings import NodeEmbeddings
from metier.evaluation.results import Evaluation, build_confusion_table
from metier.formatting import TextTable
from metier.reports.charts import Axis, Chart, get_color_class
from metier.reports.node_map import build_node_map
from metier.reports.page import ColumnLayout, Section
from metier.scorers.model_file import Model
from metier.training.card import format_card

# Display names by their keys in the model card.
_TRIPLET_NAMES = {
    "parent_child": "Parent, its child, another's child",
    "similar": "Node, a similar one, another",
}
_LOSS_NAMES = {"training_loss": "Training, all losses", "validation_loss": "Validation, cross-entropy"}
_ACCURACY_NAMES = {
    "validation_accuracy": "Accuracy",
    "validation_mrr": "Mean reciprocal rank",
    "validation_top_level_accuracy": "Top level",
}


def build_training_sections(model: Model, node_embeddings: NodeEmbeddings) -> list[Section]:
    """Return the sections on `model`'s card and learning curves, its triplet accuracy, and its node map."""
    fields = [line.partition(":") for line in format_card(model).splitlines()]
    card_rows: list[tuple[str, ...]] = [(name, value.strip()) for name, _, value in fields]
    card_table = TextTable(("Model card", ""), card_rows, text_column_count=2)
    charts = [
        _plot_curves(model.card, "Loss", _LOSS_NAMES),
        _plot_curves(model.card, "On validation rows", _ACCURACY_NAMES),
    ]
    return [
        Section(
            "Training", [card_table, "Dashes mark the epoch whose weights were kept.", ColumnLayout(charts)]
        ),
        _build_triplet_section(model.card["triplet_ranking_accuracy"]),
        build_node_map(model.taxonomy, node_embeddings.embeddings),
    ]


def annotate_confusions(
    evaluation: Evaluation, model: Model, node_embeddings: NodeEmbeddings
) -> list[TextTable | str]:
    """Return a note and the confusion table, with a column that marks pairs joined by a similarity edge."""
    codes = model.taxonomy.nodes["code"]
    sources, targets = node_embeddings.edges.T
    edges = set(map(frozenset, zip(codes.gather(sources), codes.gather(targets), strict=True)))
    has_edge = [
        frozenset((confusion.label, confusion.answer)) in edges for confusion in evaluation.confusions
    ]
    table = build_confusion_table(evaluation)
    rows = [(*row, "yes" if is_joined else "") for row, is_joined in zip(table.rows, has_edge, strict=True)]
    table = table._replace(header=(*table.header, "Similarity edge"), rows=rows)
    if not rows:
        return [table]
    note = (
        f"A similarity edge, in either direction, joins {sum(has_edge)} of these {len(rows)} pairs. "
        f"The edges came from {model.card['graph']['origin']}."
    )
    return [note, table]


def _build_triplet_section(accuracies: Mapping[str, Mapping[str, float | None]]) -> Section:
    rows: list[tuple[str, ...]] = [
        (name, _format_accuracy(accuracies[key]["training"]), _format_accuracy(accuracies[key]["unseen"]))
        for key, name in _TRIPLET_NAMES.items()
    ]
    explanation = (
        "The share of triplets whose first node is nearer to the second than to the third; chance gives "
        "0.5. On training triplets it shows fit only. Unseen triplets have negatives, and similarity "
        "edges, that training never saw. A dash means that there are no such triplets."
    )
    table = TextTable(("Triplet", "Training", "Unseen"), rows)
    return Section("Triplet ranking accuracy (TRA)", [explanation, ColumnLayout([table])])


def _format_accuracy(accuracy: float | None) -> str:
    return "-" if accuracy is None else f"{accuracy:.3f}"


def _plot_curves(card: Mapping[str, Any], label: str, series_names: Mapping[str, str]) -> Element:
    """Plot each key of `series_names` in the card's `curves` against the epoch."""
    epochs = card["curves"]
    best_epoch = card["best_epoch"]["number"]
    max_value = max(epoch[key] for epoch in epochs for key in series_names)
    y_axis = Axis(label, high=max(math.ceil(max_value), 1))
    chart = Chart(f"{label}, by epoch", Axis.from_epoch_count(len(epochs)), y_axis)
    chart.add_line([(best_epoch, y_axis.low), (best_epoch, y_axis.high)], "guide")
    for index, (key, name) in enumerate(series_names.items()):
        color = get_color_class(index)
        points = [(epoch["number"], epoch[key]) for epoch in epochs]
        chart.add_line(points, f"line {color}")
        for number, value in points:
            chart.add_marker((number, value), f"{name}, epoch {number}: {value:.3f}", color)
    return chart.with_legend(series_names.values())
