"""The paired comparison of a coder with a baseline on the same labelled rows."""

from typing import NamedTuple

import numpy as np

from metier.coding.coder import Coder
from metier.coding.hierarchy import build_levels
from metier.coding.label_matrix import LabelMatrix
from metier.coding.predictions import CodingOptions
from metier.datasets import LabelledDataset
from metier.errors import MetierError
from metier.formatting import TextTable
from metier.metrics.intervals import Z_95, Estimate, compute_effective_size, estimate_proportion
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs

# A baseline must have this fraction of the evaluated level's codes. Unrelated taxonomies share a few.
_MIN_SHARED_CODE_FRACTION = 0.9
_MAX_EXCERPT_LENGTH = 200
_MAX_DISPLAYED_CHANGES = 10


class ChangedRow(NamedTuple):
    """A row with two different answers. `outcome` is "improved", "regressed" or "neutral"."""

    row: int
    text: str
    label: str | None
    baseline_answer: str | None
    answer: str | None
    outcome: str


class Comparison(NamedTuple):
    """A baseline's result on the evaluated rows. The field names are keys of an evaluation's JSON.

    Attributes:
        model: The baseline's name.
        accuracy: The baseline's accuracy.
        difference: The evaluated model's accuracy minus the baseline's, with a paired interval.
        improved: Number of rows that only the evaluated model codes correctly.
        regressed: Number of rows that only the baseline codes correctly.
        changes: Every row whose answers differ, in the table's order.
    """

    model: str
    accuracy: Estimate
    difference: Estimate
    improved: int
    regressed: int
    changes: list[ChangedRow]


def estimate_paired_difference(
    is_correct: np.ndarray, is_baseline_correct: np.ndarray, weights: np.ndarray, sample_size: float
) -> Estimate:
    """Return the difference of two weighted accuracies on the same rows, with Agresti and Min's interval.

    That is Wald's interval after adding half a row to each cell of the 2 x 2 table of outcomes.
    `sample_size` is the effective number of independent rows.
    """
    improved = np.average(is_correct & ~is_baseline_correct, weights=weights)
    regressed = np.average(~is_correct & is_baseline_correct, weights=weights)
    difference = float(improved - regressed)
    adjusted_size = sample_size + 2
    center = difference * sample_size / adjusted_size
    discordant_fraction = ((improved + regressed) * sample_size + 1) / adjusted_size
    half_width = Z_95 * ((discordant_fraction - center**2) / adjusted_size) ** 0.5
    low = np.clip(center - half_width, -1, difference)
    high = np.clip(center + half_width, difference, 1)
    return Estimate(difference, float(low), float(high))


def find_baseline_level(baseline: Taxonomy, taxonomy: Taxonomy, matrix: LabelMatrix) -> int:
    """Return the index of the level of `baseline` whose codes are most like those of `matrix.level`.

    Raises:
        MetierError: No level of `baseline` has nearly all of those codes.
    """
    codes = set(taxonomy.nodes["code"].gather(matrix.level.nodes))
    level_codes = [set(baseline.nodes["code"].gather(level.nodes)) for level in build_levels(baseline)]
    shared_counts = [len(codes & candidates) for candidates in level_codes]
    if max(shared_counts) < _MIN_SHARED_CODE_FRACTION * len(codes):
        raise MetierError(
            f"`baseline` codes to {baseline.name} {baseline.release}, and the evaluated model to "
            f"{taxonomy.name} {taxonomy.release}. They must have the same codes at the evaluated level, and "
            f"share {max(shared_counts):,} of {len(codes):,}."
        )
    return int(np.argmax(shared_counts))


