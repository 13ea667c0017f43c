"""The public `evaluate` function."""

from os import PathLike
from pathlib import Path
from typing import Any

from metier.coding.coder import Coder
from metier.datasets import ColumnSpec, open_source, read_dataset
from metier.errors import MetierError
from metier.evaluation.results import Evaluation
from metier.evaluation.scoring import evaluate_dataset
from metier.taxonomy.taxonomy import Taxonomy

BUILT_IN_MODELS = ("soc", "isco")


def evaluate(
    labelled: Any,
    model: Coder | str | Path | None = None,
    *,
    baseline: Coder | str | Path | None = None,
    taxonomy: str | Path | Taxonomy | None = None,
    label: str | None = None,
    title: str | None = None,
    description: str | None = None,
    context: str | None = None,
    weight: str | None = None,
    split: str | None = None,
    drop_unknown: bool = False,
    level: str | int | None = None,
    min_confidence: float | None = None,
    target_accuracy: float = 0.9,
) -> Evaluation:
    """Code a labelled file or table, and compare the answers with its labels.

    Args:
        labelled: A path, or a pandas, Polars or Arrow table.
        model: A `Coder` or the path of a saved model. The default is the built-in model.
        baseline: A model to compare with on the same rows: "soc", "isco", a path or a `Coder`.
        taxonomy: A taxonomy whose matcher is evaluated instead.
        label: The label column.
        title: The job title column.
        description: The job description column.
        context: The context column.
        weight: The column of survey weights.
        split: Comma-separated values of the column "split" to keep.
        drop_unknown: Whether to exclude rows with an unknown label, instead of raising.
        level: The level to evaluate, by name or by number from 1.
        min_confidence: The threshold from which a row counts as accepted.
        target_accuracy: The accuracy to find a threshold for.

    Returns:
        The metrics, each with its 95% confidence interval.

    Raises:
        MetierError: An argument, a label or a weight is invalid, or no row is usable.
    """
    with open_source(labelled, ColumnSpec(label, title, description, context, weight, split)) as source:
        coder = load_coder(model, taxonomy)
        dataset = read_dataset(source, coder.taxonomy, drop_unknown=drop_unknown)
        baseline = None if baseline is None else load_reference_coder(baseline, "baseline")
        return evaluate_dataset(coder, dataset, level, min_confidence, target_accuracy, baseline)


def load_reference_coder(model: Coder | str | Path, parameter_name: str) -> Coder:
    """Return the coder that `model` refers to: itself, a built-in model by its name, or a saved model.

    Raises:
        MetierError: `model` is none of those. The message calls it `parameter_name`.
    """
    if isinstance(model, Coder):
        return model
    if isinstance(model, str) and model in BUILT_IN_MODELS:
        return Coder.load() if model == "soc" else Coder.load(taxonomy=model)
    is_path = isinstance(model, str | PathLike)
    if is_path and Path(model).expanduser().is_file():
        return Coder.load(model)
    received = f'"{model}"' if is_path else type(model).__name__
    raise MetierError(f"`{parameter_name}` must be soc, isco or the path of a saved model, got {received}.")


def load_coder(model: Coder | str | Path | None, taxonomy: str | Path | Taxonomy | None) -> Coder:
    """Return `model` if it is a `Coder`, and otherwise `Coder.load(model, taxonomy=taxonomy)`."""
    if not isinstance(model, Coder):
        return Coder.load(model, taxonomy=taxonomy)
    if taxonomy is not None:
        raise MetierError("`model` is a Coder, which has its own taxonomy. Omit `taxonomy`.")
    return model
