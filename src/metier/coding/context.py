"""Restriction of the context (an industry or workplace) to a choice among the title's candidates."""

import re
from functools import lru_cache

import numpy as np

from metier.coding.batches import deduplicate_jobs
from metier.coding.hierarchy import HierarchyProbabilities, Level
from metier.metrics.calibration import Calibration
from metier.scorers.base import Scorer
from metier.scorers.model_file import Model
from metier.text.jobs import Jobs
from metier.text.normalization import has_letters

# The context is not read for a job whose best node has this probability without it.
CLEAR_PROBABILITY = 0.8
# Below that, a node is a candidate if its probability is at least
# FLOOR_FACTOR * top_probability ** FLOOR_EXPONENT, so a vaguer title has more candidates.
FLOOR_FACTOR = 0.12
FLOOR_EXPONENT = 3
_MIN_REJECTED_MASS = 1e-6

# As an industry, "education" is a workplace. Scorers would read it as the subject that a teacher teaches.
_HIGHER_EDUCATION = re.compile(r"\b(?:higher|tertiary|post-?secondary) +ed(?:ucation)?\b", re.IGNORECASE)
_EDUCATION = re.compile(r"\beducation(?:al)?\b", re.IGNORECASE)


def has_unsupervised_context(model: Model) -> bool:
    """Return whether `model` reads the context without having learned its weight from labelled rows."""
    if model.scorer == "static":
        return model.settings.get("context_weight") is None
    return model.scorer in ("matcher", "subword")


def compute_probabilities_in_context(
    scorer: Scorer, jobs: Jobs, calibration: Calibration, levels: list[Level], level_index: int
) -> HierarchyProbabilities:
    """Return probabilities in which a context only moves mass among the candidates found without it.

    With p the distribution without the context, q the one with it, and C the candidates, the result is
    q * [in C] + (1 - q(C)) * p. An irrelevant context has q(C) near 0, and leaves p unchanged.
    A context without letters, such as an industry's number, is not read.

    Args:
        scorer: Scores the jobs without their contexts, and the ambiguous ones again with them.
        jobs: One chunk of jobs that has contexts.
        calibration: Gives the temperature of both distributions.
        levels: The taxonomy's levels.
        level_index: The level whose nodes are the candidates.
    """
    assert jobs.contexts is not None
    distinct_jobs, indices = deduplicate_jobs(jobs.with_contexts(None))
    scores = scorer.score(distinct_jobs)
    input_quality = scores.input_quality[indices]
    probabilities = HierarchyProbabilities.from_scores(scores, calibration, levels)
    if len(distinct_jobs) < len(jobs):
        probabilities = probabilities.take(indices)
    workplaces = list(map(_to_workplace, jobs.contexts))
    # The best occupation has odds of 1, so its probability is scale / input_quality.
    is_eligible = probabilities.scale < CLEAR_PROBABILITY * input_quality
    is_eligible &= np.fromiter(map(bool, workplaces), bool, len(jobs))
    is_eligible &= ~probabilities.is_low_confidence()
    if not is_eligible.any():
        return probabilities

    total_odds = np.divide(input_quality, probabilities.scale, out=np.ones(len(jobs)), where=is_eligible)
    occupations, rows = _find_candidates(probabilities.odds, total_odds, is_eligible, levels[level_index])
    if not len(rows):
        return probabilities

    is_ambiguous = np.bincount(rows, minlength=len(jobs)) > 0
    ambiguous_rows = np.flatnonzero(is_ambiguous).tolist()
    context_scores = scorer.score(jobs.with_contexts(workplaces).take(ambiguous_rows))
    context_scores = context_scores._replace(input_quality=np.ones(len(ambiguous_rows)))
    in_context = HierarchyProbabilities.from_scores(context_scores, calibration, levels)
    columns = (is_ambiguous.cumsum() - 1)[rows]
    accepted_mass = (
        in_context.odds.take(occupations * len(ambiguous_rows) + columns) * in_context.scale[columns]
    )
    rejected_mass = np.maximum(1 - np.bincount(rows, accepted_mass, len(jobs)), _MIN_REJECTED_MASS)

    # Dividing the result by `rejected_mass` leaves the odds of every other occupation unchanged.
    probabilities.add_odds(occupations, rows, accepted_mass * (total_odds / rejected_mass)[rows])
    probabilities.scale[:] *= rejected_mass
    return probabilities


def _find_candidates(
    odds: np.ndarray, total_odds: np.ndarray, is_eligible: np.ndarray, level: Level
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (occupation, job) pairs under the candidate nodes of eligible jobs that have several."""
    node_odds = level.members @ odds
    top_probabilities = node_odds.max(axis=0) / total_odds
    min_odds = (FLOOR_FACTOR * top_probabilities**FLOOR_EXPONENT * total_odds).astype(np.float32)
    min_odds[~is_eligible | (top_probabilities >= CLEAR_PROBABILITY)] = np.inf
    nodes, jobs = np.divmod(np.flatnonzero(node_odds >= min_odds), len(total_odds))
    has_several = np.bincount(jobs)[jobs] > 1
    nodes, jobs = nodes[has_several], jobs[has_several]
    # The entries of `level.members[nodes]`, without the overhead of sparse indexing.
    starts = level.members.indptr[nodes]
    sizes = level.members.indptr[nodes + 1] - starts
    entries = np.arange(sizes.sum()) + (starts - sizes.cumsum() + sizes).repeat(sizes)
    return level.members.indices[entries], jobs.repeat(sizes)


@lru_cache(maxsize=4096)
def _to_workplace(context: str) -> str:
    """Return `context` as a scorer should read it, or "" if it has no letters."""
    if not has_letters(context):
        return ""
    rewritten, match_count = _HIGHER_EDUCATION.subn("university", context)
    return _EDUCATION.sub("" if match_count else "school", rewritten)
