"""Inference on a transformer's ONNX graph."""

import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from metier.errors import MetierError, format_items

# pyproject.toml installs ONNX Runtime up to this version.
_LATEST_SUPPORTED_PYTHON = (3, 14)
_LOG_SEVERITY_FATAL = 4
_TOKEN_OUTPUT_NAMES = ("last_hidden_state", "token_embeddings")
_INPUT_BUILDERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "input_ids": lambda token_ids: token_ids,
    "attention_mask": np.ones_like,
    "token_type_ids": np.zeros_like,
    "position_ids": lambda token_ids: np.indices(token_ids.shape)[1],
}


def require_onnx_runtime(
    purpose: str = "A transformer encoder", alternative: str = 'for coding, set `encoder` to "static"'
) -> None:
    """Raise `MetierError` unless ONNX Runtime is installed. It is not imported.

    Args:
        purpose: What needs it, as the subject of the error message.
        alternative: How to do without it, as a clause of the error message.
    """
    if find_spec("onnxruntime") is not None:
        return
    if sys.version_info[:2] <= _LATEST_SUPPORTED_PYTHON:
        raise MetierError(f"{purpose} needs ONNX Runtime. Run: pip install onnx onnxruntime")
    current = "{}.{}".format(*sys.version_info)
    supported = "{}.{}".format(*_LATEST_SUPPORTED_PYTHON)
    raise MetierError(
        f"{purpose} needs ONNX Runtime, which has no build for Python {current}. "
        f"Install Metier on Python {supported}; or, {alternative}."
    )


class OnnxTransformer:
    """An inference session that maps token IDs to token embeddings. It is thread-safe."""

    def __init__(self, graph: bytes | Path) -> None:
        # The variable keeps the uploader from starting; the call disables event tracing on Windows.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # Titles are too short for intra-operator parallelism: callers run one batch per core.
        options.intra_op_num_threads = 1
        options.log_severity_level = _LOG_SEVERITY_FATAL
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._input_dtypes = {
            graph_input.name: np.int32 if graph_input.type == "tensor(int32)" else np.int64
            for graph_input in self._session.get_inputs()
        }
        self.output_names = [output.name for output in self._session.get_outputs()]
        self._token_output_names = [name for name in self.output_names if name in _TOKEN_OUTPUT_NAMES][:1]
        if unknown_inputs := sorted(self._input_dtypes.keys() - _INPUT_BUILDERS.keys()):
            raise MetierError(f"Its ONNX file needs inputs other than text: {format_items(unknown_inputs)}.")
        if not self._token_output_names:
            raise MetierError(
                f"Its ONNX file must output {_TOKEN_OUTPUT_NAMES[0]}, got {format_items(self.output_names)}."
            )

    def embed_tokens(self, token_ids: np.ndarray) -> np.ndarray:
        """Return float32 embeddings of shape (text_count, token_count, width).

        Args:
            token_ids: Array of shape (text_count, token_count), without padding.
        """
        inputs = {
            name: _INPUT_BUILDERS[name](token_ids).astype(dtype) for name, dtype in self._input_dtypes.items()
        }
        return self._session.run(self._token_output_names, inputs)[0].astype(np.float32, copy=False)
