"""Comparison of the skills that people state with those that occupations need."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from metier.careers.people import Person
from metier.careers.profiles import (
    EMPLOYMENT_TERM,
    MIN_NEW_ACTIVITY_SUPPORT,
    compute_overlap,
    extract_stems,
    select_distinct_labels,
)
from metier.numeric.tfidf import compute_idf, compute_tfidf, count_documents
from metier.skills.catalog import ACTIVITY, KEYWORD
from metier.skills.extractor import SkillExtractor
from metier.taxonomy.relations import Relation
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.stemming import stem_word

_LISTED_SKILL_COUNT = 5
# A skill with this confidence helps to rank, and is not listed as missing.
_MIN_CONFIDENCE = 0.1
# This is below the extractor's default, because the occupation's fit is evidence for its skills.
_MIN_MATCHED_CONFIDENCE = 0.3
# A skill is not listed as missing if the person's text has more than this fraction of its stems.
_MAX_KNOWN_STEM_FRACTION = 0.5
_CORE_RELATIONS = (Relation.ESSENTIAL_SKILL.value, ACTIVITY, KEYWORD)
# Model-written: keywords that describe a job's conditions, and those that its holder must already have.
_JOB_CONDITION = re.compile(r"^no\b|required$|\bper (?:day|week)|^grades?\b|^\d", re.IGNORECASE)
_CREDENTIAL = re.compile(r"certifi|licen[cs]|registry|endorsement|\bCDL\b|NCLEX|NREMT", re.IGNORECASE)
_INFLECTED_WORD = re.compile(r"\b(\w{3,}?)(?:ing|ed)\b")


class SkillLists(NamedTuple):
    """The titles of an occupation's skills that a person has and lacks, most distinctive first."""

    matched: list[str]
    missing: list[str]


class _Requirements(NamedTuple):
    """An occupation's skill indices: all, and the core ones in the publisher's order.

    `keyword_stems` has the stems of each skill that is a keyword.
    """

    skills: frozenset[int]
    core_skills: list[int]
    keyword_stems: list[frozenset[str]]


