"""The duty index, which scores a description by its TF-IDF cosine with a profile of each occupation.

On real postings this is more accurate than word vectors that were trained on the same texts.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from safetensors.numpy import load, save
from scipy import sparse

from metier.numeric.fixed_point import normalize_rows, to_fixed_point
from metier.numeric.sparse_product import multiply_to_dense
from metier.numeric.tfidf import compute_idf, compute_tfidf, count_documents
from metier.scorers.base import Encoding
from metier.text.duty_terms import TermVocabulary

_MEMBER_NAME = "duties.safetensors"
_SETTINGS_KEY = "duties"
_IDF_EXPONENT = 0.75
_BOILERPLATE_EXPONENT = 0.5
_PAIR_WEIGHT = 0.5
# A posting often names its job, so a pair of words in a title counts this many times.
_TITLE_PAIR_COUNT = 4
# Only the profiles in which a term weighs most keep it. This bounds the time for each word.
_MAX_PROFILES_PER_TERM = 64
# A description counts as having further terms of this norm that match nothing, so a few words say little.
_PRIOR_NORM = 6
# A term below this fraction of its description's norm is skipped. Such terms would take most of the time.
_MIN_RELATIVE_WEIGHT = 0.03
# The factor of the cosines in the softmax that mixes the profiles' vectors.
_EMBEDDING_SCALE = 40


class FieldWeights(NamedTuple):
    """How a job's fields are weighted, and so calibrated.

    Attributes:
        title: The factor of the title's vector.
        vector: The factor of the description's vector.
        cosine: The logit of a cosine of 1.
    """

    title: float
    vector: float
    cosine: float


_TITLE_ALONE = FieldWeights(title=1, vector=0, cosine=0)


class DutySettings(NamedTuple):
    """The weights for each kind of job. A title without a description is left as it is.

    Attributes:
        posting: For a title with a description.
        untitled: For a description alone.
        known_fractions: The fractions of known words between which a description's quality rises from 0 to 1.
        max_quality: The highest input quality of a description alone.
    """

    posting: FieldWeights
    untitled: FieldWeights
    known_fractions: tuple[float, float]
    max_quality: float


@dataclass(frozen=True, eq=False)
class DutyIndex:
    """An inverted index from terms to profiles. Create one with `fit`.

    Attributes:
        term_weights: Shape (term_count,): a term's IDF, lowered if boilerplate uses it.
        profiles: Unit columns of shape (term_count, profile_count), before pruning.
        profile_vectors: Shape (profile_count, dimension): unit vectors in the space of the model's titles.
        occupation_profiles: Each occupation's profile. One that was added later shares another's.
    """

    vocabulary: TermVocabulary
    term_weights: np.ndarray
    profiles: sparse.csr_array
    profile_vectors: np.ndarray
    occupation_profiles: np.ndarray
    settings: DutySettings

    @classmethod
    def fit(
        cls,
        *,
        titles: pl.DataFrame,
        duties: pl.DataFrame,
        boilerplate: list[str],
        employer_passages: list[str],
        class_weights: np.ndarray,
        settings: DutySettings,
    ) -> DutyIndex:
        """Return the index of the occupations' texts.

        Args:
            titles: Job titles, as the columns `occupation` (an index) and `text`.
            duties: Postings and keywords, likewise.
            boilerplate: Sentences that any posting could have. Their terms weigh less everywhere.
            employer_passages: Further text that is not about duties. It only helps to detect such passages,
                since it has the words of each employer's industry.
            class_weights: The model's output layer, of shape (occupation_count, dimension).
            settings: The weights of the fields.
        """
        vocabulary = TermVocabulary.fit(
            titles["text"].to_list(), duties["text"].to_list(), boilerplate + employer_passages
        )
        occupation_count = len(class_weights)

        def sum_by_occupation(rows: pl.DataFrame) -> sparse.csr_array:
            entries = (
                np.ones(rows.height, np.float32),
                (rows["occupation"].to_numpy(), np.arange(rows.height)),
            )
            members = sparse.csr_array(entries, (occupation_count, rows.height))
            return members @ vocabulary.count_terms(rows["text"].to_list()).sqrt()

        title_counts = sum_by_occupation(titles)
        title_counts.data[vocabulary.is_pair[title_counts.indices]] *= _TITLE_PAIR_COUNT
        counts = (sum_by_occupation(duties) + title_counts).sqrt()
        frequencies = count_documents(counts)
        idf = (frequencies > 0) * compute_idf(frequencies, occupation_count, offset=0) ** _IDF_EXPONENT
        penalties = (1 + np.sqrt(vocabulary.count_terms(boilerplate).sum(axis=0))) ** _BOILERPLATE_EXPONENT
        term_weights = (idf * np.where(vocabulary.is_pair, _PAIR_WEIGHT, 1) / penalties).astype(np.float16)
        profiles = _prune_rows(compute_tfidf(counts, term_weights).T.tocsr(), _MAX_PROFILES_PER_TERM)
        vectors = normalize_rows(class_weights - class_weights.mean(axis=0))
        return cls(vocabulary, term_weights, profiles, vectors, np.arange(occupation_count), settings)

    def add_descriptions(self, titles: Encoding, descriptions: list[str]) -> Encoding:
        """Return the encoding of the jobs that have `titles` and `descriptions`. A text may be empty."""
        weights, known_fractions = self.vocabulary.weigh_duties(descriptions)
        cosines, length_factors = self._compute_cosines(weights)
        quality = np.interp(known_fractions, self.settings.known_fractions, (0, 1)) * cosines.any(axis=1)
        # The shorter or the less readable a description is, the less it changes the title's scores.
        strength = quality * length_factors
        titled_weights = _TITLE_ALONE + strength[:, None] * np.subtract(self.settings.posting, _TITLE_ALONE)
        has_title = titles.input_quality[:, None] > 0
        title_weights, vector_weights, cosine_weights = np.hsplit(
            np.where(has_title, titled_weights, self.settings.untitled).astype(np.float32), len(_TITLE_ALONE)
        )
        odds = np.exp(_EMBEDDING_SCALE * (cosines - cosines.max(axis=1, keepdims=True)))
        probabilities = to_fixed_point(odds / odds.sum(axis=1, keepdims=True))
        description_vectors = normalize_rows(probabilities @ self._fixed_point_vectors)
        return Encoding(
            title_weights * titles.vectors + vector_weights * description_vectors,
            np.maximum(titles.input_quality, self.settings.max_quality * quality),
            cosine_weights * cosines.take(self.occupation_profiles, axis=1),
        )

    def select_occupations(self, occupations: np.ndarray) -> DutyIndex:
        """Return the index in which occupation i has the profile of this one's `occupations[i]`."""
        return replace(self, occupation_profiles=self.occupation_profiles[occupations])

    def pack(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the entries of a model's `settings` and `members`."""
        arrays = {
            "keys": self.vocabulary.keys,
            "duty_log_odds": self.vocabulary.duty_log_odds,
            "term_weights": self.term_weights,
            "values": self.profiles.data.astype(np.float16),
            "profiles": self.profiles.indices.astype(np.uint16),
            "profile_counts": np.diff(self.profiles.indptr).astype(np.uint8),
            "profile_vectors": self.profile_vectors,
            "occupation_profiles": self.occupation_profiles,
        }
        member = save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        return {_SETTINGS_KEY: self.settings._asdict()}, {_MEMBER_NAME: member}

    @classmethod
    def unpack(cls, settings: dict[str, Any], members: dict[str, bytes]) -> DutyIndex | None:
        """Invert `pack`. Return None if the model has no duty index."""
        if _SETTINGS_KEY not in settings:
            return None
        arrays, stored = load(members[_MEMBER_NAME]), DutySettings(**settings[_SETTINGS_KEY])
        indptr = np.append(np.int32(0), arrays["profile_counts"].cumsum(dtype=np.int32))
        entries = arrays["values"].astype(np.float32), arrays["profiles"].astype(np.int32), indptr
        return cls(
            vocabulary=TermVocabulary(arrays["keys"], arrays["duty_log_odds"]),
            term_weights=arrays["term_weights"],
            profiles=sparse.csr_array(entries, (len(indptr) - 1, len(arrays["profile_vectors"]))),
            profile_vectors=arrays["profile_vectors"],
            occupation_profiles=arrays["occupation_profiles"],
            settings=stored._replace(
                posting=FieldWeights(*stored.posting), untitled=FieldWeights(*stored.untitled)
            ),
        )

    def _compute_cosines(self, weights: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's cosine with each profile, and its norm relative to that with the prior's.

        `weights`, of shape (text_count, term_count), is overwritten.
        """
        weights.data *= self.term_weights[weights.indices]
        squared_norms = weights.power(2).sum(axis=1)
        norms = np.sqrt(squared_norms + np.float32(_PRIOR_NORM**2))
        weights.data[weights.data < _MIN_RELATIVE_WEIGHT * norms.repeat(np.diff(weights.indptr))] = 0
        weights.eliminate_zeros()
        return multiply_to_dense(weights, self.profiles) / norms[:, None], np.sqrt(squared_norms) / norms

    @cached_property
    def _fixed_point_vectors(self) -> np.ndarray:
        return to_fixed_point(self.profile_vectors)


def _prune_rows(matrix: sparse.csr_array, max_count: int) -> sparse.csr_array:
    """Return `matrix` with only the `max_count` highest values of each row, rounded as they are saved."""
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    order = np.lexsort((-matrix.data, rows))
    kept = order[np.arange(len(order)) - matrix.indptr[rows] < max_count]
    values = matrix.data[kept].astype(np.float16).astype(np.float32)
    return sparse.csr_array((values, (rows[kept].astype(np.int32), matrix.indices[kept])), matrix.shape)
