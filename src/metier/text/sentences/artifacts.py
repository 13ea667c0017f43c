"""Preparing a published encoder for inference (download, export, quantise, verify), and caching it."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors import numpy as safetensors
from tokenizers import Tokenizer, normalizers

from metier import storage
from metier.cache import load_or_build
from metier.errors import MetierError
from metier.numeric.fixed_point import normalize_rows
from metier.text.sentences.export import convert_tokenizer, export_onnx
from metier.text.sentences.hub import download_model
from metier.text.sentences.model_files import (
    GRAPH_NAME,
    find_published_graph,
    join_relative_path,
    list_external_data,
    read_json_config,
)
from metier.text.sentences.pooling import PoolingConfig, read_pooling_config
from metier.text.sentences.runtime import OnnxTransformer, require_onnx_runtime
from metier.text.sentences.vocabulary import list_supported_scripts

_CACHE_KIND = "sentence encoder"
# Part of the cache file's name, so that two versions of Metier can share one data directory.
_CACHE_VERSION = 1
_MODEL_SUFFIXES = {".json", ".onnx", ".onnx_data", ".data", ".safetensors", ".txt", ".model", ".md"}
_MIN_COSINE = 0.99
# Anisotropic embeddings have a high cosine for any pair, so the centred vectors are compared too.
_MIN_CENTERED_COSINE = 0.98
_PROBE_TEXTS = (
    "nurse; Welder; bus driver; Senior Software Engineer; head of finance; primary school teacher; "
    "WAREHOUSE OPERATIVE; chef de partie; dairy farmer; Sales Assistant (part time); police officer; "
    "research fellow in marine biology; Elektriker; comptable; abogada; HR manager; cleaner; tax adviser; "
    "CNC machinist, night shift; You will answer calls, book appointments and keep our records in order."
)

type _FileStats = dict[str, list[int]]


@dataclass(frozen=True)
class EncoderArtifacts:
    """Everything that inference needs.

    Attributes:
        graph: The serialised ONNX graph.
        tokenizer: The content of tokenizer.json.
        dense: Weights of the dense layers that follow pooling.
        pooling_config: The processing before and after the transformer.
        scripts: Unicode scripts that the vocabulary supports, such as "LATIN".
        unknown_id: ID of the unknown token, if the vocabulary has one.
        fingerprint: Hash of `graph`, `tokenizer`, `dense` and `pooling_config`.
    """

    graph: bytes
    tokenizer: bytes
    dense: dict[str, np.ndarray]
    pooling_config: PoolingConfig
    scripts: list[str]
    unknown_id: int | None
    fingerprint: str


def load_artifacts(source: str | Path) -> EncoderArtifacts:
    """Return an encoder's cached artifacts, building them on first use and when its files change.

    Args:
        source: A Hugging Face name as `str`, or a model directory as `Path`.

    Raises:
        MetierError: ONNX Runtime is not installed, or the model cannot be downloaded or run.
    """
    require_onnx_runtime()
    if isinstance(source, Path):
        label, identifier, file_stats = source.name, bytes(source), _stat_model_files(source)
    else:
        label, identifier, file_stats = source.rpartition("/")[2], source.encode(), {}
    key = hashlib.sha256(identifier).hexdigest()[:12]
    return load_or_build(
        storage.get_data_directory() / "encoders" / f"{label[:60]}-{key}.v{_CACHE_VERSION}.zip",
        partial(_read_cache, file_stats=file_stats),
        partial(_build_artifacts, source),
        partial(_write_cache, file_stats=file_stats),
    )


def prepare_artifacts(model_directory: Path, temporary_directory: Path) -> EncoderArtifacts:
    """Export, quantise and verify the model in `model_directory`, writing to `temporary_directory`."""
    config, dense, transformer_directory = read_pooling_config(model_directory)
    tokenizer = read_tokenizer(transformer_directory)
    float_directory = temporary_directory / "float"
    if published_path := find_published_graph(transformer_directory) or find_published_graph(model_directory):
        _copy_graph(published_path, float_directory)
    else:
        export_onnx(transformer_directory, float_directory)
    tokenizer.enable_truncation(config.max_tokens)
    probe_ids = [np.array([tokenizer.encode(config.prompt + text).ids]) for text in _PROBE_TEXTS.split("; ")]

    def embed_probes(graph_path: Path) -> np.ndarray:
        transformer = OnnxTransformer(graph_path)
        has_modules = (model_directory / "modules.json").is_file()
        if "sentence_embedding" in transformer.output_names and not has_modules:
            raise MetierError("It has no modules.json to define its pooling. Use the original model.")
        return np.vstack([config.pool_tokens(transformer.embed_tokens(ids), dense) for ids in probe_ids])

    graph = _quantize_within_tolerance(float_directory, temporary_directory / "quantized", embed_probes)
    tokenizer_json = tokenizer.to_str().encode()
    tokenizer_model = json.loads(tokenizer_json)["model"]
    unknown_id = tokenizer_model.get("unk_id", tokenizer.token_to_id(tokenizer_model.get("unk_token") or ""))
    return EncoderArtifacts(
        graph=graph,
        tokenizer=tokenizer_json,
        dense=dense,
        pooling_config=config,
        scripts=list_supported_scripts(tokenizer),
        unknown_id=unknown_id,
        fingerprint=compute_fingerprint(graph, tokenizer_json, dense, config),
    )


def compute_fingerprint(
    graph: bytes, tokenizer_json: bytes, dense: dict[str, np.ndarray], config: PoolingConfig
) -> str:
    """Return the 16-digit hash of an encoder. Saved models and caches hold it, so it must not change."""
    config_text = (
        f"Recipe(pooling={config.pooling!r}, steps={config.steps!r}, prompt={config.prompt!r}, "
        f"lower_case={config.lower_case!r}, max_tokens={config.max_tokens!r}, dimension={config.dimension!r})"
    )
    digest = hashlib.sha256()
    for content in (graph, tokenizer_json, safetensors.save(dense), config_text.encode()):
        digest.update(content)
    return digest.hexdigest()[:16]


def read_tokenizer(directory: Path) -> Tokenizer:
    """Return the tokenizer of the model in `directory`, with padding disabled."""
    path = directory / "tokenizer.json"
    content = path.read_text("utf-8") if path.is_file() else convert_tokenizer(directory)
    tokenizer = Tokenizer.from_str(content)
    tokenizer.no_padding()
    # In transformers, tokenizer_config.json takes precedence over tokenizer.json.
    lower_case = read_json_config(directory / "tokenizer_config.json").get("do_lower_case")
    if lower_case is not None and isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
        tokenizer.normalizer.lowercase = lower_case
    return tokenizer


@contextmanager
def wrap_encoder_errors(prefix: str, hint: str = "") -> Iterator[None]:
    """Re-raise any exception as a `MetierError`.

    Args:
        prefix: Start of the message.
        hint: Likely cause, inserted before the message of an exception that is not a `MetierError`.
    """
    try:
        yield
    except MetierError as error:
        raise MetierError(f"{prefix}. {error}") from error
    except Exception as error:  # Five libraries parse the model's files, and some raise a bare Exception.
        cause = str(error).partition("\n")[0][:300]
        raise MetierError(f"{prefix}{hint} ({type(error).__name__}: {cause}).") from error


def _build_artifacts(source: str | Path) -> EncoderArtifacts:
    hint = ". Its files may be damaged or incomplete, or of a kind that Metier cannot run"
    with (
        wrap_encoder_errors(f"Cannot use the encoder {source}", hint),
        TemporaryDirectory(prefix="metier-") as temporary_directory,
    ):
        model_directory = source if isinstance(source, Path) else download_model(source)
        return prepare_artifacts(model_directory, Path(temporary_directory))


def _copy_graph(graph_path: Path, output_directory: Path) -> None:
    """Copy a graph and its external data as regular files: ONNX rejects the hub cache's symbolic links."""
    for name in (GRAPH_NAME, *list_external_data(graph_path)):
        output_path = join_relative_path(output_directory, name)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(graph_path.parent / name, output_path)


