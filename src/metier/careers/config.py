"""Training settings and their presets."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from metier.devices import AUTO_DEVICE, validate_device_name
from metier.errors import MetierError

DEFAULT_MIN_RATING = 0.4


@dataclass(frozen=True, kw_only=True)
class TuckerConfig:
    """TuckER's hyperparameters. The field names are keyword arguments of `Careers.train`.

    Attributes:
        entity_size: Dimension of the entity embeddings.
        relation_size: Dimension of the relation embeddings.
        batch_size: Number of (head, relation) queries per step. 0 uses all.
        learning_rate: Adam's initial learning rate.
        decay: Factor applied to the learning rate after each epoch.
        label_smoothing: Probability mass that is spread over all candidates.
        dropout: Rates on the head embedding, the relation matrix and the query vector.
        loss: "softmax" or "bce".
        epochs: Maximum number of epochs.
        patience: Number of epochs without a better validation MRR before training stops.
        compact: Whether to train on `compact_triples`, and rank only each relation's type of entity.
        reverse_relations: Whether each triple is also learned from tail to head, as a relation of its own.
        seconds: Maximum CPU time.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """

    entity_size: int = 160
    relation_size: int = 8
    batch_size: int = 0
    learning_rate: float = 0.02
    decay: float = 0.99
    label_smoothing: float = 0.1
    dropout: tuple[float, float, float] = (0.3, 0.2, 0.4)
    loss: str = "softmax"
    epochs: int = 100
    patience: int = 25
    compact: bool = True
    reverse_relations: bool = False
    seconds: float | None = None
    device: str = AUTO_DEVICE

    def __post_init__(self) -> None:
        validate_device_name(self.device)
        constraints = (
            ("loss", self.loss in ("softmax", "bce"), '"softmax" or "bce"'),
            ("entity_size", self.entity_size >= 1, ">= 1"),
            ("relation_size", self.relation_size >= 1, ">= 1"),
            ("epochs", self.epochs >= 1, ">= 1"),
            ("patience", self.patience >= 1, ">= 1"),
            ("batch_size", self.batch_size >= 0, ">= 0"),
            ("dropout", all(0 <= rate < 1 for rate in self.dropout), "rates in [0, 1)"),
            ("label_smoothing", 0 <= self.label_smoothing < 1, "in [0, 1)"),
            ("learning_rate", self.learning_rate > 0, "> 0"),
            ("decay", 0 < self.decay <= 1, "in (0, 1]"),
        )
        for name, is_valid, constraint in constraints:
            if not is_valid:
                raise MetierError(f"`{name}` must be {constraint}, got {getattr(self, name)!r}.")

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as stored in a model file."""
        return {
            "entity_size": self.entity_size,
            "relation_size": self.relation_size,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "decay": self.decay,
            "label_smoothing": self.label_smoothing,
            "dropout": self.dropout,
            "loss": self.loss,
            "epochs": self.epochs,
            "patience": self.patience,
            "compact": self.compact,
            "reverse_relations": self.reverse_relations,
            "seconds": self.seconds,
            "device": self.device,
        }


TUCKER_PRESETS = {
    "fast": TuckerConfig(),
    "article": TuckerConfig(
        entity_size=200,
        relation_size=30,
        batch_size=128,
        learning_rate=0.005,
        decay=0.995,
        label_smoothing=0.1,
        dropout=(0.2, 0.2, 0.3),
        loss="softmax",
        epochs=500,
        patience=50,
        compact=False,
        reverse_relations=True,
    ),
}


@dataclass(frozen=True)
class CareerConfig:
    """The settings of a training run. If `tucker` is None, only the ranker is trained, without PyTorch."""

    tucker: TuckerConfig | None = None
    min_rating: float = DEFAULT_MIN_RATING
    seed: int = 0

    @classmethod
    def from_preset(cls, preset: str | None, min_rating: float, seed: int, **overrides: Any) -> Self:
        """Return the settings of `preset`, updated with the values of `overrides` that are not None."""
        overrides = {name: value for name, value in overrides.items() if value is not None}
        preset_name = str(preset).strip().lower()
        if seed < 0:
            raise MetierError(f"`seed` must be >= 0, got {seed}.")
        valid_names = [field.name for field in fields(TuckerConfig)]
        for name in overrides:
            if name not in valid_names:
                raise MetierError(f"TuckER has no setting `{name}`. It has: {', '.join(valid_names)}.")
            if preset_name == "none":
                raise MetierError(
                    f'`{name}` is a setting of TuckER, so `preset` must be "fast" or "article".'
                )
        if preset_name == "none":
            return cls(None, min_rating, seed)
        if preset_name not in TUCKER_PRESETS:
            raise MetierError(f'`preset` must be "fast", "article" or "none", got "{preset}".')
        return cls(replace(TUCKER_PRESETS[preset_name], **overrides), min_rating, seed)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as stored in a model file."""
        tucker = self.tucker.to_dict() if self.tucker else None
        return {"tucker": tucker, "min_rating": self.min_rating, "seed": self.seed}
