"""The background job that codes an upload and queues its low-confidence rows for review."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from metier.coding.batch_runner import CodingRun
from metier.coding.coder import Coder
from metier.coding.inputs import HEADER_NAMES, JobColumns
from metier.coding.predictions import REVIEW_THRESHOLD, CodingOptions
from metier.errors import MetierError
from metier.review.queue import ReviewQueue
from metier.review.records import JsonObject, Review
from metier.review.store import ReviewStore, flush_to_disk
from metier.tables import ReadOptions, Table, cast_to_text, open_table, write_table
from metier.tables.table import Chunks
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.normalization import to_plain_text

_ROW_ITEMS_FILENAME = "keys.parquet"
# The keys of a job's fields in stored settings, summaries and items.
JOB_FIELDS = ("title", "description", "context")
# A closing tag, or an opening one that often has none. Either may be escaped. "<company>" is plain text.
HTML_PATTERN = r"(?i)(?:<|&(?:amp;)*lt;)(?:/[a-z]|(?:br|p|li)\b)"
# The last row in which `open_upload` looks for the coded columns.
_MAX_HEADER_ROW = 30
# Small batches give frequent progress reports and short write transactions.
_MIN_CODING_BATCH_SIZE = 100
_MAX_CODING_BATCH_SIZE = 20_000
_CODING_BATCH_SECONDS = 1
_INSERT_BATCH_SIZE = 2_000
_QUEUE_CONFIDENCE_DECIMALS = 2
_REVIEW_STATUSES = ["review", "broader", "no_match"]
_PREVIEW_ROW_COUNT = 5
_PREVIEW_CELL_LENGTH = 200


@dataclass(frozen=True)
class Preview:
    """A table's first rows, and the detected title, description and context columns."""

    columns: list[str]
    rows: list[list[str | None]]
    title: str | None
    description: str | None
    context: str | None
    notes: list[str]


def parse_read_options(settings: JsonObject) -> ReadOptions:
    return ReadOptions(
        encoding=settings.get("encoding"),
        separator=settings.get("separator"),
        sheet=settings.get("sheet"),
        header_row=settings.get("header_row"),
    )


def parse_coding_options(settings: JsonObject, taxonomy: Taxonomy) -> CodingOptions:
    """Return the coding options in a review's `settings`, or raise `MetierError` if they are invalid."""
    names = ("top", "min_confidence", "all_levels", "skill_level")
    options = {name: settings[name] for name in names if name in settings}
    return CodingOptions(taxonomy.get_level_index(settings.get("level")), **options)


def preview_table(path: Path, options: ReadOptions) -> Preview:
    with open_table(path, options, expected_names=HEADER_NAMES) as table:
        first_batch = next(table.iter_batches())
        try:
            job_columns = JobColumns.find(first_batch)
        except MetierError:
            job_columns = JobColumns(None, None, None)
        columns = [
            cast_to_text(column).str.slice(0, _PREVIEW_CELL_LENGTH).to_list()
            for column in first_batch.head(_PREVIEW_ROW_COUNT)
        ]
        rows = list(map(list, zip(*columns, strict=True)))
        return Preview(table.columns, rows, *job_columns, table.notes)


@contextmanager
def open_upload(store: ReviewStore, review: Review) -> Iterator[Table]:
    """Open a review's input table with its stored read options.

    Answers are joined to rows by index, and the release that coded the file may have inferred another
    header. So once the file is coded, its header is the row that has the coded columns.

    Raises:
        MetierError: The file cannot be read, or its row count is not the one that was coded.
    """
    path = store.uploads.get_path(review.settings["uploads"][0])
    options = parse_read_options(review.settings)
    column_names = filter(None, map(review.settings.get, JOB_FIELDS))
    open_file = partial(open_table, path, expected_names=[*column_names, *HEADER_NAMES])
    header_rows = (options.header_row, *range(_MAX_HEADER_ROW + 1)) if review.summary else ()
    with ExitStack() as stack:
        for header_row in header_rows:
            try:
                table = stack.enter_context(open_file(replace(options, header_row=header_row)))
                _find_job_columns(review, table, pl.DataFrame(schema=table.schema))
                break
            except MetierError:
                stack.close()
        else:
            table = stack.enter_context(open_file(options))
        yield (
            replace(table, iter_chunks=partial(_iter_checked_chunks, review, table))
            if review.summary
            else table
        )


