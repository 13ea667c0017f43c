"""Holdout validation of imputation: the experiments, and their report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import indent

import numpy as np
import polars as pl

from metier.errors import MetierError
from metier.formatting import TextTable
from metier.imputation.calibration import Calibrator
from metier.imputation.config import ImputationConfig, ValidationConfig
from metier.imputation.holdout import (
    SKILL_BIN_LABELS,
    HoldoutResult,
    Record,
    assign_skill_bins,
    predict_global_mode,
    predict_nearest_centroid,
    predict_sector_mode,
    summarize_accuracy,
)
from metier.imputation.imputer import METHOD_NAMES, Imputer, Method
from metier.imputation.knn import Neighbors
from metier.imputation.pipeline import create_imputer
from metier.imputation.postings import Postings
from metier.imputation.sampling import assign_split_scores
from metier.metrics.reliability import compute_reliability
from metier.tables import cast_to_text

_MIN_RESCUE_ROW_COUNT = 500
# The accuracy of a (method, skill bin) stratum is shrunk towards its method's by this many rows.
_SHRINKAGE_ROW_COUNT = 5
# A year, then a month after a delimiter or as the next two digits.
_YEAR_MONTH = r"^([12]\d{3})(?:[-/.](\d\d?)(?:\D|$)|(\d\d)(?:\d\d)?$)"
_RESCUE_BASELINES = {
    "centroid": predict_nearest_centroid,
    "sector_modal": predict_sector_mode,
    "global_modal": predict_global_mode,
}
_TABLE_TITLES = {
    "holdout": "Held-out rows. low to high is the 95% interval, and modal the group's commonest code",
    "expected": "Accuracy to expect on the unlabelled rows, reweighted to their methods and skill counts",
    "by_method": "By method",
    "by_skills": "By number of skills, with the nearest neighbour's similarity and the share with a twin",
    "by_confidence": "The most confident answers",
    "by_level": "By level of the code",
    "calibration": "Calibration error, and the error that chance alone would give",
    "sweep": "The vote's accuracy by k (rows) and sector boost (columns)",
    "rescue": "The rescue pass and its baselines, on held-out rows with skills and without a group",
    "rescue_by_skills": "The rescue pass by number of skills",
    "rescue_by_confidence": "The rescue pass's most confident answers",
    "rescue_by_level": "The rescue pass by level of the code",
    "walk_forward": "Each month, from the months before it",
}


@dataclass(frozen=True, repr=False)
class ValidationReport:
    """The experiments' tables by name, and notes on the input and the holdout. It prints as text."""

    tables: dict[str, pl.DataFrame]
    notes: list[str]

    def __getitem__(self, name: str) -> pl.DataFrame:
        return self.tables[name]

    def to_dict(self) -> dict[str, list]:
        """Return each table as a list of records, and the notes under "notes"."""
        return {name: table.to_dicts() for name, table in self.tables.items()} | {"notes": self.notes}

    def __repr__(self) -> str:
        tables = self.tables | {"sweep": self["sweep"].pivot("sector_boost", index="k", values="accuracy")}
        sections = [f"{_TABLE_TITLES[name]}\n{_format_table(table)}" for name, table in tables.items()]
        return "\n\n".join([*sections, "\n".join(self.notes)]).rstrip()


def _format_table(table: pl.DataFrame) -> str:
    rows = [tuple(map(_format_cell, row)) for row in table.iter_rows()]
    text_column_count = 1 if table.dtypes[0] == pl.String else 0
    return indent(str(TextTable(tuple(table.columns), rows, text_column_count)), "  ")


def _format_cell(cell: str | float | None) -> str:
    if isinstance(cell, float):
        return f"{cell:.3f}"
    return f"{cell:,}" if isinstance(cell, int) else cell or ""


