"""Conversion of raw job text to plain text, normalised words and title keys.

A batch is joined into one string, so that each step is a single pass in C. No pattern crosses the
separator, so no text affects another.
"""

import codecs
import html
import re
import string
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

# Follows each text of a batch.
END = "\0"
# Separates the phrases of a text.
BREAK = ","

# Each pattern starts with one fixed character, which the regex engine finds several times faster.
_MARKUP = re.compile(
    r"<(?:/?(?:p|li|br|ul|strong)>"  # A fast path for the most frequent tags.
    r"|(?i:script|style)\b[^<>\0]*>[^<\0]*(?:<(?!/?(?i:script|style))[^<\0]*)*"
    r"|/?[a-zA-Z][\w:-]*+(?:[\s/][^<>\0]*+)?>|![^<>\0]*+>)"
)
_ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7};?|#[xX][0-9a-fA-F]{1,6};?|\w{2,8};|nbsp)")
_PUNCTUATION_RULES = (
    (re.compile(rb"\.(?:(?<=\b[a-z]\.)(?=[a-z]\b)|(?<=\bph\.)(?=d\b))"), b""),  # R.N., Ph.D.
    (re.compile(rb",(?<=\d,)hr\b"), b","),  # $25/hr is not about human resources.
    (re.compile(rb"#(?<!\b[cf]#)"), b" "),
    (re.compile(rb"\+(?<!\bc\+)(?<!\bc\+\+)"), b" "),
    (re.compile(rb"-(?:(?<= -)|(?=[ -]))"), BREAK.encode()),
)
_BREAK_CHARACTERS = ",;:|/\\()[]{}!?<>*\n"
_SPACE_CHARACTERS = "".join(
    {*string.punctuation, *map(chr, [*range(1, 32), 127])} - set(_BREAK_CHARACTERS + "#+.'-")
)
_ASCII_TRANSLATION = bytes.maketrans(
    (string.ascii_uppercase + _BREAK_CHARACTERS + _SPACE_CHARACTERS).encode(),
    (string.ascii_lowercase + BREAK * len(_BREAK_CHARACTERS) + " " * len(_SPACE_CHARACTERS)).encode(),
)
_JOINERS_TO_SPACES = bytes.maketrans(b"-.", b"  ")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_LETTER_REPLACEMENTS = {"ł": "l", "ø": "o", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "’": "", "‘": ""}


def to_plain_text(texts: Sequence[str]) -> list[str]:
    """Remove HTML tags, decode entities and collapse white space."""
    return [" ".join(text.split()) for text in _remove_markup(_join_texts(texts)).split(END)[:-1]]


def normalize_texts(texts: Sequence[str]) -> str:
    """Return one string of lower-case, unaccented words, with BREAK between phrases and END after texts."""
    text = (
        _remove_markup(_join_texts(texts)).encode("ascii", "metier.fold").translate(_ASCII_TRANSLATION, b"'")
    )
    for pattern, replacement in _PUNCTUATION_RULES:
        text = pattern.sub(replacement, text)
    for mark in (BREAK.encode(), END.encode()):
        text = text.replace(mark, b" %s " % mark)
    return text.translate(_JOINERS_TO_SPACES).decode()


def split_title_keys(normalized: str) -> list[str]:
    """Return the title key of each text in `normalized`, a result of `normalize_texts`."""
    return list(map(str.strip, " ".join(normalized.replace(BREAK, "").split()).split(END)))[:-1]


def compute_title_keys(texts: Sequence[str]) -> list[str]:
    """Return each text's normalised words, joined by spaces. Texts with equal keys are the same title."""
    return split_title_keys(normalize_texts(texts))


def has_letters(text: str) -> bool:
    """Return whether `text` has a letter of any script."""
    return any(map(str.isalpha, text))


def _join_texts(texts: Sequence[str]) -> str:
    """Return `texts` with END after each. An END within a text becomes a space."""
    return END.join([text.replace(END, " ") if END in text else text for text in texts] + [""])


def _remove_markup(text: str) -> str:
    # Entities are decoded first, because feeds often escape their HTML once or twice.
    if "&" in text:
        text = _ENTITY.sub(lambda entity: _decode_entity(entity[1]), text)
    return _MARKUP.sub(" ", text) if "<" in text else text


@lru_cache(maxsize=4096)
def _decode_entity(entity: str) -> str:
    return html.unescape(f"&{entity}")


@lru_cache(maxsize=65536)
def _fold_text(text: str) -> bytes:
    """Return non-ASCII `text` as UTF-8, case-folded and without accents."""
    return "".join(map(_fold_character, unicodedata.normalize("NFKD", text).casefold())).encode()


@lru_cache(maxsize=65536)
def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if character.isascii() or character in _LETTER_REPLACEMENTS:
        return _LETTER_REPLACEMENTS.get(character, character)
    if "\u0300" <= character <= "\u036f" or category == "Cf":
        return ""
    if category[0] in "LMN":
        # Where a script has no spaces, each character is a word, and word pairs are character pairs.
        is_unspaced = unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
        return f" {character} " if is_unspaced else character
    return " " if category[0] == "Z" else BREAK


def _handle_encode_error(error: Any) -> tuple[bytes, int]:
    return _fold_text(error.object[error.start : error.end]), error.end


# The ASCII codec copies ASCII at memory speed, and calls this handler for each run of other characters.
codecs.register_error("metier.fold", _handle_encode_error)
