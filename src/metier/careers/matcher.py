"""Scoring occupations for people, from their jobs, summary and skills."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from metier.careers.advice import MoveAdvisor
from metier.careers.attributes import (
    PREPARATION_LABELS,
    build_pair_columns,
    build_statistic_columns,
    has_isco_codes,
)
from metier.careers.history_model import CHUNK_SIZE, Histories, HistoryModel
from metier.careers.job_coding import JobCoder
from metier.careers.model import CareerModel
from metier.careers.people import HeldJob, Person
from metier.careers.ranks import SCORE_DIGITS, keep_top_k, normalize_row_sums
from metier.careers.skill_comparison import SkillComparer, SkillLists
from metier.careers.transition_model import BACHELOR_JOB_ZONE, MAX_JOB_ZONE, MoveFilters, TransitionModel
from metier.errors import MetierError

# These were chosen on the validation people of the work histories in docs/benchmarks.md.
_OWN_WEIGHT = 0.5
_SIMILARITY_SCALE = 1.6
_LOG_PRIOR_WEIGHT = 2.5
_SKILL_SIMILARITY_SCALE = 1.0
_SKILL_WEIGHT = 0.1
_SKILL_EXPONENT = 3
_DUTY_EXPONENT = 0.2
_DUTY_SMOOTHING = 1e-5
# For a move into management, in a taxonomy without wages to show that it is a step up.
_PROMOTION_FACTOR = 4.0
# These were set by reading the results for model-written résumés.
_OWN_WEIGHT_WITHOUT_JOBS = 0.75
_SKILL_WEIGHT_WITHOUT_JOBS = 1.0
# Keeps the latest job above its specialisations, unless a headline states another aim.
_LATEST_JOB_FACTOR = 2.0
# Beside jobs, a shorter summary has proportionally less weight.
_FULL_WORD_COUNT = 30
_FULL_SKILL_COUNT = 3
_EVIDENCE_SMOOTHING = 1e-4
_EVIDENCE_EXPONENT = 0.3
_LOG_EMPLOYMENT_WEIGHT = 0.4
_LICENCE_FACTOR = 0.5
# For a person with no job or degree, in an occupation that recruits only from certain others.
_RESTRICTED_FACTOR = 0.3
_PREPARATION_RISE_FACTOR = 0.3
_WAGE_DROP_EXPONENT = 1.5
# A job counts as held, for its licence, preparation and skills, if it is coded with this confidence.
_MIN_HELD_CONFIDENCE = 0.1
# Without a job, a summary must give an occupation this probability, or state this much of a skill.
_MIN_SUMMARY_CONFIDENCE = 0.1
_MIN_SKILL_COUNT = 0.5
_BASIC_PREPARATION = 2
_ORIGIN_COUNT = 32
_ROW_SCHEMA = pl.Schema(
    {
        "person": pl.String(),
        "rank": pl.Int64(),
        "target": pl.Int64(),
        "score": pl.Float64(),
        "matched_skills": pl.List(pl.String),
        "missing_skills": pl.List(pl.String),
        "barrier": pl.String(),
        "source": pl.Int64(),
    }
)


class Fit(NamedTuple):
    """How one person fits the occupations.

    Attributes:
        scores: Each occupation's score. All are 0 if nothing about work was recognised.
        held: The indices of the occupations of the person's jobs, oldest first.
        source: The last of `held` or, without any, the occupation that the person's text describes best.
        skills: The confidence of each skill, of shape (1, skill_count), or None if the taxonomy has none.
    """

    scores: np.ndarray
    held: list[int]
    source: int
    skills: sparse.csr_array | None


class PersonMatcher:
    """Ranks the occupations of `model` for people. The other arguments are those of its `Careers`."""

    def __init__(
        self,
        model: CareerModel,
        attributes: pl.DataFrame,
        transition_model: TransitionModel,
        advisor: MoveAdvisor,
        job_coder: JobCoder,
    ) -> None:
        self._model = model
        self._attributes = attributes
        self._transition_model = transition_model
        self._advisor = advisor
        self._job_coder = job_coder

    def match_people(
        self, people: Sequence[Person], top: int, filters: MoveFilters
    ) -> tuple[pl.DataFrame, list[str]]:
        """Return each person's `top` occupations, and the identifiers of those with no recognised work."""
        model = self._transition_model
        rows = []
        unrecognized_ids = []
        for person, fit in zip(people, self.iter_fits(people), strict=True):
            if not fit.scores.any():
                unrecognized_ids.append(person.identifier)
                continue
            source = fit.source if fit.held else None
            qualifications = model.combine_qualifications(fit.held, max(person.education, _BASIC_PREPARATION))
            is_allowed = model.compare_pay_and_zone(np.array(fit.source), np.arange(len(fit.scores)), filters)
            is_allowed = is_allowed & (fit.scores > 0) & ~model.is_residual
            if not filters.allow_barriers:
                is_allowed &= ~model.find_barriers(qualifications)
            targets = model.select_best_per_family(fit.scores, is_allowed)[:top].tolist()
            skill_lists = [SkillLists([], [])] * len(targets)
            if self._skill_comparer:
                skill_lists = self._skill_comparer.list_skills(fit.skills, person, fit.held, targets)
            for rank, (target, skills) in enumerate(zip(targets, skill_lists, strict=True), 1):
                barrier = model.describe_barrier(qualifications, target)
                rows.append((person.identifier, rank, target, fit.scores[target], *skills, barrier, source))
        return self._build_table(rows), unrecognized_ids

    def iter_fits(self, people: Sequence[Person]) -> Iterator[Fit]:
        """Yield the fit of each person."""
        for start in range(0, len(people), CHUNK_SIZE):
            yield from self._compute_fits(people[start : start + CHUNK_SIZE])

    @cached_property
    def _skill_comparer(self) -> SkillComparer | None:
        try:
            return SkillComparer(self._model.taxonomy, self._model.codes)
        except MetierError:  # The taxonomy lists no skills, so titles and duties decide.
            return None

    @cached_property
    def _is_restricted(self) -> np.ndarray:
        return ~self._advisor.meets_prerequisites.all(axis=0)

    @cached_property
    def _history_model(self) -> HistoryModel:
        return HistoryModel(self._transition_model, self._model.history_parameters)

    def _compute_fits(self, people: Sequence[Person]) -> Iterator[Fit]:
        job_probabilities, job_rows = self._job_coder.code_histories(people)
        histories = Histories.from_jobs(job_probabilities, job_rows, [person.education for person in people])
        skills = None
        similarities = np.zeros_like(histories.held)
        skill_counts = np.zeros(len(people))
        if self._skill_comparer:
            skills = self._skill_comparer.extract_skills([person.text for person in people])
            similarities = self._skill_comparer.compute_similarities(skills)
            skill_counts = skills.power(2).sum(axis=1)
        skill_factors = np.exp(_SKILL_SIMILARITY_SCALE * similarities)
        evidence = self._combine_evidence(people, histories, similarities, skill_counts)
        evidence = normalize_row_sums(evidence * skill_factors)
        moves = self._predict_moves(histories._replace(recent=keep_top_k(evidence, _ORIGIN_COUNT)))
        moves = normalize_row_sums(moves * skill_factors) * evidence.any(axis=1, keepdims=True)
        own_weights = np.where(histories.job_counts > 0, _OWN_WEIGHT, _OWN_WEIGHT_WITHOUT_JOBS)[:, None]
        scores = own_weights * evidence + (1 - own_weights) * moves
        scores *= self._compute_duty_factors(people)
        best_occupations = job_probabilities.argmax(axis=1).tolist()
        is_held = job_probabilities.max(axis=1).toarray() >= _MIN_HELD_CONFIDENCE
        for index, (person, rows) in enumerate(zip(people, job_rows, strict=True)):
            held = [best_occupations[row] for row in rows if is_held[row]]
            if held:
                source = held[-1]
                factors = self._compute_reachability(held, person.education) * self._compute_wage_factors(
                    source
                )
                if not person.summary.title:
                    factors[source] *= _LATEST_JOB_FACTOR
            else:
                factors = np.where(
                    self._is_restricted & (person.education < BACHELOR_JOB_ZONE), _RESTRICTED_FACTOR, 1
                )
                source = int((evidence[index] * factors).argmax())
                factors *= self._compute_reachability([source], person.education)
            person_scores = scores[index] * factors
            person_scores /= max(person_scores.sum(), 1e-30)
            yield Fit(person_scores, held, source, None if skills is None else skills[index : index + 1])

    def _combine_evidence(
        self,
        people: Sequence[Person],
        histories: Histories,
        similarities: np.ndarray,
        skill_counts: np.ndarray,
    ) -> np.ndarray:
        """Return the (person, occupation) weights of the work that people have done or describe.

        Args:
            people: The people.
            histories: Their jobs.
            similarities: The result of `SkillComparer.compute_similarities`.
            skill_counts: Each person's sum of squared skill confidences.
        """
        has_jobs = histories.job_counts > 0
        summaries = self._job_coder.code_jobs([person.summary for person in people]).toarray()
        word_counts = np.array([len(" ".join(person.summary).split()) for person in people])
        summary_weights = np.where(has_jobs, np.minimum(word_counts / _FULL_WORD_COUNT, 1), 1)
        skill_weights = np.where(has_jobs, _SKILL_WEIGHT, _SKILL_WEIGHT_WITHOUT_JOBS)
        skill_weights *= np.minimum(skill_counts / _FULL_SKILL_COUNT, 1)
        evidence = histories.recent.toarray() + summary_weights[:, None] * summaries
        # One ambiguous skill, such as "communication", must not outweigh the rest of the text.
        skill_evidence = (
            similarities.astype(float) ** _SKILL_EXPONENT
            * (evidence + _EVIDENCE_SMOOTHING) ** _EVIDENCE_EXPONENT
        )
        evidence += skill_weights[:, None] * normalize_row_sums(skill_evidence, min_sum=1e-30)
        is_recognized = (
            has_jobs | (summaries.max(axis=1) >= _MIN_SUMMARY_CONFIDENCE) | (skill_counts >= _MIN_SKILL_COUNT)
        )
        return evidence * is_recognized[:, None]

    def _compute_duty_factors(self, people: Sequence[Person]) -> np.ndarray:
        """Return (person, occupation) factors that favour what fits a headline and all duties at once."""
        factors = np.ones((len(people), len(self._model.codes)), np.float32)
        if indices := [index for index, person in enumerate(people) if person.jobs and person.text]:
            jobs = [HeldJob(people[index].summary.title, people[index].text) for index in indices]
            factors[indices] = (self._job_coder.code_chunk(jobs) + _DUTY_SMOOTHING) ** _DUTY_EXPONENT
        return factors

    def _compute_wage_factors(self, source: int) -> np.ndarray:
        """Return a factor below 1 for each occupation that pays less than `source`."""
        wages = self._transition_model.wages
        return np.fmin(wages / wages[source], 1) ** _WAGE_DROP_EXPONENT

    def _predict_moves(self, histories: Histories) -> np.ndarray:
        """Return the (person, occupation) odds of a change of occupation."""
        model = self._transition_model
        if self._model.learned_origins:
            return self._history_model.predict(histories) / model.family_sizes
        origins = np.unique(histories.recent.indices)
        logits = _SIMILARITY_SCALE * model.compute_similarity_logits(origins)
        if self._attributes["employment"].count():
            logits += _LOG_EMPLOYMENT_WEIGHT * np.log(model.employment)
        else:
            logits += _LOG_PRIOR_WEIGHT * self._job_coder.log_prior
        logits[np.arange(len(origins)), origins] = -np.inf
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        moves = histories.recent[:, origins] @ normalize_row_sums(odds)
        if has_isco_codes(self._model.taxonomy):
            is_manager = self._attributes["code"].str.starts_with("1").to_numpy()
            moves[np.ix_(histories.job_counts > 0, is_manager)] *= _PROMOTION_FACTOR
        return moves

    def _compute_reachability(self, occupations: list[int], education: int) -> np.ndarray:
        """Return a factor up to 1 for how reachable each occupation is after `occupations`."""
        model = self._transition_model
        qualifications = model.combine_qualifications(occupations, max(education, _BASIC_PREPARATION))
        factors = np.where(qualifications.needs_licence, _LICENCE_FACTOR, 1)
        factors *= self._advisor.meets_prerequisites[occupations].any(axis=0)
        if not self._model.learned_origins:
            # A graduate degree counts as two steps. `fmax` also turns an unknown rise into 0.
            rises = model.preparation - qualifications.preparation
            rises += (rises > 0) & (model.preparation == MAX_JOB_ZONE)
            factors *= _PREPARATION_RISE_FACTOR ** np.fmax(rises - 1, 0)
        factors[occupations] = 1
        return factors

    def _build_table(self, rows: list[tuple]) -> pl.DataFrame:
        table = pl.DataFrame(rows, _ROW_SCHEMA, orient="row")
        pairs = build_pair_columns(self._attributes, table["source"], table["target"])
        preparation = self._attributes["preparation"].gather(table["target"])
        return table.select(
            "person",
            "rank",
            *pairs.select("^target_.*$"),
            pl.col("score").round_sig_figs(SCORE_DIGITS),
            "matched_skills",
            "missing_skills",
            "barrier",
            preparation.replace_strict(PREPARATION_LABELS, default=None, return_dtype=pl.String).alias(
                "target_preparation"
            ),
            *pairs.select("^source_.*$"),
            *build_statistic_columns(self._attributes, table["source"], table["target"]),
        )
