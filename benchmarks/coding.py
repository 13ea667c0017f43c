"""The built-in model's accuracy, speed and memory, beside its peers.

python benchmarks/coding.py --data DIRECTORY [PART]...

sockit has a non-commercial licence, so it is not a dependency. It is compared only if it is installed.
"""

import argparse
import re
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from operator import contains
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from matcher import load_sentence_transformer
from measuring import METIER, measure_command, measure_fastest

from metier import Coder, Taxonomy, train
from metier.matching.index import get_occupation_titles
from metier.metrics.reliability import compute_reliability
from metier.text.sentences import ENGLISH

LABELLED = ("jobs12k_silver/titles.csv", "h1b_lca/labelled.csv")
POSTINGS = ("us_postings", "h2b_duties")
Peer = Callable[[list[str]], list[str | None]]


def read_rows(data: Path, name: str) -> pl.DataFrame:
    return pl.read_csv(data / "benchmarks" / name, infer_schema=False).fill_null("")


def read_distinct_titles(data: Path) -> pl.DataFrame:
    return read_rows(data, "h1b_lca/titles.csv.gz").select("title").unique(maintain_order=True)


def code_with_sockit(titles: list[str]) -> list[str | None]:
    from sockit.title import clean, search, sort

    results = (sort(search(clean(title))) for title in titles)
    return [f"{codes[0]['soc'][:2]}-{codes[0]['soc'][2:]}" if codes else None for codes in results]


@cache
def build_nearest_title_peer(data: Path) -> Peer:
    """The code of the nearest of O*NET's titles, by MiniLM."""
    onet = Taxonomy.load(data / "taxonomies" / "onet_30_1_text", relations=[])
    onet_titles = get_occupation_titles(onet)
    codes = onet.nodes["code"].gather(onet.occupations).gather(onet_titles["occupation"]).str.head(7)
    model = load_sentence_transformer(ENGLISH)
    vectors = model.encode(onet_titles["text"].to_list(), batch_size=128)
    return lambda titles: codes.gather((model.encode(titles, batch_size=128) @ vectors.T).argmax(1)).to_list()


def load_peers(data: Path) -> dict[str, Peer]:
    return ({"sockit": code_with_sockit} if find_spec("sockit") else {}) | {
        "MiniLM nearest title": build_nearest_title_peer(data)
    }


def compute_mean_of_codes(labels: list[list[str]], is_correct: np.ndarray) -> float:
    rows = pl.DataFrame({"label": [label[0] for label in labels], "is_correct": is_correct})
    return rows.group_by("label").mean()["is_correct"].to_numpy().mean()


def report_accuracy(data: Path) -> None:
    """Every test row counts, also those whose label is "no code", which no system gets right."""
    for name in LABELLED:
        rows = read_rows(data, name).filter(split="test")
        titles, labels = (
            rows["title"].to_list(),
            [[code[:7] for code in cell.split("|")] for cell in rows["code"]],
        )
        answers = Coder.load().code(titles)
        onet = Coder.load(taxonomy=data / "taxonomies" / "onet_30_1_text")
        systems = {
            "Metier": [answer.code for answer in answers],
            "Metier with --taxonomy onet": [answer.code for answer in onet.code(titles)],
            **{peer: run(titles) for peer, run in load_peers(data).items()},
        }
        for system, codes in systems.items():
            is_correct = np.array([code in label for code, label in zip(codes, labels, strict=True)])
            macro = compute_mean_of_codes(labels, is_correct)
            print(
                f"{name}, {len(titles):,} rows, {system}: {is_correct.mean():.3f}, mean of codes {macro:.3f}"
            )
            if system == "Metier":
                confidence = np.array([answer.confidence or 0 for answer in answers])
                is_confident = confidence >= 0.8
                error = compute_reliability(confidence, is_correct, np.ones(len(is_correct))).error.value
                print(f"  calibration error {error:.3f}")
                print(
                    f"  at confidence 0.8: {is_confident.mean():.2f} of rows, "
                    f"{is_correct[is_confident].mean():.3f} right"
                )


def report_descriptions(data: Path) -> None:
    """Accuracy and calibration from each field alone and from both."""
    coder = Coder.load()
    for name in POSTINGS:
        rows = read_rows(data, f"{name}/postings.csv.gz").filter(split="test")
        labels = rows["code"].str.split("|").to_list()
        for fields in (["title"], ["description"], ["title", "description"]):
            answers = coder.code(rows.select(fields))
            is_correct = np.array(list(map(contains, labels, answers["occupation_code"], strict=True)))
            confidence = answers["occupation_confidence"].fill_null(0).to_numpy()
            error = compute_reliability(confidence, is_correct, np.ones(rows.height)).error.value
            print(
                f"{name}, {rows.height:,} rows, {' and '.join(fields)}: {is_correct.mean():.3f}, mean of "
                f"codes {compute_mean_of_codes(labels, is_correct):.3f}, calibration error {error:.3f}"
            )


