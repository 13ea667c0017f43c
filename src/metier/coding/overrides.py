"""Codes that people have fixed: overrides of titles, and earlier decisions on the rows of a table."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from metier.coding.inputs import TITLE_NAMES
from metier.coding.predictions import STATUS_LABELS, Status
from metier.errors import MetierError
from metier.tables import cast_to_text, find_column, read_table
from metier.tables.values import format_cell
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import ManualDecision
from metier.text.normalization import compute_title_keys

_CODE_NAMES = ("code", "occupation code", "label")
_STATUSES_BY_LABEL = {label: status for status, label in STATUS_LABELS.items()}


class ResolvedDecisions(NamedTuple):
    """Parallel arrays. `nodes` holds row indices of the taxonomy, and -1 for a decision of no code."""

    rows: np.ndarray
    statuses: np.ndarray
    nodes: np.ndarray


def read_overrides(source: str | Path | Mapping[str, str] | Any, taxonomy: Taxonomy) -> dict[str, int]:
    """Return the node index for each title key. Rows without a title or a code are skipped.

    Args:
        source: A mapping from title to code, or a file or table with the columns `title` and `code`.
        taxonomy: The taxonomy of the codes.

    Raises:
        MetierError: If a column is missing, a code is unknown, or a title has two codes.
    """
    from metier.taxonomy.code_resolver import resolve_labels

    name = str(source) if isinstance(source, str | Path) else "The table of overrides"
    if isinstance(source, Mapping):
        source = pl.DataFrame(
            {"title": list(map(str, source)), "code": list(map(format_cell, source.values()))}
        )
    table = read_table(source, expected_names=[*TITLE_NAMES, *_CODE_NAMES], frame_name=name)
    find = partial(find_column, table.columns, None, option=None, source=name, required=False)
    title_column = find(names=TITLE_NAMES)
    code_column = find(names=["code"]) or find(names=_CODE_NAMES)
    if title_column is None or code_column is None:
        raise MetierError(f'{name} needs the columns "title" and "code". It has: {", ".join(table.columns)}.')

    titles = cast_to_text(table[title_column]).fill_null("").to_list()
    labels = resolve_labels(table[code_column], taxonomy, source=name).to_list()
    code_by_key: dict[str, str] = {}
    for title, key, codes in zip(titles, compute_title_keys(titles), labels, strict=True):
        if not key:
            continue
        for code in codes:
            if code_by_key.setdefault(key, code) != code:
                raise MetierError(
                    f'{name} gives "{title}" two codes, {code_by_key[key]} and {code}. Keep one.'
                )
    return {key: taxonomy.node_indices[code] for key, code in code_by_key.items()}


def resolve_manual_decisions(
    decisions: Sequence[ManualDecision], taxonomy: Taxonomy, has_override: np.ndarray
) -> ResolvedDecisions:
    """Return the decisions that apply to `taxonomy`, with their nodes.

    Args:
        decisions: The decisions of one table.
        taxonomy: The coder's taxonomy. A code or a `no_match` from another taxonomy is omitted.
        has_override: For each row of the table, whether the coder's overrides list its title. They replace
            an earlier override, but not a reviewer's decision on that row.

    Raises:
        MetierError: If a decision names this taxonomy and a code that it does not have.
    """
    resolved: list[tuple[int, Status, int]] = []
    for decision in decisions:
        if has_override[decision.row_index] and not decision.is_reviewed:
            continue
        status = _STATUSES_BY_LABEL[decision.status]
        code = decision.code or ""
        is_same_taxonomy = decision.model is None or decision.model.startswith(f"{taxonomy.name} ")
        if status != Status.override:
            if is_same_taxonomy or status == Status.not_working:
                resolved.append((decision.row_index, status, -1))
        elif code in taxonomy and (is_same_taxonomy or taxonomy[code].title == decision.title):
            resolved.append((decision.row_index, status, taxonomy.get_node_index(code)))
        elif is_same_taxonomy:
            raise MetierError(
                f'A row with occupation_status "override" has occupation_code "{code}", which is not in '
                f"{taxonomy.name} {taxonomy.release}. Correct the code, or clear the status to code it again."
            )
    return ResolvedDecisions(*np.array(resolved, np.int64).reshape(-1, 3).T)
