"""The processing before and after an encoder's transformer, read from sentence-transformers' files."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from metier.errors import MetierError, format_items
from metier.numeric.fixed_point import normalize_rows
from metier.text.sentences.model_files import join_relative_path, read_json_config

_POOLING_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.max(axis=1),
    "mean": lambda tokens: tokens.mean(axis=1),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=1) / tokens.shape[1] ** 0.5,
    "weightedmean": lambda tokens: np.average(
        tokens, axis=1, weights=np.arange(1, tokens.shape[1] + 1, dtype=np.float32)
    ),
    "lasttoken": lambda tokens: tokens[:, -1],
}
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
}
_NORMALIZE_STEP = "Normalize"
_DEFAULT_MAX_TOKENS = 512


@dataclass(frozen=True)
class PoolingConfig:
    """How texts become transformer inputs, and token embeddings become a text embedding.

    Attributes:
        pooling: Pooling modes, whose results are concatenated.
        steps: Steps after pooling: "Normalize", or the activation name of a dense layer.
        prompt: Prefix of every text.
        lower_case: Whether texts are lower-cased before tokenisation.
        max_tokens: The model's maximum sequence length.
        dimension: If set, embeddings are truncated to this length.
    """

    pooling: list[str]
    steps: list[str]
    prompt: str
    lower_case: bool
    max_tokens: int
    dimension: int | None

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> PoolingConfig:
        """Return the configuration that `to_header` serialised."""
        return cls(
            pooling=header["pooling"],
            steps=header["steps"],
            prompt=header["prompt"],
            lower_case=header["lower_case"],
            max_tokens=header["max_tokens"],
            dimension=header["dimension"],
        )

    def to_header(self) -> dict[str, Any]:
        """Return the JSON object that saved files hold under "recipe"."""
        return {
            "pooling": self.pooling,
            "steps": self.steps,
            "prompt": self.prompt,
            "lower_case": self.lower_case,
            "max_tokens": self.max_tokens,
            "dimension": self.dimension,
        }

    def pool_tokens(self, token_embeddings: np.ndarray, dense: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return one unit-length embedding per text.

        Args:
            token_embeddings: Array of shape (text_count, token_count, width).
            dense: Weights of the dense layers, as `read_pooling_config` returns them.
        """
        vectors = np.hstack([_POOLING_FUNCTIONS[mode](token_embeddings) for mode in self.pooling])
        for index, step in enumerate(self.steps):
            if step == _NORMALIZE_STEP:
                vectors = normalize_rows(vectors)
            else:
                # One product per text: BLAS rounds a batched product differently at each batch size.
                products = (vectors[:, None] @ dense[f"{index}.linear.weight"].T)[:, 0]
                vectors = _ACTIVATIONS[step](products + dense.get(f"{index}.linear.bias", 0))
        return normalize_rows(vectors[:, : self.dimension])


