"""Files that release 0.1.0 saved give that release's answers. Only documented names are used."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from metier import Careers, Coder, Taxonomy, embed

FORMAT_DIRECTORY = Path(__file__).parent / "format_1"
MODELS, CAREERS, TAXONOMY, REVIEWS = (
    json.loads((FORMAT_DIRECTORY / f"{name}.json").read_text("utf-8"))
    for name in ("models", "careers", "taxonomy", "reviews")
)
# Processors differ in how they round sums, most of all in a transformer's 8-bit layers.
TOLERANCE = 2e-3


def assert_contains(actual, expected, path="result"):
    """Assert that `actual` equals `expected`, but for added dictionary keys and `TOLERANCE` in floats."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path} lacks {key}"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            assert_contains(actual_item, expected_item, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=TOLERANCE), path
    else:
        assert actual == expected, path


def code_jobs(coder, expected_rows):
    jobs = pl.DataFrame(expected_rows).select("title", "description")
    return coder.code(jobs, top=2, all_levels=True).to_dicts()


@pytest.mark.parametrize("name", MODELS)
def test_model_gives_the_released_answers_and_digest(name):
    expected = MODELS[name]["rows"]
    assert_contains(code_jobs(Coder.load(FORMAT_DIRECTORY / f"{name}.metier"), expected), expected)


@pytest.mark.parametrize("name", MODELS)
def test_model_keeps_its_answers_and_card_when_saved_again(name, tmp_path):
    Coder.load(FORMAT_DIRECTORY / f"{name}.metier").save(tmp_path / "copy.metier")
    coder, expected = Coder.load(tmp_path / "copy.metier"), MODELS[name]
    assert_contains(code_jobs(coder, expected["rows"]), expected["rows"])
    assert_contains(coder.model.card, expected["card"])


@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name]["embeddings"]])
def test_model_gives_the_released_node_embeddings(name):
    assert_contains(embed(None, FORMAT_DIRECTORY / f"{name}.metier").to_dicts(), MODELS[name]["embeddings"])


@pytest.fixture(scope="module")
def careers():
    return Careers.load(FORMAT_DIRECTORY / "fields.careers")


@pytest.mark.parametrize("by", ["likelihood", "similarity"])
def test_careers_model_gives_the_released_moves(careers, by):
    assert_contains(careers.moves("A3", top=3, by=by).to_dicts(), CAREERS[by])


def test_careers_model_gives_the_released_links_and_graph(careers):
    assert_contains(careers.links(top=1).head(3).to_dicts(), CAREERS["links"])
    assert careers.graph().height == CAREERS["triple_count"]


def test_careers_model_keeps_its_held_out_ranks(careers):
    # The intervals are left out: a bootstrap computes them, and the file does not hold them.
    expected = {
        method: {"pairs": metrics["pairs"], "mrr": {"value": metrics["mrr"]["value"]}}
        for method, metrics in CAREERS["evaluation"]["links"].items()
    }
    assert_contains(careers.evaluate().to_dict()["links"], expected)


def test_installed_taxonomy_has_the_released_contents(tmp_path, monkeypatch):
    monkeypatch.setenv("METIER_HOME", str(shutil.copytree(FORMAT_DIRECTORY / "home", tmp_path / "home")))
    assert "trades" in Taxonomy.installed()
    taxonomy = Taxonomy.load("trades")
    attributes = {name: getattr(taxonomy, name) for name in TAXONOMY["attributes"]}
    actual = {
        "attributes": attributes,
        "nodes": taxonomy.nodes.to_dicts(),
        "terms": taxonomy.terms.to_dicts(),
    }
    assert_contains(actual, TAXONOMY)


@pytest.fixture(scope="module")
def call_api(tmp_path_factory):
    """Return a function that calls a server, which runs on a copy of the released review directory."""
    requests = pytest.importorskip("requests")
    pytest.importorskip("fastapi")
    data_directory = shutil.copytree(
        FORMAT_DIRECTORY / "serve", tmp_path_factory.mktemp("released") / "serve"
    )
    command = [sys.executable, "-m", "metier", "serve", "--port", "0", "--data", data_directory]
    with (
        pytest.MonkeyPatch.context() as patch,
        requests.Session() as session,
    ):
        patch.delenv("METIER_TOKEN", raising=False)
        session.trust_env = False
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = next(match[0] for line in server.stderr if (match := re.search(r"http://\S+", line)))

                def send_request(method, route, **options):
                    response = session.request(method, f"{url}api/{route}", timeout=120, **options)
                    assert response.ok, response.text
                    return response

                yield send_request
            finally:
                server.terminate()


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("route", REVIEWS["responses"])
def test_review_gives_the_released_response(call_api, route):
    assert_contains(call_api("GET", route).json(), REVIEWS["responses"][route])


@pytest.mark.parametrize("route", REVIEWS["downloads"])
def test_review_gives_the_released_download(call_api, route):
    text = call_api("GET", route, params={"format": "csv"}).content.decode()
    assert_contains(parse_csv(text), parse_csv(REVIEWS["downloads"][route]))


# The tests from here on change the reviews, so they come last.


def test_released_decision_can_be_undone(call_api):
    review = REVIEWS["ids"]["codes"]
    call_api("POST", f"reviews/{review}/undo", json={"reviewer": "José"})
    item = call_api("GET", f"reviews/{review}/items/1").json()["item"]
    assert item["decision"]["verdict"]["code"] == "51-3011"


@pytest.mark.parametrize(
    ("kind", "route", "verdict"),
    [
        ("codes", "code-reviews", {"code": "47-2111"}),
        ("crosswalk", "crosswalk-reviews", {"links": {"T2": "related"}}),
    ],
)
def test_released_review_accepts_a_new_decision(call_api, kind, route, verdict):
    body = {"version": 0, "reviewer": "Kim", **verdict}
    response = call_api("PUT", f"{route}/{REVIEWS['ids'][kind]}/items/4", json=body)
    assert response.json()["item"]["is_done"]
