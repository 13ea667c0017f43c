"""Mining of the margin losses' (anchor, positive, negative) triplets, and their ranking accuracy."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.coding.embeddings import build_ancestor_matrix
from metier.numeric.fixed_point import normalize_rows
from metier.taxonomy.taxonomy import Taxonomy
from metier.training.config import TrainingConfig

# One in this many similarity edges and negatives is held out, to measure ranking accuracy on.
_HOLDOUT_INTERVAL = 10
_BLOCK_SIZE = 256
_TIE_BREAK_NOISE = 1e-4


class Triplets(NamedTuple):
    """A set of triplets: each edge, combined with each negative of its anchor.

    Attributes:
        edges: Node indices of an anchor and its positive, of shape (edge_count, 2).
        negatives: Boolean matrix of shape (node_count, node_count), with one row per anchor.
    """

    edges: np.ndarray
    negatives: sparse.csr_array

    @classmethod
    def from_edges(cls, edges: np.ndarray, negatives: sparse.csr_array) -> Triplets:
        """Return the triplets of those `edges` whose anchor has a negative."""
        has_negative = np.diff(negatives.indptr) > 0
        return cls(edges[has_negative[edges[:, 0]]], negatives)

    def sample_triplets(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return node indices of shape (count, 3), or (0, 3) if there are no edges."""
        edges = self.edges[rng.integers(len(self.edges), size=count)] if len(self.edges) else self.edges
        return np.column_stack([edges, sample_columns(self.negatives, edges[:, 0], rng)])

    def compute_ranking_accuracy(self, embeddings: np.ndarray) -> float | None:
        """Return the fraction of triplets with cos(anchor, positive) > cos(anchor, negative), if any."""
        unit_vectors = normalize_rows(embeddings)
        correct_count = triplet_count = 0
        for start in range(0, len(self.edges), _BLOCK_SIZE):
            anchors, positives = self.edges[start : start + _BLOCK_SIZE].T
            cosines = unit_vectors[anchors] @ unit_vectors.T
            rows, negatives = self.negatives[anchors].nonzero()
            correct_count += int((cosines[rows, positives[rows]] > cosines[rows, negatives]).sum())
            triplet_count += len(rows)
        return correct_count / triplet_count if triplet_count else None


class TripletSets(NamedTuple):
    """The triplets of all four margin losses.

    Attributes:
        parent_child: A group, one of its children, and a child of another group.
        similar: A node, a neighbour in the similarity graph, and a node that is not one.
        job_negatives: Boolean matrix whose row for a node marks the negatives of a job under that node.
        holdout_parent_child: Like `parent_child`, with negatives that training does not use.
        holdout_similar: Like `similar`, with edges and negatives that training does not use.
    """

    parent_child: Triplets
    similar: Triplets
    job_negatives: sparse.csr_array
    holdout_parent_child: Triplets
    holdout_similar: Triplets

    def compute_ranking_accuracies(self, embeddings: np.ndarray) -> dict[str, dict[str, float | None]]:
        """Return the triplet ranking accuracies of the node `embeddings`, as the model card stores them."""
        splits = {
            "parent_child": (self.parent_child, self.holdout_parent_child),
            "similar": (self.similar, self.holdout_similar),
        }
        return {
            name: {
                "training": training.compute_ranking_accuracy(embeddings),
                "unseen": holdout.compute_ranking_accuracy(embeddings),
            }
            for name, (training, holdout) in splits.items()
        }


