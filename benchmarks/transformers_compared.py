"""Fine-tuned transformers: the presets and rivals, coding speed, and distillation.

python benchmarks/transformers_compared.py --data DIRECTORY [--split test] [--seeds 3] [--only PART ...]
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from hierarchical_rivals import RIVALS, System

from metier.coding.batches import deduplicate_jobs
from metier.devices import AUTO_DEVICE, select_device
from metier.evaluation.comparison import estimate_paired_difference
from metier.metrics.classification import compute_macro_scores
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs
from metier.training.code_tree import build_code_tree
from metier.training.config import PRESETS, TrainingConfig
from metier.training.graph import build_default_graph, embed_node_texts
from metier.training.trainer import Trainer, calibrate_on_validation, train_classifier
from metier.training.training_set import build_training_set
from metier.training.transformer_encoder import PretrainedTransformer

DEFAULT_ENCODERS = {
    "mcf_singapore": "sentence-transformers/all-MiniLM-L6-v2",
    "poland_kzis": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
PARTS = [*PRESETS, *RIVALS, "static", "coding"]
BASELINE = "flat-v2"
BATCH_SIZE = 64


class BenchmarkData(NamedTuple):
    """`labelled` has the training and validation rows, and `scored` the rows that are evaluated."""

    tree: Taxonomy
    labelled: pl.DataFrame
    scored: pl.DataFrame

    @property
    def training_arguments(self):
        return extract_jobs(self.labelled), [[code] for code in self.labelled["code"]], self.tree

    @property
    def is_validation(self):
        return (self.labelled["split"] == "validation").to_numpy()


def extract_jobs(rows):
    return Jobs(rows["title"].to_list(), rows["description"].to_list())


def read_data(options):
    rows = pl.read_csv(options.data / "benchmarks" / options.name / "postings.csv.gz", infer_schema=False)
    rows = rows.drop_nulls("code").fill_null("")
    labelled = rows.filter(pl.col("split") != "test")
    tree = build_code_tree(labelled["code"], [1, 2, 3, 4])
    shuffled = rows.sample(fraction=1, shuffle=True, seed=0)
    if options.labelled:
        training_rows = shuffled.filter(split="train").head(options.labelled)
        validation_rows = shuffled.filter(split="validation").head(options.labelled // 20)
        labelled = pl.concat([training_rows, validation_rows])
    return BenchmarkData(tree, labelled, shuffled.filter(split=options.split)[: options.scored])


def train_transformer(data, part, seed, options):
    """Train the preset or rival `part`, and return its trainer, objective and `TrainingResult`."""
    overrides = dict(override.split("=") for override in options.set)
    config = TrainingConfig.from_preset("default" if part in RIVALS else part, overrides | {"seed": seed})
    dataset = build_training_set(*data.training_arguments, config, data.is_validation)
    system = RIVALS.get(part, System())
    pretrained = PretrainedTransformer.load(options.encoder or DEFAULT_ENCODERS[options.name])
    torch.manual_seed(seed)
    encoder = system.encoder_type(pretrained, dataset, config, select_device(options.device))
    head_rate = encoder.schedule.head_learning_rate * options.head_rate_factor
    encoder.schedule = encoder.schedule._replace(head_learning_rate=head_rate)
    text_vectors = embed_node_texts(dataset, config.sentence_encoder)
    graph = build_default_graph(data.tree, text_vectors)
    trainer = Trainer(dataset, encoder, text_vectors, graph, system.objective_type)
    return trainer, *trainer.run_training(config)


@torch.inference_mode()
def predict_with_pytorch(encoder, objective, jobs):
    """Return each job's best top-level group and best leaf. Each distinct job is coded once."""
    jobs, inverse_indices = deduplicate_jobs(jobs)
    label_matrices, parts = objective.dataset.label_matrices, []
    for start in range(0, len(jobs), BATCH_SIZE):
        batch = jobs.slice(start, BATCH_SIZE)
        probabilities = objective.compute_probabilities(encoder.encode_jobs(batch), np.zeros(len(batch), int))
        parts.append(
            [
                label_matrices[level].level.nodes[probabilities[level].argmax(dim=0).cpu().numpy()]
                for level in (0, -1)
            ]
        )
    codes = objective.dataset.taxonomy.nodes["code"]
    return [codes.gather(nodes[inverse_indices]) for nodes in np.concatenate(parts, axis=1)]


def predict_with_metier(coder, rows, level=None):
    return coder.code(rows.select("title", "description"), level=level)["occupation_code"].fill_null("")


def compute_metrics(data, groups, leaves):
    expected = data.scored["code"]
    class_ids = pl.concat([expected, leaves]).rank("dense").to_numpy().astype(int).reshape(2, -1)
    precision, recall, _ = compute_macro_scores(*class_ids, np.ones(len(expected)))
    is_correct = leaves == expected
    return {
        "top_level": (groups == expected.str.head(1)).mean(),
        "leaf": is_correct.mean(),
        "precision": precision,
        "recall": recall,
        "is_correct": is_correct.to_list(),
    }


