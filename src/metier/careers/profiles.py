"""Occupation profiles, and the reasons for a move that follow from comparing two."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from metier.careers.graph import ACTIVITY, KEYWORD, RATING, collect_relations, derive_activities
from metier.taxonomy.relations import Relation
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.stemming import stem_word

_KINDS_BY_RELATION = {
    Relation.BASIC_SKILL.value: "skill",
    Relation.TRANSFERABLE_SKILL.value: "skill",
    Relation.ESSENTIAL_SKILL.value: "skill",
    Relation.OPTIONAL_SKILL.value: "optional skill",
    Relation.KNOWLEDGE.value: "knowledge",
    Relation.ABILITY.value: "ability",
    Relation.TASK.value: "task",
    ACTIVITY: ACTIVITY,
    KEYWORD: KEYWORD,
}
_MAX_REASON_COUNT = 3
_MIN_LEVEL_GAP = 1.0
# A phrase is new to an occupation if at most this fraction of its stems occur in the occupation's phrases.
_MAX_KNOWN_STEM_FRACTION = 0.5
# The fraction of an activity's stems that must occur in the occupation's tasks. A link from both
# occupations is evidence in itself, so a shared activity needs less.
MIN_NEW_ACTIVITY_SUPPORT = 0.7
_MIN_SHARED_ACTIVITY_SUPPORT = 0.5
# Shorter keywords are mostly jargon, such as "farebox", and longer ones state duties.
_MIN_DUTY_WORD_COUNT = 3
# O*NET rates this for every occupation, but its level is no course of study for a change of job.
_LANGUAGE_KNOWLEDGE = "English Language"
_WORD = re.compile(r"\w[\w+#]*")
_STOP_WORDS = {
    "a",
    "an",
    "and",
    "as",
    "at",
    "by",
    "for",
    "from",
    "in",
    "of",
    "on",
    "or",
    "other",
    "the",
    "to",
    "with",
}
# Model-written: keywords that state terms of employment or of hiring, and not the work.
EMPLOYMENT_TERM = re.compile(
    r"\b(?:shifts?$|per (?:mile|hour|diem)|home (?:weekly|daily)|weekends?|overtime$|on.call|preferred|degree"
    r"|experience$|background check|drug (?:test|screen)$|pounds|lbs|vehicle record|driving record"
    r"|medical card|^tips$|uncapped|commission$|quota$|tenure|ph\.?d|(?:master|bachelor|driver)'s|years)\b",
    re.IGNORECASE,
)

# The weight and the label of each candidate reason.
type _WeightedLabels = list[tuple[float, str]]


class ProfileElement(NamedTuple):
    """A skill, task or other requirement of an occupation.

    Attributes:
        kind: A value of `_KINDS_BY_RELATION`.
        label: The element's name.
        importance: O*NET's rating from 1 to 5, if rated.
        level: O*NET's rating from 0 to 7, if rated.
        weight: The rating's z-score among occupations or, if unrated, 1 / the number that have the element.
        is_required: False if the rating is below `min_rating`.
    """

    kind: str
    label: str
    importance: float | None
    level: float | None
    weight: float
    is_required: bool

    @property
    def key(self) -> tuple[str, str]:
        """The element's identity across occupations, which ignores whether it is optional."""
        return self.kind.removeprefix("optional "), self.label


class MoveReasons(NamedTuple):
    """The labels of what two occupations share, and of what the target adds, most distinctive first."""

    shared_skills: list[str]
    shared_activities: list[str]
    to_learn: list[str]


class ProfileIndex:
    """The profile elements of each occupation of `taxonomy`. `min_rating` is as in `Graph.from_taxonomy`."""

    def __init__(self, taxonomy: Taxonomy, min_rating: float) -> None:
        relations = collect_relations(taxonomy)
        activities = derive_activities(relations)
        rating = pl.col("rating")
        z_score = (rating - rating.mean().over("target")) / (rating.std().over("target") + 1e-6)
        table = (
            pl.concat([relations, activities])
            .with_columns(
                kind=pl.col("relation").replace_strict(_KINDS_BY_RELATION, default=None), rating=RATING
            )
            .drop_nulls(["kind", "label"])
            .with_columns(
                weight=pl.coalesce(z_score, 1 / pl.len().over("label")),
                is_required=(rating >= min_rating).fill_null(True),
            )
            .sort("source", maintain_order=True)
        )
        runs = table["source"].rle().struct.unnest()
        self._row_slices = {
            code: slice(stop - length, stop)
            for (length, code), stop in zip(runs.rows(), runs["len"].cum_sum(), strict=True)
        }
        self._table = table.select("kind", "label", "importance", "level", "weight", "is_required")
        # Tasks are long, so they serve as reasons only if their activities are unknown.
        self._phrase_kinds = {KEYWORD} if activities.height else {KEYWORD, "task"}

    def get_table(self, code: str) -> pl.DataFrame:
        """Return the elements of the occupation `code`, with the fields of `ProfileElement` as columns."""
        return self._table[self._row_slices.get(code, slice(0))]

    def list_elements(self, code: str) -> list[ProfileElement]:
        """Return the elements of the occupation `code`."""
        return list(map(ProfileElement._make, self.get_table(code).rows()))

    def explain_move(
        self, source: list[ProfileElement], target: list[ProfileElement], *, shares_group: bool
    ) -> MoveReasons:
        """Compare the elements of a move's `source` with those of its `target`.

        Args:
            source: The source's elements.
            target: The target's elements.
            shares_group: Whether the two occupations have a common ancestor in the taxonomy.
        """
        source_elements = {element.key: element for element in source}
        unsupported_shared = _find_unsupported_activities(source, _MIN_SHARED_ACTIVITY_SUPPORT)
        unsupported_shared |= _find_unsupported_activities(target, _MIN_SHARED_ACTIVITY_SUPPORT)
        unsupported_new = _find_unsupported_activities(target, MIN_NEW_ACTIVITY_SUPPORT)
        shared_skills: _WeightedLabels = []
        shared_activities: _WeightedLabels = []
        level_gaps: _WeightedLabels = []
        new_elements: _WeightedLabels = []
        for element in target:
            if not element.is_required or element.kind in ("ability", "task", KEYWORD):
                continue
            if element.label == _LANGUAGE_KNOWLEDGE:
                continue
            match = source_elements.get(element.key)
            if element.key in (unsupported_shared if match else unsupported_new):
                continue
            if match and match.level is not None and element.level is not None:
                level_gap = element.level - match.level
                if level_gap >= _MIN_LEVEL_GAP:
                    level_gaps.append((level_gap * (element.importance or 1), element.label))
                elif match.is_required:
                    shared_skills.append((min(match.weight, element.weight), element.label))
            elif match:
                reasons = shared_activities if element.kind == ACTIVITY else shared_skills
                reasons.append((element.weight, element.label))
            elif element.kind != "optional skill" and element.level is None:
                new_elements.append((0.0, element.label))
        source_phrases = _list_phrases(source, self._phrase_kinds)
        target_phrases = _list_phrases(target, self._phrase_kinds)
        shared_activities += _find_shared_phrases(source_phrases, target_phrases, shares_group)
        new_elements += _find_new_phrases(source_phrases, target_phrases)
        if not new_elements:
            # Occupations with the same activities still differ in their tasks.
            new_elements = _find_new_phrases(_list_phrases(source, {"task"}), _list_phrases(target, {"task"}))
        return MoveReasons(
            shared_skills=_select_top_labels(shared_skills),
            shared_activities=_select_top_labels(shared_activities),
            to_learn=_select_top_labels(level_gaps) + _select_top_labels(new_elements),
        )


