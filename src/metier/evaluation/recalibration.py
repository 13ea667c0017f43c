"""Fitting a coder's confidence to a user's labelled rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metier.coding.batches import map_chunks
from metier.coding.coder import Coder
from metier.coding.label_matrix import LabelMatrix, build_label_matrices, select_evaluation_level
from metier.coding.predictions import Status
from metier.datasets import ColumnSpec, LabelledDataset, open_source, read_dataset
from metier.errors import MetierError
from metier.evaluation.api import load_coder
from metier.metrics.calibration import (
    FOLD_COUNT,
    TemperatureGrid,
    apply_calibration,
    fit_calibration,
    list_temperatures,
    predict_out_of_fold,
)
from metier.metrics.intervals import compute_effective_size
from metier.metrics.reliability import Reliability, compute_reliability
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs

MIN_CALIBRATION_ROWS = 100
# A temperature and one ceiling per level need no more rows than this.
MAX_CALIBRATION_ROWS = 10_000


class Recalibration(NamedTuple):
    """A recalibrated coder, and its reliability at `level`. `after` is measured out of fold."""

    coder: Coder
    level: str
    before: Reliability
    after: Reliability
    notes: list[str]

    def __str__(self) -> str:
        calibration = self.coder.model.calibration
        pairs = zip(self.coder.taxonomy.levels, calibration.ceilings, strict=True)
        ceilings = ", ".join(f"{level} {ceiling:.2f}" for level, ceiling in pairs)
        lines = [
            f"Fitted on {calibration.labelled_rows:,} rows: temperature {calibration.temperature:.3g}; "
            f"ceilings {ceilings}.",
            f'Calibration error at the level "{self.level}":',
            f"  before  {self.before.error}",
            f"  after   {self.after.error}, on held-out rows in {FOLD_COUNT} folds",
            f"Chance alone would give about {self.after.chance_error:.3f}.",
        ]
        if self.after.error.value >= self.before.error.value:
            lines.append(
                "The calibration error did not fall on these rows, so the original model is as good."
            )
        return "\n".join([*lines, *self.notes])


def calibrate(
    labelled: Any,
    model: Coder | str | Path | None = None,
    *,
    taxonomy: str | Path | Taxonomy | None = None,
    label: str | None = None,
    title: str | None = None,
    description: str | None = None,
    context: str | None = None,
    weight: str | None = None,
    split: str | None = None,
    drop_unknown: bool = False,
    level: str | int | None = None,
) -> Coder:
    """Fit a coder's confidence to a labelled file or table. The arguments are those of `evaluate`.

    Returns:
        A new coder. Its `model.card["calibration"]` holds the calibration error before and after.

    Raises:
        MetierError: An argument or a label is invalid, or there are too few rows.
    """
    with open_source(labelled, ColumnSpec(label, title, description, context, weight, split)) as source:
        coder = load_coder(model, taxonomy)
        dataset = read_dataset(source, coder.taxonomy, drop_unknown=drop_unknown)
        return recalibrate(coder, dataset, level).coder


def recalibrate(coder: Coder, dataset: LabelledDataset, level: str | int | None = None) -> Recalibration:
    """Fit the confidence of `coder`, which is not modified, to `dataset`, chiefly at `level`.

    Raises:
        MetierError: The effective number of rows that get a code is below `MIN_CALIBRATION_ROWS`.
    """
    matrices = build_label_matrices(dataset.code_sets, coder.taxonomy)
    depth, notes = select_evaluation_level(level, matrices, coder.taxonomy)
    row_count = len(dataset.labels)
    if row_count > MAX_CALIBRATION_ROWS:
        dataset = dataset.sample(MAX_CALIBRATION_ROWS)
        notes.append(f"Used a random sample of {MAX_CALIBRATION_ROWS:,} of the {row_count:,} rows.")
    grid = _build_grid(coder, dataset.iter_jobs(), dataset.labels, dataset.weights, matrices)
    weights = grid.weights[depth]
    effective_size = compute_effective_size(weights)
    if round(effective_size) < MIN_CALIBRATION_ROWS:
        weighted = f", with an effective size of {effective_size:.0f}" if dataset.source.weight_column else ""
        raise MetierError(
            f"Calibration needs at least {MIN_CALIBRATION_ROWS} rows with a job and a label at the level "
            f'"{coder.taxonomy.levels[depth]}", and does best with 300 or more. '
            f"{dataset.source.name} has {np.count_nonzero(weights):,}{weighted}."
        )
    return _fit_grid(coder, grid, depth, [*dataset.notes, *notes])


def recalibrate_from_arrays(
    coder: Coder, jobs: Jobs, *, code_sets: list[list[str]], labels: np.ndarray, weights: np.ndarray
) -> Coder | None:
    """Return `coder` with its confidence fitted to rows that are already parsed.

    Args:
        coder: The coder to calibrate. It is not modified.
        jobs: The text of the rows.
        code_sets: The distinct sets of accepted codes.
        labels: Index into `code_sets` of each row, of shape (row_count,).
        weights: Positive weight of each row, of shape (row_count,).

    Returns:
        A new coder, or None if the effective sample size is below `MIN_CALIBRATION_ROWS`.
    """
    used_labels, labels = np.unique(labels, return_inverse=True)
    matrices = build_label_matrices([code_sets[label] for label in used_labels], coder.taxonomy)
    depth, _ = select_evaluation_level(None, matrices, coder.taxonomy)
    grid = _build_grid(coder, [(jobs, slice(None))], labels, weights / weights.max(), matrices)
    if round(compute_effective_size(grid.weights[depth])) < MIN_CALIBRATION_ROWS:
        return None
    return _fit_grid(coder, grid, depth, []).coder


def _fit_grid(coder: Coder, grid: TemperatureGrid, depth: int, notes: list[str]) -> Recalibration:
    """Fit the calibration at level `depth`, and record its error before and after in the model card."""
    prior = coder.model.calibration
    level_name = coder.taxonomy.levels[depth]
    before = compute_reliability(*apply_calibration(grid, depth, prior), grid.weights[depth])
    after = compute_reliability(*predict_out_of_fold(grid, depth, prior), grid.weights[depth])
    calibrated = coder.with_calibration(fit_calibration(grid, depth, prior))
    record = {
        "labelled_rows": calibrated.model.calibration.labelled_rows,
        "level": level_name,
        "error_before": round(before.error.value, 4),
        "error_after": round(after.error.value, 4),
    }
    calibrated.model = replace(calibrated.model, card={**calibrated.model.card, "calibration": record})
    return Recalibration(calibrated, level_name, before, after, notes)


def _build_grid(
    coder: Coder,
    batches: Iterable[tuple[Jobs, slice]],
    labels: np.ndarray,
    weights: np.ndarray,
    matrices: list[LabelMatrix],
) -> TemperatureGrid:
    """Score each row once, and check its top prediction at every temperature. Overrides are ignored."""
    temperatures = list_temperatures(coder.model.calibration.temperature)
    chunks = []
    for jobs, batch_slice in batches:
        chunks += map_chunks(partial(_score_chunk, coder, matrices, temperatures, labels[batch_slice]), jobs)
    confidences, is_correct, has_code = (
        np.concatenate(arrays, axis=-1) for arrays in zip(*chunks, strict=True)
    )
    is_exact = np.array([matrix.is_exact[labels] for matrix in matrices])
    return TemperatureGrid(temperatures, confidences, is_correct, weights * is_exact * has_code)


def _score_chunk(
    coder: Coder,
    matrices: list[LabelMatrix],
    temperatures: np.ndarray,
    labels: np.ndarray,
    jobs: Jobs,
    start: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the grid's `confidences` and `is_correct` for `jobs`, and whether each job gets a code."""
    prior = coder.model.calibration
    scores = coder.score(jobs)
    logits = np.asfortranarray(scores.logits)
    rows = np.arange(len(jobs))
    accepted_masks = [matrix.get_accepted_mask(labels[start : start + len(jobs)]) for matrix in matrices]
    confidences = np.zeros((len(temperatures), len(matrices), len(jobs)), np.float32)
    is_correct = np.zeros(confidences.shape, bool)
    for index, temperature in enumerate(temperatures.tolist()):
        # Rescaling the logits simulates a temperature on the same code path as `Coder.code`.
        scaled_scores = scores._replace(logits=logits * (prior.temperature / temperature))
        probabilities, _ = coder.compute_probabilities(jobs, scaled_scores)
        for depth, matrix in enumerate(matrices):
            nodes, top_confidences = probabilities.get_top_k(depth, 1)
            confidences[index, depth] = np.minimum(top_confidences[:, 0] / prior.ceilings[depth], 1)
            is_correct[index, depth] = accepted_masks[depth][rows, matrix.level.node_indices[nodes[:, 0]]]
    _, statuses = coder.compute_probabilities(jobs, scores)
    return confidences, is_correct, statuses == Status.coded
