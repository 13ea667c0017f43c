"""Labelled datasets from a file or frame: the job text, the split, the labels and the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from metier.coding.inputs import HEADER_NAMES, JobColumns
from metier.errors import MetierError, format_items
from metier.tables import NO_OPTIONS, ReadOptions, Table, cast_to_text, find_column, open_table
from metier.tables.columns import normalize_name
from metier.tables.values import infer_decimal_mark, parse_numbers
from metier.taxonomy.code_resolver import resolve_labels
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs

# The columns that an audit sample adds.
CHECKED_CODE_COLUMN = "checked_code"
SOURCE_ROW_COLUMN = "source_row"
# The label of a row whose correct answer is no code.
_NO_CODE_LABEL = "none"
_SAMPLE_ROW_COUNT = 1000


@dataclass(frozen=True)
class ColumnSpec:
    """The column names that the user passed. `split` has the comma-separated splits to keep."""

    label: str | None = None
    title: str | None = None
    description: str | None = None
    context: str | None = None
    weight: str | None = None
    split: str | None = None


@dataclass(frozen=True)
class TableSource:
    """An open table, whose columns are resolved from `column_spec` on first use."""

    table: Table
    column_spec: ColumnSpec

    @property
    def name(self) -> str:
        """The table's name in messages."""
        return self.table.name

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The first rows, for inferring columns."""
        return next(self.iter_batches()).head(_SAMPLE_ROW_COUNT)

    @cached_property
    def weight_column(self) -> str | None:
        return self.column_spec.weight and self._find_column(self.column_spec.weight, "weight", "`weight`")

    @cached_property
    def split_column(self) -> str | None:
        column = self._find_column(None, "split", None)
        if column is None and self.column_spec.split is not None:
            raise MetierError(f'`split` selects rows by a column named "split", and {self.name} has none.')
        return column

    @cached_property
    def job_columns(self) -> JobColumns:
        """The columns of the job text. A label, weight or split column is never inferred as one."""
        explicit_names = (self.column_spec.title, self.column_spec.description, self.column_spec.context)
        label_column = self.find_label_column(required=False)
        reserved_names = {label_column, self.weight_column, self.split_column, SOURCE_ROW_COLUMN}
        masked_names = [name for name in self.sample.columns if name in reserved_names - set(explicit_names)]
        sample = self.sample.with_columns(pl.lit(None).alias(name) for name in masked_names)
        return JobColumns.find(sample, *explicit_names, source=self.name)

    @cached_property
    def splits(self) -> pl.Series | None:
        """Each row's normalised split name, or None if there is no split column."""
        if self.split_column is None:
            return None
        cells = self.table.value_labels.decode_labels(self.read(self.split_column).to_series())
        normalized_names = {name: normalize_name(name) for name in cells.drop_nulls().unique()}
        return cells.fill_null("").replace(normalized_names)

    @property
    def split_names(self) -> list[str]:
        """The distinct non-empty values of `splits`, sorted."""
        return [] if self.splits is None else sorted(set(self.splits.unique()) - {""})

    @cached_property
    def in_split(self) -> np.ndarray | None:
        """A boolean mask of the rows in the requested splits, or None if none was requested."""
        if self.splits is None or self.column_spec.split is None:
            return None
        requested_names = list(map(normalize_name, self.column_spec.split.split(",")))
        split_names = self.split_names
        for name in requested_names:
            if name not in split_names:
                raise MetierError(
                    f'{self.name} has no split "{name}". It has: {format_items(split_names) or "none"}.'
                )
        return self.splits.is_in(requested_names).to_numpy()

    def find_label_column(self, *, required: bool = True) -> str | None:
        """Return the label column. By default, an audit's `checked_code` takes precedence over `code`."""
        label = self.column_spec.label
        if label == "" and not required:
            return None
        checked_column = None if label else self._find_column(None, CHECKED_CODE_COLUMN, "`label`")
        return checked_column or self._find_column(label, "code", "`label`", required=required)

    def has_labels(self) -> bool:
        """Return whether there is a label column with a non-blank cell."""
        column = self.find_label_column(required=False)
        return column is not None and (cast_to_text(self.read(column)[column]).str.strip_chars() != "").any()

    def get_columns_by_role(self) -> dict[str, str]:
        """Map each of title, description, context, label and weight that is in use to its column."""
        columns = {
            "title": self.job_columns.title,
            "description": self.job_columns.description,
            "context": self.job_columns.context,
            "label": self.find_label_column(),
            "weight": self.weight_column,
        }
        return {role: column for role, column in columns.items() if column}

    def iter_batches(self) -> Iterator[pl.DataFrame]:
        """Yield all rows in batches, from the start on every call."""
        return self.table.iter_batches()

    def iter_selected(self, mask: np.ndarray | None) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        """Yield non-empty batches of the rows in `mask` (all if None), with their indices in the table."""
        start = 0
        for batch in self.iter_batches():
            row_indices = np.arange(start, start + batch.height)
            start += batch.height
            is_selected = np.ones(batch.height, bool) if mask is None else mask[row_indices]
            if is_selected.any():
                yield batch.filter(is_selected), row_indices[is_selected]

    def read(self, *columns: str | None) -> pl.DataFrame:
        """Return all rows of `columns`, skipping any that is None."""
        names = list(dict.fromkeys(filter(None, columns)))
        return pl.concat(batch[names] for batch in self.iter_batches())

    def extract_jobs(self, batch: pl.DataFrame) -> Jobs:
        """Return the job text of `batch`."""
        return self.job_columns.extract_jobs(batch, self.table.value_labels)

    def _find_column(
        self, explicit_name: str | None, default_name: str, option: str | None, *, required: bool = False
    ) -> str | None:
        columns = self.table.columns
        return find_column(
            columns, explicit_name, names=[default_name], option=option, source=self.name, required=required
        )


