"""The trainable form of the static encoder: an embedding bag with subword sharing."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from metier.matching.spelling import count_ngrams
from metier.numeric.embedding_bag import Csr, apply_adagrad, expand_bags, get_csr_arrays, sum_rows
from metier.numeric.fixed_point import normalize_rows
from metier.numeric.tfidf import compute_idf, count_documents
from metier.progress import Progress
from metier.scorers.static import CONTEXT, DESCRIPTION, TITLE, StaticModel, quantize_rows
from metier.text.features import (
    BIGRAM,
    CONTEXT_WORD,
    DESCRIPTION_WORD,
    HEAD_PAIR,
    HEAD_WORD,
    NGRAM,
    WORD,
    FeatureMatrix,
    Featurizer,
    unpack_keys,
)
from metier.text.stemming import STEM_LENGTH
from metier.text.title_parser import FOREIGN_TEXT_QUALITY
from metier.training.config import NO_VECTORS, TrainingConfig
from metier.training.features import featurize_dataset, select_classifier_features
from metier.training.loop import Schedule, TrainableEncoder
from metier.training.losses import Objective
from metier.training.pretrained import is_english_dataset, list_job_words, load_pretrained_vectors
from metier.training.training_set import TrainingSet
from metier.training.vocabulary import fit_ngram_vectors


class _FieldSettings(NamedTuple):
    subword_dropout: float
    field_dropout: float
    initial_norm: float  # The RMS norm of a text's vector after centroid initialisation.


_FIELD_SETTINGS = {
    TITLE: _FieldSettings(subword_dropout=0.5, field_dropout=0.15, initial_norm=1.0),
    DESCRIPTION: _FieldSettings(subword_dropout=0.75, field_dropout=0.1, initial_norm=0.7),
    CONTEXT: _FieldSettings(subword_dropout=0.2, field_dropout=0.3, initial_norm=0.3),
}
_FIELD_COUNT = len(_FIELD_SETTINGS)
_PRETRAINED_DROPOUT = 0.1
_DESCRIPTION_WEIGHT = 0.55
_UNTITLED_DESCRIPTION_WEIGHT = 1.2
_CONTEXT_WEIGHT = 0.4
_LOGIT_SCALE = 12.0

_PROJECTION_GAIN = 1.5
_INITIAL_ORIGIN_NORM = 0.3
_MAX_CENTROID_ROWS = 50_000
_BLOCK_SIZE = 256

_TITLE_STEM_WEIGHT = 0.7
_COMBINED_FEATURE_WEIGHT = 0.7
_MAX_SHARED_NGRAMS = 50_000
_NORM_SAMPLE_SIZE = 2000

# Many occupations need more dimensions to stay separable.
_LARGE_OCCUPATION_COUNT = 1000
_DEFAULT_DIMENSION = 192
_LARGE_DIMENSION = 384

# `learning_rate` replaces the head's rate, and scales the other two in proportion.
_HEAD_LEARNING_RATE = 0.0015
_TABLE_LEARNING_RATE = 0.2
_PROJECTION_LEARNING_RATE = 0.001
_LARGE_EPOCH_SIZE = 100_000
_DEFAULT_EPOCHS = 5
_LARGE_DATASET_EPOCHS = 3
_MAX_EPOCHS = 40
_MIN_STEP_COUNT = 200
_TARGET_STEPS_PER_EPOCH = 40
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 256
_LARGE_DATASET_BATCH_SIZE = 512


class StaticEncoder(TrainableEncoder):
    """A feature's vector is the sum of its subword rows plus a learned projection of its pretrained vector.

    The forward pass equals `StaticModel.embed` on the exported model. It is separate because it adds
    dropout and gradients, and keeps the feature vectors factorised.
    """

    logit_scale = _LOGIT_SCALE
    is_cheap_to_refit = True
    table: torch.Tensor
    squared_gradients: torch.Tensor

    def __init__(self, dataset: TrainingSet, config: TrainingConfig, progress: Progress) -> None:
        super().__init__()
        progress("Choosing features", 0)
        is_english = is_english_dataset(dataset)
        extra_words = (
            [] if config.pretrained == NO_VECTORS else list_job_words(dataset, is_english=is_english)
        )
        self.featurizer = select_classifier_features(dataset, extra_words, is_english=is_english)
        self.matrices = featurize_dataset(dataset, self.featurizer, progress)

        kinds = unpack_keys(self.featurizer.keys)[0]
        self._feature_fields = np.select(
            [kinds == DESCRIPTION_WORD, kinds == CONTEXT_WORD], [DESCRIPTION, CONTEXT], TITLE
        )
        scales = _compute_feature_scales(kinds, self._feature_fields, self.matrices)
        self._subwords = _build_subword_matrix(self.featurizer, scales, self.matrices)
        blocks = load_pretrained_vectors(self.featurizer, scales, config.pretrained, is_english=is_english)
        # Each model gets an equal share of an RMS norm of 1, in every field.
        for block, (field, matrix) in product(blocks, self.matrices.items()):
            rms_norm = _compute_rms_norm(_sample_nonempty_rows(matrix) @ block)
            block[self._feature_fields == field] /= rms_norm * len(blocks) ** 0.5
        self._pretrained = np.hstack([np.zeros((len(kinds), 0), np.float32), *blocks])

        is_large = len(dataset.taxonomy.occupations) > _LARGE_OCCUPATION_COUNT
        self.dimension = config.dimension or (_LARGE_DIMENSION if is_large else _DEFAULT_DIMENSION)
        self.schedule = _choose_schedule(dataset.epoch_size, config)
        self._pending_updates: list[tuple[Csr, torch.Tensor]] = []

    def reset_parameters(self) -> None:
        self.register_buffer("table", torch.zeros(self._subwords.shape[1], self.dimension))
        self.register_buffer("squared_gradients", torch.ones(self._subwords.shape[1]))
        projection = torch.empty(self._pretrained.shape[1], self.dimension)
        torch.nn.init.orthogonal_(projection, _PROJECTION_GAIN)
        self.projections = torch.nn.Parameter(projection.repeat(_FIELD_COUNT, 1, 1))
        origins = torch.randn(_FIELD_COUNT, self.dimension) * _INITIAL_ORIGIN_NORM / self.dimension**0.5
        self.origins = torch.nn.Parameter(origins)

    def init_from_labels(self, objective: Objective) -> None:
        """Initialise as a nearest-centroid classifier, which already predicts occupations with one row.

        A class's weights start at the centroid of its rows' pretrained vectors. The table then moves each
        feature towards the classes that use it.
        """
        dataset = objective.dataset
        label_matrix = dataset.label_matrices[-1]
        rows = np.concatenate([dataset.training_rows, dataset.taxonomy_rows])
        stride = len(rows) // _MAX_CENTROID_ROWS + 1
        rows = rows[label_matrix.is_exact[dataset.labels[rows]]][::stride]
        memberships = (
            sparse.diags_array(dataset.weights[rows]) @ label_matrix.accepts[dataset.labels[rows]]
        ).T.tocsr()
        pretrained_centroids = sum(
            _FIELD_SETTINGS[field].initial_norm
            * memberships
            @ normalize_rows(matrix.weights[rows] @ self._pretrained)
            for field, matrix in self.matrices.items()
        )
        objective.init_class_weights(pretrained_centroids @ self.projections[TITLE].detach().numpy())
        class_weights = objective.compute_class_weights().detach().numpy()
        for field, matrix in self.matrices.items():
            centroids = memberships @ matrix.weights[rows]
            # In subword space a centroid has many more entries, so the norms are computed in blocks.
            starts = range(0, len(class_weights), _BLOCK_SIZE)
            blocks = (centroids[start : start + _BLOCK_SIZE] @ self._subwords for start in starts)
            norms = np.concatenate([np.sqrt(block.power(2).sum(axis=1)) for block in blocks])
            table = self._subwords.T @ (centroids.T @ (class_weights / np.maximum(norms, 1e-6)[:, None]))
            rms_norm = _compute_rms_norm(_sample_nonempty_rows(matrix) @ self._subwords @ table)
            table *= _FIELD_SETTINGS[field].initial_norm / rms_norm
            self.table += torch.from_numpy(table)
            del table  # Frees it before the next field allocates its own.

    def forward(self, rows: np.ndarray) -> torch.Tensor:
        self._pending_updates.clear()
        quality = torch.zeros(_FIELD_COUNT, len(rows))
        for field, matrix in self.matrices.items():
            quality[field] = torch.from_numpy(matrix.input_quality[rows])
        has_title = quality[TITLE] > 0
        if self.training:
            dropout_rates = torch.tensor(
                [_FIELD_SETTINGS[field].field_dropout for field in range(_FIELD_COUNT)]
            )
            is_dropped = torch.rand(_FIELD_COUNT, len(rows)) < dropout_rates[:, None]
            # The title and the description are never both dropped.
            quality[DESCRIPTION] *= ~(is_dropped[DESCRIPTION] & has_title)
            quality[CONTEXT] *= ~is_dropped[CONTEXT]
            has_title &= ~(is_dropped[TITLE] & (quality[DESCRIPTION] > 0))
        weights = {
            TITLE: has_title,
            DESCRIPTION: torch.where(
                has_title, _DESCRIPTION_WEIGHT * quality[DESCRIPTION], _UNTITLED_DESCRIPTION_WEIGHT
            ),
            CONTEXT: _CONTEXT_WEIGHT * quality[CONTEXT],
        }
        weighted_vectors = [
            weights[field][:, None] * self._embed_field(field, rows) for field in self.matrices
        ]
        return torch.stack(weighted_vectors).sum(dim=0)

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        rate = _PROJECTION_LEARNING_RATE * self.schedule.head_learning_rate / _HEAD_LEARNING_RATE
        return [{"params": [self.projections, self.origins], "lr": rate}]

    def update_sparse_weights(self, lr_factor: float) -> None:
        rate = lr_factor * _TABLE_LEARNING_RATE * self.schedule.head_learning_rate / _HEAD_LEARNING_RATE
        for subword_bags, sums in self._pending_updates:
            assert sums.grad is not None
            gradients = sums.grad.numpy() * len(sums)  # Undoes the mean over the batch.
            apply_adagrad(subword_bags, gradients, self.table.numpy(), self.squared_gradients.numpy(), rate)

    def export_scorer(self, class_weights: np.ndarray, bias: np.ndarray) -> tuple[str, StaticModel]:
        vectors = sum_rows(get_csr_arrays(self._subwords), self.table.numpy())
        for field in self.matrices:
            features = np.flatnonzero(self._feature_fields == field)
            projection = self.projections[field].detach().numpy()
            for block in np.array_split(features, len(features) // _BLOCK_SIZE + 1):
                vectors[block] += self._pretrained[block] @ projection
        kinds, word_ids, _ = unpack_keys(self.featurizer.keys)
        is_word = kinds == WORD
        vectors[kinds == NGRAM] = fit_ngram_vectors(
            self.featurizer.vocabulary, word_ids[is_word], vectors[is_word]
        )
        return "static", StaticModel(
            self.featurizer,
            *quantize_rows(vectors),
            origins=self.origins.detach().numpy().copy(),
            occupations=class_weights,
            bias=bias,
            description_weight=_DESCRIPTION_WEIGHT if DESCRIPTION in self.matrices else 0.0,
            untitled_description_weight=_UNTITLED_DESCRIPTION_WEIGHT,
            context_weight=_CONTEXT_WEIGHT if CONTEXT in self.matrices else 0.0,
            # Any job text with a known word has at least this input quality.
            full_input_quality=FOREIGN_TEXT_QUALITY,
        )

    def _embed_field(self, field: int, rows: np.ndarray) -> torch.Tensor:
        bags = get_csr_arrays(self.matrices[field].weights[rows])
        seed = int(torch.randint(2**62, ()))
        dropout = _FIELD_SETTINGS[field].subword_dropout if self.training else 0.0
        subword_bags = expand_bags(bags, get_csr_arrays(self._subwords), dropout, seed)
        sums = torch.from_numpy(sum_rows(subword_bags, self.table.numpy())).requires_grad_()
        self._pending_updates.append((subword_bags, sums))
        pretrained_sums = torch.from_numpy(sum_rows(bags, self._pretrained))
        pretrained_sums = functional.dropout(pretrained_sums, _PRETRAINED_DROPOUT, self.training)
        return functional.normalize(sums + self.origins[field] + pretrained_sums @ self.projections[field])


def _compute_feature_scales(
    kinds: np.ndarray, feature_fields: np.ndarray, matrices: dict[int, FeatureMatrix]
) -> np.ndarray:
    """Return each feature's IDF, scaled so that texts have an RMS norm of 1 in every field."""
    scales = np.zeros(len(kinds))
    for field, matrix in matrices.items():
        text_count = np.count_nonzero(np.diff(matrix.weights.indptr))
        idf = compute_idf(count_documents(matrix.weights), int(text_count)).astype(float)
        idf[np.isin(kinds, (HEAD_WORD, HEAD_PAIR, BIGRAM))] *= _COMBINED_FEATURE_WEIGHT
        sample = _sample_nonempty_rows(matrix)
        rms_norm = np.sqrt(np.square(sample.data * idf[sample.indices]).sum() / max(sample.shape[0], 1))
        is_in_field = feature_fields == field
        scales[is_in_field] = idf[is_in_field] / (rms_norm or 1)
    return scales


