"""Reading corrected rows: a labelled table, an overrides file, or a coded file with people's decisions."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from metier.coding.predictions import STATUS_LABELS, Status
from metier.datasets import CHECKED_CODE_COLUMN, TableSource
from metier.errors import MetierError
from metier.taxonomy.taxonomy import Taxonomy
from metier.training.data import OTHER_SPLIT_REASON, TrainingRows, exclude_test_rows, read_training_rows

_CODE_COLUMN = "occupation_code"
_STATUS_COLUMN = "occupation_status"
_DECISION_TIME_COLUMN = "occupation_decided_at"
_OVERRIDE_STATUS = STATUS_LABELS[Status.override]


@dataclass(frozen=True)
class _DecisionSource(TableSource):
    """A coded file, restricted to the rows whose code a person chose."""

    @cached_property
    def in_split(self) -> np.ndarray:
        statuses = self.table.value_labels.decode_labels(self.read(_STATUS_COLUMN).to_series())
        is_decided = (statuses.fill_null("").str.strip_chars() == _OVERRIDE_STATUS).to_numpy()
        in_split = TableSource(self.table, self.column_spec).in_split
        return is_decided if in_split is None else is_decided & in_split


def read_corrections(
    all_rows: TableSource, taxonomy: Taxonomy, *, drop_unknown: bool
) -> tuple[TableSource, TrainingRows]:
    """Return the source with its label column chosen, and its training rows.

    Raises:
        MetierError: A label is not in `taxonomy`, or a coded file has no decision.
    """
    source = exclude_test_rows(all_rows)
    if not _has_labels_in_outputs(source):
        return source, _drop_validation_rows(read_training_rows(source, taxonomy, drop_unknown=drop_unknown))
    source = _DecisionSource(source.table, replace(source.column_spec, label=_CODE_COLUMN))
    if not source.in_split.any():
        raise MetierError(
            f'{source.name} has no corrections: no row has the {_STATUS_COLUMN} "{_OVERRIDE_STATUS}". Review '
            "some rows first, or name the column of correct codes with `label`."
        )
    rows = read_training_rows(source, taxonomy, drop_unknown=drop_unknown)
    reason = "with no code from a reviewer"
    if source.splits is not None:
        reason += " or in another split"
    counts = {reason if key == OTHER_SPLIT_REASON else key: n for key, n in rows.exclusion_counts.items()}
    return source, _drop_validation_rows(rows._replace(exclusion_counts=counts))


def _has_labels_in_outputs(source: TableSource) -> bool:
    """Return whether the labels are the decisions in a coded file's own output columns."""
    columns = set(source.table.columns)
    if source.column_spec.label or not {_CODE_COLUMN, _STATUS_COLUMN} <= columns:
        return False
    label_column = source.find_label_column(required=False)
    # In a review's download, a column "code" is part of the input that was reviewed.
    return label_column is None or (label_column != CHECKED_CODE_COLUMN and _DECISION_TIME_COLUMN in columns)


def _drop_validation_rows(rows: TrainingRows) -> TrainingRows:
    """Return `rows` without the validation split, which stays usable for evaluation."""
    if rows.is_validation is None or not rows.is_validation.any():
        return rows
    return rows._replace(
        jobs=rows.jobs.take(np.flatnonzero(~rows.is_validation).tolist()),
        labels=list(compress(rows.labels, ~rows.is_validation)),
        is_validation=None,
        exclusion_counts=rows.exclusion_counts | {"in the validation split": int(rows.is_validation.sum())},
    )
