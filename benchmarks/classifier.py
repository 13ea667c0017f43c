"""The static classifier: its targets, the paper's two tables, real similarity edges, and the paper's size.

python benchmarks/classifier.py --data DIRECTORY [--split test] [PART ...]

The parts are defaults, svc, prior, variants, ablation, edges and scale.
Choose settings with the default `--split validation`, which never reads a test row's label.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measuring import METIER, measure_command

from metier import Taxonomy, evaluate, train
from metier.datasets import ColumnSpec, open_source
from metier.taxonomy.code_resolver import resolve_labels
from metier.text.normalization import to_plain_text
from metier.training.code_tree import build_code_tree
from metier.training.config import PRESETS, TrainingConfig
from metier.training.data import exclude_test_rows, read_training_rows, read_unlabelled
from metier.training.graph import read_graph
from metier.training.prior import adjust_prior
from metier.training.trainer import Trainer, calibrate_on_validation
from metier.training.training_set import build_training_set

POSTING_DATASETS = ("mcf_singapore", "poland_kzis")
# The taxonomy of "poland_kzis+titles" is the official one, whose titles join the training rows.
ALL_DATASETS = (*POSTING_DATASETS, "poland_kzis+titles", "jobbert")
LOSSES = ("parent", "leaf", "parent_child", "similar", "job_parent", "job_leaf")
MIN_GROUP_ROWS = 100


def read_benchmark_file(options, name):
    return pl.read_csv(options.data / "benchmarks" / name, infer_schema=False)


def load_dataset(options, name):
    """Return the rows, with only their text, code and split, and the taxonomy."""
    if name == "jobbert":
        rows = read_benchmark_file(options, "jobbert/validation.csv.gz").with_columns(split=pl.lit("train"))
        if options.split == "test":
            test_rows = read_benchmark_file(options, "jobbert/test.csv.gz").with_columns(split=pl.lit("test"))
            rows = pl.concat([rows, test_rows])
        else:
            is_holdout = pl.col("title").str.to_lowercase().rank("dense") % 5 == 0
            rows = rows.with_columns(split=pl.when(is_holdout).then(pl.lit("validation")).otherwise("split"))
        return rows.drop("id"), Taxonomy.load(options.data / "taxonomies" / "esco_1_0_8", relations=[])
    if name == "h1b_lca":
        return read_benchmark_file(options, "h1b_lca/labelled.csv"), Taxonomy.load("soc")
    name, _, has_titles = name.partition("+")
    rows = read_benchmark_file(options, f"{name}/postings.csv.gz").select(
        "title", "description", "code", "split"
    )
    if has_titles:
        return rows, Taxonomy.load(options.data / "benchmarks" / name / "codes.csv")
    return rows, build_code_tree(rows.filter(pl.col("split") != "test")["code"], [1, 2, 3, 4])


def evaluate_split(options, rows, coder):
    """Return the evaluation and the fraction of known labels, which scales it so unknown ones are errors."""
    result = evaluate(rows, coder, split=options.split, drop_unknown=True)
    return result, result.rows / (result.rows + result.left_out.unknown_label)


def print_header(*names):
    print("", f"| {' | '.join(names)} |", "|---" * len(names) + "|", sep="\n")


def print_row(*cells):
    texts = (
        "-" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells
    )
    print(f"| {' | '.join(texts)} |", flush=True)


def start_timer():
    """Return a function that gives the wall and CPU seconds since this call."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    return lambda: (round(time.perf_counter() - wall_start), round(time.process_time() - cpu_start))


def run_defaults(options):
    print_header(
        "Data", "Seed", "Exact code", "MRR", "Top level", "Calibration error", "Seconds", "CPU seconds"
    )
    settings = {} if options.split == "test" else {"refit": False}
    for name in options.sets or ALL_DATASETS:
        rows, taxonomy = load_dataset(options, name)
        for seed in range(options.seeds):
            get_elapsed = start_timer()
            coder = train(rows, taxonomy=taxonomy, drop_unknown=True, seed=seed, settings=settings)
            seconds = get_elapsed()
            result, known_fraction = evaluate_split(options, rows, coder)
            estimates = (result.accuracy, result.mrr, result.levels[taxonomy.levels[0]])
            metrics = [known_fraction * estimate.value for estimate in estimates]
            print_row(name, seed, *metrics, result.calibration.error.value, *seconds)


