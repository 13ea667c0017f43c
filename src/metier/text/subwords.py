"""Job text in any language as hashed character n-grams, words and word pairs.

The features define the meaning of a saved subword model, so a change here needs a new model format version.
"""

import re
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import sparse

from metier.text.normalization import BREAK, END

MAX_WORD_LENGTH = 40
_NGRAM_SIZES = (3, 4, 5)
# Chinese and Japanese characters carry more information, so their n-grams are shorter.
_CJK_NGRAM_SIZES = (1, 2, 3)
_CJK_CODE_POINTS = range(0x3000, 0xA000)
# Whether the whole word, and the n-grams of each size, are language markers.
_MARKER_RUNS = (True, False, False, True)
_CJK_MARKER_RUNS = (False, True, False, False)
_STEM_LENGTH = 6
_SUFFIX_LENGTH = 5
_WORD_WEIGHT = 0.3
_POSITION_WEIGHT = 0.25
_PAIR_WEIGHT = 0.3
_MAX_CACHED_WORDS = 300_000

_HASH_BASE = 0x100000001B3
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_WORD_SALT, _FIRST_WORD_SALT, _LAST_WORD_SALT = np.arange(1, 4, dtype=np.uint64)

# `normalize_texts` puts spaces around each character of a script that is written without spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff"
_SPACES_IN_UNSPACED_TEXT = re.compile(f" (?<=[{_UNSPACED}] ) *(?=[{_UNSPACED}])")
# "(m/w/d)" or "H/F", in which normalization has turned the slashes into commas.
_GENDER_LETTERS = re.compile(r" [mfwhkdxvz](?: +, +[mfwhkdxvz]){1,3}(?= )")
# The second ending of "Verkäufer/in", "vendeur(se)" or "operaio/a".
_GENDER_ENDING = re.compile(
    r",[ ,]*(?:in|innen|frau|r|a|e|se|euse|trice|rice|ne|ere|fe|le|ve|ce|te|ra|essa|ka|ca|ica)(?= )"
)
# Cyrillic is transliterated, so that it shares n-grams with the other Slavic languages and with loanwords.
_TRANSLITERATION = str.maketrans(
    dict(zip("абвгдежзиклмнопрстуфхцыэієґ", "abvgdejziklmnoprstufhcieieg", strict=True))
    | {"ч": "ch", "ш": "sh", "щ": "sh", "ю": "iu", "я": "ia", "ъ": "", "ь": ""}
)
# Applied in order to every word of every language. They need only map both genders to one string.
_GENDER_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"frau$", "mann"),
        (r"woman$", "man"),
        (r"(?<=...)[aeo]{1,2}$", ""),
        (r"(?<=....)(?:innen|in)$|(?<=...)ess$", ""),
        (r"(?<=...)t(?:ric|eus|eur)$", "tor"),
        (r"eus$", "eur"),
        (r"(?<=isch|lich|ellt|ragt)er$", ""),
        (r"(.)\1$", r"\1"),
        (r"iv$", "if"),
    )
]


class SubwordFeatures(NamedTuple):
    """Texts as sums of terms, and terms as sums of features. A term is a word, a word pair or a position.

    Attributes:
        term_weights: Sparse array of shape (text_count, term_count).
        feature_starts: Index in `keys` of each term's first feature, of shape (term_count + 1,).
        keys: 64-bit hash of each feature.
        feature_weights: Weight of each feature within its term.
        is_language_marker: Whether each feature is typical of one language: a whole word or a longest
            n-gram, or in Chinese and Japanese a single character.
    """

    term_weights: sparse.csr_array
    feature_starts: np.ndarray
    keys: np.ndarray
    feature_weights: np.ndarray
    is_language_marker: np.ndarray


class _CanonicalWords(dict[str, str]):
    """A cache of `canonicalize_word`. A lookup is several times faster than a call through `lru_cache`."""

    def __missing__(self, word: str) -> str:
        if len(self) > _MAX_CACHED_WORDS:
            self.clear()
        self[word] = canonical_word = canonicalize_word(word)
        return canonical_word


