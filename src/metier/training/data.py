"""Reading labelled and unlabelled jobs from a user's file or table."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from metier.datasets import ColumnSpec, TableSource, open_source, read_dataset
from metier.errors import MetierError, format_items
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs

MIN_UNLABELLED_JOBS = 100
OTHER_SPLIT_REASON = "in the test split or in none"
_TRAINING_SPLITS = {"train", "training"}
_VALIDATION_SPLITS = {"validation", "valid", "val", "dev", "development"}
_TEST_SPLITS = {"test", "testing", "holdout"}


class TrainingRows(NamedTuple):
    """The usable rows of a labelled table.

    Attributes:
        jobs: The text of each row.
        labels: The accepted codes of each row.
        is_validation: Boolean mask of the validation rows; None if there is no split column.
        has_test_rows: Whether the table also has test rows.
        exclusion_counts: Number of excluded rows by reason, as the model card stores it.
    """

    jobs: Jobs
    labels: list[list[str]]
    is_validation: np.ndarray | None
    has_test_rows: bool
    exclusion_counts: dict[str, int]


def exclude_test_rows(source: TableSource) -> TableSource:
    """Return `source` restricted to training and validation rows, with no auto-detected context column."""
    column_spec = _disable_context_detection(source.column_spec)
    if source.splits is None:
        return replace(source, column_spec=column_spec)
    split_names = set(source.splits.unique())
    if unknown_names := sorted(split_names - {"", *_TRAINING_SPLITS, *_VALIDATION_SPLITS, *_TEST_SPLITS}):
        raise MetierError(
            f'The column "{source.split_column}" must say train, validation or test, and {source.name} has: '
            f"{format_items(unknown_names)}. Rename the column if it means something else."
        )
    usable_names = split_names - _TEST_SPLITS
    # Rows with an empty split are training rows only if no row is marked as one.
    if split_names & _TRAINING_SPLITS:
        usable_names.discard("")
    if usable_names <= _VALIDATION_SPLITS:
        raise MetierError(f'{source.name} has no row with "train" in the column "{source.split_column}".')
    return replace(source, column_spec=replace(column_spec, split=",".join(sorted(usable_names))))


def read_training_rows(source: TableSource, taxonomy: Taxonomy, *, drop_unknown: bool) -> TrainingRows:
    """Return the rows of `source` that have text and a code of `taxonomy`.

    Raises:
        MetierError: A label is not in `taxonomy`, and `drop_unknown` is False.
    """
    dataset = read_dataset(source, taxonomy, drop_unknown=drop_unknown)
    jobs = _concatenate_jobs(batch for batch, _ in dataset.iter_jobs())
    has_code = np.array(list(map(bool, dataset.code_sets)))[dataset.labels]
    texts = zip(jobs.titles, jobs.descriptions or jobs.titles, strict=True)
    has_text = np.array([bool(title.strip() or description.strip()) for title, description in texts])
    usable_rows = np.flatnonzero(has_code & has_text)
    exclusion_counts = {
        OTHER_SPLIT_REASON: dataset.exclusion_counts.other_split,
        "with no label": dataset.exclusion_counts.unlabelled + int((~has_code).sum()),
        "with an unknown label": dataset.exclusion_counts.unknown_label,
        "with no text": int((has_code & ~has_text).sum()),
    }
    is_validation = None
    if source.splits is not None:
        is_validation = source.splits.is_in(_VALIDATION_SPLITS).to_numpy()[dataset.row_indices[usable_rows]]
    return TrainingRows(
        jobs=jobs.take(usable_rows.tolist()),
        labels=[dataset.code_sets[label] for label in dataset.labels[usable_rows]],
        is_validation=is_validation,
        has_test_rows=source.splits is not None and bool(source.splits.is_in(_TEST_SPLITS).any()),
        exclusion_counts={reason: count for reason, count in exclusion_counts.items() if count},
    )


def read_unlabelled(unlabelled: Any, column_spec: ColumnSpec) -> Jobs:
    """Return the jobs of the file or table `unlabelled`, from the text columns that `column_spec` names."""
    column_spec = replace(_disable_context_detection(column_spec), label=None, split=None)
    with open_source(unlabelled, column_spec) as source:
        jobs = read_jobs(source)
    if len(jobs) < MIN_UNLABELLED_JOBS:
        raise MetierError(f"`unlabelled` must have at least {MIN_UNLABELLED_JOBS} jobs, got {len(jobs)}.")
    return jobs


def read_jobs(source: TableSource) -> Jobs:
    """Return the jobs of all rows of `source`."""
    return _concatenate_jobs(map(source.extract_jobs, source.iter_batches()))


def _disable_context_detection(column_spec: ColumnSpec) -> ColumnSpec:
    """Read a context column only if it is named, since such columns often leak the label."""
    return replace(column_spec, context=column_spec.context or "")


def _concatenate_jobs(batches: Iterable[Jobs]) -> Jobs:
    """Join the batches. An optional field that is empty in every row becomes None."""
    titles: list[str] = []
    descriptions: list[str] = []
    contexts: list[str] = []
    for batch in batches:
        titles += batch.titles
        descriptions += batch.descriptions or [""] * len(batch)
        contexts += batch.contexts or [""] * len(batch)
    return Jobs(titles, descriptions if any(descriptions) else None, contexts if any(contexts) else None)
