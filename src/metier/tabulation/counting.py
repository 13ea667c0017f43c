"""The streaming pass over the input, which sums rows by group and code."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from metier.coding.inputs import HEADER_NAMES
from metier.datasets import CHECKED_CODE_COLUMN, SOURCE_ROW_COLUMN
from metier.errors import MetierError
from metier.tables import Table, add_columns, cast_to_text
from metier.tabulation.codes import CODE_COLUMN, NO_NODE, CodeSource
from metier.tabulation.config import TabulationConfig
from metier.tabulation.reposts import mask_first_postings
from metier.tabulation.rows import Batch, RowReader, strip_groups

# The column of an audit sample with the number of rows that it was drawn from.
POPULATION_SIZE_COLUMN = "population_size"
# Buffered rows are summed when there are this many, and twice as many as the last sum left.
_MIN_MERGE_ROW_COUNT = 2**18


@dataclass(frozen=True)
class CodedCounts:
    """The coder's counts, before any correction.

    Attributes:
        cells: The key of each grouping, `node` (at `level_index`, or `NO_NODE`), `weight` and `row_count`.
        repost_count: Number of rows that were left out as reposts.
        status_counts: Number of counted rows with each status. It is empty without a status column.
        model_names: The models that coded the rows, if known.
    """

    config: TabulationConfig
    reader: RowReader
    code_source: CodeSource
    level_index: int
    cells: pl.DataFrame
    repost_count: int
    status_counts: Counter[str]
    model_names: set[str]

    @property
    def row_count(self) -> int:
        """Number of counted rows."""
        return int(self.cells["row_count"].sum())


class AuditSampler:
    """Draws `size` rows uniformly without replacement, by keeping those with the lowest random priorities."""

    def __init__(self, size: Any, seed: Any) -> None:
        for name, value, minimum in (("audit_size", size, 1), ("seed", seed, 0)):
            if not isinstance(value, int | np.integer) or value < minimum:
                raise MetierError(f"`{name}` must be a whole number of {minimum} or more, got {value!r}.")
        self._size = size
        # A child stream is independent of any column that was simulated or split with the same seed.
        self._rng = np.random.default_rng(seed).spawn(1)[0]
        self._reservoir: Batch | None = None
        self._priorities = np.zeros(0)
        self._row_count = 0

    def add(self, batch: Batch) -> None:
        """Offer the rows of `batch` to the sample."""
        self._row_count += batch.rows.height
        priorities = self._rng.random(batch.rows.height)
        is_candidate = priorities < (self._priorities.max() if len(self._priorities) == self._size else 1)
        rows, row_numbers = batch.filter(is_candidate)
        if self._reservoir:
            rows = pl.concat([self._reservoir.rows, rows])
            row_numbers = pl.concat([self._reservoir.row_numbers, row_numbers])
        priorities = np.append(self._priorities, priorities[is_candidate])
        indices = np.sort(priorities.argsort()[: self._size])
        # Gathered strings keep their whole batch in memory, unless they are copied.
        self._reservoir = Batch(pl.read_ipc(rows[indices].write_ipc(None).getvalue()), row_numbers[indices])
        self._priorities = priorities[indices]

    def build_table(self) -> pl.DataFrame:
        """Return the sampled rows in input order, with an empty column for the checked code."""
        if self._reservoir is None:
            return pl.DataFrame()
        audit_columns = pl.DataFrame({SOURCE_ROW_COLUMN: self._reservoir.row_numbers}).with_columns(
            pl.lit(self._row_count, pl.Int64).alias(POPULATION_SIZE_COLUMN),
            pl.lit(None, pl.String).alias(CHECKED_CODE_COLUMN),
        )
        return add_columns(self._reservoir.rows, audit_columns)


def list_expected_names(config: TabulationConfig) -> list[str]:
    """Return the column names that identify the header and the sheet of an input."""
    names = [config.code, config.title, config.description, config.weight, *config.repost_key, *config.by]
    return [*filter(None, names), CODE_COLUMN, *HEADER_NAMES]


def count_rows(
    table: Table,
    config: TabulationConfig,
    sampler: AuditSampler | None = None,
    frames: Iterable[pl.DataFrame] | None = None,
) -> CodedCounts:
    """Sum the rows of `table` by group and code, coding them first if necessary.

    Args:
        table: The input.
        config: The settings.
        sampler: Receives every counted row.
        frames: Replaces `table.iter_batches()` in the counting pass, to show progress.

    Raises:
        MetierError: A column is missing, a code, date or weight is invalid, or there are no rows.
    """
    reader = RowReader(table, config)
    code_source = CodeSource.find(table, config)
    level_index = code_source.taxonomy.get_level_index(config.level)
    is_counted = mask_first_postings(reader, config.repost_key) if config.repost_key else None
    keys = [grouping.key for grouping in reader.groupings]
    partial_sums: list[pl.DataFrame] = []
    status_counts: Counter[str] = Counter()
    model_names: set[str] = set()
    input_row_count = 0
    for batch in reader.iter_batches(frames):
        start = input_row_count
        input_row_count += batch.rows.height
        if is_counted is not None:
            batch = batch.filter(is_counted[start:input_row_count])
        batch = batch._replace(rows=code_source.add_codes(batch.rows, table))
        partial_sums.append(extract_cells(batch, reader, code_source))
        if sum(frame.height for frame in partial_sums) > max(
            _MIN_MERGE_ROW_COUNT, 2 * partial_sums[0].height
        ):
            partial_sums = [_sum_rows(pl.concat(partial_sums), [*keys, "code"])]
        status_counts.update(code_source.count_statuses(batch.rows, table))
        if code_source.column == CODE_COLUMN:
            model_names.update(code_source.list_model_names(batch.rows, table))
        if sampler:
            sampler.add(batch)
    if not input_row_count:
        raise MetierError(f"{table.name} has no rows to count.")
    code_source.check_models(model_names, table.name)
    cells = resolve_cells(_sum_rows(pl.concat(partial_sums), [*keys, "code"]), reader, code_source)
    coded_nodes = cells["node"].filter(cells["node"] != NO_NODE).to_numpy()
    if config.level is None and len(coded_nodes):
        level_index = min(level_index, int(code_source.taxonomy.depths[coded_nodes].max()))
    cells = cells.with_columns(node=roll_up_nodes(cells["node"], code_source, level_index))
    cells = _sum_rows(cells, [*keys, "node"]).drop("row_number")
    repost_count = input_row_count - int(cells["row_count"].sum())
    return CodedCounts(
        config, reader, code_source, level_index, cells, repost_count, status_counts, model_names
    )


def extract_cells(batch: Batch, reader: RowReader, code_source: CodeSource) -> pl.DataFrame:
    """Return each coded row's group keys, `code` as text, `weight`, `row_number` and a `row_count` of 1."""
    codes = batch.rows[code_source.column]
    codes = codes if code_source.coder else reader.table.value_labels.extract_codes(codes)
    columns = [
        *reader.extract_groups(batch),
        cast_to_text(codes).alias("code"),
        reader.extract_weights(batch).alias("weight"),
        batch.row_numbers.alias("row_number"),
    ]
    return pl.DataFrame(columns).with_columns(row_count=pl.lit(1, pl.Int64))


def resolve_cells(cells: pl.DataFrame, reader: RowReader, code_source: CodeSource) -> pl.DataFrame:
    """Strip the group keys in a result of `extract_cells`, and add the `node` of each code."""
    nodes = code_source.resolve_nodes(
        cells["code"].alias(code_source.column),
        cells["row_number"],
        source=reader.table.name,
        numeric=code_source.coder is None and reader.table.schema[code_source.column].is_numeric(),
        advice="Correct the code, or set `taxonomy`.",
    )
    return strip_groups(cells, reader.groupings).with_columns(node=nodes)


def roll_up_nodes(nodes: pl.Series, code_source: CodeSource, level_index: int) -> pl.Series:
    """Return each node's ancestor at `level_index`. Broader nodes and `NO_NODE` are unchanged."""
    # The appended element is the one that the index NO_NODE selects.
    ancestors = np.append(code_source.taxonomy.ancestors[level_index], NO_NODE)
    return pl.Series(ancestors[nodes.to_numpy()], dtype=pl.Int32)


def _sum_rows(cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return cells.group_by(keys).agg(pl.sum("weight"), pl.min("row_number"), pl.sum("row_count"))
