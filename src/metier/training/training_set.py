"""The training set: labelled postings with their split and weights, and the taxonomy's own titles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from metier.coding.label_matrix import LabelMatrix, build_label_matrices
from metier.errors import MetierError, format_items
from metier.numeric.splits import sample_group_holdout
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.training.config import TrainingConfig
from metier.training.duplicates import NearDuplicates

# Additive smoothing of the occupation counts in a prior.
PRIOR_PSEUDOCOUNT = 0.3
_MIN_LABELLED_ROWS = 20
_MIN_TRAINING_ROWS = 10
_MAX_OCCUPATIONS = 50_000
# More would slow each epoch without changing which one is best.
_MAX_VALIDATION_ROWS = 10_000
# An epoch samples this many taxonomy titles, or as many as there are training rows if that is more.
_TAXONOMY_ROWS_PER_EPOCH = 16_000
# Postings are repeated within an epoch, up to the limit, to reach this ratio.
_TAXONOMY_ROWS_PER_POSTING = 4
_MAX_REPEAT_COUNT = 4
# n copies of a posting have a total weight of n ** (1 - _COPY_DAMPING).
_COPY_DAMPING = 0.5


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The rows that a classifier is trained and validated on.

    Attributes:
        taxonomy: The taxonomy of the labels.
        jobs: The postings, followed by the taxonomy's titles.
        code_sets: The distinct sets of accepted codes.
        labels: Each row's index into `code_sets`.
        weights: Each row's weight in the loss.
        training_rows: Indices of the postings to train on.
        validation_rows: Indices of the postings for early stopping and calibration.
        taxonomy_rows: Indices of the taxonomy's titles.
        validation_weights: Weight of each of `validation_rows` in the metrics.
    """

    taxonomy: Taxonomy
    jobs: Jobs
    code_sets: list[list[str]]
    labels: np.ndarray
    weights: np.ndarray
    training_rows: np.ndarray
    validation_rows: np.ndarray
    taxonomy_rows: np.ndarray
    validation_weights: np.ndarray

    @cached_property
    def label_matrices(self) -> list[LabelMatrix]:
        """The nodes that each code set accepts, for each level from the top."""
        return build_label_matrices(self.code_sets, self.taxonomy)

    @cached_property
    def node_indices(self) -> np.ndarray:
        """The taxonomy node of each row's first code."""
        return np.array([self.taxonomy.node_indices[codes[0]] for codes in self.code_sets])[self.labels]

    @property
    def posting_count(self) -> int:
        """The number of rows that are not taxonomy titles."""
        return len(self.jobs) - len(self.taxonomy_rows)

    @property
    def repeat_count(self) -> int:
        """How often an epoch uses each posting, so that a large taxonomy's titles do not dominate."""
        title_count = min(len(self.taxonomy_rows), _TAXONOMY_ROWS_PER_EPOCH)
        repeat_count = title_count // (_TAXONOMY_ROWS_PER_POSTING * len(self.training_rows))
        return min(max(repeat_count, 1), _MAX_REPEAT_COUNT)

    @property
    def epoch_size(self) -> int:
        """The number of rows in an epoch, including repeats."""
        title_count = min(len(self.taxonomy_rows), max(len(self.training_rows), _TAXONOMY_ROWS_PER_EPOCH))
        return self.repeat_count * len(self.training_rows) + title_count

    @cached_property
    def prior_counts(self) -> np.ndarray:
        """The smoothed training count of each occupation."""
        return self.count_occupations(self.training_rows) + PRIOR_PSEUDOCOUNT

    @cached_property
    def validation_depth(self) -> int:
        """The level of the validation metrics: the default, or the deepest that half the labels reach."""
        labels = self.labels[self.training_rows]
        reached_level_count = sum(matrix.is_exact[labels].mean() >= 0.5 for matrix in self.label_matrices)
        return min(max(reached_level_count - 1, 0), self.taxonomy.get_level_index(None))

    def count_occupations(self, rows: np.ndarray) -> np.ndarray:
        """Return the summed weight of `rows` per occupation. A group label is divided among its members."""
        accepted = self.label_matrices[-1].accepts.astype(np.float32)
        label_weights = np.bincount(self.labels[rows], self.weights[rows], len(self.code_sets))
        return (label_weights / accepted.sum(1)) @ accepted


