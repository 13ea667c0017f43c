"""The five baseline methods from the literature, which compare one vector per concept by cosine.

Each `embed_with_*` function returns, for each side, unit vectors of shape (concept_count, dimension).
"""

import gzip
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from metier.alignment.concepts import Concepts, SimilarityMatrix, sum_by_group
from metier.alignment.profiles import load_or_build_arrays
from metier.errors import MetierError
from metier.numeric.fixed_point import normalize_rows
from metier.text.sentences import SentenceEncoder
from metier.text.sentences.artifacts import load_artifacts

BERT = "google-bert/bert-base-uncased"
_BERT_POOLING_MODES = ["cls", "mean"]
_MAX_SENTENCE_COUNT = 4
_MAX_SENTENCE_TOKENS = 48


def extract_sentences(concepts: Concepts) -> pl.DataFrame:
    """Return each `concept` index with a `text`: its description's first sentences, or else its label."""
    text = pl.coalesce(pl.col("description").replace("", None), "title").str.replace_all(r"\s+", " ")
    sentences = text.str.replace_all(r"([.!?]) (\p{Lu})", "$1\n$2").str.split("\n")
    return (
        concepts.nodes.select(text=sentences.list.head(_MAX_SENTENCE_COUNT))
        .with_row_index("concept")
        .explode("text")
    )


def extract_labels(concepts: Concepts) -> pl.DataFrame:
    """Return each `concept` index with its label as `text`."""
    return concepts.nodes.select(text="title").with_row_index("concept")


def tokenize_text(text: str) -> list[str]:
    """Return the lower-case words of `text`, as they are looked up in a file of word vectors."""
    return re.findall(r"\w+", text.lower())


def compare_vectors(
    source_vectors: np.ndarray, target_vectors: np.ndarray, weight: float
) -> SimilarityMatrix:
    """Score pairs by `weight` times the standardised cosine, whose variance depends on the embedding."""
    scores = source_vectors @ target_vectors.T
    scores -= scores.mean()
    scores *= weight / max(float(scores.std()), 1e-6)
    return SimilarityMatrix(scores, source_vectors, target_vectors)


def embed_with_sbert(sides: Sequence[Concepts], encoder: SentenceEncoder) -> list[np.ndarray]:
    """Embed each concept of `sides` as the mean of its sentences' vectors from `encoder`."""
    return [_average_vectors(texts, encode_texts(texts, encoder)) for texts in map(extract_sentences, sides)]


def embed_with_bert(sides: Sequence[Concepts], model_name: str, pooling: str) -> list[np.ndarray]:
    """Like `embed_with_sbert`, for a model name or directory and the `pooling` "cls" or "mean"."""
    directory = Path(model_name).expanduser()
    artifacts = load_artifacts(
        directory.resolve() if directory.is_dir() else SentenceEncoder.load(model_name).name
    )
    # One pass computes and caches the concatenation of both poolings.
    pooling_config = replace(artifacts.pooling_config, pooling=_BERT_POOLING_MODES, steps=[], dimension=None)
    artifacts = replace(artifacts, pooling_config=pooling_config, fingerprint=f"{artifacts.fingerprint} 2")
    encoder = SentenceEncoder(model_name, artifacts)
    embeddings = []
    for texts in map(extract_sentences, sides):
        vectors_by_mode = np.hsplit(encode_texts(texts, encoder), len(_BERT_POOLING_MODES))
        embeddings.append(_average_vectors(texts, vectors_by_mode[_BERT_POOLING_MODES.index(pooling)]))
    return embeddings


def embed_with_fasttext(side_texts: Sequence[pl.DataFrame], path: Path) -> list[np.ndarray]:
    """Embed each text as the mean of its words' vectors, and each concept as the mean of its texts.

    Args:
        side_texts: Each side's result of `extract_labels` or `extract_sentences`.
        path: A .vec or .vec.gz file. Words that it lacks are ignored.
    """
    side_tokens = [[tokenize_text(text) for text in texts["text"]] for texts in side_texts]
    vocabulary = {word for token_lists in side_tokens for tokens in token_lists for word in tokens}
    word_indices, word_vectors = _read_word_vectors(path, vocabulary)
    embeddings = []
    for texts, token_lists in zip(side_texts, side_tokens, strict=True):
        occurrences = [
            (text_index, word_indices[word])
            for text_index, tokens in enumerate(token_lists)
            for word in tokens
            if word in word_indices
        ]
        if not occurrences:
            raise MetierError(f"{path.name} has none of a taxonomy's words. Check the language of `vectors`.")
        text_indices, vector_indices = np.array(occurrences).T
        text_vectors = sum_by_group(text_indices, word_vectors[vector_indices], texts.height)
        embeddings.append(_average_vectors(texts, text_vectors))
    return embeddings


def encode_texts(texts: pl.DataFrame, encoder: SentenceEncoder) -> np.ndarray:
    """Return the vector from `encoder` of each `text` of `texts`. The result is cached on disk."""

    def build_arrays() -> dict[str, np.ndarray]:
        return {"vectors": encoder.encode(texts["text"].to_list(), max_tokens=_MAX_SENTENCE_TOKENS)}

    return load_or_build_arrays(f"sentences {encoder.fingerprint}", texts, build_arrays)["vectors"]


def _average_vectors(texts: pl.DataFrame, vectors: np.ndarray) -> np.ndarray:
    """Return the normalised mean of each concept's normalised `vectors`."""
    concept_indices = texts["concept"].to_numpy()
    return normalize_rows(sum_by_group(concept_indices, normalize_rows(vectors), concept_indices.max() + 1))


def _read_word_vectors(path: Path, vocabulary: Collection[str]) -> tuple[dict[str, int], np.ndarray]:
    """Return the row index of each word of `vocabulary` in the file, and the vectors of those words."""
    advice = (
        "`vectors` takes fastText's text format (.vec or .vec.gz), with a word and its numbers on each line."
    )
    if not path.is_file() or ".bin" in path.suffixes:
        raise MetierError(f"{path} is not a file of word vectors. {advice}")
    numbers_by_word: dict[str, str] = {}
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for line_index, line in enumerate(file):
                word, _, numbers = line.partition(" ")
                is_header = line_index == 0 and numbers.strip().isdecimal()
                # The file is sorted by frequency, so the first capitalisation is the commonest.
                if word.lower() in vocabulary and not is_header:
                    numbers_by_word.setdefault(word.lower(), numbers)
        vectors = np.array([numbers.split() for numbers in numbers_by_word.values()], np.float32)
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise MetierError(f"{path.name} is damaged. {advice}") from error
    return {word: index for index, word in enumerate(numbers_by_word)}, vectors
