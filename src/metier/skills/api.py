"""`extract_skills`, and the extraction from batches of a table's rows."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from metier.coding.inputs import is_single, is_table
from metier.errors import MetierError
from metier.skills.columns import HEADER_NAMES, ROW_COLUMN, TextColumns, join_texts
from metier.skills.extractor import DEFAULT_MIN_CONFIDENCE, SkillExtractor, check_limits
from metier.tables import open_table, to_native
from metier.tables.values import format_cell
from metier.taxonomy.taxonomy import Taxonomy


def extract_skills(
    texts: Any,
    taxonomy: str | Path | Taxonomy | SkillExtractor = "soc",
    *,
    id: str | None = None,
    title: str | None = None,
    description: str | None = None,
    top: int | None = None,
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
) -> Any:
    """Find the skills that postings, résumés or lists state.

    Args:
        texts: One text, a list or column of texts, a table, or a `Path` to a table. A string is a text.
        taxonomy: The taxonomy whose skills to find, or a loaded `SkillExtractor`.
        id: The table's column of ids. This and the next two are inferred if None, and "" is no column.
        title: Its column of job titles.
        description: Its other columns of text, joined by commas.
        top: The maximum number of skills per text.
        min_confidence: The lowest confidence to return.

    Returns:
        A table of the type of `texts`, or else a Polars frame, with a row for each text and skill: `row`
        (from 1), any id, `rank`, `skill_code`, `skill_title`, `skill_confidence`, `skill_evidence` and,
        for ESCO, `skill_uri`.

    Raises:
        MetierError: An option, a column or the taxonomy is invalid.
    """
    check_limits(top, min_confidence)
    source = texts
    if not (is_table(texts) or isinstance(texts, PathLike)):
        source = pl.DataFrame({"text": _to_texts(texts)}, {"text": pl.String})
    with open_table(source, expected_names=[*HEADER_NAMES, *filter(None, (title, description))]) as table:
        columns = TextColumns.find(next(table.iter_batches()), id, title, description, table.name)
        extractor = resolve_extractor(taxonomy)
        skills = pl.concat(iter_skills(extractor, table.iter_batches(), columns, top, min_confidence))
    return to_native(texts, skills) if is_table(texts) else skills


def resolve_extractor(taxonomy: str | Path | Taxonomy | SkillExtractor) -> SkillExtractor:
    """Return `taxonomy` if it is an extractor, and else load its extractor."""
    return taxonomy if isinstance(taxonomy, SkillExtractor) else SkillExtractor.load(taxonomy)


def iter_skills(
    extractor: SkillExtractor,
    batches: Iterable[pl.DataFrame],
    columns: TextColumns,
    top: int | None,
    min_confidence: float,
) -> Iterator[pl.DataFrame]:
    """Yield the skills of each of the consecutive `batches`, with the output columns of `extract_skills`."""
    row_offset = 0
    for batch in batches:
        skills = extractor.extract(join_texts(*batch[columns.texts]), top, min_confidence)
        if columns.id:
            skills.insert_column(1, batch[columns.id][skills[ROW_COLUMN] - 1])
        yield skills.with_columns(pl.col(ROW_COLUMN) + row_offset)
        row_offset += batch.height


def _to_texts(texts: Any) -> list[str | None]:
    cells = texts.to_pylist() if hasattr(texts, "to_pylist") else [texts] if is_single(texts) else list(texts)
    if isinstance(texts, Mapping) or any(isinstance(cell, bytes) or not is_single(cell) for cell in cells):
        raise MetierError("`texts` must be a text, a list of texts or a table. Read records into a table.")
    return list(map(format_cell, cells))
