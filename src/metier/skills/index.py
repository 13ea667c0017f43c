"""`SkillIndex`: a catalog's labels and vectors as arrays, fitted once and cached."""

from dataclasses import dataclass, fields
from itertools import chain

import numpy as np
import polars as pl
from safetensors.numpy import load, save
from scipy import sparse

from metier.cache import compute_digest, load_or_build_index
from metier.numeric.fixed_point import normalize_rows
from metier.numeric.tfidf import compute_idf, count_documents
from metier.progress import Progress
from metier.scorers.static import quantize_rows
from metier.skills.catalog import ACTIVITY, SkillCatalog
from metier.skills.labels import LabelKind, detect_names, list_labels
from metier.skills.passages import split_label
from metier.skills.word_lists import hash_word_lists
from metier.skills.words import WordEncoder, compute_stem

# Raise it when a change to the code alters a fitted index.
_VERSION = 4
MAX_LABEL_WORDS = 8
# The length of a unit vector after it is rounded to integers.
VECTOR_SCALE = 1000
# Candidates are retrieved in this many principal components of the skills' vectors.
_RETRIEVAL_DIMENSION = 160
_PROJECTION_SAMPLE_SIZE = 4000
# In a skill's vector, beside the title and the mean of all labels, which have the weight 1.
_DESCRIPTION_WEIGHT = 0.7
# IDF treats a stem as used by at least this many skills, so that rare words do not dominate.
_IDF_SMOOTHING = 3
_STAGE = "Indexing the skills"


@dataclass(frozen=True, eq=False)
class SkillIndex:
    """The arrays that matching reads. Word 0 and stem 0 are "", which pads short labels.

    Attributes:
        words: The canonical words of the labels.
        stems: The stems of the labels and descriptions.
        word_stems: Each word's index in `stems`.
        word_vectors: int8 of shape (word_count, dimension).
        word_lengths: The L2 norm of each of `word_vectors`.
        stem_weights: Each stem's IDF among the skills. Stem 0 has that of an unknown stem.
        label_words: Indices into `words`, of shape (label_count, MAX_LABEL_WORDS).
        label_skills: Each label's skill index, ascending.
        label_kinds: Each label's `LabelKind`.
        skill_vectors: int8 of shape (skill_count, dimension).
        skill_lengths: The L2 norm of each of `skill_vectors`.
        projection: Of shape (dimension, retrieval dimension): orthonormal columns, times `VECTOR_SCALE`.
        projected_skills: The skills' unit vectors times `projection`, as int16.
        is_name: Whether each skill is a proper name.
        is_common: Whether each skill is a standard one, or has phrases of postings.
        is_broad: Whether each skill is an O*NET activity, which texts state in other words.
        link_starts: The index in `link_occupations` of each skill's first link, and the number of links.
        link_occupations: The occupation index of each link.
    """

    words: list[str]
    stems: list[str]
    word_stems: np.ndarray
    word_vectors: np.ndarray
    word_lengths: np.ndarray
    stem_weights: np.ndarray
    label_words: np.ndarray
    label_skills: np.ndarray
    label_kinds: np.ndarray
    skill_vectors: np.ndarray
    skill_lengths: np.ndarray
    projection: np.ndarray
    projected_skills: np.ndarray
    is_name: np.ndarray
    is_common: np.ndarray
    is_broad: np.ndarray
    link_starts: np.ndarray
    link_occupations: np.ndarray

    @classmethod
    def load_or_fit(cls, catalog: SkillCatalog, encoder: WordEncoder, progress: Progress) -> SkillIndex:
        """Return the cached index of `catalog`, or else fit and cache it."""
        tables = [
            catalog.skills,
            catalog.details.with_columns(pl.col("labels").list.join("\n")),
            catalog.links,
        ]
        digest = compute_digest(
            repr((_VERSION, encoder.cache_key, catalog.language, hash_word_lists())), tables
        )
        return cls.unpack(
            load_or_build_index(f"skills-{digest}", lambda: fit_index(catalog, encoder, progress).pack())
        )

    def pack(self) -> dict[str, bytes]:
        """Return the members of an archive."""
        arrays = {field.name: np.ascontiguousarray(getattr(self, field.name)) for field in fields(self)[2:]}
        return {
            "words.txt": "\n".join(self.words).encode(),
            "stems.txt": "\n".join(self.stems).encode(),
            "arrays.safetensors": save(arrays),
        }

    @classmethod
    def unpack(cls, members: dict[str, bytes]) -> SkillIndex:
        """Invert `pack`."""
        words, stems = (members[name].decode().split("\n") for name in ("words.txt", "stems.txt"))
        return cls(words, stems, **load(members["arrays.safetensors"]))


