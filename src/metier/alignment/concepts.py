"""The nodes of a taxonomy that are aligned, and the arrays over two sets of them that all modules share."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from metier.taxonomy.relations import DUTY_RELATIONS
from metier.taxonomy.taxonomy import Taxonomy

# O*NET rates every occupation on the same skills, so only these relations distinguish occupations.
_MIN_NEIGHBOR_GROUP_SIZE = 8
_BLOCK_SIZE = 1024


@dataclass(frozen=True, eq=False)
class Concepts:
    """A taxonomy's occupations, or the groups of one level.

    Attributes:
        taxonomy: The taxonomy.
        rows: Each concept's index in `taxonomy.nodes`, of shape (concept_count,).
    """

    taxonomy: Taxonomy
    node_indices: np.ndarray

    @classmethod
    def load(cls, name: str | Path | Taxonomy, level: str | int | None = None) -> Concepts:
        """Return the groups at `level` of the taxonomy `name`, or its occupations if `level` is None."""
        taxonomy = Taxonomy.load(name, relations=DUTY_RELATIONS)
        leaf_depth = len(taxonomy.levels) - 1
        # The leaves of the built-in taxonomy are O*NET's, so its default is the level of SOC's own codes.
        depth = leaf_depth if level is None and taxonomy.name != "soc" else taxonomy.get_level_index(level)
        if depth == leaf_depth:
            return cls(taxonomy, taxonomy.occupations)
        return cls(taxonomy, np.unique(taxonomy.ancestors[depth, taxonomy.occupations]))

    def __len__(self) -> int:
        return len(self.node_indices)

    @cached_property
    def nodes(self) -> pl.DataFrame:
        """The concepts' rows of `taxonomy.nodes`."""
        return self.taxonomy.nodes[self.node_indices]

    @cached_property
    def code_indices(self) -> dict[str, int]:
        """The concept index of each code."""
        return {code: index for index, code in enumerate(self.nodes["code"].to_list())}

    @cached_property
    def subtree_matrix(self) -> sparse.csr_array:
        """Shape (node_count, node_count): each node's row has 1 for itself and for its descendants."""
        ancestors = self.taxonomy.ancestors[:-1]
        node_count = self.taxonomy.nodes.height
        node_indices = np.arange(node_count)
        ancestor_indices = np.concatenate([ancestors.ravel(), node_indices])
        descendant_indices = np.tile(node_indices, len(ancestors) + 1)
        counts = sparse.csr_array(
            (np.ones(len(ancestor_indices), np.float32), (ancestor_indices, descendant_indices)),
            (node_count, node_count),
        )
        return counts.sign()

    @cached_property
    def parent_indices(self) -> np.ndarray:
        """The node index of each concept's parent. A top-level concept is its own parent."""
        parent_depths = np.maximum(self.taxonomy.depths[self.node_indices] - 1, 0)
        return self.taxonomy.ancestors[parent_depths, self.node_indices]

    @cached_property
    def groups(self) -> np.ndarray:
        """Shape (level_count, concept_count): each concept's group at each level, numbered from 0."""
        ancestors = self.taxonomy.ancestors[:, self.node_indices]
        return np.array([np.unique(level, return_inverse=True)[1] for level in ancestors])

    @cached_property
    def neighbor_groups(self) -> np.ndarray:
        """The deepest row of `groups` with a mean group size of at least 8, or else a group per concept."""
        levels = [level for level in self.groups if (level.max() + 1) * _MIN_NEIGHBOR_GROUP_SIZE <= len(self)]
        return levels[-1] if levels else np.arange(len(self))

    def get_indices(self, code_column: str) -> pl.Expr:
        """Return the expression for the concept index of each code in `code_column`, or null."""
        return pl.col(code_column).replace_strict(self.code_indices, default=None, return_dtype=pl.Int64)


class SimilarityMatrix(NamedTuple):
    """The result of comparing the concepts of two taxonomies.

    Attributes:
        scores: Logits of shape (source_count, target_count).
        source_vectors: Unit vectors of shape (source_count, dimension).
        target_vectors: Unit vectors of shape (target_count, dimension).
    """

    scores: np.ndarray
    source_vectors: np.ndarray
    target_vectors: np.ndarray


class LabelledPairs(NamedTuple):
    """Verdicts as concept indices.

    Attributes:
        accepted: Source and target indices, of shape (accepted_count, 2).
        relations: The relation of each accepted pair, if it has one.
        rejected: Source and target indices, of shape (rejected_count, 2).
        unmatched: The indices of the sources that have no match.
    """

    accepted: np.ndarray
    relations: list[str | None]
    rejected: np.ndarray
    unmatched: np.ndarray

    @property
    def resolved_sources(self) -> np.ndarray:
        """The sorted indices of the sources whose correct targets are known."""
        return np.union1d(self.accepted[:, 0], self.unmatched)

    @property
    def sources(self) -> np.ndarray:
        """The sorted indices of the sources that have any verdict."""
        return np.union1d(self.resolved_sources, self.rejected[:, 0])

    def build_accepted_mask(self, sources: np.ndarray, target_count: int) -> np.ndarray:
        """Return shape (len(sources), target_count): the accepted pairs of the sorted `sources`."""
        return _build_pair_mask(self.accepted, sources, target_count)

    def build_labelled_mask(self, sources: np.ndarray, target_count: int) -> np.ndarray:
        """Like `build_accepted_mask`, for the rejected pairs and all pairs of resolved sources."""
        is_resolved = np.isin(sources, self.resolved_sources)
        return _build_pair_mask(self.rejected, sources, target_count) | is_resolved[:, None]


def iter_blocks(size: int) -> Iterator[slice]:
    """Yield slices that cover `range(size)`, to bound the size of temporary arrays."""
    return (slice(start, start + _BLOCK_SIZE) for start in range(0, size, _BLOCK_SIZE))


def sum_by_group(groups: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    """Return shape (group_count, dimension): the sums of the rows of `values` by their index in `groups`."""
    row_count = len(groups)
    ones = np.ones(row_count, np.float32)
    return sparse.csr_array((ones, (groups, np.arange(row_count))), (group_count, row_count)) @ values


def _build_pair_mask(pairs: np.ndarray, sources: np.ndarray, target_count: int) -> np.ndarray:
    mask = np.zeros((len(sources), target_count), bool)
    pairs = pairs[np.isin(pairs[:, 0], sources)]
    mask[np.searchsorted(sources, pairs[:, 0]), pairs[:, 1]] = True
    return mask
