"""Parsing of job titles into phrases and a head word, and estimation of their input quality.

In "Senior Nurse Recruiter, Oncology at Mercy" the head is "recruiter": the last word with the HEAD role in
the first phrase that has one. The arrays here have an element for each word of a whole batch.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np

from metier.text.tokenizer import tokenize
from metier.text.vocabulary import (
    AT_ID,
    END_ID,
    FILLER,
    FOREIGN,
    HEAD,
    JOB,
    NUMBER_ID,
    SEPARATOR,
    UNKNOWN_ID,
    OovResolution,
    Vocabulary,
)

# The weight of a word outside the head's phrase, and of one after "at" (an employer or an industry).
SECONDARY_PHRASE_WEIGHT = 0.8
WORKPLACE_WEIGHT = 0.5
# The maximum input quality of text that may be in another language. It is below `REVIEW_THRESHOLD`.
FOREIGN_TEXT_QUALITY = 0.45

# The fraction of a known word that an out-of-vocabulary word counts as: if corrected, or with known n-grams.
_CORRECTED_WORD_SCORE = 0.6
_NGRAM_WORD_SCORE = 0.3
_MIN_NGRAM_COVERAGE = 0.6
# A word, or a main phrase, with a lower score is unknown.
_MIN_KNOWN_SCORE = 0.5
# A shorter unknown word after the head is probably an abbreviation.
_MIN_FOREIGN_WORD_LENGTH = 5
_MIN_QUALITY_WITH_HEAD = 0.6
_MAX_QUALITY_WITHOUT_HEAD = 0.85


class ParsedTitles(NamedTuple):
    """The content words of a batch of titles, as parallel arrays. Separators and fillers are omitted.

    Attributes:
        size: The number of titles.
        row: The index of each word's title.
        word: Its word ID.
        weight: Its feature weight, which is 1 in the title's main phrase.
        length: Its length as written.
        head: The index, in these arrays, of its title's head, or -1.
        continues_phrase: Whether it is in the same phrase as the previous word.
        oov: The resolution of each out-of-vocabulary word, by its index in these arrays.
    """

    size: int
    row: np.ndarray
    word: np.ndarray
    weight: np.ndarray
    length: np.ndarray
    head: np.ndarray
    continues_phrase: np.ndarray
    oov: dict[int, OovResolution]


def parse_titles(normalized: str, vocabulary: Vocabulary) -> ParsedTitles:
    """Parse the titles in `normalized`, a result of `normalize_texts`."""
    tokens = tokenize(normalized)
    word_ids = vocabulary.look_up(tokens)
    lengths = vocabulary.lengths[word_ids]
    oov_indices = np.flatnonzero(word_ids == UNKNOWN_ID)
    oov_words = tokens.decode_words(oov_indices)
    resolutions = list(map(vocabulary.resolve_oov, oov_words))
    word_ids[oov_indices] = [resolution.word_id for resolution in resolutions]
    lengths[oov_indices] = list(map(len, oov_words))

    roles = vocabulary.roles[word_ids]
    is_end = word_ids == END_ID
    rows = is_end.cumsum()
    phrases = (roles & SEPARATOR > 0).cumsum()
    title_count = int(rows[-1]) if len(rows) else 0
    is_workplace = _mark_workplaces(word_ids, is_end)

    is_content = (roles & (SEPARATOR | FILLER) == 0) & (word_ids != NUMBER_ID)
    content_indices = (is_content.cumsum() - 1)[oov_indices].tolist()
    oov = dict(compress(zip(content_indices, resolutions, strict=True), is_content[oov_indices].tolist()))
    word_ids, lengths, roles, rows, phrases, is_workplace = (
        array[is_content] for array in (word_ids, lengths, roles, rows, phrases, is_workplace)
    )

    head_candidates = np.flatnonzero((roles & HEAD > 0) & ~is_workplace)
    heads = _select_heads(head_candidates, rows, phrases, title_count)[rows]
    weights = np.ones(len(word_ids), np.float32)
    weights[(heads >= 0) & (phrases != phrases[heads])] = SECONDARY_PHRASE_WEIGHT
    weights[is_workplace] = WORKPLACE_WEIGHT
    continues_phrase = np.zeros(len(word_ids), bool)
    continues_phrase[1:] = phrases[1:] == phrases[:-1]
    return ParsedTitles(title_count, rows, word_ids, weights, lengths, heads, continues_phrase, oov)


def _mark_workplaces(word_ids: np.ndarray, is_end: np.ndarray) -> np.ndarray:
    """Return a mask of the words from "at" to the end of the title, except in "at-home tutor"."""
    indices = np.arange(len(word_ids))
    previous_ends = np.maximum.accumulate(np.where(is_end, indices, -1))
    is_inner_at = (word_ids == AT_ID) & (indices > previous_ends + 1)
    return np.maximum.accumulate(np.where(is_inner_at, indices, -1)) > previous_ends


def _select_heads(
    candidates: np.ndarray, rows: np.ndarray, phrases: np.ndarray, title_count: int
) -> np.ndarray:
    """Return, for each title, the last of `candidates` in its first phrase that has any, or -1."""
    first_phrases = np.full(title_count, np.iinfo(np.int64).max)
    np.minimum.at(first_phrases, rows[candidates], phrases[candidates])
    candidates = candidates[phrases[candidates] == first_phrases[rows[candidates]]]
    heads = np.full(title_count, -1)
    np.maximum.at(heads, rows[candidates], candidates)
    return heads


def estimate_input_quality(
    titles: ParsedTitles, vocabulary: Vocabulary, is_in_known_bigram: np.ndarray
) -> np.ndarray:
    """Return each title's input quality, from 0 to 1, by the known fraction of its main phrase's letters.

    It is at most FOREIGN_TEXT_QUALITY if that phrase has a foreign word, mostly unknown words, or an unknown
    word after its head: "chef de projet" is not a chef.

    Args:
        titles: The parsed titles.
        vocabulary: Supplies the FOREIGN roles.
        is_in_known_bigram: A mask of the words that do not count as foreign, like "de" in "chef de partie".
    """

    def sum_by_title(values: np.ndarray) -> np.ndarray:
        return np.bincount(titles.row, values, titles.size)

    is_foreign = (vocabulary.roles[titles.word] & FOREIGN > 0) & ~is_in_known_bigram
    word_scores = np.where(is_foreign, 0.0, 1.0)
    word_scores[list(titles.oov)] = list(map(_score_oov_word, titles.oov.values()))
    is_main = titles.weight == 1
    main_lengths = titles.length * is_main
    known_fraction = sum_by_title(main_lengths * word_scores) / np.maximum(sum_by_title(main_lengths), 1)
    quality = np.where(
        sum_by_title(titles.head >= 0) > 0,
        _MIN_QUALITY_WITH_HEAD + (1 - _MIN_QUALITY_WITH_HEAD) * known_fraction,
        _MAX_QUALITY_WITHOUT_HEAD * known_fraction,
    )

    is_after_head = (titles.head >= 0) & (titles.head < np.arange(len(word_scores)))
    is_unknown = (word_scores < _MIN_KNOWN_SCORE) & (titles.length >= _MIN_FOREIGN_WORD_LENGTH)
    has_foreign_word = sum_by_title(is_main & (is_foreign | (is_unknown & is_after_head))) > 0
    may_be_foreign = has_foreign_word | (known_fraction < _MIN_KNOWN_SCORE)
    return np.where(may_be_foreign, np.minimum(quality, FOREIGN_TEXT_QUALITY), quality)


def _score_oov_word(resolution: OovResolution) -> float:
    if resolution.word_id != UNKNOWN_ID:
        return _CORRECTED_WORD_SCORE
    return _NGRAM_WORD_SCORE if resolution.ngram_coverage >= _MIN_NGRAM_COVERAGE else 0.0


def detect_foreign_titles(titles: ParsedTitles, vocabulary: Vocabulary) -> np.ndarray:
    """Return whether each title's main phrase has a word of another language that no training title had.

    This is for English models trained on labelled rows, whose vocabularies have no FOREIGN role.
    "de" is in English titles ("chef de partie"), so it counts only before a word that none had.
    """
    is_foreign = vocabulary.is_untrained_foreign[titles.word]
    is_untrained = vocabulary.roles[titles.word] & JOB == 0
    is_de = titles.word == vocabulary.word_ids.get("de", -1)
    is_foreign[:-1] |= is_de[:-1] & titles.continues_phrase[1:] & is_untrained[1:]
    return np.bincount(titles.row[is_foreign & (titles.weight == 1)], minlength=titles.size) > 0
