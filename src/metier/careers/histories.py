"""Reading a table with a row for each job of a person."""

from typing import Any, NamedTuple

import polars as pl

from metier.careers.input_table import InputTable
from metier.careers.people import YEAR, HeldJob, Person, parse_education
from metier.careers.redaction import redact_details
from metier.coding.inputs import DESCRIPTION_NAMES, OTHER_TITLE_NAMES, TITLE_NAMES
from metier.errors import MetierError, format_items
from metier.tables import NO_OPTIONS, ReadOptions, find_column
from metier.taxonomy.code_variants import EXCEL_EPOCH

_NAMES_BY_ROLE = {
    "person": (
        *("person", "person id", "candidate", "candidate id", "applicant", "applicant id", "client"),
        *("client id", "employee", "employee id", "worker", "respondent", "name", "full name", "id"),
    ),
    "title": (*TITLE_NAMES, *(name for name in OTHER_TITLE_NAMES if name != "position"), "position"),
    "description": DESCRIPTION_NAMES,
    "skills": ("skills", "skill"),
    "code": ("code", "occupation code"),
    "education": ("education", "education level", "university level", "degree", "qualification"),
    "start": ("start", "start date", "start year", "from", "year"),
}
_WORK_ROLES = ("title", "description", "skills", "code")
COLUMN_NAMES = tuple(name for names in _NAMES_BY_ROLE.values() for name in names)
SINGLE_PERSON_IDENTIFIER = "1"


class HistoryColumns(NamedTuple):
    """The column names that the user gave. None infers a column, and "" ignores it."""

    person: str | None = None
    title: str | None = None
    description: str | None = None
    skills: str | None = None


_INFERRED_COLUMNS = HistoryColumns()


def read_histories(
    source: Any, columns: HistoryColumns = _INFERRED_COLUMNS, options: ReadOptions = NO_OPTIONS
) -> tuple[list[Person], list[str]]:
    """Return the people of a file or frame in order of first occurrence, and notes for the user.

    A person's rows are oldest first, unless each has a year in `start` and the years fall.

    Raises:
        MetierError: No column describes work, or a row has no person.
    """
    table = InputTable.read(source, "jobs", (*filter(None, columns), *COLUMN_NAMES), options)
    selected = _select_columns(table, columns)
    notes = list(table.notes)
    if "person" in selected:
        is_anonymous = pl.col(selected["person"]).is_null()
        table.raise_for_rows(table.frame.filter(is_anonymous), f'"{selected["person"]}" is empty')
    elif table.frame.height > 1:
        notes.append("All rows count as one person's. If a column tells people apart, name it with `person`.")
    defaults = dict.fromkeys(_NAMES_BY_ROLE, "") | {"person": SINGLE_PERSON_IDENTIFIER}
    rows = table.frame.with_columns(
        (pl.col(selected[role]).fill_null("") if role in selected else pl.lit(default)).alias(role)
        for role, default in defaults.items()
    )
    redacted = {
        role: {text: redact_details(text).strip() for text in rows[role].unique()}
        for role in ("title", "description", "skills")
    }
    levels = {text: parse_education(text) for text in rows["education"].unique()}
    years = _parse_years(pl.col("start"))
    groups = (
        rows.with_columns(pl.col(role).replace_strict(texts) for role, texts in redacted.items())
        .group_by("person", maintain_order=True)
        .agg(
            *_WORK_ROLES,
            education=pl.col("education").replace_strict(levels, return_dtype=pl.Int64).max(),
            is_newest_first=years.is_not_null().all() & (years.diff().max() <= 0) & (years.n_unique() > 1),
        )
    )
    people = []
    for identifier, titles, descriptions, skill_lists, codes, education, is_newest_first in groups.rows():
        jobs = list(filter(any, map(HeldJob, titles, descriptions, codes, strict=True)))
        skills = "\n".join(dict.fromkeys(filter(None, skill_lists))).replace("|", ",")
        people.append(
            Person(identifier, jobs[::-1] if is_newest_first else jobs, HeldJob("", skills), education)
        )
    return people, notes


def _parse_years(dates: pl.Expr) -> pl.Expr:
    """Return the year of each date, which may be a spreadsheet's serial number, or null."""
    serial_numbers = dates.str.extract(r"^([2-5]\d{4})(?:[.,]\d+)?$").cast(pl.Int64)
    serial_dates = pl.lit(EXCEL_EPOCH) + pl.duration(days=serial_numbers)
    return pl.coalesce(serial_dates.dt.year(), dates.str.extract(YEAR.pattern, 0).cast(pl.Int64))


def _select_columns(table: InputTable, columns: HistoryColumns) -> dict[str, str]:
    """Return the column of each role that the table has."""
    selected = {}
    for role, name in columns._asdict().items():
        if name:
            column = find_column(table.frame.columns, name, names=(), option=f"`{role}`", source=table.name)
            selected[role] = str(column)
    unused = table._replace(frame=table.frame.drop(set(selected.values())))
    for role, names in _NAMES_BY_ROLE.items():
        if getattr(columns, role, None) is None and (column := unused.find_column(names)):
            selected[role] = column
    if selected.keys().isdisjoint(_WORK_ROLES):
        raise MetierError(
            f"{table.name} has no column of job titles, descriptions or skills. Its columns are: "
            f"{format_items(table.frame.drop('row').columns, 40)}. Choose one with `title` or `skills`."
        )
    return selected