def sample_columns(matrix: sparse.csr_array, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the column of one random stored entry in each of `rows`, none of which may be empty."""
    return matrix.indices[rng.integers(matrix.indptr[rows], matrix.indptr[rows + 1])]


def mine_triplets(
    taxonomy: Taxonomy, edges: np.ndarray, text_vectors: np.ndarray, config: TrainingConfig
) -> TripletSets:
    """Select each anchor's negatives, and hold out a tenth of the edges and negatives.

    Args:
        taxonomy: The taxonomy.
        edges: The similarity graph, of shape (edge_count, 2).
        text_vectors: Unit vectors of shape (node_count, dimension), which rank hard negatives.
        config: Provides `negatives`, `n_neg_parents`, `n_neg_leaves` and `seed`.
    """
    rng = np.random.default_rng(config.seed)
    parents = taxonomy.parents
    nodes = np.arange(len(parents))
    is_occupation = np.isin(nodes, taxonomy.occupations)
    depths = np.diff(build_ancestor_matrix(parents).indptr)
    adjacency = sparse.csr_array((np.ones(len(edges), bool), edges.T), (len(nodes), len(nodes)))
    adjacency = adjacency + adjacency.T

    def mask_non_children(anchors: np.ndarray) -> np.ndarray:
        return (depths == depths[anchors, None] + 1) & (parents != anchors[:, None])

    def mask_same_level(anchors: np.ndarray) -> np.ndarray:
        is_same_level = np.where(is_occupation[anchors, None], is_occupation, depths == depths[anchors, None])
        return is_same_level & (nodes != anchors[:, None]) & (nodes != parents[anchors, None])

    def mask_non_neighbors(anchors: np.ndarray) -> np.ndarray:
        return mask_same_level(anchors) & ~adjacency[anchors].toarray()

    select = partial(
        _select_negatives, text_vectors=text_vectors, is_hard=config.negatives == "hard", rng=rng
    )
    tree_edges = np.column_stack([parents, nodes])[parents >= 0]
    child_negatives, child_holdout = select(
        np.unique(tree_edges[:, 0]), config.n_neg_leaves, mask_non_children
    )
    graph_negatives, graph_holdout = select(np.unique(edges[:, 0]), config.n_neg_leaves, mask_non_neighbors)
    leaf_negatives, _ = select(nodes[is_occupation], config.n_neg_leaves, mask_same_level)
    group_negatives, _ = select(nodes[~is_occupation], config.n_neg_parents, mask_same_level)

    # The cosine is symmetric, so an edge and its reverse are held out together.
    pairs, pair_indices = np.unique(edges.min(axis=1) * len(nodes) + edges.max(axis=1), return_inverse=True)
    is_holdout = (rng.permutation(len(pairs)) < len(pairs) // _HOLDOUT_INTERVAL)[pair_indices]
    return TripletSets(
        parent_child=Triplets.from_edges(tree_edges, child_negatives),
        similar=Triplets.from_edges(edges[~is_holdout], graph_negatives),
        job_negatives=leaf_negatives + group_negatives,
        holdout_parent_child=Triplets.from_edges(tree_edges, child_holdout),
        holdout_similar=Triplets.from_edges(edges[is_holdout], graph_holdout),
    )


def _select_negatives(
    anchors: np.ndarray,
    negative_count: int,
    mask_candidates: Callable[[np.ndarray], np.ndarray],
    *,
    text_vectors: np.ndarray,
    is_hard: bool,
    rng: np.random.Generator,
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return up to `negative_count` training negatives of each anchor, and equally hard held-out ones.

    This calls `argpartition` rather than `select_top_k`, since the selection is shuffled, not ranked.
    """
    node_count = len(text_vectors)
    k = min(negative_count + negative_count // (_HOLDOUT_INTERVAL - 1), node_count)
    blocks = [np.zeros((3, 0), np.int64)]
    for start in range(0, len(anchors), _BLOCK_SIZE):
        block = anchors[start : start + _BLOCK_SIZE]
        scores = _TIE_BREAK_NOISE * rng.random((len(block), node_count), np.float32)
        if is_hard:
            scores = scores + text_vectors[block] @ text_vectors.T
        scores = np.where(mask_candidates(block), scores, -np.inf)
        selected = rng.permuted(np.argpartition(-scores, k - 1, axis=1)[:, :k], axis=1)
        is_valid = np.isfinite(np.take_along_axis(scores, selected, axis=1))
        is_holdout = is_valid.cumsum(axis=1) % _HOLDOUT_INTERVAL == 0
        blocks.append(np.stack([block[is_valid.nonzero()[0]], selected[is_valid], is_holdout[is_valid]]))
    rows, columns, holdout_flags = np.concatenate(blocks, axis=1)

    def build_matrix(mask: np.ndarray) -> sparse.csr_array:
        entries = (np.ones(mask.sum(), bool), (rows[mask], columns[mask]))
        return sparse.csr_array(entries, (node_count, node_count))

    return build_matrix(holdout_flags == 0), build_matrix(holdout_flags == 1)
