"""Vectorised tokenisation and lookup of normalised text, without a Python string for each word."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LENGTH_MULTIPLIER = np.uint64(0xC2B2AE3D27D4EB4F)
_HASH_SHIFT = np.uint64(29)
_BLOCK_SIZE = 8
# Later bytes of a word affect its hash only through its length.
_MAX_HASHED_BYTES = 128
# The mask at index n keeps the first n bytes of a little-endian block.
_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(_BLOCK_SIZE + 1)], np.uint64)
_COLLISION = -1
_MAX_UNSTEMMED_BYTES = 3
# The byte count of a UTF-8 character, by its first byte.
_UTF8_WIDTHS = 1 + np.searchsorted([0xC0, 0xE0, 0xF0], np.arange(256), side="right")


class Tokens(NamedTuple):
    """The byte range of each word in the UTF-8 `text`, and its 64-bit hash."""

    text: bytes
    starts: np.ndarray
    ends: np.ndarray
    hashes: np.ndarray

    def decode_words(self, indices: np.ndarray) -> list[str]:
        """Return the words at the token `indices`."""
        spans = zip(self.starts[indices].tolist(), self.ends[indices].tolist(), strict=True)
        return [self.text[start:end].decode() for start, end in spans]


def tokenize(normalized: str) -> Tokens:
    """Split `normalized` at spaces, and hash every word."""
    return _hash_spans(*_split_words(normalized))


def tokenize_stems(normalized: str, stem_length: int) -> Tokens:
    """Return what `tokenize` would if `stem_word` were applied to each word of more than three bytes."""
    text, starts, ends = _split_words(normalized)
    codes = np.frombuffer(text, np.uint8)
    ends = ends - ((codes[ends - 1] == ord("s")) & (ends - starts > _MAX_UNSTEMMED_BYTES))
    # A word's letters are taken to be of one script, and so as wide as its first.
    return _hash_spans(text, starts, np.minimum(ends, starts + stem_length * _UTF8_WIDTHS[codes[starts]]))


def _split_words(normalized: str) -> tuple[bytes, np.ndarray, np.ndarray]:
    """Return `normalized` as padded UTF-8, and the start and end offset of each word."""
    text = b"".join((b" ", normalized.encode(), b" " * _BLOCK_SIZE))
    is_space = np.frombuffer(text, np.uint8) == ord(" ")
    starts, ends = (np.flatnonzero(is_space[1:] != is_space[:-1]) + 1).reshape(-1, 2).T
    return text, starts, ends


def _hash_spans(text: bytes, starts: np.ndarray, ends: np.ndarray) -> Tokens:
    """Hash each `text[start:end]` in blocks of eight bytes."""
    # An overlapping view: blocks[i] is the eight bytes from offset i.
    blocks = np.ndarray(len(text) - _BLOCK_SIZE + 1, "<u8", text, strides=1)
    hashes = (ends - starts).astype(np.uint64) * _LENGTH_MULTIPLIER
    pending: slice | np.ndarray = slice(None)
    for offset in range(0, _MAX_HASHED_BYTES, _BLOCK_SIZE):
        block_starts = starts[pending] + offset
        remaining_sizes = ends[pending] - block_starts
        values = blocks[block_starts] & _BYTE_MASKS[np.minimum(remaining_sizes, _BLOCK_SIZE)]
        mixed = (hashes[pending] ^ values) * _HASH_MULTIPLIER
        hashes[pending] = mixed ^ (mixed >> _HASH_SHIFT)
        has_more = remaining_sizes > _BLOCK_SIZE
        pending = np.flatnonzero(has_more) if isinstance(pending, slice) else pending[has_more]
        if not len(pending):
            break
    return Tokens(text, starts, ends, hashes.view(np.int64))


class KeyTable:
    """A hash table from distinct int64 keys to their indices. Collisions fall back to binary search."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        self._order = keys.argsort()
        self._sorted_keys = keys[self._order]
        # At least eight slots for each key make collisions rare.
        slot_bits = len(keys).bit_length() + 3
        self._shift = np.uint64(64 - slot_bits)
        slots = self._compute_slots(keys)
        indices = np.arange(len(keys))
        self._indices_by_slot = np.zeros(1 << slot_bits, np.int32)
        self._indices_by_slot[slots] = indices
        self._indices_by_slot[slots[self._indices_by_slot[slots] != indices]] = _COLLISION

    @classmethod
    def from_words(cls, words: Sequence[str]) -> KeyTable:
        """Return the table of the `tokenize` hashes of distinct `words`, which contain no spaces."""
        return cls(tokenize(" ".join(words)).hashes)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Return the index of each of `keys` in the table, or -1."""
        indices = self._indices_by_slot[self._compute_slots(keys)].astype(np.int64)
        collisions = np.flatnonzero(indices == _COLLISION)
        indices[collisions] = self._order[self._sorted_keys[:-1].searchsorted(keys[collisions])]
        return np.where(self._keys[indices] == keys, indices, -1)

    def _compute_slots(self, keys: np.ndarray) -> np.ndarray:
        return ((keys.view(np.uint64) * _HASH_MULTIPLIER) >> self._shift).view(np.int64)
