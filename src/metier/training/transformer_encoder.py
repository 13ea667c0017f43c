"""Fine-tuning of a Hugging Face transformer, and its export to ONNX."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch.nn import functional

from metier.devices import copy_to_device, select_device
from metier.errors import MetierError, import_extra
from metier.progress import Progress
from metier.scorers.transformer import InputConfig, TransformerModel
from metier.text.jobs import Jobs
from metier.text.sentences.artifacts import (
    EncoderArtifacts,
    prepare_artifacts,
    read_tokenizer,
    wrap_encoder_errors,
)
from metier.text.sentences.export import load_model, silence_transformers
from metier.text.sentences.hub import ORIGINAL_MODELS, download_snapshot
from metier.text.sentences.model_files import has_safetensors
from metier.text.sentences.pooling import read_pooling_config
from metier.training.config import TrainingConfig
from metier.training.loop import Schedule, TrainableEncoder
from metier.training.training_set import TrainingSet

# None of these matches source code or a pickle.
_FILE_PATTERNS = [
    "*.json",
    "*.model",
    "*vocab.txt",
    "*merges.txt",
    "model*.safetensors",
    "[0-9]_*/model.safetensors",
]
# RoBERTa reserves two position embeddings.
_RESERVED_POSITION_COUNT = 2
_MAX_INFERRED_TOKENS = 512

_DEFAULT_EPOCHS = 4
_DEFAULT_BATCH_SIZE = 32
_LOGIT_SCALE = 32.0
# Adam moves a weight by about rate * sqrt(steps). Fixing that product prevents overconfidence in long runs.
_HEAD_DISPLACEMENT = 0.04
# The peak learning rate up to _BASE_WIDTH. For a wider network it is inversely proportional to the width.
_BASE_LEARNING_RATE = 1e-4
_BASE_WIDTH = 384
# Training drops one of a posting's two fields with these probabilities, so that either suffices.
_TITLE_DROPOUT = 0.05
_DESCRIPTION_DROPOUT = 0.1


class PretrainedTransformer(NamedTuple):
    """A PyTorch transformer, with its tokenizer and its maximum sequence length."""

    name: str
    network: Any
    tokenizer: Tokenizer
    max_tokens: int

    @classmethod
    def load(cls, name: str) -> PretrainedTransformer:
        """Load the Hugging Face name or directory `name`, or raise `MetierError`."""
        with _wrap_fine_tuning_errors(name):
            pooling_config, _, directory = read_pooling_config(_resolve_directory(name))
            if not has_safetensors(directory):
                raise MetierError("Fine-tuning needs its model.safetensors, not an ONNX file or a pickle.")
            network = load_model(directory).float()
            # Sentence encoders often state a lower limit than their position embeddings allow.
            position_count = getattr(network.config, "max_position_embeddings", 0) - _RESERVED_POSITION_COUNT
            max_tokens = max(pooling_config.max_tokens, min(position_count, _MAX_INFERRED_TOKENS))
            return cls(name, network, read_tokenizer(directory), max_tokens)

    def export_artifacts(self) -> EncoderArtifacts:
        """Export and quantise the current weights. Without a modules.json, the result has mean pooling."""
        with _wrap_fine_tuning_errors(self.name), TemporaryDirectory(prefix="metier-") as temporary_directory:
            model_directory = Path(temporary_directory, "tuned")
            self.network.save_pretrained(model_directory)
            self.tokenizer.save(str(model_directory / "tokenizer.json"))
            return prepare_artifacts(model_directory, Path(temporary_directory))


class TransformerEncoder(TrainableEncoder):
    """Mean pooling over a transformer. Token embeddings are frozen, so unseen tokens stay comparable."""

    logit_scale = _LOGIT_SCALE

    def __init__(
        self,
        pretrained: PretrainedTransformer,
        dataset: TrainingSet,
        config: TrainingConfig,
        device: torch.device,
    ) -> None:
        super().__init__()
        if config.max_tokens > pretrained.max_tokens:
            raise MetierError(
                f"The setting `max_tokens` must be at most {pretrained.max_tokens} for {pretrained.name}, "
                f"got {config.max_tokens}."
            )
        self.pretrained = pretrained
        self.network = pretrained.network
        self.jobs = dataset.jobs
        self.input_config = InputConfig(
            config.max_tokens, bool(self.jobs.descriptions), bool(self.jobs.contexts)
        )
        self.dimension = self.network.config.hidden_size
        self.device = device
        if device.type == "cuda" and self.network._supports_sdpa:
            self.network.set_attn_implementation("sdpa")  # Fused attention needs less time and memory.
        pretrained.tokenizer.enable_truncation(config.max_tokens)
        self.network.get_input_embeddings().requires_grad_(False)
        self._initial_weights = {
            name: tensor.detach().clone() for name, tensor in self._get_trainable().items()
        }

        self._learning_rate = config.learning_rate or _BASE_LEARNING_RATE * min(
            _BASE_WIDTH / self.dimension, 1
        )
        epochs = config.epochs or _DEFAULT_EPOCHS
        batch_size = config.batch_size or _DEFAULT_BATCH_SIZE
        step_count = epochs * dataset.epoch_size / batch_size
        self.schedule = Schedule(epochs, batch_size, _HEAD_DISPLACEMENT / step_count**0.5)

    def reset_parameters(self) -> None:
        self.network.load_state_dict(self._initial_weights, strict=False)

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self._get_trainable().values()), "lr": self._learning_rate}]

    def forward(self, rows: np.ndarray) -> torch.Tensor:
        jobs = self.jobs.take(rows.tolist())
        return self.encode_jobs(_apply_field_dropout(jobs) if self.training else jobs)

    def encode_jobs(self, jobs: Jobs) -> torch.Tensor:
        """Return unit vectors of shape (job_count, dimension)."""
        token_ids, attention_mask = self.tokenize_jobs(jobs)
        with self.create_autocast():
            token_embeddings = self.network(input_ids=token_ids, attention_mask=attention_mask)[0]
        return functional.normalize((token_embeddings.float() * attention_mask[..., None]).sum(dim=1))

    def tokenize_jobs(self, jobs: Jobs) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the right-padded token IDs and the attention mask, of shape (job_count, token_count)."""
        encodings = self.pretrained.tokenizer.encode_batch(self.input_config.build_texts(jobs))
        sequences = [torch.tensor(encoding.ids or [0]) for encoding in encodings]
        token_ids = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True)
        lengths = torch.tensor(list(map(len, sequences)))
        attention_mask = torch.arange(token_ids.shape[1]) < lengths[:, None]
        return copy_to_device(token_ids, self.device), copy_to_device(attention_mask.long(), self.device)

    def create_autocast(self) -> torch.autocast:
        """Return a context that uses bfloat16 if the hardware has it. Emulation is slower than float32."""
        if self.device.type == "cuda":
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_native = torch.cpu._is_avx512_bf16_supported()
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_native)

    def export_scorer(self, class_weights: np.ndarray, bias: np.ndarray) -> tuple[str, TransformerModel]:
        artifacts = self.pretrained.export_artifacts()
        return "transformer", TransformerModel(artifacts, self.input_config, class_weights, bias)

    def _get_trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: tensor for name, tensor in self.network.named_parameters() if tensor.requires_grad}


