"""Passages: runs of a few words from one sentence, which are the unit of matching."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from metier.skills.statements import PADDING, iter_statements
from metier.skills.word_lists import read_function_words, read_word_set
from metier.skills.words import canonicalize_token

MAX_PASSAGE_WORDS = 12
# The parts of a clause that is longer than a passage share this many words.
_OVERLAP_WORD_COUNT = 3
# A sentence whose clauses average at most this many tokens is a list.
_MAX_LIST_ITEM_TOKENS = 3

_CJK = "\u3040-\u30ff\u3400-\u9fff"
# Combining marks and the vowel signs of Indian scripts are not `\w`.
_LETTERS = rf"[^\W_{_CJK}]++|[\u0300-\u036f\u0900-\u0dff]"
# What joins the parts of "caf&eacute;s", "driver's" and "R&D".
_JOINERS = (
    rf"{PADDING}++(?=[a-z\xc0-\u024f])|'(?=(?:s|t|ll|re|ve|d|m)\b)|&(?<=\b[A-Z]&){PADDING}*+(?=[A-Z]\b)"
)
_SUFFIX = r"#|\+(?<=[a-zA-Z]\+)\+?"
# A word, including "C++", "C#" and ".NET". Each Chinese or Japanese character is one.
_WORD = rf"(?:{_LETTERS}|\.(?<!\w\.)(?=(?i:net)\b))(?:{_LETTERS}|{_JOINERS})*+(?:{_SUFFIX})?|[{_CJK}]"
_CLAUSE_END = r"[,;:|()\[\]–—、，]|[-/](?<=\s.)(?=\s)"
_WORD_PATTERN = re.compile(_WORD)
_TOKEN_PATTERN = re.compile(f"({_WORD}|{_CLAUSE_END})")
_CLAUSE_END_CHARACTERS = frozenset(",;:|()[]–—、，-/")


class Passages(NamedTuple):
    """The words of passages, as arrays of shape (passage_count, MAX_PASSAGE_WORDS) that are padded with 0.

    Attributes:
        words: Indices into a vocabulary of canonical words.
        clauses: Each word's clause number within its passage, from 1.
        is_capitalized: Whether a word has a capital letter that the start of a sentence does not explain.
    """

    words: np.ndarray
    clauses: np.ndarray
    is_capitalized: np.ndarray

    def select(self, rows: slice | np.ndarray) -> Passages:
        """Return the passages at `rows`."""
        return Passages(*(array[rows] for array in self))


class SplitTexts(NamedTuple):
    """Texts as occurrences of passages, in reading order. Postings repeat many of their sentences.

    Attributes:
        vocabulary: The distinct canonical words. The first is "".
        passages: The distinct passages.
        passage_indices: Each occurrence's index in `passages`.
        text_indices: Each occurrence's text.
        is_excluded: Whether each occurrence is boilerplate or negated.
        starts: Each word's offset in its text, of shape (occurrence_count, MAX_PASSAGE_WORDS).
        ends: The offset after each word.
    """

    vocabulary: list[str]
    passages: Passages
    passage_indices: np.ndarray
    text_indices: np.ndarray
    is_excluded: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


class _Words(NamedTuple):
    """The words of sentences without their function words, as arrays of shape (word_count,)."""

    vocabulary_indices: np.ndarray
    sentences: np.ndarray
    clauses: np.ndarray
    is_capitalized: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def split_label(label: str, language: str) -> list[str]:
    """Return the canonical words of a skill's label or description.

    Function words are dropped, unless that leaves one word: "all weather" is not "weather".
    """
    function_words = read_function_words(language)
    words = [canonicalize_token(token, language) for token in _WORD_PATTERN.findall(label)]
    content_words = [word for word in words if word not in function_words]
    return content_words if len(set(content_words)) > 1 else words


def split_texts(masked_texts: Sequence[str], language: str, *, with_excluded: bool) -> SplitTexts:
    """Split results of `mask_markup` into passages.

    Args:
        masked_texts: The texts.
        language: The ISO 639-1 code of their language.
        with_excluded: Whether to keep boilerplate and negated statements.
    """
    statements = [item for item in iter_statements(masked_texts) if with_excluded or not item.is_excluded]
    sentences = [masked_texts[index][start:end] for index, start, end, _ in statements]
    vocabulary, words, token_counts = _split_words(sentences, language)
    first_words, ends = np.array(list(_iter_passage_bounds(words, token_counts)), np.int64).reshape(-1, 2).T
    positions = first_words[:, None] + np.arange(MAX_PASSAGE_WORDS)
    is_word = positions < ends[:, None]
    positions *= is_word
    clauses = words.clauses[positions] - words.clauses[first_words, None] + 1
    passages = Passages(
        *(
            values * is_word
            for values in (words.vocabulary_indices[positions], clauses, words.is_capitalized[positions])
        )
    )
    keys = np.hstack(passages).astype(np.int32)
    _, distinct_rows, passage_indices = np.unique(
        keys.view(f"V{keys.itemsize * keys.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    text_indices, offsets, _, is_excluded = (
        np.array(statements, np.int64).reshape(-1, 4)[words.sentences[first_words]].T
    )
    return SplitTexts(
        vocabulary,
        passages.select(distinct_rows),
        passage_indices,
        text_indices,
        is_excluded > 0,
        offsets[:, None] + words.starts[positions],
        offsets[:, None] + words.ends[positions],
    )


def _split_words(sentences: list[str], language: str) -> tuple[list[str], _Words, np.ndarray]:
    """Return the vocabulary, the words with offsets in their sentence, and each sentence's number of words
    including function words.
    """
    # The pieces alternate between gaps and tokens. Each sentence is followed by a token that ends a clause.
    pieces = _TOKEN_PATTERN.split("".join(f"{sentence}," for sentence in sentences))
    boundaries = np.fromiter(map(len, pieces), np.int64, len(pieces)).cumsum()
    starts, ends = boundaries[:-1:2], boundaries[1::2]
    sentence_starts = np.cumsum([0, *(len(sentence) + 1 for sentence in sentences)])
    token_sentences = sentence_starts.searchsorted(starts, side="right") - 1

    first_uses: dict[str, int] = {}
    token_first_uses = np.fromiter(map(first_uses.setdefault, pieces[1::2], count()), np.int64, len(starts))
    function_words = read_function_words(language)
    words_after_names = read_word_set("words after names")
    indices = {"": 0}
    properties = np.zeros((len(starts), 5), np.int32)
    for token, first_use in first_uses.items():
        word = canonicalize_token(token, language)
        index = 0 if word in function_words else indices.setdefault(word, len(indices))
        has_inner_capital = token[1:] != token[1:].lower()
        properties[first_use] = (
            index,
            token in _CLAUSE_END_CHARACTERS,
            token[0].isupper(),
            has_inner_capital,
            token in _CLAUSE_END_CHARACTERS or word in words_after_names,
        )
    word_indices, is_clause_end, has_initial_capital, has_inner_capital, follows_names = properties[
        token_first_uses
    ].T

    word_sentences = token_sentences[is_clause_end == 0]
    is_first = np.zeros(len(starts), bool)
    is_first[is_clause_end == 0] = np.diff(word_sentences, prepend=-1) > 0
    # The first word of "Excel and Word" is a name, unlike that of "Excel at sales".
    is_first &= np.roll(follows_names, -1) == 0
    is_capitalized = (has_inner_capital > 0) | ((has_initial_capital > 0) & ~is_first)
    offsets = sentence_starts[token_sentences]
    fields = (
        word_indices,
        token_sentences,
        is_clause_end.cumsum(),
        is_capitalized,
        starts - offsets,
        ends - offsets,
    )
    words = _Words(*(values[word_indices > 0] for values in fields))
    return list(indices), words, np.bincount(word_sentences, minlength=len(sentences))


def _iter_passage_bounds(words: _Words, token_counts: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the slice of `words` of each item of a list, or else of as many whole clauses as fit."""
    clause_starts = np.flatnonzero(np.diff(words.clauses, prepend=-1))
    clause_ends = np.append(clause_starts, len(words.clauses))[1:]
    sentences = words.sentences[clause_starts]
    is_list_item = token_counts[sentences] <= _MAX_LIST_ITEM_TOKENS * np.bincount(sentences)[sentences]
    starts_passage = is_list_item | (np.diff(sentences, prepend=-1) > 0)
    start = 0
    for clause_start, clause_end, is_new in zip(
        clause_starts.tolist(), clause_ends.tolist(), starts_passage.tolist(), strict=True
    ):
        if clause_start > start and (is_new or clause_end - start > MAX_PASSAGE_WORDS):
            yield start, clause_start
            start = clause_start
        while clause_end - start > MAX_PASSAGE_WORDS:
            yield start, start + MAX_PASSAGE_WORDS
            start += MAX_PASSAGE_WORDS - _OVERLAP_WORD_COUNT
    if len(clause_ends):
        yield start, clause_ends[-1]
