"""Checks of the input. Each takes aggregates, so that Spark can share it, and returns a list of warnings."""

from collections.abc import Collection, Iterable

import numpy as np
import polars as pl

from metier.errors import MetierError, format_items
from metier.imputation.columns import NULL_TOKENS

NO_SKILLS_WARNING = "No posting has a skill."


def check_near_duplicates(role: str, names: pl.Series) -> list[str]:
    """Warn of distinct `names` that differ only in case, whitespace or number format.

    They stay distinct, because skillviz compares values exactly.
    """
    keys = names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
    # A spreadsheet turns the code 0110 into 110, and a data frame into 110.0.
    keys = keys.str.replace(r"\.0?$", "").str.replace(r"^0+(\d+)$", "$1")
    duplicate_keys = keys.filter(keys.is_duplicated())
    if duplicate_keys.is_empty():
        return []
    first, second = names.filter(keys == duplicate_keys[0])[:2]
    return [
        f'{len(duplicate_keys):,} {role}s differ only in how they are typed, such as "{first}" and '
        f'"{second}". They count as different {role}s, so make them the same if they mean the same.'
    ]


def check_placeholders(role: str, names: pl.Series, posting_counts: np.ndarray) -> list[str]:
    """Warn of `names` that probably mean "missing", and would otherwise be imputed like any code.

    Args:
        role: "group" or "label".
        names: The distinct values.
        posting_counts: Number of postings with each of `names`.
    """
    is_placeholder = names.str.strip_chars().str.to_lowercase().is_in(["", *map(str.lower, NULL_TOKENS)])
    is_placeholder |= names.str.contains(r"^-\d+(\.0)?$")
    lacks_digits = ~names.str.contains(r"\d")
    if lacks_digits.sum() * 2 < len(names):
        is_placeholder |= lacks_digits
    if not is_placeholder.any():
        return []
    row_count = posting_counts[is_placeholder.to_numpy()].sum()
    listing = format_items(f'"{name}"' for name in names.filter(is_placeholder))
    return [
        f"{row_count:,} of the postings have the {role} {listing}. "
        "If that stands for none, name it with `missing`."
    ]


def check_duplicate_rows(table_name: str, duplicate_count: int) -> list[str]:
    """Warn that `duplicate_count` rows were merged with an earlier row of the same id."""
    if not duplicate_count:
        return []
    return [f"{duplicate_count:,} rows of {table_name} repeat an earlier row, and are merged with it."]


def check_blank_skills(table_name: str, null_count: int, empty_count: int) -> list[str]:
    """Warn of rows whose skill is null, or the empty string."""
    messages = []
    if null_count:
        messages.append(f"{null_count:,} rows of {table_name} have no skill, and are ignored.")
    if empty_count:
        messages.append(f"{empty_count:,} rows of {table_name} have an empty skill, which counts.")
    return messages


def check_unmatched_ids(
    table_name: str, unmatched_count: int, unmatched_id: object, posting_id: object, *, has_match: bool
) -> list[str]:
    """Warn of rows of the skills table whose id matches no posting.

    Args:
        table_name: The skills table's name.
        unmatched_count: Number of such rows.
        unmatched_id: The lowest of their ids as text, or None.
        posting_id: The lowest id of the postings as text, or None.
        has_match: Whether any row matches a posting.

    Raises:
        MetierError: There are unmatched rows and no matched ones.
    """
    if not unmatched_count:
        return []
    if not has_match:
        raise MetierError(
            f"No id in {table_name} matches a posting. One row has {_describe_id(unmatched_id)}, and one "
            f"posting has {_describe_id(posting_id)}. Check `id` and `skills_id`."
        )
    return [
        f"{unmatched_count:,} rows of {table_name} match no posting, and are ignored. "
        f"One has {_describe_id(unmatched_id)}."
    ]


def _describe_id(value: object) -> str:
    return "no id" if value is None else f'the id "{value}"'


def check_labels(code_names: pl.Series, posting_counts: np.ndarray, unlabelled_count: int) -> list[str]:
    """Warn if no posting is labelled, or all are. `posting_counts` has an element for each code."""
    has_labels = posting_counts.any()
    if unlabelled_count and not has_labels:
        return ["No posting has a code, so there is none to give. `label` chooses the column."]
    if has_labels and not unlabelled_count:
        modal_code = code_names[int(posting_counts.argmax())]
        return [
            "Every posting has a code, so there is nothing to fill in. "
            f'If one, such as "{modal_code}", stands for none, name it with `missing`.'
        ]
    return []


def check_overlap(disjoint_roles: Iterable[str]) -> list[str]:
    """Warn of each role in which labelled and unlabelled rows share no value, as two exports may not."""
    return [
        f"No posting to fill in shares a {role} with a labelled one, so {role}s play no part. "
        f"Check that both have {role}s, written the same way."
        for role in disjoint_roles
    ]


def check_subsampled_groups(group_names: Collection[str], max_train: int | None) -> list[str]:
    """Warn that only `max_train` labelled rows were searched in the groups `group_names`."""
    if not len(group_names):
        return []
    return [
        f"Searched only {max_train:,} of the labelled rows in group {format_items(group_names)}. "
        "Raise `max_train` to search more."
    ]
