"""The input tables' columns: which one has which role, and which cells are missing values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from metier.coding.inputs import TITLE_NAMES
from metier.errors import MetierError, format_items
from metier.skills.columns import ID_NAMES, ROW_COLUMN, find_descriptions
from metier.tables import cast_to_text, find_column

POSTINGS_TABLE_NAME = "the postings table"
SKILLS_TABLE_NAME = "the skills table"
# The group of every row of a table without a group column.
ONLY_GROUP = "(all)"
# How R, pandas, databases, Excel and Stata write a missing value as text.
NULL_TOKENS = ("NA", "NaN", "nan", "<NA>", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", ".")

# Each role's default column names, in tiers of falling priority. The first of two tiers is skillviz's name.
_DEFAULT_NAMES: dict[str, Sequence[Sequence[str]]] = {
    "id": ID_NAMES,
    "group": [["idesco_level_4"], ["group"]],
    "label": [["cp2021_id_level_4"], ["code", "label"]],
    "sector": [["idsector"], ["sector"]],
    "skill": [["escoskill_level_3"], ["skill", "skills"]],
    "title": [["title", "job_title"]],
    "description": [["description", "job_description"]],
}
_OUTPUT_COLUMNS = ("confidence", "probability", "method")
_PLACEHOLDER_WORDS = ("unknown", "missing", "none", "uncoded", "not coded", "not stated", "not applicable")
_PLACEHOLDER_SYMBOLS = ("?", "-", " ")
# Surveys' conventional codes for a missing answer.
_PLACEHOLDER_NUMBERS = (*range(-9, 0), -77, -88, -97, -98, -99, -999, -9999)


@dataclass(frozen=True)
class TableInfo:
    """What is known about an input table before its rows are read.

    Attributes:
        name: The table's name in messages.
        columns: The column names.
        has_nulls: Whether the format distinguishes a missing cell from an empty one. CSV and Excel do not.
        first_row: The number of the first data row in messages.
    """

    name: str
    columns: list[str]
    has_nulls: bool = True
    first_row: int = 1

    def find_column(
        self, explicit_name: str | None, parameter: str, tiers: Sequence[Sequence[str]], **rules: Any
    ) -> Any:
        """Return the column `explicit_name` or, if that is None, the match in the first tier that has one.

        Args:
            explicit_name: The name that the user passed.
            parameter: The parameter that sets `explicit_name`, for messages.
            tiers: Lists of default names, by falling priority.
            **rules: `required` and `fallback` of `tables.find_column`.
        """
        context: dict[str, Any] = {"option": f"`{parameter}`", "source": self.name}
        if explicit_name is None:
            for names in tiers:
                if column := find_column(self.columns, None, names=names, required=False, **context):
                    return column
        return find_column(self.columns, explicit_name, names=tiers[-1], **context, **rules)

    def to_text(self, cells: pl.Series) -> pl.Series:
        """Cast `cells` to text. In a format without nulls, also strip whitespace, as R's readers do."""
        texts = cast_to_text(cells)
        return texts if self.has_nulls else texts.str.strip_chars().fill_null("")

    def normalize_values(self, cells: pl.Series, missing: Sequence[str] = ()) -> pl.Series:
        """Return `to_text(cells)`, with null for `missing` and, in a format without nulls, `NULL_TOKENS`."""
        texts = self.to_text(cells)
        null_tokens = [*missing] if self.has_nulls else [*missing, *NULL_TOKENS]
        return texts.set(texts.is_in(null_tokens), None)


