"""Classification of a wrong target by whether it shares the source's domain, its function, or neither.

The rule reads only titles and the hierarchy, so it favours no method's vectors.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metier.alignment.concepts import Concepts
from metier.text.normalization import compute_title_keys
from metier.text.stemming import stem_word

# What differs from the source. The first three are from the literature, and "neither" is a near miss.
ERROR_KINDS = ("function", "domain", "both", "neither")
_MIN_DOMAIN_GROUP_COUNT = 20
# A word is a stop word if it is in over this fraction and over this number of titles, or if it is short.
_STOP_WORD_FRACTION = 0.03
_STOP_WORD_COUNT = 5
_MIN_WORD_LENGTH = 3
ERROR_KIND_RULE = (
    "A title's function is its head noun, such as technician or manager, and its domain is its other words, "
    f"apart from those in over {_STOP_WORD_FRACTION:.0%} of titles. A wrong target has the same function "
    "if it shares a head noun with the source or a correct target. It has the same domain if it shares "
    "another word with one of them, or is in a correct target's group at the highest level that has "
    f"{_MIN_DOMAIN_GROUP_COUNT} groups."
)
_HEAD_INITIAL_LANGUAGES = ("es", "fr", "it", "pt", "ro")
_QUALIFIER_PATTERN = re.compile(r"(?i)\s(of|in|for|not|n\.e\.c|except)\b|\(|, (all|except)\b")


class _ParsedTitle(NamedTuple):
    head_nouns: set[str]
    domain_words: set[str]


class ErrorClassifier:
    """Applies `ERROR_KIND_RULE` to pairs of `source` and `target` concepts."""

    def __init__(self, source: Concepts, target: Concepts) -> None:
        self._source_titles = _parse_titles(source)
        self._target_titles = _parse_titles(target)
        levels = [level for level in target.groups if level.max() + 1 >= _MIN_DOMAIN_GROUP_COUNT]
        self._domain_groups = levels[0] if levels else target.groups[0]

    def classify_error(
        self, source: int, wrong_target: int, correct_targets: Sequence[int] | np.ndarray
    ) -> str:
        """Return one of `ERROR_KINDS`. The arguments are concept indices."""
        proposed = self._target_titles[wrong_target]
        expected = [self._source_titles[source], *(self._target_titles[index] for index in correct_targets)]
        has_same_function = any(proposed.head_nouns & title.head_nouns for title in expected)
        has_same_group = self._domain_groups[wrong_target] in self._domain_groups[correct_targets]
        if has_same_group or any(proposed.domain_words & title.domain_words for title in expected):
            return "neither" if has_same_function else "function"
        return "domain" if has_same_function else "both"


def _parse_titles(concepts: Concepts) -> list[_ParsedTitle]:
    titles = concepts.nodes["title"].to_list()
    word_sets = [set(_stem_text(title.partition(", Except")[0])) for title in titles]
    frequencies = Counter(word for words in word_sets for word in words)
    max_frequency = max(_STOP_WORD_FRACTION * len(titles), _STOP_WORD_COUNT)
    stop_words = {
        word for word, count in frequencies.items() if count > max_frequency or len(word) < _MIN_WORD_LENGTH
    }
    head_sets = [_find_head_nouns(title, concepts.taxonomy.language) for title in titles]
    return [
        _ParsedTitle(heads, words - heads - stop_words)
        for heads, words in zip(head_sets, word_sets, strict=True)
    ]


def _find_head_nouns(title: str, language: str | None) -> set[str]:
    """Return stems: for "Machine Setters, Operators, and Tenders, Metal and Plastic", the three plurals."""
    if language in _HEAD_INITIAL_LANGUAGES:
        return set(_stem_text(title)[:1])
    phrases = re.split(r",| and ", _QUALIFIER_PATTERN.split(title)[0])
    last_words = [words[-1] for phrase in phrases if (words := phrase.split())]
    plurals = [word for word in last_words if re.search(r"[^cs]s$|men$", word)]
    return set(_stem_text(" ".join(plurals or last_words[-1:])))


def _stem_text(text: str) -> list[str]:
    return [stem_word(word) for word in compute_title_keys([text])[0].split()]