class SkillComparer:
    """Compares people with the occupations `codes` of `taxonomy`.

    Raises:
        MetierError: The taxonomy lists no skills.
    """

    def __init__(self, taxonomy: Taxonomy, codes: list[str]) -> None:
        self._extractor = SkillExtractor.load(taxonomy)
        self._codes = codes
        self._tasks = taxonomy.relations.filter(relation=Relation.TASK.value)
        self._skills = self._extractor.skills.select("skill_code").with_row_index("skill")
        self._titles = self._extractor.skills["skill_title"].to_list()
        occupations = pl.DataFrame({"occupation_code": codes}).with_row_index("occupation")
        self._links = self._extractor.links.join(self._skills, on="skill_code", maintain_order="left").join(
            occupations, on="occupation_code", maintain_order="left"
        )
        indices = (self._links["occupation"].to_numpy(), self._links["skill"].to_numpy())
        shape = (len(codes), len(self._titles))
        weights = sparse.csr_array((self._links["weight"].to_numpy(), indices), shape, np.float32)
        self._idf = compute_idf(count_documents(weights), len(codes), offset=0)
        self._profiles = compute_tfidf(weights, self._idf)
        self._requirements: dict[int, _Requirements] = {}

    def extract_skills(self, texts: Sequence[str]) -> sparse.csr_array:
        """Return the (text, skill) confidences."""
        skills = self._extractor.extract(texts, min_confidence=_MIN_CONFIDENCE).join(
            self._skills, on="skill_code"
        )
        indices = (skills["row"].to_numpy() - 1, skills["skill"].to_numpy())
        shape = (len(texts), len(self._titles))
        return sparse.csr_array((skills["skill_confidence"].to_numpy(), indices), shape, np.float32)

    def compute_similarities(self, confidences: sparse.csr_array) -> np.ndarray:
        """Return the (text, occupation) cosines of the TF-IDF vectors of skills."""
        return (compute_tfidf(confidences, self._idf) @ self._profiles.T).toarray()

    def list_skills(
        self, confidences: sparse.csr_array, person: Person, held: Sequence[int], targets: Sequence[int]
    ) -> list[SkillLists]:
        """Return one person's skills for each of `targets`.

        Args:
            confidences: The person's row of `extract_skills`.
            person: The person.
            held: The occupations that the person has held. Their core skills are missing from no other
                occupation, and count as the person's own if only titles are known.
            targets: Occupation indices.
        """
        order = np.argsort(-confidences.data * self._idf[confidences.indices], kind="stable")
        stated = confidences.indices[order][confidences.data[order] >= _MIN_MATCHED_CONFIDENCE].tolist()
        implied = dict.fromkeys(
            skill for occupation in reversed(held) for skill in self._get_requirements(occupation).core_skills
        )
        if not person.text:
            stated = list(implied)
        possible = {*stated, *confidences.indices.tolist()}
        text_stems = _stem_with_base_forms(" ".join([person.text, *(job.title for job in person.jobs)]))
        lists = []
        for target in targets:
            requirements = self._get_requirements(target)
            matched = (self._titles[skill] for skill in stated if self._is_required(skill, requirements))
            missing = (
                self._titles[skill]
                for skill in requirements.core_skills
                if skill not in possible
                and not (_CREDENTIAL.search(self._titles[skill]) if target in held else skill in implied)
                and compute_overlap(self._titles[skill], text_stems) <= _MAX_KNOWN_STEM_FRACTION
            )
            lists.append(
                SkillLists(
                    *(select_distinct_labels(titles, _LISTED_SKILL_COUNT) for titles in (matched, missing))
                )
            )
        return lists

    def _is_required(self, skill: int, requirements: _Requirements) -> bool:
        """Return whether the skill is linked, or within a keyword: "vital signs" in "take vital signs"."""
        if skill in requirements.skills:
            return True
        stems = extract_stems(self._titles[skill])
        # A single common word changes meaning between fields, unlike a name such as "CPR".
        is_specific = len(stems) > 1 or (bool(stems) and not self._titles[skill].islower())
        return is_specific and any(stems <= keyword for keyword in requirements.keyword_stems)

    def _get_requirements(self, occupation: int) -> _Requirements:
        if occupation not in self._requirements:
            self._requirements[occupation] = self._collect_requirements(occupation)
        return self._requirements[occupation]

    def _collect_requirements(self, occupation: int) -> _Requirements:
        tasks = self._tasks.filter(source=self._codes[occupation])["label"].drop_nulls()
        task_stems = extract_stems(" ".join(tasks))
        skills, core_skills, keyword_stems = [], [], []
        for skill, relation in self._links.filter(occupation=occupation).select("skill", "relation").rows():
            title = self._titles[skill]
            if relation == KEYWORD:
                if EMPLOYMENT_TERM.search(title) or _JOB_CONDITION.search(title):
                    continue
                keyword_stems.append(extract_stems(title))
            skills.append(skill)
            # O*NET links a task to the nearest of its general activities, which may describe other work.
            is_supported = (
                relation != ACTIVITY or compute_overlap(title, task_stems) >= MIN_NEW_ACTIVITY_SUPPORT
            )
            if relation in _CORE_RELATIONS and is_supported:
                core_skills.append(skill)
        return _Requirements(frozenset(skills), core_skills or skills, keyword_stems)


def _stem_with_base_forms(text: str) -> frozenset[str]:
    """Return the stems of `text`, and those of the base forms of its English verbs: "feed" for "feeding"."""
    bases = _INFLECTED_WORD.findall(text.lower())
    base_stems = {stem_word(form) for base in bases for form in (base, f"{base}e", base[:-1])}
    # The cache of `extract_stems` would keep the person's text.
    return extract_stems.__wrapped__(text) | base_stems