def read_pooling_config(directory: Path) -> tuple[PoolingConfig, dict[str, np.ndarray], Path]:
    """Return a model's configuration, the weights of its dense layers, and its transformer's directory.

    Raises:
        MetierError: The model in `directory` is incomplete or has an unsupported module.
    """
    modules = read_json_config(directory / "modules.json")
    module_types = [re.sub(r"^sentence_transformers\..*\.", "", module["type"]) for module in modules]
    module_paths = [join_relative_path(directory, module["path"]) for module in modules] or [directory]
    steps = module_types[2:]
    is_supported = module_types[:2] == ["Transformer", "Pooling"] and set(steps) <= {"Dense", _NORMALIZE_STEP}
    if modules and not is_supported:
        raise MetierError(
            f"It is made of {format_items(module_types)}. Metier runs a Transformer and its Pooling, "
            "then any Dense and Normalize layers."
        )
    transformer_directory = module_paths[0]
    if not (transformer_directory / "config.json").is_file():
        raise MetierError("It has no config.json, so it is not a Hugging Face model.")

    model_config = read_json_config(directory / "config_sentence_transformers.json")
    prompt = (model_config.get("prompts") or {}).get(model_config.get("default_prompt_name")) or ""
    modes = _read_pooling_modes(module_paths[1], prompt) if modules else [_infer_pooling_mode(directory)]
    if unknown_modes := set(modes) - _POOLING_FUNCTIONS.keys():
        raise MetierError(
            f"Its pooling mode must be one of {format_items(_POOLING_FUNCTIONS)}, "
            f"got {format_items(unknown_modes)}."
        )

    dense: dict[str, np.ndarray] = {}
    for index, path in enumerate(module_paths[2:]):
        if steps[index] == "Dense":
            steps[index], weights = _read_dense_layer(path)
            dense |= {f"{index}.{name}": array.astype(np.float32) for name, array in weights.items()}

    text_config = read_json_config(transformer_directory / "sentence_bert_config.json")
    config = PoolingConfig(
        pooling=modes,
        steps=steps,
        prompt=prompt,
        lower_case=bool(text_config.get("do_lower_case")),
        max_tokens=_read_max_tokens(transformer_directory, text_config.get("max_seq_length")),
        dimension=model_config.get("truncate_dim"),
    )
    return config, dense, transformer_directory


def _read_max_tokens(directory: Path, max_seq_length: int | None) -> int:
    limits = (
        max_seq_length or read_json_config(directory / "tokenizer_config.json").get("model_max_length"),
        read_json_config(directory / "config.json").get("max_position_embeddings"),
    )
    return int(min(filter(None, limits), default=_DEFAULT_MAX_TOKENS))


def _read_pooling_modes(directory: Path, prompt: str) -> list[str]:
    config = read_json_config(directory / "config.json")
    if not config:
        raise MetierError(
            f"{directory.name}/config.json is missing. Copy the whole model, with its subdirectories."
        )
    if prompt and not config.get("include_prompt", True):
        raise MetierError("It sets include_prompt to false, which Metier does not support.")
    if modes := config.get("pooling_mode"):
        return [modes] if isinstance(modes, str) else modes
    # Older models have a flag for each mode.
    return [
        mode
        for mode in _POOLING_FUNCTIONS
        for suffix in ("", "_token", "_tokens")
        if config.get(f"pooling_mode_{mode}{suffix}")
    ] or ["mean"]


def _infer_pooling_mode(directory: Path) -> str:
    """Return the mode in a plain transformer's model card, or else sentence-transformers' default."""
    # Copies made for Transformers.js state their pooling only in the example of their model card.
    card_path = directory / "README.md"
    card = card_path.read_bytes() if card_path.is_file() else b""
    if match := re.search(rb"""pooling: ['"](mean|cls|last_token)['"]""", card):
        return match[1].decode().replace("_", "")
    config = read_json_config(directory / "config.json")
    architecture = (config.get("architectures") or [""])[0]
    is_causal = architecture.endswith("ForCausalLM") and config.get("is_causal", True)
    return "lasttoken" if is_causal else "mean"


def _read_dense_layer(directory: Path) -> tuple[str, dict[str, np.ndarray]]:
    """Return the layer's activation name and weights."""
    weights_path = directory / "model.safetensors"
    if not weights_path.is_file():
        raise MetierError(f"{directory.name} has no model.safetensors, and Metier does not load a pickle.")
    config = read_json_config(directory / "config.json")
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    tensor_names = {config.get("module_input_name"), config.get("module_output_name")}
    has_custom_tensors = not tensor_names <= {None, "sentence_embedding"}
    if activation not in _ACTIVATIONS or config.get("use_residual") or has_custom_tensors:
        raise MetierError(
            f"{directory.name} is not a plain dense layer with one of {format_items(_ACTIVATIONS)}."
        )
    return activation, load_file(weights_path)