def _iter_checked_chunks(review: Review, table: Table) -> Chunks:
    """Yield the chunks of `table`, or raise `MetierError` if its row count is not the review's."""
    remaining_count = review.summary["rows"]
    for chunk, fraction in table.iter_chunks():
        remaining_count -= chunk.height
        if remaining_count < 0:
            break
        yield chunk, fraction
    if remaining_count:
        raise MetierError(
            f"Reading {review.name} no longer gives the {review.summary['rows']:,} rows that were coded. "
            "Download the decisions as overrides or training data, and code the file again."
        )


def _find_job_columns(review: Review, table: Table, sample: pl.DataFrame) -> JobColumns:
    """Return the columns that were coded or, before that, those that the settings name or infer."""
    if review.summary:
        names = [review.summary["columns"][name] or "" for name in JOB_FIELDS]
    else:
        names = [review.settings.get(name) for name in JOB_FIELDS]
    return JobColumns.find(sample, *names, source=table.name)


def get_answers_path(store: ReviewStore, review: Review, round_number: int) -> Path:
    """Return the file of the model's answers after `round_number` rounds of learning."""
    suffix = f"-{round_number}" if round_number else ""
    return store.get_review_directory(review.id) / f"answers{suffix}.parquet"


def get_learning_round(review: Review) -> int:
    """Return how many times `review` has learned from its decisions."""
    return review.summary.get("learning", {}).get("round", 0)


def read_row_items(store: ReviewStore, review: Review) -> pl.DataFrame:
    """Return the index (`row`) and the `item` number of each input row that was queued."""
    path = store.get_review_directory(review.id) / _ROW_ITEMS_FILENAME
    return pl.read_parquet(path, glob=False, hive_partitioning=False)


def create_coding_run(review: Review, table: Table, coder: Coder) -> CodingRun:
    """Return a run of `coder` over `table`, with the review's columns and options."""
    columns = _find_job_columns(review, table, next(table.iter_batches()))
    return CodingRun(
        coder, columns, parse_coding_options(review.settings, coder.taxonomy), table.value_labels
    )


def build_unsure_filter(review: Review) -> pl.Expr:
    """Return the condition on the answer columns that a row needs review."""
    threshold = review.settings.get("review_below", REVIEW_THRESHOLD)
    is_below_threshold = (pl.col("occupation_confidence") < threshold).fill_null(False)
    return pl.col("occupation_status").is_in(_REVIEW_STATUSES) | is_below_threshold


def sort_queue(items: pl.DataFrame) -> pl.DataFrame:
    """Sort by descending `rows`, ascending `confidence`, and first `row`.

    The least confident items teach the model most. One with no confidence has no match, and teaches nothing.
    """
    # Rounding keeps runs of items in file order, so that inserting them dirties few pages of the indexes.
    confidence = pl.col("confidence").round(_QUEUE_CONFIDENCE_DECIMALS)
    return items.sort("rows", confidence, "row", descending=[True, False, False], nulls_last=True)


def code_upload(store: ReviewStore, review: Review, coder: Coder) -> None:
    """Save each row's answer, queue the distinct low-confidence jobs, and mark the review as ready."""
    directory = store.get_review_directory(review.id)
    answers_path = get_answers_path(store, review, 0)
    store.report_progress(review.id, 0, "Reading the file")
    with open_upload(store, review) as table, TemporaryDirectory(dir=directory) as temporary_directory:
        run = create_coding_run(review, table, coder)
        builder = _QueueBuilder(build_unsure_filter(review), Path(temporary_directory))
        batches = iter_coding_batches(store, review, table)
        write_table((builder.code_batch(run, batch) for batch in batches), answers_path)
        row_items = builder.fill_queue(ReviewQueue(store, review.id))
        write_table(row_items, directory / _ROW_ITEMS_FILENAME)
        notes = table.notes
    flush_to_disk(answers_path)
    flush_to_disk(directory / _ROW_ITEMS_FILENAME)
    summary = {
        "model": coder.model.name,
        "taxonomy": f"{coder.taxonomy.name} {coder.taxonomy.release}",
        "level": coder.taxonomy.levels[run.options.level],
        "columns": dict(zip(JOB_FIELDS, run.columns, strict=True)),
        "rows": run.status_counts.total(),
        "statuses": dict(run.status_counts.most_common()),
        "items": row_items["item"].n_unique(),
        "item_rows": row_items.height,
        "notes": notes,
    }
    store.mark_ready(review.id, summary)


