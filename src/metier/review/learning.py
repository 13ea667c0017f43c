"""The background job that adapts a model to a review's decisions, and codes the undecided rows again."""

import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from metier.coding.coder import Coder
from metier.errors import MetierError
from metier.review.coded_file import (
    build_unsure_filter,
    create_coding_run,
    get_answers_path,
    get_learning_round,
    iter_coding_batches,
    open_upload,
    read_row_items,
    sort_queue,
)
from metier.review.codes import build_training_rows
from metier.review.queue import ReviewQueue
from metier.review.records import ConflictError, Review
from metier.review.store import ReviewStore, flush_to_disk
from metier.tables import write_table

# The entries of the adapted model's card that the review's summary repeats.
_ESTIMATE_FIELDS = ("base_accuracy", "accuracy")
# The numbers of input rows from which the distribution of occupations is estimated.
_MIN_PRIOR_ROW_COUNT = 500
_MAX_PRIOR_ROW_COUNT = 20_000


def get_model_path(store: ReviewStore, review: Review, round_number: int) -> Path:
    """Return the file of the model that round `round_number` of learning adapted. Round 0 is the prior."""
    return store.get_review_directory(review.id) / f"model-{round_number}.metier"


def write_adapted_model(store: ReviewStore, review: Review, output_path: Path) -> None:
    """Copy the latest adapted model to `output_path`, or raise `ConflictError` if there is none."""
    round_number = get_learning_round(review)
    if not round_number:
        raise ConflictError(f"{review.name} has no adapted model. Learn from its decisions first.")
    shutil.copyfile(get_model_path(store, review, round_number), output_path)


def learn_from_decisions(store: ReviewStore, review: Review, base: Coder, *, adjust_prior: bool) -> None:
    """Adapt `base` to the current decisions, update the answers and the queue, and mark the review as ready.

    Every round starts from `base` and the first answers, so a changed decision leaves no trace. A round
    writes new files, and takes effect in one transaction.

    Args:
        base: The model that coded the file.
        adjust_prior: Whether to shift the prior of `base` towards the file's occupations first. This suits a
            model that was not trained on the user's rows.

    Raises:
        MetierError: `base` cannot be adapted, or too few decisions assign a code.
    """
    queue = ReviewQueue(store, review.id)
    # One snapshot, so that a decision that is undone meanwhile cannot recode its own item.
    decided_items = queue.list_decided_items()
    training_rows = build_training_rows(review, decided_items)
    _check_can_learn(base, training_rows.height)
    if adjust_prior and review.summary["rows"] >= _MIN_PRIOR_ROW_COUNT:
        base = _load_or_adjust_prior(store, review, base)
    coder = _adapt_coder(store, review, base, training_rows)
    round_number = get_learning_round(review) + 1
    model_path = get_model_path(store, review, round_number)
    answers_path = get_answers_path(store, review, round_number)
    decided_numbers = [item.number for item in decided_items]
    row_items = read_row_items(store, review).with_columns(is_decided=pl.col("item").is_in(decided_numbers))
    write_table(_recode_rows(store, review, coder, row_items), answers_path)

    store.report_progress(review.id, 0, "Updating the queue")
    coder.save(model_path)
    flush_to_disk(model_path)
    flush_to_disk(answers_path)
    items = _summarize_items(review, answers_path, row_items)
    learning = {
        "round": round_number,
        "model": coder.model.name,
        "decisions": training_rows.height,
        **{name: coder.model.card["adaptation"][name] for name in _ESTIMATE_FIELDS},
    }
    queue.reorder_items(
        sort_queue(items.filter("is_unsure"))["item"].to_list(),
        items.remove("is_unsure")["item"].to_list(),
        review.summary | {"learning": learning},
    )
    # The previous round's files stay, because a download may be reading them.
    if (expired_round := round_number - 2) > 0:
        get_model_path(store, review, expired_round).unlink(missing_ok=True)
        get_answers_path(store, review, expired_round).unlink(missing_ok=True)


