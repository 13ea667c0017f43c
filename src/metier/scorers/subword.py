"""The subword model: one static encoder for all languages, and a vector for each occupation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load, save
from scipy import sparse

from metier.numeric.fixed_point import normalize_rows
from metier.scorers.base import Encoding, LinearHead, Scores
from metier.text.jobs import Jobs
from metier.text.normalization import normalize_texts
from metier.text.subwords import SubwordFeatures, featurize_subwords
from metier.text.tokenizer import KeyTable

SCORER_KIND = "subword"
PRETRAINED_MEMBER = "pretrained.safetensors"
WEIGHTS_MEMBER = "weights.safetensors"
# The class vectors of every task of pretraining. Only the built-in model has this member.
ANCHORS_MEMBER = "anchors.safetensors"
_MAX_DESCRIPTION_LENGTH = 6000
# A description's word at index i has the weight 1 / (1 + i * decay), since boilerplate tends to come last.
_DESCRIPTION_DECAY = 0.05
# The weights of the title and the description. The two mostly repeat each other, so they add little length.
_POSTING_WEIGHTS = (0.64, 0.36)
_DESCRIPTION_ALONE_WEIGHTS = (0.0, 0.86)
_CONTEXT_WEIGHT = 0.4
_MAX_VECTOR_LENGTH = sum(_POSTING_WEIGHTS) + _CONTEXT_WEIGHT
# Input quality is interpolated between these points of coverage. Text in a language that training did not
# have lies mostly on the plateau, which is below the confidence of the status `coded`.
_COVERAGE_POINTS = (0.15, 0.35, 0.7, 0.85, 1.0)
_QUALITY_POINTS = (0.0, 0.4, 0.45, 0.9, 1.0)
# A 4-bit value runs from -7 to 7, in steps of this fraction of its row's root mean square.
_QUANTIZATION_STEP = 0.36
_MAX_QUANTIZED_VALUE = 7


class QuantizedRows(NamedTuple):
    """Vectors at 4 bits per value. Byte j of a row holds value j and, in its low bits, value j + width."""

    packed: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_vectors(cls, vectors: np.ndarray) -> QuantizedRows:
        """Quantize a float32 array of shape (row_count, dimension), with an even dimension."""
        root_mean_squares = np.sqrt(np.einsum("ij,ij->i", vectors, vectors) / vectors.shape[1])
        scales = (_QUANTIZATION_STEP * root_mean_squares).astype(np.float32)
        values = vectors / np.maximum(scales, 1e-12)[:, None]
        np.clip(np.rint(values, out=values), -_MAX_QUANTIZED_VALUE, _MAX_QUANTIZED_VALUE, out=values)
        high, low = np.hsplit(values.astype(np.int8), 2)
        return cls(high << 4 | low & 15, scales)

    def sum_rows(self, starts: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sum of the vectors of `rows[start:end]`, for consecutive `starts`."""
        packed = self.packed.take(rows, axis=0)
        entries = (weights * self.scales[rows], np.arange(len(rows)), starts)
        selection = sparse.csr_array(entries, (len(starts) - 1, len(rows)))
        # Multiplying by 16 moves the low bits up. NumPy vectorises that, unlike a shift of 8-bit integers.
        halves = (packed & np.int8(-16), packed * np.int8(16))
        return np.hstack([selection @ half.astype(np.float32) for half in halves]) / 16