def run_svc(options):
    """Train a linear SVM on word unigrams and bigrams, with the same rows as `run_defaults`."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.svm import LinearSVC

    print_header("Data", "System", "Exact code", "Top level", "Seconds", "CPU seconds")
    for name in options.sets or POSTING_DATASETS:
        rows = load_dataset(options, name)[0].drop_nulls("code").fill_null("")
        training_rows = rows.filter(~pl.col("split").is_in(["test", options.split]))
        scored_rows = rows.filter(split=options.split)
        get_elapsed = start_timer()
        vectorizers = {
            field: TfidfVectorizer(ngram_range=(1, 2), min_df=min_df, sublinear_tf=True)
            for field, min_df in (("title", 1), ("description", 3))
        }
        features = [
            vectorizer.fit_transform(to_plain_text(training_rows[field].to_list()))
            for field, vectorizer in vectorizers.items()
        ]
        model = LinearSVC().fit(sparse.hstack(features), training_rows["code"].to_list())
        seconds = get_elapsed()
        features = [
            vectorizer.transform(to_plain_text(scored_rows[field].to_list()))
            for field, vectorizer in vectorizers.items()
        ]
        predicted = pl.Series(model.predict(sparse.hstack(features)))
        expected = scored_rows["code"]
        top_level_accuracy = (predicted.str.head(1) == expected.str.head(1)).mean()
        print_row(name, "TF-IDF + LinearSVC", (predicted == expected).mean(), top_level_accuracy, *seconds)


def create_trainer(rows, taxonomy):
    with open_source(rows, ColumnSpec()) as source:
        labelled = read_training_rows(exclude_test_rows(source), taxonomy, drop_unknown=True)
    dataset = build_training_set(
        labelled.jobs, labelled.labels, taxonomy, TrainingConfig(), labelled.is_validation
    )
    return Trainer.from_dataset(dataset, "static", TrainingConfig())


def run_prior(options):
    """Use the scored rows as the unlabelled jobs: all of them, then those of each large top-level group."""
    print_header("Data", "Rows scored", "Exact code", "With them as unlabelled jobs")
    for name in options.sets or ALL_DATASETS:
        rows, taxonomy = load_dataset(options, name)
        trainer = create_trainer(rows, taxonomy)
        coder = trainer.export_coder(*trainer.run_training(TrainingConfig()))
        coder = calibrate_on_validation(coder, trainer.dataset)
        rows = rows.filter(split=options.split)
        codes = resolve_labels(rows["code"], taxonomy, source=name, drop_unknown=True).list.first()
        groups = rows.with_columns(top=codes.str.head(1)).drop_nulls("top").partition_by("top")
        large_groups = [group for group in groups if len(group) >= MIN_GROUP_ROWS]
        for scope, subsets in (("all", [rows]), ("by top group", large_groups)):
            accuracies = []
            for subset in subsets:
                adjusted = adjust_prior(
                    coder, read_unlabelled(subset, ColumnSpec()), trainer.dataset.prior_counts
                )
                evaluations = (evaluate_split(options, subset, system) for system in (coder, adjusted))
                accuracies.append(
                    [known_fraction * result.accuracy.value for result, known_fraction in evaluations]
                )
            print_row(name, scope, *np.average(accuracies, axis=0, weights=list(map(len, subsets))))


def compare_configs(options, name, configs, graphs=None):
    """Print each configuration's mean over the seeds. All share one featurisation, and none is refitted."""
    rows, taxonomy = load_dataset(options, name)
    base_trainer = create_trainer(rows, taxonomy)
    for system, config in configs.items():
        trainer = base_trainer._replace(graph=(graphs or {}).get(system, base_trainer.graph))
        runs = []
        for seed in range(options.seeds):
            coder = trainer.export_coder(*trainer.run_training(replace(config, seed=seed)))
            result, known_fraction = evaluate_split(options, rows, coder)
            ranking = coder.model.card["triplet_ranking_accuracy"]
            runs.append(
                [
                    known_fraction * result.levels[taxonomy.levels[0]].value,
                    known_fraction * result.accuracy.value,
                    result.macro_precision.value,
                    result.macro_recall.value,
                    *(ranking[loss][split] for split in ("training", "unseen") for loss in ranking),
                ]
            )
        top_level, leaf, precision, recall, *rankings = np.array(runs, float).mean(axis=0)
        leaf_range = np.ptp([run[1] for run in runs]) if options.seeds > 1 else None
        print_row(
            name,
            system,
            top_level,
            leaf,
            leaf_range,
            precision,
            recall,
            *(f"{value:.4f}" for value in rankings),
        )


def print_comparison_header():
    rankings = [f"TRA {loss}{split}" for split in ("", ", unseen") for loss in ("parent-child", "similar")]
    print_header("Data", "System", "Top level", "Leaf", "Range", "Precision", "Recall", *rankings)


def run_variants(options):
    """Reproduce the paper's table 1."""
    print_comparison_header()
    for name in options.sets or POSTING_DATASETS:
        compare_configs(options, name, {preset: TrainingConfig.from_preset(preset) for preset in PRESETS})


