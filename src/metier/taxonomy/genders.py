"""Splitting of titles that give two genders, such as `Glaser/Glaserin` or `agent/agente de voyages`."""

import re

import polars as pl

# Abbreviated pairs: a pattern, and its replacement for each of the two forms.
_ABBREVIATIONS = (
    (re.compile(r"(m[ae]n)/wom[ae]n\b"), r"\1", r"wo\1"),
    (re.compile(r"\b(homme|femme)/(femme|homme)\b", re.IGNORECASE), r"\1", r"\2"),
    (re.compile(r"(?<=\w{3})o/a\b"), "o", "a"),
    (re.compile(r"(?<=\w{3})/-?(in|a|e|ka)\b"), "", r"\1"),
)
_PREFIX_LENGTH = 3


def split_genders(title: str) -> list[str]:
    """Return each gender's form of `title` in full. Other slashes, as in `import/export`, are kept."""
    if "/" not in title:
        return [title]
    for pattern, *replacements in _ABBREVIATIONS:
        if pattern.search(title):
            return [pattern.sub(replacement, title) for replacement in replacements]
    segments = title.split("/")
    segment_words = [segment.split() for segment in segments]
    if not all(segment_words):
        return [title]
    middle = len(segments) // 2
    if len(segments) % 2 == 0 and _is_pair_of_full_forms(segment_words[:middle], segment_words[middle:]):
        return ["/".join(segments[:middle]).strip(), "/".join(segments[middle:]).strip()]
    first_form: list[str] = []
    second_form: list[str] = []
    left_words = segment_words[0]
    for right_words in segment_words[1:]:
        repeated_count = _count_repeated_words(left_words, right_words)
        if not repeated_count:
            return [title]
        first_form += left_words
        second_form += left_words[:-repeated_count] + right_words[:repeated_count]
        left_words = right_words[repeated_count:]
    return [" ".join(first_form + left_words), " ".join(second_form + left_words)]


def split_gendered_terms(terms: pl.DataFrame) -> pl.DataFrame:
    """Return `terms` with one row for each gender's form of its `text`."""
    forms = pl.Series("text", [split_genders(text) for text in terms["text"]], pl.List(pl.String))
    return terms.with_columns(forms).explode("text")


def _has_same_prefix(first_word: str, second_word: str) -> bool:
    length = min(_PREFIX_LENGTH, len(first_word), len(second_word))
    return first_word[:length].lower() == second_word[:length].lower()


def _is_pair_of_full_forms(first_half: list[list[str]], second_half: list[list[str]]) -> bool:
    """Return whether each half of a title's segments is a complete title."""
    first = [word for segment in first_half for word in segment]
    second = [word for segment in second_half for word in segment]
    if first[-1].endswith("-"):
        return False
    if len(first) == len(second):
        match_count = sum(map(_has_same_prefix, first, second, strict=True))
        return (len(first) == 1 and not first[0].isupper()) or match_count * 2 >= len(first)
    has_same_ends = _has_same_prefix(first[0], second[0]) and _has_same_prefix(first[-1], second[-1])
    return min(len(first), len(second)) > 1 and has_same_ends


def _count_repeated_words(left_words: list[str], right_words: list[str]) -> int:
    """Return how many words before a slash are repeated, inflected, directly after it."""
    for count in range(min(len(left_words), len(right_words)), 0, -1):
        if all(map(_has_same_prefix, left_words[-count:], right_words, strict=False)):
            return count
    return 0
