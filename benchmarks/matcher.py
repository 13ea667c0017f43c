"""The transformer matcher's accuracy, calibration and speed, with no labelled data.

python benchmarks/matcher.py --data DIRECTORY [--split validation] [PART ...]
"""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import polars as pl
from measuring import METIER, measure_command, measure_fastest

from metier import Coder, Crosswalk, Taxonomy
from metier.coding.batches import map_chunks
from metier.matching.matcher import Matcher
from metier.metrics.ranking import compute_first_hit_ranks
from metier.metrics.reliability import compute_reliability
from metier.scorers.model_file import Model
from metier.text.jobs import Jobs
from metier.text.sentences import ENGLISH, MULTILINGUAL, SentenceEncoder
from metier.text.sentences.hub import ORIGINAL_MODELS, download_snapshot

ESCO, ONET = "taxonomies/esco_1_0_8/occupations_en.csv.gz", "taxonomies/onet_30_1_text"
US_TITLES = {"jobs12k": "benchmarks/jobs12k_silver/titles.csv", "h1b": "benchmarks/h1b_lca/labelled.csv"}
MELO_VALIDATION = ("ita", "dnk", "pol")

read = partial(pl.read_csv, infer_schema=False)


class CachingEncoder:
    """An encoder that encodes each text once, since the accuracy runs repeat their titles."""

    def __init__(self, name: str) -> None:
        self.encoder, self.vectors = SentenceEncoder.load(name), {}
        self.whole_words = cache(self.encoder.whole_words)

    def __getattr__(self, name: str):
        return getattr(self.encoder, name)

    def encode(self, texts: Sequence[str], **options) -> np.ndarray:
        new = [text for text in texts if text not in self.vectors]
        self.vectors.update(zip(new, self.encoder.encode(new, **options), strict=True))
        return np.array([self.vectors[text] for text in texts], np.float32).reshape(-1, self.dimension)


load_encoder = cache(CachingEncoder)


def compute_mrrs(
    score: Callable[[Jobs], list[np.ndarray]], queries: pl.DataFrame, labels: list[pl.Series]
) -> list[float]:
    """For each ranking that `score` gives. Its `labels` name its columns, and a query's `code` is right."""
    ids_by_label = {label: number for number, label in enumerate(pl.concat([*labels, queries["code"]]))}
    label_ids, *columns = (
        np.array([ids_by_label[label] for label in series]) for series in (queries["code"], *labels)
    )

    def rank_chunk(jobs: Jobs, start: int) -> np.ndarray:
        expected = label_ids[start : start + len(jobs), None]
        pairs = zip(score(jobs), columns, strict=True)
        return np.stack(
            [compute_first_hit_ranks(scores, expected == column_labels) for scores, column_labels in pairs]
        )

    ranks = np.hstack(map_chunks(rank_chunk, Jobs(queries["title"].fill_null("").to_list())))
    return ((ranks > 0) / np.maximum(ranks, 1)).mean(axis=1).tolist()


def describe_accuracy(
    taxonomy: Taxonomy, matcher: Matcher, titles: pl.Series, accepted: list[set[str]]
) -> str:
    """As the coder answers, at the taxonomy's default level."""
    answers = Coder(Model(taxonomy, matcher.calibration, "matcher", matcher.settings), matcher).code(titles)
    is_correct = np.array(
        [(answer.uri or answer.code) in codes for answer, codes in zip(answers, accepted, strict=True)]
    )
    confidences = np.array([answer.confidence or 0 for answer in answers])
    error = compute_reliability(confidences, is_correct * 1.0, np.ones(len(is_correct))).error.value
    return (
        f"accuracy {is_correct.mean():.3f}, confidence {confidences.mean():.3f}, "
        f"calibration error {error:.3f}"
    )


