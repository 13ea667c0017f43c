"""Related occupations, observed moves and speed of `metier careers`, beside PyKEEN's models.

python benchmarks/careers.py --data DIRECTORY [--split test] [--parts links,moves,speed,article,peers,epoch]

`peers` and `epoch` need `pip install pykeen`. Budgets are CPU seconds, summed over threads.
"""

import argparse
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measuring import METIER, measure_command

from metier import Careers, Taxonomy
from metier.careers.config import TUCKER_PRESETS
from metier.careers.graph import Graph, compact_triples
from metier.careers.pair_split import PairSplit
from metier.careers.ranks import FilteredRanks

ONET_PATH = "taxonomies/onet_30_1_text"
SPLIT_PATH = "benchmarks/onet_related/split.csv"
SURVEY_PATH = "benchmarks/cps_asec_transitions"
PEERS = ("RotatE", "TransR", "ConvE", "R-GCN")


def time_command(*arguments):
    """Return the wall and CPU seconds of a `metier` command."""
    run = measure_command(*METIER, *arguments)
    return run.seconds, run.processor_seconds


def measure_links(options, directory):
    model = directory / "split.careers"
    wall, cpu = time_command(
        "careers", "train", options.data / ONET_PATH, "--split", options.data / SPLIT_PATH, "-o", model
    )
    print(f"metier careers train: {wall:.1f} s, {cpu:.1f} s of CPU\n")
    print(Careers.load(model).evaluate(split=options.split))


def measure_moves(options, _directory):
    survey = options.data / SURVEY_PATH
    for taxonomy in (options.data / ONET_PATH, "soc"):
        careers = Careers.load(taxonomy=taxonomy)
        evaluation = careers.evaluate(
            survey / "transitions.csv.gz",
            mapping=survey / "onet_map.csv",
            origins=survey / "origins.csv",
            split=options.split,
        )
        heading, table = evaluation.build_tables().popitem()
        print(f"{careers.taxonomy.name}: {heading}\n{table}\n")


def measure_speed(options, _directory):
    for name in ("soc", "onet"):
        if name == "onet":
            Taxonomy.install(name, options.data / ONET_PATH)
        first, *later = (
            time_command("careers", "moves", "dental assistant", "--taxonomy", name) for _ in range(4)
        )
        careers = Careers.load(taxonomy=name)
        calls = []
        for text in ("dental assistant", "truck driver", "line cook", "software engineer") * 25:
            started = time.perf_counter()
            careers.moves(text)
            calls.append(time.perf_counter() - started)
        print(
            "{}: first command {:.1f} s ({:.1f} s of CPU), later ones {:.2f} s ({:.2f} s of CPU),".format(
                name, *first, *np.median(later, axis=0)
            ),
            f"warm call {np.median(calls) * 1000:.1f} ms",
        )


def load_holdout(options):
    """Return the taxonomy, the training graph, and a function from scores to held-out ranks."""
    taxonomy = Taxonomy.load(options.data / ONET_PATH)
    graph = Graph.from_taxonomy(taxonomy)
    split = PairSplit.read(options.data / SPLIT_PATH, graph, 0)

    def compute_ranks(scores, part=options.split):
        return FilteredRanks.from_scores(scores, getattr(split, part), graph.related)

    return taxonomy, graph.with_related(split.train), compute_ranks


def print_metrics(name, compute_ranks, scores, epochs):
    metrics = compute_ranks(scores).compute_metrics()
    validation_mrr = compute_ranks(scores, "validation").compute_reciprocal_ranks().mean()
    print(
        f"{name:8} {epochs:6.1f} epochs  MRR {metrics.mrr}  hits at 10 {metrics.hits_at_10}",
        f" validation MRR {validation_mrr:.3f}",
        flush=True,
    )


def measure_article(options, _directory):
    from dataclasses import replace

    from metier.careers.tucker import train_tucker

    _, graph, compute_ranks = load_holdout(options)
    settings = replace(TUCKER_PRESETS["article"], seconds=options.article_seconds, loss=options.loss)
    scores, curve = train_tucker(
        graph,
        settings,
        lambda scores: compute_ranks(scores, "validation").compute_reciprocal_ranks().mean(),
        0,
    )
    print("Validation MRR by epoch:", *(f"{epoch.validation_mrr:.3f}" for epoch in curve))
    print_metrics("article", compute_ranks, scores, len(curve))


class BudgetExceededError(Exception):
    pass


def fit_pykeen_model(loop, factory, seconds, batch_size, **settings):
    """Train for `seconds` of CPU time, and return the number of batches done and their CPU time."""
    from pykeen.training.callbacks import TrainingCallback

    batch_end_times = []

    class BudgetCallback(TrainingCallback):
        def post_batch(self, epoch, batch, **_):
            batch_end_times.append(time.process_time())
            if batch_end_times[-1] - batch_end_times[0] > seconds:
                raise BudgetExceededError

    with suppress(BudgetExceededError):
        loop.train(factory, 10**6, batch_size, callbacks=BudgetCallback(), use_tqdm=False, **settings)
    return len(batch_end_times) - 1, batch_end_times[-1] - batch_end_times[0]


def build_triples_factory(triples, **settings):
    from pykeen.triples import TriplesFactory

    labelled = triples.select("source", "relation", "target").to_numpy().astype(str)
    return TriplesFactory.from_labeled_triples(labelled, **settings)


