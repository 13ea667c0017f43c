"""Selection of each job's answer and status from its probabilities."""

from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import NamedTuple

import numpy as np

from metier.coding.hierarchy import HierarchyProbabilities
from metier.errors import MetierError
from metier.taxonomy.taxonomy import Taxonomy

# Without `min_confidence`, an answer with a lower confidence has the status `review`.
REVIEW_THRESHOLD = 0.5
MAX_CANDIDATES = 100
CONFIDENCE_DECIMALS = 4


class Status(IntEnum):
    """The outcome for a job. docs/code.md defines each."""

    coded = 0
    broader = 1
    review = 2
    no_match = 3
    not_working = 4
    empty = 5
    override = 6


# The values of the `occupation_status` column.
STATUS_LABELS = {
    Status.coded: "coded",
    Status.broader: "broader",
    Status.review: "review",
    Status.no_match: "no_match",
    Status.not_working: "not_working",
    Status.empty: "empty",
    Status.override: "override",
}


@dataclass(frozen=True)
class CodingOptions:
    """The options of one coding call.

    Attributes:
        level: Index of the answers' level in the taxonomy's levels.
        top: Number of candidates for each job.
        min_confidence: If given, the answer is the deepest node that reaches it, or none.
        all_levels: Whether to return the answer's node and confidence at every level.
        skill_level: Whether to return the answer's ISCO-08 skill level.
    """

    level: int
    top: int = 1
    min_confidence: float | None = None
    all_levels: bool = False
    skill_level: bool = False

    def __post_init__(self) -> None:
        if np.ndim(self.top) or self.top not in range(1, MAX_CANDIDATES + 1):
            raise MetierError(f"`top` must be a whole number from 1 to {MAX_CANDIDATES}, got {self.top!r}.")
        threshold: object = self.min_confidence
        if threshold is not None and not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
            raise MetierError(f"`min_confidence` must be a number from 0 to 1, got {threshold!r}.")
        for name, value in (("all_levels", self.all_levels), ("skill_level", self.skill_level)):
            if not isinstance(value, int | np.bool_):
                raise MetierError(f"`{name}` must be True or False, got {value!r}.")


class Predictions(NamedTuple):
    """The answers for a batch of jobs. A node is a row index of `Taxonomy.nodes`, or -1 for none.

    Attributes:
        status: `Status` values of shape (job_count,).
        nodes: Shape (job_count, top): the answer, then the alternatives.
        confidences: Shape (job_count, top).
        path: Shape (job_count, level + 1): the answer's ancestors. It has no columns without `all_levels`.
        path_confidences: The same shape as `path`.
    """

    status: np.ndarray
    nodes: np.ndarray
    confidences: np.ndarray
    path: np.ndarray
    path_confidences: np.ndarray

    def take(self, indices: np.ndarray) -> Predictions:
        """Return the predictions of the jobs at `indices`."""
        return Predictions(*(array[indices] for array in self))


def select_predictions(
    probabilities: HierarchyProbabilities,
    input_statuses: np.ndarray,
    overrides: np.ndarray,
    taxonomy: Taxonomy,
    options: CodingOptions,
) -> Predictions:
    """Return each job's answer, alternatives, path and status.

    Args:
        probabilities: The probabilities of one chunk of jobs.
        input_statuses: Shape (job_count,). A job with any status but `coded` keeps it, and gets no code.
        overrides: Shape (job_count,): the node that the user fixed for each job, or -1.
        taxonomy: The taxonomy of `probabilities`.
        options: The level, the number of candidates and the confidence threshold.
    """
    nodes, confidences = probabilities.get_top_k(options.level, int(options.top))
    confidences = confidences.round(CONFIDENCE_DECIMALS)
    # These are views, so assignments to them change `nodes` and `confidences`.
    answers, answer_confidences = nodes[:, 0], confidences[:, 0]
    threshold = REVIEW_THRESHOLD if options.min_confidence is None else options.min_confidence
    statuses = np.where(answer_confidences >= threshold, Status.coded, Status.review)

    if options.min_confidence is not None:
        for level in reversed(range(options.level)):
            groups, group_confidences = (array[:, 0] for array in probabilities.get_top_k(level, 1))
            group_confidences = group_confidences.round(CONFIDENCE_DECIMALS)
            is_reached = (statuses == Status.review) & (group_confidences >= threshold)
            statuses[is_reached] = np.where(groups == answers, Status.coded, Status.broader)[is_reached]
            answers[is_reached] = groups[is_reached]
            answer_confidences[is_reached] = group_confidences[is_reached]
        answers[statuses == Status.review] = -1

    is_rejected = input_statuses != Status.coded
    is_overridden = overrides >= 0
    statuses[is_rejected] = input_statuses[is_rejected]
    statuses[is_overridden] = Status.override
    nodes[is_rejected | is_overridden] = -1
    answers[is_overridden] = taxonomy.ancestors[options.level, overrides[is_overridden]]
    answer_confidences[is_overridden] = 1

    level_count = options.level + 1 if options.all_levels else 0
    path = np.where(answers >= 0, taxonomy.ancestors[:level_count, answers], -1).T
    path_confidences = np.ones(path.shape)
    for level in range(level_count):
        level_confidences = probabilities.get_node_confidences(level, path[:, level])
        path_confidences[~is_overridden, level] = level_confidences[~is_overridden]
        # A broader answer has no node at the levels below its own.
        path[probabilities.levels[level].node_indices[path[:, level]] < 0, level] = -1
    return Predictions(statuses, nodes, confidences, path, path_confidences.round(CONFIDENCE_DECIMALS))