@contextmanager
def open_source(
    source: Any, column_spec: ColumnSpec, options: ReadOptions | None = None
) -> Iterator[TableSource]:
    """Open a path, or a pandas, Polars or Arrow table. `options` apply to a file."""
    explicit_names = filter(None, (column_spec.label, column_spec.title, column_spec.description))
    expected_names = [*explicit_names, "code", *HEADER_NAMES]
    with open_table(source, options or NO_OPTIONS, expected_names=expected_names) as table:
        yield TableSource(table, column_spec)


class ExclusionCounts(NamedTuple):
    """The number of excluded rows, by reason. The field names are keys of an evaluation's JSON."""

    other_split: int
    unlabelled: int
    unknown_label: int
    zero_weight: int


@dataclass(frozen=True)
class LabelledDataset:
    """The usable rows of a table. The arrays have shape (row_count,).

    Attributes:
        source: The table.
        source_row_count: Number of rows in the table, including excluded ones.
        row_indices: Each row's index in the table, ascending.
        labels: Each row's index into `code_sets`.
        code_sets: The sets of accepted codes. An empty one means that the correct answer is no code.
        weights: Each row's positive weight, scaled to a maximum of 1.
        exclusion_counts: The rows that were excluded.
        notes: Messages about the selection.
    """

    source: TableSource
    source_row_count: int
    row_indices: np.ndarray
    labels: np.ndarray
    code_sets: list[list[str]]
    weights: np.ndarray
    exclusion_counts: ExclusionCounts
    notes: list[str]

    def iter_jobs(self) -> Iterator[tuple[Jobs, slice]]:
        """Yield the jobs in batches, each with its slice of the arrays."""
        mask = np.zeros(self.source_row_count, bool)
        mask[self.row_indices] = True
        start = 0
        for batch, _ in self.source.iter_selected(mask):
            yield self.source.extract_jobs(batch), slice(start, start + batch.height)
            start += batch.height

    def sample(self, size: int) -> LabelledDataset:
        """Return a seeded random sample of `size` rows, in their original order."""
        indices = np.sort(np.random.default_rng(0).choice(len(self.labels), size, replace=False))
        return replace(
            self,
            row_indices=self.row_indices[indices],
            labels=self.labels[indices],
            weights=self.weights[indices],
        )


def read_dataset(source: TableSource, taxonomy: Taxonomy, *, drop_unknown: bool = False) -> LabelledDataset:
    """Read and resolve the labels and weights.

    The label column is read whole, because the repair of a damaged code depends on the other codes.

    Args:
        source: The table.
        taxonomy: The taxonomy of the labels.
        drop_unknown: Whether to exclude rows whose label is not in `taxonomy`, instead of raising.

    Raises:
        MetierError: A label or a weight is invalid, or no row is usable.
    """
    label_column = str(source.find_label_column())
    table = source.read(label_column, source.weight_column)
    is_selected = np.ones(table.height, bool) if source.in_split is None else source.in_split
    cells = source.table.value_labels.extract_codes(table[label_column])
    labels, code_sets, has_label = _parse_labels(cells, is_selected, source, taxonomy, drop_unknown)
    is_known = labels >= 0
    weights = np.ones(table.height)
    if source.weight_column:
        weights = _parse_weights(table[source.weight_column], is_known, source)
    is_used = is_known & (weights > 0)
    exclusion_counts = ExclusionCounts(
        other_split=int((~is_selected).sum()),
        unlabelled=int((is_selected & ~has_label).sum()),
        unknown_label=int((has_label & ~is_known).sum()),
        zero_weight=int((is_known & ~is_used).sum()),
    )
    notes = _describe_dataset(source, label_column, exclusion_counts)
    if not is_used.any():
        problem = f'{source.name} has no rows to use with a label in "{label_column}".'
        raise MetierError(" ".join([problem, *notes]))
    used_labels, labels = np.unique(labels[is_used], return_inverse=True)
    return LabelledDataset(
        source=source,
        source_row_count=table.height,
        row_indices=np.flatnonzero(is_used),
        labels=labels,
        code_sets=[code_sets[label] for label in used_labels],
        weights=weights[is_used] / weights[is_used].max(),
        exclusion_counts=exclusion_counts,
        notes=notes,
    )


