"""The files in a Hugging Face model directory."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any

from metier.errors import MetierError

GRAPH_NAME = "model.onnx"
PUBLISHED_GRAPH_PATHS = (f"onnx/{GRAPH_NAME}", GRAPH_NAME)
NO_SAFE_WEIGHTS_MESSAGE = (
    "It has no weights as onnx/model.onnx, model.onnx or model.safetensors. "
    "Metier does not load pytorch_model.bin, because a pickle can run code."
)


def read_json_config(path: Path) -> Any:
    """Return the parsed JSON file at `path`, or an empty dictionary if the file does not exist."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise MetierError(f"{path.name} is not valid JSON: {error}.") from error


def join_relative_path(directory: Path, relative_path: str) -> Path:
    """Return `directory / relative_path`, or raise `MetierError` if that is outside `directory`."""
    path = PureWindowsPath(relative_path)  # Parses both separators, and drive letters.
    if path.anchor or ".." in path.parts:
        raise MetierError(f"It refers to {relative_path}, which is outside its directory.")
    return directory / relative_path


def find_published_graph(directory: Path) -> Path | None:
    """Return the path of the ONNX graph in a model's `directory`, if it has one."""
    paths = (directory / name for name in PUBLISHED_GRAPH_PATHS)
    return next((path for path in paths if path.is_file()), None)


def has_safetensors(directory: Path) -> bool:
    """Return whether a model's `directory` has PyTorch weights in the safetensors format."""
    return any(directory.glob("model*.safetensors"))


def list_external_data(graph_path: Path) -> set[str]:
    """Return the relative paths of an ONNX graph's external weight files, which any graph over 2 GB has."""
    import onnx

    graph = onnx.load(graph_path, load_external_data=False).graph
    constants = [attribute.t for node in graph.node for attribute in node.attribute]
    entries = (entry for tensor in (*graph.initializer, *constants) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}
