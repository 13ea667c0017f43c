"""Probabilities of the nodes at every level, computed from the scores of the occupations.

Arrays here have a column for each job, so that summing a group's members runs over contiguous rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.metrics.calibration import Calibration
from metier.scorers.base import Scores
from metier.taxonomy.taxonomy import Taxonomy

# A job below both of these, for its best occupation and its best top-level group, has no match.
_MIN_OCCUPATION_PROBABILITY = 0.03
_MIN_GROUP_PROBABILITY = 0.18
_MIN_ODDS = 1e-30
# `get_top_k` searches the maxima of blocks of this many nodes, and then one block.
_BLOCK_NODE_COUNT = 16


class Level(NamedTuple):
    """The nodes that can be the answer at one level.

    Attributes:
        nodes: Their row indices in `Taxonomy.nodes`, ascending.
        members: Indicator matrix of shape (len(nodes), occupation_count).
        node_indices: For each taxonomy node, its index in `nodes`, or -1.
        padded_members: `members` with empty rows up to a multiple of `_BLOCK_NODE_COUNT`.
    """

    nodes: np.ndarray
    members: sparse.csr_array
    node_indices: np.ndarray
    padded_members: sparse.csr_array


def build_levels(taxonomy: Taxonomy) -> list[Level]:
    """Return a `Level` for each level of `taxonomy`, from the top."""
    levels = []
    occupations = np.arange(len(taxonomy.occupations))
    for ancestors in taxonomy.ancestors[:, taxonomy.occupations]:
        nodes, group_indices = np.unique(ancestors, return_inverse=True)
        members = sparse.csr_array((np.ones(len(occupations), np.float32), (group_indices, occupations)))
        node_indices = np.full(taxonomy.nodes.height, -1)
        node_indices[nodes] = np.arange(len(nodes))
        padded_members = members.copy()
        padded_members.resize((len(nodes) + -len(nodes) % _BLOCK_NODE_COUNT, len(occupations)))
        levels.append(Level(nodes, members, node_indices, padded_members))
    return levels


@dataclass(frozen=True)
class HierarchyProbabilities:
    """The probabilities of a chunk of jobs: P(occupation | job) = odds[occupation, job] * scale[job].

    A node's confidence is the sum over its occupations, times its level's ceiling.

    Attributes:
        levels: The taxonomy's levels.
        ceilings: The maximum confidence at each level.
        odds: Unnormalised probabilities, float32 of shape (occupation_count, job_count).
        scale: Shape (job_count,): the input quality divided by the sum of the odds.
        max_odds: Shape (job_count,): the maximum of each column of `odds`.
    """

    levels: list[Level]
    ceilings: tuple[float, ...]
    odds: np.ndarray
    scale: np.ndarray
    max_odds: np.ndarray

    @classmethod
    def from_scores(
        cls, scores: Scores, calibration: Calibration, levels: list[Level]
    ) -> HierarchyProbabilities:
        """Apply a softmax at the calibration's temperature. This may overwrite `scores.logits`."""
        odds = np.ascontiguousarray(scores.logits.T, np.float32)
        odds -= odds.max(axis=0)
        odds *= np.float32(1 / calibration.temperature)
        np.exp(odds, out=odds)
        # `odds.sum` would add a single column in another order than a column of a wider array.
        totals = sum(levels[0].members @ odds)
        max_odds = np.ones(odds.shape[1], np.float32)
        return cls(levels, calibration.ceilings, odds, scores.input_quality / totals, max_odds)

    def to_scores(self, temperature: float) -> Scores:
        """Return scores from which `from_scores` gives these probabilities at `temperature`."""
        logits = np.log(np.maximum(self.odds, _MIN_ODDS)) * np.float32(temperature)
        return Scores(logits.T, self.scale * sum(self.levels[0].members @ self.odds))

    def take(self, jobs: np.ndarray) -> HierarchyProbabilities:
        """Return a copy with the columns at the indices `jobs`."""
        odds = self.odds.take(jobs, axis=1, mode="clip")  # This mode skips the bounds check.
        return replace(self, odds=odds, scale=self.scale[jobs], max_odds=self.max_odds[jobs])

    def get_level(self, level: int) -> np.ndarray:
        """Return the confidence of every node of `level`, of shape (node_count, job_count)."""
        return (self.levels[level].members @ self.odds) * (self.scale * self.ceilings[level])

    def get_top_k(self, level: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each job's `count` most probable nodes of `level`, and their confidences.

        This selects along columns. `numeric.top_k` selects along rows, and would need a transposed copy.

        Returns:
            Two arrays of shape (job_count, count). Ranks beyond the level's node count have the node -1.
        """
        level_nodes = self.levels[level].nodes
        jobs = np.arange(len(self.scale))
        node_odds = self.levels[level].padded_members @ self.odds
        blocks = node_odds.reshape(len(node_odds) // _BLOCK_NODE_COUNT, _BLOCK_NODE_COUNT, len(jobs))
        block_maxima = blocks.max(axis=1)
        nodes = np.full((len(jobs), count), -1)
        top_odds = np.zeros((len(jobs), count))
        for rank in range(min(count, len(level_nodes))):
            # Ties go to the lower index, so a padding row is never selected.
            best_blocks = block_maxima.argmax(axis=0)
            block_odds = blocks[best_blocks, :, jobs]
            offsets = block_odds.argmax(axis=1)
            nodes[:, rank] = level_nodes[best_blocks * _BLOCK_NODE_COUNT + offsets]
            top_odds[:, rank] = block_odds[jobs, offsets]
            if rank + 1 < count:
                blocks[best_blocks, offsets, jobs] = block_odds[jobs, offsets] = -1
                block_maxima[best_blocks, jobs] = block_odds.max(axis=1)
        return nodes, top_odds * (self.scale * self.ceilings[level])[:, None]

    def get_node_confidences(self, level: int, nodes: np.ndarray) -> np.ndarray:
        """Return the confidence of one node of `level` for each job. `nodes` has shape (job_count,)."""
        node_odds = self.levels[level].members @ self.odds
        rows = self.levels[level].node_indices[nodes]
        return node_odds[rows, np.arange(len(nodes))] * (self.scale * self.ceilings[level])

    def is_low_confidence(self) -> np.ndarray:
        """Return a mask of the jobs whose best occupation and best top-level group are both improbable."""
        is_low = self.max_odds * self.scale < _MIN_OCCUPATION_PROBABILITY
        if is_low.any():
            group_odds = self.levels[0].members @ self.odds.compress(is_low, axis=1)
            is_low[is_low] = group_odds.max(axis=0) * self.scale[is_low] < _MIN_GROUP_PROBABILITY
        return is_low

    def add_odds(self, occupations: np.ndarray, jobs: np.ndarray, increments: np.ndarray) -> None:
        """Add non-negative `increments` to the odds of distinct (occupation, job) pairs, in place."""
        flat_indices = occupations * len(self.scale) + jobs
        odds = (self.odds.take(flat_indices) + increments).astype(np.float32)
        self.odds.put(flat_indices, odds)
        np.maximum.at(self.max_odds, jobs, odds)

    def boost_occupations(self, job: int, occupations: np.ndarray, fraction: float) -> None:
        """Move `fraction` of a job's probability to `occupations`, and set its input quality to 1."""
        probabilities = self.odds[:, job].astype(np.float64) + _MIN_ODDS
        probabilities *= (1 - fraction) / probabilities.sum()
        probabilities[occupations] += fraction * probabilities[occupations] / probabilities[occupations].sum()
        self.odds[:, job] = probabilities
        self.max_odds[job] = probabilities.max()
        self.scale[job] = 1
