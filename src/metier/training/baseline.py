"""The built-in model's accuracy on a training run's validation rows, which the new model has to beat."""

from typing import Any

import numpy as np
from scipy.special import softmax

from metier.coding.batches import map_chunks
from metier.evaluation.api import BUILT_IN_MODELS, load_reference_coder
from metier.scorers.ensemble import has_same_occupations
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.training.training_set import TrainingSet


def evaluate_built_in_model(dataset: TrainingSet) -> dict[str, Any] | None:
    """Return the `name` and `validation_accuracy` of the built-in model with the same occupations, if any.

    The rows, their weights and the level are those of the training loop's validation accuracy.
    """
    names = (name for name in BUILT_IN_MODELS if has_same_occupations(dataset.taxonomy, Taxonomy.load(name)))
    name = next(names, None)
    if name is None:
        return None
    scorer = load_reference_coder(name, "base").scorer
    label_matrix = dataset.label_matrices[dataset.validation_depth]

    def predict_nodes(jobs: Jobs, _start: int) -> np.ndarray:
        probabilities = softmax(scorer.score(jobs).logits, axis=1)
        return (label_matrix.level.members @ probabilities.T).argmax(axis=0)

    rows = dataset.validation_rows
    nodes = np.concatenate(map_chunks(predict_nodes, dataset.jobs.take(rows.tolist())))
    accuracy = np.average(
        label_matrix.accepts[dataset.labels[rows], nodes], weights=dataset.validation_weights
    )
    return {"name": name, "validation_accuracy": float(accuracy)}
