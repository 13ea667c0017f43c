"""From jobs and labels in memory to a calibrated coder."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from metier.coding.coder import Coder
from metier.coding.embeddings import NodeEmbeddings
from metier.coding.loading import STATIC_ENCODER
from metier.devices import AUTO_DEVICE, wrap_gpu_memory_errors
from metier.evaluation.recalibration import MIN_CALIBRATION_ROWS, recalibrate_from_arrays
from metier.metrics.calibration import Calibration
from metier.process_state import isolate_torch_generators
from metier.progress import Progress, ignore_progress
from metier.scorers.model_file import Model
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.training.baseline import evaluate_built_in_model
from metier.training.checkpoints import Checkpoint
from metier.training.config import TrainingConfig, search_config
from metier.training.graph import SimilarityGraph, build_default_graph, embed_node_texts
from metier.training.loop import TrainableEncoder, TrainingResult, fit_classifier
from metier.training.losses import Objective, SoftLabelObjective
from metier.training.prior import adjust_prior
from metier.training.soft_labels import add_teacher_targets
from metier.training.static_encoder import StaticEncoder
from metier.training.training_set import TrainingSet, build_training_set
from metier.training.transformer_encoder import load_transformer_encoder
from metier.training.triplets import mine_triplets

_DEFAULT_CONFIG = TrainingConfig()
# With more postings, refitting on the validation rows gains little.
_MAX_REFIT_POSTING_COUNT = 100_000


class Trainer(NamedTuple):
    """The inputs that runs with different configurations share.

    Attributes:
        dataset: The training set.
        encoder: The encoder, which holds the weights of the latest run.
        text_vectors: Unit vectors of the nodes' texts.
        graph: The similarity graph.
        create_objective: Takes the arguments of `Objective`, and returns one.
    """

    dataset: TrainingSet
    encoder: TrainableEncoder
    text_vectors: np.ndarray
    graph: SimilarityGraph
    create_objective: Callable[..., Objective] = Objective

    @classmethod
    def from_dataset(
        cls,
        dataset: TrainingSet,
        encoder_name: str,
        config: TrainingConfig,
        graph: SimilarityGraph | None = None,
        progress: Progress = ignore_progress,
        device: str = AUTO_DEVICE,
    ) -> Trainer:
        """Create the encoder `encoder_name` for `dataset`, and the default graph if `graph` is None."""
        text_vectors = embed_node_texts(dataset, config.sentence_encoder)
        graph = graph or build_default_graph(dataset.taxonomy, text_vectors)
        if encoder_name == STATIC_ENCODER:
            return cls(dataset, StaticEncoder(dataset, config, progress), text_vectors, graph)
        encoder = load_transformer_encoder(encoder_name, dataset, config, device, progress)
        return cls(dataset, encoder, text_vectors, graph)

    def run_training(
        self,
        config: TrainingConfig,
        stage: str = "Training",
        progress: Progress = ignore_progress,
        checkpoint: Checkpoint | None = None,
        final_epoch: int | None = None,
    ) -> tuple[Objective, TrainingResult]:
        """Reset the encoder, and train it and a new head. The other arguments go to `fit_classifier`."""
        encoder = self.encoder
        triplet_sets = mine_triplets(self.dataset.taxonomy, self.graph.edges, self.text_vectors, config)
        torch.manual_seed(config.seed)
        encoder.reset_parameters()
        objective = self.create_objective(
            self.dataset, triplet_sets, self.text_vectors, config, encoder.dimension, encoder.logit_scale
        )
        encoder.init_from_labels(objective)
        return objective, fit_classifier(encoder, objective, stage, progress, checkpoint, final_epoch)

    def evaluate_config(self, config: TrainingConfig, stage: str, progress: Progress) -> float:
        """Train with `config`, and return the best epoch's validation accuracy."""
        _, result = self.run_training(config, stage, progress)
        return result.best_epoch.validation_accuracy

    def export_coder(self, objective: Objective, result: TrainingResult) -> Coder:
        """Return the latest run, whose head is `objective`, as an uncalibrated coder."""
        taxonomy = self.dataset.taxonomy
        embeddings = objective.compute_node_embeddings()
        class_weights = objective.compute_class_weights().detach().cpu().numpy()
        scorer_type, scorer = self.encoder.export_scorer(class_weights, objective.bias.detach().cpu().numpy())
        header, members = scorer.pack()
        members |= NodeEmbeddings(embeddings, self.graph.edges).pack()
        card = self._build_card(objective, result, embeddings)
        # Coding does not use the relations, which can be many times the size of the model.
        taxonomy = replace(taxonomy, relations=taxonomy.relations.clear(), default_level=card["level"])
        calibration = Calibration.create_default(len(taxonomy.levels))
        return Coder(Model(taxonomy, calibration, scorer_type, header, members, card), scorer)

    def _build_card(
        self, objective: Objective, result: TrainingResult, embeddings: np.ndarray
    ) -> dict[str, Any]:
        dataset, schedule = self.dataset, self.encoder.schedule
        return {
            "method": "Trained on labelled rows",
            "settings": {
                **asdict(objective.config),
                "epochs": schedule.epochs,
                "batch_size": schedule.batch_size,
                "head_rate": schedule.head_learning_rate,
            },
            "device": str(self.encoder.device),
            "rows": {
                "training": len(dataset.training_rows),
                "validation": len(dataset.validation_rows),
                "taxonomy_titles": len(dataset.taxonomy_rows),
            },
            "occupations": len(dataset.taxonomy.occupations),
            "occupations_without_rows": int((dataset.count_occupations(dataset.training_rows) == 0).sum()),
            "graph": {"origin": self.graph.origin, "edges": len(self.graph.edges)},
            "level": dataset.taxonomy.levels[dataset.validation_depth],
            "best_epoch": result.best_epoch.to_card(),
            "curves": [epoch.to_card() for epoch in result.history],
            "triplet_ranking_accuracy": objective.triplet_sets.compute_ranking_accuracies(embeddings),
            "metier": version("metier"),
        }


