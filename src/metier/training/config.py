"""The training configuration, the paper's variants as presets, and hyperparameter search."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from types import NoneType
from typing import Any, get_args

import numpy as np

from metier.errors import MetierError

# The values of `pretrained` that are not a sentence encoder.
BUILT_IN_VECTORS = "built-in"
NO_VECTORS = "none"


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that docs/train.md describes. The encoder chooses those that are None.

    The field names are public: they are the keys of `settings`, and of the model card.
    """

    # The weights of the six losses, in the order of the paper's lambdas.
    parent_weight: float = 0.1
    leaf_weight: float = 0.7
    parent_child_weight: float = 0.3
    similar_weight: float = 0.3
    job_parent_weight: float = 0.3
    job_leaf_weight: float = 0.3
    margin: float = 0.4
    n_neg_parents: int = 15
    n_neg_leaves: int = 200
    n_sample: int = 1024
    negatives: str = "hard"
    node_start: str = "random"
    inherit: bool = False
    taxonomy_weight: float = 2.0
    pretrained: str = BUILT_IN_VECTORS
    dimension: int | None = None
    max_tokens: int = 128
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int = 3
    refit: bool | None = None
    validation_share: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in _CHOICES and value not in _CHOICES[name]:
                raise MetierError(f'`{name}` must be {" or ".join(_CHOICES[name])}, got "{value}".')
            minimum, maximum = _RANGES.get(name, (0, math.inf))
            if isinstance(value, int | float) and not (minimum <= value <= maximum and math.isfinite(value)):
                constraint = f"from {minimum:,} to {maximum:,}" if maximum < math.inf else f">= {minimum}"
                raise MetierError(f"`{name}` must be {constraint}, got {value}.")
        if not any((self.parent_weight, self.leaf_weight, self.parent_child_weight, self.job_leaf_weight)):
            raise MetierError(
                "At least one of `leaf_weight`, `parent_weight`, `parent_child_weight` and "
                "`job_leaf_weight` must be above 0."
            )

    @property
    def sentence_encoder(self) -> str | None:
        """The sentence encoder that `pretrained` names, if it names one."""
        return None if self.pretrained in (BUILT_IN_VECTORS, NO_VECTORS) else self.pretrained

    @property
    def has_margin_loss(self) -> bool:
        """Whether any of the four margin losses is enabled."""
        weights = (
            self.parent_child_weight,
            self.similar_weight,
            self.job_parent_weight,
            self.job_leaf_weight,
        )
        return any(weights)

    @classmethod
    def from_preset(
        cls, preset: str = "default", overrides: Mapping[str, Any] | None = None
    ) -> TrainingConfig:
        """Return the `preset` with `overrides`, whose values may be strings from a command line."""
        if preset not in PRESETS:
            raise MetierError(f'`preset` must be one of {", ".join(PRESETS)}; got "{preset}".')
        parsed = dict(_parse_setting(name, value) for name, value in (overrides or {}).items())
        return cls(**PRESETS[preset] | parsed)


_CHOICES = {"negatives": ("hard", "random"), "node_start": ("random", "text")}
_RANGES: dict[str, tuple[float, float]] = {
    "margin": (0, 2),
    "n_neg_parents": (1, 2000),
    "n_neg_leaves": (1, 2000),
    "n_sample": (1, 100_000),
    "dimension": (8, 1024),
    "max_tokens": (8, 8192),
    "epochs": (1, 1000),
    "batch_size": (1, 16_384),
    "learning_rate": (1e-8, 100),
    "patience": (1, 1000),
    "validation_share": (0.001, 0.5),
    "seed": (0, 2**32 - 1),
}

