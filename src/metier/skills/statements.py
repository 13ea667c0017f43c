"""The sentences of a posting or résumé, and which of them state no skill: boilerplate and negations."""

import html
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import polars as pl

from metier.skills.word_lists import read_sections

# Fills the space that a tag or a decoded entity leaves. It is the soft hyphen, which normalisation drops.
PADDING = "\xad"
# Separates the cells of a row, and ends any section.
COLUMN_BREAK = "\r\f"
# Replace a tag that starts a list item, and one that ends bold text or a heading.
_ITEM_MARK, _HEADING_MARK = "•", "\v"
_MAX_HEADING_WORDS = 8
# A line of this length that is followed by a lower-case letter was wrapped, as in a PDF.
_MIN_WRAPPED_LINE_LENGTH = 50

_ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7};|#[xX][0-9a-fA-F]{1,6};|\w{2,8};|nbsp)")
_MARKUP = re.compile(
    r"<\xad*+(?:(?i:script|style)\b[^<]*+|![^<>]*+>|(/?[a-zA-Z][\w:-]*+)(?:[\s/][^<>]*+)?>)\xad*+"
)
_BLOCK_TAG = re.compile(
    r"/?(?:p|br|hr|div|li|[uod]l|d[dt]|h[1-6]|t[rdh]|table|section|blockquote|title|body)"
)
_HEADING_END_TAG = re.compile(r"/(?:b|strong|u|h[1-6])")
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]+|\b(?:https?://|www\.)\S+")
# Punctuation in UTF-8 that a publisher read as cp1252.
_MISREAD_CHARACTER = re.compile("â€.|Â.|ï‚.")
_MISREAD_REPLACEMENTS = {"â€™": "'", "â€¢": _ITEM_MARK, "Â·": _ITEM_MARK, "ï‚·": _ITEM_MARK}
_SENTENCE_END = re.compile(
    r"[\n\r\t•·▪●◦■➢✓\uf0a7\uf0b7。；]"
    r"|[.!?](?<!\b[a-zA-Z]\.)(?<!\bvs\.)(?=\s|\xad|[A-Z][a-z]{3})"
    r"| (?:[*] | (?=[A-Z]{3}))"
)
_WRAPPED_LINE_END = re.compile(r"\r?\n *[a-z]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Statement(NamedTuple):
    """A slice of one text. `is_excluded` marks boilerplate and negated words."""

    text_index: int
    start: int
    end: int
    is_excluded: bool


def mask_markup(text: str) -> str:
    """Return `text` without HTML and addresses, with every other character at its original offset."""
    if "&" in text:
        text = _ENTITY.sub(_decode_entity, text)
    if "<" in text:
        text = _MARKUP.sub(_mask_tag, text)
    if "@" in text or "//" in text or "www." in text:
        text = _ADDRESS.sub(lambda match: " " * len(match[0]), text)
    if not text.isascii():
        text = _MISREAD_CHARACTER.sub(_mask_misread_character, _SURROGATE.sub(" ", text))
        text = text.replace("’", "'").replace("\xa0", " ")
    return text


def format_evidence(masked_text: str) -> str:
    """Return a slice of a result of `mask_markup` as plain text on one line."""
    return " ".join(masked_text.replace(PADDING, "").split())


def iter_statements(masked_texts: Sequence[str]) -> Iterator[Statement]:
    """Yield the sentences of results of `mask_markup`, in order. A negation splits its sentence."""
    sentences = pl.DataFrame(
        [(index, *sentence) for index, text in enumerate(masked_texts) for sentence in _iter_sentences(text)],
        {"text_index": pl.Int64, "start": pl.Int64, "text": pl.String, "is_after_bullet": pl.Boolean},
        orient="row",
    )
    for text_index, start, text, is_excluded, has_negation in _classify_sentences(sentences).iter_rows():
        if has_negation and not is_excluded:
            for part_start, part_end, is_negated in _split_negations(text):
                yield Statement(text_index, start + part_start, start + part_end, is_negated)
        else:
            yield Statement(text_index, start, start + len(text), is_excluded)


def _decode_entity(match: re.Match[str]) -> str:
    return html.unescape(f"&{match[1]}").ljust(len(match[0]), PADDING)


def _mask_tag(match: re.Match[str]) -> str:
    name = (match[1] or "").lower()
    mark = _HEADING_MARK if _HEADING_END_TAG.fullmatch(name) else ""
    if _BLOCK_TAG.fullmatch(name):
        mark += _ITEM_MARK if name == "li" else "\r"
    return (mark or " ").ljust(len(match[0]), PADDING)


def _mask_misread_character(match: re.Match[str]) -> str:
    return _MISREAD_REPLACEMENTS.get(match[0], " ").ljust(len(match[0]), PADDING)


def _iter_sentences(text: str) -> Iterator[tuple[int, str, bool]]:
    """Yield the offset and text of each sentence, and whether it follows a bullet."""
    start = 0
    is_after_bullet = False
    for match in _SENTENCE_END.finditer(f"{text}\n"):
        end = match.start()
        if end - start >= _MIN_WRAPPED_LINE_LENGTH and _WRAPPED_LINE_END.match(text, end):
            continue
        if (sentence := text[start:end]).strip(f"{PADDING}{_HEADING_MARK} "):
            yield start, sentence, is_after_bullet
        is_after_bullet = match[0][0] not in "\n\r.!? "
        start = match.end()


def _join_cues(section: str) -> str:
    return f"(?:{'|'.join(read_sections('cues.txt')[section])})"


def _classify_sentences(sentences: pl.DataFrame) -> pl.DataFrame:
    """Return each sentence's `text_index`, `start` and `text`, whether it is excluded, and whether it may
    have a negation. Polars matches long alternations many times faster than `re`.
    """
    words, heading = pl.col("words"), pl.col("heading")
    is_included, is_excluded = pl.col("is_included_heading"), pl.col("is_excluded_heading")
    is_short, is_work = pl.col("is_short"), pl.col("is_work")

    def has_cue(section: str, suffix: str = "") -> pl.Expr:
        return words.str.contains(rf"(?:^|[^a-z0-9]){_join_cues(section)}{suffix}")

    # "Salary: competitive" excludes only its own line.
    is_heading_alone = ~words.str.contains(": ?[^ ]")
    ends_section = is_included | is_work | (is_short & pl.col("text").str.contains(r"[:\v][ \xad]*$"))
    ends_section |= pl.col("text").str.starts_with(COLUMN_BREAK[-1])
    section_change = pl.when(is_excluded & is_heading_alone).then(True).when(ends_section).then(False)
    is_benefit = has_cue("benefits") & ~has_cue("administration")
    is_boilerplate = has_cue("notices") | (~is_work & (is_benefit | has_cue("employer")))
    is_list_item = pl.col("is_after_bullet") | words.str.contains(r"^(?:[-*–]|\d+[.)]) ")
    plain_text = pl.col("text").str.replace_all(PADDING, "", literal=True).str.replace_all(r"\s+", " ")
    return (
        sentences.lazy()
        .with_columns(words=plain_text.str.strip_chars().str.to_lowercase())
        .with_columns(heading=words.str.splitn(":", 2).struct[0].str.strip_chars(" ?!*#"))
        .with_columns(
            is_short=~is_list_item & (heading.str.count_matches(" ") < _MAX_HEADING_WORDS),
            is_work=has_cue("work") & ~has_cue("notices"),
        )
        .with_columns(
            is_included_heading=is_short & heading.str.contains(f"^{_join_cues('included headings')}$")
        )
        .with_columns(
            is_excluded_heading=is_short
            & ~is_included
            & heading.str.contains(f"^{_join_cues('excluded headings')}$")
        )
        .with_columns(is_in_excluded_section=section_change)
        .select(
            *("text_index", "start", "text"),
            is_excluded=pl.col("is_in_excluded_section").forward_fill().over("text_index").fill_null(False)
            | is_excluded
            | (is_included & is_heading_alone)
            | is_boilerplate,
            has_negation=has_cue("negations", "(?:[^a-z]|$)"),
        )
        .collect()
    )


@cache
def _compile_negation() -> re.Pattern[str]:
    """Return a pattern that matches a negation and its scope. In "not required", the scope precedes it."""
    negation, affirmation, requirement, contrast = map(
        _join_cues, ("negations", "affirmations", "requirements", "contrasts")
    )
    return re.compile(
        rf"\b{negation}\b(?![.-]| {affirmation}\b)"
        rf"(?:(?P<requirement> {requirement}\b(?! to\b))|(?:(?!\b{contrast}\b| - )[^;:()–—])*+)",
        re.IGNORECASE,
    )


def _split_negations(sentence: str) -> Iterator[tuple[int, int, bool]]:
    """Yield the start and end of the parts of `sentence`, and whether each is negated."""
    has_preference = re.search(rf"\b{_join_cues('preferences')}\b", sentence, re.IGNORECASE)
    position = 0
    for match in _compile_negation().finditer(sentence):
        start = match.start()
        if match["requirement"] and not has_preference:
            start = max(position, sentence.rfind(";", position, start))
        yield position, start, False
        yield start, match.end(), True
        position = match.end()
    yield position, len(sentence), False
