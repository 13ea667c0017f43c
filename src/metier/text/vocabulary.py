"""The words of a static model, and the resolution of out-of-vocabulary (OOV) words."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from metier.text.normalization import BREAK, END
from metier.text.tokenizer import KeyTable, Tokens
from metier.text.word_lists import read_foreign_words

# Word IDs with a fixed meaning. NUMBER_ID stands for any unknown word that has a digit.
END_ID, BREAK_ID, AT_ID, NUMBER_ID, UNKNOWN_ID = range(5)
RESERVED = [END, BREAK, "at", "<number>", "<unknown>"]

# The bit flags of `Vocabulary.roles`.
SEPARATOR = 1  # starts a new phrase: "of", "for"
FILLER = 2  # is skipped: "the", "and"
HEAD = 4  # can be a title's head noun: "nurse", "manager"
FOREIGN = 8  # belongs to another language
JOB = 16  # occurs in the taxonomy's titles, so a typo may be corrected to it
COMPOUND_PART = 32  # may start or end a compound: Danish "bager" in "bagerlærling"

MIN_TYPO_LENGTH = 5
# A word up to this length is corrected only by inserting a letter: too many words are one other edit away.
MAX_SHORT_WORD_LENGTH = 6
MAX_WORD_LENGTH = 40
_MIN_COMPOUND_PART_LENGTH = 4
_NGRAM_LENGTHS = (4, 5)
_MAX_CACHE_SIZE = 200_000


class OovResolution(NamedTuple):
    """The features that replace an out-of-vocabulary word.

    Attributes:
        word_id: Its correction or the last part of its compound; otherwise NUMBER_ID or UNKNOWN_ID.
        ngram_ids: Its known character n-grams, if it has no correction.
        ngram_coverage: The fraction of its n-grams that are known.
        prefix_id: The first part of its compound, or UNKNOWN_ID.
    """

    word_id: int
    ngram_ids: tuple[int, ...] = ()
    ngram_coverage: float = 0.0
    prefix_id: int = UNKNOWN_ID


def iter_ngrams(word: str) -> Iterator[str]:
    """Yield the character 4-grams and 5-grams of "<word>"."""
    padded = f"<{word}>"
    return (
        padded[start : start + size] for size in _NGRAM_LENGTHS for start in range(len(padded) - size + 1)
    )


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Words and character n-grams. The ID of each is its index.

    Attributes:
        words: RESERVED, then the other words, most frequent first.
        roles: Each word's bit flags.
        aliases: The word ID of each plural or abbreviation.
        ngrams: The n-grams that represent out-of-vocabulary words.
    """

    words: list[str]
    roles: np.ndarray
    aliases: dict[str, int]
    ngrams: list[str]
    _oov_cache: dict[str, OovResolution] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.words)

    def look_up(self, tokens: Tokens) -> np.ndarray:
        """Return the word ID of each token, or UNKNOWN_ID."""
        table, word_ids = self._lookup_table
        return word_ids[table.find(tokens.hashes)]

    def resolve_oov(self, word: str) -> OovResolution:
        """Return the cached resolution of a `word` that is not in the vocabulary."""
        resolution = self._oov_cache.get(word)
        if resolution is None:
            if len(self._oov_cache) > _MAX_CACHE_SIZE:
                self._oov_cache.clear()
            resolution = self._oov_cache[word] = self._compute_resolution(word)
        return resolution

    @cached_property
    def word_ids(self) -> dict[str, int]:
        """The ID of each word and alias."""
        return dict(zip(self.words, range(len(self.words)), strict=True)) | self.aliases

    @cached_property
    def ngram_ids(self) -> dict[str, int]:
        """The ID of each n-gram."""
        return dict(zip(self.ngrams, range(len(self.ngrams)), strict=True))

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each word's length, or 0 for a number."""
        lengths = np.fromiter(map(len, self.words), np.float32, len(self.words))
        return lengths * ~np.fromiter(map(str.isdigit, self.words), bool, len(self.words))

    @cached_property
    def has_english_grammar(self) -> bool:
        """Whether the roles are those of English, in which "of" separates phrases."""
        return "of" in self.word_ids and bool(self.roles[self.word_ids["of"]] & SEPARATOR)

    @cached_property
    def is_untrained_foreign(self) -> np.ndarray:
        """For each word, whether it is in foreign.txt and in none of the training titles."""
        is_listed = np.fromiter(map(read_foreign_words().__contains__, self.words), bool, len(self.words))
        return is_listed & (self.roles & JOB == 0)

    def _compute_resolution(self, word: str) -> OovResolution:
        if not word.isalpha() and any(map(str.isdigit, word)):
            # A known word may have one digit appended, as in "welder2".
            is_long = len(word) > MIN_TYPO_LENGTH
            return OovResolution(self.word_ids.get(word[:-1], NUMBER_ID) if is_long else NUMBER_ID)
        if not MIN_TYPO_LENGTH <= len(word) <= MAX_WORD_LENGTH:
            return OovResolution(UNKNOWN_ID)
        if word_id := self._find_completion(word) or self._find_correction(word):
            return OovResolution(word_id)
        ngram_ids = list(map(self.ngram_ids.get, iter_ngrams(word)))
        known_ids = tuple(ngram_id for ngram_id in ngram_ids if ngram_id is not None)
        prefix_id, suffix_id = self._split_compound(word) if self._part_ids else (UNKNOWN_ID, UNKNOWN_ID)
        return OovResolution(suffix_id, known_ids, len(known_ids) / len(ngram_ids), prefix_id)

    def _split_compound(self, word: str) -> tuple[int, int]:
        """Return the IDs of the longest known prefix and suffix. If only one is known, it is the second."""
        sizes = range(len(word) - 1, _MIN_COMPOUND_PART_LENGTH - 1, -1)
        prefix_id = next(filter(None, (self._part_ids.get(word[:size]) for size in sizes)), UNKNOWN_ID)
        suffix_id = next(filter(None, (self._part_ids.get(word[-size:]) for size in sizes)), UNKNOWN_ID)
        return (UNKNOWN_ID, prefix_id) if suffix_id == UNKNOWN_ID else (prefix_id, suffix_id)

    def _find_completion(self, word: str) -> int:
        """Return the most frequent job word that starts with `word`, as in a truncated field, or 0."""
        words = self._sorted_job_words
        completions = words[bisect_left(words, word) : bisect_left(words, word + "\uffff")]
        return min(map(self.word_ids.__getitem__, completions), default=0)

    def _find_correction(self, word: str) -> int:
        """Return the most frequent job word one edit away, or 0."""
        variants = [word]
        if len(word) > MAX_SHORT_WORD_LENGTH:
            variants += [word[:index] + word[index + 1 :] for index in range(1, len(word))]
        return min(filter(None, map(self._deletion_index.get, variants)), default=0)

    @cached_property
    def _lookup_table(self) -> tuple[KeyTable, np.ndarray]:
        """The table of words and aliases, and the word ID at each of its indices, with -1 for unknown."""
        word_ids = np.array([*range(len(self.words)), *self.aliases.values(), UNKNOWN_ID])
        return KeyTable.from_words([*self.words, *self.aliases]), word_ids

    @cached_property
    def _part_ids(self) -> dict[str, int]:
        word_ids = np.flatnonzero(self.roles & COMPOUND_PART).tolist()
        return {self.words[word_id]: word_id for word_id in word_ids}

    @cached_property
    def _sorted_job_words(self) -> list[str]:
        return sorted(self.words[word_id] for word_id in np.flatnonzero(self.roles & JOB).tolist())

    @cached_property
    def _deletion_index(self) -> dict[str, int]:
        """The ID of each job word, by the word itself and by each deletion of one letter but the first."""
        # In reverse, so that the most frequent word overwrites the others.
        word_ids = np.flatnonzero((self.roles & JOB > 0) & (self.lengths > MIN_TYPO_LENGTH))[::-1].tolist()
        words = (self.words[word_id] for word_id in word_ids)
        return {
            word[:index] + word[index + 1 :]: word_id
            for word_id, word in zip(word_ids, words, strict=True)
            for index in range(1, len(word) + 1)
        }
