"""The transformer model: a fine-tuned encoder on ONNX Runtime, with a linear output layer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load, save

from metier.scorers.base import Encoding, LinearHead, Scores
from metier.text.jobs import Jobs
from metier.text.normalization import has_letters, to_plain_text
from metier.text.sentences import SentenceEncoder
from metier.text.sentences.artifacts import EncoderArtifacts
from metier.text.sentences.pooling import PoolingConfig

# Text is truncated to this many characters for each token, before it is tokenised.
_MAX_CHARACTERS_PER_TOKEN = 12


class InputConfig(NamedTuple):
    """The part of a job that the encoder reads. It reads only the fields that it was trained on.

    Attributes:
        max_tokens: The maximum sequence length.
        descriptions: Whether descriptions are read.
        contexts: Whether contexts are read.
    """

    max_tokens: int
    descriptions: bool
    contexts: bool

    def build_texts(self, jobs: Jobs) -> list[str]:
        """Return "title, context. description" for each job, so that truncation removes the description."""
        blanks = [""] * len(jobs)
        descriptions = to_plain_text(jobs.descriptions) if self.descriptions and jobs.descriptions else blanks
        contexts = to_plain_text(jobs.contexts) if self.contexts and jobs.contexts else blanks
        max_length = self.max_tokens * _MAX_CHARACTERS_PER_TOKEN
        texts = (
            _join_fields(*fields)[:max_length]
            for fields in zip(to_plain_text(jobs.titles), descriptions, contexts, strict=True)
        )
        # The tokenizer rejects lone surrogates, which Python's strings allow.
        return [text.encode(errors="replace").decode() for text in texts]


def _join_fields(title: str, description: str, context: str) -> str:
    if not title and not description:
        return ""  # A context alone is not a job.
    heading = ", ".join(filter(None, (title, context)))
    return ". ".join(filter(None, (heading, description)))


@dataclass(frozen=True, eq=False)
class TransformerModel:
    """A classifier whose job vector is the normalised mean of the token vectors.

    Attributes:
        artifacts: The encoder's graph and tokenizer.
        input_config: The fields and number of tokens that it reads.
        occupations: Class weights of shape (occupation_count, dimension).
        bias: Shape (occupation_count,).
    """

    artifacts: EncoderArtifacts
    input_config: InputConfig
    occupations: np.ndarray
    bias: np.ndarray

    def score(self, jobs: Jobs) -> Scores:
        """Return the logits and input quality of `jobs`."""
        vectors, input_quality, _ = self.embed(jobs)
        return Scores(self._head.compute_logits(vectors), input_quality)

    def embed(self, jobs: Jobs) -> Encoding:
        """Return unit vectors of shape (job_count, dimension), and each job's input quality."""
        texts = self.input_config.build_texts(jobs)
        vectors = self._encoder.encode(texts, max_tokens=self.input_config.max_tokens)
        has_text = np.fromiter(map(has_letters, texts), bool, len(texts))
        return Encoding(vectors, self._encoder.readable(texts) * has_text)

    def pack(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the `settings` and `members` of a `Model`."""
        artifacts = self.artifacts
        settings = {
            "reading": {
                "max_tokens": self.input_config.max_tokens,
                "descriptions": self.input_config.descriptions,
                "contexts": self.input_config.contexts,
            },
            "recipe": artifacts.pooling_config.to_header(),
            "encoder": {
                "scripts": artifacts.scripts,
                "unknown_id": artifacts.unknown_id,
                "fingerprint": artifacts.fingerprint,
            },
        }
        arrays = {
            "occupations": np.ascontiguousarray(self.occupations),
            "bias": np.ascontiguousarray(self.bias),
        }
        members = {
            "model.onnx": artifacts.graph,
            "tokenizer.json": artifacts.tokenizer,
            "weights.safetensors": save(arrays),
        }
        return settings, members

    @classmethod
    def unpack(cls, settings: dict[str, Any], members: dict[str, bytes]) -> TransformerModel:
        """Return the model that `pack` serialised."""
        artifacts = EncoderArtifacts(
            graph=members["model.onnx"],
            tokenizer=members["tokenizer.json"],
            dense={},
            pooling_config=PoolingConfig.from_header(settings["recipe"]),
            scripts=settings["encoder"]["scripts"],
            unknown_id=settings["encoder"]["unknown_id"],
            fingerprint=settings["encoder"]["fingerprint"],
        )
        stored = settings["reading"]
        input_config = InputConfig(stored["max_tokens"], stored["descriptions"], stored["contexts"])
        arrays = load(members["weights.safetensors"])
        return cls(artifacts, input_config, arrays["occupations"], arrays["bias"])

    @cached_property
    def _encoder(self) -> SentenceEncoder:
        return SentenceEncoder("fine-tuned", self.artifacts)

    @cached_property
    def _head(self) -> LinearHead:
        return LinearHead(self.occupations, self.bias)
