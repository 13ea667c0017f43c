"""Sparse bags of features for job text. Each feature has a vector in a static model."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.text.title_parser import ParsedTitles, estimate_input_quality, parse_titles
from metier.text.tokenizer import KeyTable, tokenize
from metier.text.vocabulary import END_ID, FILLER, FOREIGN, SEPARATOR, UNKNOWN_ID, Vocabulary

# The kinds of feature. Their values are part of the keys in saved models.
WORD, HEAD_WORD, HEAD_PAIR, BIGRAM, NGRAM, DESCRIPTION_WORD, DESCRIPTION_BIGRAM, CONTEXT_WORD = range(8)
_ID_BITS = 24
# A description's input quality rises linearly from 0 to 1 over this range of its known-word fraction.
_MIN_KNOWN_FRACTION = 0.45
_KNOWN_FRACTION_RANGE = 0.25
_LONG_NUMBER = re.compile(r"\b([1-9]\d{0,2}(?: , \d{3})+|[1-9]\d{2,})\b")


def pack_keys(kind: int | np.ndarray, first: np.ndarray, second: np.ndarray | int = 0) -> np.ndarray:
    """Return int64 feature keys from a feature `kind` and one or two arrays of word or n-gram IDs."""
    return (kind << 2 * _ID_BITS) | (first << _ID_BITS) | second


def unpack_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the kinds, first IDs and second IDs of feature `keys`."""
    mask = (1 << _ID_BITS) - 1
    return keys >> 2 * _ID_BITS, (keys >> _ID_BITS) & mask, keys & mask


class Entries(NamedTuple):
    """Feature occurrences as parallel arrays: the text's index, the feature's key and its weight."""

    row: np.ndarray
    key: np.ndarray
    weight: np.ndarray


class FeatureMatrix(NamedTuple):
    """Feature weights of shape (text_count, feature_count), and each text's input quality from 0 to 1."""

    weights: sparse.csr_array
    input_quality: np.ndarray


def extract_title_entries(titles: ParsedTitles) -> Entries:
    """Return the words, heads, head-word pairs and bigrams of `titles`, and the n-grams of OOV words."""

    def build_entries(indices: np.ndarray | slice, keys: np.ndarray) -> Entries:
        return Entries(titles.row[indices], keys, titles.weight[indices])

    word_ids = titles.word
    is_head = titles.head == np.arange(len(word_ids))
    modifiers = np.flatnonzero((titles.head >= 0) & ~is_head)
    bigram_ends = np.flatnonzero(titles.continues_phrase)
    oov_indices = np.array(list(titles.oov), np.int64)
    prefix_ids = np.array([resolution.prefix_id for resolution in titles.oov.values()], np.int64)
    is_compound = prefix_ids != UNKNOWN_ID
    groups = [
        build_entries(oov_indices[is_compound], pack_keys(WORD, prefix_ids[is_compound])),
        build_entries(slice(None), pack_keys(WORD, word_ids)),
        build_entries(is_head, pack_keys(HEAD_WORD, word_ids[is_head])),
        build_entries(modifiers, pack_keys(HEAD_PAIR, word_ids[titles.head[modifiers]], word_ids[modifiers])),
        build_entries(bigram_ends, pack_keys(BIGRAM, word_ids[bigram_ends - 1], word_ids[bigram_ends])),
        _extract_ngram_entries(titles, oov_indices),
    ]
    return Entries(*map(np.concatenate, zip(*groups, strict=True)))


def _extract_ngram_entries(titles: ParsedTitles, oov_indices: np.ndarray) -> Entries:
    """Return the known n-grams of OOV words. Their weights sum to the word's weight times its coverage."""
    resolutions = titles.oov.values()
    counts = np.array([len(resolution.ngram_ids) for resolution in resolutions], np.int64)
    coverages = np.array([resolution.ngram_coverage for resolution in resolutions])
    ngram_ids = [ngram_id for resolution in resolutions for ngram_id in resolution.ngram_ids]
    indices = oov_indices.repeat(counts)
    weights = titles.weight[indices] * (coverages / np.maximum(counts, 1)).repeat(counts)
    keys = pack_keys(NGRAM, np.array(ngram_ids, np.int64))
    return Entries(titles.row[indices], keys, weights.astype(np.float32))


