"""Imputation on one machine: from `Postings` to the output table, its summary and its warnings."""

from typing import NamedTuple

import numpy as np
import polars as pl

from metier.imputation import diagnostics
from metier.imputation.calibration import Calibrator
from metier.imputation.config import ImputationConfig
from metier.imputation.imputer import METHOD_NAMES, Imputer
from metier.imputation.postings import Postings, count_indices

# With fewer calibration rows, the summary qualifies the expected accuracy.
_MIN_RELIABLE_ROW_COUNT = 500


class ImputationResult(NamedTuple):
    """The output table, the lines of the command's summary, and warnings about the input or settings."""

    table: pl.DataFrame
    summary: list[str]
    warnings: list[str]


def create_imputer(postings: Postings, training_rows: np.ndarray, config: ImputationConfig) -> Imputer:
    """Return an `Imputer`, or with `config.blend` a trained `EnsembleImputer`."""
    if config.blend:
        from metier.imputation.ensemble import EnsembleImputer

        return EnsembleImputer(postings, training_rows, config)
    return Imputer(postings, training_rows, config)


def impute_postings(postings: Postings, config: ImputationConfig) -> ImputationResult:
    """Predict a code for each unlabelled posting, in input order."""
    rows = postings.unlabelled_rows
    rows = rows[np.argsort(postings.input_indices[rows])]
    imputer = create_imputer(postings, postings.labelled_rows, config)
    calibrator = Calibrator.fit(imputer) if config.calibrate else None
    table = predict_table(imputer, calibrator, rows)
    posting_counts = count_indices(postings.codes, len(postings.code_names))
    label_warnings = diagnostics.check_labels(postings.code_names, posting_counts, len(rows))
    warnings = [
        *postings.warnings,
        *(label_warnings or diagnostics.check_overlap(_find_disjoint_roles(postings, rows))),
        *diagnostics.check_subsampled_groups(_find_subsampled_groups(imputer, rows), config.max_train),
    ]
    return ImputationResult(table, _format_summary(imputer, calibrator, table), warnings)


def predict_table(imputer: Imputer, calibrator: Calibrator | None, rows: np.ndarray) -> pl.DataFrame:
    """Return the id, code, `confidence`, `probability` (with a `calibrator`) and `method` of `rows`."""
    postings = imputer.postings
    groups = postings.groups[rows]
    imputations = imputer.predict(rows, groups)
    columns = {
        postings.columns["id"]: postings.table["id"][rows],
        # Code -1 selects the appended null.
        postings.columns["label"]: postings.code_names.extend_constant(None, 1)[imputations.codes],
        "confidence": pl.Series(imputations.confidences),
    }
    if calibrator:
        columns["probability"] = pl.Series(
            calibrator.predict_probabilities(imputer, rows, groups, imputations)
        )
    columns["method"] = pl.Series(METHOD_NAMES)[imputations.methods]
    return pl.DataFrame(columns)


def _format_summary(imputer: Imputer, calibrator: Calibrator | None, table: pl.DataFrame) -> list[str]:
    counts = dict(table["method"].value_counts().iter_rows())
    methods = ", ".join(f"{counts[name]:,} {name}" for name in METHOD_NAMES if name in counts)
    totals = f"{len(imputer.training_rows):,} labelled postings, and {len(table):,} to fill in"
    lines = [f"{totals}: {methods}." if methods else f"{totals}."]
    if text_columns := imputer.postings.text_columns:
        lines.append(f"No skills are given, so they were extracted from: {', '.join(text_columns)}.")
    if "group" not in imputer.postings.columns:
        lines.append("There is no group column, so every code is a candidate. `group` names one.")
    if "sector" not in imputer.postings.columns and imputer.config.sector_boost != 1:
        lines.append("There is no sector column, so no neighbour is boosted. `sector` names one.")
    if "no_match" in counts and len(imputer.searchable_rows) and not imputer.config.rescue_no_match:
        lines.append("no_match rows have no group with labels. `rescue` codes them from their skills alone.")
    if calibrator and len(table):
        expected_accuracy = table["probability"].to_numpy().mean()
        caveat = ", too few to be sure" if calibrator.row_count < _MIN_RELIABLE_ROW_COUNT else ""
        lines.append(
            f"Expect about {expected_accuracy:.1%} of them to have the right code, going by "
            f"{calibrator.row_count:,} held-out labelled rows{caveat}."
        )
    return lines


def _find_disjoint_roles(postings: Postings, rows: np.ndarray) -> list[str]:
    """Return the roles that have values, none of which occurs both in `rows` and in labelled rows."""
    labelled_rows = postings.labelled_rows
    values_by_role = {
        "group": (postings.groups[rows], postings.groups[labelled_rows]),
        "sector": (postings.sectors[rows], postings.sectors[labelled_rows]),
        "skill": (postings.skills.take(rows).indices, postings.skills.take(labelled_rows).indices),
    }
    roles = []
    for role, (query_values, labelled_values) in values_by_role.items():
        max_value = max(query_values.max(initial=-1), labelled_values.max(initial=-1))
        is_labelled_value = np.zeros(max_value + 2, bool)
        is_labelled_value[labelled_values] = True
        is_labelled_value[-1] = False  # The missing value, -1, matches nothing.
        if max_value >= 0 and not is_labelled_value[query_values].any():
            roles.append(role)
    return roles


def _find_subsampled_groups(imputer: Imputer, rows: np.ndarray) -> pl.Series:
    """Return the names of the groups above `max_train` that were searched for `rows`."""
    postings = imputer.postings
    limit = imputer.config.max_train
    large_groups = [
        group for group, pool in imputer.pools.items() if limit and group >= 0 and len(pool) > limit
    ]
    if not large_groups:
        return postings.group_names.clear()
    groups = np.intersect1d(large_groups, postings.groups[rows])
    return postings.group_names[groups[imputer.code_counts.candidate_counts[groups] > 1]]
