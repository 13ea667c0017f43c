"""Coding of a table that is read in batches."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import polars as pl

from metier.coding.coder import Coder
from metier.coding.inputs import JobColumns
from metier.coding.predictions import STATUS_LABELS, CodingOptions, Status
from metier.formatting import format_count
from metier.tables import ValueLabels, add_columns
from metier.text.jobs import Jobs

_NO_MATCH_ADVICE = (
    "Most rows match no occupation. If that is the wrong column, name another with `title`. For codes, use "
    "metier convert. For another language, use `taxonomy` isco, or a taxonomy in that language."
)


@dataclass
class CodingRun:
    """Appends the answer columns to each batch of one table, and counts the statuses.

    Attributes:
        value_labels: The labels of a Stata or SPSS file's numeric columns.
        status_counts: Number of rows so far with each status.
        added_columns: Names of the answer columns, once a batch is coded.
    """

    coder: Coder
    columns: JobColumns
    options: CodingOptions
    value_labels: ValueLabels | None = None
    status_counts: Counter[str] = field(default_factory=Counter)
    added_columns: list[str] = field(default_factory=list)

    def extract_jobs(self, batch: pl.DataFrame) -> Jobs:
        """Return the jobs in the rows of `batch`."""
        return self.columns.extract_jobs(batch, self.value_labels)

    def code(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield each of `batches` with its answer columns."""
        for batch in batches:
            answers = self.coder.predict_columns(self.extract_jobs(batch), self.options)
            counts = answers["occupation_status"].value_counts().sort(pl.first())
            self.status_counts.update(dict(counts.iter_rows()))
            self.added_columns = answers.columns
            yield add_columns(batch, answers)

    def format_summary(self) -> str:
        """Return the status counts, the input columns and the model's name, as a message."""
        row_count = self.status_counts.total()
        counts = [format_count(row_count, "row")]
        counts += [f"{count:,} {status}" for status, count in self.status_counts.most_common()]
        roles = zip(("title", "description", "context"), self.columns, strict=True)
        sources = [f'{role} from "{name}"' for role, name in roles if name]
        summary = f"{', '.join(counts)}. Read {', '.join(sources)}. Model: {self.coder.model.name}."
        if self.status_counts[STATUS_LABELS[Status.no_match]] > row_count / 2:
            return f"{summary}\n{_NO_MATCH_ADVICE}"
        return summary
