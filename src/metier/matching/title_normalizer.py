"""Normalisation of titles for the sentence encoder: lower case, with accents, and without advert noise."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

import polars as pl

from metier.taxonomy.taxonomy import Taxonomy
from metier.text.normalization import to_plain_text
from metier.text.word_lists import read_word_list

type Phrase = tuple[str, ...]

_GENDER_MARK = re.compile(
    r"(?<![\w/])[mfwhkdxvž](?: ?/ ?[mfwhkdxvž]){1,3}(?![\w/])|[*:](?:in|innen)\b|\((?:in|e|trice|euse|ne)\)"
)
_PHRASE_SEPARATOR = re.compile(r"[;:|()\[\]{}!?<>*–—•_]|,(?!\d)|\s-|-\s|--")
_WORD_SEPARATOR = re.compile(r"[-\"“”~=\\]|\.(?!\d|net\b|js\b)")
_ACRONYM_DOT = re.compile(r"(?<=\b[a-z])\.(?=[a-z]\b)")
# Pay, hours and reference numbers, but not "3d", "3rd" or "b2b".
_NUMERIC_NOISE = re.compile(r".*[$£€₹%].*|[\d.,/+#]+(k|h|hrs?|hours?|am|pm)?|.*\d{4}.*|req|ref|[&/+#@]")
_LOCATION_PREPOSITIONS = ("in", "at", "near")
_MAX_NOISE_WORD_COUNT = 7
_MAX_PROTECTED_WORD_COUNT = 3
# A shorter opening of a sentence template, such as "a ", may be part of a title.
_MIN_OPENING_LENGTH = 4


class TitleNormalizer:
    """Strips noise phrases from both ends of each phrase of a title, and expands abbreviations."""

    def __init__(
        self, official_titles: Sequence[str], other_titles: Sequence[str] | pl.Series = (), *, english: bool
    ) -> None:
        """Select the noise phrases for one taxonomy.

        Args:
            official_titles: Their phrases are never noise, because some taxonomies distinguish grades.
            other_titles: A leading noise phrase is kept before a word that follows it in one of these:
                "remote" is noise before "nurse", but not before "sensing".
            english: Whether to also strip seniority, grades, locations and single words of English noise.
        """
        self._protected = {
            phrase[start:end]
            for phrases in map(_split_phrases, to_plain_text(official_titles))
            for phrase in phrases
            for start in range(len(phrase))
            for end in range(start + 1, min(start + _MAX_PROTECTED_WORD_COUNT, len(phrase)) + 1)
        }
        noise = _read_phrases("advert-noise.txt")
        # A short English word may have another meaning in another language.
        prefixes = suffixes = {phrase for phrase in noise if len(phrase) > 1}
        locations: set[Phrase] = set()
        self._expansions: dict[str, str] = {}
        if english:
            openings, endings = zip(*(line.split("{}") for line in read_word_list("frames.txt")), strict=True)
            long_openings = (opening for opening in openings if len(opening) >= _MIN_OPENING_LENGTH)
            prefixes = prefixes | _read_phrases("seniority.txt") | _to_phrases(long_openings)
            suffixes = noise | _read_phrases("grades.txt") | _to_phrases(endings)
            locations = _read_phrases("places.txt")
            self._expansions = dict(line.split("\t") for line in read_word_list("abbreviations.tsv"))
        self._prefixes = prefixes - self._protected
        self._suffixes = suffixes - self._protected
        self._locations = locations - self._protected

        last_words = "|".join(sorted({phrase[-1] for phrase in self._prefixes if phrase[-1].isalpha()}))
        titles = pl.Series(other_titles, dtype=pl.String).str.to_lowercase().str.replace_all("-", " ")
        word_pairs = titles.str.extract_all(rf"(?-u:\b)(?:{last_words}) [a-z]+")
        self._collocations = set(word_pairs.explode().drop_nulls())

    @classmethod
    def from_taxonomy(cls, taxonomy: Taxonomy, reference: Taxonomy | None = None) -> TitleNormalizer:
        """Return the normaliser of `taxonomy`. The terms of `reference` count among its other titles."""
        official_titles = taxonomy.nodes["title"][taxonomy.occupations].to_list()
        other_titles = taxonomy.terms["text"]
        if reference is not None:
            other_titles = pl.concat([other_titles, reference.terms["text"]])
        return cls(official_titles, other_titles, english=taxonomy.language == "en")

    def normalize(self, titles: Sequence[str]) -> list[str]:
        """Return each of `titles` as lower-case phrases joined by ", "."""
        return list(map(self._normalize_title, to_plain_text(titles)))

    def _normalize_title(self, title: str) -> str:
        phrases = _split_phrases(title)
        # A title that is all noise, such as "Temp", is kept whole.
        phrases = list(filter(None, map(self._strip_noise, phrases))) or phrases
        return ", ".join(
            " ".join(map(self._expansions.get, phrase, phrase, strict=True)) for phrase in phrases
        )

    def _strip_noise(self, phrase: Phrase) -> Phrase:
        while phrase and (word_count := self._count_suffix_words(phrase)):
            phrase = phrase[:-word_count]
        while phrase and (word_count := self._count_prefix_words(phrase)):
            phrase = phrase[word_count:]
        return () if phrase in self._locations else phrase

    def _count_suffix_words(self, phrase: Phrase) -> int:
        """Return the length of the longest noise suffix of `phrase`, or 0."""
        for word_count in range(min(len(phrase), _MAX_NOISE_WORD_COUNT), 0, -1):
            suffix = phrase[-word_count:]
            if suffix in self._suffixes or (
                suffix[0] in _LOCATION_PREPOSITIONS and suffix[1:] in self._locations
            ):
                return word_count
        return 1 if phrase[-1:] not in self._protected and _NUMERIC_NOISE.fullmatch(phrase[-1]) else 0

    def _count_prefix_words(self, phrase: Phrase) -> int:
        """Return the length of the longest noise prefix of `phrase`, or 0 if it starts a collocation."""
        for word_count in range(min(len(phrase), _MAX_NOISE_WORD_COUNT), 0, -1):
            if phrase[:word_count] in self._prefixes:
                return (
                    0
                    if " ".join(phrase[word_count - 1 : word_count + 1]) in self._collocations
                    else word_count
                )
        return 0


def _split_phrases(title: str) -> list[Phrase]:
    text = unicodedata.normalize("NFKC", title).lower().replace("’", "'")
    text = _GENDER_MARK.sub("", _ACRONYM_DOT.sub("", text))
    phrases = (tuple(_WORD_SEPARATOR.sub(" ", segment).split()) for segment in _PHRASE_SEPARATOR.split(text))
    return list(filter(None, phrases))


def _to_phrases(lines: Iterable[str]) -> set[Phrase]:
    """Return the `lines` that consist of exactly one phrase."""
    return {phrases[0] for phrases in map(_split_phrases, lines) if len(phrases) == 1}


@cache
def _read_phrases(file_name: str) -> set[Phrase]:
    return _to_phrases(read_word_list(file_name))
