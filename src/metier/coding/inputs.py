"""Conversion of user input (a string, a list, a column or a table) to `Jobs`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import polars as pl

from metier.coding.predictions import STATUS_LABELS, Status
from metier.errors import MetierError
from metier.tables import ValueLabels, cast_to_text, find_column, find_text_columns
from metier.tables.columns import deduplicate_names, find_job_column, find_previous_outputs, normalize_name
from metier.tables.header import count_survey_header_rows
from metier.tables.values import format_cell
from metier.text.jobs import Jobs, ManualDecision

TITLE_NAMES = ("title", "job title", "posting title", "position title")
OTHER_TITLE_NAMES = (
    *("position", "occupation", "job", "job name", "role", "profession", "designation"),
    *("beruf", "berufsbezeichnung", "jobtitel", "stellentitel", "stellenbezeichnung", "titel", "tätigkeit"),
    *("métier", "metier", "emploi", "poste", "intitulé", "intitulé du poste", "titre"),
    *("professione", "occupazione", "mansione", "qualifica", "titolo"),
    *("ocupación", "ocupacion", "profesión", "puesto", "título", "titulo", "profissão", "ocupação"),
    *("beroep", "functie", "functietitel", "zawód", "stanowisko", "povolání", "povolanie"),
    *("yrke", "yrkestitel", "stilling", "stillingsbetegnelse", "ammatti", "foglalkozás", "ocupație"),
)
DESCRIPTION_NAMES = (
    *("description", "job description", "duties", "job duties"),
    *("beschreibung", "stellenbeschreibung", "descrizione", "descripción", "descrição", "omschrijving"),
)
CONTEXT_NAMES = ("industry",)
HEADER_NAMES = (*TITLE_NAMES, *(f"{name}s" for name in TITLE_NAMES), *OTHER_TITLE_NAMES, *DESCRIPTION_NAMES)

# A longer title is moved to the description, and `restore_named_titles` looks for a title in it.
MAX_TITLE_LENGTH = 300
MAX_DESCRIPTION_LENGTH = 100_000

_NOT_TEXT_MESSAGE = "Expected a text for each job. To code records or a file, read them into a table."
_DECISION_FIELDS = ("status", "code", "title", "model", "decided_at")


class JobColumns(NamedTuple):
    """The names of a table's input columns. `context` may join several names with commas."""

    title: str | None
    description: str | None
    context: str | None

    @classmethod
    def find(
        cls,
        sample: pl.DataFrame,
        title: str | None = None,
        description: str | None = None,
        context: str | None = None,
        *,
        source: str = "The table",
    ) -> JobColumns:
        """Resolve the names that the user gave, and infer the others.

        Args:
            sample: The table's first rows.
            title: A column name, None to infer it, or "" for no column.
            description: Likewise.
            context: Likewise, or several names joined by commas.
            source: The table's name in error messages.

        Raises:
            MetierError: If a column is missing or ambiguous, or there is neither a title nor a description.
        """
        if not all(isinstance(name, str | None) for name in (title, description, context)):
            raise MetierError(
                "With a table, `title`, `description` and `context` are the names of its columns."
            )
        explicit_keys = {normalize_name(name) for name in (title, description, context) if name}
        # A column that the user named for one role is not also inferred for another.
        unused = [column for column in sample.columns if normalize_name(column) not in explicit_keys]

        def find_role(name: str | None, default_names: tuple[str, ...], option: str) -> str | None:
            if name == "":
                return None
            columns = unused if name is None else sample.columns
            return find_column(
                columns, name, names=default_names, option=option, source=source, required=False
            )

        has_explicit_description = description is not None
        description = find_role(description, DESCRIPTION_NAMES, "`description`")
        if context and "," in context and context not in sample.columns:
            context = ",".join(str(find_role(name.strip(), (), "`context`")) for name in context.split(","))
        else:
            context = find_role(context, CONTEXT_NAMES, "`context`")
        if title is not None:
            title = find_role(title, (), "`title`")
        else:
            excluded = (description, context, *find_previous_outputs(sample.columns))
            candidates = [column for column in unused if column not in excluded]
            title = _infer_title_column(
                sample, candidates, bool(description), has_explicit_description, source
            )
        if title is None and description is None:
            raise MetierError("There is nothing to code: name a column with `title` or `description`.")
        return cls(title, description, context)

    def extract_jobs(self, table: pl.DataFrame, labels: ValueLabels | None = None) -> Jobs:
        """Return one job for each row of `table`, with the manual decisions in its answer columns.

        Args:
            table: Rows with these columns. A survey export's extra header rows become empty jobs.
            labels: The labels of a Stata or SPSS file's numeric columns.
        """
        labels = labels or ValueLabels()
        if header_count := count_survey_header_rows(table):
            table = pl.concat([table.clear(header_count), table.slice(header_count)])
        if self.context and self.context not in table.columns:
            context_columns = [labels.decode_labels(table[name]) for name in self.context.split(",")]
            joined = pl.concat_str(context_columns, separator=" ", ignore_nulls=True)
            table = table.with_columns(joined.alias(self.context))
        titles, descriptions, contexts = (
            None if name is None else labels.decode_labels(table[name]).fill_null("").to_list()
            for name in self
        )
        jobs = _limit_lengths([""] * table.height if titles is None else titles, descriptions, contexts)
        return replace(jobs, manual_decisions=_read_manual_decisions(table, labels))


