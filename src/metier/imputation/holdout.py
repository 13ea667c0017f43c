"""Predictions for held-out labelled rows, their accuracy by subset, and baselines to compare them with."""

from typing import Any

import numpy as np
import polars as pl

from metier.imputation.calibration import Calibrator
from metier.imputation.crosswalks import truncate_codes
from metier.imputation.imputer import METHOD_NAMES, Imputer
from metier.imputation.postings import GroupCodeCounts, Postings
from metier.metrics.intervals import compute_wilson_interval

# One row of a report's table. The keys are its column names.
type Record = dict[str, Any]

SKILL_BIN_LABELS = ("0", "1-4", "5-8", "9-12", "13-20", "21+")
_SKILL_BIN_EDGES = (1, 5, 9, 13, 21)
_COVERAGE_PERCENTAGES = (10, 30, 50, 70, 90, 100)
_MAX_BATCH_CELLS = 2**22


def assign_skill_bins(skill_counts: np.ndarray) -> np.ndarray:
    """Return the index into `SKILL_BIN_LABELS` of each of `skill_counts`."""
    return np.searchsorted(_SKILL_BIN_EDGES, skill_counts, side="right")


def summarize_accuracy(is_correct: np.ndarray) -> Record:
    """Return the row count, and the accuracy with its 95% interval, which are None without rows."""
    if not len(is_correct):
        return {"rows": 0, "accuracy": None, "low": None, "high": None}
    value, low, high = compute_wilson_interval(float(is_correct.mean()), len(is_correct))
    return {"rows": len(is_correct), "accuracy": value, "low": low, "high": high}


class HoldoutResult:
    """The predictions of `imputer` for the labelled `rows`, which it was not trained on, in `groups`.

    Attributes:
        confidence_columns: `confidence` and, with a calibrator, `probability`. Empty if no row has a code.
    """

    def __init__(
        self, imputer: Imputer, rows: np.ndarray, groups: np.ndarray, calibrator: Calibrator | None = None
    ) -> None:
        self.imputer = imputer
        self.rows = rows
        self.groups = groups
        self.imputations = imputer.predict(rows, groups)
        self.true_codes = imputer.postings.codes[rows]
        self.modal_codes = imputer.code_counts.modal_codes[groups]
        self.has_code = self.imputations.codes >= 0
        self.is_correct = self.imputations.codes == self.true_codes
        self.is_modal_correct = self.modal_codes == self.true_codes
        self.skill_bins = assign_skill_bins(imputer.skill_counts[rows])
        self.confidence_columns: dict[str, np.ndarray] = {}
        if self.has_code.any():
            self.confidence_columns["confidence"] = self.imputations.confidences
            if calibrator:
                probabilities = calibrator.predict_probabilities(imputer, rows, groups, self.imputations)
                self.confidence_columns["probability"] = probabilities

    def summarize_rows(self, mask: np.ndarray | slice = slice(None)) -> Record:
        """Return the accuracy on the rows in `mask`, and as `modal` that of their groups' modal codes."""
        modal_accuracy = summarize_accuracy(self.is_modal_correct[mask])["accuracy"]
        return summarize_accuracy(self.is_correct[mask]) | {"modal": modal_accuracy}

    def tabulate_by_method(self) -> list[Record]:
        """Return the accuracy of each method that occurs."""
        methods = self.imputations.methods
        return [
            {"method": METHOD_NAMES[method]} | self.summarize_rows(methods == method)
            for method in np.unique(methods)
        ]

    def tabulate_by_skills(self) -> list[Record]:
        """Return the accuracy and the nearest neighbour's similarity, by number of skills."""
        votes = self.imputations.votes
        nearest_similarities = np.maximum(votes.winner_similarities, votes.other_similarities)
        records = []
        for skill_bin in np.unique(self.skill_bins):
            mask = self.skill_bins == skill_bin
            similarities = nearest_similarities[mask]
            statistics = {"similarity": similarities.mean(), "twins": (similarities == 1).mean()}
            records.append({"skills": SKILL_BIN_LABELS[skill_bin]} | self.summarize_rows(mask) | statistics)
        return records

    def tabulate_by_confidence(self) -> list[Record]:
        """Return the accuracy above thresholds that cover at least `_COVERAGE_PERCENTAGES` of the codes."""
        records = []
        percentiles = 100 - np.array(_COVERAGE_PERCENTAGES)
        for name, values in self.confidence_columns.items():
            thresholds = np.percentile(values[self.has_code], percentiles, method="lower")
            for threshold in np.unique(thresholds)[::-1]:
                mask = self.has_code & (values >= threshold)
                coverage = mask.sum() / self.has_code.sum()
                records.append(
                    {"by": name, "at_least": threshold, "share": coverage} | self.summarize_rows(mask)
                )
        return records

    def tabulate_by_level(self) -> list[Record]:
        """Return the accuracy of the codes truncated to each level."""
        records = []
        for level, names in enumerate(truncate_codes(self.imputer.postings.code_names), 1):
            ancestors = np.append(names.rank("dense").cast(pl.Int64).to_numpy(), -1)
            true_ancestors = ancestors[self.true_codes]
            accuracy = summarize_accuracy(ancestors[self.imputations.codes] == true_ancestors)
            modal_accuracy = (ancestors[self.modal_codes] == true_ancestors).mean()
            records.append({"level": level, "example": names[0]} | accuracy | {"modal": modal_accuracy})
        return records


def predict_nearest_centroid(postings: Postings, training_rows: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return for each of `rows` the code whose mean skill vector has the highest positive cosine, or -1."""
    code_count = len(postings.code_names)
    counts = postings.count_skills(training_rows, postings.codes[training_rows], code_count)
    norms = np.sqrt(counts.power(2).sum(axis=1)).clip(1)
    centroids = (counts / norms[:, None]).T.tocsr()
    batch_size = max(1, _MAX_BATCH_CELLS // code_count)
    codes = []
    for batch in np.split(rows, range(batch_size, len(rows), batch_size)):
        scores = (postings.skills.take(batch).to_matrix(len(postings.skill_names)) @ centroids).toarray()
        codes.append(np.where(scores.any(axis=1), scores.argmax(axis=1), -1))
    return np.concatenate(codes)


def predict_sector_mode(postings: Postings, training_rows: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the modal code of each row's sector, or the global one if the sector has no training row."""
    sectors = postings.sectors
    counts = GroupCodeCounts(
        sectors[training_rows],
        postings.codes[training_rows],
        postings.input_indices[training_rows],
        sectors.max() + 1,
    )
    codes = counts.modal_codes[sectors[rows]]
    return np.where(codes >= 0, codes, predict_global_mode(postings, training_rows, rows))


def predict_global_mode(postings: Postings, training_rows: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the modal code of `training_rows` for each of `rows`."""
    return np.full(len(rows), np.bincount(postings.codes[training_rows]).argmax())