def _build_subword_matrix(
    featurizer: Featurizer, scales: np.ndarray, matrices: dict[int, FeatureMatrix]
) -> sparse.csr_array:
    """Return the weights of each feature's table rows, of shape (feature_count, table_row_count).

    A word has a row of its own, and shares those of its prefix and character n-grams across titles and
    descriptions, so what is learned of "kierowca" transfers to "kierowcy".
    """
    kinds, word_ids, _ = unpack_keys(featurizer.keys)
    words = featurizer.vocabulary.words

    def map_features_to_words(title_weight: float) -> sparse.csr_array:
        weights = title_weight * (kinds == WORD) + (kinds == DESCRIPTION_WORD)
        rows = np.flatnonzero(weights)
        return sparse.csr_array((weights[rows], (rows, word_ids[rows])), (len(kinds), len(words)))

    ngrams = count_ngrams(words)
    sizes = np.diff(ngrams.indptr)
    ngrams = sparse.csr_array((np.repeat(sizes, sizes) ** -0.5, ngrams.indices, ngrams.indptr), ngrams.shape)
    ngrams = ngrams[:, np.argsort(-np.bincount(ngrams.indices), kind="stable")[:_MAX_SHARED_NGRAMS]]
    # Unlike `stem_word`, this keeps a final "s": English plurals are already aliases, or distinct words.
    _, prefix_ids = np.unique([word[:STEM_LENGTH] for word in words], return_inverse=True)
    prefixes = sparse.csr_array((np.ones(len(words)), prefix_ids, np.arange(len(words) + 1)))
    blocks = [
        # NGRAM features get no row: `fit_ngram_vectors` computes theirs after training.
        sparse.diags_array((kinds != NGRAM).astype(float)),
        map_features_to_words(1.0) @ ngrams,
        map_features_to_words(_TITLE_STEM_WEIGHT) @ prefixes,
    ]
    subwords = sparse.csr_array(sparse.diags_array(scales) @ sparse.hstack(blocks, "csr"), dtype=np.float32)
    subwords.eliminate_zeros()
    # A row that no text uses would get no gradient, so it is dropped.
    is_used = np.zeros(len(kinds), bool)
    for matrix in matrices.values():
        is_used[matrix.weights.indices] = True
    return subwords[:, np.unique(subwords[is_used].indices)]


