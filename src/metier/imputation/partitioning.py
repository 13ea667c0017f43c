"""Imputation in independent tasks, for any engine that can move rows between machines.

A run has passes. Each predicts the rows of one fold from the labelled rows of the other folds, and the
unlabelled rows form `UNLABELLED_FOLD`. A task is a table with some query rows of one pass and the pools that
they search. Its columns are `key` (the id as text), `id`, `group`, `code`, `sector`, `skills` (lists of
integers), `query_fold`, `is_query` and `is_masked`. With the global code counts, an `Imputer` gives a task
the same results as it would give the whole data set.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from metier.imputation import diagnostics
from metier.imputation.calibration import FEATURE_COUNT, CalibrationSamples, Calibrator
from metier.imputation.config import ImputationConfig
from metier.imputation.imputer import Imputer
from metier.imputation.pipeline import predict_table
from metier.imputation.postings import GroupCodeCounts, Postings, SkillSets, count_indices, find_indices
from metier.imputation.reader import explode_lists
from metier.imputation.sampling import FOLD_COUNT, SamplingRates, compute_stride_indices, select_folds

UNLABELLED_FOLD = -1
NO_GROUP = ""


class PartitionStats:
    """Counts of distributed postings, from which their tasks are planned."""

    def __init__(self, strata: pl.DataFrame) -> None:
        """Store the counts.

        Args:
            strata: A row for each `group`, `code` and `fold`, in the order of their first postings, with its
                `posting_count`, and the `searchable_count` of those with skills. Folds that are never held
                out may be merged.
        """
        self.group_names = strata["group"].filter(strata["group"] != NO_GROUP).unique().sort()
        self.code_names = strata["code"].drop_nulls().unique().sort()
        self._groups = find_indices(strata["group"], self.group_names)
        self._codes = find_indices(strata["code"], self.code_names)
        self._folds = strata["fold"].to_numpy()
        self._posting_counts = strata["posting_count"].to_numpy()
        self._searchable_counts = strata["searchable_count"].to_numpy()
        self.unlabelled_count = int(self._posting_counts[self._folds == UNLABELLED_FOLD].sum())
        self.labelled_count = int(self._posting_counts.sum()) - self.unlabelled_count

    @property
    def calibration_folds(self) -> range:
        """The folds to hold out for calibration."""
        return select_folds(count_indices(self._folds, FOLD_COUNT, self._posting_counts)[:FOLD_COUNT])

    def count_codes(self, query_fold: int) -> GroupCodeCounts:
        """Count the codes of the labelled rows outside `query_fold`."""
        strata = np.flatnonzero(self._mask_training_strata(query_fold))
        return GroupCodeCounts(
            self._groups[strata],
            self._codes[strata],
            strata,
            len(self.group_names),
            self._posting_counts[strata],
        )

    def list_pools(self, query_fold: int, config: ImputationConfig) -> pl.DataFrame:
        """Return a row for each labelled group with queries, and a last one, `NO_GROUP`, for other queries.

        The columns are `group`, `pool_size`, `sample_size` (the pool's size after subsampling),
        `query_count`, `query_fold`, and the fold's `query_rate` and `masked_rate`.
        """
        group_count = len(self.group_names)
        candidate_counts = self.count_codes(query_fold).candidate_counts[:-1]
        is_query = self._folds == query_fold
        is_training = self._mask_training_strata(query_fold)
        query_counts = count_indices(self._groups, group_count, self._posting_counts * is_query)
        query_counts[candidate_counts == 0] = 0
        pool_sizes = count_indices(self._groups, group_count, self._searchable_counts * is_training)
        pool_sizes[candidate_counts <= 1] = 0
        fold_size = int(self._posting_counts[is_query].sum())
        grouped_count = int(query_counts.sum())
        ungrouped_count = fold_size - grouped_count
        rates = SamplingRates(query_rate=1.0, masked_rate=0.0)
        if query_fold != UNLABELLED_FOLD:
            rates = SamplingRates.from_counts(
                fold_size, ungrouped_count, self.labelled_count, rescue=config.rescue_no_match
            )
        rescue_query_count = ungrouped_count * rates.query_rate + grouped_count * min(rates.masked_rate, 1)
        needs_rescue = config.rescue_no_match and rescue_query_count > 0
        rescue_pool_size = int(self._searchable_counts[is_training].sum()) if needs_rescue else 0

        groups = np.flatnonzero(query_counts)
        expected_query_counts = np.append(query_counts[groups] * rates.query_rate, rescue_query_count)
        limits = pl.Series([config.max_train] * len(groups) + [config.rescue_max_train], dtype=pl.Int64)
        pools = {
            "group": self.group_names[groups].extend_constant(NO_GROUP, 1),
            "pool_size": np.append(pool_sizes[groups], rescue_pool_size),
            "query_count": np.ceil(expected_query_counts).astype(np.int64),
        }
        return pl.DataFrame(pools).with_columns(
            sample_size=pl.min_horizontal("pool_size", limits),
            query_fold=query_fold,
            query_rate=rates.query_rate,
            masked_rate=rates.masked_rate,
        )

    def collect_warnings(self, disjoint_roles: list[str], config: ImputationConfig) -> list[str]:
        """Return the `diagnostics` warnings about groups and labels, and about `disjoint_roles`."""
        counts_by_group = count_indices(self._groups, len(self.group_names), self._posting_counts)
        counts_by_code = count_indices(self._codes, len(self.code_names), self._posting_counts)
        label_warnings = diagnostics.check_labels(self.code_names, counts_by_code, self.unlabelled_count)
        group_pools = self.list_pools(UNLABELLED_FOLD, config)[:-1]
        subsampled_groups = group_pools.filter(pl.col("sample_size") < pl.col("pool_size"))["group"]
        return [
            *diagnostics.check_near_duplicates("group", self.group_names),
            *diagnostics.check_near_duplicates("label", self.code_names),
            *diagnostics.check_placeholders("group", self.group_names, counts_by_group),
            *diagnostics.check_placeholders("label", self.code_names, counts_by_code),
            *(label_warnings or diagnostics.check_overlap(disjoint_roles)),
            *diagnostics.check_subsampled_groups(subsampled_groups, config.max_train),
        ]

    def _mask_training_strata(self, query_fold: int) -> np.ndarray:
        return (self._folds != query_fold) & (self._folds != UNLABELLED_FOLD)


def plan_tasks(
    stats: PartitionStats, query_folds: Sequence[int], config: ImputationConfig, rows_per_task: int
) -> pl.DataFrame:
    """Return `stats.list_pools` for `query_folds`, with each pool's `first_task` and `task_count`.

    Small groups share a task of up to `rows_per_task` rows. A large group gets several tasks, each with the
    whole pool and some of the queries.
    """
    pools = pl.concat(stats.list_pools(fold, config) for fold in query_folds)
    first_tasks = []
    task_counts = []
    task = -1
    capacity = 0
    for group, sample_size, query_count in pools["group", "sample_size", "query_count"].iter_rows():
        # The rescue pass searches every labelled row in its task, so it never shares one.
        is_rescue = group == NO_GROUP
        row_count = sample_size + query_count
        if is_rescue or row_count > capacity:
            task += 1
            capacity = rows_per_task
        task_count = max(1, -(-query_count // rows_per_task))
        first_tasks.append(task)
        task_counts.append(task_count)
        task += task_count - 1
        capacity = 0 if is_rescue else capacity - row_count
    return pools.with_columns(
        first_task=pl.Series(first_tasks, dtype=pl.Int32), task_count=pl.Series(task_counts, dtype=pl.Int32)
    )


def subsample_key_range(rows: pl.DataFrame) -> pl.DataFrame:
    """Return those of `rows` that the strided subsample of their pool keeps.

    Args:
        rows: A contiguous range of a pool's keys, in any order. The constant columns are `pool_size`,
            `sample_size` and `offset`, the number of the pool's rows with lower keys.
    """
    offset, pool_size, sample_size = rows["offset", "pool_size", "sample_size"].row(0)
    ranks = compute_stride_indices(pool_size, sample_size) - offset
    ranks = ranks[(ranks >= 0) & (ranks < len(rows))]
    return rows[rows["key"].arg_sort().to_numpy()[ranks]]


def fit_calibrator(samples: pl.DataFrame) -> Calibrator:
    """Fit on the concatenated results of `TaskRunner.build_calibration_samples`, in any order."""
    # The order of one machine makes the floating-point sums identical.
    samples = samples.sort("query_fold", "is_masked", "key")
    _, values = explode_lists(samples["features"])
    features = values.to_numpy().reshape(-1, FEATURE_COUNT)
    arrays = CalibrationSamples(features, samples["method"].to_numpy(), samples["is_correct"].to_numpy())
    return Calibrator(arrays, row_count=int((~samples["is_masked"]).sum()))


class TaskRunner:
    """Runs the tasks of `query_folds`. It holds only counts, so it is small enough to send to executors."""

    def __init__(
        self,
        stats: PartitionStats,
        query_folds: Sequence[int],
        config: ImputationConfig,
        calibrator: Calibrator | None = None,
    ) -> None:
        self._code_counts = {fold: stats.count_codes(fold) for fold in query_folds}
        self._group_names = stats.group_names
        self._code_names = stats.code_names
        self._config = config
        self._calibrator = calibrator

    def impute_queries(self, task: pl.DataFrame) -> pl.DataFrame:
        """Return the queries' `id`, `label`, `confidence`, `probability` (with a calibrator) and `method`."""
        imputer, rows = self._create_imputer(task)
        return predict_table(imputer, self._calibrator, rows)

    def build_calibration_samples(self, task: pl.DataFrame) -> pl.DataFrame:
        """Return the queries' `query_fold`, `is_masked`, `key`, `features`, `method` and `is_correct`."""
        imputer, rows = self._create_imputer(task)
        samples = CalibrationSamples.from_rows(imputer, rows, imputer.postings.groups[rows])
        return imputer.postings.table["query_fold", "is_masked", "key"][rows].with_columns(
            features=pl.Series(samples.features),
            method=pl.Series(samples.methods),
            is_correct=pl.Series(samples.is_correct),
        )

    def _create_imputer(self, task: pl.DataFrame) -> tuple[Imputer, np.ndarray]:
        """Return an imputer trained on the task's pools, and the indices of its queries."""
        task = task.sort("key")
        skill_rows, skills = explode_lists(task["skills"])
        skill_names = skills.unique()
        postings = Postings(
            table=task,
            input_indices=np.arange(len(task)),
            groups=find_indices(task["group"], self._group_names),
            codes=find_indices(task["code"], self._code_names),
            sectors=find_indices(task["sector"], task["sector"].drop_nulls().unique()),
            skills=SkillSets.from_pairs(skill_rows, find_indices(skills, skill_names), len(task)),
            group_names=self._group_names,
            code_names=self._code_names,
            skill_names=skill_names,
            columns={"id": "id", "label": "label"},
            warnings=[],
        )
        is_query = task["is_query"].to_numpy()
        code_counts = self._code_counts[task["query_fold"][0]]
        imputer = Imputer(postings, np.flatnonzero(~is_query), self._config, code_counts)
        return imputer, np.flatnonzero(is_query)
