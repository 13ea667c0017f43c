"""The sentence encoder."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from threading import Lock

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from metier.errors import MetierError
from metier.text.sentences import vocabulary
from metier.text.sentences.artifacts import EncoderArtifacts, load_artifacts
from metier.text.sentences.hub import ONNX_COPIES, SHORT_NAMES
from metier.text.sentences.runtime import OnnxTransformer, require_onnx_runtime

_CHUNK_TEXT_COUNT = 8192
# Small enough for a batch's activations to stay in the CPU cache.
_BATCH_TOKEN_COUNT = 256
# The tokenizer processes a whole text before it truncates, so long texts are truncated by characters first.
_MAX_CHARACTERS_PER_TOKEN = 32
_MAX_COVERAGE_CHARACTERS = 2000


class SentenceEncoder:
    """Embeds texts, each independently of its batch. It is thread-safe and picklable.

    Attributes:
        name: The Hugging Face name, or the absolute path of the model directory.
        fingerprint: Hash of the prepared weights, tokenizer and configuration.
    """

    def __init__(self, name: str, artifacts: EncoderArtifacts) -> None:
        require_onnx_runtime()
        self.name = name
        self.fingerprint = artifacts.fingerprint
        self._artifacts = artifacts
        self._config = artifacts.pooling_config
        self._tokenizer = Tokenizer.from_buffer(artifacts.tokenizer)
        self._tokenizer_lock = Lock()  # Truncation is state of the tokenizer, not an argument of a call.

    def __reduce__(self) -> tuple[type[SentenceEncoder], tuple[str, EncoderArtifacts]]:
        """Pickle the artifacts, so that the receiving process needs neither the cache nor a network."""
        return type(self), (self.name, self._artifacts)

    @cached_property
    def dimension(self) -> int:
        """The length of an embedding."""
        return self._embed_batch([[0, 0]]).shape[1]

    @cached_property
    def _transformer(self) -> OnnxTransformer:
        """Created on first use, since a run on cached embeddings needs only the fingerprint."""
        return OnnxTransformer(self._artifacts.graph)

    @classmethod
    def load(cls, name_or_folder: str | Path) -> SentenceEncoder:
        """Load an encoder. The first use prepares it and caches the result.

        Args:
            name_or_folder: A Hugging Face name, "english", "multilingual", or a model directory.

        Raises:
            MetierError: The model cannot be found, downloaded or run.
        """
        if isinstance(name_or_folder, str):
            name_or_folder = SHORT_NAMES.get(name_or_folder.lower(), name_or_folder)
        name = str(name_or_folder)
        path = Path(name).expanduser()
        if name and path.is_dir():
            return cls(str(path.resolve()), load_artifacts(path.resolve()))
        # A mistyped path must not be sent to the hub as a name.
        if isinstance(name_or_folder, Path) or path.is_absolute() or path.is_file() or name[:1] in ".":
            raise MetierError(
                f'There is no directory "{name}". An encoder is a directory or a Hugging Face name.'
            )
        name = ONNX_COPIES.get(name, name)
        return cls(name, load_artifacts(name))

    def encode(
        self, texts: Sequence[str], *, max_tokens: int = 64, progress: Callable[[int], None] | None = None
    ) -> np.ndarray:
        """Return unit-length float32 embeddings of shape (len(texts), dimension).

        Args:
            texts: The texts to embed.
            max_tokens: Each text is truncated to this many tokens, including special tokens.
            progress: Called after each batch with the number of texts in it.
        """
        embeddings = np.empty((len(texts), self.dimension), np.float32)
        # Polars' core count respects container limits. Threads start only when they are given work.
        with ThreadPoolExecutor(pl.thread_pool_size()) as executor:
            for start in range(0, len(texts), _CHUNK_TEXT_COUNT):
                token_ids = self._tokenize_texts(texts[start : start + _CHUNK_TEXT_COUNT], max_tokens)
                batches = list(_iter_equal_length_batches(token_ids))
                map_batches = executor.map if len(batches) > 1 else map
                batch_ids = [[token_ids[row] for row in rows] for rows in batches]
                results = map_batches(self._embed_batch, batch_ids)
                for rows, batch_embeddings in zip(batches, results, strict=True):
                    embeddings[start + rows] = batch_embeddings
                    if progress:
                        progress(len(rows))
        return embeddings

    def whole_words(self) -> list[str]:
        """Return the vocabulary's alphabetic whole words by token ID, which is usually by frequency."""
        with self._tokenizer_lock:
            return vocabulary.list_whole_words(self._tokenizer)

    def readable(self, texts: Sequence[str]) -> np.ndarray:
        """Return the fraction of each text's letters that the vocabulary covers; 1 without letters.

        A letter is not covered if it maps to the unknown token or its script is not supported.
        Languages that share a script are not distinguished.
        """
        coverage = np.ones(len(texts), np.float32)
        scripts = frozenset(self._artifacts.scripts)
        supports_ascii = "LATIN" in scripts
        with self._tokenizer_lock:
            self._tokenizer.no_truncation()
            for row, raw_text in enumerate(texts):
                if supports_ascii and raw_text.isascii():
                    continue
                text = self._preprocess_text(raw_text, _MAX_COVERAGE_CHARACTERS)
                coverage[row] = vocabulary.compute_letter_coverage(
                    text, self._tokenizer.encode(text), unknown_id=self._artifacts.unknown_id, scripts=scripts
                )
        return coverage

    def _preprocess_text(self, text: str, max_length: int) -> str:
        # The tokenizer rejects lone surrogates, which Python's strings allow.
        text = text.strip()[:max_length].encode(errors="replace").decode()
        return text.lower() if self._config.lower_case else text

    def _tokenize_texts(self, texts: Sequence[str], max_tokens: int) -> list[list[int]]:
        token_limit = min(max_tokens, self._config.max_tokens)
        max_length = token_limit * _MAX_CHARACTERS_PER_TOKEN
        inputs = [self._preprocess_text(self._config.prompt + text, max_length) for text in texts]
        with self._tokenizer_lock:
            special_token_count = self._tokenizer.num_special_tokens_to_add(False)
            if token_limit <= special_token_count:
                raise MetierError(f"`max_tokens` must be more than {special_token_count}, got {max_tokens}.")
            self._tokenizer.enable_truncation(token_limit)
            # Without special tokens, an empty text would have no token to pool.
            return [encoding.ids or [0] for encoding in self._tokenizer.encode_batch_fast(inputs)]

    def _embed_batch(self, token_ids: list[list[int]]) -> np.ndarray:
        token_embeddings = self._transformer.embed_tokens(np.array(token_ids))
        return self._config.pool_tokens(token_embeddings, self._artifacts.dense)


def _iter_equal_length_batches(token_ids: list[list[int]]) -> Iterator[np.ndarray]:
    """Yield row indices grouped by token count, since padding costs time and changes float rounding."""
    lengths = np.array([len(row) for row in token_ids])
    for length in np.unique(lengths)[::-1]:
        rows = np.flatnonzero(lengths == length)
        batch_size = max(1, _BATCH_TOKEN_COUNT // length)
        yield from (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
