"""Records and errors of the review store. The records' fields are also JSON fields of the HTTP API."""

from dataclasses import dataclass
from typing import Any, Literal

from metier.errors import MetierError

ReviewKind = Literal["codes", "crosswalk"]
ReviewState = Literal["working", "ready", "failed"]
JsonObject = dict[str, Any]


class NotFoundError(MetierError):
    """The requested resource does not exist."""


class ConflictError(MetierError):
    """The request conflicts with the resource's current state."""


@dataclass(frozen=True)
class ReviewProgress:
    """Total and completed counts of items, and of the input `rows` that they represent.

    The totals exclude the undecided items that an adapted model has coded with confidence.
    """

    items: int
    items_done: int
    rows: int
    rows_done: int


@dataclass(frozen=True)
class Review:
    """A coded file or a proposed crosswalk. `progress` is the completed fraction of its background job."""

    id: str
    kind: ReviewKind
    name: str
    created: str
    settings: JsonObject
    summary: JsonObject
    state: ReviewState
    progress: float
    message: str


@dataclass(frozen=True)
class Decision:
    """A reviewer's verdict on an item. `model` identifies the model whose proposal was displayed."""

    item: int
    verdict: JsonObject
    reviewer: str
    decided_at: str
    model: str
    undone_at: str | None


@dataclass(frozen=True)
class Item:
    """A text or source to review. `version` is incremented with each decision, for optimistic locking."""

    number: int
    rows: int
    content: JsonObject
    version: int
    is_done: bool
    decision: Decision | None
