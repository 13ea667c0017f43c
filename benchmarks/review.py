"""Decisions that learning saves in a simulated review of h1b_lca's titles, whose labels are the reviewer.

python benchmarks/review.py --data DIRECTORY [--split train|validation|test] [--rows N] [--intervals N ...]

Without learning, every item of the queue is decided. With it, the review learns after every `interval`
decisions until its queue is empty. Accuracy is that of all rows of the downloaded file.
"""

import argparse
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from metier import Coder
from metier.progress import ignore_progress, redirect_progress
from metier.review.coded_file import code_upload, read_row_items
from metier.review.codes import build_verdict, write_coded_file
from metier.review.learning import learn_from_decisions
from metier.review.queue import ReviewQueue
from metier.review.store import ReviewStore


def simulate_review(rows: pl.DataFrame, coder: Coder, interval: int | None, directory: Path) -> np.ndarray:
    """Return the accuracy after each number of decisions, from 0. `interval` is None for no learning."""
    store = ReviewStore(directory)
    with store.uploads.create_upload("titles.csv") as (upload_id, file):
        rows.select("title").write_csv(file)
    review = store.create_review("codes", "titles.csv", {"uploads": [upload_id]})
    code_upload(store, review, coder)
    queue = ReviewQueue(store, review.id)
    level = store.get_review(review.id).summary["level"]
    row_items = read_row_items(store, review)
    labels = rows["code"].to_numpy()

    def check_download() -> np.ndarray:
        write_coded_file(store, store.get_review(review.id), directory / "coded.parquet")
        return pl.read_parquet(directory / "coded.parquet")["occupation_code"].to_numpy() == labels

    is_correct = check_download()
    accuracies = [is_correct.mean()]
    while item := queue.find_next_pending():
        item_rows = row_items.filter(item=item.number)["row"].to_numpy()
        code = labels[item_rows[0]]
        verdict = build_verdict(coder.taxonomy, level, code, None)
        queue.save_decision(item.number, verdict, version=item.version, reviewer="labels", model="")
        is_correct[item_rows] = labels[item_rows] == code
        if interval and len(accuracies) % interval == 0:
            learn_from_decisions(store, store.get_review(review.id), coder, adjust_prior=True)
            is_correct = check_download()
        accuracies.append(is_correct.mean())
    assert (is_correct == check_download()).all()
    return np.array(accuracies)


def report_sample(rows: pl.DataFrame, coder: Coder, intervals: list[int]) -> None:
    def run_review(interval: int | None) -> np.ndarray:
        with TemporaryDirectory() as directory, redirect_progress(lambda: nullcontext(ignore_progress)):
            return simulate_review(rows, coder, interval, Path(directory))

    baseline = run_review(None)
    baseline_count = len(baseline) - 1
    print(f"{rows.height:,} titles, with an accuracy of {baseline[0]:.3f} before the review")
    print(f"  No learning: {baseline_count} decisions give {baseline[-1]:.3f}")
    for interval in intervals:
        accuracies = run_review(interval)
        count = len(accuracies) - 1
        text = f"{count} decisions ({1 - count / baseline_count:.0%} fewer) give {accuracies[-1]:.3f}"
        # The first count from which the accuracy stays at or above the baseline's.
        parity_count = np.flatnonzero(accuracies < baseline[-1]).max(initial=-1) + 1
        if parity_count <= count:
            text += f"; {parity_count} ({1 - parity_count / baseline_count:.0%} fewer) give the same accuracy"
        print(f"  Learning every {interval}: {text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="laid out as docs/benchmarks.md says")
    parser.add_argument("--split", choices=("train", "validation", "test"), default="validation")
    parser.add_argument("--rows", type=int, metavar="N", help="review disjoint random samples of this size")
    parser.add_argument("--intervals", type=int, nargs="+", default=[25], metavar="N")
    options = parser.parse_args()
    coder = Coder.load()
    rows = pl.read_csv(options.data / "benchmarks/h1b_lca/labelled.csv", infer_schema=False)
    rows = rows.filter(pl.col("code").is_in(coder.taxonomy.nodes["code"].implode()), split=options.split)
    sample_size = min(options.rows or rows.height, rows.height)
    for sample in rows.sample(fraction=1, shuffle=True, seed=0).iter_slices(sample_size):
        if sample.height == sample_size:
            report_sample(sample.sort("title"), coder, options.intervals)


if __name__ == "__main__":
    main()