def compare_with_baseline(
    baseline: Coder,
    baseline_level: int,
    dataset: LabelledDataset,
    *,
    taxonomy: Taxonomy,
    matrix: LabelMatrix,
    nodes: np.ndarray,
) -> Comparison:
    """Code `dataset` with `baseline`, and compare its answers with those of the evaluated model.

    Args:
        baseline: The coder to compare with.
        baseline_level: The result of `find_baseline_level`.
        dataset: The labelled rows.
        taxonomy: The evaluated model's taxonomy.
        matrix: The labels at the evaluated level.
        nodes: Shape (row_count,): the evaluated model's answers, or -1 for no code.
    """
    # The last element stands for the node -1.
    codes = np.array([*taxonomy.nodes["code"], None])
    baseline_codes = np.array([*baseline.taxonomy.nodes["code"], None])
    node_mapping = np.array([taxonomy.node_indices.get(code, -1) for code in baseline_codes])
    is_correct = matrix.is_correct(dataset.labels, nodes)
    is_baseline_correct = np.zeros(len(nodes), bool)
    changes = []
    for jobs, rows in dataset.iter_jobs():
        # A new `Jobs` omits the table's manual decisions, which would replace the baseline's answers.
        jobs = Jobs(jobs.titles, jobs.descriptions, jobs.contexts)
        answers = baseline.predict(jobs, CodingOptions(baseline_level)).nodes[:, 0]
        is_unknown_code = (answers >= 0) & (node_mapping[answers] < 0)
        is_accepted = matrix.is_correct(dataset.labels[rows], node_mapping[answers])
        is_baseline_correct[rows] = is_accepted & ~is_unknown_code
        for job in np.flatnonzero(baseline_codes[answers] != codes[nodes[rows]]).tolist():
            index = rows.start + job
            excerpt = jobs.descriptions[job][:_MAX_EXCERPT_LENGTH] if jobs.descriptions else ""
            change = ChangedRow(
                row=int(dataset.row_indices[index]) + dataset.source.table.first_row,
                text=jobs.titles[job] or excerpt,
                label="|".join(dataset.code_sets[dataset.labels[index]]) or None,
                baseline_answer=baseline_codes[answers[job]],
                answer=codes[nodes[index]],
                outcome=_get_outcome(is_correct[index], is_baseline_correct[index]),
            )
            changes.append(change)
    sample_size = compute_effective_size(dataset.weights)
    return Comparison(
        model=baseline.model.name,
        accuracy=estimate_proportion(is_baseline_correct, dataset.weights),
        difference=estimate_paired_difference(is_correct, is_baseline_correct, dataset.weights, sample_size),
        improved=int((is_correct & ~is_baseline_correct).sum()),
        regressed=int((~is_correct & is_baseline_correct).sum()),
        changes=changes,
    )


def _get_outcome(is_correct: bool, is_baseline_correct: bool) -> str:
    if is_correct == is_baseline_correct:
        return "neutral"
    return "improved" if is_correct else "regressed"


def describe_difference(difference: Estimate) -> str:
    """State a paired difference in accuracy, and whether its interval excludes 0."""
    if difference.low > 0:
        conclusion = "a gain"
    elif difference.high < 0:
        conclusion = "a loss"
    else:
        conclusion = "no significant difference"
    return f"{difference.value:+.3f} ({difference.low:+.3f} to {difference.high:+.3f}), {conclusion}"


def describe_comparison(comparison: Comparison) -> str:
    """State the baseline's accuracy, the paired difference and the numbers of changed rows."""
    return (
        f"Baseline {comparison.model}: accuracy {comparison.accuracy}. "
        f"Paired difference: {describe_difference(comparison.difference)}. "
        f"Changed answers: {len(comparison.changes):,}, of which {comparison.improved:,} improved and "
        f"{comparison.regressed:,} regressed."
    )


def build_change_table(comparison: Comparison) -> TextTable:
    """Tabulate the first changed rows of each outcome."""
    rows: list[tuple[str, ...]] = []
    for outcome in ("improved", "regressed", "neutral"):
        changes = [change for change in comparison.changes if change.outcome == outcome]
        for change in changes[:_MAX_DISPLAYED_CHANGES]:
            codes = (code or "no code" for code in (change.label, change.baseline_answer, change.answer))
            rows.append((outcome, " ".join(change.text.split()), *codes, str(change.row)))
    return TextTable(("Change", "Text", "Label", "Baseline", "Answer", "Row"), rows, text_column_count=5)
