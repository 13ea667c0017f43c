"""The public `tabulate` and `draw_audit` functions."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from metier.coding.coder import Coder
from metier.tables import open_table, to_native
from metier.tabulation.audit import check_audit, read_audit
from metier.tabulation.config import TabulationConfig
from metier.tabulation.counting import AuditSampler, count_rows, list_expected_names
from metier.tabulation.results import Tabulation
from metier.taxonomy.taxonomy import Taxonomy


def tabulate(
    jobs: Any,
    model: Coder | str | Path | None = None,
    *,
    by: str | Sequence[str] = (),
    level: str | int | None = None,
    weight: str | None = None,
    audit: Any = None,
    repost_key: str | Sequence[str] = (),
    date_order: str | None = None,
    decimal: str | None = None,
    code: str | None = None,
    taxonomy: str | Path | Taxonomy | None = None,
    title: str | None = None,
    description: str | None = None,
    context: str | None = None,
) -> Any:
    """Count rows by occupation. Rows that have no codes yet are coded first.

    Args:
        jobs: A path, which is streamed, or a pandas, Polars or Arrow table.
        model: A `Coder` or the path of a saved model. The default is the built-in model.
        by: The columns to group by. "COLUMN:month", ":quarter" or ":year" groups dates.
        level: The level of the occupations, by name or by number from 1.
        weight: The column of survey weights.
        audit: A file or table with a random sample of the rows, and their correct codes in `checked_code`.
        repost_key: The columns that identify a posting. Rows that agree in all of them are counted once.
        date_order: "dmy", "mdy" or "ymd", for dates that are otherwise ambiguous.
        decimal: The decimal mark of weights that are otherwise ambiguous.
        code: The column of existing codes. The default is `occupation_code`.
        taxonomy: The taxonomy to code to, or that of the existing codes.
        title: The job title column. This and the next two make a coded table be coded again.
        description: The job description column.
        context: The context column.

    Returns:
        A table of the same kind as `jobs`, or a Polars frame for a path, with the columns of `by`,
        `occupation_code`, `occupation_title`, `count`, `count_low`, `count_high` and `share`. The bounds are
        null without `audit`.

    Raises:
        MetierError: An option, code, date or weight is invalid, or `audit` is not a checked sample of `jobs`.
    """
    config = TabulationConfig(
        by=by,
        level=level,
        weight=weight,
        repost_key=repost_key,
        date_order=date_order,
        decimal=decimal,
        code=code,
        model=model,
        taxonomy=taxonomy,
        title=title,
        description=description,
        context=context,
    )
    if audit is not None:
        check_audit(audit)
    with open_table(jobs, expected_names=list_expected_names(config)) as table:
        counts = count_rows(table, config)
    audit_rows = None if audit is None else read_audit(audit, counts)
    return _match_input_type(jobs, Tabulation(counts, audit_rows).build_table())


def draw_audit(jobs: Any, audit_size: int = 400, *, seed: int = 0, **options: Any) -> Any:
    """Return a uniform random sample of the rows that `tabulate` counts, with an empty `checked_code`.

    Args:
        jobs: A path, or a pandas, Polars or Arrow table.
        audit_size: Maximum number of rows.
        seed: Seed of the sample.
        **options: The options of `tabulate`, apart from `audit`.
    """
    config = TabulationConfig(**options)
    sampler = AuditSampler(audit_size, seed)
    with open_table(jobs, expected_names=list_expected_names(config)) as table:
        count_rows(table, config, sampler)
    return _match_input_type(jobs, sampler.build_table())


def _match_input_type(jobs: Any, result: pl.DataFrame) -> Any:
    return result if isinstance(jobs, str | PathLike) else to_native(jobs, result)