def train_classifier(
    jobs: Jobs,
    labels: Sequence[Sequence[str]],
    taxonomy: Taxonomy,
    config: TrainingConfig = _DEFAULT_CONFIG,
    *,
    encoder: str = STATIC_ENCODER,
    device: str = AUTO_DEVICE,
    is_validation: np.ndarray | None = None,
    has_test_rows: bool = False,
    graph: SimilarityGraph | None = None,
    unlabelled: Jobs | None = None,
    teacher: Coder | None = None,
    search: int = 0,
    checkpoint: Path | None = None,
    progress: Progress = ignore_progress,
) -> Coder:
    """Train, optionally refit, and calibrate a classifier.

    Args:
        jobs: The labelled postings.
        labels: The accepted codes of each posting, at any level.
        taxonomy: The taxonomy of the codes.
        config: The settings.
        encoder: "static", or a transformer's Hugging Face name or directory.
        device: Where a transformer is trained; see `select_device`.
        is_validation: Boolean mask of the rows for early stopping and calibration; sampled by default.
        has_test_rows: Whether the caller holds out other rows, so that a refit may use the masked ones.
        graph: The similarity graph; by default from the taxonomy.
        unlabelled: Jobs that adjust the prior or, with a `teacher`, become training rows.
        teacher: A model whose probabilities are mixed into the targets.
        search: Number of additional hyperparameter trials.
        checkpoint: File from which an interrupted run resumes.
        progress: Called with each stage's name and completed fraction.
    """
    dataset = build_training_set(jobs, labels, taxonomy, config, is_validation)
    card_entries: dict[str, Any] = {"encoder": encoder}
    create_objective: Callable[..., Objective] = Objective
    if teacher is not None:
        dataset, soft_labels, teacher_entries = add_teacher_targets(teacher, dataset, unlabelled, progress)
        card_entries |= teacher_entries
        create_objective = partial(SoftLabelObjective, soft_labels)

    with isolate_torch_generators(), wrap_gpu_memory_errors("Lower the setting `batch_size` or `max_tokens`"):
        trainer = Trainer.from_dataset(dataset, encoder, config, graph, progress, device)
        trainer = trainer._replace(create_objective=create_objective)
        if search:
            config, card_entries["search"] = search_config(
                partial(trainer.evaluate_config, progress=progress), config, search
            )
        checkpoint_file = None
        if checkpoint:
            run_description = [card_entries, asdict(config), trainer.graph.edges.tolist()]
            checkpoint_file = Checkpoint(checkpoint, dataset, run_description)
        objective, result = trainer.run_training(config, "Training", progress, checkpoint_file)
        holdout_coder = final_coder = trainer.export_coder(objective, result)

        card_entries["refitted"] = _should_refit(trainer, config, is_validation, has_test_rows=has_test_rows)
        if card_entries["refitted"]:
            trainer = trainer._replace(
                dataset=replace(dataset, training_rows=np.arange(dataset.posting_count))
            )
            objective, _ = trainer.run_training(
                config, "Training on the validation rows too", progress, final_epoch=result.best_epoch.number
            )
            final_coder = trainer.export_coder(objective, result)
    prior_counts = trainer.dataset.prior_counts
    del trainer  # Its tables are most of the memory in use.

    progress("Calibrating", 0)
    # A refitted model has seen the validation rows, so it takes the calibration of the first model.
    holdout_coder = calibrate_on_validation(holdout_coder, dataset)
    coder = final_coder.with_calibration(holdout_coder.model.calibration)
    holdout_card = holdout_coder.model.card
    card_entries = {**holdout_card, **final_coder.model.card, "rows": holdout_card["rows"], **card_entries}
    if baseline := evaluate_built_in_model(dataset):
        card_entries["built_in_model"] = baseline
    if checkpoint_file and checkpoint_file.restored_epoch_count:
        card_entries["resumed_after_epoch"] = checkpoint_file.restored_epoch_count
    # A student has already learned the distribution of the unlabelled jobs.
    if unlabelled is not None and teacher is None:
        progress("Estimating the prior", 0)
        coder = adjust_prior(coder, unlabelled, prior_counts)
    coder.model = replace(coder.model, card={**coder.model.card, **card_entries})
    return coder


