"""Detection of text that names no job of the respondent: placeholders, not working, negations, relatives."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from metier.coding.predictions import Status
from metier.taxonomy.builtin import read_isco_phrases
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.text.normalization import BREAK, END, compute_title_keys
from metier.text.tokenizer import KeyTable, tokenize
from metier.text.word_lists import read_word_list

_MAX_ANSWER_LENGTH = 200
_NUMBERS = [str(number) for number in chain(range(1, 100), range(1950, 2100))]

# What follows one of these words is a circumstance, not a job: "unemployed due to a plant closure".
_REASON_WORDS = ("due", "because", "owing", "since", "until")
_REASON = re.compile(rf" (?:{'|'.join(_REASON_WORDS)}) .*")
_CLAUSE_SEPARATOR = re.compile(
    r"([,;:()\[\]/!]|\.\s|\s[-–—]+\s|\s(?=(?:but|and|just)\s)|(?<!\band)(?<!\bbut)\s(?=i am\b|i'?m\b))",
    re.IGNORECASE,
)

_SPOUSES = ("wife", "widow", "widower", "husband", "spouse")
_RELATIVES = (*_SPOUSES, "son", "daughter", "mother", "father", "mom", "mum", "dad", "brother", "sister")
_SPOUSE = f"(?:{'|'.join(_SPOUSES)})"
_RELATIVE = f"(?:{'|'.join(_RELATIVES)})"
# "Carer for my wife" and "mid wife" are jobs.
_MODIFIER = r"(?!(?:for|to|of|with|after|my|mid|carer|caregiver)\b)[\w.]+"
_CLAUSE_START = r"(?:(?:and|but|just) )?(?:i am |i'?m |i |am )?"
_DISCLAIMED_CLAUSE = re.compile(
    _CLAUSE_START
    + "(?:"
    + "|".join(
        [
            r"(?:have |was )?(?:not|never|no longer)"
            r"(?: (?:really|actually|currently|yet|been|was|worked|working|employed|work|as))* an? .+",
            r"(?:do not|don'?t) work as .+",
            rf"(?:{_MODIFIER} ){{0,3}}\w+(?:'s|s') (?:{_SPOUSE}|son|daughter)",
            rf"(?:an? )?{_MODIFIER} (?:wife|widow|spouse)",
            rf"(?:an? |the )?(?:{_SPOUSE}|son|daughter) (?:of|to) .+",
            rf"(?:my )?(?:late )?{_RELATIVE}(?: is| was| works| worked|'s an?) .+",
            r"married to .+",
        ]
    )
    + ")"
)
# Without an article, "not" negates a job only at the start: "Engineer, not elsewhere classified" is one.
_NEGATED_OPENING = re.compile(
    rf"{_CLAUSE_START}not (?!(?:for|4|elsewhere|otherwise|currently|working|employed)\b).+"
)
_TRIGGER_WORDS = ("not", "never", "longer", "dont", "married", *_RELATIVES, *_REASON_WORDS)


class PhraseGrammar:
    """Matches a title key that consists of at least one of `phrases` and any number of `filler_words`."""

    def __init__(self, phrases: set[str], filler_words: Iterable[str]) -> None:
        self._phrases = phrases
        self._filler_words = set(filler_words)
        self._max_word_count = max(phrase.count(" ") for phrase in phrases) + 1

    def is_match(self, key: str) -> bool:
        """Return whether any segmentation of `key` fits. Phrases overlap, so a greedy one is not enough."""
        words = key.split()
        # For each prefix length that can be segmented: the most phrases in any of its segmentations.
        phrase_counts = {0: 0}
        for start, word in enumerate(words):
            if start not in phrase_counts:
                continue
            if word in self._filler_words:
                phrase_counts[start + 1] = max(phrase_counts.get(start + 1, 0), phrase_counts[start])
            for end in range(start + 1, min(start + self._max_word_count, len(words)) + 1):
                if " ".join(words[start:end]) in self._phrases:
                    phrase_counts[end] = max(phrase_counts.get(end, 0), phrase_counts[start] + 1)
        return phrase_counts.get(len(words), 0) > 0


class NonJobFilter:
    """Gives a status to text that names no job, unless the taxonomy lists it as a title ("student")."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self._taxonomy = taxonomy
        vocabulary = set(" ".join(chain.from_iterable(_read_phrase_lists())).split())
        # `_select_rows_to_check` relies on this order: END, the trigger words, then the other words.
        self._word_table = KeyTable.from_words(
            [END, *_TRIGGER_WORDS, BREAK, *vocabulary.difference(_TRIGGER_WORDS)]
        )

    def filter_jobs(self, jobs: Jobs) -> tuple[Jobs, np.ndarray]:
        """Return the jobs without placeholders and disclaimed clauses, and the status of each.

        The status is `coded` for a row that may name a job.
        """
        statuses = np.zeros(len(jobs), np.int8)
        rows = self._select_rows_to_check(jobs)
        if not rows:
            return jobs, statuses
        titles = list(jobs.titles)
        for row, key in zip(rows, compute_title_keys([titles[row] for row in rows]), strict=True):
            status = self._classify_key(key)
            if status == Status.coded:
                titles[row], status = self._remove_disclaimed_clauses(titles[row], key)
            elif self._is_taxonomy_title(key):
                status = Status.coded
            if status in (Status.empty, Status.no_match) and jobs.descriptions is not None:
                titles[row] = ""
                description_status = self._classify_description(jobs.descriptions[row])
                status = status if description_status == Status.empty else description_status
            statuses[row] = status
        if titles != jobs.titles:
            jobs = replace(jobs, titles=titles)
        return jobs, statuses

    def _select_rows_to_check(self, jobs: Jobs) -> list[int]:
        """Return the rows whose title has a trigger word, or consists only of words in the word lists."""
        word_indices = self._word_table.find(tokenize(jobs.normalized_titles).hashes)
        word_rows = (word_indices == 0).cumsum()
        is_selected = np.bincount(word_rows[word_indices < 0], minlength=len(jobs)) == 0
        is_selected[word_rows[(word_indices > 0) & (word_indices <= len(_TRIGGER_WORDS))]] = True
        return np.flatnonzero(is_selected).tolist()

    def _classify_key(self, key: str) -> Status:
        """Return `empty`, `not_working`, or `coded` if the title key may name a job."""
        if key in self._placeholders:
            return Status.empty
        if len(key) >= _MAX_ANSWER_LENGTH:
            return Status.coded
        if self._not_working.is_match(key):
            return Status.not_working
        return Status.empty if self._form_note.is_match(key) else Status.coded

    def _classify_description(self, description: str) -> Status:
        if len(description) >= _MAX_ANSWER_LENGTH:
            return Status.coded
        return self._classify_key(compute_title_keys([description])[0])

    def _remove_disclaimed_clauses(self, title: str, key: str) -> tuple[str, Status]:
        """Remove the clauses that negate a job, give a relative's, or give a reason for not working."""
        if set(_TRIGGER_WORDS).isdisjoint(key.split()):
            return title, Status.coded
        segments = _CLAUSE_SEPARATOR.split(title)
        kept_segments = []
        status_if_empty = Status.no_match
        for index, segment in enumerate(segments):
            clause = " ".join(segment.lower().replace("’", "'").replace("-", " ").split()).strip('."')
            before_reason, reason_count = _REASON.subn("", clause)
            if reason_count and self._not_working.is_match(compute_title_keys([before_reason])[0]):
                status_if_empty = Status.not_working
                continue
            is_negated_opening = index == 0 and _NEGATED_OPENING.fullmatch(clause)
            if not is_negated_opening and not _DISCLAIMED_CLAUSE.fullmatch(clause):
                kept_segments.append(segment)
        if len(kept_segments) == len(segments) or self._is_taxonomy_title(key):
            return title, Status.coded
        remainder = "".join(kept_segments)
        status = self._classify_key(compute_title_keys([remainder])[0])
        return remainder, status_if_empty if status == Status.empty else status

    def _is_taxonomy_title(self, key: str) -> bool:
        return key not in self._placeholders and key in self._taxonomy_keys

    @cached_property
    def _placeholders(self) -> set[str]:
        return (_read_phrase_lists().placeholders - self._listed_keys) | {""}

    @cached_property
    def _not_working(self) -> PhraseGrammar:
        lists = _read_phrase_lists()
        return PhraseGrammar(lists.not_working - self._listed_keys, lists.not_working_fillers)

    @cached_property
    def _form_note(self) -> PhraseGrammar:
        lists = _read_phrase_lists()
        return PhraseGrammar(lists.placeholder_markers - self._listed_keys, lists.placeholder_fillers)

    @cached_property
    def _taxonomy_titles(self) -> pl.Series:
        """The taxonomy's titles in lower case. They are slow to compute, and most texts do not need them."""
        terms = self._taxonomy.terms.filter(pl.col("kind") != "keyword")["text"]
        return pl.concat([self._taxonomy.nodes["title"], terms]).str.to_lowercase()

    @cached_property
    def _listed_keys(self) -> set[str]:
        """The keys of the taxonomy's titles that are also placeholders or phrases for not working."""
        lists, titles = _read_phrase_lists(), self._taxonomy_titles
        phrases = [*lists.placeholders, *lists.not_working, *_read_multilingual_phrases()["text"]]
        return set(compute_title_keys(titles.filter(titles.is_in(phrases)).to_list()))

    @cached_property
    def _taxonomy_keys(self) -> set[str]:
        """The keys of the taxonomy's titles that have a trigger word or name a kind of student."""
        titles = self._taxonomy_titles
        has_trigger = titles.str.contains(rf"(?-u:\b)(?:{'|'.join(_TRIGGER_WORDS)}|student)(?-u:\b)")
        return set(compute_title_keys(titles.filter(has_trigger).to_list()))


