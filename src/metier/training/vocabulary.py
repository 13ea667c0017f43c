"""Building a static model's vocabulary, and the n-gram vectors for out-of-vocabulary words."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby

import numpy as np
from scipy import sparse

from metier.text.normalization import BREAK, END, compute_title_keys, normalize_texts
from metier.text.vocabulary import FILLER, FOREIGN, HEAD, JOB, RESERVED, SEPARATOR, Vocabulary, iter_ngrams
from metier.text.word_lists import read_word_list

_ENGLISH_PREPOSITIONS = ("of", "for", "in", "to", "with", "from", "within")
_ENGLISH_FILLERS = ("the", "and", "or", "an")
_AGENT_SUFFIXES = ("er", "or", "ist", "ian", "ant", "yst")
_MAX_NGRAM_COUNT = 16_000
_MIN_NGRAM_FREQUENCY = 3
# A listed foreign word with this many uses in the titles counts as English too.
_MIN_LOANWORD_FREQUENCY = 2
# A plural this frequent in the titles, such as "operations" or "sales", is not an alias of its singular.
_MIN_DISTINCT_PLURAL_FREQUENCY = 8
_MIN_SINGULAR_LENGTH = 4
# A word is a head word if it is in head position in this fraction of its uses, or this many times.
_MIN_HEAD_FRACTION = 0.4
_MIN_HEAD_FREQUENCY = 25

# This many of the most frequent job words get contractions. A shorter one would too often be an acronym.
_CONTRACTED_WORD_COUNT = 700
_MIN_CONTRACTION_LENGTH = 4
_CONTRACTION_PREFIX_LENGTHS = (1, 3, 4)

_RIDGE_PENALTY = 0.03
_RIDGE_ITERATION_COUNT = 15
_RIDGE_BLOCK_WIDTH = 64


def count_words(texts: list[str]) -> Counter[str]:
    """Return the frequency of each normalised word in `texts`."""
    counts = Counter(normalize_texts(texts).split())
    del counts[END], counts[BREAK]
    return counts


def build_vocabulary(titles: list[str], other_words: Iterable[str], *, is_english: bool) -> Vocabulary:
    """Return a vocabulary of the words of `titles`, most frequent first, followed by `other_words`.

    Args:
        titles: Job titles, which also determine the job words and head words.
        other_words: Further normalised words.
        is_english: Whether to add English function words, aliases and the list of foreign words.
    """
    title_counts = count_words(titles)
    candidates = dict.fromkeys([*(word for word, _ in title_counts.most_common()), *other_words])
    aliases = _build_aliases(candidates, title_counts) if is_english else {}
    foreign_words = sorted(count_words(read_word_list("foreign.txt")).keys() - aliases) if is_english else []
    prepositions = _ENGLISH_PREPOSITIONS if is_english else ()
    fillers = _ENGLISH_FILLERS if is_english else ()
    canonical_words = (word for word in candidates if word not in aliases)
    words = list(dict.fromkeys([*RESERVED, *canonical_words, *prepositions, *fillers, *foreign_words]))
    word_ids = {word: word_id for word_id, word in enumerate(words)}
    alias_ids = {alias: word_ids[word] for alias, word in aliases.items()}
    word_ids |= alias_ids

    words_by_role = {
        SEPARATOR: [END, BREAK, "at", *prepositions],
        FILLER: fillers,
        FOREIGN: [
            word for word in foreign_words if title_counts[word] < _MIN_LOANWORD_FREQUENCY or word == "de"
        ],
        JOB: [word for word in title_counts if word.isalpha()],
        HEAD: _find_head_words(titles, aliases, is_english=is_english),
    }
    roles = np.zeros(len(words), np.uint8)
    for role, role_words in words_by_role.items():
        roles[[word_ids[word] for word in role_words]] |= role

    ngram_counts = Counter(
        ngram for word in words[len(RESERVED) :] for ngram in dict.fromkeys(iter_ngrams(word))
    )
    ngrams = [
        ngram for ngram, count in ngram_counts.most_common(_MAX_NGRAM_COUNT) if count >= _MIN_NGRAM_FREQUENCY
    ]
    return Vocabulary(words, roles, alias_ids, ngrams)


def fit_ngram_vectors(vocabulary: Vocabulary, word_ids: np.ndarray, word_vectors: np.ndarray) -> np.ndarray:
    """Return n-gram vectors whose mean over a word approximates that word's vector, by ridge regression.

    Args:
        vocabulary: Provides the words and n-grams.
        word_ids: The words to fit on, of shape (word_count,).
        word_vectors: Their vectors, of shape (word_count, dimension).

    Returns:
        Array of shape (len(vocabulary.ngrams), dimension).
    """
    rows, columns, weights = [], [], []
    for row, word_id in enumerate(word_ids.tolist()):
        ngram_ids = list(map(vocabulary.ngram_ids.get, iter_ngrams(vocabulary.words[word_id])))
        known_ids = [ngram_id for ngram_id in ngram_ids if ngram_id is not None]
        rows += [row] * len(known_ids)
        columns += known_ids
        weights += [1 / len(ngram_ids) for _ in known_ids]
    design = sparse.csr_array((weights, (rows, columns)), (len(word_ids), len(vocabulary.ngrams)), np.float32)
    # The columns are independent, and blocks of them need less memory.
    starts = range(0, word_vectors.shape[1], _RIDGE_BLOCK_WIDTH)
    return np.hstack(
        [_solve_ridge(design, word_vectors[:, start : start + _RIDGE_BLOCK_WIDTH]) for start in starts]
    )


def _solve_ridge(design: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
    """Run conjugate gradients on all columns at once. SciPy's `cg` takes one at a time, which is slower."""
    residual = direction = design.T @ targets
    solution = np.zeros_like(residual)
    for _ in range(_RIDGE_ITERATION_COUNT):
        product = design.T @ (design @ direction) + _RIDGE_PENALTY * direction
        squared_norms = np.square(residual).sum(axis=0) + 1e-20
        step = squared_norms / ((direction * product).sum(axis=0) + 1e-20)
        solution = solution + step * direction
        residual = residual - step * product
        direction = residual + np.square(residual).sum(axis=0) / squared_norms * direction
    return solution


