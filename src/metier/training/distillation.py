"""Distillation of the matcher into a static model, with no labelled data."""

from dataclasses import replace
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from scipy import sparse
from torch.nn import functional

from metier.coding.coder import Coder
from metier.errors import MetierError
from metier.matching.matcher import Matcher
from metier.process_state import isolate_torch_generators
from metier.progress import Progress
from metier.scorers.model_file import Model
from metier.scorers.static import DESCRIPTION, TITLE, StaticModel, quantize_rows
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.features import (
    BIGRAM,
    DESCRIPTION_WORD,
    HEAD_PAIR,
    HEAD_WORD,
    NGRAM,
    WORD,
    Featurizer,
    unpack_keys,
)
from metier.training.distillation_data import (
    DistillationDataset,
    FeaturizedLabels,
    build_distillation_dataset,
)
from metier.training.vocabulary import fit_ngram_vectors

_DIMENSION = 96
_BATCH_SIZE = 1024
_LOGIT_SCALE = 16.0
_INITIAL_STD = 0.03
# Words must also be predictive without the pairs that they were seen in.
_PAIR_DROPOUT = 0.3
_DESCRIPTION_WEIGHT = 0.5
_UNTITLED_DESCRIPTION_WEIGHT = 1.1
_OVERLAP_WEIGHT = 0.4
# The feature types that include a projection of their word's pretrained vector.
_PROJECTED_KINDS = (WORD, HEAD_WORD, DESCRIPTION_WORD)


class _Phase(NamedTuple):
    """The training of one field: Adam on the shared weights, and Adagrad on the embedding table."""

    stage: str
    field: int
    epochs: int
    shared_learning_rate: float
    table_learning_rate: float


_TITLE_PHASE = _Phase("Learning titles", TITLE, epochs=3, shared_learning_rate=0.01, table_learning_rate=0.01)
_DESCRIPTION_PHASE = _Phase(
    "Learning descriptions", DESCRIPTION, epochs=1, shared_learning_rate=0.001, table_learning_rate=0.12
)


def distill_matcher(
    taxonomy: Taxonomy,
    encoder: str | None,
    seed: int,
    progress: Progress,
    examples: pl.DataFrame | None = None,
) -> Coder:
    """Return a coder with a static model that is trained to reproduce the matcher of `taxonomy`.

    Args:
        taxonomy: The taxonomy, with at least two occupations.
        encoder: The matcher's sentence encoder; by default chosen by language.
        seed: Seed of the synthetic data and the training.
        progress: Called with each stage's name and completed fraction.
        examples: Further titles to learn, as the columns `code`, `text` and `weight`. The matcher does not
            read them, and the model does not store them.
    """
    if len(taxonomy.occupations) < 2:
        raise MetierError(
            f"Training needs at least 2 occupations, and {taxonomy.name} has only one occupation."
        )
    matcher = Matcher.load(taxonomy, encoder)
    dataset = build_distillation_dataset(taxonomy, matcher, examples, seed, progress)
    student = _train_student(dataset, seed, progress)
    # On the matcher's logit scale, the student can use the matcher's calibration.
    temperature = matcher.calibration.temperature
    student = replace(student, occupations=student.occupations * temperature, bias=student.bias * temperature)
    card = {
        "method": "Distilled from the matcher, with no labelled data",
        "confidence": "Approximate unless calibration.labelled_rows is above 0",
        "encoder": matcher.encoder.name,
        "settings": {
            "dimension": _DIMENSION,
            "epochs": _TITLE_PHASE.epochs,
            "pair_dropout": _PAIR_DROPOUT,
            "seed": seed,
        },
        "metier": version("metier"),
    }
    # Coding does not use the relations, which can be many times the size of the model.
    taxonomy = replace(taxonomy, relations=taxonomy.relations.clear())
    return Coder(Model(taxonomy, matcher.calibration, "static", *student.pack(), card), student)


class _BatchOutput(NamedTuple):
    """A batch's text vectors, and the indices and differentiable copies of the table rows that it used."""

    vectors: torch.Tensor
    row_indices: torch.Tensor
    table_rows: torch.Tensor


