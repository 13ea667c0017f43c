"""The columns of a table that hold the text to read, and its ids."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from metier.coding.inputs import DESCRIPTION_NAMES, TITLE_NAMES
from metier.errors import MetierError
from metier.skills.statements import COLUMN_BREAK
from metier.tables import cast_to_text, find_column, find_text_columns
from metier.tables.columns import normalize_name

ROW_COLUMN = "row"
# In tiers of falling priority. The first is the name in the R package skillviz.
ID_NAMES = (("general_id",), ("id", "posting_id", "job_id"))
_TEXT_NAMES = (
    *DESCRIPTION_NAMES,
    *("responsibilities", "requirements", "qualifications", "skills", "preferred skills", "required skills"),
    *("text", "sentence", "posting", "resume", "résumé", "cv"),
)
HEADER_NAMES = (*TITLE_NAMES, *_TEXT_NAMES)
_OUTPUT_COLUMNS = (
    ROW_COLUMN,
    "rank",
    "skill_code",
    "skill_title",
    "skill_confidence",
    "skill_evidence",
    "skill_uri",
)


class TextColumns(NamedTuple):
    """The names of the column of ids, if there is one, and of the columns of text."""

    id: str | None
    texts: list[str]

    @classmethod
    def find(
        cls, sample: pl.DataFrame, id: str | None, title: str | None, description: str | None, source: str
    ) -> TextColumns:
        """Resolve the names that the user gave, and infer the others. "" stands for no column.

        Args:
            sample: The table's first rows. Without a usual name, its only column of text is read.
            id: The column of ids.
            title: The column of job titles.
            description: The other columns of text, joined by commas.
            source: The table's name in messages.

        Raises:
            MetierError: A column is missing or ambiguous.
        """
        if not all(isinstance(name, str | None) for name in (id, title, description)):
            raise MetierError("`id`, `title` and `description` are the names of columns.")
        ids = (_find_role(sample.columns, id, names, "`id`", source) for names in ID_NAMES)
        id_column = next(filter(None, ids), None)
        if id_column in _OUTPUT_COLUMNS:
            raise MetierError(f'"{id_column}" is the name of an output column. Rename the input column.')
        sample = sample.drop(id_column or ())
        title_column = _find_role(sample.columns, title, TITLE_NAMES, "`title`", source)
        texts = [*filter(None, [title_column]), *find_descriptions(sample.columns, description, source)]
        if not texts:
            fallback = sample.columns if sample.width == 1 else find_text_columns(sample)
            column = find_column(
                sample.columns,
                None,
                names=["description"],
                option="`description`",
                source=source,
                fallback=fallback,
            )
            texts = [str(column)]
        return cls(id_column, list(dict.fromkeys(texts)))


def find_descriptions(columns: Sequence[str], description: str | None, source: str) -> list[str]:
    """Return the columns that `description` names or, if it is None, all with a usual name for text."""
    if description is None:
        keys = set(map(normalize_name, _TEXT_NAMES))
        return [column for column in columns if normalize_name(column) in keys]
    names = [description] if description in columns else map(str.strip, description.split(","))
    return [column for name in names if (column := _find_role(columns, name, (), "`description`", source))]


def join_texts(*columns: pl.Series) -> list[str]:
    """Return each row's cells as one text, in which each item of a list is a line."""
    texts = [
        column.cast(pl.List(pl.String)).list.join("\n")
        if column.dtype in (pl.List, pl.Array)
        else cast_to_text(column)
        for column in columns
    ]
    return [COLUMN_BREAK.join(filter(None, cells)) for cells in zip(*texts, strict=True)]


def _find_role(
    columns: Sequence[str], name: str | None, default_names: Sequence[str], option: str, source: str
) -> str | None:
    if name == "":
        return None
    return find_column(columns, name, names=default_names, option=option, source=source, required=False)
