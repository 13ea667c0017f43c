"""The accuracy of choosing and refining targets by title, and the speed of `metier convert`.

python benchmarks/convert.py --data DIRECTORY [--split test] [--rows 5000000]
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from measuring import METIER, measure_command

from metier import Crosswalk, Taxonomy

SOC_CROSSWALK = "taxonomies/crosswalks/soc_2010_to_2018_crosswalk.xlsx"
ISCO_CROSSWALK = "taxonomies/crosswalks/ISCO_SOC_Crosswalk.xls"
TITLE_FILES = {
    "h1b_lca": "benchmarks/h1b_lca/labelled.csv",
    "jobs12k_silver": "benchmarks/jobs12k_silver/titles.csv",
}


def read_labelled_titles(data_directory: Path, name: str, split: str) -> pl.DataFrame:
    """Return the rows of the title file `name` that are in `split` and have one label."""
    labelled = pl.read_csv(data_directory / TITLE_FILES[name], infer_schema=False)
    return labelled.filter(pl.col("split") == split, ~pl.col("code").str.contains("|", literal=True))


def build_ambiguous_cases(crosswalk: Crosswalk, labelled: pl.DataFrame) -> pl.DataFrame:
    """Return each title with a random one of the one-to-many source codes that link to its label."""
    links = crosswalk.links.filter(pl.len().over("source_code") > 1).select(
        code="source_code", label="target_code"
    )
    cases = (
        labelled.select("title", label=pl.col("code").str.head(7)).with_row_index().join(links, on="label")
    )
    return (
        cases.sort("index", "code")
        .sample(fraction=1, shuffle=True, seed=0)
        .unique("index", keep="first")
        .sort("index")
    )


def score_disambiguation(crosswalk: Crosswalk, cases: pl.DataFrame) -> dict[str, float | None]:
    """Return how often a title chooses a target and how often correctly, with a baseline and a control."""
    is_chosen = pl.col("converted_status") == "by_title"
    is_correct = pl.col("converted_code") == pl.col("label")
    converted = crosswalk.convert(cases, title="title")
    chosen_rows = converted.filter(is_chosen)
    largest = converted.clear()
    if crosswalk.link_table.target.official_taxonomy:
        largest = crosswalk.convert(cases, weights="employment").unique("index", keep="first")
    # As a control, each code gets a title from a major group that none of its candidates is in.
    shuffled_titles = cases.select(title=pl.col("title"), major=pl.col("label").str.head(2) + "-").sample(
        fraction=1, shuffle=True, seed=1
    )
    unrelated = converted.select("code", "converted_candidates").hstack(shuffled_titles)
    unrelated = unrelated.filter(~pl.col("converted_candidates").str.contains(pl.col("major"), literal=True))
    return {
        "rows": cases.height,
        "settled": chosen_rows.height / cases.height,
        "right": chosen_rows.select(is_correct.mean()).item(),
        "right, mean of labels": chosen_rows.group_by("label").agg(right=is_correct.mean())["right"].mean(),
        "confidence": chosen_rows["converted_confidence"].mean(),
        "largest is right": largest.join(chosen_rows, on="index", how="semi")
        .select(is_correct.mean())
        .item(),
        "unrelated settled": crosswalk.convert(unrelated.select("code", "title"), title="title")
        .select(is_chosen.mean())
        .item(),
    }


def measure_accuracy(data_directory: Path, split: str) -> pl.DataFrame:
    """Return the metrics of each title file's `split` with each crosswalk."""
    soc, isco = (
        Crosswalk.load(data_directory / name, reverse=False) for name in (SOC_CROSSWALK, ISCO_CROSSWALK)
    )
    rows = []
    for name in TITLE_FILES:
        labelled = read_labelled_titles(data_directory, name, split)
        soc_2010_rows = soc.reverse().convert(labelled).select("title", code="converted_code").drop_nulls()
        for crosswalk, labels in ((soc, labelled), (isco.chain(soc), labelled), (isco, soc_2010_rows)):
            direction = f"{crosswalk.link_table.source.name} to {crosswalk.link_table.target.name}"
            rows.append(
                {"titles": name, "crosswalk": direction}
                | score_disambiguation(crosswalk, build_ambiguous_cases(crosswalk, labels))
            )
    return pl.DataFrame(rows)


def measure_refinement(data_directory: Path, split: str) -> pl.DataFrame:
    """Return how often a title refines a link to its label's minor group, and how often correctly."""
    soc = Taxonomy.load("soc")
    groups = soc.nodes.filter(level="minor").select(source_code="code", target_code="code")
    crosswalk = Crosswalk.load(groups, reverse=False)
    rows = []
    for name in TITLE_FILES:
        labelled = read_labelled_titles(data_directory, name, split)
        cases = labelled.select("title", label=pl.col("code").str.head(7))
        cases = cases.filter(pl.col("label").is_in(soc.nodes.filter(level="detailed")["code"].implode()))
        cases = cases.with_columns(code=pl.Series([soc.path(label)[1].code for label in cases["label"]]))
        refined = crosswalk.convert(cases, title="title").filter(converted_status="refined")
        rows.append(
            {
                "titles": name,
                "rows": cases.height,
                "refined": refined.height / cases.height,
                "right": (refined["converted_code"] == refined["label"]).mean(),
                "confidence": refined["converted_confidence"].mean(),
            }
        )
    return pl.DataFrame(rows)


def measure_speed(data_directory: Path, row_count: int) -> pl.DataFrame:
    """Return the time and memory of whole commands on `row_count` rows, and of a plain Polars join."""
    links = Crosswalk.load(data_directory / SOC_CROSSWALK).links.select(
        "source_code", "target_code", "target_title"
    )
    titles = pl.read_csv(data_directory / "benchmarks/h1b_lca/titles.csv.gz", columns=["title"])["title"]
    table = pl.DataFrame(
        {
            "code": links["source_code"].unique().sort().sample(row_count, with_replacement=True, seed=0),
            "title": titles.sample(row_count, with_replacement=True, seed=0),
        }
    ).with_row_index("n")
    with TemporaryDirectory() as directory:
        input_path, pairs_path, output_path = (
            str(Path(directory, name)) for name in ("in.csv", "pairs.csv", "out.csv")
        )
        table.write_csv(input_path)
        links.write_csv(pairs_path)
        convert = [
            *METIER,
            "convert",
            input_path,
            "--crosswalk",
            str(data_directory / SOC_CROSSWALK),
            "-o",
            output_path,
        ]
        join = (
            f"import polars as pl; pl.scan_csv({input_path!r}).join(pl.scan_csv({pairs_path!r}), "
            "left_on='code', right_on='source_code', how='left', maintain_order='left')"
            f".sink_csv({output_path!r})"
        )
        commands = {
            "Polars join": [sys.executable, "-c", join],
            "convert": convert,
            "convert --count": [*convert, "--count", "n"],
            "convert --title": [*convert, "--title", "title"],
        }
        return pl.DataFrame(
            [
                {"command": name, **measure_command(*arguments, repeats=2)._asdict()}
                for name, arguments in commands.items()
            ]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the directory with taxonomies/ and benchmarks/"
    )
    parser.add_argument("--split", default="test")
    parser.add_argument("--rows", type=int, default=5_000_000, help="rows to time; 0 for no timing")
    options = parser.parse_args()
    with pl.Config(tbl_cols=-1, tbl_width_chars=200, float_precision=3, tbl_formatting="MARKDOWN"):
        print(measure_accuracy(options.data, options.split))
        print(measure_refinement(options.data, options.split))
        if options.rows:
            print(measure_speed(options.data, options.rows))


if __name__ == "__main__":
    main()
