"""Crosswalks from groups to codes: those observed in labelled rows, and suggestions for other groups."""

import math
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from metier.errors import MetierError, format_items
from metier.imputation.config import validate_integer
from metier.imputation.postings import Postings
from metier.numeric.top_k import select_top_k

_GROUP_BATCH_SIZE = 256
_FOLD_COUNT = 10
_MAX_CALIBRATION_GROUPS = 1000
_INVERSE_TEMPERATURES = np.geomspace(0.1, 100, 49)
_PRIOR_INVERSE_TEMPERATURE = 3
_SUGGESTION_SCHEMA = {
    "source_code": str,
    "target_code": str,
    "rank": int,
    "probability": float,
    "postings": int,
    "skills": int,
}


def build_empirical_crosswalk(postings: Postings) -> pl.DataFrame:
    """Return each group's codes, most frequent first. `weight` is their fraction of its labelled rows."""
    _require_groups(postings)
    pairs = postings.count_codes(postings.labelled_rows).pairs
    return pairs.select(
        source_code=postings.group_names[pairs["group"]],
        target_code=postings.code_names[pairs["code"]],
        weight=pl.col("postings") / pl.col("postings").sum().over("group"),
        postings="postings",
    )


def predict_group_codes(
    postings: Postings,
    *,
    top: int = 3,
    alpha: float = 1.0,
    level: int | None = None,
    groups: Collection[str] | None = None,
) -> pl.DataFrame:
    """Rank codes for groups by multinomial Naive Bayes, with all of a group's postings as one document.

    score(c) = log N(c) + sum over skills s of m(s) * log((n(c, s) + alpha) / (n(c) + alpha * V)), where N(c)
    counts the code's postings, n(c, s) those with the skill, n(c) their skills, m(s) the group's postings
    with the skill, and V the distinct skills. `api.suggest_codes` describes the arguments and the result.

    A group's skills are far from independent, so the softmax of these scores is overconfident. `probability`
    is that of the scores per skill, at a temperature fitted on held-out labelled groups.
    """
    _require_groups(postings)
    top = validate_integer("top", top)
    if not isinstance(alpha, int | float) or not 0 < alpha < math.inf:
        raise MetierError(f"`alpha` must be a number above 0, got {alpha!r}.")
    levels = truncate_codes(postings.code_names)
    level_number = len(levels) if level is None else validate_integer("level", level, maximum=len(levels))
    level_codes = levels[level_number - 1]
    class_names = level_codes.unique().sort()
    labelled_rows = postings.labelled_rows
    classes = level_codes.rank("dense").cast(pl.Int64).to_numpy()[postings.codes[labelled_rows]] - 1
    grouped_rows = np.flatnonzero(postings.groups >= 0)
    row_groups = postings.groups[grouped_rows]
    group_skills = postings.count_skills(grouped_rows, row_groups, len(postings.group_names))
    group_sizes = np.bincount(row_groups)

    model = _NaiveBayes(postings, labelled_rows, classes, len(class_names), alpha)
    inverse_temperature, known_fraction = _fit_calibration(postings, classes, group_skills, alpha)

    records = []
    selected_groups = _select_groups(postings, groups)
    for batch in np.split(selected_groups, range(_GROUP_BATCH_SIZE, len(selected_groups), _GROUP_BATCH_SIZE)):
        documents = group_skills[batch]
        all_scores, has_known_skill = model.score_documents(documents)
        for index in np.flatnonzero(has_known_skill):
            group = int(batch[index])
            document = documents[[index]]
            scores = all_scores[index]
            probabilities = known_fraction * np.exp(_log_softmax(inverse_temperature * scores))
            for rank, class_index in enumerate(select_top_k(scores[None], top)[0].tolist(), 1):
                link = (postings.group_names[group], class_names[class_index])
                records.append((*link, rank, probabilities[class_index], group_sizes[group], document.nnz))
    return pl.DataFrame(records, _SUGGESTION_SCHEMA, orient="row")


