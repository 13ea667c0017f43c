"""The static model: a text's vector is the sum of its features' vectors, and logits are dot products."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from safetensors.numpy import load, save
from scipy import sparse

from metier.numeric.fixed_point import normalize_rows
from metier.scorers.base import Encoding, LinearHead, Scores
from metier.scorers.duties import DutyIndex
from metier.text.features import Featurizer
from metier.text.jobs import Jobs
from metier.text.normalization import normalize_texts
from metier.text.title_parser import FOREIGN_TEXT_QUALITY, ParsedTitles, detect_foreign_titles, parse_titles
from metier.text.vocabulary import Vocabulary

# The fields of a job, as row indices of `StaticModel.origins`.
TITLE, DESCRIPTION, CONTEXT = range(3)
# The highest input quality that a description can give a job.
_MAX_DESCRIPTION_QUALITY = 0.8


def quantize_rows(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 rows and float32 scales such that `rows * scales[:, None]` approximates `vectors`."""
    scales = np.maximum(np.abs(vectors).max(axis=1), 1e-12).astype(np.float32) / np.iinfo(np.int8).max
    scaled = vectors / scales[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8), scales


@dataclass(frozen=True, eq=False)
class StaticModel:
    """A bag-of-features classifier. A field's vector is normalize(origin + sum(weight * feature vector)).

    Attributes:
        features: Maps text to feature indices.
        vectors: int8 of shape (feature_count, dimension).
        scales: Shape (feature_count,): the scale of each row of `vectors`.
        origins: One row for each field: its vector before any feature is added.
        occupations: Class weights of shape (occupation_count, dimension).
        bias: Shape (occupation_count,).
        description_weight: The weight of the description's vector, where the title's is 1.
        untitled_description_weight: Its weight in a job without a readable title.
        overlap: With both fields, their sum is divided by 1 + overlap * description_weight.
        context_weight: The weight of the context as a field of its own. With None, the context is appended
            to the title as its workplace.
        full_input_quality: The value that is rescaled to 1. It is below 1 for a model trained on labelled
            rows, whose logits already reflect most of the uncertainty about unknown words.
        duties: If given, it reads the descriptions in place of the description features.
    """

    features: Featurizer
    vectors: np.ndarray
    scales: np.ndarray
    origins: np.ndarray
    occupations: np.ndarray
    bias: np.ndarray
    description_weight: float
    untitled_description_weight: float
    overlap: float = 0.0
    context_weight: float | None = None
    full_input_quality: float = 1.0
    duties: DutyIndex | None = None

    def score(self, jobs: Jobs) -> Scores:
        """Return the logits and input quality of `jobs`."""
        vectors, input_quality, offsets = self.embed(jobs)
        logits = self._head.compute_logits(vectors)
        if offsets is not None:
            logits += offsets
        return Scores(logits, input_quality)

    def embed(self, jobs: Jobs) -> Encoding:
        """Return the encoding of `jobs`, whose offsets are the logits that the duty index adds."""
        if self.duties is None or jobs.descriptions is None:
            return self._encode_features(jobs, jobs.descriptions)
        return self.duties.add_descriptions(self._encode_features(jobs, None), jobs.descriptions)

    def _encode_features(self, jobs: Jobs, descriptions: list[str] | None) -> Encoding:
        vocabulary = self.features.vocabulary
        is_workplace = self.context_weight is None
        normalized = jobs.normalized_titles_in_context if is_workplace else jobs.normalized_titles
        titles = parse_titles(normalized, vocabulary)
        vectors, raw_quality = self._embed_text(titles, descriptions if self.description_weight else None)
        if self.context_weight and jobs.contexts is not None:
            contexts = self.features.featurize_contexts(normalize_texts(jobs.contexts))
            weights = (self.context_weight * contexts.input_quality[:, None]).astype(np.float32)
            vectors += weights * self._embed_field(contexts.weights, CONTEXT)
        input_quality = np.minimum(raw_quality / self.full_input_quality, 1)
        if self.full_input_quality < 1 and vocabulary.has_english_grammar:
            # Training on English rows does not make the logits uncertain about other languages.
            may_be_foreign = (raw_quality <= FOREIGN_TEXT_QUALITY) | detect_foreign_titles(titles, vocabulary)
            np.minimum(input_quality, FOREIGN_TEXT_QUALITY, out=input_quality, where=may_be_foreign)
        return Encoding(vectors, input_quality)

    def pack(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the `settings` and `members` of a `Model`."""
        vocabulary = self.features.vocabulary
        settings = {
            "description_weight": self.description_weight,
            "description_alone": self.untitled_description_weight,
            "overlap": self.overlap,
            "context_weight": self.context_weight,
            "full_trust": self.full_input_quality,
        }
        arrays = {
            "vectors": self.vectors,
            "scales": self.scales,
            "origins": self.origins,
            "occupations": self.occupations,
            "bias": self.bias,
            "keys": self.features.keys,
            "roles": vocabulary.roles,
            "alias_of": np.array(list(vocabulary.aliases.values()), np.int32),
        }
        members = {
            "words.txt": "\n".join(vocabulary.words).encode(),
            "aliases.txt": "\n".join(vocabulary.aliases).encode(),
            "grams.txt": "\n".join(vocabulary.ngrams).encode(),
            "weights.safetensors": save({key: np.ascontiguousarray(array) for key, array in arrays.items()}),
        }
        duty_settings, duty_members = self.duties.pack() if self.duties else ({}, {})
        return settings | duty_settings, members | duty_members

    @classmethod
    def unpack(cls, settings: dict[str, Any], members: dict[str, bytes]) -> StaticModel:
        """Return the model that `pack` serialised."""
        arrays = load(members["weights.safetensors"])
        words, aliases, ngrams = (
            members[name].decode().splitlines() for name in ("words.txt", "aliases.txt", "grams.txt")
        )
        alias_ids = dict(zip(aliases, arrays["alias_of"].tolist(), strict=True))
        return cls(
            features=Featurizer(Vocabulary(words, arrays["roles"], alias_ids, ngrams), arrays["keys"]),
            vectors=arrays["vectors"],
            scales=arrays["scales"],
            origins=arrays["origins"],
            occupations=arrays["occupations"],
            bias=arrays["bias"],
            description_weight=settings["description_weight"],
            untitled_description_weight=settings["description_alone"],
            overlap=settings.get("overlap", 0.0),
            context_weight=settings.get("context_weight"),
            full_input_quality=settings.get("full_trust", 1.0),
            duties=DutyIndex.unpack(settings, members),
        )

    def _embed_text(
        self, titles: ParsedTitles, descriptions: list[str] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted sum of the title and description vectors, and its input quality."""
        title_bags, title_quality = self.features.featurize_parsed_titles(titles)
        title_vectors = self._embed_field(title_bags, TITLE)
        if descriptions is None:
            return title_vectors, title_quality
        description_bags, description_quality = self.features.featurize_descriptions(
            normalize_texts(descriptions)
        )
        description_vectors = self._embed_field(description_bags, DESCRIPTION)
        has_title = title_quality > 0
        weights = np.where(
            has_title, self.description_weight * description_quality, self.untitled_description_weight
        )
        # The two fields are correlated, so their plain sum would be overconfident.
        divisors = 1 + self.overlap * weights * has_title
        vectors = (has_title / divisors).astype(np.float32)[:, None] * title_vectors
        vectors += (weights / divisors).astype(np.float32)[:, None] * description_vectors
        return vectors, np.maximum(title_quality, _MAX_DESCRIPTION_QUALITY * description_quality)

    def _embed_field(self, bags: sparse.csr_array, field: int) -> np.ndarray:
        """Return the unit vectors of `bags`, of shape (text_count, feature_count), for one field."""
        # Only the rows in use are converted from int8, so the table stays small enough for the CPU cache.
        rows = self.vectors.take(bags.indices, axis=0).astype(np.float32)
        weights = bags.data * self.scales[bags.indices]
        matrix = sparse.csr_array((weights, np.arange(len(rows)), bags.indptr), (bags.shape[0], len(rows)))
        return normalize_rows(matrix @ rows + self.origins[field])

    @cached_property
    def _head(self) -> LinearHead:
        max_norm = max(1 + self.description_weight, self.untitled_description_weight) + (
            self.context_weight or 0
        )
        return LinearHead(self.occupations, self.bias, max_norm)
