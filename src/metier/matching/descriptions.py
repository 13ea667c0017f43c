"""TF-IDF over the word stems of descriptions, and selection of the passages to encode."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.numeric.tfidf import compute_idf, compute_tfidf, count_documents
from metier.text.normalization import compute_title_keys, to_plain_text
from metier.text.stemming import stem_word
from metier.text.vocabulary import MAX_WORD_LENGTH
from metier.text.word_lists import read_word_list

_MAX_CHARACTER_COUNT = 10_000
_PASSAGE_WORD_COUNT = 16
_PASSAGE_COUNT = 3
_BUCKET_COUNT = 2**18
# Added to the number of occupations that repeat a stem, so that a stem which none repeats still counts.
_REPETITION_SMOOTHING = 0.1
_BOILERPLATE_PENALTY = 0.5


def split_descriptions(texts: Sequence[str]) -> list[list[str]]:
    """Return the lower-case words at the start of each text, without markup."""
    return [_split_words(text[:_MAX_CHARACTER_COUNT]) for text in to_plain_text(texts)]


def _split_words(text: str) -> list[str]:
    """Split at white space and after punctuation, because lists often lose their line breaks."""
    text = text.lower()
    for mark in ".,;:/":
        text = text.replace(mark, f"{mark} ")
    return text.split()


def count_stems(documents: Sequence[Sequence[str]]) -> sparse.csr_array:
    """Return the square root of each hashed stem's count, with a row for each list of words."""
    buckets = np.array([_hash_stem(word) for words in documents for word in words], np.int32)
    indptr = np.cumsum([0, *map(len, documents)])
    shape = (len(documents), _BUCKET_COUNT)
    counts = sparse.csr_array((np.ones(len(buckets), np.float32), buckets, indptr), shape)
    counts.sum_duplicates()
    return counts.sqrt()


@lru_cache(maxsize=2**17)
def _hash_stem(word: str) -> int:
    key = compute_title_keys([word[:MAX_WORD_LENGTH]])[0]
    return zlib.crc32(stem_word(key).encode()) % _BUCKET_COUNT


class TermIndex(NamedTuple):
    """The occupations' TF-IDF vectors, as the arrays of a CSR matrix with a row for each hashed stem.

    Attributes:
        term_weights: The weight of each stem: its IDF, adjusted by `from_texts`.
    """

    term_weights: np.ndarray
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> TermIndex:
        """Index one text for each occupation.

        A stem's IDF is raised if the occupations that use it repeat it, and lowered if boilerplate uses it.
        """
        counts = count_stems(list(map(_split_words, texts)))
        frequencies = count_documents(counts)
        idf = (frequencies > 0) * compute_idf(frequencies, len(texts) + 1, smoothing=0, offset=0)
        repetition_counts = np.bincount(counts.indices, counts.data > 1, _BUCKET_COUNT)
        burstiness = (repetition_counts + _REPETITION_SMOOTHING) / (frequencies + 1)
        boilerplate_counts = count_stems(split_descriptions(read_word_list("boilerplate.txt"))).sum(axis=0)
        penalties = 1 + _BOILERPLATE_PENALTY * boilerplate_counts
        term_weights = (idf * np.sqrt(burstiness / penalties)).astype(np.float32)
        matrix = compute_tfidf(counts, term_weights).T.tocsr()
        return cls(term_weights, matrix.data, matrix.indices, matrix.indptr)

    def compute_cosines(self, stems: sparse.csr_array, occupation_count: int) -> np.ndarray:
        """Return the cosines, of shape (query_count, occupation_count), of `stems` from `count_stems`."""
        matrix = sparse.csr_array((self.data, self.indices, self.indptr), (_BUCKET_COUNT, occupation_count))
        return (compute_tfidf(stems, self.term_weights) @ matrix).toarray()

    def select_passages(self, words: list[str]) -> str:
        """Return the fixed-length passages of `words` with the highest term weights, in input order."""
        if len(words) <= _PASSAGE_WORD_COUNT * _PASSAGE_COUNT:
            return " ".join(words)
        starts = np.arange(0, len(words), _PASSAGE_WORD_COUNT)
        passage_weights = np.add.reduceat(self.term_weights[list(map(_hash_stem, words))], starts)
        best_starts = np.sort(starts[np.argsort(-passage_weights, kind="stable")[:_PASSAGE_COUNT]])
        return " ".join(word for start in best_starts for word in words[start : start + _PASSAGE_WORD_COUNT])
