"""Evaluation on work histories: whether a person's last job is among the matches for their earlier ones."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from metier.careers.people import HeldJob, Person
from metier.careers.ranks import TOP_K, bootstrap_mean
from metier.careers.transition_model import TransitionModel
from metier.errors import MetierError
from metier.formatting import TextTable, to_json_value
from metier.metrics.intervals import Estimate

if TYPE_CHECKING:
    from metier.careers.job_coding import JobCoder
    from metier.careers.matcher import PersonMatcher

_MATCH_METHOD = "match, from all earlier jobs"
_MOVES_METHOD = "moves by likelihood, from the job before"


class HistoryMetrics(NamedTuple):
    """The fractions of people whose last job is in the top ten, by method.

    Attributes:
        people: The number of people with two or more recognised jobs.
        movers: The number of them whose last job is in an occupation that they had not held.
        last_job: Over all people.
        new_last_job: Over the movers, without the occupations that each had held.
    """

    people: int
    movers: int
    last_job: dict[str, Estimate]
    new_last_job: dict[str, Estimate]

    def build_table(self) -> TextTable:
        """Return a row for each method."""
        rows: list[tuple[str, ...]] = [
            (method, str(estimate), str(self.new_last_job.get(method, "")))
            for method, estimate in self.last_job.items()
        ]
        return TextTable(("Ranking", "In the top ten", "New, and in the top ten"), rows)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return {name: to_json_value(value) for name, value in self._asdict().items()}


def evaluate_histories(
    people: Sequence[Person], job_coder: JobCoder, matcher: PersonMatcher, transition_model: TransitionModel
) -> HistoryMetrics:
    """Rank the occupation of each person's last recognised job. A tie counts against it.

    Summaries are left out, because they may describe the last job.

    Raises:
        MetierError: No person has two recognised jobs.
    """
    probabilities, job_rows = job_coder.code_histories(people)
    best_occupations = probabilities.argmax(axis=1)
    jobs = [job for person in people for job in person.jobs]
    cases = [(person, rows) for person, rows in zip(people, job_rows, strict=True) if len(rows) > 1]
    if not cases:
        raise MetierError("No person in `histories` has two jobs in occupations of the taxonomy.")
    earlier_selves = [
        person._replace(jobs=[jobs[row] for row in rows[:-1]], summary=HeldJob("")) for person, rows in cases
    ]
    hits: dict[str, list[np.bool]] = {_MATCH_METHOD: [], _MOVES_METHOD: []}
    new_hits: dict[str, list[np.bool]] = {}
    for (_, rows), fit in zip(cases, matcher.iter_fits(earlier_selves), strict=True):
        *held, target = best_occupations[rows].tolist()
        move_scores = transition_model.probabilities[held[-1]]
        for method, scores in ((_MATCH_METHOD, fit.scores), (_MOVES_METHOD, move_scores)):
            is_rival = scores >= scores[target]
            hits[method].append(np.count_nonzero(is_rival) <= TOP_K)
            if target not in held:
                is_rival[held] = False
                new_hits.setdefault(method, []).append(np.count_nonzero(is_rival) <= TOP_K)
    return HistoryMetrics(
        len(cases), len(new_hits.get(_MATCH_METHOD, ())), _estimate_rates(hits), _estimate_rates(new_hits)
    )


def _estimate_rates(hits: dict[str, list[np.bool]]) -> dict[str, Estimate]:
    return {method: bootstrap_mean(np.array(values, float)) for method, values in hits.items()}
