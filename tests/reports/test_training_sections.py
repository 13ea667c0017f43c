import re
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from metier import Taxonomy, evaluate, train
from metier.coding.embeddings import NodeEmbeddings
from metier.reports import write_report
from metier.reports.node_map import build_node_map
from metier.reports.training import annotate_confusions

TITLE_BY_CODE = {"11": "nurse", "12": "dentist", "21": "welder", "22": "plumber"}
MISLABELLED = pl.DataFrame({"title": ["nurse", "nurse", "welder"], "code": ["12", "12", "11"]})


@pytest.fixture(scope="module")
def coder():
    rows = [(f"{title} <b> {number}", code) for code, title in TITLE_BY_CODE.items() for number in range(30)]
    graph = pl.DataFrame({"source": ["11"], "target": ["12"]})
    labelled = pl.DataFrame(rows, ["title", "code"], orient="row")
    return train(labelled, levels="1", graph=graph, settings={"batch_size": 8, "pretrained": "none"})


def test_the_command_reports_on_training(run_metier, coder, tmp_path):
    coder.save(tmp_path / "model")
    MISLABELLED.write_csv(tmp_path / "rows.csv")
    result = run_metier(
        "evaluate", tmp_path / "rows.csv", "--model", tmp_path / "model", "--report", tmp_path / "r.html"
    )
    assert result.returncode == 0, result.stderr
    page, card = (tmp_path / "r.html").read_text(encoding="utf-8"), coder.model.card
    assert "<title>11" in page
    assert f">{card['triplet_ranking_accuracy']['parent_child']['training']:.3f}<" in page
    assert f"epoch 1: {card['curves'][0]['training_loss']:.3f}" in page
    assert not re.search(r"https?:|src=|href=|url\(|<script|<b>|\bnan\b", page)


def test_a_confusion_is_marked_where_an_edge_joins_it_either_way(coder):
    note, table = annotate_confusions(
        evaluate(MISLABELLED, coder), coder.model, NodeEmbeddings.from_model(coder.model)
    )
    assert [(row[0][:2], row[1][:2], row[-1]) for row in table.rows] == [
        ("12", "11", "yes"),
        ("11", "21", ""),
    ]
    assert "1 of these 2" in note


def test_a_model_without_nodes_gets_the_plain_report(coder, tmp_path):
    write_report(evaluate(MISLABELLED, coder), tmp_path / "r.html", model=replace(coder.model, members={}))
    assert "TRA" not in (tmp_path / "r.html").read_text(encoding="utf-8")


def build_flat_taxonomy(node_count):
    codes = [f"A{number}" for number in range(node_count)]
    nodes = pl.DataFrame({"code": codes, "title": codes, "level": "job"}).with_columns(parent=None)
    return Taxonomy.build(name="flat", release="1", language=None, levels=["job"], nodes=nodes)


@pytest.mark.parametrize("node_count", [1, 2, 30])
def test_a_flat_taxonomy_of_identical_nodes_is_mapped(node_count):
    markers = list(
        build_node_map(build_flat_taxonomy(node_count), np.ones((node_count, 8), np.float32))
        .body[1]
        .iter("circle")
    )
    assert len(markers) == node_count
    assert all(0 < float(marker.get("cx")) < 760 for marker in markers)


def test_the_map_keeps_clusters_together():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(4), 15)
    embeddings = rng.normal(size=(4, 20))[clusters] + rng.normal(0, 0.1, (60, 20))
    taxonomy = build_flat_taxonomy(60)
    markers = list(build_node_map(taxonomy, embeddings).body[1].iter("circle"))
    points = np.array([[float(marker.get("cx")), float(marker.get("cy"))] for marker in markers])
    marker_clusters = clusters[[taxonomy.node_indices[marker.findtext("title")] for marker in markers]]
    distances = np.linalg.norm(points - points[:, None], axis=2)
    np.fill_diagonal(distances, np.inf)
    assert np.mean(marker_clusters[distances.argmin(axis=1)] == marker_clusters) > 0.95


def test_without_scikit_learn_the_map_is_replaced_by_advice(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.manifold", None)
    (advice,) = build_node_map(build_flat_taxonomy(3), np.eye(3)).body
    assert '"train" extra' in advice
