"""Reading a checked audit sample, and verifying that it is a random sample of the counted rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from metier.coding.predictions import STATUS_LABELS, Status
from metier.datasets import CHECKED_CODE_COLUMN
from metier.errors import MetierError, format_items
from metier.tables import Table, cast_to_text, find_column, open_table
from metier.tables.values import parse_numbers
from metier.tabulation.codes import CODE_COLUMN, NO_NODE
from metier.tabulation.config import TabulationConfig
from metier.tabulation.counting import (
    POPULATION_SIZE_COLUMN,
    CodedCounts,
    extract_cells,
    resolve_cells,
    roll_up_nodes,
)
from metier.tabulation.rows import Batch, RowReader

_ACCEPTED_STATUSES = (STATUS_LABELS[Status.coded], STATUS_LABELS[Status.override])
# A sample is refused if a random one would have so few, or so many, accepted rows less often than this.
_MIN_SAMPLE_PROBABILITY = 1e-6
_REDRAW_ADVICE = "Draw the sample from this input and with the same options, using `draw_audit`."


def check_audit(audit: Any) -> None:
    """Raise `MetierError` unless every row of the file or table `audit` has a checked code."""
    with open_table(audit, expected_names=[CHECKED_CODE_COLUMN], frame_name="The audit") as table:
        _read_checked_rows(RowReader(table, TabulationConfig()))


def read_audit(audit: Any, counts: CodedCounts) -> pl.DataFrame:
    """Return each audit row's group keys, `weight`, coded `node` and `checked_node`, at the counts' level.

    Args:
        audit: A file or table with the input's columns, and the correct codes in `checked_code`.
        counts: The counts of the input.

    Raises:
        MetierError: A checked code is missing or invalid, or the rows are not a random sample of the input.
    """
    code_source = counts.code_source
    with open_table(audit, expected_names=[CHECKED_CODE_COLUMN], frame_name="The audit") as table:
        batch, checked_codes = _read_checked_rows(RowReader(table, TabulationConfig()))
        _check_columns(table, counts)
        reader = RowReader(table, counts.config, counts.reader)
        batch = batch._replace(rows=code_source.add_codes(batch.rows, table))
        _check_origin(batch.rows, table, counts)
        _check_statuses(code_source.count_statuses(batch.rows, table), counts, table.name)
        cells = resolve_cells(extract_cells(batch, reader, code_source), reader, code_source)
    cells = cells.with_columns(node=roll_up_nodes(cells["node"], code_source, counts.level_index))
    _check_cells(cells, counts, table.name)
    return cells.with_columns(checked_node=_resolve_checked_nodes(checked_codes, cells, counts, table.name))


def _read_checked_rows(reader: RowReader) -> tuple[Batch, pl.Series]:
    """Return all data rows, and their checked codes."""
    table = reader.table
    column = find_column(table.columns, None, names=[CHECKED_CODE_COLUMN], option=None, source=table.name)
    (batch,) = reader.iter_batches([table.read()])
    if batch.rows.is_empty():
        raise MetierError(f"{table.name} has no rows.")
    codes = table.value_labels.extract_codes(batch.rows[str(column)])
    blank_rows = batch.row_numbers.filter(
        cast_to_text(codes).fill_null("").str.strip_chars(" \t\r\n\xa0|") == ""
    )
    if len(blank_rows):
        raise MetierError(
            f"{table.name} has no {CHECKED_CODE_COLUMN} on {len(blank_rows):,} of its {len(codes):,} rows "
            f"({format_items(blank_rows, 5)}). Fill in every row, also where the code is right, and write "
            "none where no code fits."
        )
    return batch, codes


def _check_columns(table: Table, counts: CodedCounts) -> None:
    required_names = [grouping.column for grouping in counts.reader.groupings]
    required_names += filter(None, [counts.reader.weight_column])
    if job_columns := counts.code_source.job_columns:
        contexts = [job_columns.context] if job_columns.context in counts.reader.table.columns else []
        required_names += filter(None, [job_columns.title, job_columns.description])
        required_names += filter(None, contexts or (job_columns.context or "").split(","))
    else:
        required_names.append(counts.code_source.column)
    if missing_names := [name for name in required_names if name not in table.columns]:
        raise MetierError(
            f"{table.name} lacks these columns of the input: {format_items(missing_names)}. {_REDRAW_ADVICE}"
        )


def _check_origin(rows: pl.DataFrame, table: Table, counts: CodedCounts) -> None:
    """Compare the size of the sampled population, and the model, with the input's."""
    if rows.height > counts.row_count:
        raise MetierError(
            f"{table.name} has {rows.height:,} rows, and only {counts.row_count:,} are counted. "
            f"{_REDRAW_ADVICE}"
        )
    if POPULATION_SIZE_COLUMN in rows.columns:
        digits = cast_to_text(rows[POPULATION_SIZE_COLUMN]).str.replace(r"[.,]0{1,2}$", "")
        sizes = parse_numbers(digits.str.replace_all(r"\D", ""), ".").drop_nulls()
        for size in sizes.filter(sizes != counts.row_count).head(1):
            raise MetierError(
                f"{table.name} was drawn from {size:,.0f} rows, and {counts.row_count:,} are counted now. "
                f"{_REDRAW_ADVICE}"
            )
    if counts.model_names and counts.code_source.column == CODE_COLUMN:
        other_names = set(counts.code_source.list_model_names(rows, table)) - counts.model_names
        if other_names:
            raise MetierError(
                f"{table.name} was coded by {min(other_names)}, and the input by "
                f"{format_items(sorted(counts.model_names))}. Set `title` to code both again with one model."
            )


