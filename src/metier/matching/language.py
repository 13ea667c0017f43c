"""Detection of English taxonomies, correction of typos, and the input quality of the matcher's queries."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from string import ascii_lowercase
from typing import Any

import polars as pl

from metier.scorers.model_file import load_soc_model
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.normalization import compute_title_keys, has_letters
from metier.text.title_parser import FOREIGN_TEXT_QUALITY
from metier.text.vocabulary import MAX_SHORT_WORD_LENGTH, MAX_WORD_LENGTH, MIN_TYPO_LENGTH
from metier.text.word_lists import read_foreign_words

_LANGUAGE_SAMPLE_SIZE = 500
_MIN_ENGLISH_TITLE_FRACTION = 0.6
# Shorter entries of an encoder's vocabulary are often names or fragments.
_MIN_COMMON_WORD_LENGTH = 5
# A description with fewer words is assessed like a title.
_MIN_DESCRIPTION_WORD_COUNT = 12
_MIN_ENGLISH_WORD_FRACTION = 0.7
# An unknown word counts as this fraction of a known one, if enough of its n-grams occur in known words.
_PLAUSIBLE_WORD_WEIGHT = 0.4
_MIN_KNOWN_NGRAM_FRACTION = 0.65
_NGRAM_LENGTH = 4


def is_english(taxonomy: Taxonomy, builtin: Taxonomy) -> bool:
    """Return whether `taxonomy` declares English or, declaring nothing, has mostly English titles.

    Args:
        taxonomy: The taxonomy to test.
        builtin: The built-in SOC, whose titles supply the English words.
    """
    if taxonomy.language is not None:
        return taxonomy.language == "en"
    words = build_vocabulary(compute_title_keys([*builtin.terms["text"], *builtin.nodes["title"]]))
    titles = taxonomy.nodes["title"].to_list()
    keys = compute_title_keys(titles[:: 1 + len(titles) // _LANGUAGE_SAMPLE_SIZE])
    return _has_known_majority(keys, words) or _has_known_majority(keys, [*words, *_read_common_words()])


def _has_known_majority(keys: list[str], words: list[str]) -> bool:
    qualities = list(map(Lexicon(words, english_only=True).estimate_title_quality, keys))
    return qualities.count(1) >= _MIN_ENGLISH_TITLE_FRACTION * sum(map(has_letters, keys))


def _read_common_words() -> list[str]:
    """Return the built-in model's words, which include English words in no built-in title ("astronaut")."""
    words = load_soc_model().members["words.txt"].decode().splitlines()
    foreign_words = read_foreign_words()
    return [word for word in words if len(word) >= _MIN_COMMON_WORD_LENGTH and word not in foreign_words]


def is_described(nodes: pl.DataFrame) -> bool:
    """Return whether more than half of `nodes` have a description."""
    return nodes["description"].count() > nodes.height / 2


def build_vocabulary(keys: Iterable[str]) -> list[str]:
    """Return the words of title `keys`, most frequent first.

    A key with a foreign word also adds its word pairs, which show where that word is English ("de partie").
    """
    foreign_words = read_foreign_words()
    counts = Counter[str]()
    for words in map(str.split, keys):
        counts.update(words)
        if not foreign_words.isdisjoint(words):
            counts.update(map(" ".join, pairwise(["", *words, ""])))
    return [word for word, _ in counts.most_common()]


