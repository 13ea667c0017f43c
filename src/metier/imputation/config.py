"""The validated settings of imputation and of its holdout validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import polars as pl

from metier.errors import MetierError

_MAX_K = 1000
_MAX_THREAD_COUNT = 1024
_MAX_MEMORY_BUDGET = 2**30
_MAX_SEED = 2**32 - 1
_MAX_SECTOR_BOOST = 1e6


@dataclass(frozen=True, kw_only=True)
class ImputationConfig:
    """The method's settings. The fields are keywords of `impute`, with the names and defaults of skillviz.

    Attributes:
        k: Number of neighbours that vote.
        sector_boost: Factor on the vote of a neighbour in the query's sector.
        max_train: Maximum number of labelled rows searched in one group, or None for no limit.
        rescue_no_match: Whether rows without a labelled group search all labelled rows (the rescue pass).
        rescue_k: `k` of the rescue pass.
        rescue_max_train: `max_train` of the rescue pass.
        blend: Whether to combine the vote with a trained classifier.
        calibrate: Whether to compute the `probability` column.
        memory_budget: Megabytes for the search's working arrays.
        threads: Number of search threads, or None for all cores.
        seed: Seed of the folds, the holdout and the classifier.
    """

    k: int = 7
    sector_boost: float = 3.0
    max_train: int | None = 50_000
    rescue_no_match: bool = False
    rescue_k: int = 10
    rescue_max_train: int | None = 200_000
    blend: bool = False
    calibrate: bool = True
    memory_budget: int = 256
    threads: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("rescue_no_match", "blend", "calibrate"):
            if getattr(self, name) not in (True, False):
                raise MetierError(f"`{name}` must be True or False, got {getattr(self, name)!r}.")
        validated: dict[str, object] = {
            "k": validate_integer("k", self.k, maximum=_MAX_K),
            "rescue_k": validate_integer("rescue_k", self.rescue_k, maximum=_MAX_K),
            "memory_budget": validate_integer(
                "memory_budget", self.memory_budget, maximum=_MAX_MEMORY_BUDGET
            ),
            "seed": validate_integer("seed", self.seed, minimum=0, maximum=_MAX_SEED),
            "sector_boost": _validate_boost("sector_boost", self.sector_boost),
        }
        if self.threads is not None:
            validated["threads"] = validate_integer("threads", self.threads, maximum=_MAX_THREAD_COUNT)
        for name in ("max_train", "rescue_max_train"):
            limit = getattr(self, name)
            validated[name] = None if limit in (None, math.inf) else validate_integer(name, limit)
        _set_frozen_fields(self, validated)

    @property
    def thread_count(self) -> int:
        """`threads`, or else the number of cores that this process may use."""
        return self.threads or pl.thread_pool_size()


@dataclass(frozen=True, kw_only=True)
class ValidationConfig:
    """The settings of `validate`, whose docstring describes the fields."""

    holdout: float = 0.2
    keep_twins: bool = False
    months: int = 6
    sweep_k: Sequence[int] = (1, 3, 5, 7, 10, 15, 25)
    sweep_boost: Sequence[float] = (1.0, 1.5, 2.0, 3.0, 5.0, 7.0, 10.0)

    def __post_init__(self) -> None:
        if not isinstance(self.holdout, float) or not 0 < self.holdout < 1:
            raise MetierError(
                f"`holdout` must be a fraction between 0 and 1, such as 0.2, got {self.holdout!r}."
            )
        for name in ("sweep_k", "sweep_boost"):
            if not len(getattr(self, name)):
                raise MetierError(f"`{name}` must have at least one value, got none.")
        validated = {
            "months": validate_integer("months", self.months),
            "sweep_k": sorted({validate_integer("sweep_k", k, maximum=_MAX_K) for k in self.sweep_k}),
            "sweep_boost": sorted({_validate_boost("sweep_boost", boost) for boost in self.sweep_boost}),
        }
        _set_frozen_fields(self, validated)


def validate_integer(name: str, value: object, *, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return `value` as an int. An integral float is accepted, and a bool is not.

    Raises:
        MetierError: `value` is not an integer from `minimum` to `maximum`. The message names `name`.
    """
    number = _to_float(value)
    if not (number.is_integer() and minimum <= number <= maximum):
        limits = f"of {minimum} or more" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise MetierError(f"`{name}` must be an integer {limits}, got {value!r}.")
    return int(number)


def _validate_boost(name: str, value: object) -> float:
    boost = _to_float(value)
    if not 1 / _MAX_SECTOR_BOOST <= boost <= _MAX_SECTOR_BOOST:
        raise MetierError(
            f"`{name}` must be a number from {1 / _MAX_SECTOR_BOOST:f} to {_MAX_SECTOR_BOOST:,.0f}, "
            f"got {value!r}. 1 disables the boost."
        )
    return boost


def _to_float(value: object) -> float:
    """Return a real number as a float, and anything else as NaN."""
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def _set_frozen_fields(config: object, values: dict[str, object]) -> None:
    for name, value in values.items():
        object.__setattr__(config, name, value)
