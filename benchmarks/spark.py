"""The cost of a row on Spark beside the library's, on the same cores.

python benchmarks/spark.py --data DIRECTORY [--parts titles,postings,impute] [--inputs DIRECTORY]

Spark runs as a local cluster with an executor process for each core. Both sides start from a table in memory
and write nothing. Processor time counts every process: the driver, Java and the Python workers.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl
import psutil
from fresh_inputs import FreshInputs
from impute import generate_inputs, read_frames
from polars.testing import assert_frame_equal
from pyspark.sql import DataFrame, SparkSession

import metier.spark
from metier import Coder

CORE_COUNT = pl.thread_pool_size()
# Kept for processes that have ended too, since Spark stops idle workers.
CPU_SECONDS_BY_PROCESS: dict[psutil.Process, float] = {}


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    worker_megabytes: float


def measure_usage() -> tuple[float, float]:
    """The processor seconds of all processes so far, and the megabytes of the largest Python worker."""
    megabytes = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            CPU_SECONDS_BY_PROCESS[process] = sum(process.cpu_times()[:2])
            if "pyspark.daemon" in process.cmdline():
                megabytes = max(megabytes, process.memory_info().rss / 2**20)
    return sum(CPU_SECONDS_BY_PROCESS.values()), megabytes


def measure_cost(function: Callable[[], object]) -> Cost:
    """The better of two calls, since the first also starts the workers. Memory is read twice a second."""
    runs = []
    for _ in range(2):
        (before, peak), start = measure_usage(), time.perf_counter()
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(function)
            while wait([call], timeout=0.5).not_done:
                peak = max(peak, measure_usage()[1])
        call.result()
        runs.append(Cost(time.perf_counter() - start, measure_usage()[0] - before, peak))
    return min(runs, key=lambda run: run.cpu_seconds)


def print_comparison(
    name: str, row_count: int, library: Callable[[], object], spark: Callable[[], object]
) -> None:
    local_cost = measure_cost(library)
    spark_cost = measure_cost(spark)
    cells = [name, f"{row_count:,}", f"{local_cost.wall_seconds:.3f}", f"{spark_cost.wall_seconds:.2f}"]
    microseconds_per_row = [f"{run.cpu_seconds / row_count * 1e6:.1f}" for run in (local_cost, spark_cost)]
    cells += (
        [*microseconds_per_row, f"{spark_cost.cpu_seconds / local_cost.cpu_seconds:.1f}"]
        if row_count > 1
        else [""] * 3
    )
    print("|", " | ".join(cells), f"| {spark_cost.worker_megabytes:.0f} |", flush=True)


def cache_on_spark(arguments: argparse.Namespace, table: pl.DataFrame) -> DataFrame:
    path = arguments.temporary_directory / f"{time.monotonic_ns()}.parquet"
    table.write_parquet(path, row_group_size=1000)
    frame = arguments.session.read.parquet(str(path)).repartition(min(len(table), CORE_COUNT)).cache()
    frame.count()
    return frame


def compare_coding(arguments: argparse.Namespace, name: str, table: pl.DataFrame) -> None:
    coder, frame = arguments.coder, cache_on_spark(arguments, table)
    print_comparison(
        name,
        len(table),
        lambda: coder.code(table),
        lambda: metier.spark.code(frame, coder).write.format("noop").mode("overwrite").save(),
    )
    frame.unpersist()


def measure_titles(arguments: argparse.Namespace) -> None:
    """Use distinct titles: the library codes a duplicate once per table, and Spark once per batch."""
    distinct = FreshInputs(arguments.data).build_titles(2_000_000).unique("title", maintain_order=True)
    for row_count in (1, 100_000, 1_000_000):
        compare_coding(arguments, "Titles", distinct.head(row_count))


def measure_postings(arguments: argparse.Namespace) -> None:
    for row_count in (1, 5000, 50_000):
        compare_coding(arguments, "Postings", FreshInputs(arguments.data).build_postings(row_count))


def compare_imputation(arguments: argparse.Namespace, postings: pl.DataFrame, skills: pl.DataFrame) -> None:
    """Also checks that the results are equal."""
    frames = [cache_on_spark(arguments, table) for table in (postings, skills)]
    expected = []
    actual = []

    def run_on_spark() -> None:
        if actual:  # Spark would answer from its cache.
            actual.pop().unpersist()
        actual.append(metier.spark.impute(*frames, rescue_no_match=True))

    def run_locally() -> None:
        expected.append(metier.impute(postings, skills, rescue_no_match=True))

    print_comparison("Imputing, with the rescue pass", len(postings), run_locally, run_on_spark)
    assert_frame_equal(pl.DataFrame(actual[0].toArrow()).sort("general_id"), expected[0], check_exact=True)
    arguments.session.catalog.clearCache()


def measure_imputation(arguments: argparse.Namespace) -> None:
    for row_count in arguments.impute_rows:
        postings, skills = read_frames(generate_inputs(arguments, row_count))
        compare_imputation(arguments, postings.sort("general_id"), skills)


def main() -> None:
    parts = {"titles": measure_titles, "postings": measure_postings, "impute": measure_imputation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds imputation/ and benchmarks/")
    parser.add_argument("--parts", default=",".join(parts))
    parser.add_argument("--inputs", type=Path, help="keep impute's generated files here, and use them again")
    parser.add_argument("--impute-rows", type=int, nargs="+", default=[200_000, 1_750_000], metavar="N")
    arguments = parser.parse_args()
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {"spark.executor.memory": "2g", "spark.sql.shuffle.partitions": CORE_COUNT}
    settings |= {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False}
    builder = SparkSession.builder.master(f"local-cluster[{CORE_COUNT},1,2048]").config(map=settings)
    with TemporaryDirectory() as temporary_directory, builder.getOrCreate() as session:
        arguments.temporary_directory, arguments.inputs = (
            Path(temporary_directory),
            arguments.inputs or Path(temporary_directory),
        )
        arguments.session, arguments.coder = session, Coder.load()
        session.sparkContext.setLogLevel("ERROR")
        print(
            "| What | Rows | Library, s | Spark, s | Library, processor µs a row "
            f"| Spark, processor µs a row | Ratio | Python worker, MB |\n|---|{'---:|' * 7}"
        )
        for name in arguments.parts.split(","):
            parts[name](arguments)


if __name__ == "__main__":
    main()
