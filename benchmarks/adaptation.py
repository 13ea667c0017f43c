"""What adapting a built-in model to corrected rows gains on their data set, and loses on another.

python benchmarks/adaptation.py --data DIRECTORY [--split validation|test] [--sizes N ...] [NAME ...]

Each figure is a mean over random samples of the training rows. Differences are in points of accuracy.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from metier import Coder, evaluate, train


class Task(NamedTuple):
    """A base model, the data set that it is adapted to, and one on which it should not get worse."""

    base: str
    target_path: str
    control_path: str
    label: str = "code"


TASKS = {
    "h1b_lca": Task("soc", "h1b_lca/labelled.csv", "jobs12k_silver/titles.csv"),
    "poland_kzis": Task("isco", "poland_kzis/postings.csv.gz", "wisco/titles.csv.gz", "isco08_like"),
}
MAX_EVALUATION_ROWS = 3000


def read_split(path: Path, split: str, label: str, base: Coder) -> pl.DataFrame:
    rows = pl.read_csv(path, infer_schema=False).filter(split=split)
    rows = rows.select(*(name for name in ("title", "description") if name in rows.columns), code=label)
    first_codes = pl.col("code").str.split("|").list.first()
    return rows.filter(first_codes.is_in(base.taxonomy.nodes["code"].to_list()))


def report_task(name: str, options: argparse.Namespace) -> None:
    task = TASKS[name]
    directory = options.data / "benchmarks"
    base = Coder.load() if task.base == "soc" else Coder.load(taxonomy=task.base)
    pool = read_split(directory / task.target_path, "train", task.label, base)
    target, control = (
        rows.sample(min(rows.height, MAX_EVALUATION_ROWS), seed=0)
        for rows in (
            read_split(directory / task.target_path, options.split, task.label, base),
            read_split(directory / task.control_path, options.split, "code", base),
        )
    )
    if options.errors_only:
        pool = pool.filter(base.code(pool)["occupation_code"] != pool["code"])
    base_results = [evaluate(rows, base, drop_unknown=True) for rows in (target, control)]
    for path, result in zip((task.target_path, task.control_path), base_results, strict=True):
        error = result.calibration.error.value
        print(
            f"{task.base} on {path}: {result.accuracy}, calibration error {error:.3f}, {result.rows:,} rows"
        )
    print(
        "Rows  Estimated gain   Gain  Least gain  Control  Calibration error  Fitted  Retention  CPU seconds"
    )
    for size in options.sizes:
        runs = []
        for seed in range(options.repeats):
            start_time = time.process_time()
            coder = train(pool.sample(min(size, pool.height), seed=seed), base=base, drop_unknown=True)
            seconds = time.process_time() - start_time
            record = coder.model.card["adaptation"]
            on_target, on_control = (evaluate(rows, coder, drop_unknown=True) for rows in (target, control))
            runs.append(
                (
                    100 * record["gain"]["value"],
                    100 * (on_target.accuracy.value - base_results[0].accuracy.value),
                    100 * (on_control.accuracy.value - base_results[1].accuracy.value),
                    on_target.calibration.error.value,
                    record["fitted_rows"] / record["rows"],
                    record["retention"],
                    seconds,
                )
            )
        estimate, gain, control_change, error, fitted, retention, seconds = np.mean(runs, axis=0)
        least_gain = min(run[1] for run in runs)
        print(
            f"{size:4}  {estimate:+14.1f}  {gain:+5.1f}  {least_gain:+10.1f}  {control_change:+7.1f}  "
            f"{error:17.3f}  {fitted:6.3f}  {retention:9.3f}  {seconds:11.1f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", choices=TASKS, metavar="NAME", help=", ".join(TASKS))
    parser.add_argument("--data", type=Path, required=True, help="laid out as docs/benchmarks.md says")
    parser.add_argument("--split", choices=("validation", "test"), default="validation")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 100, 300, 3000], metavar="N")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--errors-only", action="store_true", help="correct only rows that the base gets wrong"
    )
    options = parser.parse_args()
    for name in options.names or TASKS:
        report_task(name, options)


if __name__ == "__main__":
    main()