def report_titles(data: Path) -> None:
    table = read_distinct_titles(data)
    texts = table["title"].to_list()
    # A new coder each time, so that nothing is remembered from the run before.
    rates = {
        "Metier, table": len(texts) / measure_fastest(lambda: Coder.load().code(table)),
        "Metier, list": len(texts) / measure_fastest(lambda: Coder.load().code(texts)),
    }
    with TemporaryDirectory() as directory:
        source, target = Path(directory, "titles.csv"), Path(directory, "coded.csv")
        table.write_csv(source)
        rates["Metier, whole command"] = (
            len(texts) / measure_command(*METIER, "code", source, "-o", target, repeats=3).seconds
        )
    for peer, run in load_peers(data).items():
        sample = texts if peer == "sockit" else texts[:3000]
        rates[peer] = len(sample) / measure_fastest(partial(run, sample))
    for system, rate in rates.items():
        ratios = [
            f"{rate / rates[peer]:.1f} x {peer}" for peer in load_peers(data) if system.startswith("Metier")
        ]
        print(f"{len(texts):,} distinct titles, {system}: {rate:,.0f} a second", *ratios, sep="; ")


def report_postings(data: Path) -> None:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    table = read_rows(data, "mcf_singapore/postings.csv.gz").unique(
        ["title", "description"], maintain_order=True
    )
    jobs = table.select("title", "description")

    def strip_markup() -> list[str]:
        return [re.sub("<[^>]+>", " ", f"{title} {description}") for title, description in jobs.iter_rows()]

    # A short fit on few rows gives the peers fewer words and codes, which favours their speed.
    peer_rates = {}
    for name, max_ngram_size in (("words and pairs", 2), ("single words", 1)):
        words = TfidfVectorizer(ngram_range=(1, max_ngram_size), min_df=3, sublinear_tf=True)
        peer = make_pipeline(words, LinearSVC(max_iter=20)).fit(
            strip_markup()[:5000], table["code"][:5000].to_list()
        )
        peer_rates[f"TF-IDF + LinearSVC on {name}"] = jobs.height / measure_fastest(
            lambda peer=peer: peer.predict(strip_markup())
        )
    rates = {"Metier, table": jobs.height / measure_fastest(lambda: Coder.load().code(jobs))}
    with TemporaryDirectory() as directory:
        jobs.write_csv(source := Path(directory, "postings.csv"))
        run = measure_command(*METIER, "code", source, "-o", Path(directory, "coded.csv"), repeats=3)
        rates["Metier, whole command"] = jobs.height / run.seconds
    for system, rate in (rates | peer_rates).items():
        ratios = ", ".join(f"{rate / other:.1f} x" for other in peer_rates.values())
        print(f"{jobs.height:,} distinct HTML postings, {system}: {rate:,.0f} a second; {ratios}")


def report_latency(data: Path) -> None:
    coder, texts = Coder.load(), read_distinct_titles(data)["title"][:2000].to_list()
    run = measure_command(*METIER, "code", "-t", "line cook", repeats=5)
    print(f"One title, whole command: {run.seconds:.2f} s")
    seconds = measure_fastest(lambda: list(map(coder.code, texts)), 1)
    print(f"One title, warm call: {seconds / len(texts) * 1000:.2f} ms")


def report_memory(data: Path) -> None:
    table = read_distinct_titles(data)
    for rows in (1_000_000, 10_000_000):
        with TemporaryDirectory() as directory:
            # A running number makes every title distinct.
            large_table = table.sample(rows, with_replacement=True, seed=0).with_row_index("id")
            large_table.with_columns(title=pl.format("{} #{}", "title", "id")).write_csv(
                source := Path(directory, "in.csv")
            )
            run = measure_command(*METIER, "code", source, "-o", Path(directory, "out.csv"))
            print(f"{rows:,} distinct rows: {run.megabytes:,.0f} MB at peak, {run.seconds:.1f} s")


def report_distillation(data: Path) -> None:
    esco = Taxonomy.load(data / "taxonomies" / "esco_1_0_8")
    rows, texts = read_rows(data, "jobbert/test.csv.gz"), read_distinct_titles(data)
    start = time.perf_counter()
    coders = {"distilled": train(taxonomy=esco, encoder="english")}
    print(f"Distilling ESCO: {time.perf_counter() - start:.0f} s")
    for name, coder in (coders | {"matcher": Coder.load(taxonomy=esco, encoder="english")}).items():
        is_correct = (coder.code(rows.select("title"))["occupation_uri"].fill_null("") == rows["code"]).mean()
        sample = texts if name == "distilled" else texts[:10_000]
        rate = sample.height / measure_fastest(partial(coder.code, sample), 1)
        print(f"ESCO, {name}: jobbert accuracy {is_correct:.3f}, {rate:,.0f} distinct titles a second")


PARTS = {
    "accuracy": report_accuracy,
    "descriptions": report_descriptions,
    "titles": report_titles,
    "postings": report_postings,
    "latency": report_latency,
    "memory": report_memory,
    "distillation": report_distillation,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    arguments = parser.parse_args()
    for name in arguments.parts:
        PARTS[name](arguments.data)
        sys.stdout.flush()