_canonical_words = _CanonicalWords()


def canonicalize_word(word: str) -> str:
    """Return the form that a normalized word shares with its other gender, or BREAK for a number."""
    if word.isdigit():
        return BREAK
    word = word[:MAX_WORD_LENGTH].translate(_TRANSLITERATION)
    for pattern, replacement in _GENDER_RULES:
        word = pattern.sub(replacement, word)
    return word or BREAK


def featurize_subwords(normalized_texts: str, *, with_order: bool = True) -> SubwordFeatures:
    """Return the features of a batch. A text's features and their order do not depend on the other texts.

    Args:
        normalized_texts: The output of `normalize_texts`.
        with_order: Whether to add word pairs, the first word's stem and the last word's suffix.
    """
    words, text_indices, word_indices, text_count = _split_words(normalized_texts)
    spans = _WordSpans(words)
    feature_counts, keys, feature_weights, is_marker = _extract_word_features(spans)
    term_indices = word_indices
    if with_order:
        order_texts, order_keys, order_weights = _extract_order_features(spans, text_indices, word_indices)
        text_indices = np.concatenate([text_indices, order_texts])
        order = text_indices.argsort(kind="stable")
        text_indices = text_indices[order]
        term_indices = np.concatenate([word_indices, len(words) + np.arange(len(order_keys))])[order]
        feature_counts = np.concatenate([feature_counts, np.ones(len(order_keys), np.int64)])
        keys = np.concatenate([keys, order_keys])
        feature_weights = np.concatenate([feature_weights, order_weights])
    text_starts = text_indices.searchsorted(np.arange(text_count + 1))
    weights = np.ones(len(term_indices), np.float32)
    return SubwordFeatures(
        sparse.csr_array((weights, term_indices, text_starts), (text_count, len(feature_counts))),
        np.concatenate([[0], feature_counts.cumsum()]),
        keys.view(np.int64),
        feature_weights.astype(np.float32),
        np.pad(is_marker, (0, len(keys) - len(is_marker))),
    )


def _split_words(normalized_texts: str) -> tuple[list[str], np.ndarray, np.ndarray, int]:
    """Return the distinct canonical words, the text index and word index of each use, and the text count.

    A word counts once per text, so "vendeur / vendeuse" equals "vendeur".
    """
    if not normalized_texts.isascii():
        normalized_texts = _SPACES_IN_UNSPACED_TEXT.sub("", normalized_texts)
    normalized_texts = _GENDER_ENDING.sub(BREAK, _GENDER_LETTERS.sub(f" {BREAK}", normalized_texts))
    tokens = [END, BREAK, *normalized_texts.split()]
    first_uses: dict[str, int] = {}
    canonical_tokens = map(_canonical_words.__getitem__, tokens)
    first_use = np.fromiter(map(first_uses.setdefault, canonical_tokens, count()), np.int64, len(tokens))
    # END gets the index -2 and BREAK -1.
    word_indices = (first_use == np.arange(len(tokens))).cumsum()[first_use] - 3
    text_indices = (word_indices == -2).cumsum() - 1
    uses = np.flatnonzero(word_indices >= 0)
    _, distinct_uses = np.unique(text_indices[uses] * len(tokens) + word_indices[uses], return_index=True)
    uses = uses[np.sort(distinct_uses)]
    return list(first_uses)[2:], text_indices[uses], word_indices[uses], int(text_indices[-1])


