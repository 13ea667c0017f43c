"""Stemming by truncation, which needs no rules for a language and also joins cognates."""

import polars as pl

STEM_LENGTH = 6


def stem_word(word: str, length: int = STEM_LENGTH) -> str:
    """Return the first `length` characters of a lower-case `word` without its final "s"."""
    return word.removesuffix("s")[:length]


def stem_column(words: pl.Expr, length: int = STEM_LENGTH) -> pl.Expr:
    """Return the expression that applies `stem_word` to a column of words."""
    return words.str.strip_suffix("s").str.head(length)