def fit_index(catalog: SkillCatalog, encoder: WordEncoder, progress: Progress) -> SkillIndex:
    """Index the labels, and give each skill the IDF-weighted mean of its words' vectors."""
    progress(_STAGE, 0)
    language, skill_count = catalog.language, catalog.skills.height
    labels = list_labels(catalog)
    label_skills, label_kinds = np.array([label[:2] for label in labels], np.int32).T
    label_texts = [split_label(label.text, language)[:MAX_LABEL_WORDS] for label in labels]
    descriptions = [split_label(text, language) for text in catalog.details["description"]]
    word_indices = {"": 0}
    label_counts = _count_words(label_texts, word_indices)
    label_word_count = len(word_indices)
    description_counts = _count_words(descriptions, word_indices)
    label_words = np.zeros((len(labels), MAX_LABEL_WORDS), np.int32)
    label_words[np.arange(MAX_LABEL_WORDS) < np.diff(label_counts.indptr)[:, None]] = label_counts.indices
    label_counts.resize(len(labels), len(word_indices))
    progress(_STAGE, 0.5)

    words = list(word_indices)
    stem_indices: dict[str, int] = {}
    word_to_stem = _count_words([[compute_stem(word, language)] for word in words], stem_indices)
    skill_to_label = _create_counts(
        np.arange(len(labels)), label_skills.searchsorted(np.arange(skill_count + 1)), len(labels)
    )
    stem_counts = (skill_to_label @ label_counts + description_counts) @ word_to_stem
    stem_weights = compute_idf(
        count_documents(stem_counts), skill_count + 1, smoothing=_IDF_SMOOTHING, offset=0
    )
    word_vectors = encoder.encode_words(words, language)
    weighted_vectors = word_vectors * stem_weights[word_to_stem.indices, None]
    # Scaling the sparse rows, by the weight of their words, avoids a dense vector for each label.
    label_lengths = np.sqrt(label_counts @ stem_weights[word_to_stem.indices] ** 2)
    label_means = skill_to_label.multiply(1 / np.maximum(label_lengths, 1e-9)).tocsr() @ label_counts
    skill_vectors = normalize_rows(
        normalize_rows(label_counts[label_kinds == LabelKind.TITLE] @ weighted_vectors)
        + normalize_rows(label_means @ weighted_vectors)
        + _DESCRIPTION_WEIGHT * normalize_rows(description_counts @ weighted_vectors)
    )
    sample = skill_vectors[:: skill_count // _PROJECTION_SAMPLE_SIZE + 1]
    has_phrases = np.bincount(label_skills, label_kinds == LabelKind.PHRASE) > 0
    components = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -_RETRIEVAL_DIMENSION:]
    projection = np.rint(components * VECTOR_SCALE)
    quantized_words = quantize_rows(word_vectors[:label_word_count])[0]
    quantized_skills = quantize_rows(skill_vectors)[0]
    skill_lengths = compute_lengths(quantized_skills)
    links = catalog.links.select(
        skill=catalog.skills["skill_code"].search_sorted(catalog.links["skill_code"]),
        occupation=pl.col("occupation_code").rank("dense").cast(pl.Int32) - 1,
    ).sort("skill", "occupation")
    progress(_STAGE, 1)
    return SkillIndex(
        words=words[:label_word_count],
        stems=list(stem_indices),
        word_stems=word_to_stem.indices[:label_word_count],
        word_vectors=quantized_words,
        word_lengths=compute_lengths(quantized_words),
        stem_weights=stem_weights,
        label_words=label_words,
        label_skills=label_skills,
        label_kinds=label_kinds,
        skill_vectors=quantized_skills,
        skill_lengths=skill_lengths,
        projection=projection,
        projected_skills=np.rint(quantized_skills @ projection / skill_lengths[:, None]).astype(np.int16),
        is_name=np.array(detect_names(catalog)),
        is_common=has_phrases | catalog.details["is_standard"].to_numpy(),
        is_broad=catalog.details["relation"].eq_missing(ACTIVITY).to_numpy(),
        link_starts=links["skill"].to_numpy().searchsorted(np.arange(skill_count + 1)),
        link_occupations=links["occupation"].to_numpy(),
    )


def compute_lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the L2 norm of each row as float32, clipped above 0 so that it can be a divisor."""
    vectors = vectors.astype(np.float32, copy=False)
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-6)


def _count_words(texts: list[list[str]], indices: dict[str, int]) -> sparse.csr_array:
    """Return a row for each text with an entry for each word, in order. New words are added to `indices`."""
    columns = [indices.setdefault(word, len(indices)) for word in chain.from_iterable(texts)]
    return _create_counts(np.array(columns, np.int32), np.cumsum([0, *map(len, texts)]), len(indices))


def _create_counts(columns: np.ndarray, starts: np.ndarray, column_count: int) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(len(columns), np.float32), columns, starts), (len(starts) - 1, column_count)
    )