def _infer_title_column(
    sample: pl.DataFrame, candidates: list[str], has_description: bool, is_optional: bool, source: str
) -> str | None:
    """Return the job title column among `candidates`, or None if the description alone is to be coded."""
    if title := find_job_column(sample, candidates, TITLE_NAMES, OTHER_TITLE_NAMES, source=source):
        return title
    if candidates and count_survey_header_rows(sample):
        # The column names are codes such as Q3, and the first row has the questions.
        questions = deduplicate_names([format_cell(cell) or "" for cell in sample[candidates].row(0)])
        answers = sample[candidates].slice(1).rename(dict(zip(candidates, questions, strict=True)))
        if question := find_job_column(answers, questions, TITLE_NAMES, OTHER_TITLE_NAMES, source=source):
            return candidates[questions.index(question)]
    text_columns = find_text_columns(sample[candidates])
    if has_description and (is_optional or not text_columns):
        return None
    if has_description:
        # Beside a description, another text column is as likely to be a city or an employer.
        fallback = []
        option = '`title`, or give `title` "" to code the descriptions alone'
    else:
        fallback = sample.columns if sample.width == 1 else text_columns
        option = "`title`"
    return find_column(
        sample.columns, None, names=TITLE_NAMES, option=option, source=source, fallback=fallback
    )


def _read_manual_decisions(table: pl.DataFrame, labels: ValueLabels) -> list[ManualDecision]:
    """Return the rows of `table` that have the status `override`, or a reviewer's verdict of no code."""
    if not {"occupation_status", "occupation_code"} <= set(table.columns):
        return []
    nulls = pl.Series(dtype=pl.String).extend_constant(None, table.height)
    columns = {
        name: cast_to_text(table.get_column(f"occupation_{name}", default=nulls)) for name in _DECISION_FIELDS
    }
    columns["status"] = labels.decode_labels(table["occupation_status"])
    answers = pl.DataFrame(columns).select(pl.all().str.strip_chars().replace("", None)).with_row_index()
    status = pl.col("status")
    is_reviewed = pl.col("decided_at").is_not_null()
    is_override = (status == STATUS_LABELS[Status.override]) & pl.col("code").is_not_null()
    has_no_code = status.is_in([STATUS_LABELS[Status.no_match], STATUS_LABELS[Status.not_working]])
    decisions = answers.filter(is_override | (is_reviewed & has_no_code))
    return list(map(ManualDecision._make, decisions.with_columns(is_reviewed).iter_rows()))


def is_table(jobs: object) -> bool:
    """Return whether `jobs` is a pandas, Polars or Arrow table."""
    return isinstance(jobs, pl.LazyFrame) or hasattr(jobs, "columns")


def is_single(value: object) -> bool:
    """Return whether `value` is one cell (a text, a number or a missing value), not a list or a table."""
    return isinstance(value, str | bytes) or not (isinstance(value, Iterable) or is_table(value))


def build_jobs(titles: Iterable[Any], descriptions: Any = None, contexts: Any = None) -> Jobs:
    """Return `Jobs` from lists or columns of cells. Missing cells become "".

    Args:
        titles: One cell for each job.
        descriptions: One cell for each job, one cell for all of them, or None.
        contexts: Likewise.

    Raises:
        MetierError: If the lengths differ, or a cell is a collection, bytes or a path.
    """
    title_texts = _to_texts(titles)

    def broadcast_field(values: Any, name: str) -> list[str] | None:
        if values is None:
            return None
        texts = _to_texts([values]) * len(title_texts) if is_single(values) else _to_texts(values)
        if len(texts) != len(title_texts):
            raise MetierError(f"There are {len(title_texts):,} titles but {len(texts):,} {name}.")
        return texts

    return _limit_lengths(
        title_texts, broadcast_field(descriptions, "descriptions"), broadcast_field(contexts, "contexts")
    )


def _to_texts(values: Iterable[Any]) -> list[str]:
    if isinstance(values, Mapping):
        raise MetierError(_NOT_TEXT_MESSAGE)
    cells = values.to_pylist() if hasattr(values, "to_pylist") else list(values)
    if set(map(type, cells)) <= {str}:
        return cells
    if any(isinstance(cell, dict | list | tuple | bytes | PathLike) for cell in cells):
        raise MetierError(_NOT_TEXT_MESSAGE)
    return [format_cell(cell) or "" for cell in cells]


def _limit_lengths(titles: list[str], descriptions: list[str] | None, contexts: list[str] | None) -> Jobs:
    """Move each overlong title to the start of its description, and truncate the other fields."""
    if max(map(len, titles), default=0) > MAX_TITLE_LENGTH:
        descriptions = [
            f"{title}\n{description}" if len(title) > MAX_TITLE_LENGTH else description
            for title, description in zip(titles, descriptions or [""] * len(titles), strict=True)
        ]
        titles = ["" if len(title) > MAX_TITLE_LENGTH else title for title in titles]
    return Jobs(
        titles,
        descriptions and [text[:MAX_DESCRIPTION_LENGTH] for text in descriptions],
        contexts and [text[:MAX_TITLE_LENGTH] for text in contexts],
    )
