import subprocess
import sys

import polars as pl
import pyoxigraph
import pytest

from metier import Crosswalk

VERDICTS = {("F1", "1.1"): "no", ("F1", "1.10"): "broader", ("T1", "2.1"): "no match", ("F2", "1.1"): "yes"}


@pytest.fixture
def reviewed_table(aligner, add_verdicts):
    table = add_verdicts(aligner.propose(top=3), VERDICTS)
    return aligner.propose(
        table.with_columns(note=pl.when(verdict="no").then(pl.lit('a "note"\twith\nbreaks'))), top=3
    )


@pytest.mark.parametrize("name", ["links.csv", "links.xlsx", "links.sssom.tsv", "links.ttl"])
def test_convert_follows_verdicts_and_else_the_best_proposal(aligner, reviewed_table, tmp_path, name):
    aligner.write(reviewed_table, tmp_path / name)
    converted = Crosswalk.load(tmp_path / name).convert(["F1", "F2", "F3", "T1", "T2", "T3"])
    assert converted["converted_code"].to_list() == ["1.10", "1.1", "1.10", None, "2.2", None]


def test_convert_takes_more_candidates_on_request(reviewed_table):
    links = Crosswalk.load(reviewed_table, top=2).links
    assert dict(links["source_code"].value_counts().rows()) == {"F1": 1, "F2": 1, "F3": 2, "T2": 2}


def test_sssom_round_trip_preserves_only_the_verdicts(aligner, reviewed_table, tmp_path):
    aligner.write(reviewed_table, tmp_path / "links.sssom.tsv")
    reloaded = aligner.propose(tmp_path / "links.sssom.tsv").drop_nulls("verdict")
    assert reloaded["source_code", "target_code"].rows() == [
        ("F1", "1.10"),
        ("F1", "1.1"),
        ("F2", "1.1"),
        ("T1", None),
    ]
    assert reloaded["verdict"][[0, 1, 3]].to_list() == ["broader", "no", "no match"]


def test_skos_has_the_broad_match_and_escapes_titles(aligner, reviewed_table, tmp_path):
    title = 'a "b" \\ c\n> .'
    aligner.write(reviewed_table.with_columns(source_title=pl.lit(title)), tmp_path / "links.ttl")
    triples = [[term.value for term in quad.triple] for quad in pyoxigraph.parse(path=tmp_path / "links.ttl")]
    links = [
        (source.split(":")[-1], predicate.split("#")[-1], target.split(":")[-1])
        for source, predicate, target in triples
        if predicate.endswith("Match")
    ]
    assert [link for link in links if link[0] == "F1"] == [("F1", "broadMatch", "1.10")]
    assert title in [value for *_, value in triples]


def test_the_sssom_package_accepts_the_file(aligner, reviewed_table, tmp_path):
    aligner.write(reviewed_table, tmp_path / "links.sssom.tsv")
    command = [sys.executable, "-m", "sssom.cli", "validate", tmp_path / "links.sssom.tsv"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "WARNING" not in result.stderr


@pytest.mark.parametrize(
    ("name", "expected_status"),
    [("links.csv", "review"), ("links.sssom.tsv", "review"), ("links.ttl", "unmapped")],
)
def test_an_unsure_proposal_is_not_exported_as_a_link(
    aligner, reviewed_table, tmp_path, name, expected_status
):
    table = reviewed_table.with_columns(
        status=pl.when(source_code="F3").then(pl.lit("review")).otherwise("status")
    )
    aligner.write(table, tmp_path / name)
    converted = Crosswalk.load(tmp_path / name).convert(["F2", "F3"])
    assert converted["converted_status"].to_list() == ["converted", expected_status]
