"""The training loop, and the interface of the encoders that it trains."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch

from metier.coding.embeddings import Embedder
from metier.errors import MetierError
from metier.metrics.ranking import compute_first_hit_ranks
from metier.progress import Progress
from metier.training.checkpoints import Checkpoint, EpochMetrics, TrainerState
from metier.training.losses import Objective
from metier.training.training_set import TrainingSet

_WARMUP_FRACTION = 0.03
_VALIDATION_BATCH_SIZE = 256
# MRR differences below this, divided by the square root of the validation size, count as noise.
_MRR_NOISE_SCALE = 0.2
_METRIC_DECIMALS = 4


class Schedule(NamedTuple):
    """The length of a run, and the peak learning rate of the classifier head."""

    epochs: int
    batch_size: int
    head_learning_rate: float


class TrainingResult(NamedTuple):
    """The metrics of every epoch, and those of the best one."""

    history: list[EpochMetrics]
    best_epoch: EpochMetrics


class TrainableEncoder(torch.nn.Module, ABC):
    """Embeds the rows of one `TrainingSet`.

    Checkpoints and early stopping store its `state_dict()`. Its randomness must come from PyTorch's
    generator, which the loop seeds for each epoch.

    Attributes:
        dimension: Length of its vectors.
        logit_scale: Logits are logit_scale * vector @ class_weights + bias.
        schedule: Its training schedule.
        device: Where it is trained.
        is_cheap_to_refit: Whether it is retrained on the validation rows by default.
    """

    dimension: int
    logit_scale: float
    schedule: Schedule
    device = torch.device("cpu")
    is_cheap_to_refit = False

    @abstractmethod
    def reset_parameters(self) -> None:
        """Restore the untrained weights. It is called before each run."""

    def init_from_labels(self, objective: Objective) -> None:
        """Optionally initialise the encoder and the head `objective` from the labels of its training set."""

    @abstractmethod
    def forward(self, rows: np.ndarray) -> torch.Tensor:
        """Return the vectors of the training set's `rows`, of shape (row_count, dimension), on `device`."""

    @abstractmethod
    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return AdamW's parameter groups, each with its peak `lr`."""

    def update_sparse_weights(self, lr_factor: float) -> None:
        """Update any weights outside AdamW after a backward pass, at `lr_factor` times their peak rate."""

    @abstractmethod
    def export_scorer(self, class_weights: np.ndarray, bias: np.ndarray) -> tuple[str, Embedder]:
        """Return the scorer's type in the model file, and the scorer. `class_weights` is already scaled."""