def _parse_labels(
    cells: pl.Series, is_selected: np.ndarray, source: TableSource, taxonomy: Taxonomy, drop_unknown: bool
) -> tuple[np.ndarray, list[list[str]], np.ndarray]:
    """Return each row's index into the code sets (or -1), the code sets, and whether it has a label."""
    is_list = cells.dtype in (pl.List, pl.Array)
    texts = cells.cast(pl.List(pl.String)).list.join("|") if is_list else cast_to_text(cells)
    texts = texts.set(pl.Series(~is_selected), None).fill_null("")
    # Each distinct text is resolved once.
    first_rows = texts.arg_unique()
    text_indices = texts.cast(pl.Enum(texts[first_rows])).to_physical().to_numpy()
    stripped = texts[first_rows].str.strip_chars(" \t\r\n\xa0|")
    is_blank = stripped == ""
    is_no_code = (stripped.str.to_lowercase() == _NO_CODE_LABEL) & (_NO_CODE_LABEL not in taxonomy)
    values = cells[first_rows] if cells.dtype.is_numeric() else stripped
    values = values.set(is_blank | is_no_code, None)
    resolve = partial(resolve_labels, taxonomy=taxonomy, source=source.name, first_row=source.table.first_row)
    try:
        code_sets = resolve(values, drop_unknown=drop_unknown)
    except MetierError:
        try:
            resolve(values[text_indices])  # Raises again, with the table's row numbers.
        except MetierError as error:
            raise MetierError(f"{error} `drop_unknown` leaves such rows out.") from None
        raise
    is_known = (is_no_code | (code_sets.list.len() > 0)).to_numpy()
    labels = np.where(is_known, np.arange(len(is_known), dtype=np.int32), -1)
    return labels[text_indices], code_sets.to_list(), (~is_blank).to_numpy()[text_indices]


def _parse_weights(cells: pl.Series, is_required: np.ndarray, source: TableSource) -> np.ndarray:
    """Return the weights of the rows in `is_required`, and 0 for the others."""
    cells = cells.set(pl.Series(~is_required), None)
    texts = cast_to_text(cells)
    first_row = source.table.first_row
    # A weight such as 1.250 is read with a decimal point. Only a comma is ambiguous.
    known_mark = None if texts.str.contains(",", literal=True).any() else "."
    advice = "Write the weights with a decimal point and no thousands separator."
    mark = infer_decimal_mark([cells], known_mark, source=source.name, first_row=first_row, advice=advice)
    weights = parse_numbers(cells, mark).fill_null(np.nan).to_numpy()
    invalid_rows = np.flatnonzero(is_required & ~(np.isfinite(weights) & (weights >= 0)))
    if len(invalid_rows):
        example = (texts[int(invalid_rows[0])] or "")[:40]
        noun = "row" if len(invalid_rows) == 1 else "rows"
        raise MetierError(
            f'The weights in "{cells.name}" must be numbers of 0 or more, such as 1250.5. {source.name} has '
            f'"{example}" ({noun} {format_items(invalid_rows + first_row, 5)}).'
        )
    return np.where(is_required, weights, 0)


def _describe_dataset(source: TableSource, label_column: str, exclusion_counts: ExclusionCounts) -> list[str]:
    count_by_reason = {
        "in another split": exclusion_counts.other_split,
        "with no label": exclusion_counts.unlabelled,
        "with an unknown label": exclusion_counts.unknown_label,
        "with a weight of 0": exclusion_counts.zero_weight,
    }
    exclusions = [f"{count:,} {reason}" for reason, count in count_by_reason.items() if count]
    notes = [f"Rows left out: {', '.join(exclusions)}."] if exclusions else []
    if source.in_split is None and (names := format_items(source.split_names)):
        notes.append(f"Rows of every split were used ({names}). Choose among them with `split`.")
    if not source.weight_column and "weight" in map(normalize_name, source.table.columns):
        notes.append('Every row has the same weight. To use the column "weight", name it with `weight`.')
    if label_column == CHECKED_CODE_COLUMN:
        notes.append("An audit sample holds accepted rows only, and says nothing of the other rows.")
        if exclusion_counts.unlabelled:
            notes.append(f"Fill in {CHECKED_CODE_COLUMN} on every row, also where the code is right.")
    return notes