def calibrate_on_validation(coder: Coder, dataset: TrainingSet) -> Coder:
    """Fit the confidence on the validation rows, if there are enough, and record which in the model card."""
    calibrated_coder = recalibrate_from_arrays(
        coder,
        dataset.jobs.take(dataset.validation_rows.tolist()),
        code_sets=dataset.code_sets,
        labels=dataset.labels[dataset.validation_rows],
        weights=dataset.validation_weights,
    )
    if calibrated_coder is None:
        note = f"Approximate: calibration needs {MIN_CALIBRATION_ROWS} validation rows"
    else:
        coder, note = calibrated_coder, "Calibrated on the validation rows"
    coder.model = replace(coder.model, card={**coder.model.card, "confidence": note})
    return coder


def _should_refit(
    trainer: Trainer, config: TrainingConfig, is_validation: np.ndarray | None, *, has_test_rows: bool
) -> bool:
    """Return `config.refit`; by default, True if it is cheap and leaves the user's last holdout unseen."""
    if config.refit is not None:
        return config.refit
    is_only_holdout = is_validation is not None and is_validation.any() and not has_test_rows
    is_cheap = trainer.encoder.is_cheap_to_refit and trainer.dataset.posting_count <= _MAX_REFIT_POSTING_COUNT
    return is_cheap and not is_only_holdout
