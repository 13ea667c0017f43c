"""The words and Unicode scripts that a tokenizer's vocabulary covers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import cache

from tokenizers import Encoding, Tokenizer

# English vocabularies hold other alphabets too, but only as single letters and a few suffixes.
_MIN_SUBWORD_COUNT = 100
# Chinese is tokenised by character, and needs thousands of them.
_MIN_CHARACTER_COUNT = 2000
# Above this fraction of tokens with a word-start marker, the vocabulary is taken to use such markers.
_MIN_MARKED_FRACTION = 0.1


def list_whole_words(tokenizer: Tokenizer) -> list[str]:
    """Return the alphabetic tokens of at least two letters that can start a word, ordered by token ID."""
    tokens = _get_tokens_by_id(tokenizer)
    # SentencePiece and byte-level BPE mark the start of a word; WordPiece marks the rest, with ##.
    word_start_ids = [index for index, token in tokens.items() if len(token) > 1 and token[0] in "▁Ġ"]
    if len(word_start_ids) > len(tokens) * _MIN_MARKED_FRACTION:
        words = [word.strip() for word in tokenizer.decode_batch([[index] for index in word_start_ids])]
    else:
        words = [token.removesuffix("</w>") for token in tokens.values()]
    return list(dict.fromkeys(word for word in words if len(word) > 1 and word.isalpha()))


def list_supported_scripts(tokenizer: Tokenizer) -> list[str]:
    """Return the scripts that have enough tokens for the model to have been trained on them."""
    subword_counts: Counter[str] = Counter()
    character_counts: Counter[str] = Counter()
    for decoded in tokenizer.decode_batch([[index] for index in _get_tokens_by_id(tokenizer)]):
        if (token := decoded.lstrip(" #▁")) and (script := _get_script(token[0])):
            (subword_counts if len(token) > 1 else character_counts)[script] += 1
    supported = {script for script, _ in (subword_counts + character_counts).most_common(1)}
    supported |= {script for script, count in subword_counts.items() if count >= _MIN_SUBWORD_COUNT}
    supported |= {script for script, count in character_counts.items() if count >= _MIN_CHARACTER_COUNT}
    return sorted(supported)


def compute_letter_coverage(
    text: str, encoding: Encoding, *, unknown_id: int | None, scripts: Collection[str]
) -> float:
    """Return the fraction of letters in `text` that are in `scripts` and not in an unknown token, or 1."""
    spans = zip(encoding.ids, encoding.offsets, strict=True)
    unknown_indices = {index for token, span in spans if token == unknown_id for index in range(*span)}
    is_covered = [
        script in scripts and index not in unknown_indices
        for index, script in enumerate(map(_get_script, text))
        if script
    ]
    return sum(is_covered) / len(is_covered) if is_covered else 1.0


def _get_tokens_by_id(tokenizer: Tokenizer) -> dict[int, str]:
    return dict(sorted((index, token) for token, index in tokenizer.get_vocab().items()))


@cache
def _get_script(character: str) -> str | None:
    """Return the first word of a letter's Unicode name, such as LATIN or CJK; None for modifier letters."""
    normalized = unicodedata.normalize("NFKC", character)[0]
    if not character.isalpha() or not normalized.isalpha() or unicodedata.category(normalized) == "Lm":
        return None
    return re.split("[ -]", unicodedata.name(normalized, "UNNAMED"))[0]
