import io

import numpy as np
import polars as pl
import pytest

from metier import Coder, MetierError, add_occupation, embed


def extract_vectors(table):
    return table.select(pl.selectors.starts_with("embedding_")).to_numpy()


def test_jobs_and_nodes_share_one_space(classifier):
    nodes, jobs = embed(model=classifier), embed(["dentist", "welder"], classifier)
    assert np.allclose(np.linalg.norm(extract_vectors(nodes), axis=1), 1, atol=1e-3)
    leaves = nodes.filter(level="level3")
    assert leaves["code"].gather(
        (extract_vectors(jobs) @ extract_vectors(leaves).T).argmax(axis=1)
    ).to_list() == [
        "112",
        "211",
    ]


def test_a_table_keeps_its_rows_and_an_unreadable_job_has_no_neighbour(classifier):
    neighbors = embed(pl.DataFrame({"id": [7, 8], "title": ["plumber", ""]}), classifier, nearest=2)
    assert neighbors["id", "nearest_code"].rows() == [(7, "212"), (8, None)]
    assert neighbors["nearest_cosine"][0] > neighbors["nearest_cosine_2"][0]


def test_a_node_is_not_its_own_neighbour(classifier):
    neighbors = embed(model=classifier, nearest=100)
    assert not (
        neighbors.select(pl.selectors.starts_with("nearest_code")).to_numpy()
        == neighbors[["code"]].to_numpy()
    ).any()


def test_the_nearest_postings_are_found_among_others(classifier):
    neighbors = embed("senior nurse", classifier, nearest=1, among=["welder", "", "night nurse"])
    assert neighbors["nearest_row", "nearest_title"].rows() == [(3, "night nurse")]


def test_the_command_exports_neighbours(run_metier, classifier, tmp_path):
    classifier.save(tmp_path / "model")
    result = run_metier("embed", "-", "--model", tmp_path / "model", "--nearest", 1, stdin="title\nteacher\n")
    assert pl.read_csv(io.StringIO(result.stdout))["nearest_code"].to_list() == [121]


def test_an_added_occupation_wins_its_titles_and_leaves_the_others(tmp_path):
    titles = ["Prompt engineer", "LLM prompt designer"]
    add_occupation(None, "15-1299.99", titles, parent="15-1299").save(tmp_path / "model")
    answers = Coder.load(tmp_path / "model").code(
        ["senior prompt engineer", "civil engineer", "welder"], level="onet"
    )
    assert [answer.code for answer in answers] == ["15-1299.99", "17-2051.00", "51-4121.00"]


def test_an_occupation_added_under_a_leaf_replaces_it_in_the_scores(classifier):
    coder = add_occupation(classifier, "31", "soldier", parent="3", description="patrols and drills")
    assert [answer.code for answer in coder.code(["soldier", "nurse"])] == ["31", "111"]
    assert embed("soldier", coder, nearest=1)["nearest_code"].item() == "31"


@pytest.mark.parametrize(
    ("code", "title", "parent", "message"),
    [
        ("111", "nurse", "11", "already"),
        ("113", "nurse", "19", 'no code "19"'),
        ("113", "nurse", None, "`parent`"),
        ("113", "zxqv", "11", "knows none"),
    ],
)
def test_a_bad_new_occupation_is_refused(classifier, code, title, parent, message):
    with pytest.raises(MetierError, match=message):
        add_occupation(classifier, code, title, parent=parent)
