"""Words: their canonical forms, stems and vectors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from safetensors.numpy import load, save

from metier.numeric.fixed_point import normalize_rows
from metier.scorers.model_file import FORMAT, ISCO_MODEL_PATH
from metier.scorers.subword import QuantizedRows, SubwordEncoder, SubwordModel
from metier.skills.word_lists import DATA_DIRECTORY, read_sections
from metier.storage import read_archive, write_archive
from metier.text.normalization import compute_title_keys, normalize_texts
from metier.text.stemming import stem_word
from metier.text.word_lists import read_word_list

WORD_PIECES_PATH = DATA_DIRECTORY / "word-pieces.zip"
_ARCHIVE_KIND = "word vectors"
_CONTINUATION_PREFIX = "##"
_MAX_WORD_LENGTH = 40
_FREQUENT_PIECE_COUNT = 10_000
_MAX_CACHED_WORDS = 200_000
# The length of a word's occupational vector, where its general vector has length 1.
_OCCUPATIONAL_WEIGHT = 0.6
_OTHER_LANGUAGE_OCCUPATIONAL_WEIGHT = 1.5

_PLURAL = re.compile(r"(?<=[a-z]{2}[^siu])s$")
_STEM_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=..)ie$|(?<=..)ied$", "y"),
        (r"(?<=...)is(?=e$|ed$|ing$|ation)", "iz"),
        (r"(?<=anal)y(?:sis|tical(?:ly)?|tic|[sz](?:e|ed|ing))$", "yz"),
        (r"(?<=....)(?:ally|ly|al)$", ""),
        (r"(?<=....)(?:at(?:e|ed|ing|ion|ive)|ment|ion|ive|ance|ence)$|(?<=...)(?:ing|ed)$", ""),
        (r"(?<=...)e$", ""),
        (r"(?<=..)([a-z])\1$", r"\1"),
    )
]


@cache
def _read_expansions() -> dict[str, str]:
    """Return the full American word for each short form or British spelling, and infinitives."""
    lines = [*read_word_list("abbreviations.tsv"), *read_sections("words.txt")["irregular verbs"]]
    return dict(line.split(maxsplit=1) for line in lines)


@lru_cache(_MAX_CACHED_WORDS)
def canonicalize_token(token: str, language: str) -> str:
    """Return a token in lower case without accents, and in English without abbreviation."""
    if token.isascii() and token.isalnum():
        word = "ict" if token == "IT" else token.lower()
    else:
        # "Network+" is not "network", nor ".NET" "net".
        word = compute_title_keys([token.replace("+", "plus").replace(".", "dot")])[0].replace(" ", "")
    if language == "en" and not token.isupper():
        word = _read_expansions().get(word, word)
    return word[:_MAX_WORD_LENGTH]


def to_singular(word: str) -> str:
    """Return a canonical word without the "s" of an English plural."""
    return _PLURAL.sub("", word)


@lru_cache(_MAX_CACHED_WORDS)
def compute_stem(word: str, language: str) -> str:
    """Return the stem of a canonical word. Truncating English would join "project" and "Projecturf"."""
    if language != "en":
        return stem_word(word)
    word = to_singular(word)
    for pattern, replacement in _STEM_RULES:
        word = pattern.sub(replacement, word)
    return word


@dataclass(frozen=True, eq=False)
class WordPieces:
    """General English vectors. A word's vector is the sum over its longest pieces, as in BERT's WordPiece."""

    indices: dict[str, int]
    rows: QuantizedRows

    @classmethod
    def load(cls, path: Path = WORD_PIECES_PATH) -> WordPieces:
        """Read the file that `save` wrote."""
        _, members = read_archive(path, kind=_ARCHIVE_KIND, version=1)
        pieces = members["pieces.txt"].decode().splitlines()
        rows = QuantizedRows(**load(members["rows.safetensors"]))
        return cls(dict(zip(pieces, range(len(pieces)), strict=True)), rows)

    def save(self, path: Path = WORD_PIECES_PATH) -> None:
        """Write the pieces and their vectors to `path`."""
        members = {
            "pieces.txt": "\n".join(self.indices).encode(),
            "rows.safetensors": save(self.rows._asdict()),
        }
        write_archive(path, kind=_ARCHIVE_KIND, version=1, header={}, members=members)

    def encode_words(self, words: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each canonical word, or zeros if its script is not Latin."""
        pieces = [self._split_word(word) for word in words]
        starts = np.cumsum([0, *map(len, pieces)])
        indices = np.array([index for word_pieces in pieces for index in word_pieces], np.int64)
        return normalize_rows(self.rows.sum_rows(starts, indices, np.ones(len(indices), np.float32)))

    def is_frequent(self, word: str) -> bool:
        """Return whether a canonical word is among the first pieces, which are in order of frequency."""
        return self.indices.get(to_singular(word), _FREQUENT_PIECE_COUNT) < _FREQUENT_PIECE_COUNT

    def _split_word(self, word: str) -> list[int]:
        indices: list[int] = []
        while word:
            prefix = _CONTINUATION_PREFIX if indices else ""
            length = next((end for end in range(len(word), 0, -1) if prefix + word[:end] in self.indices), 0)
            if length:
                indices.append(self.indices[prefix + word[:length]])
            word = word[length or 1 :]
        return indices


@dataclass(frozen=True, eq=False)
class WordEncoder:
    """Joins a word's general English vector with its vector in the built-in ISCO model, which knows what
    work it belongs to in 20 languages.

    Attributes:
        cache_key: Changes with the contents of either file of vectors.
    """

    cache_key: str
    general: WordPieces
    occupational: SubwordEncoder

    def encode_words(self, words: Sequence[str], language: str) -> np.ndarray:
        """Return unit vectors of shape (len(words), dimension) for canonical words."""
        weight = _OCCUPATIONAL_WEIGHT if language == "en" else _OTHER_LANGUAGE_OCCUPATIONAL_WEIGHT
        occupational, _ = self.occupational.encode_titles(normalize_texts(words))
        return normalize_rows(np.hstack([self.general.encode_words(words), weight * occupational]))


@cache
def load_word_encoder() -> WordEncoder:
    """Return the process's one `WordEncoder`."""
    # `Model.load` would also parse the model's titles in 20 languages, which the encoder does not need.
    header, members = read_archive(ISCO_MODEL_PATH, kind="model", version=FORMAT)
    members = {Path(name).name: content for name, content in members.items()}
    checksums = [_read_checksums(path) for path in (WORD_PIECES_PATH, ISCO_MODEL_PATH)]
    occupational = SubwordModel.unpack(header["settings"], members).encoder
    return WordEncoder(repr(checksums), WordPieces.load(), occupational)


def _read_checksums(path: Path) -> list[int]:
    """Return the CRC-32 of each member of the archive at `path`, from its central directory."""
    with ZipFile(path) as archive:
        return [member.CRC for member in archive.infolist()]