def _check_can_learn(base: Coder, decision_count: int) -> None:
    from metier.training.adaptation import MIN_CORRECTIONS, get_adaptable_scorer

    try:
        get_adaptable_scorer(base)
    except MetierError as error:
        raise MetierError(
            f"The model {base.model.name} cannot be adapted. Download the training data to train a new one."
        ) from error
    if decision_count < MIN_CORRECTIONS:
        raise MetierError(
            f"Learning needs at least {MIN_CORRECTIONS} decisions that assign a code, and there are "
            f"{decision_count}. Decide {MIN_CORRECTIONS - decision_count} more."
        )


def _load_or_adjust_prior(store: ReviewStore, review: Review, base: Coder) -> Coder:
    """Return `base` with its prior adjusted to a sample of the file. Later rounds reuse the saved result."""
    from metier.training.prior import adjust_distilled_prior

    path = get_model_path(store, review, 0)
    if not path.exists():
        store.report_progress(review.id, 0, "Estimating the file's occupations, once")
        stride = math.ceil(review.summary["rows"] / _MAX_PRIOR_ROW_COUNT)
        with open_upload(store, review) as table:
            run = create_coding_run(review, table, base)
            jobs = run.extract_jobs(pl.concat(batch.gather_every(stride) for batch in table.iter_batches()))
        adjust_distilled_prior(base, jobs).save(path)
        flush_to_disk(path)
    saved = Coder.load(path)
    return base.with_model(saved.model, saved.scorer)


def _adapt_coder(store: ReviewStore, review: Review, base: Coder, training_rows: pl.DataFrame) -> Coder:
    from metier.training.adaptation import MAX_CORRECTIONS
    from metier.training.api import train

    return train(
        training_rows.head(MAX_CORRECTIONS),
        base=base,
        label="code",
        title="title",
        context="industry" if "industry" in training_rows.columns else None,
        progress=lambda stage, fraction: store.report_progress(review.id, fraction, stage),
    )


def _recode_rows(
    store: ReviewStore, review: Review, coder: Coder, row_items: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """Yield the answers of `coder`, except where a row keeps its first answer.

    A decided row keeps it, for an undo. So does a row that was never queued and is now unsure, because the
    queue does not grow. So does an override, which `coder` may lack after a restart of the server.
    """
    first_answers = pl.scan_parquet(get_answers_path(store, review, 0), glob=False, hive_partitioning=False)
    # Null for a row that was never queued.
    is_decided = pl.repeat(None, review.summary["rows"], dtype=pl.Boolean, eager=True)
    is_decided.scatter(row_items["row"], row_items["is_decided"])
    start = 0
    with open_upload(store, review) as table:
        run = create_coding_run(review, table, coder)
        for batch in run.code(iter_coding_batches(store, review, table)):
            old_answers = first_answers.slice(start, batch.height).collect()
            keeps_answer = pl.lit(is_decided.slice(start, batch.height)).fill_null(
                build_unsure_filter(review)
            )
            keeps_answer |= pl.lit(old_answers["occupation_status"] == "override")
            yield batch.select(
                pl.when(keeps_answer).then(column).otherwise(column.name).alias(column.name)
                for column in old_answers
            )
            start += batch.height


def _summarize_items(review: Review, answers_path: Path, row_items: pl.DataFrame) -> pl.DataFrame:
    """Return each `item` with `is_unsure`, and the `rows`, `confidence` and `row` that `sort_queue` reads."""
    answers = pl.scan_parquet(answers_path, glob=False, hive_partitioning=False)
    answers = answers.select(is_unsure=build_unsure_filter(review), confidence="occupation_confidence")
    return (
        row_items.hstack(answers.collect()[row_items["row"]])
        .group_by("item")
        .agg(pl.col("row", "confidence").min(), pl.col("is_unsure").any(), rows=pl.len())
    )
