"""The classifier head, the node embeddings, and the six losses over them."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from metier.coding.embeddings import build_ancestor_matrix, compute_mean_embeddings
from metier.devices import copy_to_device
from metier.training.config import TrainingConfig
from metier.training.training_set import PRIOR_PSEUDOCOUNT, TrainingSet
from metier.training.triplets import TripletSets, sample_columns

# The bias starts at this fraction of the log prior. The full log prior would suppress rare occupations.
INITIAL_PRIOR_FRACTION = 0.5
_INITIAL_WEIGHT_NORM = 0.5
_TEXT_INIT_NOISE = 1e-3
_HEAD_WEIGHT_DECAY = 0.5
_NODE_LEARNING_RATE = 0.02
_MAX_TRIPLETS_PER_JOB = 2
_LOG_EPSILON = 1e-30


def compute_margin_loss(
    anchors: torch.Tensor, positives: torch.Tensor, negatives: torch.Tensor, margin: float
) -> torch.Tensor:
    """Return the mean of max(0, margin - cos(anchor, positive) + cos(anchor, negative)) over unit vectors."""
    cosine_gaps = (anchors * (positives - negatives)).sum(dim=-1)
    return (margin - cosine_gaps).relu().sum() / max(len(anchors), 1)


class Objective(torch.nn.Module):
    """The loss of "Hierarchical Job Classification with Similarity Graph Integration".

    One softmax runs over the occupations, and a group's probability is the sum of its members'. So levels
    are always consistent, and a label may be at any level or hold several codes.

    Args:
        dataset: The training set.
        triplet_sets: The triplets of the margin losses.
        text_vectors: Shape (node_count, text_dimension); initial embeddings if `node_start` is "text".
        config: The loss weights and related settings.
        dimension: Length of the encoder's vectors.
        logit_scale: Factor of the classifier weights.
    """

    taxonomy_bias: torch.Tensor

    def __init__(
        self,
        dataset: TrainingSet,
        triplet_sets: TripletSets,
        text_vectors: np.ndarray,
        config: TrainingConfig,
        dimension: int,
        logit_scale: float,
    ) -> None:
        super().__init__()
        self.dataset = dataset
        self.triplet_sets = triplet_sets
        self.config = config
        self.logit_scale = logit_scale

        taxonomy = dataset.taxonomy
        node_count = len(text_vectors)
        self._ancestors = build_ancestor_matrix(taxonomy.parents)
        self._is_occupation = np.isin(np.arange(node_count), taxonomy.occupations)
        # With `inherit`, an occupation's classifier weights are the sum over its path from the root.
        identity = sparse.eye_array(node_count, dtype=bool, format="csr")
        self._weight_rows = (identity + self._ancestors if config.inherit else identity)[taxonomy.occupations]
        levels = [matrix.level for matrix in dataset.label_matrices]
        self._parent_indices = [
            upper.node_indices[taxonomy.ancestors[depth, lower.nodes]]
            for depth, (upper, lower) in enumerate(pairwise(levels))
        ]

        embeddings = torch.randn(node_count, dimension)
        if config.node_start == "text":
            projection = torch.nn.init.orthogonal_(torch.empty(text_vectors.shape[1], dimension))
            embeddings = torch.from_numpy(text_vectors) @ projection + _TEXT_INIT_NOISE * embeddings
        self.embeddings = torch.nn.Parameter(functional.normalize(embeddings))
        self.weights = torch.nn.Parameter(
            torch.randn(node_count, dimension) * _INITIAL_WEIGHT_NORM / dimension**0.5
        )

        # Taxonomy titles and postings have different class distributions, so each gets its own bias.
        counts = [dataset.count_occupations(rows) for rows in (dataset.training_rows, dataset.taxonomy_rows)]
        posting_prior, taxonomy_prior = torch.from_numpy(np.log(np.array(counts) + PRIOR_PSEUDOCOUNT)).float()
        self.bias = torch.nn.Parameter(posting_prior * INITIAL_PRIOR_FRACTION)
        self.register_buffer("taxonomy_bias", taxonomy_prior)

    @torch.no_grad()
    def init_class_weights(self, directions: np.ndarray) -> None:
        """Set each occupation's weights to its normalised row of `directions`, unless that is zero."""
        is_set = directions.any(axis=1)
        nodes = self._to_index_tensor(self.dataset.taxonomy.occupations[is_set])
        self.weights[nodes] = functional.normalize(self._to_float_tensor(directions[is_set]))

    def get_parameter_groups(self, head_learning_rate: float) -> list[dict[str, Any]]:
        """Return AdamW's parameter groups, each with its peak `lr`."""
        return [
            {"params": [self.weights], "lr": head_learning_rate, "weight_decay": _HEAD_WEIGHT_DECAY},
            {"params": [self.bias], "lr": head_learning_rate},
            {"params": [self.embeddings], "lr": _NODE_LEARNING_RATE},
        ]

    def compute_class_weights(self) -> torch.Tensor:
        """Return the classifier weights, of shape (occupation_count, dimension), times `logit_scale`."""
        indices = self._to_index_tensor(self._weight_rows.indices)
        offsets = self._to_index_tensor(self._weight_rows.indptr[:-1])
        return self.logit_scale * functional.embedding_bag(indices, self.weights, offsets, mode="sum")

    def compute_probabilities(self, vectors: torch.Tensor, rows: np.ndarray) -> list[torch.Tensor]:
        """Return a tensor of shape (level_size, row_count) for each level, from the top.

        Args:
            vectors: The encoder's output, of shape (row_count, dimension).
            rows: Indices into the training set, which select the bias.
        """
        is_taxonomy_row = self._to_float_tensor(rows >= self.dataset.posting_count)[:, None]
        biases = torch.stack([self.bias, self.taxonomy_bias - self.bias], dim=1)
        inputs = torch.cat([vectors, torch.ones_like(is_taxonomy_row), is_taxonomy_row], dim=1)
        logits = torch.cat([self.compute_class_weights(), biases], dim=1) @ inputs.T
        probabilities = [logits.softmax(dim=0)]
        for parents in reversed(self._parent_indices):
            zeros = vectors.new_zeros(parents.max() + 1, len(rows))
            probabilities.insert(0, zeros.index_add(0, self._to_index_tensor(parents), probabilities[0]))
        return probabilities

    def compute_cross_entropy(
        self, probabilities: torch.Tensor, depth: int, rows: np.ndarray
    ) -> torch.Tensor:
        """Return each row's -log of the summed probability of the nodes that its label accepts.

        Args:
            probabilities: Those of level `depth`, of shape (level_size, row_count).
            depth: Index of the level.
            rows: Indices into the training set.
        """
        batch_rows, nodes = self.dataset.label_matrices[depth].accepts[self.dataset.labels[rows]].nonzero()
        accepted = probabilities.flatten().index_select(
            0, self._to_index_tensor(nodes * len(rows) + batch_rows)
        )
        totals = accepted.new_zeros(len(rows)).index_add(0, self._to_index_tensor(batch_rows), accepted)
        return -(totals + _LOG_EPSILON).log()

    def forward(self, vectors: torch.Tensor, rows: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        """Return the weighted sum of the losses. The levels above the last divide `parent_weight` equally."""
        config = self.config
        probabilities = self.compute_probabilities(vectors, rows)
        group_level_count = len(probabilities) - 1
        level_weights = [config.parent_weight / group_level_count for _ in range(group_level_count)]
        row_weights = self._to_float_tensor(self.dataset.weights[rows])
        loss = 0 * vectors.sum()  # Gives `vectors` a gradient even if no enabled loss uses them.
        for depth, level_weight in enumerate([*level_weights, config.leaf_weight]):
            if level_weight:
                cross_entropy = self.compute_cross_entropy(probabilities[depth], depth, rows)
                loss = loss + level_weight * (row_weights * cross_entropy).mean()

        weighted_triplets = self._sample_triplets(rows, rng)
        if not weighted_triplets:
            return loss
        loss_weights, triplets = zip(*weighted_triplets, strict=True)
        unit_vectors = functional.normalize(torch.cat([self.embeddings, vectors]))
        gathered = unit_vectors.index_select(0, self._to_index_tensor(np.concatenate(triplets).T.ravel()))
        sizes = list(map(len, triplets))
        roles = (role.split(sizes) for role in gathered.chunk(3))
        for weight, anchors, positives, negatives in zip(loss_weights, *roles, strict=True):
            loss = loss + weight * compute_margin_loss(anchors, positives, negatives, config.margin)
        return loss

    @torch.no_grad()
    def compute_node_embeddings(self) -> np.ndarray:
        """Return a unit vector per node: the trained one, or without margin losses its mean class weights."""
        if self.config.has_margin_loss:
            return functional.normalize(self.embeddings).cpu().numpy()
        return compute_mean_embeddings(self.dataset.taxonomy, self.compute_class_weights().cpu().numpy())

    def _sample_triplets(self, rows: np.ndarray, rng: np.random.Generator) -> list[tuple[float, np.ndarray]]:
        """Return the weight and the triplets of each enabled margin loss that has any."""
        config, sets = self.config, self.triplet_sets
        samplers = (
            (config.parent_child_weight, lambda: sets.parent_child.sample_triplets(config.n_sample, rng)),
            (config.similar_weight, lambda: sets.similar.sample_triplets(config.n_sample, rng)),
            (config.job_parent_weight, lambda: self._sample_job_triplets(rows, rng, is_leaf=False)),
            (config.job_leaf_weight, lambda: self._sample_job_triplets(rows, rng, is_leaf=True)),
        )
        return [(weight, triplets) for weight, sample in samplers if weight and len(triplets := sample())]

    def _sample_job_triplets(
        self, rows: np.ndarray, rng: np.random.Generator, *, is_leaf: bool
    ) -> np.ndarray:
        """Return triplets whose anchors are jobs. Job i of the batch has the index node_count + i."""
        triplet_count = min(self.config.n_sample, _MAX_TRIPLETS_PER_JOB * len(rows))
        jobs = np.resize(np.arange(len(rows)), triplet_count)
        positives = self.dataset.node_indices[rows][jobs]
        if not is_leaf:
            needs_ancestor = self._is_occupation[positives] & (np.diff(self._ancestors.indptr)[positives] > 0)
            positives[needs_ancestor] = sample_columns(self._ancestors, positives[needs_ancestor], rng)
        job_negatives = self.triplet_sets.job_negatives
        is_valid = (np.diff(job_negatives.indptr)[positives] > 0) & (
            self._is_occupation[positives] == is_leaf
        )
        negatives = sample_columns(job_negatives, positives[is_valid], rng)
        return np.column_stack([len(self.embeddings) + jobs[is_valid], positives[is_valid], negatives])

    def _to_index_tensor(self, indices: np.ndarray) -> torch.Tensor:
        return copy_to_device(indices, self.bias.device, torch.int64)

    def _to_float_tensor(self, values: np.ndarray) -> torch.Tensor:
        return copy_to_device(values, self.bias.device, self.bias.dtype)


class SoftLabelObjective(Objective):
    """An `Objective` whose cross-entropy target is a mixture of a teacher's probabilities and the label.

    Args:
        soft_labels: Shape (row_count, occupation_count). A row's sum is the teacher's weight in the mixture.
        arguments: Those of `Objective`.
    """

    def __init__(self, soft_labels: sparse.csr_array, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._soft_labels = [soft_labels @ matrix.level.members.T for matrix in self.dataset.label_matrices]

    def compute_cross_entropy(
        self, probabilities: torch.Tensor, depth: int, rows: np.ndarray
    ) -> torch.Tensor:
        targets = self._soft_labels[depth][rows].tocoo()
        batch_rows = self._to_index_tensor(targets.row)
        weights = self._to_float_tensor(targets.data)
        log_probabilities = (
            probabilities[self._to_index_tensor(targets.col), batch_rows] + _LOG_EPSILON
        ).log()
        label_losses = super().compute_cross_entropy(probabilities, depth, rows)
        return label_losses.index_add(
            0, batch_rows, -weights * (log_probabilities + label_losses[batch_rows])
        )