def _sample_nonempty_rows(matrix: FeatureMatrix) -> sparse.csr_array:
    rows = np.flatnonzero(np.diff(matrix.weights.indptr))
    return matrix.weights[rows[:: len(rows) // _NORM_SAMPLE_SIZE + 1]]


def _compute_rms_norm(vectors: np.ndarray) -> float:
    """Return the root mean square of the row norms, or 1 if it is 0."""
    return float(np.sqrt(np.square(vectors).sum() / max(len(vectors), 1))) or 1.0


def _choose_schedule(epoch_size: int, config: TrainingConfig) -> Schedule:
    """Fill in the settings that are None. A small data set gets small batches and more epochs."""
    is_large = epoch_size >= _LARGE_EPOCH_SIZE
    max_batch_size = _LARGE_DATASET_BATCH_SIZE if is_large else _MAX_BATCH_SIZE
    batch_size = config.batch_size or min(
        max(epoch_size // _TARGET_STEPS_PER_EPOCH, _MIN_BATCH_SIZE), max_batch_size
    )
    steps_per_epoch = math.ceil(epoch_size / batch_size)
    epochs = max(
        _LARGE_DATASET_EPOCHS if is_large else _DEFAULT_EPOCHS, math.ceil(_MIN_STEP_COUNT / steps_per_epoch)
    )
    return Schedule(
        config.epochs or min(epochs, _MAX_EPOCHS), batch_size, config.learning_rate or _HEAD_LEARNING_RATE
    )