_PAPER = {
    **dict.fromkeys(("parent_weight", "parent_child_weight", "similar_weight"), 0.3),
    **dict.fromkeys(("job_parent_weight", "job_leaf_weight"), 0.3),
    "leaf_weight": 0.7,
    "margin": 0.4,
    "n_neg_parents": 15,
    "n_neg_leaves": 200,
    "negatives": "hard",
    "node_start": "random",
    "inherit": False,
}
_RANDOM_NEGATIVES = _PAPER | {"negatives": "random", "n_neg_parents": 20}
_FLAT = _PAPER | dict.fromkeys(
    ("parent_child_weight", "similar_weight", "job_parent_weight", "job_leaf_weight"), 0.0
)
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "flat-v1": _FLAT | {"parent_weight": 0.0, "leaf_weight": 1.0},
    "flat-v2": _FLAT,
    "hierarchical-soft": _RANDOM_NEGATIVES | {"similar_weight": 0.0},
    "hierarchical-hard": _PAPER | {"similar_weight": 0.0},
    "similarity-soft": _RANDOM_NEGATIVES,
    "similarity-hard": _PAPER,
    "similarity-text": _PAPER | {"node_start": "text"},
}

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number"}

_LOSS_WEIGHT_GRID = (0.1, 0.3, 0.5, 0.7, 0.9)
_SEARCH_SPACE: dict[str, tuple[Any, ...]] = {
    "parent_weight": _LOSS_WEIGHT_GRID,
    "leaf_weight": (0.5, 0.7, 0.9),
    "parent_child_weight": _LOSS_WEIGHT_GRID,
    "similar_weight": _LOSS_WEIGHT_GRID,
    "job_parent_weight": _LOSS_WEIGHT_GRID,
    "job_leaf_weight": _LOSS_WEIGHT_GRID,
    "margin": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6),
    "n_neg_parents": (5, 10, 15, 20),
    "n_neg_leaves": (10, 50, 100, 200, 500),
}
_CHANGES_PER_TRIAL = 3
_MAX_SAMPLING_ATTEMPTS = 100


def search_config(
    evaluate_config: Callable[[TrainingConfig, str], float], initial: TrainingConfig, trial_count: int
) -> tuple[TrainingConfig, list[dict[str, Any]]]:
    """Run a local random search over the loss weights, the margin and the numbers of negatives.

    Each trial resamples three settings of the best configuration so far. A disabled loss stays disabled.

    Args:
        evaluate_config: Trains with a configuration and a stage name, and returns the validation accuracy.
        initial: The first configuration.
        trial_count: Number of trials after the first run.

    Returns:
        The best configuration, and each run's settings and accuracy for the model card.
    """
    rng = np.random.default_rng(initial.seed)
    enabled_names = [name for name in _SEARCH_SPACE if getattr(initial, name)]
    accuracies: dict[TrainingConfig, float] = {}
    best = candidate = initial
    for trial in range(trial_count + 1):
        stage = f"Trial {trial} of {trial_count}" if trial else "Training with the given settings"
        accuracies[candidate] = evaluate_config(candidate, stage)
        best = max(accuracies, key=accuracies.__getitem__)
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            names = rng.permutation(enabled_names)[:_CHANGES_PER_TRIAL].tolist()
            candidate = replace(best, **{name: rng.choice(_SEARCH_SPACE[name]).item() for name in names})
            if candidate not in accuracies:
                break
    return best, [
        {name: getattr(config, name) for name in _SEARCH_SPACE} | {"validation_accuracy": accuracy}
        for config, accuracy in accuracies.items()
    ]


def _parse_setting(name: str, value: Any) -> tuple[str, Any]:
    """Return the normalised `name`, and `value` converted to that field's type."""
    field_types: dict[str, Any] = {field.name: field.type for field in fields(TrainingConfig)}
    name = name.strip().lower().replace("-", "_")
    if name not in field_types:
        raise MetierError(f'There is no setting "{name}". The settings are: {", ".join(field_types)}.')
    value_type, *other_types = get_args(field_types[name]) or [field_types[name]]
    if value is None and NoneType in other_types:
        return name, None
    text = str(value).strip()
    try:
        return name, _BOOLEANS[text.lower()] if value_type is bool else value_type(text)
    except KeyError, ValueError:
        raise MetierError(f'`{name}` must be {_TYPE_DESCRIPTIONS[value_type]}, got "{value}".') from None
