from itertools import permutations

import numpy as np
import polars as pl
import pytest

from metier import Careers, MetierError, Taxonomy
from metier.careers.graph import Graph
from metier.careers.pair_split import PairSplit
from metier.careers.ranker import CandidateLists, compute_gradients
from metier.careers.ranks import FilteredRanks


def test_the_graph_keeps_ratings_that_reach_the_threshold_and_described_occupations(taxonomy):
    graph = Graph.from_taxonomy(taxonomy)
    assert "A99" not in graph.codes
    assert graph.triples.filter(source="A00", relation="knowledge")["target"].to_list() == ["kA"]
    assert Graph.from_taxonomy(taxonomy, 0.1).triples.filter(source="A00", relation="knowledge").height == 6


def test_onet_gives_the_articles_number_of_training_triples(data_directory):
    graph = Graph.from_taxonomy(Taxonomy.load(data_directory / "taxonomies/onet_30_1_text"))
    split = PairSplit.read(data_directory / "benchmarks/onet_related/split.csv", graph, 0)
    assert (len(graph.codes), graph.with_related(split.train).triples.height) == (923, 78_282)


def test_ties_count_as_the_mean_over_their_orders_and_true_pairs_do_not_compete():
    scores = np.tile([9.0, 8, 5, 3, 3, 3], (6, 1))
    is_query, is_positive = np.zeros((2, 6, 6), bool)
    is_query[0, 3] = is_positive[0, 1] = True
    ranks = FilteredRanks.from_scores(scores, is_query, is_positive)
    possible_ranks = np.array([2 + order.index(3) for order in permutations([3, 4, 5])])
    assert ranks.compute_reciprocal_ranks() == pytest.approx((1 / possible_ranks).mean())
    assert ranks.compute_hits(3) == pytest.approx((possible_ranks <= 3).mean())
    assert ranks.compute_metrics().mean_rank.value == 3


def test_the_rankers_gradients_are_those_of_its_loss():
    rng = np.random.default_rng(0)
    lists = CandidateLists(rng.normal(size=(4, 7, 3)), rng.random((4, 7)) < 0.3)
    weights = [rng.normal(size=shape) for shape in ((3, 5), 5, 5)]

    def compute_loss(hidden_weights, bias, output_weights):
        odds = np.exp(np.maximum(lists.features @ hidden_weights + bias, 0) @ output_weights)
        negative_odds = (odds * ~lists.is_positive).sum(axis=1, keepdims=True)
        return -np.log(odds / (odds + negative_odds))[lists.is_positive].mean()

    steps = [1e-6 * rng.normal(size=weight.shape) for weight in weights]
    expected = sum(
        (gradient * step).sum()
        for gradient, step in zip(compute_gradients(weights, lists), steps, strict=True)
    )
    assert compute_loss(*map(np.add, weights, steps, strict=True)) - compute_loss(*weights) == pytest.approx(
        expected, rel=1e-3
    )


def test_the_ranker_finds_held_out_pairs_beside_its_baselines(careers):
    evaluation = careers.evaluate()
    assert list(evaluation.links) == ["ranker", "common neighbours", "profile Jaccard"]
    assert evaluation.links["ranker"].mrr.value > max(0.8, evaluation.links["common neighbours"].mrr.value)
    assert 0 < evaluation.unreversed["ranker"].pairs < evaluation.links["ranker"].pairs


def test_test_pairs_have_no_effect_on_the_scores(taxonomy, pairs):
    is_test = pl.col("split") == "test"
    moved = pairs.with_columns(
        target=pl.when(is_test).then(pl.col("source").str.tail(2).str.pad_start(3, "F")).otherwise("target")
    )
    first, second = (Careers.train(taxonomy, split=table, preset=None) for table in (pairs, moved))
    assert np.array_equal(first.model.matrices["links"], second.model.matrices["links"])
    links = first.links(top=3).rename({"source_code": "source", "target_code": "target"})
    assert set(links.join(pairs, on=["source", "target"])["split"]) == {"validation", "test"}


def test_links_are_unlisted_and_each_sources_scores_sum_to_one(careers, pairs):
    links = careers.links(top=100)
    assert links.join(pairs, left_on=["source_code", "target_code"], right_on=["source", "target"]).is_empty()
    assert links.filter(pl.col("source_code") == pl.col("target_code")).is_empty()
    assert np.allclose(links.group_by("source_code").agg(pl.col("score").sum())["score"], 1, atol=1e-3)
    assert links["score"].is_sorted(descending=True)
    # Each has one subject, three tasks and three activities, and only the subject is shared.
    assert links.filter(source_code="A00", target_code="A05")["jaccard"].item() == round(1 / 13, 4)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("A00", "Z1", "train"), '"Z1" is not a known code'),
        (("A00", "B00", "later"), "not train, validation or test"),
        (("A00", None, "test"), '"target" is empty'),
    ],
)
def test_an_invalid_split_names_the_row(taxonomy, pairs, row, message):
    invalid_pairs = pl.concat([pl.DataFrame([row], pairs.schema, orient="row"), pairs])
    with pytest.raises(MetierError, match=f"row 1: .*{message}"):
        Careers.train(taxonomy, split=invalid_pairs, preset=None)


def test_a_pair_in_two_splits_is_rejected(taxonomy, pairs):
    leaking = pl.concat([pairs, pairs.filter(split="test").head(1).with_columns(split=pl.lit("Train"))])
    with pytest.raises(MetierError, match="in two splits"):
        Careers.train(taxonomy, split=leaking, preset=None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"entity_size": 0}, "`entity_size` must be >= 1, got 0"),
        ({"entity_sise": 8}, "no setting `entity_sise`"),
        ({"preset": None, "epochs": 3}, "`epochs` is a setting of TuckER"),
        ({"preset": "slow"}, '`preset` must be .* got "slow"'),
    ],
)
def test_an_invalid_setting_is_named(taxonomy, settings, message):
    with pytest.raises(MetierError, match=message):
        Careers.train(taxonomy, **settings)
