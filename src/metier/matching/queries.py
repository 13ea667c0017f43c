"""The features of the jobs that the matcher scores: sentence vectors, n-grams and stems."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.matching.descriptions import count_stems, split_descriptions
from metier.matching.index import Index
from metier.matching.language import Lexicon
from metier.matching.spelling import count_ngrams
from metier.matching.title_normalizer import TitleNormalizer
from metier.text.jobs import Jobs
from metier.text.normalization import compute_title_keys
from metier.text.sentences import SentenceEncoder


class FieldWeights(NamedTuple):
    """The logit weights of a text's two cosines: of its sentence vector, and of its stems."""

    vector: float
    stems: float


DESCRIPTION_WEIGHTS = FieldWeights(vector=2.5, stems=8.0)
UNTITLED_DESCRIPTION_WEIGHTS = FieldWeights(vector=5.0, stems=12.0)
CONTEXT_WEIGHTS = FieldWeights(vector=2.5, stems=2.5)
# A title may name a tool or a product that only an occupation's description and skills mention.
TITLE_AS_DESCRIPTION_WEIGHTS = FieldWeights(vector=0.5, stems=2.0)

_MAX_TITLE_TOKENS = 48
_MAX_PASSAGE_TOKENS = 80
# Input quality rises linearly from 0 to 1 over this range of the encoder's script coverage.
_MIN_SCRIPT_COVERAGE = 0.3
_SCRIPT_COVERAGE_RANGE = 0.5


class FieldFeatures(NamedTuple):
    """A field that is compared with the occupations' duties: the descriptions, contexts or titles.

    Attributes:
        vectors: Whitened vectors of shape (job_count, dimension).
        stems: The result of `count_stems`.
        weights: Each job's `FieldWeights`, of shape (job_count, 2). They are 0 for an unreadable text.
    """

    vectors: np.ndarray
    stems: sparse.csr_array
    weights: np.ndarray


class QueryFeatures(NamedTuple):
    """The features of a chunk of jobs. A missing or unreadable text has a vector of zeros.

    Attributes:
        title_vectors: Whitened vectors of shape (job_count, dimension).
        title_ngrams: The result of `count_ngrams`.
        fields: The fields to compare with the occupations' duties.
        title_quality: Each title's input quality, from 0 to 1.
        description_quality: Each description's input quality, from 0 to 1.
    """

    title_vectors: np.ndarray
    title_ngrams: sparse.csr_array
    fields: list[FieldFeatures]
    title_quality: np.ndarray
    description_quality: np.ndarray


@dataclass(frozen=True)
class QueryFeaturizer:
    """Computes `QueryFeatures`.

    Attributes:
        index: Supplies the whitening transform, and the term weights that select a description's passages.
        title_as_description: Whether titles are also compared with the occupations' duties.
    """

    encoder: SentenceEncoder
    index: Index
    normalizer: TitleNormalizer
    lexicon: Lexicon
    title_as_description: bool

    def featurize(self, jobs: Jobs) -> QueryFeatures:
        """Return the features of one chunk of `jobs`."""
        titles = list(map(self.lexicon.correct_spelling, self.normalizer.normalize(jobs.titles)))
        keys = compute_title_keys(titles)
        title_quality = self._estimate_script_quality(titles)
        title_quality = title_quality * np.array(list(map(self.lexicon.estimate_title_quality, keys)))
        title_vectors = self._encode(titles, title_quality, _MAX_TITLE_TOKENS)
        ngrams = count_ngrams(
            [key if quality else "" for key, quality in zip(keys, title_quality, strict=True)]
        )
        has_title = (title_quality > 0)[:, None]

        fields = []
        description_quality = np.zeros(len(jobs))
        if jobs.descriptions is not None:
            weights = np.where(has_title, DESCRIPTION_WEIGHTS, UNTITLED_DESCRIPTION_WEIGHTS)
            descriptions, description_quality = self._featurize_field(jobs.descriptions, weights)
            fields.append(descriptions)
        if jobs.contexts is not None:
            contexts, _ = self._featurize_field(jobs.contexts, np.array([CONTEXT_WEIGHTS]))
            fields.append(contexts)
        if self.title_as_description:
            weights = has_title * np.array([TITLE_AS_DESCRIPTION_WEIGHTS], np.float32)
            fields.append(FieldFeatures(title_vectors, count_stems([key.split() for key in keys]), weights))
        return QueryFeatures(title_vectors, ngrams, fields, title_quality, description_quality)

    def _featurize_field(self, texts: list[str], weights: np.ndarray) -> tuple[FieldFeatures, np.ndarray]:
        """Return the features of descriptions or contexts, and the input quality of each."""
        documents = split_descriptions(texts)
        passages = list(map(self.index.term_index.select_passages, documents))
        word_quality = list(map(self.lexicon.estimate_description_quality, compute_title_keys(passages)))
        quality = self._estimate_script_quality(passages) * np.array(word_quality)
        vectors = self._encode(passages, quality, _MAX_PASSAGE_TOKENS)
        weights = (weights * (quality > 0)[:, None]).astype(np.float32)
        return FieldFeatures(vectors, count_stems(documents), weights), quality

    def _estimate_script_quality(self, texts: list[str]) -> np.ndarray:
        """Return values from 0, for a text mostly in a script that the encoder lacks, to 1."""
        coverage = self.encoder.readable(texts)
        return np.clip((coverage - _MIN_SCRIPT_COVERAGE) / _SCRIPT_COVERAGE_RANGE, 0, 1)

    def _encode(self, texts: list[str], quality: np.ndarray, max_tokens: int) -> np.ndarray:
        """Return whitened vectors, with zeros where `quality` is 0. Each distinct text is encoded once."""
        row_by_text: dict[str, int] = {}
        readable_jobs = np.flatnonzero(quality)
        rows = [row_by_text.setdefault(texts[job], len(row_by_text)) for job in readable_jobs.tolist()]
        encoded = self.encoder.encode(list(row_by_text), max_tokens=max_tokens)
        vectors = np.zeros((len(texts), self.encoder.dimension), np.float32)
        vectors[readable_jobs] = self.index.project(encoded)[rows]
        return vectors