def iter_coding_batches(store: ReviewStore, review: Review, table: Table) -> Iterator[pl.DataFrame]:
    """Yield `table` in batches that the caller processes in about `_CODING_BATCH_SECONDS`, with progress."""
    row_count = 0
    fraction_done = 0.0
    batch_size = _MIN_CODING_BATCH_SIZE
    for chunk in table.iter_batches():
        # An empty table still yields one batch, which carries the schema.
        chunk_size = max(chunk.height, 1)
        start = 0
        while start < chunk_size:
            fraction = fraction_done + (table.fraction_read - fraction_done) * start / chunk_size
            store.report_progress(review.id, fraction, f"{row_count + start:,} rows coded")
            batch = chunk.slice(start, batch_size)
            start += batch_size
            start_time = time.perf_counter()
            yield batch
            rows_per_second = batch.height / (time.perf_counter() - start_time)
            batch_size = max(int(rows_per_second * _CODING_BATCH_SECONDS), _MIN_CODING_BATCH_SIZE)
            batch_size = min(batch_size, _MAX_CODING_BATCH_SIZE)
        row_count += chunk.height
        fraction_done = table.fraction_read


@dataclass
class _QueueBuilder:
    """Collects low-confidence rows. Their text is spilled to disk, because it can exceed memory."""

    is_unsure: pl.Expr
    spill_directory: Path
    row_count: int = 0
    # For each batch, the deduplication `key`, input `row` index and `confidence` of its low-confidence rows.
    batch_keys: list[pl.DataFrame] = field(default_factory=list)

    def code_batch(self, run: CodingRun, batch: pl.DataFrame) -> pl.DataFrame:
        """Return the answer columns for `batch`, and record its rows that need review."""
        answers = next(run.code([batch])).select(run.added_columns)
        indices = answers.select(self.is_unsure).to_series().arg_true()
        jobs = run.extract_jobs(batch[indices])
        texts = pl.DataFrame(
            [values or [""] * len(jobs) for values in (*jobs.fields, jobs.title_keys)],
            schema=dict.fromkeys((*JOB_FIELDS, "title_key"), pl.String),
            orient="col",
        ).with_columns(pl.all().str.strip_chars())
        plain_descriptions = pl.Series(to_plain_text(texts["description"].to_list()), dtype=pl.String)
        is_html = pl.col("description").str.contains(HTML_PATTERN)
        texts = texts.with_columns(
            key=pl.struct("title_key", "description", "context").hash(),
            proposed=answers["occupation_code"].gather(indices),
            without_markup=pl.when(is_html).then(plain_descriptions),
        )
        texts.drop("title_key", "key").write_parquet(self.spill_directory / f"{len(self.batch_keys)}.parquet")
        self.batch_keys.append(
            texts.select(
                "key",
                row=indices.cast(pl.Int64) + self.row_count,
                confidence=answers["occupation_confidence"].gather(indices),
            )
        )
        self.row_count += answers.height
        return answers

    def fill_queue(self, queue: ReviewQueue) -> pl.DataFrame:
        """Insert one item per distinct job, in queue order. Return each input `row` and its `item`."""
        keys = pl.concat(self.batch_keys)
        items = keys.group_by("key").agg(pl.col("row", "confidence").min(), rows=pl.len())
        items = sort_queue(items).with_row_index("item", 1)
        keys = keys.join(items, on="key", suffix="_first", maintain_order="left")
        start = 0
        inserted_count = 0
        for batch_index in range(len(self.batch_keys)):
            texts = pl.read_parquet(self.spill_directory / f"{batch_index}.parquet", glob=False)
            contents = texts.select(content=pl.struct(pl.all()).struct.json_encode())
            rows = keys.slice(start, texts.height).hstack(contents)
            first_occurrences = rows.filter(pl.col("row") == pl.col("row_first"))
            for batch in first_occurrences.select("item", "rows", "content").iter_slices(_INSERT_BATCH_SIZE):
                queue.store.report_progress(
                    queue.review_id, inserted_count / items.height, "Building the queue"
                )
                inserted_count += batch.height
                queue.upsert_items(batch.iter_rows())
            start += texts.height
        return keys.select("row", "item")