def report_jobbert(data: Path, split: str) -> None:
    taxonomy, queries = Taxonomy.load(data / ESCO), read(data / f"benchmarks/jobbert/{split}.csv.gz")
    uris = taxonomy.nodes["uri"][taxonomy.occupations]
    is_candidate = uris.is_in(read(data / "benchmarks/jobbert/candidates.csv")["code"].implode()).to_numpy()
    is_leaf = ~np.isin(taxonomy.occupations, taxonomy.parents)
    column_sets = [np.flatnonzero(is_candidate), np.flatnonzero(is_candidate & is_leaf)]

    def score(matcher: Matcher, jobs: Jobs) -> list[np.ndarray]:
        logits = matcher.score(jobs).logits
        return [logits[:, columns] for columns in column_sets]

    for builtin in (True, False):
        matcher = Matcher.load(taxonomy, load_encoder(ENGLISH), builtin_titles=builtin)
        print(f"jobbert, {len(queries):,} titles, {'with' if builtin else 'without'} the built-in titles")
        result = compute_mrrs(partial(score, matcher), queries, [uris[columns] for columns in column_sets])
        print(
            f"  MRR {result[0]:.3f} over {len(column_sets[0]):,} candidates, "
            f"{result[1]:.3f} over their leaves"
        )
        print(
            " ", describe_accuracy(taxonomy, matcher, queries["title"], [{code} for code in queries["code"]])
        )


def report_onet(data: Path, split: str) -> None:
    for source, builtin in (("soc", True), (data / ONET, True), (data / ONET, False)):
        taxonomy = Taxonomy.load(source)
        matcher = Matcher.load(taxonomy, load_encoder(ENGLISH), builtin_titles=builtin)
        print(f"{taxonomy.name}, {'with' if builtin else 'without'} the built-in titles")
        for name, path in US_TITLES.items():
            rows = read(data / path).filter(split=split)
            accepted = [{code[:7] for code in codes.split("|")} for codes in rows["code"]]
            print(
                f"  {name}, {len(rows):,} titles: "
                f"{describe_accuracy(taxonomy, matcher, rows['title'], accepted)}"
            )


def build_melo_matchers(corpus: pl.DataFrame, language: str, name: str) -> tuple[Matcher, Matcher]:
    """One matcher whose occupations are the surface forms, and one whose occupations are their concepts."""
    build = partial(Taxonomy.build, name="melo", release="", language=language, levels=["all"])
    rows, first = corpus.with_columns(level=pl.lit("all")), pl.col("code").is_first_distinct()
    others = rows.filter(~first).select("code", kind=pl.lit("other"), text="title")
    forms, concepts = build(nodes=rows.with_columns(code="id")), build(nodes=rows.filter(first), terms=others)
    return Matcher.load(forms, load_encoder(name)), Matcher.load(concepts, load_encoder(name))


def score_melo(
    queries: pl.DataFrame, corpus: pl.DataFrame, forms: Matcher, concepts: Matcher
) -> dict[str, float]:
    codes = corpus["code"].unique().sort()
    concept_of = codes.search_sorted(corpus["code"]).to_numpy()

    def score(jobs: Jobs) -> list[np.ndarray]:
        form, concept = forms.score(jobs).logits, concepts.score(jobs).logits
        # trec_eval gives a tie to the later id.
        return [form[:, ::-1], (form + concept[:, concept_of])[:, ::-1], concept]

    result = compute_mrrs(score, queries, [corpus["code"].reverse(), corpus["code"].reverse(), codes])
    return dict(zip(("forms alone", "forms plus concept", "concepts"), result, strict=True))


def report_melo(data: Path, split: str) -> None:
    """Only the first two columns follow MELO's protocol, and only the first uses no form's concept."""
    directory, results = data / "benchmarks/melo", []
    queries, datasets = read(directory / "queries.csv.gz"), read(directory / "datasets.csv")
    if split == "validation":
        datasets = datasets.filter(pl.col("country").is_in(MELO_VALIDATION))
    datasets = datasets.with_columns(
        encoder=pl.when(query_lang="en").then(pl.lit(ENGLISH)).otherwise(pl.lit(MULTILINGUAL))
    )
    for name in datasets["encoder"].unique():
        load_encoder(name)
    # The corpora's indexes are of no use afterwards.
    with TemporaryDirectory() as home, patch.dict(os.environ, METIER_HOME=home):
        for (file, language, name), group in datasets.group_by(
            "corpus_file", "corpus_lang", "encoder", maintain_order=True
        ):
            corpus = read(directory / file).sort("id")
            matchers = build_melo_matchers(corpus, language, name)
            for row in group.iter_rows(named=True):
                scores = score_melo(queries.filter(dataset=row["dataset"]), corpus, *matchers)
                kind = "same language" if row["query_lang"] == language else "cross-language"
                results.append({"kind": kind, "tuned on": row["country"] in MELO_VALIDATION, **scores})
                print(row["dataset"], *(f"{score:.3f}" for score in scores.values()), flush=True)
    table = pl.DataFrame(results)
    for name, rows in {"All sets": table, "Sets not tuned on": table.filter(~pl.col("tuned on"))}.items():
        print(name, rows.group_by("kind").agg(pl.len(), pl.col(pl.Float64).mean().round(3)).sort("kind"))


