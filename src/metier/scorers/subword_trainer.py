"""The one trainer of subword models: for the built-in encoder, and for fitting it to a taxonomy.

The loss is the cross-entropy of a softmax over scaled cosines between text vectors and class vectors. Both
are updated by Adagrad with one accumulator per row. It needs no PyTorch.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.numeric.embedding_bag import apply_adagrad, expand_bags, get_csr_arrays, sum_rows
from metier.numeric.fixed_point import normalize_rows
from metier.progress import Progress


@dataclass(frozen=True)
class SubwordConfig:
    """Hyperparameters of one training run.

    Attributes:
        epoch_count: Passes over the examples; may be fractional.
        batch_size: Examples per step.
        dropout: Probability that a feature is left out of an example.
        logit_scale: Factor of the cosines.
        table_rate: Peak learning rate of the feature vectors.
        class_rate: Peak learning rate of the class vectors.
        negative_count: Classes sampled per step besides the batch's own, if there are more than that.
    """

    epoch_count: float
    batch_size: int
    dropout: float
    logit_scale: float
    table_rate: float
    class_rate: float
    negative_count: int = 3000
    seed: int = 0


class Task(NamedTuple):
    """One classification problem. Several tasks share the feature vectors.

    Attributes:
        term_weights: Sparse array of shape (example_count, term_count).
        labels: Class index of each example.
        example_weights: Weight of each example in the loss.
        class_vectors: Array of shape (class_count, dimension), which training updates in place.
    """

    term_weights: sparse.csr_array
    labels: np.ndarray
    example_weights: np.ndarray
    class_vectors: np.ndarray


def train_vectors(
    tasks: list[Task],
    term_rows: sparse.csr_array,
    table: np.ndarray,
    config: SubwordConfig,
    progress: Progress,
    stage: str,
) -> None:
    """Update `table` and each task's class vectors in place. The class vectors keep unit length.

    Args:
        tasks: The examples.
        term_rows: Sparse array of shape (term_count, table_row_count): each term's features.
        table: Float32 array of shape (table_row_count, dimension).
        config: The hyperparameters.
        progress: Receives `stage` and the fraction of the steps done.
        stage: Name of this work in progress reports.
    """
    random = np.random.default_rng(config.seed)
    table_accumulators = np.ones(len(table), np.float32)
    class_accumulators = [np.ones(len(task.class_vectors), np.float32) for task in tasks]
    batches = _draw_batches(tasks, config, random)
    for step, (task_index, examples) in enumerate(batches):
        task = tasks[task_index]
        rate_factor = min(1.0, 2 * (1 - step / len(batches)))
        bags = get_csr_arrays(task.term_weights[examples])
        entries = expand_bags(bags, get_csr_arrays(term_rows), config.dropout, int(random.integers(2**62)))
        sums = sum_rows(entries, table)
        lengths = np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-3)
        vectors = sums / lengths

        classes, labels = _sample_classes(task.labels[examples], len(task.class_vectors), config, random)
        class_vectors = task.class_vectors[classes]
        logit_gradients = _compute_logit_gradients((config.logit_scale * vectors) @ class_vectors.T, labels)
        logit_gradients *= config.logit_scale * task.example_weights[examples, None]

        text_gradients = _project_to_tangent(logit_gradients @ class_vectors, vectors) / lengths
        apply_adagrad(entries, text_gradients, table, table_accumulators, rate_factor * config.table_rate)
        class_gradients = _project_to_tangent(logit_gradients.T @ vectors, class_vectors)
        accumulators = class_accumulators[task_index]
        accumulators[classes] += np.vecdot(class_gradients, class_gradients)
        class_gradients *= (rate_factor * config.class_rate / np.sqrt(accumulators[classes]))[:, None]
        task.class_vectors[classes] = normalize_rows(class_vectors - class_gradients)
        progress(stage, (step + 1) / len(batches))


def _draw_batches(
    tasks: list[Task], config: SubwordConfig, random: np.random.Generator
) -> list[tuple[int, np.ndarray]]:
    """Return the task index and example indices of each step, with the tasks interleaved evenly."""
    batches = []
    for task_index, task in enumerate(tasks):
        epochs = [random.permutation(len(task.labels)) for _ in range(int(config.epoch_count) + 1)]
        order = np.concatenate(epochs)[: round(config.epoch_count * len(task.labels))]
        for start in range(0, len(order), config.batch_size):
            batches.append((start / len(order), task_index, order[start : start + config.batch_size]))
    return [
        (task_index, examples) for _, task_index, examples in sorted(batches, key=lambda batch: batch[:2])
    ]


def _sample_classes(
    labels: np.ndarray, class_count: int, config: SubwordConfig, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes of a step's softmax, and each label's index among them."""
    if class_count <= config.negative_count:
        return np.arange(class_count), labels
    classes = np.union1d(labels, random.choice(class_count, config.negative_count, replace=False))
    return classes, classes.searchsorted(labels)


def _compute_logit_gradients(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Overwrite `logits` with softmax(logits) - one_hot(labels). Scaled cosines cannot overflow exp."""
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    logits[np.arange(len(labels)), labels] -= 1
    return logits


def _project_to_tangent(gradients: np.ndarray, unit_vectors: np.ndarray) -> np.ndarray:
    """Backpropagate through normalisation: remove each gradient's component along its unit vector."""
    return gradients - np.vecdot(gradients, unit_vectors)[:, None] * unit_vectors