class _PhraseLists(NamedTuple):
    """The title keys of the word lists, whatever the taxonomy."""

    placeholders: set[str]
    placeholder_markers: set[str]
    placeholder_fillers: set[str]
    not_working: set[str]
    not_working_fillers: set[str]


@cache
def _read_phrase_lists() -> _PhraseLists:
    phrases = _read_multilingual_phrases()
    return _PhraseLists(
        _read_keys("placeholders.txt").union(phrases.filter(kind="placeholder")["key"]),
        _read_keys("placeholder-markers.txt"),
        _read_keys("placeholder-fillers.txt"),
        _read_keys("not-working.txt").union(phrases.filter(kind="not_working")["key"]),
        _read_keys("not-working-fillers.txt").union(_NUMBERS),
    )


@cache
def _read_multilingual_phrases() -> pl.DataFrame:
    """Return the `kind`, lower-case `text` and title `key` of the non-answers in all built-in languages."""
    phrases = read_isco_phrases().filter(pl.col("kind").is_in(["placeholder", "not_working"]))
    keys = pl.Series(compute_title_keys(phrases["text"].to_list()))
    phrases = phrases.with_columns(pl.col("text").str.to_lowercase(), key=keys)
    # One language's short abbreviation, such as "n.d.", is a job title in another.
    return phrases.filter(~pl.col("key").str.contains(r"^[a-z ]{0,3}$"))


def _read_keys(file_name: str) -> set[str]:
    """Return the non-empty title keys of a word list."""
    return set(compute_title_keys(read_word_list(file_name))) - {""}
