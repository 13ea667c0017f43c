"""The public imputation functions. Each table is a pandas, Polars or Arrow table, or a path."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypedDict, Unpack

import polars as pl

from metier.errors import MetierError, format_items
from metier.imputation.columns import PostingColumns
from metier.imputation.config import ImputationConfig, ValidationConfig
from metier.imputation.crosswalks import build_empirical_crosswalk, predict_group_codes
from metier.imputation.pipeline import impute_postings
from metier.imputation.postings import Postings
from metier.imputation.reader import read_postings
from metier.imputation.validation import ValidationReport, validate_postings
from metier.tables import to_native


class ImputationOptions(TypedDict, total=False):
    """The fields of `PostingColumns` and `ImputationConfig`, as keyword arguments."""

    id: str | None
    group: str | None
    label: str | None
    sector: str | None
    skill: str | None
    skills_id: str | None
    skill_separator: str | None
    title: str | None
    description: str | None
    employer: str | None
    date: str | None
    missing: Sequence[str]
    taxonomy: Any
    k: int
    sector_boost: float
    max_train: int | None
    rescue_no_match: bool
    rescue_k: int
    rescue_max_train: int | None
    blend: bool
    calibrate: bool
    memory_budget: int
    threads: int | None
    seed: int


def impute(postings: Any, skills: Any = None, **options: Unpack[ImputationOptions]) -> Any:
    """Give each unlabelled posting the code that its nearest labelled postings in the same group vote for.

    Args:
        postings: A table with a label that is missing in some rows, and optionally an id, group and sector.
        skills: A table with a row for each id and skill, or None if `postings` has a column of skill lists,
            or text from which to extract the skills of `taxonomy` (`soc` by default).
        **options: The column names `id`, `group`, `label`, `sector` and `skill`, which are inferred by
            default, and the settings. Their defaults are those of skillviz: `k=7`, `sector_boost=3`,
            `max_train=50_000`, `rescue_no_match=False`, `rescue_k=10` and `rescue_max_train=200_000`.
            `blend=True` adds a classifier trained on the skills and any job text.

    Returns:
        A table of the type of `postings` (Polars for a path), with the id, the label, `confidence`,
        `probability` and `method` of each unlabelled posting, in input order.

    Raises:
        MetierError: An option or the input is invalid. Suspicious input gives a `UserWarning`.
    """
    result = impute_postings(*_read_inputs(postings, skills, options))
    for message in result.warnings:
        warnings.warn(message, stacklevel=2)
    return _to_input_type(postings, result.table)


def validate(
    postings: Any,
    skills: Any = None,
    *,
    holdout: float = ValidationConfig.holdout,
    keep_twins: bool = False,
    months: int = ValidationConfig.months,
    sweep_k: Sequence[int] = ValidationConfig.sweep_k,
    sweep_boost: Sequence[float] = ValidationConfig.sweep_boost,
    **options: Unpack[ImputationOptions],
) -> ValidationReport:
    """Measure the accuracy of `impute` on held-out labelled postings.

    Args:
        postings: As for `impute`.
        skills: As for `impute`.
        holdout: Fraction of each code's labelled rows to hold out.
        keep_twins: Whether to keep rows with equal skill sets on the same side of the split.
        months: Number of final months in walk-forward validation, which the option `date` enables.
        sweep_k: Values of `k` to compare.
        sweep_boost: Values of `sector_boost` to compare.
        **options: As for `impute`.

    Returns:
        A report that prints as text, and gives its Polars tables by name, as in `report["sweep"]`.
    """
    validation = ValidationConfig(
        holdout=holdout, keep_twins=keep_twins, months=months, sweep_k=sweep_k, sweep_boost=sweep_boost
    )
    return validate_postings(*_read_inputs(postings, skills, options), validation)


def de_facto_crosswalk(postings: Any, **options: Unpack[ImputationOptions]) -> Any:
    """Count the codes of each group's labelled postings.

    Args:
        postings: As for `impute`. It needs no skills.
        **options: The column names, as for `impute`.

    Returns:
        A table of `source_code` (the group), `target_code`, `weight` (the code's fraction of the group) and
        `postings`.
    """
    spec, _ = parse_options(options)
    encoded = read_postings(postings, None, spec, with_text=False, with_skills=False)
    return _to_input_type(postings, build_empirical_crosswalk(encoded))


def suggest_codes(
    postings: Any,
    skills: Any = None,
    *,
    top: int = 3,
    alpha: float = 1.0,
    level: int | None = None,
    groups: Collection[str] | None = None,
    **options: Unpack[ImputationOptions],
) -> Any:
    """Rank codes for whole groups, by multinomial Naive Bayes on their skills.

    Args:
        postings: As for `impute`.
        skills: As for `impute`.
        top: Number of codes per group.
        alpha: Additive smoothing of the skill counts.
        level: Level of the suggested codes, from 1. The default is the full code.
        groups: The groups to rank codes for. The default is those without a labelled posting.
        **options: The column names, as for `impute`.

    Returns:
        A table of `source_code` (the group), `target_code`, `rank`, `probability`, and the group's numbers
        of `postings` and distinct `skills`. A group that shares no skill with a labelled row is omitted.
    """
    encoded, _ = _read_inputs(postings, skills, options)
    suggestions = predict_group_codes(encoded, top=top, alpha=alpha, level=level, groups=groups)
    return _to_input_type(postings, suggestions)


def parse_options(options: ImputationOptions) -> tuple[PostingColumns, ImputationConfig]:
    """Split keyword `options` into column names and settings. Raise `MetierError` for an invalid one."""
    valid_names = ImputationOptions.__annotations__
    if unknown_names := [name for name in options if name not in valid_names]:
        raise MetierError(
            f"There is no option {format_items(unknown_names)}. "
            f"The options are: {format_items(valid_names, len(valid_names))}."
        )
    settings: dict[str, Any] = dict(options)
    columns = {
        field.name: settings.pop(field.name) for field in fields(PostingColumns) if field.name in settings
    }
    return PostingColumns(**columns), ImputationConfig(**settings)


def _read_inputs(postings: Any, skills: Any, options: ImputationOptions) -> tuple[Postings, ImputationConfig]:
    spec, config = parse_options(options)
    return read_postings(postings, skills, spec, with_text=config.blend), config


def _to_input_type(postings: Any, table: pl.DataFrame) -> Any:
    return table if isinstance(postings, str | Path) else to_native(postings, table)
