"""The state of a training run, and the checkpoint file from which it resumes."""

import hashlib
import json
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from metier.errors import MetierError
from metier.storage import write_atomically
from metier.training.training_set import TrainingSet

# Writing the weights after every short epoch would take longer than repeating the epoch.
SAVE_INTERVAL_SECONDS = 30.0
_HASH_CHUNK_SIZE = 4096


class EpochMetrics(NamedTuple):
    """One point of the learning curves. Epochs are numbered from 1."""

    number: int
    training_loss: float
    validation_loss: float
    validation_accuracy: float
    validation_mrr: float
    validation_top_level_accuracy: float

    def to_card(self) -> dict[str, float]:
        """Return the JSON object that the model card stores."""
        return {
            "number": self.number,
            "training_loss": self.training_loss,
            "validation_loss": self.validation_loss,
            "validation_accuracy": self.validation_accuracy,
            "validation_mrr": self.validation_mrr,
            "validation_top_level_accuracy": self.validation_top_level_accuracy,
        }


@dataclass
class TrainerState:
    """Everything that changes from one epoch to the next."""

    network: torch.nn.Module
    optimizer: torch.optim.Optimizer
    history: list[EpochMetrics] = field(default_factory=list)
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)

    def store_best_weights(self) -> None:
        """Copy the network's current weights to `best_weights`."""
        self.best_weights.clear()  # Frees the previous copy first.
        for name, tensor in self.network.state_dict().items():
            self.best_weights[name] = tensor.to("cpu", copy=True)


class Checkpoint:
    """A checkpoint file. One from a run with other data, settings or tensor names is overwritten.

    Args:
        path: The file.
        dataset: The run's training set.
        run_description: JSON-serialisable values that also identify the run.

    Attributes:
        restored_epoch_count: Number of epochs that `restore_state` loaded.
    """

    def __init__(self, path: Path, dataset: TrainingSet, run_description: list[Any]) -> None:
        self.path = path
        self.restored_epoch_count = 0
        self._last_save_time = time.monotonic()
        self._run_hash = hashlib.sha256(json.dumps([dataset.code_sets, *run_description]).encode())
        for array in (dataset.labels, dataset.training_rows, dataset.taxonomy.parents):
            self._run_hash.update(array.tobytes())
        for texts in filter(None, dataset.jobs.fields):
            for start in range(0, len(texts), _HASH_CHUNK_SIZE):
                chunk = "\0".join(texts[start : start + _HASH_CHUNK_SIZE])
                self._run_hash.update(chunk.encode(errors="replace"))

    def save_state(self, state: TrainerState) -> None:
        """Write `state`, unless the last write was less than `SAVE_INTERVAL_SECONDS` ago."""
        if time.monotonic() - self._last_save_time < SAVE_INTERVAL_SECONDS:
            return
        weights = {name: tensor.cpu() for name, tensor in state.network.state_dict().items()}
        sections = {
            "weights": weights,
            # The latest epoch is usually the best, so only the tensors that differ are stored.
            "best": {
                name: tensor for name, tensor in state.best_weights.items() if not tensor.equal(weights[name])
            },
            **state.optimizer.state_dict()["state"],
        }
        arrays = {
            f"{section}/{name}": tensor.cpu().contiguous().numpy()
            for section, tensors in sections.items()
            for name, tensor in tensors.items()
        }
        metadata = {"digest": self._compute_digest(state), "curves": json.dumps(state.history)}
        # Not a zip archive, whose member would hold two more copies of the weights in memory.
        with write_atomically(self.path) as temporary_path:
            save_file(arrays, temporary_path, metadata)
        self._last_save_time = time.monotonic()

    def restore_state(self, state: TrainerState) -> None:
        """Load the file into `state`, if it exists and belongs to this run."""
        if not self.path.exists():
            return
        sections: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        try:
            with safe_open(self.path, "pt") as file:
                metadata = file.metadata() or {}
                if metadata["digest"] != self._compute_digest(state):
                    return
                for key in file.keys():  # noqa: SIM118
                    section, name = key.split("/")
                    sections[section][name] = file.get_tensor(key).clone()
        except (SafetensorError, OSError, KeyError) as error:
            raise MetierError(f"{self.path} is damaged, or is not a Metier checkpoint. Remove it.") from error
        state.network.load_state_dict(sections.pop("weights"))
        state.store_best_weights()
        state.best_weights |= sections.pop("best", {})
        optimizer_state = {int(index): tensors for index, tensors in sections.items()}
        state.optimizer.load_state_dict(state.optimizer.state_dict() | {"state": optimizer_state})
        state.history = [EpochMetrics(*values) for values in json.loads(metadata["curves"])]
        self.restored_epoch_count = len(state.history)

    def _compute_digest(self, state: TrainerState) -> str:
        digest = self._run_hash.copy()
        digest.update(" ".join(state.network.state_dict()).encode())
        return digest.hexdigest()