def report_languages(data: Path, split: str) -> None:
    """Whether confidence holds in another language, and between two. No setting was chosen on these rows."""
    links = Crosswalk.load(data / "taxonomies/istat_cp/IT_mapping_23.04.2021.csv.gz", reverse=True).links
    rows = links.group_by("source_code", maintain_order=True).agg(pl.first("source_title"), "target_code")
    for language in ("it", "en"):
        taxonomy = Taxonomy.load(data / ESCO.replace("_en", f"_{language}"))
        matcher = Matcher.load(taxonomy, load_encoder(MULTILINGUAL))
        result = describe_accuracy(
            taxonomy, matcher, rows["source_title"], list(map(set, rows["target_code"]))
        )
        print(f"{len(rows)} Italian titles to ESCO in {language}: {result}")


def sample_distinct_titles(data: Path, count: int) -> list[str]:
    titles = read(data / "benchmarks/h1b_lca/titles.csv.gz")["title"].drop_nulls()
    return titles.unique().sort().sample(count, seed=0).to_list()


def load_sentence_transformer(name: str):
    from sentence_transformers import SentenceTransformer

    directory = download_snapshot(ORIGINAL_MODELS.get(name, name), ["*.json", "model.safetensors"])
    return SentenceTransformer(str(directory), device="cpu")


def report_encoders(data: Path, split: str) -> None:
    titles = sample_distinct_titles(data, 1000)
    for name in (ENGLISH, MULTILINGUAL):
        ours, theirs = SentenceEncoder.load(name), load_sentence_transformer(name)
        runs = {"metier": ours.encode, "sentence-transformers": partial(theirs.encode, batch_size=128)}
        cosines = np.vecdot(ours.encode(titles), theirs.encode(titles, normalize_embeddings=True))
        print(f"{name}: cosine to sentence-transformers {cosines.mean():.3f}, at least {cosines.min():.3f}")
        load = measure_fastest(lambda name=name: SentenceEncoder.load(name).encode(["nurse"]))
        answer = measure_fastest(partial(ours.encode, ["nurse"]), 50)
        print(f"the first title, from the cache, takes {load:.2f} s, and a later one {1000 * answer:.1f} ms")
        print_rates(runs, titles)


def report_speed(data: Path, split: str) -> None:
    runs = {
        "sentence-transformers, encoding only": partial(
            load_sentence_transformer(ENGLISH).encode, batch_size=128
        )
    }
    for source in (data / ONET, data / ESCO):
        coder = Coder.load(taxonomy=source, encoder="english")
        runs[f"metier, {coder.taxonomy.name}"] = coder.code
    print_rates(runs, sample_distinct_titles(data, 4096))


def report_commands(data: Path, split: str) -> None:
    """Whole runs of `metier code`. The first prepares the encoder and builds the indexes."""
    with TemporaryDirectory() as home, patch.dict(os.environ, METIER_HOME=home):
        Taxonomy.install("esco", data / "taxonomies/esco_1_2_1")
        for name, count, repeats in (("first run", 1, 1), ("cached", 1, 3), ("cached", 20_000, 1)):
            pl.DataFrame({"title": sample_distinct_titles(data, count)}).write_csv(
                source := Path(home, "in.csv")
            )
            run = measure_command(
                *METIER, "code", source, "--taxonomy", "esco", "--encoder", "english", repeats=repeats
            )
            print(f"{count:,} titles to ESCO, {name}: {run.seconds:.1f} s, {run.megabytes:.0f} MB")


def print_rates(runs: dict[str, Callable], titles: list[str]) -> None:
    """The best of three turns each."""
    timings = {name: [] for name in runs}
    for name, run in [*runs.items()] * 3:
        wall, processor = time.perf_counter(), time.process_time()
        run(titles)
        timings[name].append((time.perf_counter() - wall, time.process_time() - processor))
    for name, times in timings.items():
        wall, processor = len(titles) / np.min(times, axis=0)
        print(f"{name}: {wall:,.0f} titles a second, {processor:,.0f} a second of processor time")


if __name__ == "__main__":
    parts = {
        "jobbert": report_jobbert,
        "onet": report_onet,
        "melo": report_melo,
        "languages": report_languages,
        "encoders": report_encoders,
        "speed": report_speed,
        "commands": report_commands,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.data, arguments.split)