@lru_cache(maxsize=20_000)
def extract_stems(text: str) -> frozenset[str]:
    """Return the stems of the words of `text`, without stop words."""
    return frozenset(stem_word(word) for word in _WORD.findall(text.lower()) if word not in _STOP_WORDS)


def _list_phrases(elements: list[ProfileElement], kinds: set[str]) -> list[str]:
    return [
        element.label
        for element in elements
        if element.kind in kinds
        and extract_stems(element.label)
        and not (element.kind == KEYWORD and EMPLOYMENT_TERM.search(element.label))
    ]


def _find_unsupported_activities(elements: list[ProfileElement], min_support: float) -> set[tuple[str, str]]:
    """Return the keys of activities with less than the fraction `min_support` of their stems in the tasks.

    O*NET links a task to the nearest of its general activities, which may describe other work. If no
    activity shares a stem with the tasks, their wording is no evidence, and the result is empty.
    """
    task_stems = frozenset().union(*map(extract_stems, _list_phrases(elements, {"task"})))
    activities = [element for element in elements if element.kind == ACTIVITY]
    supports = {activity.key: compute_overlap(activity.label, task_stems) for activity in activities}
    if not any(supports.values()):
        return set()
    return {key for key, support in supports.items() if support < min_support}


def compute_overlap(phrase: str, stems: frozenset[str]) -> float:
    """Return the fraction of the stems of `phrase` that are in `stems`."""
    phrase_stems = extract_stems(phrase)
    return len(phrase_stems & stems) / max(len(phrase_stems), 1)


def _find_shared_phrases(source: list[str], target: list[str], shares_group: bool) -> _WeightedLabels:
    """Return the phrases of either occupation whose stems all occur in one phrase of the other.

    A single word, such as "transfers", changes meaning between fields. It counts only if it is a name or
    `shares_group` is true.
    """
    shared_phrases: _WeightedLabels = []
    for phrases, other_phrases in ((target, source), (source, target)):
        other_stems = list(map(extract_stems, other_phrases))
        for phrase in phrases:
            stems = extract_stems(phrase)
            if len(stems) > 1:
                is_shared = any(stems <= other for other in other_stems)
            elif phrase.islower():
                is_shared = shares_group and stems in other_stems
            else:
                is_shared = any(phrase in _WORD.findall(other) for other in other_phrases)
            if is_shared:
                shared_phrases.append((len(stems), phrase))
    return shared_phrases


def _find_new_phrases(source: list[str], target: list[str]) -> _WeightedLabels:
    """Return the phrases of `target` that `source` lacks. Duties, then the least overlap, weigh most."""
    source_stems = frozenset().union(*map(extract_stems, source))
    new_phrases: _WeightedLabels = []
    for phrase in target:
        overlap = compute_overlap(phrase, source_stems)
        if overlap <= _MAX_KNOWN_STEM_FRACTION:
            is_duty = len(phrase.split()) >= _MIN_DUTY_WORD_COUNT
            new_phrases.append((-overlap if is_duty else -1 - overlap, phrase))
    return new_phrases


def _select_top_labels(weighted_labels: _WeightedLabels) -> list[str]:
    """Return the distinct labels of highest weight. Ties keep the publisher's order of importance."""
    labels = (label for _, label in sorted(weighted_labels, key=lambda pair: -pair[0]))
    return select_distinct_labels(labels, _MAX_REASON_COUNT)


def select_distinct_labels(labels: Iterable[str], count: int) -> list[str]:
    """Return the first `count` labels, without one whose stems contain or are contained in another's."""
    selected: dict[frozenset[str], str] = {}
    for label in labels:
        stems = extract_stems(label)
        if not any(stems <= other or other <= stems for other in selected):
            selected[stems] = label.rstrip(".")
        if len(selected) == count:
            break
    return list(selected.values())