def validate_postings(
    postings: Postings, config: ImputationConfig, validation: ValidationConfig
) -> ValidationReport:
    """Hold out labelled postings, and run every experiment on them.

    Raises:
        MetierError: One side of the split would be empty, or a date is ambiguous.
    """
    months = _parse_months(postings) if "date" in postings.columns else None
    notes = list(postings.warnings)
    labelled_rows = postings.labelled_rows
    scores = assign_split_scores(postings, labelled_rows, config.seed, keep_twins=validation.keep_twins)
    is_held_out = scores < validation.holdout
    if is_held_out.all() or not is_held_out.any():
        raise MetierError(
            f"Cannot hold out {validation.holdout:.0%} of {len(labelled_rows):,} labelled postings: "
            "there are too few, or too many of them must stay together."
        )
    imputer = create_imputer(postings, labelled_rows[~is_held_out], config)
    calibrator = Calibrator.fit(imputer) if config.calibrate else None
    rows = labelled_rows[is_held_out]
    result = HoldoutResult(imputer, rows, postings.groups[rows], calibrator)
    rescue_result = _run_rescue_pass(result, notes)
    tables: dict[str, list[Record]] = {
        "holdout": [{"trained_on": len(imputer.training_rows)} | result.summarize_rows()],
        "expected": _estimate_unlabelled_accuracy(result, rescue_result),
        "by_method": result.tabulate_by_method(),
        "by_skills": result.tabulate_by_skills(),
        "by_confidence": result.tabulate_by_confidence(),
        "by_level": result.tabulate_by_level(),
        "calibration": _measure_calibration(result),
        "sweep": _sweep_parameters(result, validation.sweep_k, validation.sweep_boost),
    }
    if len(rescue_result.rows):
        tables["rescue"] = _compare_rescue_baselines(rescue_result)
        tables["rescue_by_skills"] = _drop_modal_accuracy(rescue_result.tabulate_by_skills())
        tables["rescue_by_confidence"] = _drop_modal_accuracy(rescue_result.tabulate_by_confidence())
        tables["rescue_by_level"] = _drop_modal_accuracy(rescue_result.tabulate_by_level())
    if months is not None:
        tables["walk_forward"] = _run_walk_forward(imputer, months, validation.months)
        if not tables["walk_forward"]:
            notes.append("Walk-forward needs labelled postings from two months or more.")
    if not validation.keep_twins:
        notes.append("Reposts can fall on both sides of this holdout. `keep_twins` keeps them on one.")
    return ValidationReport(
        {name: pl.DataFrame(records) for name, records in tables.items() if records}, notes
    )


def _drop_modal_accuracy(records: list[Record]) -> list[Record]:
    return [{key: value for key, value in record.items() if key != "modal"} for record in records]


def _run_rescue_pass(result: HoldoutResult, notes: list[str]) -> HoldoutResult:
    """Predict held-out rows without their group, even if `rescue_no_match` is off, to inform that choice."""
    imputer = result.imputer.with_config(replace(result.imputer.config, rescue_no_match=True))
    has_skills = imputer.skill_counts[result.rows] > 0
    is_grouped = result.modal_codes >= 0
    ungrouped_rows = result.rows[has_skills & ~is_grouped]
    grouped_rows = np.random.default_rng(imputer.config.seed).permutation(
        result.rows[has_skills & is_grouped]
    )
    masked_rows = np.sort(grouped_rows[: max(0, _MIN_RESCUE_ROW_COUNT - len(ungrouped_rows))])
    if len(masked_rows):
        notes.append(
            f"Too few held-out rows with skills lack a group ({len(ungrouped_rows):,}), so the rescue study "
            f"adds {len(masked_rows):,} whose group was hidden."
        )
    rows = np.append(ungrouped_rows, masked_rows)
    return HoldoutResult(imputer, rows, np.full(len(rows), -1))


def _compare_rescue_baselines(result: HoldoutResult) -> list[Record]:
    imputer = result.imputer
    codes_by_method = {"rescue": result.imputations.codes}
    for name, predict in _RESCUE_BASELINES.items():
        codes_by_method[name] = predict(imputer.postings, imputer.training_rows, result.rows)
    return [
        {"method": name} | summarize_accuracy(codes == result.true_codes)
        for name, codes in codes_by_method.items()
    ]


def _sweep_parameters(
    result: HoldoutResult, k_values: Sequence[int], boosts: Sequence[float]
) -> list[Record]:
    """Return the vote's accuracy for every k and boost. One search serves all: a smaller k is a prefix."""
    imputer = result.imputer.with_config(
        replace(result.imputer.config, k=max(k_values), rescue_no_match=False)
    )
    grid = {(k, boost): result.is_modal_correct.copy() for k in k_values for boost in boosts}
    for indices, neighbors in imputer.iter_neighbors(result.rows, result.groups):
        for (k, boost), is_correct in grid.items():
            nearest = Neighbors(neighbors.rows[:, :k], neighbors.similarities[:, :k])
            codes = imputer.compute_votes(result.rows[indices], nearest, boost).codes
            is_correct[indices] = np.where(
                codes >= 0, codes == result.true_codes[indices], is_correct[indices]
            )
    return [
        {"k": k, "sector_boost": boost} | summarize_accuracy(is_correct)
        for (k, boost), is_correct in grid.items()
    ]