@dataclass(frozen=True, eq=False)
class SubwordEncoder:
    """Maps a text to the sum of its features' vectors. A feature that training never saw is ignored.

    Attributes:
        shared_rows: The pretrained vectors. A feature's hash selects a row, so several features share each.
        seen_bits: A bitset in which each feature of pretraining has set the bit that its hash selects.
        tuned_keys: The features of fine-tuning, if any. Each has its own row in `tuned_rows`.
        tuned_rows: Their vectors, which take precedence over `shared_rows`.
    """

    shared_rows: QuantizedRows
    seen_bits: np.ndarray
    tuned_keys: np.ndarray
    tuned_rows: QuantizedRows

    @property
    def dimension(self) -> int:
        return 2 * self.shared_rows.packed.shape[1]

    def encode_titles(self, normalized_texts: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's unit vector (zero without a known feature), and its coverage.

        Coverage is the fraction of a text's language markers that training saw.
        """
        features = featurize_subwords(normalized_texts)
        term_vectors, counts = self._embed_features(features)
        return _sum_terms(features.term_weights, term_vectors, counts)

    def encode_descriptions(self, normalized_texts: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the same as `encode_titles`, with more weight on early, known and distinctive words."""
        features = featurize_subwords(normalized_texts, with_order=False)
        word_vectors, counts = self._embed_features(features)
        # Training gives long vectors to the words that tell occupations apart.
        lengths = np.sqrt(np.square(word_vectors).sum(axis=1))
        word_vectors *= (lengths * (counts[:, 0] / np.maximum(counts[:, 1], 1)))[:, None]
        weights = features.term_weights
        positions = np.arange(weights.nnz) - np.repeat(weights.indptr[:-1], np.diff(weights.indptr))
        weights.data /= 1 + _DESCRIPTION_DECAY * positions
        return _sum_terms(weights, word_vectors, counts)

    def _embed_features(self, features: SubwordFeatures) -> tuple[np.ndarray, np.ndarray]:
        """Return each term's vector, and its counts of known and of all language markers."""
        vectors, is_known = self.embed_terms(features.feature_starts, features.keys, features.feature_weights)
        is_marker = features.is_language_marker
        totals = [
            np.append(0, flags.cumsum())[features.feature_starts]
            for flags in (is_marker & is_known, is_marker)
        ]
        counts = np.diff(totals).T.astype(np.float32)
        return vectors, counts

    def embed_terms(
        self, starts: np.ndarray, keys: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted sum of the vectors of each `keys[start:end]`, and whether each key is known."""

        def sum_selected(table: QuantizedRows, rows: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
            selected_starts = np.concatenate([[0], is_selected.cumsum()])[starts]
            return table.sum_rows(selected_starts, rows[is_selected], weights[is_selected])

        bits = select_buckets(keys, 8 * len(self.seen_bits))
        is_seen = (self.seen_bits[bits >> 3] >> (bits & 7) & 1).astype(bool)
        shared_rows = select_buckets(keys, len(self.shared_rows.scales))
        if not len(self.tuned_keys):
            return sum_selected(self.shared_rows, shared_rows, is_seen), is_seen
        tuned_rows = self._tuned_table.find(keys)
        is_tuned = tuned_rows >= 0
        vectors = sum_selected(self.tuned_rows, tuned_rows, is_tuned)
        vectors += sum_selected(self.shared_rows, shared_rows, is_seen & ~is_tuned)
        return vectors, is_seen | is_tuned

    @cached_property
    def _tuned_table(self) -> KeyTable:
        return KeyTable(self.tuned_keys)


def select_buckets(keys: np.ndarray, bucket_count: int) -> np.ndarray:
    """Map 64-bit hashes uniformly to indices below `bucket_count`, by their high 32 bits."""
    return ((keys.view(np.uint64) >> np.uint64(32)) * np.uint64(bucket_count) >> np.uint64(32)).view(np.int64)


def _sum_terms(
    term_weights: sparse.csr_array, term_vectors: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    known_counts, total_counts = (term_weights @ counts).T
    return normalize_rows(term_weights @ term_vectors), known_counts / np.maximum(total_counts, 1)


@dataclass(frozen=True, eq=False)
class SubwordModel:
    """Scores a job by the dot products of its vector with each occupation's.

    Attributes:
        encoder: Gives the vectors of titles, descriptions and contexts.
        occupations: Array of shape (occupation_count, dimension), including the logit scale.
        bias: Array of shape (occupation_count,).
        rejection_logit: The best logit at which a job is as likely to be none of the occupations.
    """

    encoder: SubwordEncoder
    occupations: np.ndarray
    bias: np.ndarray
    rejection_logit: float

    def score(self, jobs: Jobs) -> Scores:
        """Return the logits of one chunk of jobs. They are bit-identical in any batch."""
        vectors, input_quality, _ = self.embed(jobs)
        logits = self._head.compute_logits(vectors)
        # A softmax always has a winner, even among ten occupations of which the job is none.
        input_quality /= 1 + np.exp(self.rejection_logit - logits.max(axis=1).astype(np.float64))
        return Scores(logits, input_quality)

    def embed(self, jobs: Jobs) -> Encoding:
        """Return the weighted sum of the vectors of each job's fields, and its input quality."""
        vectors, coverage = self.encoder.encode_titles(jobs.normalized_titles)
        input_quality = np.interp(coverage, _COVERAGE_POINTS, _QUALITY_POINTS)
        if jobs.descriptions is not None:
            texts = normalize_texts([text[:_MAX_DESCRIPTION_LENGTH] for text in jobs.descriptions])
            description_vectors, coverage = self.encoder.encode_descriptions(texts)
            has_title = input_quality > 0
            weights = np.where(has_title[:, None], _POSTING_WEIGHTS, _DESCRIPTION_ALONE_WEIGHTS).astype(
                np.float32
            )
            vectors = weights[:, :1] * vectors + weights[:, 1:] * description_vectors
            input_quality[~has_title] = np.interp(coverage, _COVERAGE_POINTS, _QUALITY_POINTS)[~has_title]
        if jobs.contexts is not None:
            vectors += _CONTEXT_WEIGHT * self.encoder.encode_descriptions(normalize_texts(jobs.contexts))[0]
        return Encoding(vectors, input_quality)

    @cached_property
    def _head(self) -> LinearHead:
        return LinearHead(self.occupations, self.bias, _MAX_VECTOR_LENGTH)

    def pack(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the settings and members of the model file."""
        shared_rows = self.encoder.shared_rows
        pretrained = {
            "packed": shared_rows.packed,
            "scales": shared_rows.scales,
            "seen": self.encoder.seen_bits,
        }
        members = {PRETRAINED_MEMBER: save(pretrained), WEIGHTS_MEMBER: self.pack_weights()}
        return {"rejection_logit": self.rejection_logit}, members

    def pack_weights(self) -> bytes:
        """Return the member that holds everything but the pretrained encoder."""
        arrays = {
            "keys": self.encoder.tuned_keys,
            "packed": self.encoder.tuned_rows.packed,
            "scales": self.encoder.tuned_rows.scales,
            "occupations": self.occupations,
            "bias": self.bias,
        }
        return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def unpack(cls, settings: dict[str, Any], members: dict[str, bytes]) -> SubwordModel:
        """Invert `pack`."""
        pretrained, weights = load(members[PRETRAINED_MEMBER]), load(members[WEIGHTS_MEMBER])
        encoder = SubwordEncoder(
            shared_rows=QuantizedRows(pretrained["packed"], pretrained["scales"]),
            seen_bits=pretrained["seen"],
            tuned_keys=weights["keys"],
            tuned_rows=QuantizedRows(weights["packed"], weights["scales"]),
        )
        return cls(encoder, weights["occupations"], weights["bias"], settings["rejection_logit"])
