"""Sentence encoders from Hugging Face or a local directory, run on ONNX Runtime."""

from metier.text.sentences.encoder import SentenceEncoder
from metier.text.sentences.hub import ENGLISH, MULTILINGUAL

__all__ = ["ENGLISH", "MULTILINGUAL", "SentenceEncoder"]