class _NaiveBayes:
    def __init__(
        self, postings: Postings, rows: np.ndarray, classes: np.ndarray, class_count: int, alpha: float
    ) -> None:
        class_skills = postings.count_skills(rows, classes, class_count)
        # log P(s | c) = log P(unseen skill | c) + log(1 + n(c, s) / alpha), whose second term is sparse.
        self._log_ratios = class_skills.copy()
        self._log_ratios.data = np.log1p(class_skills.data / alpha)
        skill_count = max(class_skills.shape[1], 1)
        self._unseen_log_probabilities = np.log(alpha / (class_skills.sum(axis=1) + alpha * skill_count))
        self._log_priors = np.log(np.bincount(classes, minlength=class_count))
        self._posting_length = class_skills.sum() / max(len(rows), 1)

    def score_documents(self, documents: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the class scores of sparse rows of skill counts, and whether each has a known skill.

        A row's scores are divided by its number of skills plus that of a mean posting, so that they converge.
        """
        log_ratio_sums = (documents @ self._log_ratios.T).toarray()
        lengths = documents.sum(axis=1)[:, None]
        scores = self._log_priors + log_ratio_sums + lengths * self._unseen_log_probabilities
        return scores / np.maximum(lengths + self._posting_length, 1), log_ratio_sums.any(axis=1)


def _fit_calibration(
    postings: Postings, classes: np.ndarray, group_skills: Any, alpha: float
) -> tuple[float, float]:
    """Cross-validate by group, where `classes` are those of the labelled rows. Each group has equal weight.

    Returns:
        The inverse temperature at which a softmax best predicts the classes of a held-out group's postings,
        and the fraction of those postings whose class occurs in the other folds.
    """
    rows = postings.labelled_rows
    groups = postings.groups[rows]
    labelled_groups = np.unique(groups[groups >= 0])
    sample = labelled_groups[:: len(labelled_groups) // _MAX_CALIBRATION_GROUPS + 1]
    folds = []
    for fold in range(min(_FOLD_COUNT, len(sample))):
        fold_groups = sample[fold::_FOLD_COUNT]
        is_held_out = np.isin(groups, fold_groups)
        known_classes, training_classes = np.unique(classes[~is_held_out], return_inverse=True)
        if len(known_classes):
            model = _NaiveBayes(postings, rows[~is_held_out], training_classes, len(known_classes), alpha)
            counts = np.zeros((len(fold_groups), classes.max() + 1))
            np.add.at(counts, (fold_groups.searchsorted(groups[is_held_out]), classes[is_held_out]), 1)
            fractions = counts[:, known_classes] / counts.sum(axis=1, keepdims=True)
            folds.append((model.score_documents(group_skills[fold_groups])[0], fractions))
    # A log-normal prior decides where few held-out postings have a known class.
    log_likelihoods = [
        sum((fractions * _log_softmax(value * scores)).sum() for scores, fractions in folds)
        - math.log(value / _PRIOR_INVERSE_TEMPERATURE) ** 2 / 2
        for value in _INVERSE_TEMPERATURES
    ]
    known_total = sum(fractions.sum() for _, fractions in folds)
    group_count = sum(len(fractions) for _, fractions in folds)
    return _INVERSE_TEMPERATURES[np.argmax(log_likelihoods)], (known_total + 1) / (group_count + 1)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    """Normalise the last axis. Importing SciPy's version would slow the start of every imputation."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def _require_groups(postings: Postings) -> None:
    if "group" not in postings.columns:
        raise MetierError("A crosswalk needs a column of groups. Choose one with `group`.")


def _select_groups(postings: Postings, groups: Collection[str] | None) -> np.ndarray:
    """Return the indices of `groups` or, if that is None, of the groups without a labelled row."""
    if groups is None:
        return np.setdiff1d(np.arange(len(postings.group_names)), postings.groups[postings.labelled_rows])
    names = {groups} if isinstance(groups, str) else set(map(str, groups))
    if unknown_names := sorted(names.difference(postings.group_names)):
        raise MetierError(f"No posting is in group {format_items(unknown_names)}.")
    return postings.group_names.is_in(list(names)).arg_true().to_numpy()


def truncate_codes(codes: pl.Series) -> list[pl.Series]:
    """Return `codes` truncated to each level, from the top level down to `codes` itself.

    A level is a character (2, 24, 243) or, if the codes differ in format, a delimited segment (2512, 2512.1).
    Codes have one level unless all contain a digit.
    """
    names = codes.to_list()
    if not all(re.search(r"\d", name) for name in names):
        return [codes]
    has_one_format = len({re.sub(r"\w", "0", name) for name in names}) == 1
    segment = re.compile(r"\w" if has_one_format or all(map(str.isdecimal, names)) else r"\w+")
    prefixes = [[name[: match.end()] for match in segment.finditer(name)][:-1] for name in names]
    levels = []
    for level in range(max(map(len, prefixes), default=0)):
        pairs = zip(names, prefixes, strict=True)
        levels.append(pl.Series([items[level] if level < len(items) else name for name, items in pairs]))
    return [*levels, codes]
