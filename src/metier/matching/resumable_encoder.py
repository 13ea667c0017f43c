"""Encoding of a taxonomy's texts for its index, which reports progress and resumes after an interruption."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import polars as pl

from metier import storage
from metier.cache import MAX_FILE_COUNT, compute_digest, load_or_build
from metier.progress import show_progress
from metier.text.sentences import SentenceEncoder

# Fewer characters are encoded in about a second, so they are neither reported nor saved.
_MIN_CHARACTER_COUNT = 40_000
_MIN_BLOCK_SIZE = 8192
# An index has several lists of texts, whose blocks must all fit in one directory of the cache.
_MAX_BLOCK_COUNT = MAX_FILE_COUNT // 6
_PROGRESS_DELAY_SECONDS = 1
_BLOCK_KIND = "vectors"
_BLOCK_VERSION = 1


class ResumableEncoder:
    """Keeps each finished block of vectors in the disk cache, until `delete_blocks` is called."""

    def __init__(self, encoder: SentenceEncoder, taxonomy_name: str) -> None:
        self._encoder = encoder
        self._taxonomy_name = taxonomy_name
        self._block_paths: list[Path] = []

    def encode_texts(self, texts: list[str], noun: str) -> np.ndarray:
        """Return the vectors of `texts`, encoding each distinct one once. Progress calls them `noun`."""
        distinct_texts = list(dict.fromkeys(texts))
        row_by_text = {text: row for row, text in enumerate(distinct_texts)}
        rows = [row_by_text[text] for text in texts]
        if sum(map(len, distinct_texts)) < _MIN_CHARACTER_COUNT:
            return self._encoder.encode(distinct_texts)[rows]
        stage = f"Indexing the {noun} of {self._taxonomy_name}, once"
        block_size = max(_MIN_BLOCK_SIZE, math.ceil(len(distinct_texts) / _MAX_BLOCK_COUNT))
        blocks: list[np.ndarray] = []
        encoded_count = 0
        with show_progress(delay_seconds=_PROGRESS_DELAY_SECONDS) as progress:

            def report_batch(text_count: int) -> None:
                nonlocal encoded_count
                encoded_count += text_count
                progress(stage, encoded_count / len(distinct_texts))

            for block_texts in batched(distinct_texts, block_size, strict=False):
                encoded_count = len(blocks) * block_size
                blocks.append(self._load_block(list(block_texts), report_batch))
        return np.concatenate(blocks)[rows]

    def delete_blocks(self) -> None:
        """Delete the saved blocks, once the index no longer needs them."""
        for path in self._block_paths:
            with suppress(OSError):
                path.unlink()

    def _load_block(self, texts: list[str], report_batch: Callable[[int], None]) -> np.ndarray:
        def load(path: Path) -> np.ndarray:
            members = storage.read_archive(path, kind=_BLOCK_KIND, version=_BLOCK_VERSION)[1]
            return np.frombuffer(members["vectors"], np.float32).reshape(len(texts), -1)

        def save(vectors: np.ndarray, path: Path) -> None:
            members = {"vectors": vectors.tobytes()}
            storage.write_archive(path, kind=_BLOCK_KIND, version=_BLOCK_VERSION, header={}, members=members)

        key = compute_digest(self._encoder.fingerprint, [pl.DataFrame({"text": texts})])
        path = storage.get_data_directory() / "unfinished-indexes" / f"{key}.zip"
        self._block_paths.append(path)
        return load_or_build(path, load, partial(self._encoder.encode, texts, progress=report_batch), save)
