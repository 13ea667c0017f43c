"""Loading a PyTorch transformer and exporting it to ONNX."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from metier.errors import MetierError, format_items, import_extra
from metier.process_state import isolate_torch_generators, share_between_threads
from metier.text.sentences.model_files import (
    GRAPH_NAME,
    NO_SAFE_WEIGHTS_MESSAGE,
    has_safetensors,
    read_json_config,
)
from metier.text.sentences.runtime import OnnxTransformer

_OPSET_VERSION = 17
_MAX_RELATIVE_ERROR = 1e-3
# Vocabularies start with their special tokens.
_FIRST_ORDINARY_TOKEN_ID = 5
_ENCODER_DECODER_TYPES = ("t5", "mt5", "umt5")


def import_exporters() -> tuple[ModuleType, ModuleType]:
    """Return the modules `torch` and `transformers`, or raise `MetierError` without the train extra."""
    purpose = "A model that is not published as ONNX"
    torch = import_extra("torch", extra="train", purpose=purpose)
    return torch, import_extra("transformers", extra="train", purpose=purpose)


@share_between_threads
@contextmanager
def silence_transformers(transformers: ModuleType) -> Iterator[None]:
    """Disable the progress bars and the log messages below ERROR of `transformers` within the block."""
    logging = transformers.logging
    previous_verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    previous_hook = logging.set_tqdm_hook(
        lambda create_bar, arguments, options: create_bar(*arguments, **options | {"disable": True})
    )
    try:
        yield
    finally:
        logging.set_verbosity(previous_verbosity)
        logging.set_tqdm_hook(previous_hook)


@share_between_threads
def _ignore_warnings() -> AbstractContextManager[object]:
    return warnings.catch_warnings(action="ignore")


def export_onnx(model_directory: Path, output_directory: Path) -> None:
    """Export a transformer as a graph from unpadded `input_ids` to `last_hidden_state`.

    Args:
        model_directory: The output of `save_pretrained`.
        output_directory: Receives model.onnx.

    Raises:
        MetierError: The model cannot be loaded, or the graph's output differs from PyTorch's.
    """
    torch, _ = import_exporters()
    # Loading randomly initialises any weights that the file lacks, such as BERT's pooler.
    with isolate_torch_generators():
        model = load_model(model_directory)

    # The class and attribute names go into the graph, and so into the fingerprint.
    class Unpadded(torch.nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any) -> Any:
            return self.model(input_ids=ids, attention_mask=torch.ones_like(ids))[0]

    unpadded = Unpadded().float().eval()
    rng = np.random.default_rng(0)
    trace_ids = rng.integers(_FIRST_ORDINARY_TOKEN_ID, model.config.vocab_size, (2, 5))
    check_ids = rng.integers(_FIRST_ORDINARY_TOKEN_ID, model.config.vocab_size, (3, 11))
    output_directory.mkdir(parents=True, exist_ok=True)
    graph_path = output_directory / GRAPH_NAME
    with _ignore_warnings(), torch.no_grad():
        torch.onnx.export(
            unpadded,
            (torch.from_numpy(trace_ids),),
            str(graph_path),
            input_names=["input_ids"],
            output_names=["last_hidden_state"],
            dynamic_axes={name: {0: "texts", 1: "tokens"} for name in ("input_ids", "last_hidden_state")},
            opset_version=_OPSET_VERSION,
            # Deprecated, but its successor needs onnxscript, and `quantize_graph` is tested on this one.
            dynamo=False,
        )
        expected = unpadded(torch.from_numpy(check_ids)).numpy()
    # Tracing can fix a size or a branch to that of `trace_ids`, which only another shape reveals.
    actual = OnnxTransformer(graph_path).embed_tokens(check_ids)
    if np.linalg.norm(actual - expected) > _MAX_RELATIVE_ERROR * np.linalg.norm(expected):
        raise MetierError("The exported ONNX graph's output differs from PyTorch's.")


def convert_tokenizer(directory: Path) -> str:
    """Return the content of tokenizer.json for a model `directory` that has only a vocabulary file."""
    if not any(directory.glob("vocab.*")) and not any(directory.glob("*.model")):
        raise MetierError("It has no tokenizer.json.")
    transformers = import_extra("transformers", extra="train", purpose="A model without tokenizer.json")
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    return tokenizer.backend_tokenizer.to_str()


def load_model(directory: Path) -> Any:
    """Return the PyTorch transformer in `directory`, without loading a pickle or running remote code."""
    if not has_safetensors(directory):
        raise MetierError(NO_SAFE_WEIGHTS_MESSAGE)
    config = read_json_config(directory / "config.json")
    # Such a model may have the model_type "bert", and would load as one, with the wrong layers.
    if "AutoModel" in config.get("auto_map", {}):
        raise MetierError("It needs its publisher's own code, which Metier never runs. Use an ONNX copy.")
    _, transformers = import_exporters()
    has_decoder = config.get("model_type") in _ENCODER_DECODER_TYPES
    loader = transformers.AutoModelForTextEncoding if has_decoder else transformers.AutoModel
    with silence_transformers(transformers):
        model, loading_info = loader.from_pretrained(
            directory,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            attn_implementation="eager",
            output_loading_info=True,
        )
    if missing_keys := sorted(key for key in loading_info["missing_keys"] if not key.startswith("pooler.")):
        raise MetierError(f"Some of its weights are missing: {format_items(missing_keys, 3)}.")
    model.config.use_cache = False
    return model