def run_ablation(options):
    """Reproduce the paper's table 2, plus its two job losses. The full model is `similarity-hard`."""
    print_comparison_header()
    configs = {
        f"no {loss} loss": TrainingConfig.from_preset("similarity-hard", {f"{loss}_weight": 0})
        for loss in LOSSES
    }
    for name in options.sets or POSTING_DATASETS:
        compare_configs(options, name, configs)


def run_edges(options):
    """Compare sources of similarity edges on h1b_lca, whose labels are six-digit SOC codes."""
    soc = Taxonomy.load("soc")
    onet = Taxonomy.load(options.data / "taxonomies" / "onet_30_1_text", relations=["related_occupation"])
    related = onet.relations.select(pl.col("source", "target").str.head(7), weight=1 / pl.col("level"))
    crosswalk = read_benchmark_file(options, "cps_asec_transitions/onet_map.csv")
    crosswalk = crosswalk.with_columns(pl.col("onet_code").str.head(7))
    moves = read_benchmark_file(options, "cps_asec_transitions/transitions.csv.gz")
    moves = moves.filter(pl.col("is_move").str.to_lowercase().is_in(["true", "1"]))
    for cps_column, soc_column in (("origin", "source"), ("destination", "target")):
        codes = crosswalk.select(pl.col("cps_code").alias(cps_column), pl.col("onet_code").alias(soc_column))
        moves = moves.join(codes.unique(maintain_order=True), on=cps_column, maintain_order="left_right")
    graphs = {
        "O*NET's related occupations": read_graph(related, soc, drop_unknown=True),
        "observed transitions": read_graph(
            moves["source", "target", "share_of_moves"], soc, drop_unknown=True
        ),
    }
    configs = {"no similarity loss": TrainingConfig.from_preset("hierarchical-hard")}
    configs |= dict.fromkeys(["edges from text", *graphs], TrainingConfig.from_preset("similarity-hard"))
    print_comparison_header()
    compare_configs(options, "h1b_lca", configs, graphs)


def iter_synthetic_postings(
    row_count, leaf_count=4778, parent_count=23, word_count=60_000, description_length=220
):
    """Yield batches of postings. Codes and words follow power laws, and each leaf has its own keywords."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (word_count, 10))
    lexicon = pl.Series(["".join(word[: rng.integers(3, 11)]) for word in letters])
    leaf_keywords = rng.integers(1000, word_count, size=(leaf_count, 40))
    codes = pl.Series([f"{11 + leaf % parent_count}{leaf:04}" for leaf in range(leaf_count)])

    def sample_power_law(size, shape):
        return (size ** rng.random(shape)).astype(int) - 1

    def sample_texts(leaves, length, keyword_count, keyword_fraction):
        keywords = leaf_keywords[leaves[:, None], rng.integers(keyword_count, size=(len(leaves), length))]
        is_keyword = rng.random(keywords.shape) < keyword_fraction
        word_ids = np.where(is_keyword, keywords, sample_power_law(word_count, keywords.shape))
        return lexicon.gather(word_ids.ravel()).reshape((-1, length)).arr.join(" ")

    labels = rng.permutation(
        np.append(np.arange(leaf_count), sample_power_law(leaf_count, row_count - leaf_count))
    )
    for leaves in np.array_split(labels, row_count // 10_000 + 1):
        yield pl.DataFrame(
            {
                "title": sample_texts(leaves, length=4, keyword_count=6, keyword_fraction=0.5),
                "description": sample_texts(
                    leaves, description_length, keyword_count=40, keyword_fraction=0.04
                ),
                "code": codes[leaves],
            }
        )


def run_scale(options):
    with TemporaryDirectory() as directory:
        path = Path(directory, "postings.parquet")
        pl.concat(iter_synthetic_postings(options.rows)).write_parquet(path)
        run = measure_command(*METIER, "train", path, "--levels", "2", "-o", path.with_name("model.metier"))
    minutes = (f"{seconds / 60:.1f}" for seconds in (run.seconds, run.processor_seconds))
    print_header("Generated postings", "Leaves", "Minutes", "CPU minutes", "Peak GiB")
    print_row(f"{options.rows:,}", "4,778", *minutes, f"{run.megabytes / 1024:.2f}")


def main():
    parts = {
        "defaults": run_defaults,
        "svc": run_svc,
        "prior": run_prior,
        "variants": run_variants,
        "ablation": run_ablation,
        "edges": run_edges,
        "scale": run_scale,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    parser.add_argument("--sets", nargs="+", choices=ALL_DATASETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=456_000, help="how many postings to generate")
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
