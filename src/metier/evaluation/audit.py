"""A uniform random sample of accepted rows, for manual checking."""

from typing import NamedTuple

import numpy as np
import polars as pl

from metier.coding.coder import Coder
from metier.coding.predictions import CodingOptions
from metier.datasets import CHECKED_CODE_COLUMN, SOURCE_ROW_COLUMN, TableSource
from metier.errors import MetierError
from metier.tables import add_columns, cast_to_text

_OUTPUT_COLUMNS = ("occupation_code", "occupation_confidence", "occupation_status")


class AuditSample(NamedTuple):
    """The sampled rows, and the numbers of accepted rows and of all rows in the source."""

    table: pl.DataFrame
    accepted_count: int
    row_count: int


def has_outputs(source: TableSource) -> bool:
    """Return whether `source` already has the output columns of a coder."""
    return set(_OUTPUT_COLUMNS) <= set(source.table.columns)


def sample_accepted_rows(
    source: TableSource,
    coder: Coder | None,
    *,
    size: int,
    seed: int = 0,
    level: str | int | None = None,
    min_confidence: float | None = None,
) -> AuditSample:
    """Sample accepted rows in one pass, and add their source row number and an empty column for the check.

    Args:
        source: The table.
        coder: Codes the rows. If None, the table's own output columns are used.
        size: Maximum number of rows in the sample.
        seed: Seed of the sample.
        level: The level at which `coder` codes.
        min_confidence: The acceptance threshold. If None, the statuses `coded` and `override` are accepted.

    Raises:
        MetierError: No row is accepted.
    """
    level_index = coder.taxonomy.get_level_index(level) if coder else 0
    options = CodingOptions(level_index, min_confidence=min_confidence)
    rng = np.random.default_rng(seed)
    reservoir = pl.DataFrame()
    priorities = np.zeros(0)
    accepted_count = 0
    row_count = 0
    for batch, row_indices in source.iter_selected(source.in_split):
        if coder:
            batch = add_columns(batch, coder.predict_columns(source.extract_jobs(batch), options))
        audit_columns = pl.DataFrame({SOURCE_ROW_COLUMN: row_indices + source.table.first_row})
        audit_columns = audit_columns.with_columns(pl.lit(None, pl.String).alias(CHECKED_CODE_COLUMN))
        accepted = add_columns(batch, audit_columns).filter(_is_accepted(batch, min_confidence))
        accepted_count += accepted.height
        row_count += batch.height
        # Reservoir sampling: keep the rows with the lowest random priorities.
        candidates = pl.concat([reservoir, accepted]) if reservoir.width else accepted
        priorities = np.append(priorities, rng.random(accepted.height))
        indices = np.sort(priorities.argsort()[:size])
        reservoir = candidates[indices]
        priorities = priorities[indices]
    if not accepted_count:
        raise MetierError(f"{source.name} has no accepted rows to audit.")
    return AuditSample(reservoir, accepted_count, row_count)


def _is_accepted(batch: pl.DataFrame, min_confidence: float | None) -> pl.Series:
    codes, confidence_texts, statuses = (
        cast_to_text(batch[name]).fill_null("").str.strip_chars() for name in _OUTPUT_COLUMNS
    )
    statuses = statuses.str.to_lowercase()
    if min_confidence is None:
        return statuses.is_in(["coded", "override"])
    confidences = confidence_texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return (confidences >= min_confidence).fill_null(False) & (codes != "") & (statuses != "broader")
