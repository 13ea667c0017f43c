"""The released HTTP API and the format-1 review store. The files in data/ come from release 0.1.0."""

import json
import re
import shutil
from pathlib import Path

import polars as pl

DATA_DIRECTORY = Path(__file__).with_name("data")


def summarize_api(document):
    """Return each operation's ID and parameters, and each schema's fields, from an OpenAPI document."""
    summary = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            parameters = sorted(parameter["name"] for parameter in operation.get("parameters", []))
            summary[f"{method.upper()} {path}"] = f"{operation['operationId']}({', '.join(parameters)})"
    for name, schema in document["components"]["schemas"].items():
        summary[name] = ", ".join(sorted(schema["properties"]))
    return summary


def split_names(text):
    return set(re.findall(r"\w+", text))


def test_the_released_routes_operation_ids_and_field_names_still_exist(server):
    released = json.loads((DATA_DIRECTORY / "api_names.json").read_text())
    current = summarize_api(server.session.get(f"{server.url}openapi.json").json())
    missing = {
        key: names
        for key, text in released.items()
        if (names := split_names(text) - split_names(current.get(key, "")))
    }
    assert not missing


def test_a_format_1_store_keeps_its_decisions_and_accepts_new_ones(start_server, tmp_path):
    shutil.unpack_archive(DATA_DIRECTORY / "store_format_1.zip", tmp_path / "data")
    with start_server(tmp_path / "data") as server:
        crosswalk_review, code_review = server.get("reviews")
        history = server.get(f"reviews/{code_review['id']}/history")
        assert [(decision["item"], bool(decision["undone_at"])) for decision in history] == [
            (1, False),
            (2, True),
            (2, False),
        ]
        assert server.save_decision(code_review, 3, code="15-1252").ok
        response = server.send_request("GET", f"code-reviews/{code_review['id']}/downloads/coded")
        coded = pl.read_csv(response.content, infer_schema=False)
        assert coded["id", "occupation_code", "occupation_status", "occupation_reviewer"].rows() == [
            ("001", "51-3011", "coded", None),
            ("002", None, "not_working", "two"),
            ("003", "29-1141", "override", "one"),
            ("004", "29-1141", "override", "one"),
            ("005", "15-1252", "override", "one"),
        ]
        assert server.save_decision(crosswalk_review, 3, links={"T3": "exact"}).ok
        items = server.get(f"reviews/{crosswalk_review['id']}/items")
        assert [[link["verdict"] for link in item["decision"]["verdict"]["links"]] for item in items] == [
            ["exact"],
            [],
            ["broader"],
        ]