class _WordSpans:
    """The words as one array of code points, each between "<" and ">", with a hash of any span in O(1)."""

    def __init__(self, words: list[str]) -> None:
        self.lengths = np.fromiter(map(len, words), np.int64, len(words)) + 2
        self.ends = self.lengths.cumsum()
        self.starts = self.ends - self.lengths
        self.code_points = np.frombuffer(f"<{'><'.join(words)}>".encode("utf-32-le"), np.uint32)
        initials = self.code_points[self.starts + 1]
        self.is_cjk = (initials >= _CJK_CODE_POINTS.start) & (initials < _CJK_CODE_POINTS.stop)
        # A polynomial hash modulo 2**64: prefix sums of c[i] * base**i, shifted back by base**-start.
        powers, self._inverse_powers = (
            np.full(len(self.code_points), base, np.uint64).cumprod()
            for base in (_HASH_BASE, pow(_HASH_BASE, -1, 2**64))
        )
        self._prefix_sums = np.concatenate([np.zeros(1, np.uint64), (self.code_points * powers).cumsum()])

    def hash_spans(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return _mix_bits((self._prefix_sums[ends] - self._prefix_sums[starts]) * self._inverse_powers[starts])


def _extract_word_features(spans: _WordSpans) -> tuple[np.ndarray, ...]:
    """Return each word's feature count, and each feature's key, weight and `is_language_marker`."""
    sizes = np.where(spans.is_cjk[:, None], _CJK_NGRAM_SIZES, _NGRAM_SIZES)
    # A run is the n-grams of one size in one word. Unigrams leave out "<" and ">".
    margins = sizes == 1
    run_lengths = np.maximum(spans.lengths[:, None] - sizes + 1 - 2 * margins, 0)
    ngram_counts = run_lengths.sum(axis=1)
    # The whole word is a run of one feature.
    run_lengths = np.insert(run_lengths, 0, 1, axis=1).ravel()
    run_sizes = np.insert(sizes, 0, spans.lengths, axis=1).ravel()
    run_starts = np.insert(spans.starts[:, None] + margins, 0, spans.starts, axis=1).ravel()
    run_offsets = run_lengths.cumsum() - run_lengths
    starts = np.repeat(run_starts - run_offsets, run_lengths) + np.arange(run_lengths.sum())
    keys = spans.hash_spans(starts, starts + np.repeat(run_sizes, run_lengths))

    # The n-grams of a word have unit length together. A CJK run counts as one word per two characters.
    word_equivalents = np.where(spans.is_cjk, np.maximum(spans.lengths - 2, 2) / 2, 1)
    weights = np.repeat(np.sqrt(word_equivalents / ngram_counts), ngram_counts + 1)
    whole_words = run_offsets[:: len(_NGRAM_SIZES) + 1]
    keys[whole_words] = _mix_bits(keys[whole_words] + _WORD_SALT)
    weights[whole_words] = _WORD_WEIGHT
    is_marker = np.where(spans.is_cjk[:, None], _CJK_MARKER_RUNS, _MARKER_RUNS).ravel()
    return ngram_counts + 1, keys, weights, np.repeat(is_marker, run_lengths)


def _extract_order_features(
    spans: _WordSpans, text_indices: np.ndarray, word_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the text index, key and weight of each first word, last word and pair of adjacent words."""
    stems = spans.hash_spans(spans.starts, np.minimum(spans.starts + _STEM_LENGTH + 1, spans.ends))
    suffix_lengths = np.where(spans.is_cjk, 2, _SUFFIX_LENGTH) + 1
    suffixes = spans.hash_spans(np.maximum(spans.ends - suffix_lengths, spans.starts), spans.ends)
    is_first = np.diff(text_indices, prepend=-1) != 0
    is_last = np.roll(is_first, -1)
    second = np.flatnonzero(~is_first)
    keys = [
        stems[word_indices[is_first]] + _FIRST_WORD_SALT,
        suffixes[word_indices[is_last]] + _LAST_WORD_SALT,
        stems[word_indices[second - 1]] * _MIXER + stems[word_indices[second]],
    ]
    return (
        np.concatenate([text_indices[is_first], text_indices[is_last], text_indices[second]]),
        _mix_bits(np.concatenate(keys)),
        np.repeat([_POSITION_WEIGHT, _POSITION_WEIGHT, _PAIR_WEIGHT], list(map(len, keys))),
    )


def _mix_bits(hashes: np.ndarray) -> np.ndarray:
    hashes = (hashes ^ (hashes >> np.uint64(32))) * _MIXER
    return hashes ^ (hashes >> np.uint64(29))
