"""Downloading an encoder's files from Hugging Face."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from metier.errors import MetierError
from metier.process_state import share_between_threads
from metier.text.sentences.export import import_exporters
from metier.text.sentences.model_files import (
    NO_SAFE_WEIGHTS_MESSAGE,
    PUBLISHED_GRAPH_PATHS,
    find_published_graph,
    has_safetensors,
    list_external_data,
)

ENGLISH = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SHORT_NAMES = {"english": ENGLISH, "multilingual": MULTILINGUAL}
ONNX_COPIES = {"sentence-transformers/all-MiniLM-L6-v2": ENGLISH}
ORIGINAL_MODELS = {copy: original for original, copy in ONNX_COPIES.items()}
# The commit of each model that Metier uses by default, so that a later upload cannot change its answers.
PINNED_REVISIONS = {
    ENGLISH: "751bff37182d3f1213fa05d7196b954e230abad9",
    MULTILINGUAL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    ORIGINAL_MODELS[ENGLISH]: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
}

_TIMEOUT_SECONDS = 10
# Mirrors recommend a huge HF_HUB_ETAG_TIMEOUT, and the hub's HTTP library overflows above 24 days.
_MAX_ETAG_TIMEOUT_SECONDS = 86_400
_WRITE_ERRNOS = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.ENOTDIR)
# Neither pattern matches source code or a pickle.
_CONFIG_PATTERN = re.compile(
    r"(\d+_\w+/)?([^/]+\.(json|model)|vocab\.txt|merges\.txt)|README\.md|\d+_Dense/model\.safetensors"
)
_WEIGHTS_PATTERN = re.compile(r"(0_\w+/)?model(-\d+-of-\d+)?\.safetensors")


def download_model(name: str) -> Path:
    """Return the directory of the model `name` in Hugging Face's cache, downloading it if possible.

    Raises:
        MetierError: The download failed, and the cache has no complete copy.
    """
    from huggingface_hub import errors, try_to_load_from_cache

    revision = PINNED_REVISIONS.get(name)
    try:
        with _override_hub_settings():
            return _download_required_files(name)
    except MetierError:
        raise
    except errors.HFValidationError as error:
        raise MetierError("It is neither a directory nor a Hugging Face name (owner/model).") from error
    except Exception as error:  # The hub's HTTP library, and so its errors, vary with its version.
        if isinstance(config_path := try_to_load_from_cache(name, "config.json", revision=revision), str):
            directory = Path(config_path).parent
            if _is_complete(directory):
                return directory
        if isinstance(error, OSError) and error.errno in _WRITE_ERRNOS:
            raise MetierError(
                f"Hugging Face's cache cannot be written to ({error.strerror}). "
                "Set HF_HOME, and METIER_HOME too, to a writable directory with free space."
            ) from error
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            raise MetierError(
                "There is no such directory, and Hugging Face has no such public model. "
                "Check the name; for a private or gated model, set HF_TOKEN."
            ) from error
        repository = f"{name} --revision {revision}" if revision else name
        raise MetierError(
            f"It could not be downloaded from Hugging Face ({type(error).__name__}). Try again with a "
            f'network, or run "hf download {repository} --local-dir DIRECTORY" on a machine that has one '
            "and give that directory as the encoder."
        ) from error


def download_snapshot(name: str, patterns: list[str]) -> Path:
    """Download the files of the model `name` that match the glob `patterns`, and return their directory."""
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.utils import tqdm

    class TerminalOnlyBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{"disable": None, **options})

    Path(constants.HF_HUB_CACHE).mkdir(parents=True, exist_ok=True)  # The hub would only log a failure.
    revision = PINNED_REVISIONS.get(name)
    with _override_hub_settings():
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=patterns, tqdm_class=TerminalOnlyBar)
        )


@share_between_threads
@contextmanager
def _override_hub_settings() -> Iterator[None]:
    """Disable the hub's telemetry and cap its timeout within the block. No argument overrides either."""
    from huggingface_hub import constants

    is_telemetry_disabled = constants.HF_HUB_DISABLE_TELEMETRY
    timeout = constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_ETAG_TIMEOUT = min(timeout, _MAX_ETAG_TIMEOUT_SECONDS)
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = is_telemetry_disabled
        constants.HF_HUB_ETAG_TIMEOUT = timeout


def _download_required_files(name: str) -> Path:
    from huggingface_hub import model_info

    repository = model_info(name, revision=PINNED_REVISIONS.get(name), timeout=_TIMEOUT_SECONDS)
    files = [file.rfilename for file in repository.siblings or ()]
    weight_paths = [graph for graph in PUBLISHED_GRAPH_PATHS if graph in files][:1]
    if not weight_paths:
        weight_paths = list(filter(_WEIGHTS_PATTERN.fullmatch, files))
        if not weight_paths:
            raise MetierError(NO_SAFE_WEIGHTS_MESSAGE)
        import_exporters()  # Report a missing extra before the download.
    directory = download_snapshot(name, [*filter(_CONFIG_PATTERN.fullmatch, files), *weight_paths])
    if (graph := find_published_graph(directory)) and (external_files := list_external_data(graph)):
        paths = {(graph.parent / file).relative_to(directory).as_posix() for file in external_files}
        download_snapshot(name, [file for file in files if file in paths])
    return directory


def _is_complete(directory: Path) -> bool:
    """Return whether `directory` has the weights, the tokenizer and the pooling configuration."""
    has_weights = find_published_graph(directory) is not None or has_safetensors(directory)
    has_pooling = (directory / "modules.json").is_file() or (directory / "README.md").is_file()
    return has_weights and has_pooling and (directory / "tokenizer.json").is_file()