def build_text_initializer(taxonomy, triples, factory, size):
    """Return an initialiser with the first `size` principal components of each entity's MiniLM vector."""
    import torch
    from pykeen.nn.init import PretrainedInitializer

    from metier.text.sentences import SentenceEncoder

    names = dict(triples.select("target", "label").drop_nulls().iter_rows())
    names |= dict(
        taxonomy.nodes.select("code", pl.format("{}. {}", "title", "description")).drop_nulls().rows()
    )
    texts = [names[entity] for entity in sorted(factory.entity_to_id, key=factory.entity_to_id.get)]
    vectors = SentenceEncoder.load("sentence-transformers/all-MiniLM-L6-v2").encode(texts)
    left, values, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    return PretrainedInitializer(torch.tensor(left[:, :size] * values[:size]).float())


def measure_peers(options, _directory):
    """Train each PyKEEN model on the compact graph that the default TuckER uses."""
    import torch
    from pykeen import models
    from pykeen.training import LCWATrainingLoop, SLCWATrainingLoop

    taxonomy, graph, compute_ranks = load_holdout(options)
    triples = compact_triples(graph.triples)
    factory = build_triples_factory(triples)
    occupations = torch.tensor([factory.entity_to_id[code] for code in graph.codes])
    queries = torch.stack(
        [occupations, torch.full_like(occupations, factory.relation_to_id["related_occupation"])], dim=1
    )
    sampling_loop = partial(SLCWATrainingLoop, negative_sampler_kwargs={"num_negs_per_pos": 8})
    configurations = {
        "RotatE": (
            partial(models.RotatE, embedding_dim=64, loss="nssa", loss_kwargs={"margin": 3}),
            sampling_loop,
            1024,
        ),
        "TransR": (partial(models.TransR, embedding_dim=32, relation_dim=32), sampling_loop, 1024),
        "ConvE": (partial(models.ConvE, embedding_dim=100, loss="crossentropy"), LCWATrainingLoop, 128),
        "R-GCN": (
            partial(models.RGCN, embedding_dim=64, num_layers=1, loss="crossentropy"),
            LCWATrainingLoop,
            1024,
        ),
    }
    for name in options.peers:
        create_model, loop, batch_size = configurations[name]
        if name == "R-GCN":
            create_model = partial(
                create_model, base_entity_initializer=build_text_initializer(taxonomy, triples, factory, 64)
            )
        model = create_model(triples_factory=factory, random_seed=0)
        optimizer = torch.optim.Adam(model.parameters(), 0.003 if name == "ConvE" else 0.01)
        batches, _ = fit_pykeen_model(
            loop(model=model, triples_factory=factory, optimizer=optimizer),
            factory,
            options.seconds,
            batch_size,
        )
        with torch.no_grad():
            model.eval()
            scores = torch.cat([model.score_t(part, tails=occupations) for part in queries.split(32)])
        rows = triples.height if loop is sampling_loop else triples.n_unique(["source", "relation"])
        print_metrics(name, compute_ranks, scores.numpy(), batches * batch_size / rows)


def measure_epoch(options, _directory):
    """PyKEEN's TuckER on the article's graph and settings, extrapolated from part of an epoch."""
    from pykeen.models import TuckER
    from pykeen.training import LCWATrainingLoop

    _, graph, _ = load_holdout(options)
    factory = build_triples_factory(graph.triples)
    preset = TUCKER_PRESETS["article"]
    dropouts = {f"dropout_{index}": rate for index, rate in enumerate(preset.dropout)}
    model = TuckER(
        triples_factory=factory,
        embedding_dim=preset.entity_size,
        relation_dim=preset.relation_size,
        loss="crossentropy",
        random_seed=0,
        **dropouts,
    )
    loop = LCWATrainingLoop(
        model=model, triples_factory=factory, optimizer_kwargs={"lr": preset.learning_rate}
    )
    batch_count, seconds = fit_pykeen_model(
        loop, factory, options.seconds / 2, preset.batch_size, label_smoothing=0.1
    )
    batches = graph.triples.n_unique(["source", "relation"]) // preset.batch_size
    epoch_seconds = seconds / batch_count * batches
    print(f"{batch_count} of {batches} batches in {seconds:.0f} s of CPU: {epoch_seconds:.0f} s an epoch")


def main():
    parts = {
        "links": measure_links,
        "moves": measure_moves,
        "speed": measure_speed,
        "article": measure_article,
        "peers": measure_peers,
        "epoch": measure_epoch,
    }
    split_commas = partial(str.split, sep=",")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=("validation", "test"), default="validation")
    parser.add_argument("--parts", type=split_commas, default=["links", "moves", "speed"])
    parser.add_argument("--peers", type=split_commas, default=PEERS)
    parser.add_argument("--seconds", type=float, default=30, help="the budget of each PyKEEN model")
    parser.add_argument(
        "--article-seconds", type=float, default=90, help="the budget of the article's preset"
    )
    parser.add_argument("--loss", choices=("softmax", "bce"), default="softmax", help="for that preset")
    options = parser.parse_args()
    for name in options.parts:
        print(f"\n== {name} ==", flush=True)
        with TemporaryDirectory() as directory:
            os.environ["METIER_HOME"] = directory
            parts[name](options, Path(directory))


if __name__ == "__main__":
    main()
