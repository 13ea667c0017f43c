"""Telling job titles, skills and names apart by the words of known titles and keywords."""

import re

import polars as pl

from metier.cache import compute_digest, load_or_build_index
from metier.careers.graph import KEYWORD
from metier.taxonomy.builtin import read_soc
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.word_lists import read_word_list

# Part of the cache key. Increment it with any change to the result of `_build_word_lists`.
_VERSION = 1
_LIST_NAMES = ("titles", "keywords", "role_words", "work_words")
# A role word, such as "nurse", is the head of a title in at least this fraction of its occurrences.
_MIN_HEAD_FRACTION = 0.25
_MAX_TITLE_WORD_COUNT = 7
# A word that occurs in this many keywords is about work, even if it is capitalised like a name.
_MIN_WORK_WORD_COUNT = 3
_WORD = r"\w+"
# What follows a title's head, as in "director of marketing".
_QUALIFIER = r"(?:,|\(| (?:of|in|for|de|di|en) ).*"


class TitleLexicon:
    """The built-in English titles and keywords, and those of a `taxonomy` in another language."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        sources = [taxonomy if taxonomy.name == "soc" else read_soc()]
        sources += [] if taxonomy.language == "en" else [taxonomy]
        terms = pl.concat(source.terms.select("kind", "text") for source in sources)
        key = compute_digest(str(_VERSION), [terms])
        members = load_or_build_index(f"lexicon-{key}", lambda: _build_word_lists(terms))
        self._titles, self._keywords, self._role_words, self._work_words = (
            set(members[name].decode().split("\n")) for name in _LIST_NAMES
        )
        self._grades = set(read_word_list("grades.txt"))

    def is_known_title(self, phrase: str) -> bool:
        """Return whether `phrase` is one of the titles, ignoring case and punctuation."""
        return " ".join(_split_words(phrase)) in self._titles

    def has_role_word(self, phrase: str) -> bool:
        """Return whether `phrase` is short, and has a head such as "nurse" or "engineer"."""
        words = _split_words(re.sub(_QUALIFIER, "", phrase.lower()))
        while words and words[-1] in self._grades:
            words.pop()
        return bool(words) and words[-1] in self._role_words and len(phrase.split()) <= _MAX_TITLE_WORD_COUNT

    def select_name(self, phrase: str) -> str:
        """Return the part of a capitalised `phrase` that may be a person's name, or "".

        "Taylor Baker" is a name, "Line Cook" and "Patient Advocacy" are not, and "Sam Lee Line Cook" has one.
        """
        parts = phrase.split()
        for start in range(max(len(parts) - 1, 1)):
            key = " ".join(_split_words(" ".join(parts[start:])))
            if key in self._titles or key in self._keywords:
                return " ".join(parts[:start]) if start > 1 else ""
        words = _split_words(phrase)
        is_skill = self._work_words.issuperset(words) and not self.has_role_word(phrase)
        is_acronym = len(parts) == 1 and not phrase.istitle() and phrase != phrase.lower()
        return "" if is_skill or is_acronym else phrase


def _build_word_lists(terms: pl.DataFrame) -> dict[str, bytes]:
    """Return an archive member for each of `_LIST_NAMES`, with one lower-case entry per line."""
    text = pl.col("text").str.to_lowercase()
    # Survey answers, such as "I fix cars", are not worded like a résumé's titles.
    terms = terms.filter(pl.col("kind") != "answer").with_columns(words=text.str.extract_all(_WORD))
    titles, keywords = terms.filter(pl.col("kind") != KEYWORD), terms.filter(kind=KEYWORD)
    heads = titles.select(head=text.str.replace(_QUALIFIER, "").str.extract_all(_WORD).list.last())["head"]
    word_counts = terms["words"].explode().value_counts(name="word_count")
    head_counts = heads.value_counts().join(word_counts, left_on="head", right_on="words")
    keyword_counts = keywords["words"].explode().value_counts()
    lists = (
        titles["words"].list.join(" "),
        keywords["words"].list.join(" "),
        head_counts.filter(pl.col("count") >= _MIN_HEAD_FRACTION * pl.col("word_count"))["head"],
        keyword_counts.filter(pl.col("count") >= _MIN_WORK_WORD_COUNT)["words"],
    )
    return {
        name: entries.str.join("\n").item().encode() for name, entries in zip(_LIST_NAMES, lists, strict=True)
    }


def _split_words(text: str) -> list[str]:
    return re.findall(_WORD, text.lower())
