"""A trained model's predictions as sparse soft labels, and their use in knowledge distillation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from metier.coding.batches import deduplicate_jobs, map_chunks
from metier.coding.coder import Coder
from metier.errors import MetierError
from metier.numeric.top_k import select_top_k
from metier.progress import Progress, ignore_progress
from metier.scorers.base import Scorer
from metier.scorers.ensemble import has_same_occupations
from metier.text.jobs import Jobs
from metier.training.training_set import TrainingSet

_TOP_K = 24
# The teacher's weight in a labelled row's target. The label has the rest.
_TEACHER_WEIGHT = 0.5


class DistillationTargets(NamedTuple):
    """A training set with a teacher's soft labels.

    Attributes:
        dataset: The training set, with the unlabelled jobs among its training rows.
        soft_labels: Shape (row_count, occupation_count). A row sums to the teacher's weight in its target.
        card_entries: Entries for the model card.
    """

    dataset: TrainingSet
    soft_labels: sparse.csr_array
    card_entries: dict[str, str]


def predict_top_k(
    scorer: Scorer, temperature: float, jobs: Jobs, stage: str, progress: Progress
) -> sparse.csr_array:
    """Return each job's 24 highest probabilities times its input quality.

    Args:
        scorer: The model.
        temperature: Divisor of its logits.
        jobs: The jobs to score.
        stage: Name that `progress` receives.
        progress: Called after each chunk.

    Returns:
        Float32 matrix of shape (job_count, occupation_count).
    """

    def predict_chunk(chunk: Jobs, start: int) -> sparse.csr_array:
        logits, input_quality = scorer.score(chunk)
        probabilities = special.softmax(logits / temperature, axis=1) * input_quality[:, None]
        probabilities = probabilities.astype(np.float32)
        # A threshold keeps ties, so that the result does not depend on the order of the occupations.
        thresholds = np.take_along_axis(probabilities, select_top_k(probabilities, _TOP_K)[:, -1:], axis=1)
        probabilities[probabilities < thresholds] = 0
        progress(stage, start / len(jobs))
        return sparse.csr_array(probabilities)

    return sparse.vstack(map_chunks(predict_chunk, jobs), "csr")


def predict_soft_labels(
    coder: Coder, jobs: Jobs, stage: str = "", progress: Progress = ignore_progress
) -> sparse.csr_array:
    """Return `predict_top_k` with rows that sum to 1. A job with an input quality of 0 has an empty row."""
    probabilities = predict_top_k(coder, coder.model.calibration.temperature, jobs, stage, progress)
    probabilities.data /= np.repeat(probabilities.sum(axis=1), np.diff(probabilities.indptr))
    return probabilities


def add_teacher_targets(
    teacher: Coder, dataset: TrainingSet, unlabelled: Jobs | None, progress: Progress
) -> DistillationTargets:
    """Return the `teacher`'s soft labels for the training rows of `dataset` and for the `unlabelled` jobs.

    Raises:
        MetierError: `teacher` and `dataset` have different occupations.
    """
    taxonomy, posting_count = dataset.taxonomy, dataset.posting_count
    if not has_same_occupations(taxonomy, teacher.taxonomy):
        raise MetierError("`teacher` has other occupations than `taxonomy`. Omit `taxonomy`.")
    training_jobs = dataset.jobs.take(dataset.training_rows.tolist())
    targets = _TEACHER_WEIGHT * predict_soft_labels(teacher, training_jobs, "Running the teacher", progress)
    added_jobs = Jobs([])
    if unlabelled is not None:
        distinct_jobs, _ = deduplicate_jobs(unlabelled)
        predictions = predict_soft_labels(
            teacher, distinct_jobs, "Running the teacher on unlabelled jobs", progress
        )
        predicted_rows = np.flatnonzero(np.diff(predictions.indptr))
        added_jobs = distinct_jobs.take(predicted_rows.tolist())
        targets = sparse.vstack([targets, predictions[predicted_rows]], "csr")

    # The margin losses and the prior need a hard label, so an unlabelled job gets the teacher's best code.
    occupations, added_labels = np.unique(targets.argmax(axis=1)[len(training_jobs) :], return_inverse=True)
    added_codes = taxonomy.nodes["code"].gather(taxonomy.occupations[occupations])
    fields = (
        texts and [*texts[:posting_count], *(added_texts or [""] * len(added_jobs)), *texts[posting_count:]]
        for texts, added_texts in zip(dataset.jobs.fields, added_jobs.fields, strict=True)
    )
    extended = replace(
        dataset,
        jobs=Jobs(*fields),  # type: ignore[arg-type]
        code_sets=dataset.code_sets + [[code] for code in added_codes],
        labels=np.insert(dataset.labels, posting_count, added_labels + len(dataset.code_sets)),
        weights=np.insert(dataset.weights, posting_count, np.ones(len(added_jobs))),
        training_rows=np.append(dataset.training_rows, posting_count + np.arange(len(added_jobs))),
        taxonomy_rows=dataset.taxonomy_rows + len(added_jobs),
    )
    entries = targets.tocoo()
    soft_labels = sparse.csr_array(
        (entries.data, (extended.training_rows[entries.row], entries.col)),
        (len(extended.jobs), len(taxonomy.occupations)),
        np.float32,
    )
    method = f"Trained on labelled rows, and distilled from {teacher.model.name}"
    if len(added_jobs):
        method += f" with {len(added_jobs):,} unlabelled jobs"
    return DistillationTargets(extended, soft_labels, {"method": method, "teacher": teacher.model.name})