def _build_aliases(words: Collection[str], title_counts: Counter[str]) -> dict[str, str]:
    """Map abbreviations, British spellings, plurals and contractions to their canonical forms in `words`."""
    abbreviations = dict(compute_title_keys(line.split("\t")) for line in read_word_list("abbreviations.tsv"))
    aliases = {
        alias: word
        for alias, word in abbreviations.items()
        if word in words and word not in abbreviations and alias.isalnum()
    }
    for word in words:
        plural = word[:-1] + "ies" if word.endswith("y") and word[-2:-1] not in "aeiou" else word + "s"
        is_distinct = title_counts[plural] >= _MIN_DISTINCT_PLURAL_FREQUENCY and not word.endswith(
            _AGENT_SUFFIXES
        )
        is_singular = len(word) >= _MIN_SINGULAR_LENGTH and word.isalpha() and not word.endswith(("s", "ic"))
        if is_singular and not is_distinct and (plural in words or word in title_counts):
            aliases.setdefault(plural, word)
    for word, _ in title_counts.most_common(_CONTRACTED_WORD_COUNT):
        for contraction in _iter_contractions(word):
            if contraction not in words:
                aliases.setdefault(contraction, word)
    return {alias: aliases.get(word, word) for alias, word in aliases.items() if alias not in RESERVED}


def _iter_contractions(word: str) -> Iterator[str]:
    """Yield the short forms that a payroll might have, such as "sprvsr" and "supvsr" for "supervisor".

    Each is the start of `word`, then its consonants without repeats and perhaps without an inner one.
    """
    for prefix_length in _CONTRACTION_PREFIX_LENGTHS if word.isalpha() else ():
        prefix = word[:prefix_length]
        consonants = "".join(letter for letter, _ in groupby(re.sub("[aeiou]", "", word[prefix_length:])))
        for index in range(-1, len(consonants) - 1):
            contraction = prefix + (consonants if index < 0 else consonants[:index] + consonants[index + 1 :])
            if _MIN_CONTRACTION_LENGTH <= len(contraction) < len(word):
                yield contraction


def _find_head_words(titles: list[str], aliases: dict[str, str], *, is_english: bool) -> list[str]:
    """Return the words that often head a title's first phrase.

    The head is the last word in English, and otherwise at the end that has fewer distinct words.
    """
    text = normalize_texts(titles)
    for preposition in _ENGLISH_PREPOSITIONS if is_english else ():
        text = text.replace(f" {preposition} ", f" {BREAK} ")
    first_phrases = (title.split(BREAK)[0].split() for title in text.split(END))
    phrases = [[aliases.get(word, word) for word in phrase] for phrase in first_phrases if phrase]
    word_counts = Counter(word for phrase in phrases for word in phrase)
    first_counts = Counter(phrase[0] for phrase in phrases)
    last_counts = Counter(phrase[-1] for phrase in phrases)
    head_counts = last_counts if is_english or len(last_counts) <= len(first_counts) else first_counts
    return [
        word
        for word, count in head_counts.items()
        if count >= _MIN_HEAD_FRACTION * word_counts[word] or count >= _MIN_HEAD_FREQUENCY
    ]
