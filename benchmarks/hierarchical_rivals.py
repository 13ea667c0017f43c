"""HQC, HiAGM and HPT, run by Metier's training loop. docs/benchmarks.md lists what each omits."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from metier.coding.embeddings import build_ancestor_matrix
from metier.training.code_tree import assign_frequent_titles
from metier.training.losses import INITIAL_PRIOR_FRACTION, Objective
from metier.training.transformer_encoder import TransformerEncoder

MASKED_LOGIT = -1e4
HQC_CONTRAST_WEIGHT = 0.1
HQC_CONTRAST_SCALE = 10
# The authors' 300 would give 500 million weights for a tree of 1,100 nodes.
HIAGM_NODE_DIMENSION = 16
# The rest are the authors' values.
HIAGM_PROJECTION_DROPOUT = 0.5
HIAGM_MESSAGE_DROPOUT = 0.05
HIAGM_RECURSIVE_PENALTY = 1e-6


class NodeObjective(Objective):
    """One logit per node of the tree, under a binary cross-entropy. Rows are weighted as in Metier's loss."""

    def __init__(self, dataset, *arguments):
        super().__init__(dataset, *arguments)
        ancestors = build_ancestor_matrix(dataset.taxonomy.parents).astype(np.float32)
        self.paths = ancestors + sparse.eye_array(ancestors.shape[0], dtype=np.float32)
        self.levels = [matrix.level for matrix in dataset.label_matrices]
        self.node_counts = dataset.prior_counts @ self.paths[dataset.taxonomy.occupations]
        # Each level starts from the same fraction of the log prior as Metier's head.
        prior = self.node_counts**INITIAL_PRIOR_FRACTION
        for level in self.levels:
            prior[level.nodes] /= prior[level.nodes].sum()
        self.bias = torch.nn.Parameter(torch.from_numpy(prior).float().logit(1e-6))

    def compute_probabilities(self, vectors, rows):
        """For scoring only: a softmax over each level's own logits."""
        logits = self.compute_logits(vectors)
        return [logits[:, self._to_index_tensor(level.nodes)].softmax(dim=1).T for level in self.levels]

    def compute_node_embeddings(self):
        return self.compute_node_vectors().detach().cpu().numpy()

    def compute_row_losses(self, logits, targets):
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(dim=1)

    def compute_penalty(self, vectors, targets):
        return 0

    def forward(self, vectors, rows, rng):
        targets = self._to_float_tensor(self.paths[self.dataset.node_indices[rows]].toarray())
        row_losses = self.compute_row_losses(self.compute_logits(vectors), targets)
        row_weights = self._to_float_tensor(self.dataset.weights[rows])
        return (row_weights * row_losses).mean() + self.compute_penalty(vectors, targets)


