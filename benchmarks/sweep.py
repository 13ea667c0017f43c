"""Every feature through the command, Python and HTTP, at the least input, a usual one and ten times that.

python benchmarks/sweep.py --data DIRECTORY [FEATURE ...]

A feature is named by any part of its name. Spark has a script of its own.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import polars as pl
from fresh_inputs import FreshInputs
from measuring import METIER, measure_command
from serving import Client, start_server

import metier
from metier import Careers, Coder, Crosswalk, Taxonomy
from metier.scorers.model_file import SOC_MODEL_PATH
from metier.skills.extractor import SkillExtractor
from metier.storage import PACKAGE_DATA
from metier.tables import write_table
from metier.web.api.fields import MAX_BATCH_SIZE


class Feature(NamedTuple):
    """In `arguments`, IN and OUT stand for files, of the formats that `suffixes` names."""

    name: str
    sizes: tuple[int, ...]
    rows: Callable[[int], pl.DataFrame]
    arguments: list[Any]
    python: Callable[[pl.DataFrame, Path], object] | None = None
    http: Callable[[Client, pl.DataFrame], object] | None = None
    suffixes: tuple[str, str] = ("csv", "csv")


def create_batch_sender(
    path: str, size: int = MAX_BATCH_SIZE, options: dict | None = None, **columns: str
) -> Callable:
    def send(client: Client, rows: pl.DataFrame) -> None:
        for batch in rows.iter_slices(size):
            fields = {field: batch[column].to_list() for field, column in columns.items()}
            client.send("POST", path, fields | (options or {}))

    return send


def request_alignment(client: Client, rows: pl.DataFrame) -> None:
    upload = client.call("POST", "uploads?name=own.csv", rows.write_csv().encode())
    review = client.call("POST", "crosswalk-reviews", {"source": upload["id"], "target": "soc"})
    while client.call("GET", f"reviews/{review['id']}")["state"] == "working":
        time.sleep(0.02)


def iter_coding_features(inputs: FreshInputs, esco: Path) -> Iterator[Feature]:
    coder = cache(Coder.load)
    code, titles = ["code", "IN", "-o", "OUT"], (1, 100_000, 1_000_000)
    yield Feature(
        "code titles",
        titles,
        inputs.build_titles,
        code,
        lambda rows, _: coder().code(rows),
        create_batch_sender("code/batch", titles="title"),
    )
    yield Feature(
        "code titles, top 5, all levels",
        (10_000, 100_000),
        inputs.build_titles,
        [*code, "--top", "5", "--all-levels"],
        lambda rows, _: coder().code(rows, top=5, all_levels=True),
        create_batch_sender("code/batch", options={"top": 5, "all_levels": True}, titles="title"),
    )
    yield Feature(
        "code HTML postings",
        (1, 5_000, 50_000),
        inputs.build_postings,
        code,
        lambda rows, _: coder().code(rows),
        create_batch_sender("code/batch", 1000, titles="title", descriptions="description"),
    )
    yield Feature(
        "code German titles to ISCO",
        titles,
        partial(inputs.build_titles, language="de"),
        [*code, "--taxonomy", "isco"],
        lambda rows, _: coder(taxonomy="isco").code(rows),
        create_batch_sender("code/batch", options={"model": "isco"}, titles="title"),
    )
    for suffix in ("xlsx", "parquet", "jsonl", "dta"):
        yield Feature(
            f"code titles, .{suffix}", (10_000, 100_000), inputs.build_titles, code, suffixes=(suffix,) * 2
        )
    for name, sizes, rows, columns in (
        ("titles", (1, 10_000, 100_000), inputs.build_titles, {}),
        ("postings", (1, 1_000, 10_000), inputs.build_postings, {"descriptions": "description"}),
    ):
        yield Feature(
            f"code {name} to ESCO",
            sizes,
            rows,
            [*code, "--taxonomy", esco],
            lambda rows, _: coder(taxonomy=esco).code(rows),
            create_batch_sender("code/batch", 1000, {"model": "esco"}, titles="title", **columns),
        )
    extractor = cache(SkillExtractor.load)
    yield Feature(
        "skills",
        (1, 300, 3_000),
        inputs.build_postings,
        ["skills", "IN", "-o", "OUT"],
        lambda rows, _: metier.extract_skills(rows, extractor()),
        create_batch_sender("skills/batch", 1000, texts="description"),
    )
    yield Feature(
        "tabulate",
        titles,
        inputs.build_titles,
        ["tabulate", "IN", "-o", "OUT"],
        lambda rows, _: metier.tabulate(rows, coder()),
    )
    yield Feature(
        "explain",
        (1,),
        inputs.build_titles,
        ["explain", "senior nurse recruiter"],
        lambda *_: coder().explain("senior nurse recruiter"),
        lambda client, _: client.send("POST", "explain", {"title": "senior nurse recruiter"}),
    )


def iter_training_features(inputs: FreshInputs) -> Iterator[Feature]:
    coder = cache(Coder.load)
    yield Feature(
        "evaluate",
        (1, 10_000, 100_000),
        inputs.build_labelled_titles,
        ["evaluate", "IN"],
        lambda rows, _: metier.evaluate(rows, coder()),
    )
    yield Feature(
        "calibrate",
        (120, 1_000, 10_000),
        inputs.build_labelled_titles,
        ["calibrate", "IN", "-o", "OUT"],
        lambda rows, _: metier.calibrate(rows, coder()),
        suffixes=("csv", "metier"),
    )
    yield Feature(
        "train --base",
        (20, 300, 3_000),
        inputs.build_labelled_titles,
        ["train", "IN", "--base", "soc", "-o", "OUT"],
        lambda rows, _: metier.train(rows, base="soc"),
        suffixes=("csv", "metier"),
    )
    yield Feature(
        "train on postings",
        (50, 1_500, 15_000),
        inputs.build_labelled_postings,
        ["train", "IN", "--levels", "2", "-o", "OUT"],
        lambda rows, _: metier.train(rows, levels="2"),
        suffixes=("csv", "metier"),
    )
    yield Feature(
        "embed",
        (1, 10_000, 100_000),
        inputs.build_titles,
        ["embed", "IN", "-o", "OUT"],
        lambda rows, _: metier.embed(rows, coder()),
        suffixes=("csv", "parquet"),
    )
    yield Feature(
        "impute",
        (3, 100_000, 1_000_000),
        inputs.build_postings_with_skills,
        ["impute", "IN", "-o", "OUT"],
        lambda rows, _: metier.impute(rows),
    )


def iter_taxonomy_features(inputs: FreshInputs, crosswalk: Path) -> Iterator[Feature]:
    soc, careers = cache(partial(Taxonomy.load, "soc")), cache(Careers.load)
    reversed_crosswalk = cache(partial(Crosswalk.load, crosswalk, reverse=True))
    yield Feature(
        "convert, settled by title",
        (1, 100_000, 1_000_000),
        inputs.build_coded_titles,
        ["convert", "IN", "--crosswalk", crosswalk, "--reverse", "--title", "title", "-o", "OUT"],
        lambda rows, _: reversed_crosswalk().convert(rows, "code", title="title"),
        create_batch_sender(
            "convert", options={"crosswalks": [crosswalk.stem], "reverse": True}, codes="code", titles="title"
        ),
    )
    yield Feature(
        "align to soc",
        (2, 500, 5_000),
        inputs.build_taxonomy,
        ["align", "IN", "soc", "-o", "OUT"],
        lambda _, path: metier.align(path, "soc"),
        request_alignment,
    )
    create_query_feature = partial(Feature, sizes=(1,), rows=inputs.build_titles)
    yield create_query_feature(
        "taxonomy search",
        arguments=["taxonomy", "show", "soc", "--search", "nurse"],
        python=lambda *_: soc().search("nurse"),
        http=lambda client, _: client.send("GET", "taxonomies/soc/search?q=nurse"),
    )
    yield create_query_feature(
        "careers moves",
        arguments=["careers", "moves", "baker"],
        python=lambda *_: careers().moves("baker"),
        http=lambda client, _: client.send("GET", "careers/moves?occupation=baker"),
    )
    yield create_query_feature(
        "careers path",
        arguments=["careers", "path", "baker", "actuary"],
        python=lambda *_: careers().path("baker", "actuary"),
        http=lambda client, _: client.send("GET", "careers/path?start=baker&end=actuary"),
    )
    resume_path = PACKAGE_DATA / "examples" / "resume.txt"
    resume = resume_path.read_text(encoding="utf-8")
    yield create_query_feature(
        "careers match",
        arguments=["careers", "match", resume_path],
        python=lambda *_: careers().match(resume),
        http=lambda client, _: client.send("POST", "careers/matches", {"text": resume}),
    )
    yield create_query_feature(
        "careers links", arguments=["careers", "links", "-o", "OUT"], python=lambda *_: careers().links()
    )


def measure_feature(feature: Feature, size: int, client: Client, clock: Callable[[], float]) -> list[str]:
    """Time each interface once. At the smallest size, a first run fills caches and loads models."""
    rows = feature.rows(size)
    with TemporaryDirectory() as directory:
        files = {
            name: Path(directory, f"{name}.{suffix}")
            for name, suffix in zip(("IN", "OUT"), feature.suffixes, strict=True)
        }
        write_table(rows, files["IN"])
        arguments, peaks = [files.get(argument, argument) for argument in feature.arguments], []

        def run_command() -> None:
            files["OUT"].unlink(missing_ok=True)
            peaks.append(measure_command(*METIER, *arguments).megabytes)

        def time_call(call: Callable[[], object]) -> str:
            start = clock()
            call()
            seconds = clock() - start
            return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.2g} ms"

        def time_interface(call: Callable[[], object] | None) -> str:
            if call is None:
                return ""
            first_use = f" ({time_call(call)})" if size == feature.sizes[0] else ""
            return time_call(call) + first_use

        python = feature.python and partial(feature.python, rows, files["IN"])
        http = feature.http and partial(feature.http, client, rows)
        return [
            time_interface(run_command),
            f"{peaks[-1]:,.0f}",
            time_interface(python),
            time_interface(http),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FEATURE")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cpu", action="store_true", help="count processor time, without the server's")
    parser.add_argument("--quick", action="store_true", help="omit the third size")
    options = parser.parse_args()
    inputs, releases = FreshInputs(options.data), options.data / "taxonomies"
    esco, crosswalk = releases / "esco_1_2_1", releases / "crosswalks" / "soc_2010_to_2018_crosswalk.xlsx"
    clock = (lambda: sum(os.times()[:4])) if options.cpu else time.perf_counter
    print("| Feature | Rows | Command | Its peak MB | Python | HTTP |\n|---|---:|---:|---:|---:|---:|")
    with start_server(
        "--model", SOC_MODEL_PATH, "--taxonomy", esco, "--taxonomy", "isco", "--crosswalk", crosswalk
    ) as client:
        for feature in (
            *iter_coding_features(inputs, esco),
            *iter_training_features(inputs),
            *iter_taxonomy_features(inputs, crosswalk),
        ):
            if any(name in feature.name for name in options.names or [""]):
                for size in feature.sizes[: 2 if options.quick else None]:
                    cells = measure_feature(feature, size, client, clock)
                    print(f"| {feature.name} | {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
