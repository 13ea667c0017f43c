"""The terms of descriptions, weighted by whether their passage states duties or boilerplate.

A term is a word's stem, or a pair of adjacent stems. Nothing here depends on the language.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.text.normalization import BREAK, END, normalize_texts
from metier.text.tokenizer import KeyTable, tokenize, tokenize_stems

_STEM_LENGTH = 7
_END_KEY, _BREAK_KEY = tokenize(f"{END} {BREAK}").hashes
_PAIR_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
# Log odds are stored as int8 in these steps, so that their sums are exact in any batch.
_LOG_ODDS_STEP = 1 / 16
_MAX_STEPS = np.iinfo(np.int8).max
_PSEUDOCOUNT = 2
# A word's weight is sigmoid(slope * mean log odds + intercept), with the mean over this many words each side.
_WINDOW_RADIUS = 12
_GATE_SLOPE = 3.0
_GATE_INTERCEPT = 0.5
# The word at index i has the further weight 1 / sqrt(1 + i / this), since boilerplate tends to come last.
_DECAY_WORD_COUNT = 300


class Terms(NamedTuple):
    """The words of a batch of texts, as parallel arrays, and their adjacent pairs.

    Attributes:
        text_starts: The index of each text's first word, then the word count.
        stem_keys: The hash of each word's stem.
        pair_ends: The index of each word that follows another in the same phrase.
        pair_keys: The hash of each such pair.
    """

    text_starts: np.ndarray
    stem_keys: np.ndarray
    pair_ends: np.ndarray
    pair_keys: np.ndarray

    @classmethod
    def from_texts(cls, texts: list[str]) -> Terms:
        """Normalise and split `texts`, which may have HTML."""
        keys = tokenize_stems(normalize_texts(texts), _STEM_LENGTH).hashes
        is_end = keys == _END_KEY
        word_indices = np.flatnonzero(~is_end & (keys != _BREAK_KEY))
        stem_keys = keys[word_indices].view(np.uint64)
        pair_ends = np.flatnonzero(np.diff(word_indices) == 1) + 1
        pair_keys = stem_keys[pair_ends - 1] * _PAIR_MULTIPLIER + stem_keys[pair_ends]
        text_starts = np.append(0, word_indices.searchsorted(np.flatnonzero(is_end)))
        return cls(text_starts, stem_keys.view(np.int64), pair_ends, pair_keys.view(np.int64))


@dataclass(frozen=True, eq=False)
class TermVocabulary:
    """The known terms.

    Attributes:
        keys: Their hashes, stems first. A term's column in a matrix is its index here.
        duty_log_odds: For each stem, the log odds of duties against boilerplate, as int8.
    """

    keys: np.ndarray
    duty_log_odds: np.ndarray

    @classmethod
    def fit(cls, titles: list[str], duties: list[str], boilerplate: list[str]) -> TermVocabulary:
        """Return the vocabulary of the terms of `titles` and `duties`, and the stems of `boilerplate`."""
        title_terms, duty_terms, boilerplate_terms = map(Terms.from_texts, (titles, duties, boilerplate))
        samples = duty_terms.stem_keys, boilerplate_terms.stem_keys
        stems = np.unique(np.concatenate([title_terms.stem_keys, *samples]))
        pairs = np.setdiff1d(np.concatenate([title_terms.pair_keys, duty_terms.pair_keys]), stems)
        # Both samples are scaled to the size of the smaller one.
        size = min(map(len, samples))
        duty_counts, boilerplate_counts = (
            np.bincount(stems.searchsorted(keys), minlength=len(stems)) * size / len(keys) + _PSEUDOCOUNT
            for keys in samples
        )
        log_odds = np.rint(np.log(duty_counts / boilerplate_counts) / _LOG_ODDS_STEP)
        return cls(np.concatenate([stems, pairs]), log_odds.clip(-_MAX_STEPS, _MAX_STEPS).astype(np.int8))

    @property
    def is_pair(self) -> np.ndarray:
        """Whether each term is a pair of stems."""
        return np.arange(len(self.keys)) >= len(self.duty_log_odds)

    def count_terms(self, texts: list[str]) -> sparse.csr_array:
        """Return the counts of the known terms, of shape (text_count, term_count)."""
        terms = Terms.from_texts(texts)
        return self._sum_weights(terms, self._table.find(terms.stem_keys), np.ones(len(terms.stem_keys)))

    def weigh_duties(self, texts: list[str]) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the terms' weights, of shape (text_count, term_count), and the fractions of known words.

        A term's weight is the Euclidean norm of its occurrences' weights, which are near 0 in boilerplate.
        """
        terms = Terms.from_texts(texts)
        columns = self._table.find(terms.stem_keys)
        is_known = (columns >= 0) & (columns < len(self.duty_log_odds))
        log_odds = self.duty_log_odds.take(columns, mode="clip") * is_known
        word_counts = np.diff(terms.text_starts)
        starts, ends = terms.text_starts[:-1].repeat(word_counts), terms.text_starts[1:].repeat(word_counts)
        indices = np.arange(len(columns))
        totals = np.append(0, log_odds.cumsum())
        window_sums = totals[np.minimum(indices + _WINDOW_RADIUS + 1, ends)]
        window_sums -= totals[np.maximum(indices - _WINDOW_RADIUS, starts)]
        squared_weights = _SQUARED_GATES.take(window_sums + len(_SQUARED_GATES) // 2)
        squared_weights /= 1 + (indices - starts).astype(np.float32) / _DECAY_WORD_COUNT
        known_counts = np.diff(np.append(0, is_known.cumsum())[terms.text_starts])
        weights = self._sum_weights(terms, columns, squared_weights).sqrt()
        return weights, known_counts / np.maximum(word_counts, 1)

    def _sum_weights(self, terms: Terms, stem_columns: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
        """Return each known term's total of `weights`. A pair has the weight of its second word."""
        columns = np.full((len(stem_columns), 2), -1, np.int32)
        columns[:, 0] = stem_columns
        columns[terms.pair_ends, 1] = self._table.find(terms.pair_keys)
        entries = np.flatnonzero(columns >= 0)
        indptr = entries.searchsorted(2 * terms.text_starts).astype(np.int32)
        matrix = sparse.csr_array(
            (weights[entries >> 1].astype(np.float32), columns.take(entries), indptr),
            (len(indptr) - 1, len(self.keys)),
        )
        matrix.sum_duplicates()
        return matrix

    @cached_property
    def _table(self) -> KeyTable:
        return KeyTable(self.keys)


def _tabulate_squared_gates() -> np.ndarray:
    """Return the squared weight of a word for every sum of a window, with the sum 0 in the middle."""
    window_size = 2 * _WINDOW_RADIUS + 1
    means = np.arange(-_MAX_STEPS * window_size, _MAX_STEPS * window_size + 1) * _LOG_ODDS_STEP / window_size
    return np.square(1 / (1 + np.exp(-_GATE_SLOPE * means - _GATE_INTERCEPT))).astype(np.float32)


_SQUARED_GATES = _tabulate_squared_gates()