def load_transformer_encoder(
    name: str, dataset: TrainingSet, config: TrainingConfig, device: str, progress: Progress
) -> TransformerEncoder:
    """Load the transformer `name` for training on `dataset`, and verify that it can be exported."""
    progress("Loading the encoder", 0)
    torch_device = select_device(device)
    pretrained = PretrainedTransformer.load(name)
    encoder = TransformerEncoder(pretrained, dataset, config, torch_device)
    pretrained.export_artifacts()  # An export error must come before hours of training, not after.
    return encoder


def _apply_field_dropout(jobs: Jobs) -> Jobs:
    """Randomly blank the title or the description of the jobs that have both."""
    if jobs.descriptions is None:
        return jobs
    titles, descriptions = list(jobs.titles), list(jobs.descriptions)
    for row, sample in enumerate(torch.rand(len(jobs)).tolist()):
        if not (titles[row] and descriptions[row]):
            continue
        if sample < _TITLE_DROPOUT:
            titles[row] = ""
        elif sample < _TITLE_DROPOUT + _DESCRIPTION_DROPOUT:
            descriptions[row] = ""
    return Jobs(titles, descriptions, jobs.contexts)


def _resolve_directory(name: str) -> Path:
    path = Path(name).expanduser()
    if name and path.is_dir():
        return path
    # A mistyped path must not be sent to the hub as a name.
    if path.is_absolute() or path.is_file() or name[:1] in ".":
        raise MetierError(
            'There is no such directory. `encoder` is "static", a directory or a Hugging Face name.'
        )
    try:
        return download_snapshot(ORIGINAL_MODELS.get(name, name), _FILE_PATTERNS)
    except Exception as error:  # The hub's HTTP library, and so its errors, vary with its version.
        raise MetierError(
            f"It is not a directory, and could not be downloaded from Hugging Face ({type(error).__name__}). "
            "Check the name and the network; for a private or gated model, set HF_TOKEN."
        ) from error


@contextmanager
def _wrap_fine_tuning_errors(name: str) -> Iterator[None]:
    """Convert exceptions to `MetierError`, and silence transformers' own output."""
    transformers = import_extra("transformers", extra="train", purpose="Fine-tuning")
    with wrap_encoder_errors(f'Cannot fine-tune the encoder "{name}"'), silence_transformers(transformers):
        yield
