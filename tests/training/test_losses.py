import numpy as np
import polars as pl
import pytest
import torch

from metier import MetierError, Taxonomy
from metier.numeric.fixed_point import normalize_rows
from metier.training.code_tree import build_code_tree
from metier.training.config import TrainingConfig
from metier.training.graph import build_default_graph, read_graph
from metier.training.losses import compute_margin_loss
from metier.training.triplets import mine_triplets

TREE = build_code_tree(pl.Series([f"{group}{leaf:02}" for group in range(1, 7) for leaf in range(10)]), [1])
TEXT_VECTORS = normalize_rows(np.random.default_rng(0).normal(size=(66, 8)).astype(np.float32))
EDGES = build_default_graph(TREE, TEXT_VECTORS).edges


def test_margin_loss_is_zero_when_the_positive_is_nearer_by_the_margin():
    anchor, orthogonal = torch.eye(2)[:, None]
    assert compute_margin_loss(anchor, anchor, orthogonal, 0.4) == 0


def test_margin_loss_adds_the_cosine_gap_when_the_negative_is_nearer():
    anchor, orthogonal = torch.eye(2)[:, None]
    assert compute_margin_loss(anchor, orthogonal, anchor, 0.4) == pytest.approx(1.4)


@pytest.fixture(scope="module")
def triplet_sets():
    return mine_triplets(TREE, EDGES, TEXT_VECTORS, TrainingConfig())


def to_undirected(edges):
    return set(map(frozenset, edges.tolist()))


def mine_job_negatives(code, **settings):
    job_negatives = mine_triplets(TREE, EDGES, TEXT_VECTORS, TrainingConfig(**settings)).job_negatives
    return set(job_negatives[[TREE.node_indices[code]]].indices)


def test_parent_child_triplets_contrast_a_child_with_a_non_child(triplet_sets):
    anchors, positives, negatives = triplet_sets.parent_child.sample_triplets(500, np.random.default_rng(0)).T
    assert (TREE.parents[positives] == anchors).all()
    assert (TREE.parents[negatives] != anchors).all()


def test_similarity_triplets_contrast_a_neighbor_with_a_non_neighbor(triplet_sets):
    triplets = triplet_sets.similar.sample_triplets(500, np.random.default_rng(0))
    assert to_undirected(triplets[:, [0, 1]]) <= to_undirected(EDGES)
    assert to_undirected(triplets[:, [0, 2]]).isdisjoint(to_undirected(EDGES))
    assert (triplets[:, 0] != triplets[:, 2]).all()


def test_only_hard_negatives_are_the_nearest_by_text():
    cosines = TEXT_VECTORS[TREE.occupations] @ TEXT_VECTORS[TREE.node_indices["100"]]
    nearest = set(TREE.occupations[np.argsort(-cosines)[1:6]])
    assert mine_job_negatives("100", negatives="hard", n_neg_leaves=5) == nearest
    assert mine_job_negatives("100", negatives="random", n_neg_leaves=5) != nearest


def test_n_neg_parents_limits_the_negatives_of_a_group():
    assert len(mine_job_negatives("1", n_neg_parents=2)) == 2


def test_holdout_edges_are_not_training_edges(triplet_sets):
    holdout_edges = to_undirected(triplet_sets.holdout_similar.edges)
    assert holdout_edges
    assert holdout_edges.isdisjoint(to_undirected(triplet_sets.similar.edges))


@pytest.mark.parametrize("name", ["similar", "parent_child"])
def test_holdout_negatives_are_not_training_negatives(triplet_sets, name):
    holdout_negatives = getattr(triplet_sets, f"holdout_{name}").negatives
    assert holdout_negatives.nnz > 0
    assert getattr(triplet_sets, name).negatives.multiply(holdout_negatives).nnz == 0


def test_ranking_accuracy_matches_a_brute_force_count(triplet_sets):
    triplets = triplet_sets.parent_child
    cosines = TEXT_VECTORS @ TEXT_VECTORS.T
    is_correct = [
        cosines[anchor, positive] > cosines[anchor, negative]
        for anchor, positive in triplets.edges
        for negative in triplets.negatives[[anchor]].indices
    ]
    assert triplets.compute_ranking_accuracy(3 * TEXT_VECTORS) == pytest.approx(np.mean(is_correct))


def list_edge_codes(graph):
    return [tuple(TREE.nodes["code"].gather(edge)) for edge in graph.edges]


def test_moves_give_each_origin_its_five_commonest_destinations(tmp_path):
    moves = [f"100;{200 + n}" for n in range(7) for _ in range(n + 1)] + ["100;100"] * 20 + ["300;100"]
    (tmp_path / "moves.csv").write_text("\n".join(["Origin;Destination", *moves]))
    expected = [("100", code) for code in ("206", "205", "204", "203", "202")] + [("300", "100")]
    assert list_edge_codes(read_graph(tmp_path / "moves.csv", TREE)) == expected


@pytest.mark.parametrize("weights", [["0,25", "0,5"], ["900.5", "1,200"], [None, "2"], [0.1, 0.2]])
def test_edges_are_ranked_by_their_weights(weights):
    table = pl.DataFrame({"source": "100", "target": ["200", "300"], "weight": weights})
    assert list_edge_codes(read_graph(table, TREE)) == [("100", "300"), ("100", "200")]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"source": ["100"], "target": ["999"]}, "`drop_unknown`"),
        ({"source": ["100"], "target": ["100"]}, "no row that joins"),
        ({"source": ["100"], "target": ["200"], "weight": ["high"]}, "is not a number"),
        ({"a": ["100"], "b": ["200"]}, 'no column "source"'),
    ],
)
def test_a_bad_graph_is_refused(columns, message):
    with pytest.raises(MetierError, match=message):
        read_graph(pl.DataFrame(columns), TREE)


def test_related_occupations_come_before_text():
    related = pl.DataFrame(
        {"source": "100", "relation": "related_occupation", "target": ["200", "300"], "level": [2, 1]}
    )
    tree = Taxonomy.build(
        name="t", release="", language=None, levels=TREE.levels, nodes=TREE.nodes, relations=related
    )
    assert list_edge_codes(build_default_graph(tree, TEXT_VECTORS)) == [("100", "300"), ("100", "200")]


def test_text_graph_has_at_most_five_edges_per_node():
    assert np.bincount(EDGES[:, 0]).max() == 5


def test_text_graph_has_no_self_loop():
    assert (EDGES[:, 0] != EDGES[:, 1]).all()