def _check_statuses(status_counts: Mapping[str, int], counts: CodedCounts, source: str) -> None:
    """Refuse a sample that was selected by status, such as the accepted rows of `metier evaluate --audit`."""
    from scipy.special import bdtr

    sample_size = sum(status_counts.values())
    if not sample_size or not counts.status_counts:
        return
    accepted_count = sum(status_counts.get(status, 0) for status in _ACCEPTED_STATUSES)
    expected_share = (
        sum(counts.status_counts[status] for status in _ACCEPTED_STATUSES) / counts.status_counts.total()
    )
    lower_tail = bdtr(accepted_count, sample_size, expected_share)
    upper_tail = bdtr(sample_size - accepted_count, sample_size, 1 - expected_share)
    if min(lower_tail, upper_tail) < _MIN_SAMPLE_PROBABILITY:
        raise MetierError(
            f"{source} is not a random sample of all rows: {accepted_count / sample_size:.0%} of its rows "
            f"have the status coded or override, against {expected_share:.0%} of the input's. "
            f"{_REDRAW_ADVICE}"
        )


def _check_cells(cells: pl.DataFrame, counts: CodedCounts, source: str) -> None:
    keys = [*(grouping.key for grouping in counts.reader.groupings), "node"]
    foreign_cells = cells.join(counts.cells, on=keys, how="anti", nulls_equal=True).sort("row_number")
    for cell in foreign_cells.head(1).iter_rows(named=True):
        values = [f'{column} "{cell[key] or ""}"' for key, column, _ in counts.reader.groupings]
        values.append(f'{counts.code_source.column} "{cell["code"] or ""}"')
        raise MetierError(
            f"{source}, row {cell['row_number']:,}: no counted row has {' and '.join(values)}. "
            f"Change no column but {CHECKED_CODE_COLUMN}. {_REDRAW_ADVICE}"
        )


def _resolve_checked_nodes(
    codes: pl.Series, cells: pl.DataFrame, counts: CodedCounts, source: str
) -> pl.Series:
    """Return each row's correct node. Of codes joined by "|", the coder's is chosen, else the first."""
    code_source = counts.code_source
    taxonomy = code_source.taxonomy
    labels = cells.select("row_number", "node", label=cast_to_text(codes).str.split("|")).explode("label")
    labels = labels.filter(pl.col("label").str.strip_chars() != "")
    nodes = code_source.resolve_nodes(
        labels["label"].alias(codes.name),
        labels["row_number"],
        source=source,
        numeric=codes.dtype.is_numeric(),
        advice="Correct the code, or write none if no code fits.",
    )
    indices = nodes.to_numpy()
    is_too_broad = (taxonomy.depths[indices] < counts.level_index) & np.isin(indices, taxonomy.parents)
    for row_number, _, label in labels.filter(is_too_broad & (indices != NO_NODE)).head(1).iter_rows():
        raise MetierError(
            f'{source}, row {row_number:,}: the checked code "{label}" is broader than the level '
            f"{taxonomy.levels[counts.level_index]}. Give a finer code, or a broader `level`."
        )
    checked_node = pl.col("checked_node")
    return (
        labels.with_columns(checked_node=roll_up_nodes(nodes, code_source, counts.level_index))
        .group_by("row_number", maintain_order=True)
        .agg(checked_node.sort_by(checked_node != pl.col("node"), maintain_order=True).first())[
            "checked_node"
        ]
    )