class Lexicon:
    """The words that the matcher knows.

    The static model corrects typos in `Vocabulary`, by other rules on which its saved weights depend.
    """

    def __init__(self, words: Sequence[str], *, english_only: bool) -> None:
        """Rank `words`.

        Args:
            words: The known words, most frequent first. They may repeat.
            english_only: Whether to correct typos, and to lower the quality of text in other languages.
        """
        # In reverse, so that a repeated word keeps its first rank.
        self._ranks = dict(zip(reversed(words), range(len(words), 0, -1), strict=True))
        self._english_only = english_only
        self._correct_word = lru_cache(maxsize=2**16)(self._find_correction)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the constructor's arguments, because the cache of corrections cannot be pickled."""
        words = sorted(self._ranks, key=self._ranks.__getitem__)
        return partial(Lexicon, english_only=self._english_only), (words,)

    def correct_spelling(self, title: str) -> str:
        """Replace each typo in a normalised `title` by the most frequent known word one edit away."""
        if not self._english_only:
            return title
        return ", ".join(
            " ".join(word if word in self._ranks else self._correct_word(word) for word in phrase.split())
            for phrase in title.split(", ")
        )

    def estimate_title_quality(self, key: str) -> float:
        """Return 0 if `key` has no word, FOREIGN_TEXT_QUALITY if it seems not to be English, or else 1."""
        tokens = key.split()
        words = list(filter(_is_word, tokens))
        known_length = sum(
            len(word) * (word in self._ranks or self._score_unknown_word(word)) for word in words
        )
        if not known_length:
            return 0.0
        if self._english_only and (
            known_length <= sum(map(len, words)) / 2 or self._has_foreign_word(tokens)
        ):
            return FOREIGN_TEXT_QUALITY
        return 1.0

    def estimate_description_quality(self, key: str) -> float:
        """Return the input quality of a description. A long English one may have a few foreign words."""
        words = [word for word in key.split() if word.isalpha()]
        if len(words) < _MIN_DESCRIPTION_WORD_COUNT or not self._english_only:
            return self.estimate_title_quality(key)
        foreign_words = read_foreign_words()
        english_count = sum(word in self._ranks and word not in foreign_words for word in words)
        if english_count / len(words) > _MIN_ENGLISH_WORD_FRACTION:
            return 1.0
        return min(self.estimate_title_quality(key), FOREIGN_TEXT_QUALITY)

    def _has_foreign_word(self, words: list[str]) -> bool:
        """Return whether a foreign word occurs outside the word pairs of known titles."""
        foreign_words = read_foreign_words()
        if foreign_words.isdisjoint(words):
            return False
        padded = ["", *words, ""]
        return any(
            word in foreign_words and not {f"{previous} {word}", f"{word} {following}"} <= self._ranks.keys()
            for previous, word, following in zip(padded, words, padded[2:], strict=False)
        )

    def _find_correction(self, word: str) -> str:
        is_correctable = MIN_TYPO_LENGTH <= len(word) <= MAX_WORD_LENGTH and word.isascii() and word.isalpha()
        if not is_correctable or word in read_foreign_words():
            return word
        splits = [(word[:index], word[index:]) for index in range(1, len(word) + 1)]
        edits = {left + letter + right for left, right in splits for letter in ascii_lowercase}
        if len(word) > MAX_SHORT_WORD_LENGTH:
            # Deletions and substitutions, then transpositions.
            edits.update(
                left + letter + right[1:] for left, right in splits for letter in ("", *ascii_lowercase)
            )
            edits.update(left + right[1:2] + right[:1] + right[2:] for left, right in splits)
        return min(filter(self._ranks.__contains__, edits), key=self._ranks.__getitem__, default=word)

    def _score_unknown_word(self, word: str) -> float:
        """Return 0 for keyboard noise, whose n-grams no known word has, and otherwise a partial weight."""
        # Whether another script can be read depends on the encoder, which is checked separately.
        if not word.isascii() or word in read_foreign_words():
            return _PLAUSIBLE_WORD_WEIGHT
        if len(word) < _NGRAM_LENGTH:
            return 0.0
        ngrams = _list_ngrams(f" {word} ")
        known_count = sum(ngram in self._known_ngrams for ngram in ngrams)
        return _PLAUSIBLE_WORD_WEIGHT if known_count >= _MIN_KNOWN_NGRAM_FRACTION * len(ngrams) else 0.0

    @cached_property
    def _known_ngrams(self) -> set[str]:
        return set(_list_ngrams(f" {'  '.join(self._ranks)} "))


def _is_word(token: str) -> bool:
    """Return False for a single ASCII character, and for an ASCII token that starts with a digit."""
    return (len(token) > 1 and not token[0].isdigit()) or not token.isascii()


def _list_ngrams(text: str) -> list[str]:
    return [text[start : start + _NGRAM_LENGTH] for start in range(len(text) - _NGRAM_LENGTH + 1)]
