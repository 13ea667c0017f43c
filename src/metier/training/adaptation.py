"""Adaptation of a static or subword model to corrected rows, with a cross-validated estimate of the gain."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from threadpoolctl import threadpool_limits

from metier.coding.batches import map_chunks
from metier.coding.coder import Coder
from metier.coding.context import has_unsupervised_context
from metier.coding.embeddings import with_scorer
from metier.coding.label_matrix import build_label_matrices, select_evaluation_level
from metier.coding.predictions import CodingOptions, Status
from metier.errors import MetierError
from metier.evaluation.comparison import estimate_paired_difference
from metier.numeric.splits import assign_folds
from metier.progress import Progress
from metier.scorers.base import Encoding
from metier.scorers.static import StaticModel
from metier.scorers.subword import SubwordModel
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.training.duplicates import group_duplicates
from metier.training.head_update import Head, fit_head

MIN_CORRECTIONS = 20
MAX_CORRECTIONS = 20_000
_FOLD_COUNT = 5
# Numbers of the taxonomy's titles: replayed in the loss, and held out to measure what was retained.
_REPLAY_COUNT = 4000
_RETENTION_COUNT = 2000

type AdaptableScorer = StaticModel | SubwordModel


class _Corrections(NamedTuple):
    """The distinct pairs of job and label.

    Attributes:
        jobs: Their text.
        code_sets: Their accepted codes.
        counts: Number of rows that each stands for.
        groups: Consecutive indices, equal for duplicates and near-duplicates.
    """

    jobs: Jobs
    code_sets: list[list[str]]
    counts: np.ndarray
    groups: np.ndarray


def get_adaptable_scorer(base: Coder) -> AdaptableScorer:
    """Return the scorer of `base`, or raise `MetierError` if it is not one static or subword model."""
    if isinstance(base.scorer, StaticModel | SubwordModel):
        return base.scorer
    if base.model.scorer == "subword":
        raise MetierError(
            f'`base` is {base.model.name}, an ensemble with the SOC model. Use "soc", which has its codes.'
        )
    raise MetierError(f"`base` must be a static or subword model, got {base.model.name}.")


def adapt_model(
    base: Coder, jobs: Jobs, labels: list[list[str]], *, seed: int, progress: Progress
) -> tuple[Coder, dict[str, Any]]:
    """Return a copy of `base` whose output layer is fitted to the rows, and the record for its card.

    Args:
        base: A static or subword model. It is not modified, and its overrides are ignored in the record.
        jobs: The text of the corrected rows.
        labels: The accepted codes of each row.
        seed: Seed of the folds and of the sample of the taxonomy's titles.
        progress: Called with the stage's name and completed fraction.

    Raises:
        MetierError: There are too few or too many rows.
    """
    scorer = get_adaptable_scorer(base)
    taxonomy = base.taxonomy
    corrections = _deduplicate(jobs, labels)
    matrices = build_label_matrices(corrections.code_sets, taxonomy)
    depth, _ = select_evaluation_level(None, matrices, taxonomy)
    accepts = sparse.csr_array(matrices[-1].accepts @ matrices[-1].level.members)
    group_sizes = np.bincount(corrections.groups, corrections.counts)[corrections.groups]
    # A group of n rows has a total weight of sqrt(n) in the loss, and of 1 in the estimates.
    loss_weights = corrections.counts / np.sqrt(group_sizes)
    weights = corrections.counts / group_sizes

    def predict_nodes(candidate: AdaptableScorer, batch: Jobs) -> np.ndarray:
        return Coder(base.model, candidate).predict(batch, CodingOptions(depth)).nodes[:, 0]

    def check_answers(candidate: AdaptableScorer, rows: np.ndarray) -> np.ndarray:
        return matrices[depth].is_correct(
            rows, predict_nodes(candidate, corrections.jobs.take(rows.tolist()))
        )

    progress("Adapting", 0)
    vectors, input_quality, offsets = _encode_jobs(base, scorer, corrections.jobs)
    is_readable = input_quality > 0
    if not is_readable.any():
        raise MetierError("`base` can read none of the rows. Check `title`, or train a model without `base`.")
    replay_jobs, retention_jobs = _sample_titles(taxonomy, corrections.jobs, seed)
    replay = _encode_jobs(base, scorer, replay_jobs)
    temperature = base.model.calibration.temperature
    base_head = Head(scorer.occupations / temperature, scorer.bias / temperature)

    def fit_scorer(is_training: np.ndarray) -> AdaptableScorer:
        rows = np.flatnonzero(is_training & is_readable)
        if not len(rows):
            return scorer
        head = fit_head(
            base_head,
            vectors[rows],
            accepts[rows],
            loss_weights[rows],
            replay.vectors[replay.input_quality > 0],
            None if offsets is None else offsets[rows] / temperature,
        )
        return replace(scorer, occupations=head.weights * temperature, bias=head.bias * temperature)

    all_rows = np.arange(len(weights))
    folds = assign_folds(corrections.groups.max() + 1, _FOLD_COUNT, seed)[corrections.groups]
    is_correct = np.zeros(len(weights), bool)
    # The matrices are too small to gain from threads, and one thread makes the result reproducible.
    with threadpool_limits(1, "blas"):
        for fold in range(_FOLD_COUNT):
            is_correct[folds == fold] = check_answers(fit_scorer(folds != fold), all_rows[folds == fold])
            progress("Adapting", (fold + 1) / (_FOLD_COUNT + 1))
        adapted = fit_scorer(np.ones(len(weights), bool))

    is_base_correct = check_answers(scorer, all_rows)
    is_retained = predict_nodes(adapted, retention_jobs) == predict_nodes(scorer, retention_jobs)
    # Conflicting labels of one job are not independent observations, so the interval is over groups.
    gain = estimate_paired_difference(is_correct, is_base_correct, weights, corrections.groups.max() + 1)
    record = {
        "base": base.model.name,
        "level": taxonomy.levels[depth],
        "rows": len(jobs),
        "distinct_jobs": int(corrections.groups.max() + 1),
        "unreadable_rows": int(corrections.counts[~is_readable].sum()),
        "fitted_rows": int(corrections.counts[check_answers(adapted, all_rows)].sum()),
        "folds": _FOLD_COUNT,
        "base_accuracy": float(np.average(is_base_correct, weights=weights)),
        "accuracy": float(np.average(is_correct, weights=weights)),
        "gain": gain._asdict(),
        "retention": float(is_retained.mean()) if len(is_retained) else None,
    }
    return with_scorer(base, adapted, {}), record


def _deduplicate(jobs: Jobs, labels: list[list[str]]) -> _Corrections:
    """Merge the rows with the same text and label. Raise `MetierError` if their number is out of range."""
    if len(jobs) < MIN_CORRECTIONS:
        raise MetierError(
            f"Adapting needs at least {MIN_CORRECTIONS} corrected rows, got {len(jobs)}. "
            "Give fewer to metier code as overrides."
        )
    columns = [jobs.title_keys, *filter(None, jobs.fields[1:]), map(tuple, labels)]
    first_row_by_key: dict[tuple[Any, ...], int] = {}
    first_rows = [first_row_by_key.setdefault(key, row) for row, key in enumerate(zip(*columns, strict=True))]
    rows, counts = np.unique(first_rows, return_counts=True)
    if len(rows) > MAX_CORRECTIONS:
        raise MetierError(
            f"`base` takes up to {MAX_CORRECTIONS:,} distinct rows, got {len(rows):,}. Train without it."
        )
    distinct_jobs = jobs.take(rows.tolist())
    groups = group_duplicates(distinct_jobs)
    if groups.max() + 1 < _FOLD_COUNT:
        raise MetierError(
            f"Adapting needs at least {_FOLD_COUNT} distinct jobs, got {groups.max() + 1}. "
            "Give fewer to metier code as overrides."
        )
    return _Corrections(distinct_jobs, [labels[row] for row in rows], counts, groups)


def _encode_jobs(base: Coder, scorer: AdaptableScorer, jobs: Jobs) -> Encoding:
    """Return `jobs` as `base` reads them, with an input quality of 0 for those that cannot get a code."""

    def encode_chunk(chunk: Jobs, _start: int) -> Encoding:
        chunk, statuses = base.prepare_jobs(chunk)
        # Such a context only chooses among the candidates that are found without it.
        if has_unsupervised_context(base.model):
            chunk = chunk.with_contexts(None)
        encoding = scorer.embed(chunk)
        return encoding._replace(input_quality=encoding.input_quality * (statuses == Status.coded))

    vectors, input_quality, offsets = zip(*map_chunks(encode_chunk, jobs), strict=True)
    all_offsets = None if offsets[0] is None else np.vstack(offsets)
    return Encoding(np.vstack(vectors), np.concatenate(input_quality), all_offsets)


def _sample_titles(taxonomy: Taxonomy, corrected_jobs: Jobs, seed: int) -> tuple[Jobs, Jobs]:
    """Return disjoint samples of the taxonomy's titles, for replay and for measuring retention.

    A title that was corrected is in neither.
    """
    terms = taxonomy.terms.filter(pl.col("kind") != "keyword")["text"]
    titles = pl.concat([taxonomy.nodes["title"], terms]).drop_nulls().unique(maintain_order=True)
    sample_size = _REPLAY_COUNT + _RETENTION_COUNT
    sample = Jobs(titles.gather(np.random.default_rng(seed).permutation(len(titles))[:sample_size]).to_list())
    corrected_keys = set(corrected_jobs.title_keys)
    rows = [row for row, key in enumerate(sample.title_keys) if key not in corrected_keys]
    retention_count = len(rows) * _RETENTION_COUNT // sample_size
    return sample.take(rows[retention_count:]), sample.take(rows[:retention_count])