def extract_description_entries(normalized: str, vocabulary: Vocabulary) -> tuple[Entries, np.ndarray]:
    """Return the words and bigrams of `normalized` descriptions, and each one's fraction of known words."""
    word_ids = vocabulary.look_up(tokenize(normalized))
    roles = vocabulary.roles[word_ids]
    is_end = word_ids == END_ID
    rows = is_end.cumsum()
    text_count = int(is_end.sum())
    is_unreadable = (word_ids == UNKNOWN_ID) | (roles & FOREIGN > 0)
    is_content = (roles & (SEPARATOR | FILLER) == 0) & (word_ids != UNKNOWN_ID)
    known_counts = np.bincount(rows[is_content & ~is_unreadable], minlength=text_count)
    unreadable_counts = np.bincount(rows[is_unreadable], minlength=text_count)
    known_fractions = known_counts / np.maximum(known_counts + unreadable_counts, 1)

    bigram_ends = np.flatnonzero(is_content[1:] & is_content[:-1]) + 1
    word_keys = pack_keys(DESCRIPTION_WORD, word_ids[is_content])
    bigram_keys = pack_keys(DESCRIPTION_BIGRAM, word_ids[bigram_ends - 1], word_ids[bigram_ends])
    keys = np.concatenate([word_keys, bigram_keys])
    entry_rows = np.concatenate([rows[is_content], rows[bigram_ends]])
    return Entries(entry_rows, keys, np.ones(len(keys), np.float32)), known_fractions


def add_magnitudes(normalized: str) -> str:
    """Append to each long number its magnitude, as in "4650 4e3", so that similar salaries share a word."""

    def append_magnitude(match: re.Match[str]) -> str:
        digits = match[0].replace(" , ", "")
        return f"{digits} {digits[0]}e{len(digits) - 1}"

    return _LONG_NUMBER.sub(append_magnitude, normalized)


@dataclass(frozen=True, eq=False)
class Featurizer:
    """Converts results of `normalize_texts` to feature matrices.

    Attributes:
        vocabulary: The words and n-grams.
        keys: The sorted keys of the features that have a vector. A feature's column is its index here.
    """

    vocabulary: Vocabulary
    keys: np.ndarray

    def featurize_titles(self, normalized: str) -> FeatureMatrix:
        """Return the features of `normalized` titles."""
        return self.featurize_parsed_titles(parse_titles(normalized, self.vocabulary))

    def featurize_parsed_titles(self, titles: ParsedTitles) -> FeatureMatrix:
        """Return the features of `titles`, which were parsed with this vocabulary."""
        is_foreign = self.vocabulary.roles[titles.word[:-1]] & FOREIGN > 0
        starts = np.flatnonzero(is_foreign & titles.continues_phrase[1:])
        is_in_known_bigram = np.zeros(len(titles.word), bool)
        if len(starts):
            bigram_keys = pack_keys(BIGRAM, titles.word[starts], titles.word[starts + 1])
            is_in_known_bigram[starts] = self._key_table.find(bigram_keys) >= 0
        weights = self._build_matrix(extract_title_entries(titles), titles.size)
        return FeatureMatrix(weights, estimate_input_quality(titles, self.vocabulary, is_in_known_bigram))

    def featurize_descriptions(self, normalized: str) -> FeatureMatrix:
        """Return the features of `normalized` descriptions, weighted by the square roots of their counts."""
        entries, known_fractions = extract_description_entries(normalized, self.vocabulary)
        weights = self._build_matrix(entries, len(known_fractions))
        weights.sum_duplicates()
        np.sqrt(weights.data, out=weights.data)
        input_quality = np.clip((known_fractions - _MIN_KNOWN_FRACTION) / _KNOWN_FRACTION_RANGE, 0, 1)
        return FeatureMatrix(weights, input_quality)

    def featurize_contexts(self, normalized: str) -> FeatureMatrix:
        """Return the words of contexts, such as a sector or a salary. Input quality is 1 if any is known."""
        word_ids = self.vocabulary.look_up(tokenize(add_magnitudes(normalized)))
        is_end = word_ids == END_ID
        entries = Entries(
            is_end.cumsum(), pack_keys(CONTEXT_WORD, word_ids), np.ones(len(word_ids), np.float32)
        )
        weights = self._build_matrix(entries, int(is_end.sum()))
        return FeatureMatrix(weights, np.minimum(np.diff(weights.indptr), 1))

    def _build_matrix(self, entries: Entries, text_count: int) -> sparse.csr_array:
        """Return the `entries` whose key has a column. Duplicates are not summed."""
        columns = self._key_table.find(entries.key)
        indices = np.flatnonzero(columns >= 0)
        # A stable sort sums a text's vectors in the same order in every batch.
        indices = indices[entries.row[indices].argsort(kind="stable")]
        indptr = entries.row[indices].searchsorted(np.arange(text_count + 1))
        shape = (text_count, len(self.keys))
        return sparse.csr_array((entries.weight[indices], columns[indices], indptr), shape)

    @cached_property
    def _key_table(self) -> KeyTable:
        return KeyTable(self.keys)