class _StudentNetwork(torch.nn.Module):
    """A feature's vector is its table row plus, for a word, a learned projection of its pretrained vector.

    The projection is shared, so training on some words transfers to similar ones.
    """

    def __init__(self, featurizer: Featurizer, word_vectors: np.ndarray) -> None:
        super().__init__()
        self.kinds, self.word_ids, _ = unpack_keys(featurizer.keys)
        self._word_vectors = word_vectors
        self._table = torch.zeros(len(featurizer.keys), _DIMENSION)
        self._squared_gradients = torch.zeros(len(featurizer.keys))
        projections = torch.randn(len(_PROJECTED_KINDS), word_vectors.shape[1], _DIMENSION)
        self.projections = torch.nn.Parameter(projections * _INITIAL_STD)
        self.origins = torch.nn.Parameter(torch.randn(len((TITLE, DESCRIPTION)), _DIMENSION) * _INITIAL_STD)

    def forward(self, features: sparse.csr_array, field: int) -> _BatchOutput:
        used_features, local_indices = np.unique(features.indices, return_inverse=True)
        row_indices = torch.from_numpy(used_features).long()
        table_rows = self._table[row_indices].requires_grad_()
        sums = self.origins[field] + functional.embedding_bag(
            torch.from_numpy(local_indices),
            table_rows,
            torch.from_numpy(features.indptr[:-1]).long(),
            mode="sum",
            per_sample_weights=torch.from_numpy(features.data),
        )
        entry_kinds = self.kinds[features.indices]
        for kind, projection in zip(_PROJECTED_KINDS, self.projections, strict=True):
            if (is_kind := entry_kinds == kind).any():
                indptr = np.concatenate([[0], is_kind.cumsum()])[features.indptr]
                entries = (features.data[is_kind], self.word_ids[features.indices[is_kind]], indptr)
                words = sparse.csr_array(entries, (features.shape[0], len(self._word_vectors)))
                sums = sums + torch.from_numpy(words @ self._word_vectors) @ projection
        return _BatchOutput(functional.normalize(sums), row_indices, table_rows)

    @torch.no_grad()
    def update_table(self, output: _BatchOutput, learning_rate: float) -> None:
        """Apply row-wise Adagrad. Unlike `apply_adagrad`, it steps once per batch, not once per text."""
        gradients = output.table_rows.grad
        assert gradients is not None
        squared_gradients = self._squared_gradients[output.row_indices] + gradients.square().mean(dim=1)
        self._squared_gradients[output.row_indices] = squared_gradients
        step_sizes = learning_rate / (squared_gradients.sqrt() + 1e-5)
        self._table[output.row_indices] = output.table_rows - gradients * step_sizes[:, None]

    @torch.no_grad()
    def compute_feature_vectors(self) -> np.ndarray:
        """Return the vector of every feature, of shape (feature_count, dimension)."""
        vectors = self._table.numpy().copy()
        for kind, projection in zip(_PROJECTED_KINDS, self.projections, strict=True):
            is_kind = self.kinds == kind
            vectors[is_kind] += self._word_vectors[self.word_ids[is_kind]] @ projection.detach().numpy()
        return vectors


@isolate_torch_generators()
def _train_student(dataset: DistillationDataset, seed: int, progress: Progress) -> StaticModel:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = _StudentNetwork(dataset.featurizer, dataset.word_vectors)
    head = torch.nn.Linear(_DIMENSION, dataset.titles.targets.shape[1])
    is_pair = np.isin(network.kinds, (HEAD_PAIR, BIGRAM))

    def run_phase(phase: _Phase, examples: FeaturizedLabels) -> None:
        optimizer = torch.optim.Adam([*network.parameters(), *head.parameters()])
        order = np.concatenate([rng.permutation(examples.features.shape[0]) for _ in range(phase.epochs)])
        for start in range(0, len(order), _BATCH_SIZE):
            rows = order[start : start + _BATCH_SIZE]
            remaining_fraction = 1 - start / len(order)
            features = examples.features[rows]
            features.data[is_pair[features.indices] & (rng.random(features.nnz) < _PAIR_DROPOUT)] = 0
            output = network(features, phase.field)
            targets = torch.from_numpy(examples.targets[rows].toarray())
            targets += (1 - targets.sum(dim=1, keepdim=True)) / targets.shape[1]
            optimizer.zero_grad()
            functional.cross_entropy(head(_LOGIT_SCALE * output.vectors), targets, reduction="sum").backward()
            optimizer.param_groups[0]["lr"] = phase.shared_learning_rate * remaining_fraction
            optimizer.step()
            # The table's rate is constant for the first half, and then decays linearly.
            network.update_table(output, phase.table_learning_rate * min(1, 2 * remaining_fraction))
            progress(phase.stage, 1 - remaining_fraction)

    run_phase(_TITLE_PHASE, dataset.titles)
    # With the head frozen, descriptions are embedded in the space that the titles defined.
    head.requires_grad_(False)
    run_phase(_DESCRIPTION_PHASE, dataset.descriptions)

    vectors = network.compute_feature_vectors()
    is_word = network.kinds == WORD
    vectors[network.kinds == NGRAM] = fit_ngram_vectors(
        dataset.featurizer.vocabulary, network.word_ids[is_word], vectors[is_word]
    )
    return StaticModel(
        dataset.featurizer,
        *quantize_rows(vectors),
        origins=network.origins.detach().numpy(),
        occupations=_LOGIT_SCALE * head.weight.numpy(),
        bias=head.bias.numpy(),
        description_weight=_DESCRIPTION_WEIGHT,
        untitled_description_weight=_UNTITLED_DESCRIPTION_WEIGHT,
        overlap=_OVERLAP_WEIGHT,
    )