def evaluate_static(data, seed, teacher=None):
    coder = train_classifier(
        *data.training_arguments, TrainingConfig(seed=seed), is_validation=data.is_validation, teacher=teacher
    )
    answers = predict_with_metier(coder, data.scored, 1), predict_with_metier(coder, data.scored)
    return compute_metrics(data, *answers)


def evaluate_transformer(data, part, seed, options):
    trainer, objective, result = train_transformer(data, part, seed, options)
    curve = [epoch.validation_accuracy for epoch in result.history]
    print(f"{part}, seed {seed}: validation accuracy by epoch {curve}", flush=True)
    answers = predict_with_pytorch(trainer.encoder, objective, extract_jobs(data.scored))
    metrics = compute_metrics(data, *answers) | {
        "validation_accuracy": result.best_epoch.validation_accuracy,
        "validation_mrr": result.best_epoch.validation_mrr,
    }
    if part not in RIVALS:
        ranking = objective.triplet_sets.compute_ranking_accuracies(objective.compute_node_embeddings())
        metrics |= {f"tra_{kind}": accuracies["training"] for kind, accuracies in ranking.items()}
    return metrics


def print_means(system, runs):
    """Print each metric's mean over the seeds' `runs`, and the range of the leaf accuracy."""
    table = pl.DataFrame(runs).drop("is_correct")
    means = ", ".join(f"{name} {mean:.4f}" for name, mean in table.mean().row(0, named=True).items())
    print(f"{system}: {means}; leaf from {table['leaf'].min():.4f} to {table['leaf'].max():.4f}", flush=True)


def print_gain(system, runs, baseline_runs):
    """Print the paired gain in leaf accuracy. The seeds share their rows, so they add no sample size."""
    is_correct, is_baseline_correct = (
        np.array([run["is_correct"] for run in side]) for side in (runs, baseline_runs)
    )
    weights = np.ones(is_correct.shape)
    gain = estimate_paired_difference(is_correct, is_baseline_correct, weights, is_correct.shape[1])
    print(f"{system} minus {BASELINE}: {gain}")


def run_coding(data, options):
    """Time one model on ONNX Runtime and in PyTorch, then distil it. CPU seconds count every thread."""
    trainer, objective, result = train_transformer(data, "default", 0, options)
    coder = calibrate_on_validation(trainer.export_coder(objective, result), trainer.dataset)
    encoder = trainer.encoder
    torch.nn.ModuleList([encoder, objective]).cpu()
    encoder.device = torch.device("cpu")
    encoder.network.set_attn_implementation("sdpa")

    def predict_at_precision(rows, precision):
        encoder.create_autocast = lambda: torch.autocast(
            "cpu", torch.bfloat16, enabled=precision == "bfloat16"
        )
        return predict_with_pytorch(encoder, objective, extract_jobs(rows))[1]

    predictors = {
        "Metier": lambda rows: predict_with_metier(coder, rows),
        "PyTorch, float32": lambda rows: predict_at_precision(rows, "float32"),
        "PyTorch, bfloat16": lambda rows: predict_at_precision(rows, "bfloat16"),
    }
    for name, predict in predictors.items():
        predict(data.labelled.head(BATCH_SIZE))
        start = time.process_time()
        accuracy = (predict(data.scored) == data.scored["code"]).mean()
        speed = len(data.scored) / (time.process_time() - start)
        print(f"{name}: leaf {accuracy:.4f}, {speed:,.0f} rows a CPU second", flush=True)
    print_means("static, distilled", [evaluate_static(data, 0, teacher=coder)])


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--name", choices=DEFAULT_ENCODERS, default="mcf_singapore")
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    parser.add_argument("--labelled", type=int, help="train on a random sample of this many rows")
    parser.add_argument("--scored", type=int, help="score a random sample of this many rows of the split")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--encoder", help="a Hugging Face name or directory; MiniLM by default")
    parser.add_argument("--device", default=AUTO_DEVICE)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="as in metier train")
    parser.add_argument(
        "--head-rate-factor", type=float, default=1, help="multiplies the head's learning rate"
    )
    parser.add_argument("--seeds", type=int, default=1)
    return parser.parse_args()


def main():
    options = parse_options()
    data, seeds = read_data(options), range(options.seeds)
    runs_by_system = {}
    for part in options.only:
        if part == "coding":
            run_coding(data, options)
            continue
        runs_by_system[part] = [
            evaluate_static(data, seed)
            if part == "static"
            else evaluate_transformer(data, part, seed, options)
            for seed in seeds
        ]
        print_means(part, runs_by_system[part])
    if baseline_runs := runs_by_system.pop(BASELINE, None):
        for system, runs in runs_by_system.items():
            print_gain(system, runs, baseline_runs)


if __name__ == "__main__":
    main()