class Hqc(NodeObjective):
    """A node inherits its ancestors' weights, and job pairs are contrasted by shared ancestors."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.register_buffer("path_matrix", torch.from_numpy(self.paths.toarray()))

    def compute_node_vectors(self):
        return self.path_matrix @ self.weights

    def compute_logits(self, vectors):
        return self.logit_scale * vectors @ self.compute_node_vectors().T + self.bias

    def compute_penalty(self, vectors, targets):
        identity = torch.eye(len(vectors), device=vectors.device)
        pair_weights = functional.normalize(targets @ targets.T * (1 - identity), p=1)
        pair_logits = HQC_CONTRAST_SCALE * vectors @ vectors.T + MASKED_LOGIT * identity
        return HQC_CONTRAST_WEIGHT * functional.cross_entropy(pair_logits, pair_weights)


class Hiagm(NodeObjective):
    """HiAGM-TP: the text is projected to a vector per node, and propagated by a gated graph convolution."""

    def __init__(self, dataset, *arguments):
        super().__init__(dataset, *arguments)
        node_count, dimension = self.weights.shape
        children = np.flatnonzero(dataset.taxonomy.parents >= 0)
        parents = dataset.taxonomy.parents[children]
        self.register_buffer("child_nodes", self._to_index_tensor(children))
        self.register_buffer("parent_nodes", self._to_index_tensor(parents))
        self.projection = torch.nn.Linear(dimension, node_count * HIAGM_NODE_DIMENSION)
        self.classifier = torch.nn.Linear(node_count * HIAGM_NODE_DIMENSION, node_count, bias=False)
        # A bottom-up edge starts at 1, and a top-down edge at P(child | parent).
        child_fractions = self._to_float_tensor(self.node_counts[children] / self.node_counts[parents])
        self.edge_weights = torch.nn.Parameter(torch.stack([torch.ones(len(children)), child_fractions]))
        self.edge_biases = torch.nn.Parameter(torch.zeros(2, node_count, HIAGM_NODE_DIMENSION))
        self.gates = torch.nn.Linear(HIAGM_NODE_DIMENSION, 3)

    def get_parameter_groups(self, head_learning_rate):
        return [{"params": list(self.parameters()), "lr": head_learning_rate}]

    def compute_node_vectors(self):
        return self.classifier.weight

    def compute_logits(self, vectors):
        features = self.projection(vectors * vectors.shape[1] ** 0.5)  # The input has unit variance.
        features = functional.dropout(features, HIAGM_PROJECTION_DROPOUT, self.training)
        features = features.unflatten(1, (-1, HIAGM_NODE_DIMENSION))
        directions = ((self.child_nodes, self.parent_nodes), (self.parent_nodes, self.child_nodes))
        messages = [features]
        for (sources, targets), weights, biases in zip(
            directions, self.edge_weights, self.edge_biases, strict=True
        ):
            incoming = weights[:, None] * features.index_select(1, sources)
            messages.append(biases.expand_as(features).index_add(1, targets, incoming))
        gated = torch.stack(messages, dim=-1) * self.gates(features).sigmoid()[:, :, None]
        propagated = functional.dropout(gated, HIAGM_MESSAGE_DROPOUT, self.training).sum(dim=-1).relu()
        return self.classifier(propagated.flatten(1)) + self.bias

    def compute_penalty(self, vectors, targets):
        """Recursive regularisation, times the node count, since a row loss is a sum over nodes."""
        weights = self.classifier.weight
        differences = weights.index_select(0, self.parent_nodes) - weights.index_select(0, self.child_nodes)
        return HIAGM_RECURSIVE_PENALTY * len(weights) * differences.square().sum() / 2


class PromptEncoder(TransformerEncoder):
    """HPT's model, which returns logits of shape (job_count, node_count) without the bias.

    A template token and a prediction token per level follow the text. A template token attends to its
    level's label vectors, and the prediction token's output is scored against them.
    """

    def __init__(self, pretrained, dataset, settings, device):
        super().__init__(pretrained, dataset, settings, device)
        table = self.network.get_input_embeddings().weight.detach()
        tokenizer, level_count = pretrained.tokenizer, len(dataset.label_matrices)
        mask_id = tokenizer.token_to_id("[MASK]") or tokenizer.token_to_id("<mask>")
        self.prediction_token = torch.nn.Parameter(table[mask_id].clone())
        initial_std = self.network.config.initializer_range
        self.templates = torch.nn.Parameter(initial_std * torch.randn(level_count, self.dimension))
        self.label_vectors = torch.nn.Parameter(embed_label_names(dataset, tokenizer, table))
        self.graph_projection = torch.nn.Linear(self.dimension, self.dimension, bias=False)
        self.graph_attention = torch.nn.Linear(self.dimension, 2, bias=False)
        is_in_level = np.arange(level_count)[:, None] == dataset.taxonomy.depths
        self.register_buffer("is_in_level", torch.from_numpy(is_in_level))

    def get_parameter_groups(self):
        parameters = [value for name, value in self.named_parameters() if not name.startswith("network.")]
        return [
            *super().get_parameter_groups(),
            {"params": parameters, "lr": self.schedule.head_learning_rate},
        ]

    def build_prompt(self):
        """Return shape (2 * level_count, dimension). The templates pass through one graph attention layer."""
        labels, templates = self.graph_projection(self.label_vectors), self.graph_projection(self.templates)
        scores = self.graph_attention(templates)[:, :1] + self.graph_attention(labels)[:, 1]
        attention = functional.leaky_relu(scores).masked_fill(~self.is_in_level, MASKED_LOGIT).softmax(dim=1)
        templates = self.templates + attention @ labels
        return torch.stack([templates, self.prediction_token.expand_as(templates)], dim=1).flatten(0, 1)

    def encode_jobs(self, jobs):
        token_ids, mask = self.tokenize_jobs(jobs)
        prompt = self.build_prompt()
        padding = (0, len(prompt))
        inputs = self.network.get_input_embeddings()(functional.pad(token_ids, padding))
        positions = mask.sum(dim=1, keepdim=True) + torch.arange(len(prompt), device=self.device)
        mask = functional.pad(mask, padding).scatter(1, positions, 1)
        positions = positions[..., None].expand(-1, -1, self.dimension)
        inputs = inputs.scatter(1, positions, prompt.expand(len(jobs), -1, -1))
        with self.create_autocast():
            outputs = self.network(inputs_embeds=inputs, attention_mask=mask)[0]
        predictions = functional.normalize(outputs.gather(1, positions[:, 1::2]).float(), dim=-1)
        return self.logit_scale * (predictions @ self.label_vectors.T * self.is_in_level).sum(dim=1)


def embed_label_names(dataset, tokenizer, token_embeddings):
    """Return the mean token embedding of each leaf's most frequent title. A group averages its leaves."""
    taxonomy, rows = dataset.taxonomy, dataset.training_rows
    codes = taxonomy.nodes["code"].gather(dataset.node_indices[rows]).to_list()
    named = assign_frequent_titles(taxonomy, codes, dataset.jobs.take(rows.tolist()).titles)
    encodings = tokenizer.encode_batch(named.nodes["title"].gather(taxonomy.occupations).to_list())
    leaf_vectors = torch.stack([token_embeddings[encoding.ids].mean(dim=0) for encoding in encodings])
    vectors = torch.zeros(taxonomy.nodes.height, token_embeddings.shape[1])
    for matrix in dataset.label_matrices:
        members = functional.normalize(torch.from_numpy(matrix.level.members.toarray()), p=1)
        vectors[matrix.level.nodes] = members @ leaf_vectors
    return vectors


class Hpt(NodeObjective):
    """The zero-bounded multi-label cross-entropy of each level, over `PromptEncoder`'s logits."""

    def compute_logits(self, logits):
        return logits + self.bias

    def compute_node_embeddings(self):
        return None  # The label vectors belong to the encoder.

    def compute_row_losses(self, logits, targets):
        losses = 0
        for level in self.levels:
            nodes = self._to_index_tensor(level.nodes)
            scores, is_positive = logits.index_select(1, nodes), targets.index_select(1, nodes) > 0
            negative_terms = scores.masked_fill(is_positive, MASKED_LOGIT)
            positive_terms = (-scores).masked_fill(~is_positive, MASKED_LOGIT)
            for terms in (negative_terms, positive_terms):
                losses = losses + functional.pad(terms, (0, 1)).logsumexp(dim=1)
        return losses / len(self.levels)


class System(NamedTuple):
    """The classes of an encoder and of its objective."""

    encoder_type: type = TransformerEncoder
    objective_type: type = Objective


RIVALS = {
    "hqc": System(objective_type=Hqc),
    "hiagm": System(objective_type=Hiagm),
    "hpt": System(PromptEncoder, Hpt),
}
