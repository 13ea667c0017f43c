"""The extractor's model-written lists."""

import hashlib
from functools import cache
from pathlib import Path

from metier.text.normalization import compute_title_keys
from metier.text.word_lists import read_word_list

DATA_DIRECTORY = Path(__file__).parent / "data"


@cache
def read_sections(name: str) -> dict[str, list[str]]:
    """Return the entries of each `[section]` of the file `name`. The lists are shared."""
    sections: dict[str, list[str]] = {}
    for line in read_word_list(name, DATA_DIRECTORY):
        if line.startswith("["):
            entries = sections[line.strip("[]")] = []
        else:
            entries += line.split(", ")
    return sections


@cache
def read_word_set(section: str) -> frozenset[str]:
    """Return the normalised words of a section of words.txt, which are none if it is absent."""
    return frozenset(compute_title_keys(read_sections("words.txt").get(section, [])))


@cache
def read_function_words(language: str) -> frozenset[str]:
    """Return the canonical words that matching ignores, which include the empty one."""
    return read_word_set(f"function words: {language}") | {""}


@cache
def read_phrases() -> dict[str, list[str]]:
    """Return the phrases of postings for each lower-case skill title."""
    phrases: dict[str, list[str]] = {}
    for line in read_word_list("phrases.tsv", DATA_DIRECTORY):
        titles, texts = line.split("\t")
        for title in titles.lower().split("|"):
            phrases.setdefault(title, []).extend(texts.split("|"))
    return phrases


def hash_word_lists() -> str:
    """Return a digest of the lists that an index depends on."""
    lists = [read_sections("words.txt"), read_phrases(), read_word_list("abbreviations.tsv")]
    return hashlib.sha256(repr(lists).encode()).hexdigest()