def fit_classifier(
    encoder: TrainableEncoder,
    objective: Objective,
    stage: str,
    progress: Progress,
    checkpoint: Checkpoint | None = None,
    final_epoch: int | None = None,
) -> TrainingResult:
    """Train `encoder` and `objective` in place with early stopping, and restore the best epoch's weights.

    Args:
        encoder: The encoder, with its schedule.
        objective: The head and the loss, with the training set.
        stage: Name that `progress` receives.
        progress: Called after each step.
        checkpoint: Restored at the start, and saved after epochs.
        final_epoch: If given, replaces early stopping: the run ends with this epoch and keeps its weights.

    Raises:
        MetierError: The loss is not finite.
    """
    config, dataset, schedule = objective.config, objective.dataset, encoder.schedule
    network = torch.nn.ModuleDict({"encoder": encoder, "objective": objective}).to(encoder.device)
    groups = objective.get_parameter_groups(schedule.head_learning_rate) + encoder.get_parameter_groups()
    optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    mrr_tolerance = _MRR_NOISE_SCALE / math.sqrt(dataset.validation_weights.sum())
    state = TrainerState(network, optimizer)
    if checkpoint:
        checkpoint.restore_state(state)

    def train_epoch(epoch: int) -> float:
        # Seeded by its index, so that an epoch is the same after resuming.
        rng = np.random.default_rng([config.seed, epoch])
        torch.manual_seed(int(rng.integers(2**62)))
        batches = _sample_batches(dataset, schedule.batch_size, rng)
        network.train()
        losses = []
        for step, rows in enumerate(batches):
            fraction = (epoch + (step + 0.5) / len(batches)) / schedule.epochs
            lr_factor = min(fraction / _WARMUP_FRACTION, 1 - fraction)
            for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
                group["lr"] = peak_rate * lr_factor
            loss = objective(encoder(rows).float(), rows, rng)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            encoder.update_sparse_weights(lr_factor)
            losses.append(loss.detach())  # Reading the value would wait for the GPU.
            progress(stage, fraction)
        return torch.stack(losses).mean().item()

    history = state.history
    for epoch in range(len(history), final_epoch or schedule.epochs):
        uses_early_stopping = final_epoch is None and bool(history)
        if (
            uses_early_stopping
            and epoch - _select_best_epoch(history, mrr_tolerance).number >= config.patience
        ):
            break
        mean_loss = train_epoch(epoch)
        if not math.isfinite(mean_loss):
            raise MetierError(f"Training diverged: the loss is {mean_loss}. Lower `learning_rate`.")
        metrics = _compute_validation_metrics(encoder, objective)
        history.append(EpochMetrics(epoch + 1, round(mean_loss, _METRIC_DECIMALS), *metrics))
        if epoch + 1 == (final_epoch or _select_best_epoch(history, mrr_tolerance).number):
            state.store_best_weights()
        if checkpoint:
            checkpoint.save_state(state)
    network.load_state_dict(state.best_weights)
    network.eval()
    return TrainingResult(history, _select_best_epoch(history, mrr_tolerance))


def _sample_batches(dataset: TrainingSet, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return one epoch's batches: every training row, and a sample of the taxonomy's titles."""
    posting_rows = np.tile(dataset.training_rows, dataset.repeat_count)
    rows = np.concatenate([posting_rows, rng.permutation(dataset.taxonomy_rows)])
    rows = rng.permutation(rows[: dataset.epoch_size])
    return np.array_split(rows, math.ceil(len(rows) / batch_size))


def _select_best_epoch(history: list[EpochMetrics], tolerance: float) -> EpochMetrics:
    """Return the latest epoch whose validation MRR is within `tolerance` of the highest."""
    max_mrr = max(epoch.validation_mrr for epoch in history)
    return next(epoch for epoch in reversed(history) if epoch.validation_mrr >= max_mrr - tolerance)


@torch.no_grad()
def _compute_validation_metrics(encoder: TrainableEncoder, objective: Objective) -> list[float]:
    """Return the weighted cross-entropy, accuracy, mean reciprocal rank and top-level accuracy."""
    encoder.eval()
    dataset = objective.dataset
    depth = dataset.validation_depth

    def compute_ranks(probabilities: list[torch.Tensor], depth: int, rows: np.ndarray) -> np.ndarray:
        is_accepted = dataset.label_matrices[depth].get_accepted_mask(dataset.labels[rows])
        return compute_first_hit_ranks(probabilities[depth].T.cpu().numpy(), is_accepted)

    batch_metrics = []
    for start in range(0, len(dataset.validation_rows), _VALIDATION_BATCH_SIZE):
        rows = dataset.validation_rows[start : start + _VALIDATION_BATCH_SIZE]
        probabilities = objective.compute_probabilities(encoder(rows).float(), rows)
        ranks = compute_ranks(probabilities, depth, rows)
        top_level_ranks = compute_ranks(probabilities, 0, rows)
        losses = objective.compute_cross_entropy(probabilities[depth], depth, rows).cpu().numpy()
        batch_metrics.append([losses, ranks == 1, 1 / ranks, top_level_ranks == 1])
    means = np.average(np.concatenate(batch_metrics, axis=1), axis=1, weights=dataset.validation_weights)
    return means.round(_METRIC_DECIMALS).tolist()
