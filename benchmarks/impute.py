"""How fast `metier impute` runs beside a SciPy search, and how accurate it is on real postings.

python benchmarks/impute.py --data DIRECTORY [--parts call,rescue,national,accuracy] [--inputs DIRECTORY]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measuring import METIER, measure_command, measure_fastest

from metier import impute
from metier.metrics.intervals import compute_wilson_interval
from metier.metrics.reliability import compute_reliability

RESCUE_POOL_SIZE = 200_000


def generate_inputs(arguments: argparse.Namespace, row_count: int) -> list[Path]:
    """Return the paths of the postings and skills, generating them unless --inputs has them."""
    directory = arguments.inputs / str(row_count)
    if not (directory / "truth.csv.gz").exists():
        script = arguments.data / "imputation" / "make_postings.py"
        subprocess.run(
            [sys.executable, script, directory, "--rows", str(row_count), "--seed", "1"], check=True
        )
    return [directory / "postings.csv.gz", directory / "skills.csv.gz"]


def read_frames(paths: list[Path]) -> tuple[pl.DataFrame, pl.DataFrame]:
    postings, skills = (pl.read_csv(path, infer_schema=False) for path in paths)
    return postings.with_columns(pl.col("idsector").fill_null("")), skills


def print_speeds(arguments: argparse.Namespace, paths: list[Path], calls: dict[str, float]) -> None:
    """Print the time and memory of the baseline and the command, then the seconds in `calls`."""
    impute(*generate_inputs(arguments, 6000))  # Compiles the kernels.
    runs = {
        "metier impute": measure_command(
            *METIER, "impute", *paths, "-o", arguments.temporary_directory / "out.csv"
        )
    }
    if not arguments.no_baseline:
        script = arguments.data / "imputation" / "scipy_baseline.py"
        runs = {"SciPy, search only": measure_command(sys.executable, script, *paths)} | runs
    print("| What | Seconds | Times as fast as SciPy | Peak MB |\n|---|---:|---:|---:|")
    call_runs = {name: (seconds, 0) for name, seconds in calls.items()}
    baseline_seconds = next(iter(runs.values())).seconds
    for name, (seconds, megabytes, *_) in (runs | call_runs).items():
        ratio = "" if arguments.no_baseline else f"{baseline_seconds / seconds:.1f}"
        print(f"| {name} | {seconds:.2f} | {ratio} | {round(megabytes) or ''} |")


def measure_call(arguments: argparse.Namespace) -> None:
    """200,000 generated postings."""
    paths = generate_inputs(arguments, 200_000)
    tables = read_frames(paths)
    calls = {
        "impute(frames)": measure_fastest(lambda: impute(*tables)),
        "impute(frames, calibrate=False)": measure_fastest(lambda: impute(*tables, calibrate=False)),
        "impute(paths, calibrate=False)": measure_fastest(lambda: impute(*paths, calibrate=False)),
    }
    print_speeds(arguments, paths, calls)


def measure_national(arguments: argparse.Namespace) -> None:
    """1.75 million generated postings."""
    print_speeds(arguments, generate_inputs(arguments, 1_750_000), {})


def measure_rescue(arguments: argparse.Namespace) -> None:
    """The rescue pass alone, with a pool of 200,000. The time includes preparing the tables."""
    postings, skills = read_frames(generate_inputs(arguments, 1_750_000))
    postings = postings.head(550_000).with_columns(idesco_level_4=None)
    is_labelled = pl.col("cp2021_id_level_4").is_not_null()
    postings = pl.concat([postings.filter(is_labelled), postings.filter(~is_labelled).head(50_000)])
    skills = skills.join(postings, on="general_id", how="semi", maintain_order="left")
    options = {"rescue_no_match": True, "rescue_max_train": RESCUE_POOL_SIZE, "calibrate": False}
    print("| Threads | Rows rescued | Milliseconds a row |\n|---|---:|---:|")
    for threads in (1, None):
        start = time.perf_counter()
        rows = (impute(postings, skills, threads=threads, **options)["method"] == "knn_global").sum()
        print(f"| {threads or 'all'} | {rows:,} | {(time.perf_counter() - start) / rows * 1000:.3f} |")


def measure_accuracy(arguments: argparse.Namespace) -> None:
    """mcf_singapore, with the first two digits as the group. Only the training split is labelled."""
    path = arguments.data / "benchmarks" / "mcf_singapore" / "postings.csv.gz"
    table = pl.read_csv(path, infer_schema=False).filter(pl.col("split").is_in(["train", arguments.split]))
    true_codes = table.filter(split=arguments.split)["code"]
    table = table.with_columns(
        group=pl.col("code").str.head(2),
        code=pl.when(pl.col("split") == "train").then("code"),
        sector=pl.col("sector_ssic").fill_null(""),
    )
    systems = {
        "Modal code": (table.with_columns(skills=pl.row_index()), {}),  # No two rows share a skill.
        "Vote": (table, {}),
        "Vote, --employer": (table, {"employer": "employer_id"}),
        "Blend, skills only": (table.drop("title", "description"), {"blend": True}),
        "Blend, skills and text": (table, {"blend": True}),
        "Blend, skills and text, --employer": (table, {"blend": True, "employer": "employer_id"}),
    }
    print(f"| {len(true_codes):,} rows | Accuracy | Error, confidence | Error, probability | Seconds |")
    print("|---|---:|---:|---:|---:|")
    for name, (postings, options) in systems.items():
        if arguments.systems in name:
            start = time.perf_counter()
            result = impute(postings, **options)
            seconds = time.perf_counter() - start
            is_correct = result["code"].eq_missing(true_codes).to_numpy()
            weights = np.ones(len(is_correct))
            errors = " | ".join(
                f"{compute_reliability(result[column].to_numpy(), is_correct, weights).error.value:.3f}"
                for column in ("confidence", "probability")
            )
            accuracy = compute_wilson_interval(is_correct.mean(), len(is_correct))
            print(f"| {name} | {accuracy} | {errors} | {seconds:.1f} |", flush=True)


def main() -> None:
    parts = {
        "call": measure_call,
        "rescue": measure_rescue,
        "national": measure_national,
        "accuracy": measure_accuracy,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds imputation/ and benchmarks/")
    parser.add_argument("--parts", default=",".join(parts))
    parser.add_argument("--inputs", type=Path, help="keep the generated files here, and use them again")
    parser.add_argument("--no-baseline", action="store_true", help="leave out SciPy, which takes minutes")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--systems", default="", help="measure the accuracy of those with this in their name")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        arguments.temporary_directory, arguments.inputs = (
            Path(temporary_directory),
            arguments.inputs or Path(temporary_directory),
        )
        for name in arguments.parts.split(","):
            print(f"\n{parts[name].__doc__}\n")
            parts[name](arguments)


if __name__ == "__main__":
    main()