def _measure_calibration(result: HoldoutResult) -> list[Record]:
    is_correct = result.is_correct[result.has_code]
    records = []
    for name, column in result.confidence_columns.items():
        confidences = column[result.has_code]
        reliability = compute_reliability(confidences, is_correct, np.ones(len(is_correct)))
        records.append(
            {
                "column": name,
                "mean": confidences.mean(),
                "accuracy": is_correct.mean(),
                "error": reliability.error.value,
                "chance": reliability.chance_error,
            }
        )
    return records


def _estimate_unlabelled_accuracy(result: HoldoutResult, rescue_result: HoldoutResult) -> list[Record]:
    """Post-stratify the held-out accuracy by the unlabelled rows' methods and skill counts."""
    imputer = result.imputer
    rows = imputer.postings.unlabelled_rows
    if not len(rows):
        return []
    methods = imputer.predict(rows, imputer.postings.groups[rows]).methods
    skill_bins = assign_skill_bins(imputer.skill_counts[rows])
    records: list[Record] = []
    for method in np.unique(methods):
        sample = rescue_result if method in (Method.KNN_GLOBAL, Method.BLEND_GLOBAL) else result
        mask = sample.imputations.methods == method
        row_counts = np.bincount(sample.skill_bins[mask], minlength=len(SKILL_BIN_LABELS))
        correct_counts = np.bincount(sample.skill_bins[mask], sample.is_correct[mask], len(SKILL_BIN_LABELS))
        if row_counts.any() or method == Method.NO_MATCH:
            prior = correct_counts.sum() / (row_counts.sum() or 1)
        else:
            # No held-out row used this method, so fall back on the modal code's accuracy.
            prior = result.is_modal_correct.mean()
        bin_accuracies = (correct_counts + _SHRINKAGE_ROW_COUNT * prior) / (row_counts + _SHRINKAGE_ROW_COUNT)
        method_bins = skill_bins[methods == method]
        records.append(
            {
                "method": METHOD_NAMES[method],
                "rows": len(method_bins),
                "share": len(method_bins) / len(rows),
                "held_out_share": np.mean(result.imputations.methods == method),
                "accuracy": bin_accuracies[method_bins].mean(),
            }
        )
    accuracy = sum(record["share"] * record["accuracy"] for record in records)
    total = {"method": "all", "rows": len(rows), "share": 1.0, "held_out_share": 1.0, "accuracy": accuracy}
    return [*records, total]


def _parse_months(postings: Postings) -> np.ndarray:
    """Return each row's year * 12 + month - 1, or -1 if it has no date."""
    texts = cast_to_text(postings.table["date"]).str.strip_chars()
    fields = texts.str.extract_groups(_YEAR_MONTH).struct.unnest()
    year = pl.nth(0).cast(pl.Int32)
    month = pl.coalesce(pl.nth(1, 2)).cast(pl.Int32)
    months = fields.select(pl.when(month.is_between(1, 12)).then(year * 12 + month - 1)).to_series()
    invalid_texts = texts.filter(months.is_null() & ~texts.is_in(["", "NA"]))
    if len(invalid_texts):
        raise MetierError(
            f'"{postings.columns["date"]}" holds "{invalid_texts[0]}", whose month is not clear. '
            "Write dates with the year first, as in 2025-03 or 2025-03-31."
        )
    return months.fill_null(-1).to_numpy()


def _run_walk_forward(imputer: Imputer, months: np.ndarray, month_count: int) -> list[Record]:
    """Predict each of the last `month_count` months from the labelled rows of earlier months."""
    postings = imputer.postings
    dated_rows = np.flatnonzero((postings.codes >= 0) & (months >= 0))
    row_months = months[dated_rows]
    records = []
    for month in np.unique(row_months)[1:][-month_count:]:
        training_rows = dated_rows[row_months < month]
        rows = dated_rows[row_months == month]
        result = HoldoutResult(imputer.refit(training_rows), rows, postings.groups[rows])
        label = f"{month // 12}-{month % 12 + 1:02d}"
        records.append({"month": label, "trained_on": len(training_rows)} | result.summarize_rows())
    return records