@dataclass(frozen=True, kw_only=True)
class PostingColumns:
    """The column names that the user passed. A role left as None is found by its default names.

    Attributes:
        skills_id: The id column of the skills table.
        skill_separator: The delimiter between the skills in one cell.
        missing: Additional values that mean no group or no label.
        taxonomy: The taxonomy whose skills are extracted from the postings' text, if they list none.
    """

    id: str | None = None
    group: str | None = None
    label: str | None = None
    sector: str | None = None
    skill: str | None = None
    skills_id: str | None = None
    skill_separator: str | None = None
    title: str | None = None
    description: str | None = None
    employer: str | None = None
    date: str | None = None
    missing: Sequence[str] = ()
    taxonomy: Any = None

    def __post_init__(self) -> None:
        if self.skill_separator == "":
            raise MetierError('`skill_separator` is empty. Give the delimiter between skills, such as ";".')

    @property
    def missing_groups(self) -> list[str]:
        """The texts that mean no group."""
        values = [self.missing] if isinstance(self.missing, str) else map(str, self.missing)
        return ["", *values]

    @property
    def missing_labels(self) -> list[str]:
        """The texts that mean no label: `missing_groups`, and the placeholders that are never a code."""
        casings = (str.lower, str.capitalize, str.title, str.upper)
        words = [set_case(word) for word in _PLACEHOLDER_WORDS for set_case in casings]
        numbers = [f"{number}{suffix}" for number in _PLACEHOLDER_NUMBERS for suffix in ("", ".0")]
        values = [*self.missing_groups, *NULL_TOKENS, *words, *_PLACEHOLDER_SYMBOLS, *numbers]
        return list(dict.fromkeys(values))

    @property
    def expected_names(self) -> list[str]:
        """The column names that identify a file's header row."""
        default_names = [name for tiers in _DEFAULT_NAMES.values() for names in tiers for name in names]
        return [*default_names, *filter(None, (self.id, self.group, self.label, self.skill))]

    def resolve_postings(
        self, table: TableInfo, *, with_skill_lists: bool, with_text: bool
    ) -> dict[str, str]:
        """Map each role to its column in the postings `table`.

        Args:
            table: The postings table.
            with_skill_lists: Whether to look for a column of skill lists.
            with_text: Whether to look for a title and a description.

        Raises:
            MetierError: A required column is missing or ambiguous, or conflicts with another.
        """
        roles = ["id", "group", "label", "sector"]
        if with_text:
            roles += ["title", "description"]
        roles += [role for role in ("employer", "date") if getattr(self, role)]
        if with_skill_lists:
            roles.append("skill")
        columns = {}
        for role in roles:
            tiers = _DEFAULT_NAMES.get(role, [[role]])
            if column := table.find_column(getattr(self, role), role, tiers, required=role == "label"):
                columns[role] = column
        for role in ("id", "group", "sector", "skill"):
            if columns.get(role) == columns["label"]:
                raise MetierError(f'"{columns["label"]}" cannot be both the label and the {role}.')
        for column in (columns.get("id"), columns["label"]):
            if column in _OUTPUT_COLUMNS:
                raise MetierError(f'"{column}" is the name of an output column. Rename the input column.')
        return columns

    def resolve_texts(
        self, table: TableInfo, columns: dict[str, str], *, has_skills_table: bool
    ) -> list[str]:
        """Return the columns of text to extract skills from, which are none if skills are given.

        Args:
            table: The postings table.
            columns: The result of `resolve_postings`.
            has_skills_table: Whether there is a second table.

        Raises:
            MetierError: There are neither skills nor text, or an option for text has no effect.
        """
        if has_skills_table or "skill" in columns:
            if self.taxonomy is not None:
                raise MetierError("`taxonomy` applies only to postings without a table or column of skills.")
            if any(getattr(self, role) and role not in columns for role in ("title", "description")):
                raise MetierError(
                    "Where skills are given, `title` and `description` are read only with `blend`."
                )
            return []
        texts = find_descriptions(table.columns, self.description, table.name)
        if not texts and not self.title:
            raise MetierError(
                f"Found no skills in {table.name}, whose columns are: {format_items(table.columns, 40)}.\n"
                "Give a table of skills after the postings, choose a column of lists with `skill`, or a "
                "column of text with `description`."
            )
        title = table.find_column(self.title, "title", [TITLE_NAMES], required=False)
        return [column for column in dict.fromkeys([title, *texts]) if column not in (None, columns["label"])]

    def resolve_skills(self, table: TableInfo, postings_id_column: str | None) -> tuple[str, str]:
        """Return the id column and the skill column of the long-format skills `table`.

        Postings without ids, for which `postings_id_column` is None, match the row numbers in the output of
        `extract_skills`.
        """
        if postings_id_column:
            id_column = table.find_column(self.skills_id, "skills_id", [[postings_id_column], *ID_NAMES])
        elif {ROW_COLUMN, "skill_code"} <= set(table.columns) and self.skills_id is None:
            id_column = ROW_COLUMN
        else:
            raise MetierError(
                f"{POSTINGS_TABLE_NAME.capitalize()} has no column of ids. Choose one with `id`."
            )
        tiers = [*_DEFAULT_NAMES["skill"], ["skill", "skill_code"]]
        other_columns = [column for column in table.columns if column != id_column]
        skill_column = table.find_column(self.skill, "skill", tiers, fallback=other_columns)
        return id_column, skill_column
