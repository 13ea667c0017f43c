"""The counts by occupation of a coded file, with its decisions applied."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import polars as pl

from metier.errors import MetierError
from metier.progress import show_progress
from metier.review.coded_file import open_upload
from metier.review.codes import iter_coded_batches
from metier.review.records import Review
from metier.review.store import ReviewStore
from metier.tables import cast_to_text
from metier.tabulation.codes import CODE_COLUMN
from metier.tabulation.config import TabulationConfig
from metier.tabulation.counting import count_rows
from metier.tabulation.results import OUTPUT_COLUMNS, Tabulation

MAX_GROUP_COUNT = 200


@dataclass(frozen=True)
class OccupationCount:
    """A row of `metier tabulate`. The code is null for the rows that have none."""

    occupation_code: str | None
    occupation_title: str
    count: float
    share: float | None


@dataclass(frozen=True)
class GroupCounts:
    """One value of `by`, and the largest of its `occupation_count` counts, in descending order."""

    name: str | None
    total: float
    occupation_count: int
    counts: list[OccupationCount]


@dataclass(frozen=True)
class CountsSummary:
    """The counts, with the `levels` and `columns` that the file can be counted by."""

    groups: list[GroupCounts]
    level: str
    levels: list[str]
    columns: list[str]
    notes: list[str]


@contextmanager
def open_tabulation(store: ReviewStore, review: Review, config: TabulationConfig) -> Iterator[Tabulation]:
    """Yield the tabulation of the review's coded file. `config.taxonomy` must be that of its codes."""
    with open_upload(store, review) as table, show_progress() as progress:

        def iter_chunks() -> Generator[tuple[pl.DataFrame, float]]:
            for batch in iter_coded_batches(store, review, table, progress, f"Counting {review.name}"):
                # `count_rows` would infer several taxonomies from the models that decisions name.
                yield batch.drop("occupation_model"), table.fraction_read

        with closing(iter_chunks()) as chunks:
            first_batch, _ = next(chunks)
        coded_table = replace(table, schema=first_batch.schema, iter_chunks=iter_chunks)
        yield Tabulation(count_rows(coded_table, replace(config, code=CODE_COLUMN)))


def summarize_counts(store: ReviewStore, review: Review, config: TabulationConfig, top: int) -> CountsSummary:
    """Return the `top` occupations of each group of the coded file. `config.by` has at most one column.

    Raises:
        MetierError: There are more than `MAX_GROUP_COUNT` groups.
    """
    with open_tabulation(store, review, config) as tabulation:
        table = tabulation.build_table()
    counts = tabulation.counts
    names = cast_to_text(table.to_series()) if counts.reader.groupings else pl.lit(None, pl.String)
    table = table.select(OUTPUT_COLUMNS).drop("count_low", "count_high").with_columns(name=names)
    if (group_count := table["name"].n_unique()) > MAX_GROUP_COUNT:
        raise MetierError(
            f"`by` gives {group_count:,} groups, and a chart has at most {MAX_GROUP_COUNT}. "
            "Choose another column or period, or download the counts."
        )
    groups = []
    for (name,), rows in table.partition_by("name", include_key=False, as_dict=True).items():
        largest = rows.sort("count", descending=True, maintain_order=True).head(top)
        occupations = [OccupationCount(**row) for row in largest.iter_rows(named=True)]
        groups.append(GroupCounts(name, float(rows["count"].sum()), rows.height, occupations))
    taxonomy = counts.code_source.taxonomy
    levels = list(taxonomy.levels[: taxonomy.get_level_index(review.summary["level"]) + 1])
    columns = counts.reader.table.columns
    return CountsSummary(groups, taxonomy.levels[counts.level_index], levels, columns, tabulation.describe())
