"""The answers that each label accepts, at every level. A label is a set of acceptable codes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.coding.hierarchy import Level, build_levels
from metier.taxonomy.taxonomy import Taxonomy


class LabelMatrix(NamedTuple):
    """The labels at one level. A node is a row index of `Taxonomy.nodes`, or -1 for no code.

    Attributes:
        level: The level's nodes.
        accepts: Boolean matrix of shape (label_count, len(level.nodes)).
        first: Shape (label_count,): each label's first node, rolled up to the level.
        is_exact: Shape (label_count,): whether none of the label's codes is broader than the level.
    """

    level: Level
    accepts: sparse.csr_array
    first_nodes: np.ndarray
    is_exact: np.ndarray

    def get_accepted_mask(self, labels: np.ndarray) -> np.ndarray:
        """Return the dense rows of `accepts` for the label indices `labels`."""
        return self.accepts[labels].toarray()

    def is_correct(self, labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Return whether each label index in `labels` accepts the node at the same index of `answers`.

        An override may name a broader group, which is correct only if it is the label's first code.
        """
        columns = np.where(answers >= 0, self.level.node_indices[answers], -1)
        return np.where(columns >= 0, self.accepts[labels, columns], answers == self.first_nodes[labels])


def build_label_matrices(code_sets: list[list[str]], taxonomy: Taxonomy) -> list[LabelMatrix]:
    """Return a `LabelMatrix` for each level, from the top, with a row for each of `code_sets`.

    A deeper code is rolled up to the level, and a broader one accepts all its descendants.
    """
    label_count = len(code_sets)
    node_count = taxonomy.nodes.height
    sizes = np.array([len(codes) for codes in code_sets])
    starts = sizes.cumsum() - sizes
    labels = np.repeat(np.arange(label_count), sizes)
    nodes = np.array([taxonomy.node_indices[code] for codes in code_sets for code in codes], np.int32)
    matrices = []
    for ancestors, level in zip(taxonomy.ancestors, build_levels(taxonomy), strict=True):
        rolled_up = ancestors[nodes]
        paths = taxonomy.ancestors[:, level.nodes]
        is_covering = (level.node_indices[paths] < 0) | (paths == level.nodes)
        coverage = _build_mask(paths[is_covering], np.nonzero(is_covering)[1], (node_count, len(level.nodes)))
        accepts = _build_mask(labels, rolled_up, (label_count, node_count)) @ coverage
        first_nodes = np.where(sizes > 0, np.append(rolled_up, -1)[starts], -1)
        broader_counts = np.bincount(labels, level.node_indices[rolled_up] < 0, label_count)
        matrices.append(LabelMatrix(level, accepts, first_nodes, broader_counts == 0))
    return matrices


def _build_mask(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def count_labelled_levels(matrices: list[LabelMatrix]) -> int:
    """Return the number of levels, from the top, at which at least one label is exact. The minimum is 1."""
    return max(1, sum(bool((matrix.is_exact & (matrix.first_nodes >= 0)).any()) for matrix in matrices))


def select_evaluation_level(
    level: str | int | None, matrices: list[LabelMatrix], taxonomy: Taxonomy
) -> tuple[int, list[str]]:
    """Return the index of `level`, limited to the deepest labelled level, and a notice if it was limited."""
    requested = taxonomy.get_level_index(level)
    deepest = count_labelled_levels(matrices) - 1
    if requested <= deepest:
        return requested, []
    names = taxonomy.levels
    return deepest, [f'No label reaches the level "{names[requested]}", so the level is "{names[deepest]}".']
