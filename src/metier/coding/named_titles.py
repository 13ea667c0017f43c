"""The title that a posting names in its own text, for a job that has none.

A candidate is one of the opening phrases, or a mention: what follows a cue such as "we are seeking a" or
"Position:". Their confidence as titles decides among them.
"""

import html
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from metier.coding.inputs import MAX_TITLE_LENGTH
from metier.coding.predictions import REVIEW_THRESHOLD
from metier.text.jobs import Jobs
from metier.text.word_lists import read_word_list

# The probability that the chosen candidate is the job's title. It multiplies the job's confidences.
NAMED_TITLE_RELIABILITY = 0.93
_MIN_MENTION_CONFIDENCE = 0.3
_MAX_OPENING_PHRASE_COUNT = 3
_MAX_MENTION_COUNT = 8
_MAX_WORD_COUNT = 8
_MAX_MENTION_LENGTH = 100
_MAX_SEARCHED_LENGTH = 8000

_TAG = re.compile(r"<[^<>]*(?:>|$)")
_SEPARATOR = re.compile(r"[\n|,;:!?()\[\]•–—]|\s[-/]\s|(?<=\w{5})\.\s")
# The first of these words ends a title and starts a sentence.
_PROSE_WORD = re.compile(
    r"\b(?:an?|the|this|we|our|you|your|is|are|will|who|that|about|with|for|to|at|in)\b", re.IGNORECASE
)
_NEXT_LABEL = re.compile(r"\s\S+:")
_ORGANIZATION = re.compile(
    r"\b(?:Agency|Authority|Bureau|Center|Company|Department|Division|Group|Office|Program|Section|Team|Unit)"
    r"(?: of|$)"
)
# In "The Buyer will" and "As a Buyer", only the capitals tell a title from other nouns.
_CAPITALIZED = r"\s+([A-Z][\w&/'-]*(?: (?:(?:of|and|&) )?[A-Z][\w&/'-]*)*)"
_CAPITALIZED_MENTION = (
    rf"(?-u)\bTh(?:e|is){_CAPITALIZED}\s+(?:will|shall|position|role|[a-z]+s)\b"
    rf"|\b[Aa]s (?:an?|the|our){_CAPITALIZED}"
)


def restore_named_titles(jobs: Jobs, compute_confidences: Callable[[Jobs], np.ndarray]) -> Jobs:
    """Give each long description without a title its clearest candidate, if any is clear enough.

    This includes titles longer than `MAX_TITLE_LENGTH`, which were moved to the description.

    Args:
        jobs: One chunk of jobs.
        compute_confidences: Returns the confidence of each job's best code.
    """
    if jobs.descriptions is None or all(jobs.titles):
        return jobs
    texts_by_row = {
        row: description
        for row, (title, description) in enumerate(zip(jobs.titles, jobs.descriptions, strict=True))
        if not title and len(description) > MAX_TITLE_LENGTH
    }
    if not texts_by_row:
        return jobs
    candidates = []
    for (row, text), mentions in zip(
        texts_by_row.items(), _find_mentions(list(texts_by_row.values())), strict=True
    ):
        candidates += [(row, phrase, REVIEW_THRESHOLD) for phrase in _split_opening_phrases(text)]
        candidates += [(row, phrase, _MIN_MENTION_CONFIDENCE) for phrase in mentions]
    candidates = [candidate for candidate in candidates if not _ORGANIZATION.search(candidate[1])]
    if not candidates:
        return jobs
    confidences = compute_confidences(Jobs([phrase for _, phrase, _ in candidates]))
    titles, best_confidences = list(jobs.titles), [0.0] * len(jobs)
    for (row, phrase, min_confidence), confidence in zip(candidates, confidences.tolist(), strict=True):
        if confidence >= min_confidence and confidence > best_confidences[row]:
            titles[row], best_confidences[row] = phrase, confidence
    return replace(jobs, titles=titles)


def _split_opening_phrases(text: str) -> list[str]:
    """Return the first phrases of `text`, up to the point at which it becomes prose."""
    opening = _TAG.sub(" ", text[:MAX_TITLE_LENGTH])
    phrases = filter(None, map(str.strip, _SEPARATOR.split(opening)))
    titles = []
    for phrase in list(phrases)[:_MAX_OPENING_PHRASE_COUNT]:
        titles.append(_truncate_to_title(phrase))
        if _PROSE_WORD.search(phrase):
            break
    return list(filter(None, titles))


def _find_mentions(texts: list[str]) -> list[list[str]]:
    """Return the first mentions in each of `texts`. Polars searches for all cues in one pass."""
    # Polars rejects lone surrogates, which Python's strings allow.
    encoded = [html.unescape(text[:_MAX_SEARCHED_LENGTH]).encode(errors="replace") for text in texts]
    marked = (
        pl.Series(encoded)
        .cast(pl.String)
        .str.replace_all(rf"\x00|{_TAG.pattern}", "\n")
        .str.replace_all(_CAPITALIZED_MENTION, "\0${1}${2}\n")
        .str.replace_all(_build_cue_pattern(), "\0")
    )
    passages = marked.str.split("\0").list.slice(1, _MAX_MENTION_COUNT)

    def extract_phrase(passage: str) -> str:
        # Text without its line breaks runs on into the next field: "Position: Baker Location: Leeds".
        value = _NEXT_LABEL.split(passage[:_MAX_MENTION_LENGTH].strip(), maxsplit=1)[0]
        return _truncate_to_title(_SEPARATOR.split(value, maxsplit=1)[0])

    return [list(filter(None, map(extract_phrase, row))) for row in passages.to_list()]


def _truncate_to_title(phrase: str) -> str:
    return " ".join(_PROSE_WORD.split(phrase, maxsplit=1)[0].split()[:_MAX_WORD_COUNT])


@cache
def _build_cue_pattern() -> str:
    """Return a pattern for any cue, longest first, with the colon that may follow it."""
    cues = sorted(read_word_list("title-cues.txt"), key=len, reverse=True)
    labels = "|".join(pl.escape_regex(cue[:-1]) for cue in cues if cue.endswith(":"))
    phrases = "|".join(pl.escape_regex(cue) for cue in cues if not cue.endswith(":"))
    # A Unicode \b would make the search many times slower.
    return rf"(?i)(?:^|[\s[:punct:]•])(?:(?:{phrases})[\s:]+|(?:{labels})\s*[:：])"