def build_training_set(
    jobs: Jobs,
    labels: Sequence[Sequence[str]],
    taxonomy: Taxonomy,
    config: TrainingConfig,
    is_validation: np.ndarray | None = None,
) -> TrainingSet:
    """Validate, split and weight the postings, and append the taxonomy's titles.

    Args:
        jobs: The postings.
        labels: The accepted codes of each posting, at any level.
        taxonomy: The taxonomy of the codes.
        config: Provides `taxonomy_weight`, `validation_share` and `seed`.
        is_validation: Boolean mask of the validation rows. If it selects none, they are sampled.

    Raises:
        MetierError: A label is unknown, or there are too few rows or codes.
    """
    _validate_labels(jobs, labels, taxonomy)
    title_codes, titles = _list_taxonomy_titles(taxonomy) if config.taxonomy_weight else ([], [])
    label_keys = pl.Series(["|".join(codes) for codes in labels] + title_codes)
    label_indices = label_keys.rank("dense").to_numpy().astype(np.int64) - 1

    duplicates = NearDuplicates.from_jobs(jobs)
    if is_validation is None or not is_validation.any():
        is_validation = _sample_validation_mask(duplicates.exact_hashes, config)
    training_rows = np.flatnonzero(~is_validation)
    if len(training_rows) < _MIN_TRAINING_ROWS:
        raise MetierError(
            f"Training needs at least {_MIN_TRAINING_ROWS} rows outside the validation split, "
            f"got {len(training_rows)}."
        )
    validation_rows = np.flatnonzero(is_validation)
    validation_rows = validation_rows[:: math.ceil(len(validation_rows) / _MAX_VALIDATION_ROWS)]

    # Reposts of an advert are not independent observations.
    weights = duplicates.estimate_copy_counts(label_indices[: len(jobs)]) ** -_COPY_DAMPING
    weights /= weights[training_rows].mean()
    padding = [""] * len(titles)
    return TrainingSet(
        taxonomy=taxonomy,
        jobs=Jobs(jobs.titles + titles, *(field and field + padding for field in jobs.fields[1:])),
        code_sets=[key.split("|") for key in label_keys.unique().sort()],
        labels=label_indices,
        weights=np.append(weights, np.full(len(titles), config.taxonomy_weight)).astype(np.float32),
        training_rows=training_rows,
        validation_rows=validation_rows,
        taxonomy_rows=np.arange(len(jobs), len(jobs) + len(titles)),
        # Down-weight near-duplicates, so that reposts and training leakage do not dominate calibration.
        validation_weights=duplicates.compute_dedup_weights()[validation_rows],
    )


def _validate_labels(jobs: Jobs, labels: Sequence[Sequence[str]], taxonomy: Taxonomy) -> None:
    if len(labels) != len(jobs) or not all(labels):
        raise MetierError(f"Each of the {len(jobs):,} jobs needs a label.")
    codes = {code for row_codes in labels for code in row_codes}
    if unknown_codes := sorted(code for code in codes if code not in taxonomy):
        raise MetierError(f"These labels are not codes of {taxonomy.name}: {format_items(unknown_codes)}.")
    if len(jobs) < _MIN_LABELLED_ROWS:
        raise MetierError(
            f"Training needs at least {_MIN_LABELLED_ROWS} labelled rows, and does best with thousands; "
            f"got {len(jobs)}."
        )
    if len(codes) == 1:
        raise MetierError(f"Training needs at least 2 distinct labels, but every row has {codes.pop()}.")
    if len(taxonomy.occupations) > _MAX_OCCUPATIONS:
        raise MetierError(
            f"Training takes at most {_MAX_OCCUPATIONS:,} occupations, "
            f"and {taxonomy.name} has {len(taxonomy.occupations):,}."
        )


def _sample_validation_mask(exact_hashes: np.ndarray, config: TrainingConfig) -> np.ndarray:
    """Return a random validation mask that keeps duplicates on the same side of the split."""
    distinct_count = len(np.unique(exact_hashes))
    if distinct_count < _MIN_TRAINING_ROWS:
        raise MetierError(
            f"Training needs at least {_MIN_TRAINING_ROWS} distinct jobs, "
            f"and the {len(exact_hashes):,} rows hold only {distinct_count}."
        )
    size = min(max(round(config.validation_share * len(exact_hashes)), 1), _MAX_VALIDATION_ROWS)
    return sample_group_holdout(exact_hashes, size, config.seed)


def _list_taxonomy_titles(taxonomy: Taxonomy) -> tuple[list[str], list[str]]:
    """Return the codes and texts of every node's titles. A group's title is a label at its level."""
    official = taxonomy.nodes.filter(pl.col("title") != pl.col("code")).select("code", text="title")
    alternative = taxonomy.terms.filter(pl.col("kind") != "keyword").select("code", "text")
    titles = pl.concat([official, alternative]).unique(maintain_order=True)
    return titles["code"].to_list(), titles["text"].to_list()
