"""Accuracy and speed of `metier careers match`, and ESCO's moves against real histories.

python benchmarks/career_matches.py --data DIRECTORY [--split test] [--parts histories,jobhop,speed]

Two thirds of jobhop's validation people are learned from. `--split validation` scores the other third.
"""

import argparse
import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measuring import METIER, measure_command

from metier import Careers, Taxonomy

RELEASE_PATHS = {"esco": "taxonomies/esco_1_2_1_full", "onet": "taxonomies/onet_30_1_text"}
RESUME_PATH = Path(__file__).parents[1] / "src" / "metier" / "data" / "examples" / "resume.txt"
RECENCY_DECAY = 0.7


def install_taxonomy(options, name):
    if name in RELEASE_PATHS and name not in Taxonomy.installed():
        Taxonomy.install(name, options.data / RELEASE_PATHS[name])


def read_table(options, name):
    return pl.read_csv(options.data / "benchmarks" / f"{name}.csv.gz", infer_schema=False)


def print_evaluation(name, careers, histories):
    heading, table = careers.evaluate(histories=histories).build_tables().popitem()
    print(f"{name}. {heading}\n{table}\n", flush=True)


def measure_histories(options):
    """Only the last job keeps its code, as the answer. The earlier ones are known by their text."""
    install_taxonomy(options, "esco")
    careers = Careers.load(taxonomy="esco")
    jobs = read_table(options, "working_histories/jobs").filter(split=options.split)
    jobs = jobs.sort("person", pl.col("position").cast(pl.Int64))
    code = pl.when(pl.col("person").is_last_distinct()).then("code")
    print_evaluation("Titles and descriptions", careers, jobs.select("person", "title", "description", code))
    print_evaluation("Titles alone", careers, jobs.select("person", "title", code))


def print_counting_baselines(moves, jobs, codes):
    """Rank the new last jobs by the training moves alone. A tie counts against the answer."""
    to_index = partial(pl.Expr.replace_strict, old=codes, new=range(len(codes)), default=None)
    moves = moves.select(to_index(pl.col("origin", "destination")), pl.col("moves").cast(pl.Float32))
    origins, destinations, move_counts = moves.drop_nulls().filter(pl.col("origin") != pl.col("destination"))
    counts = np.zeros((len(codes), len(codes)), np.float32)
    counts[origins.to_numpy(), destinations.to_numpy()] = move_counts.to_numpy()
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    totals = counts.sum(axis=0)
    sequences = jobs.group_by("person").agg(to_index(pl.col("code")).drop_nulls())["code"].to_list()
    hits = []
    for *held, target in (sequence for sequence in sequences if len(sequence) > 1):
        if target not in held:
            weights = RECENCY_DECAY ** np.arange(len(held))[::-1]
            scores = np.stack([totals, shares[held[-1]], weights @ shares[held]])
            scores[:, held] = -1
            hits.append((scores >= scores[:, [target]]).sum(axis=1) <= 10)
    print(
        "Counting: commonest {:.3f}, from the last job {:.3f}, from all jobs {:.3f}\n".format(
            *np.mean(hits, 0)
        )
    )


def measure_jobhop(options):
    install_taxonomy(options, "esco")
    careers = Careers.load(taxonomy="esco")
    moves = read_table(options, "jobhop/train_transitions")
    jobs = read_table(options, "jobhop/jobs")
    is_training = (pl.col("split") == "validation") & (pl.col("person").cast(int) % 3 > 0)
    training_jobs, held_out_jobs = jobs.filter(is_training), jobs.filter(~is_training, split=options.split)
    print_counting_baselines(moves, held_out_jobs, careers.model.codes)
    print_evaluation("Nothing learned", careers, held_out_jobs)
    print_evaluation("Learned from moves", careers.learn(moves), held_out_jobs)
    careers = careers.learn(moves, histories=training_jobs)
    print_evaluation("Learned from moves and histories", careers, held_out_jobs)


def measure_speed(options):
    for name in ("soc", "isco", "onet", "esco"):
        install_taxonomy(options, name)
        first, *later = (
            measure_command(*METIER, "careers", "match", RESUME_PATH, "--taxonomy", name) for _ in range(4)
        )
        seconds, cpu_seconds = np.median([(run.seconds, run.processor_seconds) for run in later], axis=0)
        print(
            f"{name}: first command {first.seconds:.1f} s ({first.processor_seconds:.1f} s of CPU), "
            f"later ones {seconds:.2f} s ({cpu_seconds:.2f} s of CPU)",
            flush=True,
        )


def main():
    parts = {"speed": measure_speed, "histories": measure_histories, "jobhop": measure_jobhop}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=("validation", "test"), default="validation")
    parser.add_argument("--parts", type=partial(str.split, sep=","), default=list(parts))
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        os.environ["METIER_HOME"] = directory
        for name in options.parts:
            print(f"\n== {name} ==", flush=True)
            parts[name](options)


if __name__ == "__main__":
    main()
