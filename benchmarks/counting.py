"""Tabulation: the coverage and width of the audit's intervals, and the time and memory of a large file.

python benchmarks/counting.py --data DIRECTORY [--audits N] [--rows N] [PART ...]
"""

import argparse
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measuring import METIER, measure_command

from metier import Coder, tabulate
from metier.metrics.intervals import compute_effective_size, compute_wilson_interval
from metier.tables import open_table
from metier.tabulation.audit import read_audit
from metier.tabulation.config import TabulationConfig
from metier.tabulation.counting import count_rows
from metier.tabulation.results import Tabulation

AUDIT_SIZE = 400
REGIONS = ("North", "East", "South", "West")
DAY_COUNT = 730


def add_simulated_columns(rows: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Add an id, a date within two years, a region and a log-normal weight, all independent of the job."""
    days = pl.Series(rng.integers(DAY_COUNT, size=rows.height))
    return rows.with_columns(
        id=pl.Series(rng.integers(10**8, size=rows.height)),
        posted=date(2023, 1, 1) + pl.duration(days=days),
        region=pl.Series(REGIONS).gather(rng.integers(len(REGIONS), size=rows.height)),
        weight=pl.Series(rng.lognormal(3, 0.7, rows.height).round(2)),
    )


def run_audits(
    coded: pl.DataFrame, audit_count: int, level: str, by: list[str], weight: str | None
) -> pl.DataFrame:
    """Return a row for each audit and each cell that has a coded or a true count.

    The baseline is Wilson's interval from the audit's checked codes alone, with the same finite population
    correction. A cell that a table omits has the interval [0, 0].
    """
    keys = [*by, "occupation_code"]
    options = {"by": by, "level": level, "weight": weight}
    true_counts = tabulate(coded, code="checked_code", **options).select(*keys, true_count="count")
    coded_counts = tabulate(coded, **options).select(*keys, coded_count="count")
    cells = true_counts.join(coded_counts, on=keys, how="full", coalesce=True, nulls_equal=True).fill_null(0)
    # These are the steps of `tabulate`, with the rows counted once for all audits.
    with open_table(coded) as table:
        counts = count_rows(table, TabulationConfig(**options))
    codes = counts.code_source.taxonomy.nodes["code"]
    results = []
    for seed in range(audit_count):
        audit = coded.sample(AUDIT_SIZE, seed=seed)
        audit_rows = read_audit(audit, counts)
        corrected = Tabulation(counts, audit_rows).build_table().drop("share")
        result = cells.join(corrected, on=keys, how="left", nulls_equal=True).fill_null(0)
        if not by:
            shares = audit_rows.group_by(occupation_code=codes.gather(audit_rows["checked_node"])).agg(
                share=pl.sum("weight") / audit_rows["weight"].sum()
            )
            result = result.join(shares, on=keys, how="left").fill_null(0)
            weights = audit[weight].to_numpy() if weight else np.ones(AUDIT_SIZE)
            size = compute_effective_size(weights) / (1 - AUDIT_SIZE / coded.height)
            intervals = [compute_wilson_interval(share, size) for share in result["share"]]
            widths = pl.Series([interval.high - interval.low for interval in intervals])
            result = result.with_columns(baseline_width=widths * cells["true_count"].sum())
        results.append(result)
    true_count = pl.col("true_count")
    return pl.concat(results).with_columns(
        is_covered=true_count.is_between(pl.col("count_low"), pl.col("count_high")),
        width=pl.col("count_high") - pl.col("count_low"),
        error=(pl.col("count") - true_count).abs(),
        coded_error=(pl.col("coded_count") - true_count).abs(),
    )


def measure_intervals(coded: pl.DataFrame, options: argparse.Namespace) -> None:
    coded = add_simulated_columns(coded, np.random.default_rng(0))
    print(f"{coded.height:,} rows, {options.audits:,} audits of {AUDIT_SIZE}")
    coverage = pl.col("is_covered").mean().alias("coverage")
    width_ratio = (pl.col("width").sum() / pl.col("baseline_width").sum()).alias("width_ratio")
    # Half the absolute error is the share of the total that is in the wrong cell.
    errors = pl.col("coded_error", "error").sum() / pl.col("true_count").sum() / 2
    for name, level, by, weight in (
        ("major groups", "major", [], None),
        ("major groups, weighted", "major", [], "weight"),
        ("major groups by region", "major", ["region"], None),
        ("detailed occupations", "detailed", [], None),
    ):
        results = run_audits(coded, options.audits, level, by, weight)
        metrics = [coverage] if by else [coverage, width_ratio]
        cells = results.group_by(*by, "occupation_code").agg(
            pl.col("true_count", "coded_count").first(), *metrics
        )
        summary = results.select(*metrics, errors).row(0, named=True)
        summary["lowest coverage of a cell"] = cells["coverage"].min()
        print(f"{name}: {', '.join(f'{key} {value:.3f}' for key, value in summary.items())}", flush=True)
        if name == "major groups":
            with pl.Config(tbl_rows=-1, float_precision=3):
                print(cells.sort("true_count", descending=True))


def measure_speed(coded: pl.DataFrame, options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    rows = coded.drop("checked_code")[rng.integers(coded.height, size=options.rows)]
    rows = add_simulated_columns(rows, rng)
    grouping = ["--by", "posted:month", "--by", "region", "--weight", "weight"]
    with TemporaryDirectory() as directory:
        csv_path = Path(directory, "coded.csv")
        parquet_path = Path(directory, "coded.parquet")
        rows.write_csv(csv_path)
        rows.write_parquet(parquet_path)
        del rows
        for path in (csv_path, parquet_path):
            print(f"{options.rows:,} rows in {path.name}, {path.stat().st_size / 2**20:,.0f} MB")
            for arguments in ([], grouping, [*grouping, "--repost-key", "id"]):
                output_path = Path(directory, "counts.csv")
                run = measure_command(
                    *METIER, "tabulate", path, *arguments, "-o", output_path, repeats=options.repeats
                )
                print(
                    f"  {run.seconds:.1f} s, {run.processor_seconds:.1f} CPU s, {run.megabytes:,.0f} MB: "
                    f"{' '.join(arguments) or 'no options'}",
                    flush=True,
                )


PARTS = {"intervals": measure_intervals, "speed": measure_speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, required=True, help="laid out as docs/benchmarks.md says")
    parser.add_argument("--split", help="use only these rows of h1b_lca; all by default")
    parser.add_argument("--audits", type=int, default=500, help="the number of repeated audits")
    parser.add_argument("--rows", type=int, default=10_000_000, help="the rows of the large file")
    parser.add_argument("--repeats", type=int, default=3, help="the runs of each timed command")
    options = parser.parse_args()
    rows = pl.read_csv(options.data / "benchmarks/h1b_lca/labelled.csv")
    rows = rows.filter(split=options.split) if options.split else rows
    coded = Coder.load().code(rows.select("title", checked_code="code"), title="title")
    for part in options.parts or PARTS:
        PARTS[part](coded, options)


if __name__ == "__main__":
    main()
