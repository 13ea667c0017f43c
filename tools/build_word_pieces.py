"""Build the skill extractor's general word vectors from the static model potion-base-32M (MIT).

The vectors are projected on the principal components of the built-in keywords' words, and quantized.
"""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from metier.scorers.subword import QuantizedRows
from metier.skills.passages import split_label
from metier.skills.words import WordPieces
from metier.taxonomy.builtin import read_isco, read_soc

MODEL = "minishlab/potion-base-32M"
DIMENSION = 256


def build_word_pieces() -> WordPieces:
    vocabulary = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())["model"]["vocab"]
    pieces = [piece for piece in vocabulary if re.fullmatch(r"(?:##)?[a-z0-9]+|[+#]", piece)]
    vectors = load_file(hf_hub_download(MODEL, "model.safetensors"))["embeddings"]
    vectors = vectors[[vocabulary[piece] for piece in pieces]]
    indices = {piece: index for index, piece in enumerate(pieces)}
    terms = pl.concat([read_soc().terms, read_isco().terms]).filter(kind="keyword")
    words = sorted({word for text in terms["text"] for word in split_label(text, "en")})
    samples = WordPieces(indices, QuantizedRows.from_vectors(vectors)).encode_words(words)
    components = np.linalg.eigh(samples.T @ samples).eigenvectors[:, -DIMENSION:]
    # A random rotation gives every dimension the same variance, which the quantization assumes.
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((DIMENSION, DIMENSION), np.float32)).Q
    return WordPieces(indices, QuantizedRows.from_vectors(vectors @ (components @ rotation)))


if __name__ == "__main__":
    build_word_pieces().save()