def _quantize_within_tolerance(
    float_directory: Path, output_directory: Path, embed_probes: Callable[[Path], np.ndarray]
) -> bytes:
    """Return the quantised graph. Its layers stay in float32 if outlier activations make int8 inaccurate."""
    from metier.text.sentences.quantization import quantize_graph  # Imports onnx, which is slow.

    expected = embed_probes(float_directory / GRAPH_NAME)
    if not np.isfinite(expected).all():
        raise MetierError("Its embeddings contain NaN or infinity.")
    quantize_graph(float_directory, output_directory)
    actual = embed_probes(output_directory / GRAPH_NAME)
    center = expected.mean(axis=0)
    is_accurate = (
        _compute_mean_cosine(actual, expected) >= _MIN_COSINE
        and _compute_mean_cosine(actual - center, expected - center) >= _MIN_CENTERED_COSINE
    )
    if not is_accurate:
        quantize_graph(float_directory, output_directory, include_layers=False)
    return (output_directory / GRAPH_NAME).read_bytes()


def _compute_mean_cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vecdot(normalize_rows(first), normalize_rows(second)).mean())


def _stat_model_files(directory: Path) -> _FileStats:
    """Return each model file's size and timestamps, which detect a change without reading the file."""
    paths = (*directory.glob("*"), *directory.glob("*/*"))
    stats = {path: path.stat() for path in paths if path.suffix in _MODEL_SUFFIXES and path.is_file()}
    return {
        path.relative_to(directory).as_posix(): [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        for path, stat in stats.items()
    }


def _read_cache(path: Path, file_stats: _FileStats) -> EncoderArtifacts | None:
    header, members = storage.read_archive(path, kind=_CACHE_KIND, version=_CACHE_VERSION)
    if header["files"] != file_stats:
        return None
    return EncoderArtifacts(
        graph=members["model.onnx"],
        tokenizer=members["tokenizer.json"],
        dense=safetensors.load(members["dense.safetensors"]),
        pooling_config=PoolingConfig.from_header(header["recipe"]),
        scripts=header["scripts"],
        unknown_id=header["unknown_id"],
        fingerprint=header["fingerprint"],
    )


def _write_cache(artifacts: EncoderArtifacts, path: Path, file_stats: _FileStats) -> None:
    header = {
        "fingerprint": artifacts.fingerprint,
        "recipe": artifacts.pooling_config.to_header(),
        "scripts": artifacts.scripts,
        "unknown_id": artifacts.unknown_id,
        "files": file_stats,
    }
    members = {
        "model.onnx": artifacts.graph,
        "tokenizer.json": artifacts.tokenizer,
        "dense.safetensors": safetensors.save(artifacts.dense),
    }
    storage.write_archive(path, kind=_CACHE_KIND, version=_CACHE_VERSION, header=header, members=members)
